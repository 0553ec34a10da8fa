//! What the server checks of every object's metadata, of a custom resource, and of its definition.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::simulated::model::failure::Cause;
use crate::simulated::model::json::Json;
use crate::simulated::model::names;
use crate::simulated::schema::{Path, custom, validate};
use crate::simulated::state::deletion::{FOREGROUND, ORPHAN, is_terminating};
use crate::simulated::state::kind::{DEFINITIONS, Kind};

/// How the warning begins about a definition whose objects are checked less than on a real server.
pub const UNCHECKED: &str = "the simulated cluster does not validate";
const DEEPEST_PATH: usize = 100;
const MOST_ANNOTATION_BYTES: usize = 256 << 10;

pub fn check(kind: &Kind, old: Option<&Value>, new: &Value, warnings: &mut Vec<String>) -> Vec<Cause> {
    let mut causes = Vec::new();
    match (old, new.meta("name").as_str()) {
        (Some(old), _) => change(old, new, &mut causes),
        (None, None) => causes.push(Cause::required("metadata.name")),
        (None, Some(name)) if !kind.allows_name(name) => {
            causes.push(Cause::invalid("metadata.name", format!("{name:?}")))
        }
        (None, Some(_)) => {}
    }
    labels_and_annotations(new, &mut causes);
    owners(new.meta("ownerReferences").items(), &mut causes);
    finalizers(kind, new.meta("finalizers"), &mut causes);
    if kind.custom.is_some() {
        validate::custom(&kind.schema, new, old, Path::Root, &mut causes);
    } else if kind.is(DEFINITIONS) {
        definition(old, new, &mut causes, warnings);
    } else if let Some(old) = old {
        immutable_fields(kind, old, new, &mut causes);
    }
    causes
}

fn change(old: &Value, new: &Value, causes: &mut Vec<Cause>) {
    for field in ["uid", "deletionTimestamp", "deletionGracePeriodSeconds"] {
        if old.meta(field) != new.meta(field) {
            causes
                .push(Cause::invalid(format!("metadata.{field}"), format!("{}: field is immutable", new.meta(field))));
        }
    }
    let is_new = |name: &Value| !old.meta("finalizers").items().contains(name);
    if is_terminating(old) && new.meta("finalizers").items().iter().any(is_new) {
        let why = "no new finalizers can be added if the object is being deleted";
        causes.push(Cause::forbidden("metadata.finalizers", why));
    }
}

/// Those that an operator's children meet most often.
fn immutable_fields(kind: &Kind, old: &Value, new: &Value, causes: &mut Vec<Cause>) {
    let claims = ["spec", "volumeClaimTemplates"];
    if kind.resource == "statefulsets.apps" && old.at(&claims) != new.at(&claims) {
        let why = "updates to statefulset spec for fields other than 'replicas', 'ordinals', 'template', \
            'updateStrategy', 'revisionHistoryLimit', 'persistentVolumeClaimRetentionPolicy' and 'minReadySeconds' are \
            forbidden";
        causes.push(Cause::forbidden("spec", why));
    }
    let paths: &[&[&str]] = match (kind.resource.as_str(), old["immutable"] == true) {
        ("configmaps", true) => &[&["immutable"], &["data"], &["binaryData"]],
        ("secrets", true) => &[&["type"], &["immutable"], &["data"]],
        ("secrets", false) => &[&["type"]],
        ("deployments.apps" | "replicasets.apps" | "daemonsets.apps" | "statefulsets.apps", _) => {
            &[&["spec", "selector"]]
        }
        _ => return,
    };
    let changed = paths.iter().filter(|path| old.at(path) != new.at(path));
    causes.extend(changed.map(|path| Cause::invalid(path.join("."), "field is immutable")));
}

fn labels_and_annotations(object: &Value, causes: &mut Vec<Cause>) {
    for (key, value) in object.meta("labels").entries() {
        if !names::is_qualified(key) || !names::is_label_value(value.text()) {
            causes.push(Cause::invalid("metadata.labels", format!("{key:?}: {value}")));
        }
    }
    let mut size = 0;
    for (key, value) in object.meta("annotations").entries() {
        size += key.len() + value.text().len();
        if !names::is_qualified(&key.to_lowercase()) {
            causes.push(Cause::invalid("metadata.annotations", format!("{key:?}")));
        }
    }
    if size > MOST_ANNOTATION_BYTES {
        let message = format!("Too long: may not be more than {MOST_ANNOTATION_BYTES} bytes");
        causes.push(Cause::new("FieldValueTooLong", "metadata.annotations", message));
    }
}

