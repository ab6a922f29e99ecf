//! Shortens a command line for a narrow screen, and keeps what tells it from the others on that screen.
//!
//! Words stay whole and in their order, an option stays with its value, and `…` marks whatever was left out.

use crate::query::advice::commands::shell_word;

/// A command is compared with at most so many others.
pub const MOST_COMPARED: usize = 64;
/// A shortened command has about so many characters.
const ROOM: usize = 56;
/// So many arguments are enough to tell a command from the others.
const MOST_TELLING_WORDS: usize = 2;
/// A path keeps a folder of up to so many bytes.
const LONGEST_FOLDER: usize = 12;

/// Shortens a command. `all` has the commands that it must be told from, and may include the command itself.
pub fn shorten(words: &[String], all: &[Vec<String>]) -> String {
    if length(words) <= ROOM {
        return words.join(" ");
    }
    let mut excerpt = Excerpt::new(words);
    if !excerpt.keep_telling_words(all) {
        excerpt.keep_beginning();
    }
    excerpt.text()
}

/// A command, and which of its words are kept. The program is always kept.
struct Excerpt<'a> {
    words: &'a [String],
    /// Each word as it is shown.
    brief: Vec<String>,
    is_kept: Vec<bool>,
    /// How many more characters fit.
    room: usize,
}

impl<'a> Excerpt<'a> {
    fn new(words: &'a [String]) -> Self {
        let brief: Vec<_> =
            words.iter().enumerate().map(|(index, word)| without_folders(word, index == 0)).collect();
        let mut is_kept = vec![false; words.len()];
        is_kept[0] = true;
        let room = ROOM.saturating_sub(length(&brief[..1]));
        Self { words, brief, is_kept, room }
    }

    fn is_option(&self, index: usize) -> bool {
        self.words[index].starts_with('-')
    }

    /// Keeps an argument if it fits, and returns whether it does. A word that follows an option may be its value,
    /// and would mislead alone, so that option is kept with it.
    fn keep(&mut self, index: usize) -> bool {
        let may_be_value =
            !self.is_option(index) && self.is_option(index - 1) && !self.words[index - 1].contains('=');
        let first = if may_be_value { index - 1 } else { index };
        let added = (first..=index).filter(|&word| !self.is_kept[word]);
        let cost: usize = added.map(|word| self.brief[word].chars().count() + 1).sum();
        if cost > self.room {
            return false;
        }
        self.room -= cost;
        self.is_kept[first..=index].fill(true);
        true
    }

    /// Keeps the first few arguments that another command of the same program lacks. Returns whether any was kept.
    fn keep_telling_words(&mut self, all: &[Vec<String>]) -> bool {
        let words = self.words;
        let namesakes: Vec<_> =
            all.iter().filter(|other| other.first() == words.first() && *other != words).collect();
        let is_telling = |&index: &usize| namesakes.iter().any(|other| !other.contains(&words[index]));
        let mut telling: Vec<_> = (1..words.len()).filter(is_telling).collect();
        // A file's name tells more than an option does.
        telling.sort_by_key(|&index| self.is_option(index));
        let mut has_kept_any = false;
        for index in telling.into_iter().take(MOST_TELLING_WORDS) {
            has_kept_any |= self.keep(index);
        }
        has_kept_any
    }

    /// Keeps the first argument that looks like a file, and then as many as fit from the start.
    fn keep_beginning(&mut self) {
        let words = self.words;
        let is_file = |&index: &usize| {
            !self.is_option(index) && !words[index].contains(['=', ' ']) && words[index].contains('.')
        };
        if let Some(file) = (1..words.len()).find(is_file) {
            self.keep(file);
        }
        for index in 1..words.len() {
            // An option that has a value is kept only together with that value.
            let has_value = self.is_option(index) && index + 1 < words.len() && !self.is_option(index + 1);
            if !has_value && !self.keep(index) {
                break;
            }
        }
    }

    fn text(&self) -> String {
        let words = self.brief.iter().zip(&self.is_kept);
        let mut shown: Vec<_> =
            words.map(|(word, &is_kept)| if is_kept { word.as_str() } else { "…" }).collect();
        shown.dedup_by(|a, b| *a == "…" && *b == "…");
        shown.join(" ")
    }
}

fn length(words: &[String]) -> usize {
    words.iter().map(|word| word.chars().count() + 1).sum()
}

/// A program by its name, another path as `…/name`, and any other word as it is, quoted if it has spaces.
fn without_folders(word: &str, is_program: bool) -> String {
    if word.contains(char::is_whitespace) && !is_program {
        return shell_word(word);
    }
    let is_path = !word.starts_with('-') && !word.contains([':', '=', ' ']);
    match word.trim_end_matches('/').rsplit_once('/') {
        Some((_, name)) if is_path && is_program => name.into(),
        Some((folder, name)) if is_path && folder.len() > LONGEST_FOLDER => format!("…/{name}"),
        _ => word.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split(' ').map(String::from).collect()
    }

    #[test]
    fn what_tells_commands_apart_is_kept_with_its_option() {
        let rustc = |name| {
            words(&format!(
                "/opt/rust/bin/rustc --edition=2024 --cap-lints allow -C opt-level=3 --crate-name {name}"
            ))
        };
        let all = [rustc("serde"), rustc("regex")];
        assert_eq!(shorten(&all[0], &all), "rustc … --crate-name serde");
    }

    #[test]
    fn a_lone_command_keeps_its_beginning() {
        let line = words(
            "/usr/lib/postgresql/15/bin/postgres -D /var/lib/postgresql/15/main -c config_file=/etc/postgresql/15/main/postgresql.conf",
        );
        assert_eq!(shorten(&line, &[]), "postgres -D …/main …");
        assert_eq!(shorten(&words("./app -n 3"), &[]), "./app -n 3");
    }
}
