//! What all processes' events are entered into: the current file, and the tables that it refers to.

use super::budget::Spending;
use super::execs::Execs;
use super::modules::{Keep, ModuleKey, Modules, Suspect};
use super::options::Sampling;
use super::profiles::Profiles;
use super::stacks::{Stack, Stacks};
use crate::format::{Encoder, Header, Note, StackId};

/// More would bury the first screen.
const MAX_GAPS: usize = 20;

pub struct Ledger {
    pub encoder: Encoder,
    pub stacks: Stacks,
    pub modules: Modules,
    pub profiles: Profiles,
    pub execs: Execs,
    /// Modules with an allocator linked in that has not been warned of.
    pub suspects: Vec<Suspect>,
    /// Modules whose allocator is seen after all.
    pub excused: Vec<ModuleKey>,
    pub gaps: Vec<String>,
    pub samples: u64,
    spending: Spending,
}

impl Ledger {
    pub fn new(header: &Header, sampling: Sampling, keep: Keep) -> Self {
        Self {
            encoder: Encoder::new(header),
            stacks: Stacks::new(),
            modules: Modules::new(keep),
            profiles: Profiles::new(sampling),
            execs: Execs::default(),
            suspects: Vec::new(),
            excused: Vec::new(),
            gaps: Vec::new(),
            samples: 0,
            spending: Spending::default(),
        }
    }

    #[inline]
    pub fn stack_id(&mut self, stack: Stack) -> StackId {
        self.stacks.id(stack, &mut self.modules, &mut self.encoder)
    }

    /// Says, once, that something is missing from the recording.
    pub fn gap(&mut self, text: String) {
        let text =
            if self.gaps.len() < MAX_GAPS { text } else { "and more is missing, in ways like these".into() };
        if !self.gaps.contains(&text) {
            self.encoder.note(&Note::Gap(text.clone()));
            self.gaps.push(text);
        }
    }

    /// Warns of what has had its time to turn out well. The allocators found now wait for the next call,
    /// unless it is `at_end`: a module says that its allocator is wrapped only when it first allocates.
    pub fn review(&mut self, at_end: bool) {
        if at_end {
            self.modules.await_background();
            self.suspects.extend(self.modules.allocators());
        }
        for (module, allocator) in std::mem::replace(&mut self.suspects, self.modules.allocators().collect())
        {
            if !self.excused.contains(&module) {
                self.gap(super::allocators::warning(self.modules.path(module), allocator));
            }
        }
        self.execs.overdue(at_end).into_iter().for_each(|text| self.gap(text));
    }

    #[inline]
    pub fn charge_sample(&mut self, size: u64) {
        self.samples += 1;
        self.spending.samples += 1;
        self.spending.bytes = self.spending.bytes.saturating_add(size);
    }

    pub fn take_spending(&mut self) -> Spending {
        Spending { frames: std::mem::take(&mut self.stacks.written), ..std::mem::take(&mut self.spending) }
    }

    /// Goes on in a new file, and returns the old one's encoder. The stacks must have been renewed.
    pub fn begin_file(&mut self, header: &Header) -> Encoder {
        let old = std::mem::replace(&mut self.encoder, Encoder::new(header));
        self.modules.begin_file();
        self.encoder.note(&self.profiles.note());
        self.gaps.iter().for_each(|text| self.encoder.note(&Note::Gap(text.clone())));
        old
    }
}
