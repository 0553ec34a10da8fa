//! Which objects a list or a watch selects.

use serde_json::Value;

use crate::simulated::model::failure::Failure;
use crate::simulated::model::json::Json;
use crate::simulated::model::request::Request;
use crate::simulated::model::selector::{self, FieldTest, Labels};
use crate::simulated::state::kind::Kind;

#[derive(Debug)]
pub struct Filter {
    labels: Labels,
    fields: Vec<FieldTest>,
}

impl Filter {
    pub fn new(kind: &Kind, request: &Request) -> Result<Self, Failure> {
        let mut fields = selector::parse_fields(request.param("fieldSelector"))?;
        for test in &mut fields {
            check_selectable(kind, &test.field)?;
            // These are absent when they are false.
            let is_flag = kind.custom.is_none() && matches!(&*test.field, "spec.unschedulable" | "spec.hostNetwork");
            if is_flag && test.value == "false" {
                (test.equal, test.value) = (!test.equal, "true".into());
            }
        }
        Ok(Self { labels: Labels::parse(request.param("labelSelector"))?, fields })
    }

    pub fn matches(&self, object: &Value) -> bool {
        let passes = |test: &FieldTest| {
            let is_equal = match test.field.split('.').fold(object, |value, field| &value[field]) {
                Value::String(text) => *text == test.value,
                Value::Null => test.value.is_empty(),
                other => serde_json::from_str::<Value>(&test.value).is_ok_and(|wanted| wanted == *other),
            };
            is_equal == test.equal
        };
        self.labels.matches(object) && self.fields.iter().all(passes)
    }
}

fn check_selectable(kind: &Kind, field: &str) -> Result<(), Failure> {
    if field == "metadata.name" || (field == "metadata.namespace" && (kind.namespaced || kind.custom.is_none())) {
        return Ok(());
    }
    let unsupported = || Failure::bad_request(format!("field label not supported: {field}"));
    if let Some(custom) = &kind.custom {
        let mut paths = custom.version["selectableFields"].items().iter().map(|field| field["jsonPath"].text());
        return if paths.any(|path| path.strip_prefix('.') == Some(field)) { Ok(()) } else { Err(unsupported()) };
    }
    let is_modelled = match kind.resource.as_str() {
        "pods" => matches!(
            field,
            "spec.nodeName"
                | "spec.serviceAccountName"
                | "spec.hostNetwork"
                | "status.phase"
                | "status.podIP"
                | "status.nominatedNodeName"
        ),
        "secrets" => field == "type",
        "namespaces" => field == "status.phase",
        "nodes" => field == "spec.unschedulable",
        "events" => matches!(field, "reason" | "type") || field.starts_with("involvedObject."),
        "events.events.k8s.io" => matches!(field, "reason" | "type") || field.starts_with("regarding."),
        "certificatesigningrequests.certificates.k8s.io" => field == "spec.signerName",
        "services"
        | "replicationcontrollers"
        | "replicasets.apps"
        | "jobs.batch"
        | "resourceslices.resource.k8s.io" => false,
        _ => return Err(unsupported()),
    };
    let refuse = || Failure::not_modelled(format_args!("selecting {} by {field}", kind.resource));
    is_modelled.then_some(()).ok_or_else(refuse)
}
