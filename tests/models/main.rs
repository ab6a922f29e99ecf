//! Checks the lock-free code with loom, which tries the ways in which threads can interleave and the stale
//! values that a weakly ordered processor may read.
//!
//! The files under test are the product's own. They are compiled here beside stand-ins for the modules that
//! they import, which give them loom's atomics and small capacities.

#![allow(dead_code, unused_imports, reason = "the models use only a part of each file")]

#[path = "../../src/record/ingest/merge.rs"]
mod merge;
#[path = "../../src/agent/transport/order.rs"]
mod order;
mod os;
mod stacks;
#[path = "../../src/agent/stacks/table.rs"]
mod table;
mod transport;
mod wire;

/// Runs a model in every way that preempts its threads at most so many times.
fn explore(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 10_000;
    builder.check(model);
}
