//! One request, from its credentials to its answer.
//!
//! A request makes every webhook call before its first write, so one that stops for a call can simply start again.

mod admission;
mod convert;
mod delete;
mod discovery;
mod filter;
mod patch;
mod rbac;
mod read;
mod subresources;
mod validation;
pub mod watch;
mod write;

use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value;

use self::rbac::Attributes;
pub use self::validation::UNCHECKED;
use self::watch::Watch;
use super::model::failure::{Cause, Failure};
use super::model::json::Json;
use super::model::request::{Form, Request, Target};
use super::model::shared::Shared;
use super::model::time::Time;
use super::model::webhook::{Replies, Stop};
use super::state::kind::Kind;
use super::state::store::Place;
use super::state::{State, User};

type Result<T, E = Stop> = std::result::Result<T, E>;

pub enum Outcome {
    Json(u16, Bytes),
    Text(u16, &'static str),
    Watch(Box<Watch>),
}

/// What a request is given.
pub struct Input<'a> {
    pub request: &'a Request,
    pub now: Time,
    pub seed: u64,
    pub replies: &'a Replies,
}

/// A request for a resource that is served, by a user who may make it.
struct Exchange<'a> {
    state: &'a mut State,
    request: &'a Request,
    target: &'a Target,
    kind: &'a Arc<Kind>,
    user: &'a User,
    now: Time,
    random: fastrand::Rng,
    replies: &'a Replies,
    dry_run: bool,
    /// Whether what this write stores is [untidy](crate::simulated::state::store::Store::untidy).
    is_untidy: bool,
    /// Whether the real server sees a change in empty metadata that decoding has dropped here.
    looks_changed: bool,
    warnings: &'a mut Vec<String>,
}

pub fn serve(state: &mut State, input: Input, warnings: &mut Vec<String>) -> Result<Outcome> {
    let Input { request, now, seed, replies } = input;
    let user = rbac::authenticate(state, request)?;
    let Some(target) = request.target() else {
        return Ok(discovery::serve(state, request)?);
    };
    let verb = request.verb(&target);
    rbac::authorize(state, &user, &Attributes::of(request, &target, verb))?;
    let Some(kind) = state.catalog.find(&target.resource(), &target.version).cloned() else {
        let is_builtin_group = state.catalog.served().any(|kind| kind.custom.is_none() && kind.group() == target.group);
        return if is_builtin_group { Err(Failure::no_such_path().into()) } else { Ok(discovery::PAGE_NOT_FOUND) };
    };
    check_route(state, &kind, &target, verb)?;
    let is_list = matches!(verb, "list" | "deletecollection");
    let form = request.form(if is_list { "PartialObjectMetadataList" } else { "PartialObjectMetadata" })?;
    let dry_run = is_dry_run(request.query.get("dryRun").map(String::as_str))?;
    let random = fastrand::Rng::with_seed(seed);
    Exchange {
        state,
        request,
        target: &target,
        kind: &kind,
        user: &user,
        now,
        random,
        replies,
        dry_run,
        is_untidy: false,
        looks_changed: false,
        warnings,
    }
    .dispatch(verb, form)
}

fn check_route(state: &State, kind: &Kind, target: &Target, verb: &str) -> Result<(), Failure> {
    let in_namespace = !target.namespace.is_empty();
    if (in_namespace && !kind.namespaced) || (!in_namespace && kind.namespaced && !target.name.is_empty()) {
        return Err(Failure::no_such_path());
    }
    if kind.namespaced && !in_namespace && !matches!(verb, "list" | "watch") {
        return Err(Failure::method_not_allowed());
    }
    let subresource = target.subresource.split('/').next().unwrap_or_default();
    if !subresource.is_empty() && !kind.has(subresource) {
        return Err(if kind.custom.is_some() {
            Failure::not_found(&kind.resource, &target.name)
        } else {
            Failure::no_such_path()
        });
    }
    let preferred = state.catalog.versions(&kind.resource).first().filter(|_| kind.custom.is_none());
    if preferred.is_some_and(|preferred| preferred.api_version != kind.api_version) {
        return Err(Failure::not_modelled(format_args!("the older version {} of {}", kind.version(), kind.resource)));
    }
    let changes_the_server = ["apiservices", "validatingadmissionpolicybindings"].contains(&kind.plural());
    if kind.custom.is_none() && changes_the_server && matches!(verb, "create" | "update" | "patch") {
        return Err(Failure::not_modelled(format_args!("the effect of {}", kind.resource)));
    }
    Ok(())
}

fn is_dry_run<'a>(values: impl IntoIterator<Item = &'a str>) -> Result<bool, Failure> {
    values.into_iter().try_fold(false, |_, value| match value {
        "All" => Ok(true),
        _ => Err(invalid_option(Cause::new("FieldValueNotSupported", "dryRun", "supported values: \"All\""))),
    })
}

fn invalid_option(cause: Cause) -> Failure {
    Failure::invalid("Options.meta.k8s.io", "", &[cause])
}

impl Exchange<'_> {
    fn dispatch(&mut self, verb: &str, form: Form) -> Result<Outcome> {
        let named = !self.target.name.is_empty();
        let (code, object) = match (verb, self.target.subresource.as_str()) {
            ("create", "") if self.kind.is("subjectaccessreviews.authorization.k8s.io") => self.review_access()?,
            ("create", "") if self.kind.is("selfsubjectaccessreviews.authorization.k8s.io") => self.review_access()?,
            ("create", "") if self.kind.is("selfsubjectreviews.authentication.k8s.io") => self.review_self()?,
            _ if !self.kind.stored => return Err(Failure::not_modelled(&self.kind.resource).into()),
            ("list", _) => return Ok(Outcome::Json(200, self.list(form)?)),
            ("watch", _) => return Ok(Outcome::Watch(Box::new(self.watch(form)?))),
            ("deletecollection", _) => return Ok(Outcome::Json(200, self.delete_collection(form)?)),
            ("get", "" | "status") => (200, self.get()?),
            ("create", "") if !named => self.create()?,
            ("update", "" | "status" | "finalize") if named => self.update()?,
            ("patch", "" | "status") if named => self.patch()?,
            ("delete", "") => (200, self.delete()?),
            ("get" | "update" | "patch", "scale") => (200, self.scale(verb)?.into()),
            ("create", "eviction") => (201, self.evict()?.into()),
            ("create", "token") => (201, self.check_no_webhook_applies().and_then(|()| self.issue_token())?.into()),
            (_, "" | "status" | "finalize" | "scale" | "eviction" | "token") => {
                return Err(Failure::method_not_allowed().into());
            }
            (_, other) => return Err(Failure::not_modelled(format_args!("{}/{other}", self.kind.resource)).into()),
        };
        Ok(Outcome::Json(code, form.encode(&object)))
    }

    fn place(&self) -> Place {
        self.kind.place(&self.target.namespace, &self.target.name)
    }

    fn not_found(&self) -> Failure {
        Failure::not_found(&self.kind.resource, &self.target.name)
    }

    fn stored(&self) -> Result<Shared, Failure> {
        self.state.store.get(&self.place()).cloned().ok_or_else(|| self.not_found())
    }

    /// The object that the request names, in the request's version.
    fn live(&self) -> Result<Option<Shared>> {
        self.state.store.get(&self.place()).map(|stored| convert::view(self.kind, stored, self.replies)).transpose()
    }

    fn invalid(&self, object: &Value, causes: &[Cause]) -> Failure {
        let kind = [&self.kind.name, self.kind.group()].join(".");
        Failure::invalid(kind.trim_end_matches('.'), object.meta("name").text(), causes)
    }
}
