//! Walks a stack, and only as far as it differs from the one before.
//!
//! A walk depends on nothing but its first frame's registers and the stack words that it reads. The trail
//! remembers the frames and the words of the last walk. If the words outward from one of those frames are
//! unchanged, a frame with the same registers has the same callers, and its node is known. Comparing the
//! words is much cheaper than looking up rules. The trail holds one stack, and [`Shortcuts`] lead to it from
//! the inner frames of others.

use super::frame::KnownFrame;
use super::shortcuts::{self, Shortcuts, Slot};
use crate::arch::{Registers, Rule};

/// Deeper stacks keep their innermost frames, and are marked as cut.
pub const MAX_FRAMES: usize = 1024;
/// A frame pointer that is further than this above the stack pointer is taken to be ordinary data.
const LARGEST_UNDESCRIBED_FRAME: usize = 1 << 20;
/// The kernel maps nothing below this, so a smaller word is no return address.
const LOWEST_CODE: usize = 4096;

/// A word that is never found unchanged. It stands for a step that cannot be checked by comparing words, so
/// no walk joins the trail further in.
const BARRIER: (usize, usize) = (0, 0);

/// What a stack's node is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NodeKey {
    Root { cut: bool },
    Frame { caller: u32, return_address: usize },
}

/// All zeros is an empty trail.
#[repr(C)]
pub struct Trail {
    /// How many of the `known` frames are in use.
    length: usize,
    shortcuts: Shortcuts,
    /// The frames of the last stack that was walked, outermost first.
    known: [KnownFrame; MAX_FRAMES],
    /// The address and the value of each word that the walk read, outermost first.
    words: [(usize, usize); 2 * MAX_FRAMES],
    /// The frames that the current walk has passed without meeting the trail, innermost first.
    new_frames: [(Registers, Rule); MAX_FRAMES],
}

/// Where a walk gets its facts.
pub trait StackSource {
    /// A stack word, if it can be read at no cost.
    fn peek(&self, address: usize) -> Option<usize>;
    /// Whether [`Self::peek`] would find each of these values at its address.
    fn has_words(&self, words: &[(usize, usize)]) -> bool;
    fn read(&mut self, address: usize) -> Option<usize>;
    fn rule(&mut self, return_address: usize) -> Rule;
    /// The caller of a frame whose rule is [`Rule::GENERAL`].
    fn general_step(&mut self, frame: Registers) -> Option<Registers>;
    fn intern(&mut self, key: NodeKey) -> Option<u32>;
}

/// Why a walk ended.
enum WalkEnd {
    /// The walk has met the trail. This many known frames remain, and the last of them is where they met.
    Joined(usize),
    /// The walk has found no caller. `settled` is false if another walk might get further from the same frame.
    Root { cut: bool, settled: bool },
}

impl Trail {
    pub fn forget(&mut self) {
        self.length = 0;
        self.shortcuts.forget();
    }

    /// Returns the node of the stack that begins at `frame`, or `None` if the table is full.
    #[inline(always)]
    pub fn walk(&mut self, frame: Registers, source: &mut impl StackSource) -> Option<u32> {
        let known = &self.known[..self.length];
        if let Some(innermost) = known.last()
            && innermost.is(frame)
            && self.has_same_callers(innermost, source)
        {
            return Some(innermost.node);
        }
        let (slot, shortcut) = self.shortcuts.find(frame, |address| source.peek(address));
        if let Some(shortcut) = shortcut
            && let Some(end) = known.get(shortcut.end.depth())
            && end.is_same_as(&shortcut.end)
            && self.has_same_callers(end, source)
        {
            return Some(shortcut.innermost.node);
        }
        let node = self.walk_by_rules(frame, source)?;
        self.remember_shortcut(slot);
        Some(node)
    }

    /// Whether the words that lead outward from a frame of the trail are unchanged.
    #[inline(always)]
    fn has_same_callers(&self, frame: &KnownFrame, source: &impl StackSource) -> bool {
        source.has_words(&self.words[..usize::from(frame.words)])
    }

