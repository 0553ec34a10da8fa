//! What JSON shows of a field that is zero. OpenAPI does not say, but the protobuf tables have it from the Go types.

use std::collections::BTreeMap;

pub struct Zeros<'a> {
    /// The list of fields of each message, as source text.
    messages: BTreeMap<&'a str, &'a str>,
}

impl<'a> Zeros<'a> {
    pub fn parse(tables: &'a str) -> Self {
        let message = |line: &'a str| line.strip_prefix("static ")?.split_once(": Schema = ");
        Self { messages: tables.lines().filter_map(message).collect() }
    }

    /// The name of the rule of `field` in a message such as `core_v1_Volume`, or in one that is inline in it.
    pub fn rule(&self, message: &str, field: &str) -> Option<&'a str> {
        let fields = self.messages.get(message)?;
        if let Some((_, rest)) = fields.split_once(&format!("(\"{field}\",")) {
            return rest.split_once(',')?.1.split(')').next();
        }
        fields.split("inline(&").skip(1).find_map(|rest| self.rule(rest.split(')').next()?, field))
    }
}

#[test]
fn a_rule_is_found_through_an_inline_message() {
    let zeros = Zeros::parse(
        "static a: Schema = Schema::new(&[one(\"x\",Struct(&c),OrNull),inline(&b)]);\n\
         static b: Schema = Schema::new(&[one(\"y\",Str,OmitZero)]);",
    );
    assert_eq!(["x", "y", "z"].map(|field| zeros.rule("a", field)), [Some("OrNull"), Some("OmitZero"), None]);
}
