//! Names the steps that a scan has stored as offsets because it had no types for them. Every such name is a guess.

use std::rc::Rc;

use super::tree::{RootKind, RowLabel};
use crate::format::{Area, FieldName, ModuleAddress, Offsets, RawFrame, Shape, StackId, VtableFound};
use crate::profile::Stacks;
use crate::query::Names;
use crate::symbols::evaluation::{self, PartPlace, VariablePart};
use crate::symbols::fields::{
    Contents, Hold, NoMemory, PathId, PointedBlock, TablePlace, TypeEvidence, TypeId, TypedValue,
};
use crate::symbols::{Role, Storage};

const WORD_BYTES: u64 = 8;
/// Of a range of pointers at regular offsets, only so many are looked up.
const MAX_OFFSETS_TRIED: usize = 16;
/// The pointers of one container, such as the three of a `std::map`, lie this close together.
const CONTAINER_BYTES: u32 = 64;

/// What some pointers are called, and what they lead to.
#[derive(Default)]
pub struct Naming {
    /// For a pointer outside the heap, the root that it is in, and that root's declared type.
    pub root: Option<(RowLabel, Option<Rc<str>>)>,
    /// The fields that lead to the pointers, the outermost first.
    pub fields: Vec<FieldName>,
    /// The offset of the pointers, if no field covers them.
    pub offset: Option<u64>,
    /// What the pointers' type says that their blocks hold.
    pub target: Option<Contents>,
}

/// Some pointers, and the blocks that they lead to.
#[derive(Clone, Copy)]
pub struct PointerGroup {
    pub offsets: Offsets,
    pub depth: u32,
    pub shape: Shape,
}

impl PointerGroup {
    /// The one offset that stands for all the pointers, counted from `start`. In an array it is that within an element.
    fn offset_from(self, start: u64) -> u64 {
        let Offsets { first, last, stride } = self.offsets;
        let offset = u64::from(first).saturating_sub(start);
        let is_array = stride > 0 && last.saturating_sub(first) > CONTAINER_BYTES.max(stride);
        if is_array { offset % u64::from(stride) } else { offset }
    }
}

/// Names pointers in blocks, whose type may be known.
pub fn in_block(names: &mut Names, holder: Option<Contents>, pointers: PointerGroup) -> Naming {
    let naming = holder.and_then(|holder| in_value(names, holder, 0, pointers));
    naming.unwrap_or_else(|| Naming { offset: Some(pointers.offset_from(0)), ..Naming::default() })
}

/// Names pointers within a block or a variable that begins at the offset `start`. The path has only the fields that
/// all of the pointers have in common.
fn in_value(names: &mut Names, contents: Contents, start: u64, pointers: PointerGroup) -> Option<Naming> {
    let Offsets { first, last, stride } = pointers.offsets;
    let between = (first..last).step_by(stride.max(1) as usize).take(MAX_OFFSETS_TRIED);
    let value = TypedValue { memory: &NoMemory, address: 0, contents, extent: None, is_local: false };
    let target = PointedBlock { start: 0, size: pointers.shape.largest, depth: pointers.depth.into() };
    let mut fields = names.symbolizer.fields();
    let offsets = between.chain([last]).filter_map(|offset| u64::from(offset).checked_sub(start));
    let mut meanings = Vec::from_iter(offsets.map(|offset| fields.explain(&value, offset, target)));
    meanings.retain(|meaning| match meaning.hold {
        Hold::Dead => false,
        Hold::Unknown | Hold::Scrap => meaning.path != PathId::EMPTY,
        _ => true,
    });
    // The best meaning is one that tells its target's type, and among those the one that holds most firmly.
    let best = *meanings.iter().min_by_key(|meaning| (meaning.claim.is_none(), meaning.hold))?;
    let mut path = fields.path(best.path);
    for rival in meanings.iter().filter(|rival| rival.hold == best.hold && rival.claim == best.claim) {
        let common =
            path.iter().zip(fields.path(rival.path)).take_while(|(own, other)| *own == other).count();
        path.truncate(common);
    }
    Some(Naming { fields: path, target: best.claim.map(|claim| claim.contents), ..Naming::default() })
}

