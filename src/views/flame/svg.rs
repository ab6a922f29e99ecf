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
/// The same beyond two screens from the root, where most of a graph's height is that of thin towers.
const NARROWEST_IN_TOWERS: f64 = 0.1;
/// So many frames fit on a laptop's screen. A deeper graph hangs from its root, so that it opens on its wide
/// frames and not on the sky above them.
const SCREEN_FRAMES: usize = 36;
/// Where the subtitle ends, in pixels from the top.
const SUBTITLE_BOTTOM: usize = 54;
const LINE_HEIGHT: usize = 16;
const LINE_CHARACTERS: usize = 150;
const MOST_WARNINGS: usize = 5;

/// Whose code a frame is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    User,
    Library,
}

impl Owner {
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

    /// A shade that the name chooses, so that neighbours differ.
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
    pub owners: Vec<(Name, Owner)>,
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
        (style.count_name, style.name_type) = (self.unit.into(), String::new());
        (style.colors, style.palette_map) = (Palette::Basic(BasicPalette::Green), Some(&mut palette));
        // In a comparison, the frames that did not change are nearly white.
        let grey = if stacks.compares() { 215 } else { 250 };
        style.bgcolors = Some(BackgroundColor::Flat(Color::new(grey, grey, grey)));
        style.deterministic = true;
        style.direction =
            if stacks.depth() > SCREEN_FRAMES { Direction::Inverted } else { Direction::Straight };

        let (lines, mut svg) = (Vec::from_iter(stacks.lines()), Vec::new());
        flamegraph::from_lines(&mut style, lines.iter().map(String::as_str), &mut svg)?;
        let svg = String::from_utf8(svg)?;
        insert_lines(&svg, &self.lines(is_cut)).context("the flame graph is not laid out as expected")
    }

    /// The markup of each line that goes under the subtitle.
    fn lines(&self, is_cut: bool) -> Vec<String> {
        let key = r##"<tspan fill="#e07b20">■</tspan> your code <tspan fill="#7f9fcf">■</tspan> libraries"##;
        let Captions { faults, notes, .. } = self.captions;
        let warnings = faults.iter().map(|it| ("incomplete", it)).chain(notes.iter().map(|it| ("note", it)));
        let warnings =
            warnings.take(MOST_WARNINGS).flat_map(|(label, text)| wrap(&format!("{label}: {text}")));
        let warnings = warnings.map(|line| format!(r##"<tspan fill="#9a4a00">{}</tspan>"##, xml(&line)));
        let cut = is_cut.then(|| {
            format!(
                "thin towers are cut {} frames from the root; --focus on one draws it whole",
                2 * SCREEN_FRAMES
            )
        });
        (!self.owners.is_empty()).then(|| key.to_string()).into_iter().chain(cut).chain(warnings).collect()
    }
}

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
    let height: usize = svg.split_once(r#" height=""#)?.1.split_once('"')?.0.parse().ok()?;
    let subtitle = svg.find(r#"<text id="subtitle""#)?;
    let (head, rest) = svg.split_at(subtitle + svg[subtitle..].find("</text>")? + "</text>".len());
    // The root's height and view box, and the background's height.
    let taller = height + room;
    let mut out = head
        .replace(&format!(r#" height="{height}""#), &format!(r#" height="{taller}""#))
        .replacen(&format!(r#" {height}" xmlns"#), &format!(r#" {taller}" xmlns"#), 1);
    for (index, line) in lines.iter().enumerate() {
        let y = SUBTITLE_BOTTOM + LINE_HEIGHT * index + 12;
        write!(out, r#"<text x="50%" y="{y}" text-anchor="middle">{line}</text>"#).ok()?;
    }
    write!(
        out,
        r#"<g transform="translate(0 {room})">{}</g></svg>"#,
        rest.trim_end().strip_suffix("</svg>")?
    )
    .ok()?;
    Some(out + "\n")
}
