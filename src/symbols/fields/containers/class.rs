//! Finds the private members and the type arguments of a library's class.

use std::collections::VecDeque;

use gimli::constants as dw;

use super::super::ids::FieldId;
use super::super::naming::outermost_namespace;
use super::super::{Fields, TypeId, WORD_BYTES};
use crate::format::FieldName;
use crate::symbols::dwarf::{Entry, Language};
use crate::symbols::names::stem;
use crate::symbols::types::layout::{self, offset_of};

/// A breadth-first search meets a container's own few members before those of the values within it, so it can
/// give up early.
const MAX_MEMBERS_SEARCHED: usize = 300;

/// A member at any depth of a class.
#[derive(Clone, Copy)]
pub struct ClassPart<'a> {
    pub offset: u64,
    pub of: Entry<'a>,
}

/// A class that may be a known container.
pub struct Class<'f, 'a> {
    pub fields: &'f mut Fields<'a>,
    pub id: TypeId,
    pub whole: ClassPart<'a>,
    pub language: Language,
    /// The class's name, with its template arguments and without its namespaces.
    pub name: String,
    /// The outermost namespace. It is empty for a class that is in none.
    pub namespace: String,
    /// The name of the first member that was looked up, which stands for the container in paths.
    first_member: Option<String>,
}

impl<'f, 'a> Class<'f, 'a> {
    pub fn new(fields: &'f mut Fields<'a>, id: TypeId, defined: Entry<'a>) -> Option<Self> {
        Some(Self {
            name: defined.name()?,
            namespace: outermost_namespace(defined).unwrap_or_default(),
            language: fields.table[id].language,
            whole: ClassPart { offset: 0, of: defined },
            first_member: None,
            fields,
            id,
        })
    }

    /// The name of the namespace or the class that directly encloses this class.
    pub fn scope(&self) -> String {
        self.whole.of.scope().and_then(Entry::name).unwrap_or_default()
    }

    /// The class's name as a user would write it, without default arguments.
    pub fn written_name(&mut self) -> String {
        let kind = self.fields.kind_of(self.id);
        self.fields.kind(kind).name.clone()
    }

    /// The step that stands for the container in a path that shows private fields.
    pub fn first_field(self) -> Option<FieldId> {
        let owner = stem(&self.name).to_owned();
        let field = FieldName { owner, name: self.first_member?, declared: None, is_library: true };
        Some(self.fields.table.add_field(field))
    }

    /// Searches `within` and its members, breadth first. `passes` is given each member's entry and its type.
    /// The entry is `None` for `within` itself.
    fn search(
        &mut self,
        within: ClassPart<'a>,
        passes: impl Fn(Option<Entry>, Entry) -> bool,
    ) -> Option<ClassPart<'a>> {
        let mut unvisited = VecDeque::from([(None, within)]);
        for _ in 0..MAX_MEMBERS_SEARCHED {
            let (member, part) = unvisited.pop_front()?;
            let Some(class) = self.fields.definition_of(part.of) else { continue };
            if passes(member, class) {
                return Some(ClassPart { of: class, ..part });
            }
            let variant_parts = class.children().filter(|child| child.tag == dw::DW_TAG_variant_part);
            let variants =
                variant_parts.flat_map(Entry::children).filter(|child| child.tag == dw::DW_TAG_variant);
            for member in layout::fields(class).chain(variants.flat_map(layout::fields)) {
                if let Some(offset) = offset_of(member)
                    && let Some(of) = member.target()
                {
                    let offset = part.offset.checked_add(offset)?;
                    unvisited.push_back((Some(member), ClassPart { offset, of }));
                }
            }
        }
        None
    }

    /// Finds a member at any depth by its path. The path `a|b/c` means the member `c` somewhere within the
    /// member that is called either `a` or `b`.
    pub fn member_of(&mut self, mut within: ClassPart<'a>, path: &str) -> Option<ClassPart<'a>> {
        for names in path.split('/') {
            let is_wanted = |name: String| names.split('|').any(|wanted| wanted == name);
            within = self.search(within, |member, _| member.and_then(Entry::name).is_some_and(is_wanted))?;
        }
        Some(within)
    }

    /// Finds a member of the whole class, by a path as for [`Self::member_of`].
    pub fn member(&mut self, path: &str) -> Option<ClassPart<'a>> {
        let found = self.member_of(self.whole, path)?;
        self.first_member.get_or_insert_with(|| path.rsplit(['/', '|']).next().unwrap_or(path).to_owned());
        Some(found)
    }

    pub fn offset(&mut self, path: &str) -> Option<u64> {
        Some(self.member(path)?.offset)
    }

    /// The offset and the size of a member that is a number.
    pub fn number(&mut self, path: &str) -> Option<(u64, u64)> {
        let member = self.member(path)?;
        let bytes = member.of.number(dw::DW_AT_byte_size)?;
        Some((member.offset, bytes.min(WORD_BYTES)))
    }

    /// Finds the class itself, a base or a member by the name of its type. `names` lists alternatives, as in
    /// `a|b`.
    fn inner(&mut self, names: &str) -> Option<ClassPart<'a>> {
        let is_wanted = |name: String| names.split('|').any(|wanted| wanted == stem(&name));
        self.search(self.whole, |_, class| class.name().is_some_and(is_wanted))
    }

    pub fn type_of(&mut self, entry: Entry<'a>) -> Option<TypeId> {
        self.fields.type_of(entry, self.language)
    }

    /// One of the type arguments of a part's type.
    pub fn argument(&mut self, of: ClassPart<'a>, index: usize) -> Option<TypeId> {
        self.type_of(layout::type_parameters(of.of).nth(index)?.target()?)
    }

    /// One of the type arguments of the class that [`Self::inner`] finds.
    pub fn inner_argument(&mut self, names: &str, index: usize) -> Option<TypeId> {
        let inner = self.inner(names)?;
        self.argument(inner, index)
    }

    /// The class that the first pointer within a part leads to.
    pub fn pointee(&mut self, within: ClassPart<'a>) -> Option<ClassPart<'a>> {
        let pointer = self.search(within, |_, of| layout::is_pointer(of))?;
        Some(ClassPart { offset: 0, of: self.fields.definition_of(pointer.of.target()?)? })
    }

    pub fn size(&mut self, part: ClassPart<'a>) -> Option<u64> {
        let of = self.type_of(part.of)?;
        self.fields.size(of)
    }
}
