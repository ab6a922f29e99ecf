//! Names, writes and rotates the recording's file.

mod file;
mod placing;
mod rotated;
mod template;
mod writer;

pub use file::{Output, PendingFile, write_error};
pub use template::expand_template;
pub use writer::Writer;
