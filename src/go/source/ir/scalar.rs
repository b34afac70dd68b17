//! Booleans, integers and strings, computed exactly or not at all.

use std::rc::Rc;

use gosyn::token::{LitKind, Operator};

const MAX_STRING: usize = 1 << 12;

#[derive(Debug, Clone, PartialEq)]
pub enum Scalar {
    Bool(bool),
    Int(i64),
    Text(Rc<str>),
    /// A value that the analysis does not track. It never refers to anything that is tracked, such as a channel, so
    /// ignoring it is safe.
    Unknown,
}

impl Scalar {
    pub fn literal(kind: LitKind, written: &str) -> Scalar {
        let value = match kind {
            LitKind::Integer => integer(written).map(Scalar::Int),
            LitKind::String => unquote(written).map(|text| Scalar::Text(text.into())),
            LitKind::Char => unquote(written).and_then(|text| text.chars().next()).map(|c| Scalar::Int(c as i64)),
            _ => None,
        };
        value.unwrap_or(Scalar::Unknown)
    }

    pub fn binary(&self, operator: Operator, other: &Scalar) -> Scalar {
        let order = match (self, other) {
            (Scalar::Int(a), Scalar::Int(b)) => a.cmp(b),
            (Scalar::Text(a), Scalar::Text(b)) => a.cmp(b),
            (Scalar::Bool(a), Scalar::Bool(b)) => a.cmp(b),
            _ => return Scalar::Unknown,
        };
        match (operator, self, other) {
            (Operator::Equal, ..) => Scalar::Bool(order.is_eq()),
            (Operator::NotEqual, ..) => Scalar::Bool(order.is_ne()),
            (Operator::Less, ..) => Scalar::Bool(order.is_lt()),
            (Operator::LessEqual, ..) => Scalar::Bool(order.is_le()),
            (Operator::Greater, ..) => Scalar::Bool(order.is_gt()),
            (Operator::GreaterEqual, ..) => Scalar::Bool(order.is_ge()),
            (_, &Scalar::Int(a), &Scalar::Int(b)) => arithmetic(operator, a, b).map_or(Scalar::Unknown, Scalar::Int),
            (Operator::Add, Scalar::Text(a), Scalar::Text(b)) if a.len() + b.len() <= MAX_STRING => {
                Scalar::Text(format!("{a}{b}").into())
            }
            _ => Scalar::Unknown,
        }
    }
}

pub fn is_comparison(operator: Operator) -> bool {
    use Operator::*;
    matches!(operator, Equal | NotEqual | Less | LessEqual | Greater | GreaterEqual)
}

fn arithmetic(operator: Operator, a: i64, b: i64) -> Option<i64> {
    let shift = || u32::try_from(b).ok().filter(|&bits| bits < 63);
    match operator {
        Operator::Add => a.checked_add(b),
        Operator::Sub => a.checked_sub(b),
        Operator::Star => a.checked_mul(b),
        Operator::Quo => a.checked_div(b),
        Operator::Rem => a.checked_rem(b),
        Operator::And => Some(a & b),
        Operator::Or => Some(a | b),
        Operator::Xor => Some(a ^ b),
        Operator::AndNot => Some(a & !b),
        Operator::Shl => a.checked_mul(1 << shift()?),
        Operator::Shr => Some(a >> shift()?),
        _ => None,
    }
}

fn integer(written: &str) -> Option<i64> {
    let digits = written.replace('_', "").to_lowercase();
    let (radix, skipped) = match digits.as_bytes() {
        [b'0', b'x', ..] => (16, 2),
        [b'0', b'b', ..] => (2, 2),
        [b'0', b'o', ..] => (8, 2),
        [b'0', ..] => (8, 0),
        _ => (10, 0),
    };
    i64::from_str_radix(&digits[skipped..], radix).ok()
}

/// The text of a string or character literal. Returns `None` if it has a numeric escape, which need not spell UTF-8.
fn unquote(written: &str) -> Option<String> {
    let inner = written.get(1..written.len().checked_sub(1)?)?;
    if written.starts_with('`') {
        return Some(inner.replace('\r', ""));
    }
    let mut text = String::new();
    let mut chars = inner.chars();
    while let Some(c) = chars.next() {
        text.push(match c {
            '\\' => match chars.next()? {
                'n' => '\n',
                't' => '\t',
                'r' => '\r',
                quoted @ ('\\' | '"' | '\'') => quoted,
                _ => return None,
            },
            c => c,
        });
    }
    Some(text)
}
