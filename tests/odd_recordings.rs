//! Every view, on recordings that are empty, damaged, absurd or full of hostile names.

mod common;
mod crafted;
#[allow(dead_code, unused_imports, reason = "only the writing half is used")]
#[path = "../src/format/mod.rs"]
mod format;

use common::Sandbox;
use crafted::EXACT;
use format::*;

const VIEWS: [&str; 18] = [
    "report --sizes",
    "report --by process --depth 1",
    "report --by thread --json",
    "report --by type --heap pool",
    "report --by size --metric calls --children",
    "report --by lifetime --metric growth",
    "leaks --all --by process",
    "leaks --all --json",
    "flame --by process",
    "flame --by type --heap pool --folded",
    "flame --diff memrec.data",
    "diff memrec.data --by thread",
    "timeline --by thread",
    "timeline --by process --svg",
    "timeline --json",
    "script",
    "script --json",
    "export -o out.pb.gz",
];
const HOSTILE: &str = "<script>&\"x';y\n\x1b[2J\u{9b}\u{202e}]]> 7";

fn view(sandbox: &Sandbox, view: &str) -> common::Done {
    let done = sandbox.memrec(&view.split(' ').collect::<Vec<_>>());
    assert!(done.status == 0 || done.status == 2 && done.stderr.lines().count() == 1, "{view}: {done:#?}");
    done
}

fn write_hostile(sandbox: &Sandbox) {
    let header = Header { command: vec![HOSTILE.into()], host: HOSTILE.into(), ..Header::default() };
    let mut file = crafted::begin(&header, 0);
    let module = file.module(&Module { path: HOSTILE.into(), identity: Identity::Unknown });
    let code =
        file.stack(StackNode { caller: None, frame: RawFrame::Return(ModuleAddress { module, address: 9 }) });
    let label = file.label(HOSTILE);
    let labelled = file.stack(StackNode { caller: Some(code), frame: RawFrame::Label(label) });
    let process = crafted::process(&mut file, 0, HOSTILE, 0);
    file.note(&Note::ThreadName { process, tid: 1, name: HOSTILE.into() });
    file.note(&Note::NoScan { process, reason: NoScanReason::Worded(HOSTILE.into()) });
    file.note(&Note::Gap(Gap { process: None, cause: GapCause::Killed { command: HOSTILE.into() } }));
    file.note(&Note::Title { process, title: HOSTILE.into() });
    file.sample(process, EXACT, code, 1000);
    file.sample(process, Origin { heap: Heap::Pool, ..EXACT }, labelled, 64);
    file.advance(Time(50));
    file.landmark(&Landmark::Mark { name: HOSTILE.into(), time: Time(50) });
    crafted::finish(file, &sandbox.path("memrec.data"));
}

#[test]
fn hostile_names_stay_text() {
    let sandbox = Sandbox::new();
    write_hostile(&sandbox);
    for command in VIEWS {
        let done = view(&sandbox, command).ok();
        let active = |c: char| c.is_control() && !"\n\t".contains(c) || c == '\u{202e}';
        assert!(!done.stderr.contains(active), "{command}: {done:#?}");
        if command.contains("--json") {
            done.stdout
                .lines()
                .for_each(|line| drop(serde_json::from_str::<serde_json::Value>(line).unwrap()));
        } else {
            assert!(!done.stdout.contains(active) && !done.stdout.contains("y\n\\u"), "{command}: {done:#?}");
        }
        if done.stdout.contains("<svg") {
            assert!(
                done.stdout.contains("&lt;script&gt;&amp;") && !done.stdout.contains("<script>"),
                "{command}"
            );
        }
    }
    assert_eq!(sandbox.json(&["report", "--by", "type", "--heap", "pool"]).rows()[0]["key"], HOSTILE);

    let folded = view(&sandbox, "flame --by type --heap pool --folded").stdout;
    let (stack, count) = folded.rsplit_once(' ').unwrap();
    assert_eq!((stack.split(';').count(), count), (2, "64\n"));
    assert!(!stack.ends_with(" 7"), "a name that ends in a number would be read as a count");
}

