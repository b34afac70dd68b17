//! Describes DWARF's types in the terms that properties use.

use anyhow::{Result, bail, ensure};
use gimli::{AttributeValue, DwTag, Operation};

use super::{DEEPEST, DebugInfo, Die, DieId, Language, variants};
use crate::target::symbols::names::key;
use crate::target::symbols::{Member, Type, TypeArgument, TypeId, TypeShape};

pub const RECORDS: [DwTag; 3] = [gimli::DW_TAG_structure_type, gimli::DW_TAG_class_type, gimli::DW_TAG_union_type];
/// The attribute with which Go marks an embedded field, whose own fields can be named as if they were the outer
/// struct's.
const GO_EMBEDDED_FIELD: gimli::DwAt = gimli::DwAt(0x2903);
/// The attribute that holds the `reflect.Kind` of a Go type.
const GO_KIND: gimli::DwAt = gimli::DwAt(0x2900);
const GO_KIND_SLICE: u64 = 23;
const GO_KIND_STRING: u64 = 24;
const ONE_STAR: usize = 1 << 62;

impl TypeId {
    /// Packs the id of the type `die`. A row of a multidimensional array has no entry of its own, so its id is that of
    /// the array, with the number of dimensions that have been `indexed`. Nor need the pointer type of a cast have one,
    /// so its id is that of the pointee, with a number of `stars`.
    ///
    /// ```text
    /// 63   62 61     56 55          32 31                       0
    /// | stars | indexed | unit's index | entry's offset in unit  |
    /// ```
    fn new(die: DieId, indexed: u8) -> TypeId {
        TypeId(usize::from(indexed.min(63)) << 56 | (die.unit as usize) << 32 | die.offset as usize)
    }

    pub(in crate::target::symbols) fn parts(self) -> (DieId, u8) {
        (DieId { unit: (self.0 >> 32) as u32 & 0xff_ffff, offset: self.0 as u32 }, (self.0 >> 56) as u8 & 63)
    }

    /// The type of a pointer to this type. `None` beyond three levels.
    pub fn pointer(self) -> Option<TypeId> {
        self.0.checked_add(ONE_STAR).map(TypeId)
    }
}

impl DebugInfo {
    pub fn describe(&self, id: TypeId) -> Result<Type> {
        if let Some(pointee) = id.0.checked_sub(ONE_STAR).map(TypeId) {
            let Type { name, language, .. } = self.describe(pointee)?;
            return Ok(Type::new(format!("{name} *"), 8, TypeShape::Pointer(Some(pointee)), language));
        }
        let (die, indexed) = id.parts();
        let named = self.die(die)?;
        let name = named.type_name(indexed.into(), 0)?;
        let language = named.unit.language;
        let Some(die) = named.definition()? else { return Ok(Type::new(name, 0, TypeShape::Unsupported, language)) };
        let size = die.size_of(indexed.into())?;
        let target = die.type_()?;
        let shape = match die.tag() {
            gimli::DW_TAG_base_type | gimli::DW_TAG_enumeration_type => die.scalar_shape(size)?,
            gimli::DW_TAG_pointer_type | gimli::DW_TAG_unspecified_type => {
                let pointee = target.as_ref().map(Die::unqualified).transpose()?.flatten();
                let is_data = pointee.is_some_and(|pointee| pointee.tag() != gimli::DW_TAG_subroutine_type);
                TypeShape::Pointer(target.filter(|_| is_data).map(|target| target.type_id()))
            }
            // A function value of Go is a pointer.
            gimli::DW_TAG_subroutine_type if size == 8 => TypeShape::Pointer(None),
            gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => {
                target.map_or(TypeShape::Unsupported, |target| TypeShape::Reference(target.type_id()))
            }
            gimli::DW_TAG_array_type if let Some(element) = target => {
                let dimensions = die.dimensions()?;
                let next = indexed.saturating_add(1);
                let element =
                    if usize::from(next) < dimensions.len() { TypeId::new(die.id, next) } else { element.type_id() };
                TypeShape::Array { element, length: dimensions.get(usize::from(indexed)).copied().flatten() }
            }
            _ if die.is_record() && !die.flag(gimli::DW_AT_declaration) => die.record_shape()?,
            _ => TypeShape::Unsupported,
        };
        let (full_name, arguments) = (die.full_name()?, die.type_arguments()?);
        Ok(Type { name, size, shape, language, full_name, arguments, variants: variants::variants(&die)? })
    }
}

