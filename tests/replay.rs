//! Holds the one-pass replay to a model that remembers every instant.

mod common;
mod crafted;
#[allow(dead_code, unused_imports, reason = "only the writing half is used")]
#[path = "../src/format/mod.rs"]
mod format;

use std::collections::BTreeMap;

use common::{Report, Sandbox};
use crafted::EXACT;
use format::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, RngSeed, TestRng};

const STACKS: usize = 4;
const PROCESSES: u32 = 3;
const DISCARDED: u32 = 2;

#[derive(Clone, Debug)]
enum Step {
    Wait(u64),
    Allocate { process: u32, stack: u32, size: u64, profile: u32 },
    Free(prop::sample::Index),
    Shrink(prop::sample::Index),
    End(u32),
    Rotate,
}

fn step() -> impl Strategy<Value = Step> {
    let allocate = (0..PROCESSES, 0..STACKS as u32, 0..1000u64, 1..=3u32);
    prop_oneof![
        12 => (1..8u64).prop_map(Step::Wait),
        24 => allocate.prop_map(|(process, stack, size, profile)| Step::Allocate { process, stack, size, profile }),
        12 => any::<prop::sample::Index>().prop_map(Step::Free),
        3 => any::<prop::sample::Index>().prop_map(Step::Shrink),
        2 => (0..PROCESSES).prop_map(Step::End),
        2 => Just(Step::Rotate),
    ]
}

#[derive(Clone, Copy)]
struct Block {
    process: u32,
    sample: Sample,
    held: u64,
}

/// The heap after each step, and what cannot be read from that.
#[derive(Default)]
struct Model {
    instants: Vec<(Time, Vec<Block>)>,
    allocated: Vec<Block>,
    temporary: Vec<Block>,
    /// Held by processes when they ended.
    abandoned: Vec<Block>,
    /// What the last process held when it ended, and when that was, if all have ended.
    last_words: Option<(Time, Vec<Block>)>,
}

/// Writes the steps as `NAME.0`, `NAME.1` and so on, and returns those names.
fn play(steps: &[Step], rotate: bool, sandbox: &Sandbox, name: &str) -> (Model, Vec<String>) {
    let (mut model, mut live, mut names) = (Model::default(), Vec::<Block>::new(), Vec::new());
    let mut running: BTreeMap<_, _> = (0..PROCESSES).map(|process| (process, 0)).collect();
    let open = |sequence: usize, opened, running: &BTreeMap<u32, u64>, live: &[Block]| {
        let mut file =
            crafted::begin(&Header { sequence: sequence as u32, opened, ..Header::default() }, STACKS as u64);
        running.iter().for_each(|(&id, &next)| _ = crafted::process(&mut file, id, "app", next));
        for &Block { process, sample, held } in live {
            file.note(&Note::Carried { process: ProcessId(process), sample, held });
        }
        file
    };
    let mut file = open(0, Time(0), &running, &live);
    for step in steps {
        let now = file.time();
        match *step {
            Step::Wait(ticks) => file.advance(Time(now.0 + ticks)),
            Step::Allocate { process, stack, size, profile } if running.contains_key(&process) => {
                let (origin, stack) = (Origin { profile, ..EXACT }, StackId(stack));
                let number = file.sample(ProcessId(process), origin, stack, size);
                running.insert(process, number.0 + 1);
                live.push(Block {
                    process,
                    sample: Sample { number, time: now, stack, size, origin },
                    held: size,
                });
                model.allocated.extend(live.last());
            }
            Step::Free(index) if !live.is_empty() => {
                let block = live.remove(index.index(live.len()));
                file.free(ProcessId(block.process), block.sample.number);
                model.temporary.extend((now.0 - block.sample.time.0 <= 10).then_some(block));
            }
            Step::Shrink(index) if !live.is_empty() => {
                let block = index.get_mut(&mut live);
                let (process, bytes) = (ProcessId(block.process), block.held / 3);
                file.note(&Note::Shrink { process, number: block.sample.number, bytes });
                block.held -= bytes;
                model
                    .temporary
                    .extend((now.0 - block.sample.time.0 <= 10).then_some(Block { held: bytes, ..*block }));
            }
            Step::End(process) if running.remove(&process).is_some() => {
                file.note(&Note::ProcessEnd { process: ProcessId(process) });
                model.last_words = running.is_empty().then(|| (now, live.clone()));
                model.abandoned.extend(live.extract_if(.., |block| block.process == process));
            }
            Step::Rotate if rotate => {
                names.push(format!("{name}.{}", names.len()));
                let full = std::mem::replace(&mut file, open(names.len(), now, &running, &live));
                crafted::finish(full, &sandbox.path(names.last().unwrap()));
            }
            _ => {}
        }
        model.instants.push((file.time(), live.clone()));
    }
    file.landmark(&Landmark::Discard { profile: DISCARDED });
    names.push(format!("{name}.{}", names.len()));
    crafted::finish(file, &sandbox.path(names.last().unwrap()));
    (model, names)
}

