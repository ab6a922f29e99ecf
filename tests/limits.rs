//! The recorder under a container's limits, and beside other recorders.

mod common;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::process::{Command, Stdio};

use common::puppet::{Puppet, eventually, read_some};
use common::{Done, MEMREC, Sandbox};
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;

/// `memrec record ARGUMENTS` after `ulimit LIMIT`.
fn limited(sandbox: &Sandbox, limit: &str, arguments: &[&str]) -> Command {
    let mut command = sandbox.command("bash");
    command.args(["-c", &format!("ulimit {limit}; exec \"$@\""), "-", MEMREC, "record"]).args(arguments);
    command
}

/// The text with its lines unwrapped.
fn flowing(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_failed_with(done: &Done, cause: &str, step: &str) {
    assert!(done.status == 125 && done.stderr.contains(cause) && done.stderr.contains(step), "{done:#?}");
}

/// A pipe that is full, and its reading end, which has to stay open.
fn full_pipe(sandbox: &Sandbox) -> File {
    nix::unistd::mkfifo(&sandbox.path("pipe"), Mode::S_IRWXU).unwrap();
    let mut options = File::options();
    let mut pipe = options
        .read(true)
        .write(true)
        .custom_flags(nix::libc::O_NONBLOCK)
        .open(sandbox.path("pipe"))
        .unwrap();
    while pipe.write(&[0; 4096]).is_ok() {}
    pipe
}

#[test]
fn a_program_that_uses_up_the_processes_is_recorded_and_can_be_steered() {
    // Only root can take a user that has no other processes, and the limit does not bind root itself.
    if !common::is_root() {
        return;
    }
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/crowd.c", &[]);
    fs::copy(MEMREC, sandbox.path("memrec")).unwrap();
    fs::set_permissions(sandbox.path(""), fs::Permissions::from_mode(0o777)).unwrap();
    let as_stranger = |limit: u32| {
        let mut command = sandbox.command("setpriv");
        let user = 100_000 + std::process::id();
        command.args([
            &format!("--reuid={user}"),
            &format!("--regid={user}"),
            "--clear-groups",
            "bash",
            "-c",
        ]);
        command.arg(format!("ulimit -u {limit}; exec ./memrec record {program} 100"));
        command
    };
    assert_failed_with(&Done::of(&mut as_stranger(2)), "cannot start a thread", "ulimit -u");
    assert!(!sandbox.path("memrec.data").exists());

    let mut puppet = Puppet::spawn(&sandbox, &mut as_stranger(20));
    let children = String::from_utf8(read_some(puppet.child.stdout.as_mut().unwrap())).unwrap();
    puppet.ctl("mark crowded").ok();
    assert_eq!(puppet.finish(), 0, "{}", puppet.stderr());
    assert!(flowing(&puppet.stderr()).contains("ulimit -u"), "the exit scan's cause: {}", puppet.stderr());
    let stacks = sandbox.stacks(&[]);
    assert_eq!(stacks.allocated_and_live("before_forking").0, 7777);
    assert_eq!(stacks.under("in_child", "allocated", "blocks"), children.parse::<f64>().unwrap());
}

#[test]
fn a_recorder_that_runs_out_of_address_space_keeps_what_it_has_and_says_so() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/hoard.c", &[]);
    let done = Done::of(&mut limited(&sandbox, "-v 180000", &["--sample", "exact", &program]));
    assert_failed_with(&done, "Cannot allocate memory", "ulimit -v");
    assert_eq!(done.stdout, "done\n");
    let stacks = sandbox.stacks(&[]);
    assert!(stacks.total("allocated", "blocks") > 100_000.0 && !stacks.complete());
}

#[test]
fn children_whose_rings_do_not_fit_are_named_and_the_rest_is_kept() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/crowd.c", &[]);
    let done = Done::of(&mut limited(&sandbox, "-v 120000", &[&program, "200"])).ok();
    assert!(flowing(&done.stderr).contains("raise ulimit -v"), "{done:#?}");
    assert_eq!(sandbox.stacks(&[]).allocated_and_live("before_forking").0, 7777);
}

#[test]
fn more_processes_than_descriptors_are_all_recorded_to_their_ends() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/crowd.c", &[]);
    let done = Done::of(&mut limited(&sandbox, "-n 50", &[&program, "60"])).ok();
    let stacks = sandbox.stacks(&[]);
    assert!(stacks.complete(), "{done:#?}");
    assert_eq!(stacks.under("in_child", "allocated", "blocks"), 60.0);
    assert!(done.stderr.contains("at exit"), "{done:#?}");
}

