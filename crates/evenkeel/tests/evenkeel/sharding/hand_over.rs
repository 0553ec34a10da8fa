//! Buckets that move.

use super::*;
use crate::http::{get, loopback};
use evenkeel::{Access, Progress, Remote};
use parking_lot::Mutex;

on_both!(
    a_rolling_restart_lists_nothing_again_and_writes_only_to_the_lease,
    a_new_holder_sees_the_writes_of_the_old_though_its_watch_lags,
    a_stuck_run_delays_only_its_own_bucket,
    a_deleted_lease_moves_nothing,
    state_and_work_hear_of_a_move_and_a_client_is_fenced_by_it,
    a_new_holder_reads_nothing_stale_from_another_cluster,
    a_new_holder_sees_a_write_that_was_under_way_outside_any_run,
    a_replica_that_cannot_catch_up_hands_over_what_it_has,
);

async fn a_rolling_restart_lists_nothing_again_and_writes_only_to_the_lease(stage: Stage) {
    let old: [Replica; 2] = stage.replicas().await;
    assert!(old.iter().all(|replica| !stage.served_by(replica).is_empty()));
    let mut new = Vec::new();
    for (at, leaving) in old.iter().enumerate() {
        new.push(stage.replica().await);
        stage.until_balanced(&Vec::from_iter(new.iter().chain(&old[at..]))).await;
        leaving.handle.stop().await.unwrap();
        until("its Widgets to run elsewhere", async || stage.served_by(leaving).is_empty()).await;
    }
    for replica in &new {
        replica.handle.stop().await.unwrap();
        assert_eq!(replica.proxy.count(Match::writes()), replica.proxy.count(Match::write("leases")));
    }
    assert_eq!(new[0].proxy.count(full_lists()), 1);
    let lease = json!(stage.stored::<Lease>("test").await.as_deref());
    assert_eq!((&lease["spec"]["holderIdentity"], &lease["metadata"]["annotations"]), (&json!(""), &Value::Null));
}

async fn a_new_holder_sees_the_writes_of_the_old_though_its_watch_lags(stage: Stage) {
    let [leaving, staying] = stage.replicas().await;
    let _lags = [MAPS, WIDGETS].map(|resource| staying.proxy.hold(Match::watch(resource)));
    for name in stage.served_by(&leaving) {
        stage.resize(&name, 2).await;
        until("its write", async || stage.size_of(&name) == 2).await;
    }
    leaving.handle.stop().await.unwrap();
    until("its Widgets to run elsewhere", async || stage.served_by(&leaving).is_empty()).await;
}

async fn a_stuck_run_delays_only_its_own_bucket(stage: Stage) {
    let mut replicas = stage.replicas().await;
    replicas.sort_by_key(|replica| replica.handle.is_leader());
    let [staying, leaving] = replicas;
    let stuck = stage.served_by(&leaving)[0].clone();
    stage.ledger.lock().stuck.insert(stuck.clone());
    stage.resize(&stuck, 2).await;
    until("the run", async || stage.is_running(&stuck)).await;

    let stopped = leaving.handle.stop();
    until("every other bucket, and the lead", async || staying.buckets() == 127 && staying.handle.is_leader()).await;
    stage.ledger.lock().stuck.clear();
    stopped.await.unwrap();
    stage.until_balanced(&[&staying]).await;
    assert_eq!(stage.size_of(&stuck), 2);
}

async fn a_deleted_lease_moves_nothing(stage: Stage) {
    let replicas: [Replica; 2] = stage.replicas().await;
    let before = replicas.each_ref().map(|replica| stage.served_by(replica));
    stage.other.delete::<Lease>(stage.key("test")).await.unwrap();
    until("both to be back", async || {
        let lease = json!(stage.stored::<Lease>("test").await.as_deref());
        let table = lease["metadata"]["annotations"]["evenkeel.dev/shards"].as_str().unwrap_or_default();
        table.matches("beat").count() == 2
    })
    .await;
    stage.resize_all(2).await;
    stage.until_all_are(2).await;
    assert_eq!(replicas.each_ref().map(|replica| stage.served_by(replica)), before);
}

#[derive(Default)]
struct Heard {
    moved: Vec<String>,
    gone: Vec<String>,
    /// By Widget, the client of its work, which lives until that is cancelled.
    work: Vec<(String, std::sync::Weak<Client>, Client)>,
}

