//! A census finds every block of glibc's heap, so that any process gets a verdict and an account of its
//! resident memory. Each program in `verdicts/` states its truth, as `common/verdict.rs` describes.

mod common;

use std::fs;

use common::puppet::{Puppet, eventually};
use common::verdict::{Verdict, record, try_verdict};
use common::{MEMREC, Report, Sandbox, fixture, library_installed, may_attach};

const EXACT: &[&str] = &["--leak-check"];
const SAMPLED: &[&str] = &["--leak-check", "--sample", "16k", "--seed", "1"];
/// Next to no block is recorded, so all depends on the census.
const UNSAMPLED: &[&str] = &["--leak-check", "--sample", "1g", "--seed", "1"];

/// How many blocks `programs/random_heap.c` builds its heap of.
const NODES: u64 = 3000;
const FORKING: [&str; 3] = ["fork", "thread_fork", "twin"];
/// How much `programs/resident.c` takes at each step.
const STEP_BYTES: u64 = 40_000_000;

/// One run of `programs/random_heap.c`, with the truth that its processes printed.
#[derive(Debug)]
struct RandomHeap {
    seed: u32,
    way: &'static str,
    /// The options and the tunables.
    setting: String,
    lost_blocks: u64,
    lost_bytes: u64,
    lost_usable_bytes: u64,
    in_use_by_mallinfo: u64,
    /// The most lost blocks that one stale pointer could hide in each process, summed up.
    most_behind_one: u64,
    verdict: Verdict,
}

impl RandomHeap {
    fn sandbox() -> Sandbox {
        let sandbox = Sandbox::new();
        sandbox.compile("programs/random_heap.c", &[]);
        sandbox
    }

    fn record(sandbox: &Sandbox, seed: u32, way: &'static str, options: &[&str], tunables: &[&str]) -> Self {
        let tunables = Vec::from_iter(tunables.iter().map(|it| format!("glibc.malloc.{it}"))).join(":");
        let variable = format!("GLIBC_TUNABLES={tunables}");
        let done = record(sandbox, options, &["env", &variable, "./random_heap", &seed.to_string(), way]);
        let sum = |column: usize| -> u64 {
            done.stdout.lines().map(|line| line.split(' ').nth(column).unwrap().parse::<u64>().unwrap()).sum()
        };
        Self {
            seed,
            way,
            setting: format!("{options:?} {tunables}"),
            lost_blocks: sum(0),
            lost_bytes: sum(1),
            lost_usable_bytes: sum(2),
            in_use_by_mallinfo: sum(3),
            most_behind_one: sum(4),
            verdict: Verdict::of(sandbox),
        }
    }

    fn has_threads(&self) -> bool {
        !self.seed.is_multiple_of(3) || self.way == "thread_fork"
    }

    /// The child's busy threads may use up its exact start. Then nothing tells its own blocks from those that the
    /// parent's busy threads had in hand at the fork.
    fn is_rightly_undecided(&self) -> bool {
        let may_be_inherited = self.verdict.message.contains("may be from before its fork");
        self.way == "thread_fork" && self.lost_blocks == 0 && self.verdict.gate == 2 && may_be_inherited
    }

    #[track_caller]
    fn assert_no_false_leak(&self) {
        assert!(self.verdict.lost("blocks") <= self.lost_blocks, "{self:#?}");
        assert!(self.verdict.lost("bytes") <= self.lost_usable_bytes, "{self:#?}");
    }

    #[track_caller]
    fn assert_true_verdict(&self) {
        self.assert_no_false_leak();
        let Self { verdict, setting, .. } = self;
        if !self.is_rightly_undecided() {
            assert_eq!(verdict.gate, i32::from(self.lost_blocks > 0), "{setting}: {self:#?}");
        }
        let stale_pointers = match self.way {
            // The first chunk after each of the program's own parts of the break gets the benefit of the doubt.
            "own_break" => 3,
            // Without a census, the stale words of free chunks count as roots.
            "corrupt" => 8,
            // Two threads are in and out of malloc.
            _ if self.has_threads() => 2,
            _ => 0,
        };
        assert!(self.missed_blocks() <= stale_pointers * self.most_behind_one, "{self:#?}");
        assert!(self.missed_blocks() > 0 || verdict.lost("bytes") >= self.lost_bytes, "{self:#?}");
        // libc has a few blocks for each thread.
        if !FORKING.contains(&self.way) {
            assert!((NODES..NODES + 20).contains(&verdict.judged("blocks")), "{self:#?}");
        }
    }

