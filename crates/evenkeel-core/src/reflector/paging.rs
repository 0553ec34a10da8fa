//! The requests that make up one list.
//!
//! A server answers a first page from its own cache, but a later one only from a snapshot of that. Before 1.34 it has
//! none. Since then it makes one at each change and drops all that are older than etcd's last compaction, which leaves
//! a quiet kind with none. It then reads and decodes each later page from etcd, which takes several times as long.
//!
//! So where it is safe, a long list is asked for again in one piece, from the server's cache. That counts only if it is
//! at least as new as the first page, and so it is as fresh as was asked.

use crate::model::{Result, Version};
use serde::Deserialize;
use std::time::Duration;

/// Nothing is known of the objects' size before the first page.
pub const FIRST_PAGE: usize = 500;
/// Later pages aim at this many bytes: few round trips, and no great strain on a server that builds a page in memory.
const PAGE_BYTES: usize = 32 << 20;
const LARGEST_PAGE: usize = 10_000;
/// The server cuts a list off after 60 s, so on a slow link a page aims at this long instead.
const PAGE_TIME: Duration = Duration::from_secs(10);
/// A list is taken in one piece if that should last no longer.
const WHOLE_TIME: Duration = Duration::from_secs(20);
/// Under a selector, the server does not say how many objects remain.
const UNKNOWN_REMAINDER: usize = 20_000;
/// From this release on, a server encodes a list item by item. An older one builds the whole response in memory.
const STREAMS_LISTS: (u32, u32) = (1, 33);

/// One request for objects. All but `Next` begin the list anew.
#[derive(Debug, PartialEq)]
pub enum Ask {
    /// [`FIRST_PAGE`] objects, as fresh as the list is to be.
    First,
    Next {
        limit: usize,
        token: String,
    },
    /// All that the server's cache holds. Of a kind that it does not cache, the server gives a first page instead.
    Whole,
}

/// A page that has arrived.
pub struct Page {
    pub version: Version,
    /// Empty on the last page.
    pub token: String,
    pub remaining: Option<usize>,
    pub items: usize,
    pub bytes: usize,
    /// From the request to the last byte.
    pub took: Duration,
    /// From the first byte to the last.
    pub flowed: Duration,
    pub metadata_only: bool,
}

/// The server of one list, and whoever collects its items. It decides nothing.
pub trait Pages {
    fn page(&mut self, ask: Ask) -> impl Future<Output = Result<Page>> + Send;

    /// How far the server's cache has got.
    fn cached_version(&mut self) -> impl Future<Output = Result<Version>> + Send;

    /// What the server answers at `/version`.
    fn release(&mut self) -> impl Future<Output = Result<Vec<u8>>> + Send;
}

/// Makes the lists of one feed.
#[derive(Default)]
pub struct Pager {
    /// Set from a request for the whole until a list has ended well. So what was cut off is tried again in pages.
    keeps_to_pages: bool,
}

impl Pager {
    /// Returns the list's version. After an error the items are only a part of the list, and must be thrown away.
    pub async fn list(&mut self, pages: &mut impl Pages) -> Result<Version> {
        let mut page = pages.page(Ask::First).await?;
        if !self.keeps_to_pages && is_better_whole(&page) && can_give_whole(pages, &page.version).await {
            self.keeps_to_pages = true;
            let whole = pages.page(Ask::Whole).await?;
            // Another server may have answered, whose cache lags.
            page = if whole.version.has_reached(&page.version) { whole } else { pages.page(Ask::First).await? };
        }
        list_rest(pages, page).await.inspect(|_| self.keeps_to_pages = false)
    }
}

/// Asks for the pages after this one, and returns the list's version.
pub async fn list_rest(pages: &mut impl Pages, mut page: Page) -> Result<Version> {
    while !page.token.is_empty() {
        page = pages.page(Ask::Next { limit: next_page_limit(&page), token: page.token }).await?;
    }
    Ok(page.version)
}

