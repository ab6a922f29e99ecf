//! Commands: the three ways by which they arrive, and what each one does.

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
pub use steering::{Outcome, carry_out};
