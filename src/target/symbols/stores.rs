//! Keeps a site ahead of the stores that come after it in the source.
//!
//! GCC's scheduler moves instructions across the marks of statements and inlined calls, so the first store of a body
//! may come before the mark of its call. The site then goes back to that store, and its values are restated in terms
//! of the registers as they are there.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind};

use super::code::dwarf_number;
use super::dwarf::Point;
use super::flow::Flow;
use super::operation::Operation;
use super::region::Region;
use super::{Operator, Place, Site, Term};

impl Region<'_> {
    /// Moves `site`, which is at `mark`, back to the first store of its block that belongs after the mark. `marks` are
    /// all those of this region.
    pub fn precede_stores(&self, site: &mut Site, mark: Point, marks: &[Point]) {
        let flow = self.flow;
        let Some(step) = flow.step_at(mark.address) else { return };
        let is_early = |&store: &usize| {
            let statement = if self.holds(store) { marks.to_vec() } else { flow.statement_marks(store) };
            flow.mark_of(store, &statement).is_some_and(|own| own >= mark)
        };
        let mut stores = (flow.block(step).start..step).filter(|&step| flow.operation(step) == Operation::Store);
        let Some(first) = stores.find(is_early) else { return };
        for (_, object) in site.parameters.iter_mut().chain(&mut site.locals) {
            for step in (first..step).rev() {
                object.place = place_before(flow.instruction(step), &object.place);
            }
        }
        site.address = flow.address(first);
        // Only a branch to the mark itself could have been one of the region's own loops.
        site.loops_from.clear();
    }

    /// Tells `sites`, which are all those of this region in `function`, if memory is not there as the source has it.
    pub fn note_moved_stores(&self, sites: &mut [Site], subject: &str, function: &str) {
        let entries: Vec<_> = sites.iter().filter_map(|site| self.flow.step_at(site.address)).collect();
        if self.has_moved_stores(&entries) {
            for site in sites {
                site.stale_memory = Some(format!(
                    "the stores of {subject} were moved or merged in `{function}`, so memory cannot be read there"
                ));
            }
        }
    }

    /// Whether some store of the region is not made once in each execution and after its entry: it was moved to before
    /// the entry or out of a loop, or one store stands for those of several executions.
    fn has_moved_stores(&self, entries: &[usize]) -> bool {
        let flow = self.flow;
        let stores: Vec<_> =
            self.effects.iter().copied().filter(|&it| flow.operation(it) == Operation::Store).collect();
        if stores.is_empty() {
            return false;
        }
        let unannounced = flow.reached(flow.entry, |step| entries.contains(&step));
        // GCC's marks are often duplicated along paths that then join, so only those of one block are compared.
        let are_together =
            |one: usize, other: usize| match flow.function.as_ref().is_some_and(|it| it.unit.is_from_gcc()) {
                true => flow.block(one).contains(&other),
                false => self.home(one) == self.home(other),
            };
        let is_merged = |store: usize| {
            let twins = stores.iter().filter(|&&it| flow.origin(it) == flow.origin(store) && are_together(store, it));
            entries.len() > 1 && twins.count() < entries.iter().filter(|&&entry| are_together(store, entry)).count()
        };
        let continued = self.continuation(entries);
        let homes: Vec<_> = entries.iter().map(|&entry| self.home(entry)).collect();
        stores.iter().any(|&store| {
            unannounced.contains(&store) && !entries.contains(&store)
                || !homes.contains(&self.home(store)) && !continued.contains(&store)
                || is_merged(store)
        })
    }
}

