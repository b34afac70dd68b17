//! Lowers explicit states, with their variables and hooks.

use super::expression::Scope;
use super::hook::Hooks;
use super::{check_names, message};
use crate::base::diagnostic::Diagnostic;
use crate::base::source::Span;
use crate::lang::ir::{Branch, Expr, ExprKind, Name, Property, State, Transition, UnaryOp, Variable};
use crate::lang::parse::{Pair, Parsed, Rule, child, children, name, part, span};
use crate::lang::{MAX_STATES, MAX_VARIABLES};

/// Builds the automaton for a property that is written as explicit `state` declarations. It adds the variables and
/// states among the parse nodes `items` to `blank`, an automaton with no states that already has the keys from `slice
/// on`.
pub fn lower(scope: Scope, own_name: &Name, items: &[Pair], blank: Property) -> Parsed<Property> {
    let source = scope.source;
    let all = |rule| items.iter().filter(move |item| item.as_rule() == rule);
    let definitions: Vec<Pair> = all(Rule::initialization).flat_map(|item| children(item, Rule::definition)).collect();
    let variables = variables(scope, &definitions, &blank.slice)?;

    let names: Vec<Name> = all(Rule::state).map(|state| name(&part(state, Rule::name))).collect();
    check_names(source, &names, "state", MAX_STATES)?;
    if names.is_empty() && all(Rule::spec).next().is_some() {
        return Err(scope
            .error(own_name.span, format!("property `{}` has only specs, which nothing checks", own_name.text))
            .help("call one in a guard, or as in `invariant NAME after f { return SPEC(...) }`"));
    }
    if names.is_empty() {
        return Err(scope
            .error(own_name.span, format!("property `{}` has no states", own_name.text))
            .help("start with `state init accepting { transition { event f() success init } }`"));
    }
    let hooks = Hooks::new(source, all(Rule::hook_body), all(Rule::state))?;
    let builder = StateBuilder { scope: Scope { variables: &variables, ..scope }, names: &names, hooks };
    let states =
        all(Rule::state).enumerate().map(|(number, state)| builder.state(number, state)).collect::<Parsed<_>>()?;
    let mut property = Property { variables, states, ..blank };
    for (number, state) in all(Rule::state).enumerate() {
        if let Some(written) = child(state, Rule::message) {
            message::attach(scope, &written, &[number], &mut property)?;
        }
    }
    Ok(property)
}

fn variables(scope: Scope, definitions: &[Pair], slice: &[Name]) -> Parsed<Vec<Variable>> {
    let names: Vec<Name> = definitions.iter().map(|definition| name(&part(definition, Rule::name))).collect();
    check_names(scope.source, &names, "variable", MAX_VARIABLES)?;
    let mut variables = Vec::new();
    for (name, definition) in names.into_iter().zip(definitions) {
        if slice.iter().any(|key| key.text == name.text) {
            return Err(scope
                .error(name.span, format!("`{}` is already a slice name", name.text))
                .help("give the variable another name"));
        }
        let scope = Scope { variables: &variables, ..scope };
        let initial = scope.expression(&part(definition, Rule::expression))?;
        check_constant(scope, &initial)?;
        variables.push(Variable { name, initial });
    }
    Ok(variables)
}

fn check_constant(scope: Scope, expr: &Expr) -> Parsed<()> {
    let earlier = || scope.variables.iter().map(|variable| &variable.name.text);
    match &expr.kind {
        ExprKind::Integer(_) | ExprKind::Float(_) | ExprKind::Text(_) => Ok(()),
        ExprKind::Name(text) if earlier().any(|name| name == text) => Ok(()),
        ExprKind::Unary(UnaryOp::Not | UnaryOp::Negate | UnaryOp::Complement, _) | ExprKind::Binary(..) => {
            for operand in expr.operands() {
                check_constant(scope, operand)?;
            }
            Ok(())
        }
        _ => Err(scope
            .error(expr.span, "an initial value can use only literals and earlier variables")
            .suggest(scope.source.excerpt(expr.span), earlier())),
    }
}

