//! Named events, such as `event used(stmt) = step(stmt) | column_*(arg 0 as stmt)`. Each use is replaced by the
//! alternatives, whose parameters take the names that the use gives.

use std::collections::HashMap;
use std::sync::Arc;

use crate::lang::MAX_PARAMETERS;
use crate::lang::ir::{EventDeclaration, Expr, ExprKind, Name, Parameter};
use crate::lang::lower::check_names;
use crate::lang::lower::expression::Scope;
use crate::lang::parse::{Pair, Parsed, Rule, child, children, name, part, span};

const MAX_EVENTS: usize = 256;
/// This leaves room for all system calls.
pub const MAX_ALTERNATIVES: usize = 512;
/// What a use writes for a parameter that it does not need.
const PLACEHOLDER: &str = "_";

pub struct NamedEvent {
    pub name: Name,
    parameters: Vec<Name>,
    pub alternatives: Vec<Alternative>,
}

/// One way in which an event happens. A call for which `guard` is false is not the event at all.
#[derive(Clone)]
pub struct Alternative {
    pub event: EventDeclaration,
    pub guard: Option<Expr>,
}

/// The named events of `scope`, followed by those among the parse nodes `items`. Each can use those before it, so in
/// `event free(p) = free(arg 0 as p) | ...` the second `free` is the function.
pub fn named_events(scope: Scope, items: &[Pair]) -> Parsed<Vec<Arc<NamedEvent>>> {
    let written = || items.iter().filter(|item| item.as_rule() == Rule::named_event);
    let names: Vec<Name> = written().map(|item| name(&part(item, Rule::name))).collect();
    check_names(scope.source, scope.events.iter().map(|event| &event.name).chain(&names), "event", MAX_EVENTS)?;
    let mut events = scope.events.to_vec();
    for (name, item) in names.into_iter().zip(written()) {
        let event = define(Scope { events: &events, ..scope }, name, item)?;
        events.push(Arc::new(event));
    }
    Ok(events)
}

fn define(scope: Scope, own_name: Name, item: &Pair) -> Parsed<NamedEvent> {
    let formals: Vec<Pair> = children(item, Rule::formal).collect();
    let parameters: Vec<Name> = formals.iter().map(|formal| name(&part(formal, Rule::name))).collect();
    check_names(scope.source, &parameters, "parameter", MAX_PARAMETERS)?;
    let mut all = Vec::new();
    for mention in children(item, Rule::mention) {
        for Alternative { mut event, guard } in alternatives(Scope { keys: &parameters, ..scope }, &mention)? {
            for (formal, wanted) in formals.iter().zip(&parameters) {
                let Some(bound) = event.parameters.iter_mut().find(|each| each.name.text == wanted.text) else {
                    return Err(scope
                        .error(event.mention, format!("this alternative does not bind `{}`", wanted.text))
                        .help(format!("add it to the list, as in `arg 0 as {}`", wanted.text)));
                };
                let declared = child(formal, Rule::type_name).map(|it| scope.type_name(span(&it))).transpose()?;
                bound.declared = bound.declared.or(declared);
            }
            let own = child(&mention, Rule::condition).map(|it| scope.of_event(&event).guard(&it)).transpose()?;
            let guard = guard.into_iter().chain(own).reduce(Expr::generated_and);
            scope.charge(guard.as_ref().map_or(0, Expr::size), event.mention)?;
            all.push(Alternative { event, guard });
        }
        if all.len() > MAX_ALTERNATIVES {
            return Err(
                scope.error(own_name.span, format!("an event can have {MAX_ALTERNATIVES} alternatives at most"))
            );
        }
    }
    Ok(NamedEvent { name: own_name, parameters, alternatives: all })
}

/// The alternatives of the event at the parse node `pair`: those of a named event, of a list of functions or of a
/// system call's name with wildcards, or else just the one.
pub fn alternatives(scope: Scope, pair: &Pair) -> Parsed<Vec<Alternative>> {
    let Some(named) = child(pair, Rule::function).and_then(|function| scope.named_event(&function)) else {
        let events = Scope { variables: &[], ..scope }.events(pair)?;
        return Ok(events.into_iter().map(|event| Alternative { event, guard: None }).collect());
    };
    if let Some(word) = child(pair, Rule::after).or_else(|| child(pair, Rule::before)) {
        let text = &named.name.text;
        return Err(scope
            .error(span(&word), format!("`{text}` is a named event, whose definition says when it happens"))
            .help(format!("for the function of that name, write it in quotes: `\"{text}\"`")));
    }
    let mention = scope.source.trim(span(&part(pair, Rule::function)));
    let listed = Vec::from_iter(children(&part(pair, Rule::parameters), Rule::parameter));
    let (positional, further) = listed.split_at(listed.len().min(named.parameters.len()));
    let names = given_names(scope, named, positional)?;
    let further_names = further.iter().map(|it| further_name(scope, named, it)).collect::<Parsed<Vec<_>>>()?;
    let mut alternatives = Vec::new();
    for alternative in &named.alternatives {
        let mut alternative = renamed(scope, named, alternative, &names, &further_names)?;
        let own_scope = Scope { variables: &[], after: alternative.event.trigger.is_return(), ..scope };
        let parameters = &mut alternative.event.parameters;
        parameters.extend(further.iter().map(|it| own_scope.parameter(it)).collect::<Parsed<Vec<_>>>()?);
        check_names(scope.source, parameters.iter().map(|each| &each.name), "parameter", MAX_PARAMETERS)?;
        alternative.event.mention = mention;
        alternative.event.rule = mention.start;
        alternative.event.optional |= child(pair, Rule::optional).is_some();
        alternatives.push(alternative);
    }
    Ok(alternatives)
}

