//! Finds the types that only a table of functions reveals: the actual class of a C++ object, the value in a
//! `std::function`, a `std::any` or a Rust `dyn`, and the future that a task runs.

use gimli::constants as dw;

use super::dynamic::{COUNTS_BYTES, CppLibrary, DynamicSort, DynamicType, TablePlace};
use super::form::Form;
use super::{
    Claim, Contents, DebuggeeMemory, Fields, NoMemory, PointedBlock, TypeEvidence, WORD_BYTES, naming,
};
use crate::format::{Arrangement, BlockKind};
use crate::symbols::binary::Binary;
use crate::symbols::dwarf::{Entry, Language, MAX_LINKS, Storage};
use crate::symbols::modules::CodeAddress;
use crate::symbols::names::{self, stem};
use crate::symbols::types::layout;

/// How many of a vtable's slots are searched for a function of the class itself, rather than an inherited
/// one.
const SLOTS_TRIED: u64 = 32;
/// The number of words in the table that a tokio task's header points to.
const TASK_SLOTS: u64 = 8;
/// The bit of a tokio task's first word that says that its future has ended.
const TASK_IS_COMPLETE: u64 = 0b10;

impl<'a> Fields<'a> {
    /// The whole C++ object that a pointer leads to, even if the pointer is to one of the object's bases.
    pub(super) fn object_at(&mut self, memory: &dyn DebuggeeMemory, target: PointedBlock) -> Option<Claim> {
        let word = |address: u64| memory.number(address, WORD_BYTES);
        let vtable = word(target.start + target.depth)?;
        // A vtable lies in a module, so any other word shows that the object has none.
        memory.locate(vtable)?;
        // The Itanium ABI stores the offset from a base to the whole object two words before the vtable's
        // functions.
        let to_top = word(vtable.wrapping_sub(2 * WORD_BYTES))?.cast_signed();
        let depth = target.depth.checked_add_signed(to_top).filter(|&depth| depth <= target.depth)?;
        let table = memory.locate(word(target.start + depth)?)?;
        self.claim_by_table(memory, table, TablePlace::StartOfBlock, PointedBlock { depth, ..target })
    }

    /// Finds the type of a block that no typed pointer leads to, from a table that was seen in it or beside
    /// its pointer.
    pub fn identify(
        &mut self,
        memory: &dyn DebuggeeMemory,
        table: CodeAddress,
        place: TablePlace,
        block: PointedBlock,
    ) -> Option<Claim> {
        let mut claim = self.claim_by_table(memory, table, place, PointedBlock { depth: 0, ..block })?;
        let contents = &mut claim.contents;
        // A block with room for two counts besides the value is taken to belong to an `Arc<dyn …>`.
        if place == TablePlace::AfterPointer
            && self.size(contents.of).is_some_and(|size| block.size >= size.saturating_add(COUNTS_BYTES))
        {
            contents.start = COUNTS_BYTES;
            contents.kind = self.wrapped_kind("Arc", contents.of, COUNTS_BYTES);
        } else if place == TablePlace::Manager && contents.basis != TypeEvidence::Exact {
            return None;
        }
        contents.basis = contents.basis.min(TypeEvidence::Vtable);
        contents.is_self_evident &= place == TablePlace::WithinBlock;
        Some(claim)
    }

    /// Like [`Self::identify`], when only the block's size is known and its memory is gone.
    pub fn identify_by_size(&mut self, table: CodeAddress, place: TablePlace, size: u64) -> Option<Contents> {
        Some(self.identify(&NoMemory, table, place, PointedBlock { start: 0, size, depth: 0 })?.contents)
    }

    /// What a table of functions says about the value that begins at `target.depth`.
    pub(super) fn claim_by_table(
        &mut self,
        memory: &dyn DebuggeeMemory,
        table: CodeAddress,
        place: TablePlace,
        target: PointedBlock,
    ) -> Option<Claim> {
        let DynamicType { mut of, mut kind, sort } = self.dynamic_type(table, place)?;
        let address = target.start + target.depth;
        let mut start = target.depth;
        if let DynamicSort::Counts { library, start: offset } = sort {
            start += offset;
            if library.has_expired(memory, address) {
                of = self.destroyed(of);
                kind = self.kind_of(of);
            }
        }
        let basis = match self.size(of) {
            Some(size) => target.fit(target.depth, start - target.depth + size)?,
            None => TypeEvidence::Partial,
        };
        let is_running_task = sort == DynamicSort::Task
            && memory.number(address, WORD_BYTES).is_none_or(|state| state & TASK_IS_COMPLETE == 0);
        let contents = Contents { of, start, kind, basis, is_self_evident: basis == TypeEvidence::Exact };
        Some(Claim { is_running_task, ..contents.into() })
    }