    /// Makes a shortcut of the trail's inner frames.
    fn remember_shortcut(&mut self, slot: Slot) {
        let known = &self.known[..self.length];
        let Some(&innermost) = known.last() else { return };
        // Each frame adds one or two words.
        let candidates = &known[known.len().saturating_sub(shortcuts::SPAN + 1)..];
        let is_in_reach = |frame: &&KnownFrame| usize::from(innermost.words - frame.words) <= shortcuts::SPAN;
        let Some(&end) = candidates.iter().find(is_in_reach) else { return };
        let words = &self.words[usize::from(end.words)..usize::from(innermost.words)];
        self.shortcuts.remember(slot, innermost, end, words);
    }

    /// Steps outward from `frame` until it meets the trail, which then holds the new stack.
    #[inline(never)]
    fn walk_by_rules(&mut self, mut frame: Registers, source: &mut impl StackSource) -> Option<u32> {
        // The walk may join the trail at any of this many outer frames.
        let mut candidates = self.unchanged_frames(source);
        let mut count = 0;
        let end = loop {
            while let Some(known) = self.known[..candidates].last() {
                if known.registers.sp >= frame.sp {
                    break;
                }
                candidates -= 1;
            }
            if self.known[..candidates].last().is_some_and(|known| known.is(frame))
                && candidates + count <= MAX_FRAMES
            {
                break WalkEnd::Joined(candidates);
            }
            let Some(new_frame) = self.new_frames.get_mut(count) else {
                break WalkEnd::Root { cut: true, settled: false };
            };
            let rule = source.rule(frame.return_address);
            *new_frame = (frame, rule);
            count += 1;
            let caller = rule.step(frame, |address| source.read(address)).or_else(|| match rule {
                Rule::GENERAL => source.general_step(frame),
                Rule::UNKNOWN => {
                    let caller = by_frame_pointer(frame, source)?;
                    new_frame.1 = Rule::FRAME_POINTER_CHAIN;
                    Some(caller)
                }
                _ => None,
            });
            match caller {
                Some(caller) if caller.return_address != 0 => frame = caller,
                Some(_) => break WalkEnd::Root { cut: false, settled: false },
                None if rule == Rule::OUTERMOST => break WalkEnd::Root { cut: false, settled: true },
                None => break WalkEnd::Root { cut: true, settled: rule == Rule::UNKNOWN },
            }
        };
        self.extend(end, count, source)
    }

    /// How many known frames still have the callers that they had.
    #[inline(always)]
    fn unchanged_frames(&self, source: &impl StackSource) -> usize {
        let known = &self.known[..self.length];
        let words = &self.words[..known.last().map_or(0, |innermost| innermost.words.into())];
        let is_unchanged = |&&(address, value): &&(usize, usize)| source.peek(address) == Some(value);
        let unchanged_words = words.iter().take_while(is_unchanged).count();
        let innermost_intact = known.iter().rposition(|frame| usize::from(frame.words) <= unchanged_words);
        innermost_intact.map_or(0, |index| index + 1)
    }

