//! What a block holds, in enough detail to tell which field lies at an offset.

use std::rc::Rc;

use crate::symbols::types::layout::TypeId;

/// How much larger than its contents a block can be. One that was not recorded counts at its usable size.
fn slack(block: u64) -> u64 {
    const MAPPED_FROM: u64 = 128 << 10;
    const LARGEST_PAGE: u64 = 64 << 10;
    if block >= MAPPED_FROM { LARGEST_PAGE } else { 24 }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contents {
    /// As `report --by type` would show it: `vector<Row>`, `map<long, Row> node`, `Order`.
    pub name: Rc<str>,
    /// The type of each value, where debug info describes it.
    pub(super) value: Option<TypeId>,
    pub(super) value_size: Option<u64>,
    /// Where in the block the first value begins.
    pub(super) start: u64,
    pub(super) arrangement: Arrangement,
}

/// How a block's values are laid out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Arrangement {
    One,
    Array,
    /// An array that is followed by a hash table's control bytes.
    Table,
    /// One value, after the pointers that link a container's nodes.
    Node,
    /// A B-tree's node, which may be followed by pointers to more of its kind.
    Branch,
    /// Nothing but pointers to these blocks: a hash table's buckets, or a deque's index.
    Index(Rc<Contents>),
    /// What a plain pointer leads to: one value or several, as the block's size will tell.
    Pointee,
    /// The cell of a task that an async runtime has spawned.
    Task,
    /// One value, whose type only a vtable can tell.
    Erased,
}

/// What a scan knows of some blocks that a pointer leads to.
#[derive(Clone, Copy, Debug)]
pub struct Blocks {
    pub smallest: u64,
    pub largest: u64,
    /// How far into a block the pointer points.
    pub into: u64,
}

/// How well a type explains some blocks. The variants go from worse to better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Agreement {
    /// It explains only a part, as a base class or a header does.
    Partial,
    /// Their size is a multiple of its own, which may be chance.
    Multiple,
    /// It is the type of a container's elements, or its size is theirs.
    Full,
}

impl Contents {
    /// Something of which only the name is known.
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), value: None, value_size: None, start: 0, arrangement: Arrangement::One }
    }

    /// Whether its fields can be looked up.
    pub fn is_described(&self) -> bool {
        self.value.is_some() || matches!(self.arrangement, Arrangement::Index(_))
    }

    /// Whether each block holds one element of a list, a tree or a hash table.
    pub fn is_node(&self) -> bool {
        self.arrangement == Arrangement::Node
    }

    /// Whether each block holds many elements of a B-tree.
    pub fn is_branch(&self) -> bool {
        self.arrangement == Arrangement::Branch
    }

    pub fn is_array(&self) -> bool {
        matches!(self.arrangement, Arrangement::Array | Arrangement::Table | Arrangement::Index(_))
    }

    pub fn is_task(&self) -> bool {
        self.arrangement == Arrangement::Task
    }

    pub fn is_erased(&self) -> bool {
        self.arrangement == Arrangement::Erased
    }

    /// Whether two blocks hold values of one type. Each unit describes a type anew, so a name counts too.
    pub fn has_values_of(&self, other: &Self) -> bool {
        self.value.is_some()
            && (self.value == other.value || (&self.name, self.value_size) == (&other.name, other.value_size))
    }

    /// The size of one value.
    pub fn value_size(&self) -> Option<u64> {
        self.value_size
    }

    /// Only the first value of what was taken for an array.
    pub fn first_only(&self) -> Self {
        let name = self.name.strip_suffix("[]").unwrap_or(&self.name).into();
        Self { name, arrangement: Arrangement::One, ..self.clone() }
    }

    /// These contents as they would lie in some blocks, unless the blocks cannot hold them.
    pub fn fitted(&self, blocks: Blocks) -> Option<(Self, Agreement)> {
        if let Arrangement::Index(_) = self.arrangement {
            return Some((self.clone(), Agreement::Full));
        }
        let size = self.value_size.filter(|&size| size > 0)?;
        let start = match self.arrangement {
            Arrangement::Pointee => blocks.into,
            // The pointer is to the control bytes, from which the elements are counted backward.
            Arrangement::Table => blocks.into % size,
            _ => self.start,
        };
        let spare = blocks.largest.checked_sub(start)?.checked_sub(size)?;
        let fitted = |arrangement, agreement| Some((Self { start, arrangement, ..self.clone() }, agreement));
        match self.arrangement {
            Arrangement::Node if blocks.into > 0 => None,
            // A node may end in a hash, and a block with a large alignment has more to spare.
            Arrangement::Node | Arrangement::One if spare >= 2 * slack(blocks.largest) => None,
            Arrangement::Pointee if size == 1 => {
                Some((self.array_from(0), if start == 0 { Agreement::Multiple } else { Agreement::Partial }))
            }
            Arrangement::Pointee if start > 0 => fitted(Arrangement::One, Agreement::Partial),
            Arrangement::Pointee
                if spare < slack(blocks.largest) && (spare < size || (9..24).contains(&size)) =>
            {
                fitted(Arrangement::One, Agreement::Full)
            }
            Arrangement::Pointee
                if [blocks.smallest, blocks.largest].iter().all(|bytes| bytes % size < 16) =>
            {
                Some((self.array_from(0), Agreement::Multiple))
            }
            Arrangement::Pointee => fitted(Arrangement::One, Agreement::Partial),
            _ => fitted(self.arrangement.clone(), Agreement::Full),
        }
    }

    fn array_from(&self, start: u64) -> Self {
        let name = if self.name.ends_with("char") { "bytes".into() } else { format!("{}[]", self.name) };
        Self { name: name.into(), start, arrangement: Arrangement::Array, ..self.clone() }
    }
}
