//! Aligned columns that fit the terminal.

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::screen::{DIM, PLAIN, Screen, defuse, shorten, shorten_to};

const GAP: usize = 2;
/// How far text is cut: at most, to keep the first aside, and to keep any other.
const NARROWEST: usize = 8;
const TIGHT: usize = 16;
const COMFORTABLE: usize = 30;
/// The first rows matter most, so the others are cut to their width before an aside is left out.
const LEADING_ROWS: usize = 3;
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
            let widest = self.cells(column).map(str::width).max().filter(|&widest| widest > 0);
            widest.map_or(0, |widest| widest.max(title.width()).min(room.unwrap_or(WIDEST_PADDING)))
        };
        let mut natural: Vec<_> = self.columns.iter().enumerate().map(natural).collect();
        let Some(room) = room else { return natural };
        loop {
            let is_aside = |&column: &usize| self.columns[column].0 == Column::Aside && natural[column] > 0;
            let asides = Vec::from_iter((0..natural.len()).filter(is_aside));
            let leading = Vec::from_iter((0..natural.len()).map(|column| self.leading_width(column)));
            let mut widths = natural.clone();
            let mut fits =
                self.squeeze(&mut widths, room, |column| leading[column].clamp(TIGHT, COMFORTABLE));
            match asides[..] {
                [] => _ = self.squeeze(&mut widths, room, |_| NARROWEST),
                [aside] if leading[aside] > 0 || 2 * self.filled(aside) >= self.rows.len() => {
                    fits = self.squeeze(&mut widths, room, |_| TIGHT);
                }
                _ => {}
            }
            match asides.last() {
                Some(&aside) if !fits => natural[aside] = 0,
                _ => return widths,
            }
        }
    }

    fn cells(&self, column: usize) -> impl Iterator<Item = &str> {
        let rows = self.rows.iter().filter(move |row| !self.runs_on(row, column));
        rows.filter_map(move |row| Some(row.get(column)?.1.as_str()))
    }

    fn filled(&self, column: usize) -> usize {
        self.cells(column).filter(|text| !text.is_empty()).count()
    }

    fn leading_width(&self, column: usize) -> usize {
        self.cells(column).take(LEADING_ROWS).map(str::width).max().unwrap_or(0)
    }

    /// Narrows the widest texts until the columns fit, but none below its least. Says whether they do fit.
    fn squeeze(&self, widths: &mut [usize], room: usize, least: impl Fn(usize) -> usize) -> bool {
        while widths.iter().filter(|&&width| width > 0).map(|width| width + GAP).sum::<usize>() > room {
            let can_shrink =
                |&column: &usize| self.columns[column].0 != Column::Figure && widths[column] > least(column);
            match (0..widths.len()).filter(can_shrink).max_by_key(|&column| widths[column]) {
                Some(widest) => widths[widest] -= 1,
                None => return false,
            }
        }
        true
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

    #[test]
    fn a_long_minor_row_is_cut_before_an_aside_goes() {
        let mut table =
            Table::new(&[(Column::Text, ""), (Column::Text, ""), (Column::Aside, ""), (Column::Aside, "")]);
        for widths in [[10, 12, 20, 8], [12, 12, 0, 8], [8, 12, 0, 8], [90, 60, 0, 70]] {
            table.row(widths.map(|width| (PLAIN, "x".repeat(width))));
        }
        assert_eq!(table.widths(Some(76)), [16, 16, 20, 16]);
        assert_eq!(table.widths(Some(70)), [22, 22, 20, 0]);
    }
}
