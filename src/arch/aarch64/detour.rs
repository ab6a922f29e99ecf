//! Detours: the few instructions that the recorder places in another process, and the registers that send a
//! thread there.
//!
//! Every path through those instructions ends where the thread was, with all its state restored. So a thread
//! that is sent on a detour needs no tracer to come back, and the recorder may die at any moment.
//!
//! On aarch64 a jump to an arbitrary address needs a register, which could then not be restored. So the way
//! back is `rt_sigreturn`, on a signal frame that the recorder has made.

#![allow(unsafe_code)]

use std::arch::global_asm;

use libc::user_regs_struct;

use super::tracee::{Registers, SVC_BYTES};
use crate::arch::system_call::{SystemCall, fork};
use crate::seccomp::{ANY, Call};

/// The offset in the code at which each path begins.
const SYSTEM_CALL: u64 = 0;
const RETURNED: u64 = 8;
const REST_OF_CALL: u64 = 48;
const FORK: u64 = 128;
const EXIT_OF_COPY: u64 = 256;
pub const CODE_BYTES: usize = 272;

/// The system calls that a thread makes on its way back.
pub const CALLS: &[Call] = &[
    Call::new("rt_sigreturn", libc::SYS_rt_sigreturn, &[]),
    Call::new("rt_sigprocmask", libc::SYS_rt_sigprocmask, &[libc::SIG_BLOCK as u64, 0, ANY, 8]),
];
/// Whether [`Detours::rest_of_call`] comes back through a signal frame. That needs [`CALLS`], and is
/// impossible under a shadow stack.
pub const REST_RETURNS_BY_SIGNAL_FRAME: bool = true;
/// How many words of its frame [`Detours::original_call`] reads: all up to the end of the general registers.
const REST_WORDS: usize = GENERAL_REGISTERS + GENERAL_WORDS;

/// The bits of the processor's state that say which kind of jump has just been made.
const BRANCH_TYPE: u64 = 3 << 10;
/// The size of the memory that is mapped for calling functions. The saved floating-point and vector registers
/// lie at its start, and the stack grows down from its end.
pub const WORK_AREA_BYTES: u64 = 256 << 10;

/// Where these fields lie in a signal frame, counted in words.
const ALTERNATE_STACK_FLAGS: usize = 19;
const SIGNAL_MASK: usize = 21;
const GENERAL_REGISTERS: usize = 39;
const VECTOR_RECORD: usize = 74;
/// The first word of the record of vector registers: its length and its magic number.
const VECTOR_RECORD_HEAD: u64 = 528 << 32 | 0x4650_8001;
/// A signal frame's general registers are x0 to x30, sp, pc and pstate.
const GENERAL_WORDS: usize = 34;
/// Each of the 32 vector registers takes two words.
const VECTOR_WORDS: usize = 64;
/// The kernel ignores an alternate stack whose flags it does not know, and so keeps the one that the thread
/// has.
const UNKNOWN_STACK_FLAGS: u64 = 0xff;

