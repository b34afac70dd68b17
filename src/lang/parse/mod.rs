//! From text to pest's parse tree, with syntax errors in plain words. The grammar is `grammar.pest`, and
//! `literal` decodes numbers and strings. `include` reads the files that one names, and `explain` words the errors.

mod explain;
pub mod include;
pub mod literal;

use self::explain::explain;
use crate::base::diagnostic::Diagnostic;
use crate::base::source::{Source, Span};
use crate::lang::ir::Name;
use pest::Parser;
use pest::error::{ErrorVariant, InputLocation};
use std::sync::Arc;

/// The deepest nesting of brackets. It bounds the recursion of the parser, and of every pass over nested actions.
const MAX_BRACKETS: usize = 64;
/// `#` is both the length operator, as in `#xs`, and the start of a comment. Before parsing, each `#` that is an
/// operator is replaced by this character, so that the grammar does not skip it.
pub const LENGTH: &str = "\0";

#[derive(pest_derive::Parser)]
#[grammar = "lang/parse/grammar.pest"]
pub struct Grammar;

pub type Pair<'a> = pest::iterators::Pair<'a, Rule>;
pub type Parsed<T> = Result<T, Diagnostic>;

/// Parses `source` as a property file, and returns its top-level items. `text` is a buffer for the copy of the source
/// that is parsed, which the returned pairs borrow.
pub fn parse_tree<'a>(source: &Arc<Source>, text: &'a mut String) -> Parsed<impl Iterator<Item = Pair<'a>> + use<'a>> {
    parse_tree_as(Rule::file, source, text)
}

/// As [`parse_tree`], with `start` as the grammar's rule for the whole file.
pub fn parse_tree_as<'a>(
    start: Rule,
    source: &Arc<Source>,
    text: &'a mut String,
) -> Parsed<impl Iterator<Item = Pair<'a>> + use<'a>> {
    let mut scanned = scan(source, text, true);
    if text.contains(LENGTH)
        && (scanned.is_err() || Grammar::parse(start, text).is_err())
        && has_only_comments(start, source)
    {
        scanned = scan(source, text, false);
    }
    let unclosed = scanned?;
    let file = Grammar::parse(start, text).map_err(|error| {
        let (InputLocation::Pos(at) | InputLocation::Span((at, _))) = error.location;
        match (error.variant, unclosed) {
            (_, Some(open)) if at == source.text.len() => {
                Diagnostic::new(source, open, format!("this `{}` is never closed", source.excerpt(open)))
            }
            (ErrorVariant::ParsingError { positives, negatives }, _) => {
                explain(source, at, &[positives, negatives].concat())
            }
            (ErrorVariant::CustomError { .. }, _) => too_deep(source, Span { start: at, end: at }),
        }
    })?;
    Ok(file.flat_map(Pair::into_inner))
}

/// The top-level items of `text`, which [`parse_tree`] has already scanned and accepted.
fn parse_scanned(text: &str) -> impl Iterator<Item = Pair<'_>> {
    Grammar::parse(Rule::file, text).into_iter().flatten().flat_map(Pair::into_inner)
}

/// Whether to read every `#` in the file as the start of a comment, and none as the length operator of `#xs`. This
/// keeps files working that were written for check-exec, the tool whose syntax this language extends. The file must
/// parse that way, and have no `spec`, invariant, contract or quantifier: with those, a `#` is more likely a length,
/// and reading it as a comment could hide a mistake.
fn has_only_comments(start: Rule, source: &Arc<Source>) -> bool {
    let is_about_data =
        |pair: Pair| matches!(pair.as_rule(), Rule::spec | Rule::invariant | Rule::contract | Rule::quantified);
    scan(source, &mut String::new(), false).is_ok()
        && Grammar::parse(start, &source.text).is_ok_and(|file| !file.flatten().any(is_about_data))
}

/// Parses `text` as the name of a function in parentheses, and returns the node of the whole.
pub fn parse_function(text: &str) -> Option<Pair<'_>> {
    let enclosed = Grammar::parse(Rule::enclosed, text).ok()?.next()?;
    (enclosed.as_str() == text).then_some(enclosed)
}

pub fn span(pair: &Pair) -> Span {
    Span { start: pair.as_span().start(), end: pair.as_span().end() }
}

pub fn name(pair: &Pair) -> Name {
    Name { text: pair.as_str().to_owned(), span: span(pair) }
}

pub fn children<'a>(pair: &Pair<'a>, rule: Rule) -> impl Iterator<Item = Pair<'a>> + use<'a> {
    pair.clone().into_inner().filter(move |child| child.as_rule() == rule)
}

pub fn child<'a>(pair: &Pair<'a>, rule: Rule) -> Option<Pair<'a>> {
    children(pair, rule).next()
}

/// The child of `pair` for `rule`, which the grammar must make mandatory.
pub fn part<'a>(pair: &Pair<'a>, rule: Rule) -> Pair<'a> {
    child(pair, rule).expect("the grammar requires this part")
}

