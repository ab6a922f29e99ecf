//! Entering a running process, and leaving it as it was.

mod common;

use std::fs;

use common::puppet::{Puppet, eventually};
use common::{MEMREC, Sandbox, library_installed};
use nix::sys::signal::Signal;

/// Yama lets only root trace a process that is not its own descendant.
fn may_attach() -> bool {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let may = ["", "0"].contains(&scope.trim()) || nix::unistd::geteuid().is_root();
    if !may {
        eprintln!("skipped: ptrace_scope forbids attaching");
    }
    may
}

fn start<'a>(sandbox: &'a Sandbox, words: &[&str]) -> Puppet<'a> {
    let mut program = Puppet::spawn(sandbox, sandbox.command(words[0]).args(&words[1..]));
    program.step(".");
    program
}

fn attach<'a>(sandbox: &'a Sandbox, program: &Puppet) -> Puppet<'a> {
    let mut recorder = Puppet::spawn(
        sandbox,
        sandbox.command(MEMREC).args(["record", "--sample", "exact", "-p", &program.pid()]),
    );
    eventually("the attach", || {
        assert!(recorder.child.try_wait().unwrap().is_none(), "{}", recorder.stderr());
        recorder.ctl("ping").status == 0
    });
    recorder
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
        let mut recorder = attach(&sandbox, &program);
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
        let mut recorder = attach(&sandbox, &program);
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
    let recorder = attach(&sandbox, &program);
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
