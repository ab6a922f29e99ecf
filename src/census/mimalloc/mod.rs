//! The census of mimalloc 2 and 3. They find their pages in different ways, and keep the same lists in them.
//!
//! The records' layouts change between minor releases, so each copy's is elected: it is the one under which the
//! pages add up. A secure or a debug build encodes its lists, fits none, and gets no census.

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

/// One census for each copy in the image.
pub fn take(image: &Image) -> Vec<Census> {
    let with_segments = segments::Copies::find(image);
    let page_maps = PageMap::find_all(image);
    if with_segments.is_empty() && page_maps.is_empty() {
        return Vec::new();
    }
    // No thread waits for a lock with a page half changed.
    let hands = InFlight::of(image, |_| false, &[]);
    let mut censuses = with_segments.take(image, &hands);
    censuses.extend(page_maps.iter().map(|map| map.take(image, &hands)));
    censuses
}
