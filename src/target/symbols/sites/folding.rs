//! Recognises identical functions that the compiler or the linker merged into one.
//!
//! Calls to one of them cannot be told from calls to the other. The merged function's symbol either shares the address,
//! or (with GCC, if the addresses must differ) is a lone jump, which calls from the same unit bypass.

use anyhow::Result;

use crate::base::address::FileAddress;
use crate::target::arch::branches;
use crate::target::arch::branches::LONE_JUMP_SIZE;
use crate::target::symbols::dwarf::{Die, FUNCTIONS};
use crate::target::symbols::module::Module;
use crate::target::symbols::names::{NamePattern, demangle, without_suffix};
use crate::target::symbols::source::Token;

pub fn defines_function(die: &Die) -> bool {
    die.tag() == gimli::DW_TAG_subprogram && !die.flag(gimli::DW_AT_declaration)
}

fn symbol_of(function: &Die) -> Result<String> {
    Ok(function.linkage_name()?.or(function.name()?).unwrap_or_default())
}

/// Whether two functions have the same parameter types, and bodies that are the same but for the names of their locals.
fn differ_only_in_local_names(one: &Die, one_body: &[Token], other: &Die, other_body: &[Token]) -> Result<bool> {
    if one_body.len() != other_body.len() {
        return Ok(false);
    }
    let types = |function: &Die| -> Result<Vec<_>> {
        function.parameters()?.iter().map(|it| Ok(it.target_definition()?.map(|type_| type_.id))).collect()
    };
    if types(one)? != types(other)? {
        return Ok(false);
    }
    let ours = one.local_names()?;
    let theirs = other.local_names()?;
    let are_alike = |(a, b): (&Token, &Token)| a.text == b.text || ours.contains(&a.text) && theirs.contains(&b.text);
    Ok(one_body.iter().zip(other_body).all(are_alike))
}

/// Finds the DWARF entry of the function at the address `entry` by name, when no entry has that address. GCC omits the
/// address of a function that it merged with an identical one, even if it kept some code for it. Returns `None` unless
/// exactly one of `dies` fits.
pub fn codeless_definition<'a>(
    module: &Module,
    entry: FileAddress,
    dies: &'a [Die<'a>],
) -> Result<Option<&'a Die<'a>>> {
    if module.function_starting_at(entry)?.is_some() {
        return Ok(None);
    }
    let mut found = Vec::new();
    for die in dies.iter().filter(|die| defines_function(die)) {
        let name = symbol_of(die)?;
        if die.entry_address()?.is_none()
            && module.table().functions_at(entry).any(|it| without_suffix(it.name()) == name)
        {
            found.push(die);
        }
    }
    Ok(if found.len() == 1 { found.pop() } else { None })
}

/// The names of the other functions that identical code folding merged with the one at `entry`. `pattern` is the name
/// that the user asked for and `ours` are its DWARF entries; functions that match it are left out.
pub fn folded_with(module: &Module, entry: FileAddress, pattern: &NamePattern, ours: &[Die]) -> Result<Vec<String>> {
    // A name without a DWARF definition is only an alias. It shares its address by design, and was not merged.
    if !ours.iter().any(defines_function) || module.go_function(entry).is_some() {
        return Ok(Vec::new());
    }
    let target = codeless_definition(module, entry, ours)?.and_then(|_| lone_jump(module, entry)).unwrap_or(entry);
    let Some(kept) = module.function_starting_at(target)? else { return Ok(Vec::new()) };
    let mut others = Vec::new();
    for symbol in module.table().functions_at(target).filter(|symbol| !pattern.matches_symbol(symbol.raw_name())) {
        let name = demangle(symbol.name());
        let alias = NamePattern::new(&name);
        for die in kept.info.find(&FUNCTIONS, alias.key(), |die| die.is_named(&alias))? {
            let is_here = die.entry_address()?.map_or(die.id.unit == kept.origin()?.id.unit, |it| it == target);
            if is_here && defines_function(&die) {
                others.push(die);
            }
        }
    }
    let mut jumpers = Vec::new();
    for from in lone_jumps(module).iter().filter(|jump| jump.target == target).map(|jump| jump.source) {
        // GCC can reduce a function that it merged with an identical one to a single jump. But if DWARF describes the
        // jump as a function's code, it is an ordinary tail call.
        if module.function_starting_at(from)?.is_none() {
            jumpers.extend(module.table().functions_at(from).map(|symbol| symbol.name()));
        }
    }
    if !jumpers.is_empty() {
        for die in kept.origin()?.codeless_neighbours()? {
            if jumpers.contains(&symbol_of(&die)?.as_str()) {
                others.push(die);
            }
        }
    }
    others.iter().filter(|other| ours.iter().all(|our| our.id != other.id)).map(Die::source_name).collect()
}

/// The functions that GCC found identical to `function` and merged with it before inlining, so that DWARF describes
/// calls of one as calls of the other. The function that was dropped keeps a DWARF entry with no code. An unused
/// function has such an entry too, so the source text of the two bodies is also compared.
pub fn early_folded<'a>(module: &Module, function: &Die<'a>) -> Result<Vec<Die<'a>>> {
    let mut candidates = function.codeless_neighbours()?;
    if candidates.iter().any(|other| other.id == function.id) {
        candidates = function.neighbours_with_code()?;
    }
    let tokens = if candidates.is_empty() { Vec::new() } else { module.sources.body_tokens(function)? };
    if tokens.is_empty() {
        return Ok(Vec::new());
    }
    let mut folded = Vec::new();
    for other in candidates {
        if differ_only_in_local_names(function, &tokens, &other, &module.sources.body_tokens(&other)?)? {
            folded.push(other);
        }
    }
    Ok(folded)
}

/// The functions that consist of only a jump, each as a branch from its entry to the jump's target.
fn lone_jumps(module: &Module) -> &[branches::Branch] {
    module.lone_jumps.get_or_init(|| {
        let short = module.table().symbols.iter().filter(|it| it.is_function() && it.size <= LONE_JUMP_SIZE);
        short
            .filter_map(|symbol| {
                Some(branches::Branch { source: symbol.address, target: lone_jump(module, symbol.address)? })
            })
            .collect()
    })
}

/// Where the function at `entry` jumps, if it does nothing else.
fn lone_jump(module: &Module, entry: FileAddress) -> Option<FileAddress> {
    let first = module.instructions(entry..FileAddress::MAX).find(|it| !it.is_branch_marker())?;
    if first.is_direct_jump() { first.target() } else { None }
}
