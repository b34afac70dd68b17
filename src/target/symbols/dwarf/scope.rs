//! Finds functions by address, and the variables in them.

use anyhow::Result;

use super::{DEEPEST, DebugInfo, Die, Language, cached};
use crate::base::address::FileAddress;
use crate::target::symbols::SourceFrame;

/// The number of a unit's functions that are examined to tell whether it was optimised.
const SAMPLE: usize = 64;

impl DebugInfo {
    /// The indices of the units whose code contains `address`.
    pub(super) fn units_at(&self, address: FileAddress) -> Result<impl Iterator<Item = usize>> {
        let ranges = cached(&self.unit_ranges, || {
            let mut ranges = Vec::new();
            for unit in self.main.clone() {
                let mut list = self.units[unit].linked().unit_ranges()?;
                while let Some(range) = list.next()? {
                    let range = FileAddress::new_range(range.begin..range.end);
                    if self.is_code(range.start) {
                        ranges.push((range, unit));
                    }
                }
            }
            ranges.sort_by_key(|(range, _)| range.start);
            Ok(ranges)
        })?;
        Ok(starting_last(ranges, address))
    }

    /// The function whose code contains `address`. If several units describe that code, the result is always the same
    /// one.
    pub fn function_at(&self, address: FileAddress) -> Result<Option<Die<'_>>> {
        for unit in self.units_at(address)?.filter(|&unit| self.units[unit].language != Language::Assembly) {
            let functions = cached(&self.units[unit].functions, || {
                let mut functions = Vec::new();
                for function in self.concrete_functions(unit)? {
                    let function = function?;
                    functions.extend(function.ranges()?.into_iter().map(|range| (range, function.id)));
                }
                functions.sort_by_key(|(range, _)| range.start);
                Ok(functions)
            })?;
            if let Some(id) = starting_last(functions, address).next() {
                return self.die(id).map(Some);
            }
        }
        Ok(None)
    }

    /// The functions that are running at `address`, innermost inlined call first. Code that has only a line table gives
    /// one frame without a name.
    pub fn source_frames(&self, address: FileAddress) -> Result<Vec<SourceFrame>> {
        let frame_at = |file: Option<&str>, (line, column): (u32, u32)| SourceFrame {
            function: None,
            file: file.map(str::to_owned),
            line: Some(line).filter(|&line| line != 0),
            column: Some(column).filter(|&column| column != 0),
        };
        let mut frame = match self.position(address)? {
            Some((file, position)) => frame_at(Some(file), (position.line, position.column)),
            None => SourceFrame::default(),
        };
        let Some(function) = self.function_at(address)? else { return Ok(vec![frame]) };
        let mut frames = Vec::new();
        for copy in function.inlined_copies()?.iter().rev() {
            if copy.contains(address)? && !copy.is_rejoined_part()? {
                frames.push(SourceFrame { function: Some(copy.source_name()?), ..frame });
                frame = frame_at(copy.file(gimli::DW_AT_call_file)?, copy.call_position().or_zero());
            }
        }
        frames.push(SourceFrame { function: Some(function.source_name()?), ..frame });
        Ok(frames)
    }
}

/// Looks `address` up in a table of address ranges and values, `sorted` by start. It finds the greatest start that is
/// at or below `address`, and returns the values of the ranges that have that start and contain `address`.
fn starting_last<T: Copy>(
    sorted: &[(std::ops::Range<FileAddress>, T)],
    address: FileAddress,
) -> impl Iterator<Item = T> {
    let before = &sorted[..sorted.partition_point(|(range, _)| range.start <= address)];
    let last = before.chunk_by(|(one, _), (next, _)| one.start == next.start).next_back().unwrap_or_default();
    last.iter().filter(move |(range, _)| range.contains(&address)).map(|(_, value)| *value)
}

/// A function's parameters and results, each as a DWARF entry whose `DW_AT_type` gives its type.
pub struct Signature<'a> {
    pub parameters: Vec<Die<'a>>,
    /// The DWARF entries that give the types of the function's results. Go lists each result as a parameter. In other
    /// languages, the function's own entry has the type of its result.
    pub results: Vec<Die<'a>>,
}

