//! The properties by which the blocks of one stack can be put into different buckets.

/// The property by which a replay tells the blocks of one stack apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Split {
    #[default]
    None,
    Type,
    Thread,
    Process,
    Size,
    Lifetime,
    /// By thread and type at once, with each process's own peak.
    Detailed,
}

impl Split {
    /// Whether two blocks with the same stack and origin may get different facets when they begin.
    pub(in crate::profile) fn depends_on_size(self) -> bool {
        matches!(self, Self::Type | Self::Size | Self::Detailed)
    }
}

/// The value that a block has for the property of a [`Split`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Facet {
    None,
    /// The number that [`crate::profile::Typer`] gave.
    Type(Option<u32>),
    Thread {
        image: u32,
        tid: u32,
    },
    /// An index into [`crate::profile::Profile::images`].
    Process(u32),
    /// The size, rounded up to a power of two, has this exponent.
    Size(u32),
    /// The block was freed within a tick, and before the next allocation. Only a recording of every allocation can tell.
    Momentary,
    /// The lifetime in ticks, rounded up to a power of ten, has this exponent.
    Lifetime(u32),
    NeverFreed,
    Detailed {
        image: u32,
        tid: u32,
        block_type: Option<u32>,
    },
    /// Blocks that a census found and that resemble no sample, by an index into [`super::Ledger::shapes`].
    Unsampled(u32),
}

impl Facet {
    /// The facet of a block that has not been freed yet. `block_type` is called only if the split needs it.
    #[inline(always)]
    pub(in crate::profile) fn of_new_block(
        split: Split,
        image: u32,
        tid: u32,
        size: u64,
        block_type: impl FnOnce() -> Option<u32>,
    ) -> Self {
        match split {
            Split::None => Self::None,
            Split::Type => Self::Type(block_type()),
            Split::Thread => Self::Thread { image, tid },
            Split::Detailed => Self::Detailed { image, tid, block_type: block_type() },
            Split::Process => Self::Process(image),
            Split::Size => Self::of_size(size),
            Split::Lifetime => Self::NeverFreed,
        }
    }

    fn of_size(size: u64) -> Self {
        Self::Size(size.clamp(8, 1 << 63).next_power_of_two().ilog2())
    }

    /// The index of the image that the blocks belong to, if they are also counted at that image's own peak.
    #[inline(always)]
    pub(super) fn process_with_own_peak(self) -> Option<u32> {
        match self {
            Self::Process(image) | Self::Detailed { image, .. } => Some(image),
            _ => None,
        }
    }
}
