//! Unfolds each component into an automaton over its own states and values.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::{Family, INDEX, STATE, System, VARIABLES, combinations, step_name, within};
use crate::analysis::verify::Component;
use crate::automata::{Budget, OutOfMemory, Successors, explore, working_bytes};
use crate::base::Interner;
use crate::lang::ir::{Action, Expr};
use crate::lang::model::{Interaction, Machine, ModelBranch};

/// The label of the only transition that a component takes after an error, such as a value out of range or a division
/// by zero. The model checker finds such errors by searching for this label.
pub const FAULT: &str = "\nfault";
/// The messages that each channel of a model can carry are found by fixed-point iteration. Once a channel's set has
/// grown in this many rounds, it is widened to every message that its declaration allows. Otherwise a counter that is
/// sent back and forth would add only one message in each round.
const MAX_GROWTHS: usize = 4;
const STATES_PER_REPORT: usize = 1 << 12;

/// An error in a run of a model: a value has left its range, an expression is undefined, or an invariant is broken.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Fault {
    pub kind: &'static str,
    pub reason: String,
}

/// One state of a component's explicit automaton: a control state of the model's component, together with the values of
/// its variables.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LocalState {
    /// The component's state, index and variables, laid out as [`Family`] shows.
    pub values: Vec<i64>,
    /// The error, such as a value out of range, that has stopped the component in this state, if any.
    pub fault: Option<Box<Fault>>,
}

type Messages = BTreeSet<Vec<i64>>;

pub struct Unfolded {
    pub component: Component,
    pub locals: Interner<LocalState>,
}

impl Unfolded {
    pub fn bytes(&self) -> usize {
        self.component.lts.bytes() + self.locals.len() * local_bytes(&self.locals[0].values)
    }
}

fn local_bytes(values: &[i64]) -> usize {
    size_of::<LocalState>() + size_of_val(values)
}

fn label(name: &str, values: &[impl ToString]) -> String {
    match values {
        [] => name.to_owned(),
        _ => format!("{name}({})", Vec::from_iter(values.iter().map(ToString::to_string)).join(",")),
    }
}

impl System {
    /// Builds each component's explicit automaton over its states and variable values. A component's receives cover
    /// only the messages that some component may send, and those depend on what the sender receives. So the
    /// construction is repeated until no channel has new messages.
    pub(super) fn unfold(&self, budget: Budget) -> Result<Vec<Unfolded>, OutOfMemory> {
        let mut sent = vec![Messages::new(); self.channels.len()];
        let mut growths = vec![0; self.channels.len()];
        let mut unfolded = Vec::from_iter(self.components().map(|_| None::<Unfolded>));
        while unfolded.iter().any(Option::is_none) {
            let messages = sent.clone();
            let mut budget = budget.less(unfolded.iter().flatten().map(Unfolded::bytes).sum());
            for ((machine, family, copy), slot) in self.components().zip(&mut unfolded).filter(|(_, it)| it.is_none()) {
                let start = &family.initial[copy];
                let sent = RefCell::new(&mut sent[..]);
                let name = &machine.name_of(start[INDEX]);
                let explorer = Explorer { system: self, machine, family, name, messages: &messages, sent };
                budget = budget.less(slot.insert(explorer.explore(start, budget)?).bytes());
            }
            let has_grown = Vec::from_iter(sent.iter().zip(&messages).map(|(now, before)| now.len() > before.len()));
            for channel in (0..sent.len()).filter(|&channel| has_grown[channel]) {
                growths[channel] += 1;
                if growths[channel] == MAX_GROWTHS {
                    sent[channel].extend(combinations(&self.channels[channel].fields));
                }
            }
            let has_new_input =
                |step: &ModelBranch| matches!(step.interaction, Interaction::Receive(channel, _) if has_grown[channel]);
            for ((machine, ..), slot) in self.components().zip(&mut unfolded) {
                if machine.moves.iter().any(has_new_input) {
                    *slot = None;
                }
            }
        }
        Ok(unfolded.into_iter().flatten().collect())
    }
}

/// Enumerates the reachable states of one component of a model by itself, assuming that each channel can deliver any of
/// the messages known to be sent on it.
struct Explorer<'a> {
    system: &'a System,
    machine: &'a Machine,
    family: &'a Family,
    name: &'a str,
    messages: &'a [Messages],
    /// For each channel, the messages that may be sent on it. The exploration adds those of this component.
    sent: RefCell<&'a mut [Messages]>,
}

