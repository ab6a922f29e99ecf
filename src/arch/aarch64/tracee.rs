//! The registers of another process's thread, as ptrace gives them.
//!
//! By the time a thread stops, the kernel has dealt with its system call. A call that it will restart has
//! been wound back to its `svc` instruction. Any other call has been forgotten, and its result has
//! overwritten its first argument.

#![allow(unsafe_code)]

use gimli::Register;
use libc::user_regs_struct;
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;

use crate::arch::system_call::SystemCall;

/// A function may keep data this far below its stack pointer.
pub const RED_ZONE: u64 = 0;
/// The ptrace register sets that hold the floating-point and vector registers. The first one that the
/// processor has contains them all.
pub const EXTENDED_REGISTER_SETS: &[usize] = &[NT_ARM_SVE, NT_PRFPREG];
/// A buffer of this size holds such a set on any processor.
pub const EXTENDED_REGISTER_BYTES: usize = 16 << 10;
/// The system calls that wait for input or time, and that only older architectures have.
pub const LEGACY_WAITS: [i64; 0] = [];
pub const LEGACY_EPOLL_WAIT: Option<i64> = None;
/// Whether [`Registers::after_call`] is needed to know of a system call that a stop has ended.
pub const FORGETS_ENDED_CALLS: bool = true;

/// The numbers of ptrace's register sets.
const NT_PRSTATUS: usize = 1;
const NT_PRFPREG: usize = 2;
const NT_ARM_TLS: usize = 0x401;
const NT_ARM_SYSTEM_CALL: usize = 0x404;
const NT_ARM_SVE: usize = 0x405;
const NT_ARM_GCS: usize = 0x410;

/// The instruction `svc 0`, which makes a system call.
const SVC: u32 = 0xd400_0001;
pub(super) const SVC_BYTES: u64 = 4;
/// The register that holds a system call's number.
const CALL_NUMBER: usize = 8;

/// The registers of a stopped thread, and the system call that it is known to be in.
#[derive(Clone, Copy)]
pub struct Registers {
    pub(super) general: user_regs_struct,
    /// The 32 vector registers, and then the status and control words.
    pub(super) vectors: [u64; 66],
    thread_pointer: u64,
    call: Option<SystemCall>,
}

/// Reads the start of one of ptrace's register sets.
///
/// # Safety
/// Any bytes must be a valid `T`.
unsafe fn read_set<T>(thread: Pid, set: usize) -> nix::Result<T> {
    // SAFETY: the caller guarantees that any bytes are a valid `T`, and that includes zeros.
    let mut value: T = unsafe { std::mem::zeroed() };
    let mut span = libc::iovec { iov_base: (&raw mut value).cast(), iov_len: size_of::<T>() };
    // SAFETY: `span` describes `value`, and the kernel writes only within it.
    Errno::result(unsafe { libc::ptrace(libc::PTRACE_GETREGSET, thread.as_raw(), set, &raw mut span) })?;
    Ok(value)
}

/// Whether a stopped thread has a guarded control stack, against which the processor checks its returns.
pub fn has_guarded_stack(thread: Pid) -> bool {
    const PR_SHADOW_STACK_ENABLE: u64 = 1;
    // SAFETY: any bytes are a valid array of integers.
    let state = unsafe { read_set::<[u64; 3]>(thread, NT_ARM_GCS) };
    // A kernel or a processor without the feature refuses the request.
    state.is_ok_and(|[enabled, ..]| enabled & PR_SHADOW_STACK_ENABLE != 0)
}

/// Whether a detour's way back restores all of this state. It does not if the registers of SVE are in use,
/// since the detour's signal frame has no place for them.
pub fn is_restored_by_detour(extended_state: &[u8]) -> bool {
    const PLAIN_STATE_BYTES: usize = 528;
    const SVE_FLAGS_OFFSET: usize = 12;
    const SVE_PT_REGS_SVE: u8 = 1;
    extended_state.len() <= PLAIN_STATE_BYTES || extended_state[SVE_FLAGS_OFFSET] & SVE_PT_REGS_SVE == 0
}