    /// The type that a table of functions reveals. Each table is looked up once.
    pub(super) fn dynamic_type(&mut self, table: CodeAddress, place: TablePlace) -> Option<DynamicType> {
        if let Some(&known) = self.table.by_vtable.get(&(table, place)) {
            return known;
        }
        let binary = self.modules.open(table.module);
        let found = match place {
            TablePlace::StartOfBlock => self.cpp_object(binary, table.address),
            TablePlace::WithinBlock => self.tokio_task(binary, table.address),
            TablePlace::AfterPointer => self.trait_object(binary, table.address),
            TablePlace::Manager => self.managed_value(binary, table.address),
        };
        self.table.by_vtable.insert((table, place), found);
        found
    }

    /// A type that the debug info describes.
    fn described_type(
        &mut self,
        class: Entry<'a>,
        language: Language,
        sort: DynamicSort,
    ) -> Option<DynamicType> {
        let of = self.type_of(class, language)?;
        Some(DynamicType { of, kind: self.kind_of(of), sort })
    }

    /// A type of which only the name is known.
    fn named_type(&mut self, name: String, language: Language, sort: DynamicSort) -> DynamicType {
        let kind = BlockKind { name, value_size: None, pointer_bytes: None, arrangement: Arrangement::One };
        let of = self.table.add_synthetic(kind, language, Form::Undefined);
        DynamicType { of, kind: self.kind_of(of), sort }
    }

    /// The class that a C++ vtable belongs to. For the control block of `make_shared`, it is the class of the
    /// shared value.
    fn cpp_object(&mut self, binary: &'a Binary, table: u64) -> Option<DynamicType> {
        let symbol = binary.variables(Storage::Global).covering(table)?;
        let name = names::class_of_vtable(&symbol.name())?;
        let bare_name = names::without_std(&name);
        let (library, is_inplace) = match stem(&bare_name) {
            "_Sp_counted_ptr_inplace" => (Some(CppLibrary::Gnu), true),
            "_Sp_counted_ptr" | "_Sp_counted_deleter" => (Some(CppLibrary::Gnu), false),
            "__shared_ptr_emplace" => (Some(CppLibrary::Llvm), true),
            "__shared_ptr_pointer" => (Some(CppLibrary::Llvm), false),
            _ => (None, false),
        };
        let sort = library.map_or(DynamicSort::Value, |library| DynamicSort::Counts { library, start: 0 });
        let Some(class) = self.class_with_vtable(binary, table, &name) else {
            let arguments = bare_name.split_once('<').and_then(|(_, rest)| names::split_arguments(rest));
            let name = match arguments {
                Some((arguments, _)) if is_inplace => format!("shared_ptr<{}>", arguments.first()?),
                _ => bare_name.clone(),
            };
            return Some(self.named_type(name, Language::Cpp, sort));
        };
        let whole = self.described_type(class, Language::Cpp, sort)?;
        let Some(library) = library else { return Some(whole) };
        let of = self.type_of(layout::first_type_argument(class)?, Language::Cpp)?;
        if !is_inplace {
            let kind = self.kind_like(whole.of, Arrangement::One, |_| "the counts of a shared_ptr".into());
            return Some(DynamicType { kind: self.table.add_kind(kind), ..whole });
        }
        // The value is the last member of the control block.
        let start = self.size(whole.of)?.checked_sub(self.size(of)?)? & !(WORD_BYTES - 1);
        Some(DynamicType {
            of,
            kind: self.wrapped_kind("shared_ptr", of, start),
            sort: DynamicSort::Counts { library, start },
        })
    }

