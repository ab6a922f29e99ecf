//! One self-contained page for exploring a recording.
//!
//! Every figure is worked out here, and the page's script, in `web/src`, only sums and draws them.
//! `web/src/types.js` describes the document that passes between the two.

mod about;
mod changes;
mod column;
mod document;
mod filters;
mod findings;
mod frames;
mod headlines;
mod heap;
mod history;
mod levels;
mod processes;
mod pruning;
mod shell;
mod sources;

use std::path::Path;

use anyhow::Result;

use super::{destination::Destination, wording};
use crate::query::Question;
use crate::units::format_bytes;
use document::Document;

/// A larger page is made again with fewer stacks.
const MAX_PAGE_BYTES: usize = 9_500_000;
/// The room for stacks is halved until the page fits, or until it has been divided by this.
const MAX_PARTS: usize = 8;

pub struct PageOptions<'a> {
    pub output: &'a Path,
    /// The earlier recording to compare with.
    pub old: Option<Question>,
    pub with_source: bool,
}

pub fn write(question: &Question, options: &PageOptions) -> Result<()> {
    let inputs = question.inputs.iter().chain(options.old.iter().flat_map(|old| &old.inputs));
    let destination = Destination::new(options.output, inputs, "a page is HTML")?;
    let (document, page) = build_page(question, options)?;
    destination.write(page.as_bytes())?;

    let source = match document.source_files() {
        0 => String::new(),
        files => format!(
            "; it holds lines of {}, which --no-source leaves out",
            wording::counted(files as f64, "source file", "source files")
        ),
    };
    let size = format_bytes(page.len() as f64);
    wording::footnotes_aside(
        document.faults(),
        &[format!("wrote {} ({size}){source}", options.output.display())],
    )
}

/// The document, and the page that holds it.
fn build_page(question: &Question, options: &PageOptions) -> Result<(Document, String)> {
    let mut parts = 1;
    loop {
        let document = Document::new(question, options, parts)?;
        let page = shell::wrap(&document)?;
        if page.len() <= MAX_PAGE_BYTES || parts == MAX_PARTS {
            return Ok((document, page));
        }
        parts *= 2;
    }
}
