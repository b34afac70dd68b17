//! Finds the probes that show the returns of inlined calls.
//!
//! Where a call returns depends on which other events are watched, since it must come before the next of those and after
//! any that are part of the call. So this search is given all the sites of one property.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::Result;

use super::callee::Callee;
use super::result::Receivers;
use crate::base::address::FileAddress;
use crate::target::arch::register::RSP;
use crate::target::arch::{ControlFlow, Instruction};
use crate::target::symbols::dwarf::Die;
use crate::target::symbols::flow::{CallFlow, FlowGraph, Span};
use crate::target::symbols::module::Module;
use crate::target::symbols::sites::go_inlined::{ATOMIC_METHODS, is_go_panic};
use crate::target::symbols::{Convention, Ending, Location, Object, ReturnProbe, ReturnRole, Site, SiteKind};

/// How many results a Go function may have for all that is known, if it is only ever inlined and names none.
const UNLISTED_RESULTS: usize = 8;

/// One function that has inlined copies, with the sites of a property in it.
struct Caller<'a> {
    module: &'a Module,
    flow: &'a FlowGraph<'a>,
    name: String,
    /// The DWARF entries of all its inlined copies.
    copies: Vec<Die<'a>>,
    /// Each site with its node.
    events: Vec<(usize, &'a Site)>,
    lowest_taken_slot: i64,
    /// The nodes at which the calls that have been dealt with are open, by their `Site::nesting`.
    open: BTreeMap<&'a [u64], BTreeSet<usize>>,
}

/// Completes those of the sites `returning` that start inlined calls, with their `return_probes` or with an obstacle.
/// `all` are the sites of all the property's events in `module`, and `all_returning` those of its `after` events.
pub fn add_return_probes(
    module: &Module,
    returning: &mut [Site],
    all: &[&Site],
    all_returning: &[&Site],
) -> Result<()> {
    let is_wanted = |site: &Site| site.kind == SiteKind::Inlined && site.obstacle.is_none();
    let mut pending = BTreeSet::from_iter(returning.iter().filter(|site| is_wanted(site)).map(|site| site.address));
    while let Some(address) = pending.pop_first() {
        let Some(flow) = flow_around(module, address)? else { continue };
        let events: Vec<_> = all.iter().filter_map(|&site| Some((flow.node_at(site.address)?, site))).collect();
        pending.retain(|&other| flow.node_at(other).is_none());
        let is_go = module.go_function(address).is_some();
        let mut caller = Caller {
            module,
            flow: &flow,
            name: module.source_frames(address).pop().and_then(|frame| frame.function).unwrap_or_default(),
            copies: flow.function.as_ref().map(Die::inlined_copies).transpose()?.unwrap_or_default(),
            events,
            lowest_taken_slot: flow.lowest_taken_slot(is_go).unwrap_or(i64::MAX),
            open: BTreeMap::new(),
        };
        let mut copies = BTreeMap::<_, Vec<_>>::new();
        for &site in all_returning.iter().filter(|site| is_wanted(site) && flow.node_at(site.address).is_some()) {
            copies.entry(site.nesting.as_slice()).or_default().push(site);
        }
        // An inner call sorts after those around it, and its span must be known before theirs.
        for found in copies.values().rev().map(|entries| caller.follow(entries, all)) {
            for site in found? {
                let is_same = |other: &&mut Site| other.identity() == site.identity() && other.nesting == site.nesting;
                returning.iter_mut().filter(|it| is_wanted(it)).filter(is_same).for_each(|it| *it = site.clone());
            }
        }
    }
    Ok(())
}

/// The graph of the function whose code contains `address`.
fn flow_around(module: &Module, address: FileAddress) -> Result<Option<FlowGraph<'_>>> {
    let described = module.debug_info()?.map(|info| info.function_at(address)).transpose()?.flatten();
    let mut flow = match (described, module.go_function(address)) {
        (Some(function), _) => FlowGraph::of(module, &function)?,
        (None, Some(function)) => FlowGraph::from_ranges(module, &[function.range()], Some(function.entry)),
        (None, None) => return Ok(None),
    };
    flow.end_paths_at(|instruction| is_go_panic(module, instruction));
    Ok(Some(flow))
}

