//! Handles the *marks* that optimising GCC leaves in the line table, where an inlined copy or a statement is entered.
//!
//! A mark is a row with no code of its own, so it has the address of whatever instruction comes next.

use std::ops::Range;

use anyhow::Result;

use super::region::Region;
use crate::base::address::FileAddress;
use crate::target::symbols::dwarf::{Die, ProgramPoint, Row, SourcePosition};

/// The source positions of the two statements on either side of a line-table row that marks the start of an inlined
/// call. When GCC duplicates such a row, the duplicate lies between the same statements, unless it begins or ends a
/// basic block. That helps to tell which inlined call it belongs to.
#[derive(Clone, Copy)]
struct Neighbours {
    before: Option<SourcePosition>,
    after: Option<SourcePosition>,
}

/// Finds the extra starts that inlined calls get when GCC unrolls a loop or threads a jump. A call's DWARF entry names
/// only one start, but the line table has a row for each, at the source position of the callee's name.
///
/// `copies` are the DWARF entries of all the inlined calls of one function within another, and `known` are the starts
/// that those entries name. Each start, in `known` and in the result, is paired with an index into `copies`.
pub fn duplicated_marks(copies: &[Die], known: &[(usize, ProgramPoint)]) -> Result<Vec<(usize, ProgramPoint)>> {
    let Some(first) = known.first().map(|&(copy, _)| &copies[copy]) else { return Ok(Vec::new()) };
    let function = first.outermost()?;
    let name = first.name_position()?;
    let file = first.declared_in()?;
    let files = first.unit.files()?;
    let is_at_name = |row: &Row| name.is_at(row) && files.get(row.file as usize).map(String::as_str) == file;
    let mut marks: Vec<(ProgramPoint, Neighbours)> = Vec::new();
    for range in function.ranges()? {
        let statements: Vec<_> =
            first.info.rows_within(first.unit, &range)?.iter().filter(|row| row.is_statement).collect();
        let position = |at: usize| statements.get(at).map(|row| row.position());
        for (at, row) in statements.iter().enumerate().filter(|(_, row)| is_at_name(row)) {
            // GCC marks the start of an inlined call with a line-table row at the source position of the callee's name.
            // If a macro defines the callee, all its statements have that position and look like starts, so give up.
            if position(at + 1) == position(at) && !known.iter().any(|(_, point)| *point == statements[at + 1].point())
            {
                return Ok(Vec::new());
            }
            // The first line-table row of a function or of its `.cold` part is always flagged as a statement, so it is
            // no evidence that an inlined call begins there.
            if row.point() != ProgramPoint::first(range.start) {
                let neighbours = Neighbours { before: at.checked_sub(1).and_then(position), after: position(at + 1) };
                marks.push((row.point(), neighbours));
            }
        }
    }
    let mut originals = Vec::new();
    for &(copy, entry) in known {
        let exact = marks.iter().position(|(mark, _)| *mark == entry);
        if let Some(at) = exact.or_else(|| marks.iter().position(|(mark, _)| mark.address == entry.address)) {
            let (_, neighbours) = marks.remove(at);
            originals.push((copy, neighbours, copies[copy].ranges()?));
        }
    }
    // GCC has duplicated the line-table rows at which some inlined calls begin, and does not say which call each
    // duplicate belongs to. Prefer the call whose original row lies between the same two statements, and then the one
    // whose code follows soonest.
    let owner = |(mark, neighbours): (ProgramPoint, Neighbours)| {
        let likeliest = originals.iter().min_by_key(|(_, own, ranges)| {
            let ahead = ranges.iter().filter(|range| mark.address < range.end);
            let distance =
                ahead.map(|range| range.start.offset_from(mark.address).unwrap_or(0)).min().unwrap_or(u64::MAX);
            (own.before != neighbours.before, own.after != neighbours.after, distance)
        });
        likeliest.map(|(copy, ..)| (*copy, mark))
    };
    Ok(marks.into_iter().filter_map(owner).collect())
}

impl Region<'_> {
    /// Whether GCC seems to have merged this inlined call with another of the same function, so that a probe cannot
    /// tell them apart. The sign is that both are said to begin at the address of `mark`, where two paths join, and
    /// only the other has any store, call or branch. `everywhere` is the code of all the inlined calls of that function
    /// in this caller, and `marks` are the instructions at which they begin.
    pub fn shares_mark(&self, mark: ProgramPoint, everywhere: &Region, marks: &[usize]) -> bool {
        let flow = self.flow;
        let Some(node) = flow.node_at(mark.address) else { return false };
        let first_effect = flow.block(node).find(|&it| flow.has_effect(it));
        flow.is_target(node)
            && flow.is_fallen_into(node)
            && marks.iter().filter(|&&other| other == node).count() > 1
            && first_effect.is_some_and(|effect| everywhere.holds(effect) && !self.holds(effect))
            && self.effects.is_empty()
    }

    /// The branches that a probe at `mark` must ignore, because they reach its address without starting this inlined
    /// call or source line. `mark` is where GCC's line table says that the call or line begins. If that is the very end
    /// of a basic block, its address is that of the next block, which other paths may jump to. `everywhere` is the code
    /// of all the inlined calls of the same function, and `marks` are their starts.
    pub fn branches_past(&self, mark: ProgramPoint, everywhere: &Region, marks: &[usize]) -> Vec<Range<FileAddress>> {
        let flow = self.flow;
        let Some(node) = flow.node_at(mark.address).filter(|&node| flow.is_target(node) && flow.is_fallen_into(node))
        else {
            return Vec::new();
        };
        let has_code = |node| flow.block(node).any(|node| self.holds(node));
        let ends_block = has_code(node - 1) && !has_code(node) && flow.instruction(node - 1).is_straight();
        // Detects an inlined call that would be counted twice. GCC's line table says that the call begins, but before
        // any store, call or branch, it jumps to code that it shares with other inlined calls. A probe in that shared
        // code must ignore the jump.
        let is_already_marked = |&branch: &usize| {
            let block = flow.block(branch);
            let latest = marks.iter().filter(|mark| block.contains(mark)).max();
            flow.instruction(branch).is_direct_jump()
                && !self.effects.is_empty()
                && latest.is_some_and(|&latest| !(latest..branch).any(|it| everywhere.holds(it) && flow.has_effect(it)))
        };
        let branches = flow.loops().predecessors[node].iter().copied().filter(|&from| flow.targets(from) == [node]);
        branches.filter(|branch| ends_block || is_already_marked(branch)).map(|branch| flow.range(branch)).collect()
    }
}