    fn missed_blocks(&self) -> u64 {
        self.lost_blocks - self.verdict.lost("blocks")
    }
}

/// The seeds are of heaps with threads and without, each with lost blocks and without.
fn try_random_heaps(way: &'static str) {
    try_seeds(way, &[(EXACT, &[1, 3, 4]), (SAMPLED, &[2, 6, 12]), (UNSAMPLED, &[5, 9, 8])]);
}

/// A stale pointer may hide some blocks in one run, but only a few in a hundred over all.
fn try_seeds(way: &'static str, runs: &[(&[&str], &[u32])]) {
    let sandbox = RandomHeap::sandbox();
    let mut lost = 0;
    let mut missed = 0;
    for &(options, seeds) in runs {
        for &seed in seeds {
            let heap = RandomHeap::record(&sandbox, seed, way, options, &[]);
            heap.assert_true_verdict();
            lost += heap.lost_blocks;
            missed += heap.missed_blocks();
        }
    }
    assert!(missed * 100 <= lost * if way == "own_break" { 8 } else { 3 }, "{missed} of {lost} were missed");
}

#[test]
fn random_heaps_get_their_true_verdicts() {
    try_random_heaps("plain");
}

#[test]
fn a_forked_child_answers_for_its_own_random_heap_alone() {
    try_random_heaps("fork");
}

#[test]
fn a_fork_from_among_busy_threads_leaves_no_false_leak() {
    try_seeds("thread_fork", &[(&[], &[1, 4]), (UNSAMPLED, &[5, 8])]);
}

#[test]
fn a_child_that_repeats_its_parents_work_answers_for_what_it_loses() {
    try_seeds("twin", &[(&[], &[1]), (UNSAMPLED, &[3, 4])]);
}

fn try_other_allocators(seeds: &[u32]) {
    for library in ["libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"] {
        if !library_installed(library) {
            continue;
        }
        let sandbox = Sandbox::new();
        sandbox.compile("programs/random_heap.c", &["-Wl,--no-as-needed", &format!("-l:{library}")]);
        let mut lost = 0;
        let mut missed = 0;
        for &seed in seeds {
            let [plain, odd] =
                ["plain", "odd"].map(|way| RandomHeap::record(&sandbox, seed, way, EXACT, &[]));
            for heap in [&plain, &odd] {
                heap.assert_no_false_leak();
                assert_eq!(heap.verdict.gate, i32::from(heap.lost_blocks > 0), "{library}: {heap:#?}");
            }
            assert!(odd.missed_blocks() <= 2 * odd.most_behind_one, "{library}: {odd:#?}");
            lost += plain.lost_blocks;
            missed += plain.missed_blocks();
        }
        // Their blocks have no header between them, so a pointer to one may be meant as the end of another.
        assert!(missed <= lost / 5, "{library}: {missed} of {lost} were missed");
    }
}

#[test]
fn random_heaps_of_other_allocators_have_no_false_leak() {
    try_other_allocators(&[1, 4]);
}

#[test]
#[ignore = "it takes minutes; run it by hand after a change to the scan"]
fn many_more_seeds_get_their_true_verdicts() {
    let seeds = Vec::from_iter(100..112);
    for way in ["plain", "fork", "thread_fork", "twin"] {
        try_seeds(way, &[(&[], &seeds), (UNSAMPLED, &seeds)]);
    }
    try_other_allocators(&seeds);
}

#[test]
fn a_heap_is_followed_into_mappings_when_the_break_cannot_move() {
    try_random_heaps("no_break");
}

#[test]
fn a_heap_is_followed_past_what_the_program_takes_from_the_break() {
    try_random_heaps("own_break");
}

#[test]
fn tunables_change_no_verdict() {
    let sandbox = RandomHeap::sandbox();
    for tunable in
        ["tcache_count=0", "tcache_count=1000", "mxfast=0", "arena_max=1", "hugetlb=1", "hugetlb=2"]
    {
        for seed in [7, 15, 16] {
            RandomHeap::record(&sandbox, seed, "plain", UNSAMPLED, &[tunable]).assert_true_verdict();
        }
    }
}

