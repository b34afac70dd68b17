//! Syntax errors in plain words, with the right form where the text looks like a common guess.

use std::sync::Arc;

use super::{Rule, first_token, is_word};
use crate::base::diagnostic::Diagnostic;
use crate::base::source::{Source, Span};
use crate::lang::ir::DURATION_UNITS;

/// The message for a syntax error at offset `at`, where pest expected one of `rules`.
pub fn explain(source: &Arc<Source>, at: usize, rules: &[Rule]) -> Diagnostic {
    let found = first_token(&source.text[at..]);
    let here = Span { start: at, end: at + found.len() };
    let after_operand = rules.contains(&Rule::infix);
    let mut expected: Vec<&str> = Vec::new();
    for &words in rules.iter().flat_map(|&rule| describe(rule)) {
        if !expected.contains(&words) {
            expected.push(words);
        }
    }
    if expected.contains(&"an expression") {
        expected.retain(|words| !["`(`", "`if`"].contains(words));
    }
    let keywords = Vec::from_iter(expected.iter().filter_map(|words| words.strip_prefix('`')?.strip_suffix('`')));
    // Almost anything can follow a rule, and the whole list would hide the few words that continue it.
    if keywords.contains(&"else") && keywords.contains(&"state") {
        expected.retain(|words| !describe(Rule::file).contains(words));
        expected.push("the next rule");
    }
    let found_words = if found.is_empty() { "the end of the file".to_owned() } else { format!("`{found}`") };
    let message = match expected.split_last() {
        None => format!("did not expect {found_words}"),
        Some((only, [])) => format!("expected {only}, found {found_words}"),
        Some((last, others)) => format!("expected {} or {last}, found {found_words}", others.join(", ")),
    };
    let diagnostic = Diagnostic::new(source, here, message);
    if let Some(form) = form_of_rule(&source.text[..at], found, &keywords) {
        return diagnostic.help(form);
    }
    match found {
        "not" if rules.contains(&Rule::variant) => diagnostic.help("`not` goes first, as in `not x is None`"),
        "=" if after_operand => diagnostic.help("to compare, write `==`"),
        ":" if after_operand => diagnostic.help("the body of an `if` goes in braces: `if n > 0 { n = 0 }`"),
        ")" if after_operand && rules.contains(&Rule::colon) => {
            diagnostic.help("a quantifier has three parts, as in `(sum i : 0 <= i < n : xs[i])`")
        }
        _ if expected == ["a count"] => diagnostic.help("in a pattern, a guard goes in brackets: `f(n) [n > 0]`"),
        _ if expected == ["`return`"] => diagnostic.help("a guard is written `{ return CONDITION }`"),
        _ => diagnostic.suggest(found, keywords),
    }
}

/// How to write the short rule that was probably meant, where the token `found` follows the text `before`, in
/// place of one of the `expected` ones.
fn form_of_rule(before: &str, found: &str, expected: &[&str]) -> Option<String> {
    let rest = before.trim_end().trim_end_matches(is_word);
    let previous = &before.trim_end()[rest.len()..];
    let wants_branch = expected.contains(&"fail");
    let form = match (previous, found) {
        ("fail", _) if expected.contains(&"=") => {
            "`fail` stands after the braces, and its condition is the guard: `on f(n) [n > 9] { print(n) } fail \"...\"`"
        }
        ("fail", "\"") if rest.trim_end().ends_with("->") => "`fail` takes the place of `-> STATE`, so leave out `->`",
        ("fail", "(" | "'" | ":") => "a message follows `fail` in double quotes: `fail \"the size is {n}\"`",
        ("include", _) if found.starts_with(is_word) => return Some(format!("write `include \"{found}\"`")),
        ("after", _) if rest.trim_end().ends_with("syscall") => "`after` comes first: `after syscall read()`",
        (_, "if" | "when" | "where" | "and" | "inside") if wants_branch => {
            "a guard goes in brackets after the event: `on f(n) [n > 0 and inside(g)] fail`"
        }
        (_, "print" | "stop" | "gdb" | "checkpoint" | "set") if wants_branch => {
            "actions go in braces: `on f(n) { print(n) }`"
        }
        (_, "," | "or") if wants_branch => "`|` joins events: `on f() | g() fail`",
        (_, "timeout") if !expected.contains(&"timeout") => {
            "a timeout stands in a state: `state waiting { timeout 50ms fail }`"
        }
        (_, "fail" | "[" | "{") if expected.contains(&"(") && rest.trim_end().ends_with("on") => {
            "an event has parentheses, even without parameters: `on f() fail`"
        }
        (_, ".") if before.ends_with('(') => "list only the parameters that the rule needs; `f()` is any call of `f`",
        _ if previous.parse::<u64>().is_ok() && DURATION_UNITS.iter().any(|&(unit, _)| unit == found) => {
            "a duration has no space before its unit: `50ms`"
        }
        _ => return None,
    };
    Some(form.to_owned())
}

