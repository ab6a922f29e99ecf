//! Follows a call's result through the few instructions after it.

use rustc_hash::FxHashMap;

use crate::arch::instruction::{self, Flow, InstructionSet, Place};

const MAX_INSTRUCTIONS: usize = 10;

/// A place that holds the call's result when the instruction at `from` is reached.
#[derive(Debug, PartialEq, Eq)]
pub struct ResultLocation {
    pub from: u64,
    pub place: Place,
    /// For a [`Place::Memory`], the place that its base register was loaded from.
    pub base_from: Option<Place>,
}

/// Where a call's result goes. `code` begins at the return address.
pub fn follow(set: &dyn InstructionSet, code: &[u8], return_address: u64) -> Vec<ResultLocation> {
    let in_register =
        |from, register| ResultLocation { from, place: Place::Register(register), base_from: None };
    // These are the registers that currently hold the result.
    let mut carriers = vec![set.convention().result];
    let mut sightings = vec![in_register(return_address, carriers[0])];
    let mut loaded_from = FxHashMap::default();
    // Conditional branches are not taken. They are usually checks for null, and a valid result falls through.
    let straight = instruction::sequence(set, code, return_address)
        .take_while(|instruction| matches!(instruction.flow, Flow::Next | Flow::Branch(_)));
    for instruction in straight.take(MAX_INSTRUCTIONS) {
        let from = instruction.end;
        let copies_result =
            matches!(instruction.copies, Some(Place::Register(source)) if carriers.contains(&source));
        for &place in &instruction.writes {
            match place {
                Place::Register(register) => {
                    carriers.retain(|&carrier| carrier != register);
                    if copies_result {
                        carriers.push(register);
                    }
                    loaded_from.insert(register, instruction.copies);
                }
                Place::Memory(base, _) if copies_result => {
                    let base_from = loaded_from.get(&base).copied().flatten();
                    sightings.push(ResultLocation { from, place, base_from });
                }
                Place::Global(_) if copies_result => {
                    sightings.push(ResultLocation { from, place, base_from: None })
                }
                Place::Memory(..) | Place::Global(_) => {}
            }
        }
        sightings.extend(carriers.iter().map(|&carrier| in_register(from, carrier)));
    }
    sightings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trail_follows_the_result_and_not_its_register() {
        let set = crate::arch::instruction_set(object::Architecture::X86_64).unwrap();
        let code = [
            0x48, 0x89, 0xc2, // mov %rax, %rdx
            0x48, 0x8b, 0x45, 0xf8, // mov -8(%rbp), %rax
            0x48, 0x89, 0x50, 0x10, // mov %rdx, 16(%rax)
            0x48, 0x89, 0x43, 0x08, // mov %rax, 8(%rbx)
        ];
        let mut stores = follow(set, &code, 100);
        stores.retain(|sighting| !matches!(sighting.place, Place::Register(_)));
        let rax = 0;
        let rbp = 6;
        assert_eq!(
            stores,
            [ResultLocation {
                from: 111,
                place: Place::Memory(rax, 16),
                base_from: Some(Place::Memory(rbp, -8))
            }]
        );
    }
}
