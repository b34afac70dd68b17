//! An automaton in rows: each state with its instances, and from it an arrow for each transition.

use std::cmp::Reverse;

use ratatui_core::style::{Color, Style};
use ratatui_core::text::Line;

use super::model::{Node, NodeKind, PropertySample};
use super::rates::Rates;
use super::text::{FAINT, PLAIN, STRONG, amount, fit, span, width};

/// The terminal columns that the counts, the rate, the arrowhead and the spacing take in each row of a drawn automaton.
/// The rest of the width is for the names of states and events.
const FIXED_COLUMNS: usize = 31;

/// What one terminal row of a drawn automaton shows: the index of a state, and that of one of its outgoing transitions
/// if it has any.
type RowContent = (usize, Option<usize>);

/// The number of terminal rows needed to draw the whole automaton: one for each transition, and one for each state that
/// has no outgoing transition.
pub fn height(board: &PropertySample) -> usize {
    rows(board).len()
}

fn rows(board: &PropertySample) -> Vec<RowContent> {
    let mut edges = vec![Vec::new(); board.nodes.len()];
    for (number, edge) in board.edges.iter().enumerate() {
        edges[edge.from].push(number);
    }
    let mut rows = Vec::new();
    for (node, edges) in edges.into_iter().enumerate() {
        if edges.is_empty() {
            rows.push((node, None));
        }
        rows.extend(edges.into_iter().map(|edge| (node, Some(edge))));
    }
    rows
}

/// Chooses which rows of an automaton to draw, if the terminal has `room` for only some. First comes a row for each
/// state that some instance is in, then the transitions that have been taken most, then a row for each other state.
/// That ranking changes slowly, so the display does not jump about.
fn choose(board: &PropertySample, room: usize) -> Vec<RowContent> {
    let count = |edge: Option<usize>| edge.map_or(0, |edge| board.edges[edge].count);
    let mut chosen = rows(board);
    if chosen.len() > room {
        chosen.sort_by_key(|&(node, edge)| (node, Reverse(count(edge))));
        let nodes = Vec::from_iter(chosen.iter().map(|&(node, _)| node));
        let leads = |index: usize| index == 0 || nodes[index - 1] != nodes[index];
        let mut ranked: Vec<_> = (0..chosen.len()).collect();
        ranked.sort_by_key(|&index| {
            let (node, edge) = chosen[index];
            Reverse((leads(index) && board.nodes[node].instances > 0, count(edge), leads(index)))
        });
        chosen = ranked.into_iter().take(room).map(|index| chosen[index]).collect();
        chosen.sort_unstable();
    }
    chosen
}

fn outlined(node: &Node) -> (String, Style) {
    match node.kind {
        NodeKind::Accepting => (format!("(({}))", node.name), PLAIN.fg(Color::Green)),
        NodeKind::NonAccepting => (format!("({})", node.name), PLAIN.fg(Color::Yellow)),
        NodeKind::Trap => (format!("[{}]", node.name), PLAIN.fg(Color::Red)),
        NodeKind::Role => (node.name.clone(), STRONG),
    }
}

/// Draws one property's automaton, `board`, as lines of text that fit in `columns` terminal columns and at most `room`
/// rows. Returns the lines, and the number of transitions that did not fit.
pub fn draw(
    board: &PropertySample,
    property: usize,
    rates: &Rates,
    columns: usize,
    room: usize,
) -> (Vec<Line<'static>>, usize) {
    let rows = choose(board, room);
    let edges = || rows.iter().filter_map(|&(_, edge)| Some(&board.edges[edge?]));
    let free = columns.saturating_sub(FIXED_COLUMNS);
    let names = rows.iter().map(|&(node, _)| outlined(&board.nodes[node]));
    let from_width = names.map(|(name, _)| width(&name)).max().unwrap_or(0).min(free / 3);
    let to_width = edges().filter_map(|edge| Some(width(&board.nodes[edge.to?].name))).max().unwrap_or(0).min(free / 4);
    let label_width = edges().map(|edge| width(&edge.label) + 1).max().unwrap_or(0).min(free - from_width - to_width);

    let row = |(index, &(from, edge)): (usize, &RowContent)| {
        let shares_node =
            |other: Option<usize>| other.and_then(|other| rows.get(other)).is_some_and(|&(node, _)| node == from);
        let is_first = !shares_node(index.checked_sub(1));
        let is_last = !shares_node(Some(index + 1));
        let node = &board.nodes[from];
        let (name, style) = if is_first { outlined(node) } else { Default::default() };
        let instances =
            if is_first && node.kind != NodeKind::Role { amount(node.instances as f64) } else { String::new() };
        let mut spans = vec![
            span(format!(" {}", fit(&name, from_width, " ")), style),
            span(format!(" {instances:>5} "), if node.instances > 0 { STRONG } else { FAINT }),
        ];
        if let Some(number) = edge {
            let edge = &board.edges[number];
            let rate = rates.of_edge(property, number);
            let fork = match (is_first, is_last) {
                (true, true) => "───",
                (true, false) => "─┬─",
                (false, false) => " ├─",
                (false, true) => " └─",
            };
            let style = match edge.count {
                0 => FAINT,
                _ if rate > 0. => STRONG.fg(Color::Cyan),
                _ => PLAIN,
            };
            let (shaft, head) = match (edge.to, rate > 0.) {
                (None, _) => (" ", "  "),
                (_, true) => ("━", "━▶"),
                (_, false) => ("─", "─▷"),
            };
            let label = fit(&format!("{} ", edge.label), label_width, shaft);
            let to = fit(edge.to.map_or("", |to| &board.nodes[to].name), to_width, " ");
            let rate = if rate > 0. { format!("{:>5}/s", amount(rate.max(1.))) } else { String::new() };
            spans.push(span(fork, FAINT));
            spans.push(span(format!(" {label}{head} {to}  {:>5}  {rate}", amount(edge.count as f64)), style));
        }
        Line::from(spans)
    };
    (rows.iter().enumerate().map(row).collect(), board.edges.len() - edges().count())
}
