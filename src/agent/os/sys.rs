//! System calls without libc, whose wrappers set `errno`, act on cancellation and can be interposed.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_int, c_long};
use core::ptr;
use core::sync::atomic::AtomicU32;

use super::filters;
use crate::arch;
use crate::arch::memory::{MAX_PAGE, MIN_PAGE};

pub fn page_size() -> usize {
    if MIN_PAGE == MAX_PAGE {
        return MIN_PAGE;
    }
    // SAFETY: `getauxval` only reads the auxiliary vector, which always has this entry.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// Makes a system call, and returns its result or an errno. A call for which a seccomp filter would kill the
/// program is not made, and fails with `EPERM`.
///
/// # Safety
/// The arguments must be valid for the call.
#[inline]
pub unsafe fn call<const N: usize>(number: c_long, arguments: [usize; N]) -> Result<usize, c_int> {
    let padded = core::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    if filters::is_fatal(number, &padded.map(|argument| argument as u64)) {
        return Err(libc::EPERM);
    }
    // SAFETY: the caller promises that the arguments are valid for the call.
    let result = unsafe { arch::system_call(number, padded) };
    if (-4095..0).contains(&result) { Err(-result as c_int) } else { Ok(result as usize) }
}

/// A file descriptor that is closed when it is dropped.
pub struct Descriptor(pub c_int);

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is the agent's own.
        let _ = unsafe { call(libc::SYS_close, [self.0 as usize]) };
    }
}

pub fn pid() -> u32 {
    // SAFETY: the call takes no arguments.
    unsafe { call(libc::SYS_getpid, []) }.unwrap_or(0) as u32
}

pub fn tid() -> u32 {
    // SAFETY: the call takes no arguments.
    unsafe { call(libc::SYS_gettid, []) }.unwrap_or(0) as u32
}

/// The calling thread's name, padded with NULs.
pub fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    let _ = unsafe { call(libc::SYS_prctl, [libc::PR_GET_NAME as usize, name.as_mut_ptr() as usize]) };
    name
}

/// Writes the working directory without a NUL, and returns its length or 0.
pub fn working_directory(buffer: &mut [u8]) -> usize {
    // SAFETY: the kernel writes within the buffer.
    let result = unsafe { call(libc::SYS_getcwd, [buffer.as_mut_ptr() as usize, buffer.len()]) };
    result.map_or(0, |length_with_nul| length_with_nul - 1)
}

pub fn may_access(path: &CStr, mode: c_int) -> bool {
    // SAFETY: the path is terminated.
    unsafe { call(libc::SYS_faccessat, [libc::AT_FDCWD as usize, path.as_ptr() as usize, mode as usize]) }
        .is_ok()
}

/// Reads the start of a file into `buffer`. The result is empty if the file cannot be read.
pub fn read_head<'a>(path: &CStr, buffer: &'a mut [u8]) -> &'a [u8] {
    let flags = libc::O_RDONLY | libc::O_CLOEXEC | libc::O_NONBLOCK | libc::O_NOCTTY;
    // SAFETY: the path is terminated.
    let opened =
        unsafe { call(libc::SYS_openat, [libc::AT_FDCWD as usize, path.as_ptr() as usize, flags as usize]) };
    let Ok(file) = opened else { return &[] };
    let _closes_file = Descriptor(file as c_int);
    // Unlike `read`, `pread` takes nothing from a pipe or a terminal.
    // SAFETY: the kernel writes within the buffer.
    let length = unsafe { call(libc::SYS_pread64, [file, buffer.as_mut_ptr() as usize, buffer.len(), 0]) };
    &buffer[..length.unwrap_or(0)]
}

/// Whether a read at `address` would succeed.
pub fn readable(address: usize) -> bool {
    address != 0 && probe(address) == Err(libc::EINVAL)
}

/// Whether a read at `address` would fail. If a seccomp filter forbids the probe, both this and [`readable`]
/// return false.
pub fn is_unreadable(address: usize) -> bool {
    address == 0 || probe(address) == Err(libc::EFAULT)
}

