//! The code that saves the program's state in a frame, calls steps and restores the state.
//!
//! The frame and the steps are on a [side stack](super::stacks). To find that, the code spills up to four words on the
//! program's stack, and it takes them back before the first step:
//!
//! ```text
//!         spill rax and r15, with the flags in ax          Position::Spilled
//!         r15 = the frame of this thread's side stack
//! found:  move the spilled words to the frame              Position::Framed
//! framed: save the rest; call the steps; restore the rest
//!         stop, if the agent has asked for that            Position::Leaving
//!         restore rcx, r11, the flags, rax, r15 and rsp
//! ```
//!
//! `pushf` is out: it would save the trap flag of a thread that is being single-stepped. Steps leave the direction flag
//! alone, so `lahf` and `seto` cover all that changes. Where the flags are dead they are not saved, and whatever is
//! restored in their place does no harm. Legacy SSE moves keep the upper halves of YMM and ZMM registers.

use anyhow::Result;
use iced_x86::code_asm::*;
use iced_x86::{Code, Instruction, MemoryOperand, OpKind, Register};

use super::Position;
use super::emitter::{BETWEEN, Blank, Condition, Emitter};
use super::frame::{self, R11, R15, RAX, RCX, Step};
use super::listing::Live;
use super::spill::{Slot, Spill};
use super::stacks::{self, Directory};

/// The general registers in DWARF's order.
pub const GENERAL: [AsmRegister64; 16] = [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15];
const VECTORS: [AsmRegisterXmm; 16] =
    [xmm0, xmm1, xmm2, xmm3, xmm4, xmm5, xmm6, xmm7, xmm8, xmm9, xmm10, xmm11, xmm12, xmm13, xmm14, xmm15];
pub const STACK_POINTER: u8 = 7;
/// The registers that are saved on the way to the frame.
const SAVED_FIRST: u16 = 1 << RAX | 1 << R15 | 1 << STACK_POINTER;
/// The registers that a `syscall` instruction changes beside rax. They also serve to read a jump's operand.
const SCRATCH: u16 = 1 << RCX | 1 << R11;
/// What is pushed on the program's stack, in order. Only the search for a thread's stack needs the last two.
const SPILLED: [Slot; 4] = [Slot::Register(RAX), Slot::Register(R15), Slot::Flags, Slot::Register(RCX)];

const DEFAULT_MXCSR: i32 = 0x1F80;
const MXCSR_STATUS: i32 = 0x3F;
const SPARE: i32 = frame::MXCSR + 4;
const HWCAP2_FSGSBASE: u64 = 2;

/// The system call at which a thread stops for the agent. The agent has the kernel skip it, so it is made only if the
/// agent has just died. A trap would kill the program then.
pub const STOP_CALL: i32 = libc::SYS_getpid as i32;

/// Where the probed instruction is about to go.
#[derive(Clone, Copy)]
pub enum Destination<'a> {
    Known(u64),
    OperandOf(&'a Instruction),
}

/// The rare paths of one call of steps. They go behind the trampoline's main path.
pub struct ColdPaths {
    directory: Directory,
    /// The state with rax and r15 spilled, and the flags in ax.
    spill: Spill,
    live: Live,
    to_dead: Blank,
    to_search: Blank,
    to_attention: Blank,
    found: u64,
    last_registers: u64,
    end: u64,
}

