//! `memrec record` as a command: statuses, files, signals, surroundings and trees of processes.

mod common;

use std::fs;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, lchown, symlink};
use std::os::unix::process::CommandExt;

use common::puppet::{Puppet, children, eventually};
use common::terminal::Terminal;
use common::{Done, MEMREC, Sandbox, fixture, installed, library_installed};
use nix::sys::signal::Signal;

const NOBODY: u32 = 65534;

#[test]
fn the_status_is_the_commands_own() {
    let sandbox = Sandbox::new();
    for (script, status) in [("exit 3", 3), ("kill -TERM $$", 143), ("kill -40 $$", 168)] {
        assert_eq!(sandbox.memrec(&["record", "sh", "-c", script]).status, status);
    }
}

#[test]
fn a_failed_record_names_the_cause_and_displaces_nothing() {
    let sandbox = Sandbox::new();
    sandbox.record_exactly(&["true"]);
    fs::write(sandbox.path("notes"), "no program").unwrap();
    let listing = || (sandbox.run(&["ls", "-A"]).stdout, fs::read(sandbox.path("memrec.data")).unwrap());
    let before = listing();
    for (arguments, status, cause) in [
        ("./absent", 127, "./absent"),
        ("notes", 127, "write ./notes"),
        ("./notes", 126, "./notes"),
        ("--sample 12q true", 125, "512k"),
        ("--sample 0 true", 125, "exact"),
        ("--delay soon true", 125, "milliseconds"),
        ("--switch-output 5 true", 125, "5M"),
        ("--control pipe:a true", 125, "fifo:CTL"),
        ("--control fifo:absent true", 125, "mkfifo"),
        ("--control fifo:notes true", 125, "not a FIFO"),
        ("--control fd:99 true", 125, "descriptor 99"),
        ("-o absent/out true", 125, "absent/out"),
        ("-o . true", 125, "not a file"),
        ("-o %q{MEMREC_UNSET} true", 125, "MEMREC_UNSET"),
        ("-p 2147483647", 125, "no process"),
    ] {
        let done = sandbox.memrec(&["record"].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>());
        assert!(
            done.status == status && done.stderr.contains(cause) && done.stderr.lines().count() == 1,
            "{arguments}: {done:?}"
        );
        assert!(listing() == before, "{arguments}");
    }
}

#[test]
fn the_file_is_private_named_by_its_template_and_keeps_the_one_before() {
    let sandbox = Sandbox::new();
    sandbox.record_exactly(&["true"]);
    let first = fs::read(sandbox.path("memrec.data")).unwrap();
    sandbox.record_exactly(&["true"]);
    assert_eq!(fs::read(sandbox.path("memrec.data.old")).unwrap(), first);
    assert_eq!(fs::metadata(sandbox.path("memrec.data")).unwrap().permissions().mode() & 0o777, 0o600);

    let done = Done::of(sandbox.command(MEMREC).env("RANK", "3").args([
        "record",
        "-o",
        "%q{RANK}%%.%p",
        "sh",
        "-c",
        "echo $$",
    ]))
    .ok();
    assert!(sandbox.path(&format!("3%.{}", done.stdout.trim())).exists());
}

#[test]
fn a_device_is_written_to_and_never_renamed() {
    let sandbox = Sandbox::new();
    symlink("/dev/null", sandbox.path("link")).unwrap();
    assert!(sandbox.memrec(&["record", "-o", "link", "true"]).ok().stderr.contains("true exited 0"));
    assert!(
        fs::metadata(sandbox.path("link")).unwrap().file_type().is_char_device()
            && !sandbox.path("link.old").exists()
    );
}

#[test]
fn the_program_inherits_signals_descriptors_and_limits_unchanged() {
    let sandbox = Sandbox::new();
    let inspect = "sh -c 'grep ^Sig[BI] /proc/self/status; ls /proc/self/fd; ulimit -n' <&-";
    for setup in ["", "trap '' PIPE INT USR2; ulimit -Sn 100;"] {
        let run = |prefix: &str| {
            sandbox.run(&["sh", "-c", &format!("{setup} {prefix} {inspect}"), MEMREC]).ok().stdout
        };
        assert_eq!(run("\"$0\" record"), run(""));
    }
}

#[test]
fn sigterm_is_passed_on_and_the_file_is_finished() {
    let sandbox = Sandbox::new();
    let mut puppet = Puppet::record(&sandbox, &[], &[&sandbox.compile("programs/puppet.c", &[])]);
    puppet.step("a");
    puppet.signal(Signal::SIGTERM);
    assert_eq!(puppet.wait(), 143);
    let report = sandbox.stacks(&[]);
    assert_eq!((report.complete(), report.allocated_and_live("phase_a")), (true, (10000, 10000)));
}

