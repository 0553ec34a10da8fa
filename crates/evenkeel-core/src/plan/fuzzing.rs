//! Whatever the objects hold, a plan shows each change and no value of a Secret.

use super::{
    compose::{States, merge},
    fields::between,
    secrets::SecretValues,
};
use crate::{
    model::json::{has_null, holds_anywhere, merge_patch},
    object::Record,
    testing::{fixtures::kind, seeds::fuzz_json},
};
use serde_json::{Value, json};

fn pod(image: &str, value: Value) -> Value {
    let env = json!([{"name": "A", "value": value}, {"name": image}]);
    json!({"labels": {"a.b/c": image, image: {}}, "containers": [{"name": "web", "env": env, "args": [image, 1]}]})
}

#[test]
fn dry_runs_compose() {
    let sample = [pod("a", json!(1)), pod("b", json!(1)), pod("b", json!(2)), json!({"containers": [{"name": "web"}]})];
    fuzz_json(&[sample], |[planned, stored, answer, body]| {
        for merges_lists in [false, true] {
            let states = States { planned: Some(&planned), stored: Some(&stored), answer: Some(&answer), merges_lists };
            states.compose(&[&body]);
            let first_write = States { planned: Some(&stored), ..states };
            assert_eq!(first_write.compose(&[&body]).as_ref(), Some(&answer), "over {stored}");
        }
    });
}

#[test]
fn every_difference_is_shown() {
    fuzz_json(&[[pod("a", json!(1)), pod("b", json!({"c": []}))]], |[mut before, after]| {
        // 1.0 is no change from 1.
        let has_floats = [&before, &after].iter().any(|side| holds_anywhere(side, &Value::is_f64));
        assert!(between(&before, &after).is_empty() == (before == after) || has_floats, "{before} {after}");
        let patch = merge_patch(&before, &after);
        merge(&mut before, &patch);
        assert!(before == after || has_null(&after), "{before} {after}");
    });
}

/// The input has the end of the Secret's value, and two objects. The value goes where they have a `$`, and as a number
/// where they have a `"#"`.
#[test]
fn no_secret_is_shown() {
    const START: &str = "31415926";
    let samples = [
        [json!("'\"\u{1}"), pod("$", json!("x$y")), pod("b", json!({"$": 1}))],
        [json!(""), json!({"a": "#"}), json!({})],
    ];
    fuzz_json(&samples, |[end, before, after]| {
        let Some(end) = end.as_str().filter(|_| !format!("{end}{before}{after}").contains(START)) else { return };
        let value = format!("{START}{end}");
        let quoted = json!(value).to_string();
        let number = value.parse::<u64>().unwrap_or_default().to_string();
        let plant = |object: &Value| {
            let text = object.to_string().replace("\"#\"", &number).replace('$', &quoted[1..quoted.len() - 1]);
            serde_json::from_str::<Value>(&text).unwrap_or_default()
        };
        let secret = json!({"metadata": {"name": "s"}, "stringData": {"password": value}});
        let secret = Record::from_json(secret.to_string().into_bytes(), &kind()).unwrap();
        let secrets = SecretValues::of([&secret].into_iter());
        assert_eq!(secrets.redact(&format!("{value:?}")), "\"(hidden)\"");
        for mut change in between(&plant(&before), &plant(&after)) {
            secrets.hide_in(&mut change, &kind());
            assert!(!format!("{change:?}").contains(START), "{change:?} shows {value:?}");
        }
    });
}
