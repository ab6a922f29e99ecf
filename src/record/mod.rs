//! The recorder: launches or enters a program, drains its events into a file, and is steered meanwhile.

mod allocators;
mod budget;
mod clock;
mod code;
mod command;
mod drain;
mod execs;
mod image;
mod inbox;
mod launch;
mod ledger;
mod library;
mod live;
mod modules;
mod options;
mod output;
mod pipe;
mod profiles;
mod recorder;
mod registration;
pub mod remote;
mod scans;
mod schedule;
mod shared;
mod stacks;
mod start;
mod steering;
mod subject;
mod template;
mod tree;
mod writer;

pub use launch::NotRun;
pub use options::{ControlPipe, Delay, Options, Sampling, Subject, Switch};
pub use start::record;
