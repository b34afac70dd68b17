//! Recognises inlined calls that LLVM has merged, or moved past a branch, so that their code belongs to no copy.
//!
//! Such code has no line, and is ascribed to the function or copy that made the calls. The source shows which calls
//! that has lost. Whatever those calls had inlined is lost with them.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use anyhow::Result;

use super::describe::bare_site;
use crate::base::address::FileAddress;
use crate::target::arch::{Instruction, Operation};
use crate::target::symbols::dwarf::Die;
use crate::target::symbols::flow::Cause;
use crate::target::symbols::module::{MergedCode, Module};
use crate::target::symbols::source::{Mention, Outline};
use crate::target::symbols::{Site, SiteKind};

/// The fewest consecutive computing instructions without a source line that suggest inlined calls which LLVM has
/// merged. Shorter runs are common for other reasons.
const LONG_COMPUTATION: usize = 3;

/// The line and column of each call that some code makes or has inlined, by the callee's name.
type Calls = HashMap<String, Vec<(u32, u32)>>;

/// Finds where Clang may have inlined one of the C functions `dies` and then merged its code with other code, leaving
/// no debug information for the call. Such calls cannot be counted, so each place gets a probe that only stops
/// monitoring with an explanation.
pub fn merged_copies(module: &Module, dies: &[Die]) -> Result<Vec<Site>> {
    let mut sites = Vec::new();
    let mut units = BTreeSet::new();
    for die in dies.iter().filter(|die| die.unit.is_plain_c && !die.unit.is_from_gcc()) {
        if !die.is_definition()? || !units.insert(die.id.unit) || !die.is_optimised()? {
            continue;
        }
        let name = die.name()?.unwrap_or_default();
        for merged in merged_code(module, die)?.iter().filter(|merged| merged.lost.contains(&name)) {
            let why = Cause::Unmarked.explain(&format!("an inlined call of `{name}`"), &merged.scope);
            sites.extend(merged.addresses.iter().map(|&address| Site {
                function: name.clone(),
                obstacle: Some(format!("{why}; mark it `noinline`")),
                ..bare_site(module, address, SiteKind::Inlined)
            }));
        }
    }
    Ok(sites)
}

/// The instructions without a source line, in the compilation unit of `die`, that may be left over from inlined calls
/// which LLVM merged. The result is cached by unit.
fn merged_code(module: &Module, die: &Die) -> Result<Rc<[MergedCode]>> {
    if let Some(known) = module.merged.borrow().get(&die.id.unit) {
        return Ok(known.clone());
    }
    let scopes = code_without_line(module, die)?;
    let mut found = Vec::new();
    if !scopes.is_empty() {
        let outline = module.sources.outline(die.unit.files()?);
        let mut inlined = HashSet::new();
        for function in die.info.concrete_functions(die.id.unit as usize)? {
            for copy in function?.inlined_copies()? {
                inlined.extend(copy.name()?);
            }
        }
        let mut functions = HashMap::new();
        for (scope, addresses) in scopes {
            let function = scope.outermost()?;
            let all_calls = match functions.entry(function.id) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(unknown) => unknown.insert(calls_by_callee(module, &function)?),
            };
            let lost = lost_names(module, &scope, all_calls, &outline, &inlined)?;
            found.push(MergedCode { scope: scope.source_name()?, addresses, lost });
        }
    }
    Ok(module.merged.borrow_mut().entry(die.id.unit).or_insert(found.into()).clone())
}

