//! Where an inlined copy of a function is entered.

use std::collections::BTreeSet;

use anyhow::Result;
use iced_x86::{FlowControl, InstructionInfoFactory, Mnemonic, OpAccess};

use super::code::dwarf_number;
use super::dwarf::{Die, Language, Point};
use super::markers::duplicated_marks;
use super::miscount::{Cause, Miscount};
use super::region::{Region, Variables};
use super::term::{RBP, RSP};
use super::{Module, Place, Register, Site, SiteKind, Term};

/// The copies of one function within another, taken together.
struct Marked<'a> {
    everywhere: Region<'a>,
    /// Where their marks are.
    steps: Vec<usize>,
}

impl Module {
    /// `copies` are all those of one function within one other function.
    pub(super) fn inlined_sites(&self, copies: &[Die]) -> Result<Vec<Site>> {
        let Some(first) = copies.first() else { return Ok(Vec::new()) };
        let flow = self.flow(&first.outermost()?)?;
        let mut marks = Vec::new();
        for (index, copy) in copies.iter().enumerate() {
            if let (Some(address), Some(view)) = (copy.entry_address()?, copy.number(gimli::DW_AT_GNU_entry_view)) {
                marks.push((index, Point { address, view }));
            }
        }
        marks.extend(duplicated_marks(copies, &marks)?);
        let ranges = copies.iter().map(Die::ranges).collect::<Result<Vec<_>>>()?;
        let marked = Marked {
            everywhere: flow.region(&ranges.concat()),
            steps: marks.iter().filter_map(|(_, mark)| flow.step_at(mark.address)).collect(),
        };

        let mut sites = Vec::new();
        for (index, copy) in copies.iter().enumerate() {
            if copy.is_rejoined_part()? || self.copy_continues_call(copy)? {
                continue;
            }
            let Some(entry) = copy.entry_address()? else { continue };
            let region = flow.region(&ranges[index]);
            let own: Vec<_> = marks.iter().filter(|(owner, _)| *owner == index).map(|(_, mark)| *mark).collect();
            if !copy.is_optimised()? {
                sites.push(self.copy_site(copy, &region, Point::last(self.after_spills(copy, entry)?))?);
                continue;
            }
            let mut found = if own.is_empty() {
                self.inferred_sites(copy, &region, &marked)?
            } else {
                self.marked_sites(copy, &region, &own, &marked)?
            };
            region.note_moved_stores(&mut found, &subject(copy)?, &copy.outermost()?.source_name()?);
            sites.extend(found);
        }
        Ok(sites)
    }

    fn copy_site(&self, copy: &Die, region: &Region, point: Point) -> Result<Site> {
        let loops_from = region.loops_to(point.address);
        let mut site = Site { loops_from, ..self.bare_site(point.address, SiteKind::Inlined) };
        if copy.is_fully_described()? {
            self.describe_scope(&mut site, copy, point)?;
        } else {
            site = Site { function: copy.source_name()?, ..site.with_lost_parameters() };
        }
        Ok(site)
    }

    fn marked_sites(&self, copy: &Die, region: &Region, marks: &[Point], marked: &Marked) -> Result<Vec<Site>> {
        let mut sites = Vec::new();
        for &mark in marks {
            let mut site = self.copy_site(copy, region, mark)?;
            if region.is_vectorised_at(&site) {
                site.obstacle = Some(explain(copy, Cause::Vectorised)?);
            } else if region.shares_mark(mark, &marked.everywhere, &marked.steps) {
                site.obstacle = Some(explain(copy, Cause::Unmarked)?);
            }
            site.loops_from.extend(region.branches_past(mark, &marked.everywhere, &marked.steps));
            region.precede_stores(&mut site, mark, marks);
            sites.push(site);
        }
        // When GCC threads a jump into the copy, it may leave that path without a mark.
        let mut unmarked = BTreeSet::from_iter(region.unmarked_effects(&marked.everywhere, &marked.steps));
        unmarked.extend(region.unmarked_remains(&marked.everywhere, &marked.steps));
        for step in unmarked {
            let site = self.copy_site(copy, region, Point::last(region.flow.address(step)))?;
            sites.push(Site { obstacle: Some(explain(copy, Cause::Unmarked)?), ..site });
        }
        Ok(sites)
    }

