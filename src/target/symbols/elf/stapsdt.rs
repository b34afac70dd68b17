//! Reads the notes by which `<sys/sdt.h>` describes static probes, and the operands in them.
//!
//! A note has the address of a `nop`, that of a semaphore, two names, and arguments such as `-4@%edi 8@16(%rsp) 8f@%xmm0`.
//! Each argument is a size, negative if signed and with `f` for a float, and an operand as the compiler gave it to the
//! assembler.

use object::LittleEndian;
use object::elf::FileHeader64;
use object::read::elf::NoteIterator;

use super::{Elf, number};
use crate::base::address::FileAddress;
use crate::target::arch::register;
use crate::target::symbols::{Location, Operator, ProbeArgument, Term};

const NOTE_TYPE: u32 = 3;
/// The size of the three addresses with which a note starts.
const ADDRESSES_SIZE: usize = 24;

pub struct Note {
    pub provider: String,
    pub name: String,
    pub address: FileAddress,
    pub semaphore: Option<FileAddress>,
    pub arguments: String,
}

/// The notes of `elf`, up to the first that is damaged.
pub fn notes(elf: &Elf) -> Vec<Note> {
    let Ok(section) = elf.contents(".note.stapsdt") else { return Vec::new() };
    let notes = NoteIterator::<FileHeader64<LittleEndian>>::new(LittleEndian, 4, section.bytes());
    let notes = notes.into_iter().flatten().map_while(Result::ok);
    let probes = notes.filter(|note| note.name() == b"stapsdt" && note.n_type(LittleEndian).0 == NOTE_TYPE);
    let base = elf.section(".stapsdt.base").map(|section| section.addresses.start.get());
    probes.filter_map(|note| read_note(note.desc(), base)).collect()
}

/// Reads a note of a file whose section `.stapsdt.base` is at `base`. The note says where that was when the file was
/// linked, so that its addresses can be corrected if a tool such as `prelink` has moved the file since.
fn read_note(bytes: &[u8], base: Option<u64>) -> Option<Note> {
    let [address, linked_base, semaphore] = [0, 8, 16].map(|offset| number(bytes, offset, 8));
    let shift = base.zip(linked_base.filter(|&linked| linked != 0)).map_or(0, |(now, linked)| now.wrapping_sub(linked));
    let moved = |address: u64| FileAddress::new(address.wrapping_add(shift));
    let mut strings = bytes.get(ADDRESSES_SIZE..)?.split(|&byte| byte == 0).map(String::from_utf8_lossy);
    Some(Note {
        provider: strings.next()?.into(),
        name: strings.next()?.into(),
        address: moved(address?),
        semaphore: semaphore.filter(|&address| address != 0).map(moved),
        arguments: strings.next().unwrap_or_default().into(),
    })
}

/// Gives the value of a symbol in an operand, such as `count` or `count@tpoff`, or says why it has none.
pub type Resolve<'a> = &'a dyn Fn(&str) -> Result<Term, String>;

/// The arguments in the text of a note.
pub fn arguments(text: &str, resolve: Resolve) -> Vec<ProbeArgument> {
    // An operand can have spaces too, but only in a note in which every argument starts with its size.
    let has_sizes = sized(text.trim_start()).is_some();
    let mut texts: Vec<String> = Vec::new();
    for word in text.split_ascii_whitespace().filter(|word| *word != ":") {
        match texts.last_mut() {
            Some(last) if has_sizes && sized(word).is_none() => last.push_str(word),
            _ => texts.push(word.to_owned()),
        }
    }
    let argument = |text: &String| {
        let (size, is_float, operand) = sized(text).unwrap_or((8, false, text));
        let location = match (size.unsigned_abs(), is_float) {
            (4 | 8, _) | (1 | 2, false) => location(operand, resolve),
            (size, _) => Err(format!("a value of {size} bytes cannot be read")),
        };
        let location = location.map_err(|why| format!("the probe has it as `{text}`, and {why}"));
        ProbeArgument { location, size: size.unsigned_abs(), is_signed: size < 0, is_float }
    };
    texts.iter().map(argument).collect()
}

/// The signed size of an argument such as `-4@%edi`, whether it is a float, and its operand.
fn sized(text: &str) -> Option<(i8, bool, &str)> {
    let (kind, operand) = text.split_once('@')?;
    Some((kind.trim_end_matches('f').parse().ok()?, kind.ends_with('f'), operand))
}

fn not_understood() -> String {
    "that is not an operand in AT&T syntax".into()
}

fn location(operand: &str, resolve: Resolve) -> Result<Location, String> {
    if let Some(constant) = operand.strip_prefix('$') {
        return sum(constant, resolve).map(Location::Value);
    }
    if let Some(rest) = operand.strip_prefix("%fs:") {
        return Ok(Location::Memory(Term::ThreadPointer.combine(Operator::Add, address(rest, resolve)?)));
    }
    if operand.starts_with('%') {
        return register(operand).map(Location::Value);
    }
    // In Intel's syntax these would be a constant and a register, so they are not taken for absolute addresses.
    let is_intel = integer(operand.trim_start_matches('-')).is_some() || register::named(operand).is_some();
    if is_intel { Err(not_understood()) } else { address(operand, resolve).map(Location::Memory) }
}

