//! What each part of the resident memory is called.

use super::size;
use crate::format::{Allocator, AllocatorUse, Residence};
use crate::query::resident::allocator_name;
use crate::units::format_count;
use crate::views::wording;

/// An allocator gets only one line if its free memory and overhead are less than the whole divided by this.
const MINOR: u64 = 50;

/// Each part's bytes and description, in no order.
pub fn all(sum: &Residence) -> Vec<(u64, String)> {
    let threads = wording::counted(sum.threads.into(), "thread", "threads");
    let stacks = match sum.unjoined.iter().map(|site| f64::from(site.threads)).sum() {
        0.0 => format!("stacks, with {threads} running"),
        ended => format!("stacks, with {threads} running and {} never joined", format_count(ended)),
    };
    let mappings = match sum.allocators.iter().find(|copy| copy.returnable.is_none()) {
        Some(uncounted) => {
            format!("other anonymous mappings, which {} may have made too", allocator_name(sum, uncounted))
        }
        None => "anonymous mappings, of no allocator that memrec knows".into(),
    };
    let mut parts = vec![
        (sum.blocks(), "the program's blocks".into()),
        (sum.stacks, stacks),
        (sum.mappings, mappings),
        (sum.globals, "globals".into()),
        (sum.files, "code and mapped files, which the kernel can drop".into()),
        (sum.memrec, "memrec's own".into()),
        (sum.other, "other".into()),
    ];
    for copy in &sum.allocators {
        let name = allocator_name(sum, copy);
        parts.push((copy.unsplit, format!("the memory of {name}, in use or free")));
        let beside_blocks = copy.overhead().saturating_add(copy.free());
        if sum.allocators.len() > 1 && beside_blocks < sum.total() / MINOR {
            parts.push((beside_blocks, format!("free memory and overhead of {name}")));
        } else {
            parts.extend(of_allocator(copy, &name));
        }
    }
    parts
}

/// The parts of one allocator's memory beside the program's blocks, in that allocator's own terms.
fn of_allocator(copy: &AllocatorUse, name: &str) -> Vec<(u64, String)> {
    let Some(returnable) = copy.returnable else {
        return vec![
            (copy.overhead(), format!("rounding by {name}")),
            (copy.free(), format!("freed or never used, but kept by {name}")),
        ];
    };
    let (stranded, cached) = match copy.allocator {
        Some(Allocator::Jemalloc) => (
            format!("free regions in the slabs of {name}, between blocks in use"),
            format!("free blocks in the thread caches of {name}"),
        ),
        Some(Allocator::Mimalloc) => (
            format!("free blocks in the pages of {name}, between blocks in use"),
            format!("freed by other threads, and not yet collected by {name}"),
        ),
        _ => {
            let arenas = wording::counted(copy.arenas.len() as f64, "arena", "arenas");
            let free = format!(
                "freed, but kept by malloc in {arenas}; malloc_trim would return {}",
                size(returnable)
            );
            return vec![(copy.overhead(), "malloc's headers and rounding".into()), (copy.free(), free)];
        }
    };
    vec![
        (copy.stranded, stranded),
        (copy.cached, cached),
        (returnable, format!("dirty pages: freed, but not yet purged by {name}")),
        (copy.reserve, format!("set aside by {name}, and resident though unused")),
        (copy.rounding, format!("rounding by {name}")),
        (copy.metadata, format!("the metadata of {name}")),
    ]
}
