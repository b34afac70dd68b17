//! What calling conventions need to know about a type.

use anyhow::{Result, ensure};

use super::Part;
use crate::target::symbols::dwarf::{DEEPEST, Die, Language, variants};
use crate::target::symbols::names::key;

/// A bound on the size in bytes of an object that any convention passes in registers.
const LARGEST_IN_REGISTERS: u64 = 256;

/// The kind of register that a scalar is passed in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Integer,
    /// A floating-point number or a vector, which is passed in a vector register.
    Float,
    /// A `long double`, which belongs to the x87 unit.
    X87,
}

/// The facts about a type that decide how a calling convention passes it, such as its size, its alignment and the
/// scalars inside it.
#[derive(Clone, Default)]
pub struct Layout {
    pub size: u64,
    pub alignment: u64,
    /// The scalars inside the object, in order of offset. They are left out if the object is too large for registers.
    pub(super) scalars: Vec<Part>,
    /// Whether the debug information says too little to tell how the type is passed.
    pub unknown: bool,
    /// Whether the type is a C++ class that cannot be copied bit by bit, and so is passed by reference.
    pub non_trivial: bool,
    /// Whether the type holds a misaligned field.
    pub packed: bool,
    /// The length of the longest array inside the type, if there is one.
    pub longest_array: Option<u64>,
}

impl Layout {
    /// Works out the size, alignment and scalar fields of a type, for a calling convention to classify. `die` is the
    /// DWARF entry of a parameter of that type, or of a function that returns it.
    pub fn of(die: &Die) -> Result<Layout> {
        Layout::nested(die, 0)
    }

    pub fn pointer() -> Layout {
        let mut layout = Layout { size: 8, ..Layout::default() };
        layout.add_scalars(8, Class::Integer);
        layout
    }

    fn nested(holder: &Die, depth: usize) -> Result<Layout> {
        ensure!(depth < DEEPEST, "a type holds itself");
        let mut layout = Layout { alignment: 1, ..Layout::default() };
        let Some(die) = holder.target_definition()?.filter(|die| !die.flag(gimli::DW_AT_declaration)) else {
            return Ok(Layout { unknown: true, ..layout });
        };
        layout.size = die.size_of(0)?;
        match die.tag() {
            gimli::DW_TAG_array_type if die.flag(gimli::DW_AT_GNU_vector) => {
                // How a SIMD vector of more than 16 bytes is passed depends on the processor that the code was compiled
                // for.
                layout.unknown = layout.size > 16;
                layout.add_scalars(layout.size, Class::Float);
            }
            gimli::DW_TAG_array_type => {
                let element = Layout::nested(&die, depth + 1)?;
                let length = layout.size.checked_div(element.size).unwrap_or(0);
                layout.longest_array = Some(length);
                layout.inherit(&element);
                for index in 0..length.min(LARGEST_IN_REGISTERS) {
                    layout.embed(&element, index * element.size);
                }
            }
            _ if die.is_record() => layout.add_fields(&die, depth)?,
            _ => {
                let is_long_double =
                    die.name()?.is_some_and(|name| name.contains("long double") || name.contains("Float64x"));
                let class = if is_long_double { Class::X87 } else { Class::Float };
                match die.encoding() {
                    Some(gimli::DW_ATE_complex_float) if layout.size == 32 => layout.unknown = true,
                    Some(gimli::DW_ATE_complex_float) => layout.add_scalars(layout.size / 2, class),
                    Some(gimli::DW_ATE_float | gimli::DW_ATE_decimal_float) => layout.add_scalars(layout.size, class),
                    _ => {
                        layout.add_scalars(layout.size.min(8), Class::Integer);
                        if die.tag() == gimli::DW_TAG_base_type {
                            layout.alignment = layout.size.max(1);
                        }
                    }
                }
            }
        }
        layout.alignment = layout.alignment.max(die.number(gimli::DW_AT_alignment).unwrap_or(1));
        Ok(layout)
    }

    /// Records that the type consists of consecutive scalars of `size` bytes each, passed in registers of this `class`.
    /// A complex `double`, for example, is two floats of 8 bytes.
    fn add_scalars(&mut self, size: u64, class: Class) {
        self.alignment = size.max(1);
        let offsets = (0..self.size.min(LARGEST_IN_REGISTERS)).step_by(self.alignment as usize);
        self.scalars.extend(offsets.map(|offset| Part { offset, size, class }));
    }