#[test]
fn in_a_terminal_ctrl_z_pauses_and_ctrl_c_ends_the_program_with_a_whole_recording() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/puppet.c", &[]);
    // A background job ignores SIGINT, and a shell cannot undo that for its commands.
    let mut shell = sandbox.command("env");
    shell.args(["--default-signal", "setsid", "--ctty", "--wait", "sh", "-i"]);
    shell.env("M", MEMREC).env("PS1", "ready>").env_remove("ENV");
    let mut terminal = Terminal::new();
    let mut shell = terminal.spawn(&mut shell);
    terminal.converse("", "ready>");
    terminal.converse(&format!("\"$M\" record {program}\na\n"), "a\r\na\r\n");
    let recorder = terminal.foreground_job().to_string();
    let program_status = format!("/proc/{}/status", children(&recorder)[0]);
    terminal.converse("\x1a", "ready>");
    // The prompt shows only that memrec has stopped. Until the program has too, it may read what is typed.
    eventually("the program's stop", || fs::read_to_string(&program_status).unwrap().contains("State:\tT"));
    terminal.converse("fg\n", &program);
    terminal.converse("b\n", "b\r\nb\r\n");
    terminal.converse("c\n", "c\r\nc\r\n");
    terminal.converse("\x03", "ready>");
    terminal.converse("exit $?\n", "exit");
    assert_eq!(shell.wait().unwrap().code(), Some(130));
    let report = sandbox.stacks(&[]);
    assert_eq!((report.complete(), report.total("allocated", "bytes")), (true, 30000.0));
}

#[test]
fn a_slow_scan_draws_nothing_on_the_terminal_of_a_running_program() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/slow_to_hold.c", &[]);
    sandbox.compile("programs/slow_to_hold.c", &["-static", "-ounrecorded"]);
    for arguments in [["--scan", "100ms", &program], ["./unrecorded", "run", &program]] {
        let mut terminal = Terminal::new();
        let mut recorder = terminal.spawn(sandbox.command(MEMREC).arg("record").args(arguments));
        let screen = terminal.converse("", "ended");
        assert!(recorder.wait().unwrap().success());
        assert!(screen.starts_with("begun ended"), "{arguments:?}: {screen:?}");
    }
}

#[test]
fn a_slow_scan_at_the_exit_of_the_command_shows_its_progress() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/slow_to_hold.c", &[]);
    let mut terminal = Terminal::new();
    let mut recorder = terminal.spawn(sandbox.command(MEMREC).args(["record", &program, "exit", "60"]));
    terminal.converse("", "memrec: scanning slow_to_hold");
    terminal.converse("\n", "exited 0 after");
    assert!(recorder.wait().unwrap().success());
}

#[test]
fn an_existing_preload_is_kept_and_an_odd_path_is_no_obstacle() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("a b:c")).unwrap();
    fs::rename(sandbox.path(&sandbox.compile("programs/mix.c", &[])), sandbox.path("a b:c/m x")).unwrap();
    let mut command = sandbox.command(MEMREC);
    command
        .env("LD_PRELOAD", "libutil.so.1")
        .env("TMPDIR", sandbox.path("a b:c"))
        .env("HOME", sandbox.path("a b:c"));
    Done::of(command.args([
        "record",
        "--sample",
        "exact",
        "sh",
        "-c",
        "grep -q libutil /proc/self/maps && 'a b:c/m x'",
    ]))
    .ok();
    assert_eq!(sandbox.stacks(&[]).allocated_and_live("retained"), (8_000_000, 8_000_000));
}

#[test]
fn an_address_sanitizer_build_is_recorded_and_finds_what_it_would_have() {
    let sandbox = Sandbox::new();
    if library_installed("libasan.so") {
        let program = sandbox.compile("programs/puppet.c", &["-fsanitize=address"]);
        sandbox.record_exactly(&[
            "sh",
            "-c",
            &format!("printf a | {program} && printf a | env -i {program}"),
        ]);
        assert_eq!(sandbox.stacks(&[]).allocated_and_live("phase_a"), (20000, 20000));
        let program = sandbox.compile("programs/sanitized.cpp", &["-fsanitize=address"]);
        assert!(sandbox.memrec(&["record", &program, "wrongly"]).stderr.contains("alloc-dealloc-mismatch"));
        sandbox.record_exactly(&[&program]);
        assert_eq!(sandbox.stacks(&[]).allocated_and_live("known_leak"), (120, 120));
    }
}

