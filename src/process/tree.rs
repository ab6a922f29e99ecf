//! Which processes descend from which.

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::Pid;
use super::status::{self, Status};

/// Removes repeated pids, and keeps the order.
pub fn distinct(pids: &[Pid]) -> Vec<Pid> {
    IndexSet::<Pid>::from_iter(pids.iter().copied()).into_iter().collect()
}

/// Returns the given processes followed by their living descendants, each once. memrec itself is left out of
/// the descendants.
pub fn with_descendants(pids: &[Pid]) -> Vec<Pid> {
    let mut children = FxHashMap::<Pid, Vec<Pid>>::default();
    for pid in status::processes().into_iter().filter(|&pid| pid != Pid::this()) {
        let status = Status::of(pid);
        if status.has_memory()
            && let Some(parent) = status.parent()
        {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut found = IndexSet::<Pid>::from_iter(pids.iter().copied());
    // The set is also the queue of a breadth-first search.
    let mut next = 0;
    while let Some(parent) = found.get_index(next) {
        found.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    found.into_iter().collect()
}
