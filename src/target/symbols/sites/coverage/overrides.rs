//! Finds the overrides of a C++ virtual method: the methods of derived classes that have its name and parameters.
//!
//! The search starts from the functions of that name, which are few, and asks what each one's class derives from. One
//! for which that cannot be told gets an obstacle. In a stripped module, the vtables lead to those without a symbol.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::Result;

use super::hierarchy::{Hierarchy, Relation, class_tables, first_constant, may_have_classes};
use crate::base::address::FileAddress;
use crate::target::symbols::dwarf::{Die, DieId, FUNCTIONS, Typedefs, parameter_list};
use crate::target::symbols::elf::class_tables::BaseOffset;
use crate::target::symbols::elf::symbol_table::Symbol;
use crate::target::symbols::module::Module;
use crate::target::symbols::names::{
    NamePattern, ParameterList, SymbolRole, TypeName, demangle, demangle_type, parameters_of, role_of, split_scope,
    without_suffix,
};
use crate::target::symbols::sites::entry::entry_site;
use crate::target::symbols::sites::function::sites_of_functions;
use crate::target::symbols::sites::variants::move_this;
use crate::target::symbols::{Definition, Site, TypeId, VirtualMethod};

/// What the symbols of everything in an anonymous namespace contain.
const ANONYMOUS: &str = "_GLOBAL__N_";

/// What the DWARF entries of one method share. Each unit that uses a class declares its methods again.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Symbol(String),
    /// The method is private to its unit.
    Declaration(DieId),
}

impl Identity {
    fn of(method: &Die) -> Result<Identity> {
        match method.linkage_name()?.filter(|symbol| !symbol.contains(ANONYMOUS)) {
            Some(symbol) => Ok(Identity::Symbol(symbol)),
            None => Ok(Identity::Declaration(method.declaration()?.id)),
        }
    }
}

/// The class that declares `function`, if it is a method and its unit describes types.
fn class_of<'a>(function: &Die<'a>) -> Result<Option<Die<'a>>> {
    let class = function.declaration()?.parent()?.filter(Die::is_record);
    Ok(if class.is_some() && function.is_fully_described()? { class } else { None })
}

fn is_virtual(declaration: &Die) -> bool {
    declaration.number(gimli::DW_AT_virtuality).is_some_and(|virtuality| virtuality != 0)
}

/// The parameters of `declaration` as DWARF and as its symbol spell them. GCC gives no symbol for a method of a class in
/// an anonymous namespace, and a module without DWARF has nothing else, so an override may be known by either.
fn spellings(declaration: &Die) -> Result<Vec<ParameterList>> {
    let mangled = declaration.linkage_name()?.and_then(|symbol| parameters_of(&symbol));
    let texts = mangled.into_iter().chain([parameter_list(declaration, Typedefs::Resolved)?]);
    Ok(texts.map(|text| ParameterList::parse(&text)).collect())
}

/// The C++ functions of `module` that `is_wanted` and whose class DWARF does not give.
fn undescribed_symbols(module: &Module, is_wanted: impl Fn(&[u8]) -> bool) -> Result<Vec<&Symbol>> {
    let mut symbols = Vec::new();
    for symbol in module.table().symbols.iter().filter(|it| it.is_function() && it.raw_name().starts_with(b"_Z")) {
        if is_wanted(symbol.raw_name())
            && !symbol.name().starts_with("_ZT")
            && role_of(symbol.name()) < SymbolRole::Other
            && !module.function_starting_at(symbol.address)?.map_or(Ok(false), |it| it.is_fully_described())?
        {
            symbols.push(symbol);
        }
    }
    Ok(symbols)
}

