//! Follows a function's arguments as its code copies them between registers and the stack.

use std::collections::{BTreeMap, HashMap};

use iced_x86::{Mnemonic, OpKind};

use super::register::{self, CALLEE_SAVED, RAX, RSP, Register, XMM0, from_iced};
use super::{Access, AccessFinder, Instruction};

/// The low `size` bytes of the value that `register` had at the function's entry.
#[derive(Clone, Copy)]
pub struct EntryValue {
    pub register: Register,
    pub size: u64,
}

/// Finds the argument registers that a function's prologue spills to its stack frame. `code` starts at the function's
/// entry, and is read up to its first branch or call. The result is keyed by stack slot, as a base register and an
/// offset: `(RBP, -8)` for `mov [rbp - 8], rdi`.
pub fn spills(code: impl Iterator<Item = Instruction>) -> BTreeMap<(Register, i64), EntryValue> {
    let all = 0..register::COUNT as Register;
    let mut registers: HashMap<_, _> = all.map(|register| (register, EntryValue { register, size: 8 })).collect();
    let mut slots: HashMap<_, Option<EntryValue>> = HashMap::new();
    let mut spills = BTreeMap::new();
    let mut finder = AccessFinder::new();
    for instruction in code.take_while(Instruction::is_straight) {
        let raw = &instruction.0;
        let slot = instruction.slot();
        let in_operand = |operand| registers.get(&from_iced(raw.op_register(operand))?).copied();
        let source = match raw.mnemonic() {
            Mnemonic::Mov | Mnemonic::Movss | Mnemonic::Movsd | Mnemonic::Movaps => match raw.op1_kind() {
                OpKind::Memory => slot.and_then(|slot| slots.get(&slot).copied().flatten()),
                _ => in_operand(1),
            },
            // Compilers mask a `bool` with 1 before they store it.
            Mnemonic::And if raw.try_immediate(1).is_ok_and(|mask| mask == 1) => in_operand(0),
            _ => None,
        };
        let destination_size = match raw.op0_kind() {
            OpKind::Memory => raw.memory_size().size(),
            _ => raw.op0_register().size(),
        };
        let source = source.map(|value| EntryValue { size: value.size.min(destination_size as u64), ..value });

        for (register, access) in finder.registers(&instruction) {
            if access != Access::Read {
                registers.remove(&register);
            }
        }
        match (raw.op0_kind(), slot) {
            (OpKind::Register, _) => {
                if let (Some(destination), Some(source)) = (from_iced(raw.op0_register()), source) {
                    registers.insert(destination, source);
                }
            }
            (OpKind::Memory, Some(slot)) => {
                // Only the first value that the prologue stores in a stack slot can be a spilled parameter. A later
                // store reuses the slot.
                let is_first = slots.insert(slot, source).is_none();
                if is_first && let Some(source) = source {
                    spills.insert(slot, source);
                }
            }
            _ => {}
        }
    }
    spills
}

/// What a register or a stack slot is known to hold on every path to an instruction, in the data-flow analysis that
/// follows a function's arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Content {
    /// The register is caller-saved, and a call has run since it was last written. Code reads such a register only if
    /// the compiler knows that this particular callee preserves it.
    Unspecified,
    /// The value that this register held at the function's entry.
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

/// The state, at one instruction, of a data-flow analysis that tracks which registers and stack slots still hold a
/// function's original arguments. It shows whether a helper that jumps back to the function's entry only retries the
/// same call, which must not be counted twice.
#[derive(Clone, PartialEq, Eq)]
pub struct ArgumentState {
    registers: [Content; register::COUNT],
    /// What each stack slot is known to hold, such as a saved argument. The key is the slot's offset from the stack
    /// pointer at the function's entry.
    slots: BTreeMap<i64, Content>,
    /// The offset of the stack pointer from its value at the analysed function's entry: -8 after one `push`.
    stack_pointer: i64,
    /// Whether the analysed function has made a call or stored outside its stack frame, or an argument on the stack has
    /// been overwritten. A jump back to its entry is then a new call, and not a retry of this one.
    has_effects: bool,
}

