//! Being held, entered or recorded changes nothing that a program can notice.

mod common;

use std::fs;

use common::puppet::{Puppet, children};
use common::{MEMREC, Sandbox, installed, is_root, may_attach};
use nix::sys::signal::Signal;

fn start<'a>(sandbox: &'a Sandbox, words: &[&str]) -> Puppet<'a> {
    let mut program = Puppet::spawn(sandbox, sandbox.command(words[0]).args(&words[1..]));
    program.step(".");
    program
}

fn with_interrupted() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile("programs/interrupted.c", &["-lutil"]);
    sandbox
}

#[test]
fn calls_that_are_part_way_do_all_their_work_through_attaches_and_scans() {
    if !may_attach() {
        return;
    }
    let sandbox = with_interrupted();
    let mut program = start(&sandbox, &["./interrupted", "waits"]);
    let mut recorder = Puppet::attach(&sandbox, &program);
    for _ in 0..3 {
        recorder.ctl("scan").ok();
    }
    assert_eq!((program.finish(), recorder.wait()), (0, 0), "{}", program.stderr());
}

#[test]
fn timeouts_expire_properly_although_scans_come_more_often() {
    with_interrupted().memrec(&["record", "--scan", "100ms", "--", "./interrupted", "timeouts"]).ok();
}

#[test]
fn other_threads_run_on_while_a_scan_waits_for_one_in_vfork() {
    let sandbox = with_interrupted();
    let mut recorder = Puppet::record(&sandbox, &[], &["./interrupted", "vfork"]);
    recorder.ctl("scan").ok();
    assert_eq!(recorder.finish(), 0);
}

#[test]
fn the_agent_makes_no_call_that_the_programs_own_filter_kills_on() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/sandboxed.c", &[]);
    for kind in ["strict", "socket", "narrow"] {
        sandbox.run(&[&program, kind]).ok();
        sandbox.record_exactly(&[&program, kind]);
    }
    let report = sandbox.stacks(&[]);
    assert_eq!(report.allocated_and_live("in_sandbox"), (10000, 100));
    assert!(!report.complete(), "the forked child could not register");

    // A filter that does not get in the agent's way changes nothing.
    sandbox.record_exactly(&[&program, "reboot", "/bin/true"]);
    assert!(sandbox.stacks(&[]).complete());
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_sleep_goes_on_after_a_stop_although_the_filter_kills_on_the_kernels_way_of_resuming_it() {
    if !is_root() {
        return;
    }
    let sandbox = Sandbox::new();
    let mut recorder =
        Puppet::record(&sandbox, &[], &[&sandbox.compile("programs/sandboxed.c", &[]), "narrow"]);
    recorder.step("s");
    recorder.ctl("scan").ok();
    assert_eq!(recorder.finish(), 0);
}

#[test]
fn an_attach_goes_by_what_is_known_of_the_seccomp_filter() {
    if !is_root() {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.compile("programs/sandboxed.c", &[]);
    let attach = |target: &[&str], prefix: &[&str], options: &[&str]| {
        let mut program = start(&sandbox, &[&["./sandboxed"], target].concat());
        let command = [MEMREC, "record", "--duration", "1ms", "-p", &program.pid()];
        let done = sandbox.run(&[prefix, &command, options].concat());
        program.step(".");
        assert_eq!(program.finish(), 0);
        done
    };
    // Root reads the filter.
    attach(&["reboot"], &[], &[]).ok();
    let refused = attach(&["socket"], &[], &["--force"]);
    assert!(
        refused.status == 125 && refused.stderr.contains("forbids the system call socket"),
        "{refused:?}"
    );

    // Under a filter of its own it cannot, and so it tries the calls itself.
    let filtered = ["./sandboxed", "reboot"];
    attach(&["reboot"], &filtered, &[]).ok();

    // The process has one more.
    let doubly = ["reboot", "./sandboxed", "reboot"];
    let refused = attach(&doubly, &filtered, &[]);
    assert!(refused.status == 125 && refused.stderr.contains("--force"), "{refused:?}");
    attach(&doubly, &filtered, &["--force"]).ok();
}

#[test]
fn a_program_with_much_code_and_no_unwind_tables_is_patched_before_it_starts() {
    let sandbox = Sandbox::new();
    sandbox.record_exactly(&[&sandbox.compile("programs/much_code.c", &["-fno-builtin"])]);
    let report = sandbox.stacks(&[]);
    assert!(report.complete() && report.under("main", "allocated", "blocks") == 1.0, "{:#}", report.0);
}

#[test]
#[ignore = "it needs Chromium, and takes several seconds"]
fn headless_chromium_runs_to_its_end() {
    if !installed("chromium") {
        return;
    }
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("page.html"), "<script>document.write(6 * 7)</script>").unwrap();
    let options = "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-sync \
        --disable-background-networking --disable-component-update --user-data-dir=profile --dump-dom page.html";
    let start = ["record", "--", "chromium", "--host-resolver-rules=MAP * ~NOTFOUND"];
    let command = Vec::from_iter(start.into_iter().chain(options.split(' ')));
    assert!(sandbox.memrec(&command).ok().stdout.contains("42"));
    assert!(sandbox.json(&["report"]).total("peak", "bytes") > 1e6);
}