/// The virtual methods among the functions that `pattern` matches, whose DWARF entries are `dies`. Destructors are left
/// out: that of a derived class ends in a call of its base's, which would be a second event.
pub fn virtual_methods(module: &Module, pattern: &NamePattern, dies: &[Die]) -> Result<Vec<VirtualMethod>> {
    let mut methods = BTreeMap::new();
    if split_scope(pattern.text).is_none_or(|(_, name)| name.starts_with('~')) {
        return Ok(Vec::new());
    }
    let mut seen = HashSet::new();
    for declaration in dies.iter().filter(|die| is_virtual(die)) {
        if !seen.insert(Identity::of(declaration)?) {
            continue;
        }
        let (Some(class), Some(name)) = (class_of(declaration)?, declaration.name()?) else { continue };
        let class = class.qualified_name()?;
        let slot = first_constant(declaration, gimli::DW_AT_vtable_elem_location)?;
        let method = VirtualMethod { class, name, spellings: spellings(declaration)?, slot, is_certain: true };
        methods.entry((method.class.clone(), parameter_list(declaration, Typedefs::Resolved)?)).or_insert(method);
    }
    if dies.first().map_or(Ok(false), Die::is_fully_described)? {
        return Ok(methods.into_values().collect());
    }
    for symbol in undescribed_symbols(module, |symbol| pattern.matches_symbol(symbol))? {
        let full_name = demangle(symbol.name());
        let (Some((class, name)), Some(list)) = (split_scope(&full_name), parameters_of(symbol.name())) else {
            continue;
        };
        let slot = class_tables(module).slots_of(symbol.address).max();
        // No vtable here has the method if the class's own is in another module, or if all classes override it.
        if slot.is_some() || may_be_polymorphic(module, &TypeName::parse(class)) {
            let method = VirtualMethod {
                class: class.to_owned(),
                name: name.to_owned(),
                spellings: vec![ParameterList::parse(&list)],
                slot: slot.flatten(),
                is_certain: slot.is_some(),
            };
            methods.entry((class.to_owned(), list)).or_insert(method);
        }
    }
    Ok(methods.into_values().collect())
}

/// Whether `module` defines or imports a vtable or a `type_info` for `class`.
fn may_be_polymorphic(module: &Module, class: &TypeName) -> bool {
    let is_for_class = |symbol: &Symbol| {
        let mangled = ["_ZTV", "_ZTI"].iter().find_map(|prefix| symbol.name().strip_prefix(prefix));
        let name = mangled.filter(|it| it.contains(class.identifier())).and_then(demangle_type);
        name.is_some_and(|name| TypeName::parse(&name) == *class)
    };
    let mut symbols = module.table().symbols.iter().filter(|symbol| symbol.raw_name().starts_with(b"_ZT"));
    class_tables(module).classes.contains_key(class) || symbols.any(is_for_class)
}

/// Finds the instructions to probe for `method` and for its overrides in `module`. `others` are the modules that may
/// describe a class which `module` does not.
pub fn overrides(module: &Module, method: &VirtualMethod, others: &[&Module]) -> Result<Definition> {
    if !may_have_classes(module) {
        return Ok(Definition::default());
    }
    let base = TypeName::parse(&method.class);
    let slot = if method.is_certain { None } else { slot_in_own_vtable(method, &base, others) };
    let method = &slot.map_or(method.clone(), |slot| VirtualMethod { slot, is_certain: true, ..method.clone() });
    let hierarchy = Hierarchy::new(&base, [module].into_iter().chain(others.iter().copied()).collect());
    let pattern = NamePattern::new(&method.name);
    let mut search = Search { module, method, pattern, hierarchy, groups: BTreeMap::new(), this_type: None };
    search.add_described()?;
    search.add_undescribed()?;
    let mut all = Definition::default();
    for (relation, group) in std::mem::take(&mut search.groups) {
        all.merge(search.definition(&relation, group)?);
    }
    all.merge(Definition { sites: search.nameless_sites()?, ..Definition::default() });
    Ok(all)
}

/// Looks for `method` in the vtables of the module that has its `class`, which need not be where the method was found.
fn slot_in_own_vtable(method: &VirtualMethod, class: &TypeName, modules: &[&Module]) -> Option<Option<u64>> {
    let home = modules.iter().find(|module| class_tables(module).classes.contains_key(class))?;
    let pattern = NamePattern::new(&method.name);
    let symbols = home.table().symbols.iter().filter(|it| it.is_function() && pattern.may_match(it.raw_name()));
    let own = symbols.filter(|symbol| declaring_class(method, &pattern, symbol.name()).as_ref() == Some(class));
    own.flat_map(|symbol| class_tables(home).slots_of(symbol.address)).max()
}

