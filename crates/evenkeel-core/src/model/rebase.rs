//! Making an edit through a Rust type on the whole object, of which the type may model only a part.

use super::{
    HashMap, HashSet,
    json::without_nulls,
    view::{Member, in_the_views_order, members},
};
use serde_json::{Map, Value};
use std::{collections::VecDeque, fmt};

/// The members by which Kubernetes' own lists name their items, the most telling first.
const IDENTITIES: [&str; 9] = ["name", "key", "uid", "id", "containerPort", "port", "mountPath", "ip", "type"];

/// An edit after which nobody can tell which item of a list some unmodelled fields belong to.
#[derive(Debug, PartialEq)]
pub struct Unsure {
    /// The way to the list, the last step first.
    steps: Vec<String>,
}

impl Unsure {
    fn within(mut self, step: impl ToString) -> Self {
        self.steps.push(step.to_string());
        self
    }
}

impl fmt::Display for Unsure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path: Vec<&str> = self.steps.iter().rev().map(String::as_str).collect();
        write!(
            f,
            "items of {} have fields that the type lacks, and it is unclear which item they belong to after the change; \
             model those fields, or change one item at a time",
            path.join(".")
        )
    }
}

/// Makes on `whole` the edit that turned `before` into `after`, where those are a Rust type's view of `whole`.
/// What the type does not model survives, and inside a list stays on its own item. A null is a value like any other.
pub fn rebase(whole: &Value, before: &Value, after: &Value) -> Result<Value, Unsure> {
    match (whole, before, after) {
        _ if before == after => Ok(whole.clone()),
        (Value::Object(whole), Value::Object(before), Value::Object(after)) => {
            let mut merged = whole.clone();
            merged.retain(|name, _| after.contains_key(name) || !before.contains_key(name));
            for (name, new) in after.iter().filter(|(name, new)| before.get(*name) != Some(new)) {
                let nothing = Value::Object(Map::new());
                let old = before.get(name).unwrap_or(&nothing);
                let value = match whole.get(name) {
                    Some(stored) if old != new => rebase(stored, old, new).map_err(|unsure| unsure.within(name))?,
                    _ => new.clone(),
                };
                merged.insert(name.clone(), value);
            }
            Ok(Value::Object(merged))
        }
        (Value::Array(whole), Value::Array(before), Value::Array(after)) if whole.iter().any(is_compound) => {
            let unsure = || Unsure { steps: Vec::new() };
            let whole = in_the_views_order(whole, before).ok_or_else(unsure)?;
            let origins = Matching::new(&whole, before, after).origins().ok_or_else(unsure)?;
            let item = |(new, origin): (&Value, Option<usize>)| match origin {
                Some(at) => rebase(whole[at], &before[at], new).map_err(|unsure| unsure.within(at)),
                None => Ok(new.clone()),
            };
            after.iter().zip(origins).map(item).collect()
        }
        _ => Ok(after.clone()),
    }
}

fn is_compound(value: &Value) -> bool {
    value.is_object() || value.is_array()
}

/// Whether `whole` has something, at any depth, that `view` lacks.
fn has_more(whole: &Value, view: &Value) -> bool {
    match whole {
        Value::Object(members) => {
            members.iter().any(|(name, value)| view.get(name).map_or(!value.is_null(), |view| has_more(value, view)))
        }
        Value::Array(items) => items.iter().enumerate().any(|(at, item)| has_more(item, &view[at])),
        _ => false,
    }
}

fn identity(item: &Value) -> Option<Member<'_>> {
    IDENTITIES.into_iter().find_map(|name| Some((name, item.get(name)?)))
}

/// For each member, the one item that has it, or `None` if several have.
fn holders(items: &[Value]) -> HashMap<Member<'_>, Option<usize>> {
    let mut holders = HashMap::default();
    for (at, item) in items.iter().enumerate() {
        for member in members(item) {
            holders.entry(member).and_modify(|holder| *holder = None).or_insert(Some(at));
        }
    }
    holders
}

/// Finds for each item of `after` the item of `before` that it came from.
struct Matching<'a> {
    whole: &'a [&'a Value],
    before: &'a [Value],
    after: &'a [Value],
    origins: Vec<Option<usize>>,
    taken: Vec<bool>,
}

