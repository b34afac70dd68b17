//! The functions that a property asks about with `inside(f)`, and where a program has them. `lint` asks this without a
//! process.

use anyhow::{Result, bail};

use super::bind::libraries::Libraries;
use super::bind::program::LoadedModule;
use super::sites::{merged_with_another, sites_of};
use crate::base::diagnostic::Diagnostic;
use crate::lang::ir::{EventDeclaration, Property};
use crate::target::symbols::{FunctionBody, Language, ModuleCache, SiteKind, function_body, merged_code};

/// The body, in each module that has one, of the function that `call` names. It is looked up as for an event. A function
/// whose calls no stack could show is an error.
pub fn bodies_of(
    cache: &mut ModuleCache,
    libraries: &Libraries,
    property: &Property,
    call: &EventDeclaration,
) -> Result<Vec<(LoadedModule, FunctionBody)>> {
    let Some(function) = call.trigger.function() else { return Ok(Vec::new()) };
    let mut bodies = Vec::new();
    for (loaded, definition) in sites_of(cache, libraries, property, call)? {
        let refuse = |why: String| Diagnostic::new(&property.source, call.span, why);
        let partly_merged = || definition.folded_functions.iter().next().map(|(own, other)| merged_code(own, other));
        if let Some(why) = merged_with_another(&call.trigger, &definition).or_else(partly_merged) {
            bail!(refuse(why));
        }
        if let Some(resolver) = definition.sites.iter().find(|site| site.kind == SiteKind::Resolver) {
            let name = if function.has_wildcards { &resolver.function } else { &function.name };
            let why = format!("`{name}` is an indirect function, which has no code of its own to be inside");
            bail!(refuse(why).help("name the implementation, or a function that calls it"));
        }
        let body = function_body(&loaded.module, &function.name, &definition);
        bodies.push((loaded, body));
    }
    Ok(bodies)
}

/// Why a property cannot be checked once a copy in [`FunctionBody::hidden`] of the function `name` runs.
pub fn inlined_obstacle(name: impl std::fmt::Display) -> String {
    format!("`{name}` was inlined, so `inside` cannot tell which calls it makes; {}", Language::HOW_TO_STOP_INLINING)
}
