//! Steering: on the pipe, through `memrec ctl`, and from inside the program.

mod common;

use std::fs::{self, File};
use std::io::Write;

use common::puppet::{Puppet, eventually, read_some};
use common::{MEMREC, Sandbox};

const WAITING: [&str; 4] = ["--sample", "exact", "--delay", "-1"];

/// A word is a command, with ! where it must be refused; a letter is a step of the program.
fn play(sandbox: &Sandbox, mut puppet: Puppet, mut accepted: impl FnMut(&Puppet, &str) -> bool) {
    for word in
        "a !stop !discard start !start b stop B c enable enable d discard e !dance ping D disable disable A"
            .split(' ')
    {
        match word.len() {
            1 => puppet.step(word),
            _ => {
                assert_eq!(accepted(&puppet, word.trim_start_matches('!')), !word.starts_with('!'), "{word}")
            }
        }
    }
    assert_eq!(puppet.finish(), 0);
    let report = sandbox.stacks(&[]);
    let phases =
        ["phase_a", "phase_b", "phase_c", "phase_d", "phase_e"].map(|phase| report.allocated_and_live(phase));
    assert_eq!(phases, [(0, 0), (10000, 5000), (0, 0), (0, 0), (10000, 10000)]);
    assert_eq!(sandbox.stacks(&["--profile", "1"]).total("allocated", "bytes"), 10000.0);
}

struct Fifos<'a> {
    sandbox: &'a Sandbox,
    replies: File,
}

impl<'a> Fifos<'a> {
    fn new(sandbox: &'a Sandbox) -> Self {
        sandbox.run(&["mkfifo", "-m", "600", "ctl", "ack"]).ok();
        Self { sandbox, replies: File::options().read(true).write(true).open(sandbox.path("ack")).unwrap() }
    }

    fn write(&self, bytes: &[u8]) {
        fs::write(self.sandbox.path("ctl"), bytes).unwrap();
    }

    fn ask(&mut self, bytes: &[u8]) -> String {
        self.write(bytes);
        String::from_utf8(read_some(&mut self.replies)).unwrap()
    }
}

fn on_fifos<'a>(sandbox: &'a Sandbox) -> (Fifos<'a>, Puppet<'a>) {
    let (fifos, program) = (Fifos::new(sandbox), sandbox.compile("programs/puppet.c", &[]));
    (fifos, Puppet::record(sandbox, &[&WAITING[..], &["--control", "fifo:ctl,ack"]].concat(), &[&program]))
}

#[test]
fn commands_hold_on_a_fifo() {
    let sandbox = Sandbox::new();
    let (mut fifos, puppet) = on_fifos(&sandbox);
    play(&sandbox, puppet, |_, command| fifos.ask(format!("{command}\n").as_bytes()) == "ack\n\0");
}

#[test]
fn commands_hold_on_descriptors() {
    let sandbox = Sandbox::new();
    let (mut fifos, program) = (Fifos::new(&sandbox), sandbox.compile("programs/puppet.c", &[]));
    let script =
        format!("exec \"$0\" record {} --control fd:7,8 -- {program} 7<>ctl 8<>ack", WAITING.join(" "));
    let mut puppet = Puppet::spawn(&sandbox, sandbox.command("sh").args(["-c", &script, MEMREC]));
    puppet.step(".");
    play(&sandbox, puppet, |_, command| fifos.ask(command.as_bytes()) == "ack\n\0");
}

#[test]
fn commands_hold_through_ctl_in_a_descendant() {
    let sandbox = Sandbox::new();
    let script = format!("{}; true", sandbox.compile("programs/puppet.c", &[]));
    play(&sandbox, Puppet::record(&sandbox, &WAITING, &["sh", "-c", &script]), |puppet, command| {
        puppet.ctl(command).status == 0
    });
}

#[test]
fn untidy_commands_work_and_bad_ones_change_nothing() {
    let sandbox = Sandbox::new();
    let (mut fifos, mut puppet) = on_fifos(&sandbox);
    let long = [b"start".as_slice(), &[b' '; 3000], b"x"].concat();
    for bad in [
        b"\n".as_slice(),
        b"  \r\n",
        b"star\xff\n",
        &long,
        b"start now\n",
        b"mark\n",
        b"mark 1.5s\n",
        b"mark a,b\n",
    ] {
        let reply = fifos.ask(bad);
        assert!(reply.starts_with("error: ") && reply.matches('\n').count() == 1, "{reply:?}");
    }
    assert!(fifos.ask(b"status\n").starts_with("stopped, profile 0, 1 process,"));
    for good in [b"  START \r\n".as_slice(), b"Disable\n\0", b"enable\0", b"MARK  Warm up \r\n"] {
        assert_eq!(fifos.ask(good), "ack\n\0");
    }
    puppet.step("a");
    assert_eq!(puppet.finish(), 0);
    assert_eq!(sandbox.stacks(&["--time", "Warm up,"]).allocated_and_live("phase_a"), (10000, 10000));
}

