//! Counts the inlined calls of real programs whose returns can be observed.
//!
//! `TEST_PROGRAMS` lists further programs to count, separated by colons. Run with `--nocapture` to see the figures.

use std::collections::BTreeMap;
use std::path::Path;

use propmon::internals::target::symbols::{Ending, Location, Module, ReturnProbe, ReturnRole, Site, SiteKind};

use crate::build::{Program, open};

/// The functions are taken at even steps from the sorted list of their names, so that there are at most this many.
const MOST_FUNCTIONS: usize = 1000;

/// For each inlined copy, whether all its sites have each quality.
#[derive(Debug, Default)]
struct Census {
    copies: usize,
    entered: usize,
    returned: usize,
    with_memory: usize,
    /// The copies of functions that are known to have a result, and those of them whose returns have it.
    has_result: usize,
    with_result: usize,
    obstacles: BTreeMap<String, usize>,
}

fn has_result(probe: &ReturnProbe) -> bool {
    match &probe.role {
        ReturnRole::Exit { ending: Ending::Return(results), .. } => {
            results.first().is_some_and(|result| result.location != Location::OptimisedOut)
        }
        role => !matches!(role, ReturnRole::Exit { .. }),
    }
}

fn obstacle(site: &Site) -> Option<&String> {
    site.obstacle.as_ref().or_else(|| site.return_probes.iter().find_map(ReturnProbe::doubt))
}

impl Census {
    /// Counts the copies of each function as a property would find them that has no other event than its return.
    fn of(module: &Module) -> Census {
        let mut census = Census::default();
        let names = module.function_names();
        for name in names.iter().step_by(names.len().div_ceil(MOST_FUNCTIONS)) {
            let Ok(definition) = module.function(name) else { continue };
            let (all, mut sites) = (Vec::from_iter(&definition.sites), definition.sites.clone());
            module.add_return_probes(&mut sites, &all, &all).unwrap();
            let mut copies = BTreeMap::<_, Vec<_>>::new();
            for (before, after) in all.iter().zip(&sites).filter(|(site, _)| site.kind == SiteKind::Inlined) {
                let key = (&after.nesting, after.inlined_code.first().map(|code| code.start));
                copies.entry(key).or_default().push((*before, after));
            }
            copies.values().for_each(|sites| census.add(sites));
        }
        census
    }

    /// Counts one copy, given each of its sites before and after the search for its returns.
    fn add(&mut self, sites: &[(&Site, &Site)]) {
        let is_entered = sites.iter().all(|(before, _)| before.obstacle.is_none());
        let sites = Vec::from_iter(sites.iter().map(|(_, after)| *after));
        let why = sites.iter().find_map(|site| obstacle(site));
        let returns = why.is_none() && sites.iter().all(|site| !site.return_probes.is_empty());
        let is_fresh = sites.iter().all(|site| site.stale_memory.is_none() && site.stale_return.is_none());
        let has_results = sites.iter().all(|site| site.return_probes.iter().all(has_result));
        let exits =
            sites.iter().flat_map(|site| &site.return_probes).any(|it| matches!(it.role, ReturnRole::Exit { .. }));
        let is_located = returns && has_results && exits;
        self.copies += 1;
        self.entered += usize::from(is_entered);
        self.returned += usize::from(returns);
        self.with_memory += usize::from(returns && is_fresh);
        self.has_result += usize::from(is_located || sites[0].results.iter().any(|(_, it)| it.type_id.is_some()));
        self.with_result += usize::from(is_located);
        if let Some(reason) = why.filter(|_| is_entered).and_then(|why| why.split('`').nth(2)) {
            *self.obstacles.entry(reason.trim().to_owned()).or_default() += 1;
        }
    }
}

#[test]
fn most_inlined_calls_of_real_programs_have_returns() {
    let own = Program::build("go build -o prog queue.go");
    let listed = std::env::var("TEST_PROGRAMS").unwrap_or_default();
    for path in listed.split(':').filter(|path| !path.is_empty()).map(Path::new).chain([&*own.path()]) {
        let census = Census::of(&open(path).unwrap());
        println!("{}: {census:?}", path.display());
        assert!(census.entered > 0 && 4 * census.returned >= 3 * census.entered, "{}: {census:?}", path.display());
    }
}