/// The bytes under each stack, of the blocks that pass a test.
fn sums(blocks: &[Block], keep: impl Fn(&Block) -> bool) -> [i64; STACKS] {
    let mut sums = [0; STACKS];
    for block in blocks.iter().filter(|block| block.sample.origin.profile != DISCARDED && keep(block)) {
        sums[block.sample.stack.0 as usize] += block.held as i64;
    }
    sums
}

impl Model {
    fn before(&self, time: u64) -> &[Block] {
        self.instants.iter().rfind(|(then, _)| then.0 < time).map_or(&[], |(_, live)| live)
    }

    fn peak(&self, keep: impl Fn(&Block) -> bool) -> &[Block] {
        let size = |live: &[Block]| sums(live, &keep).iter().sum::<i64>();
        self.instants.iter().rev().max_by_key(|(_, live)| size(live)).map_or(&[], |(_, live)| live)
    }

    fn growth(&self, from: u64, to: Option<u64>) -> [i64; STACKS] {
        let end = match (to, &self.last_words) {
            (Some(to), _) => self.before(to),
            (None, Some((time, live))) if from <= time.0 => live,
            (None, _) => self.before(u64::MAX),
        };
        let [start, end] = [self.before(from), end].map(|live| sums(live, |_| true));
        std::array::from_fn(|stack| end[stack] - start[stack])
    }
}

fn by_stack(report: &Report, metric: &str) -> [i64; STACKS] {
    let mut sums = [0; STACKS];
    for row in report.rows() {
        sums[row["stack"][0]["address"].as_u64().unwrap() as usize] += row[metric]["bytes"].as_i64().unwrap();
    }
    assert_eq!(sums.iter().sum::<i64>(), report.total(metric, "bytes") as i64, "the rows of {metric} add up");
    sums
}

fn report(sandbox: &Sandbox, files: &[String], options: &str) -> Report {
    let words = ["report", "-i"]
        .into_iter()
        .chain(files.iter().map(String::as_str))
        .chain(options.split_whitespace());
    sandbox.json(&words.collect::<Vec<_>>())
}

