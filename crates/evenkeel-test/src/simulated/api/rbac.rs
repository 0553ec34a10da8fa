//! Who is asking, and whether they may.

use std::fmt;

use serde_json::{Value, json};

use super::{Exchange, Result};
use crate::simulated::model::failure::Failure;
use crate::simulated::model::json::Json;
use crate::simulated::model::request::{Request, Target};
use crate::simulated::model::shared::Shared;
use crate::simulated::model::{selector, time};
use crate::simulated::state::kind::NAMESPACES;
use crate::simulated::state::store::Place;
use crate::simulated::state::{State, User};

pub const GROUP: &str = "rbac.authorization.k8s.io";

/// What a rule must allow.
pub struct Attributes<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    pub plural: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: String,
}

pub fn authenticate(state: &State, request: &Request) -> Result<User, Failure> {
    let Some(token) = &request.token else {
        return Err(Failure::not_modelled("a request without a bearer token"));
    };
    let exists =
        |(place, uid): &(Place, String)| state.store.get(place).is_some_and(|account| account.meta("uid") == uid);
    let user = state.users.get(token).filter(|user| user.account.as_ref().is_none_or(exists));
    let user = user.cloned().ok_or_else(|| Failure::new(401, "Unauthorized", "Unauthorized"))?;
    if request.impersonation.is_empty() { Ok(user) } else { impersonate(state, &user, &request.impersonation) }
}

/// The account need not exist.
fn impersonate(state: &State, user: &User, headers: &[(String, String)]) -> Result<User, Failure> {
    let only_user = if let [(header, name)] = headers { Some(name).filter(|_| header == "user") } else { None };
    let account =
        only_user.and_then(|full| Some((full, full.strip_prefix("system:serviceaccount:")?.split_once(':')?)));
    let Some((full_name, (namespace, name))) = account else {
        return Err(Failure::not_modelled("impersonation of anything but a ServiceAccount"));
    };
    let (verb, plural, name) = ("impersonate", "serviceaccounts", name.into());
    authorize(state, user, &Attributes { verb, group: "", plural, subresource: "", namespace, name })?;
    let groups = ["system:serviceaccounts", &format!("system:serviceaccounts:{namespace}"), "system:authenticated"];
    Ok(User { name: full_name.clone(), groups: groups.map(Into::into).into(), account: None })
}

pub fn authorize(state: &State, user: &User, attributes: &Attributes) -> Result<(), Failure> {
    if grant(state, user, attributes)?.is_some() {
        return Ok(());
    }
    let resource = [attributes.plural, attributes.group].join(".");
    let why = format!("User {:?} cannot {attributes}", user.name);
    Err(Failure::forbidden(resource.trim_end_matches('.'), &attributes.name, why))
}

/// Why `user` may, if they may.
pub fn grant(state: &State, user: &User, attributes: &Attributes) -> Result<Option<String>, Failure> {
    let is_about_self = ["selfsubjectaccessreviews", "selfsubjectreviews"].contains(&attributes.plural);
    if user.is_administrator() || (is_about_self && attributes.verb == "create") {
        return Ok(Some(String::new()));
    }
    let (store, namespace) = (&state.store, attributes.namespace);
    let local = store.list("rolebindings.rbac.authorization.k8s.io", namespace).take_while(|_| !namespace.is_empty());
    let bindings = store.list("clusterrolebindings.rbac.authorization.k8s.io", "").chain(local);
    let mut unknown = None;
    for (_, binding) in bindings.filter(|(_, binding)| binds(binding, user)) {
        let (role_kind, name) = (binding["roleRef"]["kind"].text(), binding["roleRef"]["name"].text());
        let role = store.get(&match role_kind {
            "Role" => Place::new("roles.rbac.authorization.k8s.io", binding.meta("namespace").text(), name),
            _ => Place::new("clusterroles.rbac.authorization.k8s.io", "", name),
        });
        let allows = match role {
            Some(role) => role["rules"].items().iter().any(|rule| attributes.is_allowed_by(rule)),
            None => role_kind == "ClusterRole" && name == "cluster-admin",
        };
        if allows {
            let (kind, by) = (binding["kind"].text(), binding.meta("name"));
            return Ok(Some(format!("RBAC: allowed by {kind} {by} of {role_kind} {name:?}")));
        }
        let is_default =
            role_kind == "ClusterRole" && (["admin", "edit", "view"].contains(&name) || name.starts_with("system:"));
        if role.map_or(is_default, |role| !role["aggregationRule"].is_null()) {
            unknown = Some(name);
        }
    }
    unknown.map_or(Ok(None), |name| Err(Failure::not_modelled(format_args!("the default or aggregated role {name}"))))
}

