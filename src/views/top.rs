//! A live view of a growing file: its state and its keys.

mod draw;

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, KeyCode, KeyEvent, KeyModifiers};
use ratatui::widgets::TableState;

use crate::profile::{Follower, Profile};
use crate::query::rates::{AllocationFlow, Rates};
use crate::query::{Answer, Question, Row, RowScope};

const REFRESH: Duration = Duration::from_millis(500);
/// After each refresh it waits so many times as long, so that a large heap does not take a core from the program.
const REST_FACTOR: u32 = 4;
/// Page Up and Page Down move by so many rows.
const PAGE: isize = 15;

/// Sends a command to the recorder, and returns its reply.
pub type Steer<'a> = &'a dyn Fn(&str) -> Result<String>;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Sort {
    /// Bytes live now
    Live,
    /// Bytes allocated a second
    Rate,
    /// Allocations a second
    Calls,
}

/// A row of the table. Its key, which is also its name, identifies it from one refresh to the next.
struct TopRow {
    key: String,
    row: Row,
    allocated: AllocationFlow,
    rate: AllocationFlow,
}

/// What the screen shows, and what the keys mean.
enum Mode {
    Table,
    /// The stacks of the row with this key.
    Stacks {
        key: String,
        scroll: u16,
    },
    NamingMark(String),
    ConfirmingDiscard,
}

struct Top<'a> {
    answer: Answer<'a>,
    lines: Vec<TopRow>,
    rates: Rates,
    sort: Sort,
    table: TableState,
    mode: Mode,
    /// The recorder's latest reply, or its refusal.
    message: Result<String>,
    steer: Steer<'a>,
}

pub fn run(question: &Question, sort: Sort, steer: Steer) -> Result<()> {
    ensure!(
        io::stdout().is_terminal(),
        "top needs a terminal; for a pipe, use `memrec report --metric live`"
    );
    let plan = question.plan();
    let mut names = question.names();
    let mut follower = Follower::new(question.inputs[0].clone(), &plan);
    let mut profile = Profile::default();
    follower.catch_up(&mut profile, &mut names)?;
    let answer = Answer::new(question, profile, names);
    let top = Top {
        answer,
        lines: Vec::new(),
        rates: Rates::default(),
        sort,
        table: TableState::default(),
        mode: Mode::Table,
        message: Ok(String::new()),
        steer,
    };
    let mut terminal = ratatui::try_init().context("cannot take over the terminal")?;
    let ended = top.run(&mut terminal, &mut follower);
    ratatui::restore();
    ended
}

