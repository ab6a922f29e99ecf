//! `report`, `flame`, `timeline` and `script`, on a real program whose figures are known.

mod common;

use std::io::Read;
use std::process::Stdio;

use common::{Done, MEMREC, Report, Sandbox, installed};
use serde_json::{Value, json};

const SPIKE: u64 = 4 << 20;

fn recorded() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.record_exactly(&[&sandbox.compile("programs/phases.c", &[])]);
    sandbox
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

/// The one row whose key contains a text.
#[track_caller]
fn row<'a>(report: &'a Report, text: &str) -> &'a Value {
    let rows: Vec<_> =
        report.rows().iter().filter(|row| row["key"].as_str().unwrap().contains(text)).collect();
    assert_eq!(rows.len(), 1, "{text} in {report:#?}");
    rows[0]
}

#[test]
fn the_first_screen_ranks_the_users_lines_at_the_peak() {
    let screen = recorded().memrec(&["report"]).ok().stdout;
    let lines: Vec<_> =
        screen.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert!(lines[0].starts_with("Live at peak (") && lines[0].ends_with("; exact"), "{screen}");
    assert!(
        lines[2].starts_with("4.00 MiB 98% 1 spike phases.c:36") && lines[2].ends_with("descend"),
        "{screen}"
    );
    assert!(lines[3].starts_with("46.9 KiB 1% 16 checked phases.c:20"), "{screen}");
}

#[test]
fn what_a_stripped_librarys_wrapper_calls_is_folded_with_it() {
    if installed("sqlite3") {
        let sandbox = Sandbox::new();
        sandbox.record_exactly(&["sqlite3", ":memory:", "create table t(a); insert into t values (1)"]);
        let folded = sandbox.memrec(&["flame", "--folded"]).ok().stdout;
        assert!(folded.contains("sqlite3_step") && !folded.contains(";sqlite3Malloc;"), "{folded}");
    }
}

#[test]
fn growth_ignores_a_cache_that_only_turns_over() {
    let sandbox = recorded();
    let screen = sandbox.memrec(&words("report --metric growth --time warm,done --fold checked")).ok().stdout;
    assert!(screen.starts_with("Growth from warm to done: +87.9 KiB"), "{screen}");
    assert!(screen.contains("append_entry") && !screen.contains("fill_cache"), "{screen}");
    let warm = sandbox.json(&words("report --at WARM"));
    assert_eq!(row(&warm, "fill_cache")["live"]["bytes"], 20_000);
    assert_eq!(row(&warm, "checked")["live"]["bytes"], 0);
}

#[test]
fn rows_can_be_any_key() {
    let sandbox = recorded();
    let allocated = |options: &str, key: &str| {
        let report = sandbox.json(&words(&format!("report --metric allocated {options}")));
        row(&report, key)["allocated"]["bytes"].as_u64().unwrap()
    };
    let own = SPIKE + 90_000 + 80_000 + 7 * 512;
    assert_eq!(allocated("--by function", "fill_cache"), 80_000);
    assert_eq!(allocated("--by FILE --ignore ^ld-linux", "phases.c"), own);
    assert_eq!(allocated("--by module --ignore ^ld-linux", "phases"), own);
    assert_eq!(allocated("--by stack", "fill_cache phases.c:29 ← main"), 20_000);
    assert_eq!(allocated("--by function --depth 2", "fill_cache ← serve"), 60_000);
    assert_eq!(allocated("--by thread", "worker"), 7 * 512);
    assert_eq!(allocated("--by size --focus serve", "over 2 KiB, up to 4 KiB"), 60_000);
    assert_eq!(allocated("--by lifetime --focus serve", "never freed"), 110_000);
    assert_eq!(allocated("--by process --focus ^work$", "./phases"), 7 * 512);
    assert_eq!(allocated("--by function --children", "serve"), SPIKE + 90_000 + 60_000);
    assert_eq!(allocated("--by function --children", "descend"), SPIKE, "recursion counts a block once");
}

#[test]
fn sizes_and_limits() {
    let sandbox = recorded();
    let report = sandbox.json(&words("report --metric calls"));
    assert_eq!(report.rows()[0]["stack"][0]["function"], "fill_cache");
    assert_eq!(
        row(&report, "checked")["sizes"],
        json!({"min": 2000, "max": 4000, "mean": 3000.0, "deviation": 1000.0})
    );
    assert_eq!(row(&report, "fill_cache")["freed"]["blocks"], 30);
    let screen = sandbox.memrec(&words("report --sizes --focus fill_cache")).ok().stdout;
    assert!(screen.contains("freed     30 × 1.95 KiB"), "{screen}");
    assert_eq!(sandbox.json(&words("report --top 2")).rows().len(), 2);
    assert_eq!(sandbox.json(&words("report --percent-limit 50%")).rows().len(), 1);
}

