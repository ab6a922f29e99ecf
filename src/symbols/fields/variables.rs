//! The variables from which pointers into the heap start: globals, thread-locals and a frame's locals.

use std::rc::Rc;

use gimli::constants as dw;

use super::form::{Form, PointerSort};
use super::local::Local;
use super::{Fields, TypeId, WORD_BYTES, naming};
use crate::format::FieldName;
use crate::symbols::dwarf::evaluation::Location;
use crate::symbols::dwarf::{Entry, MAX_LINKS, Storage, location};
use crate::symbols::modules::{Address, ModuleHandle};
use crate::symbols::names;
use crate::symbols::role::Role;

/// A global or a thread-local.
#[derive(Clone, Debug)]
pub struct Variable {
    pub name: Rc<str>,
    pub of: Option<TypeId>,
    /// As its module's file counts addresses.
    pub start: u64,
    pub size: u64,
}

impl Fields<'_> {
    /// Does the searches that go through all of a module's debug info, so that later questions are quick.
    pub fn prepare(&mut self, module: ModuleHandle) {
        let binary = self.modules.open(module);
        binary.variables(Storage::Global);
        let Some(debug_info) = binary.debug_info().filter(|it| it.describes_types()) else { return };
        binary.functions();
        binary.depends_on_crate("");
        debug_info.static_variable(Storage::Global, 0);
        self.layouts.definitions.search_all(debug_info);
    }

    /// Whether a module has more debug info than its lines.
    pub fn describes_variables(&self, module: ModuleHandle) -> bool {
        self.modules.open(module).debug_info().is_some_and(|debug_info| debug_info.describes_types())
    }

    /// The global or the thread-local that covers an address.
    pub fn variable(&mut self, storage: Storage, at: Address) -> Option<Variable> {
        let binary = self.modules.open(at.module);
        let symbol = binary.variables(storage).covering(at.address);
        if let Some((start, variable)) = binary.static_variable(storage, at.address)
            && let Some(of) = variable.target().and_then(|of| self.type_of(of, variable.language()))
        {
            let own_symbol = symbol.filter(|symbol| symbol.start == start);
            let size = own_symbol.map(|symbol| symbol.size).or(self.size(of)).unwrap_or(0);
            if at.address - start < size {
                let name =
                    own_symbol.map(|it| names::variable(&it.name())).or_else(|| variable.qualified_name())?;
                return Some(Variable { name: name.into(), of: Some(of), start, size });
            }
        }
        let symbol = symbol?;
        let name = names::variable(&symbol.name()).into();
        Some(Variable { name, of: None, start: symbol.start, size: symbol.size })
    }

    /// The variables that have a place when a call returns to an address, those of the outermost function first.
    pub fn locals(&mut self, frame: Address) -> Rc<[Local]> {
        if let Some(known) = self.table.locals.get(&frame) {
            return known.clone();
        }
        let found = Rc::<[_]>::from(self.list_locals(frame).unwrap_or_default());
        self.table.locals.insert(frame, found.clone());
        found
    }

    fn list_locals(&mut self, frame: Address) -> Option<Vec<Local>> {
        let binary = self.modules.open(frame.module);
        binary.debug_info()?;
        let located = binary.locate(frame.address);
        let physical = located.last()?.call.entry?;
        let language = physical.language();
        let mut locals = Vec::new();
        let speaker = located.iter().rev().find(|level| level.role == Role::User).or(located.last())?;
        let speaker = speaker.function.as_deref().map(|name| Rc::<str>::from(names::without_closures(name)));
        for level in located.iter().rev() {
            let (Some(function), Some(function_name)) = (level.call.entry, &level.function) else { continue };
            let function_name = Rc::<str>::from(names::without_closures(function_name));
            for variable in location::contents(function) {
                if !has_begun(variable, level.call.line) {
                    continue;
                }
                let location = Location::of(variable, physical, frame.address.saturating_sub(1));
                let is_future =
                    || variable.target().and_then(Entry::name).is_some_and(|name| naming::is_future(&name));
                if location.is_none() && !is_future() {
                    continue;
                }
                let of = variable.target().and_then(|of| self.type_of(of, language));
                let Some(of) = of.filter(|&of| self.size(of).is_none_or(|size| size >= WORD_BYTES)) else {
                    continue;
                };
                let name = variable.name();
                let is_users = level.role == Role::User && name.is_some();
                let name = name.unwrap_or_default().into();
                let function = function_name.clone();
                let shown_function =
                    if is_users { None } else { speaker.clone() }.unwrap_or(function.clone());
                locals.push(Local { function, shown_function, name, is_users, of, location });
            }
        }
        Some(locals)
    }

    /// What a variable points to, if it is a plain pointer or a reference, perhaps in a wrapper such as `Pin`.
    pub fn referent(&mut self, mut of: TypeId) -> Option<TypeId> {
        for _ in 0..MAX_LINKS {
            match &*self.form(of) {
                Form::Pointer(pointer) if pointer.sort != PointerSort::Box => {
                    return self.resolve(pointer.target?);
                }
                Form::Struct(fields) if fields.members.len() == 1 => {
                    of = self.resolve(fields.members[0].of)?
                }
                _ => break,
            }
        }
        None
    }

    /// The root under which a variable of some type is shown, and its step from there.
    pub fn name_local(&mut self, local: &Local, of: TypeId) -> (String, Option<FieldName>) {
        // A runtime keeps the future of `async fn main` in a frame of its own.
        if !local.is_users
            && let Some(function) = self.users_future(of)
        {
            return (function.to_string(), None);
        }
        let declared = self.declared_name(of).map(|name| name.to_string());
        let field = FieldName::of_local(&local.function, &local.name, declared, !local.is_users);
        (local.shown_function.to_string(), Some(field))
    }

    /// The async function that a value is the future of, unless that is a library's.
    pub fn users_future(&mut self, of: TypeId) -> Option<Rc<str>> {
        let Form::Enum(states) = &*self.form(of) else { return None };
        let owner = &states.variants.first()?.fields.owner;
        if owner.is_future && !owner.is_library { owner.name.clone() } else { None }
    }
}

/// A variable with one place for all of its block has only leftovers there until its declaration is reached.
fn has_begun(variable: Entry, line: Option<u32>) -> bool {
    match variable.tag {
        dw::DW_TAG_formal_parameter => true,
        dw::DW_TAG_variable => {
            let has_one_place =
                variable.own_attribute(dw::DW_AT_location).is_some_and(|it| it.exprloc_value().is_some());
            let is_later =
                variable.number(dw::DW_AT_decl_line).zip(line).is_some_and(|(own, now)| own > now.into());
            !(has_one_place && is_later)
        }
        _ => false,
    }
}