/// The methods of the classes that have one relation to the base class.
#[derive(Default)]
struct Group<'a> {
    symbols: BTreeSet<String>,
    dies: Vec<Die<'a>>,
}

struct Search<'a> {
    module: &'a Module,
    method: &'a VirtualMethod,
    /// Matches the method's name without a class.
    pattern: NamePattern<'a>,
    hierarchy: Hierarchy<'a>,
    groups: BTreeMap<Relation, Group<'a>>,
    /// The type of `this` in the base class, if the module has it.
    this_type: Option<TypeId>,
}

impl Search<'_> {
    fn add_described(&mut self) -> Result<()> {
        let Some(info) = self.module.debug_info()? else { return Ok(()) };
        let is_named = |die: &Die| Ok(is_virtual(die) && die.name()?.is_some_and(|name| self.pattern.matches(&name)));
        let mut relations = HashMap::new();
        for die in info.find(&FUNCTIONS, self.pattern.key(), is_named)? {
            let relation = match relations.entry(Identity::of(&die)?) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(unknown) => unknown.insert(self.relation_of(&die.declaration()?)?),
            };
            let group = self.groups.entry(relation.clone()).or_default();
            group.symbols.extend(die.linkage_name()?);
            if die.tag() == gimli::DW_TAG_subprogram
                && die.linkage_name()?.is_none()
                && let Some(entry) = die.entry_address()?
            {
                let symbols = self.module.table().functions_at(entry).map(|symbol| without_suffix(symbol.name()));
                let own = symbols.filter(|symbol| declaring_class(self.method, &self.pattern, symbol).is_some());
                group.symbols.extend(own.map(str::to_owned));
            }
            group.dies.push(die);
        }
        Ok(())
    }

    /// The relation of the class that has the `declaration`. A method with other parameters is unrelated in any class.
    fn relation_of(&mut self, declaration: &Die) -> Result<Relation> {
        let has_parameters = spellings(declaration)?.iter().any(|list| self.method.spellings.contains(list));
        let Some(class) = class_of(declaration)?.filter(|_| has_parameters) else { return Ok(Relation::Unrelated) };
        if class.qualified_name()? == self.method.class
            && let Some(this) = declaration.parameters()?.first()
        {
            self.this_type = this.type_()?.map(|pointer| pointer.type_id());
        }
        self.hierarchy.of_entry(&class)
    }

    fn add_undescribed(&mut self) -> Result<()> {
        for symbol in undescribed_symbols(self.module, |symbol| self.pattern.may_match(symbol))? {
            let name = without_suffix(symbol.name());
            let Some(class) = declaring_class(self.method, &self.pattern, name) else { continue };
            if self.groups.values().any(|group| group.symbols.contains(name)) {
                continue;
            }
            let is_virtual = || class_tables(self.module).slots_of(symbol.address).next().is_some();
            let relation = self.hierarchy.of_name(&class)?;
            let may_override = match relation {
                Relation::Derived(_) => self.method.is_certain || is_virtual(),
                _ => self.method.is_certain && is_virtual(),
            };
            if may_override {
                self.groups.entry(relation).or_default().symbols.insert(name.to_owned());
            }
        }
        Ok(())
    }

    fn definition(&self, relation: &Relation, group: Group) -> Result<Definition> {
        if *relation == Relation::Unrelated {
            return Ok(Definition::default());
        }
        let pattern = NamePattern::new(&self.method.name).among(group.symbols);
        let mut definition = sites_of_functions(self.module, &pattern, &group.dies)?;
        definition.confine_folding();
        let mut sites = Vec::new();
        for mut site in definition.sites {
            if !self.is_namesake(site.address, &group.dies)? {
                self.adapt(&mut site, relation);
                sites.push(site);
            }
        }
        definition.sites = sites;
        Ok(definition)
    }

    /// Whether the function at `address` is none of `dies`, and was found only because classes in the anonymous
    /// namespaces of two source files have one name, and so their methods have one symbol.
    fn is_namesake(&self, address: FileAddress, dies: &[Die]) -> Result<bool> {
        let is_anonymous = |symbol: &Symbol| symbol.name().contains(ANONYMOUS) && !symbol.name().starts_with("_ZT");
        if !self.module.table().functions_at(address).any(is_anonymous) {
            return Ok(false);
        }
        let Some(function) = self.module.function_starting_at(address)? else { return Ok(false) };
        let is_listed = |die: &Die| die.outermost().is_ok_and(|outer| outer.id == function.id);
        Ok(class_of(&function)?.is_some() && !dies.iter().any(is_listed))
    }

    /// Makes `this` at `site` what it is in the base class's methods, so that one object is one key in all of them.
    fn adapt(&self, site: &mut Site, relation: &Relation) {
        let Relation::Derived(steps) = relation else {
            let VirtualMethod { class, name, .. } = self.method;
            let file = self.module.path().display();
            site.obstacle = Some(format!(
                "`{}` may override `{class}::{name}`, which {file} has too little debug information to tell; \
                 compile it with -g, or write `\"only {class}::{name}\"`",
                site.function
            ));
            return;
        };
        for step in steps {
            match *step {
                BaseOffset::Fixed(offset) => move_this(site, offset, None),
                BaseOffset::InVtable(slot) => move_this(site, 0, Some(slot)),
            }
        }
        if let Some((_, this)) = site.parameters.first_mut().filter(|_| site.described) {
            this.type_id = self.this_type.or(this.type_id.filter(|_| steps.is_empty()));
        }
    }

    /// The sites of the overrides that only a vtable shows, because their symbols were stripped.
    fn nameless_sites(&mut self) -> Result<Vec<Site>> {
        let (module, mut sites) = (self.module, Vec::new());
        let may_be_stripped = module.debug_info()?.is_none();
        let Some(slot) = self.method.slot.filter(|_| may_be_stripped) else { return Ok(sites) };
        let tables = class_tables(module);
        let mut classes = Vec::from_iter(tables.classes.values().flatten());
        classes.sort_by_key(|class| &class.name);
        for class in classes {
            let is_nameless = |&(_, function): &(i64, FileAddress)| {
                module.table().functions_at(function).next().is_none() && module.stub_at(function).is_none()
            };
            let functions = Vec::from_iter(tables.functions_in_slot(class, slot).filter(is_nameless));
            if functions.is_empty() {
                continue;
            }
            let relation = if class.name == self.method.class {
                Relation::Derived(Vec::new())
            } else {
                self.hierarchy.of_type_info(class)?
            };
            let Relation::Derived(steps) = relation else { continue };
            let add = |sum: i64, step: &BaseOffset| match *step {
                BaseOffset::Fixed(offset) => sum.checked_add(offset),
                BaseOffset::InVtable(_) => None,
            };
            let position = steps.iter().try_fold(0, add);
            for (_, function) in functions.into_iter().filter(|(at, _)| position.is_none_or(|position| position == *at))
            {
                let mut site = entry_site(module, function, None)?;
                site.function = format!("{}::{}", class.name, self.method.name);
                // For a base at another address, the vtable has a thunk, which some calls of the override do not pass.
                if !steps.is_empty() {
                    self.adapt(&mut site, &Relation::Unknown);
                }
                sites.push(site);
            }
        }
        Ok(sites)
    }
}

/// The class of the function `symbol`, if that has the name and the parameters of `method`. `pattern` matches that name.
fn declaring_class(method: &VirtualMethod, pattern: &NamePattern, symbol: &str) -> Option<TypeName> {
    let full_name = demangle(symbol);
    let (class, _) = split_scope(&full_name).filter(|(_, name)| pattern.matches(name))?;
    method.spellings.contains(&ParameterList::parse(&parameters_of(symbol)?)).then(|| TypeName::parse(class))
}
