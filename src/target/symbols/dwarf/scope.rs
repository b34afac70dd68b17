//! Finds functions by address, and the variables in them.

use anyhow::Result;

use super::{DEEPEST, DebugInfo, Die, Language, cached};
use crate::target::symbols::SourceFrame;

/// How many functions of a unit are enough to tell whether it was optimised.
const SAMPLE: usize = 64;

impl DebugInfo {
    pub(super) fn units_at(&self, address: u64) -> Result<impl Iterator<Item = usize>> {
        let ranges = cached(&self.unit_ranges, || {
            let mut ranges = Vec::new();
            for unit in self.main.clone() {
                let mut list = self.units[unit].linked().unit_ranges()?;
                while let Some(range) = list.next()? {
                    ranges.extend(self.is_code(range.begin).then_some((range.begin..range.end, unit)));
                }
            }
            ranges.sort_by_key(|(range, _)| range.start);
            Ok(ranges)
        })?;
        Ok(starting_last(ranges, address))
    }

    /// The function whose code holds `address`. If several units describe the same code, always the same one of them.
    pub fn function_at(&self, address: u64) -> Result<Option<Die<'_>>> {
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

    /// Innermost first. The frame of code that only has a line table has no name.
    pub fn source_frames(&self, address: u64) -> Result<Vec<SourceFrame>> {
        let (mut file, mut line) = self.position(address)?.unzip();
        let mut frame = |function, call: (_, _)| {
            let frame = SourceFrame { function, file: file.map(str::to_owned), line: line.filter(|&line| line != 0) };
            (file, line) = call;
            frame
        };
        let Some(function) = self.function_at(address)? else { return Ok(vec![frame(None, (None, None))]) };
        let mut frames = Vec::new();
        for copy in function.inlined_copies()?.iter().rev() {
            if copy.contains(address)? && !copy.is_rejoined_part()? {
                let call =
                    (copy.file(gimli::DW_AT_call_file)?, copy.number(gimli::DW_AT_call_line).map(|it| it as u32));
                frames.push(frame(Some(copy.source_name()?), call));
            }
        }
        frames.push(frame(Some(function.source_name()?), (None, None)));
        Ok(frames)
    }
}

/// Of the ranges that start last at or before `address`, those that hold it.
fn starting_last<T: Copy>(sorted: &[(std::ops::Range<u64>, T)], address: u64) -> impl Iterator<Item = T> {
    let before = &sorted[..sorted.partition_point(|(range, _)| range.start <= address)];
    let last = before.chunk_by(|a, b| a.0.start == b.0.start).next_back().unwrap_or_default();
    last.iter().filter(move |(range, _)| range.contains(&address)).map(|(_, value)| *value)
}

