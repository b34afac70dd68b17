//! Feeds the live view from the counts in the shared memory and a few instances. No thread is stopped for it.

use std::rc::Rc;

use super::Agent;
use super::space::{Checks, Space, SpaceId};
use crate::base::Interner;
use crate::engine::{Automaton, Instance};
use crate::output::report;
use crate::output::view::{Board, Edge, Focus, Keyboard, Node, NodeKind, Row, Sample, View, Wish};
use crate::target::process::Front;

/// How many processes are asked for their latest events.
const MOST_GLIMPSED: usize = 8;

pub struct Sampler {
    view: View,
    /// For each property, how often the processes that are gone took each arrow.
    past: Vec<Vec<u64>>,
    /// The pairs of a role and an action that Go programs count, numbered from 1.
    traffic: Interner<(String, String)>,
}

impl Sampler {
    /// The checks go on without a view that cannot be opened.
    pub fn open(front: &Front, keyboard: Keyboard, automata: &[Rc<Automaton>]) -> Option<Sampler> {
        automata.iter().for_each(|automaton| automaton.count_arrows());
        let view = View::open(front, keyboard).inspect_err(report::show_error).ok()?;
        Some(Sampler { view, past: Vec::new(), traffic: Interner::default() })
    }

    /// The number of the counter for what a role does.
    pub fn counter(&mut self, role: String, action: String) -> usize {
        1 + self.traffic.insert_full((role, action)).0
    }

    /// Adds how often a space has taken each arrow to `totals`.
    fn add_arrows(counters: usize, space: &Space, totals: &mut Vec<Vec<u64>>) {
        let own = match (space.tracker(), &space.checks) {
            (Ok((_, tracker, venue)), _) => vec![tracker.traffic(venue, counters)],
            (_, Some(Checks { engine, venue, .. })) => {
                engine.monitors().iter().map(|it| it.arrow_counts(venue)).collect()
            }
            _ => Vec::new(),
        };
        totals.resize(totals.len().max(own.len()), Vec::new());
        totals.iter_mut().zip(own).for_each(|(totals, counts)| add(totals, &counts));
    }

    fn draw_roles(&self, board: &mut Board) {
        let mut roles = Interner::default();
        for (role, action) in &self.traffic {
            board.edges.push(Edge { from: roles.insert_full(role).0, label: action.clone(), to: None, count: 0 });
        }
        board.nodes.extend(roles.into_iter().map(|role| Node {
            name: role.clone(),
            kind: NodeKind::Role,
            instances: 0,
        }));
    }
}

fn add(totals: &mut Vec<u64>, counts: &[u64]) {
    totals.resize(totals.len().max(counts.len()), 0);
    totals.iter_mut().zip(counts).for_each(|(total, &count)| *total = total.wrapping_add(count));
}

fn draw_states(automaton: &Automaton, population: &[u64], board: &mut Board) {
    for (index, state) in automaton.property.states.iter().enumerate() {
        let kind = match state.accepting {
            true => NodeKind::Accepting,
            false if automaton.is_trap(index) => NodeKind::Trap,
            false => NodeKind::NonAccepting,
        };
        let instances = population.get(index).copied().unwrap_or(0);
        board.nodes.push(Node { name: state.name.text.clone(), kind, instances });
    }
    for (from, trigger, to) in automaton.counted_arrows() {
        board.edges.push(Edge { from: *from, label: trigger.to_string(), to: Some(*to), count: 0 });
    }
}

impl Agent {
    pub(super) fn refresh_view(&mut self) {
        let Some(sampler) = self.sampler.as_mut().filter(|_| !self.is_suspended) else { return };
        match sampler.view.tick() {
            Wish::Nothing => {}
            Wish::Close => self.close_view(),
            Wish::Sample(focus) => {
                let Some(mut sampler) = self.sampler.take() else { return };
                sampler.view.show(&self.sample(&sampler, focus));
                self.sampler = Some(sampler);
            }
        }
    }

    /// Gives the whole terminal back for a frame, or while the program is suspended.
    pub(super) fn hide_view(&mut self) {
        self.sampler.iter_mut().for_each(|sampler| sampler.view.hide());
    }

    /// Under `--debug` the program runs only at the debugger's word, so the view comes back whenever it does.
    pub(super) fn make_way_for_debugger(&mut self) {
        if self.options.debug { self.hide_view() } else { self.close_view() }
    }

    /// Gives the whole terminal back for good.
    pub(super) fn close_view(&mut self) {
        self.sampler = None;
    }

    /// Keeps the counts of a space that is about to go.
    pub(super) fn account_for_view(&mut self, id: SpaceId) {
        if let Some((sampler, space)) = self.sampler.as_mut().zip(self.spaces.get(&id)) {
            Sampler::add_arrows(sampler.traffic.len(), space, &mut sampler.past);
        }
    }

    fn sample(&self, sampler: &Sampler, focus: Focus) -> Sample {
        let mut arrows = sampler.past.clone();
        self.spaces.values().for_each(|space| Sampler::add_arrows(sampler.traffic.len(), space, &mut arrows));
        let monitors = |property: usize| {
            let checks = self.spaces.values().filter_map(|space| space.checks.as_ref());
            checks.filter_map(move |checks| Some((checks.engine.monitors().get(property)?, &checks.venue)))
        };
        let board = |property: usize| {
            let summary = self.ledger.summary(property);
            let (name, nodes, edges) = (summary.name.clone(), Vec::new(), Vec::new());
            let mut board =
                Board { name, verdict: summary.verdict, events: self.events_so_far(property), nodes, edges };
            let mut population = Vec::new();
            monitors(property).for_each(|(monitor, venue)| add(&mut population, &monitor.population(venue)));
            match self.automata.get(property) {
                Some(automaton) => draw_states(automaton, &population, &mut board),
                None => sampler.draw_roles(&mut board),
            }
            let counts = arrows.get(property).into_iter().flatten();
            board.edges.iter_mut().zip(counts).for_each(|(edge, &count)| edge.count = count);
            board
        };

        let (mut instances, mut rows) = (Vec::new(), focus.rows);
        for (monitor, venue) in monitors(focus.property) {
            let held = monitor.population(venue).into_iter().fold(0, u64::saturating_add) as usize;
            if rows.start < held.min(rows.end) {
                instances.extend(monitor.glimpse(venue, rows.start..rows.end.min(held)));
            }
            rows = rows.start.saturating_sub(held)..rows.end.saturating_sub(held);
        }
        let row = |Instance { state, binding, variables, history, .. }| Row { state, binding, variables, history };
        let active = monitors(focus.property).filter(|(monitor, venue)| monitor.events(*venue) > 0).take(MOST_GLIMPSED);
        Sample {
            boards: self.ledger.automata().map(board).collect(),
            instances: instances.into_iter().map(row).collect(),
            latest: active.flat_map(|(monitor, venue)| monitor.latest_moves(venue)).collect(),
        }
    }
}
