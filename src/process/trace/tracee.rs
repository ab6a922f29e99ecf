//! The ptrace requests for one thread.
//!
//! A stop is detected by polling until ptrace answers. `wait` is not used, because the recorder waits for its
//! children too, and each waiter would take the other's reports.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::ptrace;

use crate::arch::native::detour::Departure;
use crate::arch::native::tracee::{
    EXTENDED_REGISTER_BYTES, EXTENDED_REGISTER_SETS, Registers, has_guarded_stack,
};
use crate::process::Tid;
use crate::process::memory::ProcessMemory;
use crate::process::status::Status;

/// How long a thread is given to stop, and how long memrec waits for a good moment to stop all threads.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// The signals that a thread's own instructions cause.
pub const FAULTS: [i32; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGSYS, libc::SIGTRAP];
/// The code that a stop at a system call reports. It is not a real signal, so the thread gets none if its
/// tracer dies during such a stop.
const SYSTEM_CALL_STOP: i32 = libc::SIGTRAP | 0x80;
/// While a stop is awaited, this many polls only yield the processor. Later ones sleep, for longer and
/// longer.
const YIELDING_POLLS: u32 = 4;
const LONGEST_POLL: Duration = Duration::from_millis(2);
/// One in this many polls checks that the thread is still alive.
const POLLS_PER_LIFE_CHECK: u32 = 16;
/// The size of a signal mask, as the kernel keeps it.
const SIGNAL_MASK_BYTES: usize = size_of::<u64>();

#[derive(Clone, Copy, PartialEq)]
enum TraceState {
    Running,
    /// Stopped on its way out of the kernel. That is where a thread takes signals, but it has none to take.
    Interrupted,
    /// Stopped as it enters or leaves a system call.
    AtSystemCall,
    /// Stopped as it is about to take a signal. A fault is a signal that its own instruction has caused.
    AtSignal {
        signal: i32,
        is_fault: bool,
    },
}

/// A thread that is traced. If it is stopped, it runs on when this is dropped.
pub struct Tracee<'a> {
    tid: Tid,
    registers: Registers,
    state: TraceState,
    _stays_with_its_tracer: PhantomData<&'a *const ()>,
}

