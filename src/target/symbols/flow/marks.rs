//! Handles the *marks* that optimising GCC leaves in the line table, where an inlined copy or a statement is entered.
//!
//! A mark is a row with no code of its own, so it has the address of whatever instruction comes next.

use std::ops::Range;

use anyhow::Result;

use super::region::Region;
use crate::base::address::FileAddress;
use crate::target::symbols::dwarf::{Die, ProgramPoint, Row, SourcePosition};

/// The source positions of the statements just before and after a mark, the line-table row with which GCC shows where
/// an inlined call begins. A duplicate of the mark has the same neighbours, unless it begins or ends a basic block, so
/// they help to tell which call it belongs to.
#[derive(Clone, Copy)]
struct Neighbours {
    before: Option<SourcePosition>,
    after: Option<SourcePosition>,
}

/// Finds the duplicates of GCC's entry marks, the line-table rows that show where an inlined call begins. `copies` are
/// all the inlined copies of one function within another, and `known` are the marks that their DWARF entries name. Each
/// mark, known or found, comes with the index of its copy.
///
/// When GCC unrolls a loop or threads a jump it duplicates a mark, and the copy's DWARF entry can name only one. The
/// line table has them all: each is a statement at the source position of the function's name.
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
            // The row that marks the start of an inlined call is recognised by having the source position of the
            // function's name. In a function that a macro defines, every statement has that position, so give up.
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
    // Assign each duplicated entry mark (a line-table row at which an inlined call begins) to an inlined copy. Prefer
    // the copy whose original mark lies between the same two statements, and then the one whose code follows soonest.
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
    /// Whether the inlined call that GCC's line table says begins at `mark` may have lost its code to another call that
    /// begins at the same address. When GCC lets two paths share one copy of the code, the mark that ends one path
    /// falls on the mark that begins the shared copy. `everywhere` and `marks` are the code and the marked instructions
    /// of all the function's inlined copies.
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

    /// The branches that lead to the address of `mark`, where GCC's line table says that this inlined call or line
    /// begins, but that do not start it, so a probe must ignore them. A mark at the end of a basic block has the
    /// address of the next block, which other paths may lead to as well. `everywhere` and `marks` are the code and the
    /// marked instructions of all its copies.
    pub fn branches_past(&self, mark: ProgramPoint, everywhere: &Region, marks: &[usize]) -> Vec<Range<FileAddress>> {
        let flow = self.flow;
        let Some(node) = flow.node_at(mark.address).filter(|&node| flow.is_target(node) && flow.is_fallen_into(node))
        else {
            return Vec::new();
        };
        let has_code = |node| flow.block(node).any(|node| self.holds(node));
        let ends_block = has_code(node - 1) && !has_code(node) && flow.instruction(node - 1).is_straight();
        // Suppose that GCC marks the start of an inlined call, and a jump follows before that call has stored, called
        // or branched. The jump then leads to code that several calls share, and the call must not be counted again
        // there.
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
