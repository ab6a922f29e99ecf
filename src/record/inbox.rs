//! How other threads, and agents, wake the recorder's loop.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;

use nix::sys::eventfd::{EfdFlags, EventFd};

use super::shared::{self, SharedControl};

pub struct Inbox<T> {
    letters: mpsc::Receiver<T>,
    pub postman: Postman<T>,
}

pub struct Postman<T> {
    letters: mpsc::Sender<T>,
    bell: Arc<EventFd>,
}

impl<T> Clone for Postman<T> {
    fn clone(&self) -> Self {
        Self { letters: self.letters.clone(), bell: self.bell.clone() }
    }
}

impl<T> Postman<T> {
    pub fn post(&self, letter: T) {
        self.letters.send(letter).ok();
        self.bell.write(1).ok();
    }
}

impl<T> Inbox<T> {
    pub fn new() -> nix::Result<Self> {
        let bell = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        let (sender, letters) = mpsc::channel();
        Ok(Self { letters, postman: Postman { letters: sender, bell } })
    }

    pub fn bell(&self) -> BorrowedFd<'_> {
        self.postman.bell.as_fd()
    }

    pub fn collect(&self) -> Vec<T> {
        self.postman.bell.read().ok();
        self.letters.try_iter().collect()
    }

    /// Agents keep no descriptor, so they ring a futex, and a thread passes that on.
    pub fn answer_doorbell(&self, control: Arc<SharedControl>) {
        let bell = self.postman.bell.clone();
        thread::spawn(move || {
            loop {
                let rings = control.page().doorbell.0.load(Acquire);
                control.page().heartbeat.fetch_add(1, Relaxed);
                bell.write(1).ok();
                shared::wait(&control.page().doorbell.0, rings);
            }
        });
    }
}