/// Emits one save and restore around calls of all the steps. With no steps it emits nothing.
pub fn call_steps(
    out: &mut Emitter,
    directory: Directory,
    steps: &[Step],
    destination: Destination,
    live: Live,
) -> Result<Option<ColdPaths>> {
    if steps.is_empty() {
        return Ok(None);
    }
    let needs = Needs::of(steps, destination);
    let start = out.here();
    let mut spill = Spill::none(start).push(out, live.red_zone, &SPILLED[..1])?;
    if live.flags {
        out.assemble(|a| a.lahf().and_then(|()| a.seto(al)))?;
    }
    out.assemble(|a| a.push(r15))?;
    spill = Spill { slots: &SPILLED[..2], has_flags_in_ax: true, ..spill };
    out.begin(Position::Spilled(spill));
    out.assemble(|a| {
        a.mov(r15, directory.alive)?;
        a.test(dword_ptr(r15), libc::FUTEX_OWNER_DIED)
    })?;
    let to_dead = out.jump_if(Condition::NotEqual);
    out.assemble(|a| {
        a.mov(r15, r15 + directory.offset_of(stacks::SOLE))?;
        a.test(r15, r15)
    })?;
    let to_search = out.jump_if(Condition::Equal);

    let found = out.here();
    out.begin(Position::Framed { on_fault: None });
    out.assemble(|a| move_spill_to_frame(a, spill, live))?;
    out.frame_entries.push((start, out.here()));
    out.assemble(|a| {
        a.mov(rsp, r15)?;
        general_slots((needs.reads | needs.changes) & !SAVED_FIRST)
            .try_for_each(|(register, slot)| a.mov(slot, register))
    })?;
    let load = needs.save_destination(out, destination)?;
    out.assemble(|a| needs.save_rest(a))?;
    for step in steps {
        out.call(step.address)?;
    }
    out.assemble(|a| needs.restore_vectors(a))?;
    if let Some(load) = load {
        // If the operand cannot be read, the jump goes nowhere, and faults by itself once the steps are skipped.
        out.mark_at(load, Position::Framed { on_fault: Some(out.here()) });
    }
    let restored = needs.changes & !SAVED_FIRST & !SCRATCH;
    out.assemble(|a| general_slots(restored).try_for_each(|(register, slot)| a.mov(register, slot)))?;

    let leaving = out.here();
    out.assemble(|a| a.cmp(word_ptr(rsp + frame::STOP_REQUEST), 0))?;
    let to_attention = out.jump_if(Condition::NotEqual);
    let last_registers = out.here();
    out.assemble(|a| {
        restore_last_registers(a, live)?;
        a.mov(rsp, rsp + frame::register(STACK_POINTER))
    })?;
    let end = out.here();
    out.begin_at(leaving, Position::Leaving { resume: end });
    out.begin(BETWEEN);
    Ok(Some(ColdPaths { directory, spill, live, to_dead, to_search, to_attention, found, last_registers, end }))
}

fn move_spill_to_frame(a: &mut CodeAssembler, spill: Spill, live: Live) -> Result<(), IcedError> {
    if live.flags {
        a.mov(r15 + frame::FLAGS, eax)?;
    }
    a.pop(qword_ptr(r15 + frame::register(R15)))?;
    a.pop(qword_ptr(r15 + frame::register(RAX)))?;
    if spill.gap != 0 {
        a.add(rsp, spill.gap)?;
    }
    a.mov(r15 + frame::register(STACK_POINTER), rsp)
}

/// Puts the number of the hint for the program's stack pointer in rax.
fn hint_index(a: &mut CodeAssembler, spill: Spill) -> Result<(), IcedError> {
    /// The smallest stack of a goroutine is 2 KiB.
    const SAME_STACK_BITS: u32 = 11;
    a.lea(rax, rsp + spill.depth())?;
    a.shr(rax, SAME_STACK_BITS)?;
    a.imul_3(eax, eax, (stacks::HASH_MULTIPLIER >> 32) as i32)?;
    a.shr(eax, 32 - stacks::HINT_BITS)
}

fn restore_flags(a: &mut CodeAssembler) -> Result<(), IcedError> {
    // This overflows exactly if `seto` gave 1.
    a.cmp(al, -127)?;
    a.sahf()
}

fn restore_last_registers(a: &mut CodeAssembler, live: Live) -> Result<(), IcedError> {
    if live.flags {
        a.mov(eax, rsp + frame::FLAGS)?;
        restore_flags(a)?;
    }
    general_slots(SAVED_FIRST | SCRATCH).try_for_each(|(register, slot)| a.mov(register, slot))
}

impl ColdPaths {
    pub fn emit(self, out: &mut Emitter) -> Result<()> {
        self.search(out)?;
        self.skip_steps(out)?;
        self.attend(out)?;
        out.begin(BETWEEN);
        Ok(())
    }

