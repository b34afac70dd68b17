//! Finds where a variable is at one point of the code.

use std::ops::Range;

use anyhow::Result;
use gimli::{AttributeValue, DwAt, Expression, LocationListsOffset, Operation, RawLocListEntry, Reader as _};

use super::expression::constant;
use super::{Die, ExpressionContext};
use crate::base::address::FileAddress;
use crate::target::arch::Register;
use crate::target::arch::register::{RBP, RSP};
use crate::target::symbols::elf::Reader;
use crate::target::symbols::{Location, Object, Term};

/// An address, and one of the source-level states at that address. In optimised code several statements can begin at
/// one instruction, and GCC numbers the states between them as *views*.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProgramPoint {
    pub address: FileAddress,
    pub view: u64,
}

impl ProgramPoint {
    /// The program point at `address` before any of the source statements that begin at that instruction, which is
    /// GCC's location view 0.
    pub fn first(address: FileAddress) -> ProgramPoint {
        ProgramPoint { address, view: 0 }
    }

    /// The program point at `address` after all the source statements that begin at that instruction, just as the
    /// instruction runs. It sorts after each of GCC's location views there.
    pub fn last(address: FileAddress) -> ProgramPoint {
        ProgramPoint { address, view: u64::MAX }
    }
}

impl Die<'_> {
    /// The location that this variable or constant has at `point`.
    pub fn location(&self, point: ProgramPoint, context: &ExpressionContext) -> Result<Location> {
        // Two attributes may be in the variable's abstract origin instead of its own DWARF entry: the location of a
        // function's `static`, and the value of a parameter that is the same constant in every instance of the
        // function.
        let located = self.holder(gimli::DW_AT_location)?;
        if located.has(gimli::DW_AT_location) && !self.has(gimli::DW_AT_const_value) {
            let location = located.evaluate(gimli::DW_AT_location, point, context)?;
            let is_reliable = matches!(location, Location::Memory(_)) || self.unit.tracks_variables();
            return Ok(if is_reliable { location } else { Location::OptimisedOut });
        }
        let holder = self.holder(gimli::DW_AT_const_value)?;
        Ok(match holder.attribute(gimli::DW_AT_const_value) {
            Some(AttributeValue::Block(bytes)) => constant(&bytes),
            Some(AttributeValue::Data16(value)) => constant(&value.to_le_bytes()),
            _ => {
                holder.constant().map_or(Location::OptimisedOut, |value| Location::Value(Term::Constant(value as u64)))
            }
        })
    }

    /// The entry's `DW_AT_const_value`, as an integer. Compilers write every negative constant in the signed form, so
    /// any other form is unsigned.
    pub fn constant(&self) -> Option<i128> {
        match self.attribute(gimli::DW_AT_const_value)? {
            AttributeValue::Sdata(value) => Some(value.into()),
            value => value.udata_value().map(i128::from),
        }
    }

    /// Translates the location expression, or the location list, in `attribute` into the location that holds at
    /// `point`.
    pub fn evaluate(&self, attribute: DwAt, point: ProgramPoint, context: &ExpressionContext) -> Result<Location> {
        let Some(value) = self.attribute(attribute) else { return Ok(Location::OptimisedOut) };
        let expression = match self.unit.reader().attr_locations_offset(value.clone())? {
            Some(list) => self.select(list, point)?.map(|(_, expression)| expression),
            None => value.exprloc_value(),
        };
        let context = ExpressionContext { unit: Some(self.unit), ..context.clone() };
        let location = expression.map(|expression| context.location(expression, self.unit.unit.encoding(), None));
        Ok(location.transpose()?.unwrap_or(Location::OptimisedOut))
    }

    /// The address range of the item in the variable's location list that covers `point`. `None` if there is no such
    /// item.
    pub fn location_range(&self, point: ProgramPoint) -> Result<Option<Range<FileAddress>>> {
        let Some(value) = self.attribute(gimli::DW_AT_location) else { return Ok(None) };
        let Some(list) = self.unit.reader().attr_locations_offset(value)? else { return Ok(None) };
        Ok(self.select(list, point)?.map(|(range, _)| range))
    }

    /// Whether DWARF gives the variable one fixed stack slot for its whole life, and not a location list. Such a
    /// location claims to hold even before the code has stored the variable there.
    pub fn has_fixed_slot(&self) -> bool {
        let Some(expression) = self.attribute(gimli::DW_AT_location).and_then(|it| it.exprloc_value()) else {
            return false;
        };
        match expression.operations(self.unit.unit.encoding()).next() {
            Ok(Some(Operation::FrameOffset { .. })) => true,
            Ok(Some(Operation::RegisterOffset { register, .. })) => {
                matches!(Register::try_from(register.0), Ok(RBP | RSP))
            }
            _ => false,
        }
    }

    /// Pairs `location` with the type of this DWARF variable, giving an `Object` that a property can read.
    pub fn object(&self, location: Location) -> Result<Object> {
        Ok(Object { location, type_id: self.type_()?.map(|type_| type_.type_id()) })
    }

    /// Finds the item of a DWARF location list that covers `point`. It reads the raw items, because gimli's own
    /// iterator drops those that start and end at one address. Such an item can still cover some of GCC's location
    /// views, the states between statements at that address.
    fn select(
        &self,
        list: LocationListsOffset,
        point: ProgramPoint,
    ) -> Result<Option<(Range<FileAddress>, Expression<Reader>)>> {
        let unit = self.unit.reader();
        let mut entries = unit.raw_locations(list)?;
        let mut views = self.views();
        let mut base = unit.low_pc;
        let mut default = None;
        while let Some(entry) = entries.next()? {
            let (start, end, expression) = match entry {
                RawLocListEntry::BaseAddress { addr } => {
                    base = addr;
                    continue;
                }
                RawLocListEntry::BaseAddressx { addr } => {
                    base = unit.address(addr)?;
                    continue;
                }
                RawLocListEntry::DefaultLocation { data } => {
                    default = Some((FileAddress::ZERO..FileAddress::MAX, data));
                    continue;
                }
                RawLocListEntry::AddressOrOffsetPair { begin, end, data }
                | RawLocListEntry::OffsetPair { begin, end, data } => {
                    (base.wrapping_add(begin), base.wrapping_add(end), data)
                }
                RawLocListEntry::StartEnd { begin, end, data } => (begin, end, data),
                RawLocListEntry::StartLength { begin, length, data } => (begin, begin.wrapping_add(length), data),
                RawLocListEntry::StartxEndx { begin, end, data } => (unit.address(begin)?, unit.address(end)?, data),
                RawLocListEntry::StartxLength { begin, length, data } => {
                    let start = unit.address(begin)?;
                    (start, start.wrapping_add(length), data)
                }
            };
            let addresses = FileAddress::new_range(start..end);
            let mut at = |address| match &mut views {
                Some(views) => views.read_uleb128().map(|view| ProgramPoint { address, view }),
                None => Ok(ProgramPoint::first(address)),
            };
            let range = at(addresses.start)?..at(addresses.end)?;
            // If the list has no GCC location views, an item with an empty address range gives the variable's location
            // just before the instruction at that address.
            if range.contains(&point) || views.is_none() && range == (point..point) {
                return Ok(Some((addresses, expression)));
            }
        }
        Ok(default)
    }

    /// A reader of GCC's location views, which are a pair of view numbers for each item of the variable's location
    /// list.
    fn views(&self) -> Option<Reader> {
        let offset = self.attribute(gimli::DW_AT_GNU_locviews)?.offset_value()?;
        let mut views = self.unit.sections.locations[usize::from(self.unit.unit.header.version() >= 5)].clone();
        // In split DWARF (a `.dwo` file), GCC counts the offset of a variable's location views from the end of the
        // header of the location-list section. Before DWARF 5, that section has no header.
        if self.unit.skeleton.is_some() {
            views.skip(self.unit.unit.loclists_base.0).ok()?;
        }
        views.skip(offset).ok()?;
        Some(views)
    }
}
