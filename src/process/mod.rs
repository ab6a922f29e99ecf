//! Another process, through `/proc` and ptrace.

pub mod maps;
pub mod status;
pub mod trace;