#[test]
fn replies_that_nobody_reads_stall_nothing() {
    let sandbox = Sandbox::new();
    let (fifos, mut puppet) = on_fifos(&sandbox);
    fifos.write(&[b"dance\n".repeat(6000), b"start\n".to_vec()].concat());
    eventually("the last command", || puppet.ctl("status").ok().stdout.starts_with("sampling"));
    puppet.step("za");
    assert_eq!(puppet.finish(), 0);
    assert_eq!(sandbox.stacks(&[]).allocated_and_live("phase_a"), (10000, 10000));
}

#[test]
fn discards_from_inside_leave_no_trace_while_threads_allocate() {
    let sandbox = Sandbox::new();
    sandbox
        .memrec(&[&["record"], &WAITING[..], &[&sandbox.compile("programs/discards.c", &[])]].concat())
        .ok();
    let report = sandbox.stacks(&[]);
    assert_eq!((report.rows().len(), report.allocated_and_live("kept")), (1, (700, 400)));
    assert_eq!(report.total("peak", "bytes"), 700.0);
}

#[test]
fn steering_is_safe_beneath_the_hook_and_in_a_signal_handler() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("memrec.h"), sandbox.memrec(&["header"]).ok().stdout).unwrap();
    sandbox.compile("programs/beneath_hook.c", &["-I.", "-DLIBRARY", "-shared", "-fPIC", "-olibbeneath.so"]);
    let program =
        sandbox.compile("programs/beneath_hook.c", &["-I.", "-L.", "-lbeneath", "-Wl,-rpath,$ORIGIN"]);
    sandbox.memrec(&[&["record"], &WAITING[..], &[&program]].concat()).ok();
    let report = sandbox.stacks(&[]);
    assert_eq!(report.allocated_and_live("kept"), (200, 100));
    assert_eq!((report.total("allocated", "bytes"), report.total("peak", "bytes")), (200.0, 200.0));
}

#[test]
fn the_header_compiles_cleanly_as_c89_and_cpp_and_does_nothing_unrecorded() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("memrec.h"), sandbox.memrec(&["header"]).ok().stdout).unwrap();
    fs::write(
        sandbox.path("use.c"),
        "#include \"memrec.h\"\nint main(void) { memrec_free(0); return -memrec_stop(); }\n",
    )
    .unwrap();
    for [compiler, standard] in [["gcc", "-std=c89"], ["g++", "-std=c++17"]] {
        sandbox.run(&[compiler, standard, "-Wall", "-Wextra", "-Wpedantic", "-Werror", "use.c", "-ldl"]).ok();
        assert_eq!(sandbox.run(&["./a.out"]).status, 1);
        sandbox.record_exactly(&["./a.out"]);
    }
}

#[test]
fn growth_between_marks_can_be_read_while_the_program_runs() {
    let sandbox = Sandbox::new();
    let mut puppet = Puppet::record(&sandbox, &[], &[&sandbox.compile("programs/puppet.c", &[])]);
    puppet.step("a");
    puppet.ctl("mark before").ok();
    puppet.step("bAz");
    puppet.ctl("mark after").ok();
    puppet.step("c");
    let report = sandbox.json(&["report", "--metric", "growth", "--time", "before,after"]);
    assert_eq!(
        ["phase_a", "phase_b", "phase_c"].map(|phase| report.under(phase, "growth", "bytes")),
        [-5000.0, 10000.0, 0.0]
    );
    assert!(!report.complete());
}

#[test]
fn a_delay_starts_sampling_by_itself() {
    let sandbox = Sandbox::new();
    let puppet = Puppet::record(&sandbox, &["--delay", "50"], &[&sandbox.compile("programs/puppet.c", &[])]);
    eventually("sampling", || {
        puppet.ctl("status").ok().stdout.starts_with("sampling every allocation, profile 1")
    });
}

#[test]
fn the_program_runs_on_after_finish_and_after_a_duration() {
    let sandbox = Sandbox::new();
    let script = format!("{}; exit 7", sandbox.compile("programs/puppet.c", &[]));
    let mut puppet = Puppet::record(&sandbox, &[], &["sh", "-c", &script]);
    puppet.step("a");
    puppet.ctl("finish").ok();
    assert!(sandbox.stacks(&[]).complete());
    puppet.step("zzb");
    assert_eq!((puppet.ctl("start").status, puppet.finish()), (2, 7));
    let report = sandbox.stacks(&[]);
    assert_eq!(
        (report.allocated_and_live("phase_a"), report.allocated_and_live("phase_b")),
        ((10000, 10000), (0, 0))
    );

    let mut puppet =
        Puppet::record(&sandbox, &["--duration", "100ms", "-o", "timed"], &["sh", "-c", &script]);
    eventually("the summary", || puppet.stderr().contains("timed"));
    puppet.child.stdin.as_mut().unwrap().write_all(b"zz").unwrap();
    assert_eq!(puppet.finish(), 7);
}