impl<'a> Die<'a> {
    /// The out-of-line function that this inlined copy is part of. For any other entry, the entry itself.
    pub fn outermost(&self) -> Result<Die<'a>> {
        let mut die = self.clone();
        while die.tag() == gimli::DW_TAG_inlined_subroutine
            && let Some(parent) = die.parent()?
        {
            die = parent;
        }
        Ok(die)
    }

    /// Whether this function or inlined copy describes code that is in the module. That is not so if the linker
    /// discarded the function, or if another unit's description of the same code is the one in use.
    pub fn is_linked(&self) -> Result<bool> {
        let function = self.outermost()?;
        let Some(entry) = function.entry_address()? else { return Ok(false) };
        Ok(self.info.function_at(entry)?.is_some_and(|found| found.id == function.id))
    }

    /// Whether the function's unit describes parameters and types. With `-g1` and similar options, it has only
    /// functions and lines.
    pub fn is_fully_described(&self) -> Result<bool> {
        let origin = self.origin()?;
        let mut kinds = (1..).map_while(|code| origin.unit.unit.abbreviations.get(code)).map(|it| it.tag());
        Ok(kinds.any(|tag| {
            matches!(tag, gimli::DW_TAG_formal_parameter | gimli::DW_TAG_base_type | gimli::DW_TAG_pointer_type)
        }))
    }

    /// The function's parameters and results.
    pub fn signature(&self) -> Result<Signature<'a>> {
        let mut parameters = Vec::new();
        let mut results = Vec::new();
        for parameter in self.parameters()? {
            // Go's DWARF lists a function's results among its parameters, and marks them with this attribute.
            if parameter.inherited_flag(gimli::DW_AT_variable_parameter)? {
                results.push(parameter);
            } else {
                parameters.push(parameter);
            }
        }
        // Go before 1.27 lists each unnamed result twice if the function defers a call.
        results.dedup_by_key(|result| result.name().ok().flatten().filter(|name| name != "_").ok_or(result.id));
        if self.type_()?.map(|type_| type_.unqualified()).transpose()?.flatten().is_some() {
            results.push(self.clone());
        }
        Ok(Signature { parameters, results })
    }

    /// Whether this inlined copy is an artefact of GCC's function splitting, and so is no call in the source. GCC
    /// splits the tail off a function (`f.part.0`), and often inlines it back into the head. That looks like a
    /// recursive call, except that DWARF places the call at the function's own name.
    pub fn is_rejoined_part(&self) -> Result<bool> {
        if self.tag() != gimli::DW_TAG_inlined_subroutine || !self.unit.is_from_gcc() {
            return Ok(false);
        }
        let Some(parent) = self.parent()? else { return Ok(false) };
        let call = self.call_position();
        let name = self.name_position()?;
        if parent.declaration()?.id == self.declaration()?.id {
            return Ok(call == name || call.line.unwrap_or(0) == 0);
        }
        // GCC may inline the split-off tail of a function `f` (`f.part.0`) where it is not nested in the rest of `f`,
        // if it split the caller at that point too. DWARF then places the "call" at the name in `f`'s definition. A
        // real call is placed there too if one macro defines both caller and callee, so that case is ruled out.
        let caller = parent.name_position()?;
        Ok(call == name
            && caller != name
            && self.file(gimli::DW_AT_call_file)? == self.declared_in()?
            && !self.has(gimli::DW_AT_GNU_entry_view)
            && self.unit.marks_inlined_entries())
    }

    /// Whether the compiler optimised this entry's unit.
    pub fn is_optimised(&self) -> Result<bool> {
        let optimised = cached(&self.unit.optimised, || {
            let producer = &self.unit.producer;
            if self.unit.language == Language::Go {
                return Ok(!producer.contains(" -N"));
            }
            if self.unit.is_from_gcc() && producer.contains(" -") {
                return Ok(producer.split(' ').rfind(|flag| flag.starts_with("-O")).is_some_and(|flag| flag != "-O0"));
            }
            // The DWARF does not record the compiler's options, so guess from the functions whether they were
            // optimised. Unoptimised code keeps nearly every parameter in a fixed stack slot.
            let mut in_slots = 0;
            let mut elsewhere = 0;
            for function in self.info.concrete_functions(self.id.unit as usize)?.take(SAMPLE) {
                let function = function?;
                let lists_calls =
                    function.has(gimli::DW_AT_call_all_calls) || function.has(gimli::DW_AT_GNU_all_call_sites);
                if lists_calls && !self.unit.is_from_gcc() {
                    return Ok(true);
                }
                for parameter in function.own_parameters()? {
                    if parameter.has_fixed_slot() {
                        in_slots += 1;
                    } else {
                        elsewhere += 1;
                    }
                }
            }
            Ok(2 * elsewhere > in_slots)
        });
        optimised.copied()
    }

    fn own_parameters(&self) -> Result<Vec<Die<'a>>> {
        let mut parameters = Vec::new();
        for child in self.children()? {
            match child.tag() {
                gimli::DW_TAG_formal_parameter => parameters.push(child),
                gimli::DW_TAG_GNU_formal_parameter_pack => parameters.extend(child.children()?),
                _ => {}
            }
        }
        Ok(parameters)
    }

    /// The function's parameters, in source order. A copy of a function lists them in any order and omits some, so the
    /// order and the missing entries come from its abstract origin.
    pub fn parameters(&self) -> Result<Vec<Die<'a>>> {
        let own = self.own_parameters()?;
        let origin = self.origin()?;
        // Go leaves unnamed parameters and results out of the abstract origin, but an out-of-line function lists them
        // all, in order.
        if origin.id == self.id || self.unit.language == Language::Go && self.tag() == gimli::DW_TAG_subprogram {
            return Ok(own);
        }
        let mut own = own.into_iter().map(|it| Ok((it.origin()?.id, it))).collect::<Result<Vec<_>>>()?;
        let mut parameters = Vec::new();
        for declared in origin.own_parameters()? {
            match own.iter().position(|(origin, _)| *origin == declared.id) {
                Some(at) => {
                    let (_, concrete) = own.remove(at);
                    parameters.push(concrete);
                }
                // GCC declares hidden parameters that only some variants of a constructor take.
                None if matches!(declared.name()?.as_deref(), Some("__in_chrg" | "__vtt_parm")) => {}
                None => parameters.push(declared),
            }
        }

        parameters.extend(own.into_iter().map(|(_, parameter)| parameter));
        Ok(parameters)
    }

    /// The local variables of this function, and of its blocks that contain `address`, innermost first.
    pub fn variables(&self, address: Option<FileAddress>) -> Result<Vec<Die<'a>>> {
        let mut variables = Vec::new();
        let mut blocks = vec![(self.clone(), 0)];
        while let Some((block, depth)) = blocks.pop() {
            let mut children = block.children()?;
            if block.has(gimli::DW_AT_abstract_origin) {
                children.extend(block.origin()?.children()?.into_iter().filter(|it| it.has(gimli::DW_AT_location)));
            }
            for child in children.into_iter().rev() {
                match (child.tag(), address) {
                    (gimli::DW_TAG_variable, _) if child.is_definition()? => variables.push(child),
                    (gimli::DW_TAG_lexical_block, Some(address)) if depth < DEEPEST && child.contains(address)? => {
                        blocks.push((child, depth + 1));
                    }
                    _ => {}
                }
            }
        }
        variables.reverse();
        Ok(variables)
    }

    /// The function's own name, and every name that is declared inside it.
    pub fn local_names(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        let mut pending = vec![self.clone()];
        while let Some(die) = pending.pop() {
            names.extend(die.name()?);
            pending.extend(die.children()?);
        }
        Ok(names)
    }

    /// The call-site entries of the tail calls that this function's code makes.
    pub fn tail_calls(&self) -> Result<Vec<Die<'a>>> {
        let mut calls = Vec::new();
        let mut pending = self.children()?;
        while let Some(die) = pending.pop() {
            match die.tag() {
                gimli::DW_TAG_lexical_block | gimli::DW_TAG_inlined_subroutine => pending.extend(die.children()?),
                _ if die.flag(gimli::DW_AT_call_tail_call) || die.flag(gimli::DW_AT_GNU_tail_call) => calls.push(die),
                _ => {}
            }
        }
        Ok(calls)
    }
}
