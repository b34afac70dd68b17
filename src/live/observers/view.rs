//! Feeds the live view from the counters in the shared memory and a few instances. No thread is stopped for it.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::base::Interner;
use crate::engine::{Automaton, Instance, Monitor};
use crate::live::checks::{Checks, Choreography};
use crate::live::instrument::{CheckId, Space};
use crate::live::remote::ExecutionMode;
use crate::live::tracer::{SpaceId, Tracer};
use crate::output::report;
use crate::output::view::{Edge, Focus, Keyboard, Node, NodeKind, PropertySample, Row, Sample, View, ViewRequest};
use crate::target::process::FrontProcess;

/// The most processes whose latest events are shown in the live terminal view.
const MOST_PROCESSES: usize = 8;

/// For each check, how often each edge of its state diagram in the live terminal view has been taken.
type EdgeCounts = BTreeMap<CheckId, Vec<u64>>;

pub struct LiveView {
    view: View,
    /// How often each transition was taken in the processes that have ended, so that the totals on the screen still
    /// include them.
    past: EdgeCounts,
}

impl LiveView {
    /// Opens the view, and has the `automata` count their transitions. If it cannot be opened, the checks go on
    /// without.
    pub fn open(front: &FrontProcess, keyboard: Keyboard, automata: &[Rc<Automaton>]) -> Option<LiveView> {
        for automaton in automata {
            automaton.count_arrows();
        }
        let view = View::open(front, keyboard).inspect_err(report::show_error).ok()?;
        Some(LiveView { view, past: EdgeCounts::new() })
    }

    pub(super) fn hide(&mut self) {
        self.view.hide();
    }

    /// Reads the user's keys, and draws a frame if one is due. Returns false if the user has closed the view.
    pub fn refresh(&mut self, tracer: &Tracer, checks: &Checks) -> bool {
        match self.view.tick() {
            ViewRequest::Nothing => {}
            ViewRequest::Close => return false,
            ViewRequest::Sample(focus) => self.view.show(&sample(tracer, checks, self.past.clone(), focus)),
        }
        true
    }

    /// Saves how often each transition was taken in an address space that is about to go away, so that the live view's
    /// totals still include that.
    pub fn keep_counts(&mut self, checks: &Checks, id: SpaceId, space: &Space) {
        add_edge_counts(&mut self.past, checks, id, space);
    }
}

fn add_edge_counts(totals: &mut EdgeCounts, checks: &Checks, id: SpaceId, space: &Space) {
    if let Some(choreography) = &checks.choreography {
        add(totals.entry(CheckId::Choreography).or_default(), &choreography.traffic_counts(id, space));
    }
    if let Some(instrumentation) = &space.instrumentation {
        for (number, monitor) in instrumentation.engine.monitors().iter().enumerate() {
            add(totals.entry(CheckId::Automaton(number)).or_default(), &monitor.arrow_counts(&instrumentation.machine));
        }
    }
}

fn add(totals: &mut Vec<u64>, counts: &[u64]) {
    totals.resize(totals.len().max(counts.len()), 0);
    for (total, &count) in totals.iter_mut().zip(counts) {
        *total = total.wrapping_add(count);
    }
}

/// The running copy of a check's automaton in each process, with the means to read its memory. The result is empty for
/// the check of a Go program's goroutines.
fn monitors_of(tracer: &Tracer, check: CheckId) -> Vec<(&Monitor, &ExecutionMode)> {
    let CheckId::Automaton(number) = check else { return Vec::new() };
    let instrumented = tracer.spaces().filter_map(|(_, space)| space.instrumentation.as_ref());
    instrumented.filter_map(|it| Some((it.engine.monitors().get(number)?, &it.machine))).collect()
}

/// Collects the data for one frame of the live terminal view. `counts` starts as the transition counts of the processes
/// that have ended, and `focus` says which property and rows the user is looking at.
fn sample(tracer: &Tracer, checks: &Checks, mut counts: EdgeCounts, focus: Focus) -> Sample {
    for (id, space) in tracer.spaces() {
        add_edge_counts(&mut counts, checks, id, space);
    }
    let focused = monitors_of(tracer, checks.reporter.check(focus.property));
    let mut instances = Vec::new();
    // The table on the screen lists the automaton's instances (one for each monitored object) process by process. So
    // after each process, its number of instances is subtracted from the range of visible rows.
    let mut rows = focus.rows;
    for &(monitor, machine) in &focused {
        let held = monitor.population(machine).into_iter().fold(0, u64::saturating_add) as usize;
        if rows.start < held.min(rows.end) {
            instances.extend(monitor.racy_sample(machine, rows.start..rows.end.min(held)));
        }
        rows = rows.start.saturating_sub(held)..rows.end.saturating_sub(held);
    }
    let row = |Instance { state, binding, variables, history, .. }| Row { state, binding, variables, history };
    let active = focused.into_iter().filter(|(monitor, machine)| monitor.events(*machine) > 0).take(MOST_PROCESSES);
    Sample {
        boards: checks.reporter.all().into_iter().map(|check| board(tracer, checks, check, &counts)).collect(),
        instances: instances.into_iter().map(row).collect(),
        latest: active.flat_map(|(monitor, machine)| monitor.latest_moves(machine)).collect(),
    }
}

/// The diagram of one check for the live terminal view: its nodes and edges with their counts, and its verdict so far.
fn board(tracer: &Tracer, checks: &Checks, check: CheckId, counts: &EdgeCounts) -> PropertySample {
    let summary = checks.reporter.summary(check);
    let mut board = PropertySample {
        name: summary.name.clone(),
        verdict: summary.verdict,
        events: checks.events_so_far(tracer, check),
        nodes: Vec::new(),
        edges: Vec::new(),
    };
    if let CheckId::Automaton(number) = check {
        let mut population = Vec::new();
        for (monitor, machine) in monitors_of(tracer, check) {
            add(&mut population, &monitor.population(machine));
        }
        draw_states(&checks.properties.automata[number], &population, &mut board);
    } else if let Some(choreography) = &checks.choreography {
        draw_roles(choreography, &mut board);
    }
    for (edge, &count) in board.edges.iter_mut().zip(counts.get(&check).into_iter().flatten()) {
        edge.count = count;
    }
    board
}

fn draw_states(automaton: &Automaton, population: &[u64], board: &mut PropertySample) {
    for (index, state) in automaton.property.states.iter().enumerate() {
        let kind = if state.accepting {
            NodeKind::Accepting
        } else if automaton.is_trap(index) {
            NodeKind::Trap
        } else {
            NodeKind::NonAccepting
        };
        let instances = population.get(index).copied().unwrap_or(0);
        board.nodes.push(Node { name: state.name.text.clone(), kind, instances });
    }
    for (from, trigger, to) in automaton.counted_arrows() {
        board.edges.push(Edge { from: *from, label: trigger.to_string(), to: Some(*to), count: 0 });
    }
}

fn draw_roles(choreography: &Choreography, board: &mut PropertySample) {
    let mut roles = Interner::default();
    for (role, action) in choreography.traffic() {
        let (from, _) = roles.insert_full(role);
        board.edges.push(Edge { from, label: action.clone(), to: None, count: 0 });
    }
    for role in roles {
        board.nodes.push(Node { name: role.clone(), kind: NodeKind::Role, instances: 0 });
    }
}
