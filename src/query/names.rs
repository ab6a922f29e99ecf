//! Stacks to frames, folded, and named only when they are asked for.

use std::ops::{Index, Range};
use std::rc::Rc;

use regex::Regex;
use rustc_hash::FxHashMap;

use crate::format::{ModuleAddress, ModuleId, RawFrame, StackId};
use crate::profile::{Stacks, Typer};
use crate::symbols::{Address, BlockType, Frame, ModuleHandle, Role, Search, Symbolizer};

/// The answers on types are forgotten at this many, since a program may use any number of sizes.
const MOST_TYPE_ANSWERS: usize = 1 << 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FrameId(pub u32);

/// Which frames to leave out.
#[derive(Clone, Debug, Default)]
pub struct Folding {
    /// Keep the allocator's, the libraries' and the roots.
    pub raw: bool,
    pub more: Vec<Regex>,
}

struct Named {
    frame: Frame,
    /// After [`Folding`] has had its say.
    role: Role,
    /// `None` for a marker, such as the one that says a stack was cut.
    module: Option<ModuleId>,
}

/// A folded stack.
#[derive(Default)]
pub struct Path {
    /// Innermost first.
    pub frames: Vec<FrameId>,
    /// The outermost frame that was folded away at the leaf.
    pub via: Option<FrameId>,
}

pub struct Names {
    pub symbolizer: Symbolizer,
    folding: Folding,
    modules: Vec<ModuleHandle>,
    named: Vec<Named>,
    expansions: FxHashMap<RawFrame, Range<u32>>,
    types: Vec<BlockType>,
    type_numbers: FxHashMap<(Rc<str>, Option<u64>), u32>,
    type_answers: FxHashMap<(StackId, u64), Option<u32>>,
}

impl Names {
    pub fn new(search: Search, folding: Folding) -> Self {
        Self {
            symbolizer: Symbolizer::new(search),
            folding,
            modules: Vec::new(),
            named: Vec::new(),
            expansions: FxHashMap::default(),
            types: Vec::new(),
            type_numbers: FxHashMap::default(),
            type_answers: FxHashMap::default(),
        }
    }

    fn meet_modules(&mut self, stacks: &Stacks) {
        let new = &stacks.modules.values()[self.modules.len()..];
        self.modules.extend(new.iter().map(|module| self.symbolizer.module(module)));
    }

    /// The frames of one step of a stack, innermost first.
    pub fn expand(&mut self, stacks: &Stacks, raw: RawFrame) -> impl Iterator<Item = FrameId> + use<> {
        if let Some(known) = self.expansions.get(&raw) {
            return known.clone().map(FrameId);
        }
        let first = self.named.len() as u32;
        match raw {
            RawFrame::Return(at) => self.name_address(stacks, at),
            RawFrame::Cut => self.name_marker("[stack cut]"),
            RawFrame::Overflow => self.name_marker("[stack table full]"),
            RawFrame::Label(_) => {}
        }
        self.expansions.insert(raw, first..self.named.len() as u32);
        (first..self.named.len() as u32).map(FrameId)
    }

    fn name_address(&mut self, stacks: &Stacks, at: ModuleAddress) {
        self.meet_modules(stacks);
        let address = Address { module: self.modules[at.module.0 as usize], address: at.address };
        for frame in self.symbolizer.frames(address).iter() {
            let role = match frame.role {
                _ if self.folding.more.iter().any(|pattern| matches(pattern, frame)) => Role::Library,
                _ if self.folding.raw => Role::User,
                role => role,
            };
            self.named.push(Named { frame: frame.clone(), role, module: Some(at.module) });
        }
    }

    fn name_marker(&mut self, name: &str) {
        let (function, module, role) = (Some(name.into()), "".into(), Role::User);
        let frame = Frame { function, file: None, line: None, module, address: 0, inlined: false, role };
        self.named.push(Named { frame, role, module: None });
    }

    /// `None` for a marker.
    pub fn module(&self, frame: FrameId) -> Option<ModuleId> {
        self.named[frame.0 as usize].module
    }

    /// The `depth` innermost frames that are left after folding, or all of them for 0.
    pub fn fold(&mut self, stacks: &Stacks, stack: StackId, depth: usize) -> Path {
        let depth = if depth == 0 { usize::MAX } else { depth };
        let mut frames = Vec::new();
        // Where the user's own frames begin and end.
        let mut own: Option<Range<usize>> = None;
        // The module of a site that has no name, until its caller is known.
        let mut nameless = None;
        'stack: for raw in stacks.frames(stack) {
            for id in self.expand(stacks, raw) {
                let Named { role, module, ref frame } = self.named[id.0 as usize];
                let may_be_inner = nameless.take().is_some_and(|site| module == Some(site));
                frames.push(id);
                match (&mut own, role) {
                    (Some(_), Role::Root) => break 'stack,
                    (Some(own), Role::User) => own.end = frames.len(),
                    // In a stripped library, what an allocator's wrapper calls is part of the allocator.
                    (Some(_), Role::Library) if may_be_inner => own = None,
                    (None, Role::User) if module.is_some() => {
                        own = Some(frames.len() - 1..frames.len());
                        nameless = module.filter(|_| frame.function.is_none());
                    }
                    _ => {}
                }
                if nameless.is_none() && own.as_ref().is_some_and(|own| own.len() >= depth) {
                    break 'stack;
                }
            }
        }
        let own = own.unwrap_or(0..frames.len());
        let via = own.start.checked_sub(1).map(|folded| frames[folded]);
        Path { frames: frames[own].iter().copied().take(depth).collect(), via }
    }

    pub fn global(&mut self, stacks: &Stacks, at: ModuleAddress) -> Option<Rc<str>> {
        self.meet_modules(stacks);
        self.symbolizer.global(self.modules[at.module.0 as usize], at.address)
    }

    pub fn block_type(&self, number: u32) -> &BlockType {
        &self.types[number as usize]
    }
}

impl Index<FrameId> for Names {
    type Output = Frame;

    fn index(&self, id: FrameId) -> &Frame {
        &self.named[id.0 as usize].frame
    }
}

impl Typer for Names {
    fn type_of(&mut self, stacks: &Stacks, stack: StackId, size: u64) -> Option<u32> {
        if let Some(&known) = self.type_answers.get(&(stack, size)) {
            return known;
        }
        self.meet_modules(stacks);
        let addresses = stacks.frames(stack).filter_map(|raw| match raw {
            RawFrame::Return(at) => {
                Some(Address { module: self.modules[at.module.0 as usize], address: at.address })
            }
            _ => None,
        });
        let found = match stacks.label(stack) {
            Some(name) => {
                let rule = "named by the pool";
                Some(BlockType { name: name.into(), size: None, pointer_bytes: None, array: false, rule })
            }
            None => self.symbolizer.block_type(addresses, size),
        };
        let number = found.map(|found| {
            *self.type_numbers.entry((found.name.clone(), found.size)).or_insert_with(|| {
                self.types.push(found);
                self.types.len() as u32 - 1
            })
        });
        if self.type_answers.len() >= MOST_TYPE_ANSWERS {
            self.type_answers.clear();
        }
        self.type_answers.insert((stack, size), number);
        number
    }
}

/// Whether a pattern occurs in a frame's function, file or module.
pub fn matches(pattern: &Regex, frame: &Frame) -> bool {
    [frame.function.as_deref(), frame.file.as_deref(), Some(&*frame.module)]
        .into_iter()
        .flatten()
        .any(|text| pattern.is_match(text))
}
