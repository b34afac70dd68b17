//! The descriptions of types that a Go binary carries for its collector and for `reflect`.

use anyhow::{Context, Result};
use gimli::{EndianSlice, LittleEndian, Reader as _};

use crate::symbols::Module;

const FLAGS: u64 = 20;
/// The name is that of the pointer type, to share its bytes.
const EXTRA_STAR: u64 = 2;
const NAME: u64 = 40;
/// Of a pointer, an array or a slice.
const ELEMENT: u64 = 48;
/// Of a struct: a slice of a name, a type and an offset for each.
const FIELDS: u64 = 56;
const FIELD_SIZE: u64 = 24;

#[derive(Clone, Copy)]
pub struct Type<'a> {
    pub module: &'a Module,
    /// In the file.
    pub address: u64,
}

/// A string that follows its length.
pub fn counted_text(bytes: &[u8]) -> Option<String> {
    let mut input = EndianSlice::new(bytes, LittleEndian);
    let length = input.read_uleb128().ok()?;
    Some(String::from_utf8_lossy(input.slice().get(..length as usize)?).into_owned())
}

impl<'a> Type<'a> {
    fn word(&self, address: u64) -> Option<u64> {
        Some(u64::from_le_bytes(*self.module.bytes(address)?.first_chunk()?))
    }

    fn own_word(&self, offset: u64) -> Option<u64> {
        self.word(self.address.checked_add(offset)?)
    }

    fn text(&self, name: u64) -> Option<String> {
        counted_text(self.module.bytes(name)?.get(1..)?)
    }

    /// As `reflect` gives it: `[]main.job`.
    pub fn name(&self) -> Option<String> {
        let name = self.text(self.module.go_types()?.checked_add(self.own_word(NAME)? as u32 as u64)?)?;
        Some(name.get(usize::from(self.own_word(FLAGS)? & EXTRA_STAR != 0)..)?.to_owned())
    }

    fn lacks(&self, what: &str) -> String {
        format!("its runtime's type {} has no {what}", self.name().unwrap_or_default())
    }

    pub fn size(&self) -> Result<u64> {
        self.own_word(0).with_context(|| self.lacks("size"))
    }

    pub fn element(&self) -> Result<Type<'a>> {
        Ok(Type { address: self.own_word(ELEMENT).with_context(|| self.lacks("element"))?, ..*self })
    }

    fn member(&self, name: &str) -> Result<(u64, Type<'a>)> {
        let find = || {
            let (first, count) = (self.own_word(FIELDS)?, self.own_word(FIELDS + 8)?);
            let fields = (0..count).map_while(|index| {
                let field = first.checked_add(index * FIELD_SIZE)?;
                Some((field, self.text(self.word(field)?)?))
            });
            let (field, _) = fields.into_iter().find(|(_, found)| found == name)?;
            Some((self.word(field + 16)?, Type { address: self.word(field + 8)?, ..*self }))
        };
        find().with_context(|| self.lacks(&format!("field `{name}`")))
    }

    /// The offset and the type of a field, which may be nested: `sched.sp`.
    pub fn field(&self, path: &str) -> Result<(u64, Type<'a>)> {
        path.split('.').try_fold((0, *self), |(outer, within), name| {
            within.member(name).map(|(offset, inner)| (offset.saturating_add(outer), inner))
        })
    }

    pub fn offset(&self, path: &str) -> Result<u64> {
        Ok(self.field(path)?.0)
    }

    /// The type that a field points to, or is an array of.
    pub fn behind(&self, path: &str) -> Result<Type<'a>> {
        self.field(path)?.1.element()
    }
}
