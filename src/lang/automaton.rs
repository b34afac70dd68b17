//! Builds properties from the parse tree, and checks the names that they declare.

use super::ast::{Branch, Expr, ExprKind, Linkage, Name, Origin, Property, Spec, State, Transition, UnaryOp, Variable};
use super::expression::Scope;
use super::hook::Hooks;
use super::spec::Specs;
use super::syntax::{Pair, Parsed, Rule, child, children, name, parse_tree, part, span};
use super::{MAX_SLICE_NAMES, MAX_STATES, MAX_VARIABLES, invariant, linkage, pattern};
use crate::base::diagnostic::Diagnostic;
use crate::base::source::{Source, Span};
use std::collections::HashMap;
use std::sync::Arc;

pub fn properties(source: &Arc<Source>, default_name: &str) -> Parsed<Vec<Property>> {
    let mut text = String::new();
    let (blocks, items): (Vec<Pair>, Vec<Pair>) =
        parse_tree(source, &mut text)?.partition(|pair| pair.as_rule() == Rule::property);
    let specs = Specs::default().with(source, &items)?;
    let scope = Scope::new(source, &specs);
    if blocks.is_empty() {
        return automata(scope, &Name { text: default_name.to_owned(), span: Span::default() }, &items);
    }
    let mut names = Vec::new();
    for block in &blocks {
        let written = child(block, Rule::property_name).unwrap_or_else(|| part(block, Rule::string));
        names.push(Name { text: scope.spelling(&written)?, span: span(&written) });
    }
    check_names(source, &names, "property", usize::MAX)?;
    let mut properties = Vec::new();
    for (name, block) in names.iter().zip(blocks) {
        let items: Vec<Pair> = block.into_inner().collect();
        properties.extend(automata(Scope::new(source, &specs.with(source, &items)?), name, &items)?);
    }
    Ok(properties)
}

/// The specs that stand outside any `property` block.
pub fn specs(source: &Arc<Source>) -> Parsed<Vec<Arc<Spec>>> {
    let mut text = String::new();
    let items: Vec<Pair> = parse_tree(source, &mut text)?.collect();
    Ok(Specs::default().with(source, &items)?.list)
}

/// Whether a file is anything but a collection of specs.
pub fn has_more_than_specs(source: &Arc<Source>) -> Parsed<bool> {
    let mut text = String::new();
    let mut rules: Vec<Rule> = parse_tree(source, &mut text)?.map(|item| item.as_rule()).collect();
    rules.retain(|rule| !matches!(rule, Rule::semicolon | Rule::EOI));
    Ok(rules.is_empty() || rules.iter().any(|&rule| rule != Rule::spec))
}

/// A property's own automaton, and one for its invariants and contracts, which hold whatever state that is in.
fn automata(scope: Scope, name: &Name, items: &[Pair]) -> Parsed<Vec<Property>> {
    let is_check = |item: &Pair| matches!(item.as_rule(), Rule::invariant | Rule::contract);
    let is_shared = |item: &Pair| matches!(item.as_rule(), Rule::spec | Rule::library | Rule::exports);
    let is_own = |item: &Pair| item.clone().into_inner().next().is_some() && !is_check(item) && !is_shared(item);
    let linkage = linkage::linkage(scope, items)?;
    let has_own = items.iter().any(is_own) || !items.iter().any(is_check);
    let mut own = has_own.then(|| property(scope, name, items, linkage.clone())).transpose()?;
    let states = invariant::states(scope, items, own.as_ref().map_or(&[], |own| &own.variables))?;
    let mut checks = (!states.is_empty()).then(|| Property {
        name: name.text.clone(),
        source: Arc::clone(scope.source),
        slice: Vec::new(),
        variables: Vec::new(),
        states,
        specs: scope.specs.list.clone(),
        linkage,
        origin: Origin::Invariants,
        sibling: None,
    });
    if let (Some(own), Some(checks)) = (&mut own, &mut checks) {
        let triggers = |property: &Property| property.transitions().map(|each| each.event.trigger.clone()).collect();
        (own.sibling, checks.sibling) = (Some(triggers(checks)), Some(triggers(own)));
    }
    Ok(own.into_iter().chain(checks).collect())
}

/// Refuses a name that is declared twice, and more than `limit` names.
pub fn check_names<'a>(
    source: &Arc<Source>,
    names: impl IntoIterator<Item = &'a Name>,
    noun: &str,
    limit: usize,
) -> Parsed<()> {
    let mut seen = HashMap::new();
    for name in names {
        if let Some(first) = seen.insert(&name.text, name.span) {
            return Err(Diagnostic::new(source, name.span, format!("{noun} `{}` is declared twice", name.text))
                .help(format!("the first is at {}", source.location(first))));
        }
        if seen.len() > limit {
            return Err(Diagnostic::new(source, name.span, format!("too many {noun}s: the limit is {limit}")));
        }
    }
    Ok(())
}

fn property(scope: Scope, own_name: &Name, items: &[Pair], linkage: Linkage) -> Parsed<Property> {
    let source = scope.source;
    let all = |rule| items.iter().filter(move |item| item.as_rule() == rule);
    if let Some(second) = all(Rule::slice).nth(1) {
        return Err(scope
            .error(span(&part(second, Rule::kw_slice)), "a property has only one `slice on`")
            .help("list the names together: `slice on a, b`"));
    }
    let slice: Vec<Name> =
        all(Rule::slice).flat_map(|item| children(item, Rule::name)).map(|pair| name(&pair)).collect();
    check_names(source, &slice, "slice name", MAX_SLICE_NAMES)?;

    let assemble = |slice, variables, states, origin| {
        let (name, source, specs) = (own_name.text.clone(), Arc::clone(source), scope.specs.list.clone());
        Property { name, source, slice, variables, states, specs, linkage, origin, sibling: None }
    };
    if let Some(states) = pattern::states(scope, items, &slice)? {
        return Ok(assemble(slice, Vec::new(), states, Origin::Pattern));
    }

    let definitions: Vec<Pair> = all(Rule::initialization).flat_map(|item| children(item, Rule::definition)).collect();
    let variables = variables(scope, &definitions, &slice)?;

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
    Ok(assemble(slice, variables, states, Origin::Automaton))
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
            expr.operands().try_for_each(|operand| check_constant(scope, operand))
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
            name: name(&part(pair, Rule::name)),
            accepting: non_accepting.is_none(),
            is_final: is_final.is_some(),
            transitions: children(pair, Rule::transition)
                .map(|pair| self.transition(number, &pair))
                .collect::<Parsed<_>>()?,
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
    pub(super) fn branch_for<'p>(&self, transition: &Pair<'p>, outcome: Rule) -> Parsed<Option<Pair<'p>>> {
        match children(transition, outcome).nth(1) {
            Some(second) => Err(self.error(span(&second), "this transition already has a branch for that outcome")),
            None => Ok(child(transition, outcome)),
        }
    }

    /// The number of the state that a branch leads to.
    pub(super) fn target<'n>(&self, branch: &Pair, states: impl Iterator<Item = &'n Name> + Clone) -> Parsed<usize> {
        let (wanted, names) = (name(&part(branch, Rule::name)), states.map(|name| &name.text));
        names.clone().position(|name| *name == wanted.text).ok_or_else(|| {
            self.error(wanted.span, format!("there is no state `{}`", wanted.text)).suggest(&wanted.text, names)
        })
    }

    pub(super) fn leads_nowhere(&self, transition: Span) -> Diagnostic {
        self.error(transition, "this transition leads nowhere").help("add `success STATE` or `failure STATE`")
    }
}
