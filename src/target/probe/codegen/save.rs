//! The code that saves the program's state in a frame, calls steps and restores the state.
//!
//! The frame and the steps are on a [side stack](crate::target::probe::stacks). To find that, the code spills up to
//! four words on the program's stack, and it takes them back before the first step:
//!
//! ```text
//!         spill rax and r15, with the flags in ax          TrampolinePosition::Spilled
//!         r15 = the frame of this thread's side stack
//! found:  move the spilled words to the frame              TrampolinePosition::Framed
//! framed: save the rest; call the steps; restore the rest
//!         stop, if the tracer has asked for that           TrampolinePosition::Leaving
//!         restore rcx, r11, the flags, rax, r15 and rsp
//! ```
//!
//! The code does not use `pushf`, which would save the trap flag of a thread that is being single-stepped. Steps leave
//! the direction flag alone, so `lahf` and `seto` cover all that changes. Where the flags are dead they are not saved,
//! and whatever is restored in their place does no harm. Legacy SSE moves keep the upper halves of YMM and ZMM
//! registers.

use anyhow::Result;
use iced_x86::code_asm::*;
use iced_x86::{Code, Instruction, MemoryOperand, OpKind, Register};

use super::cold_paths::ColdPaths;
use super::emitter::{Emitter, JumpCondition};
use super::{general_register, has_rdfsbase};
use crate::base::address::Address;
use crate::target::arch::register::{R11, R15, RAX, RCX, RSP, general_from_iced};
use crate::target::probe::decode::LiveState;
use crate::target::probe::frame::{self, Step};
use crate::target::probe::stacks::directory::{self, StackDirectory};
use crate::target::probe::stopped::{BETWEEN, Spill, SpillSlot, TrampolinePosition};

const VECTORS: [AsmRegisterXmm; 16] =
    [xmm0, xmm1, xmm2, xmm3, xmm4, xmm5, xmm6, xmm7, xmm8, xmm9, xmm10, xmm11, xmm12, xmm13, xmm14, xmm15];
/// The registers that a trampoline saves first, because it needs them to find and switch to its own stack. The mask has
/// a bit for each DWARF register number.
const SAVED_FIRST: u16 = 1 << RAX | 1 << R15 | 1 << RSP;
/// The mask of rcx and r11, which a trampoline always saves, because the `syscall` with which it stops for the tracer
/// changes them. It also uses them to read the operand of an indirect jump.
const SCRATCH: u16 = 1 << RCX | 1 << R11;
/// The registers that a trampoline pushes on the program's stack, in order, before it switches to a separate stack to
/// run a probe's checks. The flags and rcx are pushed only in a multithreaded process, where the thread has to look up
/// that stack.
pub const SPILLED: [SpillSlot; 4] =
    [SpillSlot::Register(RAX), SpillSlot::Register(R15), SpillSlot::Flags, SpillSlot::Register(RCX)];

const DEFAULT_MXCSR: i32 = 0x1F80;
/// The bits of MXCSR that record exceptions. The others control arithmetic.
const MXCSR_STATUS: i32 = 0x3F;
/// The offset, in the register save area, of four scratch bytes through which MXCSR is loaded and compared.
const SPARE: i32 = frame::MXCSR + 4;

/// Where a probed jump instruction leads. A trampoline passes this address to the checks at the probe that ask for it.
#[derive(Clone, Copy)]
pub enum Destination<'a> {
    Known(Address),
    /// The destination is the operand of this indirect jump, and is known only at run time.
    OperandOf(&'a Instruction),
}

