//! The files that recorded processes have loaded.

mod file;
mod identity;
mod sighting;
mod table;
mod worker;

pub use file::ModuleFile;
pub use identity::identify;
pub use sighting::Sighting;
pub use table::{Keep, LoadedModule, ModuleKey, ModuleTable};
