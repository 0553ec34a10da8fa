//! Random requests about a few objects of one kind.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::bodies::{Dice, Kind};
use super::request::{APPLY, JSON_PATCH, MERGE, Request, STRATEGIC};

pub const SELECTORS: [&str; 7] = ["a=x", "a!=x", "b", "!b", "a in (x, y),c", "c notin (y)", "a="];

pub struct Steps {
    pub dice: Dice,
    kind: Kind,
    namespace: String,
    /// The version that the present step uses.
    api_version: &'static str,
    /// Each whole object that an answer has shown, by name. The older ones make stale writes.
    seen: BTreeMap<String, Vec<Value>>,
    next_page: Option<Request>,
    last_apply: Option<Request>,
}

impl Steps {
    pub fn new(dice: Dice, kind: Kind, namespace: &str) -> Self {
        let (namespace, api_version) = (namespace.into(), kind.api_version());
        Self { dice, kind, namespace, api_version, seen: BTreeMap::new(), next_page: None, last_apply: None }
    }

    pub fn collection(&self) -> String {
        let root = if self.api_version == "v1" { "api" } else { "apis" };
        let plural = format!("{:?}s", self.kind).to_lowercase();
        format!("/{root}/{}/namespaces/{}/{plural}", self.api_version, self.namespace)
    }

    pub fn learn(&mut self, request: &Request, answer: &Value) {
        let (metadata, is_dry) = (&answer["metadata"], request.query.iter().any(|(name, _)| *name == "dryRun"));
        if answer["kind"] == format!("{:?}", self.kind) && metadata["name"].is_string() && !is_dry {
            self.seen.entry(metadata["name"].as_str().unwrap().into()).or_default().push(answer.clone());
        }
        if let Some(token) = metadata["continue"].as_str().filter(|token| !token.is_empty()) {
            let mut next = request.clone();
            next.query.retain(|(name, _)| *name != "continue");
            self.next_page = Some(next.with("continue", token));
        }
    }

    pub fn next(&mut self) -> Request {
        let is_other_version = self.kind == Kind::Widget && self.dice.one_in(5);
        self.api_version = if is_other_version { "agreement.example.com/v2" } else { self.kind.api_version() };
        let name = self.dice.pick(&["a", "b", "b", "b", "b", "c"]);
        let path = format!("{}/{name}", self.collection());
        let roll = if self.seen.contains_key(name) || self.dice.one_in(4) {
            self.dice.0.u8(..100)
        } else {
            self.dice.0.u8(..15)
        };
        let mut request = match roll {
            0..5 => Request::post(self.collection(), self.object(name)),
            5..30 => self.apply(path, name),
            30..34 => return self.last_apply.clone().unwrap_or(Request::get(path)),
            34..44 => self.update(path, name),
            44..62 => self.patch(path, name),
            62..73 => self.status(path, name),
            73..77 => self.scale(path),
            77..81 => Request::patch(path, MERGE, json!({ "metadata": { "finalizers": null } })),
            81..84 => self.edit_managers(path, name),
            84..92 => return self.delete(path, name),
            92..94 => return Request::get(path),
            _ => return self.list(),
        };
        if request.method != "GET" && (request.content_type == APPLY || !self.dice.one_in(5)) {
            request = request.with("fieldManager", self.dice.pick(&["one", "one", "two", "three"]));
        }
        if self.dice.one_in(15) {
            request = request.with("dryRun", "All");
        }
        if self.dice.one_in(15) {
            request = request.with("fieldValidation", self.dice.pick(&["Strict", "Ignore"]));
        }
        if self.dice.one_in(15) && !request.path.ends_with("/scale") {
            request = request.metadata_only("");
        }
        if request.content_type == APPLY {
            self.last_apply = Some(request.clone());
        }
        request
    }

    pub fn object(&mut self, name: &str) -> Value {
        let mut object = self.dice.object(self.kind, name);
        object["apiVersion"] = self.api_version.into();
        object
    }

    /// Mostly the latest.
    fn remembered(&mut self, name: &str) -> Option<Value> {
        let seen = self.seen.get(name)?;
        let mut object = if self.dice.one_in(5) { self.dice.pick(seen) } else { seen.last()?.clone() };
        object["apiVersion"] = self.api_version.into();
        Some(object)
    }