/// Whether the event at `site` is part of the inlined call that starts at `call`.
fn is_nested(site: &Site, call: &Site) -> bool {
    if site.static_probe.is_some() {
        return call.inlined_code.iter().any(|range| range.contains(&site.address));
    }
    site.nesting.starts_with(&call.nesting) && !is_same_copy(site, call)
}

/// Whether `instruction` enters the kernel. Its event is probed on the way to it, and so before a return that is there.
fn is_system_call(instruction: &Instruction) -> bool {
    instruction.control_flow() == ControlFlow::Call && !instruction.is_direct_call()
}

fn is_same_copy(site: &Site, call: &Site) -> bool {
    site.kind == SiteKind::Inlined && site.nesting == call.nesting
}

/// The span of `call`. Where that does no harm, it goes on to the first node at which `results_at` can locate a result.
fn span_to_results(call: &CallFlow, results_at: &dyn Fn(usize) -> Result<Vec<Object>>) -> Result<Span> {
    let span = call.span(&BTreeSet::new());
    let mut wanted = BTreeSet::new();
    for &exit in &span.exits {
        let path = Vec::from_iter(call.quiet_path(exit));
        for (length, &node) in path.iter().enumerate() {
            if results_at(node)?.iter().any(|result| result.location.is_complete()) {
                wanted.extend(&path[..length]);
                break;
            }
        }
    }
    Ok(if wanted.is_empty() { span } else { call.span(&wanted) })
}

/// A copy of `site` that lists its function's results. Go's DWARF leaves the unnamed ones out of an inlined call, so they
/// are taken from the function's own entry, if that is among `all`.
fn with_results(site: &Site, all: &[&Site]) -> Site {
    let mut site = site.clone();
    if site.convention == Convention::Go {
        let lost = |type_id| Object { location: Location::OptimisedOut, type_id };
        match all.iter().find(|other| other.kind == SiteKind::Entry && other.function == site.function) {
            Some(entry) => {
                site.results = entry.results.iter().map(|(name, it)| (name.clone(), lost(it.type_id))).collect()
            }
            None if site.results.is_empty() => site.results = vec![(String::new(), lost(None)); UNLISTED_RESULTS],
            None => {}
        }
    }
    site
}

impl<'a> Caller<'a> {
    fn nodes(&self, is_wanted: impl Fn(&Site) -> bool) -> BTreeSet<usize> {
        self.events.iter().filter(|(_, site)| is_wanted(site)).map(|(node, _)| *node).collect()
    }