#[test]
fn a_census_counts_the_bytes_that_malloc_says_are_in_use() {
    let sandbox = RandomHeap::sandbox();
    for seed in 18..24 {
        // `mallinfo` takes cached chunks for used, and a mapped one has more than a header around it.
        let heap = RandomHeap::record(&sandbox, seed, "calm", UNSAMPLED, &["tcache_count=0", "mmap_max=0"]);
        let with_headers = heap.verdict.judged("bytes") + 8 * heap.verdict.judged("blocks");
        // It also counts each thread's empty cache and its arena.
        let mallocs_own = if heap.has_threads() { 16 << 10 } else { 1 << 10 };
        assert!(heap.in_use_by_mallinfo.abs_diff(with_headers) <= mallocs_own, "{heap:#?}");
    }
}

#[track_caller]
fn assert_names_damage(sandbox: &Sandbox, verdict: &Verdict) {
    assert_eq!(verdict.gate, if verdict.lost("blocks") > 0 { 1 } else { 2 }, "{verdict:#?}");
    let screen = sandbox.memrec(&["leaks"]).ok();
    assert!((screen.stdout + &screen.stderr).contains("does not add up from"), "{verdict:#?}");
}

#[test]
fn the_census_of_a_corrupt_heap_gives_what_adds_up_and_names_the_rest() {
    let sandbox = RandomHeap::sandbox();
    for seed in [1, 3, 4] {
        let heap = RandomHeap::record(&sandbox, seed, "corrupt", UNSAMPLED, &[]);
        heap.assert_no_false_leak();
        assert_names_damage(&sandbox, &heap.verdict);
        // The recorded blocks stand in for it.
        RandomHeap::record(&sandbox, seed, "corrupt", EXACT, &[]).assert_true_verdict();
    }
    let program = sandbox.compile("programs/damaged_lists.c", &[]);
    for damage in ["stray", "circle"] {
        record(&sandbox, UNSAMPLED, &[&program, damage]);
        assert_names_damage(&sandbox, &Verdict::of(&sandbox));
    }
}

macro_rules! verdicts {
    ($($name:ident.$extension:ident)*) => {
        $(
            #[test]
            fn $name() {
                try_verdict(concat!("verdicts/", stringify!($name), ".", stringify!($extension)));
            }
        )*

        #[test]
        fn every_program_with_a_verdict_is_listed() {
            assert_eq!(fs::read_dir(fixture("verdicts")).unwrap().count(), [$(stringify!($name)),*].len());
        }
    };
}

verdicts! {
    abandoned_cache.c dead_frames.c forked_list.c ignored_and_reused.c ignored_blocks.c immediate_exit.c joined_thread.c
    jump_out_of_hook.c late_leak.c mapped_block.c parents_leak.c past_the_hooks.c pointer_in_odd_place.c
    sampled_cycles.cpp stale_event.c tidy_threads.c
    forked_from_threads.c forked_twin.c
    header_in_variables.c held_by_epoll.c into_the_slack.c remapped.c shared_pages.c waiting_in_free.c
}

#[test]
fn past_its_exact_start_a_child_is_judged_by_its_pages_and_what_they_leave_open_is_undecided() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/busy_child.c", &[]);
    let verdict = |way: &str, gate: &str| {
        record(&sandbox, &["--sample", "1g", "--seed", "1"], &[&program, way]);
        (Verdict::of(&sandbox), sandbox.memrec(&["leaks", "--fail-on", gate]))
    };
    let (idle, gate) = verdict("idle", "lost>1000");
    assert_eq!((idle.lost("bytes"), idle.state("unfreed", "bytes"), gate.status), (1000, 0, 0), "{gate:#?}");

    let (rewrites, gate) = verdict("rewrites", "lost>1000");
    assert_eq!((rewrites.lost("bytes"), rewrites.state("unfreed", "bytes")), (1000, 1000), "{gate:#?}");
    assert!(gate.status == 2 && gate.stderr.contains("fork"), "{gate:#?}");
    assert_eq!(sandbox.memrec(&["leaks", "--fail-on", "lost>2000"]).status, 0);

    let (leaks, gate) = verdict("leaks", "lost>4M");
    assert_eq!(
        (leaks.lost("blocks") + leaks.state("unfreed", "blocks"), gate.status),
        (1001, 1),
        "{gate:#?}"
    );
}