    /// Finds the class that owns a vtable. Debug info and symbols spell template arguments differently, so
    /// the class is sought through one of its functions first, and only then by name.
    fn class_with_vtable(&mut self, binary: &'a Binary, table: u64, name: &str) -> Option<Entry<'a>> {
        let debug_info = binary.debug_info()?;
        let is_member =
            |function: &str| function.strip_prefix(name).is_some_and(|rest| rest.starts_with("::"));
        let last_name = stem(stem(name).rsplit("::").next()?);
        for (start, _) in functions(binary, table, SLOTS_TRIED).filter(|(_, function)| is_member(function)) {
            let class = function_entry(binary, start)
                .and_then(Entry::scope)
                .and_then(|class| self.definition_of(class));
            // The linker may have merged the function with another class's.
            if class.and_then(Entry::name).is_some_and(|own| stem(&own) == last_name) {
                return class;
            }
        }
        self.layouts.definitions.named_in_module(debug_info, &Vec::from_iter(name.split("::")))
    }

    /// What a `std::function` or a `std::any` holds, given the function that manages it.
    fn managed_value(&mut self, binary: &'a Binary, manager: u64) -> Option<DynamicType> {
        let function = function_name(binary, manager)?;
        if !["::_M_manager", "::_S_manage", "::__handle"].iter().any(|end| function.ends_with(end)) {
            return None;
        }
        let handler = self.definition_of(function_entry(binary, manager)?.scope()?)?;
        let value = layout::type_parameters(handler).last()?.target()?;
        let found = self.described_type(value, Language::Cpp, DynamicSort::Value)?;
        let is_inline = match stem(&handler.name()?) {
            "_Manager_internal" | "_SmallHandler" => true,
            "_Manager_external" | "_LargeHandler" => false,
            _ => self.size(found.of)? <= 2 * WORD_BYTES && !self.has_destructor(value, MAX_LINKS),
        };
        Some(DynamicType {
            sort: if is_inline { DynamicSort::InlineValue } else { DynamicSort::Value },
            ..found
        })
    }

    /// Whether a class, or a member up to `depth` levels within it, has a destructor that someone wrote.
    fn has_destructor(&mut self, of: Entry<'a>, depth: usize) -> bool {
        let Some(class) = self.definition_of(of).filter(|class| class.is_class()) else { return false };
        let is_destructor = |member: Entry| {
            let is_defaulted =
                member.flag(dw::DW_AT_artificial) || member.own_attribute(dw::DW_AT_defaulted).is_some();
            member.name().is_some_and(|name| name.starts_with('~')) && !is_defaulted
        };
        let mut members = layout::fields(class).filter_map(Entry::target);
        class.children().any(is_destructor)
            || (depth > 0 && members.any(|of| self.has_destructor(of, depth - 1)))
    }

    /// The type behind a Rust `dyn`. Without debug info, the name of the destructor in the first slot tells
    /// the type.
    fn trait_object(&mut self, binary: &'a Binary, table: u64) -> Option<DynamicType> {
        if let Some((start, variable)) = binary.static_variable(Storage::Global, table)
            && start == table
            && let Some(vtable_type) = variable.target()
            && let Some(value) = vtable_type.reference(dw::DW_AT_containing_type)
        {
            return self.described_type(value, Language::Rust, DynamicSort::Value);
        }
        let (_, destructor) = functions(binary, table, 1).next()?;
        let dropped = destructor.strip_prefix("core::ptr::drop_in_place")?.trim_start_matches(':');
        let name = names::tidy_rust(dropped.strip_prefix('<')?.strip_suffix('>')?);
        Some(self.named_type(name, Language::Rust, DynamicSort::Value))
    }

    /// The tokio task whose header points to a table. It is named after its future.
    fn tokio_task(&mut self, binary: &'a Binary, table: u64) -> Option<DynamicType> {
        let is_poll = |name: &str| stem(name).trim_end_matches(':') == "tokio::runtime::task::raw::poll";
        let (poll, _) = functions(binary, table, TASK_SLOTS).find(|(_, name)| is_poll(name))?;
        if let Some(described) = self.described_task(binary, poll) {
            return Some(described);
        }
        let unnamed = self.named_type("tokio task".into(), Language::Rust, DynamicSort::Task);
        let kind = self.kind_like(unnamed.of, Arrangement::Task, str::to_owned);
        Some(DynamicType { kind: self.table.add_kind(kind), ..unnamed })
    }

    /// The type of a tokio task, from the debug info of the function at `poll`, which polls the task.
    fn described_task(&mut self, binary: &'a Binary, poll: u64) -> Option<DynamicType> {
        let poll = function_entry(binary, poll)?;
        // The task's cell has the same generic arguments as the function.
        let cell_name = format!("Cell{}", poll.name()?.strip_prefix("poll")?);
        let path = ["tokio", "runtime", "task", "core", &cell_name];
        let cell = self.layouts.definitions.named_in_module(binary.debug_info()?, &path)?;
        let of = self.type_of(cell, Language::Rust)?;
        let future = naming::future(layout::first_type_argument(poll)?, MAX_LINKS)?;
        let kind = self.kind_like(of, Arrangement::Task, |_| format!("task {future}"));
        Some(DynamicType { of, kind: self.table.add_kind(kind), sort: DynamicSort::Task })
    }
}

/// The functions in a table's first slots, each with the name of its symbol.
fn functions(binary: &Binary, table: u64, slots: u64) -> impl Iterator<Item = (u64, String)> {
    let starts = (0..slots).filter_map(move |slot| binary.word(table.checked_add(WORD_BYTES * slot)?));
    starts.filter_map(|start| Some((start, function_name(binary, start)?)))
}

fn function_name(binary: &Binary, start: u64) -> Option<String> {
    let symbol = binary.functions().covering(start).filter(|symbol| symbol.start == start)?;
    Some(names::demangle(&symbol.name()))
}

fn function_entry(binary: &Binary, start: u64) -> Option<Entry<'_>> {
    binary.calls(start).last()?.entry
}
