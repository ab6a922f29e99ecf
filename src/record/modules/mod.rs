//! The files that recorded processes have loaded.

mod allocators;
mod file;
mod identity;
mod table;
mod worker;

pub use table::{Keep, LoadedModule, ModuleKey, ModuleTable};
