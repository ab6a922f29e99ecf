//! Writes a recording together with every file that is needed to name its frames and types.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::{CodeAddress, Role, Search, Symbolizer};
use crate::format::{
    Ending, Event, Holder, Note, RawFrame, Reader, StackId, StackNode, Verdict, attachments,
};

pub struct Archive {
    recording: File,
    /// The number of bytes to copy from the recording. It leaves out a torn end and any earlier attachments.
    length: u64,
    symbolizer: Symbolizer,
    pub ending: Ending,
}

impl Archive {
    /// Looks up everything that a view could ask for, in order to learn which files the lookups use.
    pub fn gather(path: &Path, symfs: Option<&Path>) -> Result<Self> {
        let reader = Reader::open(path)?;
        let recording = File::open(path)?;
        let search = Search { symfs: symfs.map(Path::to_owned), recordings: vec![path.to_owned()] };
        let mut symbolizer = Symbolizer::new(search);
        let mut modules = Vec::new();
        let mut typed_stacks = FxHashSet::default();
        // For each stack, this has its caller's stack and its innermost return address.
        let mut stacks: Vec<(Option<StackId>, Option<CodeAddress>)> = Vec::new();
        let visit = |event| match event {
            Event::Module(module) => modules.push(symbolizer.module(&module)),
            Event::Stack(StackNode { caller, frame: RawFrame::Return(at) }) => {
                let at = CodeAddress { module: modules[at.module.0 as usize], address: at.address };
                for frame in symbolizer.frames(at).iter().filter(|frame| frame.role == Role::User) {
                    symbolizer.source_line(frame);
                }
                stacks.push((caller, Some(at)));
            }
            Event::Stack(StackNode { caller, .. }) => stacks.push((caller, None)),
            // A type may be described in a split unit that no frame is in.
            Event::Sample(_, sample) | Event::Note(Note::Carried { sample, .. })
                if typed_stacks.insert(sample.stack) =>
            {
                let node = |id: StackId| stacks[id.0 as usize];
                let nodes = std::iter::successors(Some(node(sample.stack)), |(caller, _)| caller.map(node));
                symbolizer.block_type(nodes.filter_map(|(_, at)| at), sample.size);
            }
            Event::Note(Note::Verdict { verdict: Verdict::Reachable(Holder::Global(at)), .. }) => {
                symbolizer.modules.open(modules[at.module.0 as usize]);
            }
            Event::Note(Note::Scan { findings: Some(mut findings), .. }) => {
                // The types of holders may be described in any unit.
                findings.each_module(|module| {
                    let binary = symbolizer.modules.open(modules[module.0 as usize]);
                    if let Some(debug_info) = binary.debug_info() {
                        debug_info.load_all_split_units();
                    }
                });
            }
            _ => {}
        };
        let ending = reader.read(visit, drop);
        let length = reader.recorded_length(ending);
        Ok(Self { recording, length, symbolizer, ending })
    }

    pub fn warnings(&self) -> Vec<String> {
        self.symbolizer.warnings()
    }

    /// Writes the archive, and returns the number of binaries and debug files in it.
    pub fn write(&self, out: &mut impl Write) -> io::Result<usize> {
        io::copy(&mut (&self.recording).take(self.length), out)?;
        let files = self.symbolizer.modules.locator().used_files();
        for (name, bytes) in files.iter() {
            attachments::write(out, name, bytes)?;
        }
        for (name, text) in self.symbolizer.sources.excerpts() {
            attachments::write(out, &name, &text)?;
        }
        Ok(files.len())
    }
}
