use super::{
    finalizers::FinalizerChange,
    question::Question,
    review::{Operation, Review},
    subresource::Subresource,
    verdict::Verdict,
};
use crate::{
    client::{Client, opaque_debug},
    controller::outcome::Failure,
    model::{
        Error, Kind, Labels, Object, Result, Selector,
        labels::{Test, is_dns_label, is_qualified_name},
        panic::contain,
        upstream::kube::Resource,
    },
};
use futures_util::{FutureExt, future::BoxFuture};
use serde::de::DeserializeOwned;
use std::{marker::PhantomData, time::Duration};

/// The API server's limit for one webhook.
const MOST_CONDITIONS: usize = 64;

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
/// A write to a subresource is a request of its own. `kubectl scale` and autoscalers write `scale`, so a limit on
/// replicas takes two webhooks:
///
/// ```
/// use evenkeel::k8s_openapi::api::{apps::v1::Deployment, autoscaling::v1::Scale};
/// use evenkeel::{Admission, Operator, Review, Verdict};
///
/// fn limit(replicas: Option<i32>) -> Verdict {
///     if replicas > Some(50) { Verdict::invalid("spec.replicas", "at most 50") } else { Verdict::allow() }
/// }
///
/// let edits = Admission::validate("replica-limit", async |review: Review<Deployment>| {
///     Ok(limit(review.object().spec.as_ref().and_then(|spec| spec.replicas)))
/// });
/// let scaling = Admission::<Deployment>::validate_subresource("scale-limit", "scale", async |review: Review<Scale>| {
///     Ok(limit(review.object().spec.as_ref().and_then(|spec| spec.replicas)))
/// });
/// let operator = Operator::new("limits").admission(edits).admission(scaling);
/// ```
#[must_use]
pub struct Admission<K> {
    name: String,
    mutating: bool,
    kind: Option<Kind>,
    subresource: Option<Subresource>,
    operations: Vec<Operation>,
    labels: Labels,
    namespace_labels: Labels,
    conditions: Vec<(String, String)>,
    reinvoke: bool,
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
        Self::new(name.into(), check)
    }

    fn new<B, Fut>(name: String, check: impl Fn(Review<B>) -> Fut + Send + Sync + 'static) -> Self
    where
        B: DeserializeOwned,
        Fut: Future<Output = Result<Verdict, Failure>> + Send + 'static,
    {
        let handler = move |question, kind: &Kind, client| {
            let review = contain(|| Review::new(question, kind, client)).map_err(Unfit::DecodingPanicked)?;
            Ok(check(review.map_err(Unfit::Undecodable)?).boxed())
        };
        Self {
            name,
            mutating: false,
            kind: None,
            subresource: None,
            operations: vec![Operation::Create, Operation::Update],
            labels: Labels::everything(),
            namespace_labels: Labels::everything(),
            conditions: Vec::new(),
            reinvoke: false,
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

    /// As [`validate`](Self::validate), for the writes to one subresource of `K`, and no others.
    ///
    /// `B` is what such a write holds: a `Scale` for `scale`, an `Eviction` for `eviction`, a `Binding` for `binding`, a
    /// `TokenRequest` for `token`, and `K` itself for those such as `status` and `resize`. The first four lack the labels
    /// of their `K`, so [`labels`](Self::labels) is refused for them.
    pub fn validate_subresource<B, Fut>(
        name: impl Into<String>,
        subresource: impl Into<String>,
        check: impl Fn(Review<B>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        B: Resource + DeserializeOwned,
        Fut: Future<Output = Result<Verdict, Failure>> + Send + 'static,
    {
        Self { subresource: Some(Subresource::new::<B>(subresource.into())), ..Self::new(name.into(), check) }
    }

    /// As [`validate_subresource`](Self::validate_subresource), and it may also answer with [`Review::edit`].
    pub fn mutate_subresource<B, Fut>(
        name: impl Into<String>,
        subresource: impl Into<String>,
        change: impl Fn(Review<B>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        B: Resource + DeserializeOwned,
        Fut: Future<Output = Result<Verdict, Failure>> + Send + 'static,
    {
        Self { mutating: true, ..Self::validate_subresource(name, subresource, change) }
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

    /// Only requests for which the CEL `expression` holds, such as `request.userInfo.username != 'backup'`. It can
    /// read `object`, `oldObject`, `request` and `authorizer`. Several calls, up to 64, must all hold.
    ///
    /// The API server evaluates it, so a request that it leaves out passes even while the webhook is down. An expression
    /// that fails counts as a failed call. `name` is shown in that error, and has the form of a label's key.
    pub fn match_condition(mut self, name: impl Into<String>, expression: impl Into<String>) -> Self {
        self.conditions.push((name.into(), expression.into()));
        self
    }

    /// Has a mutating webhook asked once more if a later one changes the object. The handler then meets its own edit,
    /// and must not make it twice.
    pub fn reinvoke_if_needed(mut self) -> Self {
        self.reinvoke = true;
        self
    }

    pub(crate) fn declare(self) -> Result<AnyAdmission> {
        let context = format!("in the webhook {:?}", self.name);
        let checked = || {
            let admission = AnyAdmission {
                name: self.name,
                mutating: self.mutating,
                kind: Kind::resolve::<K>(self.kind.as_ref())?,
                subresource: self.subresource.as_ref().map(|subresource| subresource.name.clone()),
                operations: self.operations,
                labels: self.labels.into_selector()?,
                namespace_labels: self.namespace_labels.into_selector()?,
                conditions: self.conditions,
                reinvoke: self.reinvoke,
                fail_open: self.fail_open,
                timeout: self.timeout,
                handler: self.handler,
            };
            admission.check().map_err(Error::misuse)?;
            admission.check_conditions().map_err(Error::misuse)?;
            if let Some(subresource) = self.subresource {
                subresource.check(&admission.kind, &admission.operations, &admission.labels).map_err(Error::misuse)?;
            }
            Ok(admission)
        };
        checked().map_err(|error: Error| error.during(context))
    }
}

opaque_debug!(Admission);

/// An [`Admission`], checked and without its type.
pub(crate) struct AnyAdmission {
    pub(super) name: String,
    pub(super) mutating: bool,
    pub(super) kind: Kind,
    pub(super) subresource: Option<String>,
    pub(super) operations: Vec<Operation>,
    pub(super) labels: Selector,
    pub(super) namespace_labels: Selector,
    /// Each name, with its CEL.
    pub(super) conditions: Vec<(String, String)>,
    pub(super) reinvoke: bool,
    pub(super) fail_open: bool,
    pub(super) timeout: Duration,
    handler: Handler,
}

impl AnyAdmission {
    fn check(&self) -> Result<(), &'static str> {
        let mut required = self.labels.requirements().chain(self.namespace_labels.requirements());
        if !is_dns_label(&self.name) {
            Err("its name must be at most 63 of a-z, 0-9 and '-'")
        } else if self.operations.is_empty() {
            Err("`.operations(..)` names none; leave it out to mean create and update")
        } else if !(Duration::from_secs(1)..=Duration::from_secs(30)).contains(&self.timeout) {
            Err("the API server allows a timeout of 1 to 30 s")
        } else if required.any(|required| matches!(required.test, Test::Above(_) | Test::Below(_))) {
            Err("its selectors cannot use < or >; check that in the handler")
        } else if self.reinvoke && !self.mutating {
            Err("a validating webhook is asked once, after every edit; leave out `.reinvoke_if_needed()`")
        } else {
            Ok(())
        }
    }

    /// Only the API server can compile their CEL.
    fn check_conditions(&self) -> Result<(), String> {
        if self.conditions.len() > MOST_CONDITIONS {
            return Err(format!("the API server allows {MOST_CONDITIONS} match conditions; join some with &&"));
        }
        for (at, (name, expression)) in self.conditions.iter().enumerate() {
            let fault = if !is_qualified_name(name) {
                "has a name that the API server refuses; write it as a label's key, such as \"not-backup\""
            } else if self.conditions[..at].iter().any(|(earlier, _)| earlier == name) {
                "is declared twice; rename one"
            } else if expression.trim().is_empty() {
                "is empty; give it a CEL expression, or leave it out"
            } else {
                continue;
            };
            return Err(format!("the match condition {name:?} {fault}"));
        }
        Ok(())
    }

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
