//! Follows a function's code, to see whether an argument becomes the size of a block that it returns.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::arch::instruction::{Flow, Instruction, InstructionSet, Place, Target};
use crate::symbols::binary::Binary;

/// A wrapper is short, so the search gives up on a longer function.
const MAX_INSTRUCTIONS: usize = 160;
/// How many further wrappers may lie between a wrapper and malloc.
const MAX_LAYERS: usize = 4;

/// A set of a function's arguments, with a bit for each.
type Arguments = u8;

/// Where the value in a register or in memory comes from.
#[derive(Clone, Copy, Default)]
struct ValueSource {
    /// The arguments that the value was computed from. For a block, they are those that gave its size.
    from: Arguments,
    /// The value points to a newly allocated block.
    is_block: bool,
}

/// The origin of the value in each place, at one instruction.
type Origins = FxHashMap<Place, ValueSource>;

/// Whether the function at `start` passes an argument to an allocator as a size, and returns the new block.
pub fn passes_size_and_block(binary: &Binary, start: u64) -> bool {
    binary
        .instruction_set()
        .is_some_and(|set| ValueTracer { binary, set }.size_arguments(start, MAX_LAYERS) != 0)
}

/// The arguments that give the size of the block, for an allocating function of the C or C++ library.
fn size_arguments_of_library(symbol: &str) -> Arguments {
    match symbol {
        "calloc" => 0b011,
        "realloc" | "memalign" | "aligned_alloc" => 0b010,
        "reallocarray" => 0b110,
        "malloc" | "valloc" => 0b001,
        // These are `operator new` and `operator new[]`.
        _ if symbol.starts_with("_Znwm") || symbol.starts_with("_Znam") => 0b001,
        _ => 0,
    }
}

struct ValueTracer<'a> {
    binary: &'a Binary,
    set: &'a dyn InstructionSet,
}

impl ValueTracer<'_> {
    /// The arguments that give the size of the block that a function returns. The set is empty if the
    /// function is no wrapper. Each instruction is visited once, on the first path that reaches it.
    fn size_arguments(&self, start: u64, layers: usize) -> Arguments {
        let convention = self.set.convention();
        let arguments = convention.arguments.iter().enumerate();
        let entry = arguments.map(|(index, &register)| {
            (Place::Register(register), ValueSource { from: 1 << index, is_block: false })
        });
        let mut paths = vec![(start, Origins::from_iter(entry))];
        let mut visited = FxHashSet::default();
        let mut found = 0;
        while let Some((address, mut state)) = paths.pop() {
            if !visited.insert(address) {
                continue;
            }
            let Some(instruction) = self.set.decode(self.binary.code(address), address) else { continue };
            if visited.len() > MAX_INSTRUCTIONS || fills_block(&instruction, &state) {
                return 0;
            }
            match instruction.flow {
                Flow::Next => self.compute(&instruction, &mut state),
                Flow::Branch(target) => paths.push((target, state.clone())),
                Flow::Call(target) => self.call(target, &mut state, layers),
                Flow::Jump(Target::Direct(target)) if !self.is_outside_function(start, target) => {
                    paths.push((target, state));
                    continue;
                }
                Flow::Jump(_) | Flow::Return => {
                    // A jump out of the function is a tail call.
                    if let Flow::Jump(target) = instruction.flow {
                        self.call(target, &mut state, layers);
                    }
                    if let Some(result) = state.get(&Place::Register(convention.result))
                        && result.is_block
                    {
                        found |= result.from;
                    }
                    continue;
                }
                Flow::Stop => continue,
            }
            // What follows a call that never returns belongs to the next function.
            if !matches!(instruction.flow, Flow::Call(_)) || !self.is_outside_function(start, instruction.end)
            {
                paths.push((instruction.end, state));
            }
        }
        found
    }

    fn is_outside_function(&self, start: u64, target: u64) -> bool {
        self.binary.function_start(target) != Some(start)
    }

    /// Gives each place that an instruction writes the combined origins of all that the instruction reads.
    fn compute(&self, instruction: &Instruction, state: &mut Origins) {
        let read = instruction.reads.iter().filter_map(|place| state.get(place));
        let value = read.fold(ValueSource::default(), |sum, value| ValueSource {
            from: sum.from | value.from,
            is_block: sum.is_block || value.is_block,
        });
        let stack_pointer = Place::Register(self.set.convention().stack_pointer);
        for &place in &instruction.writes {
            if place != stack_pointer {
                state.insert(place, value);
            }
        }
    }

    /// Applies the effect of a call: the scratch registers are lost, and the result may be a new block.
    fn call(&self, target: Target, state: &mut Origins, layers: usize) {
        let convention = self.set.convention();
        let argument = |index: usize| {
            state.get(&Place::Register(convention.arguments[index])).copied().unwrap_or_default()
        };
        let symbol = self.binary.symbol_called(target).unwrap_or_default();
        let sizes = match (size_arguments_of_library(&symbol), target) {
            (0, Target::Direct(start)) if layers > 0 && self.passes_argument(state) => {
                self.size_arguments(start, layers - 1)
            }
            (sizes, _) => sizes,
        };
        let sizes = (0..convention.arguments.len()).filter(|index| sizes & (1 << index) != 0);
        let from = sizes.fold(0, |from, index| from | argument(index).from);
        // A wrapper that clears its block may return what memset returns.
        let result = if symbol == "memset" { argument(0) } else { ValueSource { from, is_block: from != 0 } };
        state.retain(|place, _| match place {
            Place::Register(register) => convention.preserved.contains(register),
            Place::Memory(..) | Place::Global(_) => true,
        });
        state.insert(Place::Register(convention.result), result);
    }

    /// Whether a call is given anything that came from an argument, which makes it worth following.
    fn passes_argument(&self, state: &Origins) -> bool {
        let registers = self.set.convention().arguments.iter();
        let mut passed = registers.filter_map(|&register| state.get(&Place::Register(register)));
        passed.any(|value| value.from != 0 && !value.is_block)
    }
}

/// Whether an instruction writes into the new block, as a constructor does.
fn fills_block(instruction: &Instruction, state: &Origins) -> bool {
    let is_block = |register| state.get(&Place::Register(register)).is_some_and(|value| value.is_block);
    instruction.writes.iter().any(|place| matches!(*place, Place::Memory(base, _) if is_block(base)))
}
