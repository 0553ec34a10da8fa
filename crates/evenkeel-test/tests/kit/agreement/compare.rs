//! What it means for two answers to agree.

use std::collections::BTreeMap;

use serde_json::{Value, json};

/// The fields whose values each server makes up. Those of one must pair with those of the other, one to one.
const MADE_UP: [&str; 4] = ["uid", "resourceVersion", "continue", "token"];
/// The fields of which only the presence is compared, since they hold the clock.
const CLOCKS: [&str; 4] = ["creationTimestamp", "deletionTimestamp", "lastTransitionTime", "expirationTimestamp"];

/// The real server's word for each that the simulated one has made up, and the reverse.
#[derive(Default)]
pub struct Dictionary {
    real: BTreeMap<String, String>,
    simulated: BTreeMap<String, String>,
    /// By the object's simulated UID, the field and the simulated time.
    times: BTreeMap<String, Value>,
}

impl Dictionary {
    /// Replaces each made-up word, also in a key of `managedFields`.
    pub fn translate(&self, field: &str, value: &Value) -> Value {
        match value {
            Value::String(text) if MADE_UP.contains(&field) => self.real.get(text).unwrap_or(text).as_str().into(),
            Value::Array(items) => items.iter().map(|item| self.translate(field, item)).collect(),
            Value::Object(fields) => {
                // An operation of a JSON patch names its field in its path.
                let patched = value["path"].as_str().and_then(|path| path.rsplit('/').next());
                let field_of = |name| patched.filter(|_| name == "value").unwrap_or(name);
                let translate = |name, inner| match self.times.get(&time_key(&value["uid"], name, inner)) {
                    Some(time) => time.clone(),
                    None => self.translate(field_of(name), inner),
                };
                fields.iter().map(|(name, inner)| (self.key(name), translate(name, inner))).collect()
            }
            other => other.clone(),
        }
    }

    fn key(&self, name: &str) -> String {
        let uid = name.strip_prefix(r#"k:{"uid":""#).and_then(|rest| self.real.get(rest.strip_suffix(r#""}"#)?));
        uid.map_or_else(|| name.into(), |uid| format!(r#"k:{{"uid":"{uid}"}}"#))
    }

    /// The first place at which two answers differ.
    pub fn difference(&mut self, real: &Value, simulated: &Value) -> Option<String> {
        self.compare("", &essence(real), &essence(simulated))
    }

    fn compare(&mut self, field: &str, real: &Value, simulated: &Value) -> Option<String> {
        let agree = match (real, simulated) {
            (Value::Object(real), Value::Object(simulated)) => {
                for name in CLOCKS {
                    if let (Some(uid), Some(ours), Some(theirs)) =
                        (simulated.get("uid"), simulated.get(name), real.get(name))
                    {
                        self.times.insert(time_key(uid, name, ours), theirs.clone());
                    }
                }
                let simulated: BTreeMap<_, _> = simulated.iter().map(|(name, value)| (self.key(name), value)).collect();
                let extra = simulated.keys().filter(|name| !real.contains_key(*name));
                return real.keys().chain(extra).find_map(|name| {
                    let inner = match (real.get(name), simulated.get(name)) {
                        (Some(real), Some(simulated)) => self.compare(name, real, simulated),
                        // The real server shows an applied `labels: {}` in an answer that it did not store.
                        (Some(real), None)
                            if field == "metadata" && [json!(null), json!([]), json!({})].contains(real) =>
                        {
                            None
                        }
                        (real, simulated) => Some(format!(": real {real:?}, simulated {simulated:?}")),
                    };
                    Some(format!(".{name}{}", inner?))
                });
            }
            (Value::Array(real), Value::Array(simulated)) if real.len() == simulated.len() => {
                let mut pairs = real.iter().zip(simulated).enumerate();
                return pairs.find_map(|(index, (a, b))| Some(format!("[{index}]{}", self.compare(field, a, b)?)));
            }
            (Value::String(_), Value::String(_)) if CLOCKS.contains(&field) => true,
            // Two tokens of the real server may differ and still mean the same page.
            (Value::String(real), Value::String(simulated)) if field == "continue" => {
                self.real.insert(simulated.clone(), real.clone());
                real.is_empty() == simulated.is_empty()
            }
            (Value::String(real), Value::String(simulated)) if MADE_UP.contains(&field) => {
                self.real.entry(simulated.clone()).or_insert_with(|| real.clone()) == real
                    && self.simulated.entry(real.clone()).or_insert_with(|| simulated.clone()) == simulated
            }
            _ => real == simulated,
        };
        (!agree).then(|| format!(": real {real}, simulated {simulated}"))
    }
}

fn time_key(uid: &Value, field: &str, time: &Value) -> String {
    [uid.as_str().unwrap_or_default(), field, time.as_str().unwrap_or_default()].join(" ")
}

/// An answer without what may differ: the wording of a failure, and a list's version, which other tests move.
fn essence(answer: &Value) -> Value {
    if answer["kind"] == "Status" && answer["status"] == "Failure" {
        let causes = answer["details"]["causes"].as_array().into_iter().flatten();
        // Clients act on these causes. The others come from validation, which stops at different points.
        let mut causes: Vec<_> = causes
            .filter(|cause| !matches!(answer["code"].as_u64(), Some(422 | 500)) || cause["field"] == "metadata.uid")
            .map(|cause| format!("{} {}", cause["reason"], cause["field"].as_str().unwrap_or_default()))
            .collect();
        causes.sort();
        causes.dedup();
        let names_object = answer["code"] == 404 && answer["details"]["name"].is_string();
        return json!({ "code": answer["code"], "reason": answer["reason"], "causes": causes, "named": names_object });
    }
    // The blank object that answers some dry deletes has defaults.
    if answer["kind"] != "Status" && answer["metadata"] == json!({}) {
        return answer["kind"].clone();
    }
    let mut answer = answer.clone();
    if answer.get("items").is_some() {
        answer["metadata"]["resourceVersion"].take();
    }
    if let Some(object) = answer.get_mut("object") {
        *object = essence(object);
    }
    answer
}
