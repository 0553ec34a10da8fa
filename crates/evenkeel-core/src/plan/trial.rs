//! One write of a plan: what is asked of the server, and what the object would come to.

use super::{
    compose::{States, managed_fields, merge},
    draft::{Draft, Entry, Subject},
};
use crate::{
    model::{
        Error, ErrorKind, Key, Kind, Result,
        json::{holds_anywhere, json_patch, without_nulls},
    },
    object::{Record, decode::is_built_in},
    write::{Outgoing, Preconditions, Reply, Verb, WriteOptions, all_fields, nameless},
};
use serde_json::{Map, Value, json};
use std::sync::Arc;

/// The subresources that honour a dry run, or store nothing. Others, such as `proxy` and `exec`, act all the same.
const SAFE_SUBRESOURCES: [&str; 9] =
    ["status", "scale", "eviction", "token", "binding", "resize", "ephemeralcontainers", "approval", "finalize"];
/// How often somebody else may write between the read of an object and its dry run.
const TRIES: usize = 8;
/// That of a new object. 1 stands for an absence.
const FIRST_VERSION: u128 = 2;

/// What a trial needs of the server, about its one object.
pub trait DryRuns: Sync {
    fn stored(&self) -> impl Future<Output = Result<Option<Arc<Record>>>> + Send;

    fn dry_run(&self, request: &Outgoing) -> impl Future<Output = Result<Reply>> + Send;

    fn random(&self) -> fastrand::Rng;
}

pub struct Trial<'a, S> {
    pub draft: &'a Draft,
    pub server: &'a S,
    pub subject: Subject,
    pub options: &'a WriteOptions,
}

/// A dry run, and the state that the server made it from.
struct Exchange {
    stored: Option<Arc<Record>>,
    reply: Reply,
}