fn too_deep(source: &Arc<Source>, span: Span) -> Diagnostic {
    Diagnostic::new(source, span, "brackets are nested too deeply").help(format!("the limit is {MAX_BRACKETS} levels"))
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The word or single character that `text` starts with.
fn first_token(text: &str) -> &str {
    let word = text.find(|character| !is_word(character)).unwrap_or(text.len());
    &text[..word.max(text.chars().next().map_or(0, char::len_utf8))]
}

struct Bracket {
    span: Span,
    /// Whether the bracket holds a regular expression over events, as after `never` or `must`. There `*`, `+` and `|`
    /// are not arithmetic, so a `#` after them starts a comment.
    is_pattern: bool,
}

/// Scans `source` for what the grammar cannot find: brackets that are nested too deeply, and quotes that are not
/// closed. Copies the text to `copy`. If `has_lengths` is set, each `#` where an operand is expected is the length
/// operator and not a comment, and is copied as [`LENGTH`]. Returns the innermost bracket that is never closed.
fn scan(source: &Arc<Source>, copy: &mut String, has_lengths: bool) -> Parsed<Option<Span>> {
    const BEFORE_OPERAND: [&str; 8] = ["return", "and", "or", "not", "if", "then", "requires", "ensures"];
    const PATTERN_KEYWORDS: [&str; 2] = ["never", "must"];
    copy.clone_from(&source.text);
    let mut open: Vec<Bracket> = Vec::new();
    let mut start = 0;
    let mut previous = "";
    // An operand follows the `else` of a conditional expression, unlike that of a rule or an action.
    let mut open_thens = 0usize;
    // Whether the last bracket that was closed held a repetition's counts, as opposed to a list of functions.
    let mut closed_counts = false;
    while start < source.text.len() {
        let rest = &source.text[start..];
        let mut token = first_token(rest);
        let here = Span { start, end: start + token.len() };
        if let Some(last) = open.last_mut().filter(|_| token == "=" || BEFORE_OPERAND.contains(&token)) {
            // A bracket after `never` or `must` is assumed to hold a regular expression over events. But that cannot
            // contain `=` or a keyword such as `return`, so here the word was an ordinary name, and the bracket holds
            // ordinary code.
            last.is_pattern = false;
        }
        let is_pattern = open.last().is_some_and(|last| last.is_pattern);
        let wants_operand = || {
            BEFORE_OPERAND.contains(&previous)
                || [",", ":"].contains(&previous) && open.last().is_some_and(|last| source.excerpt(last.span) == "(")
                || previous.starts_with(|last| "([=<>+-*/%&|^!~".contains(last))
        };
        match token {
            "#" if has_lengths && !is_pattern && rest[1..].starts_with(is_word) && wants_operand() => {
                copy.replace_range(start..=start, LENGTH)
            }
            _ if token == "#" || rest.starts_with("//") => {
                start += rest.find('\n').unwrap_or(rest.len());
                continue;
            }
            "/" if rest.starts_with("/*") && rest[2..].starts_with([' ', '*', '\r', '\n']) => {
                return Err(Diagnostic::new(source, here, "comments start with `//` or `#`, and end with the line"));
            }
            "\"" | "'" => {
                token = quoted(rest)
                    .ok_or_else(|| Diagnostic::new(source, here, "this quote is not closed on its line"))?;
            }
            "(" | "[" | "{" if open.len() == MAX_BRACKETS => return Err(too_deep(source, here)),
            "(" | "[" | "{" => {
                let follows_name =
                    previous.ends_with(|last| is_word(last) || last == '"') || previous == "}" && !closed_counts;
                let is_group = is_pattern && token == "(" && !follows_name;
                let is_pattern = is_group || token == "{" && PATTERN_KEYWORDS.contains(&previous);
                open.push(Bracket { span: here, is_pattern });
            }
            ")" | "]" | "}" => {
                let inner = open.pop().map_or("", |bracket| &source.text[bracket.span.end..start]);
                closed_counts = inner.trim_start().starts_with(|first: char| first.is_ascii_digit());
            }
            _ => {}
        }
        // A message can stand between the keyword of a pattern and its brace, which must still see that keyword.
        let is_message = token.starts_with('"') && PATTERN_KEYWORDS.contains(&previous);
        if !token.trim().is_empty() && !is_message {
            open_thens += usize::from(token == "then");
            let ends_then = token == "else" && open_thens > 0;
            open_thens -= usize::from(ends_then);
            previous = if ends_then { "then" } else { token };
        }
        start += token.len();
    }
    Ok(open.pop().map(|bracket| bracket.span))
}

/// The quoted literal that `text` starts with.
fn quoted(text: &str) -> Option<&str> {
    let mut bytes = text.bytes().enumerate().take_while(|&(_, byte)| byte != b'\n');
    let (_, quote) = bytes.next()?;
    loop {
        match bytes.next()? {
            (_, b'\\') => {
                bytes.next();
            }
            (at, byte) if byte == quote => return Some(&text[..=at]),
            _ => {}
        }
    }
}
