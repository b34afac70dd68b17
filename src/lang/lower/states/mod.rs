//! Lowers explicit states, with their variables and hooks. `rule` has the short forms of a transition, and `shadow`
//! refuses a `fail` that is never reached.

mod hook;
mod reachable;
mod rule;
mod shadow;

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use self::hook::Hooks;
use super::event::named::{self, Alternative};
use super::event::overlap::{self, EventUse};
use super::event::restrict;
use super::expression::{Scope, constant};
use super::{check_names, message};
use crate::base::diagnostic::Diagnostic;
use crate::base::source::Span;
use crate::lang::ir::{Branch, EventDeclaration, Expr, Name, Property, State, Transition, Trigger, Variable};
use crate::lang::parse::{Pair, Parsed, Rule, child, children, name, part, span};
use crate::lang::{MAX_STATES, MAX_VARIABLES};

/// The most transitions of a property. A few lines can stand for many, as each state has a copy of the rules outside it
/// for each alternative of their events. A file of the greatest size that writes them all out has fewer.
const MAX_TRANSITIONS: usize = 40_000;

/// Builds the automaton for a property that is written as `state` declarations and `on` rules. It adds the variables and
/// states among the parse nodes `items` to `blank`, an automaton with no states that already has the keys from `slice
/// on`.
pub fn lower(scope: Scope, own_name: &Name, items: &[Pair], blank: Property) -> Parsed<Property> {
    let source = scope.source;
    let all = |rule| items.iter().filter(move |item| item.as_rule() == rule);
    let definitions: Vec<Pair> = all(Rule::initialization).flat_map(|item| children(item, Rule::definition)).collect();
    let variables = variables(scope, &definitions, &blank.slice)?;

    let mut names: Vec<Name> = all(Rule::state).map(|state| name(&part(state, Rule::name))).collect();
    check_names(source, &names, "state", MAX_STATES)?;
    let rules: Vec<&Pair> = all(Rule::on_rule).collect();
    if names.is_empty() {
        let first = rules.first().ok_or_else(|| has_no_rules(scope, own_name, items))?;
        names.push(Name { text: "start".to_owned(), span: span(&part(first, Rule::kw_on)) });
    }
    let parts = all(Rule::state).chain(all(Rule::on_rule)).flat_map(|item| item.clone().into_inner().flatten());
    let mut fails: Vec<Pair> = parts.filter(|pair| pair.as_rule() == Rule::fail).collect();
    fails.sort_by_key(|fail| span(fail).start);
    let builder = StateBuilder {
        scope: Scope { variables: &variables, ..scope },
        names: &names,
        keys: &blank.slice,
        hooks: Hooks::new(source, all(Rule::hook_body), all(Rule::state))?,
        failures: fails.iter().map(|fail| span(fail).start).zip(names.len()..).collect(),
        transitions: Cell::new(0),
    };
    let mut states: Vec<State> =
        all(Rule::state).enumerate().map(|(number, state)| builder.state(number, state)).collect::<Parsed<_>>()?;
    if states.is_empty() {
        states.push(State::new(names[0].clone(), true));
    }
    builder.add_to_every_state(&rules, &mut states)?;
    let triggers = overlap::triggers(scope, states.iter().flat_map(|state| &state.transitions))?;
    for state in &mut states {
        let written = state.transitions.len();
        state.transitions = overlap::with_copies(&state.transitions, &triggers);
        builder.count(state.transitions.len() - written, state.name.span)?;
    }
    states.extend(failure_states(scope, &names, &fails)?);

    let mut property = Property { variables, states, ..blank };
    let messages = all(Rule::state).enumerate().chain((names.len()..).zip(&fails));
    for (number, owner) in messages {
        if let Some(written) = child(owner, Rule::message) {
            message::attach(scope, &written, &[number], &mut property)?;
        }
    }
    shadow::refuse_shadowed_failures(&property)?;
    Ok(property)
}

fn has_no_rules(scope: Scope, property: &Name, items: &[Pair]) -> Diagnostic {
    if items.iter().any(|item| item.as_rule() == Rule::spec) {
        return scope
            .error(property.span, format!("property `{}` has only specs, which nothing checks", property.text))
            .help("call one in a guard, or as in `invariant NAME after f { return SPEC(...) }`");
    }
    scope
        .error(property.span, format!("property `{}` has no states or rules", property.text))
        .help("start with `on f(n) [n < 0] fail \"n is {n}\"`")
}

