//! Builds each role's views, and assembles them with the flow of channels into an [`Analysis`].
//!
//! `operations` finds the roles and the operations of each instruction, and `summary` turns functions into automata.

mod operations;
mod summary;

use std::collections::{BTreeMap, BTreeSet};

use self::operations::{Catalogue, Entry};
use self::summary::Summariser;
use crate::go::model::{
    Action, Analysis, Channel, ChannelId, Gap, Interaction, Operation, Origin, Resolution, Role, RoleId, View,
};
use crate::go::names::number_repeats;
use crate::go::source::flow::calls::CallGraph;
use crate::go::source::flow::{self, Flow};
use crate::go::source::ir::{Instr, Program};

/// Builds the automaton of each kind of goroutine in `program`, and lists its channels and operations. The caller fills
/// in the source files, and the faults that simulation finds.
pub fn assemble(program: &Program, flow: &Flow, calls: &CallGraph) -> Analysis {
    let mut catalogue = Catalogue::new(program, flow, calls);
    let mut gaps = BTreeSet::new();
    let roles = roles(&mut catalogue, &mut gaps);
    let resolution = resolution(&mut catalogue, &mut gaps);
    let mut operations: Vec<Operation> = catalogue.operations.into_iter().collect();
    let channels = channels(program, flow, calls, &mut operations);
    let mut analysis =
        Analysis { roles, channels, operations, resolution, gaps: Vec::from_iter(gaps), ..Analysis::default() };
    analysis.interactions = interactions(&analysis);
    let elements = analysis.channels.iter().map(|channel| &channel.element);
    analysis.inexact_types = elements.filter(|element| program.types.is_inexact(element)).cloned().collect();
    analysis
}

fn roles(catalogue: &mut Catalogue, gaps: &mut BTreeSet<Gap>) -> Vec<Role> {
    let Catalogue { program, flow, calls, .. } = *catalogue;
    let entries: Vec<Entry> = catalogue.roles.iter().cloned().collect();
    let [without_panics, with_panics] = [false, true].map(|with_panics| {
        let mut views = Summariser::new(catalogue, with_panics);
        let start = |entry: &Entry| if let Entry::Function(function) = entry { Some(*function) } else { None };
        let all: Vec<View> = entries.iter().map(|entry| views.view(start(entry))).collect();
        gaps.append(&mut views.gaps);
        all
    });
    let mut anytime = catalogue.below(flow.callbacks.iter().chain(&program.initialisers).copied());
    anytime.extend(catalogue.possible_receives());
    for &callback in flow.callbacks.iter().filter(|&&callback| calls.communicates(callback)) {
        let function = &program.functions[callback];
        let why =
            format!("{} may be called from outside the module, so any goroutine may do what it does", function.name);
        gaps.insert(Gap { at: function.positions[0], why });
    }

    let names = entries.iter().map(|entry| match entry {
        Entry::Function(function) => program.functions[*function].name.clone(),
        Entry::Foreign(written) => written.to_string(),
    });
    let named_entries = entries.iter().zip(number_repeats(names, '_'));
    let mut roles = Vec::new();
    for (((entry, name), view_without_panics), view) in named_entries.zip(without_panics).zip(with_panics) {
        let many = matches!(entry, Entry::Function(function) if flow.kept.contains(function));
        let view = View { anytime: anytime.iter().copied().collect(), ..view };
        let [may_exit, waits_unseen] = [&calls.may_exit, &calls.waits_unseen]
            .map(|marked| if let Entry::Function(function) = entry { marked[*function] } else { true });
        roles.push(Role { name, spawned_at: Vec::new(), many, may_exit, waits_unseen, view, view_without_panics });
    }
    for (point, site) in catalogue.go_statements() {
        for role in catalogue.spawned(point) {
            let role = &mut roles[role];
            role.many |= calls.repeats(point) || !role.spawned_at.is_empty();
            role.spawned_at.push(site.clone());
        }
    }
    roles
}

