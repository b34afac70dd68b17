//! Spells the parameter list of a C++ function, by which its overloads differ.

use anyhow::{Result, ensure};

use super::{DEEPEST, Die};

/// Whether a type is spelt as it was declared, or as in a symbol, which has no typedefs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Typedefs {
    Kept,
    Resolved,
}

impl Die<'_> {
    /// The types of this function's parameters, as in `(int, char const*) const`.
    pub fn parameter_list(&self, typedefs: Typedefs) -> Result<String> {
        let declaration = self.declaration()?;
        let mut list = declaration.spell_parameters(typedefs, 0)?;
        let this = declaration.parameters()?.into_iter().next().filter(|first| first.flag(gimli::DW_AT_artificial));
        if let Some(pointer) = this.map(|this| this.target_definition()).transpose()?.flatten()
            && pointer.type_()?.is_some_and(|object| object.tag() == gimli::DW_TAG_const_type)
        {
            list += " const";
        }
        for (attribute, sign) in [(gimli::DW_AT_reference, " &"), (gimli::DW_AT_rvalue_reference, " &&")] {
            if declaration.flag(attribute) {
                list += sign;
            }
        }
        Ok(list)
    }

    fn spell_parameters(&self, typedefs: Typedefs, depth: usize) -> Result<String> {
        let mut types = Vec::new();
        for parameter in self.parameters()?.iter().filter(|parameter| !parameter.flag(gimli::DW_AT_artificial)) {
            types.push(parameter.spell_target(typedefs, depth)?);
        }
        if self.children()?.iter().any(|child| child.tag() == gimli::DW_TAG_unspecified_parameters) {
            types.push("...".to_owned());
        }
        Ok(format!("({})", types.join(", ")))
    }

    /// Spells the type that this entry's `DW_AT_type` refers to.
    fn spell_target(&self, typedefs: Typedefs, depth: usize) -> Result<String> {
        ensure!(depth < DEEPEST, "a type is defined as itself");
        let Some(type_) = self.type_()? else { return Ok("void".to_owned()) };
        let target = || type_.spell_target(typedefs, depth + 1);
        let with_sign = |sign: &str| -> Result<String> {
            let pointee = type_.type_()?.map(|pointee| pointee.unqualified()).transpose()?.flatten();
            match pointee.filter(|pointee| pointee.tag() == gimli::DW_TAG_subroutine_type) {
                Some(function) => {
                    let result = function.spell_target(typedefs, depth + 1)?;
                    Ok(format!("{result} ({sign}){}", function.spell_parameters(typedefs, depth + 1)?))
                }
                None => Ok(target()? + sign),
            }
        };
        match type_.tag() {
            gimli::DW_TAG_pointer_type => with_sign("*"),
            gimli::DW_TAG_reference_type => with_sign("&"),
            gimli::DW_TAG_rvalue_reference_type => with_sign("&&"),
            gimli::DW_TAG_const_type => Ok(target()? + " const"),
            gimli::DW_TAG_volatile_type => Ok(target()? + " volatile"),
            gimli::DW_TAG_restrict_type => target(),
            // A struct without a name goes by that of its typedef, also in symbols.
            gimli::DW_TAG_typedef if typedefs == Typedefs::Resolved && !type_.names_unnamed_type()? => target(),
            _ if type_.name()?.is_some() => type_.qualified_name(),
            _ => Ok(self.info.describe(type_.type_id())?.name),
        }
    }

    fn names_unnamed_type(&self) -> Result<bool> {
        let Some(target) = self.type_()? else { return Ok(false) };
        Ok((target.is_record() || target.tag() == gimli::DW_TAG_enumeration_type) && target.name()?.is_none())
    }
}
