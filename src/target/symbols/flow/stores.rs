//! Keeps a site ahead of the stores that come after it in the source.
//!
//! GCC's scheduler moves instructions across the marks of statements and inlined calls, so the first store of a body
//! may come before the mark of its call. The site then goes back to that store, and its values are restated in terms
//! of the registers as they are there.

use super::FlowGraph;
use super::region::Region;
use crate::base::address::FileAddress;
use crate::target::arch::{
    AccessFinder, Assignment, AssignmentKind, EffectiveAddress, Instruction, Operand, Operation,
};
use crate::target::symbols::dwarf::{ProgramPoint, SourcePosition};
use crate::target::symbols::{Location, Operator, Site, Term};

impl Region<'_> {
    /// Moves the probe `site` earlier if GCC has scheduled a store ahead of it that comes after it in the source, so
    /// that the probe does not see that store's result too soon. The probe goes to the first such store in its basic
    /// block. `mark` is its present position, and `marks` are all the points at which GCC's line table says that this
    /// inlined call or source line begins.
    pub fn precede_stores(&self, site: &mut Site, mark: ProgramPoint, marks: &[ProgramPoint]) {
        let flow = self.flow;
        let Some(node) = flow.node_at(mark.address) else { return };
        let is_early = |&store: &usize| {
            let statement = if self.holds(store) { marks.to_vec() } else { flow.statement_marks(store) };
            flow.mark_of(store, &statement).is_some_and(|own| own >= mark)
        };
        let mut stores = (flow.block(node).start..node).filter(|&node| flow.operation(node) == Operation::Store);
        let Some(first) = stores.find(is_early) else { return };
        for (_, object) in site.parameters.iter_mut().chain(&mut site.locals) {
            for node in (first..node).rev() {
                object.location = location_before(flow.instruction(node), &object.location);
            }
        }
        site.address = flow.address(first);
        // The probe has moved to an earlier instruction. The loop back edges that it had to ignore lead to its old
        // address, so it no longer sees them.
        site.loops_from.clear();
    }

    /// If the optimiser has moved or merged the stores of this inlined call or source line, memory at its probes may
    /// not be as the source implies. This then gives each of those probes, `sites`, an error message for a property
    /// that reads memory there. The message names `subject`, such as "line 7", and the enclosing `function`.
    pub fn note_moved_stores(&self, sites: &mut [Site], subject: &str, function: &str) {
        let entries: Vec<_> = sites.iter().filter_map(|site| self.flow.node_at(site.address)).collect();
        if self.has_moved_stores(&entries) {
            for site in sites {
                site.stale_memory = Some(format!(
                    "the stores of {subject} were moved or merged in `{function}`, so memory cannot be read there"
                ));
            }
        }
    }

    /// Whether the optimiser has moved a store of this inlined call or source line ahead of its probes, which are at
    /// the instructions `entries`, or out of their loop. It also counts if the stores of several executions were merged
    /// into one.
    fn has_moved_stores(&self, entries: &[usize]) -> bool {
        let flow = self.flow;
        let stores: Vec<_> =
            self.effects.iter().copied().filter(|&it| flow.operation(it) == Operation::Store).collect();
        if stores.is_empty() {
            return false;
        }
        let before_entry = flow.reached(flow.entry, |node| entries.contains(&node));
        // If an inlined call or source line has more probes than copies of one of its stores, as after unrolling, the
        // optimiser has merged stores. With GCC the two are counted within one basic block, since its line table often
        // starts a call on each of several paths that then join. With other compilers they are counted within one loop.
        let is_from_gcc = flow.function.as_ref().is_some_and(|function| function.unit.is_from_gcc());
        let are_together = |one: usize, other: usize| {
            if is_from_gcc { flow.block(one).contains(&other) } else { self.outer_loop(one) == self.outer_loop(other) }
        };
        let is_merged = |store: usize| {
            let duplicates =
                stores.iter().filter(|&&it| flow.origin(it) == flow.origin(store) && are_together(store, it));
            entries.len() > 1
                && duplicates.count() < entries.iter().filter(|&&entry| are_together(store, entry)).count()
        };
        let continued = self.continuation(entries);
        let outer_loops: Vec<_> = entries.iter().map(|&entry| self.outer_loop(entry)).collect();
        stores.iter().any(|&store| {
            before_entry.contains(&store) && !entries.contains(&store)
                || !outer_loops.contains(&self.outer_loop(store)) && !continued.contains(&store)
                || is_merged(store)
        })
    }
}

