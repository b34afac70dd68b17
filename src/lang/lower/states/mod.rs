//! Lowers explicit states, with their variables and hooks. `rule` has the short forms of a transition.

mod hook;
mod rule;

use std::collections::{HashMap, HashSet};

use self::hook::Hooks;
use super::expression::{Scope, constant};
use super::{check_names, message};
use crate::base::diagnostic::Diagnostic;
use crate::base::source::Span;
use crate::lang::ir::{Branch, Name, Property, State, Transition, Variable};
use crate::lang::parse::{Pair, Parsed, Rule, child, children, name, part, span};
use crate::lang::{MAX_STATES, MAX_VARIABLES};

/// The most transitions that the rules outside a property's states may add up to, as each state has a copy of them.
const MAX_COPIED_TRANSITIONS: usize = 20_000;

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
        hooks: Hooks::new(source, all(Rule::hook_body), all(Rule::state))?,
        failures: fails.iter().map(|fail| span(fail).start).zip(names.len()..).collect(),
    };
    let mut states: Vec<State> =
        all(Rule::state).enumerate().map(|(number, state)| builder.state(number, state)).collect::<Parsed<_>>()?;
    if states.is_empty() {
        states.push(State::new(names[0].clone(), true));
    }
    builder.add_to_every_state(&rules, &mut states)?;
    states.extend(failure_states(scope, &names, &fails)?);

    let mut property = Property { variables, states, ..blank };
    let messages = all(Rule::state).enumerate().chain((names.len()..).zip(&fails));
    for (number, owner) in messages {
        if let Some(written) = child(owner, Rule::message) {
            message::attach(scope, &written, &[number], &mut property)?;
        }
    }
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
    hooks: Hooks<'a>,
    /// For each `fail`, by its offset in the source, the index of the trap state that stands for it.
    failures: HashMap<usize, usize>,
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
        if let Some(second) = children(pair, Rule::timeout).nth(1) {
            return Err(self
                .scope
                .error(span(&part(&second, Rule::kw_timeout)), "a state has only one timeout")
                .help("let the first lead to another state, which has the second"));
        }
        let mut transitions = Vec::new();
        for item in pair.clone().into_inner() {
            match item.as_rule() {
                Rule::transition => transitions.push(self.transition(number, &item)?),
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
            is_final: is_final.is_some(),
            is_fresh: child(pair, Rule::is_fresh).is_some(),
            transitions,
            ..State::new(name(&part(pair, Rule::name)), non_accepting.is_none())
        })
    }

    /// Adds the `rules` that stand outside the states to each state that an instance can stay in.
    fn add_to_every_state(&self, rules: &[&Pair], states: &mut [State]) -> Parsed<()> {
        let mut copied = 0;
        for rule in rules {
            let keyword = span(&part(rule, Rule::kw_on));
            let before = copied;
            for (number, state) in states.iter_mut().enumerate() {
                if state.is_final || !state.accepting && state.transitions.is_empty() {
                    continue;
                }
                let transitions = self.rule(number, rule)?;
                copied += transitions.len();
                if copied > MAX_COPIED_TRANSITIONS {
                    return Err(self.scope.error(keyword, "too many rules stand outside the states").help(format!(
                        "each state has a copy, and the copies may have {MAX_COPIED_TRANSITIONS} transitions"
                    )));
                }
                state.transitions.extend(transitions);
            }
            if copied == before {
                return Err(self
                    .scope
                    .error(keyword, "this rule is in no state")
                    .help("it is left out of final states, and of non-accepting ones without transitions"));
            }
        }
        Ok(())
    }

    fn transition(&self, from: usize, pair: &Pair) -> Parsed<Transition> {
        let written = part(pair, Rule::event);
        let event = Scope { variables: &[], ..self.scope }.event(&written)?;
        let scope = self.scope.of_event(&event);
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
