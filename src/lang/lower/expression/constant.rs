//! Constants, which are declared with `const`. Each use is a copy of the constant's expression.

use super::Scope;
use crate::lang::ir::{BinaryOp, Expr, ExprKind, Name, UnaryOp};
use crate::lang::lower::check_names;
use crate::lang::parse::{Pair, Parsed, Rule, name, part};

const MAX_CONSTANTS: usize = 4096;
/// The most operators and operands in a constant. Constants that use constants could double in size at each level.
const MAX_CONSTANT_NODES: usize = 256;

#[derive(Clone)]
pub struct Constant {
    pub name: Name,
    pub value: Expr,
}

impl Constant {
    /// The value as a message shows it, if it is a literal or plain integer arithmetic.
    pub fn text(&self) -> Option<String> {
        match &self.value.kind {
            ExprKind::Text(text) => Some(text.clone()),
            ExprKind::Float(value) => Some(value.to_string()),
            _ => integer_value(&self.value).map(|value| value.to_string()),
        }
    }
}

/// The constants of `scope`, followed by those among the parse nodes `items`. Each can use those before it.
pub fn constants(scope: Scope, items: &[Pair]) -> Parsed<Vec<Constant>> {
    let written = || items.iter().filter(|item| item.as_rule() == Rule::constant);
    let names: Vec<Name> = written().map(|item| name(&part(item, Rule::name))).collect();
    let outer = scope.constants.iter().map(|constant| &constant.name);
    check_names(scope.source, outer.chain(&names), "constant", MAX_CONSTANTS)?;
    let mut constants = scope.constants.to_vec();
    for (name, item) in names.into_iter().zip(written()) {
        let scope = Scope { constants: &constants, ..scope };
        let value = scope.expression(&part(item, Rule::expression))?;
        require(scope, &value, "a constant can use only literals and earlier constants")?;
        if value.size() > MAX_CONSTANT_NODES {
            let message = format!("this constant has more than {MAX_CONSTANT_NODES} operators and operands");
            return Err(scope.error(name.span, message));
        }
        constants.push(Constant { name, value });
    }
    Ok(constants)
}

/// Refuses `expr`, with `message`, unless it is made of literals and of the variables in `scope`.
pub fn require(scope: Scope, expr: &Expr, message: &str) -> Parsed<()> {
    let variables = || scope.variables.iter().map(|variable| &variable.name.text);
    match &expr.kind {
        ExprKind::Integer(_) | ExprKind::Float(_) | ExprKind::Text(_) => Ok(()),
        ExprKind::Name(text) if variables().any(|name| name == text) => Ok(()),
        ExprKind::Unary(UnaryOp::Not | UnaryOp::Negate | UnaryOp::Complement, _)
        | ExprKind::Binary(..)
        | ExprKind::If(_) => {
            for operand in expr.operands() {
                require(scope, operand, message)?;
            }
            Ok(())
        }
        _ => {
            let known = variables().chain(scope.constants.iter().map(|constant| &constant.name.text));
            Err(scope.error(expr.span, message).suggest(scope.source.excerpt(expr.span), known))
        }
    }
}

/// The value of `expr`, if it is made of integer literals and arithmetic.
pub fn integer_value(expr: &Expr) -> Option<i128> {
    match &expr.kind {
        ExprKind::Integer(value) => Some((*value).into()),
        ExprKind::Unary(UnaryOp::Negate, operand) => integer_value(operand)?.checked_neg(),
        ExprKind::If(parts) => integer_value(&parts[if integer_value(&parts[0])? == 0 { 2 } else { 1 }]),
        ExprKind::Binary(operator, left, right) => {
            let (left, right) = (integer_value(left)?, integer_value(right)?);
            match operator {
                BinaryOp::Add => left.checked_add(right),
                BinaryOp::Subtract => left.checked_sub(right),
                BinaryOp::Multiply => left.checked_mul(right),
                BinaryOp::Less => Some((left < right).into()),
                BinaryOp::Divide => left.checked_div(right),
                BinaryOp::ShiftLeft => left.checked_mul(2i128.checked_pow(right.try_into().ok()?)?),
                _ => None,
            }
        }
        _ => None,
    }
}
