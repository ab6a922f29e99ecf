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

/// The program has written over its queue, which holds something that no agent would have written.
#[derive(Debug, PartialEq, Eq)]
pub struct Scribbled;

/// How far a segment has been read, and how far it was published at the last look, in words.
#[derive(Clone, Copy, Default)]
struct Position {
    read: usize,
    seen: usize,
}

#[derive(Default)]
pub struct Merge {
    /// The position in each segment, up to the highest segment that has ever been in use.
    positions: Vec<Position>,
    /// The stamp of each segment's next entry in this round, and the segment's index.
    upcoming: BinaryHeap<Reverse<(u64, usize)>>,
    /// Entries with later stamps belong to a later round.
    last_stamp: u64,
}

impl Merge {
    /// Begins a round that takes in at least every entry that has been published so far.
    pub fn begin_round(&mut self, queue: Queue) -> Result<(), Scribbled> {
        self.upcoming.clear();
        self.look(queue)?;
        self.last_stamp = queue.latest_stamp();
        // This loop ends, because each pass but the last finds more words, and the queue has only so many.
        while self.look(queue)?.is_some_and(|earliest| earliest <= self.last_stamp) {}
        for (index, position) in self.positions.iter().enumerate() {
            if position.read < position.seen {
                let stamp = queue.segments()[index].stamp(position.read);
                if stamp <= self.last_stamp {
                    self.upcoming.push(Reverse((stamp, index)));
                }
            }
        }
        Ok(())
    }

    /// Sees how far each segment has been published. Returns the earliest stamp among the entries that are
    /// new.
    fn look(&mut self, queue: Queue) -> Result<Option<u64>, Scribbled> {
        let mut earliest = None;
        for (index, segment) in queue.in_use() {
            if index >= self.positions.len() {
                self.positions.resize(index + 1, Position::default());
            }
            let seen = self.positions[index].seen;
            let published = segment.published().ok_or(Scribbled)?;
            if published < seen {
                return Err(Scribbled);
            }
            if published > seen {
                self.positions[index].seen = published;
                let stamp = segment.stamp(seen);
                earliest = Some(stamp.min(earliest.unwrap_or(u64::MAX)));
            }
        }
        Ok(earliest)
    }

    /// The stamp of the round's next entry.
    pub fn next_stamp(&self) -> Option<u64> {
        self.upcoming.peek().map(|&Reverse((stamp, _))| stamp)
    }

    /// Passes the round's entries to `apply`, up to the stamp `limit` or until it has read all that it has
    /// seen of one segment. Returns whether that segment was taken back, and so is free for the writers
    /// again.
    #[inline(always)]
    pub fn read(
        &mut self,
        queue: Queue,
        limit: u64,
        mut apply: impl FnMut(u64, &Entry, &Segment),
    ) -> Result<bool, Scribbled> {
        let Some(Reverse((mut stamp, mut index))) = self.upcoming.pop() else { return Ok(false) };
        let limit = limit.min(self.last_stamp);
        while stamp <= limit {
            let segment = &queue.segments()[index];
            let Position { mut read, seen } = self.positions[index];
            // This segment is read until another has an earlier entry.
            let end_of_turn = self.next_stamp().map_or(limit, |rival| rival.min(limit));
            loop {
                let entry = segment.entry(read, seen).ok_or(Scribbled)?;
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
            // Swapping this segment with the one at the top of the heap is cheaper than a push and a pop.
            if let Some(mut top) = self.upcoming.peek_mut() {
                let Reverse((rival_stamp, rival_index)) = *top;
                if rival_stamp < stamp {
                    *top = Reverse((stamp, index));
                    stamp = rival_stamp;
                    index = rival_index;
                }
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
        let words_read = |index: usize| self.positions.get(index).map_or(0, |position| position.read);
        queue.in_use().all(|(index, segment)| segment.published() == Some(words_read(index)))
    }

    /// How many segments have ever been in use.
    pub fn touched_segments(&self) -> usize {
        self.positions.len()
    }
}
