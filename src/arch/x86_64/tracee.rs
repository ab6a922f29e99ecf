//! The registers of another process's thread, as ptrace gives them.

use gimli::Register;
use libc::user_regs_struct;

/// A function may keep data this far below its stack pointer.
pub const RED_ZONE: u64 = 128;
/// `NT_X86_XSTATE`: the set of floating-point and vector registers.
pub const EXTENDED_REGISTER_SET: usize = 0x202;
/// More than that set takes on any processor.
pub const EXTENDED_REGISTER_BYTES: usize = 16 << 10;
/// The calls that wait for input or time, which only this architecture and other old ones have.
pub const LEGACY_WAITS: [i64; 4] = [libc::SYS_poll, libc::SYS_select, libc::SYS_epoll_wait, libc::SYS_pause];

#[derive(Clone, Copy)]
pub struct Registers(pub(super) user_regs_struct);

/// The system call that a thread was stopped in, or just after.
#[derive(Clone, Copy)]
pub struct SystemCall {
    pub number: i64,
    pub arguments: [u64; 6],
    pub result: i64,
}

impl SystemCall {
    /// Has the kernel run the call again, unless a signal's handler runs first.
    pub const RESTART_UNLESS_HANDLED: i64 = -514;
    /// Has the kernel go on with a timed wait, through `restart_syscall`.
    pub const RESUME_TIMED_WAIT: i64 = -516;

    /// Whether the call was waiting, and goes on when the thread does.
    pub fn will_restart(&self) -> bool {
        (Self::RESUME_TIMED_WAIT..=-512).contains(&self.result)
    }
}

impl From<user_regs_struct> for Registers {
    fn from(registers: user_regs_struct) -> Self {
        Self(registers)
    }
}

impl From<Registers> for user_regs_struct {
    fn from(registers: Registers) -> Self {
        registers.0
    }
}

impl Registers {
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
        let it = self.0;
        let first = [it.rax, it.rdx, it.rcx, it.rbx, it.rsi, it.rdi, it.rbp, it.rsp];
        (0..)
            .map(Register)
            .zip(first.into_iter().chain([it.r8, it.r9, it.r10, it.r11, it.r12, it.r13, it.r14, it.r15]))
    }

    pub fn system_call(&self) -> Option<SystemCall> {
        let it = self.0;
        let (number, arguments) = (it.orig_rax as i64, [it.rdi, it.rsi, it.rdx, it.r10, it.r8, it.r9]);
        (number >= 0).then_some(SystemCall { number, arguments, result: it.rax as i64 })
    }

    pub fn with_system_call_result(self, result: i64) -> Self {
        Self(user_regs_struct { rax: result as u64, ..self.0 })
    }
}
