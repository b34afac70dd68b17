//! Reads a function's body from its source file, as a list of tokens.
//!
//! Some optimisations leave no trace in the code or in the debug information, so only the source shows that a call has
//! gone. C, C++ and Rust are alike enough for one tokeniser, and nothing is parsed. `outline` follows C's macros,
//! and `statement` finds the variables that get the result of a call, in Go too.

mod outline;
mod statement;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;
use std::time::SystemTime;

use anyhow::Result;

use crate::base::input::is_newer;

pub use self::outline::{Mention, Outline};
pub use self::statement::{Assignment, may_change};
use super::dwarf::Die;
use super::elf::separate::Locator;
use super::names::is_word;

pub struct Token {
    /// A word, a literal, or one character of punctuation.
    pub text: String,
    pub line: u32,
    pub column: u32,
}

pub struct Source {
    pub text: Vec<u8>,
    line_starts: Vec<usize>,
}

/// The source files of one module, each read at most once.
pub struct SourceFiles {
    locator: Locator,
    /// When the module was built. A source file that is newer may no longer match the code, and is not read.
    built: Option<SystemTime>,
    by_path: RefCell<HashMap<String, Option<Rc<Source>>>>,
}

impl SourceFiles {
    pub fn new(locator: Locator, built: Option<SystemTime>) -> SourceFiles {
        SourceFiles { locator, built, by_path: RefCell::default() }
    }

    /// The tokens between the braces of a function's definition. There are none if its source is gone or has changed.
    pub fn body_tokens(&self, function: &Die) -> Result<Vec<Token>> {
        let line = function.inherited_number(gimli::DW_AT_decl_line)?;
        let (Some(path), Some(line), Some(name)) = (function.declared_in()?, line, function.name()?) else {
            return Ok(Vec::new());
        };
        let Some(source) = self.source(path) else { return Ok(Vec::new()) };
        let Some(&start) = source.line_starts.get((line as usize).saturating_sub(1)) else { return Ok(Vec::new()) };
        let name = name.split('<').next().unwrap_or_default();
        Ok(body(Tokens { rest: &source.text[start..], line: line as u32, column: 1 }, name))
    }

    /// The tokens of the file `path` from the start of `line` to the brace that closes the block around it, and whether
    /// that brace was found. There are none if the source is gone or has changed.
    pub fn rest_of_block(&self, path: &str, line: u64) -> (Vec<Token>, bool) {
        const MOST_TOKENS: usize = 5000;
        let source = self.source(path);
        let text = source.as_ref().and_then(|it| it.text.get(*it.line_starts.get((line as usize).checked_sub(1)?)?..));
        let mut tokens = Vec::new();
        let mut braces = 0;
        for token in (Tokens { rest: text.unwrap_or_default(), line: line as u32, column: 1 }).take(MOST_TOKENS) {
            braces += i32::from(token.text == "{") - i32::from(token.text == "}");
            tokens.push(token);
            if braces < 0 {
                break;
            }
        }
        (tokens, braces < 0)
    }

    fn source(&self, path: &str) -> Option<Rc<Source>> {
        let read = || {
            let local_path =
                self.locator.source_file(Path::new(path)).filter(|local_path| !is_newer(local_path, self.built))?;
            let text = std::fs::read(local_path).ok()?;
            let line_starts = [0].into_iter().chain(memchr::memchr_iter(b'\n', &text).map(|end| end + 1)).collect();
            Some(Rc::new(Source { text, line_starts }))
        };
        self.by_path.borrow_mut().entry(path.to_owned()).or_insert_with(read).clone()
    }
}

/// The tokens between the braces of the function `name`. Empty unless `name` is on the first line of `tokens`, and a
/// whole definition follows.
fn body(mut tokens: Tokens, name: &str) -> Vec<Token> {
    let line = tokens.line;
    if !tokens.by_ref().take_while(|token| token.line == line).any(|token| token.text == name) {
        return Vec::new();
    }
    let mut body = Vec::new();
    let mut braces = 0;
    let mut brackets = 0;
    for token in tokens {
        match token.text.as_str() {
            "(" | "[" if braces == 0 => brackets += 1,
            ")" | "]" if braces == 0 => brackets -= 1,
            _ if brackets > 0 => {}
            ";" | "}" if braces == 0 => break,
            "{" if braces == 0 => braces = 1,
            "}" if braces == 1 => return body,
            _ if braces == 0 => {}
            text => {
                braces += i32::from(text == "{") - i32::from(text == "}");
                body.push(token);
            }
        }
    }
    Vec::new()
}

