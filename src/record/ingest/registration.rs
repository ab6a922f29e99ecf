//! The socket at which each process asks for its queue.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::PathBuf;
use std::thread;

use nix::sched::{CloneFlags, setns};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::socket::{ControlMessage, MsgFlags, getsockopt, sendmsg, sockopt};

use crate::process::Pid;

/// Listens on an abstract socket. Such a socket has no file, so a process can reach it after `chroot` or a
/// change of user.
pub fn listen(name: &str) -> io::Result<UnixListener> {
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Where agents connect. Its descriptor is readable while a process is waiting.
///
/// An abstract name is known only within one network namespace, so there is a socket in each namespace that
/// the recorder attaches to.
pub struct RegistrationListener {
    name: String,
    /// Each socket with the name of its network namespace.
    sockets: RefCell<Vec<(Option<PathBuf>, UnixListener)>>,
    /// This watches all the sockets.
    epoll: Epoll,
}

/// The name of a process's network namespace. `process` is a pid or `self`.
fn network_of(process: &str) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{process}/ns/net")).ok()
}

impl RegistrationListener {
    pub fn bind(name: &str) -> io::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let listener = Self { name: name.into(), sockets: RefCell::default(), epoll };
        listener.add(network_of("self"), listen(name)?)?;
        Ok(listener)
    }

    /// Listens in a process's network namespace too. Entering another namespace takes `CAP_SYS_ADMIN`.
    pub fn listen_for(&self, pid: Pid) -> io::Result<()> {
        let network = network_of(&pid.to_string());
        if self.sockets.borrow().iter().any(|(known, _)| *known == network) {
            return Ok(());
        }
        let namespace = File::open(format!("/proc/{pid}/ns/net"))?;
        let name = self.name.clone();
        // A thread enters the namespace just to make the socket, which stays there after the thread has
        // ended.
        let listen_there = move || {
            setns(namespace, CloneFlags::CLONE_NEWNET)?;
            listen(&name)
        };
        let thread = thread::Builder::new().spawn(listen_there)?;
        let socket = thread.join().expect("making a socket does not panic")?;
        self.add(network, socket)
    }

    fn add(&self, network: Option<PathBuf>, socket: UnixListener) -> io::Result<()> {
        self.epoll.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        self.sockets.borrow_mut().push((network, socket));
        Ok(())
    }

    /// The next process that is waiting, if there is one.
    pub fn accept(&self) -> Option<Registration> {
        let (stream, _) = self.sockets.borrow().iter().find_map(|(_, socket)| socket.accept().ok())?;
        let peer = getsockopt(&stream, sockopt::PeerCredentials).ok()?;
        Some(Registration { pid: Pid(peer.pid() as u32), stream })
    }
}

impl AsFd for RegistrationListener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}

/// A process that is waiting for its queue. Dropping this turns it away.
pub struct Registration {
    pid: Pid,
    stream: UnixStream,
}

impl Registration {
    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Sends the process its queue's size, and the descriptors of the queue and of the control page.
    pub(super) fn send(self, queue: &File, queue_bytes: usize, control: BorrowedFd) -> nix::Result<()> {
        let size = queue_bytes.to_le_bytes();
        let descriptors = [queue.as_raw_fd(), control.as_raw_fd()];
        let rights = ControlMessage::ScmRights(&descriptors);
        let flags = MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT;
        sendmsg::<()>(self.stream.as_raw_fd(), &[IoSlice::new(&size)], &[rights], flags, None)?;
        Ok(())
    }
}