/// The words with which a syntax error says that `rule` was expected: each token that can begin it, or a description.
fn describe(rule: Rule) -> &'static [&'static str] {
    use Rule::*;
    match rule {
        file => &[
            "`on`",
            "`state`",
            "`slice`",
            "`const`",
            "`event`",
            "`include`",
            "`stacks`",
            "`initialization`",
            "`property`",
            "`spec`",
            "`invariant`",
            "`contract`",
            "`never`",
            "`must`",
        ],
        property | kw_property => &["`property`"],
        slice | kw_slice => &["`slice`"],
        stacks | kw_stacks => &["`stacks`"],
        depth => &["a number of frames"],
        initialization | kw_initialization => &["`initialization`"],
        state | kw_state => &["`state`"],
        transition | kw_transition => &["`transition`"],
        event => &["`event`", "`after`", "`before`", "`optional`"],
        named_event | kw_event => &["`event`"],
        spec | kw_spec => &["`spec`"],
        invariant | kw_invariant => &["`invariant`"],
        contract | kw_contract => &["`contract`"],
        clause => &["`requires`", "`ensures`"],
        pattern => &["`never`", "`must`"],
        choice | chain | piece | mention => &["an event"],
        count => &["a count"],
        on_rule | kw_on => &["`on`"],
        timeout | kw_timeout => &["`timeout`"],
        include | kw_include => &["`include`"],
        delay => &["a duration"],
        fail | kw_fail => &["`fail`"],
        arrow => &["`->`"],
        otherwise => &["`else`"],
        call_name => &["a system call's name"],
        probe_name => &["a probe's name"],
        kw_defines => &["`defines`"],
        kw_exports => &["`exports`"],
        kw_as => &["`as`"],
        kw_return => &["`return`"],
        success | kw_success => &["`success`"],
        failure | kw_failure => &["`failure`"],
        print | kw_print => &["`print`"],
        conditional | kw_if => &["`if`"],
        kw_then => &["`then`"],
        kw_else | kw_else_if => &["`else`"],
        accepting => &["`accepting`"],
        non_accepting => &["`non-accepting`"],
        is_final => &["`final`"],
        is_fresh => &["`fresh`"],
        kw_reachable => &["`reachable`"],
        name | property_name | definition | assignment | place | next_branch => &["a name"],
        function | symbol => &["a function's name"],
        field_name => &["a field's name"],
        variant => &["a variant's name"],
        type_name => &["a type"],
        parameter | spec_parameter | formal => &["a parameter"],
        expression | range | prefix | float | character | argument | call | path => &["an expression"],
        infix => &["an operator"],
        assign | update => &["`=`"],
        open_brace | guard | block => &["`{`"],
        close_brace => &["`}`"],
        open_paren | parameters => &["`(`"],
        close_paren => &["`)`"],
        close_bracket => &["`]`"],
        comma => &["`,`"],
        colon => &["`:`"],
        model_file => &["`component`", "`channel`", "`const`", "`spec`", "`invariant`"],
        component | kw_component => &["`component`"],
        channel | kw_channel => &["`channel`"],
        constant | kw_const => &["`const`"],
        kw_buffer => &["`buffer`"],
        kw_choose => &["`choose`"],
        interaction => &["`event`", "`send`", "`receive`"],
        model_state => &["`state`"],
        model_transition => &["`transition`"],
        bounded | declaration => &["a name"],
        interval => &["a range, such as `0..9`"],
        dots => &["`..`"],
        // The other rules are optional, or are only ever expected together with one that makes a better hint.
        _ => &[],
    }
}
