//! The task that carries out one reflector's orders, and brings it the answers.

use super::{discovery, feed::Feed, intake::Intake};
use crate::{
    env::{self, Happening},
    model::{Error, ErrorKind, Freshness, Result, Shape, backoff::FOREVER, panic::contain_async},
    wire::{
        events::{EventType, Events},
        framing::Item,
        pages,
        request::Request,
        stream::Stream,
    },
};
use evenkeel_core::{
    reflector::{Answer, Mirror, Order, Pager, Reflector},
    store::Table,
};
use std::sync::Arc;

const END_OF_STREAMED_LIST: &[u8] = b"k8s.io/initial-events-end";

struct Driver {
    feed: Arc<Feed>,
    reflector: Reflector,
    intake: Intake,
    pager: Pager,
    /// How many there had been when the last attempt began.
    nudges: u64,
}

/// Never returns.
pub(super) async fn run(feed: Arc<Feed>) {
    let reflector = Reflector::new(feed.transport.timeout, env::random());
    let mut driver = Driver { intake: Intake::new(&feed.spec), pager: Pager::default(), nudges: 0, reflector, feed };
    loop {
        let order = driver.feed.read(|mirror| driver.reflector.next(mirror, env::now()));
        if !matches!(order, Order::Wait { .. }) {
            driver.nudges = driver.feed.read(|mirror| mirror.health.nudges);
        }
        driver.pass_on_notices();
        driver.feed.transport.telemetry.emit(Happening::FeedOrder { feed: &driver.feed.spec, order: &order });
        let answer = match contain_async(driver.carry_out(order)).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(error)) if driver.intake.take_fallback() => Answer::NeedsJson(error),
            Ok(Err(error)) => Answer::Failed(error),
            Err(panic) => Answer::Failed(Error::new(
                ErrorKind::TaskFailed,
                format!("the watch panicked: {panic}; please report this"),
            )),
        };
        driver.tell(answer);
    }
}

impl Driver {
    fn tell(&mut self, answer: Answer) {
        let now = env::now();
        self.feed.update(|mirror| self.reflector.hear(mirror, answer, now));
        self.pass_on_notices();
    }

    fn pass_on_notices(&mut self) {
        for notice in std::mem::take(&mut self.reflector.notices) {
            self.feed.transport.telemetry.emit(Happening::FeedNotice { feed: &self.feed.spec, notice: &notice });
        }
    }

    fn request(&self, verb: &str, shape: Shape) -> Request {
        let request = Request::selected(verb, &self.feed.spec);
        if self.intake.wants_protobuf() { request.accepting_protobuf(shape) } else { request.accepting_json(shape) }
    }

    fn watch_request(&self) -> Request {
        let request = self.request("watch", Shape::of_object(self.feed.spec.metadata_only));
        request.param("watch", true).param("allowWatchBookmarks", true)
    }

    /// All but a watch is boxed, or each of a thousand idle watches would keep the room for it.
    async fn carry_out(&mut self, order: Order) -> Result<Answer> {
        let (feed, serving) = (self.feed.clone(), self.reflector.serving());
        let relist_is_wanted = move |mirror: &Mirror| mirror.health.relists.wanted > serving;
        let (request, listing) = match order {
            Order::List(freshness) => return Box::pin(self.list(&freshness)).await,
            Order::CheckForRestore => {
                let request = self.request("list", Shape::MetadataList);
                return Box::pin(pages::latest_version(&feed.transport, request)).await.map(Answer::LatestVersion);
            }
            Order::CheckServed => {
                return Ok(Answer::Served(Box::pin(discovery::served(&feed.transport, &feed.spec.kind)).await));
            }
            Order::Wait { at_least, at_most } => {
                env::sleep(at_least).await;
                let nudges = self.nudges;
                let is_over = |mirror: &Mirror| relist_is_wanted(mirror) || mirror.health.nudges > nudges;
                feed.wait_until(at_most.saturating_sub(at_least), is_over).await;
                return Ok(Answer::Interrupted);
            }
            Order::Watch { from, seconds } => {
                (self.watch_request().param("resourceVersion", from).param("timeoutSeconds", seconds), None)
            }
            Order::StreamList => {
                let request = self.watch_request().param("sendInitialEvents", true);
                let request = request.param("resourceVersionMatch", "NotOlderThan").param("timeoutSeconds", 600);
                (request, Some(Table::default()))
            }
        };
        tokio::select! {
            biased;
            _ = feed.wait_until(FOREVER, relist_is_wanted) => Ok(Answer::Interrupted),
            answer = self.watch(&request, listing) => answer,
        }
    }

    async fn list(&mut self, freshness: &Freshness) -> Result<Answer> {
        let request = self.request("list", Shape::of_list(self.feed.spec.metadata_only));
        let Self { feed, intake, pager, .. } = self;
        let take = |listed: &mut Table, item: Item<'_>| intake.list(item, feed, listed);
        let (listed, version) = pages::collect(&feed.transport, &request, freshness, pager, take).await?;
        Ok(Answer::Listed(listed, version))
    }

    /// With `listing`, the events up to a mark are a list.
    async fn watch(&mut self, request: &Request, listing: Option<Table>) -> Result<Answer> {
        let stream = self.feed.transport.open(request).await?;
        self.tell(Answer::Opened);
        self.follow(stream, listing).await.map_err(|error| error.during(request))
    }

    async fn follow(&mut self, mut stream: Stream, mut listing: Option<Table>) -> Result<Answer> {
        let (encoding, mut events) = (stream.encoding, Events::new(stream.encoding));
        while let Some(chunk) = stream.chunk().await? {
            events.push(&chunk)?;
            while let Some((event, object)) = events.next()? {
                let answer = match (&mut listing, event) {
                    (None, EventType::Put) => self.intake.watched(Item::new(object, encoding), &self.feed)?,
                    (None, EventType::Deleted) => {
                        self.intake.head(object, encoding).map(|head| Answer::Deleted(head.key, head.version))?
                    }
                    (None, EventType::Bookmark) => Answer::Bookmark(self.intake.head(object, encoding)?.version),
                    (Some(listed), EventType::Put) => {
                        self.intake.list(Item::new(object, encoding), &self.feed, listed)?;
                        continue;
                    }
                    (Some(_), _) if memchr::memmem::find(object, END_OF_STREAMED_LIST).is_none() => continue,
                    (Some(_), _) => {
                        Answer::Listed(listing.take().unwrap_or_default(), self.intake.head(object, encoding)?.version)
                    }
                };
                env::note_event();
                self.tell(answer);
                if !self.reflector.is_watching() {
                    return Ok(Answer::Interrupted);
                }
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(Answer::Ended)
    }
}
