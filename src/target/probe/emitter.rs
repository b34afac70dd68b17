//! A buffer of machine code that knows its address and what each part means to the program.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use iced_x86::code_asm::{CodeAssembler, rax};
use iced_x86::{Code, IcedError, Instruction, OpKind, Register};

use super::listing::decoder;
use super::trampoline::CodeMap;
use super::{JUMP, Position};

pub const BETWEEN: Position = Position::Between { fault: None };
/// How much longer `mov rax, imm64; call rax` is than a direct call.
const FAR_CALL_EXTRA: u64 = 7;

/// A 32-bit offset that ends an instruction and is still to be filled in.
#[derive(Clone, Copy)]
pub struct Blank(usize);

/// The conditions of our own jumps, as the processor numbers them.
#[derive(Clone, Copy)]
pub enum Condition {
    Equal = 4,
    NotEqual = 5,
}

pub struct Emitter {
    base: u64,
    pub code: Vec<u8>,
    /// The positions of single instructions.
    marks: BTreeMap<u64, Position>,
    /// The positions of the other instructions, each from its address up to the next one's.
    stretches: BTreeMap<u64, Position>,
    /// For the start of each call of steps, where it goes on once the thread has a frame.
    pub frame_entries: Vec<(u64, u64)>,
    /// The program's addresses that the code refers to by 32-bit offsets.
    pub references: Vec<u64>,
    /// How much longer the code could be at another address.
    pub slack: u64,
}

impl Emitter {
    pub fn new(base: u64) -> Self {
        Self {
            base,
            code: Vec::new(),
            marks: BTreeMap::new(),
            stretches: BTreeMap::new(),
            frame_entries: Vec::new(),
            references: Vec::new(),
            slack: 0,
        }
    }

    pub fn here(&self) -> u64 {
        self.base + self.code.len() as u64
    }

    /// Says what the next instruction means, unless that has been said.
    pub fn mark(&mut self, position: Position) {
        self.mark_at(self.here(), position);
    }

    pub fn mark_at(&mut self, address: u64, position: Position) {
        self.marks.entry(address).or_insert(position);
    }

    /// Says what the instructions from here on mean, where they have no mark.
    pub fn begin(&mut self, position: Position) {
        self.begin_at(self.here(), position);
    }

    pub fn begin_at(&mut self, address: u64, position: Position) {
        self.stretches.insert(address, position);
    }

    pub fn into_map(self) -> CodeMap {
        let range = self.base..self.here();
        CodeMap { range, marks: self.marks, stretches: self.stretches, frame_entries: self.frame_entries }
    }

    pub fn assemble(&mut self, write: impl FnOnce(&mut CodeAssembler) -> Result<(), IcedError>) -> Result<()> {
        let mut assembler = CodeAssembler::new(64)?;
        write(&mut assembler)?;
        self.code.extend(assembler.assemble(self.here())?);
        Ok(())
    }

    /// Emits an instruction that ends with an offset.
    pub fn with_blank(&mut self, opcode: &[u8]) -> Blank {
        self.code.extend(opcode);
        self.code.extend([0; 4]);
        Blank(self.code.len())
    }

    pub fn jump(&mut self) -> Blank {
        self.with_blank(&[JUMP])
    }

    pub fn jump_if(&mut self, condition: Condition) -> Blank {
        self.with_blank(&[0x0F, 0x80 + condition as u8])
    }

    /// Emits a jump on the same condition as `branch`, which has these bytes.
    pub fn jump_like(&mut self, branch: &Instruction, bytes: &[u8]) -> Blank {
        if branch.is_jcc_short_or_near() {
            // iced numbers the conditions from 1, in the processor's order.
            return self.with_blank(&[0x0F, 0x80 + (branch.condition_code() as u8 - 1)]);
        }
        // `loop` and `jrcxz` have only a short form:  loop 1f; jmp 2f; 1: jmp destination; 2:
        self.code.extend(&bytes[..bytes.len() - 1]);
        self.code.extend([2, 0xEB, 5]);
        self.jump()
    }

    pub fn fill(&mut self, Blank(end): Blank, destination: u64) -> Result<()> {
        let offset = offset(self.base + end as u64, destination)?;
        self.code[end - 4..end].copy_from_slice(&offset);
        Ok(())
    }

    /// Fills in an address of the program's.
    pub fn refer(&mut self, blank: Blank, destination: u64) -> Result<()> {
        self.references.push(destination);
        self.fill(blank, destination)
    }

    /// Calls a function, with rax free to use.
    pub fn call(&mut self, function: u64) -> Result<()> {
        if distance(self.here() + 5, function).is_none() {
            return self.assemble(|a| a.mov(rax, function).and_then(|()| a.call(rax)));
        }
        self.slack += FAR_CALL_EXTRA;
        let blank = self.with_blank(&[0xE8]);
        self.fill(blank, function)
    }

    /// Copies an instruction from `address` byte for byte, except that a RIP-relative operand keeps its meaning.
    pub fn copy(&mut self, bytes: &[u8], address: u64) -> Result<()> {
        let mut decoder = decoder(bytes, address);
        let instruction = decoder.decode();
        let start = self.code.len();
        self.code.extend(bytes);
        if instruction.is_ip_rel_memory_operand() {
            let field = start + decoder.get_constant_offsets(&instruction).displacement_offset();
            let distance = instruction.ip_rel_memory_address().wrapping_sub(instruction.next_ip()) as i32;
            let operand = instruction.next_ip().wrapping_add_signed(distance.into());
            self.references.push(operand);
            let offset = offset(self.here(), operand)?;
            self.code[field..field + 4].copy_from_slice(&offset);
        }
        Ok(())
    }

    /// Emits `jmp operand` for the operand of an indirect call, whose return address has been pushed.
    pub fn jump_to_callee(&mut self, branch: &Instruction) -> Result<()> {
        const PUSHED: i64 = 8;
        let mut instruction = Instruction::default();
        instruction.set_code(Code::Jmp_rm64);
        instruction.set_op0_kind(branch.op0_kind());
        if branch.op0_kind() == OpKind::Register {
            instruction.set_op0_register(branch.op0_register());
        } else {
            let shift = if branch.memory_base().full_register() == Register::RSP { PUSHED } else { 0 };
            instruction.set_segment_prefix(branch.segment_prefix());
            instruction.set_memory_base(branch.memory_base());
            instruction.set_memory_index(branch.memory_index());
            instruction.set_memory_index_scale(branch.memory_index_scale());
            instruction.set_memory_displacement64(branch.memory_displacement64().wrapping_add_signed(shift));
            instruction.set_memory_displ_size(branch.memory_displ_size().max((shift != 0).into()));
        }
        self.mark(Position::Between { fault: Some((branch.ip(), PUSHED)) });
        self.instruction(instruction)
    }

    /// Emits an instruction that may have an operand of the program's.
    pub fn instruction(&mut self, instruction: Instruction) -> Result<()> {
        if instruction.is_ip_rel_memory_operand() {
            self.references.push(instruction.ip_rel_memory_address());
        }
        self.assemble(|a| a.add_instruction(instruction))
    }
}

/// The offset to `destination` of an instruction that ends at `end`.
pub fn offset(end: u64, destination: u64) -> Result<[u8; 4]> {
    let offset = distance(end, destination);
    Ok(offset.with_context(|| format!("{destination:#x} is more than 2 GiB from the code at {end:#x}"))?.to_le_bytes())
}

fn distance(end: u64, destination: u64) -> Option<i32> {
    i32::try_from(destination.wrapping_sub(end) as i64).ok()
}
