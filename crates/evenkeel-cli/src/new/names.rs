//! What Rust, Cargo, YAML and Kubernetes all accept as a name, a kind and a group.

use super::templates;

const LONGEST_NAME: usize = 50;
/// With `List` after it, a kind must fit in 63 characters.
const LONGEST_KIND: usize = 59;
/// With a plural and a dot before it, a group must fit in 253.
const LONGEST_GROUP: usize = 190;

const KEYWORDS: &str = "abstract as async await become box break const continue crate do dyn else enum extern false \
    final fn for gen if impl in let loop macro match mod move mut override priv pub ref return self static struct \
    super trait true try type typeof unsafe unsized use virtual where while yield";
const CRATES: &str = "alloc core proc-macro std test evenkeel evenkeel-core evenkeel-protobuf evenkeel-test \
    k8s-openapi kube schemars serde serde-json tokio";
const CARGO_FOLDERS: &str = "build deps examples incremental";
const CLUSTER_ROLES: &str = "admin cluster-admin edit view";
/// Derived code names these without a path.
const PRELUDE: &str = "AsMut AsRef AsyncFn AsyncFnMut AsyncFnOnce Box Clone Copy Debug Default DoubleEndedIterator \
    Drop Eq Err ExactSizeIterator Extend Fn FnMut FnOnce From FromIterator Future Into IntoFuture IntoIterator \
    Iterator None Ok Option Ord PartialEq PartialOrd Result Send Sized Some String Sync ToOwned ToString TryFrom \
    TryInto Unpin Vec";
const YAML_WORDS: &str = "false n no null off on true y yes";

pub fn name(text: &str) -> Result<String, String> {
    let well_formed = is_label(text) && text.starts_with(char::is_alphabetic) && !text.contains("--");
    verdict(
        text,
        [
            (!well_formed, "use a-z, 0-9 and single hyphens, from a letter to a letter or digit, as in shop-operator"),
            (text.len() > LONGEST_NAME, &format!("use at most {LONGEST_NAME} characters")),
            (among(KEYWORDS, text), "it is a Rust keyword; add -operator to it"),
            (among(CRATES, text), "the project uses a crate of that name; add -operator to it"),
            (among(CARGO_FOLDERS, text), "Cargo keeps that name for a folder of its own; add -operator to it"),
            (among(CLUSTER_ROLES, text), "Kubernetes has a ClusterRole of that name; add -operator to it"),
            (among(YAML_WORDS, text), "YAML does not read it as a string; add -operator to it"),
        ],
    )
}

pub fn kind(text: &str) -> Result<String, String> {
    let well_formed = text.starts_with(char::is_uppercase) && text.chars().all(|c| c.is_ascii_alphanumeric());
    let clashes = ["", "Spec", "Status"].iter().any(|suffix| templates::uses(&format!("{text}{suffix}")));
    verdict(
        text,
        [
            (!well_formed, "use A-Z, a-z and 0-9, and begin with a capital, as in Shop"),
            (text.len() > LONGEST_KIND, &format!("use at most {LONGEST_KIND} characters")),
            (text == "Self", "it is a Rust keyword; choose another kind"),
            (clashes || among(PRELUDE, text), "the project's code already uses that name; choose another kind"),
            (text == "List", "kubectl takes it for a list of objects; choose another kind"),
            (among(YAML_WORDS, &text.to_lowercase()), "YAML does not read it as a string; choose another kind"),
        ],
    )
}

pub fn group(text: &str) -> Result<String, String> {
    let within = |domain| format!(".{text}").ends_with(domain);
    let well_formed = text.contains('.') && text.split('.').all(is_label);
    verdict(
        text,
        [
            (!well_formed, "use a domain in lower case with at least one dot, as in example.com"),
            (text.len() > LONGEST_GROUP, &format!("use at most {LONGEST_GROUP} characters")),
            (within(".k8s.io") || within(".kubernetes.io"), "that domain is Kubernetes' own; use one of yours"),
        ],
    )
}

pub fn git_url(text: &str) -> Result<String, String> {
    let has_scheme = text.split_once("://").is_some_and(|(scheme, rest)| !scheme.is_empty() && !rest.is_empty());
    let well_formed = has_scheme && !text.contains(char::is_control);
    verdict(text, [(!well_formed, "Cargo needs a URL that begins with https://, ssh:// or file://")])
}

/// Gives the first objection that applies.
fn verdict<const N: usize>(text: &str, objections: [(bool, &str); N]) -> Result<String, String> {
    objections.iter().find(|(applies, _)| *applies).map_or_else(|| Ok(text.into()), |(_, why)| Err((*why).into()))
}

fn among(words: &str, text: &str) -> bool {
    words.split_whitespace().any(|word| word == text)
}

fn is_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
        && text.trim_matches('-') == text
}
