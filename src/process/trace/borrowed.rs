//! Makes a held thread call functions, and then leaves it as if it never had.
//!
//! The thread is on one of the paths of [`Detours`] throughout. Both before and after each change that is
//! made to it here, the thread would find its way back by itself. So nothing depends on memrec staying alive.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;

use super::detours::ReplacedBytes;
use super::held::HeldThread;
use super::tracee::{FAULTS, Tracee};
use crate::arch::native::detour::{self, Departure, Detours, WORK_AREA_BYTES, WayBack};
use crate::arch::native::tracee::Registers;
use crate::arch::system_call::SystemCall;
use crate::process::Pid;
use crate::process::memory::ProcessMemory;
use crate::process::status::{Status, signal_bit};
use crate::seccomp::{Call, PRIVATE_MEMORY, READ_WRITE};

/// A call that takes longer than this is left to finish by itself.
const PATIENCE: Duration = Duration::from_secs(20);
/// The other threads are let go after this time, since the call may be spinning on a lock that one of them
/// has.
const OTHERS_HELD_FOR: Duration = Duration::from_millis(100);

/// A held thread that makes calls for memrec. It gets its own state back when this is dropped.
pub struct Borrowed<'a, 't> {
    thread: &'a mut Tracee<'t>,
    /// The process's other threads. They stay held for as long as the borrowed one makes progress without
    /// them.
    others: Vec<HeldThread<'t>>,
    memory: &'a ProcessMemory,
    detours: Detours,
    /// The bytes to put back, if the detours were installed for this thread alone.
    replaced: Option<ReplacedBytes>,
    /// The registers that the thread had when it was borrowed. The next two fields are from then too.
    home: Registers,
    extended_state: Vec<u8>,
    signal_mask: u64,
    /// How the thread returns from a function. It is `None` until the work area has been mapped.
    way_back: Option<WayBack>,
    /// The lowest address in use in the work area.
    stack: u64,
}

/// Whether memrec has a signal pending that asks it to end. The recorder blocks these signals, and cannot
/// read them in its usual way while it waits for a thread.
pub fn is_asked_to_end() -> bool {
    let status = Status::of(Pid::this());
    [libc::SIGINT, libc::SIGTERM, libc::SIGHUP].into_iter().any(|signal| status.is_pending(signal))
}

impl<'a, 't> Borrowed<'a, 't> {
    /// The system calls by which a borrowed thread finds its way back.
    pub const CALLS: &'static [Call] = detour::CALLS;

    /// Borrows a thread. The caller must check that the thread's seccomp filters allow [`Self::CALLS`], and
    /// any call that the caller will have it make.
    pub fn new(
        thread: &'a mut HeldThread<'t>,
        others: Vec<HeldThread<'t>>,
        memory: &'a ProcessMemory,
    ) -> Result<Self> {
        ensure!(!thread.has_shadow_stack(), "it has a shadow stack, so none of its threads can be borrowed");
        let (detours, replaced) = thread.process.install_detours(memory)?;
        let thread = &mut thread.tracee;
        let home = *thread.registers();
        let extended_state = thread.extended_state()?;
        let signal_mask = thread.signal_mask()?;
        Ok(Self {
            thread,
            others,
            memory,
            detours,
            replaced,
            home,
            extended_state,
            signal_mask,
            way_back: None,
            stack: 0,
        })
    }

    /// Maps the work area and saves errno. This must come before any [`Self::push`] or [`Self::call`].
    /// `errno_location` is the address of libc's `__errno_location`.
    pub fn prepare_calls(&mut self, errno_location: u64) -> Result<()> {
        let way_back = self.map_work_area()?;
        let errno_address = self.call(errno_location, [0; 2])?;
        let mut errno = [0; 4];
        self.memory.read(errno_address, &mut errno)?;
        self.way_back = Some(WayBack { errno_address, errno: u32::from_le_bytes(errno), ..way_back });
        Ok(())
    }

    /// Maps the memory that serves as the stack of called functions. The thread's own stack may be a
    /// coroutine's, and nearly full.
    fn map_work_area(&mut self) -> Result<WayBack> {
        let no_file = u64::MAX;
        let arguments = [0, WORK_AREA_BYTES, READ_WRITE as u64, PRIVATE_MEMORY as u64, no_file, 0];
        let (saved, result) = self.depart_for_system_call(libc::SYS_mmap, arguments)?;
        let work_area = u64::try_from(result).ok().context("it has no memory left")?;
        self.memory.write(work_area, &self.extended_state)?;
        self.stack = work_area + WORK_AREA_BYTES;
        // Until errno has been found, a spare word stands in for it.
        let errno_address = self.push(&[0; 4])?;
        let way_back = WayBack { saved, work_area, errno_address, errno: 0 };
        self.way_back = Some(way_back);
        Ok(way_back)
    }

    /// Makes a system call, and returns its result or its errno negated. This must not be used after
    /// [`Self::prepare_calls`].
    pub fn system_call(&mut self, number: i64, arguments: [u64; 6]) -> Result<i64> {
        let (_saved, result) = self.depart_for_system_call(number, arguments)?;
        Ok(result)
    }

    /// Whether the process adopts the orphans among its descendants. If the question fails, the answer is
    /// yes. This must not be used after [`Self::prepare_calls`].
    pub fn is_subreaper(&mut self) -> Result<bool> {
        let answer = self.spare_word()?;
        let result =
            self.system_call(libc::SYS_prctl, [libc::PR_GET_CHILD_SUBREAPER as u64, answer, 0, 0, 0, 0])?;
        Ok(result != 0 || self.memory.word(answer) != Some(0))
    }

