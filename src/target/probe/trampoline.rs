//! Turns windows into trampolines in the target.
//!
//! For each moved instruction a trampoline has its hooks and then its copy, or an equivalent. It ends with a jump back.
//! Behind that come the side entries of branches that skip some hooks, and the rare paths of the hooks.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use iced_x86::{Code, Instruction, MemoryOperand, Register};

use super::arena::{Arena, Placement};
use super::emitter::{BETWEEN, Blank, Emitter, offset};
use super::listing::{Flow, Live};
use super::save::{ColdPaths, Destination, call_steps};
use super::window::{Moved, Window};
use super::{Directory, Door, INT3, JUMP, Position, Step, Target};

/// A segment override, which changes nothing about a jump.
const IDLE_PREFIX: u8 = 0x3E;

/// The places in a trampoline that belong to one moved instruction.
#[derive(Clone, Copy)]
pub struct Entries {
    pub before_hooks: u64,
    pub after_hooks: u64,
    /// The byte at `before_hooks`.
    pub first_byte: u8,
}

/// What each address in a piece of our code means.
pub struct CodeMap {
    pub range: Range<u64>,
    pub marks: BTreeMap<u64, Position>,
    pub stretches: BTreeMap<u64, Position>,
    pub frame_entries: Vec<(u64, u64)>,
}

impl CodeMap {
    pub fn position(&self, pc: u64) -> Position {
        let stretch = || self.stretches.range(..=pc).next_back().map(|(_, position)| position);
        self.marks.get(&pc).or_else(stretch).copied().unwrap_or(BETWEEN)
    }
}

pub struct Trampoline {
    pub window: Window,
    pub map: Arc<CodeMap>,
    /// What the window's patched bytes hold while it is in use.
    pub patch: Vec<u8>,
    /// In the order of the window's instructions.
    pub entries: Vec<Entries>,
}

impl Trampoline {
    pub fn entries_for(&self, original: u64) -> Option<Entries> {
        self.window.starts().position(|start| start == original).map(|index| self.entries[index])
    }
}

/// Writes the trampolines of windows that may be linked to each other. `None` if there is no room for them.
pub fn build(
    group: &[Window],
    directory: Directory,
    arena: &mut Arena,
    target: &mut dyn Target,
) -> Result<Option<Vec<Trampoline>>> {
    let mut wanted = SideEntries::new();
    for (address, steps) in group.iter().flat_map(|window| &window.moved).filter_map(Moved::linked_to) {
        let variants = wanted.entry(address).or_default();
        if !variants.contains(&steps) {
            variants.push(steps);
        }
    }

    let mut drafts: Vec<Draft> = Vec::new();
    let mut neighbours: Option<Range<u64>> = None;
    for window in group {
        let trial = Draft::new(window, window.address, directory, &wanted)?.out;
        let size = trial.code.len() as u64 + trial.slack;
        let linked = neighbours.iter().flat_map(|range| [range.start, range.end]);
        let placement = Placement::new(window, size, trial.references.iter().copied().chain(linked));
        let Some(base) = arena.allocate(target, &placement)? else { return Ok(None) };
        neighbours = Some(neighbours.map_or(base..base + size, |it| it.start.min(base)..it.end.max(base + size)));
        drafts.push(Draft::new(window, base, directory, &wanted)?);
    }

    let mut offered: HashMap<u64, Vec<_>> = HashMap::new();
    for &(address, steps, entry) in drafts.iter().flat_map(|draft| &draft.offered) {
        offered.entry(address).or_default().push((steps, entry));
    }
    let finish = |mut draft: Draft| {
        for (blank, address, steps) in std::mem::take(&mut draft.links) {
            let entry = offered.get(&address).into_iter().flatten().find(|(runs, _)| *runs == steps);
            draft.out.fill(blank, entry.with_context(|| format!("the code at {address:#x} was not moved"))?.1)?;
        }
        draft.write(target)
    };
    drafts.into_iter().map(finish).collect::<Result<_>>().map(Some)
}

/// For each address that links lead to, the different lists of steps that they run there.
type SideEntries<'a> = HashMap<u64, Vec<&'a [Step]>>;