impl Explorer<'_> {
    fn explore(&self, start: &[i64], budget: Budget) -> Result<Unfolded, OutOfMemory> {
        let model = &self.system.model;
        let nothing = Messages::from([Vec::new()]);
        let names = Vec::from_iter(
            self.machine.moves.iter().map(|step| step_name(model, &self.system.channels, &step.interaction)),
        );
        let choices = Vec::from_iter(self.family.choices.iter().map(|ranges| combinations(ranges)));
        // Each transition that is tried counts against the memory budget as an edge, even if its guard fails. That way
        // the budget limits the running time too.
        let mut states = 0;
        let mut tries = 0;
        let mut affordable = Ok(());
        let limit = budget.bytes / (working_bytes(1, 0) + local_bytes(start));
        let initial = LocalState { values: start.to_vec(), fault: None };
        let explored = explore(initial, limit, |local: &LocalState, next| {
            let LocalState { values, fault } = local;
            if fault.is_some() {
                next.push(Some(&FAULT.to_owned()), local.clone());
                return false;
            }
            states += 1;
            let moves = self.machine.moves.iter().zip(&names).zip(&choices);
            for ((step, name), choices) in moves.filter(|((step, _), _)| step.from as i64 == values[STATE]) {
                let messages = if let Interaction::Receive(channel, _) = step.interaction {
                    &self.messages[channel]
                } else {
                    &nothing
                };
                tries += choices.len() * messages.len();
                affordable = affordable.and(budget.afford(working_bytes(states, tries)));
                if affordable.is_err() {
                    continue;
                }
                for choice in choices {
                    for message in messages {
                        self.attempt(step, name.as_deref(), [values, choice, message], next);
                    }
                }
            }
            if states.is_multiple_of(STATES_PER_REPORT) {
                (budget.on_progress)(states, working_bytes(states, tries));
            }
            self.machine.states[values[STATE] as usize].is_final
        });
        let explored = affordable.and(explored.map_err(|_| OutOfMemory))?;
        Ok(Unfolded { component: Component::new(self.name, explored.lts), locals: explored.states })
    }

    /// Tries the transition `step` of a model's component, and adds the resulting state to `next` if the guard holds.
    /// `parts` are the component's state and variables, the values that the transition picks with `choose`, and the
    /// message that it receives.
    ///
    /// If the guard or an argument is undefined, as by a division by zero, the edge gets the error label [`FAULT`]. A
    /// receive keeps its own label, because its error happens only if that message is really sent.
    fn attempt(
        &self,
        step: &ModelBranch,
        name: Option<&str>,
        parts: [&[i64]; 3],
        next: &mut Successors<LocalState, String>,
    ) {
        let [before, _, message] = parts;
        let mut values = parts.concat();
        let offer = self.offer(step, &values);
        let label = match (&offer, &step.interaction) {
            (Ok(None), _) => return,
            (_, Interaction::Receive(..)) => name.map(|name| format!("-{}", label(name, message))),
            (Ok(Some(arguments)), _) => name.map(|name| label(name, arguments)),
            (Err(_), _) => Some(FAULT.to_owned()),
        };
        let after = match offer.and_then(|_| self.perform(&step.actions, &mut values)) {
            Ok(()) => LocalState { values: [&[step.to as i64], &values[INDEX..before.len()]].concat(), fault: None },
            Err(fault) => LocalState { values: before.to_vec(), fault: Some(Box::new(fault)) },
        };
        next.push(label.as_ref(), after);
    }

    /// Evaluates the arguments of the transition `step`, or returns `None` if its guard disables it. If it is a send,
    /// its message is added to `self.sent`.
    fn offer(&self, step: &ModelBranch, values: &[i64]) -> Result<Option<Vec<i128>>, Fault> {
        if let Some((guard, wanted)) = &step.guard
            && (self.evaluate(guard, values)? != 0) != *wanted
        {
            return Ok(None);
        }
        let arguments =
            step.arguments().iter().map(|expr| self.evaluate(expr, values)).collect::<Result<Vec<_>, _>>()?;
        if let Interaction::Send(channel, written) = &step.interaction {
            let name = &self.system.model.channels[*channel].name.text;
            let fields = &self.system.channels[*channel].fields;
            let message = arguments.iter().zip(fields).zip(written).map(|((&value, range), expr)| {
                within(value, range).map_err(|miss| self.fault("range", expr, format!("sends on `{name}` {miss}")))
            });
            self.sent.borrow_mut()[*channel].insert(message.collect::<Result<_, _>>()?);
        }
        Ok(Some(arguments))
    }

    fn perform(&self, actions: &[Action], values: &mut [i64]) -> Result<(), Fault> {
        for action in actions {
            if let Action::Assign { variable, value } = action {
                let name = &self.machine.variables[*variable].name.text;
                values[VARIABLES + variable] = within(self.evaluate(value, values)?, &self.family.ranges[*variable])
                    .map_err(|miss| self.fault("range", value, format!("sets `{name}` to {miss}")))?;
            } else if let Action::If { condition, then, otherwise } = action {
                self.perform(if self.evaluate(condition, values)? != 0 { then } else { otherwise }, values)?;
            }
        }
        Ok(())
    }

    fn evaluate(&self, expr: &Expr, values: &[i64]) -> Result<i128, Fault> {
        let text = self.system.model.source.excerpt(expr.span);
        let value = self.system.evaluate(expr, |cell| values[cell]);
        value.map_err(|why| self.fault("undefined", expr, format!("finds `{text}` undefined: {why}")))
    }

    fn fault(&self, kind: &'static str, expr: &Expr, what: String) -> Fault {
        Fault { kind, reason: format!("{} {what} ({})", self.name, self.system.model.source.location(expr.span)) }
    }
}
