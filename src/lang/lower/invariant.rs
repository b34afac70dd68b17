//! Lowers invariants and contracts to an automaton: one state in which they are checked, and a trap for each.

use super::check_names;
use super::event::overlap;
use super::expression::Scope;
use crate::base::report::ViolationKind;
use crate::base::source::Span;
use crate::lang::MAX_STATES;
use crate::lang::ir::{
    Branch, Dispatch, EventDeclaration, Expr, ExprKind, Name, Property, State, Transition, Trigger, UnaryOp, Variable,
};
use crate::lang::parse::{Pair, Parsed, Rule, child, children, name, part, span};

/// The most events that one invariant can have. Each event gets a copy of the condition.
const MAX_EVENTS: usize = 64;

/// An invariant, or one `requires` or `ensures` clause of a function's contract: a condition, and the events at which
/// it must hold.
struct Check {
    name: Name,
    events: Vec<EventDeclaration>,
    condition: Expr,
    /// Whether the check is a `requires` or an `ensures` of a contract, and not an invariant.
    is_clause: bool,
}

/// Builds the automaton that checks the invariants and contracts among the parse nodes `items`, by adding states to
/// `blank`. Returns `None` if there are none. `variables` belong to the property's main automaton, and it is an error
/// if a condition reads one.
pub fn lower(scope: Scope, items: &[Pair], variables: &[Variable], blank: Property) -> Parsed<Option<Property>> {
    let mut checks = Vec::new();
    for item in items {
        match item.as_rule() {
            Rule::invariant => checks.push(lower_invariant(scope, item)?),
            Rule::contract => checks.extend(lower_contract(scope, item)?),
            _ => {}
        }
    }
    let Some(first) = checks.first() else { return Ok(None) };
    check_names(scope.source, checks.iter().map(|check| &check.name), "invariant", MAX_STATES - 1)?;
    for check in &checks {
        refuse_variables(scope, &check.condition, check, variables)?;
    }
    let name = Name { text: "(checking)".to_owned(), span: first.name.span };
    let triggers = overlap::triggers(scope, checks.iter().flat_map(|check| &check.events))?;
    for check in &mut checks {
        check.events = overlap::with_copies(&check.events, &triggers);
    }
    let mut states = vec![State { transitions: transitions(&checks), ..State::new(name, true) }];
    states.extend(checks.into_iter().map(trap));
    Ok(Some(Property { states, dispatch: Dispatch::CheckAll, is_generated: true, ..blank }))
}

/// Builds a transition for each event of each check. If the condition of `checks[n]` is false, the transition goes to
/// state `n + 1`, which stands for that violation.
fn transitions(checks: &[Check]) -> Vec<Transition> {
    let mut transitions: Vec<Transition> = Vec::new();
    for (number, check) in checks.iter().enumerate() {
        for event in &check.events {
            // An automaton takes the first transition that has a branch for its guard's outcome. So of several
            // conditions checked at one event, only the last keeps its `success` branch, the one for a true guard. An
            // earlier condition that is true then falls through to the next.
            if let Some(earlier) = transitions.iter_mut().rfind(|earlier| earlier.event.trigger == event.trigger) {
                earlier.success = None;
            }
            transitions.push(Transition {
                event: event.clone(),
                guard: Some(check.condition.clone()),
                success: Some(Branch::to(0)),
                failure: Some(Branch::to(number + 1)),
            });
        }
    }
    transitions
}

/// Builds the automaton state that is entered when the condition of `check` is false. An invariant tends to stay
/// broken, so it is not reported again until it has held in between. A function contract's clause is reported at every
/// call that breaks it.
fn trap(check: Check) -> State {
    State {
        is_final: check.is_clause,
        is_latched: !check.is_clause,
        violation_kind: ViolationKind::Invariant,
        ..State::new(check.name, false)
    }
}

/// The text of `expr`, if it names a global or a part of one that is always at the same address.
fn fixed_place(expr: &Expr) -> Option<String> {
    match &expr.kind {
        ExprKind::Name(name) => Some(name.clone()),
        ExprKind::Field(base, field) => Some(format!("{}.{}", fixed_place(base)?, field.text)),
        ExprKind::Index(base, index) => match index.kind {
            ExprKind::Integer(index) => Some(format!("{}[{index}]", fixed_place(base)?)),
            _ => None,
        },
        _ => None,
    }
}

