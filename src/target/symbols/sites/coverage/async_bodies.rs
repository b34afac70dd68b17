//! The body of a Rust `async fn`, which a property names as `fetch::async`.
//!
//! The function itself only stores its arguments in a future. Its body becomes a second function, which polls that
//! future: it takes a pointer to it, and goes on from wherever the future's state says. The future's type is an enum
//! with a variant for each state, and the arguments keep their places in all of them.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::target::symbols::dwarf::{Die, FUNCTIONS, Language};
use crate::target::symbols::module::Module;
use crate::target::symbols::names::{ASYNC_BODY, NamePattern, split_scope};
use crate::target::symbols::sites::function::sites_of_functions;
use crate::target::symbols::{Definition, Location, Object, Operator, Site, SiteKind, Term};

/// The DWARF entries, with their inlined copies, of the functions that poll an `async fn` or an `async` block and whose
/// symbols `function` may match. These symbols are like those of closures, so only DWARF tells them apart.
pub fn async_bodies<'a>(module: &'a Module, function: &NamePattern) -> Result<Vec<Die<'a>>> {
    let Some(info) = module.debug_info()? else { return Ok(Vec::new()) };
    let is_body = |die: &Die| {
        Ok(die.unit.language == Language::Rust
            && die.linkage_name()?.is_some_and(|symbol| function.may_match(symbol.as_bytes()))
            && die.name()?.is_some_and(|name| name.starts_with('{')))
    };
    let mut bodies = info.find(&FUNCTIONS, b"async_fn", is_body)?;
    bodies.extend(info.find(&FUNCTIONS, b"async_block", is_body)?);
    Ok(bodies)
}

/// The name by which a property knows `body`.
pub fn async_name(body: &Die) -> Result<Option<String>> {
    Ok(split_scope(&body.source_name()?).map(|(function, _)| format!("{function}{ASYNC_BODY}")))
}

/// The sites at which the body of the `async fn` that `pattern` names is polled, if it has the form `fetch::async`.
pub fn polls(module: &Module, pattern: &NamePattern) -> Result<Definition> {
    let Some(function) = pattern.text.strip_suffix(ASYNC_BODY) else { return Ok(Definition::default()) };
    // Each instance of a generic function has its own type of future.
    let mut instances = BTreeMap::<_, Vec<_>>::new();
    for body in async_bodies(module, &NamePattern::new(function))? {
        if let Some(name) = async_name(&body)?.filter(|name| pattern.matches(name)) {
            instances.entry((body.linkage_name()?.unwrap_or_default(), name)).or_default().push(body);
        }
    }
    let mut all = Definition::default();
    for ((symbol, name), bodies) in instances {
        let mut definition = sites_of_functions(module, &NamePattern::new(function).among([symbol].into()), &bodies)?;
        definition.confine_folding();
        for site in &mut definition.sites {
            describe_poll(site, &bodies[0])?;
            site.function = name.clone();
        }
        all.merge(definition);
    }
    all.remove_repeated_sites();
    Ok(all)
}

/// The names that a poll has for the address of its future, and for whether it is the first.
pub const POLL_PARAMETERS: [&str; 2] = ["future", "first_poll"];

/// The fields of the future of `body` that hold the arguments of its `async fn`.
pub fn async_arguments<'a>(body: &Die<'a>) -> Result<Vec<Die<'a>>> {
    let states = future_type(body)?.map(|future| child(&future, gimli::DW_TAG_variant_part)).transpose()?.flatten();
    let Some(unresumed) = states.map(|states| unresumed_type(&states)).transpose()?.flatten() else {
        return Ok(Vec::new());
    };
    Ok(unresumed.children()?.into_iter().filter(Die::is_field).collect())
}

/// Gives `site`, the start of a poll of `body`, the parameters of the `async fn`, followed by `future` and `first_poll`.
fn describe_poll(site: &mut Site, body: &Die) -> Result<()> {
    let Some(future) = future_type(body)? else { return Ok(()) };
    // Where a poll is inlined, the optimiser may keep the future in registers, so its memory cannot be trusted.
    let pinned = site.parameters.first().filter(|_| site.kind == SiteKind::Entry);
    let address = pinned.and_then(|(_, pinned)| pointer_in(&pinned.location));
    let locate = |place: &dyn Fn(Term) -> Location| address.clone().map_or(Location::OptimisedOut, place);
    let offset = |member: &Die| anyhow::Ok((member.bit_offset()?.unwrap_or(0) / 8).cast_signed());

    let Some(states) = child(&future, gimli::DW_TAG_variant_part)? else { return Ok(()) };
    let Some(state) = states.reference(gimli::DW_AT_discr)? else { return Ok(()) };
    site.parameters.clear();
    for argument in &async_arguments(body)? {
        let at = offset(argument)?;
        let object = argument.object(locate(&|future| Location::Memory(future.offset_by(at))))?;
        site.parameters.push((argument.name()?.unwrap_or_default(), object));
    }
    let (at, size) = (offset(&state)?, state.target_definition()?.map_or(Ok(1), |type_| type_.size_of(0))?);
    let is_unresumed = |future: Term| {
        let state = Term::Load(Box::new(future.offset_by(at)), if matches!(size, 2 | 4) { size as u8 } else { 1 });
        Location::Value(state.combine(Operator::Equal, Term::Constant(0)))
    };
    for (name, location) in POLL_PARAMETERS.into_iter().zip([locate(&Location::Value), locate(&is_unresumed)]) {
        site.parameters.push((name.to_owned(), Object { location, type_id: None }));
    }
    Ok(())
}

fn child<'a>(parent: &Die<'a>, tag: gimli::DwTag) -> Result<Option<Die<'a>>> {
    Ok(parent.children()?.into_iter().find(|child| child.tag() == tag))
}

/// The type `T` of the `Pin<&mut T>` that `body` takes.
fn future_type<'a>(body: &Die<'a>) -> Result<Option<Die<'a>>> {
    let Some(parameter) = body.parameters()?.into_iter().next() else { return Ok(None) };
    let Some(pin) = parameter.target_definition()? else { return Ok(None) };
    let Some(field) = child(&pin, gimli::DW_TAG_member)? else { return Ok(None) };
    field.target_definition()?.map_or(Ok(None), |pointer| pointer.target_definition())
}

/// The struct for state 0, in which a future has not been polled and holds only its arguments.
fn unresumed_type<'a>(states: &Die<'a>) -> Result<Option<Die<'a>>> {
    let first = states.children()?.into_iter().find(|variant| variant.number(gimli::DW_AT_discr_value) == Some(0));
    let Some(member) = first.map(|first| child(&first, gimli::DW_TAG_member)).transpose()?.flatten() else {
        return Ok(None);
    };
    member.target_definition()
}

/// The value of the pointer that is the only field of the struct at `location`.
fn pointer_in(location: &Location) -> Option<Term> {
    match location {
        Location::Value(pointer) => Some(pointer.clone()),
        Location::Memory(slot) => Some(slot.clone().loaded()),
        Location::Pieces(pieces) => pieces.first().filter(|(size, _)| *size == 8).and_then(|(_, it)| pointer_in(it)),
        Location::OptimisedOut => None,
    }
}
