//! The clock as a read, the pace of work that keeps failing, and what comes after a stop. They need virtual time.

use super::*;
use evenkeel::{Progress, k8s_openapi::jiff::Timestamp};
use evenkeel_test::simulate;
use parking_lot::Mutex;

const HOUR: Duration = Duration::from_secs(3600);

/// The seconds after the first run at which the Widget runs, within nine hours. `run` is given the time of the first.
fn times_of_runs(run: fn(&Context<Widget>, Timestamp) -> Result<Action, Failure>) -> Vec<i64> {
    let times = Arc::new(Mutex::new(Vec::new()));
    simulate(async |cluster| {
        let times = times.clone();
        let reconcile = move |_, cx: Context<Widget>| {
            let mut times = times.lock();
            times.push(cx.now());
            std::future::ready(run(&cx, times[0]))
        };
        let operator = || Operator::new("test").crd::<Widget>().controller(Controller::new("clock", reconcile.clone()));
        cluster.install_from(operator()).await.unwrap();
        let operator = operator().start(cluster.options()).await.unwrap();
        operator.client().patch::<Widget>(Key::new("default", "a"), Patch::apply(json!({"spec": {}}))).await.unwrap();
        cluster.advance(9 * HOUR).await;
    });
    let times = times.lock();
    times.iter().map(|time| time.duration_since(times[0]).as_secs()).collect()
}

#[test]
fn a_primary_runs_at_each_time_that_it_has_asked_for_and_at_no_other() {
    let times = times_of_runs(|cx, start| {
        let reached = [3, 1, 2].map(|hours| cx.reached(start + hours * HOUR));
        assert!(cx.reached(start) && !cx.reached(Timestamp::MAX));
        if reached == [false, true, false] { Err(Failure::terminal("waits all the same")) } else { Ok(Action::done()) }
    });
    assert_eq!(times, [0, 3600, 7200, 10800]);
}

#[test]
fn an_earlier_requeue_is_not_put_off() {
    let times = times_of_runs(|cx, start| {
        Ok(if cx.reached(start + 3 * HOUR) { Action::done() } else { Action::after(2 * HOUR) })
    });
    assert_eq!(times, [0, 7200, 10800]);
}

#[test]
fn background_work_that_keeps_failing_backs_off() {
    let times = times_of_runs(|cx, _| match cx.background::<(), _>("backup", 1, || async { Err("full".into()) }) {
        Progress::Done(result) => result.map(|()| Action::done()),
        _ => Ok(Action::done()),
    });
    assert!((100..1000).contains(&times.len()), "{} runs", times.len());
}

#[test]
fn a_run_that_a_stop_has_cancelled_repeats_no_write() {
    simulate(async |cluster| {
        let reconcile = async |_, cx: Context<Widget>| Ok(cx.set_status(message("a")).await.map(|_| Action::done())?);
        let operator = || Operator::new("test").crd::<Widget>().controller(Controller::new("writer", reconcile));
        cluster.install_from(operator()).await.unwrap();
        let throttled = Reply::status(429).header("Retry-After", "10");
        let refusals = cluster.proxy().respond(Match::writes().subresource("status"), throttled);
        let operator = operator().start(cluster.options().shutdown_grace(Duration::ZERO)).await.unwrap();
        operator.client().patch::<Widget>(Key::new("default", "a"), Patch::apply(json!({"spec": {}}))).await.unwrap();
        refusals.wait_hits(1).await;
        operator.stop().await.unwrap();
        cluster.advance(HOUR).await;
        assert_eq!(refusals.hits(), 1);
    });
}
