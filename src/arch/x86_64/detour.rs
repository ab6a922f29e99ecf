//! Detours: the few instructions that the recorder places in another process, and the registers that send a
//! thread there.
//!
//! Every path through those instructions ends where the thread was, with all its state restored. So a thread
//! that is sent on a detour needs no tracer to come back, and the recorder may die at any moment.

#![allow(unsafe_code)]

use std::arch::global_asm;

use libc::user_regs_struct;

use super::tracee::{RED_ZONE, Registers};
use crate::arch::system_call::{SystemCall, fork};
use crate::seccomp::{ANY, Call};

/// The offset in the code at which each path begins.
const SYSTEM_CALL: u64 = 0;
const RETURNED: u64 = 8;
const REST_OF_CALL: u64 = 128;
const FORK: u64 = 176;
const EXIT_OF_COPY: u64 = 304;
pub const CODE_BYTES: usize = 320;

/// The system calls that a thread makes on its way back.
pub const CALLS: &[Call] =
    &[Call::new("rt_sigprocmask", libc::SYS_rt_sigprocmask, &[libc::SIG_SETMASK as u64, ANY, 0, 8])];
/// Whether [`Detours::rest_of_call`] comes back through a signal frame. That would need [`CALLS`], and would
/// be impossible under a shadow stack.
pub const REST_RETURNS_BY_SIGNAL_FRAME: bool = false;
/// How many words [`Detours::rest_of_call`] keeps on the stack.
const REST_WORDS: usize = 9;

const SYSCALL_BYTES: u64 = 2;
/// With this in `orig_rax`, the kernel takes the thread to be in no system call, and so restarts none.
const NO_SYSTEM_CALL: u64 = u64::MAX;

const DIRECTION_FLAG: u64 = 1 << 10;
/// The parts of the extended state that compiled code changes: x87, SSE, AVX, AVX-512 and APX.
const CLOBBERED_STATE: u32 = 0x800e7;
/// The size of the memory that is mapped for calling functions. The saved floating-point and vector registers
/// lie at its start, and the stack grows down from its end.
pub const WORK_AREA_BYTES: u64 = 256 << 10;

global_asm!(
    ".pushsection .rodata",
    ".globl memrec_detours",
    ".hidden memrec_detours",
    "memrec_detours:",
    // One system call, and then the way back.
    "syscall",
    "jmp 2f",

    // A called function returns here. rbx points at the thread's saved registers, r12 at the work area and
    // r13 at errno, whose old value is in r14. `getpid` is called only so that a tracer can see the result in
    // rdi.
    ".org memrec_detours + {returned}",
    "mov rdi, rax; mov eax, {getpid}; syscall",
    "mov [r13], r14d",
    "mov eax, {clobbered}; xor edx, edx; xrstor64 [r12]",
    "mov rsp, rbx",
    "mov eax, {munmap}; mov rdi, r12; mov esi, {work_area}; syscall",
    // The way back restores the signal mask and the registers from the stack.
    "2: mov eax, {sigprocmask}; mov edi, {set_mask}; mov rsi, rsp; xor edx, edx; mov r10d, 8; syscall",
    "pop rax",
    "pop rax; pop rbx; pop rcx; pop rdx; pop rsi; pop rdi",
    "pop r8; pop r9; pop r10; pop r11; pop r12; pop r13; pop r14",
    "popfq; ret {red_zone}",

    // The rest of a call. An error after some progress is reported as that progress, as the kernel does. A
    // second `connect` that times out fails with `EALREADY`, where the first would have failed with
    // `EINPROGRESS`. r11 and rcx are free to use: any system call leaves the flags in r11, and overwrites
    // rcx.
    ".org memrec_detours + {rest_of_call}",
    "syscall",
    "cmp rax, {already}; jne 3f; mov rax, {in_progress}",
    "3: pop rcx; jrcxz 4f",
    "add rax, rcx; cmp rax, rcx; cmovl rax, rcx",
    "4: push r11; popfq",
    "pop rdi; pop rsi; pop rdx; pop r10; pop r8; pop r9",
    "pop rcx; pop rsp; jmp rcx",

    // The borrowed thread starts the helper, and waits for it. `getpid` is called only so that a tracer can
    // see that the thread is done.
    ".org memrec_detours + {fork}",
    "syscall",
    "test eax, eax; jz 6f; js 5f",
    "mov edi, eax; mov edx, {wait_flags}; mov eax, {wait4}; syscall",
    "5: mov eax, {getpid}; jmp memrec_detours",
    // The helper must not use the stack, which is the thread's. r9 points at the word for the copy's pid.
    "6: xor edi, edi; or esi, -1; mov edx, {unshare}; mov eax, {close_range}; syscall",
    "test eax, eax; jnz 7f",
    "mov edi, {copy_flags}; xor esi, esi; mov rdx, r9; mov eax, {clone}; syscall",
    "test eax, eax; jnz 7f",
    // The copy waits to be stopped.
    "push {copy_wait}; push rax",
    "mov edi, {monotonic}; mov rdx, rsp; mov eax, {clock_nanosleep}; syscall",
    "jmp 7f",
    ".org memrec_detours + {exit_of_copy}",
    "7: xor edi, edi; mov eax, {exit_group}; syscall",
    ".org memrec_detours + {bytes}",
    ".popsection",
    returned = const RETURNED,
    rest_of_call = const REST_OF_CALL,
    already = const -libc::EALREADY,
    in_progress = const -libc::EINPROGRESS,
    fork = const FORK,
    exit_of_copy = const EXIT_OF_COPY,
    wait_flags = const fork::WAIT_FLAGS,
    copy_flags = const fork::COPY_FLAGS,
    copy_wait = const fork::COPY_WAIT_NANOS,
    unshare = const libc::CLOSE_RANGE_UNSHARE,
    monotonic = const libc::CLOCK_MONOTONIC,
    wait4 = const libc::SYS_wait4,
    close_range = const libc::SYS_close_range,
    clone = const libc::SYS_clone,
    clock_nanosleep = const libc::SYS_clock_nanosleep,
    exit_group = const libc::SYS_exit_group,
    bytes = const CODE_BYTES,
    clobbered = const CLOBBERED_STATE,
    work_area = const WORK_AREA_BYTES,
    red_zone = const RED_ZONE,
    getpid = const libc::SYS_getpid,
    munmap = const libc::SYS_munmap,
    sigprocmask = const libc::SYS_rt_sigprocmask,
    set_mask = const libc::SIG_SETMASK,
);

