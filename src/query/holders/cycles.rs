//! Names the fields by which a ring of lost blocks holds itself.

use super::offsets::{self, Naming, PointerGroup};
use super::tree::RowLabel;
use crate::format::{Cycle, Offsets};
use crate::profile::Stacks;
use crate::query::Names;
use crate::symbols::fields::Contents;

/// For each block of a cycle, finds its type and the name of its pointer to the next block.
///
/// A pointer's type tells that of the next block, so one block with a stack or a vtable names them all. The cycle is
/// walked twice, so that this reaches the blocks before that one too.
pub fn explain(names: &mut Names, stacks: &Stacks, Cycle(steps): &Cycle) -> Vec<(Option<Contents>, Naming)> {
    let mut explained = Vec::new();
    let mut expected = None;
    for (index, step) in steps.iter().enumerate().cycle().take(2 * steps.len()) {
        let stack = step.stack.map(|stack| (stack, step.shape.largest));
        let contents = offsets::contents(names, stacks, step.shape, expected, stack);
        let next = steps[(index + 1) % steps.len()];
        let pointers = PointerGroup { offsets: Offsets::single(step.offset), depth: 0, shape: next.shape };
        let naming = offsets::in_block(names, contents, pointers);
        expected = naming.target;
        explained.push((contents, naming));
    }
    explained.split_off(steps.len())
}

/// A cycle's steps, each as `Type.field` or `+OFFSET`. The private fields of a library's containers are left out.
pub fn steps(names: &mut Names, stacks: &Stacks, cycle: &Cycle) -> Vec<String> {
    let mut labels = Vec::new();
    for (_, naming) in explain(names, stacks, cycle) {
        let fields = naming.fields.into_iter().filter(|field| !field.is_library);
        labels.extend(
            fields.map(|field| RowLabel::Field { owner: field.owner.into(), field: field.name.into() }),
        );
        labels.extend(naming.offset.map(|offset| RowLabel::Offset(offset, None)));
    }
    labels.dedup();
    labels.iter().map(RowLabel::to_string).collect()
}
