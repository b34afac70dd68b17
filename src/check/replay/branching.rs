//! Properties as an automaton for a search, which goes back to earlier states to try other events.
//!
//! Events are given as the lines of a trace and run through the steps of `replay`, so a counterexample replays as it
//! was found. A state is a snapshot of the engine, and two are the same if no later event could tell them apart.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::{Result, bail};

use super::{Named, Replay, events_by_name};
use crate::base::Interner;
use crate::base::value::Value;
use crate::check::bind;
use crate::check::bind::trace::Column;
use crate::check::trace;
use crate::engine::{Ask, Engine, Instance, Local, Rewinder, Snapshot, Source};
use crate::lang::ir::{Action, BinaryOp, Expr, ExprKind, Piece, Property, Trigger};

/// For the instances of one state.
const MEMORY_LIMIT: u64 = 64 << 20;

/// The states are numbered from 0, which is the start.
pub struct Branching {
    replay: Replay,
    names: Vec<String>,
    events: Vec<Named>,
    rewinder: Rewinder,
    /// For each property, the variables that a verdict can depend on.
    decisive: Vec<BTreeSet<String>>,
    descriptions: Interner<String>,
    /// With whether an exit there would be a violation.
    snapshots: Vec<(Snapshot, bool)>,
    has_moved: Vec<bool>,
    size: usize,
}

impl Branching {
    pub fn new(properties: &[Property]) -> Result<Self> {
        let automata = properties.iter().map(|property| bind::automaton(property.clone(), Source::Trace, None));
        let mut replay = Replay::new(automata.collect::<Result<_>>()?, MEMORY_LIMIT)?;
        let (names, events) = events_by_name(&replay.automata)?;
        let rewinder = Rewinder::new(&replay.local, &mut replay.checker.engine)?;
        let (decisive, has_moved) =
            (properties.iter().map(decisive_variables).collect(), vec![false; properties.len()]);
        let (descriptions, snapshots, size) = Default::default();
        let mut branching =
            Self { replay, names, events, rewinder, decisive, descriptions, snapshots, has_moved, size };
        branching.keep()?;
        Ok(branching)
    }

    /// Each event's name, what the properties read from it, and whether they wait for its return.
    pub fn events(&self) -> impl Iterator<Item = (&str, Vec<Column>, bool)> {
        self.names.iter().zip(&self.events).map(|(name, named)| {
            let has_return = named.triggers.iter().any(|(_, trigger)| matches!(trigger, Trigger::Return(_)));
            (name.as_str(), named.columns.borrow().items().to_vec(), has_return)
        })
    }

    /// The state after some lines of a trace, or `None` if they violate a property.
    pub fn step(&mut self, from: u32, lines: &str) -> Result<Option<u32>> {
        let Self { replay, names, events, .. } = self;
        self.rewinder.restore(&replay.local, &self.snapshots[from as usize].0)?;
        let mut outcome = Ok(true);
        let wanted = |name: &str| names.iter().position(|known| known == name);
        trace::read(lines.as_bytes(), "the model's trace", wanted, &[], |record| {
            let variant = replay.load(events, &record)?;
            let (engine, local) = (&mut replay.checker.engine, &replay.local);
            for &(_, step) in &events[record.event].variants[variant].steps {
                local.run(step, &mut replay.frame, &mut |ask, first, second| {
                    engine.drain(local);
                    if matches!(outcome, Ok(true)) {
                        outcome = holds(engine, local, ask, first, second);
                    }
                    Some(u64::from(ask == Ask::Drain))
                });
            }
            Ok(())
        })?;
        if outcome? { self.keep().map(Some) } else { Ok(None) }
    }

    pub fn is_pending(&self, state: u32) -> bool {
        self.snapshots[state as usize].1
    }

    /// Whether any event so far has moved an instance of this property.
    pub fn has_moved(&self, property: usize) -> bool {
        self.has_moved[property]
    }

    /// The bytes that the states take.
    pub fn size(&self) -> usize {
        self.size
    }