impl Top<'_> {
    fn run(mut self, terminal: &mut DefaultTerminal, follower: &mut Follower) -> Result<()> {
        let mut began = Instant::now();
        loop {
            self.gather();

            let next = Instant::now() + REFRESH.max(REST_FACTOR * began.elapsed());
            loop {
                terminal.draw(|frame| self.draw(frame))?;
                if Instant::now() > next || !event::poll(next.saturating_duration_since(Instant::now()))? {
                    break;
                }
                if event::read()?.as_key_press_event().is_some_and(|key| !self.press(key)) {
                    return Ok(());
                }
            }
            began = Instant::now();
            let Answer { question, mut profile, mut names, .. } = self.answer;
            // The file is briefly absent while it rotates.
            if let Err(error) = follower.catch_up(&mut profile, &mut names) {
                self.message = Err(error);
            }
            self.answer = Answer::new(question, profile, names);
        }
    }

    /// Makes the rows anew from the answer.
    fn gather(&mut self) {
        let rows = self.answer.rows(RowScope::Recorded);
        let answer = &self.answer;
        let line = |row| {
            let key = answer.key(&row, answer.question.grouping.grain);
            let tally = answer.figures_of(&row).allocated;
            TopRow {
                key,
                row,
                allocated: AllocationFlow { bytes: tally.bytes, calls: tally.blocks },
                rate: AllocationFlow::default(),
            }
        };
        let mut lines: Vec<_> = rows.into_iter().map(line).collect();
        let allocated = |line: &TopRow| (line.key.clone(), line.allocated);
        self.rates.look(answer, lines.iter().map(allocated).collect());
        for line in lines.iter_mut() {
            line.rate = self.rates.of(&line.key);
        }
        self.rank(lines);
    }

    /// Sorts the rows and shows them. The cursor follows its row, unless it is at the top.
    fn rank(&mut self, mut lines: Vec<TopRow>) {
        let weight = |line: &TopRow| match self.sort {
            Sort::Live => (line.row.value, line.rate.bytes),
            Sort::Rate => (line.rate.bytes, line.row.value),
            Sort::Calls => (line.rate.calls, line.row.value),
        };
        lines.sort_by(|a, b| {
            let (first_of_a, second_of_a) = weight(a);
            let (first_of_b, second_of_b) = weight(b);
            first_of_b.total_cmp(&first_of_a).then(second_of_b.total_cmp(&second_of_a))
        });
        let selected =
            self.table.selected().filter(|&index| index > 0).and_then(|index| self.lines.get(index));
        let index = selected.and_then(|selected| lines.iter().position(|line| line.key == selected.key));
        self.table.select(index.or(Some(0)));
        self.lines = lines;
    }

    /// Acts on a key. Returns false if the key ends the view.
    fn press(&mut self, key: KeyEvent) -> bool {
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return key.code != KeyCode::Char('c');
        }
        let step = match key.code {
            KeyCode::Up | KeyCode::Char('k') => -1,
            KeyCode::Down | KeyCode::Char('j') => 1,
            KeyCode::PageUp => -PAGE,
            KeyCode::PageDown => PAGE,
            KeyCode::Home => isize::from(i16::MIN),
            _ => 0,
        };
        match (&mut self.mode, key.code) {
            (Mode::NamingMark(name), KeyCode::Char(letter)) => name.push(letter),
            (Mode::NamingMark(name), KeyCode::Backspace) => {
                name.pop();
            }
            (Mode::NamingMark(name), KeyCode::Enter) => {
                let command = format!("mark {name}");
                self.send(&command);
            }
            (Mode::ConfirmingDiscard, KeyCode::Char('y' | 'Y')) => self.send("discard"),
            (Mode::ConfirmingDiscard, _)
            | (Mode::NamingMark(_), KeyCode::Esc)
            | (Mode::Stacks { .. }, KeyCode::Esc | KeyCode::Enter | KeyCode::Left) => self.mode = Mode::Table,
            (Mode::NamingMark(_), _) => {}
            (_, KeyCode::Char('q' | 'Q') | KeyCode::Esc) => return false,
            (Mode::Stacks { scroll, .. }, _) => *scroll = scroll.saturating_add_signed(step as i16),
            (Mode::Table, _) if step != 0 => {
                let index = self.table.selected().unwrap_or(0).saturating_add_signed(step);
                self.table.select(Some(index.min(self.lines.len().saturating_sub(1))));
            }
            (Mode::Table, KeyCode::Enter | KeyCode::Right) => {
                if let Some(line) = self.table.selected().and_then(|index| self.lines.get(index)) {
                    self.mode = Mode::Stacks { key: line.key.clone(), scroll: 0 };
                }
            }
            (Mode::Table, KeyCode::Char(letter)) => self.command(letter.to_ascii_lowercase()),
            (Mode::Table, _) => {}
        }
        true
    }

    /// Acts on a letter that is pressed over the table.
    fn command(&mut self, letter: char) {
        match letter {
            'l' => self.sort_by(Sort::Live),
            'r' => self.sort_by(Sort::Rate),
            'c' => self.sort_by(Sort::Calls),
            's' => self.send("start"),
            'x' => self.send("stop"),
            'd' => self.mode = Mode::ConfirmingDiscard,
            'm' => self.mode = Mode::NamingMark(String::new()),
            _ => {}
        }
    }

    fn sort_by(&mut self, sort: Sort) {
        self.sort = sort;
        let lines = std::mem::take(&mut self.lines);
        self.rank(lines);
    }

    /// Sends a command to the recorder, and shows what came of it.
    fn send(&mut self, command: &str) {
        self.message = (self.steer)(command).map(|_| format!("{command}: done"));
        self.mode = Mode::Table;
    }
}
