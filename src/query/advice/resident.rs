//! What would help, for each part of the resident memory that is large. Each remedy is that of the allocator that
//! has the memory.

use super::Advice;
use crate::format::{Allocator, AllocatorUse, Residence};
use crate::query::resident::{MANY_UNJOINED, PinningSite, Unjoined, allocator_name};
use crate::units::{format_bytes, format_count};

/// A part of the resident memory is worth advice if it is this share of the whole, and this many bytes.
pub const NOTABLE_RESIDENT_SHARE: f64 = 0.15;
pub const NOTABLE_RESIDENT_BYTES: u64 = 4 << 20;

/// The remedies for one account of resident memory, as they are collected.
struct Remedies<'a> {
    advice: Advice<'a>,
    sum: &'a Residence,
    sentences: Vec<String>,
}

impl Advice<'_> {
    /// What would shrink the large parts of `sum`. `pinning` is the site that pins the most free memory.
    pub fn on_resident(
        self,
        sum: &Residence,
        pinning: Option<&PinningSite>,
        unjoined: &Unjoined,
    ) -> Vec<String> {
        let mut remedies = Remedies { advice: self, sum, sentences: Vec::new() };
        remedies.for_unjoined(unjoined);
        remedies.for_huge_pages();
        for copy in &sum.allocators {
            match copy.allocator {
                Some(Allocator::Glibc) => remedies.for_glibc(copy),
                Some(Allocator::Jemalloc) => remedies.for_jemalloc(copy),
                Some(Allocator::Mimalloc) => remedies.for_mimalloc(copy),
                _ => {}
            }
        }
        if let Some(site) = pinning {
            remedies.for_pinning(site);
        }
        remedies.for_overhead(unjoined);
        remedies.for_what_other_views_explain();
        remedies.sentences
    }
}

