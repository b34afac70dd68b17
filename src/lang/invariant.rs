//! Lowers invariants and contracts to an automaton: one state in which they are checked, and a trap for each.

use super::MAX_STATES;
use super::ast::{Branch, Event, Expr, ExprKind, Name, State, Transition, Trigger, UnaryOp, Variable};
use super::automaton::check_names;
use super::expression::Scope;
use super::syntax::{Pair, Parsed, Rule, child, children, name, part, span};
use crate::base::source::Span;

/// The most events that one invariant can have, each of which gets a copy of it.
const MAX_EVENTS: usize = 64;

/// A condition, and the events at which it must hold.
struct Check {
    name: Name,
    events: Vec<Event>,
    condition: Expr,
    is_clause: bool,
}

/// The states for the invariants and contracts among `items`, if there are any. `variables` are those of the
/// property's own automaton.
pub fn states(scope: Scope, items: &[Pair], variables: &[Variable]) -> Parsed<Vec<State>> {
    let mut checks = Vec::new();
    for item in items {
        match item.as_rule() {
            Rule::invariant => checks.push(scope.invariant(item)?),
            Rule::contract => checks.extend(scope.contract(item)?),
            _ => {}
        }
    }
    let Some(first) = checks.first() else { return Ok(Vec::new()) };
    check_names(scope.source, checks.iter().map(|check| &check.name), "invariant", MAX_STATES - 1)?;
    let branch = |target| Some(Branch { actions: Vec::new(), target, resume: None });
    let mut transitions: Vec<Transition> = Vec::new();
    for (number, check) in checks.iter().enumerate() {
        scope.refuse_variables(&check.condition, check, variables)?;
        for event in &check.events {
            // Only the last check of an event has a branch for success, so that the others give way to the next.
            let earlier = transitions.iter_mut().rfind(|earlier| earlier.event.trigger == event.trigger);
            earlier.into_iter().for_each(|earlier| earlier.success = None);
            let guard = Some(check.condition.clone());
            transitions.push(Transition {
                event: event.clone(),
                guard,
                success: branch(0),
                failure: branch(number + 1),
            });
        }
    }
    let name = Name { text: "(checking)".to_owned(), span: first.name.span };
    let checking = State { name, accepting: true, is_final: false, transitions };
    let trap =
        |Check { name, is_clause, .. }| State { name, accepting: false, is_final: is_clause, transitions: Vec::new() };
    Ok([checking].into_iter().chain(checks.into_iter().map(trap)).collect())
}

/// The name of a part of a global that is always at the same address.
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

/// The places that an expression reads, each where it is first named.
fn collect_places(expr: &Expr, places: &mut Vec<(String, Span)>) {
    match (fixed_place(expr), &expr.kind) {
        (Some(place), _) if places.len() > MAX_EVENTS || places.iter().any(|(known, _)| *known == place) => {}
        (Some(place), _) => places.push((place, expr.span)),
        // Neither changes with what the place holds.
        (None, ExprKind::Length(operand) | ExprKind::Unary(UnaryOp::AddressOf, operand))
            if fixed_place(operand).is_some() => {}
        (None, kind) => {
            let body = if let ExprKind::Call(spec, _) = kind { Some(&spec.body) } else { None };
            expr.operands().chain(body).for_each(|operand| collect_places(operand, places));
        }
    }
}

impl Scope<'_> {
    fn event_of(&self, function: &Pair) -> Parsed<Event> {
        let span = self.source.trim(span(function));
        Ok(Event { trigger: self.trigger(function)?, optional: false, parameters: Vec::new(), span })
    }

    fn invariant(&self, pair: &Pair) -> Parsed<Check> {
        let (name, scope) =
            (name(&part(pair, Rule::name)), Scope { after: child(pair, Rule::after).is_some(), ..*self });
        let condition = scope.guard(&part(pair, Rule::guard))?;
        let mut events =
            children(pair, Rule::function).map(|each| scope.event_of(&each)).collect::<Parsed<Vec<_>>>()?;
        if !scope.after {
            let mut places = Vec::new();
            collect_places(&condition, &mut places);
            let write =
                |(place, span)| Event { trigger: Trigger::Write(place), optional: false, parameters: Vec::new(), span };
            events.extend(places.into_iter().map(write));
        }
        match events.len() {
            0 => Err(self
                .error(name.span, "this invariant reads no variable, so no write would check it")
                .help(format!("name the operations, as in `invariant {} after f, g`", name.text))),
            1..=MAX_EVENTS => Ok(Check { name, events, condition, is_clause: false }),
            _ => {
                Err(self
                    .error(name.span, format!("an invariant can have {MAX_EVENTS} operations or variables at most")))
            }
        }
    }

    fn contract(&self, pair: &Pair) -> Parsed<Vec<Check>> {
        let (function, mut checks) = (part(pair, Rule::function), Vec::new());
        for (keyword, after) in [(Rule::kw_requires, false), (Rule::kw_ensures, true)] {
            let scope = Scope { after, ..*self };
            let clauses = children(pair, Rule::clause).filter_map(|clause| Some((child(&clause, keyword)?, clause)));
            for (number, (word, clause)) in clauses.take(MAX_STATES).enumerate() {
                let mut event = scope.event_of(&function)?;
                event.parameters = Scope { after: true, ..scope }.parameters(pair)?;
                event.parameters.retain(|each| after || !each.value.needs_return());
                let scope = Scope { parameters: &event.parameters, ..scope };
                let condition = scope.expression(&part(&clause, Rule::expression))?;
                let ordinal = if number == 0 { String::new() } else { format!(".{}", number + 1) };
                let text = format!("{}.{}{ordinal}", self.source.excerpt(event.span), word.as_str());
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

    fn refuse_variables(&self, expr: &Expr, check: &Check, variables: &[Variable]) -> Parsed<()> {
        let mut parameters = check.events.iter().flat_map(|event| &event.parameters);
        if let ExprKind::Name(text) = &expr.kind
            && variables.iter().any(|variable| variable.name.text == *text)
            && parameters.all(|parameter| parameter.name.text != *text)
        {
            return Err(self
                .error(
                    expr.span,
                    format!("`{text}` belongs to an instance, which an invariant or contract cannot read"),
                )
                .help("compare it in the guard of a transition"));
        }
        expr.operands().try_for_each(|operand| self.refuse_variables(operand, check, variables))
    }
}