    /// At times a UID, at times a version.
    fn preconditions(&mut self, name: &str) -> Value {
        let old = self.remembered(name).unwrap_or(json!({ "metadata": { "uid": "other" } }));
        let fields = ["uid", "resourceVersion"].into_iter().filter(|_| self.dice.one_in(5));
        fields.filter_map(|field| Some((field, old["metadata"].get(field)?.clone()))).collect()
    }

    fn conditional(&mut self, name: &str, mut body: Value) -> Value {
        json_patch::merge(&mut body["metadata"], &self.preconditions(name));
        body
    }

    fn apply(&mut self, path: String, name: &str) -> Request {
        let object = self.object(name);
        Request::patch(path, APPLY, self.conditional(name, object)).with("force", !self.dice.one_in(3))
    }

    fn update(&mut self, path: String, name: &str) -> Request {
        let object = match self.remembered(name).filter(|_| !self.dice.one_in(3)) {
            Some(mut object) => {
                if !self.dice.one_in(5) {
                    json_patch::merge(&mut object, &self.dice.changes(self.kind));
                }
                object
            }
            None => {
                let object = self.object(name);
                self.conditional(name, object)
            }
        };
        Request::new("PUT", path, object)
    }

    fn patch(&mut self, path: String, name: &str) -> Request {
        let changes = self.dice.changes(self.kind);
        let mut changes = self.conditional(name, changes);
        if self.dice.one_in(3) {
            changes["metadata"]["labels"] = self.dice.pick(&[Value::Null, json!({ "a": null, "b": "y" })]);
        }
        match self.dice.0.u8(..5) {
            0 => Request::patch(path, JSON_PATCH, (0..=self.dice.0.u8(..2)).map(|_| self.operation(name)).collect()),
            1 | 2 if !self.kind.is_custom() || self.dice.one_in(10) => {
                if self.dice.one_in(2) {
                    json_patch::merge(&mut changes, &self.directive());
                }
                Request::patch(path, STRATEGIC, changes)
            }
            _ => Request::patch(path, MERGE, changes),
        }
    }

    fn operation(&mut self, name: &str) -> Value {
        let label = format!("/metadata/labels/{}", self.dice.pick(&["a", "b"]));
        let version = self.remembered(name).map_or("0".into(), |old| old["metadata"]["resourceVersion"].clone());
        let choices = [
            json!({ "op": self.dice.pick(&["add", "replace", "test"]), "path": label, "value": self.dice.word() }),
            json!({ "op": "add", "path": "/metadata/labels", "value": { "a": "x" } }),
            json!({ "op": "remove", "path": label }),
            json!({ "op": self.dice.pick(&["copy", "move"]), "from": label, "path": "/metadata/labels/c" }),
            json!({ "op": "remove", "path": "/metadata/finalizers/0" }),
            json!({ "op": "add", "path": "/metadata/finalizers/-", "value": "example.com/a" }),
            json!({ "op": "test", "path": "/metadata/finalizers", "value": null }),
            json!({
                "op": self.dice.pick(&["test", "replace"]), "path": "/metadata/resourceVersion", "value": version,
            }),
        ];
        self.dice.pick(&choices)
    }

    fn directive(&mut self) -> Value {
        let (a, b) = ("example.com/a", "example.com/b");
        let pod = |spec| json!({ "spec": { "template": { "spec": spec } } });
        let choices = [
            json!({ "metadata": { "finalizers": null, "$deleteFromPrimitiveList/finalizers": [a] } }),
            json!({ "metadata": { "finalizers": [a], "$setElementOrder/finalizers": [b, a] } }),
            json!({ "metadata": { "ownerReferences": [{ "$patch": "delete", "uid": "p" }] } }),
            json!({ "metadata": { "annotations": { "$patch": "replace", "c": "z" } } }),
            json!({ "metadata": { "annotations": { "$patch": "delete" } } }),
            pod(json!({ "containers": [{ "$patch": "delete", "name": "side" }] })),
            pod(json!({ "containers": [{ "name": "main", "env": [{ "name": "B", "value": "z" }, { "name": "D" }] }] })),
            json!({ "spec": { "strategy": { "$retainKeys": ["type"], "type": "Recreate" } } }),
        ];
        self.dice.pick(if self.kind == Kind::Deployment { &choices } else { &choices[..5] })
    }