impl FlowGraph<'_> {
    /// The address that the atomic instruction next to `address` works on, in terms of the registers as they are at
    /// `address`. That instruction is the next effect in the basic block, or else the last one before.
    pub fn atomic_operand(&self, address: FileAddress) -> Option<Term> {
        let start = self.node_at(address)?;
        let operand = |node| {
            let instruction = Some(self.instruction(node)).filter(|it| it.is_atomic())?;
            Some(address_term(instruction.destination_address()?))
        };
        let before = |term: Term, node| term_before(self.instruction(node), &term);
        let next = self.lead_in(address).last()?;
        if let Some(term) = operand(next) {
            return (start..next).rev().try_fold(term, before);
        }
        let last = (self.block(start).start..start).rfind(|&node| self.has_effect(node))?;
        operand(last).filter(|term| (last..start).all(|node| before(term.clone(), node).as_ref() == Some(term)))
    }

    /// The points in this function at which GCC's line table says that the source statement of the instruction `node`
    /// begins (its `is_stmt` rows). There are several if the statement was duplicated.
    fn statement_marks(&self, node: usize) -> Vec<ProgramPoint> {
        let SourcePosition { file, line, column } = self.position(node);
        let rows = &self.rows[self.rows.partition_point(|row| row.address < self.address(0))..];
        let rows = rows.iter().take_while(|row| row.address <= self.address(self.len() - 1));
        let on_line: Vec<_> = rows
            .filter(|row| row.is_statement && (row.file, row.line) == (file, line) && row.column <= column)
            .collect();
        let start = on_line.iter().map(|row| row.column).max();
        on_line.into_iter().filter(|row| Some(row.column) == start).map(|row| row.point()).collect()
    }

    /// Whether the source line of the instruction `node` both begins and ends in its basic block: the line table starts
    /// a statement on that line in the block, and the next statement in the block is on a later line.
    fn ends_in_its_block(&self, node: usize) -> bool {
        let block = self.block(node);
        let SourcePosition { file, line, .. } = self.position(node);
        let rows = &self.rows[self.rows.partition_point(|row| row.address < self.address(block.start))..];
        let rows = rows.iter().take_while(|row| row.address <= self.address(block.end - 1));
        let marks: Vec<_> = rows.filter(|row| row.is_statement).collect();
        marks
            .array_windows()
            .any(|[one, next]| (one.file, one.line) == (file, line) && next.file == file && next.line > line)
    }

    /// Finds where the source statement that makes the instruction `store` begins, within the store's basic block. The
    /// candidates are `marks`, the points at which GCC's line table says that the statement begins. An unrolled loop
    /// has several, and the copies of the store are shared out evenly among them: of four stores and two marks, the
    /// first two stores belong to the first mark.
    fn mark_of(&self, store: usize, marks: &[ProgramPoint]) -> Option<ProgramPoint> {
        let block = self.block(store);
        let node_of = |mark: &ProgramPoint| self.node_at(mark.address);
        let mut inside: Vec<_> = marks.iter().filter(|it| node_of(it).is_some_and(|it| block.contains(&it))).collect();
        inside.sort();
        let nodes: Vec<_> = marks.iter().filter_map(node_of).collect();
        // Whether control can reach this basic block without the store's source statement having begun. If it cannot,
        // the block's first stores may finish an execution of the statement that began in an earlier block.
        let can_bypass_marks = || self.reached(self.entry, |node| nodes.contains(&node)).contains(&block.start);
        if inside.is_empty() || !self.ends_in_its_block(store) && !can_bypass_marks() {
            return None;
        }
        let duplicates: Vec<_> = block.filter(|&other| self.fingerprint(other) == self.fingerprint(store)).collect();
        let rank = duplicates.iter().position(|&duplicate| duplicate == store)?;
        Some(*inside[rank * inside.len() / duplicates.len()])
    }
}

