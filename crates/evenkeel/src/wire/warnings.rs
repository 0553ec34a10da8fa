//! The server's `Warning` headers, each text once.

use crate::model::{HashSet, digest, error::clip};
use http::{HeaderMap, header};
use parking_lot::Mutex;

/// Past this many texts, all are forgotten.
const CAPACITY: usize = 4096;
const WITHHELD: &str =
    "something that may quote the Secret, and is withheld; repeat the request with kubectl to see it";

#[derive(Default)]
pub(super) struct Warnings(Mutex<HashSet<u64>>);

impl Warnings {
    /// The texts that are new. About a Secret, only those that name a field and nothing else are passed on.
    pub fn take(&self, headers: &HeaderMap, path: &str) -> Vec<String> {
        let mut texts = Vec::new();
        for value in headers.get_all(header::WARNING) {
            let text = unquote(&String::from_utf8_lossy(value.as_bytes()));
            let seen = &mut *self.0.lock();
            if seen.len() >= CAPACITY {
                seen.clear();
            }
            if seen.insert(digest(&text)) {
                let is_safe = !path.split('/').any(|segment| segment == "secrets") || only_names_a_field(&text);
                texts.push(if is_safe { clip(text, 2000) } else { WITHHELD.into() });
            }
        }
        texts
    }
}

/// The text of `299 - "text"`.
fn unquote(warning: &str) -> String {
    let quoted = warning.split_once('"').and_then(|(_, rest)| rest.strip_suffix('"'));
    quoted.map_or(warning.into(), |text| text.replace("\\\"", "\"").replace("\\\\", "\\"))
}

fn only_names_a_field(text: &str) -> bool {
    let field = ["unknown field \"", "duplicate field \""].into_iter().find_map(|start| text.strip_prefix(start));
    field.and_then(|field| field.strip_suffix('"')).is_some_and(|field| !field.contains([' ', '"']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzing_what_the_server_quotes_is_unquoted() {
        evenkeel_core::testing::seeds::fuzz(&[br#"299 - "unknown field \"a\\b\"""#], |bytes| {
            let text = unquote(&String::from_utf8_lossy(bytes));
            assert_eq!(unquote(&format!("299 - \"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))), text);
        });
    }
}
