//! A plan, as text and as JSON.

use crate::model::{Key, Kind, error::clip};
use evenkeel_core::plan::{Act, FieldChange, ObjectChange, Outcome, Shown};
use serde_json::{Value, json};
use std::{fmt, sync::Arc};

/// That of the JSON.
const FORMAT: u32 = 1;
/// How much of a value the text shows. The JSON has all of it.
const LONGEST_VALUE: usize = 160;
/// How much of what two long values share is shown before their first difference.
const LEAD: usize = 30;

/// What an operator would change, from [`Operator::plan`](crate::Operator::plan).
///
/// `Display` gives the text that the command `plan` prints. Both that and the JSON hide the values of each Secret
/// that a run has read or written, unless it did so through [`Client::kube`](crate::Client::kube) or has transformed them.
pub struct Plan {
    pub(super) primaries: usize,
    /// Only those that have something to tell.
    pub(super) runs: Vec<PlannedRun>,
    /// The controllers that do not allow a plan.
    pub(super) left_out: Vec<String>,
}

pub(super) struct PlannedRun {
    pub controller: Arc<str>,
    pub kind: Kind,
    pub key: Key,
    pub outcome: Outcome,
}

impl Plan {
    /// Whether every run succeeded, would change nothing, and asked for nothing that a plan cannot foresee.
    /// It says nothing of the controllers that were left out.
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Whether any of its changes would restart or stop Pods.
    pub fn restarts_pods(&self) -> bool {
        self.changes().any(|change| change.restarts_pods)
    }

    /// What `plan --output json` prints. Later releases only add members.
    pub fn to_json(&self) -> Value {
        let summary = json!({
            "runs": self.primaries,
            "create": self.count(Act::Create),
            "change": self.count(Act::Change),
            "replace": self.count(Act::Replace),
            "delete": self.count(Act::Delete),
            "restartsPods": self.restarts(),
            "failedRuns": self.failed(),
            "unforeseenRuns": self.unforeseen(),
        });
        let runs: Value = self.runs.iter().map(run_as_json).collect();
        json!({"version": FORMAT, "summary": summary, "runs": runs, "controllersLeftOut": self.left_out})
    }

    fn changes(&self) -> impl Iterator<Item = &ObjectChange> {
        self.runs.iter().flat_map(|run| &run.outcome.changes)
    }

    fn count(&self, act: Act) -> usize {
        self.changes().filter(|change| change.act == act).count()
    }

    fn restarts(&self) -> usize {
        self.changes().filter(|change| change.restarts_pods).count()
    }

    fn failed(&self) -> usize {
        self.runs.iter().filter(|run| run.outcome.failure.is_some()).count()
    }

    fn unforeseen(&self) -> usize {
        self.runs.iter().filter(|run| !run.outcome.unforeseen.is_empty()).count()
    }

    fn sum_up(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counted = |count: usize, one: &str, many: &str| format!("{count} {}", if count == 1 { one } else { many });
        write!(f, "Ran {}. ", counted(self.primaries, "object", "objects"))?;
        if self.primaries == 0 {
            writeln!(f, "No change was found. If there should be objects, check the cluster and the namespaces.")?;
        } else if self.changes().next().is_none() {
            writeln!(f, "No change was found.")?;
        } else {
            let [create, change, replace, delete] =
                [Act::Create, Act::Change, Act::Replace, Act::Delete].map(|it| self.count(it));
            write!(f, "{create} to create, {change} to change, {replace} to replace, {delete} to delete. ")?;
            writeln!(f, "{} Pods.", counted(self.restarts(), "change restarts", "changes restart"))?;
        }
        for (count, remark) in [(self.failed(), "failed"), (self.unforeseen(), "asked for what a plan cannot foresee")]
        {
            if count > 0 {
                writeln!(f, "{} {remark}, so more may change than is shown.", counted(count, "run", "runs"))?;
            }
        }
        if !self.left_out.is_empty() {
            writeln!(f, "These controllers do not allow a plan, and were left out: {}.", self.left_out.join(", "))?;
        }
        if !self.is_empty() {
            writeln!(f, "This is one pass. What later runs and other controllers would do in answer is not shown.")?;
        }
        Ok(())
    }
}

