//! Shortens a command line for a narrow screen, and keeps what tells it from the others on that screen.
//!
//! Words stay whole and in their order, an option stays with its value, and `…` marks whatever was left out.

use crate::query::advice::commands::shell_word;

/// A command is compared with at most so many others.
pub const MOST_COMPARED: usize = 64;
const ROOM: usize = 56;

pub fn shorten(words: &[String], all: &[Vec<String>]) -> String {
    if length(words) <= ROOM {
        return words.join(" ");
    }
    let namesakes =
        Vec::from_iter(all.iter().filter(|other| other.first() == words.first() && *other != words));
    let is_telling = |index: usize| namesakes.iter().any(|other| !other.contains(&words[index]));
    let brief =
        Vec::from_iter(words.iter().enumerate().map(|(index, word)| without_folders(word, index == 0)));

    let (mut kept, mut room) = (vec![false; words.len()], ROOM);
    let mut keep = |indices: &[usize]| {
        let new = indices.iter().filter(|&&index| !kept[index]);
        let cost: usize = new.map(|&index| brief[index].chars().count() + 1).sum();
        let fits = cost <= room || indices == [0];
        if fits {
            room = room.saturating_sub(cost);
            indices.iter().for_each(|&index| kept[index] = true);
        }
        fits
    };
    let is_option = |index: usize| words[index].starts_with('-');
    // A word that follows an option may be its value, and would mislead without it.
    let with_option = |index: usize| {
        let may_be_value = !is_option(index) && is_option(index - 1) && !words[index - 1].contains('=');
        Vec::from_iter(index - usize::from(may_be_value)..=index)
    };
    keep(&[0]);
    // A file's name tells more than an option does, and the first few are enough.
    let telling = (1..words.len()).filter(|&index| is_telling(index));
    let (options, operands): (Vec<_>, Vec<_>) = telling.partition(|&index| is_option(index));
    let any_kept =
        operands.iter().chain(&options).take(2).filter(|&&index| keep(&with_option(index))).count() > 0;
    if !any_kept {
        let is_file = |&index: &usize| {
            !is_option(index) && !words[index].contains(['=', ' ']) && words[index].contains('.')
        };
        (1..words.len()).find(is_file).map(|index| keep(&with_option(index)));
        let has_value = |index: usize| is_option(index) && index + 1 < words.len() && !is_option(index + 1);
        (1..words.len()).filter(|&index| !has_value(index)).all(|index| keep(&with_option(index)));
    }

    let mut shown = Vec::from_iter(brief.iter().zip(kept).map(|(word, kept)| if kept { word } else { "…" }));
    shown.dedup_by(|a, b| *a == "…" && *b == "…");
    shown.join(" ")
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
        Some((folder, name)) if is_path && folder.len() > 12 => format!("…/{name}"),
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
