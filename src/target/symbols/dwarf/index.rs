//! Finds DWARF entries by name.
//!
//! Each unit is scanned once, when first needed, into a flat list that holds a hash of each name and the links between
//! entries. A search is a pass over those lists; only what it finds is parsed in full.

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::Result;
use gimli::{DwAt, DwTag, Section as _};
use memchr::memmem;

use super::{DEEPEST, DebugInfo, Die, DieId, Language, cached};
use crate::target::symbols::names::{go_key, key};

/// The tags of the entries that can define a function.
pub const FUNCTIONS: [gimli::DwTag; 1] = [gimli::DW_TAG_subprogram];
/// The tags of the entries that can define a global variable, or a static member of a class.
pub const VARIABLES: [gimli::DwTag; 2] = [gimli::DW_TAG_variable, gimli::DW_TAG_member];
/// The tags of the entries that can define a named constant.
pub const CONSTANTS: [gimli::DwTag; 2] = [gimli::DW_TAG_enumerator, gimli::DW_TAG_constant];
/// The tags of the entries that can define a named type.
pub const TYPES: [gimli::DwTag; 6] = [
    gimli::DW_TAG_structure_type,
    gimli::DW_TAG_class_type,
    gimli::DW_TAG_union_type,
    gimli::DW_TAG_enumeration_type,
    gimli::DW_TAG_typedef,
    gimli::DW_TAG_base_type,
];

const NO_PARENT: u32 = u32::MAX;

/// One item of a compilation unit's name index. It summarises a DWARF entry, so that a search by name need not parse
/// the entry itself.
pub(super) struct Node {
    offset: u32,
    /// The position, in the compilation unit's name index, of the nearest indexed DWARF entry that encloses this one,
    /// or `NO_PARENT`.
    parent: u32,
    /// The hash of the bare identifier in the DWARF entry's name, such as `put` in `put<int>`, or zero if the entry has
    /// no name of its own.
    key: u32,
    /// The entry that this one is a copy or a definition of: its abstract origin or its specification.
    origin: Option<DieId>,
    tag: DwTag,
    has_code: bool,
    /// Whether the entry is a declaration, or the abstract origin that inlined copies share.
    is_abstract: bool,
}

/// What the index knows of a DWARF entry, which is often enough to pass over it without parsing it.
pub struct IndexedEntry<'a> {
    info: &'a DebugInfo,
    id: DieId,
    pub tag: DwTag,
    pub has_code: bool,
    /// The entry that this one is a copy or a definition of.
    pub origin: Option<DieId>,
}

impl<'a> IndexedEntry<'a> {
    pub fn die(&self) -> Result<Die<'a>> {
        self.info.die(self.id)
    }

    /// Whether the entry itself has the attribute `name`. This is far quicker than parsing it.
    pub fn has(&self, name: DwAt) -> Result<bool> {
        let unit = &self.info.units[self.id.unit as usize].unit;
        let mut entries = unit.entries_raw(Some(gimli::UnitOffset(self.id.offset as usize)))?;
        Ok(entries.read_abbreviation()?.is_some_and(|it| it.attributes().iter().any(|it| it.name() == name)))
    }
}