/// The names of the functions whose calls have vanished from the function `scope`: its source calls them, but it has
/// neither a call instruction nor an inlined copy in DWARF for them. Their own callees are included, since those may
/// have been inlined too. `all_calls` are the calls in the out-of-line function that contains `scope`, `outline` has
/// the compilation unit's macros and function bodies, and `inlined` names the functions that are inlined anywhere in
/// the unit.
fn lost_names(
    module: &Module,
    scope: &Die,
    all_calls: &Calls,
    outline: &Outline,
    inlined: &HashSet<String>,
) -> Result<HashSet<String>> {
    let calls = calls_by_callee(module, scope)?;
    let body = module.sources.body_tokens(scope)?;
    let positions = |name: &str| calls.get(name).map_or(&[][..], Vec::as_slice);
    // When LLVM merges several calls of a function into one, it gives the result line 0, which matches no call in the
    // source. But a probe can still see that call, so the function is not reported as having lost any.
    let is_kept = |name: &str| all_calls.get(name).is_some_and(|all| all.iter().any(|&(line, _)| line == 0));
    // What looks like a call in the text of a macro or of a callee may be dead code, or no call at all. It counts as
    // missing from the machine code only if the function is known to be inlined somewhere, or has no symbol.
    let is_inlinable = |name: &str| inlined.contains(name) || module.table().defined(name).is_none();
    let mentions = outline.mentions(&body);
    let is_made = |mention: &Mention| {
        let is_alone = || mentions.iter().filter(|it| (it.name, it.line) == (mention.name, mention.line)).count() == 1;
        let mut on_line = positions(mention.name).iter().filter(|(line, _)| *line == mention.line);
        on_line.any(|&(_, column)| column == mention.column || column == 0 || is_alone())
    };
    let mut lost = HashSet::new();
    let mut followed = HashSet::new();
    let mut pending = Vec::new();
    pending.extend(mentions.iter().copied().filter(|it| (it.is_plain || is_inlinable(it.name)) && !is_made(it)));
    while let Some(mention) = pending.pop() {
        if is_kept(mention.name) {
            continue;
        }
        lost.insert(mention.name.to_owned());
        // If a call in the source has left no trace in the machine code, the calls that its callee makes may have
        // vanished with it. But a call from a macro with several definitions, such as a debugging macro, was probably
        // never compiled, so its callee is not searched.
        if !mention.is_conditional && followed.insert(mention.name) {
            pending.extend(outline.mentions_of(mention.name).into_iter().filter(|it| is_inlinable(it.name)));
        }
    }
    Ok(lost)
}

fn calls_by_callee(module: &Module, scope: &Die) -> Result<Calls> {
    let mut calls = Calls::new();
    for copy in scope.inlined_copies()? {
        let position = copy.call_position().or_zero();
        calls.entry(copy.name()?.unwrap_or_default()).or_default().push(position);
    }
    let rows = scope.info.rows(scope.unit)?;
    for instruction in scope.ranges()?.into_iter().flat_map(|range| module.instructions(range)) {
        if Operation::of(&instruction, false) != Operation::Call && !instruction.is_jump_on_flags() {
            continue;
        }
        let row = rows[..rows.partition_point(|row| row.address <= instruction.address())].last();
        for symbol in module.callee_symbols(&instruction) {
            // Reduce the symbol to its source name: a clone has a suffix such as `.isra.0`, and an imported function
            // may have a version such as `@GLIBC_2.2.5`.
            let name = symbol.split(['.', '@']).next().unwrap_or_default();
            calls.entry(name.to_owned()).or_default().extend(row.map(|row| (row.line, row.column)));
        }
    }
    Ok(calls)
}

/// The addresses of the calls and of the long runs of computation that have no source line (line 0) in the compilation
/// unit of `die`, grouped by their innermost function or inlined copy. They may be left over from inlined calls that
/// LLVM merged.
fn code_without_line<'a>(module: &Module, die: &Die<'a>) -> Result<Vec<(Die<'a>, Vec<FileAddress>)>> {
    let mut functions = BTreeMap::<_, Vec<_>>::new();
    for row in die.info.rows(die.unit)?.iter().filter(|row| row.line == 0) {
        let instructions: Vec<_> = module.instructions(row.address..row.end).collect();
        let computes = |it: &&Instruction| matches!(Operation::of(it, true), Operation::Computation(_));
        let long = instructions.first().filter(|_| instructions.iter().filter(computes).count() >= LONG_COMPUTATION);
        for start in instructions.iter().filter(|it| it.is_direct_call() || it.is_indirect_call()).chain(long) {
            if let Some(function) = die.info.function_at(start.address())? {
                functions.entry(function.id).or_default().push(start.address());
            }
        }
    }
    let mut scopes = Vec::new();
    for (function, mut calls) in functions {
        let function = die.info.die(function)?;
        for scope in function.inlined_copies()?.into_iter().rev().chain([function]) {
            let ranges = scope.ranges()?;
            let own: Vec<_> = calls.extract_if(.., |call| ranges.iter().any(|it| it.contains(call))).collect();
            if !own.is_empty() {
                scopes.push((scope, own));
            }
        }
    }
    Ok(scopes)
}
