//! From the parse tree to the IR, with a check of every name that a file declares.
//!
//! Three front ends make automata: `states` from explicit states, `pattern` from `never` and `must`, and `invariant`
//! from invariants and contracts. `model` builds models. The other modules lower what these share: events, expressions,
//! actions, hooks, messages, orders, libraries, specs, and the ranges of quantifiers (`range` and `linear`).

mod action;
mod acyclic;
mod event;
mod expression;
mod invariant;
mod linear;
mod linkage;
mod message;
pub mod model;
mod pattern;
mod range;
mod spec;
mod states;

pub use self::expression::predefined;

use self::event::named::{self, NamedEvent};
use self::expression::Scope;
use self::expression::constant::{self, Constant};
use self::spec::Specs;
use super::ir::{Name, Property, Spec};
use super::parse::include::{File, is_declaration, with_includes};
use super::parse::{Pair, Parsed, Rule, child, children, literal, name, part, span};
use super::{Contents, MAX_SLICE_NAMES, MAX_STACK_DEPTH};
use crate::base::diagnostic::Diagnostic;
use crate::base::source::{Source, Span};
use std::collections::HashMap;
use std::sync::Arc;

/// What a file or a `property` block declares for its rules to use.
#[derive(Default)]
struct Declarations {
    constants: Vec<Constant>,
    specs: Specs,
    events: Vec<Arc<NamedEvent>>,
}

impl Declarations {
    /// These declarations, together with those among the parse nodes `items`.
    fn with(&self, source: &Arc<Source>, items: &[Pair]) -> Parsed<Declarations> {
        let constants = constant::constants(self.scope(source), items)?;
        let specs = Specs::of(Scope { constants: &constants, ..self.scope(source) }, items)?;
        let events = named::named_events(Scope { constants: &constants, specs: &specs, ..self.scope(source) }, items)?;
        Ok(Declarations { constants, specs, events })
    }

    /// The declarations outside the `property` blocks of `file`, and those that it includes.
    fn of(file: &File) -> Parsed<Declarations> {
        Declarations::default().with(&file.source, &[&file.included[..], &file.items].concat())
    }

    fn scope<'a>(&'a self, source: &'a Arc<Source>) -> Scope<'a> {
        Scope { constants: &self.constants, events: &self.events, ..Scope::new(source, &self.specs) }
    }
}

/// The automata of a file. A file without `property` blocks is one property, called `default_name`.
pub fn properties(source: &Arc<Source>, default_name: &str) -> Parsed<Vec<Property>> {
    with_includes(source, |file| properties_of(&file, &Declarations::of(&file)?, default_name))
}

/// The specs that a file declares outside its `property` blocks, or includes.
pub fn specs(source: &Arc<Source>) -> Parsed<Vec<Arc<Spec>>> {
    with_includes(source, |file| Ok(Declarations::of(&file)?.specs.list))
}

/// All that a file holds. It may have declarations alone, and then has no properties.
pub fn contents(source: &Arc<Source>, default_name: &str) -> Parsed<Contents> {
    with_includes(source, |file| {
        let mut items = file.items.iter().filter(|item| !matches!(item.as_rule(), Rule::semicolon | Rule::EOI));
        let is_empty = items.clone().next().is_none();
        let has_rules = is_empty || items.any(|item| !is_declaration(item) && item.as_rule() != Rule::library);
        let declarations = Declarations::of(&file)?;
        let properties = if has_rules { properties_of(&file, &declarations, default_name)? } else { Vec::new() };
        Ok(Contents { properties, specs: declarations.specs.list })
    })
}

fn properties_of(file: &File, declarations: &Declarations, default_name: &str) -> Parsed<Vec<Property>> {
    let source = &file.source;
    let scope = declarations.scope(source);
    let libraries = || file.included.iter().filter(|item| item.as_rule() == Rule::library).cloned();
    let blocks = Vec::from_iter(file.items.iter().filter(|item| item.as_rule() == Rule::property));
    if blocks.is_empty() {
        let items = Vec::from_iter(libraries().chain(file.items.iter().cloned()));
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
        let items = Vec::from_iter(libraries().chain(block.clone().into_inner()));
        properties.extend(automata(declarations.with(source, &items)?.scope(source), name, &items)?);
    }
    Ok(properties)
}

