//! C++ types and parameter lists as text, in a form in which the spellings of programmers, demanglers and DWARF compare
//! equal.

use std::iter::Peekable;

use super::{is_inline_namespace, is_word};

/// The deepest nesting of brackets that is parsed. Deeper ones are compared as plain text.
const DEEPEST: usize = 64;

const BUILT_IN_WORDS: [&str; 8] = ["signed", "unsigned", "short", "long", "int", "char", "double", "__int128"];
const IGNORED_WORDS: [&str; 8] = ["struct", "class", "union", "enum", "typename", "noexcept", "restrict", "__restrict"];

/// The standard typedefs, with or without `std::`, and what they stand for on x86-64. Symbols have only the latter.
const TYPEDEFS: [(&[&str], &str); 16] = [
    (&["string"], "std::basic_string<char, std::char_traits<char>, std::allocator<char>>"),
    (&["wstring"], "std::basic_string<wchar_t, std::char_traits<wchar_t>, std::allocator<wchar_t>>"),
    (&["string_view"], "std::basic_string_view<char, std::char_traits<char>>"),
    (&["istream"], "std::basic_istream<char, std::char_traits<char>>"),
    (&["ostream"], "std::basic_ostream<char, std::char_traits<char>>"),
    (&["iostream"], "std::basic_iostream<char, std::char_traits<char>>"),
    (&["nullptr_t"], "decltype(nullptr)"),
    (&["FILE"], "_IO_FILE"),
    (&["int8_t"], "signed char"),
    (&["uint8_t"], "unsigned char"),
    (&["int16_t"], "short"),
    (&["uint16_t"], "unsigned short"),
    (&["int32_t"], "int"),
    (&["uint32_t"], "unsigned"),
    (&["int64_t", "ssize_t", "ptrdiff_t", "intptr_t", "off_t", "time_t", "streamsize"], "long"),
    (&["uint64_t", "size_t", "uintptr_t"], "unsigned long"),
];

/// How closely what a programmer wrote must match what the program has. The variants go from strict to lenient.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Exact,
    /// Types may leave out their leading namespaces and their last template arguments.
    Shortened,
    /// The `const` or `&` after the parameters may differ too.
    AnyObject,
    /// Every `const` and `volatile` may differ too.
    AnyConst,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TypeName {
    /// The parts of the name that `::` separates, each with its template arguments.
    path: Vec<(String, Vec<TypeName>)>,
    /// All else, in order. So `const char *` and `char const *` both have `const` and `*` here.
    modifiers: Vec<Modifier>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Modifier {
    Token(String),
    /// A list in parentheses, of which `void (*)(int)` has two.
    List(Vec<TypeName>),
}

impl Modifier {
    fn is_qualifier(&self) -> bool {
        matches!(self, Modifier::Token(token) if token == "const" || token == "volatile")
    }
}

/// Splits `text` into words, `::` and single signs.
fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_start();
        let word = text.bytes().take_while(|&byte| is_word(byte)).count();
        let (token, rest) = text.split_at_checked(if text.starts_with("::") { 2 } else { word.max(1) })?;
        text = rest;
        Some(token)
    })
}

/// Parses types that commas separate, up to and including the bracket that closes them.
fn parse_list<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>, depth: usize) -> Vec<TypeName> {
    let mut types = vec![parse_type(tokens, depth)];
    while tokens.next() == Some(",") {
        types.push(parse_type(tokens, depth));
    }
    types.retain(|type_| *type_ != TypeName::default());
    types
}

fn parse_parameters<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>, depth: usize) -> Vec<TypeName> {
    let mut types = parse_list(tokens, depth);
    types.retain(|type_| !(type_.modifiers.is_empty() && matches!(&type_.path[..], [(only, _)] if only == "void")));
    // That a parameter is itself `const` is no part of the function's type.
    for type_ in &mut types {
        while type_.modifiers.pop_if(|last| last.is_qualifier()).is_some() {}
    }
    types
}

