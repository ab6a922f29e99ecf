//! The strings, mappings, functions and locations that a profile's samples refer to.
//!
//! Each is looked up by its contents and not by an id of one answer, so the tables can serve the answers of several files in turn.

use std::path::Path;

use rustc_hash::FxHashMap;

use super::proto;
use crate::format::{Identity, Module};
use crate::profile::Interner;
use crate::query::{Answer, FrameId, Grain, Row};
use crate::symbols;

/// A mapping's id, an address in it, and the id and line of each function there.
type LocationKey = (u64, u64, Vec<(u64, i64)>);

/// The ids of the locations of one answer's frames, so that each is looked up once.
pub type KnownLocations<'a> = FxHashMap<&'a [FrameId], u64>;

pub struct PprofTables {
    /// The mappings, functions and locations. Its other fields stay empty.
    profile: proto::Profile,
    strings: Interner<String>,
    mappings: FxHashMap<Module, u64>,
    functions: FxHashMap<(i64, i64), u64>,
    locations: FxHashMap<LocationKey, u64>,
}

impl PprofTables {
    pub fn new() -> Self {
        let mut strings = Interner::default();
        // The format reserves the first string for the empty one.
        strings.intern(String::new());
        Self {
            profile: proto::Profile::default(),
            strings,
            mappings: FxHashMap::default(),
            functions: FxHashMap::default(),
            locations: FxHashMap::default(),
        }
    }

    /// A profile with these tables and nothing else.
    pub fn profile(&self) -> proto::Profile {
        proto::Profile {
            string_table: self.strings.values().iter().cloned().collect(),
            ..self.profile.clone()
        }
    }

    /// The index of a text in the table of strings.
    pub fn string(&mut self, text: &str) -> i64 {
        self.strings.intern(text.into()).into()
    }

    pub fn value_type(&mut self, (kind, unit): (&str, &str)) -> proto::ValueType {
        proto::ValueType { kind: self.string(kind), unit: self.string(unit) }
    }

    /// Adds the mapping of the executable. Call this before adding any stack, since pprof takes the first mapping for it.
    pub fn add_program(&mut self, answer: &Answer) {
        let programs = || answer.profile.images.iter().flat_map(|image| image.process.command.first());
        let is_program = |module: &&Module| {
            programs().any(|program| Path::new(program).file_name() == module.path().file_name())
        };
        if let Some(module) = answer.profile.stacks.modules.values().iter().find(is_program) {
            self.mapping(module);
        }
    }

    /// The ids of a row's locations, the innermost first.
    pub fn stack<'a>(&mut self, answer: &Answer, row: &'a Row, known: &mut KnownLocations<'a>) -> Vec<u64> {
        // One address is the frames that were inlined at it, and the one that they were inlined into.
        let addresses = row.frames.split_inclusive(|&frame| !answer.names[frame].inlined);
        addresses
            .map(|frames| *known.entry(frames).or_insert_with(|| self.location(answer, frames)))
            .collect()
    }

    /// The id of the location for the frames at one address.
    fn location(&mut self, answer: &Answer, frames: &[FrameId]) -> u64 {
        let module = answer.names.module(frames[0]).map(|module| &answer.profile.stacks.modules[module.0]);
        let mapping_id = module.map_or(0, |module| self.mapping(module));
        // pprof wants an address within the call.
        let address = answer.names[frames[0]].address.saturating_sub(1);
        let lines = frames.iter().map(|&frame| self.line(answer, frame)).collect();
        *self.locations.entry((mapping_id, address, lines)).or_insert_with_key(|(_, _, lines)| {
            let id = self.profile.location.len() as u64 + 1;
            let line = lines.iter().map(|&(function_id, line)| proto::Line { function_id, line }).collect();
            self.profile.location.push(proto::Location { id, mapping_id, address, line });
            id
        })
    }

    /// The id of a frame's function, and its line.
    fn line(&mut self, answer: &Answer, frame: FrameId) -> (u64, i64) {
        let frame = &answer.names[frame];
        let name = self.string(&Grain::Function.label(frame));
        let filename = self.string(frame.file.as_deref().unwrap_or_default());
        let function_id = *self.functions.entry((name, filename)).or_insert_with(|| {
            let id = self.profile.function.len() as u64 + 1;
            self.profile.function.push(proto::Function { id, name, filename });
            id
        });
        (function_id, frame.line.unwrap_or(0).into())
    }

    /// The id of a module's mapping.
    fn mapping(&mut self, module: &Module) -> u64 {
        if let Some(&id) = self.mappings.get(module) {
            return id;
        }
        let build_id = match &module.identity {
            Identity::BuildId(bytes) => symbols::hex(bytes),
            _ => String::new(),
        };
        let id = self.mappings.len() as u64 + 1;
        let mapping = proto::Mapping {
            id,
            // Addresses are the module's own, so each mapping starts at 0.
            memory_limit: 1 << 48,
            filename: self.string(&module.path().to_string_lossy()),
            build_id: self.string(&build_id),
            has_functions: true,
            has_filenames: true,
            has_line_numbers: true,
            has_inline_frames: true,
        };
        self.mappings.insert(module.clone(), id);
        self.profile.mapping.push(mapping);
        id
    }
}
