//! Where an inlined copy of a function is entered.

use anyhow::Result;
use iced_x86::{FlowControl, InstructionInfoFactory, OpAccess};

use super::code::dwarf_number;
use super::dwarf::{Die, Point, Row};
use super::region::{Flow, Variables};
use super::term::RSP;
use super::{Module, Place, Site, SiteKind, Term};

const RBP: super::Register = 6;

impl Module {
    /// `copies` are all those of one function within one other function.
    pub(super) fn inlined_sites(&self, copies: &[Die]) -> Result<Vec<Site>> {
        let Some(first) = copies.first() else { return Ok(Vec::new()) };
        let (flow, mut entries) = (self.flow(&first.outermost()?)?, Vec::new());
        for copy in copies {
            let Some(address) = copy.entry_address()? else { continue };
            if let Some(view) = copy.number(gimli::DW_AT_GNU_entry_view) {
                entries.push((copy, Point { address, view }));
            } else if copy.has(gimli::DW_AT_entry_pc) || !copy.is_optimised()? {
                entries.push((copy, Point::last(self.after_spills(copy, address)?)));
            } else {
                for entry in flow.region(&copy.ranges()?).entries(|address| self.variables_of(copy, address))? {
                    let entry = self.after_spills(copy, entry)?;
                    entries.push((copy, Point::last(self.best_described(copy, &flow, entry)?)));
                }
            }
        }
        entries.extend(duplicated_entries(&entries)?);

        let mut sites = Vec::new();
        for (copy, point) in entries {
            if copy.is_rejoined_part()? || self.copy_continues_call(copy)? {
                continue;
            }
            let loops_from = flow.region(&copy.ranges()?).loops_to(point.address);
            let mut site = Site { loops_from, ..self.bare_site(point.address, SiteKind::Inlined) };
            if copy.is_fully_described()? {
                self.describe_scope(&mut site, copy, point)?;
            } else {
                site = Site { function: copy.source_name()?, ..site.with_lost_parameters() };
            }
            sites.push(site);
        }
        Ok(sites)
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
    fn best_described(&self, copy: &Die, flow: &Flow, entry: u64) -> Result<u64> {
        let (mut best, mut most, mut factory) = (entry, 0, InstructionInfoFactory::new());
        let (mut before, mut written) = (Vec::new(), Vec::new());
        for instruction in flow.lead_in(entry) {
            let places = self.parameter_places(copy, Point::last(instruction.ip()))?;
            // A parameter that was known and is now described differently may have been assigned to.
            let may_have_changed = |(old, new): (&Place, &Place)| {
                *old != Place::OptimisedOut && (old != new || new.registers().iter().any(|it| written.contains(it)))
            };
            if before.iter().zip(&places).any(may_have_changed) {
                break;
            }
            let known = places.iter().filter(|place| **place != Place::OptimisedOut).count();
            if known > most && copy.contains(instruction.ip())? {
                (best, most) = (instruction.ip(), known);
            }
            if most == places.len() {
                break;
            }
            let writes = factory.info(instruction).used_registers().iter().filter(|it| it.access() != OpAccess::Read);
            (before, written) = (places, writes.filter_map(|it| dwarf_number(it.register())).collect());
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

/// When GCC unrolls a loop or threads a jump it duplicates the entry of an inlined copy, and DWARF can name only one.
/// The line table has them all: each is a statement at the function's name, followed by its first real statement.
fn duplicated_entries<'a>(known: &[(&'a Die<'a>, Point)]) -> Result<Vec<(&'a Die<'a>, Point)>> {
    let Some((first, _)) = known.iter().find(|(copy, _)| copy.has(gimli::DW_AT_GNU_entry_view)) else {
        return Ok(Vec::new());
    };
    let name = (first.inherited_number(gimli::DW_AT_decl_line)?, first.inherited_number(gimli::DW_AT_decl_column)?);
    let (file, files) = (first.declared_in()?, first.unit.files()?);
    let is_at_name = |row: &Row| {
        (Some(row.line.into()), Some(row.column.into())) == name
            && files.get(row.file as usize).map(String::as_str) == file
    };
    let mut markers = Vec::new();
    for range in first.outermost()?.ranges()? {
        let statements: Vec<_> =
            first.info.rows_within(first.unit, &range)?.iter().filter(|row| row.is_statement).collect();
        let pairs = statements.windows(2).filter(|pair| is_at_name(pair[0]));
        markers.extend(pairs.map(|pair| (pair[0].point(), pair[1])));
    }
    // In a function that a macro defines, every statement is at the function's name.
    if markers.iter().any(|(_, next)| is_at_name(next)) {
        return Ok(Vec::new());
    }
    let mut beginnings = Vec::new();
    for (copy, entry) in known {
        let exact = markers.iter().position(|(marker, _)| marker == entry);
        if let Some(at) = exact.or_else(|| markers.iter().position(|(marker, _)| marker.address == entry.address)) {
            let (_, next) = markers.remove(at);
            beginnings.push((*copy, (next.file, next.line, next.column), copy.ranges()?));
        }
    }
    let owner = |(marker, next): (Point, &Row)| {
        let alike = beginnings.iter().filter(|(_, beginning, _)| *beginning == (next.file, next.line, next.column));
        // The copy whose code comes soonest from the marker on.
        let distance = |ranges: &[std::ops::Range<u64>]| {
            let ahead = ranges.iter().filter(|range| marker.address < range.end);
            ahead.map(|range| range.start.saturating_sub(marker.address)).min().unwrap_or(u64::MAX)
        };
        alike.min_by_key(|(_, _, ranges)| distance(ranges)).map(|(copy, _, _)| (*copy, marker))
    };
    Ok(markers.into_iter().filter_map(owner).collect())
}
