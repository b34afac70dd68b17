//! Matches the names that programmers write against those that compilers emit. `signature` does so for C++ types and
//! parameter lists.

mod signature;

use std::borrow::Cow;
use std::collections::BTreeSet;

use cpp_demangle::DemangleOptions;
use memchr::memmem;

use self::signature::split_parameters;
pub use self::signature::{ParameterList, TypeName};

/// The classes of `std` for which a symbol may have only a code, such as `Sa` for `std::allocator`.
const ENCODED_CLASSES: [&str; 5] = ["allocator", "basic_string", "basic_istream", "basic_ostream", "basic_iostream"];
/// What precedes a method's name to leave out its overrides or implementations.
const ONLY: &str = "only ";
/// What follows the name of a Rust `async fn` to mean its body.
pub const ASYNC_BODY: &str = "::async";

/// What a compiler's suffix on a function symbol, such as `.isra.0` or `.cold`, says about the code: that it is a
/// clone, a split-off part, and so on. If a symbol has several suffixes, the variant that is declared last here wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SymbolRole {
    /// The symbol is the function itself. It has no suffix, or one that only renames it, such as `.lto_priv.0`.
    Whole,
    /// A clone of the function without those parameters that were constant, such as GCC's `f.constprop.0`.
    Specialised,
    /// A clone of the function whose parameters and result may have been split or dropped, such as GCC's `f.isra.0`.
    Reshaped,
    /// Code with an unknown suffix, such as a version for one processor or the body of an OpenMP loop.
    Other,
    /// `f.resolver`, which chooses among the versions of a function that were compiled for different processors
    /// (`target_clones`).
    Resolver,
    /// Code that only continues a call which began elsewhere. It is the tail that the compiler split off a function
    /// (`f.part.0`) and that the rest calls, or the code that resumes or destroys a coroutine.
    Part,
    /// Rarely run code that was moved out of the function, and is reached by a jump.
    Cold,
}

/// Separates a symbol from the suffixes that optimisers add, and says what they mean. It must not be used for Go, whose
/// names contain dots.
pub fn split_suffix(symbol: &str) -> (&str, SymbolRole) {
    // A symbol in Rust's legacy mangling may have dots in its name. So look for a suffix such as `.cold` only after its
    // hash, which is `17h`, 16 digits and `E`.
    let hash = symbol.rmatch_indices("17h").find(|(at, _)| symbol.as_bytes().get(at + 19) == Some(&b'E'));
    let from = hash.map_or(0, |(at, _)| at);
    let Some(dot) = symbol[from..].find('.').map(|dot| from + dot) else { return (symbol, SymbolRole::Whole) };
    let roles = symbol[dot + 1..].split('.').map(|word| match word {
        "lto_priv" | "llvm" | "localalias" | "__uniq" => SymbolRole::Whole,
        "constprop" => SymbolRole::Specialised,
        "isra" | "specialized" | "argprom" | "argelim" | "clone" => SymbolRole::Reshaped,
        "resolver" => SymbolRole::Resolver,
        "part" | "actor" | "resume" | "destroy" | "cleanup" => SymbolRole::Part,
        "cold" | "__part" | "eh" => SymbolRole::Cold,
        _ if word.bytes().all(|byte| byte.is_ascii_hexdigit()) => SymbolRole::Whole,
        _ => SymbolRole::Other,
    });
    (&symbol[..dot], roles.max().unwrap_or(SymbolRole::Whole))
}

/// `symbol` without the suffixes that optimisers add.
pub fn without_suffix(symbol: &str) -> &str {
    let (base, _) = split_suffix(symbol);
    base
}

/// Classifies a function `symbol` by the suffixes that optimisers add: `f.constprop.0` is a clone, for example, and
/// `f.cold` is split-off code.
pub fn role_of(symbol: &str) -> SymbolRole {
    let (_, role) = split_suffix(symbol);
    role
}

/// The name of a symbol as its language writes it, without parameters, hash or suffix.
pub fn demangle(symbol: &str) -> Cow<'_, str> {
    let (symbol, _) = split_suffix(symbol);
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return format!("{rust:#}").into();
    }
    let options = DemangleOptions::new().no_params().no_return_type();
    let cpp =
        symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol).ok()?.demangle_with_options(&options).ok());
    cpp.flatten().map_or(symbol.into(), Cow::Owned)
}

