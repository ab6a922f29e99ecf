//! The modules of the recordings being read, each opened when it is first needed.

use std::cell::OnceCell;
use std::rc::Rc;

use indexmap::IndexMap;

use super::binary::Binary;
use super::dwarf::{Entry, EntryId};
use super::locate::{Locator, Search};
use crate::format::Module;

/// A module that the symbolizer has been told of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleHandle(u32);

/// An address within a module's file, which does not depend on where the module was loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CodeAddress {
    pub module: ModuleHandle,
    pub address: u64,
}

pub struct OpenedModules {
    locator: Rc<Locator>,
    /// The binaries are boxed so that they never move, because an [`EntryId`] holds the address of its debug
    /// info.
    all: IndexMap<Module, OnceCell<Box<Binary>>>,
}

impl OpenedModules {
    pub fn new(search: Search) -> Self {
        Self { locator: Rc::new(Locator::new(search)), all: IndexMap::new() }
    }

    pub fn locator(&self) -> &Locator {
        &self.locator
    }

    /// Registers a module without opening it. Equal modules get equal handles.
    pub fn add(&mut self, module: &Module) -> ModuleHandle {
        let entry = self.all.entry(module.clone());
        let handle = ModuleHandle(entry.index() as u32);
        entry.or_default();
        handle
    }

    pub fn open(&self, handle: ModuleHandle) -> &Binary {
        let (module, binary) = self.all.get_index(handle.0 as usize).expect("only `add` makes handles");
        binary.get_or_init(|| Box::new(Binary::open(module, &self.locator)))
    }

    /// An entry of an opened binary's debug info, and that binary.
    pub fn entry(&self, id: EntryId) -> Option<(&Binary, Entry<'_>)> {
        self.opened().find_map(|binary| Some((binary, binary.debug_info()?.entry(id)?)))
    }

    /// The binaries that have been opened so far.
    pub fn opened(&self) -> impl Iterator<Item = &Binary> {
        self.all.values().filter_map(|binary| binary.get().map(Box::as_ref))
    }
}