global_asm!(
    ".pushsection .rodata",
    ".globl memrec_detours",
    ".hidden memrec_detours",
    ".balign 4",
    "memrec_detours:",
    // One system call, and then the way back.
    "1: svc 0; b 2f",

    // A called function returns here. x19 points at the signal frame, x20 at the work area and x21 at errno,
    // whose old value is in x22. `getpid` is called only so that a tracer can see the result in x0.
    ".org memrec_detours + {returned}",
    "mov x8, {getpid}; svc 0",
    "str w22, [x21]; mov sp, x19",
    "mov x0, x20; mov x1, {work_area}; mov x8, {munmap}; svc 0",
    "2: mov x8, {sigreturn}; svc 0",

    // The rest of a call. An error after some progress is reported as that progress, as the kernel does. A
    // second `connect` that times out fails with `EALREADY`, where the first would have failed with
    // `EINPROGRESS`. The result and the current signal mask are then stored in the signal frame.
    ".org memrec_detours + {rest_of_call}",
    "svc 0",
    "cmn x0, {already}; b.ne 3f; mov x0, {in_progress}",
    "3: ldr x1, [sp]; cbz x1, 4f",
    "cmp x0, 0; csel x0, x0, xzr, ge; add x0, x0, x1",
    "4: str x0, [sp, {saved_result}]",
    "mov x0, 0; mov x1, 0; add x2, sp, {saved_mask}; mov x3, 8; mov x8, {sigprocmask}; svc 0; b 2b",

    // The borrowed thread starts the helper, and waits for it. `getpid` is called only so that a tracer can
    // see that the thread is done.
    ".org memrec_detours + {fork}",
    "svc 0",
    "cbz x0, 6f; tbnz x0, 63, 5f",
    "mov x2, {wait_flags}; mov x8, {wait4}; svc 0",
    "5: mov x8, {getpid}; b 1b",
    // The helper must not use the stack, which is the thread's. x5 points at the word for the copy's pid.
    "6: mov w1, -1; mov x2, {unshare}; mov x8, {close_range}; svc 0",
    "cbnz x0, 7f",
    "mov x0, {copy_flags}; mov x1, 0; mov x2, x5; mov x8, {clone}; svc 0",
    "cbnz x0, 7f",
    // The copy waits to be stopped.
    "mov x2, {copy_wait}; stp xzr, x2, [sp, -16]!",
    "mov x0, {monotonic}; mov x2, sp; mov x8, {clock_nanosleep}; svc 0",
    "b 7f",
    ".org memrec_detours + {exit_of_copy}",
    "7: mov x0, 0; mov x8, {exit_group}; svc 0",
    ".org memrec_detours + {bytes}",
    ".popsection",
    returned = const RETURNED,
    rest_of_call = const REST_OF_CALL,
    already = const libc::EALREADY,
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
    work_area = const WORK_AREA_BYTES,
    saved_result = const GENERAL_REGISTERS * 8,
    saved_mask = const SIGNAL_MASK * 8,
    getpid = const libc::SYS_getpid,
    munmap = const libc::SYS_munmap,
    sigprocmask = const libc::SYS_rt_sigprocmask,
    sigreturn = const libc::SYS_rt_sigreturn,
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
    /// Puts a signal frame that leads back to `home` on the stack below `top`. The thread then goes to `pc`,
    /// with `first_registers` in x0 and up.
    fn with_frame(home: Registers, signal_mask: u64, top: u64, pc: u64, first_registers: &[u64]) -> Self {
        let words = signal_frame(&home, signal_mask);
        let address = top.wrapping_sub(8 * words.len() as u64) & !15;
        let mut regs = home.general.regs;
        regs[..first_registers.len()].copy_from_slice(first_registers);
        let general = user_regs_struct { regs, sp: address, pc, pstate: home.general.pstate & !BRANCH_TYPE };
        Self { words, address, registers: home.with_general(general) }
    }
}