/// The parameters of a C++ function, as its mangled `symbol` has them: `(int, char const*) const`.
pub fn parameters_of(symbol: &str) -> Option<String> {
    let symbol = cpp_demangle::Symbol::new(Some(without_suffix(symbol)).filter(|it| it.starts_with("_Z"))?).ok()?;
    let text = symbol.demangle_with_options(&DemangleOptions::new().no_return_type()).ok()?;
    split_parameters(&text).1.map(str::to_owned)
}

/// The name of a C++ type, from its mangled form such as `N3net4ConnE`.
pub fn demangle_type(mangled: &str) -> Option<String> {
    cpp_demangle::Symbol::new(mangled).ok()?.demangle().ok()
}

/// Whether `word` is one of the inline namespaces of the C++ libraries, which programmers leave out.
fn is_inline_namespace(word: &str) -> bool {
    matches!(word, "__cxx11" | "__1" | "_V2")
}

/// Whether `byte` can be part of an identifier.
pub fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$' || !byte.is_ascii()
}

/// The word under which an unqualified name is indexed: `put` for `put<int>`, `Box` for `~Box`.
pub fn key(name: &[u8]) -> &[u8] {
    let name = &name[name.iter().position(|&byte| is_word(byte)).unwrap_or(0)..];
    &name[..name.iter().position(|&byte| !is_word(byte)).unwrap_or(name.len())]
}

/// The word under which a qualified Go name is indexed: `Push` for `main.(*Stack[int]).Push`, `Map` for
/// `main.Map[int]`.
pub fn go_key(name: &[u8]) -> &[u8] {
    let mut depth = 0usize;
    let outside = name.iter().rposition(|&byte| {
        let is_inside = depth > 0 || byte == b']';
        depth = (depth + usize::from(byte == b']')).saturating_sub(usize::from(byte == b'['));
        !is_inside
    });
    let name = &name[..outside.map_or(0, |at| at + 1)];
    &name[name.iter().rposition(|&byte| !is_word(byte)).map_or(0, |at| at + 1)..]
}

/// Removes every list of type arguments, in square brackets, from a Go name. Since Go 1.27 a method may have two lists,
/// its receiver's and its own.
pub fn without_go_arguments(name: &str) -> String {
    let mut depth = 0usize;
    let is_outside = |&next: &char| {
        let is_inside = depth > 0 || next == '[';
        depth = (depth + usize::from(next == '[')).saturating_sub(usize::from(next == ']'));
        !is_inside
    };
    name.chars().filter(is_outside).collect()
}

/// A Go symbol as a property writes it: without type arguments, and with the dots of its import path unescaped.
pub fn plain_go_name(symbol: &[u8]) -> String {
    without_go_arguments(&String::from_utf8_lossy(symbol)).replace("%2e", ".")
}

/// The ways to write the plain Go `name`, which can leave out the start of its import path.
pub fn go_spellings(name: &str) -> impl Iterator<Item = &str> {
    // Since Go 1.24, `sync.(*Mutex).Lock` calls its namesake in `internal/sync`, and one call must not count twice.
    let separators = name.match_indices('/').filter(|_| !name.starts_with("internal/sync."));
    [name].into_iter().chain(separators.map(|(at, _)| &name[at + 1..]))
}

/// Splits a qualified name at its last `::`, as into a class and a method.
pub fn split_scope(name: &str) -> Option<(&str, &str)> {
    let last = split_outside(name, "::").pop()?;
    Some((name.strip_suffix(last)?.strip_suffix("::")?, last))
}

