//! Works out what a seccomp filter does with a system call, and lists the calls that the agent makes.
//!
//! The agent uses this module too, so nothing here allocates.

/// Stands for an argument that varies, such as a pointer, a length or a descriptor. It is valid as none of
/// those, so a call that is tried with it does nothing.
pub const ANY: u64 = -4096_i64 as u64;

/// A system call that memrec may have a program make.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    pub name: &'static str,
    pub number: i64,
    pub arguments: [u64; 6],
    /// memrec still works if this call returns an error.
    pub may_fail: bool,
}

impl Call {
    /// The arguments that follow `first_arguments` are 0.
    pub const fn new(name: &'static str, number: i64, first_arguments: &[u64]) -> Self {
        let mut arguments = [0; 6];
        let (given, _) = arguments.split_at_mut(first_arguments.len());
        given.copy_from_slice(first_arguments);
        Self { name, number, arguments, may_fail: false }
    }

    pub const fn optional(self) -> Self {
        Self { may_fail: true, ..self }
    }

    pub const fn mmap(access: i32, flags: i32) -> Self {
        let address = if flags & (libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) == 0 { 0 } else { ANY };
        let file = if flags & libc::MAP_ANONYMOUS == 0 { ANY } else { u64::MAX };
        Self::new("mmap", libc::SYS_mmap, &[address, ANY, access as u64, flags as u64, file])
    }
}

pub const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;
pub const PRIVATE_MEMORY: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
const WORKING_DIRECTORY: u64 = libc::AT_FDCWD as u64;
const PEEK_FLAGS: u64 = (libc::O_RDONLY | libc::O_CLOEXEC | libc::O_NONBLOCK | libc::O_NOCTTY) as u64;
const SOCKET_KIND: u64 = (libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) as u64;

/// What the agent calls from any thread of a recorded process.
pub const HOOK_CALLS: &[Call] = &[
    Call::mmap(READ_WRITE, PRIVATE_MEMORY | libc::MAP_NORESERVE),
    Call::new("munmap", libc::SYS_munmap, &[ANY, ANY]),
    Call::new("madvise", libc::SYS_madvise, &[ANY, ANY, libc::MADV_DONTNEED as u64]).optional(),
    Call::new("madvise", libc::SYS_madvise, &[ANY, ANY, libc::MADV_NOHUGEPAGE as u64]).optional(),
    Call::new("futex", libc::SYS_futex, &[ANY, libc::FUTEX_WAIT as u64, ANY, ANY]),
    Call::new("futex", libc::SYS_futex, &[ANY, libc::FUTEX_WAKE as u64, 1]),
    Call::new("rt_sigprocmask", libc::SYS_rt_sigprocmask, &[libc::SIG_SETMASK as u64, ANY, ANY, 8]),
    Call::new("rt_sigprocmask", libc::SYS_rt_sigprocmask, &[u64::MAX, ANY, 0, 8]),
    Call::new("getpid", libc::SYS_getpid, &[]),
    Call::new("gettid", libc::SYS_gettid, &[]).optional(),
    Call::new("prctl", libc::SYS_prctl, &[libc::PR_GET_NAME as u64, ANY]).optional(),
    Call::new("getcwd", libc::SYS_getcwd, &[ANY, ANY]).optional(),
];

/// What the agent also calls when it starts, and when it follows the process into another program.
pub const START_CALLS: &[Call] = &[
    Call::new("socket", libc::SYS_socket, &[libc::AF_UNIX as u64, SOCKET_KIND]),
    Call::new("connect", libc::SYS_connect, &[ANY, ANY, ANY]),
    Call::new("ppoll", libc::SYS_ppoll, &[ANY, 1, ANY]),
    Call::new("recvmsg", libc::SYS_recvmsg, &[ANY, ANY, libc::MSG_CMSG_CLOEXEC as u64]),
    Call::new("getsockopt", libc::SYS_getsockopt, &[ANY, libc::SOL_SOCKET as u64, libc::SO_PEERCRED as u64])
        .optional(),
    Call::new("close", libc::SYS_close, &[ANY]),
    Call::mmap(READ_WRITE, libc::MAP_SHARED),
    Call::new("madvise", libc::SYS_madvise, &[ANY, ANY, libc::MADV_WIPEONFORK as u64]),
    Call::new("mprotect", libc::SYS_mprotect, &[ANY, ANY, READ_WRITE as u64]),
    Call::new("mprotect", libc::SYS_mprotect, &[ANY, ANY, libc::PROT_READ as u64]),
    Call::new("openat", libc::SYS_openat, &[WORKING_DIRECTORY, ANY, PEEK_FLAGS]).optional(),
    Call::new("pread64", libc::SYS_pread64, &[ANY, ANY, ANY]).optional(),
    Call::new("faccessat", libc::SYS_faccessat, &[WORKING_DIRECTORY, ANY, libc::R_OK as u64]).optional(),
];

