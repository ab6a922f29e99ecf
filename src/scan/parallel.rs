//! Runs two pieces of a scan at the same time.

use std::{panic, thread};

const HELPER_STACK_BYTES: usize = 512 << 10;

/// Runs `first` on this thread and `second` on another. If the work is not `worth_a_thread`, or no thread can be
/// started, `second` runs on this thread afterwards.
pub fn join<A, B: Send>(
    worth_a_thread: bool,
    first: impl FnOnce() -> A,
    mut second: impl FnMut() -> B + Send,
) -> (A, B) {
    if !worth_a_thread {
        return (first(), second());
    }
    let (first_result, second_result) = thread::scope(|scope| {
        let helper = thread::Builder::new().stack_size(HELPER_STACK_BYTES).spawn_scoped(scope, &mut second);
        let first_result = first();
        let joined =
            helper.ok().map(|helper| helper.join().unwrap_or_else(|payload| panic::resume_unwind(payload)));
        (first_result, joined)
    });
    (first_result, second_result.unwrap_or_else(second))
}
