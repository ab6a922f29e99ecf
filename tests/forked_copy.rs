//! A large process is scanned in a forked copy, of which it finds no trace.

mod common;

use std::fs;
use std::time::{Duration, Instant};

use common::puppet::{Puppet, children, eventually};
use common::{MEMREC, Sandbox, installed, is_root, may_attach};
use nix::sys::signal::Signal;

/// Elsewhere, whether memrec forks depends on what the container's first process is.
fn with_watchful() -> Option<Sandbox> {
    let namespace = fs::read_link("/proc/self/ns/pid").unwrap();
    let is_first = namespace.as_os_str() == "pid:[4026531836]";
    if !is_first {
        eprintln!("skipped: it runs in a pid namespace");
    }
    let sandbox = (is_first && may_attach()).then(Sandbox::new)?;
    sandbox.compile("programs/watchful.c", &[]);
    Some(sandbox)
}

fn start<'a>(sandbox: &'a Sandbox, words: &[&str]) -> Puppet<'a> {
    let mut program = Puppet::spawn(sandbox, sandbox.command(words[0]).args(&words[1..]));
    program.step("n");
    program
}

fn assert_five_are_lost(sandbox: &Sandbox) {
    let leaks = sandbox.json(&["leaks"]).0;
    assert_eq!(leaks["states"]["lost"]["blocks"].as_f64(), Some(5.0), "{leaks:#}");
}

/// The pids of the processes that run the sandbox's program, and have not ended.
fn processes_in(sandbox: &Sandbox) -> Vec<String> {
    let pids = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name().into_string().unwrap());
    let runs_it = |pid: &String| {
        fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|it| it == sandbox.path("watchful"))
    };
    pids.filter(runs_it).collect()
}

#[test]
fn a_copy_has_the_memory_that_a_fork_leaves_out_and_nothing_is_left_behind() {
    let Some(sandbox) = with_watchful() else { return };
    let mut program = start(&sandbox, &["./watchful"]);
    let maps = format!("/proc/{}/maps", program.pid());
    let code = || {
        Vec::from_iter(
            fs::read_to_string(&maps).unwrap().lines().filter(|line| line.contains("r-x")).map(str::to_owned),
        )
    };
    let before = code();
    sandbox.memrec(&["scan", "-p", &program.pid()]).ok();
    assert_eq!((processes_in(&sandbox), code()), (vec![program.pid()], before));
    assert_five_are_lost(&sandbox);
    program.step("f");
    assert_eq!(program.finish(), 0, "{}", program.stderr());
}

#[test]
fn a_recorded_program_is_scanned_in_a_copy_that_is_not_recorded() {
    let Some(sandbox) = with_watchful() else { return };
    let mut recorder = Puppet::record(&sandbox, &["--sample", "exact"], &["./watchful"]);
    recorder.ctl("scan").ok();
    recorder.step("fnmf");
    assert_eq!(recorder.finish(), 0, "{}", recorder.stderr());
    assert_five_are_lost(&sandbox);
    let report = sandbox.json(&["report", "--by", "process"]);
    assert!(report.complete() && report.rows().len() == 1, "{:#}", report.0);
}

#[test]
fn the_copy_keeps_no_descriptor_and_ends_whenever_memrec_is_killed() {
    let Some(sandbox) = with_watchful() else { return };
    for turn in 0..12 {
        let mut program = start(&sandbox, &["./watchful"]);
        let mut scanner =
            Puppet::spawn(&sandbox, sandbox.command(MEMREC).args(["scan", "-p", &program.pid()]));
        let status = format!("/proc/{}/status", program.pid());
        let began = Instant::now();
        while fs::read_to_string(&status).unwrap().contains("TracerPid:\t0")
            && began.elapsed().as_millis() < 500
        {}
        std::thread::sleep(Duration::from_micros(30 * turn * turn * turn));
        if turn % 2 == 1 {
            program.step("c");
        }
        scanner.signal(Signal::SIGKILL);
        scanner.wait();
        program.step(".");
        eventually("the end of the copy", || processes_in(&sandbox) == [program.pid()]);
        assert_eq!(program.finish(), 0, "turn {turn}: {}", program.stderr());
    }
}

#[test]
fn a_process_that_a_fork_could_harm_is_held_instead() {
    let Some(sandbox) = with_watchful() else { return };
    sandbox.compile("programs/sandboxed.c", &[]);
    let mut commands = vec![
        vec!["./watchful", "subreaper"],
        vec!["./watchful", "flock"],
        vec!["./watchful", "direct"],
        vec!["./sandboxed", "close_range", "./watchful"],
    ];
    if is_root() && installed("unshare") {
        commands.push(vec!["unshare", "--pid", "--fork", "--kill-child", "./watchful"]);
        // Its `/proc` shows this machine's first process, and not `timeout`.
        commands.push(vec!["unshare", "--pid", "--fork", "--kill-child", "timeout", "60", "./watchful"]);
    }
    for command in commands {
        let mut program = start(&sandbox, &command);
        sandbox.memrec(&["scan", "-p", &processes_in(&sandbox)[0]]).ok();
        assert_five_are_lost(&sandbox);
        program.step("n");
        assert_eq!(program.finish(), 0, "{command:?}: {}", program.stderr());
    }
}

#[test]
fn a_process_is_forked_under_a_filter_that_allows_it_and_in_a_container_whose_init_reaps() {
    let Some(sandbox) = with_watchful().filter(|_| is_root() && installed("unshare")) else { return };
    sandbox.compile("programs/sandboxed.c", &[]);
    let filtered = ["./sandboxed", "reboot"];
    let contained = ["unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-c", "./watchful; exit $?"];
    let under_filter = [&filtered[..], &["./watchful"]].concat();
    for (command, prefix) in [(&under_filter[..], &[][..]), (&under_filter, &filtered), (&contained, &[])] {
        let mut program = start(&sandbox, command);
        sandbox.run(&[prefix, &[MEMREC, "scan", "-p", &processes_in(&sandbox)[0]]].concat()).ok();
        assert_five_are_lost(&sandbox);
        program.step("f");
        assert_eq!(program.finish(), 0, "{command:?}: {}", program.stderr());
    }
}

#[test]
fn a_forked_worker_still_shares_its_heap_after_a_scan() {
    let Some(sandbox) = with_watchful() else { return };
    for kind in ["worker", "worker and subreaper"] {
        let mut program = Puppet::spawn(&sandbox, sandbox.command("./watchful").arg(kind));
        program.step("s");
        sandbox.memrec(&["scan", "-p", &children(&program.pid())[0]]).ok();
        program.step("s");
        assert_eq!(program.finish(), 0, "{kind}: {}", program.stderr());
    }
}