    fn keep(&mut self) -> Result<u32> {
        let (local, mut description, mut is_pending) = (&self.replay.local, String::new(), false);
        for (number, monitor) in self.replay.checker.engine.monitors().iter().enumerate() {
            let pending = monitor.pending(local);
            is_pending |= pending > 0;
            self.has_moved[number] |= monitor.events(local) > 0;
            writeln!(
                description,
                "{pending}{}",
                describe(monitor.instances(local, u64::MAX)?, &self.decisive[number])
            )?;
        }
        let length = description.capacity();
        let (state, is_new) = self.descriptions.insert_full(description);
        if is_new {
            let snapshot = self.rewinder.save(local)?;
            self.size += length + snapshot.size();
            self.snapshots.push((snapshot, is_pending));
        }
        Ok(state as u32)
    }
}

/// Whether the properties still hold after a step has made this request.
fn holds(engine: &Engine, local: &Local, ask: Ask, first: u64, second: u64) -> Result<bool> {
    match ask {
        Ask::Memory => bail!("the instances of one state need more than {} MiB", MEMORY_LIMIT >> 20),
        Ask::Judge => {
            let monitor = &engine.monitors()[first as usize];
            let source = &monitor.automaton.property.source;
            let lacks = |span| format!("it has no value for `{}` ({})", source.excerpt(span), source.location(span));
            monitor.finding(local, second)?.obstacle(lacks).map_or(Ok(false), |reason| bail!(reason))
        }
        _ => Ok(true),
    }
}

/// All of some instances that matters later. Of their lineages, that is only which of two would be copied for a binding
/// that has both as parts.
fn describe(mut instances: Vec<Instance>, decisive: &BTreeSet<String>) -> String {
    instances.sort_by_cached_key(|instance| format!("{:?}", instance.binding));
    let differ = |one: &Value, other: &Value| match (one, other) {
        (Value::Integer(one), Value::Integer(other)) => *one as u64 != *other as u64,
        (Value::Address(_), Value::Address(_)) | (Value::Text(_), Value::Text(_)) => one != other,
        _ => false,
    };
    let conflict = |one: &Instance, other: &Instance| {
        one.binding.iter().any(|(key, value)| other.binding.iter().any(|it| it.0 == *key && differ(value, &it.1)))
    };
    let mut text = String::new();
    for instance in &instances {
        let variables = instance.variables.iter().filter(|(name, _)| decisive.contains(name)).map(|(_, value)| value);
        let is_elder =
            |&other: &usize| instances[other].lineage < instance.lineage && !conflict(&instances[other], instance);
        let elders = Vec::from_iter((0..instances.len()).filter(is_elder));
        _ = write!(text, "{:?}{}{:?}{elders:?}", instance.binding, instance.state, Vec::from_iter(variables));
    }
    text
}

/// A counter that is only printed would give a model that runs for ever endless states, and is left out of them.
fn decisive_variables(property: &Property) -> BTreeSet<String> {
    /// If `is_spare`, the value does not matter, and only the operands of what could be undefined do.
    fn gather(expr: &Expr, is_spare: bool, names: &mut BTreeSet<String>) {
        let is_spare = is_spare
            && matches!(expr.kind, ExprKind::Name(_) | ExprKind::Binary(BinaryOp::Add | BinaryOp::Subtract, ..));
        match &expr.kind {
            ExprKind::Name(name) if !is_spare => _ = names.insert(name.clone()),
            _ => expr.operands().for_each(|operand| gather(operand, is_spare, names)),
        }
    }
    let mut names = BTreeSet::new();
    let transitions = property.states.iter().flat_map(|state| &state.transitions);
    transitions.flat_map(|transition| &transition.guard).for_each(|guard| gather(guard, false, &mut names));
    let actions = property.actions();
    loop {
        let known = names.len();
        for action in &actions {
            match action {
                Action::Assign { variable, value } => {
                    gather(value, !names.contains(&property.variables[*variable].name.text), &mut names)
                }
                Action::If { condition, .. } => gather(condition, false, &mut names),
                Action::Print(pieces) => {
                    for piece in pieces {
                        if let Piece::Value(value, _) = piece {
                            gather(value, true, &mut names);
                        }
                    }
                }
                Action::Store { .. } | Action::Order(..) => {}
            }
        }
        if names.len() == known {
            return names;
        }
    }
}