impl Tracee<'_> {
    /// Begins to trace a thread, without stopping it. Fails with `ESRCH` if the thread has ended.
    pub fn seize(tid: Tid) -> nix::Result<Self> {
        match ptrace::seize(tid.for_nix(), ptrace::Options::PTRACE_O_TRACESYSGOOD) {
            Err(Errno::EPERM) if !Status::of(tid).is_alive() => return Err(Errno::ESRCH),
            result => result?,
        }
        Ok(Self {
            tid,
            registers: Registers::default(),
            state: TraceState::Running,
            _stays_with_its_tracer: PhantomData,
        })
    }

    pub fn tid(&self) -> Tid {
        self.tid
    }

    /// The registers with which the thread would run on.
    pub fn registers(&self) -> &Registers {
        &self.registers
    }

    pub fn has_shadow_stack(&self) -> bool {
        Status::of(self.tid).has_shadow_stack() || has_guarded_stack(self.tid.for_nix())
    }

    pub fn is_taking_signal(&self) -> bool {
        matches!(self.state, TraceState::AtSignal { .. })
    }

    /// Returns the code that the thread last announced as a restartable sequence (`rseq`). This needs Linux
    /// 5.13.
    pub fn restartable_sequence(&self, memory: &ProcessMemory) -> Option<Range<u64>> {
        const PTRACE_GET_RSEQ_CONFIGURATION: u32 = 0x420f;
        /// The offset of `rseq_cs` in `struct rseq`.
        const DESCRIPTOR_OFFSET: u64 = 8;
        /// The offsets of `start_ip` and `post_commit_offset` in `struct rseq_cs`.
        const START_OFFSET: u64 = 8;
        const LENGTH_OFFSET: u64 = 16;
        let mut area = 0u64;
        // SAFETY: the kernel writes only as many bytes as it is told, which is the size of `area`. They are
        // the first field of the configuration, the address of the thread's `struct rseq`.
        unsafe { self.request(PTRACE_GET_RSEQ_CONFIGURATION, size_of_val(&area), &raw mut area as usize) }
            .ok()?;
        let descriptor = memory.word(area.checked_add(DESCRIPTOR_OFFSET)?)?;
        let start = memory.word(descriptor.checked_add(START_OFFSET)?)?;
        let length = memory.word(descriptor.checked_add(LENGTH_OFFSET)?)?;
        Some(start..start.checked_add(length)?)
    }

    /// Returns the signal that the thread is about to take, if its own instruction has caused that signal.
    pub fn fault(&self) -> Option<i32> {
        if let TraceState::AtSignal { signal, is_fault: true } = self.state { Some(signal) } else { None }
    }

    pub fn is_stopped(&self) -> bool {
        self.state != TraceState::Running
    }

    pub fn run(&mut self) -> nix::Result<()> {
        self.resume(libc::PTRACE_CONT)
    }

    /// Lets the thread run until it enters or leaves a system call, or meets a signal. If this fails with
    /// `ETIMEDOUT`, the thread is still running.
    pub fn run_to_next_stop(&mut self, give_up: impl FnMut(Duration) -> bool) -> nix::Result<()> {
        self.resume(libc::PTRACE_SYSCALL)?;
        self.await_stop(give_up)
    }

    /// Stops the thread on its way back to its own code, after any system call that it is entering. Only from
    /// there does the kernel restart a call that new registers name. If the thread has met a fault, that
    /// signal is discarded.
    pub fn stop_on_way_out(&mut self) -> nix::Result<()> {
        if self.fault().is_some() {
            self.state = TraceState::Interrupted;
            return Ok(());
        }
        while self.state != TraceState::Interrupted {
            ptrace::interrupt(self.tid.for_nix())?;
            self.resume(libc::PTRACE_CONT)?;
            self.await_stop(|waited| waited > PATIENCE)?;
        }
        Ok(())
    }

    pub fn set_registers(&mut self, registers: Registers) -> nix::Result<()> {
        self.registers = registers;
        registers.give_to(self.tid.for_nix())
    }

    /// Sets the thread's stack and registers so that it goes on a detour when it next runs.
    pub fn depart(&mut self, departure: &Departure, memory: &ProcessMemory) -> anyhow::Result<()> {
        memory.write_unforced(departure.address, &departure.words)?;
        Ok(self.set_registers(departure.registers)?)
    }

    /// Reads the floating-point and vector registers.
    pub fn extended_state(&self) -> nix::Result<Vec<u8>> {
        let read = |set| {
            let mut bytes = vec![0u8; EXTENDED_REGISTER_BYTES];
            let mut span = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
            // SAFETY: `span` describes `bytes`. The kernel writes within it, and shortens it to what was
            // written.
            unsafe { self.request(libc::PTRACE_GETREGSET, set, &raw mut span as usize) }?;
            bytes.truncate(span.iov_len);
            nix::Result::Ok(bytes)
        };
        EXTENDED_REGISTER_SETS.iter().find_map(|&set| read(set).ok()).ok_or(Errno::ESRCH)
    }

    pub fn set_extended_state(&self, bytes: &[u8]) -> nix::Result<()> {
        let mut span = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        // SAFETY: `span` describes `bytes`, which the kernel only reads.
        let mut write = |set| unsafe { self.request(libc::PTRACE_SETREGSET, set, &raw mut span as usize) };
        EXTENDED_REGISTER_SETS.iter().find_map(|&set| write(set).ok()).ok_or(Errno::ESRCH)
    }

    pub fn signal_mask(&self) -> nix::Result<u64> {
        let mut mask = 0u64;
        // SAFETY: the kernel writes `SIGNAL_MASK_BYTES` to `mask`, which has that size.
        unsafe { self.request(libc::PTRACE_GETSIGMASK, SIGNAL_MASK_BYTES, &raw mut mask as usize) }?;
        Ok(mask)
    }

    pub fn set_signal_mask(&self, mask: u64) -> nix::Result<()> {
        // SAFETY: the kernel reads `SIGNAL_MASK_BYTES` from `mask`, which has that size.
        unsafe { self.request(libc::PTRACE_SETSIGMASK, SIGNAL_MASK_BYTES, &raw const mask as usize) }
    }

    /// Asks the thread to stop, and does not wait for that.
    pub fn interrupt(&self) -> nix::Result<()> {
        ptrace::interrupt(self.tid.for_nix())
    }

    /// Waits until the thread has stopped. `give_up` is told how long the wait has lasted, and if it returns
    /// `true`, this fails with `ETIMEDOUT`.
    pub fn await_stop(&mut self, mut give_up: impl FnMut(Duration) -> bool) -> nix::Result<()> {
        let began = Instant::now();
        for poll in 0u32.. {
            if let Ok(registers) = Registers::of(self.tid.for_nix()) {
                let info = ptrace::getsiginfo(self.tid.for_nix())?;
                self.registers = registers;
                self.state = state_of(&info);
                return Ok(());
            }
            if (poll + 1).is_multiple_of(POLLS_PER_LIFE_CHECK) && !Status::of(self.tid).is_alive() {
                return Err(Errno::ESRCH);
            }
            if give_up(began.elapsed()) {
                break;
            }
            if poll < YIELDING_POLLS {
                thread::yield_now();
            } else {
                thread::sleep((began.elapsed() / 8).min(LONGEST_POLL));
            }
        }
        Err(Errno::ETIMEDOUT)
    }

    /// Lets the thread run, and passes on the signal at which it has stopped, if any. `how` is `PTRACE_CONT`,
    /// `PTRACE_SYSCALL` or `PTRACE_DETACH`.
    fn resume(&mut self, how: u32) -> nix::Result<()> {
        let signal = if let TraceState::AtSignal { signal, .. } = self.state { signal } else { 0 };
        // SAFETY: each of those requests takes a signal's number, and no pointer.
        unsafe { self.request(how, 0, signal as usize) }?;
        self.state = TraceState::Running;
        Ok(())
    }

    /// Makes a request that `nix` lacks. It cannot pass on real-time signals, for one.
    ///
    /// # Safety
    /// If the request takes `address` or `data` as a pointer, that pointer must be valid for what the kernel
    /// reads or writes through it.
    unsafe fn request(&self, request: u32, address: usize, data: usize) -> nix::Result<()> {
        // SAFETY: the caller guarantees that the arguments are valid for the request.
        let result = unsafe { libc::ptrace(request, self.tid.for_nix().as_raw(), address, data) };
        Errno::result(result).map(drop)
    }
}

/// Tells from the signal information of a stopped thread why it has stopped.
fn state_of(info: &libc::siginfo_t) -> TraceState {
    if info.si_code >> 8 == libc::PTRACE_EVENT_STOP {
        TraceState::Interrupted
    } else if info.si_signo == libc::SIGTRAP && info.si_code == SYSTEM_CALL_STOP {
        TraceState::AtSystemCall
    } else {
        let is_from_kernel = info.si_code > 0;
        TraceState::AtSignal {
            signal: info.si_signo,
            is_fault: is_from_kernel && FAULTS.contains(&info.si_signo),
        }
    }
}

impl Drop for Tracee<'_> {
    /// Only a stopped thread can be detached. A running one is let go when the tracer's thread ends.
    fn drop(&mut self) {
        if self.is_stopped() {
            self.resume(libc::PTRACE_DETACH).ok();
        }
    }
}