fn resolution(catalogue: &mut Catalogue, gaps: &mut BTreeSet<Gap>) -> Resolution {
    let mut resolution = Resolution::default();
    let flow = catalogue.flow;
    for point in flow.reached.iter().flat_map(|&function| catalogue.points(function)).collect::<Vec<_>>() {
        if matches!(catalogue.instr(point), Instr::Go(..)) {
            continue;
        }
        for operation in catalogue.at(point, &BTreeMap::new()) {
            let operation = &catalogue.operations[operation];
            resolution.total += 1;
            if operation.action.channels().contains(&flow::UNKNOWN) {
                let why = "this channel may come from outside the module, or by way of it, so it may be any".to_owned();
                gaps.insert(Gap { at: operation.site.at, why });
            } else {
                resolution.resolved += 1;
            }
        }
    }
    resolution
}

/// Lists the channels that the program may make or use, and renumbers the channels in `operations` as indices into that
/// list.
fn channels(program: &Program, flow: &Flow, calls: &CallGraph, operations: &mut [Operation]) -> Vec<Channel> {
    let is_reached = |&make: &usize| {
        let (function, _) = program.makes[make].within;
        flow.reached.contains(&function)
    };
    let made = (0..program.makes.len()).filter(is_reached);
    let used = operations.iter().flat_map(|operation| operation.action.channels()).copied();
    let ids: Vec<ChannelId> = made.chain(used).collect::<BTreeSet<_>>().into_iter().collect();
    for operation in operations {
        if let Action::Send(channels) | Action::Receive(channels) | Action::Close(channels) = &mut operation.action {
            for channel in channels {
                *channel = ids.partition_point(|id| id < channel);
            }
        }
    }
    let external =
        |origin, element: &str| Channel { origin, element: element.into(), capacity: None, many: true, escapes: true };
    let channels = ids.into_iter().map(|id| match id {
        flow::TIMER => external(Origin::Timer, "time.Time"),
        flow::CONTEXT => external(Origin::Context, "struct{}"),
        flow::UNKNOWN => external(Origin::Unknown, ""),
        _ => {
            let make = &program.makes[id];
            let origin = Origin::Made(make.site.clone());
            let element = make.element.clone();
            Channel {
                origin,
                element,
                capacity: make.capacity,
                many: calls.repeats(make.within),
                escapes: flow.escapes(id),
            }
        }
    });
    channels.collect()
}

fn interactions(analysis: &Analysis) -> Vec<Interaction> {
    let mut ends: Vec<[BTreeSet<RoleId>; 2]> = vec![Default::default(); analysis.channels.len()];
    for (id, role) in analysis.roles.iter().enumerate() {
        for &(operation, _) in role.view_without_panics.states.iter().flat_map(|state| &state.transitions) {
            let (end, channels) = match &analysis.operations[operation].action {
                Action::Send(channels) => (0, channels),
                Action::Receive(channels) => (1, channels),
                Action::Close(_) | Action::Spawn(_) => continue,
            };
            for &channel in channels {
                ends[channel][end].insert(id);
            }
        }
    }
    // A channel of unknown origin may be any channel that has escaped, so its senders and receivers count for those
    // too.
    if let Some(unknown) = analysis.channels.iter().position(|channel| channel.origin == Origin::Unknown) {
        let strays = ends[unknown].clone();
        for (_, ends) in analysis.channels.iter().zip(&mut ends).filter(|(channel, _)| channel.escapes) {
            for (end, strays) in ends.iter_mut().zip(&strays) {
                end.extend(strays);
            }
        }
    }
    let mut interactions = BTreeSet::new();
    for (id, (channel, [senders, receivers])) in analysis.channels.iter().zip(&ends).enumerate() {
        let pairs = senders.iter().flat_map(|&from| receivers.iter().map(move |&to| (from, to)));
        let possible = pairs.filter(|&(from, to)| analysis.can_deliver(from, to, id));
        if let Origin::Made(_) = channel.origin {
            interactions.extend(possible.map(|(from, to)| Interaction { from, to, element: channel.element.clone() }));
        }
    }
    Vec::from_iter(interactions)
}