/// A trap state for each of the `fails`, with names that none of the `declared` states has.
fn failure_states(scope: Scope, declared: &[Name], fails: &[Pair]) -> Parsed<Vec<State>> {
    if let Some(excess) = fails.get(MAX_STATES - declared.len()) {
        let message = format!("too many states: the limit is {MAX_STATES}, and each `fail` counts as one");
        return Err(scope.error(span(&part(excess, Rule::kw_fail)), message));
    }
    let taken: HashSet<&String> = declared.iter().map(|name| &name.text).collect();
    let candidates = ["failed".to_owned()].into_iter().chain((2..).map(|number| format!("failed_{number}")));
    let named = fails.iter().zip(candidates.filter(|text| !taken.contains(text)));
    Ok(named.map(|(fail, text)| State::new(Name { text, span: span(&part(fail, Rule::kw_fail)) }, false)).collect())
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
        if scope.constant(&name.text).is_some() {
            return Err(scope
                .error(name.span, format!("`{}` is already a constant", name.text))
                .help("give the variable another name"));
        }
        let scope = Scope { variables: &variables, ..scope };
        let initial = scope.expression(&part(definition, Rule::expression))?;
        constant::require(scope, &initial, "an initial value can use only literals, constants and earlier variables")?;
        variables.push(Variable { name, initial });
    }
    Ok(variables)
}

struct StateBuilder<'a> {
    scope: Scope<'a>,
    names: &'a [Name],
    keys: &'a [Name],
    hooks: Hooks<'a>,
    /// For each `fail`, by its offset in the source, the index of the trap state that stands for it.
    failures: HashMap<usize, usize>,
    /// How many transitions have been built.
    transitions: Cell<usize>,
}

impl EventUse for Transition {
    fn event(&self) -> &EventDeclaration {
        &self.event
    }

    fn event_mut(&mut self) -> &mut EventDeclaration {
        &mut self.event
    }

    fn guard(&self) -> Option<&Expr> {
        self.guard.as_ref()
    }
}