    fn inferred_sites(&self, copy: &Die, region: &Region, marked: &Marked) -> Result<Vec<Site>> {
        if copy.unit.language == Language::Go {
            let entry = self.go_copy_entry(&copy.name()?.unwrap_or_default(), region);
            let site =
                |&step| Ok(entry.complete(self.best_site(copy, region, step, &entry.steps, entry.is_loop_head())?));
            return entry.steps.iter().map(site).collect();
        }
        let flow = region.flow;
        let entries = region.entries(|address| self.variables_of(copy, address))?;
        let mut sites = Vec::new();
        for &entry in &entries.steps {
            let site = self.best_site(copy, region, entry, &entries.steps, region.own_loop(entry).is_some())?;
            sites.extend(region.at_probe_points(entry, site));
        }
        let miscount = entries.miscount.or_else(|| {
            // GCC drops a mark along with its block, as when it turns a branch into a conditional move.
            // What is left of the copy may also be an end that it shares with a marked one.
            let is_shared = || {
                let continued = marked.everywhere.continuation(&marked.steps);
                entries.steps.iter().any(|entry| continued.contains(entry))
            };
            if copy.unit.marks_inlined_entries() && (region.effects.is_empty() || is_shared()) {
                return Some(Miscount { cause: Cause::Unmarked, steps: Vec::new() });
            }
            let is_vectorised = sites.iter().any(|site| region.is_vectorised_at(site));
            is_vectorised.then_some(Miscount { cause: Cause::Vectorised, steps: Vec::new() })
        });
        if let Some(miscount) = miscount {
            miscount.obstruct(&mut sites, flow, &explain(copy, miscount.cause)?);
        }
        Ok(sites)
    }

    /// The site for one of a copy's `entries`.
    fn best_site(
        &self,
        copy: &Die,
        region: &Region,
        entry: usize,
        entries: &[usize],
        is_in_loop: bool,
    ) -> Result<Site> {
        let described_from = described_from(copy, region, entry, entries)?;
        let mut address = region.flow.address(entry);
        // Any later address in a loop would be passed in each round.
        if !is_in_loop {
            address = self.best_described(copy, region, self.after_spills(copy, address)?, &described_from)?;
        }
        let mut site = self.copy_site(copy, region, Point::last(address))?;
        forget_outdated(site.parameters.iter_mut().map(|(_, it)| &mut it.place), &described_from, address);
        Ok(site)
    }

    fn variables_of(&self, copy: &Die, address: u64) -> Result<Variables> {
        let point = Point::last(address);
        let own = self.locals(copy, point, 0..=u32::MAX)?.into_iter().map(|(_, local)| local.place).collect();
        Ok(Variables { given: self.parameter_places(copy, point)?, own })
    }

    fn parameter_places(&self, copy: &Die, point: Point) -> Result<Vec<Place>> {
        let context = self.context(copy, point)?;
        copy.signature()?.0.iter().map(|parameter| parameter.place(point, &context)).collect()
    }

    /// The scheduler mixes a copy's first instructions with those that compute its arguments. Until the copy has an
    /// effect any address will do, so this is the first at which the most parameters are known.
    fn best_described(&self, copy: &Die, region: &Region, entry: u64, described_from: &[u64]) -> Result<u64> {
        let (mut best, mut most, mut factory) = (entry, 0, InstructionInfoFactory::new());
        // The registers that the last instruction wrote, and those that hold what the copy itself has computed.
        let (mut before, mut written, mut computed) = (Vec::new(), Vec::new(), Vec::new());
        for step in region.flow.lead_in(entry) {
            let instruction = region.flow.instruction(step);
            let mut places = self.parameter_places(copy, Point::last(instruction.ip()))?;
            forget_outdated(places.iter_mut(), described_from, instruction.ip());
            let is_in =
                |place: &Place, registers: &[Register]| place.registers().iter().any(|it| registers.contains(it));
            let may_be_assigned = |(old, new): (&Place, &Place)| match old {
                Place::OptimisedOut => is_in(new, &computed),
                _ => old != new || is_in(new, &written),
            };
            if before.iter().zip(&places).any(may_be_assigned) {
                break;
            }
            let known = places.iter().filter(|place| **place != Place::OptimisedOut).count();
            if known > most && region.holds(step) {
                (best, most) = (instruction.ip(), known);
            }
            if most == places.len() {
                break;
            }
            let used = factory.info(instruction).used_registers();
            let registers = |is_wanted: fn(OpAccess) -> bool| -> Vec<_> {
                used.iter().filter(|it| is_wanted(it.access())).filter_map(|it| dwarf_number(it.register())).collect()
            };
            let (read, is_move) = (registers(|it| it != OpAccess::Write), instruction.mnemonic() == Mnemonic::Mov);
            (before, written) = (places, registers(|it| it != OpAccess::Read));
            let is_own = region.holds(step) && region.flow.is_telling(step) && !is_move;
            if is_own || read.iter().any(|it| computed.contains(it)) {
                computed.extend(&written);
            } else {
                computed.retain(|it| !written.contains(it));
            }
        }
        Ok(best)
    }