/// Emits the code that saves the program's registers, calls each of the generated functions in `steps`, and restores
/// the registers. Returns the rarely taken paths of that code, which the caller must emit later. With no `steps` it
/// emits nothing.
pub fn call_steps(
    out: &mut Emitter,
    directory: StackDirectory,
    steps: &[Step],
    destination: Destination,
    live: LiveState,
) -> Result<Option<ColdPaths>> {
    if steps.is_empty() {
        return Ok(None);
    }
    let needs = StepNeeds::of(steps, destination);
    let start = out.here();
    let spill = spill_registers(out, live)?;
    out.assemble(|a| {
        a.mov(r15, directory.alive)?;
        a.test(dword_ptr(r15), libc::FUTEX_OWNER_DIED)
    })?;
    let to_dead = out.jump_if(JumpCondition::NotEqual);
    out.assemble(|a| {
        a.mov(r15, r15 + directory.offset_of(directory::SOLE))?;
        a.test(r15, r15)
    })?;
    let to_search = out.jump_if(JumpCondition::Equal);

    let found = out.here();
    out.begin(TrampolinePosition::Framed { on_fault: None });
    out.assemble(|a| move_spill_to_frame(a, spill, live))?;
    out.mark_frame_entry(start);
    out.assemble(|a| {
        a.mov(rsp, r15)?;
        for (register, slot) in general_slots((needs.reads | needs.changes) & !SAVED_FIRST) {
            a.mov(slot, register)?;
        }
        Ok(())
    })?;
    let load = needs.save_destination(out, destination)?;
    out.assemble(|a| needs.save_rest(a, directory))?;
    for step in steps {
        out.call(Address::new(step.address))?;
    }
    out.assemble(|a| needs.restore_vectors(a))?;
    if let Some(load) = load {
        // If reading the indirect jump's operand faults, the thread skips the probe's checks, and then faults on the
        // program's own jump, as it would without the probe.
        out.mark_at(load, TrampolinePosition::Framed { on_fault: Some(out.here()) });
    }
    let restored = needs.changes & !SAVED_FIRST & !SCRATCH;
    out.assemble(|a| restore_general(a, restored))?;

    let leaving = out.here();
    out.assemble(|a| a.cmp(word_ptr(rsp + frame::STOP_REQUEST), 0))?;
    let to_attention = out.jump_if(JumpCondition::NotEqual);
    let last_registers = out.here();
    out.assemble(|a| {
        restore_last_registers(a, live)?;
        a.mov(rsp, rsp + frame::register(RSP))
    })?;
    let end = out.here();
    out.begin_at(leaving, TrampolinePosition::Leaving { resume: end });
    out.begin(BETWEEN);
    Ok(Some(ColdPaths { directory, spill, live, to_dead, to_search, to_attention, found, last_registers, end }))
}

/// Emits the code that pushes rax and r15 on the program's stack, so that the trampoline can use them to find its own
/// stack. The program's status flags, if they are live, are packed into ax.
fn spill_registers(out: &mut Emitter, live: LiveState) -> Result<Spill> {
    let spill = Spill::none(out.here()).push(out, live.red_zone, &SPILLED[..1])?;
    if live.flags {
        out.assemble(|a| a.lahf().and_then(|()| a.seto(al)))?;
    }
    out.assemble(|a| a.push(r15))?;
    let spill = Spill { slots: &SPILLED[..2], has_flags_in_ax: true, ..spill };
    out.begin(TrampolinePosition::Spilled(spill));
    Ok(spill)
}

/// Emits the code that pops the pushed rax and r15 into the register save area that r15 points to. That leaves rsp as
/// the program had it.
fn move_spill_to_frame(a: &mut CodeAssembler, spill: Spill, live: LiveState) -> Result<(), IcedError> {
    if live.flags {
        a.mov(r15 + frame::FLAGS, eax)?;
    }
    a.pop(qword_ptr(r15 + frame::register(R15)))?;
    a.pop(qword_ptr(r15 + frame::register(RAX)))?;
    if spill.gap != 0 {
        a.add(rsp, spill.gap)?;
    }
    a.mov(r15 + frame::register(RSP), rsp)
}

/// Emits the code that restores the flags from ax, where `lahf; seto al` has packed them.
pub fn restore_flags(a: &mut CodeAssembler) -> Result<(), IcedError> {
    // This restores the overflow flag, which `seto` saved in al: the comparison overflows exactly if al is 1. `sahf`
    // then restores the other flags from ah.
    a.cmp(al, -127)?;
    a.sahf()
}

/// Emits the code that restores the flags, and the registers other than rsp that the trampoline itself uses.
pub fn restore_last_registers(a: &mut CodeAssembler, live: LiveState) -> Result<(), IcedError> {
    if live.flags {
        a.mov(eax, rsp + frame::FLAGS)?;
        restore_flags(a)?;
    }
    restore_general(a, SAVED_FIRST | SCRATCH)
}

fn restore_general(a: &mut CodeAssembler, mask: u16) -> Result<(), IcedError> {
    for (register, slot) in general_slots(mask) {
        a.mov(register, slot)?;
    }
    Ok(())
}