fn verb(act: Act) -> &'static str {
    match act {
        Act::Create => "create",
        Act::Change => "change",
        Act::Replace => "replace",
        Act::Delete => "delete",
    }
}

fn name_as_json(kind: &Kind, key: &Key) -> Value {
    json!({"apiVersion": kind.api_version(), "kind": kind.name(), "namespace": key.namespace(), "name": key.name()})
}

fn run_as_json(PlannedRun { controller, kind, key, outcome }: &PlannedRun) -> Value {
    let field = |FieldChange { path, before, after }: &FieldChange| {
        let is_hidden = [before, after].contains(&&Shown::Hidden);
        let mut field = json!({"path": path, "hidden": is_hidden});
        for (name, side) in [("before", before), ("after", after)] {
            match side {
                Shown::Absent => {}
                Shown::Hidden => field[name] = Value::Null,
                Shown::Value(value) => field[name] = value.clone(),
            }
        }
        field
    };
    let change = |change: &ObjectChange| {
        json!({
            "action": verb(change.act),
            "object": name_as_json(&change.subject.kind, &change.subject.key),
            "cluster": change.subject.cluster_name.as_ref().map(ToString::to_string),
            "restartsPods": change.restarts_pods,
            "checkedByServer": !change.is_unchecked,
            "fields": change.fields.iter().map(field).collect::<Value>(),
        })
    };
    json!({
        "controller": &**controller,
        "primary": name_as_json(kind, key),
        "changes": outcome.changes.iter().map(change).collect::<Value>(),
        "unforeseen": outcome.unforeseen,
        "failure": outcome.failure,
    })
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for PlannedRun { controller, kind, key, outcome } in &self.runs {
            writeln!(f, "{}", plain(format!("{kind} {key}, by the controller {controller}:")))?;
            for ObjectChange { subject, act, fields, restarts_pods, is_unchecked } in &outcome.changes {
                let cluster = subject.cluster_name.as_ref().map(|name| format!(" in the cluster {name}"));
                let heading = format!("{} {} {}{}", verb(*act), subject.kind, subject.key, cluster.unwrap_or_default());
                let restart = if *restarts_pods { "  RESTARTS PODS" } else { "" };
                let unchecked = if *is_unchecked { "  (the server could not check it)" } else { "" };
                writeln!(f, "  {}{restart}{unchecked}", plain(heading))?;
                fields.iter().try_for_each(|field| writeln!(f, "    {}", plain(field_as_text(field))))?;
            }
            outcome.unforeseen.iter().try_for_each(|what| writeln!(f, "  cannot foresee: {}", plain(what.clone())))?;
            outcome
                .failure
                .iter()
                .try_for_each(|failure| writeln!(f, "  the run failed: {}", plain(failure.clone())))?;
            writeln!(f)?;
        }
        self.sum_up(f)
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn field_as_text(FieldChange { path, before, after }: &FieldChange) -> String {
    let text = |side: &Shown| match side {
        Shown::Absent => None,
        Shown::Hidden => Some("(hidden)".to_owned()),
        Shown::Value(value) => Some(value.to_string()),
    };
    match (text(before), text(after)) {
        (Some(before), Some(after)) => {
            let shared = before.bytes().zip(after.bytes()).take_while(|(old, new)| old == new).count();
            let is_long = before.len().max(after.len()) > LONGEST_VALUE;
            let from = before.floor_char_boundary(if is_long { shared.saturating_sub(LEAD) } else { 0 });
            let part = |value: &str| clip([if from > 0 { "..." } else { "" }, &value[from..]].concat(), LONGEST_VALUE);
            format!("~ {path}: {} -> {}", part(&before), part(&after))
        }
        (Some(before), None) => format!("- {path}: {}", clip(before, LONGEST_VALUE)),
        (None, after) => format!("+ {path}: {}", clip(after.unwrap_or_default(), LONGEST_VALUE)),
    }
}

/// A user's text can neither forge a line nor command a terminal.
fn plain(text: String) -> String {
    text.chars().map(|it| if it.is_control() { it.escape_default().collect() } else { String::from(it) }).collect()
}
