//! The objects that tell the API server about the webhooks.

use super::{admission::AnyAdmission, converter::Converter, declared::Webhooks};
use crate::model::{
    Error, Kind, Result, Selector,
    labels::Test,
    upstream::{
        CustomResourceDefinition,
        api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    },
};
use base64::{Engine, engine::general_purpose::STANDARD};
use evenkeel_core::object::decode;
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// Where the API server finds the webhooks.
#[derive(Clone, Debug)]
pub(crate) enum Endpoint {
    /// The operator's Service, in this namespace.
    Service(String),
    Url(Url),
}

/// An `https` URL with no path.
#[derive(Clone, Debug)]
pub(crate) struct Url {
    host: String,
    port: u16,
}

impl Url {
    pub fn parse(text: &str) -> Result<Self> {
        let uri = text
            .parse::<http::Uri>()
            .ok()
            .filter(|uri| uri.scheme_str() == Some("https") && uri.path() == "/" && !text.contains(['?', '#', '@']));
        let url = uri.and_then(|uri| {
            let (authority, host) = (uri.authority()?.as_str(), uri.host().filter(|host| !host.is_empty())?);
            let port = if authority == host { 443 } else { uri.port_u16()? };
            Some(Self { host: host.into(), port })
        });
        url.ok_or_else(|| {
            Error::config(format!("the webhook URL {text:?} must be like https://host:port, with no path"))
        })
    }

    /// Port 0 stands for the port that the server came to listen on.
    pub fn or_port(self, port: u16) -> Self {
        Self { port: if self.port == 0 { port } else { self.port }, ..self }
    }
}

/// What is needed to describe an operator's webhooks.
#[derive(Clone)]
pub(crate) struct Registration {
    pub operator: String,
    pub endpoint: Endpoint,
    /// The namespaces that the operator is limited to.
    pub namespaces: Option<BTreeSet<String>>,
    pub namespace_labels: Selector,
}

/// An object that names webhooks.
pub(crate) struct Registered {
    pub kind: Kind,
    pub name: String,
    pub object: Value,
}

impl Registration {
    pub fn service(&self) -> String {
        format!("{}-webhook", self.operator)
    }

    /// The name under which the API server calls the Service, unless it calls a URL.
    pub fn service_host(&self) -> Option<String> {
        let Endpoint::Service(namespace) = &self.endpoint else { return None };
        Some(format!("{}.{namespace}.svc", self.service()))
    }

    /// The names that the certificate must bear.
    pub fn hosts(&self) -> Vec<String> {
        match &self.endpoint {
            Endpoint::Service(_) => self.service_host().into_iter().collect(),
            Endpoint::Url(url) => vec![url.host.trim_matches(['[', ']']).into()],
        }
    }

    /// The CRDs with conversions, and then the validating and mutating configurations that are needed.
    pub fn objects(&self, webhooks: &Webhooks, bundle: Option<&str>) -> Vec<Registered> {
        let crds = webhooks.conversions.iter().map(|converter| self.crd(converter, bundle));
        let kinds =
            [(false, Kind::of::<ValidatingWebhookConfiguration>()), (true, Kind::of::<MutatingWebhookConfiguration>())];
        let configurations = kinds.into_iter().filter_map(|(mutating, kind)| {
            let hooks = webhooks.admissions.iter().filter(|hook| hook.mutating == mutating);
            let hooks: Vec<Value> = hooks.map(|hook| self.webhook(hook, bundle)).collect();
            let object = json!({
                "apiVersion": kind.api_version(),
                "kind": kind.name(),
                "metadata": {"name": self.operator},
                "webhooks": hooks,
            });
            (!hooks.is_empty()).then(|| Registered { kind, name: self.operator.clone(), object })
        });
        crds.chain(configurations).collect()
    }

