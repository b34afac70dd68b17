//! The places in a process's code at which the properties' events happen.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::base::address::Address;
use crate::engine::EventId;
use crate::lang::ir::Trigger;
use crate::target::symbols::Convention;

/// A [`Site`](crate::target::symbols::Site) at its address in the process, with what a probe there would do.
#[derive(Clone)]
pub struct ProbeSite {
    pub address: Address,
    /// The rank, in the order of the source, among the sites at one address.
    pub order: (u64, u64),
    /// The code from which a jump to this address continues a loop, and so is no event.
    pub loops_from: Vec<Range<Address>>,
    pub convention: Convention,
    /// In unoptimised code, the address from which a debugger finds the function's parameters.
    pub prologue_end: Option<Address>,
    pub function: String,
    pub binding: Binding,
}

/// What came of looking up a property's names at a site.
#[derive(Clone)]
pub enum Binding {
    Event(EventId),
    /// The event cannot be checked at the site, for this reason.
    Unchecked(String),
    /// The property's names do not fit the site's function, which is perhaps not the one that the property means.
    Mismatch(String),
    /// The site is the resolver of an indirect function, and has yet to choose an implementation.
    UnresolvedIfunc,
}

/// The sites of one trigger in each module, by the address at which the module starts.
pub type SitesByModule = BTreeMap<Address, Vec<ProbeSite>>;

#[derive(Clone, Default)]
pub struct Sites {
    /// The sites of each automaton's triggers.
    pub found: BTreeMap<(usize, Trigger), SitesByModule>,
    /// The implementation that the resolver of each indirect function has chosen, by the resolver's address.
    pub ifunc_choices: BTreeMap<Address, Address>,
    /// Whether the libraries that the program starts with have been loaded and searched.
    pub is_ready: bool,
}

impl Sites {
    /// Every site, with its automaton and trigger. Sites at one address come in the order of the source, which is the
    /// order in which their steps run.
    pub fn all(&self) -> impl Iterator<Item = (usize, &Trigger, &ProbeSite)> {
        let mut all = Vec::new();
        for ((automaton, trigger), modules) in &self.found {
            all.extend(modules.values().flatten().map(|site| (*automaton, trigger, site)));
        }
        all.sort_by_key(|(_, _, site)| site.order);
        all.into_iter()
    }

    /// Drops the sites in the `span` of a library that has been unloaded.
    pub fn forget(&mut self, span: &Range<Address>) {
        for modules in self.found.values_mut() {
            modules.remove(&span.start);
        }
        self.ifunc_choices.retain(|resolver, _| !span.contains(resolver));
    }

    /// Notes what a resolver has chosen. The sites that waited for it are dropped, so that the next search finds them
    /// anew.
    pub fn record_ifunc_choice(&mut self, resolver: Address, implementation: Address) {
        self.ifunc_choices.insert(resolver, implementation);
        let awaits = |site: &ProbeSite| site.address == resolver && matches!(site.binding, Binding::UnresolvedIfunc);
        for modules in self.found.values_mut() {
            modules.retain(|_, sites| !sites.iter().any(awaits));
        }
    }
}
