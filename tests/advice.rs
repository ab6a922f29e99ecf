//! The commands that memrec prints work, and lead to the cause.

mod common;

use common::puppet::Puppet;
use common::{MEMREC, Sandbox, may_attach};
use regex::Regex;

fn with_troubles() -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/troubles.cpp", &[]);
    (sandbox, program)
}

/// Joins the lines into which a screen was wrapped.
fn unwrapped(screen: &str) -> String {
    Vec::from_iter(screen.split_whitespace()).join(" ")
}

/// Runs a command that memrec has printed, through a shell. Returns all that it prints.
#[track_caller]
fn run_printed(sandbox: &Sandbox, command: &str) -> String {
    let arguments = command.strip_prefix("memrec ").expect(command);
    let done = sandbox.run(&["sh", "-c", &format!("'{MEMREC}' {arguments}")]).ok();
    done.stdout + &done.stderr
}

/// The commands in backquotes whose first word after `memrec` matches a pattern.
fn quoted_commands(screen: &str, first_word: &str) -> Vec<String> {
    let quoted = Regex::new(&format!("`(memrec (?:{first_word})[^`]*)`")).unwrap();
    quoted.captures_iter(&unwrapped(screen)).map(|found| found[1].to_owned()).collect()
}

/// Runs the summary's next command, and each view that the two screens quote. Returns the screen of the first.
fn follow(sandbox: &Sandbox, summary: &str) -> String {
    let (_, rest) = summary.split_once("next: ").expect(summary);
    let screen = run_printed(sandbox, rest.lines().next().unwrap());
    for command in quoted_commands(&format!("{summary}{screen}"), "report|leaks|holders|resident") {
        run_printed(sandbox, &command);
    }
    screen
}

#[test]
fn the_next_command_names_the_planted_cause_however_it_was_recorded() {
    let (sandbox, program) = with_troubles();
    let causes = [
        ("leak", "666 × 4 B"),
        ("counted", "lose_counted"),
        ("hoard", "g_hoard"),
        ("abort", "g_hoard"),
        ("mapping", "map_region"),
    ];
    for options in [&[][..], &["--leak-check"], &["--scan", "peak", "-o", "other.data"]] {
        for (trouble, cause) in causes {
            let summary = sandbox.memrec(&[&["record"], options, &["--", &program, trouble]].concat()).stderr;
            let screen = follow(&sandbox, &summary);
            assert!(screen.contains(cause), "{options:?} {trouble}:\n{summary}{screen}");
        }
    }
}

#[test]
fn a_batch_job_is_not_said_to_grow_and_churn_is_named() {
    let (sandbox, program) = with_troubles();
    for (trouble, cause) in [("batch", "g_hoard"), ("churn", "churn")] {
        let summary = sandbox.memrec(&["record", "--", &program, trouble]).ok().stderr;
        assert!(!summary.contains("steadily") && follow(&sandbox, &summary).contains(cause), "{summary}");
    }
}

#[test]
fn an_option_that_was_given_is_not_advised() {
    let (sandbox, program) = with_troubles();
    for (options, is_advised) in [(&[][..], true), (&["--scan", "peak"], false)] {
        sandbox.memrec(&[&["record"], options, &["--", &program, "spike"]].concat()).ok();
        let screen = unwrapped(&sandbox.memrec(&["holders"]).ok().stdout);
        assert_eq!(screen.contains("--scan peak"), is_advised, "{screen}");
    }
}

#[test]
fn growth_leaves_a_shutdown_out() {
    let (sandbox, program) = with_troubles();
    let mut service = Puppet::record(&sandbox, &[], &[&program, "service"]);
    for _ in 0..2 {
        service.step("g");
        service.ctl("scan").ok();
    }
    assert_eq!(service.finish(), 0);
    let screen = sandbox.memrec(&["holders", "--metric", "growth"]).ok().stdout;
    assert!(screen.lines().any(|line| line.contains("+3.91 MiB") && line.contains("g_hoard")), "{screen}");
}

#[test]
fn every_view_gives_the_same_remedy_for_a_missing_scan() {
    let (sandbox, program) = with_troubles();
    let mut service = Puppet::record(&sandbox, &[], &[&program, "service"]);
    service.step("g");
    service.ctl("finish").ok();
    service.finish();
    let remedy = Regex::new("was not scanned: (.{40})").unwrap();
    let remedies = ["leaks", "holders", "resident"].map(|view| {
        let done = sandbox.memrec(&[view]);
        let screen = unwrapped(&(done.stdout + &done.stderr));
        remedy.captures(&screen).expect(&screen)[1].to_owned()
    });
    assert!(remedies.iter().all(|it| *it == remedies[0]), "{remedies:#?}");
}

#[test]
fn a_late_leak_in_a_busy_program_is_placed_by_the_second_run() {
    let (sandbox, program) = with_troubles();
    // At this interval the five lost blocks have a sample once in five million runs.
    let first =
        sandbox.memrec(&["record", "--sample", "1G", "--", &program, "late", "it's quoted"]).ok().stderr;
    assert!(first.contains("next: memrec record --leak-check -- "), "{first}");
    let second = follow(&sandbox, &first);
    let screen = follow(&sandbox, &second);
    assert!(screen.contains("lose_late"), "{first}{second}{screen}");
}

#[test]
fn advised_views_read_the_file_that_the_advice_is_about() {
    let (sandbox, program) = with_troubles();
    let summary = sandbox.memrec(&["record", "-o", "it's mine", "--", &program, "mapping"]).ok().stderr;
    let account = sandbox.memrec(&["resident", "-i", "it's mine"]).ok().stdout;
    for screen in [summary, account] {
        let commands = quoted_commands(&screen, "report");
        assert!(run_printed(&sandbox, commands.first().expect(&screen)).contains("map_region"), "{screen}");
    }
}