/// A trampoline whose links are still blank.
struct Draft<'a> {
    window: &'a Window,
    base: u64,
    directory: Directory,
    out: Emitter,
    cold_paths: Vec<ColdPaths>,
    /// The addresses before and after the hooks of each instruction.
    entries: Vec<(u64, u64)>,
    /// Each link's blank, the original destination, and the steps to run there.
    links: Vec<(Blank, u64, &'a [Step])>,
    /// An original address, steps to run there, and the entry that does so.
    offered: Vec<(u64, &'a [Step], u64)>,
}

impl<'a> Draft<'a> {
    fn new(window: &'a Window, base: u64, directory: Directory, wanted: &SideEntries<'a>) -> Result<Self> {
        let mut draft = Self {
            window,
            base,
            directory,
            out: Emitter::new(base),
            cold_paths: Vec::new(),
            entries: Vec::new(),
            links: Vec::new(),
            offered: Vec::new(),
        };
        for moved in &window.moved {
            let (original, before_hooks) = (moved.instruction.ip(), draft.out.here());
            draft.out.mark(Position::At { original, hooks_done: false });
            draft.hooks(moved, &moved.duty.steps)?;
            draft.entries.push((before_hooks, draft.out.here()));
            draft.out.mark(Position::At { original, hooks_done: true });
            draft.instruction(moved)?;
        }
        if let Some(last) = window.moved.last().map(|moved| &moved.instruction)
            && (Flow::of(last).falls_through() || Flow::of(last) == Flow::Trap)
        {
            draft.out.mark(Position::At { original: last.next_ip(), hooks_done: false });
            let back = draft.out.jump();
            draft.out.refer(back, last.next_ip())?;
        }
        for (index, moved) in window.moved.iter().enumerate() {
            for &steps in wanted.get(&moved.instruction.ip()).into_iter().flatten() {
                let entry = draft.side_entry(moved, steps, draft.entries[index])?;
                draft.offered.push((moved.instruction.ip(), steps, entry));
            }
        }
        for paths in std::mem::take(&mut draft.cold_paths) {
            paths.emit(&mut draft.out)?;
        }
        Ok(draft)
    }

    fn call_steps(&mut self, moved: &Moved, steps: &[Step], destination: Destination) -> Result<()> {
        let paths = call_steps(&mut self.out, self.directory, steps, destination, moved.live)?;
        self.cold_paths.extend(paths);
        Ok(())
    }

    /// Finds or emits an entry that runs just these steps, and then the instruction.
    fn side_entry(&mut self, moved: &Moved, steps: &[Step], (before_hooks, after_hooks): (u64, u64)) -> Result<u64> {
        if steps == moved.duty.steps {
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

    /// Emits the calls of those steps that come before the instruction.
    fn hooks(&mut self, moved: &Moved, steps: &[Step]) -> Result<()> {
        let instruction = &moved.instruction;
        let known = Destination::Known(instruction.near_branch64());
        let (when_taken, always): (Vec<Step>, Vec<Step>) = steps.iter().partition(|step| step.reads_destination);
        match Flow::of(instruction) {
            Flow::Jump => self.call_steps(moved, steps, known),
            Flow::IndirectJump
                if instruction.is_ip_rel_memory_operand() && steps.iter().any(|step| step.is_at_stub) =>
            {
                self.jump_from_stub(moved, steps)
            }
            Flow::IndirectJump => self.call_steps(moved, steps, Destination::OperandOf(instruction)),
            Flow::Conditional if !when_taken.is_empty() && (moved.jumps_out || !moved.falls_out) => {
                // The condition is tested twice, so that there is one place where all hooks are done.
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

    /// Emits the hooks and the jump of a PLT stub. Its slot is read once, so that the thread goes where the steps were
    /// told that it would. The ABI lets a stub change r11.
    fn jump_from_stub(&mut self, moved: &Moved, steps: &[Step]) -> Result<()> {
        let slot = MemoryOperand::with_base_displ(Register::RIP, moved.instruction.ip_rel_memory_address() as i64);
        let jump = Instruction::with1(Code::Jmp_rm64, Register::R11)?;
        self.out.instruction(Instruction::with2(Code::Mov_r64_rm64, Register::R11, slot)?)?;
        self.call_steps(moved, steps, Destination::OperandOf(&jump))?;
        self.out.instruction(jump)
    }

    fn instruction(&mut self, moved: &'a Moved) -> Result<()> {
        let instruction = &moved.instruction;
        let bytes = self.window.bytes_of(instruction);
        match Flow::of(instruction) {
            Flow::Jump => self.jump(moved)?,
            Flow::Conditional => {
                let blank = self.out.jump_like(instruction, bytes);
                self.aim(blank, moved)?;
            }
            // Unwinders, and callees that look at their return address, must see the original one:
            //   push [rip + 1f]; jmp callee; 1: .quad original
            flow @ (Flow::Call | Flow::IndirectCall) => {
                let return_address = self.out.with_blank(&[0xFF, 0x35]);
                if flow == Flow::Call { self.jump(moved) } else { self.out.jump_to_callee(instruction) }?;
                // Stops speculation from running on into the data.
                self.out.code.push(INT3);
                self.out.fill(return_address, self.out.here())?;
                self.out.code.extend(instruction.next_ip().to_le_bytes());
            }
            _ => self.out.copy(bytes, instruction.ip())?,
        }
        if moved.falls_out {
            let steps: Vec<_> = moved.duty.steps.iter().copied().filter(|step| step.reads_destination).collect();
            // The instruction has run, so what was dead before it may now be live.
            let moved = Moved { live: Live::ALL, ..moved.clone() };
            self.call_steps(&moved, &steps, Destination::Known(instruction.next_ip()))?;
        }
        Ok(())
    }

    fn jump(&mut self, branch: &'a Moved) -> Result<()> {
        let blank = self.out.jump();
        self.aim(blank, branch)
    }

    fn aim(&mut self, blank: Blank, branch: &'a Moved) -> Result<()> {
        match branch.linked_to() {
            Some((address, steps)) => self.links.push((blank, address, steps)),
            None => self.out.refer(blank, branch.duty.bypass.unwrap_or(branch.instruction.near_branch64()))?,
        }
        Ok(())
    }

    fn write(self, target: &mut dyn Target) -> Result<Trampoline> {
        let Self { window, base, out, entries, .. } = self;
        let mut patch = vec![INT3; window.patched().count()];
        if window.door == Door::Jump {
            let mut jump = vec![IDLE_PREFIX; window.prefixes()];
            jump.push(JUMP);
            jump.extend(offset(window.jump_end(), base)?);
            // A punned jump ends in bytes that are there already.
            let length = jump.len().min(patch.len());
            patch[..length].copy_from_slice(&jump[..length]);
        }
        target.write(base, &out.code)?;
        let entries = entries.into_iter().map(|(before_hooks, after_hooks)| Entries {
            before_hooks,
            after_hooks,
            first_byte: out.code[(before_hooks - base) as usize],
        });
        let entries = entries.collect();
        Ok(Trampoline { window: window.clone(), map: Arc::new(out.into_map()), patch, entries })
    }
}