/// Hashes `key` with FNV-1a. That is good enough, since names are short and a collision costs only a comparison.
fn hash(key: &[u8]) -> u32 {
    key.iter().fold(0x811c_9dc5, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

impl DebugInfo {
    fn nodes(&self, unit: usize) -> Result<&[Node]> {
        Ok(cached(&self.units[unit].nodes, || self.scan(unit))?)
    }

    /// Builds the name index of the compilation unit number `index`: a flat list that summarises the DWARF entries of
    /// its functions, inlined copies, namespaces, named types and globals.
    fn scan(&self, index: usize) -> Result<Vec<Node>> {
        let unit = self.units[index].reader();
        let key = if self.units[index].language == Language::Go { go_key } else { key };
        let mut entries = unit.entries_raw(None)?;
        let mut nodes = Vec::<Node>::new();
        let mut open: Vec<(isize, u32)> = Vec::new();
        while !entries.is_empty() {
            let offset = entries.next_offset().0 as u32;
            let depth = entries.next_depth();
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            while open.pop_if(|(level, _)| *level >= depth).is_some() {}
            let tag = abbreviation.tag();
            let parent = open.last().map_or(NO_PARENT, |(_, node)| *node);
            let wanted = match tag {
                gimli::DW_TAG_subprogram
                | gimli::DW_TAG_inlined_subroutine
                | gimli::DW_TAG_namespace
                | gimli::DW_TAG_structure_type
                | gimli::DW_TAG_class_type
                | gimli::DW_TAG_union_type
                | gimli::DW_TAG_enumeration_type
                | gimli::DW_TAG_base_type
                | gimli::DW_TAG_enumerator => true,
                // The typedefs inside C++ classes are many, and are left out to keep the index small.
                gimli::DW_TAG_typedef => {
                    nodes.get(parent as usize).is_none_or(|node| node.tag == gimli::DW_TAG_namespace)
                }
                gimli::DW_TAG_variable | gimli::DW_TAG_constant => nodes.get(parent as usize).is_none_or(|node| {
                    !matches!(node.tag, gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine)
                }),
                // Before DWARF 5, a static data member of a C++ class is a `DW_TAG_member` with `DW_AT_declaration`. It
                // is indexed as a global variable is, and ordinary fields are not.
                gimli::DW_TAG_member => {
                    abbreviation.attributes().iter().any(|it| it.name() == gimli::DW_AT_declaration)
                }
                _ => false,
            };
            let mut rest = abbreviation.attributes();
            if wanted {
                let has = |names: [DwAt; 2]| rest.iter().any(|it| names.contains(&it.name()));
                let has_code = has([gimli::DW_AT_low_pc, gimli::DW_AT_ranges]);
                let is_abstract = has([gimli::DW_AT_declaration, gimli::DW_AT_inline]);
                let mut node = Node { offset, parent, key: 0, origin: None, tag, has_code, is_abstract };
                let is_read = |name| {
                    matches!(name, gimli::DW_AT_name | gimli::DW_AT_abstract_origin | gimli::DW_AT_specification)
                };
                while let Some(at) = rest.iter().position(|it| is_read(it.name())) {
                    entries.skip_attributes(&rest[..at])?;
                    let value = entries.read_attribute(rest[at])?.raw_value();
                    match rest[at].name() {
                        gimli::DW_AT_name => node.key = hash(key(&unit.attr_string(value)?)),
                        _ => node.origin = Some(self.target(index, value)?),
                    }
                    rest = &rest[at + 1..];
                }
                if abbreviation.has_children() {
                    open.push((depth, nodes.len() as u32));
                }
                nodes.push(node);
            }
            entries.skip_attributes(rest)?;
        }
        nodes.shrink_to_fit();
        Ok(nodes)
    }

    /// Whether the identifier `key` occurs anywhere in the raw bytes of the DWARF sections. This search is far quicker
    /// than indexing the compilation units by name, and most libraries do not have the name that is looked up.
    fn mentions(&self, key: &[u8]) -> bool {
        let finder = memmem::Finder::new(key);
        self.units.chunk_by(|a, b| Rc::ptr_eq(&a.sections, &b.sections)).any(|units| {
            let dwarf = &units[0].sections.dwarf;
            let sections = [dwarf.debug_str.reader(), dwarf.debug_info.reader(), dwarf.debug_types.reader()];
            sections.iter().any(|section| finder.find(section).is_some())
        })
    }

    fn select(&self, wanted: impl Fn(&Node) -> bool) -> Result<Vec<DieId>> {
        let mut found = Vec::new();
        for unit in 0..self.units.len() {
            let nodes = self.nodes(unit)?.iter().filter(|node| wanted(node));
            found.extend(nodes.map(|node| DieId { unit: unit as u32, offset: node.offset }));
        }
        Ok(found)
    }

    /// Finds the DWARF entries that have one of `tags`, have `key` as the bare identifier in their name (`put` in
    /// `put<int>`), and pass `accept`. The result also has all entries that derive from those: definitions of
    /// declarations, and concrete or inlined copies.
    pub fn find(&self, tags: &[DwTag], key: &[u8], accept: impl Fn(&Die) -> Result<bool>) -> Result<Vec<Die<'_>>> {
        if !self.mentions(key) {
            return Ok(Vec::new());
        }
        let key = hash(key);
        let mut found = BTreeSet::new();
        for id in self.select(|node| node.key == key && tags.contains(&node.tag))? {
            if accept(&self.die(id)?)? {
                found.insert(id);
            }
        }
        let mut latest: Vec<_> = found.iter().copied().collect();
        while !latest.is_empty() {
            latest = self.select(|node| node.origin.is_some_and(|origin| latest.binary_search(&origin).is_ok()))?;
            latest.retain(|&id| found.insert(id));
        }
        found.into_iter().map(|id| self.die(id)).collect()
    }

    /// Every DWARF entry in the module that has one of `tags` and its own `DW_AT_name`, as opposed to a name inherited
    /// from a declaration or an abstract origin.
    pub fn all(&self, tags: &[DwTag]) -> Result<impl Iterator<Item = Die<'_>>> {
        Ok(self
            .select(|node| node.key != 0 && tags.contains(&node.tag))?
            .into_iter()
            .filter_map(|id| self.die(id).ok()))
    }

    /// The functions that were inlined somewhere. It may leave out those whose names lack `word`.
    pub fn inlined_functions(&self, word: &[u8]) -> Result<Vec<Die<'_>>> {
        if !self.mentions(word) {
            return Ok(Vec::new());
        }
        let mut origins = BTreeSet::new();
        for unit in 0..self.units.len() {
            let copies = self.nodes(unit)?.iter().filter(|node| node.tag == gimli::DW_TAG_inlined_subroutine);
            origins.extend(copies.filter_map(|copy| copy.origin));
        }
        origins.into_iter().map(|id| self.die(id)).collect()
    }

    /// The indexed entries whose qualified names or symbols contain `word`.
    pub fn entries_with_word(&self, word: &str) -> Result<Vec<IndexedEntry<'_>>> {
        if !self.mentions(word.as_bytes()) {
            return Ok(Vec::new());
        }
        let finder = memmem::Finder::new(word);
        let mut units = Vec::new();
        for unit in 0..self.units.len() {
            let nodes = self.nodes(unit)?;
            let has_word = nodes.iter().map(|node| Ok(word.is_empty() || self.has_own_word(unit, node, &finder)?));
            units.push((nodes, has_word.collect::<Result<Vec<_>>>()?));
        }
        // The rest of an entry's name is that of its origin, or else of its parent.
        let next = |&(unit, index): &(usize, usize)| {
            let node = &units[unit].0[index];
            let Some(origin) = node.origin else {
                return (node.parent != NO_PARENT).then_some((unit, node.parent as usize));
            };
            let (nodes, _) = units.get(origin.unit as usize)?;
            Some((origin.unit as usize, nodes.binary_search_by_key(&origin.offset, |node| node.offset).ok()?))
        };
        let mut found = Vec::new();
        for (unit, (nodes, _)) in units.iter().enumerate() {
            for (index, &Node { offset, tag, has_code, origin, .. }) in nodes.iter().enumerate() {
                let mut parts = std::iter::successors(Some((unit, index)), next).take(DEEPEST);
                if parts.any(|(unit, index)| units[unit].1[index]) {
                    let id = DieId { unit: unit as u32, offset };
                    found.push(IndexedEntry { info: self, id, tag, has_code, origin });
                }
            }
        }
        Ok(found)
    }

    /// Whether the name or the symbol that the entry of `node` has itself contains the word of `finder`.
    fn has_own_word(&self, unit: usize, node: &Node, finder: &memmem::Finder) -> Result<bool> {
        if node.key == 0 {
            return Ok(false);
        }
        let unit = self.units[unit].reader();
        let mut entries = unit.entries_raw(Some(gimli::UnitOffset(node.offset as usize)))?;
        let mut rest = entries.read_abbreviation()?.map_or(&[][..], |abbreviation| abbreviation.attributes());
        let is_name =
            |it: &gimli::AttributeSpecification| matches!(it.name(), gimli::DW_AT_name | gimli::DW_AT_linkage_name);
        while let Some(at) = rest.iter().position(is_name) {
            entries.skip_attributes(&rest[..at])?;
            if finder.find(&unit.attr_string(entries.read_attribute(rest[at])?.raw_value())?).is_some() {
                return Ok(true);
            }
            rest = &rest[at + 1..];
        }
        Ok(false)
    }

    /// The functions that have code in the unit with the index `unit`.
    pub fn concrete_functions(&self, unit: usize) -> Result<impl Iterator<Item = Result<Die<'_>>>> {
        let nodes = self.nodes(unit)?.iter().filter(|node| node.has_code && node.tag == gimli::DW_TAG_subprogram);
        Ok(nodes.map(move |node| self.die(DieId { unit: unit as u32, offset: node.offset })))
    }
}

