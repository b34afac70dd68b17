//! Recognises identical functions that the compiler or the linker merged into one.
//!
//! Calls to one of them cannot be told from calls to the other. The merged function's symbol either shares the address,
//! or (with GCC, if the addresses must differ) is a lone jump, which calls from the same unit bypass.

use anyhow::Result;
use iced_x86::Mnemonic;

use super::Module;
use super::dwarf::Die;
use super::function::FUNCTIONS;
use super::names::{Pattern, demangle, split_suffix};
use super::source::Token;

pub fn defines_function(die: &Die) -> bool {
    die.tag() == gimli::DW_TAG_subprogram && !die.flag(gimli::DW_AT_declaration)
}

fn symbol_of(function: &Die) -> Result<String> {
    Ok(function.linkage_name()?.or(function.name()?).unwrap_or_default())
}

fn differ_only_in_local_names(one: (&Die, &[Token]), other: (&Die, &[Token])) -> Result<bool> {
    if one.1.len() != other.1.len() {
        return Ok(false);
    }
    let types = |function: &Die| -> Result<Vec<_>> {
        function.parameters()?.iter().map(|it| Ok(it.target_definition()?.map(|type_| type_.id))).collect()
    };
    if types(one.0)? != types(other.0)? {
        return Ok(false);
    }
    let (ours, theirs) = (one.0.local_names()?, other.0.local_names()?);
    let are_alike = |(a, b): (&Token, &Token)| a.text == b.text || ours.contains(&a.text) && theirs.contains(&b.text);
    Ok(one.1.iter().zip(other.1).all(are_alike))
}

impl Module {
    /// The one among `dies` that defines the function at `entry` without saying so: GCC gives no address to a function
    /// that it merged, even if it kept some code for it.
    pub(super) fn codeless_definition<'a>(&self, entry: u64, dies: &'a [Die<'a>]) -> Result<Option<&'a Die<'a>>> {
        if self.function_starting_at(entry)?.is_some() {
            return Ok(None);
        }
        let mut found = Vec::new();
        for die in dies.iter().filter(|die| defines_function(die)) {
            let name = symbol_of(die)?;
            if die.entry_address()?.is_none()
                && self.table().functions_at(entry).any(|it| split_suffix(it.name()).0 == name)
            {
                found.push(die);
            }
        }
        Ok(found.pop().filter(|_| found.is_empty()))
    }

    /// The functions that `pattern` does not cover and that were merged with the one at `entry`. `ours` are the entries
    /// that it does cover.
    pub(super) fn folded_with(&self, entry: u64, pattern: &Pattern, ours: &[Die]) -> Result<Vec<String>> {
        // An alias has no definition of its own.
        if !ours.iter().any(defines_function) || self.go_function(entry).is_some() {
            return Ok(Vec::new());
        }
        let target = self.codeless_definition(entry, ours)?.and_then(|_| self.lone_jump(entry)).unwrap_or(entry);
        let Some(kept) = self.function_starting_at(target)? else { return Ok(Vec::new()) };
        let mut others = Vec::new();
        for symbol in self.table().functions_at(target).filter(|symbol| !pattern.matches_symbol(symbol.raw_name())) {
            let name = demangle(symbol.name());
            let alias = Pattern::new(&name);
            for die in kept.info.find(&FUNCTIONS, alias.key(), |die| die.is_named(&alias))? {
                let is_here = die.entry_address()?.map_or(die.id.unit == kept.origin()?.id.unit, |it| it == target);
                others.extend((is_here && defines_function(&die)).then_some(die));
            }
        }
        let mut jumpers = Vec::new();
        for &(from, _) in self.lone_jumps().iter().filter(|(_, to)| *to == target) {
            // One whose code is described is an ordinary tail call.
            if self.function_starting_at(from)?.is_none() {
                jumpers.extend(self.table().functions_at(from).map(|symbol| symbol.name()));
            }
        }
        if !jumpers.is_empty() {
            for die in kept.origin()?.codeless_neighbours()? {
                others.extend(jumpers.contains(&symbol_of(&die)?.as_str()).then_some(die));
            }
        }
        others.iter().filter(|other| ours.iter().all(|our| our.id != other.id)).map(Die::source_name).collect()
    }

    /// The other functions that GCC merged with `function` before it inlined anything, so that calls of one are
    /// described as calls of the other. The one that went keeps an entry with no code, but so does a function that was
    /// never needed, so their bodies must be alike in the source too.
    pub(super) fn early_twins<'a>(&self, function: &Die<'a>) -> Result<Vec<Die<'a>>> {
        let mut candidates = function.codeless_neighbours()?;
        if candidates.iter().any(|other| other.id == function.id) {
            candidates = function.neighbours_with_code()?;
        }
        let tokens = if candidates.is_empty() { Vec::new() } else { self.body_tokens(function)? };
        let mut twins = Vec::new();
        for other in candidates.into_iter().filter(|_| !tokens.is_empty()) {
            if differ_only_in_local_names((function, &tokens), (&other, &self.body_tokens(&other)?))? {
                twins.push(other);
            }
        }
        Ok(twins)
    }

    /// Each function that is only a jump, and its target.
    fn lone_jumps(&self) -> &[(u64, u64)] {
        const ENDBR_AND_JUMP: u64 = 9;
        self.lone_jumps.get_or_init(|| {
            let short = self.table().symbols.iter().filter(|it| it.is_function() && it.size <= ENDBR_AND_JUMP);
            short.filter_map(|symbol| Some((symbol.address, self.lone_jump(symbol.address)?))).collect()
        })
    }

    /// Where the function at `entry` jumps, if it does nothing else.
    fn lone_jump(&self, entry: u64) -> Option<u64> {
        let first = self.instructions(entry..u64::MAX).find(|it| it.mnemonic() != Mnemonic::Endbr64)?;
        first.is_jmp_short_or_near().then(|| first.near_branch_target())
    }
}