/// The index in `tokens` of the first character of each operator that assigns, such as `=`, `<<=` or `++`.
pub fn assignments(tokens: &[Token]) -> impl Iterator<Item = usize> {
    let is_operator = |token: &Token| token.text.len() == 1 && "+-*/%&|^<>=!".contains(&token.text);
    let is_joined = move |one: &Token, next: &Token| {
        is_operator(one) && is_operator(next) && (one.line, one.column.saturating_add(1)) == (next.line, next.column)
    };
    let mut at = 0;
    tokens.chunk_by(is_joined).filter_map(move |run| {
        let text = String::from_iter(run.iter().map(|token| token.text.as_str()));
        let compares = ["==", "!=", "<=", ">=", "=>"].iter().any(|operator| text.starts_with(operator));
        let assigns = is_operator(&run[0]) && !compares && ["=", "++", "--"].iter().any(|it| text.contains(it));
        at += run.len();
        assigns.then_some(at - run.len())
    })
}

/// An iterator over the tokens of source text, which skips comments and preprocessor directives.
pub struct Tokens<'a> {
    rest: &'a [u8],
    line: u32,
    column: u32,
}

impl Tokens<'_> {
    pub fn new(text: &[u8]) -> Tokens<'_> {
        Tokens { rest: text, line: 1, column: 1 }
    }
}

impl Iterator for Tokens<'_> {
    type Item = Token;

    fn next(&mut self) -> Option<Token> {
        loop {
            let rest = self.rest;
            let through = |end: &[u8]| memchr::memmem::find(rest, end).map_or(rest.len(), |at| at + end.len());
            let (length, is_token) = match rest {
                [] => return None,
                [b'/', b'/', ..] => (through(b"\n"), false),
                [b'#', ..] => (directive_length(rest), false),
                [b'/', b'*', ..] => (through(b"*/"), false),
                [first, ..] if first.is_ascii_whitespace() => (1, false),
                // A string or character literal: `"text"`, `'\n'` or `'x'`. Any other apostrophe starts a Rust
                // lifetime, such as `'a`.
                [b'"', ..] | [b'\'', b'\\', ..] | [b'\'', _, b'\'', ..] => (quoted_length(rest), true),
                _ => (rest.iter().take_while(|&&byte| is_word(byte)).count().max(1), true),
            };
            let line = self.line;
            let column = self.column;
            let (text, rest) = rest.split_at(length);
            self.rest = rest;
            for &byte in text {
                self.line = self.line.saturating_add(u32::from(byte == b'\n'));
                self.column = if byte == b'\n' { 1 } else { self.column.saturating_add(1) };
            }
            if is_token {
                return Some(Token { text: String::from_utf8_lossy(text).into_owned(), line, column });
            }
        }
    }
}

/// The length of the directive that `text` starts with. A backslash continues it on the next line.
fn directive_length(text: &[u8]) -> usize {
    let is_continued = |end: usize| text[..end].ends_with(b"\\") || text[..end].ends_with(b"\\\r");
    memchr::memchr_iter(b'\n', text).find(|&end| !is_continued(end)).unwrap_or(text.len())
}

/// The length of the literal that `text` starts with, quotes included.
fn quoted_length(text: &[u8]) -> usize {
    let mut at = 1;
    while at < text.len() && text[at] != text[0] {
        at += if text[at] == b'\\' { 2 } else { 1 };
    }
    text.len().min(at + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn body_of(text: &str) -> String {
        let tokens = body(Tokens::new(text.as_bytes()), "f");
        tokens.iter().map(|token| token.text.as_str()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_body_ends_at_its_own_brace() {
        assert_eq!(
            body_of("int f(int a) { /* } */ if (a) { g('}', \"\\\"}\"); } // }\n} h"),
            r#"if ( a ) { g ( '}' , "\"}" ) ; }"#
        );
        assert_eq!(body_of("fn f<'a>(x: &'a [u8; 2]) { x }"), "x");
    }

    #[test]
    fn comparisons_are_no_assignments() {
        let tokens = Vec::from_iter(Tokens::new(b"a <<= b <= c; d == e; f=-1; g->h++; \"=\"; i => j"));
        assert_eq!(Vec::from_iter(assignments(&tokens).map(|at| &tokens[at - 1].text)), ["a", "f", "h"]);
    }

    #[test]
    fn what_is_no_whole_definition_has_no_body() {
        for text in ["int f(void); int g(void) { x; }", "DEFINE(g)\nint f() { x; }", "int f() { \"\\", "f('\\"] {
            assert_eq!(body_of(text), "", "{text}");
        }
    }
}