#[test]
fn a_list_of_a_million_nodes_is_followed_to_its_end() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/long_list.c", &[]);
    for (arguments, truth) in [(&["1000000"][..], [0, 0, 1_000_000]), (&["1000000", "lose"], [1, 999_999, 0])]
    {
        record(&sandbox, UNSAMPLED, &[&[program.as_str()], arguments].concat());
        let verdict = Verdict::of(&sandbox);
        assert_eq!(["lost", "indirect", "reachable"].map(|state| verdict.state(state, "blocks")), truth);
    }
}

#[test]
fn the_blocks_on_a_fast_bin_are_free_however_long_it_is() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/long_fast_bin.c", &[]);
    for nodes in [100, 300, 100_000] {
        record(&sandbox, UNSAMPLED, &[&program, &nodes.to_string()]);
        let verdict = Verdict::of(&sandbox);
        let blocks = ["lost", "indirect", "reachable"].map(|state| verdict.state(state, "blocks"));
        assert_eq!(blocks, [0, 0, nodes]);
    }
}

#[test]
fn data_that_looks_like_a_mapped_chunk_is_a_doubt_and_no_leak() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/header_in_mapping.c", &[]);
    for options in [UNSAMPLED, SAMPLED] {
        record(&sandbox, options, &[&program]);
        let verdict = Verdict::of(&sandbox);
        assert_eq!((verdict.gate, verdict.lost("blocks")), (2, 0), "{verdict:#?}");
        assert!(verdict.report.0["notes"].to_string().contains("does not add up"), "{verdict:#?}");
    }
}

#[test]
fn what_was_lost_before_an_attach_is_found() {
    if !may_attach() {
        return;
    }
    let sandbox = Sandbox::new();
    let mut service =
        Puppet::spawn(&sandbox, &mut sandbox.command(sandbox.compile("programs/service.c", &[])));
    service.step("hll");
    sandbox.run(&[MEMREC, "record", "--leak-check", "--duration", "100ms", "-p", &service.pid()]).ok();
    let verdict = Verdict::of(&sandbox);
    assert_eq!(
        (verdict.gate, verdict.lost("blocks"), verdict.lost("bytes")),
        (1, 20, 20_000),
        "{verdict:#?}"
    );
    let holders = sandbox.memrec(&["holders"]).ok().stdout;
    assert!(holders.contains("19.5 KiB more is lost"), "{holders}");
    assert_eq!(service.finish(), 0);
}

#[test]
fn scans_at_an_interval_end_with_one_more() {
    let sandbox = Sandbox::new();
    let mut service =
        Puppet::record(&sandbox, &["--scan", "1h"], &[&sandbox.compile("programs/service.c", &[])]);
    service.step("ll");
    service.ctl("finish").ok();
    assert_eq!(Verdict::of(&sandbox).lost("blocks"), 20);
    assert_eq!(service.finish(), 0);
}

/// `programs/resident.c` under a recorder.
struct Resident<'a> {
    puppet: Puppet<'a>,
    sandbox: &'a Sandbox,
}

impl<'a> Resident<'a> {
    fn record(sandbox: &'a Sandbox, options: &[&str], flags: &[&str]) -> Self {
        let program = sandbox.compile("programs/resident.c", flags);
        Self { puppet: Puppet::record(sandbox, options, &[&program]), sandbox }
    }

    /// Takes the steps and scans. The parts of the account must add up to what the kernel says.
    #[track_caller]
    fn account_after(&mut self, letters: &str) -> Report {
        self.puppet.step(letters);
        self.puppet.ctl("scan").ok();
        let account = self.sandbox.json(&["resident"]);
        let sum: u64 = account.0["parts"].as_object().unwrap().values().map(|it| it.as_u64().unwrap()).sum();
        assert!(sum.abs_diff(resident_now(&account)) < 256 << 10, "{letters}: {:#}", account.0);
        assert!(part(&account, "other") < 256 << 10, "{letters}: {:#}", account.0);
        account
    }
}

fn part(account: &Report, name: &str) -> u64 {
    account.0["parts"][name].as_u64().unwrap()
}