    /// Finds the stack of one thread among several, by its thread pointer. One that has none waits for the shared stack.
    fn search(&self, out: &mut Emitter) -> Result<()> {
        out.fill(self.to_search, out.here())?;
        out.begin(Position::Spilled(self.spill));
        let mut spill = self.spill;
        if has_rdfsbase() {
            spill = self.try_hint(out)?;
        }
        let spill = spill.push(out, self.spill.gap, &SPILLED)?;
        let mut to_found = None;
        if has_rdfsbase() {
            out.assemble(|a| {
                a.rdfsbase(rax)?;
                a.mov(rcx, stacks::HASH_MULTIPLIER)?;
                a.imul_2(rcx, rax)?;
                a.shr(rcx, 64 - stacks::SLOT_BITS)?;
                a.mov(r15, self.directory.address_of(stacks::FIRST_SLOT))?;
                a.lea(rcx, r15 + rcx * 8)
            })?;
            let next_slot = out.here();
            out.assemble(|a| {
                a.mov(r15, qword_ptr(rcx))?;
                a.add(rcx, 8)?;
                a.test(r15, r15)
            })?;
            let to_shared = out.jump_if(Condition::Equal);
            out.assemble(|a| a.cmp(rax, r15 + frame::THREAD_POINTER))?;
            let again = out.jump_if(Condition::NotEqual);
            out.fill(again, next_slot)?;
            out.begin(Position::Framed { on_fault: None });
            out.assemble(|a| {
                hint_index(a, spill)?;
                a.mov(rcx, self.directory.address_of(stacks::FIRST_HINT))?;
                a.mov(rcx + rax * 8, r15)
            })?;
            to_found = Some(self.enter_frame(out)?);
            out.fill(to_shared, out.here())?;
            out.begin(Position::Spilled(spill));
        }
        let retry = out.here();
        out.assemble(|a| {
            a.pause()?;
            a.mov(r15, self.directory.address_of(stacks::SHARED))?;
            a.mov(r15, qword_ptr(r15))?;
            a.mov(rax, r15)?;
            a.lock().cmpxchg(r15 + frame::register(STACK_POINTER), rsp)
        })?;
        out.begin(Position::Claiming(spill));
        let again = out.jump_if(Condition::NotEqual);
        out.fill(again, retry)?;
        out.begin(Position::Framed { on_fault: None });
        if has_rdfsbase() {
            out.assemble(|a| a.rdfsbase(rax).and_then(|()| a.mov(r15 + frame::THREAD_POINTER, rax)))?;
        }
        let claimed = self.enter_frame(out)?;
        to_found.into_iter().chain([claimed]).try_for_each(|jump| out.fill(jump, self.found))
    }

    /// Tries the frame that was last used with a stack pointer like this one. Returns the state after a miss.
    ///
    /// `rdfsbase` takes long, and everything else waits for the frame's address. Here it only confirms a guess.
    fn try_hint(&self, out: &mut Emitter) -> Result<Spill> {
        let spill = self.spill.push(out, self.spill.gap, &SPILLED[..if self.live.flags { 3 } else { 2 }])?;
        out.assemble(|a| {
            hint_index(a, spill)?;
            a.mov(r15, self.directory.address_of(stacks::FIRST_HINT))?;
            a.mov(r15, r15 + rax * 8)?;
            a.test(r15, r15)
        })?;
        let is_empty = out.jump_if(Condition::Equal);
        out.assemble(|a| a.rdfsbase(rax).and_then(|()| a.cmp(rax, r15 + frame::THREAD_POINTER)))?;
        if self.live.flags {
            out.assemble(|a| a.pop(rax))?;
            out.begin(Position::Spilled(self.spill));
        }
        let is_right = out.jump_if(Condition::Equal);
        out.fill(is_right, self.found)?;
        let spill = self.spill.push(out, self.spill.gap, spill.slots)?;
        out.fill(is_empty, out.here())?;
        Ok(spill)
    }

    /// Ends a search that has left a frame in r15.
    fn enter_frame(&self, out: &mut Emitter) -> Result<Blank> {
        out.begin(Position::Framed { on_fault: None });
        out.assemble(|a| a.pop(rcx).and_then(|()| a.pop(rax)))?;
        Ok(out.jump())
    }

    /// With no agent, nobody gives a new thread a stack or keeps signal handlers off the side stacks, so none is used.
    fn skip_steps(&self, out: &mut Emitter) -> Result<()> {
        out.fill(self.to_dead, out.here())?;
        out.begin(Position::Spilled(self.spill));
        out.assemble(restore_flags)?;
        Spill { has_flags_in_ax: false, ..self.spill }.pop_all(out)?;
        let onward = out.jump();
        out.fill(onward, self.end)
    }