fn config() -> Config {
    Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn every_metric_agrees_with_the_model(
        steps in prop::collection::vec(step(), 1..120),
        (from, length, at) in (0..60u64, prop::option::of(0..60u64), 0..120u64),
    ) {
        let sandbox = Sandbox::new();
        let (model, files) = play(&steps, false, &sandbox, "whole");
        let whole = report(&sandbox, &files, "");
        let left = [model.before(u64::MAX), &model.abandoned].concat();
        prop_assert_eq!(by_stack(&whole, "allocated"), sums(&model.allocated, |_| true));
        prop_assert_eq!(by_stack(&whole, "temporary"), sums(&model.temporary, |_| true));
        prop_assert_eq!(by_stack(&whole, "live"), sums(&left, |_| true));
        prop_assert_eq!(by_stack(&whole, "peak"), sums(model.peak(|_| true), |_| true));
        prop_assert_eq!(by_stack(&whole, "growth"), model.growth(0, None));

        let to = length.map(|length| from + length);
        let end = to.map(|to| format!("{to}00us")).unwrap_or_default();
        let part = report(&sandbox, &files, &format!("--metric growth --time {from}00us,{end} --at {at}00us"));
        let within = |block: &Block| (from..to.unwrap_or(u64::MAX)).contains(&block.sample.time.0);
        prop_assert_eq!(by_stack(&part, "allocated"), sums(&model.allocated, within));
        prop_assert_eq!(by_stack(&part, "live"), sums(model.before(at), within));
        prop_assert_eq!(by_stack(&part, "peak"), sums(model.peak(|_| true), within));
        prop_assert_eq!(by_stack(&part, "growth"), model.growth(from, to));

        let (first, third) = (|block: &Block| block.process == 0, |block: &Block| block.sample.origin.profile == 3);
        let filtered = report(&sandbox, &files, "--pid 100 --profile 3");
        prop_assert_eq!(by_stack(&filtered, "peak"), sums(model.peak(first), |block| first(block) && third(block)));

        for row in report(&sandbox, &files, "--by process").rows() {
            let own = |block: &Block| u64::from(block.process) + 100 == row["pid"];
            prop_assert_eq!(&row["peak"]["bytes"], sums(model.peak(own), own).iter().sum::<i64>());
        }
    }

    #[test]
    fn rotated_files_merge_into_the_unrotated_figures(steps in prop::collection::vec(step(), 1..120)) {
        let sandbox = Sandbox::new();
        let (model, whole) = play(&steps, false, &sandbox, "whole");
        let (_, chain) = play(&steps, true, &sandbox, "part");
        let shuffled: Vec<_> = chain.iter().rev().chain(&chain[..1]).cloned().collect();
        for options in ["--by lifetime --depth 1", "--metric growth --time 2ms,6ms"] {
            let [whole, merged] = [&whole, &shuffled].map(|files| report(&sandbox, files, options));
            prop_assert_eq!(whole.0, merged.0);
        }

        // With its middle missing, a chain still knows what is live in the processes that run on.
        let ends = report(&sandbox, &[chain[0].clone(), chain[chain.len() - 1].clone()], "--at 1h");
        prop_assert_eq!(by_stack(&ends, "live"), sums(model.before(u64::MAX), |_| true));
        prop_assert_eq!(ends.complete(), chain.len() <= 2);
        prop_assert!(ends.total("peak", "bytes") <= report(&sandbox, &whole, "").total("peak", "bytes"));
    }
}

#[test]
fn a_rotated_file_alone_counts_carried_blocks_as_live_but_not_as_allocated() {
    let allocate = |stack, size| Step::Allocate { process: 0, stack, size, profile: 1 };
    let sandbox = Sandbox::new();
    let (_, chain) =
        play(&[allocate(0, 700), Step::Wait(5), Step::Rotate, allocate(1, 30)], true, &sandbox, "part");
    let alone = report(&sandbox, &chain[1..], "");
    assert_eq!(by_stack(&alone, "allocated"), [0, 30, 0, 0]);
    assert_eq!(by_stack(&alone, "growth"), [0, 30, 0, 0]);
    assert_eq!(by_stack(&alone, "live"), [700, 30, 0, 0]);
    assert_eq!(by_stack(&alone, "peak"), [700, 30, 0, 0]);
    assert!(alone.complete());
}

#[test]
fn the_error_follows_the_interval_in_force_over_the_span() {
    let (sandbox, mut file) = (Sandbox::new(), crafted::begin(&Header::default(), 2));
    let process = crafted::process(&mut file, 0, "app", 0);
    file.sample(process, EXACT, StackId(0), 500);
    file.advance(Time(20));
    file.landmark(&Landmark::Mark { name: "Warm".into(), time: Time(20) });
    file.note(&Note::Settings { sampling: true, profile: 1, interval: 4096 });
    file.sample(process, Origin { interval: 4096, ..EXACT }, StackId(1), 99);
    crafted::finish(file, &sandbox.path("memrec.data"));

    let early = sandbox.json(&["report", "--time", ",warm"]);
    assert_eq!((early.total("allocated", "bytes"), early.total("allocated", "error")), (500.0, 0.0));
    let late = sandbox.json(&["report", "--time", " Warm , "]);
    let taken = 1.0 - (-100.0f64 / 4096.0).exp();
    let error = 1.96 * 99.0 * (1.0 - taken).sqrt() / taken + 3.0 * 4096.0;
    assert_eq!(late.total("allocated", "bytes"), (99.0 / taken).round());
    assert_eq!(late.total("allocated", "error"), error.ceil());
    assert_eq!(late.0["exact"], false);
}

