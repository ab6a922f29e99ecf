//! Keeps stops from putting off a timeout for ever.
//!
//! Some waits start again after a stop, and so does their timeout, since nothing tells how much of it was
//! left. Under frequent scans such a timeout would never expire. So each restarted wait is remembered, and
//! once it is overdue it is not started again.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::calling_thread::CallingThread;
use crate::arch::native::tracee::LEGACY_EPOLL_WAIT;
use crate::arch::system_call::SystemCall;
use crate::process::Tid;
use crate::process::status::Status;

/// Nothing removes the entry of a thread that has ended, so the table is emptied when it has this many
/// entries.
const MAX_WAITS: usize = 1 << 16;

/// A system call that memrec has made a thread start again.
struct RestartedWait {
    number: i64,
    first_argument: u64,
    first_restart: Instant,
    /// How often the thread had gone to sleep when it was last let go.
    sleeps: u64,
}

/// Locks the table that has the latest restarted wait of each thread.
fn waits() -> MutexGuard<'static, BTreeMap<Tid, RestartedWait>> {
    static WAITS: Mutex<BTreeMap<Tid, RestartedWait>> = Mutex::new(BTreeMap::new());
    WAITS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns when the call was first started again, if the thread seems to have been in it ever since.
fn first_restart(tid: Tid, call: &SystemCall, is_stopped: bool) -> Option<Instant> {
    let waits = waits();
    let wait = waits.get(&tid)?;
    if wait.number != call.number || wait.first_argument != call.arguments[0] {
        return None;
    }
    // A thread that has stayed in the call has gone to sleep there once, and a stop counts as another sleep.
    let most_sleeps = wait.sleeps + 1 + u64::from(is_stopped);
    if Status::of(tid).sleeps()? > most_sleeps {
        return None;
    }
    Some(wait.first_restart)
}

/// Notes that a stopped thread's call is about to start again.
pub fn note_restart(tid: Tid, call: &SystemCall) {
    let first_restart = first_restart(tid, call, true).unwrap_or_else(Instant::now);
    let mut waits = waits();
    if waits.len() >= MAX_WAITS {
        waits.clear();
    }
    let wait =
        RestartedWait { number: call.number, first_argument: call.arguments[0], first_restart, sleeps: 0 };
    waits.insert(tid, wait);
}

/// Notes that the thread is let go, and so returns to its restarted call.
pub fn note_release(tid: Tid, status: &Status) {
    if let Some(wait) = waits().get_mut(&tid) {
        wait.sleeps = status.sleeps().unwrap_or(0);
    }
}

/// Whether a thread that waits in this call has to be left alone until it times out.
pub fn must_expire(call: &SystemCall, caller: &CallingThread) -> bool {
    !is_epoll(call) && is_overdue(call, caller, false)
}

/// Whether a stopped thread's call is to time out now.
///
/// The thread may have left the call and made it again without sleeping in between, so the timeout can come
/// early. That does an event loop no harm, which is why only epoll is treated this way.
pub fn expires_now(call: &SystemCall, caller: &CallingThread) -> bool {
    is_epoll(call) && is_overdue(call, caller, true)
}

fn is_epoll(call: &SystemCall) -> bool {
    [libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2].contains(&call.number)
        || Some(call.number) == LEGACY_EPOLL_WAIT
}

fn is_overdue(call: &SystemCall, caller: &CallingThread, is_stopped: bool) -> bool {
    let Some(first_restart) = first_restart(caller.tid, call, is_stopped) else { return false };
    timeout_of(call, caller).is_some_and(|timeout| !timeout.is_zero() && first_restart.elapsed() >= timeout)
}

/// Reads the timeout of a call. A call without one gives either `None` or zero.
fn timeout_of(call: &SystemCall, caller: &CallingThread) -> Option<Duration> {
    /// With this flag, `io_uring_enter` takes a structure that points to a timeout.
    const IORING_ENTER_EXT_ARG: u64 = 1 << 3;
    /// These flags make that timeout absolute, or put it in registered memory.
    const OTHER_TIMEOUTS: u64 = 1 << 5 | 1 << 6;
    let [first, _, third, fourth, fifth, _] = call.arguments;
    let timespec_at = |address| {
        let [seconds, nanos] = caller.memory()?.words(address)?;
        Duration::from_secs(seconds).checked_add(Duration::from_nanos(nanos))
    };
    match call.number {
        libc::SYS_epoll_pwait2 | libc::SYS_semtimedop => timespec_at(fourth),
        _ if is_epoll(call) => u64::try_from(fourth as i32).ok().map(Duration::from_millis),
        libc::SYS_rt_sigtimedwait => timespec_at(third),
        libc::SYS_io_getevents => timespec_at(fifth),
        libc::SYS_io_uring_enter
            if fourth & (IORING_ENTER_EXT_ARG | OTHER_TIMEOUTS) == IORING_ENTER_EXT_ARG =>
        {
            let [_signal_mask, _sizes, timeout] = caller.memory()?.words(fifth)?;
            timespec_at(timeout)
        }
        libc::SYS_connect
        | libc::SYS_write
        | libc::SYS_writev
        | libc::SYS_sendto
        | libc::SYS_sendmsg
        | libc::SYS_sendfile => caller.descriptor(first).send_timeout(),
        libc::SYS_accept
        | libc::SYS_accept4
        | libc::SYS_read
        | libc::SYS_readv
        | libc::SYS_recvfrom
        | libc::SYS_recvmsg
        | libc::SYS_recvmmsg => caller.descriptor(first).receive_timeout(),
        _ => None,
    }
}
