//! Whatever goes wrong, the program runs on, the recording keeps what it can, and it says what it lacks.

mod common;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use common::puppet::{Puppet, eventually};
use common::{MEMREC, Sandbox, fixture, is_root, skip_unless};
use nix::sys::signal::Signal;
use nix::sys::statvfs::{FsFlags, statvfs};

const EXACT: [&str; 2] = ["--sample", "exact"];

#[track_caller]
fn assert_incomplete(sandbox: &Sandbox, why: &str) {
    let screen = sandbox.memrec(&["report"]).ok();
    assert!(
        (screen.stdout.clone() + &screen.stderr)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
            .contains(why),
        "{screen:#?}"
    );
    assert!(!sandbox.stacks(&[]).complete());
}

#[test]
fn a_killed_program_keeps_all_that_it_published() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.memrec(&["record", &sandbox.compile("cases/sudden_deaths.c", &[])]).status, 137);
    assert_eq!(sandbox.stacks(&[]).allocated_and_live("before_kill"), (4000, 2000));
    assert_incomplete(&sandbox, "was killed");
}

#[test]
fn a_killed_recorder_leaves_the_program_running_and_the_file_readable() {
    let sandbox = Sandbox::new();
    let mut puppet = Puppet::record(&sandbox, &EXACT, &[&sandbox.compile("programs/puppet.c", &[])]);
    puppet.step("a");
    eventually("the flush", || sandbox.memrec(&["report"]).stdout.contains("phase_a"));
    assert_incomplete(&sandbox, "still being recorded");
    puppet.signal(Signal::SIGKILL);
    puppet.step("zzz");
    assert_eq!(sandbox.stacks(&[]).allocated_and_live("phase_a"), (10000, 10000));
    assert_incomplete(&sandbox, "recorder was killed");
}

#[test]
fn a_stopped_recorder_holds_up_neither_the_program_nor_its_new_children() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/puppet.c", &[]);
    let script = format!("{program}; /bin/true; printf .");
    let mut puppet = Puppet::record(&sandbox, &EXACT, &["sh", "-c", &script]);
    puppet.signal(Signal::SIGSTOP);
    puppet.step("azzb");
    puppet.child.stdin = None;
    assert_eq!(common::puppet::read_some(puppet.child.stdout.as_mut().unwrap()), b".");
    puppet.signal(Signal::SIGCONT);
    assert_eq!(puppet.wait(), 0);
    assert_eq!(sandbox.stacks(&[]).allocated_and_live("phase_a"), (10000, 10000));
    assert_incomplete(&sandbox, "stood still");
}

#[test]
fn a_full_disk_or_a_size_limit_fails_the_recorder_and_not_the_program() {
    let sandbox = Sandbox::new();
    let churn = fixture("../benches/workloads/churn.c");
    sandbox.run(&["gcc", "-O2", "-pthread", churn.to_str().unwrap(), "-o", "churn"]).ok();
    // The library and the cache are in place before there is a limit.
    let bare = sandbox.record_exactly(&["./churn", "1", "0.2"]).stdout;
    for (setup, output, cause) in
        [("", "/dev/full", "No space"), ("ulimit -f 600;", "memrec.data", "too large")]
    {
        let done = sandbox.run(&[
            "sh",
            "-c",
            &format!("{setup} \"$0\" record --sample exact -o {output} ./churn 1 0.2"),
            MEMREC,
        ]);
        assert!(done.status == 125 && done.stdout == bare && done.stderr.contains(cause), "{done:?}");
    }
    assert_incomplete(&sandbox, "too large");
    assert!(sandbox.stacks(&[]).total("allocated", "blocks") > 0.0);
}

#[test]
fn a_program_that_cannot_be_entered_is_named_with_the_reason() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/mix.c", &["-static"]);
    for command in [
        &[program.as_str()][..],
        &["sh", "-c", "./mix; true"],
        &["sh", "-c", "exec ./mix"],
        &["env", "-i", "./mix"],
    ] {
        assert!(sandbox.record_exactly(command).stderr.contains("statically"));
        assert_incomplete(&sandbox, "mix was not recorded: it is statically linked");
    }
    // This one needs no 32-bit libc, only the loader that would complain of the library.
    fs::write(sandbox.path("narrow.s"), ".globl _start\n_start: mov $1, %eax; xor %ebx, %ebx; int $0x80\n")
        .unwrap();
    sandbox.run(&["gcc", "-m32", "-nostdlib", "-pie", "narrow.s", "-o", "narrow"]).ok();
    if sandbox.run(&["sh", "-c", "./narrow"]).status == 0 {
        for command in [&["./narrow"][..], &["sh", "-c", "./narrow; true"]] {
            assert_eq!(sandbox.memrec(&[&["record", "--quiet"], command].concat()).ok().stderr, "");
            assert_incomplete(&sandbox, "32-bit");
        }
    }
    let is_nosuid = statvfs(&sandbox.path("")).unwrap().flags().contains(FsFlags::ST_NOSUID);
    let may_gain_privileges = !nix::sys::prctl::get_no_new_privs().unwrap();
    if is_root() && skip_unless(!is_nosuid && may_gain_privileges, "setuid has no effect here") {
        sandbox.compile("programs/mix.c", &[]);
        std::os::unix::fs::chown(sandbox.path("mix"), Some(65534), None).unwrap();
        fs::set_permissions(sandbox.path("mix"), fs::Permissions::from_mode(0o4755)).unwrap();
        assert_eq!(sandbox.memrec(&["record", "--quiet", "./mix"]).ok().stderr, "");
        assert_incomplete(&sandbox, "setuid");
    }
}

#[test]
fn a_child_that_goes_unrecorded_and_a_scribbled_ring_are_said() {
    let sandbox = Sandbox::new();
    for (case, why) in
        [("cases/no_descriptors_left.c", "no descriptor left"), ("cases/scribbler.c", "overwrote")]
    {
        sandbox.record_exactly(&[&sandbox.compile(case, &[])]);
        assert_incomplete(&sandbox, why);
    }
}

#[test]
fn an_immediate_exit_ends_the_other_threads_without_waiting_for_the_recorder() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/exit_among_threads.c", &[]);
    assert_eq!(sandbox.memrec(&["record", "--leak-check", &program]).status, 7);
}
