//! Finds the sites of a source line, so that each execution of the line passes one.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;

use super::dwarf::{DebugInfo, Die, DieId, Point, Row, Unit};
use super::{Module, Site, SiteKind};

/// One copy of the code around a line: a function or an inlined copy, or else an extent.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Instance {
    Described(DieId),
    Bare(Option<u64>),
}

fn normalised(path: &str) -> PathBuf {
    let mut parts = PathBuf::new();
    for part in Path::new(path).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(parts.pop()),
            part => parts.push(part),
        }
    }
    parts
}

/// The function or inlined copy whose source holds `row`. A statement without code of its own shares its address with
/// what follows, which may belong to a caller or to a callee, so the address alone does not tell.
fn scope_of<'a>(function: Die<'a>, row: &Row, file: &str) -> Result<Die<'a>> {
    let mut best = None;
    for scope in [function.clone()].into_iter().chain(function.inlined_copies()?) {
        let (ranges, address) = (scope.ranges()?, row.address);
        let holds = ranges.iter().any(|range| range.contains(&address));
        if !holds && ranges.iter().all(|range| range.end != address) && scope.entry_address()? != Some(address) {
            continue;
        }
        // Go records no position for inlined functions, and has no statements without code.
        let declared = scope.inherited_number(gimli::DW_AT_decl_line)?.filter(|_| function.unit.is_from_gcc());
        let declared = declared.filter(|&declared| declared <= row.line.into());
        let rank = (if scope.declared_in()? == Some(file) { declared } else { None }, holds);
        if best.as_ref().is_none_or(|(best, _)| rank >= *best) {
            best = Some((rank, scope));
        }
    }
    Ok(best.map_or(function, |(_, scope)| scope))
}

impl Module {
    pub(super) fn find_line(&self, file: &str, line: u32) -> Result<Vec<Site>> {
        let suffix = normalised(file);
        let is_wanted = |path: &str| !suffix.as_os_str().is_empty() && normalised(path).ends_with(&suffix);
        let Some(info) = self.debug_info()? else { return Ok(self.stripped_go_line(is_wanted, line)) };
        let mut sites = Vec::new();
        for (index, unit) in info.units().filter(|(_, unit)| unit.has_code()) {
            let files = unit.files()?;
            let wanted: Vec<_> = files.iter().map(|path| is_wanted(path)).collect();
            if !wanted.contains(&true) {
                continue;
            }
            let mut instances = BTreeMap::<_, Vec<_>>::new();
            let rows = info.rows(unit)?.iter().filter(|row| row.is_statement && row.line == line);
            for row in rows.filter(|row| wanted.get(row.file as usize) == Some(&true)) {
                let instance = match info.function_at(row.address)? {
                    // Several units can describe one copy of an inline function.
                    Some(function) if function.id.unit as usize != index => continue,
                    Some(function) => Instance::Described(scope_of(function, row, &files[row.file as usize])?.id),
                    None => Instance::Bare(self.extent(row.address).map(|extent| extent.range.start)),
                };
                instances.entry(instance).or_default().push(*row);
            }
            for (instance, rows) in instances {
                match instance {
                    Instance::Described(scope) => sites.extend(self.line_sites(&info.die(scope)?, &rows)?),
                    Instance::Bare(_) => sites.push(self.bare_line_site(rows[0].address)),
                }
            }
        }
        sites.sort_by_key(|site| site.address);
        Ok(sites)
    }

    fn bare_line_site(&self, address: u64) -> Site {
        Site { returned: None, ..self.bare_site(address, SiteKind::Line) }
    }

    /// `rows` are the statements of one line in one scope, by address.
    fn line_sites(&self, scope: &Die, rows: &[Row]) -> Result<Vec<Site>> {
        let optimised = scope.is_optimised()?;
        let entry = scope.entry_address()?.filter(|_| scope.tag() == gimli::DW_TAG_subprogram);
        // Optimising GCC marks the start of every copy of every statement, and nothing else. In other line tables the
        // later rows of a line are its later parts.
        let is_marked = optimised && scope.unit.is_from_gcc();
        let leftmost = rows.iter().map(|row| row.column).min();
        let starts: Vec<_> = match rows.first() {
            Some(first) if !is_marked || first.column == 0 || Some(first.address) == entry && first.view == 0 => {
                vec![first]
            }
            _ => rows.iter().filter(|row| Some(row.column) == leftmost).collect(),
        };
        let mut sites: Vec<Site> = Vec::new();
        for row in starts {
            // The statements of a macro all have its position.
            if sites.last().is_some_and(|last| is_marked && is_one_stretch(scope.info, scope.unit, last.address, row)) {
                continue;
            }
            let mut point = if is_marked {
                Point { address: row.address, view: row.view.into() }
            } else {
                Point::last(row.address)
            };
            if Some(row.address) == entry && row.view == 0 {
                match self.prologue_end(scope, row.address)? {
                    Some(end) => point = Point::last(end),
                    None => {
                        sites.push(Site {
                            kind: SiteKind::Line,
                            returned: None,
                            ..self.entry_site(row.address, None)?
                        });
                        continue;
                    }
                }
            }
            let mut site = self.bare_line_site(point.address);
            if scope.is_fully_described()? {
                self.describe_scope(&mut site, scope, point)?;
                site.locals = self.locals(scope, point, row.line)?;
                site.returned = None;
            }
            if !optimised || is_marked && rows.iter().any(|other| other.column != row.column) {
                site.loops_from = rest_of_line(scope, row)?;
            }
            sites.push(site);
        }
        Ok(sites)
    }

    fn stripped_go_line(&self, is_wanted: impl Fn(&str) -> bool, line: u32) -> Vec<Site> {
        let mut starts = BTreeMap::new();
        for function in self.go().iter().flat_map(|table| table.functions()) {
            for (range, _) in function.lines().filter(|(_, found)| *found == i64::from(line)) {
                if function.file(range.start).is_some_and(|file| is_wanted(&file)) {
                    let loops_from = Vec::from_iter((range.start == function.entry).then(|| function.range()));
                    let instance = (function.entry, function.inline_index(range.start));
                    starts.entry(instance).or_insert_with(|| Site { loops_from, ..self.bare_line_site(range.start) });
                }
            }
        }
        starts.into_values().collect()
    }
}

/// Whether no other statement starts between the site at `start` and `row`.
fn is_one_stretch(info: &DebugInfo, unit: &Unit, start: u64, row: &Row) -> bool {
    let between = info.rows_within(unit, &(start..row.address.saturating_add(1))).unwrap_or_default();
    let before = between.iter().take_while(|other| (other.address, other.view) < (row.address, row.view));
    let is_same = |other: &&Row| (other.file, other.line) == (row.file, row.line);
    before.filter(|other| other.is_statement).skip_while(|other| !is_same(other)).all(|other| is_same(&other))
}

/// The code of the line's other statements that follows `first` without a break: a branch from there back to the start
/// is a loop within the line.
fn rest_of_line(scope: &Die, first: &Row) -> Result<Vec<Range<u64>>> {
    let following = scope.info.rows_within(scope.unit, &(first.address..u64::MAX))?.iter().skip(first.view as usize);
    let line = following.take_while(|row| (row.file, row.line) == (first.file, first.line));
    Ok(line.filter(|row| row.column != first.column && row.address < row.end).map(|row| row.address..row.end).collect())
}
