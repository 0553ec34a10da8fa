//! All that an install needs, from the declarations that run.

mod rbac;

use super::{design::Design, options::Options};
use crate::webhook::registration::{Endpoint, Registration};
use serde_json::{Value, json};

/// Where the operator is installed, and how.
struct Install<'a> {
    design: &'a Design,
    options: &'a Options,
    namespace: String,
    registration: Registration,
}

pub(super) fn crds(design: &Design, options: &Options) -> Vec<Value> {
    Install::new(design, options).crds()
}

/// In an order in which they can be applied.
pub(super) fn all(design: &Design, options: &Options, image: Option<&str>) -> Vec<Value> {
    let install = Install::new(design, options);
    let (name, namespace) = (&design.name, &install.namespace);
    let mut objects = install.crds();
    // Deleting the manifests must not try to take one of the cluster's own with it.
    if namespace != "default" && !namespace.starts_with("kube-") {
        objects.push(install.object("v1", "Namespace", None, namespace));
    }
    objects.push(install.object("v1", "ServiceAccount", Some(namespace), name));
    objects.extend(rbac::objects(&install));
    objects.push(install.deployment(image.map_or_else(|| format!("{name}:latest"), Into::into)));
    if !design.webhooks.is_empty() {
        let mut service = install.object("v1", "Service", Some(namespace), &install.registration.service());
        service["spec"] =
            json!({"selector": install.labels(), "ports": [{"name": "https", "port": 443, "targetPort": "webhooks"}]});
        objects.push(service);
    }
    let registered =
        install.registration.objects(&design.webhooks, None).into_iter().skip(design.webhooks.conversions.len());
    objects.extend(registered.map(|registered| install.with_injection(registered.object)));
    objects
}

impl<'a> Install<'a> {
    fn new(design: &'a Design, options: &'a Options) -> Self {
        let namespace = options.install_namespace.clone().unwrap_or_else(|| format!("{}-system", design.name));
        let endpoint = Endpoint::Service(namespace.clone());
        let registration =
            Registration { operator: design.name.clone(), endpoint, namespaces: options.namespaces.clone() };
        Self { design, options, namespace, registration }
    }

    fn crds(&self) -> Vec<Value> {
        let converted =
            self.design.webhooks.conversions.iter().map(|converter| self.registration.crd(converter, None).object);
        self.design.crds.iter().cloned().chain(converted.map(|crd| self.with_injection(crd))).collect()
    }

    fn cert_path(&self) -> Option<String> {
        let path = self.options.serving.cert_path.as_ref().filter(|_| !self.design.webhooks.is_empty());
        path.map(|path| path.display().to_string())
    }

    /// With certificate files, asks cert-manager for the CA of the Certificate that has the Service's name.
    fn with_injection(&self, mut object: Value) -> Value {
        if self.cert_path().is_some() {
            let certificate = format!("{}/{}", self.namespace, self.registration.service());
            object["metadata"]["annotations"]["cert-manager.io/inject-ca-from"] = certificate.into();
        }
        object
    }

    fn labels(&self) -> Value {
        json!({"app.kubernetes.io/name": self.design.name})
    }

    fn object(&self, api_version: &str, kind: &str, namespace: Option<&str>, name: &str) -> Value {
        let mut object =
            json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": self.labels()}});
        if let Some(namespace) = namespace {
            object["metadata"]["namespace"] = namespace.into();
        }
        object
    }

    fn args(&self) -> Vec<String> {
        let mut args = vec!["--leader-elect".to_owned()];
        args.extend(self.options.election_namespace.iter().map(|name| format!("--leader-election-namespace={name}")));
        args.extend(self.options.namespaces.iter().flatten().map(|name| format!("--namespace={name}")));
        args.extend(self.options.install_crds.then(|| "--install-crds".into()));
        // The kubelet would expand `$(NAME)`.
        args.extend(self.cert_path().map(|path| format!("--webhook-cert-path={}", path.replace('$', "$$"))));
        args
    }

    /// It meets the restricted Pod Security level.
    fn deployment(&self, image: String) -> Value {
        let (name, serves_webhooks) = (&self.design.name, !self.design.webhooks.is_empty());
        let ports =
            [("metrics", 8080), ("probes", 8081)].into_iter().chain(serves_webhooks.then_some(("webhooks", 9443)));
        let mut container = json!({
            "name": "operator",
            "image": image,
            "args": self.args(),
            "ports": ports.map(|(name, port)| json!({"name": name, "containerPort": port})).collect::<Value>(),
            "livenessProbe": {"httpGet": {"path": "/healthz", "port": "probes"}, "periodSeconds": 20, "timeoutSeconds": 5},
            "readinessProbe": {"httpGet": {"path": "/readyz", "port": "probes"}, "periodSeconds": 5, "timeoutSeconds": 5},
            "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
            "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
        });
        let mut pod = json!({
            "serviceAccountName": name,
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
            // The pause below, the shutdown grace, and the release of the Lease.
            "terminationGracePeriodSeconds": 45,
        });
        if serves_webhooks {
            // Calls go on arriving until every node has heard that the Pod is leaving.
            container["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 5}}});
        }
        if let Some(path) = self.cert_path() {
            container["volumeMounts"] = json!([{"name": "certificate", "mountPath": path, "readOnly": true}]);
            pod["volumes"] = json!([{"name": "certificate", "secret": {"secretName": format!("{}-tls", self.registration.service())}}]);
        }
        pod["containers"] = json!([container]);

        let mut deployment = self.object("apps/v1", "Deployment", Some(&self.namespace), name);
        deployment["spec"] = json!({
            // Requests fail while no replica serves their webhook.
            "replicas": if serves_webhooks { 2 } else { 1 },
            "selector": {"matchLabels": self.labels()},
            "template": {"metadata": {"labels": self.labels()}, "spec": pod},
        });
        deployment
    }
}