    /// A parameter that lives in a frame slot may be stored there by the copy's own first instructions. Returns the
    /// address after the last such store that comes before the copy has any other effect.
    fn after_spills(&self, copy: &Die, entry: u64) -> Result<u64> {
        let Some(range) = copy.ranges()?.into_iter().find(|range| range.contains(&entry)) else { return Ok(entry) };
        let (point, mut slots) = (Point::last(entry), Vec::new());
        for parameter in copy.parameters()?.into_iter().filter(Die::has_fixed_slot) {
            let size = parameter.target_definition()?.map_or(Ok(8), |type_| type_.size_of(0))?;
            if let Place::Memory(address) = parameter.place(point, &self.context(copy, point)?)? {
                slots.extend(
                    Term::as_register_offset(&address)
                        .map(|(base, offset)| (base, offset..offset.saturating_add_unsigned(size))),
                );
            }
        }
        let (mut after, mut touched, mut factory) = (entry, Vec::new(), InstructionInfoFactory::new());
        for instruction in
            self.instructions(range).take_while(|it| !slots.is_empty() && it.flow_control() == FlowControl::Next)
        {
            for access in factory.info(&instruction).used_memory() {
                let (base, offset) = (dwarf_number(access.base()), access.displacement() as i64);
                if !matches!(base, Some(RSP | RBP)) && access.access() != OpAccess::Read {
                    return Ok(after);
                }
                if slots.iter().any(|slot| Some(slot.0) == base && slot.1.contains(&offset)) {
                    if access.access() == OpAccess::Write && touched.contains(&offset)
                        || access.access() == OpAccess::ReadWrite
                    {
                        return Ok(after);
                    }
                    touched.push(offset);
                    after = if access.access() == OpAccess::Write { instruction.next_ip() } else { after };
                }
            }
        }
        Ok(after)
    }
}

/// For each parameter, the address from which its place is that of the call which starts at `entry`. In an unrolled
/// loop, a parameter keeps the place that it had in the previous call until its new value has been computed.
fn described_from(copy: &Die, region: &Region, entry: usize, entries: &[usize]) -> Result<Vec<u64>> {
    let flow = region.flow;
    let previous = region.steps.iter().rfind(|&&step| step < entry && flow.is_telling(step));
    let Some(&previous) = previous.filter(|_| entries.iter().any(|&other| other < entry)) else {
        return Ok(Vec::new());
    };
    let next = entries.iter().copied().filter(|&other| other > entry).min().unwrap_or(usize::MAX);
    let last = flow.block(entry).rfind(|&step| step < next && region.holds(step)).unwrap_or(entry);
    let mut starts = Vec::new();
    for parameter in copy.signature()?.0 {
        let range = parameter.location_range(Point::last(flow.address(entry)))?;
        let outdated = range.filter(|range| range.start <= flow.address(previous) && range.end <= flow.address(last));
        starts.push(outdated.map_or(0, |range| range.end));
    }
    Ok(starts)
}

fn forget_outdated<'a>(places: impl Iterator<Item = &'a mut Place>, described_from: &[u64], address: u64) {
    for (place, _) in places.zip(described_from).filter(|(_, from)| address < **from) {
        *place = Place::OptimisedOut;
    }
}

fn subject(copy: &Die) -> Result<String> {
    Ok(format!("an inlined call of `{}`", copy.source_name()?))
}

fn explain(copy: &Die, cause: Cause) -> Result<String> {
    Ok(cause.explain(&subject(copy)?, &copy.outermost()?.source_name()?) + "; mark it `noinline`")
}
