//! Tells whether a C++ class derives from a given one. DWARF says so, and where a class is only declared there, the
//! DWARF or the `type_info` objects of any module may.

use std::collections::HashMap;

use anyhow::Result;
use gimli::{AttributeValue, Operation};

use crate::target::symbols::dwarf::{DEEPEST, Die, RECORDS};
use crate::target::symbols::elf::class_tables::{BaseOffset, Class, ClassTables};
use crate::target::symbols::module::Module;
use crate::target::symbols::names::TypeName;

/// How a class is related to the base class that is looked for. Of what several bases say, the least counts.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relation {
    /// It is that class, or derives from it. These steps lead from an object to its part of that class.
    Derived(Vec<BaseOffset>),
    /// Nothing describes the class, or one of its bases.
    Unknown,
    Unrelated,
}

impl Relation {
    /// The relation of a class that has, at `offset`, a base with this relation.
    fn through(self, offset: Option<BaseOffset>) -> Relation {
        match (self, offset) {
            (Relation::Derived(_), None) => Relation::Unknown,
            (Relation::Derived(mut steps), Some(offset)) if offset != BaseOffset::Fixed(0) => {
                steps.insert(0, offset);
                Relation::Derived(steps)
            }
            (other, _) => other,
        }
    }
}

pub struct Hierarchy<'a> {
    base: &'a TypeName,
    modules: Vec<&'a Module>,
    known: HashMap<TypeName, Relation>,
}

impl<'a> Hierarchy<'a> {
    /// Prepares to look for `base` among the bases of classes. `modules` are asked in their order.
    pub fn new(base: &'a TypeName, modules: Vec<&'a Module>) -> Hierarchy<'a> {
        Hierarchy { base, modules, known: HashMap::from([(base.clone(), Relation::Derived(Vec::new()))]) }
    }

    pub fn of_entry(&mut self, class: &Die) -> Result<Relation> {
        match self.of_definition(class, 0)? {
            Relation::Unknown => self.of_name(&TypeName::parse(&class.qualified_name()?)),
            relation => Ok(relation),
        }
    }

    fn of_definition(&mut self, class: &Die, depth: usize) -> Result<Relation> {
        let Some(class) = class.unqualified()?.filter(|_| depth < DEEPEST) else { return Ok(Relation::Unknown) };
        let name = TypeName::parse(&class.qualified_name()?);
        if name == *self.base || class.flag(gimli::DW_AT_declaration) {
            return self.of_name(&name);
        }
        let mut relation = Relation::Unrelated;
        for base in class.children()?.iter().filter(|child| child.tag() == gimli::DW_TAG_inheritance) {
            let inherited =
                base.type_()?.map_or(Ok(Relation::Unknown), |type_| self.of_definition(&type_, depth + 1))?;
            relation = relation.min(inherited.through(base_offset(base)?));
        }
        Ok(relation)
    }

    pub fn of_type_info(&mut self, class: &Class) -> Result<Relation> {
        let mut relation = Relation::Unrelated;
        for (base, offset) in &class.bases {
            relation = relation.min(self.of_name(base)?.through(Some(*offset)));
        }
        Ok(relation)
    }

    pub fn of_name(&mut self, name: &TypeName) -> Result<Relation> {
        if let Some(known) = self.known.get(name) {
            return Ok(known.clone());
        }
        // This ends the search if a damaged file makes a class its own base.
        self.known.insert(name.clone(), Relation::Unknown);
        let relation = self.look_up(name)?;
        self.known.insert(name.clone(), relation.clone());
        Ok(relation)
    }

    /// The `type_info` objects come first, since they are far quicker to read than another module's DWARF.
    fn look_up(&mut self, name: &TypeName) -> Result<Relation> {
        let modules = self.modules.clone();
        if let Some(classes) = modules.iter().find_map(|module| class_tables(module).classes.get(name)) {
            let relations = classes.iter().map(|class| self.of_type_info(class)).collect::<Result<Vec<_>>>()?;
            let agreed = relations.first().filter(|first| relations.iter().all(|other| other == *first));
            return Ok(agreed.cloned().unwrap_or(Relation::Unknown));
        }
        for module in modules.into_iter().filter(|module| may_have_classes(module)) {
            let Some(info) = module.debug_info()? else { continue };
            let is_definition =
                |die: &Die| Ok(die.has(gimli::DW_AT_byte_size) && TypeName::parse(&die.qualified_name()?) == *name);
            if let Some(class) = info.find(&RECORDS, name.identifier().as_bytes(), is_definition)?.first() {
                return self.of_definition(class, 0);
            }
        }
        Ok(Relation::Unknown)
    }
}

/// Whether `module` has or uses any C++. This spares reading, or downloading, the debug information of the others.
pub fn may_have_classes(module: &Module) -> bool {
    module.table().symbols.iter().any(|symbol| symbol.raw_name().starts_with(b"_Z"))
}

pub fn class_tables(module: &Module) -> &ClassTables {
    module.elf.class_tables(module.table())
}

/// Where the base class that `inheritance` describes is. For a virtual one, compilers write the expression
/// `dup, deref, N, minus, deref, plus`, which reads the offset from `N` bytes before where the vtable pointer points.
fn base_offset(inheritance: &Die) -> Result<Option<BaseOffset>> {
    if let Some(bits) = inheritance.bit_offset()? {
        return Ok(Some(BaseOffset::Fixed((bits / 8).cast_signed())));
    }
    let distance = first_constant(inheritance, gimli::DW_AT_data_member_location)?;
    Ok(distance.map(|distance| BaseOffset::InVtable(distance.cast_signed().wrapping_neg())))
}

/// The first constant in the expression that is the `attribute` of `die`.
pub fn first_constant(die: &Die, attribute: gimli::DwAt) -> Result<Option<u64>> {
    let Some(AttributeValue::Exprloc(expression)) = die.attribute(attribute) else { return Ok(None) };
    let mut operations = expression.operations(die.unit.reader().encoding());
    while let Some(operation) = operations.next()? {
        if let Operation::UnsignedConstant { value } = operation {
            return Ok(Some(value));
        }
    }
    Ok(None)
}