/// Has the kernel read eight bytes at `address`. The error is `EFAULT` if it cannot, and otherwise `EINVAL`.
fn probe(address: usize) -> Result<usize, c_int> {
    // SAFETY: the kernel reads the set first, and then rejects the action, so nothing changes.
    unsafe { call(libc::SYS_rt_sigprocmask, [usize::MAX, address, 0, 8]) }
}

pub fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    let swap = |mask: u64| {
        let mut previous = 0u64;
        let arguments = [libc::SIG_SETMASK as usize, &raw const mask as usize, &raw mut previous as usize, 8];
        // SAFETY: both sets are eight bytes long.
        let _ = unsafe { call(libc::SYS_rt_sigprocmask, arguments) };
        previous
    };
    let previous = swap(u64::MAX);
    let result = work();
    swap(previous);
    result
}

/// Waits while `word` is `expected`, and returns whether the whole time passed.
pub fn wait(word: &AtomicU32, expected: u32, micros: i64) -> bool {
    let timeout = libc::timespec { tv_sec: 0, tv_nsec: micros * 1000 };
    let arguments =
        [word.as_ptr() as usize, libc::FUTEX_WAIT as usize, expected as usize, &raw const timeout as usize];
    // SAFETY: the kernel only reads the word and the timeout.
    !matches!(unsafe { call(libc::SYS_futex, arguments) }, Ok(_) | Err(libc::EAGAIN | libc::EINTR))
}

pub fn sleep(micros: i64) {
    wait(&AtomicU32::new(0), 0, micros);
}

pub fn wake(word: &AtomicU32) {
    // SAFETY: the kernel uses only the word's address, and does not access it.
    let _ = unsafe { call(libc::SYS_futex, [word.as_ptr() as usize, libc::FUTEX_WAKE as usize, 1]) };
}

pub fn monotonic_nanos() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is writable. This goes through libc for the vDSO, and cannot fail.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// Maps `file` shared, or without one, fresh zeroed pages.
pub fn map(bytes: usize, file: Option<&Descriptor>) -> Option<*mut u8> {
    let private = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let (flags, file) = file.map_or((private, -1), |file| (libc::MAP_SHARED, file.0));
    let access = (libc::PROT_READ | libc::PROT_WRITE) as usize;
    // SAFETY: the kernel picks an unused address.
    let address = unsafe { call(libc::SYS_mmap, [0, bytes, access, flags as usize, file as usize, 0]) };
    address.ok().map(ptr::with_exposed_provenance_mut)
}

/// Puts fresh zeroed pages in the place of a range.
///
/// # Safety
/// The range must be the agent's own, and its users ready to find zeros.
pub unsafe fn blank(start: usize, bytes: usize) {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED;
    let access = (libc::PROT_READ | libc::PROT_WRITE) as usize;
    // SAFETY: the caller promises that the range is the agent's own, and may turn to zeros.
    let _ = unsafe { call(libc::SYS_mmap, [start, bytes, access, flags as usize, usize::MAX, 0]) };
}

/// # Safety
/// Nothing may use the range again.
pub unsafe fn unmap(start: *mut u8, bytes: usize) {
    // SAFETY: the caller promises that nothing will use the range again.
    let _ = unsafe { call(libc::SYS_munmap, [start as usize, bytes]) };
}

/// # Safety
/// The range must be the agent's own, and its users ready for what the advice does to it.
pub unsafe fn advise(start: *const u8, bytes: usize, advice: c_int) -> bool {
    // SAFETY: the caller promises that the range is the agent's own, and that its users are ready for the
    // advice.
    unsafe { call(libc::SYS_madvise, [start as usize, bytes, advice as usize]) }.is_ok()
}

/// How many threads the process has. Returns `None` if there is no `/proc`.
#[inline(never)]
pub fn thread_count() -> Option<u32> {
    /// The index of the count among the fields of `stat` that follow the process's name.
    const THREADS_FIELD: usize = 18;
    let mut buffer = [0; 256];
    let stat = read_head(c"/proc/self/stat", &mut buffer);
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    let count = after_name.split(|&byte| byte == b' ').nth(THREADS_FIELD)?;
    str::from_utf8(count).ok()?.parse().ok()
}
