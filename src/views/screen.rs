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

/// A narrower terminal is written to as if it had so many columns.
const LEAST_WIDTH: usize = 40;
/// Of a long list of warnings, so many are shown.
const MOST_WARNINGS: usize = 4;

/// Replaces by escapes the characters that a terminal would obey, or that XML forbids.
pub fn defuse(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Makes a text safe between the tags of XML.
pub fn xml(text: &str) -> String {
    defuse(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Cuts the middle out of a text that is too wide: both ends of a name say more than its middle.
pub fn shorten(text: &str, width: usize) -> Cow<'_, str> {
    shorten_to(text, width, width / 2)
}

/// Shortens a text to `width` columns, of which `tail` are kept from its end. It first drops the module paths
/// before type names, and cuts only if that is not enough. With a tail, the crate at the text's start stays.
pub fn shorten_to(text: &str, width: usize, tail: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return text.into();
    }
    let text = without_modules(text, tail > 0);
    if text.width() <= width {
        return text;
    }
    let head_bytes = bytes_that_fit(text.chars(), width.saturating_sub(tail + 1));
    let tail_bytes = bytes_that_fit(text.chars().rev(), tail);
    format!("{}…{}", &text[..head_bytes], &text[text.len() - tail_bytes..]).into()
}

/// Turns `tokio::sync::Tx<app::Job>` into `Tx<Job>`, or with `keeps_crate` into `tokio::Tx<Job>`.
fn without_modules(text: &str, keeps_crate: bool) -> Cow<'_, str> {
    // The first group is the crate, and the second is the first character of the type.
    static MODULES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u:\b)([a-z_][a-z0-9_]*::)(?:[a-z_][a-z0-9_]*::)*([A-Z<])")
            .expect("the pattern is valid")
    });
    let name_start = if text.starts_with('<') { 1 } else { 0 };
    MODULES.replace_all(text, |path: &Captures| {
        let begins_name = path.get_match().start() <= name_start;
        let kept = if keeps_crate && begins_name { &path[1] } else { "" };
        format!("{kept}{}", &path[2])
    })
}

/// The length in bytes of as many of the first characters as fit in so many columns.
fn bytes_that_fit(chars: impl Iterator<Item = char>, columns: usize) -> usize {
    let mut used_columns = 0;
    let mut bytes = 0;
    for letter in chars {
        used_columns += letter.width().unwrap_or(0);
        if used_columns > columns {
            break;
        }
        bytes += letter.len_utf8();
    }
    bytes
}

/// Writes to stdout. A pipe that its reader has closed is no error, so that gates are still judged after `| head`.
pub fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}

/// Styled text that is collected, and then printed at once by [`Screen::show`].
pub struct Screen {
    text: String,
    /// The number of columns. A pipe has none, and nothing is cut or wrapped for it.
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
        Self { text: String::new(), width: width.map(|width| usize::from(width).max(LEAST_WIDTH)), stderr }
    }

    /// Adds text to the current line.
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

    /// Begins a line of a summary with its label.
    pub fn label(&mut self, name: &str) -> &mut Self {
        self.put(DIM, &format!("  {name:<12}"))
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

    /// Writes the first few of some warnings, each after the label.
    pub fn warnings(&mut self, label: &str, warnings: &[String]) {
        for warning in warnings.iter().take(MOST_WARNINGS) {
            self.sentence(CAUTION, label, warning);
        }
        if warnings.len() > MOST_WARNINGS {
            let more = warnings.len() - MOST_WARNINGS;
            self.sentence(CAUTION, label, &format!("and {more} more, which `memrec report --json` lists"));
        }
    }

    /// Prints the text. It has colours only on a terminal that wants them.
    pub fn show(self) -> Result<()> {
        if self.stderr {
            // There is nowhere to report that stderr is gone.
            anstream::stderr().write_all(self.text.as_bytes()).ok();
            return Ok(());
        }
        if self.coloured() {
            to_stdout(|out| out.write_all(self.text.as_bytes()))
        } else {
            to_stdout(|out| write!(out, "{}", anstream::adapter::strip_str(&self.text)))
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
