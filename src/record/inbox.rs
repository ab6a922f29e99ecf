//! A channel from other threads that the recorder's loop can wait for, together with its descriptors.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, mpsc};

use nix::sys::eventfd::{EfdFlags, EventFd};

/// The receiving end. Its descriptor is readable once a sender has used the channel.
pub struct Inbox<T> {
    items: mpsc::Receiver<T>,
    sender: InboxSender<T>,
}

/// The sending end, of which there may be many.
pub struct InboxSender<T> {
    items: mpsc::Sender<T>,
    readable: Arc<EventFd>,
}

impl<T> Clone for InboxSender<T> {
    fn clone(&self) -> Self {
        Self { items: self.items.clone(), readable: self.readable.clone() }
    }
}

impl<T> InboxSender<T> {
    pub fn send(&self, item: T) {
        self.items.send(item).ok();
        self.wake();
    }

    /// Wakes the receiver without sending anything.
    pub fn wake(&self) {
        self.readable.write(1).ok();
    }
}

impl<T> Inbox<T> {
    pub fn new() -> nix::Result<Self> {
        let readable = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        let (sender, items) = mpsc::channel();
        Ok(Self { items, sender: InboxSender { items: sender, readable } })
    }

    pub fn sender(&self) -> InboxSender<T> {
        self.sender.clone()
    }

    /// Takes all that has been sent.
    pub fn take(&self) -> Vec<T> {
        self.sender.readable.read().ok();
        self.items.try_iter().collect()
    }
}

impl<T> AsFd for Inbox<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sender.readable.as_fd()
    }
}
