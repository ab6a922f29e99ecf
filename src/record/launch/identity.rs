//! Tells processes apart across pid namespaces.
//!
//! An agent knows only the pids of its own namespace, and a process in another namespace may have the same pid.

use crate::process::Pid;
use crate::process::status::{self, Status};

/// What identifies a process that has registered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProcessIdentity {
    pub pid: Pid,
    /// The pid as the process itself sees it, in its own namespace.
    pub own_pid: u32,
    pub parent: Option<Pid>,
    /// The first process of its namespace, if that is known. The namespace's inode number would not serve, because
    /// the kernel gives it to the next namespace as soon as this one has ended.
    namespace_init: Option<Pid>,
}

impl ProcessIdentity {
    /// Looks up a process that is waiting to be admitted.
    pub fn of(pid: Pid) -> Self {
        let status = Status::of(pid);
        Self {
            pid,
            own_pid: status.own_pid().unwrap_or(pid.0),
            parent: status.parent(),
            namespace_init: status.namespace_depth().and_then(|depth| find_init(pid, depth)),
        }
    }

    /// The process that this one's agent means by `named_pid` when it announces an exec.
    pub fn announced(self, named_pid: u32) -> AnnouncedProcess {
        if named_pid == self.own_pid {
            AnnouncedProcess::Itself(self.pid)
        } else {
            AnnouncedProcess::Child { parent: self, named_pid }
        }
    }
}

/// Finds the first process of a process's namespace among its ancestors. A process that has entered the namespace
/// from outside, as with `nsenter`, has no such ancestor.
fn find_init(pid: Pid, depth: usize) -> Option<Pid> {
    if depth == 0 {
        return Some(Pid(1));
    }
    status::lineage(pid).find(|&ancestor| {
        let status = Status::of(ancestor);
        status.own_pid() == Some(1) && status.namespace_depth() == Some(depth)
    })
}

/// A process that is about to execute a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AnnouncedProcess {
    /// The process has announced its own exec.
    Itself(Pid),
    /// The process comes from `vfork` or `posix_spawn`, and is known only by the pid that its parent's agent gave.
    Child { parent: ProcessIdentity, named_pid: u32 },
}

impl AnnouncedProcess {
    /// The pid in the recorder's namespace, if that is known.
    pub(super) fn pid(self) -> Option<Pid> {
        match self {
            Self::Itself(pid) => Some(pid),
            Self::Child { parent, named_pid } if parent.own_pid == parent.pid.0 => Some(Pid(named_pid)),
            Self::Child { .. } => None,
        }
    }

    /// The pid in the recorder's namespace if that is known, and otherwise the one that the agent gave.
    pub(super) fn best_known_pid(self) -> Pid {
        match self {
            Self::Itself(pid) => pid,
            Self::Child { named_pid, .. } => Pid(named_pid),
        }
    }

    /// Whether this is the process that has registered.
    pub(super) fn is(self, registered: ProcessIdentity) -> bool {
        if self.pid() == Some(registered.pid) {
            return true;
        }
        let Self::Child { parent, named_pid } = self else { return false };
        // A child may be in a new namespace, or it may have been orphaned, so either sign is enough.
        let is_child = registered.parent == Some(parent.pid);
        let may_share_namespace =
            parent.namespace_init.is_none() || parent.namespace_init == registered.namespace_init;
        registered.own_pid == named_pid && (is_child || may_share_namespace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(pid: u32, own_pid: u32, parent: u32, init: u32) -> ProcessIdentity {
        ProcessIdentity { pid: Pid(pid), own_pid, parent: Some(Pid(parent)), namespace_init: Some(Pid(init)) }
    }

    #[test]
    fn a_process_of_another_namespace_is_not_taken_for_the_announced_one() {
        let shell = process(101, 2, 100, 100);
        assert!(shell.announced(2).is(shell));
        assert!(!shell.announced(2).is(process(201, 2, 200, 200)));
        assert!(shell.announced(3).is(process(102, 3, 101, 100)));
        assert!(!shell.announced(3).is(process(202, 3, 201, 200)));
    }

    #[test]
    fn an_orphan_is_recognized() {
        let shell = process(101, 2, 100, 100);
        assert!(shell.announced(3).is(process(102, 3, 100, 100)));
    }

    #[test]
    fn a_child_in_a_new_namespace_is_recognized_by_either_pid() {
        let parent = process(100, 100, 99, 1);
        let child = process(101, 1, 100, 101);
        assert!(parent.announced(1).is(child));
        assert!(parent.announced(101).is(child));
    }
}