#[test]
fn memrec_under_memrec_keeps_the_two_recordings_apart() {
    let sandbox = Sandbox::new();
    sandbox.record_exactly(&[
        MEMREC,
        "record",
        "--sample",
        "exact",
        "-o",
        "inner",
        &sandbox.compile("programs/mix.c", &[]),
    ]);
    let (outer, inner) = (sandbox.stacks(&[]), sandbox.stacks(&["-i", "inner"]));
    assert_eq!(
        (outer.allocated_and_live("retained").0, inner.allocated_and_live("retained").0),
        (0, 8_000_000)
    );
    assert!(outer.complete() && inner.complete() && outer.total("allocated", "bytes") > 0.0);
}

#[test]
fn other_users_can_record_without_a_home_and_cannot_interfere() {
    if !common::is_root() {
        return;
    }
    let sandbox = Sandbox::new();
    fs::set_permissions(sandbox.path(""), fs::Permissions::from_mode(0o1777)).unwrap();
    sandbox.run(&["cp", MEMREC, "memrec"]).ok();
    let as_nobody = |words: &[&str]| {
        Done::of(sandbox.command(words[0]).args(&words[1..]).env_clear().uid(NOBODY).gid(NOBODY))
    };
    as_nobody(&["./memrec", "record", "-o", "theirs", &sandbox.compile("programs/leaky.c", &[])]).ok();
    assert!(as_nobody(&["./memrec", "leaks", "-i", "theirs"]).ok().stdout.contains("lose_plain"));

    let program = sandbox.compile("programs/puppet.c", &[]);
    let mut puppet = Puppet::record(
        &sandbox,
        &[],
        &["sh", "-c", &format!("echo $MEMREC_SOCKET $LD_PRELOAD > known; {program}")],
    );
    assert!(
        as_nobody(&["./memrec", "ctl", "stop", "-p", &puppet.pid()])
            .stderr
            .contains("only the recording's owner")
    );
    assert_eq!(as_nobody(&["./memrec", "report"]).status, 2);
    let known = fs::read_to_string(sandbox.path("known")).unwrap();
    let (socket, library) = known.trim().split_once(' ').unwrap();
    assert_ne!(as_nobody(&["/bin/sh", "-c", "test -w \"$0\" || test -w \"${0%/*}\"", library]).status, 0);
    as_nobody(&[
        "/usr/bin/env",
        &format!("MEMREC_SOCKET={socket}"),
        &format!("LD_PRELOAD={library}"),
        "./leaky",
    ])
    .ok();
    assert_eq!((puppet.finish(), sandbox.stacks(&[]).allocated_and_live("lose_plain")), (0, (0, 0)));

    symlink("known", sandbox.path("planted")).unwrap();
    lchown(sandbox.path("planted"), Some(NOBODY), None).unwrap();
    assert_eq!(sandbox.memrec(&["record", "-o", "planted", "true"]).status, 125);
    assert_eq!(fs::read_to_string(sandbox.path("known")).unwrap(), known);
}

#[test]
fn each_of_two_thousand_workers_is_recorded_with_its_own_peak() {
    let sandbox = Sandbox::new();
    sandbox.record_exactly(&[&sandbox.compile("programs/prefork.c", &[]), "2000"]);
    let report = sandbox.json(&["report", "--by", "process"]);
    let peaks: Vec<_> =
        report.rows().iter().map(|row| row["peak"]["bytes"].as_f64().unwrap() as u64).collect();
    assert_eq!((peaks.len(), &peaks[..5]), (2001, &[3 << 20, 3 << 20, 2 << 20, 1 << 20, 100][..]));
    assert_eq!((report.complete(), report.total("peak", "bytes")), (true, f64::from(3 << 20)));
}

#[test]
fn a_parallel_build_gives_one_recording_with_each_command_line() {
    let sandbox = Sandbox::new();
    if installed("make") {
        let makefile = format!("VPATH = {}\nall: mix.o puppet.o\n", fixture("programs").display());
        fs::write(sandbox.path("Makefile"), makefile).unwrap();
        sandbox.memrec(&["record", "make", "-j2"]).ok();
        let report = sandbox.json(&["report", "--by", "process"]);
        let compilers = report.rows().iter().filter(|row| row["key"].as_str().unwrap().contains("cc1 "));
        assert_eq!((compilers.count(), report.complete()), (2, true));
        let narrow =
            Done::of(sandbox.command(MEMREC).env("COLUMNS", "80").args(["report", "--by", "process"]))
                .ok()
                .stdout;
        assert!(
            narrow.contains("RESIDENT")
                && narrow.lines().any(|line| line.contains("cc1 ") && line.contains("mix.c")),
            "{narrow}"
        );
    }
}

