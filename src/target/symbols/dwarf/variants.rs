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

impl<'a> Die<'a> {
    /// The variants of this type, if it is an enum of Rust's whose description is understood.
    pub fn variants(&self) -> Result<Option<Variants>> {
        if self.unit.language != Language::Rust {
            return Ok(None);
        }
        let mut list = Vec::new();
        let (offset, size) = if self.tag() == gimli::DW_TAG_enumeration_type {
            for enumerator in self.children()? {
                let Some(value) = enumerator.tag_value(gimli::DW_AT_const_value, self)? else { return Ok(None) };
                let name = enumerator.name()?.unwrap_or_default();
                list.push(Variant { name, mark: VariantMark::Value(value), fields: None });
            }
            (0, self.size_of(0)?)
        } else {
            let Some(part) = self.variant_part()? else { return Ok(None) };
            for VariantEntry { mark, fields, .. } in &part.variants {
                let name = fields.name()?.unwrap_or_default();
                list.push(Variant { name, mark: *mark, fields: Some(fields.type_id()) });
            }
            part.tag.map_or(Ok((0, 0)), |tag| tag.extent())?
        };
        let tag = match size {
            0 => None,
            1 | 2 | 4 | 8 | 16 => Some(Tag { offset, size, valid: self.valid_values(offset, size)? }),
            _ => return Ok(None),
        };
        Ok(Some(Variants { tag, list }))
    }

