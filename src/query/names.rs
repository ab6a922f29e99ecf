//! Turns the addresses of stacks into named frames, and gives blocks their types. Nothing is looked up until it is needed.

mod scan_types;

use std::ops::{Index, Range};
use std::rc::Rc;

use regex::Regex;
use rustc_hash::FxHashMap;

pub(super) use self::scan_types::TypesFromScans;
use crate::format::{ModuleAddress, ModuleId, RawFrame, Shape, StackId};
use crate::profile::{Stacks, Typer};
use crate::symbols::{
    BlockType, CodeAddress, Frame, ModuleHandle, Role, Search, Symbolizer, Wrapping, is_system,
};

/// The cache of types is emptied when it has this many entries, since a program may use any number of sizes.
const MOST_TYPE_ANSWERS: usize = 1 << 17;

/// The index of a frame in [`Names`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FrameId(pub u32);

/// Which frames to leave out.
#[derive(Clone, Debug, Default)]
pub struct Folding {
    /// `--raw`: keep every frame, even those of the allocator, of libraries and of the program's start.
    pub raw: bool,
    /// `--fold`: further frames to leave out.
    pub more: Vec<Regex>,
    /// `--unfold`: frames to count as the user's own.
    pub except: Vec<Regex>,
}

struct NamedFrame {
    frame: Frame,
    /// Whose code the frame is, after the options of [`Folding`] have been applied.
    role: Role,
    /// `None` for a marker, such as the one that says a stack was cut.
    module: Option<ModuleId>,
    /// Its place among the frames of its return address, from the innermost.
    index: usize,
    /// Whether the function wraps the allocator. This is worked out only for a frame that could be a site.
    wrapping: Option<Wrapping>,
    /// Whether the frame is in one of the system's binaries, has no line, and is not kept by an option.
    is_opaque: bool,
}

