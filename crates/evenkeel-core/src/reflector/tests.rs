use super::*;
use crate::{
    model::{CacheSpec, Error, ErrorKind, Freshness, Key, error::ServerFault},
    testing::fixtures::{Sample, at, kind, table},
};
use std::time::{Duration, Instant};

struct Scene {
    reflector: Reflector,
    mirror: Mirror,
    now: Instant,
}

fn refusal(kind: ErrorKind, code: u16) -> Answer {
    let fault = ServerFault { code, retry_after: None, causes: Vec::new(), denied: false };
    Answer::Failed(Error::from_server(kind, "refused".into(), fault))
}

impl Scene {
    /// With the object `d`, at version 5.
    fn synced() -> Self {
        let reflector = Reflector::new(Duration::from_secs(55), fastrand::Rng::with_seed(1));
        let mut scene = Self { reflector, mirror: Mirror::new(CacheSpec::everything(kind())), now: Instant::now() };
        assert!(matches!(scene.next(), Order::List(_)));
        scene.hear(Answer::Listed(table([Sample::new("d", 1, 5).record()]), at(5)));
        scene
    }

    fn next(&mut self) -> Order {
        self.reflector.next(&self.mirror, self.now)
    }

    fn hear(&mut self, answer: Answer) {
        self.reflector.hear(&mut self.mirror, answer, self.now);
    }

    /// Lets one quiet watch run to its end, unless something else is ordered.
    fn watch_quietly(&mut self) -> Result<(), Order> {
        match self.next() {
            Order::Watch { seconds, .. } => {
                self.hear(Answer::Opened);
                self.now += Duration::from_secs(seconds);
                self.hear(Answer::Ended);
                Ok(())
            }
            other => Err(other),
        }
    }
}

#[test]
fn a_quiet_kind_is_relisted_after_about_an_hour_and_other_content_is_noticed() {
    let mut scene = Scene::synced();
    let start = scene.now;
    let order = (0..200).find_map(|_| scene.watch_quietly().err());
    assert_eq!(order, Some(Order::List(Freshness::Latest)));
    assert!((54..=67).contains(&((scene.now - start).as_secs() / 60)));
    scene.hear(Answer::Listed(table([Sample::new("d", 1, 5).content("restored").record()]), at(9)));
    assert_eq!(scene.mirror.steps.len(), 1);
}

#[test]
fn a_crowded_overlay_is_emptied_by_a_relist() {
    let mut scene = Scene::synced();
    for n in 0..=10_000 {
        if n % 5000 == 0 {
            assert_eq!(scene.watch_quietly(), Ok(()));
        }
        scene.mirror.take_listed_name(&scene.mirror.store.mark(), &Key::from(n.to_string()), None, at(6));
    }
    assert_eq!(scene.next(), Order::List(Freshness::Latest));
    scene.hear(Answer::Listed(table([]), at(6)));
    assert_eq!(scene.mirror.store.overlay_len(), 0);
}

#[test]
fn only_proof_that_the_kind_is_gone_empties_the_store() {
    for discovery in [Discovery::Has, Discovery::Lacks, Discovery::Unclear] {
        for definition in [Definition::Exists, Definition::Missing, Definition::Unknown] {
            let mut scene = Scene::synced();
            scene.next();
            scene.hear(refusal(ErrorKind::UnknownKind, 404));
            for _ in 0..20 {
                if scene.next() == Order::CheckServed {
                    scene.hear(Answer::Served(Served { discovery, definition }));
                }
            }
            let proven = (discovery, definition) == (Discovery::Lacks, Definition::Missing);
            assert_eq!(scene.mirror.is_empty(), proven, "{discovery:?}, {definition:?}");
            assert!(scene.mirror.health.error.is_some());
        }
    }
}

#[test]
fn a_check_for_a_restore_that_is_refused_ends_in_a_relist() {
    let mut scene = Scene::synced();
    scene.next();
    scene.hear(refusal(ErrorKind::Unavailable, 503));
    assert!(matches!(scene.next(), Order::Wait { .. }));
    assert_eq!(scene.next(), Order::CheckForRestore);
    scene.hear(refusal(ErrorKind::Invalid, 406));
    assert_eq!(scene.next(), Order::List(Freshness::Latest));
}

#[test]
fn a_list_that_was_made_for_a_bucket_does_not_serve_a_later_election() {
    let mut mirror = Mirror::new(CacheSpec::everything(kind()));
    mirror.owe_a_list();
    mirror.health.relists.met = mirror.health.relists.wanted;
    assert!(mirror.has_caught_up());
    mirror.inherit(None);
    assert!(!mirror.has_caught_up());
}
