//! Health checks of the user's own.

use crate::{
    http::{get, loopback},
    support::Rig,
};
use evenkeel::{Handle, Operator, k8s_openapi::api::core::v1::ConfigMap};
use evenkeel_test::{eventually, scrape};
use std::{
    future::pending,
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
        mpsc,
    },
    time::Duration,
};

/// For a check that must not time out, however busy the machine is.
const PATIENT: Duration = Duration::from_secs(60);
/// For a check that never ends.
const BRIEF: Duration = Duration::from_millis(50);

async fn start(rig: &Rig, operator: Operator) -> (Handle, SocketAddr) {
    let operator = operator.start(rig.options().probe_address(loopback())).await.unwrap();
    operator.ready().await.unwrap();
    let probes = operator.probe_address().unwrap();
    (operator, probes)
}

#[tokio::test]
async fn each_probe_follows_its_own_checks_and_names_them_without_their_words() {
    let rig = Rig::shared().await;
    let key = rig.key("open");
    let operator = Operator::new("checked").check_timeout(PATIENT).liveness_check("pulse", async |_| Ok(()));
    let operator = operator.readiness_check("easy", async |_| Ok(())).readiness_check("sign", move |handle| {
        let sign = handle.client().get::<ConfigMap>(&key);
        async move { sign.await?.map(drop).ok_or("postgres://user:hunter2@db".into()) }
    });
    let (_operator, probes) = start(&rig, operator).await;
    let lines = |sign| format!("the readiness check \"easy\" passed\nthe readiness check \"sign\" {sign}\n");
    assert_eq!(get(probes, "/readyz").await.unwrap(), (503, lines("failed")));
    assert_eq!(get(probes, "/healthz").await.unwrap(), (200, "ok\nthe liveness check \"pulse\" passed\n".into()));

    rig.other.create(rig.config_map("open", "yes")).await.unwrap();
    assert_eq!(get(probes, "/readyz").await.unwrap(), (200, format!("ok\n{}", lines("passed"))));
}

#[tokio::test]
async fn a_panic_fails_one_probe_even_before_the_future_is_made() {
    let (rig, calls) = (Rig::shared().await, AtomicUsize::new(0));
    let operator = Operator::new("checked").check_timeout(PATIENT).liveness_check("moody", move |_| {
        let call = calls.fetch_add(1, SeqCst);
        assert!(call != 0, "at once");
        async move {
            assert!(call != 1, "later");
            Ok(())
        }
    });
    let (_operator, probes) = start(&rig, operator).await;
    for _ in 0..2 {
        assert_eq!(get(probes, "/healthz").await.unwrap(), (503, "the liveness check \"moody\" panicked\n".into()));
    }
    assert_eq!(get(probes, "/healthz").await.unwrap().0, 200);
}

#[tokio::test]
async fn a_check_that_hangs_is_cancelled_and_called_again() {
    let (rig, calls) = (Rig::shared().await, Arc::new(AtomicUsize::new(0)));
    let counted = calls.clone();
    let operator = Operator::new("checked").check_timeout(BRIEF).readiness_check("stuck", move |_| {
        counted.fetch_add(1, SeqCst);
        pending()
    });
    let (_operator, probes) = start(&rig, operator).await;
    eventually("a second call", async || {
        assert_eq!(
            get(probes, "/readyz").await.unwrap(),
            (503, "the readiness check \"stuck\" took over 50ms\n".into())
        );
        (calls.load(SeqCst) > 1).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_check_that_blocks_takes_one_thread_and_holds_up_no_probe() {
    let (rig, calls) = (Rig::shared().await, Arc::new(AtomicUsize::new(0)));
    let (release, released) = mpsc::channel::<()>();
    let (counted, released) = (calls.clone(), Mutex::new(released));
    let operator = Operator::new("checked").check_timeout(BRIEF).readiness_check("stuck", move |_| {
        counted.fetch_add(1, SeqCst);
        let _ = released.lock().unwrap().recv();
        async { Ok(()) }
    });
    let (_operator, probes) = start(&rig, operator).await;
    for _ in 0..5 {
        assert_eq!(
            get(probes, "/readyz").await.unwrap(),
            (503, "the readiness check \"stuck\" took over 50ms\n".into())
        );
        assert_eq!(get(probes, "/healthz").await.unwrap().0, 200);
        eventually("a call", async || (calls.load(SeqCst) > 0).then_some(())).await;
    }
    assert_eq!(calls.load(SeqCst), 1);
    drop(release);
}

#[tokio::test]
async fn a_check_runs_off_our_thread_even_while_the_programs_runtime_is_blocked() {
    let rig = Rig::shared().await;
    let operator = Operator::new("checked").check_timeout(PATIENT).liveness_check("place", async |_| {
        assert_ne!(std::thread::current().name(), Some("evenkeel-watch"));
        Ok(())
    });
    let (_operator, probes) = start(&rig, operator).await;
    // It blocks the runtime's one thread.
    assert_eq!(scrape::get(probes, "/healthz").unwrap().0, 200);
}

#[tokio::test]
async fn a_wrong_check_is_reported_at_start() {
    let rig = Rig::shared().await;
    let checked =
        |name| Operator::new("checked").readiness_check("a", async |_| Ok(())).readiness_check(name, async |_| Ok(()));
    for (operator, fault) in [
        (checked("a"), "have the name \"a\"; rename one"),
        (checked("a\nb"), "cannot be a health check's name"),
        (checked("b").check_timeout(Duration::ZERO), "more than 0"),
        (checked("b").check_timeout(Duration::MAX), "at most 60s"),
    ] {
        let error = operator.start(rig.options()).await.unwrap_err();
        assert!(error.to_string().contains(fault), "{error}");
    }
}