// SAFETY: the assembly above defines this symbol in read-only data, and pads it to `CODE_BYTES`.
unsafe extern "C" {
    /// The machine code of the detours.
    #[link_name = "memrec_detours"]
    pub safe static CODE: [u8; CODE_BYTES];
}

/// What starts a thread on a detour: words to write to its stack, and then the registers to give it.
pub struct Departure {
    pub words: Vec<u64>,
    /// Where the words go.
    pub address: u64,
    pub registers: Registers,
}

impl Departure {
    /// Puts the words on the stack below any data of the interrupted function, and points rsp at them.
    fn below_red_zone(words: Vec<u64>, registers: user_regs_struct) -> Self {
        let address = registers.rsp.wrapping_sub(RED_ZONE + 8 * words.len() as u64);
        let registers = Registers(user_regs_struct { rsp: address, orig_rax: NO_SYSTEM_CALL, ..registers });
        Self { words, address, registers }
    }
}

/// What a thread needs in order to come back from a function.
#[derive(Clone, Copy)]
pub struct WayBack {
    /// The address at which the thread's first [`Departure`] has saved its registers.
    pub saved: u64,
    pub work_area: u64,
    pub errno_address: u64,
    /// The value that errno is to have again.
    pub errno: u32,
}

/// The address of [`CODE`] in a process.
#[derive(Clone, Copy)]
pub struct Detours(pub u64);

impl Detours {
    /// Makes one system call, and then goes back to the registers `home` and to `signal_mask`.
    pub fn system_call(
        self,
        home: Registers,
        signal_mask: u64,
        number: i64,
        arguments: [u64; 6],
    ) -> Departure {
        let own = home.0;
        // If the thread was waiting in a call, the way back restarts that call as the kernel would.
        let (home_rip, home_rax) = match home.system_call().filter(SystemCall::will_restart) {
            None => (own.rip, own.rax),
            Some(call) if call.result == SystemCall::RESUME_TIMED_WAIT => {
                (own.rip - SYSCALL_BYTES, libc::SYS_restart_syscall as u64)
            }
            Some(call) => (own.rip - SYSCALL_BYTES, call.number as u64),
        };
        // The words are in the order in which the way back pops them.
        let mut words = vec![signal_mask, home_rax, own.rbx, own.rcx, own.rdx, own.rsi, own.rdi];
        words.extend([own.r8, own.r9, own.r10, own.r11, own.r12, own.r13, own.r14, own.eflags, home_rip]);
        let rip = self.0 + SYSTEM_CALL;
        let rax = number as u64;
        let [rdi, rsi, rdx, r10, r8, r9] = arguments;
        Departure::below_red_zone(words, user_regs_struct { rip, rax, rdi, rsi, rdx, r10, r8, r9, ..own })
    }

    /// Forks a copy of the process by way of a helper, and then goes back as [`Self::system_call`] does. If
    /// the fork succeeds, the copy's pid is written to the address `answer`.
    pub fn fork(self, home: Registers, signal_mask: u64, answer: u64) -> Departure {
        let arguments = [fork::HELPER_FLAGS, 0, 0, 0, 0, answer];
        let mut departure = self.system_call(home, signal_mask, libc::SYS_clone, arguments);
        departure.registers.0.rip = self.0 + FORK;
        departure
    }