    /// Puts the first `count` new frames on the trail, from the outermost inward, and returns the innermost's
    /// node.
    #[inline(always)]
    fn extend(&mut self, end: WalkEnd, mut count: usize, source: &mut impl StackSource) -> Option<u32> {
        match end {
            WalkEnd::Joined(length) => self.length = length,
            WalkEnd::Root { cut, settled } => {
                self.length = 0;
                count -= 1;
                let (registers, rule) = self.new_frames[count];
                let caller = source.intern(NodeKey::Root { cut })?;
                let node =
                    source.intern(NodeKey::Frame { caller, return_address: registers.return_address })?;
                // With another frame pointer, a walk might get past code that has no description.
                let needs_fp = rule == Rule::UNKNOWN;
                self.words[0] = BARRIER;
                let words = if settled { 0 } else { 1 };
                self.known[0] = KnownFrame::new(registers, node, words, 0, needs_fp);
                self.length = 1;
            }
        }
        let mut caller = self.known[self.length - 1];
        for &(registers, rule) in self.new_frames[..count].iter().rev() {
            let node = source
                .intern(NodeKey::Frame { caller: caller.node, return_address: registers.return_address })?;
            let Registers { return_address, sp, fp } = caller.registers;
            let mut words = usize::from(caller.words);
            self.words[words] =
                if rule.is_plain() { (rule.return_slot(sp), return_address) } else { BARRIER };
            words += 1;
            let fp_slot = rule.fp_slot(sp);
            if let Some(address) = fp_slot
                && caller.needs_fp()
            {
                self.words[words] = (address, fp);
                words += 1;
            }
            // A frame that does not save the frame pointer passes its own on to the caller.
            let needs_fp = rule.uses_fp() || (caller.needs_fp() && fp_slot.is_none());
            caller = KnownFrame::new(registers, node, words, self.length, needs_fp);
            self.known[self.length] = caller;
            self.length += 1;
        }
        Some(caller.node)
    }
}

