//! A page in mimalloc's sense: an area of blocks of one size, with three lists of those that are free.

use std::ops::Range;

use crate::address::{Address, AddressRange};
use crate::image::Image;

/// Pages are made of slices of this size.
pub const SLICE_BYTES: u64 = 64 << 10;
/// The smallest block has room for a link.
pub const MIN_BLOCK_BYTES: u64 = 8;
/// A page with blocks up to this size is read whole. Larger blocks lie so far apart that each link is read by itself.
const LARGEST_READ_BLOCK: u64 = 4096;
/// The low bits of the list of other threads' frees are flags.
const FLAG_BITS: u64 = 3;
/// About this many pages are tried, to decide which layout a copy has.
const SAMPLE_PAGES: usize = 256;

/// The first bytes of a page's record.
pub struct RecordBytes<'a>(pub &'a [u8]);

impl RecordBytes<'_> {
    /// Reads an unsigned field that is `bytes` wide.
    pub fn number(&self, offset: usize, bytes: usize) -> u64 {
        let mut word = [0; 8];
        word[..bytes].copy_from_slice(&self.0[offset..offset + bytes]);
        u64::from_le_bytes(word)
    }

    pub fn pointer(&self, offset: usize) -> Address {
        Address(self.number(offset, size_of::<u64>()))
    }
}

/// What a page's record says, in a form that is the same for all releases.
#[derive(Clone, Debug)]
pub struct Page {
    /// The addresses of the record.
    pub record: Range<Address>,
    /// The addresses of the page's slices.
    pub range: Range<Address>,
    pub first_block: Address,
    pub block_bytes: u64,
    /// How many blocks the page has room for.
    pub reserved: u64,
    /// How many blocks have been carved out of that room so far.
    pub capacity: u64,
    /// How many of the carved blocks are on neither of `own_lists`.
    pub used: u64,
    /// The heads of the owning thread's two lists, `free` and `local_free`.
    pub own_lists: [Address; 2],
    /// The head of the list of blocks that other threads have freed, and that the owner has yet to collect.
    pub others_list: Address,
}

/// What a page's lists say of one block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockState {
    InUse,
    Free,
    /// Another thread has freed the block, and the owner has yet to collect it.
    Uncollected,
}

/// How well a page's lists agree with its counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agreement {
    Full,
    /// They disagree in a way that is normal for a moment while a thread changes the page.
    Transient,
    Broken,
}

impl Page {
    /// The number of the block that begins at an address.
    pub fn index_of(&self, block: Address) -> Option<usize> {
        let offset = block - self.first_block;
        let index = offset.checked_div(self.block_bytes)?;
        let is_block = index < self.reserved && offset.is_multiple_of(self.block_bytes);
        if is_block { Some(index as usize) } else { None }
    }

    /// The head of each list, with the state of the blocks on it.
    fn heads(&self) -> [(Address, BlockState); 3] {
        let [free, freed_lately] = self.own_lists;
        let others = Address(self.others_list.0 & !FLAG_BITS);
        [(free, BlockState::Free), (freed_lately, BlockState::Free), (others, BlockState::Uncollected)]
    }

    /// Whether the page's counts are consistent, and its blocks lie within its slices.
    pub fn is_plausible(&self) -> bool {
        let blocks = self.first_block.span(self.reserved.saturating_mul(self.block_bytes));
        self.block_bytes >= MIN_BLOCK_BYTES
            && self.used <= self.capacity
            && self.capacity <= self.reserved
            && !blocks.is_empty()
            && blocks.overlap(&self.range) == blocks
    }

    /// Whether the page is plausible, and the first two links of each list point to its blocks. The second link fails
    /// in a secure or a debug build of mimalloc, which encodes the links.
    fn fits(&self, image: &Image) -> bool {
        let is_link = |link: Address| link.is_null() || self.index_of(link).is_some();
        let begins_well =
            |head: Address| head.is_null() || (is_link(head) && image.pointer(head).is_some_and(is_link));
        self.is_plausible() && self.heads().into_iter().all(|(head, _)| begins_well(head))
    }

    /// Follows the lists, and fills `states` with the state of each carved block. `area` is scratch space.
    pub fn follow_lists(&self, image: &Image, states: &mut Vec<BlockState>, area: &mut Vec<u8>) -> Agreement {
        states.clear();
        states.resize(self.reserved as usize, BlockState::InUse);
        area.clear();
        let has_lists = self.heads().iter().any(|(head, _)| !head.is_null());
        if has_lists && self.block_bytes <= LARGEST_READ_BLOCK {
            area.resize((self.capacity * self.block_bytes) as usize, 0);
            if image.read(self.first_block, area).is_none() {
                area.clear();
            }
        }
        let link_in = |block: Address| {
            let offset = (block - self.first_block) as usize;
            match area.get(offset..).and_then(<[u8]>::first_chunk) {
                Some(word) => Some(Address(u64::from_le_bytes(*word))),
                None => image.pointer(block),
            }
        };
        let mut agreement = Agreement::Full;
        for (mut block, list_state) in self.heads() {
            while !block.is_null() {
                let Some(index) = self.index_of(block) else { return Agreement::Broken };
                let Some(next) = link_in(block) else { return Agreement::Broken };
                // A block is on two lists while one list is being joined to another.
                if states[index] != BlockState::InUse {
                    agreement = Agreement::Transient;
                    break;
                }
                states[index] = list_state;
                block = next;
            }
        }
        states.truncate(self.capacity as usize);
        // The count may be off by one. A block leaves its list before it is counted, and a fork at that moment leaves
        // the child's page like that for good.
        let not_free = states.iter().filter(|&&state| state != BlockState::Free).count() as u64;
        if not_free.abs_diff(self.used) > 1 { Agreement::Transient } else { agreement }
    }
}

/// Picks the layout under which the most pages fit. A layout under which too many pages do not fit is ruled out.
///
/// `sample` reads about the given number of pages under a layout. It gives `None` for a page that makes no sense.
pub fn elect<Layout: Copy>(
    image: &Image,
    layouts: &[Layout],
    sample: impl Fn(Layout, usize) -> Vec<Option<Page>>,
) -> Option<Layout> {
    let mut best: Option<(Layout, usize)> = None;
    for &layout in layouts {
        let pages = sample(layout, SAMPLE_PAGES);
        let fitting = pages.iter().flatten().filter(|page| page.fits(image)).count();
        // A tenth of the pages may misfit. Any thread may be half way through setting a page up, so with many threads
        // up to a third may.
        let being_set_up = image.threads.len().min(pages.len() / 3);
        let allowed_misfits = (pages.len() / 10).max(being_set_up);
        if pages.len() - fitting <= allowed_misfits && best.is_none_or(|(_, most)| fitting > most) {
            best = Some((layout, fitting));
        }
    }
    best.map(|(layout, _)| layout)
}