/// Four minutes of a cache that fills at once, a sawtooth, a creep of 6,000 bytes a minute, and a shutdown.
#[test]
fn only_steady_growth_has_a_trend() {
    let (sandbox, mut file) = (Sandbox::new(), crafted::begin(&Header::default(), 3));
    let process = crafted::process(&mut file, 0, "app", 0);
    let (mut kept, mut tooth) = (Vec::new(), Vec::new());
    for second in 0..240 {
        file.advance(Time(second * 10_000));
        kept.extend((second < 20).then(|| file.sample(process, EXACT, StackId(0), 50_000)));
        tooth.push(file.sample(process, EXACT, StackId(1), 90_000));
        tooth
            .drain(..if second % 25 == 0 { tooth.len() } else { 0 })
            .for_each(|block| file.free(process, block));
        kept.push(file.sample(process, EXACT, StackId(2), 100));
    }
    file.advance(Time(240 * 10_000));
    kept.into_iter().chain(tooth).for_each(|block| file.free(process, block));
    crafted::finish(file, &sandbox.path("memrec.data"));

    let report = sandbox.json(&["report", "--metric", "trend"]);
    let trends = Vec::from_iter(report.rows().iter().map(|row| row["trend"]["bytes"].as_f64().unwrap()));
    assert_eq!((&report.rows()[0]["stack"][0]["address"], &trends[1..]), (&2.into(), &[0.0; 2][..]));
    for trend in [trends[0], report.total("trend", "bytes")] {
        assert!((5700.0..6300.0).contains(&trend), "{trend}");
    }
    let gate = |gate| sandbox.memrec(&["report", "--fail-on", gate]).status;
    assert_eq!([gate("trend>5k"), gate("trend>7k/min")], [1, 0]);
}

#[test]
fn the_pause_for_the_last_scan_hides_no_trend() {
    let (sandbox, mut file) = (Sandbox::new(), crafted::begin(&Header::default(), 1));
    let process = crafted::process(&mut file, 0, "app", 0);
    for second in 0..60 {
        file.advance(Time(second * 10_000));
        file.sample(process, EXACT, StackId(0), 100);
    }
    file.note(&Note::ScanBegan { process });
    file.advance(Time(120 * 10_000));
    file.note(&Note::Scan {
        process,
        strength: ScanStrength::Whole,
        occasion: Occasion::Exit,
        findings: None,
    });
    file.note(&Note::ScanEnded { process });
    file.note(&Note::ProcessEnd { process });
    crafted::finish(file, &sandbox.path("memrec.data"));
    let trend = sandbox.json(&["report", "--metric", "trend"]).total("trend", "bytes");
    assert!((5700.0..6300.0).contains(&trend), "{trend}");
}

#[test]
fn the_samples_of_a_cache_that_turns_over_seldom_make_a_trend() {
    const RUNS: usize = 20;
    let sampled = Origin { interval: 1 << 16, ..EXACT };
    let mut random = TestRng::deterministic_rng(RngAlgorithm::XorShift);
    let (sandbox, mut file) = (Sandbox::new(), crafted::begin(&Header::default(), RUNS as u64 + 1));
    let process = crafted::process(&mut file, 0, "app", 0);
    let mut caches = vec![Vec::new(); RUNS];
    for step in 0..3000 {
        file.advance(Time(step * 100));
        // Each of about 100 samples is as likely to go as any other, and new ones come at random.
        for (stack, cache) in (0..).zip(&mut caches) {
            for _ in 0..if step == 0 { 100 } else { random.next_u32() % 2 } {
                cache.push(file.sample(process, sampled, StackId(stack), 500));
            }
            let index = random.next_u32() as usize % 200;
            (index < cache.len()).then(|| file.free(process, cache.swap_remove(index)));
        }
        (step % 100 == 0).then(|| file.sample(process, sampled, StackId(RUNS as u32), 500));
    }
    crafted::finish(file, &sandbox.path("memrec.data"));

    let report = sandbox.json(&["report", "--metric", "trend"]);
    let is_leak = |row: &&serde_json::Value| row["stack"][0]["address"] == RUNS;
    let (leak, caches): (Vec<_>, Vec<_>) = report.rows().iter().partition(is_leak);
    let [bytes, error] = ["bytes", "error"].map(|field| leak[0]["trend"][field].as_f64().unwrap());
    assert!(error < bytes && (bytes / (60.0 * 65536.0) - 1.0).abs() < 0.1, "{bytes} ± {error}");
    assert!(caches.iter().filter(|row| row["trend"]["bytes"] != 0).count() <= RUNS / 10, "{caches:#?}");
}
