//! Properties as an automaton for a search, which goes back to earlier states to try other events.
//!
//! Events run through the same steps as in a replay, so a counterexample replays as it was found. A state is a snapshot
//! of the engine, and two are the same if no later event could tell them apart.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::{Result, bail};

use super::event::{Numbered, TypedEvent};
use super::steps::{PendingUpcall, Steps};
use crate::base::Interner;
use crate::base::value::Value;
use crate::check::bind::trace::Column;
use crate::check::verdicts::{Conclusion, EventLocation, Instances};
use crate::engine::{Engine, Instance, Local, Rewinder, Snapshot, Upcall};
use crate::lang::ir::{Action, BinaryOp, Expr, ExprKind, Piece, Property};

/// The most bytes that the instances of the properties' automata may take in any one state of the model checker's
/// search.
const MEMORY_LIMIT: u64 = 64 << 20;

/// Presents a set of properties to the model checker as one automaton, which can be stepped from any earlier state.
/// Each state is a snapshot of all instances of the properties. States are numbered from 0, the initial one.
pub struct Branching {
    steps: Steps,
    rewinder: Rewinder,
    /// For each property, the names of those of its variables that can affect whether it is violated. The others, such
    /// as a counter that is only printed, are ignored when the model checker compares states.
    decisive: Vec<BTreeSet<String>>,
    /// For each numbered state of the properties' automata, a canonical string of everything in it that can affect a
    /// verdict. The model checker treats snapshots with equal strings as the same state.
    descriptions: Interner<String>,
    states: Vec<SavedState>,
    has_moved: Vec<bool>,
    size: usize,
}

struct SavedState {
    snapshot: Snapshot,
    /// Whether some property is in a non-accepting state here, so that it would be violated if the program exited.
    is_pending: bool,
}

/// What the properties need from the events called `name`: which values they read, and whether they also handle the
/// function's return.
pub struct EventUse {
    pub name: String,
    /// The values that the properties read from an event of this name.
    pub columns: Vec<Column>,
    /// Whether some property has a transition on the return of this function, as opposed to its call.
    pub has_return: bool,
}

impl Branching {
    pub fn new(properties: &[Property]) -> Result<Self> {
        let mut steps = Steps::new(properties.to_vec(), MEMORY_LIMIT, None)?;
        if let Some(&timed) = steps.timed.first() {
            let name = &properties[timed].name;
            bail!("`{name}` uses `now()` or `timeout`, but a model has no clock; check a program or a trace instead");
        }
        for property in properties {
            if let Some((_, span)) = property.contexts().into_iter().find(|(context, _)| context.is_about_thread()) {
                let (name, call) = (&property.name, property.source.excerpt(span));
                bail!(
                    "`{name}` uses `{call}`, but a model has no threads or stacks; check a program or a trace instead"
                );
            }
        }
        if let Some(Property { name, .. }) = properties.iter().find(|property| property.asks_reachability()) {
            bail!("`{name}` uses `while reachable`, but a model has no memory to search; check it on a program");
        }
        if let Some(Property { name, .. }) = properties.iter().find(|property| property.acyclic.is_some()) {
            bail!(
                "`{name}` is `acyclic`, and a model's states do not include an order; check it on a program or a trace"
            );
        }
        let rewinder = Rewinder::new(&steps.local, &mut steps.engine)?;
        let mut branching = Self {
            steps,
            rewinder,
            decisive: properties.iter().map(decisive_variables).collect(),
            descriptions: Interner::default(),
            states: Vec::new(),
            has_moved: vec![false; properties.len()],
            size: 0,
        };
        branching.save_state()?;
        Ok(branching)
    }

