//! What the dynamic loader has mapped, read from its own tables.

mod module;
mod redirect;
mod symbols;

pub use module::{Module, unload_count, use_lock_free_lookup};
pub use redirect::{Redirection, redirect};
pub use symbols::{Linked, with_modules_locked};