    /// Completes `sites`, which are the entries of one copy. `all` are the property's sites in the whole module.
    fn follow(&mut self, sites: &[&'a Site], all: &[&Site]) -> Result<Vec<Site>> {
        let (flow, first) = (self.flow, sites[0]);
        let copy = self.copies.iter().find(|copy| first.nesting.last() == Some(&copy.id.offset.into()));
        let code = flow.region(&first.inlined_code);
        let siblings = flow.region(&self.sibling_code(copy, first)?);
        let callee = Callee::new(self.module, copy, first, &siblings, all)?;
        let receivers = copy.map(|copy| Receivers::of(self.module, copy)).transpose()?.flatten();
        let entries = self.nodes(|site| is_same_copy(site, first));
        let sibling_entries = self.nodes(|site| site.function == first.function && site.kind == SiteKind::Inlined);
        let sibling_entries = &(&sibling_entries - &entries) - &self.nodes(|site| is_nested(site, first));
        let mut nested = self.nodes(|site| is_nested(site, first));
        nested.extend(self.open.iter().filter(|(inner, _)| inner.starts_with(&first.nesting)).flat_map(|(_, it)| it));

        let mut found = Vec::new();
        let mut open = BTreeSet::new();
        for &site in sites {
            let Some(entry) = flow.node_at(site.address) else { continue };
            // Of the events at the entry's own instruction, those that come first are over when the call starts.
            let is_over = |other: &Site| other.address == site.address && other.order <= site.order;
            let is_repeat = |&from: &usize| site.loops_from.iter().any(|range| range.contains(&flow.address(from)));
            let points_into_frame = site.parameters.iter().any(|(_, parameter)| {
                matches!(parameter.location, Location::Value(_)) && parameter.location.registers().contains(&RSP)
            });
            let call = CallFlow {
                code: &code,
                siblings: &siblings,
                entry,
                repeats: flow.loops().predecessors[entry].iter().copied().filter(is_repeat).collect(),
                entries: &entries,
                sibling_entries: &sibling_entries,
                unrelated: self.nodes(|other| !is_nested(other, site) && !is_same_copy(other, site) && !is_over(other)),
                nested: &nested,
                lowest_addressable: if points_into_frame { i64::MIN } else { self.lowest_taken_slot },
            };
            let results_at =
                |node| receivers.as_ref().map_or(Ok(Vec::new()), |it| it.results_at(flow, site.address, node));
            let span = span_to_results(&call, &results_at)?;
            let mut endings = Vec::new();
            for &exit in &span.exits {
                endings.push(match self.unusual_ending(site, &call, &span, &callee, exit) {
                    Some(ending) => ending,
                    None => Ending::Return(results_at(exit)?),
                });
            }
            let ends = span.exits.iter().zip(&endings);
            open.extend(ends.filter(|(_, ending)| matches!(ending, Ending::TailCall { .. })).map(|(exit, _)| exit));
            found.push(self.complete(with_results(site, all), &call, &span, &callee, endings));
            open.extend(span.inside);
        }
        let is_tied = |other: &Site| {
            let is_related = is_nested(other, first) || first.nesting.starts_with(&other.nesting);
            !is_related && other.kind == SiteKind::Inlined && sites.iter().any(|it| it.identity() == other.identity())
        };
        let obstacle = if !nested.is_subset(&open) || !self.nodes(is_tied).is_empty() {
            Some("is interleaved with another event")
        } else {
            code.nodes.iter().any(|&node| self.catches(node)).then_some("catches exceptions")
        };
        for site in found.iter_mut().filter(|site| site.obstacle.is_none()) {
            site.obstacle = obstacle.map(|what| self.explain(site, what));
        }
        self.open.insert(&first.nesting, open);
        Ok(found)
    }

    /// The code of the other copies of the function of which `copy`, which starts at `site`, is one.
    fn sibling_code(&self, copy: Option<&Die>, site: &Site) -> Result<Vec<Range<FileAddress>>> {
        // Go never merges the code of two calls.
        let copy = copy.filter(|_| site.convention == Convention::SystemV);
        let Some(origin) = copy.map(Die::origin).transpose()? else { return Ok(Vec::new()) };
        let mut ranges = Vec::new();
        for other in self.copies.iter().filter(|other| !site.nesting.contains(&other.id.offset.into())) {
            if other.origin()?.id == origin.id {
                ranges.extend(other.ranges()?);
            }
        }
        Ok(ranges)
    }

    /// Whether `node` is a call by which a handler takes an exception or a panic. No edge of the graph leads to a
    /// handler, so the way from there to the return is not known.
    fn catches(&self, node: usize) -> bool {
        let instruction = self.flow.instruction(node);
        let is_catching =
            |name: &String| name == "__cxa_begin_catch" || name.contains("9panicking") && name.contains("7cleanup");
        instruction.is_any_call() && self.module.callee_symbols(instruction).iter().any(is_catching)
    }

    fn explain(&self, site: &Site, what: &str) -> String {
        let (callee, caller, remedy) = (&site.function, &self.name, site.language(self.module).how_to_stop_inlining());
        format!("an inlined call of `{callee}` {what} in `{caller}`, so its return cannot be seen; {remedy}")
    }

    /// Whether the next effect after `exit` is an atomic instruction that may be part of the Go `call`. Go's compiler can
    /// give such an instruction the position of the caller. If it leads into a later inlined call, it is taken for that one's.
    fn may_own_atomic(&self, site: &Site, call: &CallFlow, exit: usize) -> bool {
        if ATOMIC_METHODS.contains(&site.function.as_str()) {
            return false;
        }
        let flow = self.flow;
        let depth = |node| self.module.source_frames(flow.address(node)).len().saturating_sub(1);
        let next_effect = |node: usize| flow.lead_in(flow.address(node)).last();
        next_effect(exit).filter(|&node| flow.instruction(node).is_atomic() && flow.runs_on(node)).is_some_and(
            |atomic| {
                let is_in_later_call = |node| depth(node) > depth(atomic) && !call.is_own(node);
                depth(atomic) < site.nesting.len() && !next_effect(atomic + 1).is_some_and(is_in_later_call)
            },
        )
    }

    /// What becomes of the `call` that starts at `site` when it comes to `exit`, unless it simply returns there.
    fn unusual_ending(
        &self,
        site: &Site,
        call: &CallFlow,
        span: &Span,
        callee: &Callee,
        exit: usize,
    ) -> Option<Ending> {
        let flow = self.flow;
        let instruction = flow.instruction(exit);
        let is_merged = |(node, has_joined)| {
            site.convention == Convention::SystemV
                && (flow.position(node).line == 0 || has_joined && callee.lacks_call(call, node))
        };
        let doubt = if flow.jumps_out(exit) && call.is_own(exit) {
            // Any other jump may also stay in the function.
            let is_plain = instruction.is_direct_jump() || instruction.relative_address().is_some();
            let is_followed = is_plain && site.convention == Convention::SystemV && !call.unrelated.contains(&exit);
            match flow.entry.filter(|_| is_followed && self.module.frame_is_empty(flow.address(exit)) == Some(true)) {
                Some(entry) => return Some(Ending::TailCall { caller: flow.address(entry) }),
                None => "ends in a jump that cannot be followed",
            }
        } else if call.goes_on_after(span, exit) || is_system_call(instruction) {
            "is interleaved with other code"
        } else if site.convention == Convention::Go && self.may_own_atomic(site, call, exit) {
            "cannot be told from the atomic instruction after it"
        } else {
            call.next_calls(span, exit).into_iter().any(is_merged).then_some("may share its end with other code")?
        };
        Some(Ending::Doubt(self.explain(site, doubt)))
    }

    /// Gives `site` the probes for the `span` of its `call`, and the reasons for which they may not do. `endings` has an
    /// item for each exit.
    fn complete(&self, mut site: Site, call: &CallFlow, span: &Span, callee: &Callee, endings: Vec<Ending>) -> Site {
        match self.probes(&site, call, span, endings) {
            Some(probes) => site.return_probes = probes,
            None => site.obstacle = Some(self.explain(&site, "has no frame that can be found")),
        }
        let is_overwritten = || call.may_be_overwritten(span, site.convention == Convention::Go);
        if call.has_misplaced_store(span) || !callee.has_all_stores(call, span) && is_overwritten() {
            site.stale_return = Some(format!(
                "the stores of an inlined call of `{}` may have been moved or merged in `{}`, so memory cannot be read \
                 at its return; {}",
                site.function,
                self.name,
                site.language(self.module).how_to_stop_inlining()
            ));
        }
        site
    }

    /// The probes for the `span` of the `call` that starts at `site`. `None` if one of them cannot find the frame.
    fn probes(&self, site: &Site, call: &CallFlow, span: &Span, endings: Vec<Ending>) -> Option<Vec<ReturnProbe>> {
        let flow = self.flow;
        let at_entry = self.module.frame_rules(site.address)?;
        let probe = |node, role| {
            let rules = self.module.frame_rules(flow.address(node))?;
            // A report shows the return where the call is, as long as the stack can be unwound from there.
            let is_alike = rules.cfa == at_entry.cfa && rules.registers == at_entry.registers;
            let shown_at = if is_alike { site.address } else { flow.address(node) };
            Some(ReturnProbe { address: flow.address(node), role, frame: rules.cfa.as_register_offset()?, shown_at })
        };
        let mut probes = vec![probe(call.entry, ReturnRole::Entry)?];
        for (&exit, ending) in span.exits.iter().zip(endings) {
            probes.push(probe(exit, ReturnRole::Exit { is_immediate: span.inside.is_empty(), ending })?);
        }
        for (from, to) in call.bypasses(span) {
            let is_branch = flow.instruction(from).control_flow() == ControlFlow::ConditionalJump;
            probes.push(probe(from, ReturnRole::Bypass { leads_to: is_branch.then(|| flow.address(to)) })?);
        }
        Some(probes)
    }
}
