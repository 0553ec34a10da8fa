//! What the API server records of who wrote which field.

use serde_json::{Map, Value, json};

/// The `fieldsV1` of the manager that wrote `value`, which is the member `name` of its parent.
pub fn fields(name: &str, value: &Value) -> Value {
    let keys: &[&str] = match name {
        "containers" | "initContainers" | "env" | "volumes" | "imagePullSecrets" => &["name"],
        "ports" => &["containerPort", "protocol"],
        "volumeMounts" => &["mountPath"],
        "conditions" => &["type"],
        "podIPs" => &["ip"],
        "ownerReferences" => &["uid"],
        _ => &[],
    };
    let mut members: Map<String, Value> = match value {
        Value::Object(_) if name == "fieldRef" => return json!({}),
        Value::Object(members) => {
            members.iter().map(|(name, value)| (format!("f:{name}"), fields(name, value))).collect()
        }
        Value::Array(items) if !keys.is_empty() => {
            let key = |item: &Value| Value::from_iter(keys.iter().map(|key| (*key, item[key].clone())));
            let inside = |item| if name == "ownerReferences" { json!({}) } else { fields("item", item) };
            items.iter().map(|item| (format!("k:{}", key(item)), inside(item))).collect()
        }
        _ => return json!({}),
    };
    if !matches!(name, "" | "metadata" | "spec" | "status" | "containers" | "initContainers" | "conditions") {
        members.insert(".".into(), json!({}));
    }
    members.into()
}