#[test]
fn a_gate_chooses_the_metric_and_the_status() {
    let sandbox = recorded();
    let gate = |gate: &str| sandbox.memrec(&["report", "--fail-on", gate]);
    assert_eq!(["peak>5M", "peak>4M", "calls>1k", "calls>50"].map(|text| gate(text).status), [0, 1, 0, 1]);
    let tripped = gate("Allocated > 1 MB");
    assert!(tripped.stdout.starts_with("Allocated: ") && tripped.stderr.contains("trips"), "{tripped:#?}");
    assert_eq!(sandbox.memrec(&words("report --comm other --fail-on peak>5M")).status, 2);
}

#[test]
fn bad_options_get_one_line_that_names_them() {
    let sandbox = recorded();
    for (line, named) in [
        ("report --focus (open", "unclosed group"),
        ("report --time warm", "comma"),
        ("report --time done,warm", "swap"),
        ("report --at cold", "warm, done"),
        ("report --by sight", "site"),
        ("report --fail-on lost>0", "memrec leaks"),
        ("report --fail-on peak>5%", "memrec diff"),
        ("report -i absent.data", "absent.data"),
        ("report -i phases", "not a memrec recording"),
        ("report --symfs nowhere", "nowhere"),
        ("timeline --by lifetime", "report --by lifetime"),
        ("export -o memrec.data", "is the recording"),
        ("diff", "memrec.data.old"),
        ("top", "needs a terminal"),
        ("man dance", "dance"),
    ] {
        let Done { status, stdout, stderr } = sandbox.memrec(&words(line));
        assert_eq!((status, &*stdout, stderr.lines().count()), (2, "", 1), "{line}: {stderr}");
        assert!(stderr.starts_with("memrec: ") && stderr.contains(named), "{line}: {stderr}");
    }
}

#[test]
fn colour_and_width_follow_the_environment() {
    let sandbox = recorded();
    for view in ["report", "report --by stack", "leaks --all", "timeline"] {
        let with = |name, value| {
            let mut command = sandbox.command(MEMREC);
            Done::of(command.env_remove("NO_COLOR").env(name, value).args(words(view))).ok().stdout
        };
        assert!(with("CLICOLOR_FORCE", "1").contains("\x1b["), "{view}");
        let narrow = with("COLUMNS", "50");
        assert!(
            narrow.lines().all(|line| line.chars().count() <= 50) && !narrow.contains('\x1b'),
            "{narrow}"
        );
    }
}

#[test]
fn the_flame_graph_runs_from_main_to_the_site() {
    let sandbox = recorded();
    let folded = sandbox.memrec(&words("flame --folded --metric calls")).ok().stdout;
    for line in ["main;fill_cache 10", "main;serve;append_entry;checked 30", "work 7"] {
        assert!(folded.lines().any(|folded| folded == line), "{line} in {folded}");
    }
    let svg = sandbox.memrec(&["flame"]).ok().stdout;
    assert!(svg.contains("<title>spike (4,194,304 bytes, 98."), "{svg}");
    if installed("script") {
        let refused =
            sandbox.run(&["script", "--quiet", "--return", "--command", &format!("'{MEMREC}' flame"), "log"]);
        assert!(refused.status == 2 && refused.stdout.contains("redirect"), "{refused:#?}");
    }
}

#[test]
fn the_timeline_keeps_a_brief_spike() {
    let sandbox = recorded();
    let timeline = sandbox.json(&["timeline"]);
    let points = timeline.0["points"].as_array().unwrap();
    let highest = points.iter().max_by_key(|point| point["bytes"].as_u64()).unwrap();
    assert_eq!(highest["bytes"], timeline.0["totals"]["peak"]["bytes"]);
    assert_eq!(
        (&timeline.0["layers"][0], &highest["layers"][0]),
        (&json!("spike phases.c:36"), &json!(SPIKE))
    );
    for form in ["timeline", "timeline --svg"] {
        let picture = sandbox.memrec(&words(form)).ok().stdout;
        assert!(
            ["warm", "peak", "at most 4.07 MiB", "fill_cache"].iter().all(|word| picture.contains(word)),
            "{picture}"
        );
    }
    let early = sandbox.json(&words("timeline --time ,warm"));
    assert!(early.0["points"].as_array().unwrap().iter().all(|point| point["bytes"].as_u64() < Some(30_000)));
}

