//! The title that a process gives itself by rewriting its command line, as the workers of servers do.

use crate::format::{Note, Process};
use crate::process::Pid;
use crate::process::status;

/// A title is cut to this length, since it is meant for a screen and a process may make it as long as it
/// likes.
const MAX_CHARACTERS: usize = 200;

#[derive(Default)]
pub(super) struct Title {
    /// The title that was read last. It may be the command line of a program that the process has just
    /// started with exec, so it is written only after a drain has shown whether there was one.
    pending: Option<String>,
    written: Option<String>,
}

impl Title {
    /// Reads the process's present command line.
    pub fn poll(&mut self, process: &Process) {
        let arguments = status::command_line(Pid(process.pid));
        let has_never_changed = arguments == process.command && self.written.is_none();
        // A process that has exited has no command line.
        if arguments.is_empty() || has_never_changed {
            return;
        }
        // A title that is shorter than the first command line is padded, with spaces or with empty arguments.
        let words: Vec<_> = arguments.iter().flat_map(|argument| argument.split_whitespace()).collect();
        self.pending = Some(words.join(" ").chars().take(MAX_CHARACTERS).collect());
    }

    /// Returns the note to write, if the title has changed. The note is wrong if the process has called exec.
    pub fn take_change(&mut self, process: &Process) -> Option<Note> {
        let title = self.pending.take()?;
        if title.is_empty() || self.written.as_ref() == Some(&title) {
            return None;
        }
        self.written = Some(title.clone());
        Some(Note::Title { process: process.id, title })
    }

    /// Has the title written again, for a new file.
    pub fn begin_file(&mut self) {
        let written = self.written.take();
        if self.pending.is_none() {
            self.pending = written;
        }
    }
}
