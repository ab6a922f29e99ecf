//! The stacks on the page, as one tree of source lines.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::column::Numbers;
use crate::profile::Interner;
use crate::query::{FrameId, Grain, Names};
use crate::views::screen::defuse;

/// A name longer than this, as of a deeply nested template, is cut.
const MAX_NAME_CHARS: usize = 400;

/// Text from the recording, with its control characters spelled out and its length bounded.
pub fn plain(text: &str) -> String {
    let text = defuse(text);
    match text.char_indices().nth(MAX_NAME_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into_owned(),
    }
}

/// One line of code, or one address where there are no lines.
#[derive(Serialize)]
struct CodeLine {
    function: u32,
    place: String,
    file: u32,
    number: u32,
}

/// Numbers the lines, and the paths through them. Node 0 is the root, which has no line.
#[derive(Default)]
pub struct FrameTree {
    lines: Vec<CodeLine>,
    line_identities: Interner<String>,
    line_of_frame: FxHashMap<FrameId, u32>,
    functions: Interner<String>,
    files: Interner<String>,
    /// The caller and the line of each node but the root.
    nodes: Interner<(u32, u32)>,
}

/// A finished [`FrameTree`], as the page reads it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Frames {
    lines: Vec<CodeLine>,
    functions: Vec<String>,
    files: Vec<String>,
    /// How many nodes back each node's caller is, which is mostly 1.
    caller_distance: Numbers,
    node_line: Numbers,
}

impl FrameTree {
    pub const ROOT: u32 = 0;

    pub fn node_count(&self) -> usize {
        self.nodes.values().len()
    }

    /// The node for some frames, innermost first, that are called from the node `caller`.
    pub fn add_path(&mut self, caller: u32, frames: &[FrameId], names: &Names) -> u32 {
        let mut node = caller;
        for &frame in frames.iter().rev() {
            let line = self.line_of(frame, names);
            node = self.child(node, line);
        }
        node
    }

    fn child(&mut self, caller: u32, line: u32) -> u32 {
        // The root is not stored, so the numbers of the others start at 1.
        self.nodes.intern((caller, line)) + 1
    }
    /// An outermost node that stands for frames that were left out.
    pub fn add_marker(&mut self, name: &str) -> u32 {
        let line = self.add_line(name.into(), |tree| CodeLine {
            function: tree.functions.intern(name.into()),
            place: String::new(),
            file: tree.files.intern(name.into()),
            number: 0,
        });
        self.child(Self::ROOT, line)
    }

    fn line_of(&mut self, id: FrameId, names: &Names) -> u32 {
        if let Some(&known) = self.line_of_frame.get(&id) {
            return known;
        }
        let frame = &names[id];
        let line = self.add_line(Grain::Line.identity(frame), |tree| CodeLine {
            function: tree.functions.intern(Grain::Function.label(frame)),
            place: plain(&Grain::Line.parts(frame).1),
            file: tree.files.intern(Grain::File.label(frame)),
            number: frame.line.unwrap_or(0),
        });
        self.line_of_frame.insert(id, line);
        line
    }

    /// The number of the line with this identity. `describe` is called only for a line that is new.
    fn add_line(&mut self, identity: String, describe: impl FnOnce(&mut Self) -> CodeLine) -> u32 {
        let number = self.line_identities.intern(identity);
        if number as usize == self.lines.len() {
            let line = describe(self);
            self.lines.push(line);
        }
        number
    }

    pub fn finish(self) -> Frames {
        let mut caller_distance = Numbers::default();
        let mut node_line = Numbers::default();
        for (node, &(caller, line)) in (1u32..).zip(self.nodes.values()) {
            caller_distance.push(node - caller);
            node_line.push(line);
        }
        let [functions, files] =
            [self.functions, self.files].map(|names| names.values().iter().map(|name| plain(name)).collect());
        Frames { lines: self.lines, functions, files, caller_distance, node_line }
    }
}
