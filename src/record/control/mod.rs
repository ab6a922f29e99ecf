//! Receives commands and carries them out. They come from the control pipe, from `memrec ctl`, or from a program.

mod command;
mod listener;
mod pipe;
pub mod remote;
mod requester;
mod steering;

pub use command::{Command, Reply};
pub use listener::{Client, RemoteListener};
pub use pipe::Pipe;
pub use requester::Requester;
pub use steering::{RemainingWork, carry_out};
