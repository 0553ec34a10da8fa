//! No text panics a parser, and a selector that is accepted means the same once it has been written out.

use super::{Labels, fields::Fields, quantity::same_quantity};
use crate::testing::seeds::fuzz;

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
    });
}
