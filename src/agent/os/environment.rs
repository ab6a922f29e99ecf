//! Reads an environment, and makes the one that a new program needs to be recorded, or to be left alone.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_char};
use core::{ptr, slice};

use super::sys;
use super::text::Text;
use crate::thread::Thread;
use crate::wire::SOCKET_VARIABLE;

const PRELOAD: &[u8] = b"LD_PRELOAD";

unsafe extern "C" {
    static environ: *const *const c_char;
    /// The initial stack pointer, which points at `argc`.
    pub static __libc_stack_end: *const usize;
}

/// The memory in which a new environment is made. A small one goes on the stack, and a large one in a mapping.
pub struct EnvironmentBuffer {
    words: [usize; 128],
    is_mapped: bool,
}

impl EnvironmentBuffer {
    pub fn new() -> Self {
        Self { words: [0; _], is_mapped: false }
    }

    /// Lends the part on the stack for other uses, before an environment is made in it.
    pub fn as_bytes(&mut self) -> &mut [u8] {
        // SAFETY: every bit pattern is valid both as words and as bytes.
        unsafe { self.words.align_to_mut().1 }
    }

    fn reserve(&mut self, bytes: usize) -> Option<*mut u8> {
        if bytes <= size_of_val(&self.words) {
            return Some(self.words.as_mut_ptr().cast());
        }
        // After a vfork, an exec that succeeds leaves its mapping behind in the parent. This thread may have
        // one.
        unmap_buffer();
        let start = sys::map(bytes, None)?;
        Thread::current().exec_buffer.set((start, bytes));
        self.is_mapped = true;
        Some(start)
    }
}

impl Drop for EnvironmentBuffer {
    fn drop(&mut self) {
        if self.is_mapped {
            unmap_buffer();
        }
    }
}

fn unmap_buffer() {
    let (start, length) = Thread::current().exec_buffer.replace((ptr::null_mut(), 0));
    if length != 0 {
        // SAFETY: the mapping held the environment of an exec that is over, and nothing points to it any more.
        unsafe { sys::unmap(start, length) };
    }
}

/// A null-terminated array of `NAME=value`, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Environment(*const *const c_char);

impl Environment {
    /// What `execv` would pass on.
    pub fn inherited() -> Self {
        // SAFETY: libc keeps `environ` null or valid.
        Self(unsafe { environ })
    }

    /// Like [`Self::inherited`], but it works even before libc has set `environ`.
    pub fn current() -> Self {
        let inherited = Self::inherited();
        if !inherited.0.is_null() {
            return inherited;
        }
        // SAFETY: the kernel lays out `argc`, the arguments, a null and the environment in a row.
        Self(unsafe { __libc_stack_end.add(*__libc_stack_end + 2) }.cast())
    }

    fn entries(self) -> impl Iterator<Item = &'static CStr> {
        let pointers = (0..).map(move |at| {
            // SAFETY: the array ends with a null, and the iterator reads no further than that.
            if self.0.is_null() { ptr::null() } else { unsafe { *self.0.add(at) } }
        });
        // SAFETY: each entry is a terminated string, which outlives the hook that was given the environment.
        pointers.take_while(|entry| !entry.is_null()).map(|entry| unsafe { CStr::from_ptr(entry) })
    }

    /// The value of a variable. If it is set several times, this is the last, which is the one that the
    /// loader takes.
    pub fn get(self, name: &[u8]) -> Option<&'static [u8]> {
        self.entries().filter_map(|entry| value(entry, name)).last()
    }

    /// Empties the value of `MEMREC_SOCKET` in place, so that a program that inherits it does not register.
    pub fn withdraw_socket(self) {
        if let Some(value) = self.get(SOCKET_VARIABLE.as_bytes())
            && !value.is_empty()
        {
            // SAFETY: the variable is memrec's own, and lies on the first stack or in a copy that the program
            // made.
            unsafe { ptr::with_exposed_provenance_mut::<u8>(value.as_ptr().addr()).write_volatile(0) };
        }
    }

    /// The paths in `LD_PRELOAD`.
    fn libraries(self) -> impl Iterator<Item = &'static [u8]> + Clone {
        self.get(PRELOAD)
            .unwrap_or_default()
            .split(|byte| b": ".contains(byte))
            .filter(|path| !path.is_empty())
    }

    /// Whether `library` is the first to be preloaded. An allocator that came earlier would take the calls.
    pub fn preloads_first(self, library: &[u8]) -> bool {
        self.libraries().next() == Some(library)
    }

    pub fn preloads(self, library: &[u8]) -> bool {
        self.libraries().any(|path| path == library)
    }

    /// Makes a copy that preloads `library` first and names `socket`. Without a socket, the copy does
    /// neither. It is valid for as long as `buffer` is.
    pub fn rewritten(
        self,
        library: &[u8],
        socket: Option<&[u8]>,
        buffer: &mut EnvironmentBuffer,
    ) -> Option<Self> {
        /// The two new variables and the final null.
        const ADDED_POINTERS: usize = 3;
        /// More than enough for the two variables' names, separators and NULs.
        const ADDED_BYTES: usize = 64;
        let socket_variable = SOCKET_VARIABLE.as_bytes();
        let is_kept =
            |entry: &&CStr| value(entry, PRELOAD).is_none() && value(entry, socket_variable).is_none();
        let count = self.entries().filter(is_kept).count() + ADDED_POINTERS;
        let preload_bytes = self.get(PRELOAD).map_or(0, <[u8]>::len) + library.len();
        let text_bytes = preload_bytes + socket.map_or(0, <[u8]>::len) + ADDED_BYTES;
        let start = buffer.reserve(count * size_of::<usize>() + text_bytes)?.cast::<*const c_char>();
        // SAFETY: the buffer is this thread's own, is aligned, and begins with room for this many pointers.
        let pointers = unsafe { slice::from_raw_parts_mut(start, count) };
        // SAFETY: this many bytes were reserved after the pointers.
        let mut room = unsafe { slice::from_raw_parts_mut(start.add(count).cast(), text_bytes) };

        // Writes `name=value:value` at the start of the room, unless there are no values.
        let mut write_variable = |name: &[u8], values: &mut dyn Iterator<Item = &[u8]>| {
            let mut text = Text::new(room);
            text.push(name).push(b"=").push(values.next()?);
            for value in values {
                text.push(b":").push(value);
            }
            let length = text.terminated()?.count_bytes() + 1;
            Some(room.split_off_mut(..length)?.as_ptr().cast())
        };
        let first_library = if socket.is_some() { Some(library) } else { None };
        let other_libraries = self.libraries().filter(|path| *path != library).map(|path| -> &[u8] { path });
        let preload = write_variable(PRELOAD, &mut first_library.into_iter().chain(other_libraries));
        let socket = write_variable(socket_variable, &mut socket.into_iter());

        let kept = self.entries().filter(is_kept).map(CStr::as_ptr);
        let entries = kept.chain(preload).chain(socket).chain([ptr::null()]);
        pointers.iter_mut().zip(entries).for_each(|(place, entry)| *place = entry);
        Some(Self(start))
    }
}

/// The value in a `NAME=value` entry, if it has this name.
fn value<'a>(entry: &'a CStr, name: &[u8]) -> Option<&'a [u8]> {
    entry.to_bytes().strip_prefix(name)?.strip_prefix(b"=")
}
