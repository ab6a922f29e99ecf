//! The lines of source that the page shows around each frame of the user's own code.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::frames::plain;
use crate::query::{FrameId, Names};

/// How many lines go before and after a frame's own.
const CONTEXT_LINES: u32 = 8;
const MAX_SOURCE_BYTES: usize = 2 << 20;

/// The lines of each file, by their numbers.
pub type Excerpts = BTreeMap<String, BTreeMap<u32, String>>;

/// The frames whose source is wanted, the most important first.
#[derive(Default)]
pub struct WantedLines {
    frames: IndexSet<FrameId, FxBuildHasher>,
}

impl WantedLines {
    pub fn add(&mut self, frame: FrameId, names: &Names) {
        if names[frame].line.is_some() {
            self.frames.insert(frame);
        }
    }

    /// Reads the lines around as many of the frames as there is room for.
    pub fn read(&self, names: &mut Names) -> Excerpts {
        let mut excerpts = Excerpts::new();
        let mut bytes = 0;
        let mut done = BTreeSet::<(Rc<str>, u32)>::new();
        for &frame in &self.frames {
            let Some((file, line)) = names[frame].file.clone().zip(names[frame].line) else { continue };
            for number in line.saturating_sub(CONTEXT_LINES)..=line.saturating_add(CONTEXT_LINES) {
                if done.insert((file.clone(), number))
                    && let Some(text) = names.symbolizer.indented_line(&file, number)
                {
                    let text = plain(&text.replace('\t', "    "));
                    bytes += text.len();
                    excerpts.entry(plain(&file)).or_default().insert(number, text);
                }
            }
            if bytes > MAX_SOURCE_BYTES {
                break;
            }
        }
        excerpts
    }
}
