//! An instance's variables: which are never read, and what each can hold.

use super::reads::{Names, Sort, Types};
use super::{Finding, FindingKind};
use crate::base::diagnostic::Diagnostic;
use crate::base::interval::Interval;
use crate::lang::ir::{Action, ObjectSize, Property, Variable};

/// The number of rounds of the interval analysis after which a variable's bound that still moves is widened to the
/// limit of the integers, so that the analysis ends.
const EXACT_ROUNDS: usize = 3;

/// Reports the variables that no expression or message reads. A counter is not reported, since `n += 1` reads it, and
/// it is useful because the report of a violation shows its value.
pub fn unused(property: &Property) -> Vec<Finding> {
    let expressions = property.expressions();
    let actions = property.actions();
    let is_read = |wanted: &str| {
        expressions.iter().any(|expr| expr.names(&|name| name == wanted))
            || property.states.iter().flat_map(|state| &state.message).any(|message| message.shows(wanted))
    };
    let conditions = || property.states.iter().flat_map(|state| &state.while_reachable);
    let is_size = |number| conditions().any(|condition| condition.size == ObjectSize::Variable(number));
    let variables = property.variables.iter().enumerate();
    let unused = variables.filter(|&(number, variable)| !is_read(&variable.name.text) && !is_size(number));
    let finding = |(number, variable): (usize, &Variable)| {
        let is_assigned =
            actions.iter().any(|action| matches!(action, Action::Assign { variable, .. } if *variable == number));
        let fate = if is_assigned { "is assigned, but never read" } else { "is never used" };
        let message = format!("the variable `{}` {fate}", variable.name.text);
        let diagnostic = Diagnostic::new(&property.source, variable.name.span, message);
        Finding::new(FindingKind::UnusedVariable, diagnostic.help("remove it, or test it in a guard"))
    };
    unused.map(finding).collect()
}

/// Infers the type of each variable of `property`, with bounds for an integer, from its initial value and all that is
/// assigned to it. This is a flow-insensitive interval analysis, with widening.
pub fn sorts(property: &Property, types: &Types) -> Vec<Sort> {
    let Some(transition) = property.transitions().next() else { return Vec::new() };
    let mut sorts = Vec::new();
    for variable in &property.variables {
        sorts.push(Names { property, transition, types, variables: &sorts }.sort(&variable.initial));
    }
    for round in 0.. {
        let before = sorts.clone();
        for transition in property.transitions() {
            for action in transition.actions() {
                if let Action::Assign { variable, value } = action {
                    let assigned = Names { property, transition, types, variables: &sorts }.sort(value);
                    let old = sorts[*variable];
                    let new = old.join(assigned);
                    sorts[*variable] = if round < EXACT_ROUNDS { new } else { widened(old, new) };
                }
            }
        }
        if sorts == before {
            break;
        }
    }
    sorts
}

fn widened(old: Sort, new: Sort) -> Sort {
    let (Sort::Integer(old), Sort::Integer(new)) = (old, new) else { return new };
    let low = if new.low < old.low { Interval::INTEGERS.low } else { old.low };
    let high = if new.high > old.high { Interval::INTEGERS.high } else { old.high };
    Sort::Integer(Interval::new(low, high))
}
