//! Begins the walk: finds the variable that each word outside the heap belongs to, and that variable's type.

use super::{Grip, PointerLabel, RootOrigin, Strength, TrustLevel, Walker, Way};
use crate::format::{Area, ModuleAddress, ModuleId, Step};
use crate::scan::pointers::{Aim, Edge, Pointer};
use crate::scan::roots::{Root, Roots};
use crate::symbols::Storage;
use crate::symbols::fields::{TypeEvidence, TypeId, TypedValue, Variable};

/// Among variables that have no symbols, a gap of more than this many bytes between two pointers ends an array.
const WIDE_GAP: u32 = 1024;

impl Walker<'_, '_> {
    /// Labels all the roots: first those in modules' variables, then those in functions' variables, then the rest.
    pub(super) fn add_roots(&mut self, roots: &Roots) {
        let mut in_modules: Vec<&Root> =
            roots.all.iter().filter(|root| storage_of(roots.area(root)).is_some()).collect();
        in_modules.sort_by_key(|root| (root.area, root.offset));
        for of_area in in_modules.chunk_by(|first, second| first.area == second.area) {
            self.add_statics(roots.area(of_area[0]), of_area);
        }
        let is_explained = self.add_locals(roots);
        for (root, is_explained) in roots.all.iter().zip(is_explained) {
            let area = roots.area(root);
            if storage_of(area).is_none() && !is_explained {
                self.add_word(area, Way::Offset { offset: root.offset, holder: 0 }, root.edge);
            }
        }
    }

    /// Adds a root that no type explains.
    fn add_word(&mut self, area: Area, way: Way, edge: Edge) {
        let level = match area {
            Area::Globals(module) | Area::ThreadLocals(Some(module)) if self.process.is_glibc(module) => {
                self.runtime_blocks.insert(edge.to() as u32);
                TrustLevel::Runtime
            }
            Area::Globals(_) | Area::ThreadLocals(_) => TrustLevel::Untyped,
            Area::Mapping | Area::Kernel => TrustLevel::Mapping,
            Area::Frame { .. } | Area::Register { .. } | Area::Stack => TrustLevel::Stack,
            Area::Runtime | Area::Ignored => TrustLevel::Runtime,
            Area::Doubtful => TrustLevel::Odd,
        };
        let mut label = PointerLabel::of_word(way, Strength::of_word(level, edge.aim()), edge);
        label.is_on_stack = area.is_on_stack();
        if label.is_on_stack && edge.aim() != Aim::Odd {
            // A pointer into the middle of a block is more likely to be a mere cursor than a pointer to its start.
            let level = if edge.aim() == Aim::Start { TrustLevel::Stack } else { TrustLevel::Scrap };
            label.strength = Strength { level, grip: Grip::WordOnStack };
        }
        self.add_root(RootOrigin { root: Step::Area(area), local: None }, label, edge, None);
    }

    /// Adds the roots in one module's globals or thread-locals. They must be in order of offset.
    fn add_statics(&mut self, area: Area, mut roots: &[&Root]) {
        while let Some(first) = roots.first() {
            let variable = self.variable_at(area, first);
            let count = match &variable {
                Some(variable) => {
                    let end = variable.start.saturating_add(variable.size);
                    roots.partition_point(|root| u64::from(root.offset) < end)
                }
                None => self.count_without_symbol(area, roots),
            };
            let (within, rest) = roots.split_at(count.max(1));
            roots = rest;
            match variable {
                Some(variable @ Variable { of: Some(of), .. }) => self.add_variable(&variable, of, within),
                _ => self.add_untyped_variable(area, within),
            }
        }
    }

    fn variable_at(&mut self, area: Area, root: &Root) -> Option<Variable> {
        let (storage, module) = storage_of(area)?;
        let at = self.process.in_symbols(ModuleAddress { module, address: root.offset.into() })?;
        self.fields.variable(storage, at)
    }

    /// Counts the first roots that may belong to one variable without a symbol. A wide gap or a symbol ends them.
    fn count_without_symbol(&mut self, area: Area, roots: &[&Root]) -> usize {
        for index in 1..roots.len() {
            let gap = roots[index].offset - roots[index - 1].offset;
            if gap > WIDE_GAP || self.variable_at(area, roots[index]).is_some() {
                return index;
            }
        }
        roots.len()
    }

    fn add_untyped_variable(&mut self, area: Area, roots: &[&Root]) {
        let pointers = roots.iter().map(|root| Pointer { offset: root.offset, edge: root.edge });
        let arrays = self.find_arrays(pointers.clone(), true);
        for pointer in pointers {
            self.add_word(area, arrays.way_of(self.graph, pointer, 0), pointer.edge);
        }
    }

    /// Adds the roots that lie in one variable of the type `of`.
    fn add_variable(&mut self, variable: &Variable, of: TypeId, roots: &[&Root]) {
        let declared = self.fields.declared_name(of).map(|name| name.to_string());
        let origin =
            RootOrigin { root: Step::Variable { name: variable.name.to_string(), declared }, local: None };
        let contents = self.fields.contents(of, 0, TypeEvidence::Exact);
        for root in roots {
            let offset = u64::from(root.offset) - variable.start;
            let address = root.address.0.wrapping_sub(offset);
            let value = TypedValue { memory: self.process, address, contents, extent: None, is_local: false };
            let meaning = self.fields.explain(&value, offset, self.target(root.edge));
            let label = self.label_by_type(&meaning, root.edge, false);
            self.add_root(origin.clone(), label, root.edge, meaning.claim);
        }
    }
}

/// Returns which module's variables an area is, and of which sort, unless it is something else.
fn storage_of(area: Area) -> Option<(Storage, ModuleId)> {
    match area {
        Area::Globals(module) => Some((Storage::Global, module)),
        Area::ThreadLocals(Some(module)) => Some((Storage::ThreadLocal, module)),
        _ => None,
    }
}
