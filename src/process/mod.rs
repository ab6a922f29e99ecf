//! Another process: reading it through `/proc`, holding its threads, entering it and patching it.

pub mod agent_library;
pub mod agent_thread;
pub mod attach;
mod cgroup;
mod descriptor;
pub mod forking;
pub mod headroom;
mod id;
pub mod kernel_file;
pub mod libraries;
pub mod maps;
pub mod memory;
pub mod patch;
pub mod root;
pub mod seccomp;
pub mod smaps;
pub mod status;
pub mod trace;
pub mod tree;
pub mod unwind;

pub use id::{Pid, Tid};
