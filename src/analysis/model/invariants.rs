//! Checks the invariants of a model in every state that it can reach.

use super::{Fault, Lowered};
use crate::analysis::verify::{Answer, Observer, Trace, Verifier, label};
use crate::automata::State;
use crate::lang::model::Invariant;

/// Runs alongside the model checker's search, and looks for a broken invariant of the model. Some invariants need to
/// hold only after certain transitions, as in `invariant balanced after sell`. So it has a state of its own: `n + 1` if
/// the latest transition has broken such an invariant, number `n`, and otherwise 0.
struct Invariants<'a> {
    lowered: &'a Lowered<'a>,
}

impl Lowered<'_> {
    pub fn invariant_names(&self) -> impl Iterator<Item = &str> {
        self.system.model.invariants.iter().map(|invariant| invariant.name.text.as_str())
    }

    /// A trace to a state in which an invariant is false or undefined, if there is one.
    pub fn broken_invariant(&self, verifier: &Verifier) -> Answer<(Trace, Fault)> {
        let observer = Invariants { lowered: self };
        let found = if observer.all().is_empty() { None } else { verifier.observe(&observer)? };
        Ok(found.and_then(|(trace, own)| {
            let states = self.network.states_after(&trace);
            let invariant = observer.broken(own, &states)?;
            let name = &invariant.name;
            let source = &self.system.model.source;
            let (kind, what) = match observer.evaluate(invariant, &states) {
                Ok(_) => ("invariant", "does not hold".to_owned()),
                Err(why) => ("undefined", format!("is undefined: {why}")),
            };
            let reason = format!("the invariant `{}` {what} ({})", name.text, source.location(name.span));
            Some((trace, Fault { kind, reason }))
        }))
    }
}

impl Invariants<'_> {
    fn all(&self) -> &[Invariant] {
        &self.lowered.system.model.invariants
    }

    fn evaluate(&self, invariant: &Invariant, states: &[State]) -> Result<i128, String> {
        self.lowered.system.evaluate(&invariant.condition, |cell| self.lowered.cell(cell, states))
    }

    fn fails(&self, invariant: &Invariant, states: &[State]) -> bool {
        matches!(self.evaluate(invariant, states), Ok(0) | Err(_))
    }

    /// The invariant that is broken, if any, when the model's components are in `states`. `own` is 0, or `n + 1` if the
    /// latest step has already been found to break invariant `n`.
    fn broken(&self, own: State, states: &[State]) -> Option<&Invariant> {
        match own.checked_sub(1) {
            Some(number) => self.all().get(number as usize),
            None => self.all().iter().find(|invariant| invariant.after.is_empty() && self.fails(invariant, states)),
        }
    }
}

/// Whether `invariant` must be checked after a transition with `label`. For example, `invariant balanced after sell` is
/// due after the label `sell(2)`.
fn is_due(invariant: &Invariant, label: &str) -> bool {
    invariant.after.iter().any(|step| step.text == label::name(label))
}

impl Observer for Invariants<'_> {
    fn reads(&self, component: usize) -> bool {
        self.lowered.system.watched.iter().any(|&cell| self.lowered.system.owner(cell) == component)
    }

    fn sees(&self, label: &str) -> bool {
        self.all().iter().any(|invariant| is_due(invariant, label))
    }

    fn step(&self, _: State, _: &[State], label: Option<&str>, after: &[State]) -> State {
        let is_due = |invariant| label.is_some_and(|label| is_due(invariant, label));
        let broken = self.all().iter().position(|invariant| is_due(invariant) && self.fails(invariant, after));
        broken.map_or(0, |number| number as State + 1)
    }

    fn is_sought(&self, own: State, states: &[State], _: bool) -> bool {
        self.broken(own, states).is_some()
    }
}
