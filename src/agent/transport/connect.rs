//! Finds the recorder, receives the queue and the control page, and closes every descriptor again.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8};
use core::{mem, ptr, slice};

use crate::os::environment::Environment;
use crate::os::mappings;
use crate::os::sys::{self, Descriptor};
use crate::os::text::Text;
use crate::wire::control::{ControlPage, Settings};
use crate::wire::header::{HEADER_BYTES, QueueHeader};
use crate::wire::queue::Queue;
use crate::wire::{SEGMENT_BYTES, SOCKET_NAME_BYTES, SOCKET_VARIABLE};

/// While a process waits for the recorder's answer, it checks this often whether the recorder is stopped.
const POLL_MILLIS: i64 = 50;
/// A busy recorder gets ten seconds to answer. A stopped one is not waited for.
const POLLS: u32 = 200;
/// A recorder whose state cannot be seen gets one second.
const BLIND_POLLS: u32 = 20;

// A forked child inherits these, so it needs neither the environment nor the file system.
static SOCKET: [AtomicU8; SOCKET_NAME_BYTES] = [const { AtomicU8::new(0) }; _];
static CONTROL: AtomicPtr<ControlPage> = AtomicPtr::new(ptr::null_mut());
static ATTACHED: AtomicBool = AtomicBool::new(false);

/// The memory that a process shares with the recorder.
pub struct Connection {
    pub control: &'static ControlPage,
    pub header: &'static QueueHeader,
    pub queue: Queue<'static>,
    /// The length of the mapping that begins with the header.
    pub queue_bytes: usize,
}

/// The control page of the recording that follows this process into its forks and execs, if it still goes on.
/// A recorder that has attached follows only if it was asked to record descendants.
pub fn following_recorder() -> Option<&'static ControlPage> {
    // SAFETY: the pointer is null or to a control page, which stays mapped while it is the latest.
    let control = unsafe { CONTROL.load(Acquire).as_ref() }?;
    let follows = !ATTACHED.load(Relaxed) || control.inherit.load(Relaxed) != 0;
    if follows && Settings::unpack(control.settings.load(Acquire)).recording { Some(control) } else { None }
}

/// Notes the socket of a recorder that has attached to this process.
pub fn remember_attached(socket: &[u8]) {
    ATTACHED.store(true, Relaxed);
    remember_socket(socket);
}

fn remember_socket(socket: &[u8]) {
    for (at, cell) in SOCKET.iter().enumerate() {
        cell.store(socket.get(at).copied().unwrap_or(0), Relaxed);
    }
}