impl StateBuilder<'_> {
    fn state(&self, number: usize, pair: &Pair) -> Parsed<State> {
        let non_accepting = child(pair, Rule::non_accepting);
        if let Some(word) = &non_accepting
            && child(pair, Rule::accepting).is_some()
        {
            return Err(self.scope.error(span(word), "a state is either accepting or non-accepting, not both"));
        }
        let while_reachable = reachable::lower(self.scope, number, pair, self.keys)?;
        if let Some(second) = children(pair, Rule::message).nth(1) {
            return Err(self.scope.error(span(&second), "a state has only one message"));
        }
        if let Some(message) = child(pair, Rule::message)
            && non_accepting.is_none()
            && while_reachable.is_none()
        {
            return Err(self
                .scope
                .error(span(&message), "an accepting state is never a violation, so it cannot have a message")
                .help("write `non-accepting` before the message"));
        }
        if let Some(second) = children(pair, Rule::timeout).nth(1) {
            return Err(self
                .scope
                .error(span(&part(&second, Rule::kw_timeout)), "a state has only one timeout")
                .help("let the first lead to another state, which has the second"));
        }
        let mut transitions = Vec::new();
        for item in pair.clone().into_inner() {
            match item.as_rule() {
                Rule::transition => transitions.extend(self.transition(number, &item)?),
                Rule::on_rule => transitions.extend(self.rule(number, &item)?),
                Rule::timeout => transitions.push(self.timeout(number, &item)?),
                _ => {}
            }
        }
        let is_final = child(pair, Rule::is_final);
        if let Some(word) = &is_final
            && !transitions.is_empty()
        {
            return Err(self
                .scope
                .error(span(word), "a final state ends its instance, so it cannot have transitions")
                .help("remove `final`, or move the transitions to the initial state"));
        }
        Ok(State {
            while_reachable,
            is_final: is_final.is_some(),
            is_fresh: child(pair, Rule::is_fresh).is_some(),
            transitions,
            ..State::new(name(&part(pair, Rule::name)), non_accepting.is_none())
        })
    }

    /// Adds the `rules` that stand outside the states to each state that an instance can stay in.
    fn add_to_every_state(&self, rules: &[&Pair], states: &mut [State]) -> Parsed<()> {
        for rule in rules {
            let mut is_used = false;
            for (number, state) in states.iter_mut().enumerate() {
                if !state.is_final && (state.accepting || !state.transitions.is_empty()) {
                    state.transitions.extend(self.rule(number, rule)?);
                    is_used = true;
                }
            }
            if !is_used {
                return Err(self
                    .scope
                    .error(span(&part(rule, Rule::kw_on)), "this rule is in no state")
                    .help("it is left out of final states, and of non-accepting ones without transitions"));
            }
        }
        Ok(())
    }

    /// Counts `more` transitions, which the text at `span` stands for, against [`MAX_TRANSITIONS`].
    fn count(&self, more: usize, span: Span) -> Parsed<()> {
        self.transitions.update(|count| count + more);
        if self.transitions.get() <= MAX_TRANSITIONS {
            return Ok(());
        }
        Err(self
            .scope
            .error(span, format!("too many transitions: the limit is {MAX_TRANSITIONS}"))
            .help("each alternative of an event makes one, and a rule outside the states makes one in each of them"))
    }

    fn transition(&self, from: usize, pair: &Pair) -> Parsed<Vec<Transition>> {
        let mut choices = Vec::new();
        for Alternative { event, guard: condition } in named::alternatives(self.scope, &part(pair, Rule::event))? {
            let scope = self.scope.of_event(&event);
            let guard = child(pair, Rule::guard).map(|guard| scope.guard(&guard)).transpose()?;
            let success = self.branch(scope, from, pair, Rule::success)?;
            let failure = self.branch(scope, from, pair, Rule::failure)?;
            if success.is_none() && failure.is_none() {
                return Err(scope.leads_nowhere(event.mention));
            }
            self.count(1, event.mention)?;
            choices.push((Transition { event, guard, success, failure }, condition));
        }
        Ok(any_of(choices))
    }

    fn branch(&self, scope: Scope, from: usize, transition: &Pair, outcome: Rule) -> Parsed<Option<Branch>> {
        let Some(pair) = scope.branch_for(transition, outcome)? else { return Ok(None) };
        self.branch_to(scope, from, &pair, scope.target(&pair, self.names.iter())?).map(Some)
    }

    /// The branch at the parse node `pair`, with its own actions and those of the hook of `target`.
    fn branch_to(&self, scope: Scope, from: usize, pair: &Pair, target: usize) -> Parsed<Branch> {
        let mut actions = child(pair, Rule::block).map_or(Ok(Vec::new()), |block| scope.actions(&block, 0))?;
        if target != from {
            actions.extend(self.hooks.on_entering(target, scope)?);
        }
        Ok(Branch { actions, target, resume: None })
    }
}

/// Orders the transitions for the alternatives of one rule, each with the condition on which it applies at all. A call
/// that fits several alternatives takes a `failure` branch only if it passes none of their guards.
fn any_of(choices: Vec<(Transition, Option<Expr>)>) -> Vec<Transition> {
    let triggers: Vec<Trigger> = choices.iter().map(|(transition, _)| transition.event.trigger.clone()).collect();
    let mut first = Vec::new();
    let mut last = Vec::new();
    for (position, (transition, condition)) in choices.into_iter().enumerate() {
        let own = &triggers[position];
        let overlaps = |later: &Trigger| later == own || later.intersection(own).is_some();
        if condition.is_none() && (transition.failure.is_none() || !triggers[position + 1..].iter().any(overlaps)) {
            first.push(transition);
            continue;
        }
        let [on_success, on_failure] = restrict::split(transition, condition.as_ref());
        first.extend(on_success);
        last.extend(on_failure);
    }
    first.extend(last);
    first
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
            let error = self.error(wanted.span, format!("there is no state `{}`", wanted.text));
            match wanted.text.as_str() {
                "fail" => error.help("`fail` takes the place of `-> STATE`, as in `on f() fail`"),
                _ => error.suggest(&wanted.text, names),
            }
        })
    }

    pub(super) fn leads_nowhere(&self, transition: Span) -> Diagnostic {
        self.error(transition, "this transition leads nowhere").help("add `success STATE` or `failure STATE`")
    }
}