/// Names pointers outside the heap.
pub fn in_area(names: &mut Names, stacks: &Stacks, area: Area, pointers: PointerGroup) -> Naming {
    let name = match area {
        Area::Globals(module) | Area::ThreadLocals(Some(module)) => {
            let storage =
                if matches!(area, Area::Globals(_)) { Storage::Global } else { Storage::ThreadLocal };
            let at = ModuleAddress { module, address: pointers.offsets.first.into() };
            return in_static(names, stacks, storage, at, pointers);
        }
        Area::Frame { at, .. } | Area::Register { at, .. } => {
            return in_function(names, stacks, at, area, pointers);
        }
        Area::ThreadLocals(None) => "a thread-local",
        Area::Stack => "a thread's stack",
        Area::Mapping => "a mapping",
        Area::Runtime => "the dynamic loader",
        Area::Ignored => "ignored for LeakSanitizer",
        Area::Kernel => "the kernel, for epoll",
        Area::Doubtful => "a doubtful pointer",
    };
    Naming { root: Some((RowLabel::Root(RootKind::Other, name.into()), None)), ..Naming::default() }
}

/// Names pointers in a global or a thread-local.
fn in_static(
    names: &mut Names,
    stacks: &Stacks,
    storage: Storage,
    at: ModuleAddress,
    pointers: PointerGroup,
) -> Naming {
    let address = names.address(stacks, at);
    let Some(variable) = names.symbolizer.fields().variable(storage, address) else {
        let kind = if storage == Storage::Global { "global" } else { "thread-local" };
        let file = stacks.modules[at.module.0].path().file_name().unwrap_or_default().display();
        let root = RowLabel::Root(RootKind::Variable, format!("a {kind} in {file}").into());
        return Naming { root: Some((root, None)), offset: Some(at.address), ..Naming::default() };
    };
    let declared = variable.of.and_then(|of| names.symbolizer.fields().declared_name(of));
    let naming = variable.of.and_then(|of| in_variable(names, of, variable.start, pointers));
    let offset = Some(pointers.offset_from(variable.start)).filter(|&offset| offset > 0);
    let naming = naming.unwrap_or(Naming { offset, ..Naming::default() });
    Naming { root: Some((RowLabel::Root(RootKind::Variable, variable.name), declared)), ..naming }
}

fn in_variable(names: &mut Names, of: TypeId, start: u64, pointers: PointerGroup) -> Option<Naming> {
    let contents = names.symbolizer.fields().contents(of, 0, TypeEvidence::Exact);
    in_value(names, contents, start, pointers)
}

/// A made-up frame in which the locations of debug info can be evaluated, to see which variable covers an area.
struct StoredFrame {
    area: Area,
    stack_pointer: u16,
    frame_pointer: u16,
}

impl StoredFrame {
    /// The made-up stack pointer.
    const STACK_POINTER: u64 = 1 << 40;
    /// The made-up value of the area's register. A variable that evaluates to this is in that register.
    const REGISTER_VALUE: u64 = 1 << 50;

    /// The offset within a variable of `size` bytes at which the area's word at `offset` lies, if it is in this part.
    fn offset_in_variable(part: &VariablePart, size: u64, offset: u32) -> Option<u64> {
        match part.found {
            PartPlace::Value(value) => (value == Self::REGISTER_VALUE).then_some(part.start),
            PartPlace::InMemory(start) => {
                let within = (Self::STACK_POINTER + u64::from(offset)).checked_sub(start)?;
                let fits = within + WORD_BYTES <= part.size.unwrap_or(size);
                fits.then(|| part.start.saturating_add(within))
            }
        }
    }
}

impl evaluation::KnownRegisters for StoredFrame {
    fn register(&self, wanted: u16) -> Option<u64> {
        match self.area {
            Area::Register { number, .. } => (number == wanted).then_some(Self::REGISTER_VALUE),
            _ if wanted == self.stack_pointer => Some(Self::STACK_POINTER),
            Area::Frame { frame_pointer, .. } if wanted == self.frame_pointer => {
                Some(Self::STACK_POINTER + u64::from(frame_pointer?))
            }
            _ => None,
        }
    }

