//! What the API server sends for a write to a subresource. A webhook that expects anything else would never be called,
//! or would misread each request, and either way its rule would not hold.

use super::review::Operation;
use crate::model::{Kind, Selector, labels::is_dns_label, upstream::kube::Resource};
use std::any::Any;

pub(super) struct Subresource {
    pub name: String,
    /// The kind that the handler reads, unless its type is dynamic.
    body: Option<String>,
}

impl Subresource {
    pub fn new<B: Resource>(name: String) -> Self {
        let unit = (&() as &dyn Any).downcast_ref::<B::DynamicType>();
        Self { name, body: unit.map(|unit| B::kind(unit).into_owned()) }
    }

    /// What is wrong with a webhook on this subresource of `kind`, with the remedy.
    pub fn check(&self, kind: &Kind, operations: &[Operation], labels: &Selector) -> Result<(), String> {
        let name = self.name.as_str();
        let (sent, operation) = match name {
            _ if !is_dns_label(name) => {
                return Err(format!("{name:?} cannot be a subresource; give one name, such as \"scale\""));
            }
            "scale" => ("Scale", Operation::Update),
            "eviction" => ("Eviction", Operation::Create),
            "binding" => ("Binding", Operation::Create),
            "token" => ("TokenRequest", Operation::Create),
            "status" | "resize" | "ephemeralcontainers" | "finalize" | "approval" => (kind.name(), Operation::Update),
            "exec" | "attach" | "portforward" | "proxy" | "log" => {
                return Err(format!(
                    "a request for {name} is no write, so it would never be asked; limit that by RBAC"
                ));
            }
            // An aggregated server may have any other.
            _ => return Ok(()),
        };
        if let Some(body) = self.body.as_ref().filter(|body| *body != sent) {
            Err(format!("a write to {name} holds a {sent}, and no {body}; let the handler take a `Review<{sent}>`"))
        } else if !operations.contains(&operation) {
            Err(format!("a write to {name} is always `Operation::{operation:?}`; leave out `.operations(..)`"))
        } else if sent != kind.name() && !labels.is_empty() {
            Err(format!(
                "a {sent} lacks the labels of its {kind}, so `.labels(..)` cannot select by them; use \
                 `.namespace_labels(..)`, or read the {kind} in the handler"
            ))
        } else {
            Ok(())
        }
    }
}