#[test]
fn more_libraries_than_descriptors_are_all_named_and_kept() {
    let sandbox = Sandbox::new();
    sandbox.compile("programs/plugins.c", &["-DPLUGIN", "-shared", "-fPIC", "-Wl,--build-id=none"]);
    let plugin = fs::read(sandbox.path("plugins")).unwrap();
    let names = || (0..80u8).map(|number| (number, sandbox.path(&format!("{number}.so"))));
    names().for_each(|(number, path)| fs::write(path, [&plugin[..], &[number]].concat()).unwrap());
    let (host, child) =
        (sandbox.compile("programs/plugins.c", &[]), sandbox.compile("programs/crowd.c", &[]));
    Done::of(&mut limited(&sandbox, "-n 50", &[&host, &format!("{child} 0")])).ok();
    names().for_each(|(_, path)| fs::remove_file(path).unwrap());
    let stacks = sandbox.stacks(&[]);
    assert_eq!(stacks.allocated_and_live("work").0, 8000);
    assert_eq!(stacks.allocated_and_live("before_forking").0, 7777);
}

#[test]
fn what_cannot_be_set_up_is_refused_with_its_own_cause_before_the_command_runs() {
    let sandbox = Sandbox::new();
    for descriptors in 6..18 {
        let done = Done::of(&mut limited(&sandbox, &format!("-n {descriptors}"), &["touch", "ran"]));
        assert_failed_with(&done, "Too many open files", "ulimit -n");
    }
    assert_failed_with(
        &Done::of(&mut limited(&sandbox, "-f 0", &["touch", "ran"])),
        "too large",
        "ulimit -f",
    );
    nix::unistd::mkfifo(&sandbox.path("unread"), Mode::S_IRWXU).unwrap();
    for (output, cause, step) in [
        ("unread", "No such device", "start its reader"),
        ("absent/data", "No such file", "create its folder"),
    ] {
        assert_failed_with(&sandbox.memrec(&["record", "-o", output, "touch", "ran"]), cause, step);
    }
    assert!(!sandbox.path("ran").exists());
    // Only the hard limit binds the recorder, and the program keeps the soft one.
    assert_eq!(Done::of(&mut limited(&sandbox, "-Sn 12", &["bash", "-c", "ulimit -n"])).ok().stdout, "12\n");
}

#[test]
fn sigterm_ends_a_recorder_whose_output_is_a_blocked_pipe() {
    let sandbox = Sandbox::new();
    let (program, _pipe) = (sandbox.compile("programs/puppet.c", &[]), full_pipe(&sandbox));
    let mut puppet = Puppet::record(&sandbox, &["-o", "pipe"], &[&program]);
    puppet.step("a");
    puppet.signal(Signal::SIGTERM);
    assert_eq!(puppet.wait(), 125);
    assert!(puppet.stderr().contains("keep its reader reading"), "{}", puppet.stderr());
}

#[test]
fn sigterm_ends_a_recorder_whose_stderr_is_a_blocked_pipe() {
    let sandbox = Sandbox::new();
    let (program, _pipe) = (sandbox.compile("programs/puppet.c", &[]), full_pipe(&sandbox));
    let mut command = sandbox.command("sh");
    let mut puppet =
        Puppet::spawn(&sandbox, command.args(["-c", "exec \"$0\" record $1 2>pipe", MEMREC, &program]));
    puppet.step("a");
    puppet.signal(Signal::SIGTERM);
    assert_eq!(puppet.wait(), 128 + Signal::SIGTERM as i32);
    assert_eq!(sandbox.stacks(&[]).allocated_and_live("phase_a").0, 10000);
}

#[test]
fn a_recording_whose_name_is_taken_goes_on_under_another() {
    let sandbox = Sandbox::new();
    let (program, other) =
        (sandbox.compile("programs/puppet.c", &[]), sandbox.compile("programs/crowd.c", &[]));
    let mut first = Puppet::record(&sandbox, &[], &[&program]);
    first.step("a");
    for _ in 0..3 {
        sandbox.record_exactly(&[&other, "0"]);
    }
    first.ctl("rotate").ok();
    first.step("b");
    assert_eq!(first.finish(), 0);
    let summary = flowing(&first.stderr());
    assert!(summary.contains("19.5 KiB") && summary.contains("-i memrec.data.old.1"), "{summary}");
    assert_eq!(sandbox.stacks(&["-i", "memrec.data.old.1"]).allocated_and_live("phase_b").1, 10000);
    for latest in ["memrec.data", "memrec.data.old"] {
        assert_eq!(sandbox.stacks(&["-i", latest]).allocated_and_live("before_forking").0, 7777);
    }
}

#[test]
fn recorders_that_start_together_each_keep_and_sum_up_their_own_file() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/crowd.c", &[]);
    let start = |children: usize| {
        let mut command = sandbox.command(MEMREC);
        command.args(["record", &program, &children.to_string()]);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let recorders: Vec<_> = (1..=6).map(start).collect();
    let files = || {
        let names = fs::read_dir(sandbox.path("")).unwrap().map(|entry| entry.unwrap().file_name());
        names.filter(|name| name.to_string_lossy().starts_with("memrec.data")).count()
    };
    eventually("six files", || files() == 6);
    for (children, recorder) in (1..).zip(recorders) {
        let summary = flowing(&String::from_utf8(recorder.wait_with_output().unwrap().stderr).unwrap());
        assert!(summary.contains(&format!("({} processes", children + 1)), "{summary}");
    }
    assert_eq!(files(), 6);
}