/// Builds the frame from which `rt_sigreturn` restores these registers and this signal mask.
fn signal_frame(home: &Registers, signal_mask: u64) -> Vec<u64> {
    let user_regs_struct { regs, sp, pc, pstate } = home.general;
    let mut words = vec![0; GENERAL_REGISTERS];
    words[ALTERNATE_STACK_FLAGS] = UNKNOWN_STACK_FLAGS;
    words[SIGNAL_MASK] = signal_mask;
    words.extend(regs);
    words.extend([sp, pc, pstate]);
    words.resize(VECTOR_RECORD, 0);
    let status_and_control = home.vectors[VECTOR_WORDS];
    words.extend([VECTOR_RECORD_HEAD, status_and_control]);
    words.extend(&home.vectors[..VECTOR_WORDS]);
    // An empty record ends the list of records.
    words.extend([0, 0]);
    words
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
        // The arguments go in x0 to x5, and the call's number in x8.
        let registers = [&arguments[..], &[0, 0, number as u64]].concat();
        Departure::with_frame(home, signal_mask, home.stack_pointer(), self.0 + SYSTEM_CALL, &registers)
    }

    /// Forks a copy of the process by way of a helper, and then goes back as [`Self::system_call`] does. If
    /// the fork succeeds, the copy's pid is written to the address `answer`.
    pub fn fork(self, home: Registers, signal_mask: u64, answer: u64) -> Departure {
        let arguments = [fork::HELPER_FLAGS, 0, 0, 0, 0, answer];
        let mut departure = self.system_call(home, signal_mask, libc::SYS_clone, arguments);
        departure.registers.general.pc = self.0 + FORK;
        departure
    }

    /// Returns the registers with which a copy from [`Self::fork`] exits at once. Returns `None` if the
    /// stopped thread is not in that code.
    pub fn exit_of_copy(self, stopped: Registers) -> Option<Registers> {
        let is_copy = (self.0 + FORK..self.0 + CODE_BYTES as u64).contains(&stopped.pc());
        if !is_copy {
            return None;
        }
        Some(stopped.with_general(user_regs_struct { pc: self.0 + EXIT_OF_COPY, ..stopped.general }))
    }

    /// Whether a thread has reached the call that [`Self::system_call`] sent it to.
    pub fn is_in_system_call(self, registers: &Registers) -> bool {
        registers.pc() == self.0 + SYSTEM_CALL + SVC_BYTES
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
        let WayBack { saved, work_area, errno_address, errno } = way_back;
        let sp = stack & !15;
        let mut regs = home.general.regs;
        regs[..2].copy_from_slice(&arguments);
        regs[19..23].copy_from_slice(&[saved, work_area, errno_address, errno.into()]);
        // A frame pointer of 0 ends the stack, and x30 is the return address.
        regs[29] = 0;
        regs[30] = self.0 + RETURNED;
        let general = user_regs_struct { regs, sp, pc: function, pstate: home.general.pstate & !BRANCH_TYPE };
        Departure { words: vec![0], address: sp - 8, registers: home.with_general(general) }
    }

    /// The result of [`Self::call`], if the thread has reached the system call that shows it.
    pub fn result(self, registers: &Registers) -> Option<u64> {
        // The call is the second instruction there.
        let is_after_call = registers.pc() == self.0 + RETURNED + 2 * SVC_BYTES;
        is_after_call.then_some(registers.general.regs[0])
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
        let mut departure = Departure::with_frame(ended, 0, free_below, self.0 + REST_OF_CALL, &arguments);
        // The kernel does not read the first words of the frame, so they can hold the progress and the first
        // argument.
        departure.words[0] = progress;
        departure.words[1] = ended.system_call().map_or(0, |call| call.arguments[0]);
        departure
    }

    /// Returns where the detours would have to be, for a thread at `pc` to be just before or after the call
    /// of [`Self::rest_of_call`]. That call is aligned to 16 bytes, which rules out most addresses.
    pub fn if_in_rest_of_call(pc: u64) -> Option<Self> {
        let entry = pc & !15;
        if pc != entry && pc != entry + SVC_BYTES {
            return None;
        }
        Some(Self(entry.wrapping_sub(REST_OF_CALL)))
    }

    /// For a thread that has stopped in [`Self::rest_of_call`], returns the registers with which the
    /// program's own call would end now. `stack` has the words at the thread's stack pointer.
    pub fn original_call(self, stopped: &Registers, stack: &[u64; REST_WORDS]) -> Option<Registers> {
        let [progress, first_argument, ..] = *stack;
        let [regs @ .., sp, pc, pstate] = *stack.last_chunk::<GENERAL_WORDS>()?;
        let is_before_call = stopped.pc() == self.0 + REST_OF_CALL;
        let result = if is_before_call { SystemCall::RESTART_UNLESS_HANDLED } else { stopped.result() };
        let result = SystemCall::result_so_far(progress, result)?;
        let original = stopped.with_general(user_regs_struct { regs, sp, pc, pstate });
        Some(original.with_call(first_argument, result).with_result(result))
    }
}
