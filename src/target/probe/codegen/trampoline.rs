//! Makes the code of the trampoline for one window.
//!
//! ```text
//! for each moved instruction:
//!     before_hooks:  save; call its steps; restore
//!     after_hooks:   the instruction's copy, or an equivalent
//! jump back to the program
//! the side entries, for linked branches that run only some of an instruction's steps
//! the rare paths of each save and restore
//! ```

use std::collections::HashMap;

use anyhow::{Context, Result};
use iced_x86::{Code, Instruction, MemoryOperand, Register};

use super::cold_paths::ColdPaths;
use super::emitter::{Emitter, Fixup, offset};
use super::save::{Destination, call_steps};
use crate::base::address::Address;
use crate::target::probe::decode::{FlowKind, InstructionAddresses, LiveState, destination};
use crate::target::probe::plan::{Moved, Window};
use crate::target::probe::{INT3, JUMP, ProbeKind, StackDirectory, Step, TrampolinePosition};

/// The DS segment override prefix, which has no effect on a `jmp`, and so can pad one. Where a probe's jump is too long
/// for the end of a function, its offset overlaps the bytes that follow. Padding changes which bytes those are, and so
/// where the jump can lead.
const IDLE_PREFIX: u8 = 0x3E;

/// The two addresses at which a thread can enter a trampoline to run one relocated instruction: before the checks that
/// are attached to the instruction, or after them.
#[derive(Clone, Copy)]
pub struct EntryPoints {
    pub before_hooks: Address,
    pub after_hooks: Address,
}

/// The extra entry points that trampolines need because a relocated branch jumps straight to another relocated
/// instruction. The key is that instruction's original address. Each list is the probe functions that one entry point
/// calls first, since a loop's back edge may have to skip some of them.
pub type LinkTargets<'a> = HashMap<Address, Vec<&'a [Step]>>;

/// Collects the destinations of the branches in `group` that must jump straight to a relocated instruction. Each window
/// in `group` is a run of instructions that is moved to one trampoline.
pub fn link_targets(group: &[Window]) -> LinkTargets<'_> {
    let mut wanted = LinkTargets::new();
    for (address, steps) in group.iter().flat_map(|window| &window.moved).filter_map(Moved::linked_to) {
        let variants = wanted.entry(address).or_default();
        if !variants.contains(&steps) {
            variants.push(steps);
        }
    }
    wanted
}

/// Resolves the jumps from one trampoline in `group` to an instruction that has been relocated into another, or into
/// the same one. Each jump goes to the entry point that calls the right probe functions for it before it runs that
/// instruction.
pub fn link(group: &mut [TrampolineCode]) -> Result<()> {
    let mut entries: HashMap<Address, Vec<LinkEntry>> = HashMap::new();
    for &entry in group.iter().flat_map(|code| &code.link_entries) {
        entries.entry(entry.original).or_default().push(entry);
    }
    for code in group {
        for LinkedBranch { fixup, original, steps } in std::mem::take(&mut code.links) {
            let entry = entries.get(&original).and_then(|entries| entries.iter().find(|entry| entry.steps == steps));
            let entry = entry.with_context(|| format!("the code at {original:#x} was not moved"))?;
            code.out.fill(fixup, entry.address)?;
        }
    }
    Ok(())
}

/// The bytes that overwrite the instructions of `window` in the program: a jump to their trampoline at `base`, padded
/// with `int3`, or a single `int3` for a breakpoint probe.
pub fn patch_bytes(window: &Window, base: Address) -> Result<Vec<u8>> {
    let mut patch = vec![INT3; Address::each_in(window.patched()).count()];
    if window.kind == ProbeKind::Jump {
        let mut jump = vec![IDLE_PREFIX; window.prefixes()];
        jump.push(JUMP);
        jump.extend(offset(window.jump_end(), base)?);
        // A punned jump, used where fewer than five bytes are free, is cut short here: the rest of its offset is the
        // bytes that already follow the function.
        let length = jump.len().min(patch.len());
        patch[..length].copy_from_slice(&jump[..length]);
    }
    Ok(patch)
}

/// A jump in a trampoline whose offset has yet to be filled in. It is to lead to the relocated copy of the instruction
/// at `original`, by way of the probe functions in `steps`.
struct LinkedBranch<'a> {
    fixup: Fixup,
    original: Address,
    steps: &'a [Step],
}

/// An entry point at `address` in a trampoline. It calls the probe functions in `steps`, and then runs the relocated
/// copy of the instruction at `original`.
#[derive(Clone, Copy)]
struct LinkEntry<'a> {
    original: Address,
    steps: &'a [Step],
    address: Address,
}

