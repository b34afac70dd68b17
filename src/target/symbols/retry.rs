//! Finds the jumps by which a function's helpers start it again.
//!
//! A function may hand a rare case to a helper, which removes the obstacle and jumps back to the entry, as glibc's `free`
//! does on a thread's first call. To the caller that is one call. Mutual recursion also compiles to such jumps, so a jump
//! counts as a *retry* only if all of this holds:
//!
//! - The helpers can be reached from nowhere else, so the jump is always made within a call of the function.
//! - The function has neither stored nor called anything before it jumps to them.
//! - The function has arguments, and gets the same ones again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind};

use super::code::{Use, dwarf_number};
use super::term::{RAX, RSP, XMM0};
use super::{Convention, Module, Register};

/// How many functions are searched for a way back to the entry.
const MOST_FUNCTIONS: usize = 32;
const REGISTERS: usize = XMM0 as usize + 16;
/// rbx, rbp and r12 to r15.
const CALLEE_SAVED: [Register; 6] = [3, 6, 12, 13, 14, 15];

/// What a register or a stack slot holds, on all the paths to an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Content {
    /// What a call has left. Code reads that only if it knows that the callee keeps the register.
    Unspecified,
    /// What this register held at the entry.
    Original(Register),
    Other,
}

impl Content {
    fn meet(self, other: Content) -> Content {
        match (self, other) {
            (Content::Unspecified, content) | (content, Content::Unspecified) => content,
            _ if self == other => self,
            _ => Content::Other,
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
struct State {
    registers: [Content; REGISTERS],
    /// By their offset from the stack pointer at the entry.
    slots: BTreeMap<i64, Content>,
    stack_pointer: i64,
    /// The function itself has stored or called something, or an argument on the stack has changed.
    has_effects: bool,
}

impl State {
    fn at_entry() -> State {
        let registers = std::array::from_fn(|register| Content::Original(register as Register));
        State { registers, slots: BTreeMap::new(), stack_pointer: 0, has_effects: false }
    }

    fn meet(&self, other: &State) -> State {
        let mut met = self.clone();
        for (own, theirs) in met.registers.iter_mut().zip(other.registers) {
            *own = own.meet(theirs);
        }
        met.slots.retain(|offset, content| other.slots.get(offset) == Some(content));
        met.has_effects |= other.has_effects;
        met
    }

    /// The stack slot that an instruction's memory operand names, if it names one.
    fn slot(&self, instruction: &Instruction) -> Option<i64> {
        let is_slot = dwarf_number(instruction.memory_base()) == Some(RSP)
            && instruction.memory_index() == iced_x86::Register::None;
        is_slot.then(|| self.stack_pointer.wrapping_add(instruction.memory_displacement64() as i64))
    }

    /// What an instruction copies to its destination.
    fn copied_by(&self, instruction: &Instruction) -> Content {
        let register = |operand| self.registers.get(usize::from(dwarf_number(instruction.op_register(operand))?));
        let content = match instruction.mnemonic() {
            Mnemonic::Push => register(0),
            Mnemonic::Pop => self.slots.get(&self.stack_pointer),
            Mnemonic::Mov | Mnemonic::Movss | Mnemonic::Movsd | Mnemonic::Movaps | Mnemonic::Movapd => {
                match instruction.op1_kind() {
                    OpKind::Memory => self.slot(instruction).and_then(|slot| self.slots.get(&slot)),
                    _ => register(1),
                }
            }
            _ => None,
        };
        content.copied().unwrap_or(Content::Other)
    }

    fn call(&mut self, is_own: bool) {
        self.has_effects |= is_own;
        for (register, content) in (0..).zip(&mut self.registers) {
            if register == RAX || register == XMM0 {
                *content = Content::Other;
            } else if !CALLEE_SAVED.contains(&register) {
                *content = Content::Unspecified;
            }
        }
    }

    /// `is_own` says that the instruction is the function's, and not a helper's.
    fn execute(&mut self, instruction: &Instruction, is_own: bool, factory: &mut InstructionInfoFactory) {
        if matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall) {
            return self.call(is_own);
        }
        let (content, info) = (self.copied_by(instruction), factory.info(instruction));
        let writes = |access| !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess);
        if info.used_memory().iter().any(|used| writes(used.access())) {
            let is_push = instruction.mnemonic() == Mnemonic::Push;
            let slot = if is_push { Some(self.stack_pointer.wrapping_sub(8)) } else { self.slot(instruction) };
            match slot {
                Some(slot) if slot < 0 => _ = self.slots.insert(slot, content),
                Some(_) => self.has_effects = true,
                None => self.has_effects |= is_own,
            }
        }
        for used in info.used_registers().iter().filter(|used| writes(used.access())) {
            if let Some(held) = dwarf_number(used.register()).and_then(|it| self.registers.get_mut(usize::from(it))) {
                *held = content;
            }
        }
        let amount =
            instruction.try_immediate(1).ok().filter(|_| dwarf_number(instruction.op0_register()) == Some(RSP));
        self.stack_pointer = self.stack_pointer.wrapping_add(match (instruction.mnemonic(), amount) {
            (Mnemonic::Add, Some(amount)) => amount as i64,
            (Mnemonic::Sub, Some(amount)) => (amount as i64).wrapping_neg(),
            _ => instruction.stack_pointer_increment().into(),
        });
    }

    fn repeats(&self, arguments: &[Register]) -> bool {
        let is_kept = |&argument: &Register| {
            [Content::Original(argument), Content::Unspecified].contains(&self.registers[usize::from(argument)])
        };
        !self.has_effects && !arguments.is_empty() && arguments.iter().all(is_kept)
    }
}

/// A function, and its direct jumps to others.
struct Member {
    range: Range<u64>,
    jumps: Vec<Instruction>,
}

fn is_direct_jump(instruction: &Instruction) -> bool {
    matches!(instruction.flow_control(), FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch)
}

impl Module {
    /// The instructions in other functions that are retries of the function at `entry`.
    pub(super) fn retries(&self, entry: u64) -> Vec<Range<u64>> {
        let cycle = self.cycle_through(entry);
        let jumps = || cycle.values().flat_map(|member| &member.jumps);
        if jumps().all(|jump| jump.near_branch_target() != entry) {
            return Vec::new();
        }
        let is_argument = |&register: &Register| {
            Convention::SystemV.passes_arguments_in(register) && self.use_of(register, entry) == Use::Read
        };
        let arguments: Vec<_> = (0..REGISTERS as Register).filter(is_argument).collect();
        let states = self.trace_arguments(entry, &cycle);
        let is_retry = |jump: &&Instruction| {
            jump.near_branch_target() == entry && states.get(&jump.ip()).is_some_and(|state| state.repeats(&arguments))
        };
        let retries: Vec<_> = jumps().filter(is_retry).map(|jump| jump.ip()..jump.next_ip()).collect();
        let known: BTreeSet<_> = jumps().map(Instruction::ip).collect();
        let is_private = |helper: &Member| !self.has_other_references(&helper.range, &known);
        if retries.is_empty() || cycle.values().filter(|member| member.range.start != entry).all(is_private) {
            retries
        } else {
            Vec::new()
        }
    }