#[test]
fn an_interrupt_that_a_process_sends_to_memrec_reaches_the_program() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/puppet.c", &[]);
    for signal in [Signal::SIGINT, Signal::SIGQUIT] {
        let mut recorder = Puppet::record(&sandbox, &[], &["env", "--default-signal", &program]);
        recorder.signal(signal);
        assert_eq!(recorder.wait(), 128 + signal as i32);
    }
}

#[test]
fn an_interrupt_that_the_program_sends_to_memrec_does_not_come_back() {
    let script = format!("kill -INT $PPID; {MEMREC} ctl ping -p $PPID; {MEMREC} ctl ping -p $PPID");
    Sandbox::new().memrec(&["record", "--no-inherit", "env", "--default-signal", "sh", "-c", &script]).ok();
}

#[test]
fn an_executable_whose_name_begins_like_the_loaders_has_its_allocator_patched() {
    if !may_attach() {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.compile("programs/linked_in.c", &["-DOWN", "-fno-builtin", "-old-server"]);
    let mut program = start(&sandbox, &["./ld-server"]);
    let mut recorder = Puppet::attach(&sandbox, &program);
    program.step("w");
    assert_eq!((program.finish(), recorder.wait()), (0, 0));
    assert_eq!(sandbox.stacks(&[]).allocated_and_live("work").0, 12480);
}

/// The bytes of a process's mappings whose lines in `maps` have some text.
fn mapped_bytes(pid: &str, text: &str) -> u64 {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let bytes = |line: &str| {
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        u64::from_str_radix(end, 16).unwrap() - u64::from_str_radix(start, 16).unwrap()
    };
    maps.lines().filter(|line| line.contains(text)).map(bytes).sum()
}

#[test]
fn attaching_again_and_again_takes_no_more_address_space() {
    if !may_attach() {
        return;
    }
    let sandbox = Sandbox::new();
    let mut program = start(&sandbox, &[&sandbox.compile("programs/puppet.c", &[])]);
    let mut sizes = Vec::new();
    for _ in 0..6 {
        sandbox.memrec(&["record", "--quiet", "--duration", "1ms", "-p", &program.pid()]).ok();
        sizes.push(mapped_bytes(&program.pid(), ""));
    }
    assert_eq!(sizes[2], sizes[5], "{sizes:?}");
    let mut recorder = Puppet::attach(&sandbox, &program);
    program.step("a");
    assert_eq!((program.finish(), recorder.wait()), (0, 0));
    assert_eq!(sandbox.stacks(&[]).allocated_and_live("phase_a").0, 10000);
}

#[test]
fn a_plugin_that_is_loaded_again_and_again_reuses_its_trampolines() {
    let sandbox = Sandbox::new();
    let plugin = ["-DLIBRARY", "-DOWN", "-fno-builtin", "-shared", "-fPIC", "-olibplugin.so"];
    sandbox.compile("programs/linked_in.c", &plugin);
    let program = sandbox.compile("programs/linked_in.c", &[]);
    let mut recorder = Puppet::record(&sandbox, &["--sample", "exact"], &[&program]);
    let pid = children(&recorder.pid()).remove(0);
    recorder.step("dc");
    let code_bytes = mapped_bytes(&pid, "r-xp");
    recorder.step("dcdcdc");
    assert_eq!(mapped_bytes(&pid, "r-xp"), code_bytes);
    assert_eq!(recorder.finish(), 0);
    assert_eq!(sandbox.stacks(&[]).allocated_and_live("work").0, 4 * 12480);
}
