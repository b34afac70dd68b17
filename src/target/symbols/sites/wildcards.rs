//! Lists the functions whose names match a name with wildcards. Each is then searched for as if it had been written out.

use std::collections::BTreeSet;

use anyhow::Result;
use memchr::memmem;

use crate::target::symbols::dwarf::Language;
use crate::target::symbols::elf::symbol_table::Symbol;
use crate::target::symbols::module::Module;
use crate::target::symbols::names::{demangle, go_spellings, plain_go_name, plain_names, without_suffix};

/// The words of a C++ name for which its symbol may have only a code, such as `St` for `std`.
const ENCODED_WORDS: &str = "std operator new delete allocator basic_string basic_istream basic_ostream basic_iostream";

/// The code that the toolchain adds to every program to start and end it, and that to which a signal handler returns.
/// Its symbols have no size, so it cannot be probed, and nobody who writes a wildcard means it.
pub const RUNTIME_STUBS: [&str; 7] = [
    "_init",
    "_fini",
    "frame_dummy",
    "register_tm_clones",
    "deregister_tm_clones",
    "__do_global_dtors_aux",
    "__restore_rt",
];

/// A function's name with wildcards.
pub struct NameFilter<'a> {
    pub text: &'a str,
    /// An identifier, or a part of one, that all matching names contain.
    pub word: &'a str,
    pub matches: &'a dyn Fn(&str) -> bool,
    pub reach: Reach,
    /// Whether the name may leave out the leading namespaces of C++, as it always may the start of a Rust path.
    pub is_shortened: bool,
}

/// Which of a module's functions a wildcard can match.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reach {
    Exported,
    /// Those that are not `static`.
    External,
    /// All, including those that exist only as inlined copies.
    All,
}

impl NameFilter<'_> {
    /// A word that the symbols of all matching names contain. It is empty if there is none.
    pub(in crate::target::symbols) fn symbol_word(&self) -> &str {
        if ENCODED_WORDS.contains(self.word) { "" } else { self.word }
    }

    /// The name to search for if the filter matches `name`, the full name of a C, C++ or Rust function.
    pub(in crate::target::symbols) fn select(&self, name: &str, is_rust: bool) -> Option<String> {
        // A single word is never completed.
        let may_be_short = (is_rust || self.is_shortened) && self.text.contains("::");
        let is_match = |plain: &String| {
            let mut ends = plain.match_indices("::").map(|(at, _)| &plain[at + 2..]);
            (self.matches)(plain) || may_be_short && ends.any(self.matches)
        };
        let plain = plain_names(name).into_iter().find(is_match)?;
        // The plain form of a name such as `operator new` has its words in another order.
        Some(if plain.contains(' ') { name.to_owned() } else { plain })
    }

    pub(in crate::target::symbols) fn select_symbol(&self, symbol: &str) -> Option<String> {
        if self.text.starts_with("_Z") {
            return Some(without_suffix(symbol)).filter(|name| (self.matches)(name)).map(str::to_owned);
        }
        // A thunk is found together with the function that it stands for.
        if symbol.starts_with("_ZT") {
            return None;
        }
        self.select(&demangle(symbol), rustc_demangle::try_demangle(without_suffix(symbol)).is_ok_and(is_rust))
    }

    pub(in crate::target::symbols) fn select_go(&self, symbol: &[u8]) -> Option<String> {
        Some(plain_go_name(symbol)).filter(|name| go_spellings(name).any(self.matches))
    }
}

/// Whether a symbol that Rust's demangler accepts is Rust's. It also accepts some of C++, which have no hash.
fn is_rust(symbol: rustc_demangle::Demangle) -> bool {
    symbol.as_str().starts_with("_R") || symbol.as_str().contains("17h")
}

pub fn matching_names(module: &Module, filter: &NameFilter) -> Result<BTreeSet<String>> {
    let word = filter.symbol_word();
    let finder = memmem::Finder::new(word);
    let has_word = |name: &[u8]| finder.find(name).is_some();
    let is_candidate = |symbol: &&Symbol| {
        let is_reached = match filter.reach {
            Reach::Exported => !symbol.local,
            Reach::External => !symbol.is_static,
            Reach::All => true,
        };
        is_reached
            && symbol.is_function()
            && has_word(symbol.raw_name())
            && !RUNTIME_STUBS.contains(&symbol.name())
            && module.go_function(symbol.address).is_none()
    };
    let table = if filter.reach == Reach::Exported { module.dynamic_table() } else { module.table() };
    let symbols = table.symbols.iter().filter(is_candidate);
    let mut names: BTreeSet<String> = symbols.filter_map(|symbol| filter.select_symbol(symbol.name())).collect();
    if filter.reach != Reach::All {
        return Ok(names);
    }
    for function in module.go().iter().flat_map(|table| table.functions()) {
        let own_and_inlined = [function.raw_name()].into_iter().chain(function.inlined_names());
        names.extend(own_and_inlined.filter(|name| has_word(name)).filter_map(|name| filter.select_go(name)));
    }
    if let Some(info) = module.debug_info()? {
        for function in info.inlined_functions(word.as_bytes())?.iter().filter(|it| it.unit.language != Language::Go) {
            names.extend(filter.select(&function.source_name()?, function.unit.language == Language::Rust));
        }
    }
    Ok(names)
}
