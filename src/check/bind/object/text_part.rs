//! A string of more than [`MAX_TEXT`] bytes cannot be a value, but a test against a literal needs only one end of it.

use crate::engine::bound::{Expr, MAX_TEXT};
use crate::lang::ir::{self, BinaryOp, ExprKind};
use crate::target::symbols::Operator;

#[derive(Clone, Copy)]
pub enum TextPart {
    Whole,
    /// The first [`MAX_TEXT`] bytes.
    Start,
    /// The last [`MAX_TEXT`] bytes.
    End,
}

impl TextPart {
    /// The part of a string that decides the comparison or the search `operator`, whose other operand is `other`.
    pub fn needed(operator: BinaryOp, other: &ir::Expr) -> TextPart {
        let is_short = matches!(&other.kind, ExprKind::Text(literal) if (literal.len() as u64) < MAX_TEXT);
        match operator {
            BinaryOp::EndsWith if is_short => TextPart::End,
            _ if is_short && operator != BinaryOp::Contains => TextPart::Start,
            _ => TextPart::Whole,
        }
    }

    /// This part of `value`, if that is a string in the program's memory. Anything else is returned as it is.
    pub fn of(self, value: Expr) -> Expr {
        let most = || Expr::Integer(MAX_TEXT.into());
        let is_long = || Expr::binary(BinaryOp::Greater, Expr::It, most());
        let cut = |length| Box::new(Expr::With(length, Box::new(Expr::choice(is_long(), most(), Expr::It))));
        match (self, value) {
            (TextPart::Start, Expr::CString { address, capacity }) => {
                Expr::CString { address, capacity: Some(capacity.unwrap_or(MAX_TEXT).min(MAX_TEXT)) }
            }
            (TextPart::Start, Expr::CountedString { address, length }) => {
                Expr::CountedString { address, length: cut(length) }
            }
            (TextPart::End, Expr::CountedString { address, length }) => {
                let excess =
                    Expr::choice(is_long(), Expr::word(Operator::Subtract, Expr::It, most()), Expr::Integer(0));
                let address = Expr::word(Operator::Add, *address, Expr::With(length.clone(), Box::new(excess)));
                Expr::CountedString { address: Box::new(address), length: cut(length) }
            }
            (_, value) => value,
        }
    }
}
