//! Parses a file with gosyn, and makes up for what that does not accept.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Result, anyhow};
use gosyn::token::{Keyword, LitKind, Operator, Token};
use gosyn::{LexicalToken, ast};

use super::depth;

/// A parsed file. All positions in it count characters, not bytes.
pub struct Parsed {
    pub syntax: ast::File,
    pub line_starts: Vec<usize>,
    /// The offsets of the `if` statements that were written as `else if`. In `syntax` each is a separate statement,
    /// although it is the `else` branch of the one before it.
    pub else_ifs: HashSet<usize>,
}

pub fn parse(path: &Path, text: &str) -> Result<Parsed> {
    // The Go parser, gosyn, needs a semicolon after the last path of an import group, even where Go lets it be left
    // out.
    let terminated =
        |line: &str| if line.starts_with("import") { line.replacen("\")", "\";)", 1) } else { line.to_owned() };
    // The Go parser, gosyn, numbers the lines in its errors from the first line break, so one is added at the start.
    let text = format!("\n{}\n", text.split_inclusive('\n').map(terminated).collect::<String>());
    let mut characters: Vec<char> = text.chars().collect();
    let line_starts: Vec<usize> = (1..=characters.len()).filter(|&start| characters[start - 1] == '\n').collect();
    let refusal = |error: anyhow::Error| {
        let (line, reason) = explain(&error);
        let line = line.min(text.trim_end().lines().count().saturating_sub(1)).max(1);
        anyhow!("{}:{line}: this Go does not parse: {}", path.display(), reason.replace(char::is_control, " "))
    };

    let mut tokens = gosyn::tokenize_source(&text).map_err(refusal)?;
    tokens.retain(|it| !matches!(it.token, Token::Comment(_)));
    depth::check(&tokens, &line_starts).map_err(|(line, why)| anyhow!("{}:{line}: {why}", path.display()))?;
    let mut type_parameters = hide_type_parameters_of_methods(&tokens, &mut characters);
    let else_ifs = split_else_ifs(&tokens, &mut characters);
    drop(tokens);

    let mut syntax = gosyn::parse_source(String::from_iter(characters)).map_err(refusal)?;
    for declaration in &mut syntax.decl {
        if let ast::Declaration::Function(method) = declaration
            && let Some(list) = type_parameters.remove(&method.name.pos)
        {
            let stand_in = gosyn::parse_source(format!("package p; func f{list}()\n"));
            let Some(ast::Declaration::Function(function)) = stand_in.ok().and_then(|mut file| file.decl.pop()) else {
                let line = line_starts.partition_point(|&start| start <= method.name.pos);
                return Err(anyhow!("{}:{line}: these type parameters do not parse", path.display()));
            };
            method.typ.typ_params = function.typ.typ_params;
        }
    }
    Ok(Parsed { syntax, line_starts, else_ifs })
}

/// The line number and the message of an error from gosyn, the Go parser.
fn explain(error: &anyhow::Error) -> (usize, String) {
    match error.downcast_ref() {
        Some(gosyn::Error::UnexpectedToken { location: (line, _), actual: Some(token), .. }) => {
            (*line, format!("unexpected {token:?}"))
        }
        Some(gosyn::Error::UnexpectedToken { location: (line, _), .. }) => (*line, "unexpected end of file".to_owned()),
        Some(gosyn::Error::Else { location: (line, _), reason, .. }) => (*line, reason.clone()),
        _ => (1, error.to_string()),
    }
}

/// Replaces the `else` of each `else if` in `text` by a semicolon, and returns the positions of the `if`s. gosyn takes
/// 6 KB of stack for each `else if`, and generated code has thousands in a row.
fn split_else_ifs(tokens: &[LexicalToken], text: &mut [char]) -> HashSet<usize> {
    let mut positions = HashSet::new();
    for [first, second] in tokens.array_windows() {
        if (&first.token, &second.token) == (&Token::Keyword(Keyword::Else), &Token::Keyword(Keyword::If)) {
            text[first.start..first.end].fill(' ');
            text[first.start] = ';';
            positions.insert(second.start);
        }
    }
    positions
}

/// Blanks the type parameters of each method in `text`, so that nothing else moves, and returns them by the position of
/// the method's name. Go 1.27 allows them, but gosyn does not.
fn hide_type_parameters_of_methods(tokens: &[LexicalToken], text: &mut [char]) -> HashMap<usize, String> {
    let is = |index: usize, operator| tokens.get(index).is_some_and(|it| it.token == Token::Operator(operator));
    let mut lists = HashMap::new();
    let mut index = 0;
    while let Some(first) = tokens.get(index) {
        index = after_brackets(tokens, index);
        if first.token != Token::Keyword(Keyword::Func) || !is(index, Operator::ParenLeft) {
            continue;
        }
        let name = after_brackets(tokens, index);
        let is_named = tokens.get(name).is_some_and(|it| matches!(it.token, Token::Literal(LitKind::Ident, _)));
        if !is_named || !is(name + 1, Operator::BarackLeft) {
            continue;
        }
        // This is a generic method only if a parameter list follows the brackets. A function type with a generic
        // result, `func(int) List[int]`, looks the same up to here.
        let parameters = after_brackets(tokens, name + 1);
        if is(parameters, Operator::ParenLeft) {
            let list = &mut text[tokens[name + 1].start..tokens[parameters].end];
            lists.insert(tokens[name].start, list[..list.len() - 1].iter().collect());
            for character in list.iter_mut().filter(|character| **character != '\n') {
                *character = ' ';
            }
            list[0] = '(';
        }
    }
    lists
}

/// The index of the token after the one at `start`, or after the matching bracket if that opens one.
fn after_brackets(tokens: &[LexicalToken], start: usize) -> usize {
    use Operator::*;
    let mut depth = 0usize;
    for (index, next) in tokens.iter().enumerate().skip(start) {
        match next.token {
            Token::Operator(ParenLeft | BarackLeft | BraceLeft) => depth += 1,
            Token::Operator(ParenRight | BarackRight | BraceRight) => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth == 0 {
            return index + 1;
        }
    }
    tokens.len()
}
