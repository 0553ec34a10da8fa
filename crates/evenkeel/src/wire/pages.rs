//! Listing page by page.

use super::{
    framing::{Items, ListMetadata},
    request::Request,
    transport::Transport,
};
use crate::{
    env,
    model::{Freshness, Result, Version},
};
use evenkeel_core::{
    object::Encoding,
    reflector::{FIRST_PAGE, Page, next_page_limit},
};

/// Hands each item of a list to `each`, and returns the list's version.
///
/// After an error the items are only a part of the list, and must be thrown away.
pub(crate) async fn list(
    transport: &Transport,
    request: &Request,
    freshness: &Freshness,
    mut each: impl FnMut(&[u8], Encoding) -> Result<()>,
) -> Result<Version> {
    let mut next = request.clone().list_freshness(freshness).param("limit", FIRST_PAGE);
    loop {
        let (mut items, mut bytes, asked) = (0, 0, env::now());
        let metadata = page(transport, &next, |item, encoding| {
            (items, bytes) = (items + 1, bytes + item.len());
            each(item, encoding)
        })
        .await?;
        if metadata.token.is_empty() {
            return Ok(Version::parse(&metadata.version));
        }
        let page = Page { items, bytes, took: env::now() - asked, metadata_only: request.asks_for_metadata() };
        next = request.clone().param("limit", next_page_limit(&page)).param("continue", &metadata.token);
    }
}

/// The version of the resource now, for the price of one object.
pub(crate) async fn latest_version(transport: &Transport, request: Request) -> Result<Version> {
    Ok(Version::parse(&page(transport, &request.param("limit", 1), |_, _| Ok(())).await?.version))
}

async fn page(
    transport: &Transport,
    request: &Request,
    mut each: impl FnMut(&[u8], Encoding) -> Result<()>,
) -> Result<ListMetadata> {
    let mut stream = transport.open(request).await?;
    let mut items = Items::new(stream.encoding);
    let read = async {
        while let Some(chunk) = stream.chunk().await? {
            items.push(&chunk)?;
            while let Some(item) = items.next()? {
                each(item, stream.encoding)?;
            }
            // A fast server must not keep this thread from its other tasks.
            tokio::task::coop::consume_budget().await;
        }
        items.finish()
    };
    read.await.map_err(|error| error.during(request))
}
