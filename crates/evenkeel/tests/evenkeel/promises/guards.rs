//! Nothing starts and nothing is sent past the fence, and user code cannot starve the Lease or the probes.

use super::*;
use crate::http::{get, loopback};
use evenkeel::{
    Event,
    k8s_openapi::api::coordination::v1::Lease,
    kube::{Api, api::PostParams},
};
use evenkeel_test::Fault;
use std::sync::OnceLock;
use tokio::{sync::RwLock, time::timeout};

const LEASES: &str = "leases";
const RENEW_DEADLINE: Duration = Duration::from_secs(5);

fn brisk(rig: &Rig) -> Options {
    let (lease, retry) = (Duration::from_secs(7), Duration::from_millis(200));
    rig.options().leader_elect(true).leader_election_timings(lease, RENEW_DEADLINE, retry)
}

/// A term that runs out while the first piece of user code blocks the runtime's only thread. So whatever was ready to
/// run has its turn before the runtime hears of the loss.
struct Term {
    rig: Rig,
    operator: OnceLock<Handle>,
    outage: OnceLock<Fault>,
    started: parking_lot::Mutex<Vec<&'static str>>,
}

impl Term {
    async fn new() -> Arc<Self> {
        Arc::new(Self {
            rig: Rig::shared().await,
            operator: OnceLock::new(),
            outage: OnceLock::new(),
            started: Default::default(),
        })
    }

    fn outlast(&self, who: &'static str) {
        self.started.lock().push(who);
        self.outage.get_or_init(|| self.rig.proxy.cut(Match::resource(LEASES)));
        block_until(|| !self.operator.get().unwrap().is_leader());
    }

    /// Returns the user code that started.
    async fn serve(&self, operator: Operator) -> Vec<&'static str> {
        let operator = operator.start(brisk(&self.rig)).await.unwrap();
        let ended = self.operator.get_or_init(|| operator).join();
        assert_eq!(outcome(timeout(PATIENCE, ended).await.expect("it never ended")), Err(ErrorKind::NotLeader));
        self.started.lock().clone()
    }
}

#[tokio::test]
async fn no_reconciler_or_cleanup_starts_after_the_lease_is_lost() {
    let term = Term::new().await;
    for name in ["a", "b", "c", "d"] {
        term.rig.other_makes_held(name).await;
    }
    for name in ["c", "d"] {
        term.rig.other.delete::<Widget>(term.rig.key(name)).await.unwrap();
    }
    let (reconciling, cleaning) = (term.clone(), term.clone());
    let controller = Controller::<Widget>::new("blocking", move |_, _| {
        reconciling.outlast("a reconciler");
        async { Ok(Action::done()) }
    });
    let controller = controller.finalizer(FINALIZER, move |_, _| {
        cleaning.outlast("a cleanup");
        async { Ok(Cleanup::finished()) }
    });
    let started = term.serve(Operator::new("test").controller(controller)).await;
    assert_eq!(started.len(), 1, "{started:?}");
}

#[tokio::test]
async fn no_leader_task_starts_after_the_lease_is_lost() {
    let (term, mut operator) = (Term::new().await, Operator::new("test"));
    for name in ["one", "two", "three"] {
        let term = term.clone();
        operator = operator.task(name, async move |handle| {
            term.outlast(name);
            handle.stopping().await;
            Ok(())
        });
    }
    let started = term.serve(operator).await;
    assert_eq!(started.len(), 1, "{started:?}");
}

#[tokio::test]
async fn no_event_is_sent_after_the_lease_is_lost() {
    let term = Term::new().await;
    term.rig.other_makes(&["a"]).await;
    let running = term.clone();
    let controller = Controller::new("blocking", move |_, cx: Context<Widget>| {
        running.outlast("a reconciler");
        cx.event(Event::normal("Late", "the term is over"));
        async { Ok(Action::done()) }
    });
    term.serve(Operator::new("test").controller(controller)).await;
    // What was sent before this request has reached the proxy when it is answered.
    term.rig.value_in(term.operator.get().unwrap().client(), "barrier").await;
    assert_eq!(term.rig.proxy.count(Match::write("events")), 0);
}

#[tokio::test]
async fn the_lease_is_kept_and_the_probe_answers_while_runs_block_every_thread() {
    static GATE: RwLock<()> = RwLock::const_new(());
    static BLOCKED: AtomicUsize = AtomicUsize::new(0);
    let (rig, runtime, closed) = (Rig::shared().await, Elsewhere::with_threads(2), GATE.write().await);
    rig.other_makes(&["a", "b", "c", "d"]).await;
    let controller = Controller::<Widget>::new("blocking", async |_, _| {
        BLOCKED.fetch_add(1, Relaxed);
        block_until(|| GATE.try_read().is_ok());
        Ok(Action::done())
    });
    let start = Operator::new("test").controller(controller).start(brisk(&rig).probe_address(loopback()));
    let operator = runtime.spawn(start).await.unwrap().unwrap();
    until("both threads to block", async || BLOCKED.load(Relaxed) >= 2).await;

    let deadline = Instant::now() + RENEW_DEADLINE;
    let renewed_late = || rig.proxy.requests(Match::write(LEASES)).iter().any(|write| write.arrived() > deadline);
    until("a renewal past the deadline", async || renewed_late() || !operator.is_leader()).await;
    let probe = timeout(PATIENCE, get(operator.probe_address().unwrap(), "/healthz")).await;
    assert_eq!((operator.is_leader(), probe.ok().flatten().map(|(status, _)| status)), (true, Some(200)));
    drop(closed);
    operator.stop().await.unwrap();
}

async fn usurp(rig: &Rig, puppet: &Puppet) {
    rig.other_patches::<Lease>("test", json!({"spec": {"holderIdentity": "usurper"}})).await;
    until("the loss to be noticed", async || !puppet.operator().is_leader()).await;
}

#[tokio::test]
async fn a_write_that_is_answered_401_is_not_sent_again_after_the_lease_is_lost() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::elected(&rig).await;
    let run = puppet.next("a").await;
    let first = || Match::create(MAPS).times(1);
    let (_refusal, slow) = (rig.proxy.respond(first(), Reply::status(401)), rig.proxy.delay_request(first()));
    let write = meanwhile(run.client().create(rig.config_map("late", "1")), async {
        slow.wait_hits(1).await;
        usurp(&rig, &puppet).await;
        slow.lift();
    });
    assert_eq!((write.await.is_err(), rig.proxy.count(Match::create(MAPS))), (true, 1));
}

#[tokio::test]
async fn a_write_through_a_runs_kube_client_is_refused_after_the_lease_is_lost() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::elected(&rig).await;
    let run = puppet.next("a").await;
    let maps = || Api::<ConfigMap>::namespaced(run.client().kube(), &rig.namespace);
    let (kept, options) = (maps(), PostParams::default());
    kept.create(&options, &rig.config_map("early", "1")).await.unwrap();
    usurp(&rig, &puppet).await;
    for (name, api) in [("kept", kept), ("fresh", maps())] {
        assert!(api.create(&options, &rig.config_map(name, "1")).await.is_err(), "the {name} client wrote");
    }
    assert_eq!(rig.proxy.count(Match::create(MAPS)), 1);
}
