//! Finds the recorder, and carries messages to it.

pub mod connect;
mod order;
mod publish;
pub mod session;
