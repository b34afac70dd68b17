//! Reads one debugging information entry (DIE): its attributes, its names, and the entries that it refers to.

use std::ops::Range;

use anyhow::{Result, bail};
use gimli::{AttributeValue, DebuggingInformationEntry, DwAt, DwTag, UnitOffset};

use super::{DebugInfo, Language, Row, Typedefs, Unit, parameter_list};
use crate::base::address::FileAddress;
use crate::target::symbols::UnitId;
use crate::target::symbols::elf::Reader;
use crate::target::symbols::names::{NamePattern, demangle, parameters_of};

/// The most references between DWARF entries that are followed in a row. Damaged DWARF can have cycles.
pub const DEEPEST: usize = 100;

/// Identifies a DWARF debugging information entry (DIE), by the index of its compilation unit and its offset within
/// that unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DieId {
    pub unit: u32,
    pub offset: u32,
}

impl DieId {
    pub(super) fn new(unit: usize, offset: UnitOffset) -> DieId {
        DieId { unit: unit as u32, offset: offset.0.try_into().unwrap_or(u32::MAX) }
    }
}

/// A line and a column in a source file, as the attributes of a DWARF entry give them. Either attribute may be missing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LineAndColumn {
    pub line: Option<u64>,
    pub column: Option<u64>,
}

impl LineAndColumn {
    /// Whether `row` of a line table is at this position.
    pub fn is_at(self, row: &Row) -> bool {
        self.line == Some(row.line.into()) && self.column == Some(row.column.into())
    }

    /// The line and the column as a line table would have them, with zero for one that is missing.
    pub fn or_zero(self) -> (u32, u32) {
        (self.line.unwrap_or(0) as u32, self.column.unwrap_or(0) as u32)
    }
}

/// A debugging information entry, which describes one function, variable, type or the like.
#[derive(Clone)]
pub struct Die<'a> {
    pub info: &'a DebugInfo,
    pub unit: &'a Unit,
    pub id: DieId,
    pub(super) entry: DebuggingInformationEntry<Reader>,
}

impl<'a> Die<'a> {
    pub fn tag(&self) -> DwTag {
        self.entry.tag()
    }

    pub fn attribute(&self, name: DwAt) -> Option<AttributeValue<Reader>> {
        self.entry.attr_value(name)
    }

    pub fn has(&self, name: DwAt) -> bool {
        self.entry.has_attr(name)
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.entry.attr_value_raw(name)?.udata_value()
    }

    pub fn flag(&self, name: DwAt) -> bool {
        self.attribute(name) == Some(AttributeValue::Flag(true)) || self.number(name) == Some(1)
    }

    pub fn address(&self, name: DwAt) -> Result<Option<FileAddress>> {
        Ok(self
            .attribute(name)
            .map(|value| self.unit.reader().attr_address(value))
            .transpose()?
            .flatten()
            .map(FileAddress::new))
    }

