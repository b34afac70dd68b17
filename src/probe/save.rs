//! The code that saves the program's state in a frame, calls steps and restores the state.
//!
//! `pushf` is out: it would save the trap flag of a thread that is being single-stepped. Steps leave the direction flag
//! alone, so `lahf` and `seto` cover all that changes. Legacy SSE moves keep the upper halves of YMM and ZMM registers.

use anyhow::Result;
use iced_x86::code_asm::*;
use iced_x86::{Code, Instruction};

use super::emitter::Emitter;
use super::frame::{self, Step};
use crate::abi::RED_ZONE;

/// The general registers in DWARF's order.
pub const GENERAL: [AsmRegister64; 16] = [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15];
const VECTORS: [AsmRegisterXmm; 16] =
    [xmm0, xmm1, xmm2, xmm3, xmm4, xmm5, xmm6, xmm7, xmm8, xmm9, xmm10, xmm11, xmm12, xmm13, xmm14, xmm15];
pub const STACK_POINTER: u8 = 7;
/// rax and r15, which the trampoline itself changes.
const SCRATCH: u16 = 1 | 1 << 15;

const DEFAULT_MXCSR: i32 = 0x1F80;
const MXCSR_STATUS: i32 = 0x3F;
const SPARE: i32 = frame::MXCSR + 4;
const HWCAP2_FSGSBASE: u64 = 2;

/// Where the probed instruction is about to go.
#[derive(Clone, Copy)]
pub enum Destination<'a> {
    Known(u64),
    OperandOf(&'a Instruction),
}

/// Emits one save and restore around calls of all the steps. With no steps it emits nothing.
pub fn call_steps(out: &mut Emitter, steps: &[Step], destination: Destination) -> Result<()> {
    if steps.is_empty() {
        return Ok(());
    }
    let needs = Needs::of(steps);
    out.assemble(|a| needs.save_general(a))?;
    if steps.iter().any(|step| step.reads_destination) {
        // This comes while only rsp has changed, so that a fault can be handed to the program.
        match destination {
            Destination::Known(address) => out.assemble(|a| a.mov(rax, address))?,
            Destination::OperandOf(jump) => out.use_operand(Code::Mov_r64_rm64, jump, needs.depth)?,
        }
        out.assemble(|a| a.mov(rsp + frame::OPERANDS[0], rax))?;
    }
    out.assemble(|a| needs.save_rest(a))?;
    for step in steps {
        out.call(step.address)?;
    }
    out.assemble(|a| needs.restore(a))
}

struct Needs {
    reads: u16,
    changes: u16,
    vectors: u16,
    thread_pointer: bool,
    /// How far the frame is below the program's rsp.
    depth: i32,
}

impl Needs {
    fn of(steps: &[Step]) -> Self {
        let union = |mask: fn(&Step) -> u16| steps.iter().fold(0, |all, step| all | mask(step));
        let vectors = union(|step| step.vectors);
        let size = numbers(vectors).last().map_or(frame::MXCSR, |last| frame::vector(last + 1));
        Self {
            reads: union(|step| step.reads),
            changes: union(|step| step.clobbers) | SCRATCH,
            vectors,
            thread_pointer: steps.iter().any(|step| step.reads_thread_pointer),
            depth: RED_ZONE as i32 + size,
        }
    }

    fn save_general(&self, a: &mut CodeAssembler) -> Result<(), IcedError> {
        a.lea(rsp, rsp - self.depth)?;
        general_slots(self.reads | self.changes).try_for_each(|(register, slot)| a.mov(slot, register))
    }

    fn save_rest(&self, a: &mut CodeAssembler) -> Result<(), IcedError> {
        a.lahf()?;
        a.seto(al)?;
        a.mov(rsp + frame::FLAGS, eax)?;
        if self.reads & 1 << STACK_POINTER != 0 {
            a.lea(rax, rsp + self.depth)?;
            a.mov(rsp + frame::register(STACK_POINTER), rax)?;
        }
        if self.thread_pointer {
            if has_rdfsbase() { a.rdfsbase(rax) } else { a.mov(rax, qword_ptr(0).fs()) }?;
            a.mov(rsp + frame::THREAD_POINTER, rax)?;
        }
        if self.vectors != 0 {
            vector_slots(self.vectors).try_for_each(|(register, slot)| a.movups(slot, register))?;
            // Loading MXCSR is slow, and few programs change its control bits.
            let mut is_default = a.create_label();
            a.stmxcsr(dword_ptr(rsp + frame::MXCSR))?;
            a.mov(eax, rsp + frame::MXCSR)?;
            a.and(eax, !MXCSR_STATUS)?;
            a.cmp(eax, DEFAULT_MXCSR)?;
            a.je(is_default)?;
            a.mov(dword_ptr(rsp + SPARE), DEFAULT_MXCSR)?;
            a.ldmxcsr(dword_ptr(rsp + SPARE))?;
            a.set_label(&mut is_default)?;
        }
        a.mov(r15, rsp)?;
        a.and(rsp, -16)
    }

    fn restore(&self, a: &mut CodeAssembler) -> Result<(), IcedError> {
        a.mov(rsp, r15)?;
        if self.vectors != 0 {
            let mut is_unchanged = a.create_label();
            a.stmxcsr(dword_ptr(rsp + SPARE))?;
            a.mov(eax, rsp + SPARE)?;
            a.cmp(eax, rsp + frame::MXCSR)?;
            a.je(is_unchanged)?;
            a.ldmxcsr(dword_ptr(rsp + frame::MXCSR))?;
            a.set_label(&mut is_unchanged)?;
            vector_slots(self.vectors).try_for_each(|(register, slot)| a.movups(register, slot))?;
        }
        a.mov(eax, rsp + frame::FLAGS)?;
        // Overflows exactly if `seto` gave 1.
        a.add(al, 0x7F)?;
        a.sahf()?;
        general_slots(self.changes).try_for_each(|(register, slot)| a.mov(register, slot))?;
        a.lea(rsp, rsp + self.depth)
    }
}

fn numbers(mask: u16) -> impl Iterator<Item = u8> {
    (0..16).filter(move |number| mask & 1 << number != 0)
}

fn general_slots(mask: u16) -> impl Iterator<Item = (AsmRegister64, AsmMemoryOperand)> {
    numbers(mask & !(1 << STACK_POINTER)).map(|number| (GENERAL[usize::from(number)], rsp + frame::register(number)))
}

fn vector_slots(mask: u16) -> impl Iterator<Item = (AsmRegisterXmm, AsmMemoryOperand)> {
    numbers(mask).map(|number| (VECTORS[usize::from(number)], rsp + frame::vector(number)))
}

/// The target runs under the same kernel as this process.
pub fn has_rdfsbase() -> bool {
    // SAFETY: getauxval has no preconditions.
    unsafe { libc::getauxval(libc::AT_HWCAP2) & HWCAP2_FSGSBASE != 0 }
}