/// The frames and the types that have been looked up for one recording.
pub struct Names {
    pub symbolizer: Symbolizer,
    folding: Folding,
    modules: Vec<ModuleHandle>,
    named: Vec<NamedFrame>,
    /// The ids of the frames that each step of a stack stands for. Inlining makes one address several frames.
    expansions: FxHashMap<RawFrame, Range<u32>>,
    types: Vec<BlockType>,
    type_numbers: FxHashMap<(Rc<str>, Option<u64>), u32>,
    /// The number of the type that a stack's blocks of some size have.
    type_answers: FxHashMap<(StackId, u64), Option<u32>>,
    /// These are learnt only once some stack has failed to tell a type.
    types_from_scans: Option<TypesFromScans>,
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
            types_from_scans: None,
        }
    }

    /// Registers with the symbolizer those modules that it does not know yet.
    pub(super) fn meet_modules(&mut self, stacks: &Stacks) {
        // A second replay of the same files starts with fewer modules than are known already.
        let new = stacks.modules.values().iter().skip(self.modules.len());
        self.modules.extend(new.map(|module| self.symbolizer.module(module)));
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
            RawFrame::BeforeAttach => self.name_marker("[before the attach]"),
            RawFrame::Label(_) => {}
        }
        self.expansions.insert(raw, first..self.named.len() as u32);
        (first..self.named.len() as u32).map(FrameId)
    }

    fn name_address(&mut self, stacks: &Stacks, at: ModuleAddress) {
        let address = self.address(stacks, at);
        let is_of_system = is_system(stacks.modules[at.module.0].path());
        for (index, frame) in self.symbolizer.frames(address).iter().enumerate() {
            let any_matches = |patterns: &[Regex]| patterns.iter().any(|pattern| matches(pattern, frame));
            let (role, wrapping) = if any_matches(&self.folding.more) {
                (Role::Library, None)
            } else if self.folding.raw || any_matches(&self.folding.except) {
                (Role::User, Some(Wrapping::None))
            } else {
                (frame.role, None)
            };
            let is_opaque = role == Role::User && wrapping.is_none() && is_of_system && frame.file.is_none();
            let module = Some(at.module);
            self.named.push(NamedFrame { frame: frame.clone(), role, module, index, wrapping, is_opaque });
        }
    }

    /// A recording's address, as the symbolizer knows it.
    pub fn address(&mut self, stacks: &Stacks, at: ModuleAddress) -> CodeAddress {
        self.meet_modules(stacks);
        CodeAddress { module: self.modules[at.module.0 as usize], address: at.address }
    }

    /// Adds a frame that is no code, but says something about its stack.
    fn name_marker(&mut self, name: &str) {
        let role = Role::User;
        let frame = Frame {
            function: Some(name.into()),
            file: None,
            line: None,
            module: "".into(),
            address: 0,
            inlined: false,
            role,
        };
        self.named.push(NamedFrame { frame, role, module: None, index: 0, wrapping: None, is_opaque: false });
    }

    /// The module that a frame is in. A marker has none.
    pub fn module(&self, frame: FrameId) -> Option<ModuleId> {
        self.named[frame.0 as usize].module
    }

    /// Whose code a frame is, after the options of [`Folding`] have been applied.
    pub fn role(&self, frame: FrameId) -> Role {
        self.named[frame.0 as usize].role
    }

    /// Whether a frame is in a stripped binary of the system's, where it says little to the user.
    pub(super) fn is_opaque(&self, frame: FrameId) -> bool {
        self.named[frame.0 as usize].is_opaque
    }

    pub(super) fn wrapping(&mut self, frame: FrameId) -> Wrapping {
        let NamedFrame { frame, module, index, wrapping, .. } = &mut self.named[frame.0 as usize];
        let Some(module) = module else { return Wrapping::None };
        let at = CodeAddress { module: self.modules[module.0 as usize], address: frame.address };
        *wrapping.get_or_insert_with(|| self.symbolizer.wrapping(at, *index))
    }

    /// The name of the global variable at an address.
    pub fn global(&mut self, stacks: &Stacks, at: ModuleAddress) -> Option<Rc<str>> {
        self.meet_modules(stacks);
        self.symbolizer.global(self.modules[at.module.0 as usize], at.address)
    }

    /// Whether a pattern could match a frame of the modules met so far, whether or not one ever allocated.
    pub(super) fn has_code_matching(&self, pattern: &Regex) -> bool {
        let test = |name: &str| pattern.is_match(name);
        self.named.iter().any(|named| matches(pattern, &named.frame))
            || self.modules.iter().any(|&module| self.symbolizer.has_code_matching(module, &test))
    }

    /// Whether `--raw` was given, which shows a library's private fields as well as its frames.
    pub(super) fn keeps_every_frame(&self) -> bool {
        self.folding.raw
    }

    /// What a block's stack alone says that it holds.
    pub(super) fn type_by_stack(&mut self, stacks: &Stacks, stack: StackId, size: u64) -> Option<BlockType> {
        self.meet_modules(stacks);
        let addresses = stacks.frames(stack).filter_map(|raw| match raw {
            RawFrame::Return(at) => {
                Some(CodeAddress { module: self.modules[at.module.0 as usize], address: at.address })
            }
            _ => None,
        });
        match stacks.label(stack) {
            Some(name) => Some(BlockType::named(name, "named by the pool")),
            None => self.symbolizer.block_type(addresses, size),
        }
    }

    pub(super) fn has_types_from_scans(&self) -> bool {
        self.types_from_scans.is_some()
    }

    /// Falls back on these types from now on. Returns whether there are any.
    pub(super) fn use_types_from_scans(&mut self, types: TypesFromScans) -> bool {
        self.type_answers.retain(|_, answer| answer.is_some());
        !self.types_from_scans.insert(types).is_empty()
    }

    /// The number of a type. Types with the same name and size have the same number.
    fn number_type(&mut self, found: BlockType) -> u32 {
        *self.type_numbers.entry((found.name.clone(), found.size)).or_insert_with(|| {
            self.types.push(found);
            self.types.len() as u32 - 1
        })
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
        let found = self
            .type_by_stack(stacks, stack, size)
            .or_else(|| self.types_from_scans.as_ref()?.get(stack, size));
        let number = found.map(|found| self.number_type(found));
        if self.type_answers.len() >= MOST_TYPE_ANSWERS {
            self.type_answers.clear();
        }
        self.type_answers.insert((stack, size), number);
        number
    }

    fn type_of_shape(&mut self, shape: Shape) -> Option<u32> {
        let found = self.types_from_scans.as_ref()?.of_shape(shape)?;
        Some(self.number_type(found))
    }
}

/// Whether a pattern occurs in a frame's function, file or module.
pub fn matches(pattern: &Regex, frame: &Frame) -> bool {
    [frame.function.as_deref(), frame.file.as_deref(), Some(&*frame.module)]
        .into_iter()
        .flatten()
        .any(|text| pattern.is_match(text))
}