    /// Stops for the agent if it has asked, and unlocks the shared stack if this is it.
    fn attend(&self, out: &mut Emitter) -> Result<()> {
        out.fill(self.to_attention, out.here())?;
        out.begin(Position::Leaving { resume: self.end });
        out.assemble(|a| {
            let mut has_stopped = a.create_label();
            a.cmp(byte_ptr(rsp + frame::STOP_REQUEST), 0)?;
            a.je(has_stopped)?;
            a.mov(byte_ptr(rsp + frame::STOP_REQUEST), 0)?;
            a.mov(eax, STOP_CALL)?;
            a.syscall()?;
            a.set_label(&mut has_stopped)?;
            a.cmp(byte_ptr(rsp + frame::IS_SHARED), 0)
        })?;
        let to_own = out.jump_if(Condition::Equal);
        out.fill(to_own, self.last_registers)?;
        out.assemble(|a| {
            restore_last_registers(a, self.live)?;
            // This leaves the frame's own address in the slot, which says that the stack is free.
            a.xchg(rsp + frame::register(STACK_POINTER), rsp)
        })?;
        out.begin(BETWEEN);
        let onward = out.jump();
        out.fill(onward, self.end)
    }
}

struct Needs {
    reads: u16,
    changes: u16,
    vectors: u16,
    thread_pointer: bool,
    destination: bool,
}

impl Needs {
    fn of(steps: &[Step], destination: Destination) -> Self {
        let union = |mask: fn(&Step) -> u16| steps.iter().fold(0, |all, step| all | mask(step));
        let mut reads = union(|step| step.reads);
        if let Destination::OperandOf(jump) = destination {
            for register in [jump.op0_register(), jump.memory_base(), jump.memory_index()] {
                reads |= dwarf_number(register).map_or(0, |number| 1 << number);
            }
        }
        Self {
            reads,
            changes: union(|step| step.clobbers) | SCRATCH,
            vectors: union(|step| step.vectors),
            thread_pointer: steps.iter().any(|step| step.reads_thread_pointer),
            destination: steps.iter().any(|step| step.reads_destination),
        }
    }

    /// Puts a jump's destination in the frame. Returns the address of the instruction that reads the program's memory.
    fn save_destination(&self, out: &mut Emitter, destination: Destination) -> Result<Option<u64>> {
        if !self.destination {
            return Ok(None);
        }
        let mut load = None;
        match destination {
            Destination::Known(address) => out.assemble(|a| a.mov(rax, address))?,
            Destination::OperandOf(jump) if jump.op0_kind() == OpKind::Register => {
                copy_from_frame(out, jump.op0_register(), rax, eax)?;
            }
            Destination::OperandOf(jump) => {
                let operand = MemoryOperand::new(
                    copy_from_frame(out, jump.memory_base(), rcx, ecx)?,
                    copy_from_frame(out, jump.memory_index(), r11, r11d)?,
                    jump.memory_index_scale(),
                    jump.memory_displacement64() as i64,
                    jump.memory_displ_size(),
                    false,
                    jump.segment_prefix(),
                );
                load = Some(out.here());
                out.instruction(Instruction::with2(Code::Mov_r64_rm64, Register::RAX, operand)?)?;
            }
        }
        out.assemble(|a| a.mov(rsp + frame::OPERANDS[0], rax))?;
        Ok(load)
    }

    fn save_rest(&self, a: &mut CodeAssembler) -> Result<(), IcedError> {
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
            a.zero_bytes()?;
        }
        Ok(())
    }

    fn restore_vectors(&self, a: &mut CodeAssembler) -> Result<(), IcedError> {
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
        Ok(())
    }
}

/// Loads the program's value of a general register into a scratch register, and returns the part of that which can
/// stand in for it. Any other register, such as rip, stands for itself.
fn copy_from_frame(
    out: &mut Emitter,
    register: Register,
    scratch: AsmRegister64,
    low_half: AsmRegister32,
) -> Result<Register> {
    let Some(number) = dwarf_number(register) else { return Ok(register) };
    out.assemble(|a| a.mov(scratch, rsp + frame::register(number)))?;
    Ok(if register.is_gpr32() { low_half.into() } else { scratch.into() })
}

/// The DWARF number of the general register that this one is a part of.
pub fn dwarf_number(register: Register) -> Option<u8> {
    GENERAL.iter().position(|&general| register.full_register() == general.into()).map(|number| number as u8)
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
