//! Holds another process's threads with ptrace, and lets them go as they were.
//!
//! Nothing here calls `wait`: the recorder's own waiting would take a stop's report from it, and it
//! would take the program's exit status from the recorder. A stop is seen by ptrace answering.

#![allow(unsafe_code)]

use std::thread;
use std::time::{Duration, Instant};

use libc::user_regs_struct;
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::status::{self, Status};

const PATIENCE: Duration = Duration::from_secs(5);
const ERESTARTNOHAND: i64 = 514;
const NT_X86_XSTATE: usize = 0x202;

/// A thread that is stopped, except between [`Self::resume`] and the next stop. Only the thread that
/// seized it may use it.
pub struct Held {
    pub tid: u32,
    pub registers: user_regs_struct,
    /// What it was about to be given, or 0.
    pub signal: i32,
    running: bool,
}

impl Held {
    /// `ESRCH` if the thread has ended.
    pub fn seize(tid: u32) -> nix::Result<Self> {
        match ptrace::seize(Pid::from_raw(tid as i32), ptrace::Options::empty()) {
            Err(Errno::EPERM) if !Status::of(tid).is_alive() => return Err(Errno::ESRCH),
            result => result?,
        }
        // SAFETY: the structure is made of integers.
        let mut held = Self { tid, registers: unsafe { std::mem::zeroed() }, signal: 0, running: true };
        held.interrupt()?;
        Ok(held)
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.tid as i32)
    }

    /// Stops the thread.
    pub fn interrupt(&mut self) -> nix::Result<()> {
        ptrace::interrupt(self.pid())?;
        self.await_stop(PATIENCE, || {})?;
        // A few calls, such as epoll_wait, fail on any stop. This has the kernel restart them instead,
        // unless a handler runs. close and connect must not run twice.
        let (call, result) = (self.registers.orig_rax as i64, self.registers.rax as i64);
        if call >= 0
            && result == -i64::from(libc::EINTR)
            && ![libc::SYS_close, libc::SYS_connect].contains(&call)
        {
            self.set_registers(user_regs_struct { rax: -ERESTARTNOHAND as u64, ..self.registers })?;
        }
        Ok(())
    }

    /// Waits for the running thread to stop, and calls `meanwhile` now and then.
    pub fn await_stop(&mut self, patience: Duration, mut meanwhile: impl FnMut()) -> nix::Result<()> {
        let began = Instant::now();
        for attempt in 0u32.. {
            if let Ok(registers) = ptrace::getregs(self.pid()) {
                let info = ptrace::getsiginfo(self.pid())?;
                let is_signal = info.si_code >> 8 != libc::PTRACE_EVENT_STOP;
                (self.registers, self.running) = (registers, false);
                self.signal = if is_signal { info.si_signo } else { 0 };
                return Ok(());
            }
            if attempt % 16 == 15 && !Status::of(self.tid).is_alive() {
                return Err(Errno::ESRCH);
            }
            if began.elapsed() > patience {
                break;
            }
            meanwhile();
            if attempt < 4 { thread::yield_now() } else { thread::sleep(Duration::from_micros(20)) }
        }
        Err(Errno::ETIMEDOUT)
    }

    pub fn resume(&mut self) -> nix::Result<()> {
        // SAFETY: the request takes a signal's number, and no memory.
        unsafe { self.request(libc::PTRACE_CONT, 0, self.signal as usize) }?;
        self.running = true;
        Ok(())
    }

    pub fn run_for(&mut self, time: Duration) -> nix::Result<()> {
        self.resume()?;
        thread::sleep(time);
        self.interrupt()
    }

    pub fn set_registers(&mut self, registers: user_regs_struct) -> nix::Result<()> {
        self.registers = registers;
        ptrace::setregs(self.pid(), registers)
    }

    /// The system call that the thread was stopped in or after.
    pub fn system_call(&self) -> Option<i64> {
        Some(self.registers.orig_rax as i64).filter(|&call| call >= 0)
    }

    /// The floating-point and vector registers.
    pub fn extended_state(&self) -> nix::Result<Vec<u8>> {
        let mut state = vec![0u8; 16 << 10];
        let mut span = libc::iovec { iov_base: state.as_mut_ptr().cast(), iov_len: state.len() };
        // SAFETY: the kernel writes within the span, and shortens it to what it wrote.
        unsafe { self.request(libc::PTRACE_GETREGSET, NT_X86_XSTATE, &raw mut span as usize) }?;
        state.truncate(span.iov_len);
        Ok(state)
    }

    pub fn set_extended_state(&self, state: &[u8]) -> nix::Result<()> {
        let mut span = libc::iovec { iov_base: state.as_ptr().cast_mut().cast(), iov_len: state.len() };
        // SAFETY: the kernel only reads the span's bytes.
        unsafe { self.request(libc::PTRACE_SETREGSET, NT_X86_XSTATE, &raw mut span as usize) }
    }

    /// Sets the blocked signals, and returns those that were.
    pub fn swap_signal_mask(&self, mask: u64) -> nix::Result<u64> {
        let mut previous = 0u64;
        // SAFETY: each mask is the eight bytes that the requests are told.
        unsafe {
            self.request(libc::PTRACE_GETSIGMASK, 8, &raw mut previous as usize)?;
            self.request(libc::PTRACE_SETSIGMASK, 8, &raw const mask as usize)?;
        }
        Ok(previous)
    }

    /// For what nix lacks, which includes real-time signals.
    unsafe fn request(&self, request: u32, address: usize, data: usize) -> nix::Result<()> {
        // SAFETY: the caller matches the arguments to the request.
        Errno::result(unsafe { libc::ptrace(request, self.tid, address, data) }).map(drop)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // One that cannot be stopped is let go by the kernel when its tracer ends.
        if !self.running {
            // SAFETY: the request takes a signal's number, and no memory.
            let _ = unsafe { self.request(libc::PTRACE_DETACH, 0, self.signal as usize) };
        }
    }
}

/// Holds every thread of a process, including those that it starts meanwhile. `settle` sees each
/// thread before the next is stopped.
pub fn hold_all(pid: u32, mut settle: impl FnMut(&mut Held) -> nix::Result<()>) -> nix::Result<Vec<Held>> {
    let (mut held, mut seen) = (Vec::new(), std::collections::HashSet::new());
    loop {
        let fresh: Vec<_> = status::threads(pid).into_iter().filter(|&tid| seen.insert(tid)).collect();
        if fresh.is_empty() {
            return if held.is_empty() { Err(Errno::ESRCH) } else { Ok(held) };
        }
        for tid in fresh {
            match Held::seize(tid).and_then(|mut thread| settle(&mut thread).map(|()| thread)) {
                Ok(thread) => held.push(thread),
                Err(Errno::ESRCH) => {}
                Err(error) => return Err(error),
            }
        }
    }
}
