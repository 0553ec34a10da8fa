//! Work that outlives a run, and a run that outlives its primary's state.

use super::*;
use evenkeel::{PrimaryChange, Progress};
use futures_util::FutureExt;
use tokio::sync::oneshot;

type End = oneshot::Sender<Result<u8, Failure>>;

/// Asks for work that lasts until it is ended. The sender is closed once the work has been dropped, or if it never began.
fn ask(run: &Turn, id: &str) -> (String, End) {
    let (end, ended): (End, _) = oneshot::channel();
    let progress = match run.background("backup", id, || async { ended.await? }) {
        Progress::Done(Ok(result)) => result.to_string(),
        Progress::Done(Err(failure)) => failure.to_string(),
        _ => "running".into(),
    };
    (progress, end)
}

async fn is_cancelled(mut end: End) {
    tokio::time::timeout(PATIENCE, end.closed()).await.expect("the work goes on");
}

#[tokio::test]
async fn its_end_wakes_the_primary_a_result_stays_and_a_failure_is_told_once() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    for (end_with, told) in [(Err("full".into()), "full"), (Ok(7), "7")] {
        let run = puppet.next("a").await;
        let (progress, end) = ask(&run, "1");
        assert_eq!((&*progress, ask(&run, "1").1.is_closed()), ("running", true));
        run.done();
        puppet.assert_rests(&rig).await;
        assert!(end.send(end_with).is_ok());
        let run = puppet.next("a").await;
        assert_eq!(ask(&run, "1").0, told);
        run.end(Ok(Action::again()));
    }
    let run = puppet.next("a").await;
    assert_eq!(ask(&run, "1").0, "7");
    let Progress::Done(Err(failure)) = run.background("backup", "1", || async { Ok("text") }) else { panic!() };
    assert!(failure.to_string().contains("a name of its own"), "{failure}");
    run.cancel_background("backup");
    assert_eq!(ask(&run, "1").0, "running");
}

#[tokio::test]
async fn a_panic_in_it_is_its_failure() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let ask = |run: &Turn| run.background::<(), _>("backup", 1, || async { panic!("on purpose") });
    let run = puppet.next("a").await;
    assert!(matches!(ask(&run), Progress::Running));
    run.done();
    let Progress::Done(Err(failure)) = ask(&puppet.next("a").await) else { panic!("it did not fail") };
    assert!(failure.to_string().contains("on purpose"), "{failure}");
}

#[tokio::test]
async fn it_is_cancelled_by_another_id_by_its_primarys_end_and_by_a_stop() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::start(&rig, &["a", "b"], |it| it).await;
    let (a, b) = puppet.both().await;
    let (first, second, others) = (ask(&a, "1").1, ask(&a, "2").1, ask(&b, "1").1);
    is_cancelled(first).await;
    a.done();
    b.done();
    puppet.assert_rests(&rig).await;
    assert!(!second.is_closed());
    rig.other.delete::<Widget>(rig.key("a")).await.unwrap();
    is_cancelled(second).await;
    assert!(!others.is_closed());
    puppet.operator().stop().await.unwrap();
    is_cancelled(others).await;
}

#[tokio::test]
async fn it_is_cancelled_when_the_lease_is_lost() {
    let rig = Rig::shared().await;
    rig.other_makes(&["a"]).await;
    let (controller, mut puppet) = Puppet::new("puppet");
    let _operator =
        Operator::new("elected").controller(controller).start(rig.options().leader_elect(true)).await.unwrap();
    let run = puppet.next("a").await;
    let (_, end) = ask(&run, "1");
    run.done();
    type Lease = evenkeel::k8s_openapi::api::coordination::v1::Lease;
    rig.other_patches::<Lease>("elected", json!({"spec": {"holderIdentity": "another"}})).await;
    is_cancelled(end).await;
}

#[tokio::test]
async fn a_run_learns_of_an_edit_and_of_a_deletion_and_not_of_a_status() {
    let rig = Rig::shared().await;
    let declare = |it: Controller<Widget>| it.finalizer(FINALIZER, async |_, _| Ok(Cleanup::finished()));
    let mut puppet = Puppet::start(&rig, &["a"], declare).await;
    let run = puppet.next("a").await;
    run.set_status(message("busy")).await.unwrap();
    let mut change = run.primary_changed();
    assert!((&mut change).now_or_never().is_none());
    rig.other_touches("a").await;
    assert_eq!(tokio::time::timeout(PATIENCE, change).await.unwrap().unwrap(), PrimaryChange::Edited);
    run.done();
    let run = puppet.next("a").await;
    rig.other.delete::<Widget>(rig.key("a")).await.unwrap();
    assert_eq!(tokio::time::timeout(PATIENCE, run.primary_changed()).await.unwrap().unwrap(), PrimaryChange::Going);
}