async fn state_and_work_hear_of_a_move_and_a_client_is_fenced_by_it(stage: Stage) {
    let with_work = |heard: &Arc<Mutex<Heard>>| {
        let work = async |widget: Arc<Widget>, cx: Context<Widget, Arc<Mutex<Heard>>>| {
            let _: Progress<()> = cx.background("work", 1, || {
                let client = Arc::new(cx.client().clone());
                cx.state().lock().work.push((widget.name_any(), Arc::downgrade(&client), cx.client().clone()));
                async move { std::future::pending::<Result<(), Failure>>().await.inspect(|()| drop(client)) }
            });
            Ok(Action::done())
        };
        let controller = Controller::with_state("work", heard.clone(), work).sharded();
        let controller = controller.on_moved(|key, heard| heard.lock().moved.push(key.name().into()));
        controller.on_gone(|key, heard| heard.lock().gone.push(key.name().into()))
    };
    let heard = [Arc::<Mutex<Heard>>::default(), Arc::default()];
    let start =
        async |at: usize| stage.replica_with(|it, _| it.controller(with_work(&heard[at])), |it| it.shard(true)).await;
    let _first = start(0).await;
    until("all work", async || heard[0].lock().work.len() == WIDGET_COUNT).await;
    let second = start(1).await;
    until("half", async || second.buckets() == 64 && heard[1].lock().work.len() == heard[0].lock().moved.len()).await;

    let Heard { moved, work, .. } = std::mem::take(&mut *heard[0].lock());
    for (name, work, client) in work {
        let has_moved = moved.contains(&name);
        until("its work to end", async || (work.strong_count() == 0) == has_moved).await;
        let write = client.apply(stage.config_map(&name, "0")).await;
        assert_eq!(write.err().map(|error| error.kind()), has_moved.then_some(ErrorKind::NotLeader), "{name}");
    }
    stage.other.delete::<Widget>(stage.key(&moved[0])).await.unwrap();
    until("its new holder to hear", async || heard[1].lock().gone == moved[..1]).await;
    assert!(heard[0].lock().gone.is_empty() && heard[1].lock().moved.is_empty());
}

async fn a_new_holder_reads_nothing_stale_from_another_cluster(stage: Stage) {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let start = async |far: &Proxy| {
        let remote = Remote::config("far", far.config()).namespaces([&stage.namespace]);
        let reader = Controller::with_state("reader", (remote, seen.clone()), async |_: Arc<Widget>, cx| {
            let (remote, seen) = cx.state();
            let found = cx.cluster(remote.clone()).await?.get::<ConfigMap>("mark").untracked().await?;
            seen.lock().push(found.is_some());
            Ok(Action::done())
        });
        stage.replica_with(|it, _| it.controller(reader.uses(Access::any_kind()).sharded()), |it| it.shard(true)).await
    };
    let far = Proxy::start(stage.cluster.config()).await.unwrap();
    let (leaving, staying) = (start(&stage.proxy).await, start(&far).await);
    stage.until_balanced(&[&leaving, &staying]).await;
    until("its watch", async || {
        far.open(Match::watch(MAPS)) == 1 && is_idle(&staying.handle) && is_idle(&leaving.handle)
    })
    .await;

    let _lag = far.hold(Match::watch(MAPS));
    stage.other_puts("mark", "1").await;
    seen.lock().clear();
    leaving.handle.stop().await.unwrap();
    until("a run that sees it", async || seen.lock().contains(&true)).await;
}

async fn a_new_holder_sees_a_write_that_was_under_way_outside_any_run(stage: Stage) {
    let runs = Arc::new(Mutex::new(Vec::<(Client, bool)>::new()));
    let start = async || {
        let reader = Controller::with_state("reader", runs.clone(), async |_: Arc<Widget>, cx| {
            let found = cx.get::<ConfigMap>("mark").untracked().await?;
            cx.state().lock().push((cx.client().clone(), found.is_some()));
            Ok(Action::done())
        });
        stage.replica_with(|it, _| it.controller(reader.owns::<ConfigMap>().sharded()), |it| it.shard(true)).await
    };
    let leaving = start().await;
    until("its runs", async || runs.lock().len() == WIDGET_COUNT).await;
    let clients = std::mem::take(&mut *runs.lock());
    let staying = start().await;
    stage.until_balanced(&[&leaving, &staying]).await;
    until("rest", async || is_idle(&staying.handle) && !runs.lock().is_empty()).await;

    let _lags = [&leaving, &staying].map(|replica| replica.proxy.hold(Match::watch(MAPS)));
    let _late = leaving.proxy.delay_response(Match::write(MAPS));
    for (client, _) in &clients {
        tokio::spawn(client.apply(stage.config_map("mark", "1")).into_future());
    }
    until("the write", async || stage.stored::<ConfigMap>("mark").await.is_some()).await;
    runs.lock().clear();
    leaving.handle.stop().await.unwrap();
    until("a run that sees it", async || runs.lock().iter().any(|(_, found)| *found)).await;
}