    pub fn reference(&self, name: DwAt) -> Result<Option<Die<'a>>> {
        self.attribute(name).map(|value| self.info.die(self.info.target(self.id.unit as usize, value)?)).transpose()
    }

    pub fn children(&self) -> Result<Vec<Die<'a>>> {
        let mut tree = self.unit.unit.entries_tree(Some(self.entry.offset()))?;
        let mut nodes = tree.root()?.children();
        let mut children = Vec::new();
        while let Some(node) = nodes.next()? {
            let entry = node.entry().clone();
            children.push(Die { id: DieId::new(self.id.unit as usize, entry.offset()), entry, ..*self });
        }
        Ok(children)
    }

    pub fn child(&self, tag: DwTag) -> Result<Option<Die<'a>>> {
        Ok(self.children()?.into_iter().find(|child| child.tag() == tag))
    }

    /// Walks from this DWARF entry to those that it inherits attributes from: from a concrete or inlined instance to
    /// its abstract origin, and from a definition to its declaration. Returns the first entry for which `stop` holds,
    /// or else the last.
    fn follow(&self, stop: impl Fn(&Die) -> bool) -> Result<Die<'a>> {
        let links = [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification, gimli::DW_AT_signature];
        let mut die = self.clone();
        for _ in 0..DEEPEST {
            let Some(link) = links.into_iter().find(|&link| die.has(link) && !stop(&die)) else { return Ok(die) };
            match die.reference(link)? {
                Some(next) if next.id != die.id => die = next,
                _ => return Ok(die),
            }
        }
        bail!("entries refer to each other in a circle")
    }

    /// The DWARF entry that has the attribute `name`: this one, or the abstract origin or declaration from which it
    /// inherits attributes. If none has the attribute, the entry that is returned lacks it too.
    pub fn holder(&self, name: DwAt) -> Result<Die<'a>> {
        self.follow(|die| die.has(name))
    }

    /// The entry's abstract origin (`DW_AT_abstract_origin`): the DWARF entry that all inlined and out-of-line
    /// instances of a function or variable share. An entry without one is returned itself.
    pub fn origin(&self) -> Result<Die<'a>> {
        self.follow(|die| !die.has(gimli::DW_AT_abstract_origin))
    }

    pub fn declaration(&self) -> Result<Die<'a>> {
        self.follow(|_| false)
    }

    fn string(&self, name: DwAt) -> Result<Option<String>> {
        let holder = self.holder(name)?;
        let bytes = holder.attribute(name).map(|value| holder.unit.reader().attr_string(value)).transpose()?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub fn name(&self) -> Result<Option<String>> {
        self.string(gimli::DW_AT_name)
    }

    pub fn linkage_name(&self) -> Result<Option<String>> {
        self.string(gimli::DW_AT_linkage_name)
    }

    pub fn type_(&self) -> Result<Option<Die<'a>>> {
        self.holder(gimli::DW_AT_type)?.reference(gimli::DW_AT_type)
    }

    pub fn inherited_number(&self, name: DwAt) -> Result<Option<u64>> {
        Ok(self.holder(name)?.number(name))
    }

    pub fn inherited_flag(&self, name: DwAt) -> Result<bool> {
        Ok(self.holder(name)?.flag(name))
    }

    /// The path of the source file that the attribute `name` refers to, which is `DW_AT_decl_file` or
    /// `DW_AT_call_file`.
    pub fn file(&self, name: DwAt) -> Result<Option<&'a str>> {
        let holder = self.holder(name)?;
        let files = holder.unit.files()?;
        Ok(holder.number(name).and_then(|index| files.get(index as usize)).map(String::as_str))
    }

    pub fn declared_in(&self) -> Result<Option<&'a str>> {
        self.file(gimli::DW_AT_decl_file)
    }

    /// The source line and column at which this DWARF entry's name is declared (`DW_AT_decl_line` and
    /// `DW_AT_decl_column`).
    pub fn name_position(&self) -> Result<LineAndColumn> {
        let line = self.inherited_number(gimli::DW_AT_decl_line)?;
        Ok(LineAndColumn { line, column: self.inherited_number(gimli::DW_AT_decl_column)? })
    }

    /// The source line and column of the call that this `DW_TAG_inlined_subroutine` entry stands for.
    pub fn call_position(&self) -> LineAndColumn {
        LineAndColumn { line: self.number(gimli::DW_AT_call_line), column: self.number(gimli::DW_AT_call_column) }
    }

    pub fn is_definition(&self) -> Result<bool> {
        Ok(!self.origin()?.flag(gimli::DW_AT_declaration))
    }

    /// The name to offer for this DWARF entry when a user has misspelt one. It is fully qualified, except for the
    /// enumerator of a plain (unscoped) enum, which needs no qualification.
    pub fn suggested_name(&self) -> Result<String> {
        let is_unscoped =
            |scope: Die| scope.tag() == gimli::DW_TAG_enumeration_type && !scope.flag(gimli::DW_AT_enum_class);
        if self.parent()?.is_some_and(is_unscoped) { Ok(self.name()?.unwrap_or_default()) } else { self.source_name() }
    }

    /// The entry's name, preceded by those of the namespaces, types and functions around it: `maths::Box::put`.
    pub fn qualified_name(&self) -> Result<String> {
        let mut parts = Vec::new();
        let mut next = Some(self.clone());
        for _ in 0..DEEPEST {
            let Some(die) = next else { break };
            parts.extend(die.name()?);
            next = die.declaration()?.parent()?;
        }
        parts.reverse();
        Ok(parts.join("::"))
    }

    /// The entry's full name, as its language writes it. For Rust that comes from the symbol, because the DWARF puts a
    /// trait's method in a namespace such as `{impl#0}`, which does not name the type.
    pub fn source_name(&self) -> Result<String> {
        match self.linkage_name()? {
            Some(symbol) if self.unit.language == Language::Rust || self.name()?.is_none() => {
                Ok(demangle(&symbol).into_owned())
            }
            _ => self.qualified_name(),
        }
    }

    pub fn is_named(&self, pattern: &NamePattern) -> Result<bool> {
        if self.unit.language == Language::Go {
            return Ok(self.name()?.is_some_and(|name| pattern.matches_go(name.as_bytes())));
        }
        let is_mangled = |symbol: &String| symbol.starts_with("_Z") || symbol.starts_with("_R");
        let symbol = self.linkage_name()?;
        // The DWARF of a `#[no_mangle]` Rust function puts it in its module's namespace, but gives it no linkage name.
        // Its symbol is its bare name, so that must match too.
        let is_bare = symbol.is_none() && self.unit.language == Language::Rust && self.flag(gimli::DW_AT_external);
        let symbol = symbol.filter(is_mangled);
        if symbol.as_ref().is_some_and(|symbol| pattern.matches_symbol(symbol.as_bytes())) {
            return Ok(true);
        }
        let is_named =
            is_bare && self.name()?.as_deref() == Some(pattern.text) || pattern.matches(&self.qualified_name()?);
        if !is_named || pattern.parameters().is_none() {
            return Ok(is_named);
        }
        let list = match symbol {
            Some(symbol) => parameters_of(&symbol),
            None => self.is_fully_described()?.then(|| parameter_list(self, Typedefs::Resolved)).transpose()?,
        };
        Ok(pattern.matches_parameters(|| list))
    }

    /// The address ranges of the entry's code, in DWARF's order, without those that the linker discarded.
    pub fn ranges(&self) -> Result<Vec<Range<FileAddress>>> {
        let mut list = self.unit.reader().die_ranges(&self.entry)?;
        let mut ranges = Vec::new();
        while let Some(range) = list.next()? {
            let range = FileAddress::new_range(range.begin..range.end);
            if self.info.is_code(range.start) {
                ranges.push(range);
            }
        }
        Ok(ranges)
    }

    pub fn contains(&self, address: FileAddress) -> Result<bool> {
        Ok(self.ranges()?.iter().any(|range| range.contains(&address)))
    }

    /// The address at which DWARF says that a function or an inlined copy is entered. `None` if it has no code.
    pub fn entry_address(&self) -> Result<Option<FileAddress>> {
        let ranges = self.ranges()?;
        let mut starts = ranges.iter().map(|range| range.start);
        let base = if self.tag() == gimli::DW_TAG_subprogram { starts.next() } else { starts.min() };
        let entry = match self.address(gimli::DW_AT_entry_pc)? {
            Some(address) => Some(address),
            None => base.map(|base| base + self.number(gimli::DW_AT_entry_pc).unwrap_or(0)),
        };
        Ok(entry.filter(|&entry| self.info.is_code(entry)))
    }

    /// The compilation unit whose source declares this DWARF entry. With link-time optimisation, that differs from the
    /// unit that describes the entry's machine code.
    pub fn source_unit(&self) -> Result<UnitId> {
        Ok(UnitId(self.origin()?.id.unit as usize))
    }
}
