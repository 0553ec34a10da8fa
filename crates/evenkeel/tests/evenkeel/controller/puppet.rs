//! A controller whose runs are handed to the test, which plays the reconciler step by step.

pub use crate::{client::helpers::*, http::metric};
pub use evenkeel::{Action, Context, Controller, Failure, Handle, Operator};

use evenkeel::k8s_openapi::api::core::v1::Event;
use std::ops::Deref;
use tokio::sync::{mpsc, oneshot, watch};

pub const WIDGETS: &str = "widgets";
const BARRIER: &str = "zz-barrier";

pub struct Puppet {
    turns: mpsc::UnboundedReceiver<Turn>,
    /// What the last run of the barrier saw in its Widget and its ConfigMap.
    barrier: watch::Receiver<(String, String)>,
    operator: Option<Handle>,
}

/// One run, which lasts until it is ended.
pub struct Turn {
    pub widget: Arc<Widget>,
    cx: Context<Widget>,
    end: oneshot::Sender<Result<Action, Failure>>,
}

impl Deref for Turn {
    type Target = Context<Widget>;

    fn deref(&self) -> &Context<Widget> {
        &self.cx
    }
}

impl Turn {
    pub fn end(self, result: Result<Action, Failure>) {
        assert!(self.end.send(result).is_ok(), "the run was cancelled");
    }

    pub fn done(self) {
        self.end(Ok(Action::done()));
    }

    pub async fn value(&self, name: &str) -> Option<String> {
        self.get::<ConfigMap>(name).await.unwrap().map(|map| value(&map).into())
    }
}

impl Puppet {
    /// Its controller reads ConfigMaps.
    pub fn new(name: &str) -> (Controller<Widget>, Self) {
        let ((hand_over, turns), (passed, barrier)) = (mpsc::unbounded_channel(), watch::channel(Default::default()));
        let controller = Controller::new(name, move |widget: Arc<Widget>, cx: Context<Widget>| {
            let (hand_over, passed) = (hand_over.clone(), passed.clone());
            async move {
                if widget.name_any() == BARRIER {
                    let mark = cx.get::<ConfigMap>(BARRIER).await?.map(|map| value(&map).to_owned());
                    passed.send_replace((widget.spec.note.clone(), mark.unwrap_or_default()));
                    return Ok(Action::done());
                }
                let (end, ended) = oneshot::channel();
                let _ = hand_over.send(Turn { widget, cx, end });
                ended.await?
            }
        });
        (controller.reads::<ConfigMap>(), Self { turns, barrier, operator: None })
    }

    /// Starts an operator with one controller, which may also own and write ConfigMaps, and makes these Widgets.
    pub async fn start(
        rig: &Rig,
        widgets: &[&str],
        declare: impl FnOnce(Controller<Widget>) -> Controller<Widget>,
    ) -> Self {
        rig.other_makes(widgets).await;
        let (controller, puppet) = Self::new("puppet");
        let controller = declare(controller.owns::<ConfigMap>().writes::<ConfigMap>());
        puppet.within(&rig.start(Operator::new("test").controller(controller)).await)
    }

    /// As [`start`](Self::start), with the Widget `a` alone.
    pub async fn of_a(rig: &Rig) -> Self {
        Self::start(rig, &["a"], |controller| controller).await
    }

    /// Two controllers of one operator, and the Widget `a`.
    pub async fn pair(rig: &Rig, declare: fn(Controller<Widget>) -> Controller<Widget>) -> (Self, Self) {
        rig.other_makes(&["a"]).await;
        let ((first, one), (second, two)) = (Self::new("one"), Self::new("two"));
        let operator = rig.start(Operator::new("test").controller(declare(first)).controller(declare(second))).await;
        (one.within(&operator), two.within(&operator))
    }

    pub fn within(self, operator: &Handle) -> Self {
        Self { operator: Some(operator.clone()), ..self }
    }

    pub fn operator(&self) -> &Handle {
        self.operator.as_ref().unwrap()
    }

