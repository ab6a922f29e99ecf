//! The census of mimalloc 2 and 3. The two find their pages in different ways, but keep the same lists in each page.
//!
//! The layout of a page's record changes between minor releases. So each known layout is tried on a sample of a copy's
//! pages, and the one under which most of them add up is *elected*. A secure or a debug build encodes its lists, fits
//! no layout, and is left uncounted.

mod count;
mod page;
mod page_map;
mod segments;
#[cfg(test)]
mod tests;

use self::page_map::PageMap;
use super::Census;
use super::in_flight::InFlight;
use crate::image::Image;

/// Returns one census for each copy of mimalloc in the image.
pub fn take(image: &Image) -> Vec<Census> {
    let with_segments = segments::SegmentsByCopy::find(image);
    let page_maps = PageMap::find_all(image);
    if with_segments.is_empty() && page_maps.is_empty() {
        return Vec::new();
    }
    // No thread waits for a lock with a page half changed.
    let in_flight = InFlight::of(image, |_| false, &[]);
    let mut censuses = with_segments.take(image, &in_flight);
    censuses.extend(page_maps.iter().map(|map| map.take(image, &in_flight)));
    censuses
}
