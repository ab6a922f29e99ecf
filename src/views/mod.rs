//! One file for each output. A view asks the query its question and words the answer.

mod destination;
pub mod diff;
pub mod flame;
#[cfg(test)]
mod fuzzing;
mod gates;
pub mod holders;
pub mod html;
mod json;
pub mod leaks;
mod left_over;
pub mod pprof;
mod progress;
pub mod report;
pub mod resident;
pub mod scan_summary;
mod screen;
pub mod script;
pub mod serve;
pub mod summary;
mod table;
pub mod timeline;
pub mod top;
pub mod wording;
