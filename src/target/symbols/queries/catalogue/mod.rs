//! Lists what a property can name in a module: `functions`, the methods of Go's `interfaces`, `globals`,
//! static probes, and the `types` that they use.
//!
//! A search by name finds every site of one function. That would take too long for all functions, so this makes one
//! pass over the index of the DWARF and one over the symbols, and looks at no machine code. `spelling` writes a type as
//! its language does.

mod functions;
mod globals;
mod interfaces;
mod spelling;
mod types;

use anyhow::Result;
use serde::Serialize;

use self::types::Types;
use crate::target::symbols::dwarf::{Die, Language};
use crate::target::symbols::module::Module;
use crate::target::symbols::names::{NamePattern, plain_names};
use crate::target::symbols::sites::NameFilter;
use crate::target::symbols::static_probes::{find_static_probe, static_probe_names};
use crate::target::symbols::{ProbeArgument, Reach, TypeId};

/// What one module has under the names that a filter matches. Each list is sorted by name.
#[derive(Default, Serialize)]
pub struct Catalogue {
    pub functions: Vec<ListedFunction>,
    pub probes: Vec<ListedProbe>,
    pub globals: Vec<ListedGlobal>,
    pub types: Vec<ListedType>,
}

/// A parameter, a result or a field. The name is empty if the source gives none.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ListedValue {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
}

/// All the functions that have one name and one signature.
#[derive(Serialize)]
pub struct ListedFunction {
    pub name: String,
    #[serde(flatten)]
    pub signature: ListedSignature,
    pub inlined: Inlining,
    pub dispatch: Dispatch,
    /// If `name` also covers other overloads, the name for just this one.
    pub overload: Option<String>,
    /// The name with its template arguments, and the parameter list, if this is a function of C++.
    #[serde(skip)]
    in_full: Option<(String, String)>,
    #[serde(flatten)]
    pub declared: Declared,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize)]
pub struct ListedSignature {
    /// Whether the parameters and results are known. If not, both lists are empty.
    pub debug_information: bool,
    pub parameters: Vec<ListedValue>,
    pub variadic: bool,
    pub results: Vec<ListedValue>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Inlining {
    Never,
    /// The function has both inlined copies and code of its own.
    Sometimes,
    Always,
}

/// Whether a name also covers other functions, which implement it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Dispatch {
    Direct,
    Virtual,
    /// A pure virtual method, or a method of a Go interface. It has no code of its own.
    Abstract,
}

impl Dispatch {
    /// The word that marks such a method in a listing.
    pub fn remark(self) -> Option<&'static str> {
        match self {
            Dispatch::Direct => None,
            Dispatch::Virtual => Some("virtual"),
            Dispatch::Abstract => Some("abstract"),
        }
    }
}

/// Recognises the types of the standard libraries that a property reads as wholes, and gives the types that each holds.
pub type StandardContents<'a> = &'a dyn Fn(TypeId) -> Result<Option<Vec<TypeId>>>;

/// The place in the source where a function or a variable is declared.
#[derive(Default, Serialize)]
pub struct Declared {
    pub file: Option<String>,
    pub line: Option<u64>,
}

#[derive(Serialize)]
pub struct ListedProbe {
    /// `provider:name`.
    pub name: String,
    pub arguments: Vec<ListedValue>,
}

#[derive(Serialize)]
pub struct ListedGlobal {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    /// Set if the name means this variable only at the events of one source file, or of one package of Go.
    pub only_in: Option<String>,
    #[serde(flatten)]
    pub declared: Declared,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ListedType {
    pub name: String,
    /// The type that the name stands for, if it is a typedef of C.
    pub typedef_of: Option<String>,
    pub fields: Vec<ListedValue>,
    /// The names of an enumeration's values.
    pub constants: Vec<ListedConstant>,
    /// The variants of a Rust enum with data, whose payloads are among the `fields`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub variants: Vec<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ListedConstant {
    pub name: String,
    pub value: i128,
}

impl Catalogue {
    pub fn is_empty(&self) -> bool {
        self.functions.is_empty() && self.probes.is_empty() && self.globals.is_empty() && self.types.is_empty()
    }
}

/// What the parts of a listing share.
struct Search<'a> {
    module: &'a Module,
    filter: &'a NameFilter<'a>,
    /// The filter's text as a name without wildcards, which may have template arguments.
    literal: Option<NamePattern<'a>>,
}

impl Search<'_> {
    /// Whether the filter matches the full `name` of something in `language`.
    fn matches(&self, name: &str, language: Language) -> bool {
        match language {
            _ if self.filter.text == "*" => true,
            Language::Go => self.filter.select_go(name.as_bytes()).is_some(),
            _ => {
                self.filter.select(name, language == Language::Rust).is_some()
                    || self.literal.as_ref().is_some_and(|literal| literal.matches(name))
            }
        }
    }
}

pub fn catalogue(module: &Module, filter: &NameFilter, standard: StandardContents) -> Result<Catalogue> {
    let literal = (!filter.text.contains('*')).then(|| NamePattern::new(filter.text));
    let search = Search { module, filter, literal };
    let entries = match filter.reach {
        Reach::All => module.debug_info()?.map(|info| info.entries_with_word(filter.word)).transpose()?,
        // What a module exports is found by its symbols, so the DWARF is read only if one of those matches.
        Reach::Exported | Reach::External => None,
    };
    let entries = entries.unwrap_or_default();
    let mut types = Types::new(module, standard);
    let functions = functions::list(&search, &entries, &mut types)?;
    let globals = globals::list(&search, &entries, &mut types)?;
    types.add_matching(&search, &entries)?;
    Ok(Catalogue { functions, probes: probes(&search)?, globals, types: types.into_list() })
}

/// The usual name of the C, C++ or Rust function or variable with this `full` name. It has no template arguments, so
/// that it stands for all instances. A method of a Rust trait keeps both its type and its trait.
fn usual_name(full: String) -> String {
    if full.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return full;
    }
    let mut plain = plain_names(&full);
    let is_trait_method = plain.len() > 2;
    // The plain form of a name such as `operator new` has its words in another order.
    plain.pop().filter(|name| !is_trait_method && !name.contains(' ')).unwrap_or(full)
}

impl Declared {
    fn of(die: &Die) -> Result<Declared> {
        Ok(Declared { file: die.declared_in()?.map(str::to_owned), line: die.name_position()?.line })
    }
}

/// The static probes of which the filter matches either the name or `provider:name`.
fn probes(search: &Search) -> Result<Vec<ListedProbe>> {
    let mut probes = Vec::new();
    for full in static_probe_names(search.module) {
        let Some((provider, name)) = full.split_once(':') else { continue };
        if !(search.filter.matches)(&full) && !(search.filter.matches)(name) {
            continue;
        }
        let first = find_static_probe(search.module, provider, name)?.into_iter().find_map(|site| site.static_probe);
        let arguments = first.iter().flat_map(|probe| &probe.arguments).map(probe_argument).collect();
        probes.push(ListedProbe { name: full, arguments });
    }
    Ok(probes)
}

fn probe_argument(argument: &ProbeArgument) -> ListedValue {
    let type_name = match (argument.is_float, argument.size) {
        _ if argument.location.is_err() => "unreadable".to_owned(),
        (true, 4) => "float".to_owned(),
        (true, 8) => "double".to_owned(),
        (_, size) => format!("{}{}", if argument.is_signed { 'i' } else { 'u' }, 8 * u32::from(size)),
    };
    ListedValue { name: String::new(), type_name }
}
