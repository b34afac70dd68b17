//! Lists the fields and constants of types: of those that the listed names use, and of those that the filter matches.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result};

use super::spelling::spelling;
use super::{ListedConstant, ListedType, ListedValue, Search, StandardContents};
use crate::target::symbols::dwarf::{DEEPEST, Die, IndexedEntry, Language};
use crate::target::symbols::module::Module;
use crate::target::symbols::{Member, TypeId, TypeShape, Variant};

/// The tags of the entries that give a type its name.
const NAMED_TYPES: [gimli::DwTag; 5] = [
    gimli::DW_TAG_structure_type,
    gimli::DW_TAG_class_type,
    gimli::DW_TAG_union_type,
    gimli::DW_TAG_enumeration_type,
    gimli::DW_TAG_typedef,
];

pub struct Types<'a> {
    module: &'a Module,
    standard: StandardContents<'a>,
    /// The spelling of each type that a listed name has.
    used: HashMap<TypeId, String>,
    /// The spelling and the size of each type that has been looked into. Every compilation unit has its own entry for a
    /// type, and the size tells most unrelated types of one name apart.
    seen: HashSet<(String, Option<u64>)>,
    listed: BTreeSet<ListedType>,
}

impl<'a> Types<'a> {
    pub fn new(module: &'a Module, standard: StandardContents<'a>) -> Self {
        Types { module, standard, used: HashMap::new(), seen: HashSet::new(), listed: BTreeSet::new() }
    }

    pub fn into_list(self) -> Vec<ListedType> {
        self.listed.into_iter().collect()
    }

    /// Spells the type of `variable`, and lists it.
    pub fn of(&mut self, variable: &Die) -> Result<String> {
        variable.type_()?.map_or(Ok("void".to_owned()), |type_| self.used(type_.type_id()))
    }

    /// Spells the type `id`, and lists it.
    pub fn used(&mut self, id: TypeId) -> Result<String> {
        if let Some(known) = self.used.get(&id) {
            return Ok(known.clone());
        }
        let name = spelling(&self.die(id)?)?;
        self.used.insert(id, name.clone());
        self.add(id)?;
        Ok(name)
    }

    /// Lists the types whose own names the filter matches. Without a pattern there would be too many, as most are the
    /// insides of libraries.
    pub fn add_matching(&mut self, search: &Search, entries: &[IndexedEntry]) -> Result<()> {
        for entry in entries.iter().filter(|entry| search.filter.text != "*" && NAMED_TYPES.contains(&entry.tag)) {
            let type_ = entry.die()?;
            if type_.name()?.is_some()
                && !type_.flag(gimli::DW_AT_declaration)
                && search.matches(&type_.qualified_name()?, type_.unit.language)
            {
                self.add(type_.type_id())?;
            }
        }
        Ok(())
    }