#[test]
fn a_recording_that_its_program_deletes_is_said_to_be_gone() {
    let script = "until rm memrec.data; do sleep 0.01; done";
    assert!(Sandbox::new().record_exactly(&["sh", "-c", script]).stderr.contains("memrec.data was deleted"));
}

#[test]
fn an_unrecorded_program_is_named_although_another_namespace_has_its_pid() {
    let sandbox = Sandbox::new();
    let can_unshare = sandbox.run(&["unshare", "-Urpf", "true"]).status == 0;
    if !common::skip_unless(can_unshare, "no pid namespace can be made") {
        return;
    }
    sandbox.compile("programs/mix.c", &["-static"]);
    for script in [
        "unshare -Urpf ./mix; unshare -Urpf true",
        "unshare -Urpf sh -c '/bin/true; :'; unshare -Urpf sh -c './mix; :'",
    ] {
        let done = sandbox.record_exactly(&["sh", "-c", script]);
        assert!(flowing(&done.stderr).contains("mix was not recorded: it is statically linked"), "{done:#?}");
    }
    // This program never registers, since it lacks a library, but nothing in its file rules the agent out.
    let make_broken = "sed s/libc.so.6/libx.so.6/g /bin/true > broken && chmod +x broken";
    sandbox.run(&["sh", "-c", make_broken]).ok();
    for script in [
        "unshare -Urpf ./broken; unshare -Urpf true",
        "unshare -Urpf sh -c './broken; :'; unshare -Urpf sh -c '/bin/true; :'",
        "unshare -Urpf sh -c '/bin/true; :'; unshare -Urpf sh -c './broken; :'",
    ] {
        let done = sandbox.record_exactly(&["sh", "-c", script]);
        assert!(flowing(&done.stderr).contains("broken was not recorded"), "{done:#?}");
    }
    // Without -f, the shell stays outside the new namespace, and its child is the first process there.
    for script in
        ["for _ in 1 2; do unshare -Urpf sh -c '/bin/true; :'; done", "unshare -Urp sh -c '/bin/true; :'"]
    {
        let done = sandbox.record_exactly(&["sh", "-c", script]);
        assert!(!flowing(&done.stderr).contains("was not recorded"), "{done:#?}");
    }
}

#[test]
fn under_a_foreign_proc_the_right_process_is_scanned_or_none() {
    let sandbox = Sandbox::new();
    let unshare = ["unshare", "--user", "--map-root-user", "--pid", "--fork"];
    let can_mount = sandbox.run(&[&unshare[..], &["--mount-proc", "true"]].concat()).status == 0;
    if !common::skip_unless(can_mount, "no pid namespace can be made") {
        return;
    }
    let program = sandbox.compile("programs/leaky.c", &[]);
    let lost = || sandbox.json(&["leaks"]).0["states"]["lost"].clone();
    sandbox.record_exactly(&[&program]);
    let truth = lost();
    assert!(truth["bytes"].as_f64().unwrap() > 0.0);
    let script = format!("grep NSpid /proc/self/status; {program}");
    let done = sandbox.run(&[&unshare[..], &[MEMREC, "record", "sh", "-c", &script]].concat()).ok();
    assert!(done.stdout.lines().next().unwrap().split('\t').count() > 2, "the program keeps its /proc");
    assert_eq!(sandbox.json(&["leaks", "--comm", "leaky"]).0["states"]["lost"], truth);

    let powerless = ["setpriv", "--bounding-set=-sys_admin", MEMREC, "record", "touch", "ran"];
    assert_failed_with(
        &sandbox.run(&[&unshare[..], &powerless].concat()),
        "another pid namespace",
        "--mount-proc",
    );
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn a_cache_in_memory_keeps_only_a_binary_that_is_deleted() {
    let sandbox = Sandbox::new();
    let home = tempfile::tempdir_in("/dev/shm").unwrap();
    let memrec = |arguments: &[&str]| {
        let mut command = sandbox.command(MEMREC);
        command.env_remove("XDG_CACHE_HOME").env("HOME", home.path()).args(arguments);
        Done::of(&mut command).ok().stdout
    };
    let kept_count = || std::fs::read_dir(home.path().join(".cache/memrec/binaries")).unwrap().count();
    memrec(&["record", &sandbox.compile("programs/relay.c", &[])]);
    assert_eq!(kept_count(), 0);
    memrec(&["record", &sandbox.compile("cases/vanishing_binary.c", &[])]);
    assert_eq!(kept_count(), 1);
    assert!(memrec(&["report"]).contains("before_deletion"));
}
