//! Unfolds each component into an automaton over its own states and values.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::{Family, INDEX, STATE, System, VARIABLES, combinations, step_name, within};
use crate::analysis::verify::Component;
use crate::automata::{Budget, OutOfMemory, Successors, explore, working_bytes};
use crate::base::Interner;
use crate::lang::ir::{Action, Expr};
use crate::lang::model::{Deed, Machine, ModelBranch};

/// What a component does once it has met a fault.
pub const FAULT: &str = "\nfault";
/// A channel whose messages have grown in so many rounds is taken to carry all that it can, as for a counter.
const MAX_GROWTHS: usize = 4;
const STATES_PER_REPORT: usize = 1 << 12;

/// A value has left its range, or an expression is undefined.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Fault {
    pub kind: &'static str,
    pub reason: String,
}

/// A state of a component's automaton: its values, and the fault that has stopped it there.
pub type Local = (Vec<i64>, Option<Box<Fault>>);

type Messages = BTreeSet<Vec<i64>>;

pub struct Unfolded {
    pub component: Component,
    pub locals: Interner<Local>,
}

impl Unfolded {
    pub fn bytes(&self) -> usize {
        self.component.lts.bytes() + self.locals.len() * local_bytes(&self.locals[0].0)
    }
}

fn local_bytes(values: &[i64]) -> usize {
    size_of::<Local>() + size_of_val(values)
}

fn label(name: &str, values: &[impl ToString]) -> String {
    match values {
        [] => name.to_owned(),
        _ => format!("{name}({})", Vec::from_iter(values.iter().map(ToString::to_string)).join(",")),
    }
}

impl System {
    /// A component is offered only the messages that another may send, which depend on what that one receives. The
    /// rounds go on until no channel has new ones.
    pub(super) fn unfold(&self, budget: Budget) -> Result<Vec<Unfolded>, OutOfMemory> {
        let (mut sent, mut growths) = (vec![Messages::new(); self.channels.len()], vec![0; self.channels.len()]);
        let mut unfolded = Vec::from_iter(self.components().map(|_| None::<Unfolded>));
        while unfolded.iter().any(Option::is_none) {
            let messages = sent.clone();
            let mut budget = budget.less(unfolded.iter().flatten().map(Unfolded::bytes).sum());
            for ((machine, family, copy), slot) in self.components().zip(&mut unfolded).filter(|(_, it)| it.is_none()) {
                let (start, sent) = (&family.initial[copy], RefCell::new(&mut sent[..]));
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
            let has_news = |step: &ModelBranch| matches!(step.deed, Deed::Receive(channel, _) if has_grown[channel]);
            for ((machine, ..), slot) in self.components().zip(&mut unfolded) {
                slot.take_if(|_| machine.moves.iter().any(has_news));
            }
        }
        Ok(unfolded.into_iter().flatten().collect())
    }
}

/// Explores one component by itself, offering it the messages that are known of each channel.
struct Explorer<'a> {
    system: &'a System,
    machine: &'a Machine,
    family: &'a Family,
    name: &'a str,
    messages: &'a [Messages],
    /// What it may send on each channel.
    sent: RefCell<&'a mut [Messages]>,
}

impl Explorer<'_> {
    fn explore(&self, start: &[i64], budget: Budget) -> Result<Unfolded, OutOfMemory> {
        let (model, nothing) = (&self.system.model, Messages::from([Vec::new()]));
        let names =
            Vec::from_iter(self.machine.moves.iter().map(|step| step_name(model, &self.system.channels, &step.deed)));
        let choices = Vec::from_iter(self.family.choices.iter().map(|ranges| combinations(ranges)));
        // Each try is charged as an edge, which bounds the time too.
        let (mut states, mut tries, mut affordable) = (0, 0, Ok(()));
        let limit = budget.bytes / (working_bytes(1, 0) + local_bytes(start));
        let explored = explore((start.to_vec(), None), limit, |(values, fault): &Local, next| {
            if fault.is_some() {
                next.push(Some(&FAULT.to_owned()), (values.clone(), fault.clone()));
                return false;
            }
            states += 1;
            let moves = self.machine.moves.iter().zip(&names).zip(&choices);
            for ((step, name), choices) in moves.filter(|((step, _), _)| step.from as i64 == values[STATE]) {
                let messages =
                    if let Deed::Receive(channel, _) = step.deed { &self.messages[channel] } else { &nothing };
                tries += choices.len() * messages.len();
                affordable = affordable.and(budget.afford(working_bytes(states, tries)));
                for choice in choices.iter().filter(|_| affordable.is_ok()) {
                    for message in messages {
                        self.attempt(step, name.as_deref(), [values, choice, message], next);
                    }
                }
            }
            if states.is_multiple_of(STATES_PER_REPORT) {
                (budget.on_progress)(states, working_bytes(states, tries));
            }
            self.machine.states[values[STATE] as usize].1
        });
        let explored = affordable.and(explored.map_err(|_| OutOfMemory))?;
        Ok(Unfolded { component: Component::new(self.name, explored.lts), locals: explored.states })
    }

    /// A fault in a guard or an argument comes in place of the step, unless it takes a message to get there.
    fn attempt(
        &self,
        step: &ModelBranch,
        name: Option<&str>,
        parts: [&[i64]; 3],
        next: &mut Successors<Local, String>,
    ) {
        let ([before, _, message], mut values) = (parts, parts.concat());
        let offer = self.offer(step, &values);
        let label = match (&offer, &step.deed) {
            (Ok(None), _) => return,
            (_, Deed::Receive(..)) => name.map(|name| format!("-{}", label(name, message))),
            (Ok(Some(arguments)), _) => name.map(|name| label(name, arguments)),
            (Err(_), _) => Some(FAULT.to_owned()),
        };
        let after = match offer.and_then(|_| self.perform(&step.actions, &mut values)) {
            Ok(()) => ([&[step.to as i64], &values[INDEX..before.len()]].concat(), None),
            Err(fault) => (before.to_vec(), Some(Box::new(fault))),
        };
        next.push(label.as_ref(), after);
    }

    /// The arguments of a move, if its guard lets it be taken.
    fn offer(&self, step: &ModelBranch, values: &[i64]) -> Result<Option<Vec<i128>>, Fault> {
        if let Some((guard, wanted)) = &step.guard
            && (self.evaluate(guard, values)? != 0) != *wanted
        {
            return Ok(None);
        }
        let arguments =
            step.arguments().iter().map(|expr| self.evaluate(expr, values)).collect::<Result<Vec<_>, _>>()?;
        if let Deed::Send(channel, written) = &step.deed {
            let (name, fields) =
                (&self.system.model.channels[*channel].name.text, &self.system.channels[*channel].fields);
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