#[test]
fn script_lists_the_filtered_blocks_and_their_frees() {
    let sandbox = recorded();
    let lines = sandbox.memrec(&words("script --json --focus fill_cache --time warm,")).ok().stdout;
    let events: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let count = |kind: &str| events.iter().filter(|event| event["event"] == kind).count();
    assert_eq!((count("alloc"), count("free"), count("mark")), (30, 20, 2));
    let text = sandbox.memrec(&words("script --focus spike --depth 2")).ok().stdout;
    assert!(text.contains(" 4194304 B tid ") && text.contains("spike phases.c:36 ← descend"), "{text}");
}

#[test]
fn a_closed_pipe_is_no_error_and_hides_no_gate() {
    let sandbox = recorded();
    for (line, status) in
        [("script", 0), ("script --json", 0), ("flame", 0), ("man", 0), ("report --json --fail-on peak>1", 1)]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut child =
            sandbox.command(MEMREC).args(words(line)).stdout(writer).stderr(Stdio::piped()).spawn().unwrap();
        let mut said = String::new();
        child.stderr.take().unwrap().read_to_string(&mut said).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(status), "{line}: {said}");
        assert!(!said.contains("pipe"), "{line}: {said}");
    }
}

#[test]
fn churn_is_ranked_by_calls_too_and_grown_buffers_are_named() {
    let sandbox = Sandbox::new();
    sandbox.record_exactly(&[&sandbox.compile("programs/churns.cpp", &[])]);
    let report = sandbox.json(&words("report --metric calls"));
    let chains = |site| ["count", "steps"].map(|field| row(&report, site)["chains"][field].as_u64());
    assert_eq!(chains("append_bytes"), [Some(5), Some(5 * 199)]);
    assert_eq!(chains("fill_vectors"), [Some(20), Some(20 * 10)]);
    assert_eq!([chains("vary_sizes"), chains("many_tiny")], [[None; 2]; 2]);

    let by_calls = sandbox.json(&words("report --metric temporary --sort calls"));
    assert_eq!(by_calls.rows()[0]["stack"][0]["function"], "many_tiny");
    let screen = sandbox.memrec(&words("report --metric temporary")).ok().stdout;
    assert!(screen.contains("5 buffers grown 199 times each: reserve"), "{screen}");
    let first_by_calls = screen.split_once("By calls").unwrap().1.lines().nth(2).unwrap();
    assert!(first_by_calls.contains("many_tiny") && first_by_calls.contains("90%"), "{screen}");
    let lifetimes = sandbox.json(&words("report --by lifetime --focus vary_sizes"));
    assert!(row(&lifetimes, "before the next allocation")["freed"]["blocks"].as_u64() > Some(400));
}

#[test]
fn workers_go_by_their_titles_and_can_be_ranked_by_resident_memory() {
    let sandbox = Sandbox::new();
    sandbox.record_exactly(&[&sandbox.compile("programs/workers.c", &[]), "_Exit"]);
    let first = |line| sandbox.json(&words(line)).rows()[0]["title"].as_str().unwrap()[..8].to_owned();
    assert_eq!(first("report --by process"), "db: idle");
    assert_eq!(first("report --sort resident"), "db: busy");
    let leaks = sandbox.memrec(&["leaks"]).ok().stdout;
    assert!(!leaks.contains("signal"), "{leaks}");
}

#[test]
fn the_timeline_ends_with_what_was_live_at_the_end() {
    let screen = recorded().memrec(&["timeline"]).ok().stdout;
    let spike = screen.lines().find(|line| line.contains("spike phases.c")).unwrap();
    assert_eq!(Vec::from_iter(spike.split_whitespace())[1..5], ["4.00", "MiB", "0", "B"], "{screen}");
}

#[test]
fn debug_info_is_asked_for_only_where_it_is_missing() {
    let sandbox = Sandbox::new();
    for (flag, lacks_types) in [("-g", false), ("-g1", true)] {
        sandbox.record_exactly(&[&sandbox.compile("programs/churns.cpp", &[flag])]);
        let screen = sandbox.memrec(&words("report --by type --metric allocated")).ok().stdout;
        assert!(screen.contains("stayed untyped") && screen.contains("(-g)") == lacks_types, "{screen}");
    }
}

#[test]
fn memory_that_stays_resident_after_it_is_freed_is_pointed_out() {
    let sandbox = Sandbox::new();
    let summary = sandbox.record_exactly(&[&sandbox.compile("programs/pinned.c", &[])]).stderr;
    for said in [summary, sandbox.memrec(&["report"]).ok().stdout, sandbox.memrec(&["flame"]).ok().stderr] {
        assert!(
            said.contains("at the end the heap is 469 KiB") && said.contains("`memrec resident`"),
            "{said}"
        );
    }
}
