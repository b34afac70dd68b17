//! Reads the constant data of a Go binary: its pointers, and the type descriptors that it carries for its garbage
//! collector.

use gimli::{EndianSlice, LittleEndian, Reader as _};

use crate::base::address::FileAddress;
use crate::target::symbols::elf::{Elf, number};

// The offsets of the fields of a Go runtime type descriptor. The binary does not record them, so they are fixed here. A
// wrong offset is noticed, because a struct's descriptor that is misread will not have fields of the names that are
// looked for.
pub const FLAGS: u64 = 20;
const KIND: u64 = 23;
const NAME: u64 = 40;
/// The offset of the element type, in the descriptor of a pointer, an array or a slice.
const ELEMENT: u64 = 48;
/// The offset of the list of fields, in the descriptor of a struct. Each field has a name, a type and an offset.
pub const FIELDS: u64 = 56;
pub const FIELD_SIZE: u64 = 24;

/// The flag in a Go type descriptor that says that the stored name starts with a `*` to be dropped. `T` and `*T` share
/// one string that way.
const EXTRA_STAR: u8 = 2;
const KIND_MASK: u8 = 31;
pub const KIND_STRUCT: u8 = 25;

/// A reader of a Go binary's constant data.
pub struct GoData {
    pub elf: Elf,
}

impl GoData {
    pub fn new(elf: &Elf) -> GoData {
        GoData { elf: elf.clone() }
    }

    /// The word at the address `base + offset`, with its relocation applied.
    pub fn word(&self, base: FileAddress, offset: u64) -> Option<u64> {
        self.elf.relocated_word(base.checked_add(offset)?)
    }

    /// The pointer at `base + offset`.
    pub fn pointer(&self, base: FileAddress, offset: u64) -> Option<FileAddress> {
        self.word(base, offset).map(FileAddress::new)
    }

    /// The number of `size` bytes at `base + offset`.
    pub fn number(&self, base: FileAddress, offset: u64, size: usize) -> Option<u64> {
        number(self.elf.bytes(base.checked_add(offset)?)?, 0, size)
    }

    pub fn byte(&self, base: FileAddress, offset: u64) -> Option<u8> {
        self.elf.bytes(base.checked_add(offset)?)?.first().copied()
    }

    /// The text of the name at `address`. Go stores a name as a byte of flags, a varint length and the text.
    pub fn name(&self, address: FileAddress) -> Option<&[u8]> {
        let mut input = EndianSlice::new(self.elf.bytes(address)?.get(1..)?, LittleEndian);
        let length = input.read_uleb128().ok()?;
        input.slice().get(..length as usize)
    }

    /// The name of the Go type whose runtime type descriptor is at `descriptor`. The descriptor stores the name as an
    /// offset from `types`, the start of the binary's type data.
    pub fn type_name(&self, types: FileAddress, descriptor: FileAddress) -> Option<String> {
        let offset = self.number(descriptor, NAME, 4)?;
        let name = self.name(types.checked_add(offset)?)?;
        let stars = usize::from(self.byte(descriptor, FLAGS)? & EXTRA_STAR != 0);
        Some(String::from_utf8_lossy(name.get(stars..)?).into_owned())
    }

    /// The `reflect.Kind` of the type that `descriptor` describes.
    pub fn kind(&self, descriptor: FileAddress) -> Option<u8> {
        Some(self.byte(descriptor, KIND)? & KIND_MASK)
    }

    pub fn element(&self, descriptor: FileAddress) -> Option<FileAddress> {
        self.pointer(descriptor, ELEMENT)
    }

    /// The offset and the type descriptor of the field `name`, in the struct that `descriptor` describes.
    pub fn field(&self, descriptor: FileAddress, name: &str) -> Option<(u64, FileAddress)> {
        if self.kind(descriptor)? != KIND_STRUCT {
            return None;
        }
        let first = self.pointer(descriptor, FIELDS)?;
        let count = self.word(descriptor, FIELDS + 8)?;
        for index in 0..count {
            let field = first.checked_add(index.checked_mul(FIELD_SIZE)?)?;
            if self.name(self.pointer(field, 0)?)? == name.as_bytes() {
                return Some((self.word(field, 16)?, self.pointer(field, 8)?));
            }
        }
        None
    }
}