/// What a filter does with a call, from the mildest to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Allowed,
    /// The call returns an error.
    Fails,
    /// The thread is killed or gets SIGSYS, or a supervisor is asked, which may do anything.
    Fatal,
}

/// Runs one filter on a call. `program` gives the instruction at an index, as the eight bytes of a
/// `sock_filter`. A program that the kernel would reject counts as fatal.
pub fn judge(program: impl Fn(usize) -> Option<u64>, number: i64, arguments: &[u64; 6]) -> Verdict {
    match run(program, number, arguments).map(|action| action & libc::SECCOMP_RET_ACTION_FULL) {
        Some(libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG) => Verdict::Allowed,
        Some(libc::SECCOMP_RET_ERRNO) => Verdict::Fails,
        _ => Verdict::Fatal,
    }
}

/// The 32 bits at an offset of the kernel's `seccomp_data`, which is a filter's input.
fn input(offset: u32, number: i64, arguments: &[u64; 6]) -> Option<u32> {
    const AUDIT_ARCH_X86_64: u64 = 0xc000_003e;
    const AUDIT_ARCH_AARCH64: u64 = 0xc000_00b7;
    let architecture = if cfg!(target_arch = "x86_64") { AUDIT_ARCH_X86_64 } else { AUDIT_ARCH_AARCH64 };
    let word = match offset as usize / 8 {
        0 => architecture << 32 | number as u64,
        // This word is the address of the instruction that makes the call.
        1 => ANY,
        index => *arguments.get(index - 2)?,
    };
    let bit_offset = offset % 8 * 8;
    Some((word >> bit_offset) as u32)
}

/// One instruction of classic BPF: a `sock_filter`, with its code taken apart.
struct Instruction {
    class: u32,
    /// Where a load takes its value from.
    mode: u32,
    /// Which calculation, comparison, return or copy it is.
    operation: u32,
    /// The second operand is the index register, and not the constant.
    uses_index: bool,
    skip_if_true: u8,
    skip_if_false: u8,
    constant: u32,
}

impl Instruction {
    fn decode(word: u64) -> Self {
        let code = u32::from(word as u16);
        Self {
            class: code & 0x07,
            mode: code & 0xe0,
            operation: code & 0xf0,
            uses_index: code & libc::BPF_X != 0,
            skip_if_true: (word >> 16) as u8,
            skip_if_false: (word >> 24) as u8,
            constant: (word >> 32) as u32,
        }
    }
}