    fn status(&mut self, path: String, name: &str) -> Request {
        if !self.kind.has_status() && !self.dice.one_in(10) {
            return self.apply(path, name);
        }
        let (path, status) = (path + "/status", self.dice.status(self.kind));
        let mut body = match self.dice.0.u8(..3) {
            0 => self.object(name),
            _ => {
                json!({
                    "apiVersion": self.api_version, "kind": format!("{:?}", self.kind), "metadata": { "name": name },
                })
            }
        };
        body["status"] = status.clone();
        let body = self.conditional(name, body);
        match (self.dice.0.u8(..4), self.remembered(name)) {
            (0, Some(mut object)) => {
                object["status"] = status;
                Request::new("PUT", path, object)
            }
            (1, _) => Request::patch(
                path,
                if self.kind.is_custom() { MERGE } else { self.dice.pick(&[MERGE, STRATEGIC]) },
                body,
            ),
            _ => Request::patch(path, APPLY, body).with("force", self.dice.0.bool()),
        }
    }

    fn scale(&mut self, path: String) -> Request {
        match self.kind {
            Kind::Deployment | Kind::Widget if self.dice.one_in(4) => Request::get(path + "/scale"),
            Kind::Deployment | Kind::Widget => {
                Request::patch(path + "/scale", MERGE, json!({ "spec": { "replicas": self.dice.0.u8(..4) } }))
            }
            _ => Request::patch(path, MERGE, json!({})),
        }
    }

    fn edit_managers(&mut self, path: String, name: &str) -> Request {
        let mut entries = self.remembered(name).map_or(Value::Null, |old| old["metadata"]["managedFields"].clone());
        match (self.dice.0.u8(..6), entries.as_array_mut()) {
            (0, Some(entries)) => drop(entries.pop()),
            (1, Some(entries)) => entries[0]["manager"] = "two".into(),
            (2, Some(entries)) => entries.iter_mut().for_each(|entry| entry["operation"] = "Apply".into()),
            (3, Some(entries)) => entries[0]["operation"] = "Unknown".into(),
            _ => entries = self.dice.pick(&[json!([{}]), json!([]), Value::Null]),
        }
        Request::patch(
            path,
            MERGE,
            json!({ "metadata": { "managedFields": entries, "labels": { "c": self.dice.word() } } }),
        )
    }

    fn delete(&mut self, path: String, name: &str) -> Request {
        let policy =
            self.dice.pick(&[None, None, Some("Background"), Some("Background"), Some("Foreground"), Some("Orphan")]);
        let grace = self.dice.pick(&[None, None, Some(0), Some(10), Some(60)]);
        let mut options = json!({ "propagationPolicy": policy, "gracePeriodSeconds": grace });
        if self.dice.one_in(10) {
            options["dryRun"] = json!(["All"]);
        }
        if self.dice.one_in(8) {
            return Request::new("DELETE", self.collection(), options)
                .with("labelSelector", self.dice.pick(&SELECTORS));
        }
        options["preconditions"] = self.preconditions(name);
        let request = Request::new("DELETE", path, options);
        if self.dice.one_in(8) { request.metadata_only("") } else { request }
    }

    fn list(&mut self) -> Request {
        if let Some(next) = self.next_page.take() {
            return next;
        }
        let field = match self.kind {
            Kind::Pod => self.dice.pick(&["spec.nodeName=", "status.phase!=Pending", "spec.hostNetwork=false"]),
            Kind::Secret => "type=Opaque",
            _ => "spec.colour=red",
        };
        let options = [
            ("limit", self.dice.pick(&["1", "1", "2"])),
            ("labelSelector", self.dice.pick(&SELECTORS)),
            ("fieldSelector", self.dice.pick(&["metadata.name!=b", field])),
        ];
        let list = Request::get(self.collection());
        let request = self.dice.some(options).into_iter().fold(list, |list, (name, value)| list.with(name, value));
        if self.dice.one_in(4) { request.metadata_only("List") } else { request }
    }
}