    fn frame_address(&self) -> Option<u64> {
        if let Area::Frame { size, .. } = self.area {
            Some(Self::STACK_POINTER + u64::from(size))
        } else {
            None
        }
    }

    fn number(&self, _: u64, _: u64) -> Option<u64> {
        None
    }
}

/// Names pointers in a frame or a register: by their local variable if there is one, and otherwise by the function.
fn in_function(
    names: &mut Names,
    stacks: &Stacks,
    at: ModuleAddress,
    area: Area,
    pointers: PointerGroup,
) -> Naming {
    if let Some(naming) = in_local(names, stacks, at, area, pointers) {
        return naming;
    }
    // Of the functions that were inlined into one another here, the user's outermost speaks for the frame.
    let frames: Vec<_> = names.expand(stacks, RawFrame::Return(at)).collect();
    let users = frames.iter().rev().find(|&&frame| names.role(frame) == Role::User);
    let name = users.or(frames.last()).and_then(|&frame| names[frame].written_function());
    let root = RowLabel::Root(RootKind::Other, name.unwrap_or("a thread's stack").into());
    Naming { root: Some((root, None)), ..Naming::default() }
}

/// Finds the local variable that some pointers are in. The user's own variables are tried before a library's.
fn in_local(
    names: &mut Names,
    stacks: &Stacks,
    at: ModuleAddress,
    area: Area,
    pointers: PointerGroup,
) -> Option<Naming> {
    let address = names.address(stacks, at);
    let convention = names.symbolizer.convention(address.module)?;
    let frame = StoredFrame {
        area,
        stack_pointer: convention.stack_pointer,
        frame_pointer: convention.frame_pointer,
    };
    let locals = names.symbolizer.fields().locals(address);
    let (users, others): (Vec<_>, Vec<_>) = locals.iter().partition(|local| local.is_users);
    for local in users.into_iter().chain(others) {
        let size = names.symbolizer.fields().size(local.of).unwrap_or(0);
        let parts = local.parts(&frame);
        let within =
            parts.iter().find_map(|part| StoredFrame::offset_in_variable(part, size, pointers.offsets.first));
        let Some(first) = within.and_then(|within| u32::try_from(within).ok()) else { continue };
        let last = first.saturating_add(pointers.offsets.last.saturating_sub(pointers.offsets.first));
        let offsets = Offsets { first, last, ..pointers.offsets };
        let Some(mut naming) = in_variable(names, local.of, 0, PointerGroup { offsets, ..pointers }) else {
            continue;
        };
        let (function, variable) = names.symbolizer.fields().name_local(local, local.of);
        naming.fields.splice(..0, variable);
        return Some(Naming {
            root: Some((RowLabel::Root(RootKind::Other, function.into()), None)),
            ..naming
        });
    }
    None
}

/// What some blocks hold. The evidence is their vtable, the contents `expected` from the pointer that leads to them,
/// and a stack with the mean size of its blocks.
pub fn contents(
    names: &mut Names,
    stacks: &Stacks,
    shape: Shape,
    expected: Option<Contents>,
    stack: Option<(StackId, u64)>,
) -> Option<Contents> {
    let by_table = shape.vtable.and_then(|vtable| {
        let table = names.address(stacks, vtable.at);
        names.symbolizer.fields().identify_by_size(table, TablePlace::from(vtable.found), shape.largest)
    });
    // A vtable may be that of a struct's first member, and one that follows a plain pointer may belong to the next
    // field. So it overrules a type that fits the blocks only if it is an exact match inside them.
    let is_inside = shape.vtable.is_some_and(|vtable| matches!(vtable.found, VtableFound::InBlock(_)));
    let by_table = by_table.filter(|found| {
        expected.is_none_or(|expected| {
            expected.basis < TypeEvidence::Several || is_inside && found.basis == TypeEvidence::Vtable
        })
    });
    let fitting = expected.filter(|expected| expected.basis >= TypeEvidence::Several);
    let by_stack = || {
        let (stack, mean_size) = stack?;
        let found = [mean_size, shape.smallest]
            .into_iter()
            .find_map(|size| names.type_by_stack(stacks, stack, size))?;
        names.symbolizer.fields().contents_by_stack(&found)
    };
    by_table.or(fitting).or_else(by_stack).or(expected)
}
