//! Works out which functions a C function may call, from the source of its unit's functions and macros.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::{SourceFiles, Token, Tokens};
use crate::target::symbols::names::is_word;

/// The macros and function bodies of a C compilation unit, by name. Conditional compilation is not evaluated, so a name
/// has the bodies of all its definitions.
#[derive(Default)]
pub struct Outline {
    macros: HashMap<String, Vec<Macro>>,
    functions: HashMap<String, Vec<Token>>,
}

struct Macro {
    parameters: Vec<String>,
    body: Vec<Token>,
}

impl Macro {
    /// Parses the definition of the macro `name`. `rest` is the tokens that follow the name in its `#define`.
    fn new(name: &Token, mut rest: Vec<Token>) -> Macro {
        let is_adjacent = rest.first().is_some_and(|it| it.column as usize == name.column as usize + name.text.len());
        let body = rest.split_off(if is_adjacent { arguments_length(&rest) } else { 0 });
        Macro { parameters: rest.into_iter().map(|token| token.text).collect(), body }
    }
}

/// A place in C source text that may be a call of the function `name`, directly or through a macro, with the source
/// position that the compiler would give to the call.
#[derive(Clone, Copy)]
pub struct Mention<'a> {
    pub name: &'a str,
    pub line: u32,
    pub column: u32,
    /// Whether the call is written out, and does not come from a macro.
    pub is_plain: bool,
    /// Whether the call comes only from a macro that has several definitions, as macros for debugging do.
    pub is_conditional: bool,
}

impl SourceFiles {
    /// Collects the macros and function bodies of a C compilation unit from its source `files`. A header that has only
    /// macros is not in DWARF's list of files, so `#include "..."` lines are followed too.
    pub fn outline(&self, files: &[String]) -> Outline {
        let mut outline = Outline::default();
        let mut seen = HashSet::new();
        let mut pending = files.to_vec();
        let directories: HashSet<_> = files.iter().filter_map(|file| Path::new(file).parent()).collect();
        while let Some(path) = pending.pop() {
            // Canonicalise the path before checking whether the file was seen. Headers that include each other could
            // otherwise be read forever, under ever longer relative paths.
            let local_path =
                self.locator.source_file(Path::new(&path)).and_then(|local_path| local_path.canonicalize().ok());
            if path.contains("/usr/include/") || !local_path.is_some_and(|local_path| seen.insert(local_path)) {
                continue;
            }
            let Some(source) = self.source(&path) else { continue };
            for header in outline.add(&source.text) {
                let local_paths = Path::new(&path).parent().into_iter().chain(directories.iter().copied());
                pending.extend(local_paths.map(|directory| directory.join(&header).to_string_lossy().into_owned()));
            }
        }
        outline
    }
}

impl Outline {
    /// Records the macros and function bodies that the C source `text` defines, and returns the headers that it names
    /// in `#include "..."` lines.
    fn add(&mut self, text: &[u8]) -> Vec<String> {
        let mut headers = Vec::new();
        for line in String::from_utf8_lossy(text).replace("\\\r\n", " ").replace("\\\n", " ").lines() {
            let Some(directive) = line.trim_start().strip_prefix('#') else { continue };
            let directive = directive.replace('#', " ");
            let mut tokens = Tokens::new(directive.as_bytes());
            let (Some(keyword), Some(name)) = (tokens.next(), tokens.next()) else { continue };
            if keyword.text == "define" {
                let definition = Macro::new(&name, tokens.collect());
                self.macros.entry(name.text).or_default().push(definition);
            } else if keyword.text == "include" && name.text.starts_with('"') {
                headers.push(name.text.trim_matches('"').to_owned());
            }
        }

        let mut name = None;
        let mut previous = String::new();
        let mut body = Vec::new();
        let mut braces = 0usize;
        let mut brackets = 0usize;
        for token in Tokens::new(text) {
            if braces == 0 {
                match token.text.as_str() {
                    "(" if brackets == 0 => {
                        name = Some(previous);
                        brackets = 1;
                    }
                    "(" => brackets += 1,
                    ")" => brackets = brackets.saturating_sub(1),
                    ";" | "=" => {
                        name = None;
                        brackets = 0;
                    }
                    "{" => {
                        braces = 1;
                        brackets = 0;
                    }
                    _ => {}
                }
                previous = token.text;
            // A `}` in the first column always ends the C function's body. Counting braces is not enough, because both
            // arms of an `#if` may open a brace that is closed only once.
            } else if token.text == "}" && (braces == 1 || token.column == 1) {
                if let Some(name) = name.take() {
                    self.functions.entry(name).or_default().append(&mut body);
                }
                braces = 0;
                body.clear();
            } else {
                braces = braces + usize::from(token.text == "{") - usize::from(token.text == "}");
                body.push(token);
            }
        }
        headers
    }

