//! Names the fields by which a ring of lost blocks holds itself.

use super::tree::Label;
use super::typing::{self, Expected, Typed};
use crate::format::Cycle;
use crate::profile::Stacks;
use crate::query::Names;
use crate::symbols::fields::Pointer;

/// Types flow round the ring, so one block that has a stack or a vtable names them all.
pub fn types(names: &mut Names, stacks: &Stacks, Cycle(steps): &Cycle) -> Vec<Option<Typed>> {
    let mut typed = vec![None; steps.len()];
    let mut expected = Vec::new();
    for (index, step) in steps.iter().enumerate().cycle().take(2 * steps.len()) {
        let stack = step.stack.map(|stack| (stack, step.shape.largest));
        typed[index] = typing::infer(names, stacks, step.shape, stack, &expected);
        let pointers = pointers(names, typed[index].as_ref(), step.offset);
        let expect = |pointer: &Pointer| {
            Some(Expected { target: pointer.target.clone()?, claim: pointer.claim, into: 0 })
        };
        expected = pointers.iter().filter_map(expect).collect();
    }
    typed
}

fn pointers(names: &mut Names, typed: Option<&Typed>, offset: u32) -> std::rc::Rc<[Pointer]> {
    let mut fields = names.symbolizer.fields();
    typed.map(|typed| fields.pointers_in_block(&typed.contents, offset.into())).unwrap_or_default()
}

/// A ring's steps, as `Type.field` or `+OFFSET`. A container's private links are none.
pub fn steps(names: &mut Names, stacks: &Stacks, cycle: &Cycle) -> Vec<String> {
    let mut labels = Vec::new();
    for (step, typed) in cycle.0.iter().zip(types(names, stacks, cycle)) {
        match pointers(names, typed.as_ref(), step.offset).first() {
            None => labels.push(Label::Offset(step.offset.into(), None)),
            Some(pointer) => {
                let fields = pointer.steps.iter().filter(|step| !step.is_library);
                labels.extend(
                    fields.map(|step| Label::Field { owner: step.owner.clone(), field: step.field.clone() }),
                );
            }
        }
    }
    labels.dedup();
    labels.iter().map(Label::to_string).collect()
}
