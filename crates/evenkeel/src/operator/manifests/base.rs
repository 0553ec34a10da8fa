//! The kustomize base.
//!
//! The CRDs and the Namespace are outside the folder `operator`, so deleting what that holds loses nobody's objects.

use super::{
    directory::{File, NOTICE},
    parts::{CRDS, NAMESPACE, Part},
    yaml,
};
use serde_json::json;

const OPERATOR: &str = "operator";
const ABOUT_NAMESPACES: &str = "# Choose the namespace with --install-namespace. An overlay's `namespace` misses the \
    webhooks' selectors\n# and cert-manager's names, and moves Roles that belong elsewhere.\n";

pub(super) fn files(parts: Vec<Part>) -> Vec<File> {
    let (mut files, mut top, mut operator) = (Vec::new(), Vec::new(), Vec::new());
    for part in parts.iter().filter(|part| part.is_on) {
        let name = format!("{}.yaml", part.name);
        let path = match part.name {
            CRDS => {
                files.push(kustomization(&format!("{CRDS}/"), std::slice::from_ref(&name)));
                top.push(CRDS.into());
                format!("{CRDS}/{name}")
            }
            NAMESPACE => {
                top.push(name.clone());
                name
            }
            _ => {
                operator.push(name.clone());
                format!("{OPERATOR}/{name}")
            }
        };
        files.push((path, format!("# {NOTICE}\n{}", yaml::documents(&part.objects))));
    }
    top.push(OPERATOR.into());
    let (path, text) = kustomization("", &top);
    files.extend([kustomization(&format!("{OPERATOR}/"), &operator), (path, text + ABOUT_NAMESPACES)]);
    files
}

fn kustomization(folder: &str, resources: &[String]) -> File {
    let object =
        json!({"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "resources": resources});
    (format!("{folder}kustomization.yaml"), format!("# {NOTICE}\n{}", yaml::document(&object)))
}
