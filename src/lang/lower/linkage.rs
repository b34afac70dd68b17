//! Builds a property's `library`, `use exports` and `caveat` lines.

use std::collections::BTreeSet;

use super::expression::Scope;
use super::{check_names, message};
use crate::base::diagnostic::Diagnostic;
use crate::base::source::Span;
use crate::lang::ir::{Caveat, Library, Linkage, ModuleTest, Name};
use crate::lang::parse::{Pair, Parsed, Rule, children, name, part, span};

const MAX_LIBRARIES: usize = 16;

pub fn linkage(scope: Scope, items: &[Pair]) -> Parsed<Linkage> {
    let all = |rule| items.iter().filter(move |item| item.as_rule() == rule);
    let mut libraries = Vec::new();
    for item in all(Rule::library) {
        let test = TestBuilder { scope, earlier: &libraries }.expression(&part(item, Rule::expression))?;
        libraries.push(Library { name: name(&part(item, Rule::name)), test });
    }
    check_names(scope.source, libraries.iter().map(|library| &library.name), "library name", MAX_LIBRARIES)?;

    let required: Vec<Name> =
        all(Rule::exports).flat_map(|item| children(item, Rule::name)).map(|pair| name(&pair)).collect();
    let declared = || libraries.iter().map(|library| &library.name.text);
    if let Some(unknown) = required.iter().find(|wanted| declared().all(|known| *known != wanted.text)) {
        return Err(scope
            .error(unknown.span, format!("there is no library `{}`", unknown.text))
            .suggest(&unknown.text, declared())
            .help(format!("declare it, as in `library {} defines SYMBOL`", unknown.text)));
    }
    let mut caveats = Vec::new();
    for item in all(Rule::caveat) {
        let text = message::lower(scope, &part(item, Rule::message), &BTreeSet::new())?.fill(|_| None);
        let test = TestBuilder { scope, earlier: &libraries }.expression(&part(item, Rule::expression))?;
        caveats.push(Caveat { text, test });
    }
    Ok(Linkage { uses_exports: all(Rule::exports).next().is_some(), required, libraries, caveats })
}

/// Builds what follows `defines`, or the `if` of a caveat. That is parsed as an expression, of which only a few forms have a meaning here.
struct TestBuilder<'a> {
    scope: Scope<'a>,
    earlier: &'a [Library],
}

impl TestBuilder<'_> {
    fn expression(&self, pair: &Pair) -> Parsed<ModuleTest> {
        let tokens = Vec::from_iter(pair.clone().into_inner());
        let is_operator =
            |token: &Pair, words: [&str; 2]| token.as_rule() == Rule::infix && words.contains(&token.as_str());
        let mut any = Vec::new();
        for conjunction in tokens.split(|token| is_operator(token, ["or", "||"])) {
            let operands = conjunction.split(|token| is_operator(token, ["and", "&&"]));
            any.push(ModuleTest::All(operands.map(|operand| self.operand(operand)).collect::<Parsed<_>>()?));
        }
        Ok(ModuleTest::Any(any))
    }

    fn operand(&self, tokens: &[Pair]) -> Parsed<ModuleTest> {
        let is_negation = |token: &&Pair| token.as_rule() == Rule::prefix && ["not", "!"].contains(&token.as_str());
        let negations = tokens.iter().take_while(is_negation).count();
        let test = match &tokens[negations..] {
            [only] => self.primary(only)?,
            others => return Err(self.refusal(others.first().map(span).unwrap_or_default())),
        };
        Ok(if negations % 2 == 0 { test } else { ModuleTest::Not(Box::new(test)) })
    }

    fn primary(&self, pair: &Pair) -> Parsed<ModuleTest> {
        match pair.as_rule() {
            Rule::path | Rule::string => Ok(ModuleTest::Defines(self.scope.spelling(pair)?)),
            Rule::group => self.expression(&self.scope.sole(pair)?),
            Rule::call => {
                let argument = self.scope.sole(&part(pair, Rule::group))?;
                let text = match &Vec::from_iter(argument.clone().into_inner())[..] {
                    [only] if matches!(only.as_rule(), Rule::path | Rule::string) => self.scope.spelling(only)?,
                    _ => return Err(self.refusal(span(&argument))),
                };
                match part(pair, Rule::callee).as_str() {
                    "strong" => Ok(ModuleTest::DefinesStrongly(text)),
                    "file" => Ok(ModuleTest::HasFile(text)),
                    "text" => Ok(ModuleTest::HasText(text)),
                    "library" => match self.earlier.iter().position(|library| library.name.text == text) {
                        Some(index) => Ok(ModuleTest::IsLibrary(index)),
                        None => {
                            Err(self.scope.error(span(&argument), format!("no library `{text}` is declared above")))
                        }
                    },
                    _ => Err(self.refusal(span(pair))),
                }
            }
            _ => Err(self.refusal(span(pair))),
        }
    }

    fn refusal(&self, span: Span) -> Diagnostic {
        self.scope
            .error(span, "a library is described by names of symbols, with `and`, `or` and `not`")
            .help("the other tests are `strong(SYMBOL)`, `file(\"NAME\")`, `text(\"TEXT\")` and `library(NAME)`")
    }
}