impl Remedies<'_> {
    /// Adds a sentence if the part that it is about, which has so many `bytes`, is large.
    fn add(&mut self, bytes: u64, sentence: impl Into<String>) {
        if bytes >= NOTABLE_RESIDENT_BYTES && bytes as f64 >= self.sum.total() as f64 * NOTABLE_RESIDENT_SHARE
        {
            self.sentences.push(sentence.into());
        }
    }

    /// Adds a sentence if its part is large even without the blank stretches of huge pages.
    fn add_unless_blank(&mut self, bytes: u64, sentence: impl Into<String>) {
        self.add(bytes.saturating_sub(self.sum.blank_in_huge_pages), sentence);
    }

    fn for_pinning(&mut self, site: &PinningSite) {
        let answer = self.advice.answer;
        let sentence = match site.frames.first() {
            Some(&frame) => {
                let (name, _) = answer.question.grouping.grain.parts(&answer.names[frame]);
                format!(
                    "a pool for the blocks of {name}, or allocating them together, would keep them off the pages of \
                     blocks that are freed sooner"
                )
            }
            None => format!(
                "no setting returns the {} that scattered blocks pin: copy those blocks to new ones, or restart; \
                 to see who allocates them, {}",
                size(site.pinned),
                self.advice.way_to_exact_figures()
            ),
        };
        self.add(site.pinned, sentence);
    }
    /// Each unjoined thread also keeps a mapping, so their number matters even while little of their memory is resident.
    fn for_unjoined(&mut self, unjoined: &Unjoined) {
        if unjoined.threads >= MANY_UNJOINED {
            let started = match &unjoined.site {
                Some((function, place)) => format!("that {function} starts at {place}"),
                None => "that the program starts".into(),
            };
            self.sentences.push(format!(
                "join or detach the threads {started}: {} have ended and were never joined, and their stacks keep {}",
                format_count(unjoined.threads as f64),
                size(unjoined.resident)
            ));
        }
    }

    fn for_huge_pages(&mut self) {
        let blank = self.sum.blank_in_huge_pages;
        // An allocator's own setting helps only if that allocator may have much of the blank memory.
        let largest = self.sum.allocators.first().filter(|copy| copy.total() - copy.blocks >= blank / 2);
        let setting = match largest.map(|copy| (copy.allocator, copy)) {
            Some((Some(Allocator::Jemalloc), copy)) => format!("{}=thp:never", jemalloc_variable(copy)),
            Some((Some(Allocator::Mimalloc), copy)) if reads(copy, "MIMALLOC_ALLOW_THP") => {
                "MIMALLOC_ALLOW_THP=0".into()
            }
            _ => "prctl(PR_SET_THP_DISABLE), which children inherit,".into(),
        };
        self.add(
            blank,
            format!("{setting} would turn transparent huge pages off, and save about {}", size(blank)),
        );
    }

    fn for_glibc(&mut self, copy: &AllocatorUse) {
        let returnable = copy.returnable.unwrap_or(0);
        self.add(
            returnable,
            format!("malloc_trim(0), called after a burst, would give {} back", size(returnable)),
        );
        self.for_arenas(copy, "MALLOC_ARENA_MAX=2");
    }

    fn for_jemalloc(&mut self, copy: &AllocatorUse) {
        let variable = jemalloc_variable(copy);
        let returnable = copy.returnable.unwrap_or(0);
        self.add(
            returnable,
            format!(
                "{variable}=background_thread:true would give {} back in about 10 s, even while the program is \
                 idle; dirty_decay_ms:0,muzzy_decay_ms:0 does so at once, at some cost in speed",
                size(returnable)
            ),
        );
        self.add(
            copy.cached,
            format!(
                "{variable}=tcache:false, at a cost in speed, or mallctl(\"thread.tcache.flush\") before a thread \
                 goes idle, would free the {} in thread caches",
                size(copy.cached)
            ),
        );
        self.for_arenas(copy, &format!("{variable}=narenas:2"));
    }

    fn for_mimalloc(&mut self, copy: &AllocatorUse) {
        // The option was renamed in 2.1.2.
        let is_older = reads(copy, "MIMALLOC_DECOMMIT_DELAY") && !reads(copy, "MIMALLOC_PURGE_DELAY");
        let setting = if is_older {
            "MIMALLOC_DECOMMIT_DELAY=0 with MIMALLOC_SEGMENT_DECOMMIT_DELAY=0"
        } else {
            "MIMALLOC_PURGE_DELAY=0"
        };
        let returnable = copy.returnable.unwrap_or(0);
        self.add(
            returnable,
            format!(
                "{setting} would give {} back as it is freed; by default mimalloc purges only when it is next busy",
                size(returnable)
            ),
        );
        self.add(
            copy.cached,
            format!(
                "mi_collect(true), called by a thread before it goes idle, would release the {} of its blocks that \
                 other threads have freed",
                size(copy.cached)
            ),
        );
    }

    fn for_arenas(&mut self, copy: &AllocatorUse, setting: &str) {
        let free = || copy.arenas.iter().map(|arena| arena.free);
        let most = free().max().unwrap_or(0);
        if copy.arenas.len() > 2 {
            self.add_unless_blank(
                free().fold(0, u64::saturating_add) - most,
                format!(
                    "{setting} would let threads reuse what others have freed: one arena keeps up to {}",
                    size(most)
                ),
            );
        }
    }

    fn for_overhead(&mut self, unjoined: &Unjoined) {
        let rounding = self.sum.of_allocators(|copy| copy.rounding);
        self.add(rounding, "fewer and larger blocks would waste less on headers and rounding");
        self.add_unless_blank(
            self.sum.stacks.saturating_sub(unjoined.resident),
            "fewer threads, or fewer large locals: a stack keeps every page that was ever touched",
        );
    }

    fn for_what_other_views_explain(&mut self) {
        let sum = self.sum;
        let advice = self.advice;
        let holders = advice.command("holders");
        let has_stacks = !advice.facts.attached && advice.facts.only_scans.is_none();
        if has_stacks {
            let mappings = advice.command("report --heap mmap");
            let report = advice.command("report");
            self.add(sum.mappings, format!("`{mappings}` shows who maps that memory"));
            self.add(
                sum.blocks(),
                format!("`{report}` shows who allocates the blocks, and `{holders}` who holds them"),
            );
        } else {
            self.add(
                sum.mappings,
                "start the program under `memrec record`, to see who maps the anonymous memory",
            );
            self.add(sum.blocks(), format!("`{holders}` shows who holds the blocks"));
        }
        for copy in &sum.allocators {
            let name = allocator_name(sum, copy);
            let remedy = advice.way_to_every_leak();
            self.add(copy.unsplit, format!("to tell the blocks of {name} from its free memory, {remedy}"));
        }
    }
}

fn size(bytes: u64) -> String {
    format_bytes(bytes as f64)
}

/// Whether this copy of an allocator reads an environment variable.
fn reads(copy: &AllocatorUse, variable: &str) -> bool {
    copy.variables.iter().any(|known| known == variable)
}

/// The environment variable from which a copy of jemalloc takes its options. A copy with a prefix may also mention
/// the plain name in its messages, so the longest name is the right one.
fn jemalloc_variable(copy: &AllocatorUse) -> &str {
    copy.variables.iter().max_by_key(|variable| variable.len()).map_or("MALLOC_CONF", String::as_str)
}