/// A term whose low bits are the register `name`, such as `%ah`.
fn register(name: &str) -> Result<Term, String> {
    let (register, shift) = name.strip_prefix('%').and_then(register::named).ok_or_else(not_understood)?;
    let whole = Term::Register(register);
    Ok(if shift == 0 { whole } else { whole.combine(Operator::ShiftRight, Term::Constant(shift.into())) })
}

/// The address `displacement(base,index,scale)`, of which every part is optional.
fn address(operand: &str, resolve: Resolve) -> Result<Term, String> {
    let Some((displacement, registers)) = operand.strip_suffix(')').and_then(|rest| rest.rsplit_once('(')) else {
        return sum(operand, resolve);
    };
    let displacement = if displacement.is_empty() { Term::Constant(0) } else { sum(displacement, resolve)? };
    let (base, index, scale) = match registers.split(',').collect::<Vec<_>>()[..] {
        // The assembler would make this relative to the next instruction, so that it means the symbol itself.
        ["%rip"] if matches!(displacement, Term::Address(_)) => return Ok(displacement),
        [base] => (base, "", "1"),
        [base, index] => (base, index, "1"),
        [base, index, scale] => (base, index, scale),
        _ => return Err(not_understood()),
    };
    let mut address = displacement;
    if !index.is_empty() {
        let scale = Term::Constant(integer(scale).ok_or_else(not_understood)?);
        address = register(index)?.combine(Operator::Multiply, scale).combine(Operator::Add, address);
    }
    Ok(if base.is_empty() { address } else { register(base)?.combine(Operator::Add, address) })
}

/// The value of an expression such as `-8`, `16+table` or `table-4`, which can have one symbol.
fn sum(text: &str, resolve: Resolve) -> Result<Term, String> {
    let (mut symbol, mut offset) = (None, 0_u64);
    let signed = text.replace('-', "+-");
    for term in signed.strip_prefix('+').unwrap_or(&signed).split('+') {
        let is_symbol = !term.is_empty() && term.chars().all(|it| it.is_alphanumeric() || "_.$@".contains(it));
        match (term.strip_prefix('-').and_then(integer), integer(term)) {
            (Some(value), _) => offset = offset.wrapping_sub(value),
            (_, Some(value)) => offset = offset.wrapping_add(value),
            _ if is_symbol && symbol.is_none() => symbol = Some(resolve(term)?),
            _ => return Err(not_understood()),
        }
    }
    Ok(symbol.unwrap_or(Term::Constant(0)).offset_by(offset as i64))
}

fn integer(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => u64::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::arch::register::{R8, RAX, RBP, RDX, XMM0};

    fn resolve(name: &str) -> Result<Term, String> {
        if name == "table" { Ok(Term::Address(FileAddress::new(0x1000))) } else { Err("it is unknown".into()) }
    }

    #[test]
    fn every_form_of_operand_is_located() {
        let scaled = Term::Register(RDX).combine(Operator::Multiply, Term::Constant(4));
        let table = |offset: u64| Term::Address(FileAddress::new(0x1000 + offset));
        for (text, expected) in [
            ("-4@$-1", Location::Value(Term::Constant(u64::MAX))),
            ("8@$0x10", Location::Value(Term::Constant(16))),
            ("1@%r8b", Location::Value(Term::Register(R8))),
            ("%eax", Location::Value(Term::Register(RAX))),
            ("1@%ah", Location::Value(Term::Register(RAX).combine(Operator::ShiftRight, Term::Constant(8)))),
            ("8f@%xmm1", Location::Value(Term::Register(XMM0 + 1))),
            ("-4@-20(%rbp)", Location::Memory(Term::Register(RBP).offset_by(-20))),
            ("-4@(%rax, %rdx, 4)", Location::Memory(Term::Register(RAX).combine(Operator::Add, scaled.clone()))),
            ("-4@table(,%rdx,4)", Location::Memory(scaled.combine(Operator::Add, table(0)))),
            ("8@16+table(%rip)", Location::Memory(table(16))),
            ("8@table+8", Location::Memory(table(8))),
            ("8@%fs:40", Location::Memory(Term::ThreadPointer.offset_by(40))),
        ] {
            let locations = Vec::from_iter(arguments(text, &resolve).into_iter().map(|argument| argument.location));
            assert_eq!(locations, [Ok(expected)], "{text}");
        }
    }

    #[test]
    fn an_operand_that_is_not_understood_spoils_no_other() {
        for text in
            ["8@other(%rip)", "8@16(%rip)", "16@%rax", "-4@DWORD PTR [rbp-4]", "-4@edi", "-4@5", "8@%gs:8", "8@"]
        {
            let [first, second] = &arguments(&format!("{text} -2@%si"), &resolve)[..] else { panic!("{text}") };
            assert!(first.location.is_err() && second.location.is_ok(), "{text}");
            assert_eq!((second.size, second.is_signed), (2, true));
        }
    }
}