/// The caller of code that has no unwind tables, such as a JIT compiler's. Such code may use the frame
/// pointer for anything, so the chain counts only if it leads to described code, or on up the stack.
#[cold]
fn by_frame_pointer(frame: Registers, source: &mut impl StackSource) -> Option<Registers> {
    let points_up_the_stack = |frame: Registers| {
        frame.fp.is_multiple_of(8) && frame.fp.wrapping_sub(frame.sp) < LARGEST_UNDESCRIBED_FRAME
    };
    if !points_up_the_stack(frame) {
        return None;
    }
    let caller = Rule::FRAME_POINTER_CHAIN.step(frame, |address| source.read(address))?;
    let may_be_code = caller.return_address >= LOWEST_CODE && source.peek(caller.return_address).is_none();
    if !may_be_code {
        return None;
    }
    let is_plausible = points_up_the_stack(caller) || source.rule(caller.return_address) != Rule::UNKNOWN;
    is_plausible.then_some(caller)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::sampling::sampler::scramble;

    const TOP: usize = 1 << 20;
    const START: usize = 100;

    /// A machine whose functions are their own return addresses: 1 to 3 keep a frame pointer and
    /// have frames of varying size, 4 to 6 use the frame pointer for data, and 7 to 9 leave it alone.
    #[derive(Default)]
    struct Machine {
        memory: HashMap<usize, usize>,
        links: Vec<NodeKey>,
        ids: HashMap<NodeKey, u32>,
        rules_read: usize,
    }

    impl Machine {
        fn call(&mut self, caller: Registers, function: usize, noise: usize) -> Registers {
            self.memory.insert(caller.sp - 8, caller.return_address);
            if function <= 6 {
                self.memory.insert(caller.sp - 16, caller.fp);
            }
            let (sp, fp) = match function {
                1..=3 => (caller.sp - 32 - noise % 2 * 32, caller.sp - 16),
                4..=6 => (caller.sp - 32, noise),
                _ => (caller.sp - 32, caller.fp),
            };
            Registers { return_address: function, sp, fp }
        }

        fn stack(&self, node: u32) -> (Vec<usize>, bool) {
            let mut frames = Vec::new();
            let mut key = self.links[node as usize];
            loop {
                match key {
                    NodeKey::Root { cut } => return (frames, cut),
                    NodeKey::Frame { caller, return_address } => {
                        frames.push(return_address);
                        key = self.links[caller as usize];
                    }
                }
            }
        }
    }

    impl StackSource for Machine {
        fn peek(&self, address: usize) -> Option<usize> {
            self.memory.get(&address).copied()
        }

        fn has_words(&self, words: &[(usize, usize)]) -> bool {
            words.iter().all(|&(address, value)| self.peek(address) == Some(value))
        }

        fn read(&mut self, address: usize) -> Option<usize> {
            self.peek(address)
        }

        fn rule(&mut self, function: usize) -> Rule {
            self.rules_read += 1;
            match function {
                START => Rule::OUTERMOST,
                1..=3 => Rule::plain(true, 16, 16).unwrap(),
                _ => Rule::plain(false, 32, if function <= 6 { 16 } else { 0 }).unwrap(),
            }
        }

        fn general_step(&mut self, _: Registers) -> Option<Registers> {
            unreachable!("the machine's rules are all plain")
        }

        fn intern(&mut self, key: NodeKey) -> Option<u32> {
            Some(*self.ids.entry(key).or_insert_with(|| {
                self.links.push(key);
                self.links.len() as u32 - 1
            }))
        }
    }

    fn empty_trail() -> Box<Trail> {
        Box::new(Trail {
            length: 0,
            shortcuts: Shortcuts::default(),
            known: [KnownFrame::default(); _],
            words: [(0, 0); _],
            new_frames: [Default::default(); _],
        })
    }

    #[test]
    fn shortcuts_never_change_a_stack_and_save_most_of_the_work() {
        let mut machine = Machine::default();
        let mut trail = empty_trail();
        let mut frames = vec![Registers { return_address: START, sp: TOP, fp: 0 }];
        let mut walked = 0;
        for turn in 0..20_000 {
            let noise = scramble(turn) as usize;
            frames.truncate(frames.len().saturating_sub(noise % 6).clamp(1, 40));
            for call in 0..(noise >> 8) % 7 {
                let noise = noise >> (16 + call * 6);
                frames.push(machine.call(frames[frames.len() - 1], [1, 2, 4, 7][noise % 4], noise >> 2 & 15));
            }
            let node = trail.walk(frames[frames.len() - 1], &mut machine).unwrap();
            assert_eq!(
                machine.stack(node),
                (frames.iter().rev().map(|frame| frame.return_address).collect(), false)
            );
            walked += frames.len();
        }
        assert!(machine.rules_read * 4 < walked);
    }

    #[test]
    fn stacks_that_take_turns_are_walked_only_at_first() {
        let mut machine = Machine::default();
        let mut trail = empty_trail();
        let mut trunk = Registers { return_address: START, sp: TOP, fp: 0 };
        for _ in 0..30 {
            trunk = machine.call(trunk, 7, 0);
        }
        // The first two end in the same function at the same depth, so only their callers tell them apart.
        let branches = [[8, 1, 9], [9, 1, 9], [4, 8, 7]];
        let mut walk_all = |machine: &mut Machine| {
            branches.map(|functions| {
                let frame =
                    functions.iter().fold(trunk, |caller, &function| machine.call(caller, function, 0));
                trail.walk(frame, machine).unwrap()
            })
        };
        let nodes = walk_all(&mut machine);
        assert!(nodes[0] != nodes[1] && nodes[1] != nodes[2]);
        machine.rules_read = 0;
        assert_eq!(walk_all(&mut machine), nodes);
        assert_eq!(machine.rules_read, 0);
    }

    #[test]
    fn only_a_stack_beyond_the_limit_is_cut() {
        let mut machine = Machine::default();
        let mut trail = empty_trail();
        let mut frames = vec![Registers { return_address: START, sp: TOP, fp: 0 }];
        for at in 0..MAX_FRAMES + 1 {
            frames.push(machine.call(frames[at], 1, 0));
        }
        for depth in [MAX_FRAMES, MAX_FRAMES + 1, MAX_FRAMES + 2, MAX_FRAMES, 3] {
            let node = trail.walk(frames[depth - 1], &mut machine).unwrap();
            let (stack, cut) = machine.stack(node);
            assert_eq!((stack.len(), cut), (depth.min(MAX_FRAMES), depth > MAX_FRAMES));
        }
    }
}