/// What a trampoline must save and restore around all the JIT-compiled functions that it calls at one probe: the union
/// of the registers that each reads or changes. The masks have a bit for each register, as in [`Step`].
struct StepNeeds {
    reads: u16,
    changes: u16,
    vectors: u16,
    thread_pointer: bool,
    destination: bool,
}

impl StepNeeds {
    fn of(steps: &[Step], destination: Destination) -> Self {
        let union = |mask: fn(&Step) -> u16| steps.iter().fold(0, |all, step| all | mask(step));
        let mut reads = union(|step| step.reads);
        if let Destination::OperandOf(jump) = destination {
            for register in [jump.op0_register(), jump.memory_base(), jump.memory_index()] {
                if let Some(number) = general_from_iced(register) {
                    reads |= 1 << number;
                }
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

    /// Emits the code that stores the probed jump's destination in the register save area, if one of the probe's
    /// generated functions reads it. Returns the address of the instruction that reads the program's memory for that,
    /// if there is one, because it may fault.
    fn save_destination(&self, out: &mut Emitter, destination: Destination) -> Result<Option<Address>> {
        if !self.destination {
            return Ok(None);
        }
        let mut load = None;
        match destination {
            Destination::Known(address) => out.assemble(|a| a.mov(rax, address.get()))?,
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

    /// Emits the code that saves the thread pointer and the XMM registers, if a probe's checks need them. If any XMM
    /// register is saved, the code also saves MXCSR and sets it to its default.
    fn save_rest(&self, a: &mut CodeAssembler, directory: StackDirectory) -> Result<(), IcedError> {
        if self.thread_pointer && has_rdfsbase() {
            // Reading the pointer is slow. A thread that had to look for its frame has found one that has it already.
            let mut is_saved = a.create_label();
            a.mov(rax, directory.address_of(directory::SOLE))?;
            a.cmp(qword_ptr(rax), 0)?;
            a.je(is_saved)?;
            a.rdfsbase(rax)?;
            a.mov(rsp + frame::THREAD_POINTER, rax)?;
            a.set_label(&mut is_saved)?;
            a.zero_bytes()?;
        } else if self.thread_pointer {
            // By the ABI, the first word that the thread pointer points to is that pointer.
            a.mov(rax, qword_ptr(0).fs())?;
            a.mov(rsp + frame::THREAD_POINTER, rax)?;
        }
        if self.vectors != 0 {
            for (register, slot) in vector_slots(self.vectors) {
                a.movups(slot, register)?;
            }
            // Loading MXCSR is slow, and few programs change its control bits, so the load is skipped where it can be.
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
            for (register, slot) in vector_slots(self.vectors) {
                a.movups(register, slot)?;
            }
        }
        Ok(())
    }
}

/// Emits a load of the program's saved value of `register` from the register save area into `scratch`, whose 32-bit
/// half is `low_half`. Returns whichever of those two can stand in for `register` in an operand. A register that is not
/// a general one, such as rip, is returned as it is.
fn copy_from_frame(
    out: &mut Emitter,
    register: Register,
    scratch: AsmRegister64,
    low_half: AsmRegister32,
) -> Result<Register> {
    let Some(number) = general_from_iced(register) else { return Ok(register) };
    out.assemble(|a| a.mov(scratch, rsp + frame::register(number)))?;
    Ok(if register.is_gpr32() { low_half.into() } else { scratch.into() })
}

/// The numbers of the bits that are set in `mask`.
fn numbers(mask: u16) -> impl Iterator<Item = u8> {
    (0..16).filter(move |number| mask & 1 << number != 0)
}

/// The general registers in `mask` other than rsp, each with the memory operand of its slot in the register save area
/// that rsp points to.
fn general_slots(mask: u16) -> impl Iterator<Item = (AsmRegister64, AsmMemoryOperand)> {
    numbers(mask & !(1 << RSP)).map(|number| (general_register(number), rsp + frame::register(number)))
}

/// The XMM registers in `mask`, each with the memory operand of its slot in the register save area that rsp points to.
fn vector_slots(mask: u16) -> impl Iterator<Item = (AsmRegisterXmm, AsmMemoryOperand)> {
    numbers(mask).map(|number| (VECTORS[usize::from(number)], rsp + frame::vector(number)))
}
