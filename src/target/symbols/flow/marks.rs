//! Handles the *marks* that optimising GCC leaves in the line table, where an inlined copy or a statement is entered.
//!
//! A mark is a row with no code of its own, so it has the address of whatever instruction comes next.

use std::ops::Range;

use anyhow::Result;

use super::region::Region;
use crate::base::address::FileAddress;
use crate::target::symbols::dwarf::{Die, ProgramPoint, Row, SourcePosition};

/// The positions of the statements before and after a mark in the line table. Its duplicates have the same neighbours,
/// unless they begin or end a basic block.
#[derive(Clone, Copy)]
struct Neighbours {
    before: Option<SourcePosition>,
    after: Option<SourcePosition>,
}

/// Finds the entry marks of inlined `copies` that DWARF's entries do not name. `copies` are all those of one function
/// within another, and `known` are the marks that their entries do name. Each mark comes with the index of its copy.
///
/// When GCC unrolls a loop or threads a jump it duplicates a copy's mark, and the copy's entry can name only one. The
/// line table has them all: each is a statement at the position of the function's name.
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
            // In a function that a macro defines, every statement is at the function's name, so marks cannot be
            // recognised.
            if position(at + 1) == position(at) && !known.iter().any(|(_, point)| *point == statements[at + 1].point())
            {
                return Ok(Vec::new());
            }
            // The first row of a function or of its cold part counts as a statement, whatever it is.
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
    // Each remaining mark goes to the copy whose known mark has the same neighbours, and then whose code follows
    // soonest.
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
    /// Whether the inlined call at `mark` may have lost its code to another call whose mark is at the same address.
    /// When GCC lets two paths share one copy, the mark that ends one path falls on the mark that begins the copy.
    /// `everywhere` and `marks` are the code and the marks of all the function's copies.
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

    /// The branches that lead to the address of `mark` without starting an execution there. A mark at the end of a
    /// basic block has the address of the next block, which other paths may lead to as well. `everywhere` and `marks`
    /// are the code and the marks of all the copies of the region.
    pub fn branches_past(&self, mark: ProgramPoint, everywhere: &Region, marks: &[usize]) -> Vec<Range<FileAddress>> {
        let flow = self.flow;
        let Some(node) = flow.node_at(mark.address).filter(|&node| flow.is_target(node) && flow.is_fallen_into(node))
        else {
            return Vec::new();
        };
        let has_code = |node| flow.block(node).any(|node| self.holds(node));
        let ends_block = has_code(node - 1) && !has_code(node) && flow.instruction(node - 1).is_straight();
        // A jump that follows a mark before that call has had any effect leads to code that the calls share. The call
        // has been counted at its own mark.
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