/// Copies the name of the recorder's socket to `buffer`, and returns it.
pub fn socket_name(buffer: &mut [u8; SOCKET_NAME_BYTES]) -> &[u8] {
    *buffer = SOCKET.each_ref().map(|cell| cell.load(Relaxed));
    buffer.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// Whether there is a recorder to look for. Finding that out takes no system call.
pub fn is_expected() -> bool {
    let named = || Environment::current().get(SOCKET_VARIABLE.as_bytes());
    SOCKET[0].load(Relaxed) != 0 || named().is_some_and(|name| !name.is_empty())
}

/// Registers with the recorder. A forked child keeps the control page that it has inherited.
pub fn open(forked: bool) -> Option<Connection> {
    if forked {
        let control = following_recorder().filter(|control| control.inherit.load(Relaxed) != 0)?;
        let connection = receive(Some(control));
        if connection.is_none() {
            control.unreached.fetch_add(1, Relaxed);
        }
        return connection;
    }
    if SOCKET[0].load(Relaxed) == 0 {
        remember_socket(Environment::current().get(SOCKET_VARIABLE.as_bytes())?);
    }
    let connection = receive(None)?;
    CONTROL.store(ptr::from_ref(connection.control).cast_mut(), Release);
    Some(connection)
}

fn receive(inherited: Option<&'static ControlPage>) -> Option<Connection> {
    let (queue_bytes, [queue, control]) = receive_files(&connect()?)?;
    let segments = queue_bytes.checked_sub(HEADER_BYTES)? / SEGMENT_BYTES;
    let start = mappings::map(queue_bytes, Some(&queue))?;
    // SAFETY: both files are sealed at these sizes, hold only atomics, and stay mapped for as long as
    // anything leads to them.
    unsafe {
        let header: &QueueHeader = &*start.cast();
        let queue =
            Queue::new(&header.usage.0, slice::from_raw_parts(start.add(HEADER_BYTES).cast(), segments))?;
        let control = match inherited {
            Some(page) => page,
            None => &*sys::map(size_of::<ControlPage>(), Some(&control))?.cast(),
        };
        Some(Connection { control, header, queue, queue_bytes })
    }
}

/// A socket on which the recorder has answered.
fn connect() -> Option<Descriptor> {
    // The address begins with the family in two bytes, and the NUL that makes the name abstract.
    let mut address = [0; 3 + SOCKET_NAME_BYTES];
    let mut address = Text::new(&mut address);
    let address = address.push(&[libc::AF_UNIX as u8, 0, 0]).push(socket_name(&mut [0; _])).bytes();
    let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: the kernel reads the address, and writes only to the `pollfd` and the timeout.
    unsafe {
        let socket = sys::call(libc::SYS_socket, [libc::AF_UNIX as usize, kind as usize, 0]).ok()?;
        let socket = Descriptor(socket as c_int);
        sys::call(libc::SYS_connect, [socket.0 as usize, address.as_ptr() as usize, address.len()]).ok()?;
        for polls in 1..POLLS {
            let mut poll = libc::pollfd { fd: socket.0, events: libc::POLLIN, revents: 0 };
            let mut timeout = libc::timespec { tv_sec: 0, tv_nsec: POLL_MILLIS * 1_000_000 };
            match sys::call(libc::SYS_ppoll, [&raw mut poll as usize, 1, &raw mut timeout as usize]) {
                Ok(1) => return Some(socket),
                Ok(_) if peer_is_stopped(&socket).unwrap_or(polls >= BLIND_POLLS) => break,
                _ => {}
            }
        }
    }
    None
}

/// Returns `None` if the recorder's state cannot be seen, as from another pid namespace.
#[inline(never)]
fn peer_is_stopped(socket: &Descriptor) -> Option<bool> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of::<libc::ucred>() as u32;
    let arguments = [
        socket.0 as usize,
        libc::SOL_SOCKET as usize,
        libc::SO_PEERCRED as usize,
        &raw mut peer as usize,
        &raw mut length as usize,
    ];
    // SAFETY: the kernel writes at most `length` bytes to `peer`.
    let _ = unsafe { sys::call(libc::SYS_getsockopt, arguments) };
    let mut path = [0; 32];
    let mut path = Text::new(&mut path);
    let path = path.push(b"/proc/").push_decimal(peer.pid as u32).push(b"/stat").terminated()?;
    let mut stat = [0; 48];
    let stat = sys::read_head(path, &mut stat);
    if stat.is_empty() {
        return None;
    }
    // The state follows the name. It is `T` for a stopped process, and `t` under a debugger.
    Some(stat.windows(4).any(|state| state.eq_ignore_ascii_case(b") T ")))
}

/// Receives the queue's length in bytes, and the files of the queue and of the control page.
fn receive_files(socket: &Descriptor) -> Option<(usize, [Descriptor; 2])> {
    #[repr(C)]
    struct Rights(libc::cmsghdr, [c_int; 2]);
    let mut queue_bytes = 0usize;
    let mut data = libc::iovec { iov_base: (&raw mut queue_bytes).cast(), iov_len: size_of::<usize>() };
    // SAFETY: both structures are plain data, and the kernel writes within the lengths given.
    unsafe {
        let mut rights = Rights(mem::zeroed(), [-1; 2]);
        let mut message: libc::msghdr = mem::zeroed();
        message.msg_iov = &raw mut data;
        message.msg_iovlen = 1;
        message.msg_control = (&raw mut rights).cast();
        message.msg_controllen = size_of::<Rights>();
        let flags = libc::MSG_CMSG_CLOEXEC as usize;
        let received =
            sys::call(libc::SYS_recvmsg, [socket.0 as usize, &raw mut message as usize, flags]).ok()?;
        // A program that is short of descriptors may get only one, which must be closed too.
        let files = rights.1.map(Descriptor);
        let is_complete = received == size_of::<usize>() && files[1].0 >= 0;
        is_complete.then_some((queue_bytes, files))
    }
}