/// The machine code of one trampoline. It is complete once [`link`] has filled in the jumps that lead straight to other
/// relocated instructions.
pub struct TrampolineCode<'a> {
    pub window: &'a Window,
    pub out: Emitter,
    /// For each relocated instruction, in order, the addresses at which a thread can enter the trampoline to run it.
    pub entries: Vec<EntryPoints>,
    directory: StackDirectory,
    cold_paths: Vec<ColdPaths>,
    links: Vec<LinkedBranch<'a>>,
    link_entries: Vec<LinkEntry<'a>>,
}

impl<'a> TrampolineCode<'a> {
    /// Generates, for the address `base`, the trampoline that runs the relocated instructions of `window` and their
    /// probes. `wanted` lists the destinations of branches between trampolines, and each one in this window gets an
    /// entry point.
    pub fn new(window: &'a Window, base: Address, directory: StackDirectory, wanted: &LinkTargets<'a>) -> Result<Self> {
        let mut code = Self {
            window,
            directory,
            out: Emitter::new(base),
            cold_paths: Vec::new(),
            entries: Vec::new(),
            links: Vec::new(),
            link_entries: Vec::new(),
        };
        for moved in &window.moved {
            let original = moved.instruction.start();
            let before_hooks = code.out.here();
            code.out.mark(TrampolinePosition::At { original, hooks_done: false });
            code.hooks(moved, &moved.requirement.steps)?;
            code.entries.push(EntryPoints { before_hooks, after_hooks: code.out.here() });
            code.out.mark(TrampolinePosition::At { original, hooks_done: true });
            code.instruction(moved)?;
        }
        if let Some(last) = window.moved.last().map(|moved| &moved.instruction)
            && (FlowKind::of(last).falls_through() || FlowKind::of(last) == FlowKind::Trap)
        {
            code.out.mark(TrampolinePosition::At { original: last.end(), hooks_done: false });
            let back = code.out.jump();
            code.out.refer(back, last.end())?;
        }
        for (index, moved) in window.moved.iter().enumerate() {
            let original = moved.instruction.start();
            for &steps in wanted.get(&original).map(Vec::as_slice).unwrap_or_default() {
                let address = code.side_entry(moved, steps, code.entries[index])?;
                code.link_entries.push(LinkEntry { original, steps, address });
            }
        }
        for paths in std::mem::take(&mut code.cold_paths) {
            paths.emit(&mut code.out)?;
        }
        Ok(code)
    }

    fn call_steps(&mut self, moved: &Moved, steps: &[Step], destination: Destination) -> Result<()> {
        if let Some(paths) = call_steps(&mut self.out, self.directory, steps, destination, moved.live)? {
            self.cold_paths.push(paths);
        }
        Ok(())
    }

    /// Returns the address of a trampoline entry point that calls only the probe functions in `steps`, and then runs
    /// the relocated instruction `moved`. If `steps` is all of that instruction's probe functions, or none, one of its
    /// two usual `entries` serves. Otherwise new code is emitted.
    fn side_entry(&mut self, moved: &Moved, steps: &[Step], entries: EntryPoints) -> Result<Address> {
        let EntryPoints { before_hooks, after_hooks } = entries;
        if steps == moved.requirement.steps {
            return Ok(before_hooks);
        }
        if steps.is_empty() {
            return Ok(after_hooks);
        }
        let entry = self.out.here();
        self.hooks(moved, steps)?;
        let onward = self.out.jump();
        self.out.fill(onward, after_hooks)?;
        Ok(entry)
    }

