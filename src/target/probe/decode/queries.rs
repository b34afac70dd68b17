//! The questions that other modules ask about machine code.

use iced_x86::{Code, InstructionInfoFactory, OpAccess};

use super::InstructionAddresses;
use super::{FlowKind, Listing, decoder, destination};
use crate::base::address::Address;
use crate::target::arch::register::{RSP, general_from_iced};
use crate::target::probe::Body;

/// The returns and jumps by which a thread may leave a function, or one contiguous part of it. Calls do not count.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exits {
    /// The addresses of the `ret` instructions.
    pub returns: Vec<Address>,
    /// The address of each jump that may leave the code, with its destination unless the jump is indirect. If the code
    /// falls through at its end, its last instruction counts as such a jump.
    pub jumps: Vec<(Address, Option<Address>)>,
    /// Whether a `ret` is really an indirect branch, to an address that was just stored over the return address.
    pub has_retpoline: bool,
}

pub fn exits(body: &Body) -> Exits {
    let listing = Listing::new(body);
    let mut exits = Exits::default();
    for (index, instruction) in listing.instructions[..listing.own].iter().enumerate() {
        if listing.flow(index) == FlowKind::Return {
            exits.returns.push(instruction.start());
            exits.has_retpoline |= listing.instructions[..index].last().is_some_and(replaces_return_address);
        }
        if listing.jumps_out(index) {
            exits.jumps.push((instruction.start(), destination(instruction)));
        }
        if listing.falls_out(index) {
            exits.jumps.push((instruction.start(), Some(instruction.end())));
        }
    }
    exits
}

fn replaces_return_address(instruction: &iced_x86::Instruction) -> bool {
    instruction.code() == Code::Mov_rm64_r64
        && instruction.memory_base() == iced_x86::Register::RSP
        && instruction.memory_index() == iced_x86::Register::None
        && instruction.memory_displacement64() == 0
}

/// The direct jumps in the machine code of `body`, conditional ones included: the address and the destination of each.
pub fn branches(body: &Body) -> Vec<(Address, Address)> {
    let listing = Listing::new(body);
    let jumps = listing.instructions[..listing.own]
        .iter()
        .filter(|it| matches!(FlowKind::of(it), FlowKind::Jump | FlowKind::Conditional));
    jumps.filter_map(|instruction| Some((instruction.start(), destination(instruction)?))).collect()
}

/// The addresses of the instructions in `body` before which the status flags are dead, so that a probe there need not
/// preserve them.
#[cfg(feature = "internals")]
pub fn with_dead_flags(body: &Body) -> Vec<Address> {
    let listing = Listing::new(body);
    let dead = (0..listing.own).filter(|&index| !listing.live_at(index).flags);
    dead.map(|index| listing.instructions[index].start()).collect()
}

/// The length of the instruction that `bytes` start with, or `None` if they start with no valid one.
pub fn instruction_length(bytes: &[u8]) -> Option<usize> {
    let instruction = decoder(bytes, Address::ZERO).decode();
    (!instruction.is_invalid()).then(|| instruction.len())
}

/// Whether `bytes` start with `syscall` or `int 0x80`.
pub fn enters_kernel(bytes: &[u8]) -> bool {
    let instruction = decoder(bytes, Address::ZERO).decode();
    instruction.code() == Code::Syscall || (instruction.code() == Code::Int_imm8 && instruction.immediate8() == 0x80)
}

/// How an instruction uses memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryAccess {
    /// The address of the instruction.
    pub address: Address,
    pub reads: bool,
    pub writes: bool,
}

/// How the instruction of `body` that ends at `pc` uses memory, if there is one and it does. A watchpoint stops a
/// thread at such a `pc`.
pub fn access_before(body: &Body, pc: Address) -> Option<MemoryAccess> {
    let instruction = decoder(&body.code, body.address).into_iter().find(|it| it.end() >= pc)?;
    let mut factory = InstructionInfoFactory::new();
    let memory = factory.info(&instruction).used_memory();
    let reads = memory.iter().any(|used| is_read(used.access()));
    let writes = memory.iter().any(|used| is_write(used.access()));
    (instruction.end() == pc && (reads || writes)).then_some(MemoryAccess {
        address: instruction.start(),
        reads,
        writes,
    })
}

fn is_read(access: OpAccess) -> bool {
    matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn is_write(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

/// The registers that a generated function may change, as two masks. The first has the general registers other than rsp
/// that `code` writes, by DWARF number. The second has the XMM registers that it uses at all.
pub fn registers_written(code: &[u8]) -> (u16, u16) {
    let mut general = 0;
    let mut vectors = 0;
    let mut factory = InstructionInfoFactory::new();
    let mut seen = vec![false; code.len()];
    // Data between instructions throws a linear sweep off, so decoding also starts wherever a branch may go.
    let mut pending = vec![0];
    while let Some(offset) = pending.pop() {
        if seen.get(offset) != Some(&false) {
            continue;
        }
        seen[offset] = true;
        let instruction = decoder(&code[offset..], Address::new(offset as u64)).decode();
        let next = offset + instruction.len().max(1);
        pending.push(next);
        if let Some(target) = destination(&instruction) {
            pending.push(target.get() as usize);
        }
        if FlowKind::of(&instruction) == FlowKind::IndirectJump {
            pending.extend(jump_table(code, next));
        }
        for used in factory.info(&instruction).used_registers() {
            let register = used.register().full_register();
            if register.is_zmm() && register.number() < 16 {
                vectors |= 1 << register.number();
            } else if is_write(used.access())
                && let Some(number) = general_from_iced(register)
            {
                general |= 1 << number;
            }
        }
    }
    (general & !(1 << RSP), vectors)
}

/// The offsets in `code` that the jump table at the offset `table` may lead to. Cranelift puts a table right behind its
/// jump, and each entry is a 32-bit distance from the table's start.
fn jump_table(code: &[u8], table: usize) -> impl Iterator<Item = usize> {
    let (entries, _) = code[table..].as_chunks();
    entries.iter().map_while(move |&entry| {
        table.checked_add_signed(i32::from_le_bytes(entry) as isize).filter(|&target| target < code.len())
    })
}
