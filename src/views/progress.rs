//! Shows on a terminal's stderr how far a long read has come.

use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::profile::Inputs;
use crate::query::{Answer, Question};

/// A shorter read shows nothing.
const PATIENCE: Duration = Duration::from_millis(400);

/// Takes the lengths read, out of `length`. The bar is cleared when this is dropped.
pub fn meter(length: u64) -> impl FnMut(u64) {
    let (start, mut read, mut bar) = (Instant::now(), 0, None);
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

pub fn answer(question: &Question) -> Result<Answer<'_>> {
    let inputs = Inputs::open(&question.inputs)?;
    question.answer(&inputs, &mut meter(inputs.length()))
}