    /// The functions on the chains of direct jumps from `entry` back to it, by their addresses.
    fn cycle_through(&self, entry: u64) -> BTreeMap<u64, Member> {
        let (mut reached, mut pending) = (BTreeMap::new(), vec![entry]);
        while let Some(address) = pending.pop().filter(|_| reached.len() < MOST_FUNCTIONS) {
            let Some(range) = self.extent(address).map(|extent| extent.range) else { continue };
            reached.entry(range.start).or_insert_with(|| {
                let leaves = |it: &Instruction| is_direct_jump(it) && !range.contains(&it.near_branch_target());
                let jumps: Vec<_> = self.instructions(range.clone()).filter(leaves).collect();
                pending.extend(jumps.iter().map(Instruction::near_branch_target));
                Member { range, jumps }
            });
        }
        let mut cycle = BTreeMap::from_iter(reached.remove_entry(&entry));
        loop {
            let leads_back = |jump: &Instruction| member_at(&cycle, jump.near_branch_target()).is_some();
            let found: Vec<_> = reached.extract_if(.., |_, member| member.jumps.iter().any(leads_back)).collect();
            if found.is_empty() {
                return cycle;
            }
            cycle.extend(found);
        }
    }

    /// The state before each instruction of the cycle that can be reached without passing the entry again.
    fn trace_arguments(&self, entry: u64, cycle: &BTreeMap<u64, Member>) -> BTreeMap<u64, State> {
        let (mut states, mut pending) = (BTreeMap::from([(entry, State::at_entry())]), vec![entry]);
        let mut factory = InstructionInfoFactory::new();
        while let Some(address) = pending.pop() {
            let Some((member, instruction)) = member_at(cycle, address).zip(self.instruction_at(address)) else {
                continue;
            };
            let mut state = states[&address].clone();
            state.execute(&instruction, member.range.start == entry, &mut factory);
            let goes_on = matches!(
                instruction.flow_control(),
                FlowControl::Next | FlowControl::ConditionalBranch | FlowControl::Call | FlowControl::IndirectCall
            );
            let next = Some(instruction.next_ip()).filter(|next| goes_on && member.range.contains(next));
            let target = is_direct_jump(&instruction).then(|| instruction.near_branch_target());
            for successor in next.into_iter().chain(target).filter(|&successor| successor != entry) {
                let met = states.get(&successor).map_or_else(|| state.clone(), |known| known.meet(&state));
                if states.insert(successor, met.clone()) != Some(met) {
                    pending.push(successor);
                }
            }
        }
        states
    }

