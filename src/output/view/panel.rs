//! What is drawn where, and what the keys change about that.

use std::collections::VecDeque;
use std::time::Instant;

use ratatui_core::buffer::Buffer;
use ratatui_core::style::{Color, Modifier};
use ratatui_core::text::{Line, Span};

use super::keys::Key;
use super::model::{Focus, MAX_LISTED, PropertySample, Row, Sample};
use super::rates::Rates;
use super::text::{FAINT, PLAIN, STRONG, amount, fit, span, width};
use super::{Keyboard, automaton};
use crate::base::report::{Move, Verdict};
use crate::output::report::list;

/// How many recent events the live terminal panel of `--view` remembers for its list of events. The panel never has
/// more rows than this.
const MAX_RECENT: usize = 32;
/// The live terminal panel shows an automaton, a list of recent events and a list of monitored objects. Each list keeps
/// this many rows besides its title, however many rows the automaton would need.
const LEAST_LIST_ROWS: usize = 2;
/// The live terminal panel shows one property at a time. When keys go to the monitored program, so that the user cannot
/// choose one, the panel moves on to the next property after this many seconds.
const TURN_SECONDS: u64 = 4;

pub struct Panel {
    keyboard: Keyboard,
    opened: Instant,
    rates: Rates,
    properties: usize,
    /// The index of the property that the panel shows. It shows one at a time.
    property: usize,
    /// The index of the highlighted row in the scrolling list of the automaton's instances.
    selected: usize,
    /// The scroll position of the list of the automaton's instances: the index of the first one on the screen.
    first: usize,
    /// The number of rows that the list of instances has on the screen, which is how far Page Down moves.
    page: usize,
    /// The length of the scrolling list of the automaton's instances, which is at most `MAX_LISTED`.
    listed: usize,
    shows_history: bool,
    recent: VecDeque<String>,
    /// The last event of each thread at the previous redraw, to tell which events are new since then.
    latest: Vec<String>,
}

fn describe(step: &Move) -> String {
    format!("{}  {} → {}", step.event_with(list(&step.arguments, "=")), step.from, step.to)
}

