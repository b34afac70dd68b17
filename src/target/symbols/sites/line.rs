//! Finds the sites of a source line, so that each execution of the line passes one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;

use super::describe::{bare_site, describe_scope, locals_at};
use super::entry::{entry_site, prologue_end};
use crate::base::address::FileAddress;
use crate::target::symbols::dwarf::{DebugInfo, Die, DieId, Language, ProgramPoint, Row};
use crate::target::symbols::flow::{Cause, FlowGraph, Miscount, Region, Variables};
use crate::target::symbols::module::Module;
use crate::target::symbols::{Site, SiteKind};

/// Identifies the function or inlined call that holds one copy of a source line's code. The line is probed separately
/// in each.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum LineScope {
    /// A function or an inlined copy that DWARF describes.
    Described(DieId),
    /// Code that has a line table but no DWARF entry for its function. It is identified by the address at which the
    /// function starts, if that is known.
    Bare(Option<FileAddress>),
}

/// The code of a line within one function or inlined copy.
#[derive(Default)]
struct LineCode {
    /// The line-table rows of this source line that begin a statement (`is_stmt`), in order of address.
    rows: Vec<Row>,
    /// All the line's instructions, including those of the calls that were inlined on it.
    ranges: Vec<Range<FileAddress>>,
}

/// One point in the machine code at which a source line starts to run, and so is to be probed.
struct LineStart {
    point: ProgramPoint,
    /// The address ranges from which a branch to `point` only repeats a loop within the source line, as in a one-line
    /// `for`. A probe must not count such a branch as a new execution of the line.
    loops_from: Vec<Range<FileAddress>>,
}

impl LineStart {
    /// Says that a source line is to be probed just before the instruction at `address`. The probe ignores branches
    /// from the address ranges `loops_from`, which only repeat a loop within the line.
    fn at(address: FileAddress, loops_from: Vec<Range<FileAddress>>) -> LineStart {
        LineStart { point: ProgramPoint::last(address), loops_from }
    }
}

fn normalised(path: &str) -> PathBuf {
    let mut parts = PathBuf::new();
    for part in Path::new(path).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => {
                parts.pop();
            }
            part => parts.push(part),
        }
    }
    parts
}

/// Finds the function that the line-table `row` of the source `file` belongs to: `function` itself, or the innermost
/// call inlined in it. The row's address is not enough to tell. A statement that compiled to no code has the address of
/// the next instruction, which may be in a caller or a callee.
fn scope_of<'a>(function: Die<'a>, row: &Row, file: &str) -> Result<Die<'a>> {
    let mut best = None;
    for scope in [function.clone()].into_iter().chain(function.inlined_copies()?) {
        let ranges = scope.ranges()?;
        let address = row.address;
        let holds = ranges.iter().any(|range| range.contains(&address));
        if !holds && ranges.iter().all(|range| range.end != address) && scope.entry_address()? != Some(address) {
            continue;
        }
        // Among the function and its inlined callees, prefer the one whose declaration is closest above the row's
        // source line. Only GCC needs this: it alone emits line-table rows for statements without code, whose addresses
        // do not show which function they are in.
        let declared = scope.inherited_number(gimli::DW_AT_decl_line)?.filter(|_| function.unit.is_from_gcc());
        let declared = declared.filter(|&declared| declared <= row.line.into());
        let rank = (if scope.declared_in()? == Some(file) { declared } else { None }, holds);
        if best.as_ref().is_none_or(|(best, _)| rank >= *best) {
            best = Some((rank, scope));
        }
    }
    Ok(best.map_or(function, |(_, scope)| scope))
}

