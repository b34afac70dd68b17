//! The places in a process's code at which the properties' events happen.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Enclosing;
use super::system_calls::SystemCallSites;
use crate::base::address::Address;
use crate::engine::EventId;
use crate::lang::ir::{Function, Trigger};
use crate::target::symbols::{Convention, ReturnProbe};

/// An address in the running process at which one of a property's events happens, such as a function's entry or an
/// inlined copy of it, with what a probe there would do.
#[derive(Clone)]
pub struct ProbeSite {
    pub address: Address,
    /// A sort key that puts several events at the same address into the order in which the source code has them.
    pub order: (u64, u64),
    /// The address ranges from which a jump to this address only repeats a loop, and so does not count as the event
    /// happening again.
    pub loops_from: Vec<Range<Address>>,
    pub convention: Convention,
    /// In unoptimised code, the address from which a debugger finds the function's parameters.
    pub prologue_end: Option<Address>,
    pub function: String,
    /// At a static probe, the counter that the program tests before it comes here.
    pub semaphore: Option<Address>,
    /// For the return of an inlined call: its probes, and how deeply it is inlined.
    pub return_probes: Vec<ReturnProbe<Address>>,
    pub depth: usize,
    pub binding: Binding,
}

/// The result of resolving the names that a property uses, such as a function's parameters, at one address where its
/// event happens.
#[derive(Clone)]
pub enum Binding {
    Event(EventId),
    /// The event happens at this address but cannot be checked there, for this reason.
    Unchecked(String),
    /// The names that the property uses, such as parameters, could not be resolved in the function at this address, for
    /// this reason. It may be an unrelated function of the same name.
    Mismatch(String),
    /// The address is that of the resolver of a GNU indirect function (IFUNC), which has yet to choose an
    /// implementation.
    UnresolvedIfunc,
}

/// The addresses at which one kind of event, such as the call of a function, happens in each executable or library. The
/// key is the address at which that module starts.
pub type SitesByModule = BTreeMap<Address, Vec<ProbeSite>>;

#[derive(Clone, Default)]
pub struct Sites {
    /// The addresses at which events happen in the process, keyed by the automaton's number and by what triggers the
    /// event, such as the call of a function.
    pub found: BTreeMap<(usize, Trigger), SitesByModule>,
    /// The functions that `inside` asks about, by the automaton's number.
    pub enclosing: BTreeMap<(usize, Function), Enclosing>,
    /// The implementation that the resolver of each indirect function has chosen, by the resolver's address.
    pub ifunc_choices: BTreeMap<Address, Address>,
    /// Whether the libraries that the program starts with have been loaded, and searched for the addresses of the
    /// properties' events.
    pub is_ready: bool,
    /// Whether modules have come or gone since the last search for all events.
    pub are_modules_new: bool,
    pub system_calls: SystemCallSites,
}

impl Sites {
    /// Every address at which an event happens, with its automaton's number and its trigger, such as the call of a
    /// function. Events at the same address come in source order, which is the order in which they are checked.
    pub fn all(&self) -> impl Iterator<Item = (usize, &Trigger, &ProbeSite)> {
        let mut all = Vec::new();
        for ((automaton, trigger), modules) in &self.found {
            all.extend(modules.values().flatten().map(|site| (*automaton, trigger, site)));
        }
        all.sort_by_key(|(_, _, site)| site.order);
        all.into_iter()
    }

    /// Forgets the event addresses in a library that has been unloaded from the address range `span`.
    pub fn forget(&mut self, span: &Range<Address>) {
        for modules in self.found.values_mut() {
            modules.remove(&span.start);
        }
        self.system_calls.code.retain(|(loaded, _)| loaded.span() != *span);
        self.enclosing.values_mut().for_each(|enclosing| enclosing.forget(span));
        self.ifunc_choices.retain(|resolver, _| !span.contains(resolver));
    }

    /// Notes which `implementation` the `resolver` of an indirect function (IFUNC) has chosen. Until now, the
    /// resolver's address stood in for that function's events. Those placeholders are dropped, so that the next search
    /// for events finds the implementation.
    pub fn record_ifunc_choice(&mut self, resolver: Address, implementation: Address) {
        self.ifunc_choices.insert(resolver, implementation);
        let awaits = |site: &ProbeSite| site.address == resolver && matches!(site.binding, Binding::UnresolvedIfunc);
        for modules in self.found.values_mut() {
            modules.retain(|_, sites| !sites.iter().any(awaits));
        }
    }
}
