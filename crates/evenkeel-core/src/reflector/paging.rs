//! How many objects a page of a list asks for.

use std::time::Duration;

/// Nothing is known of the objects' size before the first page.
pub const FIRST_PAGE: usize = 500;
/// Later pages aim at this many bytes: few round trips, and no great strain on a server that builds a page in memory.
const PAGE_BYTES: usize = 32 << 20;
const LARGEST_PAGE: usize = 10_000;
/// The server cuts a list off after 60 s, so on a slow link a page aims at this long instead.
const PAGE_TIME: Duration = Duration::from_secs(10);

/// A page that has arrived.
pub struct Page {
    pub items: usize,
    pub bytes: usize,
    pub took: Duration,
    pub metadata_only: bool,
}

pub fn next_page_limit(last: &Page) -> usize {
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

    #[test]
    fn a_page_is_as_large_as_its_bytes_and_the_link_allow() {
        let limit = |items, bytes, seconds| {
            next_page_limit(&Page { items, bytes, took: Duration::from_secs_f64(seconds), metadata_only: false })
        };
        assert_eq!([limit(500, 500, 0.1), limit(500, 500 << 20, 0.1)], [10_000, 32]);
        assert_eq!([limit(500, 4 << 20, 0.1), limit(500, 4 << 20, 5.0), limit(500, 4 << 20, 50.0)], [4000, 1000, 500]);
        assert_eq!(limit(0, 0, 0.0), 500);
    }
}