    /// Forks a copy of the process with [`Detours::fork`]. Returns the copy's pid in the process's own
    /// namespace, and where the copy has the detours. This must not be used after [`Self::prepare_calls`].
    pub fn fork(&mut self) -> Result<(u32, Detours)> {
        let answer = self.spare_word()?;
        self.run_detour(&self.detours.fork(self.home, self.signal_mask, answer))?;
        let pid = self.memory.word(answer).filter(|&pid| pid != 0).context("it cannot fork")?;
        Ok((pid as u32, self.detours))
    }

    /// Zeroes a word on the thread's stack, below all that a detour keeps there, and returns its address.
    fn spare_word(&self) -> Result<u64> {
        let lowest = self.detours.system_call(self.home, self.signal_mask, 0, [0; 6]).address;
        let address = lowest.wrapping_sub(8);
        self.memory.write_unforced(address, &[0])?;
        Ok(address)
    }

    /// Makes a system call. Returns where the thread's own registers are saved, and the call's result.
    fn depart_for_system_call(&mut self, number: i64, arguments: [u64; 6]) -> Result<(u64, i64)> {
        let departure = self.detours.system_call(self.home, self.signal_mask, number, arguments);
        self.run_detour(&departure)?;
        Ok((departure.address, self.thread.registers().result()))
    }

    /// Sends the thread on a detour, and runs it to the end of the last system call before the way back.
    fn run_detour(&mut self, departure: &Departure) -> Result<()> {
        self.thread.depart(departure, self.memory)?;
        // Signals must wait until the thread has its own state back. Faults stay unblocked, because the
        // kernel resets the handler of a blocked one.
        let all_but_faults = FAULTS.iter().fold(u64::MAX, |mask, &fault| mask & !signal_bit(fault));
        self.thread.set_signal_mask(all_but_faults)?;
        let detours = self.detours;
        self.run_until(|registers| detours.is_in_system_call(registers).then_some(()))
    }

    /// Copies bytes to the work area, and returns their address.
    pub fn push(&mut self, bytes: &[u8]) -> Result<u64> {
        self.stack -= bytes.len().next_multiple_of(8) as u64;
        self.memory.write(self.stack, bytes)?;
        Ok(self.stack)
    }

    /// Calls a function of the process, and returns its result.
    pub fn call(&mut self, function: u64, arguments: [u64; 2]) -> Result<u64> {
        let detours = self.detours;
        let way_back = self.way_back.context("it has no memory left")?;
        let departure = detours.call(self.home, way_back, self.stack, function, arguments);
        self.thread.depart(&departure, self.memory)?;
        self.run_until(|registers| detours.result(registers))
    }

    pub fn release_others(&mut self) {
        self.others.clear();
    }

    /// Runs the thread from one system call to the next, until `reached` returns a value for its registers.
    /// The thread is then stopped just after that call.
    fn run_until<T>(&mut self, reached: impl Fn(&Registers) -> Option<T>) -> Result<T> {
        let began = Instant::now();
        loop {
            let give_up = |waited: Duration| {
                if began.elapsed() > OTHERS_HELD_FOR {
                    self.others.clear();
                }
                began.elapsed() > PATIENCE || (waited > OTHERS_HELD_FOR && is_asked_to_end())
            };
            match self.thread.run_to_next_stop(give_up) {
                Err(Errno::ETIMEDOUT) => {
                    bail!("it is waiting for one of its own locks, and will go on once it has that")
                }
                result => result.ok().context("it has ended")?,
            }
            if let Some(signal) = self.thread.fault() {
                self.thread.stop_on_way_out()?;
                bail!("it met signal {signal}");
            }
            let registers = *self.thread.registers();
            if let Some(result) = reached(&registers) {
                self.thread.stop_on_way_out()?;
                return Ok(result);
            }
            // These calls suggest that the thread needs a lock, which one of the held threads may have.
            let waits_for_lock =
                |call: SystemCall| [libc::SYS_futex, libc::SYS_sched_yield].contains(&call.number);
            if registers.system_call().is_some_and(waits_for_lock) {
                self.release_others();
            }
        }
    }

    /// Restores the thread's state. The detour's way back would do that too, but this way the kernel restarts
    /// the thread's own system call. So a signal that came meanwhile interrupts that call, as it should.
    fn give_back(&mut self) -> Result<()> {
        ensure!(self.thread.is_stopped(), "it comes back by itself");
        self.thread.set_extended_state(&self.extended_state)?;
        if let Some(WayBack { work_area, errno_address, errno, .. }) = self.way_back.take() {
            self.memory.write(errno_address, &errno.to_le_bytes())?;
            self.system_call(libc::SYS_munmap, [work_area, WORK_AREA_BYTES, 0, 0, 0, 0])?;
            // Any system call clears the wide part of aarch64's vector registers.
            self.thread.set_extended_state(&self.extended_state)?;
        }
        self.thread.set_signal_mask(self.signal_mask)?;
        self.thread.set_registers(self.home)?;
        if let Some(bytes) = self.replaced {
            self.memory.write(self.detours.0, &bytes)?;
        }
        Ok(())
    }
}

impl Drop for Borrowed<'_, '_> {
    fn drop(&mut self) {
        self.give_back().ok();
    }
}
