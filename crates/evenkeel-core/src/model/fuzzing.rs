//! No text panics a parser, and a selector that is accepted means the same once it has been written out.

use super::{
    Key, Labels, Version,
    fields::Fields,
    quantity::{same_quantity, whole_amount},
    rebase::rebase,
    shard::{BUCKETS, bucket_of},
};
use crate::testing::seeds::{fuzz, fuzz_json};
use serde_json::json;

#[test]
fn label_selectors() {
    fuzz(&[b"a=b,c!=d,!e,f", b"example.com/g in (h, i),j notin (k),l>1,m<2,n==o"], |bytes| {
        if let Ok(selector) = Labels::from(&*String::from_utf8_lossy(bytes)).0 {
            assert!(Labels::from(selector.to_string()).0.is_ok_and(|again| again == selector), "{selector}");
        }
    });
}

#[test]
fn field_selectors() {
    fuzz(&[br"metadata.name=a\,b\=c\\,spec.nodeName!=,status.phase==Running"], |bytes| {
        if let Ok(fields) = Fields::parse(&String::from_utf8_lossy(bytes)) {
            assert!(Fields::parse(&fields.to_string()).is_ok_and(|again| again == fields), "{fields}");
        }
    });
}

#[test]
fn quantities() {
    fuzz(&[b"1000m", b"-1.5Gi", b"+12e3", b".5Ei", b"1E-3"], |bytes| {
        let text = String::from_utf8_lossy(bytes);
        assert!(!(same_quantity(&text, "1") && same_quantity(&text, "2")), "{text}");
        assert!(whole_amount(&text).is_none_or(|amount| same_quantity(&text, &amount.to_string())), "{text}");
    });
}

#[test]
fn versions_and_keys() {
    fuzz(&[b"18446744073709551616 42", b"shop site-1", b" .."], |bytes| {
        let text = String::from_utf8_lossy(bytes);
        let (first, second) = text.split_once(' ').unwrap_or(("", &text));
        assert_eq!(Version::parse(first).to_string(), first);
        assert_eq!(Version::parse(first) == Version::parse(second), first == second);

        let key = Key::from_parts(first, second);
        assert_eq!((key.namespace().unwrap_or_default(), key.name()), (first, second));
        assert!(bucket_of(&key) < BUCKETS);
        if key.check().is_ok() {
            let path = key.to_string();
            assert_eq!(path.split('/').count(), if first.is_empty() { 1 } else { 2 }, "{key}");
            assert!(path.split('/').all(|segment| !["", ".", ".."].contains(&segment)), "{key}");
        }
    });
}

#[test]
fn edits_through_a_type() {
    let whole = json!({"a": [{"name": "x", "more": 1}, {"name": "y", "port": 2}, 3], "b": {"c": null, "more": []}});
    let before = json!({"a": [{"name": "x"}, {"name": "y", "port": 2}, 3], "b": {"c": null}});
    let after = json!({"a": [{"name": "y", "port": 4}, {"name": "x"}], "b": {"d": 5}});
    fuzz_json(&[[whole, before, after]], |[whole, before, after]| {
        let _ = rebase(&whole, &before, &after).map_err(|unsure| unsure.to_string());
        // A type that models everything leaves nothing to be unsure of.
        assert_eq!(rebase(&before, &before, &after).as_ref(), Ok(&after), "from {before}");
    });
}
