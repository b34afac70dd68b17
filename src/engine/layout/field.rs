//! [`Field`], by which every layout names a member of a structure.

/// A member of a structure in the engine's own memory: its offset and its size, both in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub offset: i32,
    pub bytes: u8,
}

impl Field {
    pub const fn word(offset: i32) -> Field {
        Field { offset, bytes: 8 }
    }

    /// The element with this `index` in an array that starts with this field.
    pub const fn nth(self, index: usize) -> Field {
        Field { offset: self.offset + index as i32 * self.bytes as i32, bytes: self.bytes }
    }
}

/// The 8 bytes at offset 0, for loading or storing through a plain pointer.
pub const WORD: Field = Field::word(0);

pub const BYTE: Field = Field { offset: 0, bytes: 1 };

/// Reads fields from the tracer's copy of a structure.
pub trait Fields {
    /// The value of `field`, zero-extended. It is zero if the copy is too short to hold the field.
    fn field(&self, field: Field) -> u64;
}

impl Fields for [u8] {
    fn field(&self, field: Field) -> u64 {
        let mut word = [0; 8];
        if let Some(bytes) = self.get(field.offset as usize..).and_then(|rest| rest.get(..field.bytes.into())) {
            word[..bytes.len()].copy_from_slice(bytes);
        }
        u64::from_le_bytes(word)
    }
}
