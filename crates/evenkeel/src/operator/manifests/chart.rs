//! The Helm chart. It takes the finished objects, and moves what may be set from them into the values.

use super::{
    deployment,
    directory::{File, NOTICE},
    install::Install,
    parts::Part,
    values::Values,
    yaml::{self, computed, under},
};
use serde_json::{Value, json};

/// The flags from which other objects or fields were made, so that they cannot be changed by an argument alone.
const FIXED_FLAGS: &str = "(health-probe|metrics|webhook)-bind-address|(metrics|webhook)-cert-path|metrics-secure|\
    webhook-url|leader-elect(-renew-deadline)?|leader-election-(id|namespace)|install-(crds|namespace)|\
    namespace(-selector)?|shutdown-grace";

/// Sets the variables of the Deployment's template.
const PREAMBLE: &str = r#"{{- range .Values.extraArgs }}
{{- if regexMatch "^--(FIXED_FLAGS)(=|$)" . }}
{{- fail (printf "extraArgs cannot hold %s, since other parts of the chart depend on it; give it to `manifests`, and write the chart again" .) }}
{{- end }}
{{- end }}
{{- $image := .Values.image.repository }}
{{- with .Values.image.tag }}{{ $image = printf "%s:%s" $image . }}{{ end }}
{{- with .Values.image.digest }}{{ $image = printf "%s@%s" $image . }}{{ end }}
{{- $extraNames := list }}
{{- range .Values.extraEnv }}{{ $extraNames = append $extraNames .name }}{{ end }}
"#;

pub(super) fn files(install: &Install<'_>, mut parts: Vec<Part>) -> Vec<File> {
    let mut values = Values::new();
    // The Deployment's values come first, since they are the ones that most people want.
    parts.sort_by_key(|part| part.switch.is_some());
    let mut files: Vec<File> = parts.into_iter().map(|part| template(install, part, &mut values)).collect();
    files.extend([
        ("Chart.yaml".into(), format!("# {NOTICE}\n{}", yaml::document(&metadata(install)))),
        (
            "values.yaml".into(),
            format!("# {NOTICE}\n# Give Helm your own values in another file.\n{}", values.defaults()),
        ),
        ("values.schema.json".into(), values.schema()),
    ]);
    files
}

fn metadata(install: &Install<'_>) -> Value {
    let (name, version) = (&install.operator.name, install.operator.version);
    let mut chart = json!({
        "apiVersion": "v2",
        "name": name,
        "description": format!("The Kubernetes operator {name}"),
        "version": version.map(|it| it.trim_start_matches('v')).filter(|it| is_semantic(it)).unwrap_or("0.0.0"),
    });
    if let Some(version) = version {
        chart["appVersion"] = version.into();
    }
    chart
}

/// Helm refuses a chart with any other kind of version.
fn is_semantic(version: &str) -> bool {
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let is_number = |part: &str| part.parse::<u64>().is_ok_and(|number| number.to_string() == part);
    let is_word =
        |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let (version, build) = version.split_once('+').unwrap_or((version, "0"));
    let (core, pre_release) = version.split_once('-').unwrap_or((version, "0"));
    core.split('.').count() == 3
        && core.split('.').all(is_number)
        && pre_release.split('.').all(|part| is_word(part) && (is_number(part) || !is_digits(part)))
        && build.split('.').all(is_word)
}

fn template(install: &Install<'_>, mut part: Part, values: &mut Values) -> File {
    let mut text = format!("{{{{- /* {NOTICE} */}}}}\n");
    if let Some((section, about)) = part.switch {
        values.add_section(section, about);
        text += &format!("{{{{- if {} }}}}\n", values.add_to(section, "enabled", part.is_on.into()));
    }
    for object in &mut part.objects {
        match object["kind"].as_str().unwrap_or_default() {
            // They are templates, since Helm never upgrades what is in a chart's `crds` folder.
            "CustomResourceDefinition" => object["metadata"]["annotations"]["helm.sh/resource-policy"] = "keep".into(),
            "Deployment" => {
                text += &PREAMBLE.replace("FIXED_FLAGS", FIXED_FLAGS);
                open_deployment(install, object, values);
            }
            "ServiceMonitor" => {
                open(object.pointer_mut("/metadata/labels"), "serviceMonitor", "labels", values);
                open(object.pointer_mut("/spec/endpoints/0"), "serviceMonitor", "endpoint", values);
            }
            "NetworkPolicy" => open(object.pointer_mut("/spec/ingress/0/from"), "networkPolicy", "metricsFrom", values),
            _ => {}
        }
    }
    text += &yaml::documents(&part.objects);
    if part.switch.is_some() {
        text += "{{- end }}\n";
    }
    (format!("templates/{}.yaml", part.name), text)
}

