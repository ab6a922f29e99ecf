//! Entering a running process, and leaving it as it was.

mod common;

use std::fs;
use std::time::{Duration, Instant};

use common::puppet::Puppet;
use common::{MEMREC, Sandbox, library_installed, may_attach};
use nix::sys::signal::Signal;

fn start<'a>(sandbox: &'a Sandbox, words: &[&str]) -> Puppet<'a> {
    let mut program = Puppet::spawn(sandbox, sandbox.command(words[0]).args(&words[1..]));
    program.step(".");
    program
}

#[test]
fn calls_are_redirected_however_they_are_bound_and_in_libraries_loaded_later() {
    let sandbox = Sandbox::new();
    sandbox.compile("programs/service.c", &["-DLIBRARY", "-shared", "-fPIC", "-olibplugin.so"]);
    let mut builds =
        vec![vec!["-Wl,-z,lazy"], vec!["-fno-plt", "-Wl,-z,now,-z,relro"], vec!["-fno-pie", "-no-pie"]];
    builds.extend(library_installed("libjemalloc.so.2").then(|| vec!["-l:libjemalloc.so.2"]));
    for flags in builds.iter().filter(|_| may_attach()) {
        let mut program = start(&sandbox, &[&sandbox.compile("programs/service.c", flags)]);
        let mut recorder = Puppet::attach(&sandbox, &program);
        program.step("lhp");
        recorder.signal(Signal::SIGINT);
        assert_eq!(recorder.wait(), 0);
        program.step("l");
        assert_eq!(program.finish(), 0);
        let report = sandbox.stacks(&[]);
        assert_eq!(
            ["lose", "hold", "in_plugin"].map(|it| report.allocated_and_live(it).0),
            [10000, 350, 333],
            "{flags:?}"
        );
        assert!(report.complete() && recorder.stderr().contains("already running"));
    }
}

#[test]
fn a_busy_program_is_entered_a_hundred_times_without_harm() {
    let sandbox = Sandbox::new();
    let service = sandbox.compile("programs/service.c", &[]);
    for words in [&[service.as_str()][..], &[&service, "computing"]].into_iter().filter(|_| may_attach()) {
        let mut program = start(&sandbox, words);
        for _ in 0..49 {
            sandbox
                .memrec(&["record", "--quiet", "--sample", "4k", "--duration", "1ms", "-p", &program.pid()])
                .ok();
        }
        let mut recorder = Puppet::attach(&sandbox, &program);
        program.step("l");
        assert_eq!((program.finish(), recorder.wait()), (0, 0));
        assert_eq!(sandbox.stacks(&[]).allocated_and_live("lose"), (10000, 10000));
    }
}

#[test]
fn neither_a_small_stack_nor_a_malloc_in_the_executable_is_disturbed() {
    let sandbox = Sandbox::new();
    for flag in ["-Wl,-z,now", "-DOWN_MALLOC"].into_iter().filter(|_| may_attach()) {
        let mut program =
            start(&sandbox, &[&sandbox.compile("programs/delicate.c", &["-fno-builtin", flag])]);
        sandbox.memrec(&["record", "--duration", "1ms", "-p", &program.pid()]).ok();
        program.step(".");
        assert_eq!(program.finish(), 0);
    }
}

#[test]
fn a_process_that_cannot_be_entered_is_refused_untouched() {
    let sandbox = Sandbox::new();
    let refused = |prefix: &[&str], pid: &str, cause: &str| {
        let done = sandbox.run(&[prefix, &[MEMREC, "record", "-o", "refused", "-p", pid]].concat());
        assert!(
            done.status == 125 && done.stderr.contains(cause) && !sandbox.path("refused").exists(),
            "{done:?}"
        );
    };
    if !may_attach() {
        return;
    }
    let mut program = start(&sandbox, &[&sandbox.compile("programs/puppet.c", &["-static"])]);
    refused(&[], &program.pid(), "statically linked");
    assert_eq!(program.finish(), 0);

    let mut program = start(&sandbox, &[&sandbox.compile("programs/puppet.c", &[])]);
    refused(&[&sandbox.compile("programs/forbid_ptrace.c", &[])], &program.pid(), "ptrace_scope");
    let recorder = Puppet::attach(&sandbox, &program);
    refused(&[], &program.pid(), "being recorded already");
    recorder.ctl("finish").ok();
    nix::sys::ptrace::seize(
        nix::unistd::Pid::from_raw(program.child.id() as i32),
        nix::sys::ptrace::Options::empty(),
    )
    .unwrap();
    refused(&[], &program.pid(), "already traced");
    assert_eq!(program.finish(), 0);
}

#[test]
fn a_free_through_a_pointer_that_was_stored_before_the_attach_is_seen() {
    let Some(sandbox) = awkward_sandbox() else { return };
    let mut program = start_awkward(&sandbox, "stored");
    let mut recorder = Puppet::attach(&sandbox, &program);
    program.step("..");
    assert_eq!((program.finish(), recorder.wait()), (0, 0));
    assert_eq!(sandbox.stacks(&[]).allocated_and_live("lend"), (600, 0));
}

/// One of `programs/awkward_targets.c`, which must have been compiled, once it is ready.
fn start_awkward<'a>(sandbox: &'a Sandbox, kind: &str) -> Puppet<'a> {
    let mut program = Puppet::spawn(sandbox, sandbox.command("./awkward_targets").arg(kind));
    assert_eq!(common::puppet::read_some(program.child.stdout.as_mut().unwrap()), b".");
    program
}

fn awkward_sandbox() -> Option<Sandbox> {
    let sandbox = may_attach().then(Sandbox::new)?;
    sandbox.compile("programs/awkward_targets.c", &[]);
    Some(sandbox)
}