async fn a_replica_that_cannot_catch_up_hands_over_what_it_has(stage: Stage) {
    let timed = |it: Options| it.shard(true).leader_election_timings(5 * SECOND, 4 * SECOND, SECOND);
    let (lost, failing) =
        (stage.replica_with(Operator::controller, timed).await, stage.replica_with(Operator::controller, timed).await);
    stage.until_balanced(&[&lost, &failing]).await;
    let _faults = (failing.proxy.respond(full_lists(), Reply::status(500)), lost.proxy.mute(Match::any()));
    assert!(failing.handle.join().await.unwrap_err().to_string().contains("gave up its buckets"));
    assert_eq!(json!(stage.stored::<Lease>("test").await.as_deref())["spec"]["holderIdentity"], "");
}

#[test]
fn a_hand_over_fails_no_run_that_reads_an_undeclared_kind() {
    simulate(async |cluster| {
        let stage = Stage::simulated().await;
        let failures = Arc::new(Mutex::new(Vec::new()));
        let start = async || {
            let reader = Controller::with_state("reader", failures.clone(), async |_: Arc<Widget>, cx| {
                let read = cx.get::<Lease>("other").await;
                cx.state().lock().extend(read.err());
                // So that runs keep every worker busy.
                tokio::time::sleep(SECOND / 5).await;
                Ok(Action::after(SECOND / 100))
            });
            let reader = reader.uses(Access::any_kind()).workers(2).sharded();
            stage.replica_with(|it, _| it.controller(reader), |it| it.shard(true)).await
        };
        let replicas = [start().await, start().await];
        stage.until_balanced(&replicas.each_ref()).await;
        cluster.advance(10 * SECOND).await;
        replicas[0].handle.stop().await.unwrap();
        cluster.advance(10 * SECOND).await;
        assert!(failures.lock().is_empty(), "{:?}", failures.lock());
    });
}

#[test]
fn a_stopped_replicas_primaries_are_served_within_two_seconds_and_a_lost_ones_within_twenty() {
    simulate(async |_| {
        let stage = Stage::simulated().await;
        let [stopped, lost, _staying] = stage.replicas().await;
        let began = Instant::now();
        stopped.handle.stop().await.unwrap();
        until("a hand-over", async || stage.served_by(&stopped).is_empty()).await;
        assert!(began.elapsed() < 2 * SECOND, "{:?}", began.elapsed());

        let (began, _silence) = (Instant::now(), lost.proxy.mute(Match::any()));
        until("a take-over", async || stage.served_by(&lost).is_empty()).await;
        assert!(began.elapsed() < 20 * SECOND, "{:?}", began.elapsed());
        fails(lost.handle.join().await, ErrorKind::NotLeader, "was not renewed within 10s");
    });
}

#[tokio::test]
async fn the_page_says_which_replica_has_an_object() {
    let stage = Stage::real().await;
    let looking = stage.replica_with(Operator::controller, |it| it.shard(true).debug_address(loopback())).await;
    let other = stage.replica().await;
    stage.until_balanced(&[&looking, &other]).await;
    stage.resize_all(1).await;
    stage.until_all_are(1).await;
    let page = async |path: String| get(looking.handle.debug_address().unwrap(), &path).await.unwrap().1;
    let object = async |replica| {
        let text =
            page(format!("/api/object?controller=count&object={}", stage.key(&stage.served_by(replica)[0]))).await;
        serde_json::from_str::<Value>(&text).unwrap()
    };
    let (own, others) = (object(&looking).await, object(&other).await);
    assert!(own["replica"] != others["replica"] && others["state"] == "not served by this replica", "{others}");
    let replicas: Value = serde_json::from_str(&page("/api/overview".into()).await).unwrap();
    let is_marked = |it: &Value| it["isThisProcess"] == (it["name"] == own["replica"]);
    assert!(replicas["replicas"].as_array().unwrap().iter().all(is_marked), "{replicas}");
    let overview = page("/".into()).await;
    assert!([own, others].iter().all(|it| overview.contains(it["replica"].as_str().unwrap())), "{overview}");
}