impl<S: DryRuns> Trial<'_, S> {
    /// Answers as the server would, had it stored the run's earlier writes.
    pub async fn write(&self, request: &Outgoing) -> Result<Reply> {
        let (Subject { cluster, kind, key, .. }, subresource) = (&self.subject, self.options.subresource());
        if let Some(name) = subresource.filter(|name| !SAFE_SUBRESOURCES.contains(name)) {
            return Err(self.unforeseeable(&format!("the subresource {name} has no dry run")));
        }
        // A review has no name.
        if request.verb == Verb::Rehearse || key.name().is_empty() || subresource == Some("token") {
            return self.server.dry_run(request).await;
        }
        let (entry, reply) = match self.draft.entry(*cluster, kind, key) {
            None => self.first(request).await?,
            Some(entry) => self.further(entry, request).await?,
        };
        if !self.options.dry_run {
            self.draft.put(entry);
        }
        Ok(reply)
    }

    /// The server judges the conditions of the first write to an object.
    async fn first(&self, request: &Outgoing) -> Result<(Entry, Reply)> {
        let can_only_create = Preconditions::stated_in(request).version == Preconditions::absence().version
            || (request.verb == Verb::Create && self.options.subresource().is_none());
        let exchange = match can_only_create {
            true => self.server.dry_run(request).await.map(|reply| Exchange { stored: None, reply }),
            false => self.exchange(|_| Ok(request.clone())).await,
        };
        match exchange {
            Err(error) if error.is(ErrorKind::NotFound) && self.may_create(request) && self.is_in_a_new_namespace() => {
                let entry = Entry { is_unchecked: true, ..Entry::new(self.subject.clone(), None) };
                self.create(entry, request, self.as_sent(request))
            }
            Err(error) => Err(error),
            Ok(Exchange { reply, .. }) if reply.created && self.options.subresource().is_none() => {
                self.create(Entry::new(self.subject.clone(), None), request, self.parse(&reply.body)?)
            }
            Ok(exchange) => {
                self.take_in(Entry::new(self.subject.clone(), exchange.stored.clone()), request, exchange).await
            }
        }
    }

    async fn further(&self, entry: Entry, request: &Outgoing) -> Result<(Entry, Reply)> {
        let (conditions, request) = (Preconditions::stated_in(request), &request.unconditional());
        let Some(planned) = entry.shown() else {
            return match self.may_create(request) {
                true if conditions.uid.is_some() => Err(self.fault(ErrorKind::Conflict, "the plan has deleted it")),
                true => self.create_again(entry, request).await,
                false => Err(self.fault(ErrorKind::NotFound, "the plan has deleted it")),
            };
        };
        if request.verb == Verb::Create && self.options.subresource().is_none() {
            return Err(self.fault(ErrorKind::AlreadyExists, "it already exists"));
        }
        if !conditions.are_met_by(&planned) {
            return Err(self.fault(ErrorKind::Conflict, "it has changed"));
        }
        let planned = self.value(Some(&planned))?;
        if entry.is_new() {
            return self.change_new(entry, request, planned).await;
        }
        // The operations of a JSON patch may rest on what was planned, so the same patch first makes that.
        let on_top = |stored: Option<&Arc<Record>>| match &request.body {
            Value::Array(operations) => {
                let first = json_patch(&content(self.value(stored)?), &content(planned.clone()));
                Ok(Outgoing { body: first.into_iter().chain(operations.iter().cloned()).collect(), ..request.clone() })
            }
            _ => Ok(request.clone()),
        };
        match self.exchange(on_top).await {
            // An apply cannot be tried on top of the patch that clears its way.
            Err(error) if error.is(ErrorKind::Invalid) && request.verb == Verb::Apply && entry.is_repaired => {
                let states =
                    States { planned: Some(&planned), stored: None, answer: Some(&request.body), merges_lists: true };
                let Subject { kind, key, .. } = &self.subject;
                self.draft
                    .cannot_foresee(format!("{kind} {key} would be changed in two steps, which may remove fields"));
                self.settle(Entry { is_unchecked: true, ..entry }, states.compose(&[&request.body]).unwrap_or_default())
            }
            exchange => self.take_in(entry, request, exchange?).await,
        }
    }

    /// The answer to a dry run has the version that it started from.
    async fn exchange(&self, request: impl Fn(Option<&Arc<Record>>) -> Result<Outgoing>) -> Result<Exchange> {
        for _ in 0..TRIES {
            let stored =
                self.server.stored().await.map_err(|error| error.during("a plan reads what it would change"))?;
            let request = request(stored.as_ref())?;
            let reply = self.server.dry_run(&request).await?;
            let answer = self.parse(&reply.body)?;
            let version = answer["metadata"]["resourceVersion"].as_str().filter(|_| request.verb != Verb::Delete);
            if version.is_none_or(|version| stored.as_ref().is_some_and(|it| it.version.to_string() == version)) {
                return Ok(Exchange { stored, reply });
            }
        }
        Err(self.fault(ErrorKind::Conflict, "it keeps changing"))
    }

    /// Lays the dry run of an object that the server has over what was planned for it.
    async fn take_in(&self, mut entry: Entry, request: &Outgoing, exchange: Exchange) -> Result<(Entry, Reply)> {
        let Exchange { stored, reply } = exchange;
        entry.is_repaired = request.verb == Verb::JsonPatch;
        let (mut planned, mut answer) = (self.value(entry.after.as_ref())?, self.parse(&reply.body)?);
        match (request.verb, self.options.subresource()) {
            (Verb::Delete, _) => {
                entry.orphans = request.body["propagationPolicy"] == "Orphan";
                // Some kinds answer with the object though nothing holds it.
                if answer["metadata"]["deletionTimestamp"].is_null() {
                    return Ok((Entry { after: None, ..entry }, reply));
                }
                // The collector soon takes its own off, and the plan then shows what follows, such as a replacement.
                if let Some(finalizers) = answer.pointer_mut("/metadata/finalizers").and_then(Value::as_array_mut) {
                    finalizers.retain(|name| name != "orphan" && name != "foregroundDeletion");
                }
            }
            (_, Some("eviction")) => {
                // A dry run charges no budget, so each is judged as if it were the first.
                entry.is_unchecked |= !self.options.dry_run && self.draft.note_eviction(&self.subject);
                if planned["spec"]["nodeName"].as_str().is_none_or(str::is_empty) {
                    return Ok((Entry { after: None, ..entry }, reply));
                }
                let since = planned["metadata"]["creationTimestamp"].clone();
                merge(
                    &mut planned,
                    &json!({"metadata": {"deletionTimestamp": since, "deletionGracePeriodSeconds": 30}}),
                );
                return self.settle(entry, planned).map(|(entry, _)| (entry, reply));
            }
            (_, Some("scale")) if is_built_in(&self.subject.kind) && request.verb == Verb::MergePatch => {
                merge(&mut planned, &json!({"spec": {"replicas": answer["spec"]["replicas"].as_i64().unwrap_or(0)}}));
                return self.settle(entry, planned).map(|(entry, _)| (entry, reply));
            }
            (_, Some(name)) if answer["kind"] != self.subject.kind.name() => {
                let Subject { kind, key, .. } = &self.subject;
                let effect = match name {
                    "scale" => self
                        .rescaling(&answer)
                        .await?
                        .map(|(from, to)| format!("scale {kind} {key} from {from} to {to}")),
                    _ => Some(format!("write the {name} of {kind} {key}")),
                };
                if let Some(effect) = effect.filter(|_| !self.options.dry_run) {
                    self.draft.cannot_foresee(format!("it would {effect}"));
                }
                return Ok((entry, reply));
            }
            _ => {}
        }
        let composed = self.compose(&mut entry, request, &planned, &self.value(stored.as_ref())?, &answer);
        self.settle(entry, composed)
    }

    /// A custom resource may keep its count anywhere. An empty patch shows what it is now.
    async fn rescaling(&self, planned: &Value) -> Result<Option<(i64, i64)>> {
        let present =
            self.server.dry_run(&Outgoing { verb: Verb::MergePatch, body: json!({}), repeatable: true }).await?;
        let [from, to] = [&self.parse(&present.body)?, planned].map(|it| it["spec"]["replicas"].as_i64().unwrap_or(0));
        Ok((from != to).then_some((from, to)))
    }

    fn compose(&self, entry: &mut Entry, request: &Outgoing, planned: &Value, stored: &Value, answer: &Value) -> Value {
        let (manager, subresource) = (&self.options.manager, self.options.subresource());
        let named = match request.verb {
            Verb::Delete => json!({}),
            Verb::JsonPatch | Verb::Replace => {
                let names = [planned, answer].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
                names.filter(|name| (*name == "status") == self.options.status).map(|name| (name, true)).collect()
            }
            _ if self.options.status => json!({"status": request.body["status"]}),
            _ => request.body.clone(),
        };
        // An apply gives up what the one before it set.
        let author = (manager.clone(), subresource.map(Into::into));
        let earlier = (request.verb == Verb::Apply).then(|| entry.applied.insert(author, named.clone())).flatten();
        let merges_lists = matches!(request.verb, Verb::Apply | Verb::StrategicPatch);
        let states = States { planned: Some(planned), stored: Some(stored), answer: Some(answer), merges_lists };
        let mut composed =
            states.compose(&[&named].into_iter().chain(&earlier).collect::<Vec<_>>()).unwrap_or_default();
        if entry.after.as_ref().is_some_and(|after| entry.before.as_ref().is_none_or(|it| !Arc::ptr_eq(it, after))) {
            let managers = managed_fields(planned, answer, manager, subresource);
            merge(&mut composed, &json!({"metadata": {"managedFields": managers}}));
        }
        composed
    }

    /// A write to an object that only the plan has.
    async fn change_new(&self, mut entry: Entry, request: &Outgoing, mut planned: Value) -> Result<(Entry, Reply)> {
        let success = json!({"apiVersion": "v1", "kind": "Status", "status": "Success"}).to_string().into_bytes();
        match (request.verb, self.options.subresource()) {
            (Verb::Delete, _) | (_, Some("eviction")) => {
                return Ok((Entry { after: None, ..entry }, Reply { created: false, body: success }));
            }
            (Verb::Apply, None) => {
                let answer = self.as_created(&mut entry, request).await?;
                planned = self.compose(&mut entry, request, &planned, &json!({}), &answer);
                return self.settle(entry, planned);
            }
            (Verb::Apply | Verb::MergePatch, Some("status")) => {
                merge(&mut planned, &json!({"status": request.body["status"]}));
            }
            (Verb::MergePatch, None) => merge(&mut planned, &request.body),
            (Verb::MergePatch, Some("scale")) if is_built_in(&self.subject.kind) => merge(&mut planned, &request.body),
            (Verb::StrategicPatch, None) if !holds_anywhere(&request.body, &Value::is_array) => {
                merge(&mut planned, &request.body);
            }
            _ => return Err(self.unforeseeable("only the plan has the object, so the server cannot try this write")),
        }
        self.settle(Entry { is_unchecked: true, ..entry }, planned)
    }

    async fn create_again(&self, mut entry: Entry, request: &Outgoing) -> Result<(Entry, Reply)> {
        let object = self.as_created(&mut entry, request).await?;
        entry.applied.clear();
        self.create(entry, request, object)
    }

    /// The object that the request would make if there were none of its name.
    async fn as_created(&self, entry: &mut Entry, request: &Outgoing) -> Result<Value> {
        if entry.before.is_none() {
            return match self.server.dry_run(request).await {
                Err(error) if error.is(ErrorKind::NotFound) && self.is_in_a_new_namespace() => {
                    Ok(self.as_sent(request))
                }
                reply => self.parse(&reply?.body),
            };
        }
        // The name is checked last, so a refusal for it alone proves the rest. Another name then gets the defaults.
        let rehearse = |body| Outgoing { verb: Verb::Rehearse, body, repeatable: true };
        match self.server.dry_run(&rehearse(request.body.clone())).await {
            Err(error) if !error.is(ErrorKind::AlreadyExists) => return Err(error),
            _ => {}
        }
        let Ok(reply) = self.server.dry_run(&rehearse(nameless(&request.body, &self.subject.key))).await else {
            entry.is_unchecked = true;
            return Ok(self.as_sent(request));
        };
        let (mut object, sent) = (self.parse(&reply.body)?, self.as_sent(request));
        let own = |name: &str| (name.to_owned(), sent["metadata"][name].clone());
        merge(&mut object, &json!({"metadata": Map::from_iter(["name", "generateName", "managedFields"].map(own))}));
        Ok(object)
    }

    /// What a create would store, but for the server's defaults.
    fn as_sent(&self, request: &Outgoing) -> Value {
        let mut object = without_nulls(request.unconditional().body);
        let (mut random, operation) =
            (self.server.random(), if request.verb == Verb::Apply { "Apply" } else { "Update" });
        let manager = json!({"manager": self.options.manager, "operation": operation, "apiVersion": object["apiVersion"], "fieldsV1": all_fields(&object)});
        let uid = format!("00000000-0000-4000-8000-{:012x}", random.u64(..1 << 48));
        merge(&mut object, &json!({"metadata": {"uid": uid, "managedFields": [manager]}}));
        object
    }

    fn create(&self, mut entry: Entry, request: &Outgoing, object: Value) -> Result<(Entry, Reply)> {
        if request.verb == Verb::Apply {
            entry.applied.insert((self.options.manager.clone(), None), request.body.clone());
        }
        let (entry, reply) = self.settle(Entry { after: None, ..entry }, object)?;
        Ok((entry, Reply { created: true, ..reply }))
    }

    /// A change gets a new version, since a run may copy that into a Pod's template.
    fn settle(&self, mut entry: Entry, mut object: Value) -> Result<(Entry, Reply)> {
        let is_change = content(self.value(entry.after.as_ref())?) != content(object.clone());
        let last = entry.after.as_ref().or(entry.before.as_ref()).map(|last| &last.version);
        let version = match last.map(|last| (last, last.number())) {
            Some((_, Some(number))) if is_change => number.saturating_add(1).to_string(),
            Some((last, _)) => last.to_string(),
            None => FIRST_VERSION.to_string(),
        };
        let uid = entry.after.as_ref().map(|after| after.uid().into()).unwrap_or(object["metadata"]["uid"].clone());
        merge(&mut object, &json!({"metadata": {"resourceVersion": version, "uid": uid}}));
        let body = object.to_string().into_bytes();
        entry.after = Some(Record::from_json(body.clone(), &self.subject.kind)?);
        Ok((entry, Reply { created: false, body }))
    }

    fn may_create(&self, request: &Outgoing) -> bool {
        matches!(request.verb, Verb::Create | Verb::Apply) && self.options.subresource().is_none()
    }

    fn is_in_a_new_namespace(&self) -> bool {
        let Subject { cluster, key, .. } = &self.subject;
        let kind = Kind::cluster("v1", "Namespace", "namespaces");
        let namespace = key.namespace().and_then(|name| self.draft.entry(*cluster, &kind, &Key::from(name)));
        namespace.is_some_and(|namespace| namespace.is_new())
    }

    fn value(&self, record: Option<&Arc<Record>>) -> Result<Value> {
        record.map_or(Ok(json!({})), |record| record.decode_with_managed_fields(&self.subject.kind))
    }

    fn parse(&self, body: &[u8]) -> Result<Value> {
        let object = serde_json::from_slice(body).ok().filter(Value::is_object);
        object.ok_or_else(|| self.fault(ErrorKind::Unavailable, "the answer to its dry run is no object"))
    }

    fn fault(&self, kind: ErrorKind, cause: &str) -> Error {
        Error::new(kind, format!("cannot write {} {}: {cause}", self.subject.kind, self.subject.key))
    }

    fn unforeseeable(&self, cause: &str) -> Error {
        let error = self.fault(ErrorKind::Misuse, &format!("{cause}; leave it out while `cx.is_plan()`"));
        self.draft.cannot_foresee(error.to_string());
        error
    }
}

/// Without what the server sets at each write, or makes up for each dry run of a new object.
fn content(mut object: Value) -> Value {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|name, _| !["resourceVersion", "managedFields", "creationTimestamp", "uid"].contains(&&**name));
    }
    object
}
