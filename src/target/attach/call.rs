//! Makes a held thread call functions, and then leaves it as if it never had.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use libc::user_regs_struct;

use crate::target::trace::Held;

/// A call that takes longer is waiting for a lock. Abandoning it would leave other locks held, so
/// this is only a last resort.
const PATIENCE: Duration = Duration::from_secs(60);
/// The called function returns here, and the fault stops the thread.
const NOWHERE: u64 = 0;
const STACK_BYTES: u64 = 256 << 10;
const RED_ZONE: u64 = 128;
const DIRECTION_FLAG: u64 = 1 << 10;

pub struct Borrowed<'a> {
    thread: Held,
    memory: &'a File,
    registers: user_regs_struct,
    extended_state: Vec<u8>,
    signal_mask: u64,
    /// The lowest address in use on its stack.
    stack: u64,
    /// It was sent SIGSTOP meanwhile, which cannot be blocked.
    stop_owed: bool,
}

impl<'a> Borrowed<'a> {
    pub fn new(thread: Held, memory: &'a File) -> Result<Self> {
        let (registers, extended_state) = (thread.registers, thread.extended_state()?);
        // Signals wait until the thread is itself again. Blocking SIGSEGV would reset its handler.
        let signal_mask = thread.swap_signal_mask(!(1 << (libc::SIGSEGV - 1)))?;
        Ok(Self {
            thread,
            memory,
            registers,
            extended_state,
            signal_mask,
            stack: registers.rsp - RED_ZONE,
            stop_owed: false,
        })
    }

    /// Runs `work` on a stack of its own, since the thread's may be a coroutine's and nearly full.
    /// Mapping one takes only a few words of that.
    pub fn on_new_stack(
        &mut self,
        [mmap, munmap]: [u64; 2],
        work: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let start = self.call(mmap, [0, STACK_BYTES, access as u64, flags as u64, u64::MAX, 0], || {})?;
        ensure!(start != u64::MAX, "the process has no memory left for memrec's library");
        let own = std::mem::replace(&mut self.stack, start + STACK_BYTES);
        let result = work(self);
        self.stack = own;
        result.and(self.call(munmap, [start, STACK_BYTES], || {}).map(drop))
    }

    /// Returns their address.
    pub fn push(&mut self, bytes: &[u8]) -> Result<u64> {
        self.stack = (self.stack - bytes.len() as u64) & !15;
        self.memory.write_all_at(bytes, self.stack).context("the thread's stack is full")?;
        Ok(self.stack)
    }

    pub fn call<const N: usize>(
        &mut self,
        function: u64,
        arguments: [u64; N],
        mut meanwhile: impl FnMut(),
    ) -> Result<u64> {
        let rsp = self.push(&[[0; 8], NOWHERE.to_le_bytes()].concat())? + 8;
        let [rdi, rsi, rdx, rcx, r8, r9] = std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
        // With no system call named, the kernel restarts none on the way.
        let (orig_rax, eflags) = (u64::MAX, self.registers.eflags & !DIRECTION_FLAG);
        self.thread.set_registers(user_regs_struct {
            rip: function,
            rsp,
            rdi,
            rsi,
            rdx,
            rcx,
            r8,
            r9,
            rax: 0,
            orig_rax,
            eflags,
            ..self.registers
        })?;
        loop {
            self.thread.signal = 0;
            self.thread.resume()?;
            if let Err(error) = self.thread.await_stop(PATIENCE, &mut meanwhile) {
                self.thread.interrupt().ok();
                bail!("the process ended or hung while it was loading memrec's library: {}", error.desc());
            }
            match self.thread.signal {
                libc::SIGSEGV if self.thread.registers.rip == NOWHERE => {
                    return Ok(self.thread.registers.rax);
                }
                0 => {}
                libc::SIGSTOP => self.stop_owed = true,
                signal => bail!("the process met signal {signal} while it was loading memrec's library"),
            }
        }
    }
}

impl Drop for Borrowed<'_> {
    /// The thread is stopped where the kernel delivers signals, as it was at first, so a system call
    /// that it was in is restarted from these registers.
    fn drop(&mut self) {
        self.thread.signal = if self.stop_owed { libc::SIGSTOP } else { 0 };
        self.thread.set_registers(self.registers).ok();
        self.thread.set_extended_state(&self.extended_state).ok();
        self.thread.swap_signal_mask(self.signal_mask).ok();
    }
}
