//! The registers of another process's thread, as ptrace gives them.

#![allow(unsafe_code)]

use gimli::Register;
use libc::user_regs_struct;
use nix::sys::ptrace;
use nix::unistd::Pid;

use crate::arch::system_call::SystemCall;

/// A function may keep data this far below its stack pointer.
pub const RED_ZONE: u64 = 128;
/// The ptrace register sets that hold the floating-point and vector registers. The only one is
/// `NT_X86_XSTATE`.
pub const EXTENDED_REGISTER_SETS: &[usize] = &[0x202];
/// A buffer of this size holds that set on any processor.
pub const EXTENDED_REGISTER_BYTES: usize = 16 << 10;
/// The system calls that wait for input or time, and that newer architectures lack.
pub const LEGACY_WAITS: [i64; 4] = [libc::SYS_poll, libc::SYS_select, libc::SYS_epoll_wait, libc::SYS_pause];
pub const LEGACY_EPOLL_WAIT: Option<i64> = Some(libc::SYS_epoll_wait);
/// Whether [`Registers::after_call`] is needed to know of a system call that a stop has ended.
pub const FORGETS_ENDED_CALLS: bool = false;

/// A guarded control stack is aarch64's form of a shadow stack, so no thread has one here.
pub fn has_guarded_stack(_thread: Pid) -> bool {
    false
}

/// Whether a detour's way back restores all of this state. On x86-64 a system call changes none of it.
pub fn is_restored_by_detour(_extended_state: &[u8]) -> bool {
    true
}

/// The general registers of a stopped thread.
#[derive(Clone, Copy)]
pub struct Registers(pub(super) user_regs_struct);

impl Default for Registers {
    fn default() -> Self {
        // SAFETY: `user_regs_struct` has only integers, for which zero is valid.
        Self(unsafe { std::mem::zeroed() })
    }
}

impl Registers {
    /// Reads a thread's registers. This fails unless the thread is stopped.
    pub fn of(thread: Pid) -> nix::Result<Self> {
        ptrace::getregs(thread).map(Self)
    }

    /// Adds the knowledge that the thread has just left a system call with this first argument.
    pub fn after_call(self, first_argument: u64) -> Self {
        Self(user_regs_struct { rdi: first_argument, ..self.0 })
    }

    /// Sets a stopped thread's registers to these.
    pub fn give_to(&self, thread: Pid) -> nix::Result<()> {
        ptrace::setregs(thread, self.0)
    }

    pub fn pc(&self) -> u64 {
        self.0.rip
    }

    pub fn stack_pointer(&self) -> u64 {
        self.0.rsp
    }

    pub fn thread_pointer(&self) -> u64 {
        self.0.fs_base
    }

    /// The general registers, with their DWARF numbers.
    pub fn general(&self) -> impl Iterator<Item = (Register, u64)> + use<> {
        let user_regs_struct { rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, .. } = self.0;
        let user_regs_struct { r8, r9, r10, r11, r12, r13, r14, r15, .. } = self.0;
        let in_dwarf_order = [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15];
        (0..).map(Register).zip(in_dwarf_order)
    }

    /// The system call that the thread is in or has just left, if there is one.
    pub fn system_call(&self) -> Option<SystemCall> {
        let user_regs_struct { orig_rax, rdi, rsi, rdx, r10, r8, r9, .. } = self.0;
        let number = orig_rax as i64;
        if number < 0 {
            return None;
        }
        Some(SystemCall { number, arguments: [rdi, rsi, rdx, r10, r8, r9], result: self.result() })
    }

    /// The result of the system call that the thread has just left.
    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    /// Makes the thread run the system call that it has just left again, unless a signal's handler runs
    /// first.
    pub fn restarting_call(self) -> Self {
        self.with_result(SystemCall::RESTART_UNLESS_HANDLED)
    }

    /// Whether the kernel itself ends the thread's call if a signal's handler runs first.
    pub fn leaves_restart_to_kernel(&self) -> bool {
        self.system_call().is_some_and(|call| call.will_restart())
    }

    /// Changes the result of the system call that the thread has just left.
    pub fn with_result(self, result: i64) -> Self {
        Self(user_regs_struct { rax: result as u64, ..self.0 })
    }
}
