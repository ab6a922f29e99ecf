//! What differs between builds of jemalloc: the size classes, and the bit fields of an extent's record.
//!
//! The first word of a record packs the extent's arena, state, size class and number of free regions. That word is
//! called `bits` here, as in jemalloc's source.

/// The field of `bits` that has the extent's arena. It is all ones if the extent has no arena.
pub const ARENA_BITS: u64 = 0xfff;
/// The width of the size class in `bits`. The number of free regions follows it.
const CLASS_WIDTH: u32 = 8;
/// Since 5.3, the flag in `bits` of an extent that comes from the huge page allocator.
const FROM_HUGE_PAGE: u64 = 1 << 14;
const CLASSES_PER_DOUBLING: u32 = 4;
const SMALLEST_CLASS_BYTES: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// 5.1 and 5.2.
    Before5_3,
    /// 5.3 and 5.4.
    Since5_3,
}

/// What is to become of an extent's pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExtentState {
    /// The pages are in use, or on their way to another state.
    Active,
    /// The pages are free, and wait to be given back: jemalloc's dirty and muzzy pages.
    Decaying,
    /// The pages have been given back, or were never used.
    Retained,
}

/// What a census must know of a build of jemalloc to read its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BuildLayout {
    pub release: Release,
    /// The distance between the smallest classes. Redis's own copy has 8, and all others 16.
    pub quantum: u64,
}

impl BuildLayout {
    /// Recognizes a build by the `bits` of a record that describes no block. The class in such a record is the number
    /// of classes. That number tells the quantum, and its position in `bits` tells the release.
    pub fn of_classless_record(bits: u64) -> Option<Self> {
        let with_either_quantum = |release| [16, 8].map(|quantum| Self { release, quantum });
        let mut all = [Release::Since5_3, Release::Before5_3].into_iter().flat_map(with_either_quantum);
        all.find(|layout| layout.class(bits) == layout.class_count())
    }

    pub fn class_count(self) -> u32 {
        if self.quantum == 8 { 235 } else { 232 }
    }

    /// The size of a class's blocks, or `None` for the class that stands for no block.
    pub fn class_bytes(self, class: u32) -> Option<u64> {
        if class >= self.class_count() {
            return None;
        }
        // If the quantum is 16, there is one tiny class below it.
        let tiny_classes = u32::from(self.quantum > SMALLEST_CLASS_BYTES);
        let Some(index) = class.checked_sub(tiny_classes) else { return Some(SMALLEST_CLASS_BYTES) };
        // The first group of classes is a quantum apart. Each later group divides one doubling evenly.
        let group = index / CLASSES_PER_DOUBLING;
        let step = u64::from(index % CLASSES_PER_DOUBLING + 1);
        if group == 0 {
            return Some(step * self.quantum);
        }
        let spacing = self.quantum << (group - 1);
        Some((u64::from(CLASSES_PER_DOUBLING) + step) * spacing)
    }

    /// How many classes are smaller than `bytes`.
    pub fn classes_below(self, bytes: u64) -> u32 {
        (0..self.class_count()).take_while(|&class| self.class_bytes(class) < Some(bytes)).count() as u32
    }

    /// The position of the size class in `bits`.
    pub fn class_shift(self) -> u32 {
        match self.release {
            Release::Before5_3 => 18,
            Release::Since5_3 => 20,
        }
    }

    pub fn class(self, bits: u64) -> u32 {
        (bits >> self.class_shift()) as u32 & ((1 << CLASS_WIDTH) - 1)
    }

    /// Whether a slab's record says that it has `count` free regions.
    pub fn has_free_regions(self, bits: u64, page_bytes: u64, count: u64) -> bool {
        // The field is just wide enough to count the regions of the smallest class that fit in a page.
        let mask = 2 * page_bytes / SMALLEST_CLASS_BYTES - 1;
        let field = bits >> (self.class_shift() + CLASS_WIDTH);
        field & mask == count & mask
    }

    pub fn state(self, bits: u64) -> ExtentState {
        let state = match self.release {
            Release::Before5_3 => (bits >> 16) & 0b11,
            Release::Since5_3 => (bits >> 17) & 0b111,
        };
        match state {
            0 => ExtentState::Active,
            1 | 2 => ExtentState::Decaying,
            _ => ExtentState::Retained,
        }
    }

    /// Whether the extent is part of a huge page that the `hpa` option has set aside.
    pub fn is_in_huge_page(self, bits: u64) -> bool {
        self.release == Release::Since5_3 && bits & FROM_HUGE_PAGE != 0
    }
}