struct StateBuilder<'a> {
    scope: Scope<'a>,
    names: &'a [Name],
    hooks: Hooks<'a>,
}

impl StateBuilder<'_> {
    fn state(&self, number: usize, pair: &Pair) -> Parsed<State> {
        let non_accepting = child(pair, Rule::non_accepting);
        if let Some(word) = &non_accepting
            && child(pair, Rule::accepting).is_some()
        {
            return Err(self.scope.error(span(word), "a state is either accepting or non-accepting, not both"));
        }
        if let Some(second) = children(pair, Rule::message).nth(1) {
            return Err(self.scope.error(span(&second), "a state has only one message"));
        }
        if let Some(message) = child(pair, Rule::message)
            && non_accepting.is_none()
        {
            return Err(self
                .scope
                .error(span(&message), "an accepting state is never a violation, so it cannot have a message")
                .help("write `non-accepting` before the message"));
        }
        let is_final = child(pair, Rule::is_final);
        if let Some(word) = &is_final
            && child(pair, Rule::transition).is_some()
        {
            return Err(self
                .scope
                .error(span(word), "a final state ends its instance, so it cannot have transitions")
                .help("remove `final`, or move the transitions to the initial state"));
        }
        Ok(State {
            is_final: is_final.is_some(),
            is_fresh: child(pair, Rule::is_fresh).is_some(),
            transitions: children(pair, Rule::transition)
                .map(|pair| self.transition(number, &pair))
                .collect::<Parsed<_>>()?,
            ..State::new(name(&part(pair, Rule::name)), non_accepting.is_none())
        })
    }

    fn transition(&self, from: usize, pair: &Pair) -> Parsed<Transition> {
        let written = part(pair, Rule::event);
        let event = Scope { variables: &[], ..self.scope }.event(&written)?;
        let scope =
            Scope { parameters: &event.parameters, after: child(&written, Rule::after).is_some(), ..self.scope };
        let guard = child(pair, Rule::guard).map(|guard| scope.guard(&guard)).transpose()?;
        let success = self.branch(scope, from, pair, Rule::success)?;
        let failure = self.branch(scope, from, pair, Rule::failure)?;
        if success.is_none() && failure.is_none() {
            return Err(scope.leads_nowhere(event.span));
        }
        Ok(Transition { event, guard, success, failure })
    }

    fn branch(&self, scope: Scope, from: usize, transition: &Pair, outcome: Rule) -> Parsed<Option<Branch>> {
        let Some(pair) = scope.branch_for(transition, outcome)? else { return Ok(None) };
        let mut actions = child(&pair, Rule::block).map_or(Ok(Vec::new()), |block| scope.actions(&block, 0))?;
        let target = scope.target(&pair, self.names.iter())?;
        if target != from {
            actions.extend(self.hooks.on_entering(target, scope)?);
        }
        Ok(Some(Branch { actions, target, resume: None }))
    }
}

impl Scope<'_> {
    /// The `success` or `failure` branch of `transition`, as `outcome` says. A second such branch is an error.
    pub(super) fn branch_for<'p>(&self, transition: &Pair<'p>, outcome: Rule) -> Parsed<Option<Pair<'p>>> {
        match children(transition, outcome).nth(1) {
            Some(second) => Err(self.error(span(&second), "this transition already has a branch for that outcome")),
            None => Ok(child(transition, outcome)),
        }
    }

    /// The index in `states` of the state that `branch` names, where `branch` is the parse node of a transition's
    /// `success NAME` or `failure NAME`. An unknown name is an error.
    pub(super) fn target<'n>(&self, branch: &Pair, states: impl Iterator<Item = &'n Name> + Clone) -> Parsed<usize> {
        let wanted = name(&part(branch, Rule::name));
        let names = states.map(|name| &name.text);
        names.clone().position(|name| *name == wanted.text).ok_or_else(|| {
            self.error(wanted.span, format!("there is no state `{}`", wanted.text)).suggest(&wanted.text, names)
        })
    }

    pub(super) fn leads_nowhere(&self, transition: Span) -> Diagnostic {
        self.error(transition, "this transition leads nowhere").help("add `success STATE` or `failure STATE`")
    }
}
