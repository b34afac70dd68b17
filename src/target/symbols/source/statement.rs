//! Recognises a statement that does nothing but give the result of a call to variables.

use super::{Token, assignments};
use crate::target::symbols::names::is_word;

/// A statement such as `int n = count(q);`, `let n = q.count();` or `n, ok := q.Pop()`.
#[derive(Debug, PartialEq)]
pub struct Assignment<'a> {
    /// The variables, in the order of the results. Only Go has several.
    pub names: Vec<&'a str>,
    /// Whether the statement declares them.
    pub declares: bool,
    /// Whether it declares them so that they cannot change.
    pub is_constant: bool,
    /// The index of the first token after the statement.
    pub end: usize,
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(is_word)
}

impl<'a> Assignment<'a> {
    /// Parses the statement that `tokens` start with, if its right side is just a call of `function`, and no other call
    /// on its line could be one of that function. `is_go` says that a statement can end with its line.
    pub fn parse(tokens: &'a [Token], function: &str, is_go: bool) -> Option<Assignment<'a>> {
        let texts = Vec::from_iter(tokens.iter().map(|token| token.text.as_str()));
        let line = &texts[..tokens.iter().take_while(|token| token.line == tokens[0].line).count()];
        let equals = line.iter().position(|&text| text == "=")?;
        let callee = line.iter().position(|&text| text == function).filter(|&callee| callee > equals)?;
        let path = line[equals + 1..callee].concat().replace("::", ".").replace("->", ".");
        let is_path = path.is_empty() || path.strip_suffix('.').is_some_and(|path| path.split('.').all(is_name));
        // Two words in a row are no path, as in `new ns::T(1)`.
        let has_operator_word =
            line[equals + 1..=callee].array_windows().any(|[one, next]| is_name(one) && is_name(next));
        if !is_path
            || has_operator_word
            || texts.get(callee + 1) != Some(&"(")
            || line[callee + 1..].contains(&function)
        {
            return None;
        }
        let mut depth = 0;
        let close = (callee + 1..texts.len()).find(|&at| {
            depth += i32::from(texts[at] == "(") - i32::from(texts[at] == ")");
            depth == 0
        })?;
        let next = tokens.get(close + 1)?;
        let end = if next.text == ";" {
            close + 2
        } else {
            (is_go && next.line > tokens[close].line).then_some(close + 1)?
        };

        let statement = |names, declares, is_constant| Some(Assignment { names, declares, is_constant, end });
        match line[..equals] {
            ["var", name] | ["let", "mut", name] => statement(vec![name], true, false),
            ["if", ref list @ .., ":"] | [ref list @ .., ":"] if is_go => {
                let names = list.split(|&text| text == ",").map(|it| if let &[name] = it { Some(name) } else { None });
                statement(names.collect::<Option<_>>()?, true, false)
            }
            _ if is_go => None,
            ["let", name] | ["let", name, ":", ..] => statement(vec![name], true, true),
            [name] => statement(vec![name], false, false),
            [first, ref rest @ .., name] if is_name(first) && is_name(name) && !matches!(first, "let" | "else") => {
                let is_type = rest.iter().all(|&text| is_name(text) || text == "*" || text == ":");
                let qualifiers = line[..equals].rsplit(|&text| text == "*").next()?;
                statement(vec![name], true, qualifiers.contains(&"const")).filter(|_| is_type)
            }
            _ => None,
        }
    }
}

/// Whether `tokens`, which are the rest of a block of C or Go, may change the variable `name`. If it `has_parts`, it can
/// also be changed through a field, an element or a method.
pub fn may_change(tokens: &[Token], name: &str, has_parts: bool) -> bool {
    let operators = Vec::from_iter(assignments(tokens));
    let text = |at: Option<usize>| at.and_then(|at| tokens.get(at)).map_or("", |token| token.text.as_str());
    let is_macro =
        |token: &Token| token.text.len() > 1 && token.text.bytes().all(|it| it.is_ascii_uppercase() || it == b'_');
    (0..tokens.len()).filter(|&at| tokens[at].text == name).any(|at| {
        let on_line = |other: &usize| tokens[*other].line == tokens[at].line;
        let (before, after) = (text(at.checked_sub(1)), text(Some(at + 1)));
        let is_listed = after == "," && operators.iter().any(|operator| *operator > at && on_line(operator));
        let is_prefixed = at.checked_sub(2).is_some_and(|it| operators.contains(&it) && before == tokens[it].text);
        let mut earlier = (1..at).rev().take_while(on_line);
        operators.contains(&(at + 1))
            || is_listed
            || is_prefixed
            || before == "&" && text(at.checked_sub(2)) != "&"
            || after == ":"
            || has_parts && matches!(after, "." | "[")
            || earlier.any(|open| tokens[open].text == "(" && is_macro(&tokens[open - 1]))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::symbols::source::Tokens;

    fn tokens(text: &str) -> Vec<Token> {
        Tokens::new(text.as_bytes()).collect()
    }

    fn parsed(text: &str, is_go: bool) -> Option<(String, bool, bool)> {
        Assignment::parse(&tokens(text), "f", is_go).map(|it| (it.names.join(" "), it.declares, it.is_constant))
    }

    #[test]
    fn a_whole_result_has_its_variables() {
        let found = |names: &str, declares, is_constant| Some((names.to_owned(), declares, is_constant));
        assert_eq!(parsed("const char *p = q->f(g(1),\n2);", false), found("p", true, false));
        assert_eq!(parsed("const std::size_t n = ns::f();", false), found("n", true, true));
        assert_eq!(parsed("n = f();", false), found("n", false, false));
        assert_eq!(parsed("let n: u32 = self.f();", false), found("n", true, true));
        assert_eq!(parsed("if n, ok := q.f(); ok {", true), found("n ok", true, false));
        assert_eq!(parsed("var n = f()\nnext", true), found("n", true, false));
    }

    #[test]
    fn anything_else_has_none() {
        let others =
            ["n = f() + 1;", "n = -f();", "n += f();", "*p = f();", "a.n = f();", "n = f(f());", "n = new f();"];
        for text in
            others.into_iter().chain(["let n = f()?;", "int &n = f();", "n == f();", "n = f(", "n = a > f();", ""])
        {
            assert_eq!(parsed(text, false), None, "{text}");
        }
        assert_eq!(parsed("var n any = f()\nnext", true), None);
    }

    #[test]
    fn changes_are_found() {
        for text in ["n = 1;", "n++;", "--n;", "g(&n);", "n, m = 1, 2", "INC(n);", "n.x = 1", "n <<= 1;"] {
            assert!(may_change(&tokens(text), "n", true), "{text}");
        }
        assert!(!may_change(&tokens("m = n; if (n == 1 && n) g(n, 2);"), "n", true));
    }
}
