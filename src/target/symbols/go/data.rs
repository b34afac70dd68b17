//! The constant data of a Go binary: its pointers, and the type descriptors that it carries for its collector.

use gimli::{EndianSlice, LittleEndian, Reader as _};

use crate::target::symbols::elf::{Elf, number};

// These offsets into a type descriptor cannot be read from anywhere. They are checked by use, because a descriptor that
// is misread does not have fields of the names that are looked for.
const FLAGS: u64 = 20;
const KIND: u64 = 23;
const NAME: u64 = 40;
/// Of a pointer, an array or a slice.
const ELEMENT: u64 = 48;
/// Of a struct: a slice with a name, a type and an offset for each field.
const FIELDS: u64 = 56;
const FIELD_SIZE: u64 = 24;

/// The flag that says that the name is that of the pointer type, to share its bytes.
const EXTRA_STAR: u8 = 2;
const KIND_MASK: u8 = 31;
const KIND_STRUCT: u8 = 25;

/// Addresses are those in the file.
pub struct GoData {
    pub elf: Elf,
}

impl GoData {
    pub fn new(elf: &Elf) -> GoData {
        GoData { elf: elf.clone() }
    }

    /// The word at `offset` from `base`.
    pub fn word(&self, base: u64, offset: u64) -> Option<u64> {
        self.elf.relocated_word(base.checked_add(offset)?)
    }

    fn byte(&self, base: u64, offset: u64) -> Option<u8> {
        self.elf.bytes(base.checked_add(offset)?)?.first().copied()
    }

    /// A name is a byte of flags, its length and its text.
    fn name(&self, address: u64) -> Option<&[u8]> {
        let mut input = EndianSlice::new(self.elf.bytes(address)?.get(1..)?, LittleEndian);
        let length = input.read_uleb128().ok()?;
        input.slice().get(..length as usize)
    }

    /// The name of the type that `descriptor` describes. Names are stored as offsets from the address `types`.
    pub fn type_name(&self, types: u64, descriptor: u64) -> Option<String> {
        let offset = number(self.elf.bytes(descriptor.checked_add(NAME)?)?, 0, 4)?;
        let name = self.name(types.checked_add(offset)?)?;
        let stars = usize::from(self.byte(descriptor, FLAGS)? & EXTRA_STAR != 0);
        Some(String::from_utf8_lossy(name.get(stars..)?).into_owned())
    }

    pub fn element(&self, descriptor: u64) -> Option<u64> {
        self.word(descriptor, ELEMENT)
    }

    /// The offset and the descriptor of a struct's field.
    pub fn field(&self, descriptor: u64, name: &str) -> Option<(u64, u64)> {
        if self.byte(descriptor, KIND)? & KIND_MASK != KIND_STRUCT {
            return None;
        }
        let first = self.word(descriptor, FIELDS)?;
        let count = self.word(descriptor, FIELDS + 8)?;
        for index in 0..count {
            let field = first.checked_add(index.checked_mul(FIELD_SIZE)?)?;
            if self.name(self.word(field, 0)?)? == name.as_bytes() {
                return Some((self.word(field, 16)?, self.word(field, 8)?));
            }
        }
        None
    }
}