/// Makes a field, if there is one, a value in a section.
fn open(field: Option<&mut Value>, section: &str, name: &str, values: &mut Values) {
    if let Some(field) = field {
        *field = if_set(&values.add_to(section, name, field.take()));
    }
}

fn open_deployment(install: &Install<'_>, deployment: &mut Value, values: &mut Values) {
    if let Some(container) = deployment::container_of(deployment) {
        open_image(container, values);
        let about = "The container's requests and limits.";
        values.add("resources", take_or(&mut container["resources"], json!({})), about);
        container["resources"] = if_set(".Values.resources");
        open_lists(container, values);
    }

    let spec = &mut deployment["spec"];
    let schema = values.add("replicas", take_or(&mut spec["replicas"], 1.into()), "How many Pods run.");
    schema["minimum"] = 0.into();
    if !install.options.leader_elect {
        schema["maximum"] = 1.into();
    }
    spec["replicas"] = computed(".Values.replicas");

    let mut open = |field: &mut Value, name, empty, about| {
        values.add(name, take_or(field, empty), about);
        *field = if_set(&format!(".Values.{name}"));
    };
    let pod = &mut spec["template"];
    for (name, empty, about) in [
        ("imagePullSecrets", json!([]), "Secrets with credentials for the image, as in [{name: registry}]."),
        ("nodeSelector", json!({}), "The labels that a node must have."),
        ("tolerations", json!([]), "The taints that a node may have."),
        ("affinity", json!({}), "The Pods' affinity to nodes and to other Pods."),
        ("topologySpreadConstraints", json!([]), "How the Pods are spread."),
        ("priorityClassName", json!(""), "The Pods' PriorityClass."),
    ] {
        open(&mut pod["spec"][name], name, empty, about);
    }
    open(&mut pod["metadata"]["annotations"], "podAnnotations", json!({}), "The Pods' annotations.");
    let about = "The Pods' security context. Set a member to null to remove it.";
    open(&mut pod["spec"]["securityContext"], "podSecurityContext", json!({}), about);
}

fn open_image(container: &mut Value, values: &mut Values) {
    let image = container["image"].as_str().unwrap_or_default();
    let (image, digest) = image.split_once('@').unwrap_or((image, ""));
    // A colon before a slash is that of a registry's port.
    let (repository, tag) = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((image, ""));
    values.add_section("image", "The operator's image. If there is a digest, the tag has no effect.");
    for (name, default) in [("repository", repository), ("tag", tag), ("digest", digest)] {
        values.add_to("image", name, default.into());
    }
    container["image"] = computed("$image");
    let policy = &mut container["imagePullPolicy"];
    *policy = if_set(&values.add_to("image", "pullPolicy", take_or(policy, "".into())));
}

/// Helm replaces a list whole. So the program's own entries stay in the template, and the values add to them.
fn open_lists(container: &mut Value, values: &mut Values) {
    let about = "Arguments that follow the operator's own, as in [--log-format=json].";
    values.add("extraArgs", json!([]), about)["items"] = json!({"type": "string"});
    let about = "Environment variables, as in [{name: RUST_LOG, value: debug}]. Each replaces one of the same name.";
    values.add("extraEnv", json!([]), about)["items"] = json!({"type": "object", "required": ["name"]});

    // A server-side apply refuses two variables of one name.
    for variable in container.get_mut("env").and_then(Value::as_array_mut).into_iter().flatten() {
        *variable = under(&format!("if not (has {} $extraNames)", variable["name"]), variable.take());
    }
    for (field, extra) in [("args", ".Values.extraArgs"), ("env", ".Values.extraEnv")] {
        match &mut container[field] {
            Value::Array(own) if !own.is_empty() => own.push(under(&format!("range {extra}"), computed("."))),
            none => *none = if_set(extra),
        }
    }
}

/// An empty field is left out, or the release would own it and conflict with whoever fills it in.
fn if_set(value: &str) -> Value {
    under(&format!("with {value}"), computed("."))
}

fn take_or(field: &mut Value, empty: Value) -> Value {
    if field.is_null() { empty } else { field.take() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_semantic_version_is_the_charts() {
        for version in ["0.1.0", "10.2.3-rc.1", "1.2.3-a-b+007.x"] {
            assert!(is_semantic(version), "{version}");
        }
        for version in ["", "1.2", "1.2.3.4", "2027.01.01", "1.2.3-", "1.2.3-01", "1.2.3+", "1.2.3 (abc)"] {
            assert!(!is_semantic(version), "{version}");
        }
    }
}
