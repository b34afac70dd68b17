//! Builds a property's `library` and `use exports` lines.

use super::check_names;
use super::expression::Scope;
use crate::lang::ir::{BinaryOp, Expr, ExprKind, Library, Linkage, Name, UnaryOp};
use crate::lang::parse::{Pair, Parsed, Rule, children, name, part};

const MAX_LIBRARIES: usize = 16;

pub fn linkage(scope: Scope, items: &[Pair]) -> Parsed<Linkage> {
    let all = |rule| items.iter().filter(move |item| item.as_rule() == rule);
    let mut libraries = Vec::new();
    for item in all(Rule::library) {
        let symbols = scope.expression(&part(item, Rule::expression))?;
        check_symbols(scope, &symbols)?;
        libraries.push(Library { name: name(&part(item, Rule::name)), symbols });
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
    Ok(Linkage { uses_exports: all(Rule::exports).next().is_some(), required, libraries })
}

fn check_symbols(scope: Scope, expr: &Expr) -> Parsed<()> {
    match expr.kind {
        ExprKind::Name(_) => Ok(()),
        ExprKind::Unary(UnaryOp::Not, _) | ExprKind::Binary(BinaryOp::And | BinaryOp::Or, ..) => {
            for operand in expr.operands() {
                check_symbols(scope, operand)?;
            }
            Ok(())
        }
        _ => Err(scope.error(expr.span, "a library is described by names of symbols, with `and`, `or` and `not`")),
    }
}
