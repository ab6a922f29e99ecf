//! Text for a terminal or a pipe. Names come from the recorded program, so all text is defused here.

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};
use std::sync::LazyLock;

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use regex::{Captures, Regex};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const PLACE: Style = AnsiColor::Cyan.on_default();
pub const TYPE: Style = AnsiColor::Magenta.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const CAUTION: Style = AnsiColor::Yellow.on_default();

/// Of a long list of warnings, so many are shown.
const MOST_WARNINGS: usize = 4;

/// Spells out the characters that a terminal would obey, or that XML forbids.
pub fn defuse(text: &str) -> Cow<'_, str> {
    let active = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(active) {
        return text.into();
    }
    text.chars().map(|c| if active(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Makes a text safe between the tags of XML.
pub fn xml(text: &str) -> String {
    defuse(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Cuts the middle out of a text that is too wide: both ends of a name say more than its middle.
pub fn shorten(text: &str, width: usize) -> Cow<'_, str> {
    shorten_to(text, width, width / 2)
}

/// Cuts a text that is too wide, and keeps `tail` columns of its end. The modules before type names go
/// first, but a name that is cut in the middle keeps its crate.
pub fn shorten_to(text: &str, width: usize, tail: usize) -> Cow<'_, str> {
    fn fitting(chars: impl Iterator<Item = char>, mut room: usize) -> usize {
        let fits = |c: &char| room.checked_sub(c.width().unwrap_or(0)).map(|left| room = left).is_some();
        chars.take_while(fits).map(char::len_utf8).sum()
    }
    static MODULES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u:\b)([a-z_][a-z0-9_]*::)(?:[a-z_][a-z0-9_]*::)*([A-Z<])")
            .expect("the pattern is valid")
    });
    if text.width() <= width {
        return text.into();
    }
    let keeps_crate = tail > 0;
    let text = MODULES.replace_all(text, |path: &Captures| {
        let begins_name = path.get_match().start() <= usize::from(text.starts_with('<'));
        format!("{}{}", if keeps_crate && begins_name { &path[1] } else { "" }, &path[2])
    });
    if text.width() <= width {
        return text;
    }
    let (head, tail) =
        (fitting(text.chars(), width.saturating_sub(tail + 1)), fitting(text.chars().rev(), tail));
    format!("{}…{}", &text[..head], &text[text.len() - tail..]).into()
}

/// Writes to stdout. A reader that has seen enough is no error, and gates are still judged.
pub fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}

pub struct Screen {
    text: String,
    /// `None` in a pipe, where nothing is cut or wrapped.
    pub width: Option<usize>,
    stderr: bool,
}

impl Screen {
    pub fn stdout() -> Self {
        Self::new(terminal_size::terminal_size_of(io::stdout()), false)
    }

    pub fn stderr() -> Self {
        Self::new(terminal_size::terminal_size_of(io::stderr()), true)
    }

    fn new(size: Option<(terminal_size::Width, terminal_size::Height)>, stderr: bool) -> Self {
        let asked = std::env::var("COLUMNS").ok().and_then(|columns| columns.trim().parse::<u16>().ok());
        let width = asked.filter(|&width| width > 0).or(size.map(|(width, _)| width.0));
        Self { text: String::new(), width: width.map(|width| usize::from(width).max(40)), stderr }
    }

    pub fn put(&mut self, style: Style, text: &str) -> &mut Self {
        self.text += &format!("{style}{}{style:#}", defuse(text));
        self
    }

    pub fn end_line(&mut self) {
        self.text.truncate(self.text.trim_end_matches(' ').len());
        self.text.push('\n');
    }

    pub fn line(&mut self, style: Style, text: &str) {
        self.put(style, text).end_line();
    }

    /// Writes a label and a sentence, which is wrapped beside the label.
    pub fn sentence(&mut self, style: Style, label: &str, text: &str) {
        let indent = label.width();
        let room = self.width.unwrap_or(usize::MAX);
        let mut used = indent;
        self.put(style, label);
        for piece in unbreakable_pieces(&defuse(text), room.saturating_sub(indent)) {
            if used > indent && used + piece.trim_end().width() > room {
                self.end_line();
                self.put(PLAIN, &" ".repeat(indent));
                used = indent;
            }
            self.put(PLAIN, &piece);
            used += piece.width();
        }
        self.end_line();
    }

    pub fn warnings(&mut self, label: &str, warnings: &[String]) {
        warnings.iter().take(MOST_WARNINGS).for_each(|warning| self.sentence(CAUTION, label, warning));
        if let Some(more @ 1..) = warnings.len().checked_sub(MOST_WARNINGS) {
            self.sentence(CAUTION, label, &format!("and {more} more, which `memrec report --json` lists"));
        }
    }

    /// Colours reach only a terminal that wants them.
    pub fn show(self) -> Result<()> {
        if self.stderr {
            // There is nowhere to report that stderr is gone.
            anstream::stderr().write_all(self.text.as_bytes()).ok();
            return Ok(());
        }
        match self.coloured() {
            true => to_stdout(|out| out.write_all(self.text.as_bytes())),
            false => to_stdout(|out| write!(out, "{}", anstream::adapter::strip_str(&self.text))),
        }
    }

    /// Whether stdout takes colours.
    pub fn coloured(&self) -> bool {
        anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never
    }
}

/// Splits a sentence where a line may end. A number stays with its unit. A command in backquotes stays whole if it
/// is no wider than `room`, so that it can be pasted.
fn unbreakable_pieces(sentence: &str, room: usize) -> Vec<String> {
    let is_unit = |word: &str| {
        let bare = word.trim_end_matches([' ', ',', ';', ')', '.']);
        ["B", "KiB", "MiB", "GiB", "TiB"].contains(&bare)
    };
    let words: Vec<_> = sentence.split_inclusive(' ').collect();
    let mut is_in_command = false;
    let groups = words.chunk_by(|word, next| {
        is_in_command ^= word.matches('`').count() % 2 == 1;
        is_in_command || is_unit(next)
    });
    let mut pieces = Vec::new();
    for group in groups {
        let whole = group.concat();
        if whole.trim_end().width() <= room {
            pieces.push(whole);
        } else {
            pieces.extend(group.iter().map(|&word| word.to_owned()));
        }
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_fits_a_line_is_not_broken() {
        assert_eq!(unbreakable_pieces("run `a b c`, for 1 KiB", 20), ["run ", "`a b c`, ", "for ", "1 KiB"]);
        assert_eq!(unbreakable_pieces("run `a b c`", 5), ["run ", "`a ", "b ", "c`"]);
    }

    #[test]
    fn shortening_counts_columns_and_keeps_both_ends() {
        assert_eq!(shorten("app::parser::next_token", 12), "app::…_token");
        assert_eq!(shorten("日本語の関数名です", 9), "日本…です");
        assert_eq!(shorten("Vec<app::store::Row>::push", 20), "Vec<Row>::push");
        assert_eq!(shorten("tokio::sync::mpsc::Tx<app::Job>::send", 24), "tokio::Tx<Job>::send");
        assert_eq!(shorten("short", 5), "short");
    }
}