#[test]
fn absurd_figures_break_no_view() {
    let sandbox = Sandbox::new();
    let mut file =
        crafted::begin(&Header { unix_millis: u64::MAX, sequence: u32::MAX, ..Header::default() }, 1);
    let mut stack = file.stack(StackNode { caller: None, frame: RawFrame::Cut });
    let frame = RawFrame::Return(ModuleAddress { module: ModuleId(0), address: u64::MAX });
    (0..5000).for_each(|_| stack = file.stack(StackNode { caller: Some(stack), frame }));
    let overflow = file.stack(StackNode { caller: None, frame: RawFrame::Overflow });
    let process = crafted::process(&mut file, 0, "", 0);
    let first = file.sample(process, Origin { interval: 1 << 48, ..EXACT }, stack, 0);
    let second = file.sample(process, EXACT, overflow, 1 << 48);
    let third = file.sample(process, Origin { interval: 1 << 48, ..EXACT }, StackId(0), 1);
    file.note(&Note::Shrink { process, number: third, bytes: 1 << 48 });
    file.note(&Note::Scan {
        process,
        strength: ScanStrength::Whole,
        occasion: Occasion::Meanwhile,
        findings: None,
    });
    file.note(&Note::Verdict {
        process,
        number: second,
        verdict: Verdict::Indirect { owner: Owner::Block(second) },
    });
    file.note(&Note::Verdict {
        process,
        number: third,
        verdict: Verdict::Indirect { owner: Owner::Block(BlockNumber(99)) },
    });
    file.note(&Note::Resident { process, anonymous: 1 << 48, file: 0 });
    file.advance(Time(u64::MAX));
    file.free(process, first);
    file.free(process, first);
    file.landmark(&Landmark::Mark { name: String::new(), time: Time(3) });
    crafted::finish(file, &sandbox.path("memrec.data"));
    VIEWS.into_iter().for_each(|command| drop(view(&sandbox, command).ok()));
    let report = sandbox.json(&["report"]);
    assert!(!report.complete() && report.0["notes"][0].as_str().unwrap().contains("stack table"));
}

#[test]
fn a_cut_or_damaged_file_is_refused_or_called_incomplete() {
    let sandbox = Sandbox::new();
    let mut file = crafted::begin(&Header::default(), 3);
    let process = crafted::process(&mut file, 0, "app", 0);
    for step in 0..6 {
        file.advance(Time(step));
        file.sample(process, EXACT, StackId(step as u32 % 3), 100 * step);
        file.close_chunk();
    }
    crafted::finish(file, &sandbox.path("whole.data"));
    let whole = std::fs::read(sandbox.path("whole.data")).unwrap();
    for (at, command) in (0..whole.len()).step_by(3).zip(VIEWS.into_iter().cycle()) {
        let mut bytes = whole.clone();
        if at % 2 == 0 {
            bytes.truncate(at)
        } else {
            bytes[at] ^= 1 << (at % 7)
        }
        std::fs::write(sandbox.path("memrec.data"), bytes).unwrap();
        let done = view(&sandbox, command);
        let said = [done.stdout, done.stderr].concat();
        assert!(
            done.status == 2 || said.contains("incomplete") || said.contains(r#""complete":false"#),
            "{said}"
        );
        assert_eq!(sandbox.memrec(&["report", "--fail-on", "peak>1M"]).status, 2, "a gate cannot pass on it");
    }
}

#[test]
fn an_empty_recording_says_why() {
    let sandbox = Sandbox::new();
    let stopped = Note::Settings { sampling: false, profile: 0, interval: 0 };
    let coarse = Note::Settings { sampling: true, profile: 1, interval: 1 << 30 };
    for (settings, reason) in [(stopped, "never started"), (coarse, "--sample exact")] {
        let mut file = Encoder::new(&Header::default());
        file.note(&settings);
        crafted::process(&mut file, 0, "app", 0);
        crafted::finish(file, &sandbox.path("memrec.data"));
        for command in VIEWS.into_iter().filter(|view| !view.contains("script") && !view.contains("pool")) {
            let done = view(&sandbox, command);
            let said = [done.stdout, done.stderr].concat();
            assert!(said.contains("the recording is empty") && said.contains(reason), "{command}: {said}");
        }
    }
}

#[test]
fn a_small_file_that_unpacks_to_too_much_is_refused() {
    let sandbox = Sandbox::new();
    let mut deep = crafted::begin(&Header::default(), 1);
    let frame = RawFrame::Return(ModuleAddress { module: ModuleId(0), address: 1 });
    let stack = (0..9000).fold(StackId(0), |caller, _| deep.stack(StackNode { caller: Some(caller), frame }));
    let process = crafted::process(&mut deep, 0, "app", 0);
    deep.sample(process, EXACT, stack, 1);
    crafted::finish(deep, &sandbox.path("memrec.data"));
    for command in VIEWS.into_iter().filter(|view| !view.contains("pool")).chain(["archive"]) {
        let done = view(&sandbox, command);
        assert!(done.status == 2 && done.stderr.contains("over 8,192 frames"), "{command}: {done:#?}");
    }

    // Each record is a block of 8 bytes that is never freed.
    let mut wide = crafted::begin(&Header::default(), 1);
    let process = crafted::process(&mut wide, 0, "app", 0);
    wide.sample(process, EXACT, StackId(0), 8);
    crafted::finish(wide, &sandbox.path("memrec.data"));
    let blocks = chunk::Chunk { kind: chunk::Kind::Events, raw: [1, 8].repeat(1 << 19) };
    let blocks = chunk::Packer::new().unwrap().pack(&blocks).unwrap().repeat(60);
    let start = std::fs::read(sandbox.path("memrec.data")).unwrap();
    assert!(start.len() + blocks.len() < 8 << 10);
    std::fs::write(sandbox.path("memrec.data"), [start, blocks].concat()).unwrap();
    let done = sandbox.run(&["sh", "-c", "ulimit -v 250000; exec \"$0\" report", common::MEMREC]);
    assert!(done.status == 2 && done.stderr.contains("ulimit -v"), "{done:#?}");
}