impl Default for Registers {
    fn default() -> Self {
        let general = user_regs_struct { regs: [0; _], sp: 0, pc: 0, pstate: 0 };
        Self { general, vectors: [0; _], thread_pointer: 0, call: None }
    }
}

impl Registers {
    /// Reads a thread's registers. This fails unless the thread is stopped.
    pub fn of(thread: Pid) -> nix::Result<Self> {
        // SAFETY: `user_regs_struct` has only integers, so any bytes are valid.
        let general: user_regs_struct = unsafe { read_set(thread, NT_PRSTATUS) }?;
        // SAFETY: any bytes are a valid array of integers.
        let vectors: [u64; 66] = unsafe { read_set(thread, NT_PRFPREG) }?;
        // SAFETY: any bytes are a valid integer.
        let thread_pointer: u64 = unsafe { read_set(thread, NT_ARM_TLS) }?;
        // SAFETY: any bytes are a valid integer.
        let current_call: i32 = unsafe { read_set(thread, NT_ARM_SYSTEM_CALL) }?;

        let registers = Self { general, vectors, thread_pointer, call: None };
        let first_argument = general.regs[0];
        if current_call >= 0 {
            return Ok(registers.with_call(first_argument, registers.result()));
        }
        let next_instruction = ptrace::read(thread, general.pc as ptrace::AddressType);
        if next_instruction.is_ok_and(|word| word as u32 == SVC) {
            return Ok(registers.with_call(first_argument, SystemCall::RESTART_UNLESS_HANDLED));
        }
        Ok(registers)
    }

    /// Notes the system call that the registers describe. Its first argument and its result share x0, so both
    /// are given.
    pub(super) fn with_call(self, first_argument: u64, result: i64) -> Self {
        let [_, b, c, d, e, f, ..] = self.general.regs;
        let number = self.general.regs[CALL_NUMBER] as i64;
        let arguments = [first_argument, b, c, d, e, f];
        Self { call: Some(SystemCall { number, arguments, result }), ..self }
    }

    /// Adds the knowledge that the thread has just left a system call with this first argument.
    pub fn after_call(self, first_argument: u64) -> Self {
        if self.call.is_some() { self } else { self.with_call(first_argument, self.result()) }
    }

    /// Sets a stopped thread's general registers to these. memrec never changes the others through this type.
    pub fn give_to(&self, thread: Pid) -> nix::Result<()> {
        ptrace::setregs(thread, self.general)
    }

    /// Replaces the general registers, and forgets any system call.
    pub(super) fn with_general(self, general: user_regs_struct) -> Self {
        Self { general, call: None, ..self }
    }

    pub fn pc(&self) -> u64 {
        self.general.pc
    }

    pub fn stack_pointer(&self) -> u64 {
        self.general.sp
    }

    pub fn thread_pointer(&self) -> u64 {
        self.thread_pointer
    }

    /// The general registers, with their DWARF numbers.
    pub fn general(&self) -> impl Iterator<Item = (Register, u64)> + use<> {
        (0..).map(Register).zip(self.general.regs.into_iter().chain([self.general.sp]))
    }

    /// The result of the system call that the thread has just left.
    pub fn result(&self) -> i64 {
        self.general.regs[0] as i64
    }

    /// The system call that the thread is in or has just left, if that is known.
    pub fn system_call(&self) -> Option<SystemCall> {
        self.call
    }

    /// Whether the kernel itself ends the thread's call if a signal handler runs first. On aarch64 it does
    /// not, since it has forgotten the call.
    pub fn leaves_restart_to_kernel(&self) -> bool {
        false
    }

    /// Changes the result of the system call that the thread has just left.
    pub fn with_result(mut self, result: i64) -> Self {
        self.general.regs[0] = result as u64;
        self.call = self.call.map(|call| SystemCall { result, ..call });
        self
    }

    /// Makes the thread run the system call that it has just left again.
    pub fn restarting_call(mut self) -> Self {
        let Some(call) = self.call else { return self };
        let first_argument = call.arguments[0];
        self.general.regs[0] = first_argument;
        self.general.pc -= SVC_BYTES;
        self.with_call(first_argument, SystemCall::RESTART_UNLESS_HANDLED)
    }
}