    /// The calls that the C function `name` may make, judging by its source text and the macros that it uses.
    pub fn mentions_of(&self, name: &str) -> Vec<Mention<'_>> {
        self.functions.get(name).map(|body| self.mentions(body)).unwrap_or_default()
    }

    /// The calls that the source tokens of a C function's `body` may make, directly or through macros. Every call that
    /// a macro expands to, even one in its arguments, gets the source position of the macro's name.
    pub fn mentions<'a>(&'a self, body: &'a [Token]) -> Vec<Mention<'a>> {
        let mut mentions = Vec::new();
        let mut at = 0;
        while let Some(token) = body.get(at) {
            let Token { line, column, .. } = *token;
            if self.macros.contains_key(&token.text) {
                let end = at + 1 + arguments_length(&body[at + 1..]);
                let certain = self.expand(&body[at..end], 1);
                for name in self.expand(&body[at..end], usize::MAX) {
                    mentions.push(Mention {
                        name,
                        line,
                        column,
                        is_plain: false,
                        is_conditional: !certain.contains(name),
                    });
                }
                at = end;
            } else {
                if is_name(body, at) && body.get(at + 1).is_some_and(|next| next.text == "(") {
                    mentions.push(Mention { name: &token.text, line, column, is_plain: true, is_conditional: false });
                }
                at += 1;
            }
        }
        mentions
    }

    /// The names of the functions that the C source `tokens` may call, directly or through macros. If a macro calls its
    /// parameter, as `#define APPLY(f) f()` does, every bare name that is passed as an argument counts as called. A
    /// macro that is defined more than `most_definitions` times is not expanded.
    fn expand<'a>(&'a self, tokens: &'a [Token], most_definitions: usize) -> HashSet<&'a str> {
        let mut called = HashSet::new();
        let mut passed = Vec::new();
        let mut expanded = HashSet::new();
        let mut pending = vec![(tokens, &[][..])];
        let mut calls_parameter = false;
        while let Some((tokens, parameters)) = pending.pop() {
            for at in (0..tokens.len()).filter(|&at| is_name(tokens, at)) {
                let name = &tokens[at].text;
                let next = tokens.get(at + 1).map_or("", |next| next.text.as_str());
                if parameters.contains(name) {
                    calls_parameter |= next == "(";
                } else if let Some(definitions) = self.macros.get(name) {
                    if definitions.len() <= most_definitions && expanded.insert(name) {
                        pending.extend(definitions.iter().map(|it| (it.body.as_slice(), it.parameters.as_slice())));
                    }
                // A name counts as called if `(` follows it, or if it is a macro's whole body, as in `#define release
                // free`.
                } else if next == "(" || tokens.len() == 1 {
                    called.insert(name.as_str());
                } else if matches!(next, "," | ")") && at > 0 && matches!(tokens[at - 1].text.as_str(), "," | "(") {
                    passed.push(name.as_str());
                }
            }
        }
        if calls_parameter {
            called.extend(passed);
        }
        called
    }
}

/// Whether `tokens[at]` is an identifier that could name a function: neither a number nor a member after `.` or `->`.
fn is_name(tokens: &[Token], at: usize) -> bool {
    let back = |count| at.checked_sub(count).map_or("", |earlier| tokens[earlier].text.as_str());
    let text = &tokens[at].text;
    text.bytes().all(is_word)
        && !text.starts_with(|it: char| it.is_ascii_digit())
        && back(1) != "."
        && (back(2), back(1)) != ("-", ">")
}

/// The number of tokens in the parenthesised list that `tokens` start with, or zero if they start with none.
fn arguments_length(tokens: &[Token]) -> usize {
    let mut depth = 0;
    for (at, token) in tokens.iter().enumerate() {
        depth += i64::from(token.text == "(") - i64::from(token.text == ")");
        if depth <= 0 {
            return if at == 0 { 0 } else { at + 1 };
        }
    }
    tokens.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mentioned(text: &str) -> Vec<String> {
        let mut outline = Outline::default();
        outline.add(text.as_bytes());
        let mut found: Vec<_> =
            outline.mentions_of("f").iter().map(|it| format!("{}:{}:{}", it.name, it.line, it.column)).collect();
        found.sort();
        found
    }

    #[test]
    fn a_macro_has_its_expansion_at_its_name() {
        let text = "#define A B\n#define B { \\\n  g(A); \nint f(void) { h(p->m());\n  A(k); }";
        assert_eq!(mentioned(text), ["g:5:3", "h:4:15"]);
    }

    #[test]
    fn an_argument_is_called_only_if_a_parameter_is() {
        assert_eq!(mentioned("#define A(x) x(1)\n#define B(x) (x)\nf() { A(g); B(h); }"), ["g:3:7"]);
    }

    #[test]
    fn unbalanced_text_does_not_hide_later_functions() {
        assert_eq!(mentioned(")) } e() { { {\n}\nf() { g(); }\n#define\n#include"), ["g:3:7"]);
    }
}