/// Finds the instructions to probe so that each run of the source `line` is seen once, in every source file whose path
/// ends in `file`.
pub fn find_line(module: &Module, file: &str, line: u32) -> Result<Vec<Site>> {
    let suffix = normalised(file);
    let is_wanted = |path: &str| !suffix.as_os_str().is_empty() && normalised(path).ends_with(&suffix);
    let Some(info) = module.debug_info()? else { return Ok(stripped_go_line(module, is_wanted, line)) };
    let mut sites = Vec::new();
    let name = suffix.file_name().unwrap_or_default().as_encoded_bytes();
    for (index, unit) in info.units().filter(|(_, unit)| unit.has_code() && unit.may_have_file(name)) {
        let files = unit.files()?;
        let wanted: Vec<_> = files.iter().map(|path| is_wanted(path)).collect();
        if !wanted.contains(&true) {
            continue;
        }
        let mut scopes = BTreeMap::<_, LineCode>::new();
        let rows = info.rows(unit)?.iter().filter(|row| row.line == line);
        for row in rows.filter(|row| wanted.get(row.file as usize) == Some(&true)) {
            let line_scope = match info.function_at(row.address)? {
                // Several compilation units can describe a C++ inline function, of which the linker kept one copy. Use
                // only one unit's line table, so that the line is not probed twice.
                Some(function) if function.id.unit as usize != index => continue,
                Some(function) => LineScope::Described(scope_of(function, row, &files[row.file as usize])?.id),
                None => LineScope::Bare(module.extent(row.address).map(|extent| extent.range.start)),
            };
            let code = scopes.entry(line_scope).or_default();
            if row.is_statement {
                code.rows.push(*row);
            }
            code.ranges.push(row.address..row.end);
        }
        for call in inlined_calls(info, index, line, &wanted)? {
            if let Some(scope) = call.parent()? {
                scopes.entry(LineScope::Described(scope.id)).or_default().ranges.extend(call.ranges()?);
            }
        }
        for (line_scope, code) in scopes {
            match line_scope {
                LineScope::Described(scope) => sites.extend(line_sites(module, &info.die(scope)?, line, &code)?),
                LineScope::Bare(_) => {
                    if let Some(first) = code.rows.first() {
                        sites.push(bare_line_site(module, first.address));
                    }
                }
            }
        }
    }
    sites.sort_by_key(|site| site.address);
    Ok(sites)
}

fn bare_line_site(module: &Module, address: FileAddress) -> Site {
    Site { results: Vec::new(), ..bare_site(module, address, SiteKind::Line) }
}

/// Finds the instructions to probe for the source `line` within `scope`, a function or an inlined copy. `code` has the
/// line's address ranges and line-table rows there.
fn line_sites(module: &Module, scope: &Die, line: u32, code: &LineCode) -> Result<Vec<Site>> {
    let entry = scope.entry_address()?.filter(|_| scope.tag() == gimli::DW_TAG_subprogram);
    match code.rows.first() {
        Some(first) if Some(first.address) == entry && first.view == 0 => {
            let site = match prologue_end(scope, first.address)? {
                Some(end) => line_site(module, scope, line, LineStart::at(end, Vec::new()))?,
                None => {
                    let site = entry_site(module, first.address, None)?;
                    Site { kind: SiteKind::Line, order: (0, 1), results: Vec::new(), ..site }
                }
            };
            return Ok(vec![site]);
        }
        // In unoptimised code a source line starts at its first row in the line table. Its other rows only continue it,
        // and need no probe.
        Some(first) if !scope.is_optimised()? => {
            let start = LineStart::at(first.address, rest_of_line(scope, first)?);
            return Ok(vec![line_site(module, scope, line, start)?]);
        }
        // The source line has instructions in this function, but no line-table row for them is flagged `is_stmt`. GCC,
        // and any compiler that is not optimising, flags the start of every statement. So this code was moved here or
        // continues an earlier line, and is not probed.
        None if scope.unit.is_from_gcc() || !scope.is_optimised()? => return Ok(Vec::new()),
        _ => {}
    }
    let function = scope.outermost()?;
    let flow = FlowGraph::of(module, &function)?;
    let subject = format!("line {line}");
    let function = function.source_name()?;
    let region = flow.region(&code.ranges);
    let (mut sites, miscount) = if scope.unit.is_from_gcc() {
        (marked_line_sites(module, scope, line, code, &region)?, None)
    } else {
        inferred_line_sites(module, scope, line, &region)?
    };
    // Go neither unrolls nor vectorises, and moves no store, call or branch out of a loop, so the checks below for
    // those optimisations are skipped.
    if scope.unit.language == Language::Go {
        return Ok(sites);
    }
    for site in sites.iter_mut().filter(|site| region.is_vectorised_at(site)) {
        site.obstacle = Some(Cause::Vectorised.explain(&subject, &function));
    }
    if let Some(miscount) = miscount {
        miscount.obstruct(&mut sites, &flow, &miscount.cause.explain(&subject, &function));
    }
    region.note_moved_stores(&mut sites, &subject, &function);
    Ok(sites)
}

