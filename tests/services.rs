//! memrec where services run: on a tree of processes, around and inside a container, and under a supervisor.

mod common;

use std::fs;
use std::process::Command;

use common::puppet::{Puppet, children, eventually};
use common::{MEMREC, Sandbox, fixture, is_root, may_attach};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

fn running<'a>(sandbox: &'a Sandbox, command: &mut Command) -> Puppet<'a> {
    let mut puppet = Puppet::spawn(sandbox, command);
    puppet.step(".");
    puppet
}

/// `programs/container.sh` with these programs in it.
fn container(sandbox: &Sandbox, programs: &[&str]) -> Command {
    let mut command = sandbox.command("sh");
    command.arg(fixture("programs/container.sh")).args(programs).arg("--");
    command
}

/// Records every allocation while the server takes some steps. `words` end in the memrec that attaches.
fn record_steps(
    sandbox: &Sandbox,
    words: &[&str],
    options: &[&str],
    server: &mut Puppet,
    steps: &str,
) -> String {
    let mut command = sandbox.command(words[0]);
    let mut recorder =
        Puppet::spawn(sandbox, command.args(&words[1..]).args(["record", "--leak-check"]).args(options));
    eventually("the attach", || {
        assert!(recorder.child.try_wait().unwrap().is_none(), "{}", recorder.stderr());
        recorder.ctl("ping").status == 0
    });
    server.step(steps);
    recorder.ctl("finish").ok();
    assert_eq!(recorder.wait(), 0);
    recorder.stderr()
}

/// What the workers, the forked child and the new program have allocated.
fn allocated(sandbox: &Sandbox) -> [u64; 3] {
    let report = sandbox.stacks(&[]);
    ["in_worker", "in_fork", "after_exec"].map(|function| report.allocated_and_live(function).0)
}

fn lost(sandbox: &Sandbox) -> u64 {
    sandbox.json(&["leaks"]).0["states"]["lost"]["bytes"].as_u64().unwrap()
}

#[test]
fn an_attach_takes_a_list_or_a_tree_and_counts_what_it_leaves_out() {
    if !may_attach() {
        return;
    }
    let sandbox = Sandbox::new();
    let mut server = running(&sandbox, &mut sandbox.command(sandbox.compile("programs/family.c", &[])));
    let pid = server.pid();
    let list = format!("{pid},{}", children(&pid)[1]);
    let summary = record_steps(&sandbox, &[MEMREC], &["-p", &list], &mut server, "wfx");
    assert!(summary.contains("1 descendant was left out; add --tree"), "{summary}");
    assert_eq!(allocated(&sandbox), [1000, 0, 0]);

    record_steps(&sandbox, &[MEMREC], &["--tree", "-p", &pid], &mut server, "wfx");
    assert_eq!(allocated(&sandbox), [2000, 2000, 4000]);
    assert!(sandbox.stacks(&[]).complete());
    assert_eq!(lost(&sandbox), 2 * 2000 + 2000 + 4000);
    assert_eq!(server.finish(), 3);
}

#[test]
fn a_locked_container_is_entered_from_outside_and_named_by_its_own_files() {
    if !is_root() {
        return;
    }
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/family.c", &[]);
    let mut server = running(&sandbox, container(&sandbox, &[&program]).arg("/bin/family"));
    let pid = children(&server.pid()).remove(0);
    // This machine now has another build at the path that the kernel gives for the container's.
    sandbox.compile("programs/family.c", &["-O0", "-Din_worker=wrong_name"]);
    fs::create_dir(sandbox.path("root/bin")).unwrap();
    fs::rename(sandbox.path(&program), sandbox.path("root/bin/family")).unwrap();
    let descriptors = || fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
    let before = descriptors();

    // As in a sidecar: no CAP_SYS_ADMIN. Without the container's network, that is refused with the way forward.
    let sidecar = ["setpriv", "--bounding-set", "-sys_admin,-checkpoint_restore", MEMREC];
    let refused = sandbox.run(&[&sidecar[..], &["record", "-p", &pid]].concat());
    assert!(refused.status == 125 && refused.stderr.contains("network namespace"), "{refused:#?}");
    sandbox.run(&[&sidecar[..], &["scan", "--tree", "-p", &pid]].concat()).ok();

    // With the network, it can be entered. The agent's file is then out of memrec's reach.
    let network = format!("--net=/proc/{pid}/ns/net");
    let brief = ["record", "--leak-check", "--duration", "100ms", "-p", &pid];
    sandbox.run(&[&["nsenter", &network][..], &sidecar, &brief].concat()).ok();

    record_steps(&sandbox, &[MEMREC], &["--tree", "-p", &pid], &mut server, "wfx");
    assert_eq!(descriptors(), before);
    assert_eq!(server.finish(), 3);
    assert_eq!(allocated(&sandbox), [2000, 2000, 0]);
    // The new program has no file to load the agent from, and nothing complains on its stderr.
    assert!(!sandbox.stacks(&[]).complete());
    assert!(!server.stderr().contains("LD_PRELOAD"), "{}", server.stderr());
}

#[test]
fn memrec_is_a_locked_containers_entry_point_and_its_file_is_whole_when_that_is_torn_down() {
    if !is_root() {
        return;
    }
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/family.c", &[]);
    for options in [&[][..], &["--daemonize"]] {
        let mut command = container(&sandbox, &[&program, MEMREC]);
        command.args(["/bin/memrec", "record"]).args(options).args(["--", "/bin/family"]);
        let mut server = running(&sandbox, &mut command);
        server.step("wfxp");
        assert_eq!(server.finish(), 3);
        assert_eq!(fs::read_to_string(sandbox.path("pid")).unwrap() == "1", !options.is_empty());
        let report = sandbox.stacks(&["--symfs", "."]);
        assert!(report.complete(), "{options:?}: {report:#?}");
        assert_eq!(report.allocated_and_live("after_exec").0, 4000);
        assert_eq!(lost(&sandbox), 8000, "{options:?}");
    }
}

#[test]
fn a_daemonized_command_keeps_its_pid_and_status_and_a_supervisors_signal_does_not_end_the_recording() {
    let sandbox = Sandbox::new();
    let mut server =
        Puppet::record(&sandbox, &["--daemonize"], &[&sandbox.compile("programs/family.c", &[])]);
    server.step("pw");
    assert_eq!(fs::read_to_string(sandbox.path("pid")).unwrap(), server.pid());
    server.ctl("ping").ok();
    let sockets = fs::read_to_string("/proc/net/unix").unwrap();
    let named = regex::Regex::new(&format!(r"@memrec-ctl-(\d+)-{}-", server.pid())).unwrap();
    kill(Pid::from_raw(named.captures(&sockets).unwrap()[1].parse().unwrap()), Signal::SIGTERM).unwrap();
    server.ctl("ping").ok();
    server.step("fx");
    assert_eq!(server.finish(), 3);
    assert_eq!(allocated(&sandbox), [2000, 2000, 4000]);
    assert!(sandbox.stacks(&[]).complete());

    let missing = sandbox.memrec(&["record", "--daemonize", "--", "./missing"]);
    assert!(missing.status == 127 && missing.stderr.lines().count() == 1, "{missing:#?}");
    let unwritable = sandbox.memrec(&["record", "--daemonize", "-o", "none/data", "--", "touch", "ran"]);
    assert!(unwritable.status == 125 && unwritable.stderr.lines().count() == 1, "{unwritable:#?}");
    assert!(!sandbox.path("ran").exists() && !sandbox.path("memrec.data.old").exists());
}