    /// Whether anything may lead to a function, other than its own branches and the `known` ones.
    fn has_other_references(&self, function: &Range<u64>, known: &BTreeSet<u64>) -> bool {
        let (target, is_fixed) = (function.start, self.span().start != 0);
        let contents = |range: &Range<u64>| {
            let bytes = self.bytes(range.start).unwrap_or_default();
            bytes.get(..(range.end - range.start) as usize).unwrap_or(bytes)
        };
        let refers = |instruction: Instruction| {
            let is_branch = instruction.near_branch_target() == target;
            let is_known = known.contains(&instruction.ip()) || function.contains(&instruction.ip());
            let is_immediate =
                is_fixed && (0..2).any(|operand| instruction.try_immediate(operand).ok() == Some(target));
            let is_operand = instruction.is_ip_rel_memory_operand() && instruction.ip_rel_memory_address() == target;
            is_branch && !is_known || is_operand || is_immediate
        };
        // Decoding all the code would be slow, so only those functions are decoded in which some bytes could be the
        // offset or the address.
        let in_code = |section: &Range<u64>| {
            (section.start..).zip(contents(section).array_windows::<4>()).any(|(address, &bytes)| {
                let distance = target.wrapping_sub(address) as i64;
                let is_candidate = i64::from(i32::from_le_bytes(bytes)) + 4 == distance
                    || i64::from(bytes[0].cast_signed()) + 1 == distance
                    || is_fixed && u64::from(u32::from_le_bytes(bytes)) == target;
                is_candidate && self.extent(address).is_some_and(|extent| self.instructions(extent.range).any(refers))
            })
        };
        // This finds pointers, relocations and the dynamic symbol table alike.
        let in_data = |range: &Range<u64>| memchr::memmem::find(contents(range), &target.to_le_bytes()).is_some();
        self.elf.segments.iter().any(|segment| in_data(&segment.addresses)) || self.elf.code().iter().any(in_code)
    }
}

fn member_at(cycle: &BTreeMap<u64, Member>, address: u64) -> Option<&Member> {
    cycle.range(..=address).next_back().map(|(_, member)| member).filter(|member| member.range.contains(&address))
}
