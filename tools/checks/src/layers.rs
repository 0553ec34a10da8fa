//! The architecture: each module uses only those before it, no files use each other in a circle, and nothing but `env`
//! reaches for the system's time, randomness or threads.

use crate::imports::{Crate, Segments};
use anyhow::Result;
use std::{collections::BTreeSet, path::Path};

const CORE: [&str; 17] = [
    "model",
    "object",
    "store",
    "reflector",
    "journal",
    "write",
    "plan",
    "crd",
    "tracker",
    "scheduler",
    "long_work",
    "demand",
    "reach",
    "recorder",
    "election",
    "sharding",
    "traffic",
];
const LIBRARY: [&str; 9] =
    ["model", "env", "wire", "cluster", "client", "controller", "webhook", "operator", "simulation"];

/// What a simulation could not replace, as two segments of a path.
const AMBIENT: [&str; 13] = [
    "Instant::now",
    "SystemTime::now",
    "Timestamp::now",
    "tokio::time",
    "tokio::spawn",
    "task::spawn",
    "task::spawn_blocking",
    "std::thread",
    "Rng::new",
    "Rng::default",
    "collections::HashMap",
    "collections::HashSet",
    "hash::RandomState",
];

pub fn check() -> Result<Vec<String>> {
    let mut found = faults(&Crate::read(Path::new("crates/evenkeel-core/src"))?, &CORE);
    found.extend(faults(&Crate::read(Path::new("crates/evenkeel/src"))?, &LIBRARY));
    Ok(found)
}

fn faults(source: &Crate, layers: &[&str]) -> Vec<String> {
    let rank = |module: &Segments| layers.iter().position(|layer| module.first().is_some_and(|first| first == layer));
    let mut faults = Vec::new();
    for (user, module) in source.0.iter().filter(|(user, _)| !user.is_empty() && !is_test(user)) {
        let name = user.join("::");
        if rank(user).is_none() {
            faults.push(format!("{name} is in no layer"));
        }
        let above = source.used_by(user).into_iter().filter(|used| rank(used).is_none() || rank(used) > rank(user));
        faults.extend(above.map(|used| format!("{name} uses {}, which is not in a layer below", used.join("::"))));
        if let Some(way) = way_to(source, user, user, &mut BTreeSet::new()) {
            faults.push(format!("{name} is in a circle: {way}"));
        }
        if user[0] != "env" && name != "model::hash" {
            let pairs = module.paths.iter().flat_map(|path| path.windows(2)).map(|pair| pair.join("::"));
            let ambient = pairs.filter(|pair| AMBIENT.contains(&pair.as_str()));
            faults.extend(ambient.map(|pair| format!("{name} uses {pair}; take it from `env` or `model`")));
        }
    }
    faults
}

fn is_test(module: &Segments) -> bool {
    let last = module.last().map_or("", String::as_str);
    module[0] == "testing" || last.ends_with("tests") || last == "fuzzing" || (module.len() > 1 && last == "simulation")
}

fn way_to(source: &Crate, goal: &Segments, from: &Segments, seen: &mut BTreeSet<Segments>) -> Option<String> {
    source.used_by(from).into_iter().find_map(|next| match &next == goal {
        true => Some(next.join("::")),
        false if !seen.insert(next.clone()) => None,
        false => way_to(source, goal, &next, seen).map(|rest| format!("{}, {rest}", next.join("::"))),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults_of(low_one: &str, low_two: &str) -> Vec<String> {
        let files = [
            ("lib", ""),
            ("low/mod", "pub use {one::One, two::Two};"),
            ("low/one", low_one),
            ("low/two", low_two),
            ("high", "use crate::low::{One, Two};"),
        ];
        faults(&Crate::parse(&files.map(|(name, text)| (name.into(), text.into()))).unwrap(), &["low", "high"])
    }

    #[test]
    fn a_use_of_a_higher_layer_is_found_but_not_in_a_comment() {
        assert!(faults_of("/// [`crate::high`]\nuse super::Two;", "").is_empty());
        let found = faults_of("fn f() { crate::high::g() }", "");
        assert!(found.contains(&"low::one uses high, which is not in a layer below".into()), "{found:?}");
    }

    #[test]
    fn a_circle_is_found_through_a_reexport() {
        let found = faults_of("use super::Two;", "use crate::{low::{one::One}};");
        assert_eq!(found[0], "low::one is in a circle: low::two, low::one");
    }

    #[test]
    fn the_systems_clock_is_found() {
        let found = faults_of("fn f() { std::time::Instant::now(); }", "");
        assert_eq!(found, ["low::one uses Instant::now; take it from `env` or `model`"]);
    }
}
