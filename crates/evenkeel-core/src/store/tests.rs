//! Orderings that break simpler caches. In the comments, `d@4` is `d` at version 4, and F is another writer.

use super::{Fact, Step, Store};
use crate::{
    model::Key,
    object::Record,
    testing::fixtures::{Sample, at, kind, number, table},
};
use std::sync::Arc;

/// A store, and what happens to one object in it.
#[derive(Default)]
struct Scene {
    store: Store,
    steps: Vec<Step>,
}

fn d(uid: u64, version: u64) -> Arc<Record> {
    Sample::new("d", uid, version).record()
}

fn key() -> Key {
    Key::from("d")
}

impl Scene {
    fn listed(records: impl IntoIterator<Item = Arc<Record>>, version: u64) -> Self {
        let mut scene = Self::default();
        scene.relist(records, version);
        scene.steps.clear();
        scene
    }

    fn relist(&mut self, records: impl IntoIterator<Item = Arc<Record>>, version: u64) {
        self.store.relist(table(records), at(version), &mut self.steps);
    }

    fn event(&mut self, record: Arc<Record>) {
        self.store.put(record, &mut self.steps);
    }

    fn deletion_event(&mut self, version: u64) {
        self.store.remove(&key(), at(version), &mut self.steps);
    }

    fn response(&mut self, fact: Fact) {
        self.store.offer(&key(), fact, &mut self.steps);
    }

    fn version(&self) -> Option<u64> {
        let shown = self.store.get(&key()).map(|record| number(&record.version));
        let listed: Vec<u64> = self.store.records(None).map(|record| number(&record.version)).collect();
        assert_eq!(listed, Vec::from_iter(shown), "a list and a get disagree");
        shown
    }

    fn steps(&self) -> Vec<(Option<u64>, Option<u64>)> {
        let version = |state: &Option<Arc<Record>>| state.as_ref().map(|record| number(&record.version));
        self.steps.iter().map(|step| (version(&step.before), version(&step.after))).collect()
    }
}

fn deleted(uid: u64, after: u64) -> Fact {
    Fact::Deleted { uid: uid.to_string(), after: at(after) }
}

#[test]
fn the_event_of_an_earlier_write_does_not_undo_a_later_one() {
    let mut scene = Scene::listed([d(1, 1)], 1);
    scene.response(Fact::Present(d(1, 2)));
    scene.response(Fact::Present(d(1, 3)));
    scene.event(d(1, 2));
    assert_eq!(scene.version(), Some(3));
    scene.event(d(1, 3));
    assert_eq!(scene.steps(), [(Some(1), Some(2)), (Some(2), Some(3))]);
    assert_eq!(scene.store.overlay_len(), 0);
}

#[test]
fn of_two_responses_out_of_order_the_newer_stays() {
    let mut scene = Scene::listed([d(1, 1)], 1);
    scene.response(Fact::Present(d(1, 4)));
    scene.response(Fact::Present(d(1, 3)));
    assert_eq!(scene.version(), Some(4));
}

#[test]
fn no_version_of_a_deleted_object_brings_it_back_and_a_successor_does() {
    let mut scene = Scene::listed([d(1, 1)], 1);
    scene.response(deleted(1, 1));
    scene.response(Fact::Present(d(1, 2)));
    assert_eq!(scene.version(), None);
    scene.response(Fact::Present(d(2, 4)));
    assert_eq!(scene.version(), Some(4));
}

#[test]
fn a_late_response_does_not_bring_back_what_the_watch_saw_deleted() {
    let mut scene = Scene::listed([], 1);
    scene.event(d(1, 2));
    scene.deletion_event(3);
    scene.response(Fact::Present(d(1, 2)));
    assert_eq!(scene.version(), None);
}

#[test]
fn a_relist_reports_the_deletion_of_an_object_that_only_the_overlay_knew() {
    let mut scene = Scene::listed([], 1);
    scene.response(Fact::Present(d(1, 2)));
    scene.relist([], 3);
    assert_eq!(scene.version(), None);
    assert_eq!(scene.steps(), [(None, Some(2)), (Some(2), None)]);
    assert!(scene.steps[1].relisted);
}

#[test]
fn a_relist_older_than_our_write_or_than_the_position_takes_nothing_back() {
    let mut scene = Scene::listed([d(1, 1)], 1);
    scene.response(Fact::Present(d(1, 5)));
    scene.relist([d(1, 3)], 4);
    assert_eq!(scene.version(), Some(5));
    scene.event(d(1, 6));
    scene.relist([d(1, 5)], 5);
    assert_eq!(scene.version(), Some(6));
}

#[test]
fn a_delete_that_met_a_successor_hides_the_cached_object_and_the_successor() {
    let mut scene = Scene::listed([d(1, 1)], 1);
    // F deletes at 2 and creates at 3. We delete at 4, and list the name.
    scene.response(Fact::Absent(at(4)));
    assert_eq!(scene.version(), None);
    scene.deletion_event(2);
    scene.event(d(2, 3));
    assert_eq!(scene.version(), None);
}

#[test]
fn a_move_out_of_the_selector_is_not_taken_for_the_event_of_our_deletion() {
    let mut scene = Scene::listed([d(1, 1)], 1);
    // F moves it out at 2 and back at 3, which a live get shows us.
    scene.response(Fact::Present(d(1, 3)));
    scene.response(deleted(1, 3));
    scene.deletion_event(2);
    scene.event(d(1, 3));
    assert_eq!(scene.version(), None);
    scene.deletion_event(4);
    assert_eq!(scene.store.overlay_len(), 0);
}

