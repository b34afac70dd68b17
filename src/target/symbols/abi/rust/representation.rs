//! Works out what rustc calls a type's *backend representation*: one scalar, a pair of scalars, or bytes in memory.
//!
//! DWARF does not record it, but it follows from the type's fields by the rules in `rustc_abi/src/layout.rs`, with one
//! exception. A struct of a single scalar is that scalar unless it is `#[repr(C)]`, which DWARF does not record either.

use anyhow::{Result, ensure};

use super::Release;
use crate::target::symbols::VariantMark;
use crate::target::symbols::dwarf::{DEEPEST, Die, VariantPart, variants};

/// The size of a pair of 128-bit integers. Any larger type is in memory.
pub const LARGEST_PAIR: u64 = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Primitive {
    Integer { signed: bool },
    Pointer,
    Float,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Scalar {
    pub offset: u64,
    pub size: u64,
    pub primitive: Primitive,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Form {
    /// At most two scalars, in order of offset. A type without size has none.
    Scalars(Vec<Scalar>),
    Memory,
    Unknown,
}

#[derive(Clone)]
pub struct Representation {
    pub size: u64,
    pub alignment: u64,
    pub form: Form,
    /// Whether the form is `Memory` instead if some struct or union inside is `#[repr(C)]`.
    pub may_be_memory: bool,
}

/// A field that takes up room, with its offset.
type Field = (u64, Representation);

/// Whether the program itself declares `type_`, and so may have given it a `repr`. Of the language's own types and the
/// standard library's, only the atomics are `#[repr(C)]` around a single scalar.
pub fn may_have_repr(type_: &Die) -> Result<bool> {
    let path = type_.qualified_name()?;
    let is_standard = ["core::", "alloc::", "std::", "(", "&", "*"].iter().any(|start| path.starts_with(start));
    let is_closure = type_.name()?.is_some_and(|name| name.starts_with('{'));
    Ok(type_.is_record() && !is_closure && (!is_standard || path.starts_with("core::sync::atomic::")))
}

impl Representation {
    /// The representation of the type of `holder`, which is a parameter, a field, or a function with a result.
    pub fn of(holder: &Die, release: Release) -> Result<Representation> {
        Representation::nested(holder, release, 0)
    }

    fn nested(holder: &Die, release: Release, depth: usize) -> Result<Representation> {
        ensure!(depth < DEEPEST, "a type holds itself");
        let Some(die) = holder.target_definition()?.filter(|die| !die.flag(gimli::DW_AT_declaration)) else {
            return Ok(Representation { size: 1, alignment: 1, form: Form::Unknown, may_be_memory: false });
        };
        let size = die.size_of(0)?;
        let stated_alignment = die.number(gimli::DW_AT_alignment).or(holder.number(gimli::DW_AT_alignment));
        let alignment = stated_alignment.unwrap_or(release.alignment_of_scalar(size));
        let in_memory = Representation { size, alignment, form: Form::Memory, may_be_memory: false };
        let fields = |record: &Die| {
            let mut fields = Vec::new();
            for field in record.children()?.iter().filter(|child| child.is_field()) {
                fields.push((field.extent()?.0, Representation::nested(field, release, depth + 1)?));
            }
            fields.retain(|(_, field)| field.size > 0);
            fields.sort_by_key(|(offset, _)| *offset);
            Ok(fields)
        };
        Ok(match die.tag() {
            _ if size == 0 => in_memory.with(Form::Scalars(Vec::new())),
            _ if size > LARGEST_PAIR => in_memory,
            gimli::DW_TAG_array_type => in_memory,
            _ if !die.is_record() => {
                in_memory.with(Form::Scalars(vec![Scalar { offset: 0, size, primitive: primitive_of(&die)? }]))
            }
            _ if is_vector(&die)? => in_memory.with(Form::Unknown),
            gimli::DW_TAG_union_type => in_memory.of_union(&fields(&die)?, may_have_repr(&die)?),
            _ if let Some(part) = variants::variant_part(&die)? => in_memory.of_enum(&part, &fields, release)?,
            _ if variants::has_variant_part(&die)? => in_memory.with(Form::Unknown),
            _ => in_memory.of_struct(&fields(&die)?, may_have_repr(&die)?),
        })
    }

    fn with(self, form: Form) -> Representation {
        Representation { form, ..self }
    }

    pub fn scalar(&self) -> Option<Scalar> {
        if let Form::Scalars(scalars) = &self.form
            && let [only] = scalars[..]
        {
            return Some(only);
        }
        None
    }

    fn is_filled_by(&self, (offset, field): &Field) -> bool {
        (*offset, field.size, field.alignment) == (0, self.size, self.alignment)
    }

    /// A struct is like its only field if that fills it, and is a pair if it has two scalars.
    fn of_struct(self, fields: &[Field], may_have_repr: bool) -> Representation {
        match fields {
            [whole @ (_, field)] if self.is_filled_by(whole) => {
                let may_be_memory = field.may_be_memory || may_have_repr && field.scalar().is_some();
                Representation { may_be_memory, ..field.clone() }
            }
            [first, second] => self.of_pair(first, second),
            _ => self,
        }
    }

    /// Two scalars are a pair if they lie where a struct of only those two would have them.
    fn of_pair(self, (start, first): &Field, (offset, second): &Field) -> Representation {
        if first.form == Form::Unknown || second.form == Form::Unknown {
            return self.with(Form::Unknown);
        }
        let (Some(one), Some(other)) = (first.scalar(), second.scalar()) else { return self };
        let alignment = first.alignment.max(second.alignment);
        let is_natural = (*start, self.alignment) == (0, alignment)
            && one.size.checked_next_multiple_of(second.alignment) == Some(*offset)
            && offset.saturating_add(other.size).checked_next_multiple_of(alignment) == Some(self.size);
        if !is_natural {
            return self;
        }
        let form = Form::Scalars(vec![one, Scalar { offset: *offset, ..other }]);
        Representation { form, may_be_memory: first.may_be_memory || second.may_be_memory, ..self }
    }

    /// A union is like its fields if they are all alike.
    fn of_union(self, fields: &[Field], may_have_repr: bool) -> Representation {
        let Some((_, first)) = fields.first() else { return self };
        if fields.iter().any(|(_, field)| field.form == Form::Unknown) {
            return self.with(Form::Unknown);
        }
        if !fields.iter().all(|field| self.is_filled_by(field) && field.1.form == first.form) {
            return self;
        }
        let may_be_memory = may_have_repr || fields.iter().any(|(_, field)| field.may_be_memory);
        Representation { may_be_memory, ..first.clone() }
    }

    fn of_enum(
        self,
        part: &VariantPart,
        fields_of: &dyn Fn(&Die) -> Result<Vec<Field>>,
        release: Release,
    ) -> Result<Representation> {
        let mut payloads = Vec::new();
        for variant in &part.variants {
            let fields = fields_of(&variant.fields)?;
            // Whether an impossible variant's fields take part in the layout has changed between releases.
            if variant.mark == VariantMark::Impossible && !fields.is_empty() {
                return Ok(self.with(Form::Unknown));
            }
            payloads.extend(Some(fields).filter(|fields| !fields.is_empty()));
        }
        let has_niche = part.variants.iter().any(|variant| variant.mark == VariantMark::Otherwise);
        Ok(match (&part.tag, &payloads[..]) {
            (Some(tag), _) if !has_niche => {
                let tag = (tag.extent()?.0, Representation::nested(tag, release, DEEPEST - 1)?);
                self.of_tagged(&tag, &payloads, release)
            }
            (_, [only]) => self.of_struct(only, false),
            _ => self,
        })
    }

    /// An enum whose tag is apart from its payloads is a pair if each payload is one scalar, and all are alike.
    fn of_tagged(self, tag: &Field, payloads: &[Vec<Field>], release: Release) -> Representation {
        if self.is_filled_by(tag) {
            return tag.1.clone();
        }
        let Some([first @ (offset, common)]) = payloads.first().map(Vec::as_slice) else { return self };
        let mut may_be_memory = false;
        for payload in payloads {
            let [(own_offset, own)] = &payload[..] else { return self };
            let (Some(one), Some(other)) = (common.scalar(), own.scalar()) else {
                return if own.form == Form::Unknown { self.with(Form::Unknown) } else { self };
            };
            let are_words = one.primitive != Primitive::Float && other.primitive != Primitive::Float;
            let are_alike = one.primitive == other.primitive || are_words && release >= Release::MIXES_INTEGERS;
            if own_offset != offset || one.size != other.size || !are_alike {
                return self;
            }
            may_be_memory |= own.may_be_memory;
        }
        let pair = self.of_pair(tag, first);
        Representation { may_be_memory: may_be_memory && pair.form != Form::Memory, ..pair }
    }
}

fn primitive_of(type_: &Die) -> Result<Primitive> {
    if type_.tag() == gimli::DW_TAG_pointer_type {
        return Ok(Primitive::Pointer);
    }
    Ok(match type_.underlying_encoding()? {
        Some(gimli::DW_ATE_float) => Primitive::Float,
        encoding => Primitive::Integer { signed: encoding == Some(gimli::DW_ATE_signed) },
    })
}

/// Whether `type_` is a SIMD vector, which DWARF describes as a plain struct.
fn is_vector(type_: &Die) -> Result<bool> {
    let path = type_.qualified_name()?;
    Ok(path.starts_with("core::core_arch::") || path.starts_with("core::core_simd::"))
}