fn parse_type<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>, depth: usize) -> TypeName {
    let mut type_ = TypeName::default();
    let mut built_in = Vec::new();
    let mut previous = "";
    while let Some(token) = tokens.next_if(|token| !matches!(*token, "," | ")" | ">")) {
        match token {
            "(" if depth < DEEPEST => {
                let list = parse_parameters(tokens, depth + 1);
                // Before `::`, this is `(anonymous namespace)` or the parameters of the function around a local class.
                if tokens.peek() != Some(&"::") {
                    type_.modifiers.push(Modifier::List(list));
                }
            }
            "<" if depth < DEEPEST => {
                let list = parse_list(tokens, depth + 1);
                if let Some((_, arguments)) = type_.path.last_mut() {
                    *arguments = list;
                }
            }
            "[" if tokens.next_if_eq(&"abi").is_some() => _ = tokens.find(|&token| token == "]"),
            _ if token == "::" || IGNORED_WORDS.contains(&token) || is_inline_namespace(token) => {}
            _ if BUILT_IN_WORDS.contains(&token) => built_in.push(token),
            // A template's argument is `3` in DWARF, and `3ul` or `(unsigned long)3` in a symbol.
            _ if token.starts_with(|first: char| first.is_ascii_digit()) => {
                type_.modifiers.pop_if(|last| type_.path.is_empty() && matches!(last, Modifier::List(_)));
                type_.modifiers.push(Modifier::Token(token.trim_end_matches(['u', 'l', 'U', 'L']).to_owned()));
            }
            _ if matches!(token, "const" | "volatile") || !token.bytes().all(is_word) => {
                type_.modifiers.push(Modifier::Token(token.to_owned()));
            }
            _ => {
                let is_first = type_.path.is_empty() && built_in.is_empty();
                // Any other word is the name of the parameter.
                if previous == "::" || is_first && type_.modifiers.iter().all(Modifier::is_qualifier) {
                    type_.path.push((token.to_owned(), Vec::new()));
                }
            }
        }
        previous = token;
    }
    if !built_in.is_empty() {
        type_.path.insert(0, (built_in_name(built_in), Vec::new()));
    }
    type_.without_typedef()
}

/// One name for all the spellings of a built-in type, such as `unsigned long` and `long unsigned int`.
fn built_in_name(mut words: Vec<&str>) -> String {
    let is_char = words.contains(&"char");
    words.retain(|&word| word != "int" && (word != "signed" || is_char));
    words.sort_unstable();
    if words.is_empty() { "int".to_owned() } else { words.join(" ") }
}

fn all_fit(written: &[TypeName], actual: &[TypeName], fit: Fit) -> bool {
    written.len() == actual.len() && written.iter().zip(actual).all(|(one, other)| one.fits(other, fit))
}

impl TypeName {
    pub fn parse(text: &str) -> TypeName {
        parse_type(&mut tokens(text).peekable(), 0)
    }

    /// The type's own identifier, such as `Box` for `maths::Box<int>`.
    pub fn identifier(&self) -> &str {
        self.path.last().map_or("", |(word, _)| word)
    }

    fn without_typedef(mut self) -> TypeName {
        let is_standard = self.path.len() == 1 || matches!(&self.path[..], [(first, _), _] if first == "std");
        if let Some((_, meaning)) = TYPEDEFS.iter().find(|(names, _)| is_standard && names.contains(&self.identifier()))
        {
            let meaning = TypeName::parse(meaning);
            self.path = meaning.path;
            self.modifiers.splice(..0, meaning.modifiers);
        }
        self
    }

    fn fits(&self, actual: &TypeName, fit: Fit) -> bool {
        if fit == Fit::Exact || self.path.is_empty() != actual.path.is_empty() {
            return self == actual;
        }
        let paths_fit = self.path.len() <= actual.path.len()
            && self.path.iter().rev().zip(actual.path.iter().rev()).all(|((word, written), (other, arguments))| {
                word == other && arguments.get(..written.len()).is_some_and(|first| all_fit(written, first, fit))
            });
        let [own, theirs] = [self, actual].map(|type_| {
            Vec::from_iter(type_.modifiers.iter().filter(|modifier| fit < Fit::AnyConst || !modifier.is_qualifier()))
        });
        let modifiers_fit = own.len() == theirs.len()
            && own.iter().zip(theirs).all(|pair| match pair {
                (Modifier::List(written), Modifier::List(actual)) => all_fit(written, actual, fit),
                (one, other) => *one == other,
            });
        paths_fit && modifiers_fit
    }
}

/// What tells the overloads of a C++ function apart: `(int, char const*) const`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ParameterList {
    parameters: Vec<TypeName>,
    /// What follows the parameters, and qualifies the object that a method is called on.
    qualifiers: Vec<Modifier>,
}