impl<'a> Die<'a> {
    /// The function that this entry is, or that it was inlined into.
    pub fn outermost(&self) -> Result<Die<'a>> {
        let mut die = self.clone();
        while die.tag() == gimli::DW_TAG_inlined_subroutine
            && let Some(parent) = die.parent()?
        {
            die = parent;
        }
        Ok(die)
    }

    /// How many inlined copies there are around this entry, itself included.
    pub fn depth(&self) -> Result<u64> {
        let mut die = self.clone();
        let mut depth = 0;
        while die.tag() == gimli::DW_TAG_inlined_subroutine
            && let Some(parent) = die.parent()?
        {
            (die, depth) = (parent, depth + 1);
        }
        Ok(depth)
    }

    /// Whether this is the description of code that is in the module: not of a discarded function, nor a second one.
    pub fn is_linked(&self) -> Result<bool> {
        let function = self.outermost()?;
        let Some(entry) = function.entry_address()? else { return Ok(false) };
        Ok(self.info.function_at(entry)?.is_some_and(|found| found.id == function.id))
    }

    /// With `-g1` and its kin, functions have entries but no parameters or types.
    pub fn is_fully_described(&self) -> Result<bool> {
        let origin = self.origin()?;
        let mut kinds = (1..).map_while(|code| origin.unit.unit.abbreviations.get(code)).map(|it| it.tag());
        Ok(kinds.any(|tag| {
            matches!(tag, gimli::DW_TAG_formal_parameter | gimli::DW_TAG_base_type | gimli::DW_TAG_pointer_type)
        }))
    }

    /// The parameters and the results, each as an entry that has a type.
    pub fn signature(&self) -> Result<(Vec<Die<'a>>, Vec<Die<'a>>)> {
        let mut parameters = Vec::new();
        let mut results = Vec::new();
        for parameter in self.parameters()? {
            // Go lists its results as parameters.
            let is_result = parameter.inherited_flag(gimli::DW_AT_variable_parameter)?;
            if is_result { &mut results } else { &mut parameters }.push(parameter);
        }
        if self.type_()?.map(|type_| type_.unqualified()).transpose()?.flatten().is_some() {
            results.push(self.clone());
        }
        Ok((parameters, results))
    }

    /// GCC splits a function in two, and often inlines the tail back into the head. That looks like a recursive call,
    /// but one that is made from the function's own name.
    pub fn is_rejoined_part(&self) -> Result<bool> {
        if self.tag() != gimli::DW_TAG_inlined_subroutine || !self.unit.is_from_gcc() {
            return Ok(false);
        }
        let Some(parent) = self.parent()? else { return Ok(false) };
        let call = (self.number(gimli::DW_AT_call_line), self.number(gimli::DW_AT_call_column));
        let name = (self.inherited_number(gimli::DW_AT_decl_line)?, self.inherited_number(gimli::DW_AT_decl_column)?);
        if parent.declaration()?.id == self.declaration()?.id {
            return Ok(call == name || call.0.unwrap_or(0) == 0);
        }
        // The head is not around it if the caller was split just there. One macro may also define both functions.
        let caller =
            (parent.inherited_number(gimli::DW_AT_decl_line)?, parent.inherited_number(gimli::DW_AT_decl_column)?);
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
            // Other compilers do not record their options. Unoptimised code keeps nearly every variable in a slot.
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
                    *(if parameter.has_fixed_slot() { &mut in_slots } else { &mut elsewhere }) += 1;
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

    /// In source order. A copy lists its parameters in any order and omits some, so the order is its origin's.
    pub fn parameters(&self) -> Result<Vec<Die<'a>>> {
        let own = self.own_parameters()?;
        let origin = self.origin()?;
        // Go leaves unnamed parameters and results out of the origin, and keeps the order in the function itself.
        if origin.id == self.id || self.unit.language == Language::Go && self.tag() == gimli::DW_TAG_subprogram {
            return Ok(own);
        }
        let mut own = own.into_iter().map(|it| Ok((it.origin()?.id, it))).collect::<Result<Vec<_>>>()?;
        let mut parameters = Vec::new();
        for declared in origin.own_parameters()? {
            match own.iter().position(|(origin, _)| *origin == declared.id) {
                Some(at) => parameters.push(own.remove(at).1),
                // GCC declares hidden parameters that only some variants of a constructor take.
                None if matches!(declared.name()?.as_deref(), Some("__in_chrg" | "__vtt_parm")) => {}
                None => parameters.push(declared),
            }
        }

        parameters.extend(own.into_iter().map(|(_, parameter)| parameter));
        Ok(parameters)
    }

    /// The variables of this function and of its blocks around `address`, innermost first.
    pub fn variables(&self, address: Option<u64>) -> Result<Vec<Die<'a>>> {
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

    /// The names that this function declares, in any of its blocks, and its own.
    pub fn local_names(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        let mut pending = vec![self.clone()];
        while let Some(die) = pending.pop() {
            names.extend(die.name()?);
            pending.extend(die.children()?);
        }
        Ok(names)
    }

    /// The entries for the tail calls that this function's code makes.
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
