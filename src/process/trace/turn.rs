//! Makes the recorder's tasks take turns at tracing a process, since a thread can have only one tracer.

use std::sync::{Condvar, Mutex, PoisonError};

use crate::process::Pid;

/// The processes for which a turn exists.
static TRACED: Mutex<Vec<Pid>> = Mutex::new(Vec::new());
static TURN_ENDED: Condvar = Condvar::new();

/// One task's exclusive right to trace a process. The turn ends when this is dropped.
pub struct Turn(Pid);

impl Turn {
    pub fn wait_for(pid: Pid) -> Self {
        let traced = TRACED.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = TURN_ENDED.wait_while(traced, |traced| traced.contains(&pid));
        waited.unwrap_or_else(PoisonError::into_inner).push(pid);
        Self(pid)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        TRACED.lock().unwrap_or_else(PoisonError::into_inner).retain(|&pid| pid != self.0);
        TURN_ENDED.notify_all();
    }
}
