//! `top` in a real terminal, watching and steering a running recording.

mod common;

use std::io::{Read, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};

use common::{MEMREC, Sandbox, installed};

/// A tmux server of the test's own.
struct Terminal<'a>(&'a Sandbox);

impl Terminal<'_> {
    fn tmux(&self, words: &[&str]) -> String {
        self.0.run(&[&["tmux", "-u", "-f", "/dev/null", "-S", "tmux.socket"], words].concat()).stdout
    }

    /// Types the keys, and waits for a screen that matches the pattern.
    #[track_caller]
    fn expect(&self, keys: &[&str], pattern: &str) {
        keys.iter().for_each(|key| drop(self.tmux(&["send-keys", key])));
        let (pattern, start) = (regex::Regex::new(pattern).unwrap(), Instant::now());
        loop {
            let screen = self.tmux(&["capture-pane", "-p"]);
            if pattern.is_match(&screen) {
                return;
            }
            assert!(start.elapsed() < Duration::from_secs(60), "no {pattern} on this screen:\n{screen}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

#[test]
fn top_follows_and_steers_a_recording() {
    if !installed("tmux") {
        return;
    }
    let sandbox = Sandbox::new();
    let program = sandbox.compile("programs/puppet.c", &[]);
    let mut record = sandbox.command(MEMREC);
    record.args(["record", "--quiet", "--", &program]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut recorder = record.spawn().unwrap();
    let (mut input, mut echo) = (recorder.stdin.take().unwrap(), recorder.stdout.take().unwrap());
    let mut step = |letter: &[u8]| {
        input.write_all(letter).unwrap();
        echo.read_exact(&mut [0]).unwrap();
    };
    step(b"a");
    let terminal = Terminal(&sandbox);
    let line = format!("'{MEMREC}' top; echo left with $?; cat");
    terminal.tmux(&["new-session", "-d", "-x", "100", "-y", "24", "sh", "-c", &line]);
    terminal.expect(&[], r"(?s)sampling profile 1.*9\.77 KiB +10 .* phase_a puppet\.c");
    step(b"A");
    terminal.expect(&[], r"4\.88 KiB +5 .* phase_a");
    terminal.expect(&["Enter"], r"(?s)Stacks of phase_a.*main +puppet\.c:\d+");
    terminal.expect(&["Left", "m", "quiet", "Enter"], "mark quiet: done");
    terminal.expect(&["x"], "stopped");
    terminal.expect(&["s"], "sampling profile 2");
    step(b"b");
    terminal.expect(&[], r"(?s)phase_b.*phase_a");
    terminal.expect(&["d", "y"], r"(?s)sampling profile 3.*SITE\s*\n[^\n]*phase_a[^\n]*\n\s*\n");
    drop(input);
    assert!(recorder.wait().unwrap().success());
    terminal.expect(&[], "finished");
    terminal.expect(&["s"], "nothing is recording");
    terminal.expect(&["q"], "left with 0");
    assert_eq!(sandbox.json(&["report", "--at", "quiet"]).under("phase_a", "live", "bytes"), 5000.0);
}