/// Whether enough remains to make up for the loss of the first page, and the link is quick enough for all of it.
fn is_better_whole(first: &Page) -> bool {
    let remaining = first.remaining.unwrap_or(UNKNOWN_REMAINDER);
    let in_pages = 1.0 + remaining as f64 / first.items as f64;
    !first.token.is_empty()
        && remaining > FIRST_PAGE
        && in_pages * first.flowed.as_secs_f64() <= WHOLE_TIME.as_secs_f64()
}

/// On an etcd that cannot report its progress, the cache of a quiet kind stays behind for good.
async fn can_give_whole(pages: &mut impl Pages, wanted: &Version) -> bool {
    pages.release().await.is_ok_and(|release| streams_lists(&release))
        && pages.cached_version().await.is_ok_and(|cached| cached.has_reached(wanted))
}

fn streams_lists(release: &[u8]) -> bool {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Release {
        major: String,
        minor: String,
        emulation_minor: Option<String>,
    }
    // Some vendors write `33+`.
    let number = |text: &str| text.trim_end_matches('+').parse().unwrap_or(0);
    serde_json::from_slice(release).is_ok_and(|Release { major, minor, emulation_minor }| {
        (number(&major), number(&emulation_minor.unwrap_or(minor))) >= STREAMS_LISTS
    })
}

fn next_page_limit(last: &Page) -> usize {
    let by_size = PAGE_BYTES / (last.bytes / last.items.max(1)).max(1);
    // A page that was slow with few items waited for the server, and smaller ones would not help.
    let by_time = (last.items as f64 * PAGE_TIME.div_duration_f64(last.took)) as usize;
    // The server loads whole objects for a page of metadata, and their size cannot be seen from here.
    let largest = if last.metadata_only { FIRST_PAGE } else { LARGEST_PAGE };
    by_size.min(by_time.max(FIRST_PAGE)).clamp(1, largest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first(items: usize, bytes: usize, seconds: f64, remaining: Option<usize>) -> Page {
        let (version, took) = (Version::numbered(7), Duration::from_secs_f64(seconds));
        Page { version, token: "more".into(), remaining, items, bytes, took, flowed: took, metadata_only: false }
    }

    #[test]
    fn a_page_is_as_large_as_its_bytes_and_the_link_allow() {
        let limit = |items, bytes, seconds| next_page_limit(&first(items, bytes, seconds, None));
        assert_eq!([limit(500, 500, 0.1), limit(500, 500 << 20, 0.1)], [10_000, 32]);
        assert_eq!([limit(500, 4 << 20, 0.1), limit(500, 4 << 20, 5.0), limit(500, 4 << 20, 50.0)], [4000, 1000, 500]);
        assert_eq!(limit(0, 0, 0.0), 500);
    }

    #[test]
    fn a_list_is_taken_whole_only_if_it_is_long_and_would_end_well_before_the_server_cuts_it() {
        let whole = |seconds, remaining| is_better_whole(&first(500, 4 << 20, seconds, remaining));
        assert!(whole(0.1, Some(501)) && whole(0.1, Some(90_000)) && whole(0.1, None) && whole(5.0, Some(1000)));
        assert!(!whole(0.1, Some(500)) && !whole(0.1, Some(110_000)) && !whole(1.0, None) && !whole(5.0, Some(2000)));
        assert!(!is_better_whole(&first(0, 0, 0.0, None)));
    }

    #[test]
    fn only_a_release_that_is_known_to_stream_its_lists_counts() {
        let streams = |rest: &str| streams_lists(format!(r#"{{"major":"1",{rest}}}"#).as_bytes());
        assert!(streams(r#""minor":"33""#) && streams(r#""minor":"100+""#));
        for rest in [r#""minor":"32+""#, r#""minor":"""#, r#""minor":"34","emulationMinor":"32""#, ""] {
            assert!(!streams(rest), "{rest}");
        }
    }
}
