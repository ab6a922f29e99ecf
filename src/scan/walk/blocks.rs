//! Gives each block its type, as the pointers to it arrive.

use super::{BlockView, Grip, NONE, Pending, RootOrigin, Strength, TrustLevel, Walker};
use crate::format::Step;
use crate::scan::pointers::Edge;
use crate::symbols::fields::{Claim, Contents, DebuggeeMemory, Hold, Meaning, PathId, TypeEvidence};

/// A container that has fewer unused bytes than this is not remembered for them.
const NOTABLE_UNUSED_BYTES: u64 = 64;
/// This many pointers are tried to tell an array from one value with other data after it.
const POINTERS_TRIED: usize = 32;
/// A block passes for an array if at most one in this many of the pointers tried does not fit.
const POINTERS_PER_MISFIT: usize = 4;
/// A small block is rounded up by fewer bytes than this.
const SMALL_ROUNDING_BYTES: u64 = 16;
/// From this size on, a block is rounded up to whole pages, and so may have any number of bytes to spare.
const ROUNDED_TO_PAGES: u64 = 128 << 10;

/// What to do with a further claim about the type of a block that has been reached already.
pub enum ClaimUse {
    /// The claim explains the block better than its present type does.
    Replace,
    /// The claim is about a value that lies elsewhere in the block.
    Inlay,
}

impl Walker<'_, '_> {
    /// Decides what a further claim about a block is good for. Returns `None` if it adds nothing.
    pub(super) fn use_of(&mut self, rank: usize, new: Contents) -> Option<ClaimUse> {
        let Some(known) = self.walk.view_of_rank(rank).contents() else { return Some(ClaimUse::Replace) };
        if known == new || new.basis == TypeEvidence::Bytes {
            return None;
        }
        let is_larger = new.start == known.start && self.fields.size(new.of) > self.fields.size(known.of);
        let may_be_base_class = (TypeEvidence::Partial..TypeEvidence::MayOwn).contains(&known.basis);
        if new.basis > known.basis || (new.basis == known.basis && may_be_base_class && is_larger) {
            return Some(ClaimUse::Replace);
        }
        let is_byte_buffer = self.fields.kind(known.kind).value_size == Some(1);
        let is_covered = match self.fields.end_of(known) {
            Some(end) => (known.start..end).contains(&new.start),
            // A struct with a flexible array may be the first of many in an arena.
            None if self.fields.size(known.of).is_some() && known.kind == new.kind => {
                new.start == known.start
            }
            None => {
                new.start == known.start || (new.start > known.start && known.basis > TypeEvidence::Partial)
            }
        };
        let is_new = (is_byte_buffer || !is_covered) && !self.inlays.contains(&(rank as u32, new.start));
        is_new.then_some(ClaimUse::Inlay)
    }

    /// Follows a pointer to its block, and gives the block the pointer's type if that is the best so far.
    pub(super) fn arrive(&mut self, pending: Pending) {
        let Pending { block, view, claim, level, depth } = pending;
        let block = block as usize;
        let mut claim = match claim {
            NONE => self.walk.view(view).contents().map(Claim::from),
            index => Some(self.claims.remove(index as usize)),
        };
        if let Some(Claim { contents, .. }) = &mut claim
            && contents.basis == TypeEvidence::Several
        {
            *contents = self.array_or_first(block, *contents);
        }
        match (self.walk.rank(block), claim) {
            (None, _) => self.reach(block, claim, level, depth),
            (Some(rank), Some(claim)) => self.reconsider(block, rank, claim, level),
            (Some(_), None) => {}
        }
    }

    /// Weighs a further claim about a block that has been reached already.
    fn reconsider(&mut self, block: usize, rank: usize, mut claim: Claim, level: TrustLevel) {
        // A type that comes by way of a guess is a guess itself, however sure the path to its block is.
        let looks_surer = self.walk.levels[rank] == TrustLevel::Typed
            || self.walk.view_of_rank(rank).basis() == Some(TypeEvidence::Guess);
        if level > TrustLevel::Typed && looks_surer && !claim.contents.is_self_evident {
            claim.contents = self.fields.as_guess(claim.contents);
        }
        let pointers = 0..self.graph.pointers.of(block).len();
        match self.use_of(rank, claim.contents) {
            None => {}
            Some(ClaimUse::Replace) if claim.contents.basis != TypeEvidence::Partial => {
                self.adopt(block, claim);
                self.explain(block, Some(claim), pointers);
            }
            Some(ClaimUse::Replace) => {
                self.adopt(block, claim);
                self.inlay(block, claim);
            }
            Some(ClaimUse::Inlay) => self.inlay(block, claim),
        }
    }

