//! Types for the blocks that no stack can name, from what scans found of blocks with the same stack.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use crate::format::{Shape, StackId};
use crate::profile::Stacks;
use crate::symbols::BlockType;

/// A stack's blocks of some size are given a type only if it has this share of their bytes in the scans.
const CLEAR_MAJORITY: f64 = 0.9;
/// A block that was not recorded counts at its usable size, which is up to this much larger.
const SLACK_BYTES: u64 = 24;

/// Some blocks of one stack whose type a scan has found.
struct TypedBlocks {
    sizes: RangeInclusive<u64>,
    bytes: u64,
    found: BlockType,
}

#[derive(Default)]
pub struct TypesFromScans {
    by_stack: FxHashMap<StackId, Vec<TypedBlocks>>,
    /// The types of blocks that have no stack. A shape has none unless all of its blocks agree.
    by_shape: FxHashMap<Shape, Option<BlockType>>,
}

impl TypesFromScans {
    pub fn is_empty(&self) -> bool {
        self.by_stack.is_empty() && self.by_shape.values().all(Option::is_none)
    }

    pub fn add_shape(&mut self, shape: Shape, found: Option<BlockType>) {
        let known = self.by_shape.entry(shape).or_insert_with(|| found.clone());
        let agrees = matches!((&*known, &found), (Some(known), Some(found)) if known.name == found.name);
        if !agrees {
            *known = None;
        }
    }

    pub fn add(
        &mut self,
        stacks: &Stacks,
        stack: StackId,
        shape: Shape,
        bytes: u64,
        found: Option<BlockType>,
    ) {
        let Some(found) = found else { return };
        // The stack that makes an array makes it at other lengths too, as it grows. But a stack that is only a marker
        // has the blocks of many sites.
        let fits_any_size = found.is_array() && stacks.depth(stack) > 1;
        let sizes = if fits_any_size {
            0..=u64::MAX
        } else {
            shape.smallest.saturating_sub(SLACK_BYTES)..=shape.largest
        };
        self.by_stack.entry(stack).or_default().push(TypedBlocks { sizes, bytes, found });
    }

    /// The type of a stack's blocks of some size, unless the scans found several.
    pub fn get(&self, stack: StackId, size: u64) -> Option<BlockType> {
        let sightings =
            || self.by_stack.get(&stack).into_iter().flatten().filter(|seen| seen.sizes.contains(&size));
        let likeliest = &sightings().max_by_key(|seen| seen.bytes)?.found;
        let agreeing: f64 =
            sightings().filter(|seen| seen.found.name == likeliest.name).map(|seen| seen.bytes as f64).sum();
        let all: f64 = sightings().map(|seen| seen.bytes as f64).sum();
        (agreeing >= CLEAR_MAJORITY * all).then(|| likeliest.clone())
    }

    /// The type of blocks that have no stack.
    pub fn of_shape(&self, shape: Shape) -> Option<BlockType> {
        self.by_shape.get(&shape)?.clone()
    }
}
