//! Puts the model together from the views and the flow of channels.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::calls::CallGraph;
use super::flow::{self, Flow};
use super::ir::{Instr, Program};
use super::operations::{Catalogue, Entry};
use super::views::Views;
use crate::go::model::{
    Action, Analysis, Channel, ChannelId, Gap, Interaction, Operation, Origin, Resolution, Role, RoleId, View,
};

/// Fills in all but the files and the findings.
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
    let [calm, stormy] = [false, true].map(|stormy| {
        let mut views = Views::new(catalogue, stormy);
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

    let mut namesakes = HashMap::new();
    let mut roles = Vec::new();
    for ((entry, calm_view), view) in entries.iter().zip(calm).zip(stormy) {
        let name = match entry {
            Entry::Function(function) => &*program.functions[*function].name,
            Entry::Foreign(written) => written,
        };
        let count = namesakes.entry(name).and_modify(|count| *count += 1).or_insert(1);
        let name = if *count == 1 { name.to_owned() } else { format!("{name}_{count}") };
        let many = matches!(entry, Entry::Function(function) if flow.kept.contains(function));
        let view = View { anytime: anytime.iter().copied().collect(), ..view };
        let [may_exit, waits_unseen] = [&calls.may_exit, &calls.waits_unseen]
            .map(|marked| if let Entry::Function(function) = entry { marked[*function] } else { true });
        roles.push(Role { name, spawned_at: Vec::new(), many, may_exit, waits_unseen, view, calm_view });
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

/// Lists the channels that the program may make or use, and gives the operations their final ids.
fn channels(program: &Program, flow: &Flow, calls: &CallGraph, operations: &mut [Operation]) -> Vec<Channel> {
    let made = (0..program.makes.len()).filter(|&make| flow.reached.contains(&program.makes[make].within.0));
    let used = operations.iter().flat_map(|operation| operation.action.channels()).copied();
    let ids: Vec<ChannelId> = made.chain(used).collect::<BTreeSet<_>>().into_iter().collect();
    for operation in operations {
        if let Action::Send(channels) | Action::Receive(channels) | Action::Close(channels) = &mut operation.action {
            channels.iter_mut().for_each(|channel| *channel = ids.partition_point(|id| id < channel));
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
            let (origin, element) = (Origin::Made(make.site.clone()), make.element.clone());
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
        for &(operation, _) in role.calm_view.states.iter().flat_map(|state| &state.transitions) {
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
    // What comes from outside the module may be any channel that has gone there.
    if let Some(unknown) = analysis.channels.iter().position(|channel| channel.origin == Origin::Unknown) {
        let strays = ends[unknown].clone();
        for (_, ends) in analysis.channels.iter().zip(&mut ends).filter(|(channel, _)| channel.escapes) {
            ends.iter_mut().zip(&strays).for_each(|(end, strays)| end.extend(strays));
        }
    }
    let mut interactions = BTreeSet::new();
    for (channel, [senders, receivers]) in analysis.channels.iter().zip(&ends) {
        let pairs = senders.iter().flat_map(|&from| receivers.iter().map(move |&to| (from, to)));
        let possible =
            pairs.filter(|&(from, to)| from != to || analysis.roles[from].many || channel.capacity != Some(0));
        if let Origin::Made(_) = channel.origin {
            interactions.extend(possible.map(|(from, to)| Interaction { from, to, element: channel.element.clone() }));
        }
    }
    Vec::from_iter(interactions)
}
