//! Names, writes and rotates the recording's file.

mod file;
mod template;
mod writer;

pub use file::{Output, PendingFile};
pub use template::expand_template;
pub use writer::Writer;
