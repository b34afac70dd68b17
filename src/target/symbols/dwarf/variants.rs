//! Describes the variants of Rust's enums.
//!
//! An enum without data is an enumeration type. Any other is a struct with a *variant part*, which names the member
//! that holds the tag, and has an entry for each variant with the tag's value and a struct of the variant's fields. If
//! the tag is a *niche*, made of the values that a field of one variant cannot have, that variant has no value listed.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use gimli::{AttributeValue, DwAt};

use super::{DEEPEST, Die, Language};
use crate::target::symbols::{Tag, Variant, VariantMark, Variants};

/// The entries that describe an enum with data.
pub struct VariantPart<'a> {
    /// The member that holds the tag. An enum with only one possible variant has none.
    pub tag: Option<Die<'a>>,
    pub variants: Vec<VariantEntry<'a>>,
}

pub struct VariantEntry<'a> {
    pub mark: VariantMark,
    /// The struct of the variant's fields, whose offsets count from the start of the enum.
    pub fields: Die<'a>,
    /// The member whose type is that struct.
    pub member: Die<'a>,
}

/// The variants of the type `die`, if it is an enum of Rust's whose description is understood.
pub fn variants(die: &Die) -> Result<Option<Variants>> {
    if die.unit.language != Language::Rust {
        return Ok(None);
    }
    let mut list = Vec::new();
    let (offset, size) = if die.tag() == gimli::DW_TAG_enumeration_type {
        for enumerator in die.children()? {
            let Some(value) = tag_value(&enumerator, gimli::DW_AT_const_value, die)? else { return Ok(None) };
            let name = enumerator.name()?.unwrap_or_default();
            list.push(Variant { name, mark: VariantMark::Value(value), fields: None });
        }
        (0, die.size_of(0)?)
    } else {
        let Some(part) = variant_part(die)? else { return Ok(None) };
        for VariantEntry { mark, fields, .. } in &part.variants {
            let name = fields.name()?.unwrap_or_default();
            list.push(Variant { name, mark: *mark, fields: Some(fields.type_id()) });
        }
        part.tag.map_or(Ok((0, 0)), |tag| tag.extent())?
    };
    let tag = match size {
        0 => None,
        1 | 2 | 4 | 8 | 16 => Some(Tag { offset, size, valid: valid_values(die, offset, size)? }),
        _ => return Ok(None),
    };
    Ok(Some(Variants { tag, list }))
}

/// The variant part of the struct `die`. `None` if it has none, or one that does not tell its variants apart.
pub fn variant_part<'a>(die: &Die<'a>) -> Result<Option<VariantPart<'a>>> {
    let Some(part) = die.child(gimli::DW_TAG_variant_part)? else { return Ok(None) };
    let tag = part.reference(gimli::DW_AT_discr)?;
    let tag_type = tag.as_ref().map(Die::target_definition).transpose()?.flatten();
    let mut variants = Vec::new();
    for variant in part.children()?.iter().filter(|child| child.tag() == gimli::DW_TAG_variant) {
        let (Some(member), Some(fields)) = (variant.child(gimli::DW_TAG_member)?, variant_fields(variant)?) else {
            return Ok(None);
        };
        let mark = match &tag_type {
            // rustc lists a value for such a variant too, which may be one that stands for another variant.
            _ if is_uninhabited(&fields, 0)? => VariantMark::Impossible,
            _ if variant.has(gimli::DW_AT_discr_list) => return Ok(None),
            Some(tag_type) if variant.has(gimli::DW_AT_discr_value) => {
                let Some(value) = tag_value(variant, gimli::DW_AT_discr_value, tag_type)? else { return Ok(None) };
                VariantMark::Value(value)
            }
            _ => VariantMark::Otherwise,
        };
        variants.push(VariantEntry { mark, fields, member });
    }
    let defaults = variants.iter().filter(|variant| variant.mark == VariantMark::Otherwise).count();
    Ok((defaults <= 1).then_some(VariantPart { tag, variants }))
}

pub fn has_variant_part(die: &Die) -> Result<bool> {
    die.child(gimli::DW_TAG_variant_part).map(|part| part.is_some())
}

/// The struct of the fields of the `DW_TAG_variant` `die`.
fn variant_fields<'a>(die: &Die<'a>) -> Result<Option<Die<'a>>> {
    match die.child(gimli::DW_TAG_member)? {
        Some(member) if member.bit_offset()? == Some(0) => member.target_definition(),
        _ => Ok(None),
    }
}