impl ArgumentState {
    pub fn at_entry() -> ArgumentState {
        let registers = std::array::from_fn(|register| Content::Original(register as Register));
        ArgumentState { registers, slots: BTreeMap::new(), stack_pointer: 0, has_effects: false }
    }

    /// Merges the data-flow states of two control-flow paths that join. A register or stack slot keeps its known
    /// contents only if both paths agree on them.
    pub fn meet(&self, other: &ArgumentState) -> ArgumentState {
        let mut met = self.clone();
        for (own, theirs) in met.registers.iter_mut().zip(other.registers) {
            *own = own.meet(theirs);
        }
        met.slots.retain(|offset, content| other.slots.get(offset) == Some(content));
        met.has_effects |= other.has_effects;
        met
    }

    /// Applies one instruction to the data-flow state. `is_own` says that the instruction is in the analysed function,
    /// and not in a helper that it jumped to: a helper's calls and stores do not count as side effects.
    pub fn execute(&mut self, instruction: &Instruction, is_own: bool, finder: &mut AccessFinder) {
        if instruction.is_any_call() {
            self.call(is_own);
            return;
        }
        let content = self.copied_by(instruction);
        if finder.memory(instruction).any(|used| used.access.may_write()) {
            let slot =
                if instruction.is_push() { Some(self.stack_pointer.wrapping_sub(8)) } else { self.slot(instruction) };
            match slot {
                Some(slot) if slot < 0 => {
                    self.slots.insert(slot, content);
                }
                Some(_) => self.has_effects = true,
                None => self.has_effects |= is_own,
            }
        }
        for (register, access) in finder.registers(instruction) {
            if access.may_write()
                && let Some(held) = self.registers.get_mut(usize::from(register))
            {
                *held = content;
            }
        }
        self.stack_pointer = self.stack_pointer.wrapping_add(stack_pointer_change(instruction));
    }

    /// Whether a jump to the function's entry would now only retry the same call: the function has had no side effect,
    /// and the registers in `arguments`, of which there must be at least one, still hold the values that the caller
    /// passed.
    pub fn repeats_call(&self, arguments: &[Register]) -> bool {
        let is_kept = |&argument: &Register| {
            [Content::Original(argument), Content::Unspecified].contains(&self.registers[usize::from(argument)])
        };
        !self.has_effects && !arguments.is_empty() && arguments.iter().all(is_kept)
    }

    /// If the instruction's memory operand is `[rsp + offset]`, the stack slot that it names, as an offset from the
    /// stack pointer at the function's entry.
    fn slot(&self, instruction: &Instruction) -> Option<i64> {
        let (base, offset) = instruction.slot()?;
        (base == RSP).then(|| self.stack_pointer.wrapping_add(offset))
    }

    /// The value that a `mov`, `push` or `pop` copies to its destination, such as one of the function's original
    /// arguments. Any other instruction gives `Content::Other`.
    fn copied_by(&self, instruction: &Instruction) -> Content {
        let register = |operand| self.registers.get(usize::from(from_iced(instruction.0.op_register(operand))?));
        let content = match instruction.0.mnemonic() {
            Mnemonic::Push => register(0),
            Mnemonic::Pop => self.slots.get(&self.stack_pointer),
            Mnemonic::Mov | Mnemonic::Movss | Mnemonic::Movsd | Mnemonic::Movaps | Mnemonic::Movapd => {
                match instruction.0.op1_kind() {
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
}

/// The number of bytes that a push, a pop, or an addition or subtraction of a constant adds to the stack pointer.
fn stack_pointer_change(Instruction(instruction): &Instruction) -> i64 {
    let amount = instruction.try_immediate(1).ok().filter(|_| from_iced(instruction.op0_register()) == Some(RSP));
    match (instruction.mnemonic(), amount) {
        (Mnemonic::Add, Some(amount)) => amount as i64,
        (Mnemonic::Sub, Some(amount)) => (amount as i64).wrapping_neg(),
        _ => instruction.stack_pointer_increment().into(),
    }
}
