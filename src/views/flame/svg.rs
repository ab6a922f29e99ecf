//! Has inferno draw a flame graph, and adds what it has no place for: a key to the colours, and warnings.

use std::fmt::Write;

use anyhow::{Context, Result};
use inferno::flamegraph::color::{BackgroundColor, BasicPalette, Color, PaletteMap};
use inferno::flamegraph::{self, Direction, Palette};

use super::Captions;
use super::folded::{FoldedStacks, Name};
use crate::query::{Answer, FrameId};
use crate::symbols::Role;
use crate::views::screen::{defuse, shorten, xml};

/// A frame that is a smaller share of the whole is not drawn.
const NARROWEST: f64 = 0.0001;
/// The least share of a frame that is over two screens from the root. Thin towers would make a graph very tall.
const NARROWEST_IN_TOWERS: f64 = 0.1;
/// So many frames fit on a laptop's screen. A deeper graph is drawn downward from its root, so that a browser opens
/// on the wide frames and not on empty space.
const SCREEN_FRAMES: usize = 36;
/// Where the subtitle ends, in pixels from the top.
const SUBTITLE_BOTTOM: usize = 54;
const LINE_HEIGHT: usize = 16;
const LINE_CHARACTERS: usize = 150;
const MOST_WARNINGS: usize = 5;

/// Whose code a frame is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CodeOwner {
    User,
    Library,
}

impl CodeOwner {
    pub fn of(answer: &Answer, frame: FrameId) -> Self {
        let path = answer.names.module(frame).map(|module| answer.profile.stacks.modules[module.0].path());
        // A system's program is the user's when it is the one being recorded, but its libraries are not.
        let is_system_library = path.is_none_or(|path| {
            let is_library = path.file_name().is_some_and(|name| name.to_string_lossy().contains(".so"));
            is_library
                && ["/lib", "/lib64", "/usr/lib", "/usr/lib64"].iter().any(|root| path.starts_with(root))
        });
        if answer.names[frame].role == Role::User && !is_system_library { Self::User } else { Self::Library }
    }

    /// The owner's colour, in a shade that depends on the name so that neighbouring frames differ.
    fn colour(self, name: &str) -> Color {
        let shade = (crc32fast::hash(name.as_bytes()) % 40) as u8;
        match self {
            Self::User => Color::new(250, 150 + shade, 70 + shade),
            Self::Library => Color::new(150 + shade, 180 + shade, 215 + shade / 2),
        }
    }
}

pub struct Picture<'a> {
    pub title: String,
    pub unit: &'static str,
    pub captions: &'a Captions,
    pub owners: Vec<(Name, CodeOwner)>,
}

impl Picture<'_> {
    pub fn draw(self, mut stacks: FoldedStacks) -> Result<String> {
        let [_, total] = stacks.totals();
        stacks.drop_frames_under(|_| NARROWEST * total);
        let whole_depth = stacks.depth();
        stacks.drop_frames_under(
            |depth| if depth < 2 * SCREEN_FRAMES { 0.0 } else { NARROWEST_IN_TOWERS * total },
        );
        let is_cut = stacks.depth() < whole_depth;
        let mut palette = PaletteMap::default();
        for &(name, owner) in &self.owners {
            palette.insert(stacks.text(name), owner.colour(stacks.text(name)));
        }
        palette.insert("", Color::new(215, 215, 215));
        let mut style = flamegraph::Options::default();
        style.title = shorten(&defuse(&self.title), 80).into();
        style.subtitle = Some(defuse(&self.captions.subtitle).into_owned());
        style.count_name = self.unit.into();
        style.name_type = String::new();
        style.colors = Palette::Basic(BasicPalette::Green);
        style.palette_map = Some(&mut palette);
        // In a comparison the frames that did not change are nearly white, and need a darker background.
        let grey = if stacks.compares() { 215 } else { 250 };
        style.bgcolors = Some(BackgroundColor::Flat(Color::new(grey, grey, grey)));
        style.deterministic = true;
        style.direction =
            if stacks.depth() > SCREEN_FRAMES { Direction::Inverted } else { Direction::Straight };

        let lines = Vec::from_iter(stacks.lines());
        let mut svg = Vec::new();
        flamegraph::from_lines(&mut style, lines.iter().map(String::as_str), &mut svg)?;
        let svg = String::from_utf8(svg)?;
        insert_lines(&svg, &self.lines(is_cut)).context("the flame graph is not laid out as expected")
    }

    /// The markup of each line that goes under the subtitle. `is_cut` says that thin towers were cut short.
    fn lines(&self, is_cut: bool) -> Vec<String> {
        let mut lines = Vec::new();
        if !self.owners.is_empty() {
            let key =
                r##"<tspan fill="#e07b20">■</tspan> your code <tspan fill="#7f9fcf">■</tspan> libraries"##;
            lines.push(key.to_string());
        }
        if is_cut {
            let depth = 2 * SCREEN_FRAMES;
            lines.push(format!(
                "thin towers are cut {depth} frames from the root; --focus on one draws it whole"
            ));
        }
        let faults = self.captions.faults.iter().map(|fault| format!("incomplete: {fault}"));
        let notes = self.captions.notes.iter().map(|note| format!("note: {note}"));
        for warning in faults.chain(notes).take(MOST_WARNINGS) {
            for line in wrap(&warning) {
                lines.push(format!(r##"<tspan fill="#9a4a00">{}</tspan>"##, xml(&line)));
            }
        }
        lines
    }
}

/// Breaks a text into lines between its words.
fn wrap(text: &str) -> Vec<String> {
    let mut lines = vec![String::new()];
    for word in text.split_inclusive(' ') {
        match lines.last_mut() {
            Some(line)
                if line.is_empty() || line.chars().count() + word.chars().count() <= LINE_CHARACTERS =>
            {
                *line += word
            }
            _ => lines.push(word.into()),
        }
    }
    lines
}

/// Puts lines under the subtitle. All that follows the subtitle moves down to make room, as one group.
/// Names are escaped in the document, so none of them can be taken for the markup that is looked for here.
fn insert_lines(svg: &str, lines: &[String]) -> Option<String> {
    let room = LINE_HEIGHT * lines.len();
    let (_, after_height) = svg.split_once(r#" height=""#)?;
    let (height, _) = after_height.split_once('"')?;
    let height: usize = height.parse().ok()?;
    let subtitle_start = svg.find(r#"<text id="subtitle""#)?;
    let subtitle_length = svg[subtitle_start..].find("</text>")? + "</text>".len();
    let (head, rest) = svg.split_at(subtitle_start + subtitle_length);
    // The height occurs three times: as that of the root element, of its view box and of the background.
    let taller = height + room;
    let mut out = head
        .replace(&format!(r#" height="{height}""#), &format!(r#" height="{taller}""#))
        .replacen(&format!(r#" {height}" xmlns"#), &format!(r#" {taller}" xmlns"#), 1);
    for (index, line) in lines.iter().enumerate() {
        let y = SUBTITLE_BOTTOM + LINE_HEIGHT * index + 12;
        write!(out, r#"<text x="50%" y="{y}" text-anchor="middle">{line}</text>"#).ok()?;
    }
    let graph = rest.trim_end().strip_suffix("</svg>")?;
    write!(out, r#"<g transform="translate(0 {room})">{graph}</g></svg>"#).ok()?;
    Some(out + "\n")
}