/// The help text that shows the parameters of `named`.
fn definition(scope: Scope, named: &NamedEvent) -> String {
    let list = Vec::from_iter(named.parameters.iter().map(|each| each.text.as_str())).join(", ");
    format!("it is defined as `{}({list})` at {}", named.name.text, scope.source.location(named.name.span))
}

/// The name of a `parameter` that a use lists beyond those of `named`, which must have the form `EXPR as name`.
fn further_name(scope: Scope, named: &NamedEvent, parameter: &Pair) -> Parsed<Name> {
    child(parameter, Rule::name).map(|given| name(&given)).ok_or_else(|| {
        let written = scope.source.trim(span(parameter));
        scope.error(written, "the named event has no more parameters").help(definition(scope, named))
    })
}

/// The names that the parse nodes `listed` give to the parameters of `named`, by their names in its definition.
fn given_names<'a>(scope: Scope, named: &'a NamedEvent, listed: &[Pair]) -> Parsed<HashMap<&'a str, Name>> {
    let mut names = Vec::new();
    for (formal, parameter) in named.parameters.iter().zip(listed) {
        let written = scope.source.trim(span(parameter));
        let text = scope.source.excerpt(written);
        let is_name = child(&part(parameter, Rule::expression), Rule::path).is_some_and(|path| path.as_str() == text);
        if !is_name {
            return Err(scope
                .error(written, "a named event takes plain names, by position")
                .help(definition(scope, named)));
        }
        if text != PLACEHOLDER {
            names.push((formal.text.as_str(), Name { text: text.to_owned(), span: written }));
        }
    }
    check_names(scope.source, names.iter().map(|(_, name)| name), "parameter", MAX_PARAMETERS)?;
    Ok(names.into_iter().collect())
}

/// `alternative` with the `given` names for its parameters. Its other parameters are its own affair, so one that would
/// be taken for a key, a variable, one of the `further` parameters or the like gets a prime, which nobody can write.
fn renamed(
    scope: Scope,
    named: &NamedEvent,
    alternative: &Alternative,
    given: &HashMap<&str, Name>,
    further: &[Name],
) -> Parsed<Alternative> {
    let variables = || scope.variables.iter().map(|variable| &variable.name);
    let constants = scope.constants.iter().map(|constant| &constant.name);
    let taken = given.values().chain(further).chain(scope.keys).chain(variables()).chain(constants);
    let mut renaming = Renaming { scope, named, names: HashMap::new() };
    let mut parameters = Vec::new();
    for parameter in &alternative.event.parameters {
        let value = renaming.apply(&parameter.value, [])?;
        let own = &parameter.name;
        let name = match given.get(own.text.as_str()) {
            Some(name) => name.clone(),
            None if taken.clone().any(|name| name.text == own.text) => {
                Name { text: format!("{}'", own.text), span: own.span }
            }
            None => own.clone(),
        };
        renaming.names.insert(&own.text, name.clone());
        parameters.push(Parameter { name, value, declared: parameter.declared });
    }
    let guard = alternative.guard.as_ref().map(|guard| renaming.apply(guard, variables())).transpose()?;
    Ok(Alternative { event: EventDeclaration { parameters, ..alternative.event.clone() }, guard })
}

struct Renaming<'a> {
    scope: Scope<'a>,
    named: &'a NamedEvent,
    /// The new name of each parameter so far.
    names: HashMap<&'a str, Name>,
}

impl Renaming<'_> {
    /// `expr` with the new names. It is an error if one of those, or of the `variables`, would hide a name of the
    /// program that `expr` reads.
    fn apply<'n>(&'n self, expr: &Expr, variables: impl IntoIterator<Item = &'n Name>) -> Parsed<Expr> {
        let is_read =
            |name: &&Name| !self.names.contains_key(name.text.as_str()) && expr.names(&|read| *read == name.text);
        let mut hiding = Vec::from_iter(self.names.values().filter(is_read));
        hiding.extend(variables.into_iter().filter(|name| is_read(name)));
        if let Some(Name { text, span }) = hiding.into_iter().min_by_key(|name| name.span.start) {
            let event = &self.named.name.text;
            return Err(self
                .scope
                .error(*span, format!("`{text}` would hide the program's `{text}`, which the event `{event}` reads"))
                .help("choose another name"));
        }
        Ok(expr.map(&|part| match &part.kind {
            ExprKind::Name(text) => self.names.get(text.as_str()).map(|name| ExprKind::Name(name.text.clone())),
            _ => None,
        }))
    }
}