/// Given a variable's `location` just after `instruction`, returns a location that yields the same value just before
/// it. This lets a probe move to an earlier instruction.
fn location_before(instruction: &Instruction, location: &Location) -> Location {
    match location {
        Location::Memory(address) if !stores_to(instruction, address) => {
            term_before(instruction, address).map_or(Location::OptimisedOut, Location::Memory)
        }
        Location::Value(value) => term_before(instruction, value).map_or(Location::OptimisedOut, Location::Value),
        Location::Pieces(pieces) => {
            Location::Pieces(pieces.iter().map(|(size, piece)| (*size, location_before(instruction, piece))).collect())
        }
        Location::Memory(_) | Location::OptimisedOut => Location::OptimisedOut,
    }
}

fn stores_to(instruction: &Instruction, address: &Term) -> bool {
    instruction.destination_address().is_some_and(|destination| address_term(destination) == *address)
}

/// Rewrites `term`, an expression over the registers and memory as they are after `instruction`, as one that has the
/// same value before it: `rax` becomes `rax + 1` for `add rax, 1`. Returns `None` if that cannot be done.
fn term_before(instruction: &Instruction, term: &Term) -> Option<Term> {
    match term {
        Term::Register(register) => {
            let mut finder = AccessFinder::new();
            let is_written =
                finder.registers(instruction).any(|(used, access)| used == *register && access.may_write());
            if is_written { result(instruction) } else { Some(term.clone()) }
        }
        Term::Load(address, _) if stores_to(instruction, address) => None,
        Term::Load(address, size) => Some(Term::Load(Box::new(term_before(instruction, address)?), *size)),
        Term::Binary(operator, left, right) => {
            Some(term_before(instruction, left)?.combine(*operator, term_before(instruction, right)?))
        }
        Term::Constant(_) | Term::Address(_) | Term::ThreadPointer => Some(term.clone()),
    }
}

/// The value that a `mov`, `lea`, `add` or `sub` puts in its destination register, as an expression over the registers
/// and memory as they were before it ran.
fn result(instruction: &Instruction) -> Option<Term> {
    let Assignment { destination, size, kind, source } = instruction.assignment()?;
    let source = match source {
        Operand::Register(register) => Term::Register(register),
        Operand::Constant(value) => Term::Constant(value),
        Operand::Load(address) => Term::Load(Box::new(address_term(address)), size),
        Operand::Address(address) => address_term(address),
        Operand::ThreadPointer => return None,
    };
    let value = match kind {
        AssignmentKind::Copy => source,
        AssignmentKind::Add => Term::Register(destination).combine(Operator::Add, source),
        AssignmentKind::Subtract => Term::Register(destination).combine(Operator::Subtract, source),
    };
    Some(if size == 4 { value.combine(Operator::And, Term::Constant(u32::MAX.into())) } else { value })
}

fn address_term(address: EffectiveAddress) -> Term {
    match address {
        EffectiveAddress::Relative(address) => Term::Address(address),
        EffectiveAddress::Sum { base, index, scale, displacement } => {
            let mut sum = base.map_or(Term::Constant(0), Term::Register);
            if let Some(index) = index {
                let scaled = Term::Register(index).combine(Operator::Multiply, Term::Constant(scale.into()));
                sum = sum.combine(Operator::Add, scaled);
            }
            sum.offset_by(displacement)
        }
    }
}
