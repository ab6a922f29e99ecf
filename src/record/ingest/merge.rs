//! Reads the segments of one queue as a single stream, in the order of their stamps.
//!
//! An entry that depends on another, as a free does on its allocation, was begun after that one was
//! published, and has a later stamp. So once an entry has been seen, the next look at the segments shows
//! all that it depends on. A round looks until nothing new turns up below its last stamp, and then reads
//! up to that stamp. It never waits for a writer: an entry that is published late has no dependents yet,
//! and belongs to a later round.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::wire::queue::{Entry, Queue, Segment};

/// The queue holds something that no agent would have written.
#[derive(Debug, PartialEq, Eq)]
pub struct Overwritten;

/// How far a segment has been read, and how far it was published at the last look, in words.
#[derive(Clone, Copy, Default)]
struct Position {
    read: usize,
    seen: usize,
}

#[derive(Default)]
pub struct Merge {
    /// By segment, up to the highest that has been in use.
    positions: Vec<Position>,
    /// The stamp of each segment's next entry in this round, and the segment's index.
    upcoming: BinaryHeap<Reverse<(u64, usize)>>,
    last_stamp: u64,
}

impl Merge {
    /// Begins a round that takes in at least every entry that has been published so far.
    pub fn begin_round(&mut self, queue: Queue) -> Result<(), Overwritten> {
        self.upcoming.clear();
        self.look(queue)?;
        self.last_stamp = queue.latest_stamp();
        // Every repeat has found more words, and none is given back meanwhile, so this ends.
        while self.look(queue)?.is_some_and(|earliest| earliest <= self.last_stamp) {}
        let unread = self.positions.iter().enumerate().filter(|(_, it)| it.read < it.seen);
        let firsts = unread.map(|(index, it)| (queue.segments()[index].stamp(it.read), index));
        self.upcoming.extend(firsts.filter(|&(stamp, _)| stamp <= self.last_stamp).map(Reverse));
        Ok(())
    }

    /// Returns the earliest stamp among the entries that are new since the last look.
    fn look(&mut self, queue: Queue) -> Result<Option<u64>, Overwritten> {
        let mut earliest = None;
        for (index, segment) in queue.in_use() {
            self.positions.resize(self.positions.len().max(index + 1), Position::default());
            let seen = &mut self.positions[index].seen;
            let published = segment.published().filter(|published| published >= seen).ok_or(Overwritten)?;
            if published > *seen {
                let stamp = segment.stamp(std::mem::replace(seen, published));
                earliest = Some(stamp.min(earliest.unwrap_or(u64::MAX)));
            }
        }
        Ok(earliest)
    }

    /// The stamp of the round's next entry.
    pub fn next_stamp(&self) -> Option<u64> {
        self.upcoming.peek().map(|&Reverse((stamp, _))| stamp)
    }

    /// Passes the round's entries to `apply`, up to the stamp `limit` or until a segment has been taken
    /// back. Returns whether one was.
    #[inline(always)]
    pub fn read(
        &mut self,
        queue: Queue,
        limit: u64,
        mut apply: impl FnMut(u64, &Entry, &Segment),
    ) -> Result<bool, Overwritten> {
        let Some(Reverse((mut stamp, mut index))) = self.upcoming.pop() else { return Ok(false) };
        let limit = limit.min(self.last_stamp);
        while stamp <= limit {
            let (segment, Position { mut read, seen }) = (&queue.segments()[index], self.positions[index]);
            let end_of_turn = self.next_stamp().map_or(limit, |rival| rival.min(limit));
            loop {
                let entry = segment.entry(read, seen).ok_or(Overwritten)?;
                apply(stamp, &entry, segment);
                read = entry.end;
                if read == seen {
                    let is_free = queue.take_back(index, read);
                    self.positions[index] =
                        if is_free { Position::default() } else { Position { read, seen } };
                    return Ok(is_free);
                }
                stamp = segment.stamp(read);
                if stamp > end_of_turn {
                    break;
                }
            }
            self.positions[index].read = read;
            if stamp > self.last_stamp {
                return Ok(false);
            }
            if let Some(mut rival) = self.upcoming.peek_mut().filter(|rival| rival.0.0 < stamp) {
                (stamp, index) = std::mem::replace(&mut rival.0, (stamp, index));
            }
        }
        self.upcoming.push(Reverse((stamp, index)));
        Ok(false)
    }

    /// Leaves the rest of the round unread.
    pub fn end_round(&mut self) {
        self.upcoming.clear();
    }

    /// Whether every entry that has been published has been read.
    pub fn is_caught_up(&self, queue: Queue) -> bool {
        let read = |index| self.positions.get(index).map_or(0, |it: &Position| it.read);
        queue.in_use().all(|(index, segment)| segment.published() == Some(read(index)))
    }

    /// How many segments have ever been in use.
    pub fn touched_segments(&self) -> usize {
        self.positions.len()
    }
}