    /// Returns the registers with which a copy from [`Self::fork`] exits at once. Returns `None` if the
    /// stopped thread is not in that code.
    pub fn exit_of_copy(self, stopped: Registers) -> Option<Registers> {
        let is_copy = (self.0 + FORK..self.0 + CODE_BYTES as u64).contains(&stopped.pc());
        if !is_copy {
            return None;
        }
        Some(Registers(user_regs_struct {
            rip: self.0 + EXIT_OF_COPY,
            orig_rax: NO_SYSTEM_CALL,
            ..stopped.0
        }))
    }

    /// Whether a thread has reached the call that [`Self::system_call`] sent it to.
    pub fn is_in_system_call(self, registers: &Registers) -> bool {
        registers.pc() == self.0 + SYSTEM_CALL + SYSCALL_BYTES
    }

    /// Calls a function on the stack that ends at `stack`, and then goes back as `way_back` says.
    pub fn call(
        self,
        home: Registers,
        way_back: WayBack,
        stack: u64,
        function: u64,
        arguments: [u64; 2],
    ) -> Departure {
        // The stack must be aligned to 16 bytes before the return address is pushed.
        let address = (stack & !15) - 8;
        let [rdi, rsi] = arguments;
        let registers = Registers(user_regs_struct {
            rip: function,
            rsp: address,
            rdi,
            rsi,
            rbx: way_back.saved,
            r12: way_back.work_area,
            r13: way_back.errno_address,
            r14: way_back.errno.into(),
            orig_rax: NO_SYSTEM_CALL,
            eflags: home.0.eflags & !DIRECTION_FLAG,
            ..home.0
        });
        Departure { words: vec![self.0 + RETURNED], address, registers }
    }

    /// The result of [`Self::call`], if the thread has reached the system call that shows it.
    pub fn result(self, registers: &Registers) -> Option<u64> {
        let call = registers.system_call()?;
        let has_returned = (self.0 + RETURNED..self.0 + REST_OF_CALL).contains(&registers.pc());
        (has_returned && call.number == libc::SYS_getpid).then_some(call.arguments[0])
    }

    /// Makes a call again with other arguments, and returns from it with `progress` added to the result.
    /// `ended` are the registers with which the first call ended. The detour uses the stack below
    /// `free_below`.
    pub fn rest_of_call(
        self,
        ended: Registers,
        progress: u64,
        arguments: [u64; 6],
        free_below: u64,
    ) -> Departure {
        let own = ended.0;
        let words: [u64; REST_WORDS] =
            [progress, own.rdi, own.rsi, own.rdx, own.r10, own.r8, own.r9, own.rip, own.rsp];
        let address = free_below.wrapping_sub(size_of_val(&words) as u64);
        let [rdi, rsi, rdx, r10, r8, r9] = arguments;
        let registers = Registers(user_regs_struct {
            rip: self.0 + REST_OF_CALL,
            rsp: address,
            rax: own.orig_rax,
            orig_rax: NO_SYSTEM_CALL,
            rdi,
            rsi,
            rdx,
            r10,
            r8,
            r9,
            ..own
        });
        Departure { words: words.into(), address, registers }
    }

    /// Returns where the detours would have to be, for a thread at `pc` to be just before or after the call
    /// of [`Self::rest_of_call`]. That call is aligned to 16 bytes, which rules out most addresses.
    pub fn if_in_rest_of_call(pc: u64) -> Option<Self> {
        let entry = pc & !15;
        if pc != entry && pc != entry + SYSCALL_BYTES {
            return None;
        }
        Some(Self(entry.wrapping_sub(REST_OF_CALL)))
    }

    /// For a thread that has stopped in [`Self::rest_of_call`], returns the registers with which the
    /// program's own call would end now. `stack` has the words at the thread's stack pointer.
    pub fn original_call(self, stopped: &Registers, stack: &[u64; REST_WORDS]) -> Option<Registers> {
        let [progress, rdi, rsi, rdx, r10, r8, r9, rip, rsp] = *stack;
        let is_before_call = stopped.pc() == self.0 + REST_OF_CALL;
        let orig_rax = if is_before_call { stopped.0.rax } else { stopped.system_call()?.number as u64 };
        let result = if is_before_call { SystemCall::RESTART_UNLESS_HANDLED } else { stopped.result() };
        let rax = SystemCall::result_so_far(progress, result)? as u64;
        Some(Registers(user_regs_struct { orig_rax, rax, rdi, rsi, rdx, r10, r8, r9, rip, rsp, ..stopped.0 }))
    }
}