    /// Gives a block that is reached for the first time its rank and its type, and labels its pointers.
    fn reach(&mut self, block: usize, mut claim: Option<Claim>, mut level: TrustLevel, depth: u32) {
        let rank = self.walk.count();
        let pointers = self.graph.pointers.of(block).len();
        if self.runtime_blocks.contains(&(block as u32)) && claim.is_none() {
            level = level.max(TrustLevel::Runtime);
        }
        self.walk.ranks.assign(block, rank, self.graph);
        // The view's id begins as 0, which is `ViewId::UNKNOWN`.
        self.walk.view_ids.push_zeros(1);
        self.walk.levels.push(level);
        self.walk.links.add_block(pointers);
        if claim.is_none_or(|claim| claim.contents.basis < TypeEvidence::Vtable) {
            claim = self.identify(block).or(claim);
        }
        if claim.is_none() && !depth.is_multiple_of(8) {
            // No struct begins at an unaligned address, but text after a small header does.
            claim = Some(self.fields.bytes().into());
        } else if self.walk.had_types
            && level <= TrustLevel::Untyped
            && claim.is_none_or(|claim| self.fields.is_only_declared(claim.contents.of))
            && let Some(guess) = self.guess(block, depth, claim.is_some())
        {
            claim = Some(guess.into());
            self.guesses.await_confirmation(block, guess);
            self.walk.levels[rank] = TrustLevel::Untyped;
        }
        if let Some(claim) = claim {
            self.adopt(block, claim);
        }
        self.explain(block, claim, 0..pointers);
    }

    /// Finds a block's type from a table of functions, which is in the block or follows a pointer to it.
    fn identify(&mut self, block: usize) -> Option<Claim> {
        let rank = self.walk.ranks.of_reached(block);
        let table =
            self.graph.table_inside(block).or_else(|| self.tables_beside.get(&(block as u32)).copied())?;
        let at = self.process.locate(table.address.0)?;
        if !self.fields.describes_variables(at.module) {
            let (view, _) = self.walk.views.insert_full(BlockView::Table(table));
            self.walk.view_ids.set(rank, view as u32);
            if !self.walk.had_types {
                return None;
            }
        }
        self.fields.identify(self.process, at, table.found.into(), self.target(Edge::new(block, 0)))
    }

    /// Makes a claim the block's type.
    fn adopt(&mut self, block: usize, claim: Claim) {
        let rank = self.walk.ranks.of_reached(block);
        let view = self.view_id(claim.contents);
        self.guesses.note(claim.contents);
        let earlier = self.walk.view_id_of_rank(rank);
        self.walk.view_ids.set(rank, view.0);
        if let Some(fill) = claim.fill
            && (fill.length.is_some() || fill.unused_bytes >= NOTABLE_UNUSED_BYTES)
        {
            self.walk.fills.push((rank as u32, fill));
        }
        if claim.is_running_task && !self.walk.view(earlier).agrees_with(self.walk.view(view)) {
            self.walk.levels[rank] = TrustLevel::Typed;
            self.add_task_root(block, claim);
        }
    }

    /// A task that has not ended is a root of its own, whoever points to it.
    fn add_task_root(&mut self, block: usize, claim: Claim) {
        let root = Step::Task(self.fields.kind(claim.contents.kind).name.clone());
        let edge = Edge::new(block, 0);
        let meaning = Meaning { path: PathId::EMPTY, hold: Hold::Owns, claim: Some(claim) };
        let mut label = self.label_by_type(&meaning, edge, false);
        label.strength = Strength { level: TrustLevel::Typed, grip: Grip::Task };
        self.add_root(RootOrigin { root, local: None }, label, edge, None);
    }

    /// Decides whether a block that has room for several values is an array, or one value with other data after it.
    /// In an array, the pointers after the first value fit the type too.
    fn array_or_first(&mut self, block: usize, array: Contents) -> Contents {
        let first = self.fields.first_only(array);
        let Some(end) = self.fields.end_of(first).filter(|&end| end > first.start) else { return array };
        let value = self.value(block, array, None);
        let later = self.graph.pointers_in(block).filter(|pointer| u64::from(pointer.offset) >= end);
        let mut tried = 0;
        let mut misfits = 0;
        for pointer in later.take(POINTERS_TRIED) {
            let meaning = self.fields.explain(&value, pointer.offset.into(), self.target(pointer.edge));
            tried += 1;
            let is_unexplained = meaning.hold == Hold::Unknown && meaning.claim.is_none();
            if is_unexplained || meaning.hold > Hold::Unknown {
                misfits += 1;
            }
        }
        let usable = self.graph.blocks().usable_size(block);
        let spare = (usable - first.start) % (end - first.start);
        let is_array = if tried == 0 {
            spare < SMALL_ROUNDING_BYTES || usable >= ROUNDED_TO_PAGES
        } else {
            POINTERS_PER_MISFIT * misfits <= tried
        };
        if is_array { array } else { first }
    }

    /// Explains one more value in a block, and leaves the pointers around it as they are.
    fn inlay(&mut self, block: usize, claim: Claim) {
        let rank = self.walk.ranks.of_reached(block);
        let Contents { start, kind, .. } = claim.contents;
        self.inlays.insert((rank as u32, start));
        let first_value = self.walk.view_of_rank(rank).contents();
        let is_repeated = first_value.is_some_and(|first| first.kind == kind && first.start != start);
        *self.walk.pools.entry(rank as u32).or_default() |= is_repeated;
        let elements = claim.extent.map_or(1, |extent| extent.capacity.max(1));
        let bytes = self.fields.kind(kind).value_size.unwrap_or(0).saturating_mul(elements);
        let end = self.fields.end_of(claim.contents).unwrap_or(start.saturating_add(bytes));
        let pointers = self.graph.pointers.of(block);
        let place_of = |offset: u64| pointers.partition_point(|pointer| u64::from(pointer.offset) < offset);
        self.explain(block, Some(claim), place_of(start)..place_of(end));
    }
}