/// Lowers one property: an automaton for its states or its pattern, and another for its invariants and contracts, which
/// hold whatever state the first is in. Either may be missing.
fn automata(scope: Scope, name: &Name, items: &[Pair]) -> Parsed<Vec<Property>> {
    let is_check = |item: &Pair| matches!(item.as_rule(), Rule::invariant | Rule::contract);
    let is_shared = |item: &Pair| {
        is_declaration(item) || matches!(item.as_rule(), Rule::library | Rule::exports | Rule::caveat | Rule::stacks)
    };
    let is_main = |item: &Pair| item.clone().into_inner().next().is_some() && !is_check(item) && !is_shared(item);
    let blank = Property {
        specs: scope.specs.list.clone(),
        linkage: linkage::linkage(scope, items)?,
        stack_depth: stack_depth(scope, items)?,
        ..Property::empty(&name.text, scope.source)
    };
    if !items.iter().any(is_check) {
        return Ok(vec![main_automaton(scope, name, items, blank)?]);
    }
    if !items.iter().any(is_main) {
        return Ok(Vec::from_iter(invariant::lower(scope, items, &[], blank)?));
    }
    let mut main = main_automaton(scope, name, items, blank.clone())?;
    let Some(mut checks) = invariant::lower(scope, items, &main.variables, blank)? else { return Ok(vec![main]) };
    main.part.remainder = Some("its invariants and contracts");
    main.part.uncounted = checks.transitions().map(|transition| transition.event.trigger.clone()).collect();
    // A recording of a run files the events of this second automaton under a name such as `queue.invariants`. Existing
    // recordings contain the suffix, so it must not change.
    checks.part.suffix = Some("invariants");
    Ok(vec![main, checks])
}

/// Builds a property's main automaton on top of `blank`. It takes the `slice on` names from the parse nodes `items`,
/// and the states either from a `never` or `must` pattern or from `state` declarations.
fn main_automaton(scope: Scope, name: &Name, items: &[Pair], blank: Property) -> Parsed<Property> {
    let keys = slice_names(scope, items)?;
    let scope = Scope { keys: &keys, ..scope };
    let sliced = Property { slice: keys.clone(), ..blank };
    let mut property = match items.iter().find(|item| item.as_rule() == Rule::pattern) {
        Some(pair) => pattern::lower(scope, pair, items, sliced),
        None => states::lower(scope, name, items, sliced),
    }?;
    acyclic::attach(scope, items, &mut property)?;
    Ok(property)
}

fn slice_names(scope: Scope, items: &[Pair]) -> Parsed<Vec<Name>> {
    let mut declarations = items.iter().filter(|item| item.as_rule() == Rule::slice);
    let Some(first) = declarations.next() else { return Ok(Vec::new()) };
    if let Some(second) = declarations.next() {
        return Err(scope
            .error(span(&part(second, Rule::kw_slice)), "a property has only one `slice on`")
            .help("list the names together: `slice on a, b`"));
    }
    let names: Vec<Name> = children(first, Rule::name).map(|pair| name(&pair)).collect();
    check_names(scope.source, &names, "slice name", MAX_SLICE_NAMES)?;
    Ok(names)
}

fn stack_depth(scope: Scope, items: &[Pair]) -> Parsed<Option<u8>> {
    let mut declarations = items.iter().filter(|item| item.as_rule() == Rule::stacks);
    let Some(first) = declarations.next() else { return Ok(None) };
    if let Some(second) = declarations.next() {
        return Err(scope.error(span(second), "a property has only one `stacks`"));
    }
    let number = part(first, Rule::depth);
    match u8::try_from(literal::integer(scope.source, &number)?) {
        Ok(depth @ 1..=MAX_STACK_DEPTH) => Ok(Some(depth)),
        _ => Err(scope.error(span(&number), format!("a stack can have 1 to {MAX_STACK_DEPTH} frames"))),
    }
}

/// Refuses a name that is declared twice, and more than `limit` names.
fn check_names<'a>(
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

/// Lowers an expression that stands outside any property, and so can use no constant and no spec.
pub fn lone_expression(source: &Arc<Source>, written: &Pair) -> Parsed<super::ir::Expr> {
    Scope::new(source, &Specs::default()).expression(written)
}
