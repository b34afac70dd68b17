//! A buffer of machine code that knows its address, and records the [`TrampolinePosition`] of each instruction.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use iced_x86::code_asm::{CodeAssembler, rax};
use iced_x86::{Code, IcedError, Instruction, OpKind, Register};

use crate::base::address::Address;
use crate::target::probe::JUMP;
use crate::target::probe::decode::{InstructionAddresses, decoder};
use crate::target::probe::stopped::{CodeMap, TrampolinePosition};

/// How much longer `mov rax, imm64; call rax` is than a direct call.
const FAR_CALL_EXTRA: u64 = 7;

/// A forward reference in generated code: an instruction whose last four bytes, a relative offset, have yet to be
/// filled in. The number is the position in the code buffer at which that instruction ends.
#[derive(Clone, Copy)]
pub struct Fixup(usize);

/// The x86 condition codes, the `cc` of `Jcc`, that the generated code uses for its own conditional jumps.
#[derive(Clone, Copy)]
pub enum JumpCondition {
    Equal = 4,
    NotEqual = 5,
}

pub struct Emitter {
    pub code: Vec<u8>,
    /// The address range of the generated code, and for each instruction in it, how the tracer can recover the
    /// program's own registers if a thread stops there.
    map: CodeMap,
    /// The addresses in the monitored program that the generated code refers to by 32-bit relative offsets. The code
    /// must be placed within 2 GiB of them.
    pub references: Vec<Address>,
    /// The number of bytes by which the code could grow if it were generated for another address, where a direct call
    /// might be out of range and need a longer form.
    pub slack: u64,
}

impl Emitter {
    /// Creates an empty buffer for machine code that will run at the address `base`.
    pub fn new(base: Address) -> Self {
        let map = CodeMap {
            range: base..base,
            marks: BTreeMap::new(),
            spans: BTreeMap::new(),
            frame_entries: BTreeMap::new(),
        };
        Self { code: Vec::new(), map, references: Vec::new(), slack: 0 }
    }

    pub fn base(&self) -> Address {
        self.map.range.start
    }

    /// The address of the next instruction.
    pub fn here(&self) -> Address {
        self.base() + self.code.len() as u64
    }

    /// Records `position` for the next instruction to be emitted, and for that one only. It tells the tracer how to
    /// recover the program's registers if a thread stops there. An earlier record for the same instruction is kept.
    pub fn mark(&mut self, position: TrampolinePosition) {
        self.mark_at(self.here(), position);
    }

    pub fn mark_at(&mut self, address: Address, position: TrampolinePosition) {
        self.map.marks.entry(address).or_insert(position);
    }

    /// Records `position` for all the instructions that are emitted from now until the next call of `begin`. It tells
    /// the tracer how to recover the program's registers if a thread stops at one of them. A record that `mark` makes
    /// for a single instruction takes precedence.
    pub fn begin(&mut self, position: TrampolinePosition) {
        self.begin_at(self.here(), position);
    }

    pub fn begin_at(&mut self, address: Address, position: TrampolinePosition) {
        self.map.spans.insert(address, position);
    }

    /// Records that the trampoline's code from `start` up to here only finds a register save area and puts rax, r15,
    /// rsp and the flags in it. For a thread that is stopped at `start`, the tracer can then do that work itself, and
    /// resume the thread here.
    pub fn mark_frame_entry(&mut self, start: Address) {
        self.map.frame_entries.insert(start, self.here());
    }

    pub fn into_map(self) -> CodeMap {
        CodeMap { range: self.base()..self.here(), ..self.map }
    }

    /// Appends the instructions that `write` gives to the assembler.
    pub fn assemble(&mut self, write: impl FnOnce(&mut CodeAssembler) -> Result<(), IcedError>) -> Result<()> {
        let mut assembler = CodeAssembler::new(64)?;
        write(&mut assembler)?;
        self.code.extend(assembler.assemble(self.here().get())?);
        Ok(())
    }

    /// Emits `opcode`, followed by a 32-bit offset that is to be filled in later.
    pub fn with_fixup(&mut self, opcode: &[u8]) -> Fixup {
        self.code.extend(opcode);
        self.code.extend([0; 4]);
        Fixup(self.code.len())
    }