#[test]
fn the_advised_scans_are_frequent_enough_for_a_short_run() {
    let (sandbox, program) = with_troubles();
    sandbox.memrec(&["record", "--", &program, "batch"]).ok();
    let report = sandbox.memrec(&["report", "--metric", "growth"]).ok().stdout;
    let commands = quoted_commands(&report, "record|holders");
    let screens: Vec<_> = commands.iter().map(|command| run_printed(&sandbox, command)).collect();
    assert!(screens.last().expect(&report).contains("Grew most: g_hoard"), "{report}{screens:#?}");
}

#[test]
fn a_chain_of_mixed_types_is_counted_whole() {
    let (sandbox, program) = with_troubles();
    sandbox.memrec(&["record", "--leak-check", "--", &program, "chain"]).ok();
    let screen = sandbox.memrec(&["holders"]).ok().stdout.replace(',', "");
    let counts =
        Regex::new(r"(\d+) × Sized<\d> and (\d+) other blocks").unwrap().captures(&screen).expect(&screen);
    let total = counts[1].parse::<u32>().unwrap() + counts[2].parse::<u32>().unwrap();
    assert_eq!(total, 49_999, "{screen}");
}

#[test]
fn a_large_program_that_was_killed_leads_to_its_holders() {
    let (sandbox, program) = with_troubles();
    let summary = sandbox.memrec(&["record", "--", &program, "killed"]).stderr;
    let advised = format!("memrec record --scan peak -- {program} killed");
    assert_eq!(quoted_commands(&summary, "record"), [advised], "{summary}");
    sandbox.memrec(&["record", "--scan", "peak", "--", &program, "killed"]);
    assert!(sandbox.memrec(&["holders"]).ok().stdout.contains("g_hoard"));
}

#[test]
fn a_scan_says_nothing_of_growth_but_how_to_see_it() {
    if !may_attach() {
        return;
    }
    let (sandbox, program) = with_troubles();
    let mut service = Puppet::spawn(&sandbox, sandbox.command(&program).arg("service"));
    for _ in 0..2 {
        service.step("g");
        sandbox.memrec(&["scan", "-p", &service.pid()]).ok();
    }
    let advised = format!("memrec record --scan 10s --duration 30s -p {}", service.pid());
    for view in [&["holders"][..], &["diff"], &["report", "--metric", "trend"]] {
        let screen = sandbox.memrec(view).ok().stdout;
        assert_eq!(quoted_commands(&screen, "record"), [advised.as_str()], "{screen}");
        assert!(!screen.contains("nothing grows"), "{screen}");
    }
    for gate in ["trend>1M", "calls>1000000"] {
        assert_eq!(sandbox.memrec(&["report", "--fail-on", gate]).status, 2, "{gate}");
    }
}

#[test]
fn a_scan_of_a_master_leads_to_the_workers_that_leak() {
    if !may_attach() {
        return;
    }
    let (sandbox, program) = with_troubles();
    let mut server = Puppet::spawn(&sandbox, sandbox.command(&program).arg("prefork"));
    server.step(".");
    let master = sandbox.memrec(&["scan", "-p", &server.pid(), "-o", "it's mine"]).ok().stderr;
    assert!(follow(&sandbox, &master).contains("and 1 other process"), "{master}");
    let leaks = sandbox.memrec(&["leaks", "-i", "it's mine"]).ok().stdout;
    let attach = quoted_commands(&leaks, "record");
    assert!(attach[0].starts_with("memrec record --leak-check --duration 30s -p "), "{leaks}");
    let by_process = run_printed(&sandbox, &quoted_commands(&leaks, "leaks")[0]);
    assert!(by_process.contains("troubles prefork"), "{by_process}");
    assert_eq!(server.finish(), 0);
}

#[test]
fn after_an_attach_a_cache_that_turns_over_does_not_hide_what_grows() {
    if !may_attach() {
        return;
    }
    let (sandbox, program) = with_troubles();
    let mut service = Puppet::spawn(&sandbox, sandbox.command(&program).arg("turnover"));
    service.step(".");
    let summary = sandbox.memrec(&["record", "--duration", "4s", "-p", &service.pid()]).ok().stderr;
    let trend = sandbox.memrec(&["report", "--metric", "trend"]).ok().stdout;
    let is_offset = |line: &str| line.trim_start().starts_with('-') && line.contains("[before the attach]");
    assert!(trend.lines().any(is_offset), "{trend}");

    assert!(trend.contains("the total may be too low") && summary.contains("at least"), "{summary}{trend}");
    assert!(summary.contains("next: memrec record --scan "), "{summary}");
    follow(&sandbox, &summary);
    let holders = sandbox.memrec(&["holders", "--metric", "growth"]).ok().stdout;
    assert!(holders.contains("Grew most: g_hoard"), "{holders}");
}

#[test]
fn a_recording_of_cargo_says_how_to_record_only_the_tests() {
    let (sandbox, program) = with_troubles();
    std::fs::rename(sandbox.path(&program), sandbox.path("cargo")).unwrap();
    let summary = sandbox.memrec(&["record", "--", "./cargo", "leak"]).ok().stderr;
    for screen in [summary, sandbox.memrec(&["leaks"]).ok().stdout] {
        assert!(screen.contains("_UNKNOWN_LINUX_GNU_RUNNER="), "{screen}");
    }
}
