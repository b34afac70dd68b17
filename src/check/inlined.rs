//! Works out where the inlined calls of a property's `after` events return.

use anyhow::Result;

use super::bind::libraries::Libraries;
use super::bind::program::LoadedModule;
use super::sites::sites_of;
use crate::base::Interner;
use crate::lang::ir::{Action, Expr, ExprKind, Property, Trigger};
use crate::target::symbols::{ModuleCache, Site, SiteKind};

/// Returns `sites`, at which `trigger` happens in the module `home`. If that is a return, the inlined calls among them
/// get the probes that show it, in order with the other events of `property`.
pub fn with_inlined_returns<'a>(
    cache: &mut ModuleCache,
    libraries: &Libraries,
    property: &Property,
    trigger: &Trigger,
    home: &LoadedModule,
    sites: impl IntoIterator<Item = &'a Site>,
) -> Result<Vec<Site>> {
    let mut sites = Vec::from_iter(sites.into_iter().cloned());
    if !matches!(trigger, Trigger::Return(_)) || sites.iter().all(|site| site.kind != SiteKind::Inlined) {
        return Ok(sites);
    }
    let mut triggers = Interner::default();
    let mut definitions = Vec::new();
    for event in property.transitions().map(|transition| &transition.event) {
        // An event that cannot be looked up is reported by its own search.
        if triggers.insert(&event.trigger)
            && let Ok(found) = sites_of(cache, libraries, property, event)
        {
            let at_home = found.into_iter().filter(|(loaded, _)| loaded.span() == home.span());
            definitions.extend(at_home.map(|(_, definition)| (&event.trigger, definition)));
        }
    }
    let all = Vec::from_iter(definitions.iter().flat_map(|(_, definition)| &definition.sites));
    let returns = definitions.iter().filter(|(trigger, _)| matches!(trigger, Trigger::Return(_)));
    let returning = Vec::from_iter(returns.flat_map(|(_, definition)| &definition.sites));
    home.module.add_return_probes(&mut sites, &all, &returning)?;

    // A watched store is an event too, so it must be on the right side of each return.
    if triggers.iter().any(|trigger| matches!(trigger, Trigger::Write(_))) {
        for site in &mut sites {
            site.obstacle = site.obstacle.take().or_else(|| site.stale_return.clone());
        }
    }
    let transitions = property.transitions().filter(|transition| transition.event.trigger == *trigger);
    let mut expressions = transitions.flat_map(|transition| {
        let parameters = transition.event.parameters.iter().map(|parameter| &parameter.value);
        parameters.chain(&transition.guard).chain(transition.actions().into_iter().flat_map(Action::expressions))
    });
    // Go's results can also be read by their names.
    let is_result = |part: &Expr| match &part.kind {
        ExprKind::Name(name) => sites.iter().flat_map(|site| &site.results).any(|(result, _)| result == name),
        kind => matches!(kind, ExprKind::Returned(_)),
    };
    let reads_result = expressions.any(|expression| expression.any(&is_result));
    Ok(if reads_result { sites.iter().flat_map(Site::by_results).collect() } else { sites })
}