/// Adds to `places` each global, or field or element at a fixed address, that `expr` reads, such as `account.balance`.
/// Each is added once, with the span of its first mention.
fn collect_places(expr: &Expr, places: &mut Vec<(String, Span)>) {
    match (fixed_place(expr), &expr.kind) {
        (Some(place), _) if places.len() > MAX_EVENTS || places.iter().any(|(known, _)| *known == place) => {}
        (Some(place), _) => places.push((place, expr.span)),
        // Writing to an array changes neither its length nor its address, so `#x` and `&x` need no watchpoint on `x`.
        // The binder refuses a length that can change.
        (None, ExprKind::Length(operand) | ExprKind::Unary(UnaryOp::AddressOf, operand))
            if fixed_place(operand).is_some() => {}
        (None, _) => {
            for operand in expr.operands_and_body() {
                collect_places(operand, places);
            }
        }
    }
}

fn function_event(scope: Scope, function: &Pair) -> Parsed<EventDeclaration> {
    let span = scope.source.trim(span(function));
    Ok(EventDeclaration::new(scope.trigger(function)?, span))
}

fn lower_invariant(scope: Scope, pair: &Pair) -> Parsed<Check> {
    let name = name(&part(pair, Rule::name));
    let scope = Scope { after: child(pair, Rule::after).is_some(), ..scope };
    let condition = scope.guard(&part(pair, Rule::guard))?;
    let mut events =
        children(pair, Rule::function).map(|each| function_event(scope, &each)).collect::<Parsed<Vec<_>>>()?;
    if !scope.after {
        let mut places = Vec::new();
        collect_places(&condition, &mut places);
        for (place, span) in places {
            events.push(EventDeclaration { is_inferred: true, ..EventDeclaration::new(Trigger::Write(place), span) });
        }
    }
    match events.len() {
        0 => Err(scope
            .error(name.span, "this invariant reads no variable, so no write would check it")
            .help(format!("name the operations, as in `invariant {} after f, g`", name.text))),
        1..=MAX_EVENTS => Ok(Check { name, events, condition, is_clause: false }),
        _ => Err(scope.error(name.span, format!("an invariant can have {MAX_EVENTS} operations or variables at most"))),
    }
}

fn lower_contract(scope: Scope, pair: &Pair) -> Parsed<Vec<Check>> {
    let function = part(pair, Rule::function);
    let mut checks = Vec::new();
    for (keyword, after) in [(Rule::kw_requires, false), (Rule::kw_ensures, true)] {
        let scope = Scope { after, ..scope };
        let clauses = children(pair, Rule::clause).filter_map(|clause| Some((child(&clause, keyword)?, clause)));
        for (number, (word, clause)) in clauses.take(MAX_STATES).enumerate() {
            let mut event = function_event(scope, &function)?;
            event.parameters = Scope { after: true, ..scope }.parameters(pair)?;
            event.parameters.retain(|each| after || !each.value.needs_return());
            let scope = Scope { parameters: &event.parameters, ..scope };
            let condition = scope.expression(&part(&clause, Rule::expression))?;
            let ordinal = if number == 0 { String::new() } else { format!(".{}", number + 1) };
            let text = format!("{}.{}{ordinal}", scope.source.excerpt(event.span), word.as_str());
            checks.push(Check {
                name: Name { text, span: span(&word) },
                events: vec![event],
                condition,
                is_clause: true,
            });
        }
    }
    Ok(checks)
}

fn refuse_variables(scope: Scope, expr: &Expr, check: &Check, variables: &[Variable]) -> Parsed<()> {
    let mut parameters = check.events.iter().flat_map(|event| &event.parameters);
    if let ExprKind::Name(text) = &expr.kind
        && variables.iter().any(|variable| variable.name.text == *text)
        && parameters.all(|parameter| parameter.name.text != *text)
    {
        return Err(scope
            .error(expr.span, format!("`{text}` belongs to an instance, which an invariant or contract cannot read"))
            .help("compare it in the guard of a transition"));
    }
    for operand in expr.operands() {
        refuse_variables(scope, operand, check, variables)?;
    }
    Ok(())
}
