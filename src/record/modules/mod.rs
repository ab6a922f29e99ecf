//! The files that recorded processes have loaded.

mod allocators;
mod identity;
mod table;
mod worker;

pub use table::{Keep, LoadedModule, ModuleKey, ModuleTable};
