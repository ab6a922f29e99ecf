//! Turns on the allocator wrapper `memrec::Recorded` in a process that has been entered.
//!
//! The wrapper looked for the agent's functions when it first allocated, and has remembered that there were
//! none. So their addresses are written into its variables from outside.

use std::ops::Range;

use anyhow::Context;

use crate::process::Pid;
use crate::process::libraries::Libraries;
use crate::process::memory::ProcessMemory;
use crate::process::trace::Tracer;

/// The agent's functions, in the order in which they are turned on. Frees must be seen before any block is.
const FUNCTIONS: [&str; 3] = ["memrec_wrap_free", "memrec_wrap_begin", "memrec_wrap_alloc"];
/// The values that the client's `Export` holds while it has no address: 0 for absent, and 1 for not looked
/// up.
const NO_ADDRESS: Range<u64> = 0..2;

/// An `Export` is three words: the address of the function's name, the name's length with its zero byte, and
/// the function's address.
const EXPORT_WORDS: usize = 3;

/// A word of the wrapper's, and the function whose address belongs there.
struct Binding {
    variable: u64,
    function: u64,
}

/// Turns on the wrapper in the module whose variables lie in `data`. Returns whether the module has one, and
/// it is now on.
pub fn activate_recorded(pid: Pid, data: Range<u64>) -> bool {
    let Ok(memory) = ProcessMemory::open(pid) else { return false };
    let Some(bindings) = find_bindings(pid, &memory, data) else { return false };
    let write = |tracer: &Tracer| {
        // The threads are held so that none reads half of an address.
        let _held = tracer.hold_all_that_stop(|_| Ok(()))?;
        for binding in &bindings {
            memory.write(binding.variable, &binding.function.to_le_bytes()).context("it has ended")?;
        }
        Ok(())
    };
    Tracer::run(pid, write).is_ok()
}

/// Searches a module's variables for the `Export` of each function. Returns `None` unless all are there.
fn find_bindings(pid: Pid, memory: &ProcessMemory, data: Range<u64>) -> Option<Vec<Binding>> {
    let libraries = Libraries::of(pid).ok()?;
    let agent = libraries.agent()?;
    let start = data.start.next_multiple_of(8);
    let mut words = vec![[0; 8]; (data.end.checked_sub(start)? / 8) as usize];
    memory.read(start, words.as_flattened_mut()).ok()?;
    let find_binding = |name: &str| {
        let function = agent.function(name)?;
        let is_export = |export: &[[u8; 8]; EXPORT_WORDS]| {
            let [name_address, name_length, address] = export.map(u64::from_le_bytes);
            name_length == name.len() as u64 + 1
                && (NO_ADDRESS.contains(&address) || address == function)
                && memory.text(name_address) == name
        };
        let first_word = words.array_windows().position(is_export)?;
        let last_word = first_word + EXPORT_WORDS - 1;
        Some(Binding { variable: start + 8 * last_word as u64, function })
    };
    FUNCTIONS.into_iter().map(find_binding).collect()
}