fn binds(binding: &Value, user: &User) -> bool {
    binding["subjects"].items().iter().any(|subject| {
        let name = subject["name"].text();
        match subject["kind"].text() {
            "User" => user.name == name,
            "Group" => user.groups.iter().any(|group| group == name),
            _ => {
                let namespace = subject["namespace"].as_str().unwrap_or(binding.meta("namespace").text());
                let account = user.name.strip_prefix("system:serviceaccount:");
                account.and_then(|account| account.strip_prefix(namespace)?.strip_prefix(':')) == Some(name)
            }
        }
    })
}

impl<'a> Attributes<'a> {
    pub fn of(request: &Request, target: &'a Target, verb: &'a str) -> Self {
        let mut name = target.name.clone();
        // A list of one name needs only the permission for that name.
        if matches!(verb, "list" | "watch") {
            let tests = selector::parse_fields(request.param("fieldSelector")).unwrap_or_default();
            let test = tests.into_iter().find(|test| test.equal && test.field == "metadata.name");
            name = test.map(|test| test.value).unwrap_or_default();
        }
        // A namespace counts as being in itself.
        let is_namespace = target.group.is_empty() && target.plural == NAMESPACES;
        let namespace = if is_namespace { &target.name } else { &target.namespace };
        Self { verb, group: &target.group, plural: &target.plural, subresource: &target.subresource, namespace, name }
    }

    fn path(&self) -> String {
        [self.plural, self.subresource].join("/").trim_end_matches('/').into()
    }

    fn is_allowed_by(&self, rule: &Value) -> bool {
        let covers = |list: &str, wanted: &str| rule[list].has("*") || rule[list].has(wanted);
        covers("apiGroups", self.group)
            && covers("verbs", self.verb)
            && (covers("resources", &self.path())
                || (!self.subresource.is_empty() && rule["resources"].has(&format!("*/{}", self.subresource))))
            && (rule["resourceNames"].is_void() || rule["resourceNames"].has(&self.name))
    }
}

impl fmt::Display for Attributes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} resource {:?} in API group {:?} ", self.verb, self.path(), self.group)?;
        match self.namespace {
            "" => f.write_str("at the cluster scope"),
            namespace => write!(f, "in the namespace {namespace:?}"),
        }
    }
}

impl Exchange<'_> {
    /// Requires a second verb on the request's object.
    pub(super) fn authorize_also(&self, verb: &str) -> Result<(), Failure> {
        authorize(self.state, self.user, &Attributes::of(self.request, self.target, verb))
    }

    pub(super) fn review_self(&self) -> Result<(u16, Shared)> {
        self.request.object()?;
        let mut review = self.kind.blank.clone();
        review.set_meta("creationTimestamp", time::format(self.now));
        review.set(&["status", "userInfo"], json!({ "username": self.user.name, "groups": self.user.groups }));
        Ok((201, review.into()))
    }

    pub(super) fn review_access(&self) -> Result<(u16, Shared)> {
        let mut review = self.request.object()?;
        let (spec, asked) = (&review["spec"], &review["spec"]["resourceAttributes"]);
        if asked.is_null() {
            return Err(Failure::not_modelled("access to a URL that is no resource").into());
        }
        let groups = spec["groups"].items().iter().map(|group| group.text().into()).collect();
        let named = User { name: spec["user"].text().into(), groups, account: None };
        let attributes = Attributes {
            verb: asked["verb"].text(),
            group: asked["group"].text(),
            plural: asked["resource"].text(),
            subresource: asked["subresource"].text(),
            namespace: asked["namespace"].text(),
            name: asked["name"].text().into(),
        };
        let reason =
            grant(self.state, if self.kind.name.starts_with("Self") { self.user } else { &named }, &attributes)?;
        review.set(&["status"], json!({ "allowed": reason.is_some() }));
        review.set(&["status", "reason"], reason.filter(|reason| !reason.is_empty()));
        review.copy_from(&self.kind.blank, &["apiVersion"]);
        review.copy_from(&self.kind.blank, &["kind"]);
        Ok((201, review.into()))
    }
}