/// The bits that a tag of the type `tag_type` has when its value is the constant in `attribute`.
fn tag_value(die: &Die, attribute: DwAt, tag_type: &Die) -> Result<Option<u128>> {
    let is_signed = tag_type.underlying_encoding()? == Some(gimli::DW_ATE_signed);
    let value = match die.attribute(attribute) {
        Some(AttributeValue::Block(bytes)) if bytes.len() <= 16 => {
            Some(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u128::from(byte)))
        }
        Some(AttributeValue::Data16(value)) => Some(value),
        Some(AttributeValue::Udata(value)) => Some(value.into()),
        // LLVM writes a constant in the shortest form that gives it back when extended as the tag's type says.
        Some(value) if is_signed || matches!(value, AttributeValue::Sdata(_)) => {
            value.sdata_value().map(|value| i128::from(value).cast_unsigned())
        }
        value => value.and_then(|value| value.udata_value()).map(u128::from),
    };
    let mask = greatest(tag_type.size_of(0)?);
    Ok(value.map(|value| value & mask))
}

/// Whether no value has the type `die`, as none has `!`, `Infallible` or a struct that holds one of them.
fn is_uninhabited(die: &Die, depth: usize) -> Result<bool> {
    ensure!(depth < DEEPEST, "a type holds itself");
    let is_empty = |type_: Option<Die>| type_.map_or(Ok(false), |type_| is_uninhabited(&type_, depth + 1));
    match die.tag() {
        gimli::DW_TAG_base_type => return Ok(die.name()?.as_deref() == Some("!")),
        gimli::DW_TAG_array_type => return Ok(die.dimensions()? != [Some(0)] && is_empty(die.type_()?)?),
        gimli::DW_TAG_structure_type => {}
        _ => return Ok(false),
    }
    for child in die.children()? {
        if child.tag() == gimli::DW_TAG_variant_part {
            for variant in child.children()?.iter().filter(|it| it.tag() == gimli::DW_TAG_variant) {
                if !is_empty(variant_fields(variant)?)? {
                    return Ok(false);
                }
            }
            return Ok(true);
        }
        if child.is_field() && is_empty(child.type_()?)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The values that the `size` bytes at `offset` can have in a value of the type `die`, as sorted and separate ranges.
/// DWARF shows the limits of `bool`, `char` and tags, and anything else counts as unlimited.
pub fn valid_values(die: &Die, offset: u64, size: u64) -> Result<Vec<RangeInclusive<u128>>> {
    let mut ranges = Vec::new();
    add_valid_values(die, (offset, size), &mut ranges, 0)?;
    ranges.sort_by_key(|range| *range.start());
    let mut merged: Vec<RangeInclusive<u128>> = Vec::new();
    for range in ranges {
        match merged.last_mut() {
            Some(last) if *range.start() <= last.end().saturating_add(1) => {
                *last = *last.start()..=*last.end().max(range.end());
            }
            _ => merged.push(range),
        }
    }
    Ok(merged)
}

fn add_valid_values(die: &Die, wanted: (u64, u64), ranges: &mut Vec<RangeInclusive<u128>>, depth: usize) -> Result<()> {
    ensure!(depth < DEEPEST, "a type holds itself");
    let (offset, size) = wanted;
    let is_whole = wanted == (0, die.size_of(0)?);
    let anything = 0..=greatest(size);
    if let Some(part) = variant_part(die)? {
        if part.tag.as_ref().map(Die::extent).transpose()?.is_some_and(|tag| tag != wanted) {
            ranges.push(anything);
            return Ok(());
        }
        for VariantEntry { mark, fields, .. } in part.variants {
            match mark {
                VariantMark::Value(value) => ranges.push(value..=value),
                VariantMark::Otherwise => add_valid_values(&fields, wanted, ranges, depth + 1)?,
                VariantMark::Impossible => {}
            }
        }
        return Ok(());
    }
    match (die.tag(), die.encoding()) {
        (gimli::DW_TAG_enumeration_type, _) if is_whole => {
            for enumerator in die.children()? {
                let value = tag_value(&enumerator, gimli::DW_AT_const_value, die)?;
                ranges.push(value.map_or(anything.clone(), |value| value..=value));
            }
        }
        (gimli::DW_TAG_base_type, Some(gimli::DW_ATE_boolean)) if is_whole => ranges.push(0..=1),
        (gimli::DW_TAG_base_type, Some(gimli::DW_ATE_UTF)) if is_whole => ranges.push(0..=char::MAX.into()),
        (gimli::DW_TAG_structure_type, _) => {
            for field in die.children()?.iter().filter(|child| child.is_field()) {
                let (start, length) = field.extent()?;
                if let Some(inside) = offset.checked_sub(start).filter(|&inside| inside < length)
                    && let Some(type_) = field.target_definition()?
                {
                    return add_valid_values(&type_, (inside, size), ranges, depth + 1);
                }
            }
            ranges.push(anything);
        }
        _ => ranges.push(anything),
    }
    Ok(())
}

/// The greatest unsigned integer of `size` bytes.
fn greatest(size: u64) -> u128 {
    u128::MAX.unbounded_shr(128 - 8 * size.min(16) as u32)
}
