//! Spells the parameter list of a C++ function, by which its overloads differ.

use anyhow::{Result, ensure};

use super::{DEEPEST, Die};

/// Whether a type is spelt as it was declared, or as in a symbol, which has no typedefs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Typedefs {
    Kept,
    Resolved,
}

/// The types of the parameters of the function `die`, as in `(int, char const*) const`.
pub fn parameter_list(die: &Die, typedefs: Typedefs) -> Result<String> {
    let declaration = die.declaration()?;
    let mut list = spell_parameters(&declaration, typedefs, 0)?;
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

fn spell_parameters(die: &Die, typedefs: Typedefs, depth: usize) -> Result<String> {
    let mut types = Vec::new();
    for parameter in die.parameters()?.iter().filter(|parameter| !parameter.flag(gimli::DW_AT_artificial)) {
        types.push(spell_target(parameter, typedefs, depth)?);
    }
    if die.children()?.iter().any(|child| child.tag() == gimli::DW_TAG_unspecified_parameters) {
        types.push("...".to_owned());
    }
    Ok(format!("({})", types.join(", ")))
}

/// Spells the type that the `DW_AT_type` of `die` refers to.
fn spell_target(die: &Die, typedefs: Typedefs, depth: usize) -> Result<String> {
    ensure!(depth < DEEPEST, "a type is defined as itself");
    let Some(type_) = die.type_()? else { return Ok("void".to_owned()) };
    let target = || spell_target(&type_, typedefs, depth + 1);
    let with_sign = |sign: &str| -> Result<String> {
        let pointee = type_.type_()?.map(|pointee| pointee.unqualified()).transpose()?.flatten();
        match pointee.filter(|pointee| pointee.tag() == gimli::DW_TAG_subroutine_type) {
            Some(function) => {
                let result = spell_target(&function, typedefs, depth + 1)?;
                Ok(format!("{result} ({sign}){}", spell_parameters(&function, typedefs, depth + 1)?))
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
        gimli::DW_TAG_typedef if typedefs == Typedefs::Resolved && !names_unnamed_type(&type_)? => target(),
        _ if type_.name()?.is_some() => type_.qualified_name(),
        _ => Ok(die.info.describe(type_.type_id())?.name),
    }
}

fn names_unnamed_type(die: &Die) -> Result<bool> {
    let Some(target) = die.type_()? else { return Ok(false) };
    Ok((target.is_record() || target.tag() == gimli::DW_TAG_enumeration_type) && target.name()?.is_none())
}
