//! Label and field selectors. They are not the library's, so that a fault in those cannot hide behind itself.

use serde_json::Value;

use super::failure::Failure;
use super::json::Json;
use super::names;

#[derive(Clone, Debug, Default)]
pub struct Labels(Vec<(String, Test)>);

#[derive(Clone, Debug)]
enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
}

impl Labels {
    pub fn parse(text: &str) -> Result<Self, Failure> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_brackets = false;
        let terms = text.split(|mark| {
            in_brackets = (in_brackets || mark == '(') && mark != ')';
            mark == ',' && !in_brackets
        });
        let refuse = |term| Failure::bad_request(format!("unable to parse requirement: {term:?}"));
        terms.map(|term| requirement(term.trim()).ok_or_else(|| refuse(term))).collect::<Result<_, _>>().map(Self)
    }

    /// From a `LabelSelector` object.
    pub fn of(selector: &Value) -> Self {
        let equal = |(key, value): (&String, &Value)| (key.clone(), Test::In(vec![value.text().into()]));
        let expression = |term: &Value| {
            let values = term["values"].items().iter().map(|value| value.text().into()).collect();
            let test = match term["operator"].text() {
                "NotIn" => Test::NotIn(values),
                "Exists" => Test::Exists,
                "DoesNotExist" => Test::Absent,
                _ => Test::In(values),
            };
            (term["key"].text().into(), test)
        };
        let expressions = selector["matchExpressions"].items().iter().map(expression);
        Self(selector["matchLabels"].entries().map(equal).chain(expressions).collect())
    }

    pub fn matches(&self, object: &Value) -> bool {
        self.0.iter().all(|(key, test)| {
            let label = object.meta("labels")[key].as_str();
            let number = || label?.parse::<i64>().ok();
            match test {
                Test::In(values) => values.iter().any(|value| Some(value.as_str()) == label),
                Test::NotIn(values) => values.iter().all(|value| Some(value.as_str()) != label),
                Test::Exists => label.is_some(),
                Test::Absent => label.is_none(),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }
}

fn requirement(term: &str) -> Option<(String, Test)> {
    if let Some(key) = term.strip_prefix('!') {
        return names::is_qualified(key.trim()).then(|| (key.trim().into(), Test::Absent));
    }
    let (key, rest) = term.split_at(term.find([' ', '=', '!', '<', '>']).unwrap_or(term.len()));
    let rest = rest.trim();
    let value = |text: &str| names::is_label_value(text.trim()).then(|| text.trim().to_owned());
    let set =
        |text: &str| text.trim().strip_prefix('(')?.strip_suffix(')')?.split(',').map(value).collect::<Option<_>>();
    let test = if rest.is_empty() {
        Test::Exists
    } else if let Some(text) = rest.strip_prefix("==").or(rest.strip_prefix('=')) {
        Test::In(vec![value(text)?])
    } else if let Some(text) = rest.strip_prefix("!=") {
        Test::NotIn(vec![value(text)?])
    } else if let Some(text) = rest.strip_prefix('>') {
        Test::Above(value(text)?.parse().ok()?)
    } else if let Some(text) = rest.strip_prefix('<') {
        Test::Below(value(text)?.parse().ok()?)
    } else if let Some(text) = rest.strip_prefix("notin") {
        Test::NotIn(set(text)?)
    } else {
        Test::In(set(rest.strip_prefix("in")?)?)
    };
    names::is_qualified(key).then(|| (key.into(), test))
}

#[derive(Clone, Debug)]
pub struct FieldTest {
    pub field: String,
    pub equal: bool,
    pub value: String,
}

pub fn parse_fields(text: &str) -> Result<Vec<FieldTest>, Failure> {
    if text.contains('\\') {
        return Err(Failure::not_modelled("escapes in a field selector"));
    }
    let test = |term: &str| {
        let (field, value) = term.split_once('=').ok_or(())?;
        let (field, equal, value) = match field.strip_suffix('!') {
            Some(field) => (field, false, value),
            None => (field, true, value.strip_prefix('=').unwrap_or(value)),
        };
        if value.contains('=') { Err(()) } else { Ok(FieldTest { field: field.into(), equal, value: value.into() }) }
    };
    let tests: Result<_, ()> = text.split(',').filter(|term| !term.is_empty()).map(test).collect();
    tests.map_err(|()| Failure::bad_request(format!("invalid selector: '{text}'")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn fuzzing_the_librarys_label_selectors_mean_the_same_here() {
        evenkeel_core::testing::seeds::fuzz(
            &[b"a>-1", b"a=b,c!=d,!e,f", b"example.com/g in (h, i),a notin (b,),c>1,c<3,f==b"],
            |bytes| {
                let text = String::from_utf8_lossy(bytes);
                let (given, theirs) =
                    (Labels::parse(&text), evenkeel_core::model::Labels::from(&*text).into_selector());
                let Ok(theirs) = theirs else { return };
                let sent = Labels::parse(&theirs.to_string()).unwrap();
                for labels in
                    [json!({}), json!({"a": "b", "f": ""}), json!({"a": "", "c": "2", "f": "b", "example.com/g": "h"})]
                {
                    let (wanted, object) =
                        (theirs.matches(|key| labels[key].as_str()), json!({"metadata": {"labels": labels}}));
                    assert!(
                        given.iter().chain([&sent]).all(|ours| ours.matches(&object) == wanted),
                        "{text} on {labels}"
                    );
                }
            },
        );
    }

    #[test]
    fn fuzzing_the_librarys_field_selectors_mean_the_same_here() {
        evenkeel_core::testing::seeds::fuzz(&[b"metadata.name==a,spec.nodeName!=,b=c"], |bytes| {
            let text = String::from_utf8_lossy(bytes);
            let _ = parse_fields(&text);
            let sent = evenkeel_core::model::fields::Fields::parse(&text).unwrap_or_default().to_string();
            if !sent.contains('\\') {
                let term =
                    |test: FieldTest| format!("{}{}{}", test.field, if test.equal { "=" } else { "!=" }, test.value);
                assert_eq!(Vec::from_iter(parse_fields(&sent).unwrap().into_iter().map(term)).join(","), sent);
            }
        });
    }
}
