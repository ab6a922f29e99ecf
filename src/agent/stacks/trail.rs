//! Walks a stack, and only as far as it differs from the one before.
//!
//! A walk depends on nothing but its first frame's registers and the stack words that it reads. The
//! trail remembers those words. Where they are unchanged, which takes independent loads to see and no
//! rules, a frame with the same registers has the same callers, and its node is known. The trail holds one
//! stack, and [`Shortcuts`] lead to it from the inner frames of others.

use super::frame::KnownFrame;
use super::shortcuts::{self, Place, Shortcuts};
use crate::arch::{Registers, Rule};

/// Deeper stacks keep their innermost frames, and are marked as cut.
pub const MAX_FRAMES: usize = 1024;
/// A frame pointer that is further than this above the stack pointer is taken for something else.
const LARGEST_UNDESCRIBED_FRAME: usize = 1 << 20;
/// The kernel maps nothing below this, so a smaller word is no return address.
const LOWEST_CODE: usize = 4096;

/// What a stack's node is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NodeKey {
    Root { cut: bool },
    Frame { caller: u32, return_address: usize },
}

/// All zeros is an empty trail.
#[repr(C)]
pub struct Trail {
    length: usize,
    shortcuts: Shortcuts,
    /// Outermost first.
    known: [KnownFrame; MAX_FRAMES],
    /// Address and value, outermost first.
    words: [(usize, usize); 2 * MAX_FRAMES],
    /// Innermost first.
    fresh: [(Registers, Rule); MAX_FRAMES],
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
enum End {
    /// Its next frame is the last of so many known ones.
    Joined(usize),
    /// `settled` unless another walk could get further from the same last frame.
    Root { cut: bool, settled: bool },
}

impl Trail {
    pub fn forget(&mut self) {
        self.length = 0;
        self.shortcuts.forget();
    }

    /// The node of the stack that begins at `frame`; `None` if the table is full.
    #[inline(always)]
    pub fn walk(&mut self, frame: Registers, source: &mut impl StackSource) -> Option<u32> {
        let known = &self.known[..self.length];
        if let Some(innermost) = known.last()
            && innermost.is(frame)
            && self.has_same_callers(innermost, source)
        {
            return Some(innermost.node);
        }
        let (place, shortcut) = self.shortcuts.find(frame, |address| source.peek(address));
        if let Some(shortcut) = shortcut
            && let Some(end) = known.get(shortcut.end.depth())
            && end.is_same_as(&shortcut.end)
            && self.has_same_callers(end, source)
        {
            return Some(shortcut.innermost.node);
        }
        let node = self.walk_by_rules(frame, source)?;
        self.remember_shortcut(place);
        Some(node)
    }

    /// Whether the words that lead outward from a frame of the trail are unchanged.
    #[inline(always)]
    fn has_same_callers(&self, frame: &KnownFrame, source: &impl StackSource) -> bool {
        source.has_words(&self.words[..usize::from(frame.words)])
    }

    /// Makes a shortcut of the trail's inner frames.
    fn remember_shortcut(&mut self, place: Place) {
        let known = &self.known[..self.length];
        let Some(&innermost) = known.last() else { return };
        // Each frame adds one or two words.
        let candidates = &known[known.len().saturating_sub(shortcuts::SPAN + 1)..];
        let is_in_reach = |frame: &&KnownFrame| usize::from(innermost.words - frame.words) <= shortcuts::SPAN;
        let Some(&end) = candidates.iter().find(is_in_reach) else { return };
        let words = &self.words[usize::from(end.words)..usize::from(innermost.words)];
        self.shortcuts.remember(place, innermost, end, words);
    }

    /// Steps outward from `frame` until it meets the trail, which then holds the new stack.
    #[inline(never)]
    fn walk_by_rules(&mut self, mut frame: Registers, source: &mut impl StackSource) -> Option<u32> {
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
                break End::Joined(candidates);
            }
            let Some(fresh) = self.fresh.get_mut(count) else {
                break End::Root { cut: true, settled: false };
            };
            let rule = source.rule(frame.return_address);
            *fresh = (frame, rule);
            count += 1;
            let caller = rule.step(frame, |address| source.read(address)).or_else(|| match rule {
                Rule::GENERAL => source.general_step(frame),
                Rule::UNKNOWN => {
                    by_frame_pointer(frame, source).inspect(|_| fresh.1 = Rule::FRAME_POINTER_CHAIN)
                }
                _ => None,
            });
            match caller {
                Some(caller) if caller.return_address != 0 => frame = caller,
                Some(_) => break End::Root { cut: false, settled: false },
                None if rule == Rule::OUTERMOST => break End::Root { cut: false, settled: true },
                None => break End::Root { cut: true, settled: rule == Rule::UNKNOWN },
            }
        };
        self.extend(end, count, source)
    }

    /// How many known frames still have the callers that they had.
    #[inline(always)]
    fn unchanged_frames(&self, source: &impl StackSource) -> usize {
        let known = &self.known[..self.length];
        let words = &self.words[..known.last().map_or(0, |innermost| innermost.words.into())];
        let unchanged =
            words.iter().take_while(|&&(address, value)| source.peek(address) == Some(value)).count();
        known.iter().rposition(|known| usize::from(known.words) <= unchanged).map_or(0, |at| at + 1)
    }

    /// Puts the fresh frames on the trail, from the outermost inward.
    #[inline(always)]
    fn extend(&mut self, end: End, mut count: usize, source: &mut impl StackSource) -> Option<u32> {
        /// A word that is never found unchanged, so that no walk joins the trail inside it.
        const BARRIER: (usize, usize) = (0, 0);
        match end {
            End::Joined(length) => self.length = length,
            End::Root { cut, settled } => {
                self.length = 0;
                count -= 1;
                let (registers, rule) = self.fresh[count];
                let caller = source.intern(NodeKey::Root { cut })?;
                let node =
                    source.intern(NodeKey::Frame { caller, return_address: registers.return_address })?;
                // With another frame pointer, a walk might get past code that has no description.
                let needs_fp = rule == Rule::UNKNOWN;
                self.words[0] = BARRIER;
                self.known[0] = KnownFrame::new(registers, node, usize::from(!settled), 0, needs_fp);
                self.length = 1;
            }
        }
        let mut caller = self.known[self.length - 1];
        for &(registers, rule) in self.fresh[..count].iter().rev() {
            let node = source
                .intern(NodeKey::Frame { caller: caller.node, return_address: registers.return_address })?;
            let Registers { return_address, sp, fp } = caller.registers;
            let mut words = usize::from(caller.words);
            self.words[words] =
                if rule.is_plain() { (rule.return_slot(sp), return_address) } else { BARRIER };
            words += 1;
            let fp_slot = rule.fp_slot(sp);
            if let Some(slot) = fp_slot.filter(|_| caller.needs_fp()) {
                self.words[words] = (slot, fp);
                words += 1;
            }
            let needs_fp = rule.uses_fp() || caller.needs_fp() && fp_slot.is_none();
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
    (may_be_code && (points_up_the_stack(caller) || source.rule(caller.return_address) != Rule::UNKNOWN))
        .then_some(caller)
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
            let (mut frames, mut key) = (Vec::new(), self.links[node as usize]);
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
            fresh: [Default::default(); _],
        })
    }

    #[test]
    fn shortcuts_never_change_a_stack_and_save_most_of_the_work() {
        let (mut machine, mut trail) = (Machine::default(), empty_trail());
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
        let (mut machine, mut trail) = (Machine::default(), empty_trail());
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