fn line_site(module: &Module, scope: &Die, line: u32, start: LineStart) -> Result<Site> {
    let LineStart { point, loops_from } = start;
    let mut site = Site { loops_from, ..bare_line_site(module, point.address) };
    if scope.is_fully_described()? {
        describe_scope(module, &mut site, scope, point)?;
        site.locals = locals_at(module, scope, point, 0..=line)?;
    }
    Ok(Site { results: Vec::new(), ..site })
}

/// The probe points of a source line that GCC optimised. GCC marks the start of every statement with a row in the line
/// table, so they need not be inferred.
fn marked_line_sites(module: &Module, scope: &Die, line: u32, code: &LineCode, region: &Region) -> Result<Vec<Site>> {
    let starts = marked_starts(scope, region.flow, &code.rows)?;
    let marks: Vec<_> = starts.iter().map(|start| start.point).collect();
    let mut sites = Vec::new();
    for start in starts {
        let mark = start.point;
        let mut site = line_site(module, scope, line, start)?;
        site.loops_from.extend(region.branches_past(mark, region, &[]));
        region.precede_stores(&mut site, mark, &marks);
        sites.push(site);
    }
    Ok(sites)
}

/// The instructions to probe for a source line that a compiler other than GCC optimised. They are inferred from the
/// control flow of `region`, which is the line's code. Also returns any evidence, such as unrolling, that the probes
/// would not be hit once for each execution of the line.
fn inferred_line_sites(
    module: &Module,
    scope: &Die,
    line: u32,
    region: &Region,
) -> Result<(Vec<Site>, Option<Miscount>)> {
    let locations = |address, lines| -> Result<_> {
        Ok(locals_at(module, scope, ProgramPoint::last(address), lines)?
            .into_iter()
            .map(|(_, local)| local.location)
            .collect())
    };
    let variables = |address| {
        Ok(Variables { given: locations(address, 0..=line.saturating_sub(1))?, own: locations(address, line..=line)? })
    };
    let mut entries = region.entries(variables)?;
    // The compiler may have hoisted or sunk all the line's code out of a loop in which the rest of its inlined function
    // stays. A probe there would not be hit once for each run of the line.
    let around = region.flow.region(&scope.ranges()?);
    let displaced = around.displaced();
    if entries.nodes.iter().any(|node| displaced.contains(node)) {
        entries.miscount = Some(Miscount { cause: Cause::Moved, nodes: Vec::new() });
    }
    let mut sites = Vec::new();
    for &entry in &entries.nodes {
        let address = region.flow.address(entry);
        let site = line_site(module, scope, line, LineStart::at(address, region.loops_to(address)))?;
        sites.extend(region.at_probe_points(entry, site));
    }
    Ok((sites, entries.miscount))
}

/// The instructions to probe for a source `line` in a Go program without DWARF, from the line numbers in Go's function
/// table. `is_wanted` selects the source file by its path.
fn stripped_go_line(module: &Module, is_wanted: impl Fn(&str) -> bool, line: u32) -> Vec<Site> {
    let mut starts = BTreeMap::new();
    for function in module.go().iter().flat_map(|table| table.functions()) {
        for (range, _) in function.lines().filter(|(_, found)| *found == i64::from(line)) {
            if function.file(range.start).is_some_and(|file| is_wanted(&file)) {
                let loops_from = if range.start == function.entry { vec![function.range()] } else { Vec::new() };
                let line_scope = (function.entry, function.inline_index(range.start));
                starts.entry(line_scope).or_insert_with(|| Site { loops_from, ..bare_line_site(module, range.start) });
            }
        }
    }
    starts.into_values().collect()
}