fn owners(owners: &[Value], causes: &mut Vec<Cause>) {
    for owner in owners {
        let empty = ["apiVersion", "kind", "name", "uid"].into_iter().filter(|field| owner[field].text().is_empty());
        causes.extend(
            empty.map(|field| Cause::invalid(format!("metadata.ownerReferences.{field}"), "must not be empty")),
        );
    }
    if owners.iter().filter(|owner| owner["controller"] == true).count() > 1 {
        causes.push(Cause::invalid("metadata.ownerReferences", "Only one reference can have Controller set to true"));
    }
}

fn finalizers(kind: &Kind, finalizers: &Value, causes: &mut Vec<Cause>) {
    let needs_domain = kind.custom.is_none() && matches!(kind.group(), "" | "apps" | "batch") && !kind.is("events");
    for (index, name) in finalizers.items().iter().map(Json::text).enumerate() {
        if !names::is_qualified(name) {
            causes.push(Cause::invalid("metadata.finalizers", format!("{name:?}")));
        } else if needs_domain && !name.contains('/') && !["kubernetes", ORPHAN, FOREGROUND].contains(&name) {
            let why = format!("{name:?}: name is neither a standard finalizer name nor is it fully qualified");
            causes.push(Cause::invalid(format!("metadata.finalizers[{index}]"), why));
        }
    }
    if finalizers.has(ORPHAN) && finalizers.has(FOREGROUND) {
        causes.push(Cause::invalid("metadata.finalizers", format!("{ORPHAN} and {FOREGROUND} cannot be both set")));
    }
}

/// Enough that the kind can be served. Whether its schemas are structural is not checked.
fn definition(old: Option<&Value>, new: &Value, causes: &mut Vec<Cause>, warnings: &mut Vec<String>) {
    let (spec, versions) = (&new["spec"], new["spec"]["versions"].items());
    let names: BTreeSet<_> = versions.iter().map(|version| version["name"].text()).collect();
    let (plural, group) = (spec["names"]["plural"].text(), spec["group"].text());
    let mut scales = versions.iter().filter_map(|version| version["subresources"].get("scale"));
    let is_under =
        |path: &Value, root| path.text().starts_with(root) && path.text().matches('.').count() < DEEPEST_PATH;
    let scales_fit = scales.all(|scale| {
        is_under(&scale["specReplicasPath"], ".spec.") && is_under(&scale["statusReplicasPath"], ".status.")
    });
    let requirements = [
        ("spec.versions", scales_fit, "the paths of a scale must be under .spec and .status"),
        (
            "metadata.name",
            *new.meta("name") == format!("{plural}.{group}"),
            "must be spec.names.plural+\".\"+spec.group",
        ),
        ("spec.group", group.contains('.'), "should be a domain with at least one dot"),
        ("spec.names.plural", names::is_dns_label(plural), "must be a DNS label"),
        ("spec.names.kind", !spec["names"]["kind"].text().is_empty(), "must not be empty"),
        ("spec.scope", matches!(spec["scope"].text(), "Namespaced" | "Cluster"), "must be Namespaced or Cluster"),
        ("spec.scope", old.is_none_or(|old| old["spec"]["scope"] == spec["scope"]), "field is immutable"),
        ("spec.versions", names.len() == versions.len(), "must contain unique version names"),
        (
            "spec.versions",
            versions.iter().filter(|version| version["storage"] == true).count() == 1,
            "must have exactly one version marked as storage version",
        ),
        (
            "spec.versions",
            versions.iter().all(|version| version["schema"]["openAPIV3Schema"]["type"] == "object"),
            "each must have a schema of the type object",
        ),
        (
            "status.storedVersions",
            new["status"]["storedVersions"].items().iter().all(|stored| names.contains(stored.text())),
            "must appear in spec.versions",
        ),
    ];
    causes.extend(
        requirements.into_iter().filter(|(_, holds, _)| !holds).map(|(field, _, why)| Cause::invalid(field, why)),
    );
    if let Some(keyword) =
        versions.iter().find_map(|version| custom::unchecked_keyword(&version["schema"]["openAPIV3Schema"]))
    {
        warnings.push(format!("{UNCHECKED} {plural}.{group} by {keyword}; use a real cluster to test that"));
    }
}
