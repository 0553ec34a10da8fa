use super::{
    finalizers::FinalizerChange,
    question::Question,
    review::{Operation, Review, Verdict},
};
use crate::{
    client::{Client, opaque_debug},
    controller::outcome::Failure,
    model::{
        Error, Kind, Labels, Object, Result, Selector,
        labels::{Test, is_dns_label},
        panic::contain,
    },
};
use futures_util::{FutureExt, future::BoxFuture};
use std::{marker::PhantomData, time::Duration};

/// The user's handler, not yet polled.
type Answer = BoxFuture<'static, Result<Verdict, Failure>>;
type Handler = Box<dyn Fn(Question, &Kind, Client) -> Result<Answer, Unfit> + Send + Sync>;

/// Why the user's handler cannot be given a request.
enum Unfit {
    Undecodable(String),
    DecodingPanicked(String),
}

/// A validating or mutating admission webhook, for [`Operator::admission`](crate::Operator::admission).
///
/// It is served by every replica, from before the caches have synced. A handler that fails, panics or times out fails
/// its one call, and the request with it unless the webhook [fails open](Self::fail_open). Each call has a thread of the
/// runtime's blocking pool, so a handler that blocks holds up no other.
///
/// An object that does not decode as `K` is denied, unless the request only removes finalizers from it. The handler is
/// not asked when the operator itself only removes a finalizer, nor is a validating one when it only adds one.
///
/// ```
/// use evenkeel::{Admission, Review, Verdict, k8s_openapi::api::apps::v1::Deployment};
///
/// let limit = Admission::validate("replica-limit", async |review: Review<Deployment>| {
///     let replicas = review.object().spec.as_ref().and_then(|spec| spec.replicas);
///     Ok(if replicas > Some(50) { Verdict::deny("at most 50 replicas") } else { Verdict::allow() })
/// });
/// ```
#[must_use]
pub struct Admission<K> {
    name: String,
    mutating: bool,
    kind: Option<Kind>,
    operations: Vec<Operation>,
    labels: Labels,
    namespace_labels: Labels,
    fail_open: bool,
    timeout: Duration,
    handler: Handler,
    object: PhantomData<fn() -> K>,
}

impl<K: Object> Admission<K> {
    /// A webhook that allows or denies. `name` is at most 63 of a-z, 0-9 and '-', and is in its path.
    pub fn validate<Fut>(name: impl Into<String>, check: impl Fn(Review<K>) -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Result<Verdict, Failure>> + Send + 'static,
    {
        let handler = move |question, kind: &Kind, client| {
            let review = contain(|| Review::new(question, kind, client)).map_err(Unfit::DecodingPanicked)?;
            Ok(check(review.map_err(Unfit::Undecodable)?).boxed())
        };
        Self {
            name: name.into(),
            mutating: false,
            kind: None,
            operations: vec![Operation::Create, Operation::Update],
            labels: Labels::everything(),
            namespace_labels: Labels::everything(),
            fail_open: false,
            timeout: Duration::from_secs(10),
            handler: Box::new(handler),
            object: PhantomData,
        }
    }

    /// A webhook that may also answer with [`Review::edit`].
    pub fn mutate<Fut>(name: impl Into<String>, change: impl Fn(Review<K>) -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Result<Verdict, Failure>> + Send + 'static,
    {
        Self { mutating: true, ..Self::validate(name, change) }
    }

    /// The kind, for a dynamic type.
    pub fn kind(mut self, kind: &Kind) -> Self {
        self.kind = Some(kind.clone());
        self
    }

    /// Which requests it is asked about. The default is create and update.
    pub fn operations(mut self, operations: impl IntoIterator<Item = Operation>) -> Self {
        self.operations = operations.into_iter().collect();
        self
    }

    /// Only objects with these labels, before or after the request. Several calls must all match.
    pub fn labels(mut self, labels: impl Into<Labels>) -> Self {
        self.labels = self.labels.and(labels.into());
        self
    }

    /// Only objects in namespaces with these labels. Several calls must all match.
    pub fn namespace_labels(mut self, labels: impl Into<Labels>) -> Self {
        self.namespace_labels = self.namespace_labels.and(labels.into());
        self
    }

    /// Lets requests through while the webhook fails or cannot be reached. The default is to refuse them.
    pub fn fail_open(mut self) -> Self {
        self.fail_open = true;
        self
    }

    /// Cancels a call that takes longer than this. From 1 to 30 s, and 10 s by default.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = limit;
        self
    }

    pub(crate) fn declare(self) -> Result<AnyAdmission> {
        let Self { name, mutating, kind, operations, labels, namespace_labels, fail_open, timeout, handler, .. } = self;
        let context = format!("in the webhook {name:?}");
        let checked = || {
            let (kind, labels, namespace_labels) =
                (Kind::resolve::<K>(kind.as_ref())?, labels.into_selector()?, namespace_labels.into_selector()?);
            let mut tests = labels.requirements().chain(namespace_labels.requirements()).map(|required| &required.test);
            let fault = if !is_dns_label(&name) {
                Some("its name must be at most 63 of a-z, 0-9 and '-'")
            } else if operations.is_empty() {
                Some("`.operations(..)` names none; leave it out to mean create and update")
            } else if !(Duration::from_secs(1)..=Duration::from_secs(30)).contains(&timeout) {
                Some("the API server allows a timeout of 1 to 30 s")
            } else if tests.any(|test| matches!(test, Test::Above(_) | Test::Below(_))) {
                Some("its selectors cannot use < or >; check that in the handler")
            } else {
                None
            };
            drop(tests);
            let admission = AnyAdmission {
                name,
                mutating,
                kind,
                operations,
                labels,
                namespace_labels,
                fail_open,
                timeout,
                handler,
            };
            fault.map_or(Ok(admission), |fault| Err(Error::misuse(fault)))
        };
        checked().map_err(|error| error.during(context))
    }
}

opaque_debug!(Admission);

/// An [`Admission`], checked and without its type.
pub(crate) struct AnyAdmission {
    pub(super) name: String,
    pub(super) mutating: bool,
    pub(super) kind: Kind,
    pub(super) operations: Vec<Operation>,
    pub(super) labels: Selector,
    pub(super) namespace_labels: Selector,
    pub(super) fail_open: bool,
    pub(super) timeout: Duration,
    handler: Handler,
}

impl AnyAdmission {
    /// Such as `deployments.apps`. With the webhook's name in front, it has the three parts that the server demands.
    pub(super) fn resource(&self) -> String {
        format!("{}.{}", self.kind.plural(), if self.kind.group().is_empty() { "core" } else { self.kind.group() })
    }

    pub fn path(&self) -> String {
        format!("/{}/{}/{}", if self.mutating { "mutate" } else { "validate" }, self.resource(), self.name)
    }

    /// The error says why there is no verdict.
    pub(super) async fn ask(
        &self,
        question: Question,
        change: Option<FinalizerChange>,
        client: Client,
    ) -> Result<Verdict, String> {
        match (self.handler)(question, &self.kind, client) {
            Ok(answer) => answer.await.map_err(|failure| failure.to_string()),
            Err(_) if change == Some(FinalizerChange::Release) => Ok(Verdict::allow()),
            Err(Unfit::Undecodable(reason)) => Ok(Verdict::deny(reason)),
            Err(Unfit::DecodingPanicked(panic)) => Err(format!("it panicked: {panic}")),
        }
    }
}
