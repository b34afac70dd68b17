//! A violation as SARIF's `result` object.

use std::path::Path;

use serde_json::{Value as Json, json};

use super::locations::Locations;
use super::message::message;
use crate::base::frames::{first_in_own_source, is_runtime};
use crate::base::report::{GoFinding, Move, StackFrame, Violation, ViolationKind};
use crate::lang::ir::{Property, Trigger};

/// The result for `violation`, whose primary location is `location`.
pub fn result(violation: &Violation, location: Option<Json>, locations: &Locations) -> Json {
    let binding: Json = violation.binding.iter().map(|(name, value)| (name.clone(), json!(value))).collect();
    json!({
        "ruleId": violation.property,
        "level": "error",
        "message": message(violation.render_brief().trim_start_matches("monitor: ")),
        "locations": Vec::from_iter(location),
        "occurrenceCount": violation.count.max(violation.go.as_ref().map_or(1, |finding| finding.count)),
        "stacks": stacks(violation, locations),
        "codeFlows": code_flow(violation, locations).map(|flow| [flow]),
        "relatedLocations": violation.go.as_ref().map(|finding| go_locations(finding, locations)),
        "properties": {
            "kind": violation.kind.to_string(),
            "state": violation.state,
            "binding": binding,
            "executable": violation.executable,
        },
    })
}

/// The frame of `stack` that best stands for it: one in the program's own source, or else one outside the runtime.
fn best_frame(stack: &[StackFrame]) -> Option<&StackFrame> {
    first_in_own_source(stack).or_else(|| stack.iter().find(|frame| !is_runtime(frame)))
}

/// The frame at which a code host is to show `violation`. `properties` are all that were checked.
///
/// If the event is a call, this is the caller, since every bad call of one function would otherwise be shown at that
/// function's first line. If the runtime made the call on its own, as it does at exit, this is where the program last
/// moved the instance.
pub fn guilty_frame<'a>(violation: &'a Violation, properties: &[Property]) -> Option<&'a StackFrame> {
    let stack = violation.main_stack();
    let caller = if is_at_call(violation, properties) { stack.get(1..).and_then(first_in_own_source) } else { None };
    let earlier = || violation.history.iter().rev().find_map(|step| best_frame(&step.stack));
    let spawned = || violation.go.as_ref()?.goroutine.spawned_at.as_ref();
    caller.or_else(|| best_frame(stack)).or_else(earlier).or_else(spawned)
}

/// Whether `violation` happened at the call of a function, which is then the first frame of its backtrace.
fn is_at_call(violation: &Violation, properties: &[Property]) -> bool {
    let event = violation.cause.as_ref().map(|cause| &cause.event).or(violation.history.last().map(|step| &step.event));
    let own = properties.iter().filter(|property| property.name == violation.property);
    let mut triggers = own.flat_map(Property::transitions).map(|transition| &transition.event.trigger);
    violation.kind != ViolationKind::Pending
        && triggers.any(|trigger| matches!(trigger, Trigger::Call(_)) && Some(&trigger.to_string()) == event)
}

/// The location of a violation that has no stack, as in a replay, since code hosts drop a result without one. It is in
/// the property's file, at the guard if there is one. A stock property has no file, so the trace takes its place.
pub fn input_location(
    violation: &Violation,
    property: Option<&Property>,
    subject: &str,
    locations: &Locations,
) -> Option<Json> {
    let is_file = |name: &&str| Path::new(name).is_file();
    match property.map(|property| property.source.name.as_str()).filter(is_file) {
        Some(file) => {
            let guard = violation.cause.as_ref().and_then(|cause| cause.location.strip_prefix(file)?.strip_prefix(':'));
            Some(locations.of_line(file, guard.and_then(|line| line.parse().ok())))
        }
        None => is_file(&subject).then(|| locations.of_line(subject, None)),
    }
}

/// The backtrace, and then the stack of each move in the history. The backtrace of a pending instance is left out,
/// because it only shows the exit.
fn stacks(violation: &Violation, locations: &Locations) -> Vec<Json> {
    let stack = |title: &str, frames: &[StackFrame]| {
        let frames = frames.iter().map(|frame| {
            let properties = frame.build_id.as_ref().map(|id| json!({"buildId": id}));
            json!({"location": locations.of_frame(frame), "module": frame.module, "properties": properties})
        });
        json!({"message": message(title), "frames": frames.collect::<Json>()})
    };
    let mut stacks = Vec::new();
    if violation.kind != ViolationKind::Pending && !violation.backtrace.is_empty() {
        stacks.push(stack("Backtrace", &violation.backtrace));
    }
    // SARIF forbids equal stacks in one result, so the moves of a loop are told apart by their numbers.
    for (number, step) in (1..).zip(&violation.history) {
        if !step.stack.is_empty() {
            stacks.push(stack(&format!("Move {number}: {}", describe(step)), &step.stack));
        }
    }
    stacks
}

/// The history as a path through the source, which code hosts show although they ignore stacks.
fn code_flow(violation: &Violation, locations: &Locations) -> Option<Json> {
    let mut steps = Vec::new();
    for step in &violation.history {
        if let Some(frame) = best_frame(&step.stack).or(step.stack.first()) {
            let mut location = locations.of_frame(frame);
            location["message"] = message(&describe(step));
            steps.push(json!({"location": location}));
        }
    }
    (!steps.is_empty()).then(|| json!({"threadFlows": [{"locations": steps}]}))
}

fn describe(step: &Move) -> String {
    if step.is_hold {
        return format!("{} took {}", step.event, step.to);
    }
    let life = if step.is_former { ", in the key's former life" } else { "" };
    format!("{} led from {} to {}{life}", step.event, step.from, step.to)
}

/// The other places that explain a violation by a goroutine.
fn go_locations(finding: &GoFinding, locations: &Locations) -> Vec<Json> {
    let mut places = vec![(&finding.goroutine.spawned_at, "The goroutine was spawned here.".to_owned())];
    for channel in &finding.channels {
        places.push((&channel.made_at, "The channel was made here.".to_owned()));
        places.push((&channel.closed_at, "The channel was closed here.".to_owned()));
    }
    for holder in &finding.waits_for {
        places.push((&holder.at, format!("{} waits here to {}.", holder.goroutine.role, holder.action)));
    }
    let mut related = Vec::new();
    for (frame, text) in places {
        if let Some(frame) = frame {
            let mut location = locations.of_frame(frame);
            location["id"] = json!(related.len());
            location["message"] = message(&text);
            related.push(location);
        }
    }
    related
}
