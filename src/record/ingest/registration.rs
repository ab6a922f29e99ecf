//! The socket at which each process image asks for its queue.

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use nix::sys::socket::{ControlMessage, MsgFlags, getsockopt, sendmsg, sockopt};

/// An abstract socket needs no file, so neither `chroot` nor a change of user keeps a process from it.
pub fn listen(name: &str) -> io::Result<UnixListener> {
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Where agents connect.
pub struct RegistrationListener(UnixListener);

impl RegistrationListener {
    pub fn bind(name: &str) -> io::Result<Self> {
        listen(name).map(Self)
    }

    /// The next process that is waiting, if there is one.
    pub fn accept(&self) -> Option<Registration> {
        let (stream, _) = self.0.accept().ok()?;
        Some(Registration { pid: getsockopt(&stream, sockopt::PeerCredentials).ok()?.pid() as u32, stream })
    }
}

impl AsFd for RegistrationListener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A process that is waiting for its queue. Dropping this turns it away.
pub struct Registration {
    pid: u32,
    stream: UnixStream,
}

impl Registration {
    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub(super) fn send(self, queue: &File, queue_bytes: usize, control: BorrowedFd) -> nix::Result<()> {
        let (length, files) = (queue_bytes.to_le_bytes(), [queue.as_raw_fd(), control.as_raw_fd()]);
        let (data, rights) = ([IoSlice::new(&length)], [ControlMessage::ScmRights(&files)]);
        sendmsg::<()>(
            self.stream.as_raw_fd(),
            &data,
            &rights,
            MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT,
            None,
        )
        .map(drop)
    }
}
