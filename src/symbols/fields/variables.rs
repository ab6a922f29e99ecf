//! The variables from which pointers into the heap start: globals, thread-locals and a frame's locals.

use std::rc::Rc;

use gimli::constants as dw;

use super::form::{Form, PointerSort};
use super::local::Local;
use super::{Fields, TypeId, WORD_BYTES, naming};
use crate::format::FieldName;
use crate::symbols::dwarf::evaluation::VariableLocation;
use crate::symbols::dwarf::{Entry, MAX_LINKS, Storage, location};
use crate::symbols::modules::{CodeAddress, ModuleHandle};
use crate::symbols::names;
use crate::symbols::role::Role;

/// A global or a thread-local.
#[derive(Clone, Debug)]
pub struct Variable {
    pub name: Rc<str>,
    pub of: Option<TypeId>,
    /// The variable's address in its module's file.
    pub start: u64,
    pub size: u64,
}

impl Fields<'_> {
    /// Builds the indexes that take a pass over all of a module's debug info, so that later questions are
    /// quick.
    pub fn prepare(&mut self, module: ModuleHandle) {
        let binary = self.modules.open(module);
        binary.variables(Storage::Global);
        let Some(debug_info) = binary.debug_info().filter(|info| info.describes_types()) else { return };
        // Each of these calls builds an index on first use. Their answers do not matter.
        binary.functions();
        binary.depends_on_crate("");
        debug_info.static_variable(Storage::Global, 0);
        self.layouts.definitions.search_all(debug_info);
    }

    /// Loads a module's split debug info, if it has any, so that the search for a class finds those defined there.
    pub fn load_split_units(&self, module: ModuleHandle) {
        if let Some(debug_info) = self.modules.open(module).debug_info() {
            debug_info.load_all_split_units();
        }
    }

    /// Whether a module's debug info has variables and types, and not only lines.
    pub fn describes_variables(&self, module: ModuleHandle) -> bool {
        self.modules.open(module).debug_info().is_some_and(|debug_info| debug_info.describes_types())
    }

    /// The global or the thread-local that covers an address.
    pub fn variable(&mut self, storage: Storage, at: CodeAddress) -> Option<Variable> {
        let binary = self.modules.open(at.module);
        let symbol = binary.variables(storage).covering(at.address);
        if let Some((start, variable)) = binary.static_variable(storage, at.address)
            && let Some(of) = variable.target().and_then(|of| self.type_of(of, variable.language()))
        {
            let own_symbol = symbol.filter(|symbol| symbol.start == start);
            let size = own_symbol.map(|symbol| symbol.size).or(self.size(of)).unwrap_or(0);
            if at.address - start < size {
                let name = match own_symbol {
                    Some(symbol) => names::variable(&symbol.name()),
                    None => variable.qualified_name()?,
                };
                return Some(Variable { name: name.into(), of: Some(of), start, size });
            }
        }
        let symbol = symbol?;
        let name = names::variable(&symbol.name()).into();
        Some(Variable { name, of: None, start: symbol.start, size: symbol.size })
    }

    /// The local variables that are in scope at a return address. Those of the outermost function come first.
    pub fn locals(&mut self, frame: CodeAddress) -> Rc<[Local]> {
        if let Some(known) = self.table.locals.get(&frame) {
            return known.clone();
        }
        let found = Rc::<[_]>::from(self.list_locals(frame).unwrap_or_default());
        self.table.locals.insert(frame, found.clone());
        found
    }

    fn list_locals(&mut self, frame: CodeAddress) -> Option<Vec<Local>> {
        let binary = self.modules.open(frame.module);
        binary.debug_info()?;
        let located = binary.locate(frame.address);
        let physical = located.last()?.call.entry?;
        let language = physical.language();
        let mut locals = Vec::new();
        let outermost_of_user = located.iter().rev().find(|level| level.role == Role::User);
        let frame_owner = outermost_of_user.or(located.last())?;
        let owner_name =
            frame_owner.function.as_deref().map(|name| Rc::<str>::from(names::without_closures(name)));
        for level in located.iter().rev() {
            let Some(function) = level.call.entry else { continue };
            let Some(function_name) = &level.function else { continue };
            let function_name = Rc::<str>::from(names::without_closures(function_name));
            for variable in location::contents(function) {
                if !is_initialized(variable, level.call.line) {
                    continue;
                }
                let location = VariableLocation::of(variable, physical, frame.address.saturating_sub(1));
                let is_future =
                    || variable.target().and_then(Entry::name).is_some_and(|name| naming::is_future(&name));
                if location.is_none() && !is_future() {
                    continue;
                }
                let of = variable.target().and_then(|of| self.type_of(of, language));
                let Some(of) = of else { continue };
                if self.size(of).is_some_and(|size| size < WORD_BYTES) {
                    continue;
                }
                let name = variable.name();
                let is_users = level.role == Role::User && name.is_some();
                let name = name.unwrap_or_default().into();
                let function = function_name.clone();
                let shown_function = match &owner_name {
                    Some(owner) if !is_users => owner.clone(),
                    _ => function.clone(),
                };
                locals.push(Local { function, shown_function, name, is_users, of, location });
            }
        }
        Some(locals)
    }

    /// The type that a plain pointer or a reference points to. It looks through wrappers such as `Pin`.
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

    /// The name of the root under which a local variable is shown, and the step from that root to the
    /// variable.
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

    /// The name of the async function, if the type is the future of one that the user wrote.
    pub fn users_future(&mut self, of: TypeId) -> Option<Rc<str>> {
        let Form::Enum(states) = &*self.form(of) else { return None };
        let owner = &states.variants.first()?.fields.owner;
        if owner.is_future && !owner.is_library { owner.name.clone() } else { None }
    }
}

/// Whether an entry is a parameter, or a variable that holds its value when `line` is reached. A variable
/// with one location for its whole scope holds only stale bytes until its declaration has run.
fn is_initialized(variable: Entry, line: Option<u32>) -> bool {
    match variable.tag {
        dw::DW_TAG_formal_parameter => true,
        dw::DW_TAG_variable => {
            let location = variable.own_attribute(dw::DW_AT_location);
            let has_one_location = location.is_some_and(|location| location.exprloc_value().is_some());
            let declared = variable.number(dw::DW_AT_decl_line);
            let is_declared_later = declared.zip(line).is_some_and(|(declared, line)| declared > line.into());
            !(has_one_location && is_declared_later)
        }
        _ => false,
    }
}