    pub fn crd(&self, converter: &Converter, bundle: Option<&str>) -> Registered {
        let mut object = json!(converter.crd);
        object["spec"]["conversion"] = json!({
            "strategy": "Webhook",
            "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": self.client_config(&converter.path(), bundle)},
        });
        Registered { kind: Kind::of::<CustomResourceDefinition>(), name: converter.name.into(), object }
    }

    fn webhook(&self, hook: &AnyAdmission, bundle: Option<&str>) -> Value {
        const NAME: &str = "kubernetes.io/metadata.name";
        let mut namespaces = expressions(&hook.namespace_labels);
        if hook.kind.is_namespaced() {
            namespaces.extend(expressions(&self.namespace_labels));
            namespaces
                .extend(self.namespaces.iter().map(|names| json!({"key": NAME, "operator": "In", "values": names})));
            // Its own Pods, Secret and Lease must not need a webhook that is down for want of them.
            if let Endpoint::Service(home) = &self.endpoint
                && decode::message(&hook.kind, false).is_some()
            {
                namespaces.push(json!({"key": NAME, "operator": "NotIn", "values": [home]}));
            }
        }
        let selector =
            |terms: Vec<Value>| if terms.is_empty() { json!({}) } else { json!({"matchExpressions": terms}) };
        let plural = hook.kind.plural();
        let resource = hook.subresource.as_ref().map_or_else(|| plural.into(), |name| format!("{plural}/{name}"));
        let mut webhook = json!({
            "name": format!("{}.{}", hook.name, hook.resource()),
            "admissionReviewVersions": ["v1"],
            "clientConfig": self.client_config(&hook.path(), bundle),
            "failurePolicy": if hook.fail_open { "Ignore" } else { "Fail" },
            "matchPolicy": "Equivalent",
            "namespaceSelector": selector(namespaces),
            "objectSelector": selector(expressions(&hook.labels)),
            "rules": [{
                "apiGroups": [hook.kind.group()],
                "apiVersions": [hook.kind.version()],
                "resources": [resource],
                "operations": hook.operations.iter().map(|operation| operation.name()).collect::<BTreeSet<_>>(),
            }],
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": hook.timeout.as_secs_f64().ceil() as u64,
        });
        if !hook.conditions.is_empty() {
            let condition = |(name, expression): &(String, String)| json!({"name": name, "expression": expression});
            webhook["matchConditions"] = hook.conditions.iter().map(condition).collect();
        }
        if hook.reinvoke {
            webhook["reinvocationPolicy"] = "IfNeeded".into();
        }
        webhook
    }

    fn client_config(&self, path: &str, bundle: Option<&str>) -> Value {
        let mut config = match &self.endpoint {
            Endpoint::Service(namespace) => {
                json!({"service": {"namespace": namespace, "name": self.service(), "path": path}})
            }
            Endpoint::Url(Url { host, port }) => json!({"url": format!("https://{host}:{port}{path}")}),
        };
        if let Some(bundle) = bundle {
            config["caBundle"] = STANDARD.encode(bundle).into();
        }
        config
    }
}

fn expressions(selector: &Selector) -> Vec<Value> {
    let terms = selector.requirements().map(|requirement| match (&requirement.key, &requirement.test) {
        (key, Test::In(values)) => json!({"key": key, "operator": "In", "values": values}),
        (key, Test::NotIn(values)) => json!({"key": key, "operator": "NotIn", "values": values}),
        (key, Test::Missing) => json!({"key": key, "operator": "DoesNotExist"}),
        (key, Test::Exists | Test::Above(_) | Test::Below(_)) => json!({"key": key, "operator": "Exists"}),
    });
    terms.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_webhook_url_is_https_with_a_host_and_nothing_after_the_port() {
        let parse =
            |text| Url::parse(text).ok().map(|url| url.or_port(7)).map(|url| format!("{}:{}", url.host, url.port));
        assert_eq!(parse("https://example.com").unwrap(), "example.com:443");
        assert_eq!(parse("https://[::1]:9443/").unwrap(), "[::1]:9443");
        assert_eq!(parse("https://127.0.0.1:0").unwrap(), "127.0.0.1:7");
        for text in ["", "example.com", "http://a", "https://a/b", "https://a?b", "https://u@a", "https://a:99999"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
