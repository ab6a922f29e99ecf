//! Inspects what a file descriptor of another process refers to.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs;
use std::io::IsTerminal;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{getsockopt, sockopt};
use nix::sys::termios::{LocalFlags, SpecialCharacterIndices, tcgetattr};

use super::status;
use super::{Pid, Tid};

/// The kinds of file that differ in when a read or a write may transfer less than it was asked to.
#[derive(Clone, Copy, PartialEq)]
pub enum FileKind {
    Regular,
    Pipe,
    TcpSocket,
    UnixStreamSocket,
    Terminal,
    /// A device such as `/dev/zero` or `/dev/urandom`, which fills any buffer.
    Generator,
    Other,
}

impl FileKind {
    pub fn is_stream_socket(self) -> bool {
        matches!(self, Self::TcpSocket | Self::UnixStreamSocket)
    }
}

/// A descriptor, and the thread that uses it.
pub struct Descriptor {
    pub pid: Pid,
    pub tid: Tid,
    pub number: u32,
}

impl Descriptor {
    fn path(&self) -> String {
        format!("/proc/{}/fd/{}", self.tid, self.number)
    }

    pub fn kind(&self) -> FileKind {
        /// These are the major and minor numbers of `/dev/zero`, `/dev/full`, `/dev/random` and
        /// `/dev/urandom`.
        const GENERATORS: [(u32, u32); 4] = [(1, 5), (1, 7), (1, 8), (1, 9)];
        let Ok(metadata) = fs::metadata(self.path()) else { return FileKind::Other };
        let device = (libc::major(metadata.rdev()), libc::minor(metadata.rdev()));
        match metadata.file_type() {
            kind if kind.is_file() => FileKind::Regular,
            kind if kind.is_fifo() => FileKind::Pipe,
            kind if kind.is_socket() => self.socket_kind(),
            kind if !kind.is_char_device() => FileKind::Other,
            _ if GENERATORS.contains(&device) => FileKind::Generator,
            _ if self.duplicate().is_some_and(|file| file.is_terminal()) => FileKind::Terminal,
            _ => FileKind::Other,
        }
    }

    fn socket_kind(&self) -> FileKind {
        let path = CString::new(self.path()).unwrap_or_default();
        let mut name = [0u8; 32];
        // SAFETY: both strings end in a zero byte, and the kernel writes at most `name.len()` bytes to
        // `name`. If the call fails, the name stays empty.
        unsafe {
            libc::getxattr(
                path.as_ptr(),
                c"system.sockprotoname".as_ptr(),
                name.as_mut_ptr().cast(),
                name.len(),
            )
        };
        if name.starts_with(b"TCP") || name.starts_with(b"MPTCP") {
            FileKind::TcpSocket
        } else if name.starts_with(b"UNIX-STREAM") {
            FileKind::UnixStreamSocket
        } else {
            FileKind::Other
        }
    }

    pub fn is_blocking(&self) -> bool {
        status::descriptor_flags(self.tid, self.number).is_some_and(|flags| flags & libc::O_NONBLOCK == 0)
    }

    /// Returns the socket's `SO_RCVLOWAT`, which is how many bytes a read waits for.
    pub fn low_water_mark(&self) -> Option<u64> {
        let socket = self.duplicate()?;
        let mut bytes: libc::c_int = 0;
        let mut length = size_of_val(&bytes) as libc::socklen_t;
        // SAFETY: both pointers are to live locals, and the kernel writes at most `length` bytes to `bytes`.
        let result = unsafe {
            libc::getsockopt(
                socket.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_RCVLOWAT,
                (&raw mut bytes).cast(),
                &mut length,
            )
        };
        Errno::result(result).ok()?;
        u64::try_from(bytes).ok()
    }

    /// The terminal's `VMIN`, if a read waits for that many bytes however long they take.
    pub fn terminal_minimum(&self) -> Option<u64> {
        let settings = tcgetattr(self.duplicate()?).ok()?;
        let setting = |index: SpecialCharacterIndices| settings.control_chars[index as usize];
        let is_raw = !settings.local_flags.contains(LocalFlags::ICANON);
        let is_untimed = setting(SpecialCharacterIndices::VTIME) == 0;
        if is_raw && is_untimed { Some(setting(SpecialCharacterIndices::VMIN).into()) } else { None }
    }

    /// The socket's `SO_RCVTIMEO`, which is zero if it has none.
    pub fn receive_timeout(&self) -> Option<Duration> {
        getsockopt(&self.duplicate()?, sockopt::ReceiveTimeout).ok().map(duration)
    }

    /// The socket's `SO_SNDTIMEO`, which is zero if it has none.
    pub fn send_timeout(&self) -> Option<Duration> {
        getsockopt(&self.duplicate()?, sockopt::SendTimeout).ok().map(duration)
    }

    /// Drops the error that the socket would report to its next call.
    pub fn clear_socket_error(&self) {
        if let Some(socket) = self.duplicate() {
            getsockopt(&socket, sockopt::SocketError).ok();
        }
    }

    /// Gives memrec a descriptor of its own for the same open file. This needs Linux 5.6.
    fn duplicate(&self) -> Option<OwnedFd> {
        let open = |call: libc::c_long, first: libc::c_long, second: libc::c_long| {
            // SAFETY: the call is `pidfd_open` or `pidfd_getfd`, and neither takes a pointer.
            let result = unsafe { libc::syscall(call, first, second, 0) };
            let number = Errno::result(result).ok()?;
            // SAFETY: both calls return a new descriptor, which nothing else owns.
            Some(unsafe { OwnedFd::from_raw_fd(number as i32) })
        };
        let process = open(libc::SYS_pidfd_open, self.pid.0.into(), 0)?;
        open(libc::SYS_pidfd_getfd, process.as_raw_fd().into(), self.number.into())
    }
}

fn duration(time: nix::sys::time::TimeVal) -> Duration {
    Duration::from_secs(time.tv_sec() as u64) + Duration::from_micros(time.tv_usec() as u64)
}
