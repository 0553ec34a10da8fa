//! The requests of a list, as the core's pager asks for them.

use super::{
    buffer::LARGEST_OBJECT,
    framing::{Item, Items},
    request::Request,
    transport::Transport,
};
use crate::{
    env,
    model::{Freshness, Result, Version},
};
use evenkeel_core::{
    object::Encoding,
    reflector::{Ask, FIRST_PAGE, Page, Pager, Pages, list_rest},
};

/// Hands each item of a list to `each`, page by page, and returns the list's version.
///
/// After an error the items are only a part of the list, and must be thrown away.
pub(crate) async fn list(
    transport: &Transport,
    request: &Request,
    freshness: &Freshness,
    mut each: impl FnMut(&[u8], Encoding) -> Result<()> + Send,
) -> Result<Version> {
    let each = |(): &mut (), item: Item<'_>| each(item.bytes, item.encoding);
    let mut listing = Listing { transport, request, freshness, each, collected: () };
    let first = listing.page(Ask::First).await?;
    list_rest(&mut listing, first).await
}

/// Collects a list in the way that `pager` finds quickest, and returns it with its version.
pub(crate) async fn collect<T: Default + Send>(
    transport: &Transport,
    request: &Request,
    freshness: &Freshness,
    pager: &mut Pager,
    each: impl FnMut(&mut T, Item<'_>) -> Result<()> + Send,
) -> Result<(T, Version)> {
    let mut listing = Listing { transport, request, freshness, each, collected: T::default() };
    let version = pager.list(&mut listing).await?;
    Ok((listing.collected, version))
}

/// The version of the resource now, for the price of one object.
pub(crate) async fn latest_version(transport: &Transport, request: Request) -> Result<Version> {
    Ok(page(transport, &request.param("limit", 1), |_| Ok(())).await?.version)
}

struct Listing<'a, T, F> {
    transport: &'a Transport,
    request: &'a Request,
    freshness: &'a Freshness,
    each: F,
    collected: T,
}

impl<T: Default + Send, F: FnMut(&mut T, Item<'_>) -> Result<()> + Send> Pages for Listing<'_, T, F> {
    async fn page(&mut self, ask: Ask) -> Result<Page> {
        let request = self.request.clone();
        let request = match &ask {
            Ask::First => request.list_freshness(self.freshness).param("limit", FIRST_PAGE),
            Ask::Next { limit, token } => request.param("limit", limit).param("continue", token),
            // At this freshness the server's cache ignores the limit, and etcd obeys it.
            Ask::Whole => request.list_freshness(&Freshness::Any).param("limit", FIRST_PAGE),
        };
        if !matches!(ask, Ask::Next { .. }) {
            self.collected = T::default();
        }
        page(self.transport, &request, |item| (self.each)(&mut self.collected, item)).await
    }

    async fn cached_version(&mut self) -> Result<Version> {
        // Any version will do, but only one above 0 lets the limit count.
        let request = self.request.clone().list_freshness(&Freshness::AtLeast(Version::numbered(1)));
        latest_version(self.transport, request).await
    }

    async fn release(&mut self) -> Result<Vec<u8>> {
        self.transport.open(&Request::release()).await?.collect(LARGEST_OBJECT).await
    }
}

async fn page(transport: &Transport, request: &Request, mut each: impl FnMut(Item<'_>) -> Result<()>) -> Result<Page> {
    let asked = env::now();
    let mut stream = transport.open(request).await?;
    let (answered, mut list) = (env::now(), Items::new(stream.encoding));
    let read = async {
        let (mut items, mut bytes) = (0, 0);
        while !list.has_ended() {
            match stream.chunk().await? {
                Some(chunk) => list.push(&chunk)?,
                None => list.end(),
            }
            while let Some(item) = list.next()? {
                (items, bytes) = (items + 1, bytes + item.bytes.len());
                each(item)?;
            }
            // A fast server must not keep this thread from its other tasks.
            tokio::task::coop::consume_budget().await;
        }
        let (metadata, now) = (list.finish()?, env::now());
        Result::<Page>::Ok(Page {
            version: Version::parse(&metadata.version),
            token: metadata.token,
            remaining: metadata.remaining.and_then(|count| count.try_into().ok()),
            items,
            bytes,
            took: now - asked,
            flowed: now - answered,
            metadata_only: request.asks_for_metadata(),
        })
    };
    read.await.map_err(|error| error.during(request))
}