/// The inlined calls that are made on the source `line`, in the compilation unit with the index `unit`. They matter
/// because the line may have no instructions besides theirs. `files` says, by file number, which source files to
/// consider. Empty if the unit is unoptimised or from GCC, since its line table then has a row for every statement
/// anyway.
fn inlined_calls<'a>(info: &'a DebugInfo, unit: usize, line: u32, files: &[bool]) -> Result<Vec<Die<'a>>> {
    let mut calls = Vec::new();
    for function in info.concrete_functions(unit)? {
        let function = function?;
        if function.unit.is_from_gcc() || !function.is_optimised()? {
            break;
        }
        for copy in
            function.inlined_copies()?.into_iter().filter(|it| it.number(gimli::DW_AT_call_line) == Some(line.into()))
        {
            let file = copy.number(gimli::DW_AT_call_file).and_then(|file| files.get(file as usize));
            if file == Some(&true) && copy.is_linked()? {
                calls.push(copy);
            }
        }
    }
    Ok(calls)
}

/// Finds where to probe a source line that GCC optimised, given the line-table `rows` that begin its statements. Each
/// row of the leftmost statement is a candidate, and there are several if the code was duplicated. But all the
/// statements of a macro have one column, so a row is skipped if control comes to it from another candidate without
/// leaving the line.
fn marked_starts(scope: &Die, flow: &FlowGraph, rows: &[Row]) -> Result<Vec<LineStart>> {
    let leftmost = rows.iter().map(|row| row.column).min();
    let marks: Vec<_> = rows.iter().filter(|row| Some(row.column) == leftmost).collect();
    let all = scope.info.rows(scope.unit)?;
    let first_line = scope.inherited_number(gimli::DW_AT_decl_line)?.unwrap_or(0);
    let statements_at = |address| {
        let here = all[all.partition_point(|row| row.address < address)..]
            .iter()
            .take_while(move |row| row.address == address);
        here.filter(|row| row.is_statement)
    };
    let mut continuations = BTreeSet::new();
    for mark in &marks {
        // Whether a line-table row shows that control has left the source line to be probed. A row in another file, or
        // above this function's declaration, is assumed to be from a function that the line calls inline, and does not
        // count.
        let is_other_line =
            |row: &Row| row.file == mark.file && row.line != mark.line && u64::from(row.line) >= first_line;
        let rest = || statements_at(mark.address).filter(|row| row.view > mark.view);
        let mut following: Vec<_> = rest().take_while(|row| !is_other_line(row)).collect();
        if !rest().any(is_other_line) {
            let reached = flow.addresses_after(mark.address, |address| statements_at(address).any(is_other_line));
            for address in reached.into_iter().filter(|&address| address != mark.address) {
                following.extend(statements_at(address).take_while(|row| !is_other_line(row)));
            }
        }
        continuations.extend(following.into_iter().map(Row::point));
    }
    let mut starts: Vec<_> = marks.iter().filter(|mark| !continuations.contains(&mark.point())).collect();
    if starts.is_empty() {
        starts.extend(marks.first());
    }
    let loops_from = |row| if marks.len() < rows.len() { rest_of_line(scope, row) } else { Ok(Vec::new()) };
    starts.into_iter().map(|row| Ok(LineStart { point: row.point(), loops_from: loops_from(row)? })).collect()
}

/// The line-table row `first`, and the rows that directly follow it for as long as they are on the same source line.
fn line_from<'a>(scope: &Die<'a>, first: &Row) -> Result<impl Iterator<Item = &'a Row>> {
    let following =
        scope.info.rows_within(scope.unit, &(first.address..FileAddress::MAX))?.iter().skip(first.view as usize);
    Ok(following.take_while(|row| (row.file, row.line) == (first.file, first.line)))
}

/// The address ranges of the code that directly follows the line-table row `first` and is on the same source line. A
/// branch from there back to `first`, as in a one-line `for` loop, must not count as a new execution of the line.
fn rest_of_line(scope: &Die, first: &Row) -> Result<Vec<Range<FileAddress>>> {
    let line = line_from(scope, first)?;
    Ok(line.filter(|row| row.column != first.column && row.address < row.end).map(|row| row.address..row.end).collect())
}