fn titled(mut spans: Vec<Span<'static>>, columns: usize) -> Line<'static> {
    let used: usize = spans.iter().map(Span::width).sum();
    spans.insert(0, span("── ", FAINT));
    spans.push(span(format!(" {}", "─".repeat(columns.saturating_sub(used + 4))), FAINT));
    Line::from(spans)
}

impl Panel {
    pub fn new(keyboard: Keyboard) -> Panel {
        Panel {
            keyboard,
            opened: Instant::now(),
            rates: Rates::default(),
            properties: 1,
            property: 0,
            selected: 0,
            first: 0,
            page: 1,
            listed: 0,
            shows_history: false,
            recent: VecDeque::new(),
            latest: Vec::new(),
        }
    }

    pub fn press(&mut self, key: Key) {
        match key {
            Key::Rows(rows) => self.selected = self.selected.saturating_add_signed(rows).min(MAX_LISTED),
            Key::Pages(pages) => self.press(Key::Rows(pages * self.page as isize)),
            Key::Properties(step) => self.turn_to((self.property + self.properties).saturating_add_signed(step)),
            Key::History => self.shows_history ^= true,
            Key::Close => {}
        }
    }

    fn turn_to(&mut self, property: usize) {
        if self.property != property % self.properties {
            self.property = property % self.properties;
            self.selected = 0;
            self.recent.clear();
            self.latest.clear();
        }
    }

    pub fn focus(&mut self) -> Focus {
        if self.keyboard == Keyboard::Program {
            self.turn_to((self.opened.elapsed().as_secs() / TURN_SECONDS) as usize);
        }
        self.selected = self.selected.min(self.listed.saturating_sub(1));
        let top = self.first.min(self.listed.saturating_sub(self.page));
        self.first = top.clamp((self.selected + 1).saturating_sub(self.page), self.selected);
        Focus { property: self.property, rows: self.first..self.first + self.page }
    }

    pub fn paint(&mut self, sample: &Sample, buffer: &mut Buffer) {
        let Some(board) = sample.boards.get(self.property) else { return };
        self.take_in(sample, board);
        let columns = usize::from(buffer.area.width);
        let height = usize::from(buffer.area.height);
        let lists = if board.has_roles() { 1 } else { 2 };
        let room = automaton::height(board).max(1).min(height - 2 - lists * (1 + LEAST_LIST_ROWS));
        let spare = height - 2 - lists - room;
        let (mut drawing, left_out) = automaton::draw(board, self.property, &self.rates, columns, room);
        if drawing.is_empty() {
            drawing.push(span(" no goroutine has been seen at an operation of the source yet", FAINT).into());
        }
        drawing.resize(room, Line::default());

        let mut lines = vec![titled(self.headline(board, left_out), columns)];
        lines.extend(drawing);
        let (title, events) = self.events(sample, spare / lists);
        lines.push(titled(vec![span(title, PLAIN)], columns));
        lines.extend(events.iter().map(|event| Line::from(span(format!(" {}", fit(event, columns - 1, "")), PLAIN))));
        if !board.has_roles() {
            self.page = spare - spare / lists;
            lines.resize(height - 2 - self.page, Line::default());
            lines.push(titled(vec![span(self.instances_title(board, sample.instances.len()), PLAIN)], columns));
            lines.extend(self.instances(&sample.instances, columns));
        }
        lines.resize(height - 1, Line::default());
        lines.push(span(self.hints(board), FAINT).into());
        for (row, line) in (0..).zip(&lines) {
            buffer.set_line(0, row, line, buffer.area.width);
        }
    }

    fn take_in(&mut self, sample: &Sample, board: &PropertySample) {
        self.rates.add(Instant::now(), &sample.boards);
        self.properties = sample.boards.len();
        self.listed = board.instances().min(MAX_LISTED as u64) as usize;
        let latest: Vec<_> = sample.latest.iter().map(describe).collect();
        self.recent.extend(latest.iter().filter(|event| !self.latest.contains(event)).cloned());
        self.latest = latest;
        if board.has_roles() {
            let fired =
                board.edges.iter().enumerate().filter(|&(edge, _)| self.rates.has_just_fired(self.property, edge));
            self.recent.extend(fired.map(|(_, edge)| format!("{}: {}", board.nodes[edge.from].name, edge.label)));
        }
        self.recent.drain(..self.recent.len().saturating_sub(MAX_RECENT));
    }

    fn headline(&self, board: &PropertySample, left_out: usize) -> Vec<Span<'static>> {
        let (verdict, colour) = match board.verdict {
            Verdict::Satisfied => ("holds so far".into(), Color::Green),
            Verdict::Violated => (board.verdict.to_string(), Color::Red),
            doubt => (doubt.to_string(), Color::Yellow),
        };
        let events = amount(board.events as f64);
        let rate = amount(self.rates.of_events(self.property));
        let place =
            if self.properties > 1 { format!(" {}/{}", self.property + 1, self.properties) } else { String::new() };
        let mut spans = vec![
            span(&board.name, STRONG),
            span(place + ": ", PLAIN),
            span(verdict, STRONG.fg(colour)),
            span(format!(", {events} events, {rate}/s"), PLAIN),
        ];
        if left_out > 0 {
            spans.push(span(format!(", {left_out} arrows hidden"), FAINT));
        }
        spans
    }

    fn events(&self, sample: &Sample, room: usize) -> (String, Vec<String>) {
        let selected = sample.instances.get(self.selected - self.first).filter(|_| self.shows_history);
        let (title, mut events) = match selected {
            Some(row) => (format!("history of {}", name(row)), row.history.iter().map(describe).collect()),
            None => ("recent events, sampled".into(), Vec::from(self.recent.clone())),
        };
        (title, events.split_off(events.len().saturating_sub(room)))
    }

    fn instances_title(&self, board: &PropertySample, rows: usize) -> String {
        match rows.min(self.page) {
            0 => "instances".into(),
            rows => format!("instances {}-{} of {}", self.first + 1, self.first + rows, board.instances()),
        }
    }

    fn instances(&self, rows: &[Row], columns: usize) -> Vec<Line<'static>> {
        let widest = |text: fn(&Row) -> String| rows.iter().map(|row| width(&text(row))).max().unwrap_or(0);
        let names = widest(name).min(columns * 2 / 3);
        let states = widest(|row| row.state.clone());
        let line = |(index, row): (usize, &Row)| {
            let name = fit(&name(row), names, " ");
            let state = fit(&row.state, states, " ");
            let is_selected = index == self.selected && self.keyboard == Keyboard::View;
            let text = fit(&format!(" {name}  {state}  {}", list(&row.variables, "=")), columns, " ");
            span(text, if is_selected { PLAIN.add_modifier(Modifier::REVERSED) } else { PLAIN }).into()
        };
        (self.first..).zip(rows).take(self.page).map(line).collect()
    }

    fn hints(&self, board: &PropertySample) -> String {
        if self.keyboard == Keyboard::Program {
            return " The program has the keyboard. To browse here, start it with </dev/null.".into();
        }
        let browsing = if board.has_roles() { "" } else { "↑↓ PgUp PgDn instances   Enter history   " };
        format!(" {browsing}{}q close", if self.properties > 1 { "Tab property   " } else { "" })
    }
}

fn name(row: &Row) -> String {
    if row.binding.is_empty() { "(no key)".into() } else { list(&row.binding, "=") }
}