#[test]
fn the_recorder_lets_go_of_binaries_that_no_longer_run() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/puppet.c", &[]);
    let script = format!("cp /bin/cat brief; mkfifo hold; (./brief hold; rm brief) & exec {program}");
    let puppet = Puppet::record(&sandbox, &[], &["sh", "-c", &script]);
    let descriptors = format!("/proc/{}/fd", puppet.pid());
    let is_open = || sandbox.run(&["ls", "-l", &descriptors]).stdout.contains("brief");
    eventually("the file to be opened", is_open);
    fs::write(sandbox.path("hold"), "").unwrap();
    eventually("the file to be closed", || !is_open());
}

#[test]
fn children_can_be_left_alone() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/prefork.c", &[]);
    sandbox.memrec(&["record", "--no-inherit", "sh", "-c", &format!("{program} 3; exec {program} 2")]).ok();
    let report = sandbox.stacks(&[]);
    assert_eq!((report.complete(), report.allocated_and_live("work").0), (true, 3 << 20));
}

#[test]
fn descendants_that_live_on_are_named_and_need_not_be_waited_for() {
    let sandbox = Sandbox::new();
    let script = format!("exec 3<&0; {} <&3 & exit 5", sandbox.compile("programs/puppet.c", &[]));
    let mut puppet = Puppet::record(&sandbox, &[], &["sh", "-c", &script]);
    eventually("the message", || puppet.stderr().contains("still recording puppet"));
    puppet.step("a");
    puppet.signal(Signal::SIGINT);
    assert_eq!((puppet.wait(), sandbox.stacks(&[]).allocated_and_live("phase_a")), (5, (10000, 10000)));
    puppet.step("z");

    let mut puppet = Puppet::record(&sandbox, &["--no-wait"], &["sh", "-c", &script]);
    assert_eq!(puppet.wait(), 5);
    puppet.step("z");
}

#[test]
fn the_injected_library_needs_only_libc_and_little_of_that() {
    let sandbox = Sandbox::new();
    let listing =
        sandbox.record_exactly(&["sh", "-c", "nm -Du --without-symbol-versions $LD_PRELOAD"]).stdout;
    let mut imports: Vec<_> = listing.lines().filter_map(|line| line.trim().strip_prefix("U ")).collect();
    imports.sort_unstable();
    let allowed = "__cxa_at_quick_exit __cxa_atexit __libc_stack_end __register_atfork _r_debug clock_gettime dl_iterate_phdr \
         environ getauxval";
    assert_eq!(imports.join(" "), allowed);
}

/// The newest glibc release that a file's symbols name, such as 34 for 2.34.
fn newest_glibc_in(sandbox: &Sandbox, file: &str) -> u32 {
    let listing = sandbox.record_exactly(&["sh", "-c", &format!("nm -D {file}"), MEMREC]).stdout;
    let versions = regex::Regex::new(r"@GLIBC_2\.(\d+)").unwrap();
    versions.captures_iter(&listing).map(|version| version[1].parse().unwrap()).max().unwrap()
}

#[test]
fn the_library_loads_on_glibc_2_28_and_the_binary_starts_on_2_34() {
    let sandbox = Sandbox::new();
    assert!(newest_glibc_in(&sandbox, "$LD_PRELOAD") <= 28);
    // From 2.38 on, even the standard library binds to newer versions.
    let built_on = newest_glibc_in(&sandbox, "$(gcc -print-file-name=libc.so.6)");
    if common::skip_unless(built_on < 38, "the binary was built on too new a glibc to be portable") {
        assert!(newest_glibc_in(&sandbox, "\"$0\"") <= 34);
    }
}

#[test]
fn a_comparison_says_when_a_run_failed() {
    let sandbox = Sandbox::new();
    sandbox.record_exactly(&["sh", "-c", "true"]);
    sandbox.memrec(&["record", "sh", "-c", "exit 3"]);
    assert!(sandbox.memrec(&["diff"]).ok().stdout.contains("sh exited 3"));
    assert!(sandbox.memrec(&["report", "memrec.data"]).stderr.contains("write -i memrec.data"));
}

#[test]
fn an_escape_code_in_a_path_stays_text_in_the_warnings_of_archive() {
    let sandbox = Sandbox::new();
    let odd = "./red\x1b[31m";
    fs::rename(sandbox.path(&sandbox.compile("programs/mix.c", &[])), sandbox.path(odd)).unwrap();
    sandbox.memrec(&["record", odd]).ok();
    sandbox.run(&["rm", "-r", odd, "cache"]).ok();
    let warnings = sandbox.memrec(&["archive"]).ok().stderr;
    assert!(warnings.contains("is missing") && !warnings.contains('\x1b'), "{warnings:?}");
}