fn resident_now(account: &Report) -> u64 {
    let text =
        fs::read_to_string(format!("/proc/{}/smaps_rollup", account.0["processes"][0]["pid"])).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix("Rss:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}

#[test]
fn resident_memory_adds_up_and_is_found_where_it_is() {
    let sandbox = Sandbox::new();
    let mut program = Resident::record(&sandbox, &["--sample", "64k"], &[]);
    let mut before = program.account_after("");
    for (letter, name) in
        [("b", "blocks"), ("s", "stacks"), ("m", "mappings"), ("k", "mappings"), ("h", "mappings")]
    {
        let account = program.account_after(letter);
        let growth = part(&account, name) - part(&before, name);
        assert!((STEP_BYTES * 99 / 100..STEP_BYTES * 3 / 2).contains(&growth), "{letter}: {:#}", account.0);
        before = account;
    }
}

#[test]
fn the_table_of_stacks_is_not_charged_to_the_program() {
    let sandbox = Sandbox::new();
    let account = Resident::record(&sandbox, &["--sample", "exact"], &[]).account_after("v");
    assert!(part(&account, "mappings") < 128 << 10 && part(&account, "memrec") > 2 << 20, "{:#}", account.0);
}

#[test]
fn the_site_that_pins_free_pages_is_named() {
    for sample in ["exact", "4k"] {
        let sandbox = Sandbox::new();
        let account = Resident::record(&sandbox, &["--sample", sample], &[]).account_after("nf");
        let site = &account.rows()[0];
        assert!(site["key"].as_str().unwrap().starts_with("keep_name"), "{:#}", account.0);
        assert!((9_000..=10_000).contains(&site["blocks"].as_u64().unwrap()), "{site:#}");
        assert!(site["pinned"].as_u64().unwrap() > STEP_BYTES * 9 / 10, "{site:#}");
        assert!(part(&account, "free") >= STEP_BYTES, "{:#}", account.0);
        assert!(account.0["returnable"].as_u64().unwrap() < STEP_BYTES / 10, "{:#}", account.0);
        assert!(sandbox.memrec(&["resident"]).ok().stdout.contains("a pool for the blocks of keep_name"));
    }
}

#[test]
fn malloc_trim_returns_what_it_was_said_to() {
    let sandbox = Sandbox::new();
    let mut program = Resident::record(&sandbox, &[], &[]);
    let account = program.account_after("bf");
    let (returnable, before) = (account.0["returnable"].as_u64().unwrap(), resident_now(&account));
    program.puppet.step("t");
    let returned = before - resident_now(&account);
    assert!(
        returned > STEP_BYTES * 9 / 10 && returned.abs_diff(returnable) < 1 << 20,
        "{returned} {returnable}"
    );
    assert!(sandbox.memrec(&["resident"]).ok().stdout.contains("malloc_trim(0)"));
}

#[test]
fn another_allocators_memory_is_split_only_if_every_block_was_recorded() {
    if !library_installed("libtcmalloc_minimal.so.4") {
        return;
    }
    for (sample, name) in [("exact", "blocks"), ("64k", "heap")] {
        let sandbox = Sandbox::new();
        let flags = ["-Wl,--no-as-needed", "-l:libtcmalloc_minimal.so.4"];
        let account = Resident::record(&sandbox, &["--sample", sample], &flags).account_after("b");
        assert!(part(&account, name) >= STEP_BYTES, "{:#}", account.0);
        assert!(account.0["returnable"].is_null());
    }
}

#[test]
fn scan_peak_catches_a_heap_that_is_gone_by_the_exit() {
    let sandbox = Sandbox::new();
    let Resident { mut puppet, .. } = Resident::record(&sandbox, &["--scan", "peak"], &[]);
    let is_near_peak = || part(&sandbox.json(&["resident"]), "blocks") > STEP_BYTES * 9 / 10;
    puppet.step("b");
    eventually("a scan at the peak", || {
        puppet.ctl("ping").ok();
        !sandbox.json(&["resident"]).0["time"].is_null() && is_near_peak()
    });
    puppet.step("ft");
    assert_eq!(puppet.finish(), 0);
    assert!(is_near_peak());
    assert_eq!(Verdict::of(&sandbox).judged("bytes"), 24);
}
