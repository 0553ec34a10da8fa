//! A program's own metrics, from Prometheus text or OpenMetrics into OpenMetrics.
//!
//! A scraper parses the whole response by its content type, and one line that is foreign to that format fails the
//! scrape. So every line is taken apart and written again.

use crate::model::HashSet;
use std::fmt::Write;

const BLANK: [char; 2] = [' ', '\t'];
const TYPES: [&str; 8] = ["counter", "gauge", "histogram", "gaugehistogram", "summary", "info", "stateset", "unknown"];
/// Prometheus text counts milliseconds, and OpenMetrics seconds. This is 1973 in the one and 5138 in the other.
const LEAST_MILLISECONDS: u64 = 100_000_000_000;

enum Line<'a> {
    /// A blank line, a comment, or the end mark.
    Nothing,
    Help {
        family: &'a str,
        text: &'a str,
    },
    Type {
        family: &'a str,
        type_: &'a str,
    },
    Unit {
        family: &'a str,
        unit: &'a str,
    },
    /// `name` is empty if it stands among the labels.
    Sample {
        name: &'a str,
        rest: String,
    },
}

/// Appends `text` to `out`, without an end mark. What is in neither format is logged and left out.
pub(super) fn append(out: &mut String, text: &str) {
    let (mut lines, mut first_fault) = (Vec::new(), None);
    for (line, number) in text.lines().zip(1_usize..) {
        match parse(line.trim_matches(BLANK)) {
            Some(line) => lines.push(line),
            None => first_fault = first_fault.or(Some(number)),
        }
    }
    if let Some(number) = first_fault {
        tracing::warn!(
            "line {number} of the text from `Operator::metrics` is neither Prometheus text nor OpenMetrics; such lines are left out"
        );
    }
    let names = Names::of(&lines);
    for line in &lines {
        // Writing to a string cannot fail.
        let _ = match line {
            Line::Nothing => Ok(()),
            Line::Help { family, text } => writeln!(out, "# HELP {} {}", names.family(family), escape(text)),
            Line::Type { family, type_ } => {
                writeln!(out, "# TYPE {} {}", names.family(family), names.type_(family, type_))
            }
            Line::Unit { family, unit } => writeln!(out, "# UNIT {family} {unit}"),
            Line::Sample { name, rest } => writeln!(out, "{name}{rest}"),
        };
    }
}

/// Prometheus text names a counter as its samples. OpenMetrics names it without their `_total`, which they must have.
#[derive(Default)]
struct Names<'a> {
    samples: HashSet<&'a str>,
    families: HashSet<&'a str>,
    counters: HashSet<&'a str>,
}

impl<'a> Names<'a> {
    fn of(lines: &[Line<'a>]) -> Self {
        let mut names = Self::default();
        for line in lines {
            match *line {
                Line::Sample { name, .. } => _ = names.samples.insert(name),
                Line::Type { family, type_ } => {
                    names.families.insert(family);
                    names.counters.extend((type_ == "counter").then_some(family));
                }
                _ => {}
            }
        }
        names
    }

    fn is_prometheus_counter(&self, family: &str) -> bool {
        self.counters.contains(family) && self.samples.contains(family)
    }

    fn family<'b>(&self, family: &'b str) -> &'b str {
        let is_free = |stem: &&str| !stem.is_empty() && !self.samples.contains(stem) && !self.families.contains(stem);
        family.strip_suffix("_total").filter(|_| self.is_prometheus_counter(family)).filter(is_free).unwrap_or(family)
    }

    /// A counter that cannot be renamed loses its type, since its samples must keep their name.
    fn type_<'b>(&self, family: &str, type_: &'b str) -> &'b str {
        if self.is_prometheus_counter(family) && self.family(family) == family { "unknown" } else { type_ }
    }
}

fn parse(line: &str) -> Option<Line<'_>> {
    match line.strip_prefix('#') {
        Some(comment) => Some(metadata(Cursor(comment)).unwrap_or(Line::Nothing)),
        None if line.is_empty() => Some(Line::Nothing),
        None => sample(Cursor(line)),
    }
}