impl<'a> Matching<'a> {
    fn new(whole: &'a [&'a Value], before: &'a [Value], after: &'a [Value]) -> Self {
        Self { whole, before, after, origins: vec![None; after.len()], taken: vec![false; before.len()] }
    }

    /// `None` if unmodelled fields could be lost, or end up on another item.
    fn origins(mut self) -> Option<Vec<Option<usize>>> {
        self.match_unchanged()?;
        self.match_by_telling_members();
        self.match_in_place();
        self.rest_is_unrelated().then_some(self.origins)
    }

    fn link(&mut self, old: usize, new: usize) {
        (self.origins[new], self.taken[old]) = (Some(old), true);
    }

    fn free_old(&self) -> Vec<usize> {
        (0..self.before.len()).filter(|old| !self.taken[*old]).collect()
    }

    fn free_new(&self) -> Vec<usize> {
        (0..self.after.len()).filter(|new| self.origins[*new].is_none()).collect()
    }

    fn keeps_its_length(&self) -> bool {
        self.before.len() == self.after.len()
    }

    /// `None` if only some of several items remain that look alike and are not.
    fn match_unchanged(&mut self) -> Option<()> {
        if self.keeps_its_length() {
            let (before, after) = (self.before, self.after);
            (0..before.len()).filter(|at| before[*at] == after[*at]).for_each(|at| self.link(at, at));
        }
        let mut alike = HashMap::<&Value, VecDeque<usize>>::default();
        for old in self.free_old() {
            alike.entry(&self.before[old]).or_default().push_back(old);
        }
        let mut chosen = Vec::new();
        for new in self.free_new() {
            if let Some(old) = alike.get_mut(&self.after[new]).and_then(VecDeque::pop_front) {
                self.link(old, new);
                chosen.push(old);
            }
        }
        let stored = |at: usize| without_nulls(self.whole[at].clone());
        let had_a_rival = |old: usize| alike[&self.before[old]].iter().any(|rival| stored(*rival) != stored(old));
        (!chosen.into_iter().any(had_a_rival)).then_some(())
    }

    /// A member is telling if one item has it before and one after. An identity settles the matter, and other members
    /// do if they all agree.
    fn match_by_telling_members(&mut self) {
        let (old_holders, new_holders) = (holders(self.before), holders(self.after));
        let pair = |member: Member<'a>| Some(((*old_holders.get(&member)?)?, (*new_holders.get(&member)?)?));
        let (before, after) = (self.before, self.after);
        for old in self.free_old() {
            if let Some((_, new)) = identity(&before[old]).and_then(pair)
                && self.origins[new].is_none()
            {
                self.link(old, new);
            }
        }
        for old in self.free_old() {
            let partners = |item: &'a Value| members(item).filter_map(pair);
            let Some((_, new)) = partners(&before[old]).next() else { continue };
            if partners(&before[old]).chain(partners(&after[new])).all(|found| found == (old, new))
                && identity(&before[old]) == identity(&after[new])
                && self.origins[new].is_none()
            {
                self.link(old, new);
            }
        }
    }

    /// The one item that differs, in a list that is otherwise as it was, has been edited if anything of it is left.
    fn match_in_place(&mut self) {
        let (&[old], &[new]) = (&self.free_old()[..], &self.free_new()[..]) else { return };
        let (was, is) = (&self.before[old], &self.after[new]);
        let recognisable = members(was).count() <= 1 || members(was).any(|(name, value)| is.get(name) == Some(value));
        if old == new && recognisable && identity(was) == identity(is) {
            self.link(old, new);
        }
    }

    /// Whether each old item that is left, and has something to lose, was plainly removed and not changed.
    fn rest_is_unrelated(&self) -> bool {
        let new_items: Vec<&Value> = self.free_new().into_iter().map(|new| &self.after[new]).collect();
        let new_members: HashSet<Member> = new_items.iter().flat_map(|item| members(item)).collect();
        let nameless = |item: &'a Value| members(item).filter(|(name, _)| *name != "name").collect::<Vec<_>>();
        let new_bodies: HashSet<Vec<Member>> = new_items.iter().map(|item| nameless(item)).collect();
        let was_removed = |old: usize| {
            let item = &self.before[old];
            let replaced_in_place = self.keeps_its_length() && self.origins[old].is_none();
            match identity(item) {
                None => false,
                Some(identity) if new_members.contains(&identity) => false,
                // A new name on the same content may be a rename.
                Some(("name", _)) if nameless(item).is_empty() => !replaced_in_place,
                Some(("name", _)) => !new_bodies.contains(&nameless(item)),
                // With nothing but an identity in view, a removal looks like a change of that.
                Some(_) if members(item).count() == 1 => false,
                Some(_) => !replaced_in_place && !members(item).any(|member| new_members.contains(&member)),
            }
        };
        let has_something_to_lose = |old: &usize| has_more(self.whole[*old], &self.before[*old]);
        new_items.is_empty() || self.free_old().into_iter().filter(has_something_to_lose).all(was_removed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    /// Edits a list through a type that lacks `hidden`, and gives each item's `hidden`.
    fn hidden_after(whole: Value, after: Value) -> Option<Value> {
        let mut before = whole.clone();
        before.as_array_mut().unwrap().iter_mut().for_each(|item| drop(item.as_object_mut().unwrap().remove("hidden")));
        let edited = rebase(&whole, &before, &after).ok()?;
        Some(edited.as_array().unwrap().iter().map(|item| item["hidden"].clone()).collect())
    }

    #[test]
    fn an_edit_through_a_narrow_type_keeps_what_the_type_lacks() {
        let whole =
            json!({"x": 1, "list": [{"name": "a", "image": "1", "port": 80}, {"name": "b", "image": "1", "port": 81}]});
        let before = json!({"unset": null, "list": [{"name": "a", "image": "1"}, {"name": "b", "image": "1"}]});
        let after = json!({"unset": null, "list": [{"name": "new", "image": "3"}, {"name": "b", "image": "2"}]});
        assert_eq!(
            rebase(&whole, &before, &after),
            Ok(json!({"x": 1, "list": [{"name": "new", "image": "3"}, {"name": "b", "image": "2", "port": 81}]}))
        );
    }

    #[test]
    fn unmodelled_fields_follow_their_items() {
        let keyed = json!([{"key": "a", "v": 1, "hidden": "A"}, {"key": "b", "v": 2, "hidden": "B"}]);
        let after = json!([{"key": "b", "v": 2}, {"key": "a", "v": 9}, {"key": "c", "v": 1}]);
        assert_eq!(hidden_after(keyed, after), Some(json!(["B", "A", null])));

        let plain = json!([{"host": "a", "v": 1, "hidden": "A"}, {"host": "b", "v": 1, "hidden": "B"}]);
        let after = json!([{"host": "c", "v": 1}, {"host": "a", "v": 2}, {"host": "b", "v": 3}]);
        assert_eq!(hidden_after(plain, after), Some(json!([null, "A", "B"])));

        let twins = json!([{"v": 1, "hidden": "A"}, {"v": 1, "hidden": "B"}]);
        assert_eq!(hidden_after(twins, json!([{"v": 2}, {"v": 1}])), Some(json!(["A", "B"])));
    }

    #[test]
    fn an_edit_that_can_be_read_in_two_ways_is_refused() {
        for (whole, after) in [
            (json!([{"v": 1, "hidden": "A"}, {"v": 1, "hidden": "B"}]), json!([{"v": 1}])),
            (json!([{"key": "a", "v": 1, "hidden": "A"}]), json!([{"key": "b", "v": 1}])),
            (json!([{"name": "a", "v": 1, "hidden": "A"}]), json!([{"name": "b", "v": 1}])),
            (json!([{"v": 1, "hidden": "A"}]), json!([{"v": 2}, {"v": 3}])),
        ] {
            assert_eq!(hidden_after(whole.clone(), after), None, "{whole}");
        }
        assert_eq!(hidden_after(json!([{"v": 1}]), json!([{"v": 2}, {"v": 3}])), Some(json!([null, null])));
    }
}