/// Starts a recorder, and returns once it has the program's first thread, or had its chance to.
fn begin_attach<'a>(sandbox: &'a Sandbox, program: &Puppet) -> Puppet<'a> {
    let recorder = Puppet::spawn(sandbox, sandbox.command(MEMREC).args(["record", "-p", &program.pid()]));
    let (began, status) = (Instant::now(), format!("/proc/{}/status", program.pid()));
    let is_untraced = || fs::read_to_string(&status).unwrap().contains("TracerPid:\t0");
    while is_untraced() && began.elapsed() < Duration::from_millis(300) {}
    recorder
}

#[test]
fn a_borrowed_thread_comes_back_by_itself_whenever_the_recorder_dies() {
    let Some(sandbox) = awkward_sandbox() else { return };
    for turn in 0..30 {
        let mut program = start_awkward(&sandbox, "idle");
        let mut recorder = begin_attach(&sandbox, &program);
        std::thread::sleep(Duration::from_micros(20 * turn * turn));
        recorder.signal(Signal::SIGKILL);
        recorder.wait();
        assert_eq!(program.finish(), 0, "turn {turn}");
    }
}

#[test]
fn threads_that_end_while_they_are_being_stopped_do_not_hold_up_an_exec() {
    let Some(sandbox) = awkward_sandbox() else { return };
    for turn in 0..20 {
        let mut program = start_awkward(&sandbox, "exec");
        let _recorder =
            if turn % 2 == 0 { Puppet::attach(&sandbox, &program) } else { begin_attach(&sandbox, &program) };
        assert_eq!(program.finish(), 0);
    }
}

#[test]
fn a_process_with_a_thread_in_the_loader_is_left_alone_and_the_wait_can_be_ended() {
    let Some(sandbox) = awkward_sandbox() else { return };
    let mut program = start_awkward(&sandbox, "loader");
    let mut recorder = begin_attach(&sandbox, &program);
    std::thread::sleep(Duration::from_millis(200));
    recorder.signal(Signal::SIGTERM);
    assert_eq!(recorder.wait(), 125);
    assert!(recorder.stderr().contains("interrupted"), "{}", recorder.stderr());
    assert_eq!(program.finish(), 0);
}

#[test]
fn a_thread_that_cannot_be_stopped_neither_prevents_an_attach_nor_is_left_stopped() {
    let Some(sandbox) = awkward_sandbox() else { return };
    let mut program = start_awkward(&sandbox, "vfork");
    let mut recorder = Puppet::attach(&sandbox, &program);
    assert_eq!((program.finish(), recorder.wait()), (0, 0));
}

#[test]
fn a_thread_that_libc_did_not_make_never_loads_the_library() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/foreign_thread.c", &["-Wl,-z,now"]);
    for pointer in ["own", "shared"].into_iter().filter(|_| may_attach()) {
        let mut program = start(&sandbox, &[&program, pointer]);
        let mut recorder = Puppet::attach(&sandbox, &program);
        assert_eq!((program.finish(), recorder.wait()), (0, 0), "{pointer}");
    }
}

#[test]
fn blocking_transfers_stay_whole_through_attaches_and_scans() {
    let Some(sandbox) = awkward_sandbox() else { return };
    let mut program = start_awkward(&sandbox, "transfers");
    let mut recorder = Puppet::attach(&sandbox, &program);
    for _ in 0..3 {
        program.step(".");
        recorder.ctl("scan").ok();
    }
    assert_eq!((program.finish(), recorder.wait()), (0, 0));
}

#[test]
fn frees_of_older_blocks_count_unless_there_is_no_census() {
    let sandbox = Sandbox::new();
    let mut builds = vec![(vec![], true)];
    let tcmalloc = vec!["-l:libtcmalloc_minimal.so.4"];
    builds.extend(library_installed("libtcmalloc_minimal.so.4").then_some((tcmalloc, false)));
    for (flags, has_census) in builds.into_iter().filter(|_| may_attach()) {
        let mut program = start(&sandbox, &[&sandbox.compile("programs/turnover.c", &flags)]);
        let recorder = Puppet::attach(&sandbox, &program);
        program.step("g");
        recorder.ctl("finish").ok();
        let report = sandbox.json(&["report", "--metric", "growth"]);
        let truth = if has_census { 5e6 } else { 25e6 };
        assert!((report.total("growth", "bytes") - truth).abs() < 1e6, "{:#}", report.0);
        assert_eq!(report.0["notes"].to_string().contains("upper bound"), !has_census, "{:#}", report.0);
        assert_eq!(report.total("allocated", "bytes"), 25e6);
    }
}

#[test]
fn a_gate_on_growth_is_not_passed_by_the_rounding_of_older_blocks() {
    let sandbox = Sandbox::new();
    let mut builds = vec![(vec![], "growth>7M")];
    // jemalloc rounds these blocks by less than it could, which memrec cannot know.
    builds
        .extend(library_installed("libjemalloc.so.2").then_some((vec!["-l:libjemalloc.so.2"], "growth>11M")));
    for (flags, generous_gate) in builds.into_iter().filter(|_| may_attach()) {
        let mut program = start(&sandbox, &[&sandbox.compile("programs/turnover.c", &flags)]);
        let recorder = Puppet::attach(&sandbox, &program);
        program.step("g");
        recorder.ctl("finish").ok();
        let measured = sandbox.json(&["report", "--metric", "growth"]).total("growth", "bytes");
        let gate = |gate: &str| sandbox.memrec(&["report", "--fail-on", gate]);
        let close = gate(&format!("growth>{}", measured + 1000.0));
        assert!(close.status == 2 && close.stderr.contains("rounded size"), "{close:#?}");
        gate(generous_gate).ok();
    }
}