    pub fn jump(&mut self) -> Fixup {
        self.with_fixup(&[JUMP])
    }

    pub fn jump_if(&mut self, condition: JumpCondition) -> Fixup {
        self.with_fixup(&[0x0F, 0x80 + condition as u8])
    }

    /// Emits a jump on the same condition as the program's `branch`, whose original encoding is `bytes`.
    pub fn jump_like(&mut self, branch: &Instruction, bytes: &[u8]) -> Fixup {
        if branch.is_jcc_short_or_near() {
            // iced numbers the conditions from 1, in the processor's order.
            return self.with_fixup(&[0x0F, 0x80 + (branch.condition_code() as u8 - 1)]);
        }
        // `loop` and `jrcxz` have only a short form:  loop 1f; jmp 2f; 1: jmp destination; 2:
        self.code.extend(&bytes[..bytes.len() - 1]);
        self.code.extend([2, 0xEB, 5]);
        self.jump()
    }

    /// Fills in the 32-bit offset that an earlier instruction left open, so that it leads to `destination`.
    pub fn fill(&mut self, Fixup(end): Fixup, destination: Address) -> Result<()> {
        let offset = offset(self.base() + end as u64, destination)?;
        self.code[end - 4..end].copy_from_slice(&offset);
        Ok(())
    }

    /// Fills in an open 32-bit offset so that it leads to `destination` in the program's own code. It also records that
    /// address, because the generated code must be placed within 2 GiB of it.
    pub fn refer(&mut self, fixup: Fixup, destination: Address) -> Result<()> {
        self.references.push(destination);
        self.fill(fixup, destination)
    }

    /// Emits a call of the address `function`. If that is too far for a direct call, the code changes rax.
    pub fn call(&mut self, function: Address) -> Result<()> {
        if distance(self.here() + 5, function).is_none() {
            return self.assemble(|a| a.mov(rax, function.get()).and_then(|()| a.call(rax)));
        }
        self.slack += FAR_CALL_EXTRA;
        let fixup = self.with_fixup(&[0xE8]);
        self.fill(fixup, function)
    }

    /// Emits a relocated copy of the instruction `bytes`, whose original is at `address`. If it has a RIP-relative
    /// operand, the displacement is adjusted so that it still refers to the same memory.
    pub fn copy(&mut self, bytes: &[u8], address: Address) -> Result<()> {
        let mut decoder = decoder(bytes, address);
        let instruction = decoder.decode();
        let start = self.code.len();
        self.code.extend(bytes);
        if instruction.is_ip_rel_memory_operand() {
            let field = start + decoder.get_constant_offsets(&instruction).displacement_offset();
            let distance = instruction.ip_rel_memory_address().wrapping_sub(instruction.next_ip()) as i32;
            let operand = instruction.end().offset_by(distance.into());
            self.references.push(operand);
            let offset = offset(self.here(), operand)?;
            self.code[field..field + 4].copy_from_slice(&offset);
        }
        Ok(())
    }

    /// Emits a jump to where the indirect call `branch` leads. The call's return address must have been pushed already,
    /// so an operand that is relative to rsp is adjusted for that.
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
        self.mark(TrampolinePosition::Between { fault: Some((branch.start(), PUSHED)) });
        self.instruction(instruction)
    }

    /// Emits `instruction`. If it has a RIP-relative operand, that address is recorded, because the generated code must
    /// be placed within 2 GiB of it.
    pub fn instruction(&mut self, instruction: Instruction) -> Result<()> {
        if instruction.is_ip_rel_memory_operand() {
            self.references.push(Address::new(instruction.ip_rel_memory_address()));
        }
        self.assemble(|a| a.add_instruction(instruction))
    }
}

/// The 32-bit offset with which an instruction that ends at `end` refers to `destination`.
pub fn offset(end: Address, destination: Address) -> Result<[u8; 4]> {
    let offset = distance(end, destination);
    Ok(offset.with_context(|| format!("{destination:#x} is more than 2 GiB from the code at {end:#x}"))?.to_le_bytes())
}

fn distance(end: Address, destination: Address) -> Option<i32> {
    i32::try_from((destination - end) as i64).ok()
}
