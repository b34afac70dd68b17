//! Questions about machine code that change nothing.

use iced_x86::{Code, InstructionInfoFactory, OpAccess};

use super::Body;
use super::listing::{Flow, Listing, decoder, destination};
use super::save::{STACK_POINTER, dwarf_number};

/// The instructions by which a body may be left, other than calls.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exits {
    pub returns: Vec<u64>,
    /// Each with its destination, unless it is indirect. Falling off the end is a jump from the last instruction.
    pub jumps: Vec<(u64, Option<u64>)>,
    /// Whether a `ret` is an indirect branch in disguise, to an address that was stored over the return address.
    pub has_retpoline: bool,
}

pub fn exits(body: &Body) -> Exits {
    let listing = Listing::new(body);
    let mut exits = Exits::default();
    for (index, instruction) in listing.instructions[..listing.own].iter().enumerate() {
        if listing.flow(index) == Flow::Return {
            exits.returns.push(instruction.ip());
            exits.has_retpoline |= listing.instructions[..index].last().is_some_and(replaces_return_address);
        }
        if listing.jumps_out(index) {
            exits.jumps.push((instruction.ip(), destination(instruction)));
        }
        if listing.falls_out(index) {
            exits.jumps.push((instruction.ip(), Some(instruction.next_ip())));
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

/// The direct branches of a body, each with its destination.
pub fn branches(body: &Body) -> Vec<(u64, u64)> {
    let listing = Listing::new(body);
    let jumps =
        listing.instructions[..listing.own].iter().filter(|it| matches!(Flow::of(it), Flow::Jump | Flow::Conditional));
    jumps.filter_map(|instruction| Some((instruction.ip(), destination(instruction)?))).collect()
}

/// The instructions of a body before which a hook need not keep the status flags.
#[cfg(feature = "internals")]
pub fn with_dead_flags(body: &Body) -> Vec<u64> {
    let listing = Listing::new(body);
    let dead = (0..listing.own).filter(|&index| !listing.live_at(index).flags);
    dead.map(|index| listing.instructions[index].ip()).collect()
}

pub fn instruction_length(bytes: &[u8]) -> Option<usize> {
    let instruction = decoder(bytes, 0).decode();
    (!instruction.is_invalid()).then(|| instruction.len())
}

/// Whether the bytes start with `syscall` or `int 0x80`.
pub fn enters_kernel(bytes: &[u8]) -> bool {
    let instruction = decoder(bytes, 0).decode();
    instruction.code() == Code::Syscall || (instruction.code() == Code::Int_imm8 && instruction.immediate8() == 0x80)
}

/// How an instruction uses memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// The address of the instruction.
    pub address: u64,
    pub reads: bool,
    pub writes: bool,
}

/// The memory use of the instruction that ends at `pc`, if there is one and it uses memory.
pub fn access_before(body: &Body, pc: u64) -> Option<Access> {
    let instruction = decoder(&body.code, body.address).into_iter().find(|it| it.next_ip() >= pc)?;
    let mut factory = InstructionInfoFactory::new();
    let memory = factory.info(&instruction).used_memory();
    let reads = memory.iter().any(|used| is_read(used.access()));
    let writes = memory.iter().any(|used| is_write(used.access()));
    (instruction.next_ip() == pc && (reads || writes)).then_some(Access { address: instruction.ip(), reads, writes })
}

fn is_read(access: OpAccess) -> bool {
    matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn is_write(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

/// The general registers other than rsp that generated code may write, a bit for each DWARF number, and the XMM
/// registers that it touches.
pub fn registers_written(code: &[u8]) -> (u16, u16) {
    let (mut general, mut vectors) = (0, 0);
    let mut factory = InstructionInfoFactory::new();
    let mut seen = vec![false; code.len()];
    // Data between instructions throws a plain sweep off, so decoding also starts wherever a branch may go.
    let mut pending = vec![0];
    while let Some(offset) = pending.pop() {
        if seen.get_mut(offset).is_none_or(|seen| std::mem::replace(seen, true)) {
            continue;
        }
        let instruction = decoder(&code[offset..], offset as u64).decode();
        let next = offset + instruction.len().max(1);
        pending.push(next);
        pending.extend(destination(&instruction).map(|target| target as usize));
        if Flow::of(&instruction) == Flow::IndirectJump {
            pending.extend(jump_table(code, next));
        }
        for used in factory.info(&instruction).used_registers() {
            let register = used.register().full_register();
            if register.is_zmm() && register.number() < 16 {
                vectors |= 1 << register.number();
            } else if is_write(used.access()) {
                general |= dwarf_number(register).map_or(0, |number| 1 << number);
            }
        }
    }
    (general & !(1 << STACK_POINTER), vectors)
}

/// Cranelift puts a table right behind its jump, as 32-bit offsets from the table's start.
fn jump_table(code: &[u8], table: usize) -> impl Iterator<Item = usize> {
    let entries = code[table..].as_chunks().0.iter();
    entries.map_while(move |&entry| {
        table.checked_add_signed(i32::from_le_bytes(entry) as isize).filter(|&target| target < code.len())
    })
}
