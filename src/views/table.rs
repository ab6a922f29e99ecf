//! Aligned columns that fit the terminal.

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::screen::{DIM, PLAIN, Screen, defuse, shorten, shorten_to};

const GAP: usize = 2;
/// No text is cut to fewer columns than this.
const NARROWEST: usize = 8;
/// Texts are cut down to this width, if that makes room for the only aside that is left.
const TIGHT: usize = 16;
/// Texts are cut down to this width, if that makes room for all the asides.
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

/// Rows of cells under titles. A column that has nothing in it is left out. If a row has fewer cells than there are
/// columns, its last cell runs on across the rest.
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

    /// Adds a row with just one cell, which starts at a column and runs on.
    pub fn row_at(&mut self, column: usize, cell: Cell) {
        self.row(std::iter::repeat_n(Cell::default(), column).chain([cell]));
    }

    fn runs_on(&self, row: &[Cell], column: usize) -> bool {
        row.len() < self.columns.len() && column + 1 == row.len()
    }

    /// The width of each column, within the `room` of a terminal if there is one. Asides are left out from the right
    /// until the rest fits, and then have the width 0.
    fn widths(&self, room: Option<usize>) -> Vec<usize> {
        let columns = || 0..self.columns.len();
        let widest_allowed = room.unwrap_or(WIDEST_PADDING);
        let mut natural: Vec<_> =
            columns().map(|column| self.natural_width(column).min(widest_allowed)).collect();
        let Some(room) = room else { return natural };
        let leading: Vec<_> = columns().map(|column| self.leading_width(column)).collect();
        loop {
            let is_aside = |&column: &usize| self.columns[column].0 == Column::Aside && natural[column] > 0;
            let asides: Vec<_> = columns().filter(is_aside).collect();
            let mut widths = natural.clone();
            let mut fits =
                self.squeeze(&mut widths, room, |column| leading[column].clamp(TIGHT, COMFORTABLE));
            let Some(&last_aside) = asides.last() else {
                self.squeeze(&mut widths, room, |_| NARROWEST);
                return widths;
            };
            let is_well_filled = leading[last_aside] > 0 || 2 * self.filled(last_aside) >= self.rows.len();
            if asides.len() == 1 && is_well_filled {
                fits = self.squeeze(&mut widths, room, |_| TIGHT);
            }
            if fits {
                return widths;
            }
            natural[last_aside] = 0;
        }
    }

    /// The width that a column needs for its title and all its cells. A column without text needs none.
    fn natural_width(&self, column: usize) -> usize {
        let (_, title) = &self.columns[column];
        match self.cells(column).map(str::width).max() {
            None | Some(0) => 0,
            Some(widest) => widest.max(title.width()),
        }
    }

    /// The texts in a column, without those that run on.
    fn cells(&self, column: usize) -> impl Iterator<Item = &str> {
        let rows = self.rows.iter().filter(move |row| !self.runs_on(row, column));
        rows.filter_map(move |row| Some(row.get(column)?.1.as_str()))
    }

    /// How many of a column's cells have text.
    fn filled(&self, column: usize) -> usize {
        self.cells(column).filter(|text| !text.is_empty()).count()
    }

    fn leading_width(&self, column: usize) -> usize {
        self.cells(column).take(LEADING_ROWS).map(str::width).max().unwrap_or(0)
    }

    /// Narrows the widest texts until the columns fit, but none below its `least` width. Returns whether they fit.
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
        let widths = self.widths(screen.width);
        let titles: Vec<_> = self.columns.iter().map(|(_, title)| (DIM, title.clone())).collect();
        if titles.iter().any(|(_, title)| !title.is_empty()) {
            self.draw_row(screen, &titles, &widths);
        }
        for row in &self.rows {
            self.draw_row(screen, row, &widths);
        }
    }

    fn draw_row(&self, screen: &mut Screen, row: &[Cell], widths: &[usize]) {
        let room = screen.width;
        let mut used = 0;
        for (column, (style, text)) in row.iter().enumerate() {
            let (kind, _) = self.columns[column];
            let width = if self.runs_on(row, column) {
                room.map_or(0, |room| room.saturating_sub(used + GAP))
            } else if widths[column] > 0 {
                widths[column]
            } else {
                continue;
            };
            let text = if room.is_none() {
                text.into()
            } else if kind == Column::Aside {
                shorten_to(text, width, 0)
            } else {
                shorten(text, width)
            };
            let padding = width.saturating_sub(text.width());
            let before = if kind == Column::Figure { padding } else { 0 };
            screen.put(PLAIN, &" ".repeat(GAP + before));
            screen.put(if text.is_empty() { PLAIN } else { *style }, &text);
            screen.put(PLAIN, &" ".repeat(padding - before));
            used += GAP + width;
        }
        screen.end_line();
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
