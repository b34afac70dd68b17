//! The descriptions of types that a Go binary carries for its collector and for `reflect`.

use anyhow::{Context, Result, ensure};

use crate::base::address::FileAddress;
use crate::target::symbols::Module;

#[derive(Clone, Copy)]
pub struct Type<'a> {
    pub module: &'a Module,
    /// The address of the Go runtime's descriptor for this type, as the ELF file gives it, without the load bias.
    pub address: FileAddress,
}

impl<'a> Type<'a> {
    /// The type's name as `reflect` gives it, such as `[]main.job`.
    pub fn name(&self) -> Option<String> {
        self.module.go_type_name(self.address)
    }

    fn lacks(&self, what: &str) -> String {
        format!("its runtime's type {} has no {what}", self.name().unwrap_or_default())
    }

    pub fn size(&self) -> Result<u64> {
        self.module.go_word(self.address, 0).with_context(|| self.lacks("size"))
    }

    pub fn element(&self) -> Result<Type<'a>> {
        let address = self.module.go_element(self.address).with_context(|| self.lacks("element"))?;
        Ok(Type { address, ..*self })
    }

    fn member(&self, name: &str) -> Result<(u64, Type<'a>)> {
        let found = self.module.go_field(self.address, name);
        let (offset, address) = found.with_context(|| self.lacks(&format!("field `{name}`")))?;
        Ok((offset, Type { address, ..*self }))
    }

    /// The offset and the type of a field, which may be nested: `sched.sp`.
    pub fn field(&self, path: &str) -> Result<(u64, Type<'a>)> {
        path.split('.').try_fold((0, *self), |(outer, within), name| {
            within.member(name).map(|(offset, inner)| (offset.saturating_add(outer), inner))
        })
    }

    /// The offset of the field at `path`. Fails unless the field has `size` bytes.
    pub fn sized(&self, path: &str, size: u64) -> Result<u64> {
        let (offset, field) = self.field(path)?;
        ensure!(field.size()? == size, self.lacks(&format!("field `{path}` of {size} bytes")));
        Ok(offset)
    }

    /// The offset of the struct field at `path`, such as `sched.sp`. Fails unless the field has 8 bytes.
    pub fn word(&self, path: &str) -> Result<u64> {
        self.sized(path, 8)
    }

    /// The type that the field at `path` points to, or is an array of.
    pub fn behind(&self, path: &str) -> Result<Type<'a>> {
        let (_, field) = self.field(path)?;
        field.element()
    }
}