/// Splits `text` at each `separator` that is outside all brackets.
pub fn split_outside<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut depth = 0usize;
    for (at, character) in text.char_indices() {
        match character {
            _ if at == start && is_operator(&text[at..]) => break,
            '<' | '(' | '[' | '{' => depth += 1,
            '>' if text[..at].ends_with('-') => {}
            '>' | ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ if depth == 0 && at >= start && text[at..].starts_with(separator) => {
                parts.push(&text[start..at]);
                start = at + separator.len();
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}

fn is_operator(text: &str) -> bool {
    text.strip_prefix("operator")
        .and_then(|rest| rest.bytes().next())
        .is_some_and(|next| !is_word(next) && next != b':')
}

/// Normalises the spelling of C++ types, so that `long unsigned int` equals `unsigned long`, and `> >` equals `>>`.
fn canonical(text: &str) -> String {
    let is_punctuation = |character: char| character.is_ascii() && !is_word(character as u8) && character != ' ';
    let spell = |piece: &str| {
        let words = piece.trim_end_matches(is_punctuation);
        let mut sorted: Vec<_> = words.split_whitespace().collect();
        if sorted.iter().any(|word| matches!(*word, "long" | "short" | "unsigned")) {
            sorted.retain(|word| *word != "int");
        }
        sorted.sort_unstable();
        sorted.join(" ") + &piece[words.len()..]
    };
    text.split_inclusive(is_punctuation).map(spell).collect()
}

/// One part of a path that `::` separates, such as `Box<int>`.
#[derive(Clone, Debug, PartialEq)]
struct PathSegment {
    base: String,
    arguments: Option<String>,
}

impl PathSegment {
    fn parse(text: &str) -> PathSegment {
        let text = match text.split_once("[abi:") {
            Some((before, tag)) => [before, tag.split_once(']').map_or("", |(_, after)| after)].concat(),
            None => text.to_owned(),
        };
        // A symbol has the parameters of the function around a local class, and DWARF does not.
        let (text, _) = split_parameters(&text);
        // Split off the template arguments at the first `<`, except that the `<` of `operator<<`, or of Rust's `<T as
        // Trait>`, does not start any.
        let own = ["operator<=>", "operator<<", "operator<"].iter().find(|name| text.starts_with(**name));
        let from = own.map_or(0, |name| name.len());
        match text[from..].find('<').map(|open| from + open).filter(|&open| open > 0) {
            Some(open) => PathSegment { base: canonical(&text[..open]), arguments: Some(canonical(&text[open..])) },
            None => PathSegment { base: canonical(text), arguments: None },
        }
    }

    /// Whether this `::`-separated part of a name in a property matches `other`, a part of a name in the program. If it
    /// has no template arguments, any will do: `Box` matches `Box<int>`.
    fn covers(&self, other: &PathSegment) -> bool {
        self.base == other.base && (self.arguments.is_none() || self.arguments == other.arguments)
    }

    fn is_optional(&self) -> bool {
        is_inline_namespace(&self.base)
    }
}

/// The paths by which a name is known. Rust's `<Type as Trait>::f` is also `Type::f` and `Trait::f`.
fn paths(name: &str) -> Vec<Vec<PathSegment>> {
    let mut paths = vec![Vec::<PathSegment>::new()];
    for (index, part) in split_outside(name, "::").into_iter().enumerate() {
        let inner = part.strip_prefix('<').and_then(|part| part.strip_suffix('>'));
        let owners = match inner.map(|inner| (inner, inner.strip_prefix("impl "))) {
            Some((_, Some(block))) => split_outside(block, " for "),
            Some((inner, None)) if index == 0 => split_outside(inner, " as "),
            Some(_) => {
                for last in paths.iter_mut().filter_map(|path| path.last_mut()) {
                    last.arguments = Some(canonical(part));
                }
                continue;
            }
            None if part.is_empty() || part == "(anonymous namespace)" => continue,
            None => Vec::new(),
        };
        for path in &mut paths {
            path.push(PathSegment::parse(part));
        }
        paths.extend(
            owners.iter().map(|owner| split_outside(owner, "::").into_iter().map(PathSegment::parse).collect()),
        );
    }
    paths
}

/// The paths by which a demangled name is known, without template arguments and the C++ libraries' inline namespaces.
pub fn plain_names(name: &str) -> Vec<String> {
    let plain = |path: Vec<PathSegment>| {
        Vec::from_iter(path.into_iter().filter(|part| !part.is_optional()).map(|part| part.base)).join("::")
    };
    paths(name).into_iter().map(plain).collect()
}

/// The name of a function or variable as a property writes it, prepared for matching against many symbols.
pub struct NamePattern<'a> {
    /// The name, without `only` before it or parameters after it.
    pub text: &'a str,
    pub excludes_implementations: bool,
    /// The parameters that pick a C++ overload, as written and as parsed.
    parameters: Option<(&'a str, ParameterList)>,
    /// If set, the pattern matches just these symbols, which are without suffixes or, in Go, plain names.
    symbols: Option<BTreeSet<String>>,
    path: Vec<PathSegment>,
    key: Vec<u8>,
    /// A substring search for the identifier that every matching symbol must contain, even when mangled. It rules out
    /// most symbols without demangling them.
    finder: memmem::Finder<'static>,
}

impl<'a> NamePattern<'a> {
    pub fn new(text: &'a str) -> NamePattern<'a> {
        let (text, excludes_implementations) =
            text.strip_prefix(ONLY).map_or((text, false), |rest| (rest.trim(), true));
        let (text, list) = split_parameters(text);
        let parameters = list.map(|list| (list, ParameterList::parse(list)));
        let path = paths(text).swap_remove(0);
        let last =
            split_outside(text, "::").into_iter().rfind(|part| !part.starts_with('<')).unwrap_or(text).as_bytes();
        let is_go = split_outside(text, ".").len() > 1;
        let key = if is_go { go_key(text.as_bytes()) } else { key(last) };
        // A symbol has a code in place of `operator`, and of some classes whose constructors bear their names. Any
        // mangled symbol may match these.
        let is_encoded =
            key == b"operator" || text.starts_with("std::") && ENCODED_CLASSES.iter().any(|it| it.as_bytes() == key);
        // Nor does Rust's v0 mangling spell out a numbered name, such as `{closure#0}`.
        let is_numbered = last.starts_with(b"{") && last.contains(&b'#');
        let word: &[u8] = match (is_encoded, is_numbered) {
            (true, _) => b"_Z",
            (_, true) => b"_R",
            _ => key,
        };
        let finder = memmem::Finder::new(word).into_owned();
        NamePattern { text, excludes_implementations, parameters, symbols: None, path, key: key.to_vec(), finder }
    }

    /// Makes the pattern match just `symbols`, such as the implementations of the method that it names.
    pub fn among(self, symbols: BTreeSet<String>) -> NamePattern<'a> {
        NamePattern { symbols: Some(symbols), ..self }
    }

    pub fn is_list_of_symbols(&self) -> bool {
        self.symbols.is_some()
    }

    pub fn key(&self) -> &[u8] {
        &self.key
    }

    pub fn parameters(&self) -> Option<&ParameterList> {
        self.parameters.as_ref().map(|(_, list)| list)
    }

    /// The pattern as a property would write it, with another `name` and, if they are given, other `parameters`.
    pub fn respelt(&self, name: &str, parameters: Option<&str>) -> String {
        let own = self.parameters.as_ref().map(|(text, _)| *text);
        let only = if self.excludes_implementations { ONLY } else { "" };
        [only, name, parameters.or(own).unwrap_or_default()].concat()
    }

    /// The paths by which the pattern may know `name`.
    fn paths_of(&self, name: &str) -> impl Iterator<Item = Vec<PathSegment>> + use<> {
        paths(name).into_iter().take(if self.excludes_implementations { 1 } else { usize::MAX })
    }

    /// Whether the pattern matches a demangled C, C++ or Rust name, whatever its parameters. Template arguments that it
    /// leaves out match any.
    pub fn matches(&self, name: &str) -> bool {
        name == self.text
            || self.paths_of(name).any(|path| {
                let mut wanted = self.path.iter().peekable();
                let all =
                    path.iter().all(|part| wanted.next_if(|next| next.covers(part)).is_some() || part.is_optional());
                all && wanted.next().is_none()
            })
    }

    /// Whether the pattern has no parameters, or just those that `actual` gives.
    pub fn matches_parameters(&self, actual: impl FnOnce() -> Option<String>) -> bool {
        self.parameters().is_none_or(|own| actual().is_some_and(|text| *own == ParameterList::parse(&text)))
    }

    /// A quick test that rules out most symbols.
    pub fn may_match(&self, symbol: &[u8]) -> bool {
        self.finder.find(symbol).is_some()
    }

    pub fn matches_symbol(&self, symbol: &[u8]) -> bool {
        let matches = |symbol| match &self.symbols {
            Some(symbols) => symbols.contains(without_suffix(symbol)),
            None => {
                (without_suffix(symbol) == self.text || self.matches(&demangle(symbol)))
                    && self.matches_parameters(|| parameters_of(symbol))
            }
        };
        self.may_match(symbol) && str::from_utf8(symbol).is_ok_and(matches)
    }

    /// For each path of the demangled `name` that ends in this pattern, what the pattern leaves out: `bank` for the
    /// pattern `Account::deposit` and the function `bank::Account::deposit`.
    pub fn prefixes(&self, name: &str) -> Vec<String> {
        let own = Vec::from_iter(self.path.iter().filter(|segment| !segment.is_optional()));
        let prefix = |mut path: Vec<PathSegment>| {
            path.retain(|segment| !segment.is_optional());
            let (before, end) = path.split_at(path.len().checked_sub(own.len())?);
            let is_match = own.iter().zip(end).all(|(wanted, segment)| wanted.covers(segment));
            is_match.then(|| Vec::from_iter(before.iter().map(|segment| segment.base.as_str())).join("::"))
        };
        self.paths_of(name).filter_map(prefix).collect()
    }

    /// Whether the pattern matches the Go symbol `name`. Type arguments are ignored, because the instances of a generic
    /// function share code.
    pub fn matches_go(&self, name: &[u8]) -> bool {
        if go_key(name) != self.key || self.parameters.is_some() {
            return false;
        }
        let name = plain_go_name(name);
        match &self.symbols {
            Some(symbols) => symbols.contains(&name),
            None => go_spellings(&name).any(|spelling| spelling == without_go_arguments(self.text)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cover_what_programmers_mean() {
        for (pattern, name, covered) in [
            ("maths::twice", "maths::twice<long int>", true),
            ("maths::twice<unsigned long>", "maths::twice<long unsigned int>", true),
            ("maths::Box<int>::put", "maths::Box<double>::put", false),
            ("Box<Box<int>>::put", "Box<Box<int> >::put", true),
            ("twice", "maths::twice", false),
            ("maths", "maths::twice", false),
            ("hidden", "(anonymous namespace)::hidden", true),
            ("std::list::clear", "std::__cxx11::list<int>::clear", true),
            ("label", "label[abi:cxx11]", true),
            ("Set::operator<", "Set<int>::operator<", true),
            ("Set::operator<", "Set::operator<<", false),
            ("Set::operator ()", "Set::operator()", true),
            ("Set::Set", "Set::~Set", false),
            ("a::Jar::fmt", "<a::Jar as core::fmt::Display>::fmt", true),
            ("core::fmt::Display::fmt", "<a::Jar as core::fmt::Display>::fmt", true),
            ("<a::Jar as a::Shut>::shut", "<a::Jar as a::Lock>::shut", false),
            ("a::Jar::shut", "a::lids::<impl a::Lock for a::Jar>::shut", true),
            ("a::Stack::push", "<a::Stack<fn() -> u8>>::push", true),
            ("a::twice::<i32>", "a::twice<i32>", true),
        ] {
            assert_eq!(NamePattern::new(pattern).matches(name), covered, "{pattern} against {name}");
        }
    }

    #[test]
    fn go_names_need_neither_import_path_nor_type_arguments() {
        assert!(NamePattern::new("list.(*Stack).Push").matches_go(b"example.org/list.(*Stack[go.shape.int_0]).Push"));
        assert!(
            NamePattern::new("main.(*Stack).Map").matches_go(b"main.(*Stack[go.shape.[]int]).Map[go.shape.[2]int]")
        );
        assert!(NamePattern::new("main.Map").matches_go(b"main.Map[...]"));
        assert!(!NamePattern::new("list.New").matches_go(b"example.org/skiplist.New"));
    }

    #[test]
    fn the_strongest_suffix_decides() {
        assert_eq!(split_suffix("f.constprop.0.isra.0"), ("f", SymbolRole::Reshaped));
        assert_eq!(split_suffix("f.part.0.lto_priv.1"), ("f", SymbolRole::Part));
        assert_eq!(
            split_suffix("_ZN4a..b17h0123456789abcdefE.llvm.7"),
            ("_ZN4a..b17h0123456789abcdefE", SymbolRole::Whole)
        );
    }
}