impl Flow<'_> {
    /// The marks, in this function, of the statement that a step is part of.
    fn statement_marks(&self, step: usize) -> Vec<Point> {
        let (file, line, column) = self.position(step);
        let rows = &self.rows[self.rows.partition_point(|row| row.address < self.address(0))..];
        let rows = rows.iter().take_while(|row| row.address <= self.address(self.len() - 1));
        let on_line: Vec<_> = rows
            .filter(|row| row.is_statement && (row.file, row.line) == (file, line) && row.column <= column)
            .collect();
        let start = on_line.iter().map(|row| row.column).max();
        on_line.into_iter().filter(|row| Some(row.column) == start).map(|row| row.point()).collect()
    }

    /// Whether the statement of a step begins in the step's block, and a later line straight follows it there.
    fn ends_in_its_block(&self, step: usize) -> bool {
        let (block, (file, line, _)) = (self.block(step), self.position(step));
        let rows = &self.rows[self.rows.partition_point(|row| row.address < self.address(block.start))..];
        let rows = rows.iter().take_while(|row| row.address <= self.address(block.end - 1));
        let lines: Vec<_> = rows.filter(|row| row.is_statement).map(|row| (row.file, row.line)).collect();
        lines.windows(2).any(|pair| pair[0] == (file, line) && pair[1].0 == file && pair[1].1 > line)
    }

    /// The one of `marks` that a store belongs to, if that is in its block. Where a loop was unrolled, the block's
    /// stores are shared out evenly among its marks.
    fn mark_of(&self, store: usize, marks: &[Point]) -> Option<Point> {
        let block = self.block(store);
        let step_of = |mark: &Point| self.step_at(mark.address);
        let mut inside: Vec<_> = marks.iter().filter(|it| step_of(it).is_some_and(|it| block.contains(&it))).collect();
        inside.sort();
        let steps: Vec<_> = marks.iter().filter_map(step_of).collect();
        // If every way into the block passes a mark, its first stores may finish what that mark began.
        let is_between_marks = || self.reached(self.entry, |step| steps.contains(&step)).contains(&block.start);
        if inside.is_empty() || !self.ends_in_its_block(store) && !is_between_marks() {
            return None;
        }
        let twins: Vec<_> = block.filter(|&other| self.signature(other) == self.signature(store)).collect();
        let rank = twins.iter().position(|&twin| twin == store)?;
        Some(*inside[rank * inside.len() / twins.len()])
    }
}

/// The place, before `instruction` runs, of what is in `place` after it.
fn place_before(instruction: &Instruction, place: &Place) -> Place {
    match place {
        Place::Memory(address) if !stores_to(instruction, address) => {
            term_before(instruction, address).map_or(Place::OptimisedOut, Place::Memory)
        }
        Place::Value(value) => term_before(instruction, value).map_or(Place::OptimisedOut, Place::Value),
        Place::Pieces(pieces) => {
            Place::Pieces(pieces.iter().map(|(size, piece)| (*size, place_before(instruction, piece))).collect())
        }
        Place::Memory(_) | Place::OptimisedOut => Place::OptimisedOut,
    }
}

fn stores_to(instruction: &Instruction, address: &Term) -> bool {
    instruction.op0_kind() == OpKind::Memory && operand_address(instruction).as_ref() == Some(address)
}

fn term_before(instruction: &Instruction, term: &Term) -> Option<Term> {
    match term {
        Term::Register(register) => {
            let mut factory = InstructionInfoFactory::new();
            let mut used = factory.info(instruction).used_registers().iter();
            let is_written = used.any(|used| {
                dwarf_number(used.register()) == Some(*register)
                    && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
            });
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

/// What a move or a simple sum puts in a general register.
fn result(instruction: &Instruction) -> Option<Term> {
    let destination = Some(instruction.op0_register()).filter(|it| it.is_gpr32() || it.is_gpr64())?;
    let register = |register: iced_x86::Register| dwarf_number(register).map(Term::Register);
    let source = || match instruction.op1_kind() {
        OpKind::Register => register(instruction.op1_register()),
        OpKind::Memory => Some(Term::Load(Box::new(operand_address(instruction)?), destination.size() as u8)),
        _ => instruction.try_immediate(1).ok().map(Term::Constant),
    };
    let value = match instruction.mnemonic() {
        Mnemonic::Mov => source()?,
        Mnemonic::Lea => operand_address(instruction)?,
        Mnemonic::Add => register(destination)?.combine(Operator::Add, source()?),
        Mnemonic::Sub => register(destination)?.combine(Operator::Subtract, source()?),
        _ => return None,
    };
    Some(if destination.is_gpr32() { value.combine(Operator::And, Term::Constant(u32::MAX.into())) } else { value })
}

fn operand_address(instruction: &Instruction) -> Option<Term> {
    if instruction.has_segment_prefix() {
        return None;
    }
    if instruction.is_ip_rel_memory_operand() {
        return Some(Term::Address(instruction.ip_rel_memory_address()));
    }
    let mut address = match dwarf_number(instruction.memory_base()) {
        Some(base) => Term::Register(base),
        None => Term::Constant(0),
    };
    if let Some(index) = dwarf_number(instruction.memory_index()) {
        let scale = Term::Constant(instruction.memory_index_scale().into());
        address = address.combine(Operator::Add, Term::Register(index).combine(Operator::Multiply, scale));
    }
    Some(address.offset_by(instruction.memory_displacement64() as i64))
}