impl<'a> Die<'a> {
    /// The name index of this DWARF entry's compilation unit, and the entry's position in that list. `None` for a kind
    /// of entry that is not indexed, such as a local variable.
    fn position(&self) -> Result<Option<(&'a [Node], usize)>> {
        let nodes = self.info.nodes(self.id.unit as usize)?;
        Ok(nodes.binary_search_by_key(&self.id.offset, |node| node.offset).ok().map(|index| (nodes, index)))
    }

    /// Whether this is a typedef inside a class or a function, which the index leaves out.
    pub fn is_local_typedef(&self) -> Result<bool> {
        Ok(self.tag() == gimli::DW_TAG_typedef && self.position()?.is_none())
    }

    /// The namespace, type, function or inlined copy around this entry.
    pub fn parent(&self) -> Result<Option<Die<'a>>> {
        let parent = self.position()?.and_then(|(nodes, index)| nodes.get(nodes[index].parent as usize));
        parent.map(|node| self.info.die(DieId { offset: node.offset, ..self.id })).transpose()
    }

    /// The functions in this DWARF entry's compilation unit that are defined, have no code, and were not inlined
    /// either. GCC may have merged each with an identical function. Empty unless GCC compiled the unit.
    pub fn codeless_neighbours(&self) -> Result<Vec<Die<'a>>> {
        self.neighbours(|node| !node.has_code && !node.is_abstract)
    }

    /// The functions in this DWARF entry's compilation unit that have code or were inlined. They are the ones into
    /// which GCC may have merged an identical function. Empty unless GCC compiled the unit.
    pub fn neighbours_with_code(&self) -> Result<Vec<Die<'a>>> {
        let mut found = self.neighbours(|node| node.has_code || node.is_abstract)?;
        found.retain(|die| !die.flag(gimli::DW_AT_declaration) && !die.has(gimli::DW_AT_abstract_origin));
        Ok(found)
    }

    fn neighbours(&self, is_wanted: impl Fn(&Node) -> bool) -> Result<Vec<Die<'a>>> {
        let nodes = if self.unit.is_from_gcc() { self.info.nodes(self.id.unit as usize)? } else { &[] };
        let functions = nodes.iter().filter(|node| node.tag == gimli::DW_TAG_subprogram && is_wanted(node));
        functions.map(|node| self.info.die(DieId { offset: node.offset, ..self.id })).collect()
    }

    /// The inlined copies within this function, at any depth, outer ones first.
    pub fn inlined_copies(&self) -> Result<Vec<Die<'a>>> {
        let Some((nodes, index)) = self.position()? else { return Ok(Vec::new()) };
        let inside =
            nodes[index + 1..].iter().take_while(|node| node.parent != NO_PARENT && node.parent as usize >= index);
        let copies = inside.filter(|node| node.tag == gimli::DW_TAG_inlined_subroutine);
        copies.map(|node| self.info.die(DieId { offset: node.offset, ..self.id })).collect()
    }
}
