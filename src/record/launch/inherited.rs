//! Remembers the state that memrec's process began with, so that the command can begin with the same.
//!
//! Rust's runtime ignores SIGPIPE and opens any closed standard descriptor before `main`, so this state is read
//! earlier still, from `.init_array`.

#![allow(unsafe_code)]

use std::sync::OnceLock;
use std::{io, ptr};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

/// The signal by which glibc changes the user of all threads. glibc installs a handler for it when it starts a
/// thread, and its `sigaction` refuses this number.
const SIGSETXID: libc::c_long = 33;

/// The kernel's own `struct sigaction`.
type KernelAction = [u64; 4];

struct InheritedState {
    signal_mask: SigSet,
    handlers: [(Signal, SigHandler); 2],
    setxid_action: KernelAction,
    /// Whether each of stdin, stdout and stderr was closed.
    was_closed: [bool; 3],
    /// The soft limit and the hard limit.
    descriptor_limits: Option<(u64, u64)>,
}

static INHERITED: OnceLock<InheritedState> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = remember;

extern "C" fn remember() {
    INHERITED.get_or_init(|| InheritedState {
        signal_mask: SigSet::thread_get_mask().unwrap_or(SigSet::empty()),
        handlers: [Signal::SIGPIPE, Signal::SIGCHLD].map(|signal| (signal, reset_handler(signal))),
        setxid_action: replace_setxid_action(None),
        was_closed: [libc::STDIN_FILENO, libc::STDOUT_FILENO, libc::STDERR_FILENO].map(is_closed),
        descriptor_limits: getrlimit(Resource::RLIMIT_NOFILE).ok(),
    });
}

/// Puts the inherited state back, just before the command is executed. It makes only system calls, so it may run
/// between `fork` and `exec`.
pub fn restore() -> io::Result<()> {
    let Some(inherited) = INHERITED.get() else { return Ok(()) };
    for (signal, handler) in inherited.handlers {
        // SAFETY: a process begins with each signal ignored or at its default, so no function is installed.
        unsafe { signal::signal(signal, handler) }?;
    }
    replace_setxid_action(Some(&inherited.setxid_action));
    for (descriptor, was_closed) in (0..).zip(inherited.was_closed) {
        if was_closed {
            // SAFETY: only the standard streams use this number, and they tolerate a closed descriptor.
            unsafe { libc::close(descriptor) };
        }
    }
    if let Some((soft, hard)) = inherited.descriptor_limits {
        setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
    }
    inherited.signal_mask.thread_set_mask()?;
    Ok(())
}

/// Gives a signal its default action, and returns the handler that it had.
///
/// If SIGCHLD stayed ignored, the recorder could not learn its children's statuses. `SA_NOCLDSTOP` spares it a
/// wakeup for each thread that it stops.
fn reset_handler(signal: Signal) -> SigHandler {
    let default = SigAction::new(SigHandler::SigDfl, SaFlags::SA_NOCLDSTOP, SigSet::empty());
    // SAFETY: the default action installs no function.
    let before = unsafe { sigaction(signal, &default) };
    before.map_or(SigHandler::SigDfl, |before| before.handler())
}

fn is_closed(descriptor: i32) -> bool {
    // SAFETY: F_GETFD takes no argument, and changes nothing.
    unsafe { libc::fcntl(descriptor, libc::F_GETFD) < 0 }
}

/// Sets the action of [`SIGSETXID`] if a `new` one is given, and returns the action that was in place.
fn replace_setxid_action(new: Option<&KernelAction>) -> KernelAction {
    let new = new.map_or(ptr::null(), ptr::from_ref);
    let mut old = KernelAction::default();
    // SAFETY: `old` is writable. `new` is null, or points to the action that the process began with, which names
    // no function.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, SIGSETXID, new, &raw mut old, size_of::<u64>()) };
    old
}