impl ParameterList {
    pub fn parse(text: &str) -> ParameterList {
        let mut tokens = tokens(text).skip(1).peekable();
        let parameters = parse_parameters(&mut tokens, 0);
        ParameterList { parameters, qualifiers: parse_type(&mut tokens, 0).modifiers }
    }

    /// How closely this list, which a programmer wrote, matches a function's. `spellings` are that function's list with
    /// and without its typedefs, and each parameter may follow either.
    pub fn fit(&self, spellings: &[ParameterList]) -> Option<Fit> {
        let first = spellings.first().filter(|first| first.parameters.len() == self.parameters.len())?;
        [Fit::Exact, Fit::Shortened, Fit::AnyObject, Fit::AnyConst].into_iter().find(|&fit| {
            let fits_any = |(position, written): (usize, &TypeName)| {
                let mut actual = spellings.iter().filter_map(|list| list.parameters.get(position));
                actual.any(|actual| written.fits(actual, fit))
            };
            (fit >= Fit::AnyObject || self.qualifiers == first.qualifiers)
                && self.parameters.iter().enumerate().all(fits_any)
        })
    }
}

/// Splits `Conn::send(int) const` into the name and the list of parameters, if `text` has one.
pub fn split_parameters(text: &str) -> (&str, Option<&str>) {
    let is_qualifier = |token| matches!(token, "const" | "volatile" | "noexcept" | "&");
    let Some(close) = text.rfind(')').filter(|close| tokens(&text[close + 1..]).all(is_qualifier)) else {
        return (text, None);
    };
    let mut depth = 0usize;
    let open = text.as_bytes()[..=close].iter().rposition(|&byte| {
        depth = (depth + usize::from(byte == b')')).saturating_sub(usize::from(byte == b'('));
        depth == 0
    });
    let (name, list) = text.split_at(open.unwrap_or(0));
    match tokens(name).last() {
        // These are the brackets of `operator()`, or of a Go method's receiver.
        None | Some("operator" | ".") => (text, None),
        Some(_) => (name.trim_end(), Some(list)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_fit_as_closely_as_they_should() {
        let string = "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >";
        for (written, actual, fit) in [
            ("( unsigned long int n,const char *const name )", "(unsigned long, char const*)", Some(Fit::Exact)),
            ("(const std::string &)", &format!("({string} const&)"), Some(Fit::Exact)),
            ("(void)", "()", Some(Fit::Exact)),
            ("(std::size_t, uint8_t *)", "(long unsigned int, unsigned char*)", Some(Fit::Exact)),
            ("(void (*done)(int code), ...)", "(void (*)(int), ...)", Some(Fit::Exact)),
            ("(std::array<int, 3>)", "(std::array<int, (unsigned long)3>)", Some(Fit::Exact)),
            ("(struct Key)", "((anonymous namespace)::Key)", Some(Fit::Exact)),
            ("(vector<Key> &&)", "(std::__1::vector<db::Key, std::allocator<db::Key> >&&)", Some(Fit::Shortened)),
            ("(int)", "(int) const", Some(Fit::AnyObject)),
            ("(char *)", "(char const*)", Some(Fit::AnyConst)),
            ("(long)", "(long long)", None),
            ("(char)", "(signed char)", None),
            ("(Key &)", "(Key&&)", None),
            ("(Key)", "(db::PublicKey)", None),
            ("(int)", "(int, int)", None),
        ] {
            assert_eq!(ParameterList::parse(written).fit(&[ParameterList::parse(actual)]), fit, "{written}");
        }
    }

    #[test]
    fn only_a_list_at_the_end_is_split_off() {
        assert_eq!(split_parameters("Set::operator() (int) const &"), ("Set::operator()", Some("(int) const &")));
        assert_eq!(split_parameters("run(void (*)(int))"), ("run", Some("(void (*)(int))")));
        for whole in ["Set::operator()", "main.(*Queue).Push", "main()::Local::run", "(int)", "f)", "é)"] {
            assert_eq!(split_parameters(whole), (whole, None));
        }
    }

    #[test]
    fn deep_nesting_does_not_exhaust_the_stack() {
        assert_eq!(ParameterList::parse(&"(a<".repeat(100_000)).parameters.len(), 1);
    }
}
