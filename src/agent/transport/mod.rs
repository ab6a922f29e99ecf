//! Finds the recorder, and carries messages to it.

pub mod connect;
pub mod session;