#[test]
fn a_deletion_whose_event_came_first_leaves_nothing_in_the_overlay() {
    let mut scene = Scene::listed([d(1, 1)], 1);
    scene.deletion_event(2);
    scene.response(deleted(1, 1));
    assert_eq!((scene.version(), scene.store.overlay_len()), (None, 0));
}

#[test]
fn removing_the_last_finalizer_deletes_though_the_response_has_the_previous_version() {
    let mut scene = Scene::listed([d(1, 2)], 5);
    scene.response(deleted(1, 2));
    scene.store.bookmark(at(6), &mut scene.steps);
    assert_eq!(scene.version(), None);
    scene.deletion_event(7);
    assert_eq!((scene.steps(), scene.store.overlay_len()), (vec![(Some(2), None)], 0));
}

#[test]
fn a_write_that_leaves_the_selector_leaves_lists_at_once() {
    let mut scene = Scene::listed([d(1, 1)], 1);
    scene.response(Fact::Absent(at(2)));
    assert_eq!((scene.version(), scene.steps()), (None, vec![(Some(1), None)]));
}

#[test]
fn a_live_absence_outlasts_the_events_from_before_it() {
    let mut scene = Scene::listed([d(1, 1)], 1);
    scene.response(Fact::Absent(at(4)));
    assert_eq!(scene.version(), None);
    scene.event(d(1, 3));
    assert_eq!(scene.version(), None);
    scene.deletion_event(4);
    scene.event(d(2, 5));
    assert_eq!(scene.version(), Some(5));
}

#[test]
fn a_lagging_server_does_not_undo_our_write() {
    let mut scene = Scene::listed([d(1, 1)], 1);
    scene.response(Fact::Present(d(1, 3)));
    scene.response(Fact::Present(d(1, 2)));
    scene.response(Fact::Absent(at(2)));
    assert_eq!(scene.version(), Some(3));
}

#[test]
fn a_relist_replaces_other_content_under_the_same_version() {
    let content = |text| Sample::new("d", 1, 2).content(text).record();
    let mut scene = Scene::listed([content("before the restore")], 2);
    scene.relist([content("after it")], 2);
    assert!(scene.store.get(&key()).unwrap().same_bytes(&content("after it")));
    assert_eq!(scene.steps(), [(Some(2), Some(2))]);
    // No run can claim that step as its own.
    assert_eq!(scene.steps[0].version, None);
}

#[test]
fn a_restore_voids_the_position_and_the_overlay() {
    let mut scene = Scene::listed([d(1, 8)], 8);
    scene.response(Fact::Present(d(1, 9)));
    scene.store.reset(table([d(1, 2)]), at(3), &mut scene.steps);
    assert_eq!(scene.version(), Some(2));
    scene.response(Fact::Present(d(1, 4)));
    assert_eq!(scene.version(), Some(4));
}

#[test]
fn a_new_uid_is_a_deletion_and_a_creation() {
    let mut scene = Scene::listed([d(1, 1)], 1);
    scene.relist([d(2, 3)], 3);
    assert_eq!(scene.steps(), [(Some(1), None), (None, Some(3))]);
}

#[test]
fn the_watch_replaces_a_response_whose_version_a_restore_has_given_to_other_content() {
    let content = |text| Sample::new("d", 1, 2).content(text).record();
    for by_list in [false, true] {
        let mut scene = Scene::listed([d(1, 1)], 1);
        scene.response(Fact::Present(content("before the restore")));
        if by_list {
            scene.relist([content("after it")], 2)
        } else {
            scene.event(content("after it"))
        }
        assert_eq!(scene.steps(), [(Some(1), Some(2)), (Some(2), Some(2))]);
        assert_eq!((&scene.steps[1].version, scene.store.restores()), (&None, 1));
    }
}

#[test]
fn the_same_json_in_another_order_is_no_change() {
    let metadata = r#""metadata":{"name":"d","uid":"1","resourceVersion":"2"}"#;
    let record = |json: String| Record::from_json(json.into_bytes(), &kind()).unwrap();
    let mut scene = Scene::listed([record(format!(r#"{{{metadata},"spec":1}}"#))], 2);
    scene.relist([record(format!(r#"{{"spec":1,{metadata}}}"#))], 3);
    assert_eq!(scene.steps(), []);
}

#[test]
fn only_a_list_that_began_after_a_deletion_shows_that_a_restore_has_undone_it() {
    let mut scene = Scene::listed([d(1, 1)], 1);
    let before_the_deletion = scene.store.mark();
    scene.response(deleted(1, 1));
    let after_it = scene.store.mark();
    scene.relist([d(1, 1)], 5);
    scene.store.revive(&before_the_deletion, &mut scene.steps);
    assert_eq!((scene.version(), scene.store.has_come_back(&before_the_deletion, &d(1, 1))), (None, false));

    assert!(scene.store.has_come_back(&after_it, &d(1, 1)) && !scene.store.has_come_back(&after_it, &d(2, 4)));
    scene.store.revive(&after_it, &mut scene.steps);
    assert_eq!((scene.steps(), scene.store.restores()), (vec![(Some(1), None), (None, Some(1))], 1));
    assert_eq!((scene.version(), scene.store.overlay_len()), (Some(1), 0));
}
