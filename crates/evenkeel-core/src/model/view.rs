//! Laying a Rust type's view of a list over the stored list. A type such as a set gives the items in another order.

use super::HashMap;
use serde_json::Value;

/// The stored item behind each item of `view`. `None` if the type has dropped or added items, or there is no telling.
pub(super) fn in_the_views_order<'a>(stored: &'a [Value], view: &[Value]) -> Option<Vec<&'a Value>> {
    if stored.len() != view.len() {
        return None;
    }
    let misplaced: Vec<usize> = (0..view.len()).filter(|at| !agrees(&view[*at], &stored[*at])).collect();
    let mut holders = HashMap::<Member, Vec<usize>>::default();
    for at in &misplaced {
        members(&stored[*at]).for_each(|member| holders.entry(member).or_default().push(*at));
    }
    let (mut origins, mut taken): (Vec<usize>, _) = ((0..view.len()).collect(), vec![false; view.len()]);
    let mut unmatched = Vec::new();
    for at in &misplaced {
        let candidates = members(&view[*at]).filter_map(|member| holders.get(&member)).min_by_key(|all| all.len());
        let is_origin = |other: &&usize| !taken[**other] && agrees(&view[*at], &stored[**other]);
        match candidates.unwrap_or(&misplaced).iter().find(is_origin) {
            Some(origin) => (origins[*at], taken[*origin]) = (*origin, true),
            None => unmatched.push(*at),
        }
    }
    // The type may only have respelled these, as it does a time. That is credible while nothing else has their place.
    unmatched.iter().all(|at| !taken[*at]).then(|| origins.iter().map(|origin| &stored[*origin]).collect())
}

pub(super) type Member<'a> = (&'a str, &'a Value);

pub(super) fn members(item: &Value) -> impl Iterator<Item = Member<'_>> {
    item.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value))
}

/// Whether the two are equal wherever both have a value.
fn agrees(view: &Value, stored: &Value) -> bool {
    match (view, stored) {
        (Value::Object(view), Value::Object(stored)) => {
            view.iter().all(|(name, member)| stored.get(name).is_none_or(|stored| agrees(member, stored)))
        }
        (Value::Array(view), Value::Array(stored)) => {
            let in_place = |(at, item): &(usize, &Value)| stored.get(*at).is_some_and(|stored| agrees(item, stored));
            view.iter().enumerate().filter(|it| !in_place(it)).all(|(_, item)| stored.iter().any(|it| agrees(item, it)))
        }
        (Value::Number(view), Value::Number(stored)) => view.as_f64() == stored.as_f64(),
        _ => view == stored || view.is_null() || stored.is_null(),
    }
}