    /// Merges into this struct's or array's layout the alignment and the flags (such as `packed` and `non_trivial`) of
    /// `inner`, the type of one of its fields or elements.
    fn inherit(&mut self, inner: &Layout) {
        self.alignment = self.alignment.max(inner.alignment);
        self.unknown |= inner.unknown;
        self.non_trivial |= inner.non_trivial;
        self.packed |= inner.packed;
        self.longest_array = self.longest_array.max(inner.longest_array);
    }

    /// Adds to this struct's or array's list of scalars those of `inner`, a field or an element at the byte `offset`.
    fn embed(&mut self, inner: &Layout, offset: u64) {
        self.packed |= !offset.is_multiple_of(inner.alignment);
        if self.size <= LARGEST_IN_REGISTERS && offset < self.size {
            let moved = inner.scalars.iter().map(|scalar| Part { offset: offset + scalar.offset, ..*scalar });
            self.scalars.extend(moved.filter(|scalar| scalar.offset.saturating_add(scalar.size) <= self.size));
        }
    }

    fn add_fields(&mut self, record: &Die, depth: usize) -> Result<()> {
        let children = record.children()?;
        let mut fields = Vec::from_iter(children.iter().filter(|child| child.is_field()).cloned());
        // To C, an enum of Rust's is a union of its tag and its variants.
        if let Some(part) = variants::variant_part(record)? {
            fields.extend(part.tag.into_iter().chain(part.variants.into_iter().map(|variant| variant.member)));
        }
        for field in &fields {
            let inner = Layout::nested(field, depth + 1)?;
            let start = field.bit_offset()?.unwrap_or(0);
            self.inherit(&inner);
            match field.number(gimli::DW_AT_bit_size) {
                Some(bits) => {
                    let bytes =
                        start / 8..start.saturating_add(bits).div_ceil(8).min(self.size).min(LARGEST_IN_REGISTERS);
                    self.scalars.extend(bytes.map(|offset| Part { offset, size: 1, class: Class::Integer }));
                }
                None => self.embed(&inner, start / 8),
            }
        }
        self.scalars.sort_by_key(|scalar| scalar.offset);
        if self.packed || !self.size.is_multiple_of(self.alignment) {
            self.alignment = 1;
        }
        match record.number(gimli::DW_AT_calling_convention).map(|it| gimli::DwCc(it as u8)) {
            Some(convention) => self.non_trivial = convention == gimli::DW_CC_pass_by_reference,
            None if record.unit.language == Language::C => self.non_trivial |= is_non_trivial(record, &children)?,
            None => {}
        }
        Ok(())
    }
}

/// Whether the class `record` is "non-trivial for the purposes of calls" in the Itanium C++ ABI. GCC does not record
/// that, so it is worked out from the class's members, `children`.
fn is_non_trivial(record: &Die, children: &[Die]) -> Result<bool> {
    const IN_CLASS: u64 = 1;
    let class = record.name()?.unwrap_or_default();
    let mut deleted = false;
    let mut usable = false;
    for member in children {
        if member.number(gimli::DW_AT_virtuality).is_some_and(|virtuality| virtuality != 0) {
            return Ok(true);
        }
        if member.tag() != gimli::DW_TAG_subprogram || member.flag(gimli::DW_AT_artificial) {
            continue;
        }
        let name = member.name()?.unwrap_or_default();
        let is_provided = !member.flag(gimli::DW_AT_deleted) && member.number(gimli::DW_AT_defaulted) != Some(IN_CLASS);
        let is_constructor = name.as_bytes() == key(class.as_bytes());
        let copies = if is_constructor || name == "operator=" { copied_by(member, record)? } else { None };
        match copies {
            _ if name.starts_with('~') && is_provided => return Ok(true),
            Some(_) if is_constructor && is_provided => return Ok(true),
            Some(_) if is_constructor && !member.flag(gimli::DW_AT_deleted) => usable = true,
            // Declaring a move assignment deletes the implicit copy constructor.
            Some(reference) => deleted |= is_constructor || reference == gimli::DW_TAG_rvalue_reference_type,
            None => {}
        }
    }
    Ok(deleted && !usable)
}

/// If `method`'s only parameter is a reference to `record`, as in a copy or move constructor, the tag that says whether
/// it is an lvalue or an rvalue reference.
fn copied_by(method: &Die, record: &Die) -> Result<Option<gimli::DwTag>> {
    let mut parameters = method.parameters()?;
    parameters.retain(|parameter| !parameter.flag(gimli::DW_AT_artificial));
    let [parameter] = parameters.as_slice() else { return Ok(None) };
    let is_reference =
        |die: &Die| matches!(die.tag(), gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type);
    let Some(reference) = parameter.target_definition()?.filter(is_reference) else { return Ok(None) };
    Ok(reference.target_definition()?.filter(|target| target.id == record.id).map(|_| reference.tag()))
}