/// `None` for any other comment, and for one that says nothing.
fn metadata(mut cursor: Cursor<'_>) -> Option<Line<'_>> {
    let (keyword, family) = (cursor.word()?, cursor.name()?);
    let text = cursor.0.strip_prefix(BLANK)?.trim_start_matches(BLANK);
    match keyword {
        "HELP" => Some(Line::Help { family, text }),
        "TYPE" if text == "untyped" => Some(Line::Type { family, type_: "unknown" }),
        "TYPE" if TYPES.contains(&text) => Some(Line::Type { family, type_: text }),
        "UNIT" if family.strip_suffix(text)?.ends_with('_') => Some(Line::Unit { family, unit: text }),
        _ => None,
    }
}

fn sample(mut cursor: Cursor<'_>) -> Option<Line<'_>> {
    let name = cursor.bare_name().unwrap_or_default();
    let labels = if cursor.take('{') { cursor.labels(name.is_empty())? } else { String::new() };
    let mut rest = match labels.is_empty() {
        true if name.is_empty() => return None,
        true => cursor.reading()?,
        false => format!("{{{labels}}}{}", cursor.reading()?),
    };
    if cursor.take('#') {
        let labels = cursor.take('{').then(|| cursor.labels(false))??;
        let exemplar = format!(" # {{{labels}}}{}", cursor.reading()?);
        // Prometheus 2 refuses one on any other sample.
        if name.is_empty() || name.ends_with("_total") || name.ends_with("_bucket") {
            rest.push_str(&exemplar);
        }
    }
    cursor.0.is_empty().then_some(Line::Sample { name, rest })
}

/// OpenMetrics escapes a quote in a help text too, and has no lone backslash.
fn escape(help: &str) -> String {
    let (mut escaped, mut chars) = (String::new(), help.chars().peekable());
    while let Some(c) = chars.next() {
        match c {
            '\\' => escaped.extend(['\\', chars.next_if(|next| matches!(next, '\\' | 'n' | '"')).unwrap_or('\\')]),
            '"' => escaped.push_str("\\\""),
            c => escaped.push(c),
        }
    }
    escaped
}

/// What is left of a line. Each method first skips blanks, which Prometheus text allows between any two tokens.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn skip_blanks(&mut self) {
        self.0 = self.0.trim_start_matches(BLANK);
    }

    fn take(&mut self, mark: char) -> bool {
        self.skip_blanks();
        self.0.strip_prefix(mark).map(|rest| self.0 = rest).is_some()
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> Option<&'a str> {
        self.skip_blanks();
        let (token, rest) = self.0.split_at(self.0.find(|c| !wanted(c)).unwrap_or(self.0.len()));
        self.0 = rest;
        Some(token).filter(|token| !token.is_empty())
    }

    fn word(&mut self) -> Option<&'a str> {
        self.take_while(|c| !BLANK.contains(&c) && c != '#')
    }

    fn bare_name(&mut self) -> Option<&'a str> {
        self.skip_blanks();
        if self.0.starts_with(|c: char| c.is_ascii_digit()) {
            return None;
        }
        self.take_while(|c| c.is_ascii_alphanumeric() || c == '_' || c == ':')
    }

    /// From Prometheus 3, a name in quotes may hold anything.
    fn name(&mut self) -> Option<&'a str> {
        self.bare_name().or_else(|| self.quoted())
    }

    /// With its quotes and escapes, which the formats share.
    fn quoted(&mut self) -> Option<&'a str> {
        self.skip_blanks();
        let mut escaped = false;
        let length = self.0.strip_prefix('"')?.find(|c| {
            let ends = c == '"' && !escaped;
            escaped = c == '\\' && !escaped;
            ends
        })?;
        let (token, rest) = self.0.split_at(length + 2);
        self.0 = rest;
        Some(token)
    }

    /// What stands between the braces, of which the first has been taken.
    fn labels(&mut self, mut lacks_name: bool) -> Option<String> {
        let mut labels = Vec::new();
        while !self.take('}') {
            let name = self.name().filter(|name| name.starts_with('"') || !name.contains(':'))?;
            if self.take('=') {
                labels.push(format!("{name}={}", self.quoted()?));
            } else if name.starts_with('"') && std::mem::take(&mut lacks_name) {
                labels.insert(0, name.into());
            } else {
                return None;
            }
            if !self.take(',') && !self.0.starts_with('}') {
                return None;
            }
        }
        (!lacks_name).then(|| labels.join(","))
    }

    /// A value, and its timestamp if it has one, each after a space.
    fn reading(&mut self) -> Option<String> {
        let value = self.word()?;
        let value = match value.parse::<f64>().ok()? {
            f64::INFINITY => "+Inf",
            f64::NEG_INFINITY => "-Inf",
            number if number.is_nan() => "NaN",
            _ => value,
        };
        let Some(time) = self.word() else { return Some(format!(" {value}")) };
        match time.parse::<i64>() {
            Ok(time) if time.unsigned_abs() >= LEAST_MILLISECONDS => {
                Some(format!(" {value} {}.{:03}", time / 1000, time.unsigned_abs() % 1000))
            }
            _ => time.parse::<f64>().ok()?.is_finite().then(|| format!(" {value} {time}")),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn fuzzing_each_line_that_is_written_can_be_read() {
        let samples = [
            "# HELP a_total \"é\\\n# TYPE a_total counter\na_total { b = \"é\\\"\", } 1 1798273981005".as_bytes(),
            b"# UNIT a_s s\n{\"a.b\",c=\"d\"} +Inf 1.5 # {e=\"f\"} 1 2\n# EOF\n",
        ];
        evenkeel_core::testing::seeds::fuzz(&samples, |bytes| {
            let mut out = String::new();
            super::append(&mut out, &String::from_utf8_lossy(bytes));
            assert!(out.split('\n').all(|line| super::parse(line).is_some() && line != "# EOF"), "{out}");
        });
    }
}