/// Interprets classic BPF, and returns the filter's action. Jumps lead only forward, so this always ends.
fn run(program: impl Fn(usize) -> Option<u64>, number: i64, arguments: &[u64; 6]) -> Option<u32> {
    use libc::*;
    const INPUT_BYTES: u32 = 64;
    const RETURNS_ACCUMULATOR: u32 = 0x10;
    const COPIES_TO_ACCUMULATOR: u32 = 0x80;
    let mut accumulator = 0u32;
    let mut index = 0u32;
    let mut scratch = [0u32; 16];
    let mut next = 0;
    loop {
        let Instruction { class, mode, operation, uses_index, skip_if_true, skip_if_false, constant } =
            Instruction::decode(program(next)?);
        next += 1;
        let operand = if uses_index { index } else { constant };
        let load = |scratch: &[u32; 16]| match mode {
            BPF_IMM => Some(constant),
            BPF_ABS => input(constant, number, arguments),
            BPF_MEM => scratch.get(constant as usize).copied(),
            BPF_LEN => Some(INPUT_BYTES),
            _ => None,
        };
        match class {
            BPF_LD => accumulator = load(&scratch)?,
            BPF_LDX => index = load(&scratch)?,
            BPF_ST => *scratch.get_mut(constant as usize)? = accumulator,
            BPF_STX => *scratch.get_mut(constant as usize)? = index,
            BPF_ALU => accumulator = calculate(operation, accumulator, operand)?,
            BPF_JMP if operation == BPF_JA => next += constant as usize,
            BPF_JMP => {
                let is_true = compare(operation, accumulator, operand)?;
                next += usize::from(if is_true { skip_if_true } else { skip_if_false });
            }
            BPF_RET if operation == RETURNS_ACCUMULATOR => return Some(accumulator),
            BPF_RET => return Some(constant),
            // The only class left is BPF_MISC, which copies one register to the other.
            _ if operation == COPIES_TO_ACCUMULATOR => accumulator = index,
            _ => index = accumulator,
        }
    }
}

fn calculate(operation: u32, left: u32, right: u32) -> Option<u32> {
    Some(match operation {
        libc::BPF_ADD => left.wrapping_add(right),
        libc::BPF_SUB => left.wrapping_sub(right),
        libc::BPF_MUL => left.wrapping_mul(right),
        libc::BPF_DIV => left.checked_div(right)?,
        libc::BPF_AND => left & right,
        libc::BPF_OR => left | right,
        libc::BPF_XOR => left ^ right,
        libc::BPF_LSH => left.wrapping_shl(right),
        libc::BPF_RSH => left.wrapping_shr(right),
        libc::BPF_NEG => left.wrapping_neg(),
        _ => return None,
    })
}

fn compare(operation: u32, left: u32, right: u32) -> Option<bool> {
    Some(match operation {
        libc::BPF_JEQ => left == right,
        libc::BPF_JGT => left > right,
        libc::BPF_JGE => left >= right,
        libc::BPF_JSET => left & right != 0,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use libc::*;

    use super::{Verdict, judge};

    fn jump(code: u32, constant: u32, if_true: u64, if_false: u64) -> u64 {
        u64::from(code) | if_true << 16 | if_false << 24 | u64::from(constant) << 32
    }

    fn step(code: u32, constant: u32) -> u64 {
        jump(code, constant, 0, 0)
    }

    #[test]
    fn a_filter_may_go_by_the_number_and_by_either_half_of_an_argument() {
        let program = [
            step(BPF_LD | BPF_ABS, 0),
            jump(BPF_JMP | BPF_JEQ, 7, 0, 9),
            step(BPF_LD | BPF_ABS, 28),
            step(BPF_ST, 3),
            step(BPF_LD | BPF_ABS, 24),
            step(BPF_LDX | BPF_MEM, 3),
            step(BPF_ALU | BPF_ADD | BPF_X, 0),
            jump(BPF_JMP | BPF_JGT, 10, 1, 0),
            jump(BPF_JMP | BPF_JSET, 1, 1, 2),
            step(BPF_RET, SECCOMP_RET_TRAP),
            step(BPF_RET, SECCOMP_RET_ERRNO | 1),
            step(BPF_RET, SECCOMP_RET_ALLOW),
        ];
        let verdict = |number, second| judge(|at| program.get(at).copied(), number, &[0, second, 0, 0, 0, 0]);
        assert_eq!(verdict(8, 11), Verdict::Allowed);
        assert_eq!(verdict(7, 4), Verdict::Allowed);
        assert_eq!(verdict(7, 5), Verdict::Fails);
        assert_eq!(verdict(7, 6 << 32 | 6), Verdict::Fatal);
    }

    #[test]
    fn a_program_that_runs_past_its_end_is_fatal() {
        let program = [step(BPF_JMP | BPF_JA, 5), step(BPF_RET, SECCOMP_RET_ALLOW)];
        assert_eq!(judge(|at| program.get(at).copied(), 0, &[0; 6]), Verdict::Fatal);
    }
}
