//! Aligned columns that fit the terminal.

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::screen::{DIM, PLAIN, Screen, defuse, shorten, shorten_to};

const GAP: usize = 2;
/// How far text is cut: at most, to keep an aside that most rows use, and to keep any other.
const NARROWEST: usize = 8;
const TIGHT: usize = 16;
const COMFORTABLE: usize = 30;
/// In a pipe nothing is cut, but one long name does not push every row's columns out.
const WIDEST_PADDING: usize = 56;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Column {
    /// Aligned right, and never cut.
    Figure,
    Text,
    /// Text that is left out of a narrow terminal before other text gets too short to read.
    Aside,
}

pub type Cell = (Style, String);

/// A column that has nothing in it is left out. In a row that stops short, the last cell runs on.
pub struct Table {
    columns: Vec<(Column, String)>,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new(columns: &[(Column, &str)]) -> Self {
        Self {
            columns: columns.iter().map(|(kind, title)| (*kind, title.to_string())).collect(),
            rows: Vec::new(),
        }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = Cell>) {
        self.rows.push(cells.into_iter().map(|(style, text)| (style, defuse(&text).into_owned())).collect());
    }

    fn runs_on(&self, row: &[Cell], column: usize) -> bool {
        row.len() < self.columns.len() && column + 1 == row.len()
    }

    fn widths(&self, room: Option<usize>) -> Vec<usize> {
        let natural = |(column, (_, title)): (usize, &(Column, String))| {
            let cells =
                self.rows.iter().filter(|row| !self.runs_on(row, column)).filter_map(|row| row.get(column));
            let widest = cells.map(|(_, text)| text.width()).max().filter(|&widest| widest > 0);
            widest.map_or(0, |widest| widest.max(title.width()).min(room.unwrap_or(WIDEST_PADDING)))
        };
        let mut natural: Vec<_> = self.columns.iter().enumerate().map(natural).collect();
        let Some(room) = room else { return natural };
        loop {
            let is_aside = |&column: &usize| self.columns[column].0 == Column::Aside && natural[column] > 0;
            let asides = Vec::from_iter((0..natural.len()).filter(is_aside));
            let weakest = asides.iter().rev().min_by_key(|&&column| self.filled(column));
            let narrowest = match weakest {
                None => NARROWEST,
                Some(&aside) if asides.len() == 1 && 2 * self.filled(aside) >= self.rows.len() => TIGHT,
                Some(_) => COMFORTABLE,
            };
            let (widths, fit) = self.squeeze(natural.clone(), room, narrowest);
            match weakest {
                Some(&aside) if !fit => natural[aside] = 0,
                _ => return widths,
            }
        }
    }

    fn filled(&self, column: usize) -> usize {
        self.rows.iter().filter_map(|row| row.get(column)).filter(|(_, text)| !text.is_empty()).count()
    }

    /// Narrows the widest texts until the columns fit, and says whether they do.
    fn squeeze(&self, mut widths: Vec<usize>, room: usize, narrowest: usize) -> (Vec<usize>, bool) {
        while widths.iter().filter(|&&width| width > 0).map(|width| width + GAP).sum::<usize>() > room {
            let texts = (0..widths.len()).filter(|&column| self.columns[column].0 != Column::Figure);
            match texts.max_by_key(|&column| widths[column]) {
                Some(widest) if widths[widest] > narrowest => widths[widest] -= 1,
                _ => return (widths, false),
            }
        }
        (widths, true)
    }

    pub fn draw(&self, screen: &mut Screen) {
        let (room, widths) = (screen.width, self.widths(screen.width));
        let titles: Vec<_> = self.columns.iter().map(|(_, title)| (DIM, title.clone())).collect();
        let titled = titles.iter().any(|(_, title)| !title.is_empty());
        for row in std::iter::once(&titles).filter(|_| titled).chain(&self.rows) {
            let mut used = 0;
            for (column, (style, text)) in row.iter().enumerate() {
                let width = match room {
                    Some(room) if self.runs_on(row, column) => room.saturating_sub(used + GAP),
                    None if self.runs_on(row, column) => 0,
                    _ if widths[column] == 0 => continue,
                    _ => widths[column],
                };
                let text = match (room, self.columns[column].0) {
                    (None, _) => text.into(),
                    (_, Column::Aside) => shorten_to(text, width, 0),
                    _ => shorten(text, width),
                };
                let padding = width.saturating_sub(text.width());
                let before = if self.columns[column].0 == Column::Figure { padding } else { 0 };
                screen.put(PLAIN, &" ".repeat(GAP + before));
                screen.put(if text.is_empty() { PLAIN } else { *style }, &text);
                screen.put(PLAIN, &" ".repeat(padding - before));
                used += GAP + width;
            }
            screen.end_line();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_aside_that_is_left_out_gives_its_room_back() {
        let mut table = Table::new(&[(Column::Figure, ""), (Column::Text, ""), (Column::Aside, "")]);
        table.row([8, 28, 30].map(|width| (PLAIN, "x".repeat(width))));
        assert_eq!(table.widths(Some(60)), [8, 23, 23]);
        assert_eq!(table.widths(Some(42)), [8, 28, 0]);
    }
}
