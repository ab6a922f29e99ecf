//! How much a replay takes on. A small file can unpack to more than any machine holds, so past these limits
//! it is refused. `docs/reading.md` states them.

use anyhow::{Result, bail};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use crate::units::{format_bytes, format_count};

pub(super) const MOST_PROCESSES: usize = 1_000_000;
pub(super) const MOST_TEXT_BYTES: usize = 256 << 20;

/// How many things of each kind a replay holds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    pub live_blocks: usize,
    /// The nodes of the tree of stacks.
    pub stack_nodes: usize,
    pub return_addresses: usize,
    pub buckets: usize,
    /// The depths of all buckets' stacks together, which is what a view of whole stacks goes through.
    pub frames: usize,
    pub deepest_stack: usize,
    pub processes: usize,
    /// The nodes and groups of the scans that are kept.
    pub scan_items: usize,
    /// The bytes of names, paths, commands and the like, including the overhead of keeping each.
    pub text_bytes: usize,
}

impl Load {
    /// Fails if any count is over its limit, or if `ulimit -v` would not leave room for them all.
    pub fn check(&self) -> Result<()> {
        const SAMPLE: &str = "record with --sample 512k";
        const PART: &str = "read fewer files at once, or record with --switch-output";
        // Each row has a count, its limit, the bytes that one item takes, what the items are, and what to do.
        let limits = [
            (self.live_blocks, 40_000_000, 40, "blocks live at once", SAMPLE),
            (self.stack_nodes, 32_000_000, 18, "distinct callers in its stacks", SAMPLE),
            (self.return_addresses, 4_000_000, 400, "distinct return addresses", PART),
            (self.buckets, 8_000_000, 200, "distinct stacks", SAMPLE),
            (self.frames, 400_000_000, 0, "frames in its distinct stacks", SAMPLE),
            (self.deepest_stack, 8192, 0, "frames in one stack", "memrec records none so deep"),
            (self.processes, MOST_PROCESSES, 600, "processes", PART),
            (self.scan_items, 10_000_000, 400, "holders in its scans", "pick fewer processes with --comm"),
            (self.text_bytes, MOST_TEXT_BYTES, 1, "bytes of names and commands", PART),
        ];
        let mut bytes = 0;
        for (count, most, bytes_each, what, advice) in limits {
            if count > most {
                let most = format_count(most as f64);
                bail!("the recording has over {most} {what}, which is more than memrec reads; {advice}");
            }
            bytes += (count * bytes_each) as u64;
        }
        let (allowed, _) = getrlimit(Resource::RLIMIT_AS)?;
        // A vector that grows reserves twice what it holds, and memrec needs some room besides.
        if bytes > allowed / 3 {
            let allowed = format_bytes(allowed as f64);
            bail!(
                "reading the recording takes more than the {allowed} that ulimit -v allows; raise that, or {SAMPLE}"
            );
        }
        Ok(())
    }
}

/// Whether memrec runs under `ulimit -v`.
pub(super) fn is_address_space_limited() -> bool {
    getrlimit(Resource::RLIMIT_AS).is_ok_and(|(allowed, _)| allowed != RLIM_INFINITY)
}

/// Has malloc map every large table on its own, so that it grows without a copy and goes back to the kernel
/// when it is freed. By default glibc raises its threshold for that once such a table is freed, and a second
/// replay then takes a third more memory.
#[allow(unsafe_code)]
pub(super) fn keep_tables_apart() {
    // SAFETY: `mallopt` takes no pointers, and only sets a threshold of malloc, under malloc's own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
    }
}

/// Roughly how many bytes of memory it takes to keep some strings.
pub(super) fn text_bytes<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
    texts.into_iter().map(|text| text.len() + 2 * size_of::<String>()).sum()
}
