//! Shows on a terminal's stderr how far a long read has come.

use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::profile::Inputs;
use crate::query::{Answer, Question};

/// A shorter read shows nothing.
const PATIENCE: Duration = Duration::from_millis(400);

/// Returns a function to call with the length of each piece that is read, out of `length` in all. The bar is cleared
/// when that function is dropped.
pub fn meter(length: u64) -> impl FnMut(u64) {
    let start = Instant::now();
    let mut read = 0;
    let mut bar = None;
    move |more| {
        read += more;
        if start.elapsed() > PATIENCE {
            bar.get_or_insert_with(|| new_bar(length)).set_position(read);
        }
    }
}

fn new_bar(length: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("memrec: reading {bar:30} {percent}%").expect("the template is valid");
    ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Answers a question, and shows the progress meanwhile.
pub fn answer(question: &Question) -> Result<Answer<'_>> {
    let inputs = Inputs::open(&question.inputs)?;
    question.answer(&inputs, &mut meter(inputs.length()))
}