    fn die(&self, id: TypeId) -> Result<Die<'a>> {
        let (die, _) = id.parts();
        self.module.debug_info()?.context("the type is another module's")?.die(die)
    }

    /// Lists the struct or enumeration that the type `id` is, points to or holds.
    fn add(&mut self, mut id: TypeId) -> Result<()> {
        // A typedef of a pointer, such as zlib's `gzFile`, is the only name that the user has seen.
        let mut typedef = None;
        let mut typedef_of = None;
        for _ in 0..DEEPEST {
            let die = self.die(id)?;
            let Some(bare) = die.unqualified()? else { break };
            let name = spelling(&die)?.trim_start_matches("const ").to_owned();
            let has_members = bare.is_record() || bare.tag() == gimli::DW_TAG_enumeration_type;
            if has_members
                && !self.seen.insert((typedef.clone().unwrap_or(name.clone()), bare.number(gimli::DW_AT_byte_size)))
            {
                break;
            }
            if let Some(held) = (self.standard)(id)? {
                let Some(&first) = held.first() else { break };
                id = first;
                continue;
            }
            if typedef.is_none() && die.unit.is_plain_c && spelling(&bare)? != name && !name.ends_with('*') {
                (typedef, typedef_of) = (Some(name.clone()), Some(spelling(&bare)?));
            }
            let described = self.module.describe(id)?;
            let variants = described.variants.iter().filter(|_| bare.is_record()).flat_map(|all| &all.list);
            let (fields, constants) = match &described.shape {
                TypeShape::Pointer(Some(inner))
                | TypeShape::Reference(inner)
                | TypeShape::Array { element: inner, .. } => {
                    id = *inner;
                    continue;
                }
                TypeShape::Record(members) => {
                    let mut fields = Vec::new();
                    // GCC names the pointer to a class's virtual table `_vptr.Class`.
                    for member in members.iter().filter(|member| !member.name.contains('.')) {
                        self.add_fields(member.written_name(), member.type_id, &mut fields)?;
                    }
                    for variant in variants.clone() {
                        self.add_payload(variant, &mut fields)?;
                    }
                    (fields, Vec::new())
                }
                TypeShape::Integer { .. } if has_members => (Vec::new(), constants(&bare)?),
                _ => break,
            };
            let variants = Vec::from_iter(variants.map(|variant| variant.name.clone()));
            if !fields.is_empty() || !constants.is_empty() || !variants.is_empty() {
                self.listed.insert(ListedType {
                    name: typedef.unwrap_or(name),
                    typedef_of,
                    fields,
                    constants,
                    variants,
                });
            }
            break;
        }
        Ok(())
    }

    /// Adds the fields of `variant` to `fields`. A sole field goes by the variant's own name.
    fn add_payload(&self, variant: &Variant, fields: &mut Vec<ListedValue>) -> Result<()> {
        let described = variant.fields.map(|id| self.module.describe(id)).transpose()?;
        let Some(TypeShape::Record(members)) = described.as_ref().map(|it| &it.shape) else { return Ok(()) };
        if let [only] = &members[..] {
            return self.add_fields(&variant.name, only.type_id, fields);
        }
        let path = |member: &Member| format!("{}.{}", variant.name, member.written_name());
        members.iter().try_for_each(|member| self.add_fields(&path(member), member.type_id, fields))
    }

    /// Adds the field `name` to `fields`. A struct or union without a name cannot be looked up, so its own fields are
    /// added in its place, as `u.count`.
    fn add_fields(&self, name: &str, id: TypeId, fields: &mut Vec<ListedValue>) -> Result<()> {
        let die = self.die(id)?;
        if die.is_record()
            && die.name()?.is_none()
            && name.matches('.').count() < DEEPEST_FIELD
            && let TypeShape::Record(members) = &self.module.describe(id)?.shape
        {
            return members
                .iter()
                .try_for_each(|it| self.add_fields(&format!("{name}.{}", it.name), it.type_id, fields));
        }
        // A member of a class hides an inherited one of the same name.
        if fields.iter().all(|field| field.name != name) {
            fields.push(ListedValue { name: name.to_owned(), type_name: spelling(&die)? });
        }
        Ok(())
    }
}

/// The most structs without a name that a listed field lies in.
const DEEPEST_FIELD: usize = 4;

fn constants(enumeration: &Die) -> Result<Vec<ListedConstant>> {
    let mut constants = Vec::new();
    for enumerator in enumeration.children()?.iter().filter(|child| child.tag() == gimli::DW_TAG_enumerator) {
        let own = enumerator.name()?.unwrap_or_default();
        let is_scoped = enumeration.flag(gimli::DW_AT_enum_class) || enumeration.unit.language != Language::C;
        let scope = if is_scoped { Some(enumeration.clone()) } else { enumeration.declaration()?.parent()? };
        let scope = scope.filter(|scope| !scope.unit.is_plain_c && scope.tag() != gimli::DW_TAG_subprogram);
        let name = match scope.map(|scope| scope.qualified_name()).transpose()? {
            Some(scope) if !scope.is_empty() => super::usual_name(format!("{scope}::{own}")),
            _ => own,
        };
        constants.extend(enumerator.constant().map(|value| ListedConstant { name, value }));
    }
    Ok(constants)
}