    pub async fn any(&mut self) -> Turn {
        tokio::time::timeout(PATIENCE, self.turns.recv()).await.expect("no run began").unwrap()
    }

    pub async fn next(&mut self, name: &str) -> Turn {
        let turn = self.any().await;
        assert_eq!(turn.widget.name_any(), name);
        turn
    }

    /// The next two runs, by name.
    pub async fn both(&mut self) -> (Turn, Turn) {
        let mut turns = [self.any().await, self.any().await];
        turns.sort_by_key(|turn| turn.widget.name_any());
        turns.into()
    }

    /// Fails if anything that has happened to Widgets and ConfigMaps so far leads to a run.
    pub async fn assert_rests(&mut self, rig: &Rig) {
        let mark = fastrand::u64(..).to_string();
        let (mut map, mut widget) = (rig.config_map(BARRIER, &mark), rig.widget(BARRIER));
        map.labels_mut().insert("app".into(), "web".into());
        widget.labels_mut().insert("app".into(), "web".into());
        widget.spec.note.clone_from(&mark);
        rig.other.apply(map).await.unwrap();
        rig.other.apply(widget).await.unwrap();
        let (operator, barrier) = (self.operator().clone(), self.barrier.clone());
        let rests = eventually("the controller to rest", async || {
            (*barrier.borrow() == (mark.clone(), mark.clone()) && is_idle(&operator)).then_some(())
        });
        tokio::select! {
            () = rests => {}
            Some(turn) = self.turns.recv() => panic!("{} ran", turn.widget.name_any()),
        }
    }
}

pub fn is_idle(operator: &Handle) -> bool {
    metric(operator, "controller_runtime_active_workers") + metric(operator, "workqueue_depth") == 0.0
}

pub fn message(text: &str) -> WidgetStatus {
    WidgetStatus { message: Some(text.into()), ..WidgetStatus::default() }
}

impl Rig {
    pub async fn start(&self, operator: Operator) -> Handle {
        let operator = operator.start(self.options()).await.unwrap();
        operator.ready().await.unwrap();
        operator
    }

    pub async fn other_makes(&self, widgets: &[&str]) {
        for name in widgets {
            self.other.create(self.widget(name)).await.unwrap();
        }
    }

    pub async fn other_patches<K: evenkeel::Object>(&self, name: &str, patch: Value) {
        self.other.patch::<K>(self.key(name), Patch::merge(patch)).await.unwrap();
    }

    /// Changes a Widget's spec.
    pub async fn other_touches(&self, name: &str) {
        self.other_patches::<Widget>(name, json!({"spec": {"size": fastrand::u32(..)}})).await;
    }

    pub async fn stored<K: evenkeel::Object>(&self, name: &str) -> Option<Arc<K>> {
        self.other.get(self.key(name)).await.unwrap()
    }

    /// Keeps the events of a resource from the operator while `changes` are made, and then has it relist.
    pub async fn in_a_gap<T>(&self, resource: &str, changes: impl Future<Output = T>) -> T {
        let gap = self.proxy.cut(Match::watch(resource));
        let result = changes.await;
        let expiry = self.proxy.respond(Match::watch(resource).times(1), Reply::status(410));
        gap.lift();
        expiry.wait_hits(1).await;
        eventually("a new watch", async || (self.proxy.open(Match::watch(resource)) > 0).then_some(())).await;
        result
    }

    pub async fn events(&self, reason: &str) -> Vec<Arc<Event>> {
        let events = self.other.list::<Event>().namespace(&self.namespace).await.unwrap();
        events.into_iter().filter(|event| event.reason.as_deref() == Some(reason)).collect()
    }

    /// Waits for an Event, and gives its text.
    pub async fn note(&self, reason: &str) -> String {
        eventually(reason, async || self.events(reason).await.first()?.message.clone()).await
    }
}

/// Drives `work` until `checkpoint` has completed, and then to its end.
pub async fn meanwhile<T>(work: impl IntoFuture<Output = T>, checkpoint: impl Future<Output = ()>) -> T {
    tokio::join!(work.into_future(), checkpoint).0
}