    /// The uses of the events that the properties name, and of those among `others` that their wildcards match.
    pub fn events<'a>(&mut self, others: impl Iterator<Item = &'a str>) -> Result<Vec<EventUse>> {
        let names = self.steps.names.clone();
        let mut all = Interner::from_iter(names.written());
        for name in others {
            all.insert(name);
        }
        let mut uses = Vec::new();
        for (name, number) in all.into_iter().filter_map(|name| Some((name.to_owned(), names.number(name)?))) {
            let handler = self.steps.handler(number)?;
            uses.push(EventUse { name, columns: handler.columns(), has_return: handler.has_return() });
        }
        Ok(uses)
    }

    /// The state that `events` lead to from the state `from`, or `None` if they violate a property.
    pub fn step(&mut self, from: u32, events: &[TypedEvent]) -> Result<Option<u32>> {
        self.rewinder.restore(&self.steps.local, &self.states[from as usize].snapshot)?;
        let mut outcome = Ok(true);
        for (event, index) in events.iter().zip(1..) {
            let Some(name_number) = self.steps.names.number(&event.name) else { continue };
            self.steps.run(&Numbered { event, name_number, index }, |engine, local, upcall| {
                // What the properties print during the search is dropped. It is printed later, when a counterexample is
                // replayed.
                engine.drain_log(local);
                if matches!(outcome, Ok(true)) {
                    outcome = still_hold(engine, local, &upcall);
                }
                u64::from(upcall.kind == Upcall::Drain)
            })?;
        }
        if outcome? { self.save_state().map(Some) } else { Ok(None) }
    }

    /// Whether some property is non-accepting in `state`, so that it would be violated if the program exited there.
    pub fn is_pending(&self, state: u32) -> bool {
        self.states[state as usize].is_pending
    }

    /// Whether the property with this index has taken a transition on any event of the search so far.
    pub fn has_moved(&self, property: usize) -> bool {
        self.has_moved[property]
    }

    /// The memory that the saved states and their descriptions take, in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Returns the number by which the model checker knows the current state of all the properties' automata. If that
    /// state is new, its memory is saved, so that the search can return to it.
    fn save_state(&mut self) -> Result<u32> {
        let local = &self.steps.local;
        let mut description = String::new();
        let mut is_pending = false;
        for (number, monitor) in self.steps.engine.monitors().iter().enumerate() {
            let pending = monitor.pending(local);
            is_pending |= pending > 0;
            self.has_moved[number] |= monitor.events(local) > 0;
            let instances = describe(monitor.instances(local, u64::MAX)?, &self.decisive[number]);
            writeln!(description, "{pending}{instances}")?;
        }
        let length = description.capacity();
        let (state, is_new) = self.descriptions.insert_full(description);
        if is_new {
            let snapshot = self.rewinder.save(local)?;
            self.size += length + snapshot.size();
            self.states.push(SavedState { snapshot, is_pending });
        }
        Ok(state as u32)
    }
}

/// Whether the properties still hold after their generated code has made `upcall`, a call back into the monitor that
/// may report a violation. It is an error if that cannot be decided, as when a value is missing or memory runs out.
fn still_hold(engine: &Engine, local: &Local, upcall: &PendingUpcall) -> Result<bool> {
    match upcall.kind {
        Upcall::GrowArena => bail!("the instances of one state need more than {} MiB", MEMORY_LIMIT >> 20),
        Upcall::ReportFinding => {
            match Instances::of(engine, local, upcall.first as usize)?.conclude(upcall.second, EventLocation::Model)? {
                // `Excused` is for a violation that events missed before an attach could explain. A model is explored
                // from its initial state and misses no events, so that case never arises here.
                Conclusion::Ignored | Conclusion::Excused => Ok(true),
                Conclusion::GivenUp(reason) => bail!(reason),
                Conclusion::Violated { .. } => Ok(false),
            }
        }
        _ => Ok(true),
    }
}

/// A canonical string of an automaton's `instances`, by which the model checker recognises equivalent states. It holds
/// each instance's keys, its state and its `decisive` variables, those that can affect a verdict. Creation times
/// (`lineage`) matter only for which of two instances with compatible keys is cloned for a new combination of keys, so
/// only the order within such pairs is included.
fn describe(mut instances: Vec<Instance>, decisive: &BTreeSet<String>) -> String {
    instances.sort_by_cached_key(|instance| format!("{:?}", instance.binding));
    let differ = |one: &Value, other: &Value| match (one, other) {
        (Value::Integer(one), Value::Integer(other)) => *one as u64 != *other as u64,
        (Value::Address(_), Value::Address(_)) | (Value::Text(_), Value::Text(_)) => one != other,
        _ => false,
    };
    let conflict = |one: &Instance, other: &Instance| {
        one.binding.iter().any(|(key, value)| {
            other.binding.iter().any(|(other_key, other_value)| other_key == key && differ(value, other_value))
        })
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

/// The variables of `property` that can affect whether it is violated. The model checker ignores the others when it
/// compares states: a counter that is only printed would otherwise make the state space of a looping model infinite.
fn decisive_variables(property: &Property) -> BTreeSet<String> {
    /// Adds to `names` the variables in `expr` that can affect a verdict. `is_spare` says that the value of `expr`
    /// itself cannot, as when it is only printed. Variables that are only added or subtracted are then skipped, but the
    /// operands of any other operation still count, since it could fail, as a division can.
    fn gather(expr: &Expr, is_spare: bool, names: &mut BTreeSet<String>) {
        let is_spare = is_spare
            && matches!(expr.kind, ExprKind::Name(_) | ExprKind::Binary(BinaryOp::Add | BinaryOp::Subtract, ..));
        match &expr.kind {
            ExprKind::Name(name) if !is_spare => {
                names.insert(name.clone());
            }
            _ => {
                for operand in expr.operands() {
                    gather(operand, is_spare, names);
                }
            }
        }
    }
    let mut names = BTreeSet::new();
    let transitions = property.states.iter().flat_map(|state| &state.transitions);
    for guard in transitions.filter_map(|transition| transition.guard.as_ref()) {
        gather(guard, false, &mut names);
    }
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
                Action::Store { .. } | Action::Debugger(..) | Action::Order { .. } => {}
            }
        }
        if names.len() == known {
            return names;
        }
    }
}