    /// Emits the calls of `steps`, the JIT-compiled checks that run before the relocated instruction `moved`. If that
    /// instruction is a conditional jump, the checks that ask for its destination, and those of the edge to it, are
    /// called only when it is taken.
    fn hooks(&mut self, moved: &Moved, steps: &[Step]) -> Result<()> {
        let instruction = &moved.instruction;
        let known = Destination::Known(instruction.branch_target());
        let is_taken = |step: &Step| match step.leads_to {
            Some(address) => destination(instruction) == Some(address),
            None => step.reads_destination && (moved.jumps_out || !moved.falls_out),
        };
        let select = |is_wanted: &dyn Fn(&Step) -> bool| Vec::from_iter(steps.iter().copied().filter(is_wanted));
        let when_taken = select(&is_taken);
        let always = select(&|step| !step.reads_destination && step.leads_to.is_none());
        match FlowKind::of(instruction) {
            FlowKind::Jump => self.call_steps(moved, steps, known),
            FlowKind::IndirectJump
                if instruction.is_ip_rel_memory_operand() && steps.iter().any(|step| step.is_at_stub) =>
            {
                self.jump_from_stub(moved, steps)
            }
            FlowKind::IndirectJump => self.call_steps(moved, steps, Destination::OperandOf(instruction)),
            FlowKind::Conditional if !when_taken.is_empty() => {
                // Some checks must run only if the program's conditional jump is taken, so its condition is tested
                // here, and again by the relocated jump itself. That way, taken or not, the thread reaches one address
                // after the checks, at which the tracer can also resume it.
                let taken = self.out.jump_like(instruction, self.window.bytes_of(instruction));
                self.call_steps(moved, &always, known)?;
                let done = self.out.jump();
                self.out.fill(taken, self.out.here())?;
                self.call_steps(moved, &[always, when_taken].concat(), known)?;
                self.out.fill(done, self.out.here())
            }
            _ => self.call_steps(moved, &always, known),
        }
    }

    /// Emits the probe's calls and the jump of a PLT stub. The stub's GOT slot is read once, into r11, so that the
    /// thread jumps to the same address that the functions in `steps` were given. The ABI lets a stub change r11.
    fn jump_from_stub(&mut self, moved: &Moved, steps: &[Step]) -> Result<()> {
        let slot = MemoryOperand::with_base_displ(Register::RIP, moved.instruction.ip_rel_memory_address() as i64);
        let jump = Instruction::with1(Code::Jmp_rm64, Register::R11)?;
        self.out.instruction(Instruction::with2(Code::Mov_r64_rm64, Register::R11, slot)?)?;
        self.call_steps(moved, steps, Destination::OperandOf(&jump))?;
        self.out.instruction(jump)
    }

    /// Emits the relocated copy of the instruction `moved`, or code with the same effect. Falling through past the end
    /// of a function counts as a jump out of it, so after such an instruction this also calls the checks that ask for a
    /// jump's destination. The checks of the edge to the next instruction are called there too.
    fn instruction(&mut self, moved: &'a Moved) -> Result<()> {
        let instruction = &moved.instruction;
        let bytes = self.window.bytes_of(instruction);
        match FlowKind::of(instruction) {
            FlowKind::Jump => self.jump(moved)?,
            FlowKind::Conditional => {
                let fixup = self.out.jump_like(instruction, bytes);
                self.aim(fixup, moved)?;
            }
            // A relocated call must push the return address that the original call would have, since unwinders and some
            // callees look at it:
            //   push [rip + 1f]; jmp callee; 1: .quad original
            flow @ (FlowKind::Call | FlowKind::IndirectCall) => {
                let return_address = self.out.with_fixup(&[0xFF, 0x35]);
                if flow == FlowKind::Call {
                    self.jump(moved)?;
                } else {
                    self.out.jump_to_callee(instruction)?;
                }
                // This `int3` stops speculative execution from running past the jump into the return address that is
                // stored next.
                self.out.code.push(INT3);
                self.out.fill(return_address, self.out.here())?;
                self.out.code.extend(instruction.end().to_le_bytes());
            }
            _ => self.out.copy(bytes, instruction.start())?,
        }
        let runs_after =
            |step: &Step| step.leads_to == Some(instruction.end()) || moved.falls_out && step.reads_destination;
        let steps: Vec<_> = moved.requirement.steps.iter().copied().filter(runs_after).collect();
        if !steps.is_empty() {
            // These checks run after the relocated instruction, so the liveness that was computed for the point before
            // it does not hold. The trampoline therefore preserves the flags and the whole red zone.
            let moved = Moved { live: LiveState::ALL, ..moved.clone() };
            self.call_steps(&moved, &steps, Destination::Known(instruction.end()))?;
        }
        Ok(())
    }

    fn jump(&mut self, branch: &'a Moved) -> Result<()> {
        let fixup = self.out.jump();
        self.aim(fixup, branch)
    }

    /// Fills in `fixup`, the offset of the jump that stands for the program's `branch` in a trampoline. If the branch
    /// must go straight to a relocated copy of its destination, whose address may not be known yet, the offset is left
    /// for [`link`] to fill in.
    fn aim(&mut self, fixup: Fixup, branch: &'a Moved) -> Result<()> {
        match branch.linked_to() {
            Some((original, steps)) => self.links.push(LinkedBranch { fixup, original, steps }),
            None => self.out.refer(fixup, branch.requirement.bypass.unwrap_or(branch.instruction.branch_target()))?,
        }
        Ok(())
    }
}