    /// The variant part of this struct. `None` if it has none, or one that does not tell its variants apart.
    pub fn variant_part(&self) -> Result<Option<VariantPart<'a>>> {
        let Some(part) = self.child(gimli::DW_TAG_variant_part)? else { return Ok(None) };
        let tag = part.reference(gimli::DW_AT_discr)?;
        let tag_type = tag.as_ref().map(Die::target_definition).transpose()?.flatten();
        let mut variants = Vec::new();
        for variant in part.children()?.iter().filter(|child| child.tag() == gimli::DW_TAG_variant) {
            let (Some(member), Some(fields)) = (variant.child(gimli::DW_TAG_member)?, variant.variant_fields()?) else {
                return Ok(None);
            };
            let mark = match &tag_type {
                // rustc lists a value for such a variant too, which may be one that stands for another variant.
                _ if fields.is_uninhabited(0)? => VariantMark::Impossible,
                _ if variant.has(gimli::DW_AT_discr_list) => return Ok(None),
                Some(tag_type) if variant.has(gimli::DW_AT_discr_value) => {
                    let Some(value) = variant.tag_value(gimli::DW_AT_discr_value, tag_type)? else { return Ok(None) };
                    VariantMark::Value(value)
                }
                _ => VariantMark::Otherwise,
            };
            variants.push(VariantEntry { mark, fields, member });
        }
        let defaults = variants.iter().filter(|variant| variant.mark == VariantMark::Otherwise).count();
        Ok((defaults <= 1).then_some(VariantPart { tag, variants }))
    }

    pub fn has_variant_part(&self) -> Result<bool> {
        self.child(gimli::DW_TAG_variant_part).map(|part| part.is_some())
    }

    fn child(&self, tag: gimli::DwTag) -> Result<Option<Die<'a>>> {
        Ok(self.children()?.into_iter().find(|child| child.tag() == tag))
    }

    /// The struct of the fields of this `DW_TAG_variant`.
    fn variant_fields(&self) -> Result<Option<Die<'a>>> {
        match self.child(gimli::DW_TAG_member)? {
            Some(member) if member.bit_offset()? == Some(0) => member.target_definition(),
            _ => Ok(None),
        }
    }

    /// The offset and the size of this field, in bytes.
    pub fn extent(&self) -> Result<(u64, u64)> {
        let size = self.target_definition()?.map_or(Ok(0), |type_| type_.size_of(0))?;
        Ok((self.bit_offset()?.unwrap_or(0) / 8, size))
    }

    /// The bits that a tag of the type `tag_type` has when its value is the constant in `attribute`.
    fn tag_value(&self, attribute: DwAt, tag_type: &Die) -> Result<Option<u128>> {
        let is_signed = tag_type.underlying_encoding()? == Some(gimli::DW_ATE_signed);
        let value = match self.attribute(attribute) {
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

    /// Whether no value has this type, as none has `!`, `Infallible` or a struct that holds one of them.
    fn is_uninhabited(&self, depth: usize) -> Result<bool> {
        ensure!(depth < DEEPEST, "a type holds itself");
        let is_empty = |type_: Option<Die>| type_.map_or(Ok(false), |type_| type_.is_uninhabited(depth + 1));
        match self.tag() {
            gimli::DW_TAG_base_type => return Ok(self.name()?.as_deref() == Some("!")),
            gimli::DW_TAG_array_type => return Ok(self.dimensions()? != [Some(0)] && is_empty(self.type_()?)?),
            gimli::DW_TAG_structure_type => {}
            _ => return Ok(false),
        }
        for child in self.children()? {
            if child.tag() == gimli::DW_TAG_variant_part {
                for variant in child.children()?.iter().filter(|it| it.tag() == gimli::DW_TAG_variant) {
                    if !is_empty(variant.variant_fields()?)? {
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

    /// The values that the `size` bytes at `offset` can have in a value of this type, as sorted and separate ranges.
    /// DWARF shows the limits of `bool`, `char` and tags, and anything else counts as unlimited.
    pub fn valid_values(&self, offset: u64, size: u64) -> Result<Vec<RangeInclusive<u128>>> {
        let mut ranges = Vec::new();
        self.add_valid_values((offset, size), &mut ranges, 0)?;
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

    fn add_valid_values(&self, wanted: (u64, u64), ranges: &mut Vec<RangeInclusive<u128>>, depth: usize) -> Result<()> {
        ensure!(depth < DEEPEST, "a type holds itself");
        let (offset, size) = wanted;
        let is_whole = wanted == (0, self.size_of(0)?);
        let anything = 0..=greatest(size);
        if let Some(part) = self.variant_part()? {
            if part.tag.as_ref().map(Die::extent).transpose()?.is_some_and(|tag| tag != wanted) {
                ranges.push(anything);
                return Ok(());
            }
            for VariantEntry { mark, fields, .. } in part.variants {
                match mark {
                    VariantMark::Value(value) => ranges.push(value..=value),
                    VariantMark::Otherwise => fields.add_valid_values(wanted, ranges, depth + 1)?,
                    VariantMark::Impossible => {}
                }
            }
            return Ok(());
        }
        match (self.tag(), self.encoding()) {
            (gimli::DW_TAG_enumeration_type, _) if is_whole => {
                for enumerator in self.children()? {
                    let value = enumerator.tag_value(gimli::DW_AT_const_value, self)?;
                    ranges.push(value.map_or(anything.clone(), |value| value..=value));
                }
            }
            (gimli::DW_TAG_base_type, Some(gimli::DW_ATE_boolean)) if is_whole => ranges.push(0..=1),
            (gimli::DW_TAG_base_type, Some(gimli::DW_ATE_UTF)) if is_whole => ranges.push(0..=char::MAX.into()),
            (gimli::DW_TAG_structure_type, _) => {
                for field in self.children()?.iter().filter(|child| child.is_field()) {
                    let (start, length) = field.extent()?;
                    if let Some(inside) = offset.checked_sub(start).filter(|&inside| inside < length)
                        && let Some(type_) = field.target_definition()?
                    {
                        return type_.add_valid_values((inside, size), ranges, depth + 1);
                    }
                }
                ranges.push(anything);
            }
            _ => ranges.push(anything),
        }
        Ok(())
    }
}

/// The greatest unsigned integer of `size` bytes.
fn greatest(size: u64) -> u128 {
    u128::MAX.unbounded_shr(128 - 8 * size.min(16) as u32)
}
