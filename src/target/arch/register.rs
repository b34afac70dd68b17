//! The registers, by the numbers that DWARF gives them. Every list of registers in the monitor is in this order.

/// A register's DWARF number: 0 to 15 are the general registers, 16 is rip, and 17 to 32 are xmm0 to xmm15.
pub type Register = u8;

pub const RAX: Register = 0;
pub const RDX: Register = 1;
pub const RCX: Register = 2;
pub const RBX: Register = 3;
pub const RSI: Register = 4;
pub const RDI: Register = 5;
pub const RBP: Register = 6;
pub const RSP: Register = 7;
pub const R8: Register = 8;
pub const R9: Register = 9;
pub const R10: Register = 10;
pub const R11: Register = 11;
pub const R12: Register = 12;
pub const R13: Register = 13;
pub const R14: Register = 14;
pub const R15: Register = 15;
pub const RIP: Register = 16;
pub const XMM0: Register = 17;

/// The number of general registers.
pub const GENERAL_COUNT: usize = 16;
/// The number of vector registers that can hold a variable.
pub const VECTOR_COUNT: usize = 16;
/// The number of registers up to and including xmm15, which is the last one that can hold a variable.
pub const COUNT: usize = XMM0 as usize + VECTOR_COUNT;

/// The values of the general registers, indexed by DWARF number, with rip last.
pub type Values = [u64; GENERAL_COUNT + 1];

/// The names of the general registers, indexed by DWARF number.
pub const NAMES: [&str; GENERAL_COUNT] =
    ["rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15"];

/// The registers, other than the stack pointer, that a System V function must preserve for its caller.
pub const CALLEE_SAVED: [Register; 6] = [RBX, RBP, R12, R13, R14, R15];
/// The registers that System V lets a function change, a bit for each DWARF number: rax, rdx, rcx, rsi, rdi and r8 to
/// r11.
pub const CALLER_SAVED_MASK: u16 = 0b0000_1111_0011_0111;
/// The registers in which a System V function takes its integer and pointer arguments, in order.
pub const SYSTEM_V_ARGUMENTS: [Register; 6] = [RDI, RSI, RDX, RCX, R8, R9];
/// The registers in which a System V function takes its floating-point arguments: xmm0 to xmm7.
pub const SYSTEM_V_FLOAT_ARGUMENTS: [Register; 8] = first_vectors();
/// The registers in which a System V function returns integers and pointers.
pub const SYSTEM_V_RESULTS: [Register; 2] = [RAX, RDX];
/// The registers in which a System V function returns floating-point numbers: xmm0 and xmm1.
pub const SYSTEM_V_FLOAT_RESULTS: [Register; 2] = first_vectors();
/// The register in which a function of either convention returns its first integer or pointer.
pub const INTEGER_RESULT: Register = RAX;
/// The register in which Go code keeps the address of the running goroutine.
pub const GO_GOROUTINE: Register = R14;
/// The register that points to the running function's frame, in code that keeps a frame pointer, as Go's does.
pub const FRAME_POINTER: Register = RBP;
/// The registers in which a Go function takes and returns integers and pointers, in order.
pub const GO_ARGUMENTS: [Register; 9] = [RAX, RBX, RCX, RDI, RSI, R8, R9, R10, R11];
/// The registers in which a Go function takes and returns floating-point numbers: xmm0 to xmm14.
pub const GO_FLOAT_ARGUMENTS: [Register; 15] = first_vectors();

/// The first `N` vector registers, from xmm0 up.
const fn first_vectors<const N: usize>() -> [Register; N] {
    let mut registers = [XMM0; N];
    let mut index = 0;
    while index < N {
        registers[index] += index as Register;
        index += 1;
    }
    registers
}

/// The register of which the one that an assembler calls `name` is a part, and the bit at which that part starts: 8 for
/// `ah`, and 0 for `al`, `eax` or `r8d`.
pub fn named(name: &str) -> Option<(Register, u8)> {
    if let Some(number) = name.strip_prefix("xmm") {
        return number.parse().ok().filter(|&number| usize::from(number) < VECTOR_COUNT).map(|it: u8| (XMM0 + it, 0));
    }
    (0..).zip(NAMES).find_map(|(register, whole)| {
        let parts = match (&whole[1..], whole.strip_suffix('x')) {
            _ if register >= R8 => [format!("{whole}d"), format!("{whole}w"), format!("{whole}b")],
            (_, Some(stem)) if name == format!("{}h", &stem[1..]) => return Some((register, 8)),
            (word, Some(stem)) => [format!("e{word}"), word.to_owned(), format!("{}l", &stem[1..])],
            (word, None) => [format!("e{word}"), word.to_owned(), format!("{word}l")],
        };
        (name == whole || parts.iter().any(|part| part == name)).then_some((register, 0))
    })
}

/// iced-x86's names for the general registers, indexed by DWARF number.
pub(in crate::target) const ICED_GENERAL: [iced_x86::Register; GENERAL_COUNT] = {
    use iced_x86::Register::*;
    [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15]
};

/// The DWARF number of the general register of which `register` is a part, as `eax` and `al` are parts of `rax`.
pub(in crate::target) fn general_from_iced(register: iced_x86::Register) -> Option<Register> {
    const IN_ENCODING_ORDER: [Register; GENERAL_COUNT] =
        [RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, R12, R13, R14, R15];
    let full = register.full_register();
    full.is_gpr64().then(|| IN_ENCODING_ORDER[full.number()])
}

/// The DWARF number of the general or vector register of which `register` is a part.
pub(in crate::target) fn from_iced(register: iced_x86::Register) -> Option<Register> {
    let full = register.full_register();
    if full.is_zmm() { Some(XMM0 + full.number() as Register) } else { general_from_iced(full) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tables_agree_on_the_numbers() {
        for (number, register) in ICED_GENERAL.into_iter().enumerate() {
            assert_eq!(from_iced(register), Some(number as Register));
            assert_eq!(format!("{register:?}").to_lowercase(), NAMES[number]);
        }
        assert_eq!(from_iced(iced_x86::Register::XMM14), GO_FLOAT_ARGUMENTS.last().copied());
    }
}