impl Type {
    fn new(name: String, size: u64, shape: TypeShape, language: Language) -> Type {
        Type { name, size, shape, language, full_name: String::new(), arguments: Vec::new(), variants: None }
    }
}

impl<'a> Die<'a> {
    pub fn type_id(&self) -> TypeId {
        TypeId::new(self.id, 0)
    }

    pub fn is_record(&self) -> bool {
        RECORDS.contains(&self.tag())
    }

    /// The type behind this one's typedefs and qualifiers, or `None` if that is `void`.
    pub fn unqualified(&self) -> Result<Option<Die<'a>>> {
        let mut die = self.clone();
        for _ in 0..DEEPEST {
            let link = match die.tag() {
                _ if die.has(gimli::DW_AT_signature) => gimli::DW_AT_signature,
                gimli::DW_TAG_typedef
                | gimli::DW_TAG_const_type
                | gimli::DW_TAG_volatile_type
                | gimli::DW_TAG_restrict_type
                | gimli::DW_TAG_atomic_type => gimli::DW_AT_type,
                _ => return Ok(Some(die)),
            };
            let Some(next) = die.reference(link)? else { return Ok(None) };
            die = next;
        }
        bail!("a type is defined as itself")
    }

    /// The type behind this one's typedefs and qualifiers, or `None` for `void`. A struct that this unit only declares
    /// is looked for in other units. Unrelated C structs can share a name, so the definitions there must agree.
    pub fn definition(&self) -> Result<Option<Die<'a>>> {
        let Some(die) = self.unqualified()? else { return Ok(None) };
        let Some(name) = die.name()?.filter(|_| die.is_record() && die.flag(gimli::DW_AT_declaration)) else {
            return Ok(Some(die));
        };
        let qualified = die.qualified_name()?;
        let is_same = |other: &Die| Ok(other.name()?.as_ref() == Some(&name) && other.qualified_name()? == qualified);
        let mut definitions = self.info.find(&RECORDS, key(name.as_bytes()), is_same)?;
        definitions.retain(|other| other.has(gimli::DW_AT_byte_size));
        let outline =
            |die: &Die| [gimli::DW_AT_byte_size, gimli::DW_AT_decl_line].map(|attribute| die.number(attribute));
        let agree = definitions.windows(2).all(|pair| outline(&pair[0]) == outline(&pair[1]));
        Ok(definitions.into_iter().next().filter(|_| agree).or(Some(die)))
    }

    /// The length of each dimension of an array type, outermost first, or `None` where that is not known.
    pub fn dimensions(&self) -> Result<Vec<Option<u64>>> {
        let ranges = self.children()?.into_iter().filter(|child| child.tag() == gimli::DW_TAG_subrange_type);
        let length = |range: Die| {
            range.number(gimli::DW_AT_count).or_else(|| range.number(gimli::DW_AT_upper_bound)?.checked_add(1))
        };
        // In C, a zero-length array such as `char data[0]` stands for one of any length, so its length counts as
        // unknown.
        Ok(ranges
            .map(|range| length(range).filter(|&length| length > 0 || self.unit.language != Language::C))
            .collect())
    }

    /// The size in bytes of this type. For an array, the size of what is left after `indexed` dimensions are indexed.
    pub fn size_of(&self, mut indexed: usize) -> Result<u64> {
        let mut die = self.clone();
        let mut count = 1u64;
        for _ in 0..DEEPEST {
            let size = match (die.tag(), die.number(gimli::DW_AT_byte_size)) {
                (_, Some(size)) if indexed == 0 => size,
                (gimli::DW_TAG_array_type | gimli::DW_TAG_enumeration_type, _) => {
                    let lengths = die.dimensions()?.into_iter().skip(std::mem::take(&mut indexed));
                    count = lengths.fold(count, |count, length| count.saturating_mul(length.unwrap_or(0)));
                    let Some(element) = die.target_definition()? else { return Ok(0) };
                    die = element;
                    continue;
                }
                (gimli::DW_TAG_ptr_to_member_type, _)
                    if die.target_definition()?.is_some_and(|it| it.tag() == gimli::DW_TAG_subroutine_type) =>
                {
                    16
                }
                _ if die.is_record() => 0,
                _ => 8,
            };
            return Ok(count.saturating_mul(size));
        }
        bail!("an array holds itself")
    }

    /// The definition of this DWARF entry's type (`DW_AT_type`), behind any typedefs and qualifiers, or `None` for
    /// `void`. A struct that is only declared here is looked for in other compilation units.
    pub fn target_definition(&self) -> Result<Option<Die<'a>>> {
        Ok(self.type_()?.map(|target| target.definition()).transpose()?.flatten())
    }

    pub fn encoding(&self) -> Option<gimli::DwAte> {
        self.number(gimli::DW_AT_encoding).map(|encoding| gimli::DwAte(encoding as u8))
    }

    /// The encoding of this base type, or of the one that this enumeration is stored as.
    pub fn underlying_encoding(&self) -> Result<Option<gimli::DwAte>> {
        Ok(self.encoding().or(self.target_definition()?.and_then(|underlying| underlying.encoding())))
    }

    fn scalar_shape(&self, size: u64) -> Result<TypeShape> {
        Ok(match (self.underlying_encoding()?, size) {
            (Some(gimli::DW_ATE_boolean), 1) => TypeShape::Bool,
            (Some(gimli::DW_ATE_float), 4 | 8) => TypeShape::Float,
            (Some(gimli::DW_ATE_signed | gimli::DW_ATE_signed_char), 1 | 2 | 4 | 8) => {
                TypeShape::Integer { signed: true }
            }
            (Some(gimli::DW_ATE_unsigned | gimli::DW_ATE_unsigned_char | gimli::DW_ATE_UTF), 1 | 2 | 4 | 8) => {
                TypeShape::Integer { signed: false }
            }
            (None, 1 | 2 | 4 | 8) => {
                TypeShape::Integer { signed: self.children()?.iter().any(|it| it.constant().unwrap_or(0) < 0) }
            }
            _ => TypeShape::Unsupported,
        })
    }

    fn record_shape(&self) -> Result<TypeShape> {
        if variants::has_variant_part(self)? && variants::variant_part(self)?.is_none() {
            return Ok(TypeShape::Unsupported);
        }
        let mut members = self.members(0)?;
        // A name means the first member that has it, which in Go must be the least deeply embedded one.
        if self.unit.language == Language::Go {
            members.sort_by_key(|&(depth, _)| depth);
        }
        Ok(TypeShape::Record(members.into_iter().map(|(_, member)| member).collect()))
    }

    /// See [`Type::full_name`].
    fn full_name(&self) -> Result<String> {
        Ok(match (self.unit.language, self.number(GO_KIND)) {
            (Language::Go, Some(GO_KIND_STRING)) => "string".to_owned(),
            (Language::Go, Some(GO_KIND_SLICE)) => "[]".to_owned(),
            (Language::Go, _) if self.is_record() => self.name()?.unwrap_or_default(),
            (Language::Rust, _) if self.tag() == gimli::DW_TAG_pointer_type => self.name()?.unwrap_or_default(),
            _ if self.is_record() && !self.unit.is_plain_c => self.qualified_name()?,
            _ => String::new(),
        })
    }

    fn type_arguments(&self) -> Result<Vec<(String, TypeArgument)>> {
        let mut arguments = Vec::new();
        for child in self.children()? {
            let argument = match child.tag() {
                gimli::DW_TAG_template_type_parameter => child.type_()?.map(|it| TypeArgument::Type(it.type_id())),
                gimli::DW_TAG_template_value_parameter => child.constant().map(|it| TypeArgument::Value(it as u64)),
                _ => continue,
            };
            arguments.extend(child.name()?.zip(argument));
        }
        Ok(arguments)
    }

    /// Whether this child of a struct takes up room in it: it is a base class, or a data member that is not static.
    pub fn is_field(&self) -> bool {
        matches!(self.tag(), gimli::DW_TAG_member | gimli::DW_TAG_inheritance) && !self.flag(gimli::DW_AT_declaration)
    }

    /// The offset of this field from the start of its struct, in bits. `None` for a virtual base, whose offset is known
    /// only at run time.
    pub fn bit_offset(&self) -> Result<Option<u64>> {
        let bytes = match self.attribute(gimli::DW_AT_data_member_location) {
            None => Some(0),
            Some(AttributeValue::Exprloc(expression)) => {
                match expression.operations(self.unit.unit.encoding()).next()? {
                    Some(Operation::PlusConstant { value }) => Some(value),
                    _ => None,
                }
            }
            Some(value) => value.udata_value(),
        };
        // `DW_AT_bit_offset`, which older DWARF uses, counts from the most significant bit of the storage unit.
        let bits = match self.attribute(gimli::DW_AT_bit_offset) {
            Some(from_top) => {
                let from_top = from_top.udata_value().or(from_top.sdata_value().map(|it| it as u64)).unwrap_or(0);
                let storage = self.number(gimli::DW_AT_byte_size).unwrap_or(0).wrapping_mul(8);
                storage.wrapping_sub(from_top).wrapping_sub(self.number(gimli::DW_AT_bit_size).unwrap_or(0))
            }
            None => self.number(gimli::DW_AT_data_bit_offset).unwrap_or(0),
        };
        Ok(bytes.map(|bytes| bytes.wrapping_mul(8).wrapping_add(bits)))
    }

    /// The offset and the size of this field, in bytes.
    pub fn extent(&self) -> Result<(u64, u64)> {
        let size = self.target_definition()?.map_or(Ok(0), |type_| type_.size_of(0))?;
        Ok((self.bit_offset()?.unwrap_or(0) / 8, size))
    }

    /// The members of this struct, including those of its base classes and of its anonymous structs and unions. The
    /// struct's own members come first, since they hide inherited ones of the same name. Each has the depth at which it
    /// is nested, counted from `depth`.
    fn members(&self, depth: usize) -> Result<Vec<(usize, Member)>> {
        ensure!(depth < DEEPEST, "a record holds itself");
        let mut members = Vec::new();
        let mut inherited = Vec::new();
        for field in self.children()?.iter().filter(|child| child.is_field()) {
            let (Some(start), Some(type_)) = (field.bit_offset()?, field.type_()?) else { continue };
            let name = field.name()?;
            let offset = start / 8;
            let first = (start % 8) as u8;
            if (name.is_none() || field.flag(GO_EMBEDDED_FIELD))
                && let Some(inner) = type_.definition()?.filter(Die::is_record)
            {
                let moved = |member: Member| Member { offset: member.offset.wrapping_add(offset), ..member };
                inherited.extend(inner.members(depth + 1)?.into_iter().map(|(depth, member)| (depth, moved(member))));
            }
            let bits = field.number(gimli::DW_AT_bit_size).map(|size| first..first + size.min(128) as u8);
            if let Some(name) = name {
                members.push((depth, Member { name, type_id: type_.type_id(), offset, bits }));
            }
        }
        members.extend(inherited);
        Ok(members)
    }

    fn type_name(&self, indexed: usize, depth: usize) -> Result<String> {
        ensure!(depth < DEEPEST, "a type is defined as itself");
        if let Some(name) = self.name()?.filter(|_| indexed == 0) {
            return Ok(name);
        }
        let target = || self.type_()?.map_or(Ok("void".to_owned()), |target| target.type_name(0, depth + 1));
        Ok(match self.tag() {
            gimli::DW_TAG_pointer_type => format!("{} *", target()?).replace("* *", "**"),
            gimli::DW_TAG_reference_type => format!("{} &", target()?),
            gimli::DW_TAG_rvalue_reference_type => format!("{} &&", target()?),
            gimli::DW_TAG_array_type => {
                let lengths = self.dimensions()?.into_iter().skip(indexed);
                lengths.fold(target()?, |name, length| {
                    length.map_or(format!("{name}[]"), |length| format!("{name}[{length}]"))
                })
            }
            gimli::DW_TAG_subroutine_type => "function".to_owned(),
            gimli::DW_TAG_enumeration_type => "unnamed enum".to_owned(),
            gimli::DW_TAG_union_type => "unnamed union".to_owned(),
            _ if self.is_record() => "unnamed struct".to_owned(),
            _ => target()?,
        })
    }
}
