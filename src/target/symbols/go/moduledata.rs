//! Finds Go's table of functions, and `runtime.firstmoduledata`, which has the addresses that the table's offsets are
//! counted from.

use memchr::memmem;

use super::data::GoData;
use super::{FunctionTable, MAGIC_1_18, MAGIC_1_20};
use crate::base::address::FileAddress;
use crate::target::arch::decode;
use crate::target::symbols::elf::number;

/// The offset of the field `text`, the start of the code, in Go's `runtime.moduledata`. The offsets of other fields are
/// read from that struct's type descriptor. This one is hard-coded, because finding the descriptor means decoding the
/// runtime's code, which needs `text`. It is checked against the descriptor afterwards.
pub const TEXT: u64 = 176;

/// Finds the addresses of Go's function table (`pclntab`) and of `runtime.firstmoduledata`. External linking merges the
/// table's section into another, so the table is recognised by its header.
pub fn locate(data: &GoData) -> Option<(FileAddress, FileAddress)> {
    let sections = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"].into_iter();
    sections.filter_map(|name| data.elf.section(name)).find_map(|section| {
        let bytes = data.elf.bytes(section.addresses.start)?;
        memmem::find_iter(bytes, b"\xff\xff\xff\0\0\x01\x08").find_map(|after_first| {
            let start = after_first.checked_sub(1)?;
            let table = &bytes[start..];
            number(table, 0, 4).filter(|magic| [MAGIC_1_18, MAGIC_1_20].contains(magic))?;
            let address = section.addresses.start + start as u64;
            let names = address + number(table, 32, 8)?;
            Some((address, find_pointers(data, address, names)?))
        })
    })
}

/// Finds the address of Go's `runtime.firstmoduledata`, by searching for the two pointers that it starts with: to the
/// function `table`, and to that table's `names`.
fn find_pointers(data: &GoData, table: FileAddress, names: FileAddress) -> Option<FileAddress> {
    let pointers = [table, names].map(FileAddress::to_le_bytes).concat();
    for segment in data.elf.segments.iter().filter(|segment| segment.writable) {
        let bytes = data.elf.bytes(segment.addresses.start).unwrap_or_default();
        if let Some(offset) = memmem::find(bytes, &pointers) {
            return segment.addresses.start.checked_add(offset as u64);
        }
    }
    let to_table = data.elf.relocations().iter().filter(|&&(_, value)| value == table.get());
    to_table.map(|&(address, _)| address).find(|&address| data.pointer(address, 8) == Some(names))
}

/// Reads the fields `types` and `gofunc`, the base addresses of type data and of `FUNCDATA`, from Go's
/// `runtime.moduledata` at `address`. Their offsets change from release to release, and so are taken from that struct's
/// type descriptor.
pub fn bases(table: &FunctionTable, address: FileAddress) -> Option<(FileAddress, FileAddress)> {
    let data = &table.data;
    let descriptor = descriptor(table)?;
    // Go 1.18's type descriptors double each field's offset, to keep a flag in its lowest bit. The field `funcnametab`
    // is always at offset 8, so its stored offset shows whether to divide by one or by two.
    let stored_offset = |name| data.field(descriptor, name).map(|(offset, _)| offset);
    let scale = stored_offset("funcnametab")? / 8;
    let offset = |name| stored_offset(name)?.checked_div(scale);
    if offset("text")? != TEXT {
        return None;
    }
    Some((data.pointer(address, offset("types")?)?, data.pointer(address, offset("gofunc")?)?))
}

/// The address of the descriptor of the type `runtime.moduledata`. It is found through `runtime.modulesinit`, which
/// allocates a slice of pointers to that type.
fn descriptor(table: &FunctionTable) -> Option<FileAddress> {
    let data = &table.data;
    let range = table.functions().find(|function| function.raw_name() == b"runtime.modulesinit")?.range();
    let code = data.elf.bytes(range.start)?.get(..(range.end - range.start) as usize)?;
    let taken = decode(code, range.start).filter_map(|instruction| instruction.taken_address());
    let mut pointees = taken.filter_map(|address| data.element(data.element(address)?));
    pointees.find(|&pointee| data.field(pointee, "pcHeader").is_some())
}
