//! The formulas of [`super::table`], which are expressions of the property language about one object.
//!
//! They differ from a rule's expressions in these ways:
//!
//! - A name is a member of the object, or else the value of a template's parameter. A cast names a template's parameter,
//!   or is `(u8 *)`.
//! - `f[-1]` is the last of the members that several bases call `f`, and `f` is the first.
//! - `WORD[n]` and `BYTE[n]` are the words and the bytes of an object whose type is only declared.
//! - Arithmetic wraps around, and the difference of two pointers counts elements, as in C.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use super::{Contents, contents_within, size_of_type};
use crate::base::source::Span;
use crate::check::bind::object::{Object, Operand, Storage, Type, TypeRef, Typed};
use crate::engine::bound::{Expr, View};
use crate::lang::ir::{self, BinaryOp, CastType, ExprKind, UnaryOp};
use crate::target::symbols::{Operator, TypeArgument, TypeShape};

/// Evaluates formulas about `object`. Every method gives `None` if the formula does not fit the object's type.
pub struct Formulas<'a> {
    pub object: &'a Object,
    /// The text of the rule that reads the object.
    pub span: Span,
    /// How many more types can be looked into. Damaged debug information can have a type that holds itself.
    pub depth: usize,
}

pub fn parsed(formula: &'static str) -> Option<Rc<ir::Expr>> {
    thread_local! {
        static PARSED: RefCell<HashMap<&'static str, Option<Rc<ir::Expr>>>> = RefCell::default();
    }
    let parse = || crate::lang::expression(formula).ok().map(Rc::new);
    PARSED.with_borrow_mut(|known| known.entry(formula).or_insert_with(parse).clone())
}

impl Formulas<'_> {
    pub fn place(&self, formula: &'static str) -> Option<Object> {
        self.object_of(&*parsed(formula)?)
    }

    pub fn value(&self, formula: &'static str) -> Option<Typed> {
        self.read(self.operand(&*parsed(formula)?)?)
    }

    pub fn integer(&self, formula: &'static str) -> Option<Expr> {
        self.value(formula).filter(|(_, kind)| matches!(kind, Type::Integer)).map(|(value, _)| value)
    }

    fn object_of(&self, expr: &ir::Expr) -> Option<Object> {
        if let Operand::Object(object) = self.operand(expr)? { Some(object) } else { None }
    }

    fn value_of(&self, expr: &ir::Expr) -> Option<Typed> {
        self.read(self.operand(expr)?)
    }

    fn read(&self, operand: Operand) -> Option<Typed> {
        let object = match operand {
            Operand::Value(value, kind) => return Some((value, kind)),
            Operand::Object(object) => object,
        };
        match contents_within(&object, self.span, self.depth).ok()? {
            None => object.scalar(self.span).ok()?,
            Some(Contents::Pointer(pointer)) => Some(pointer),
            Some(Contents::Wrapper(inner)) => {
                Formulas { depth: self.depth.checked_sub(1)?, ..*self }.read(Operand::Object(inner))
            }
            Some(_) => None,
        }
    }

    fn operand(&self, expr: &ir::Expr) -> Option<Operand> {
        let (value, kind) = match &expr.kind {
            ExprKind::Integer(value) => (Expr::Integer((*value).into()), Type::Integer),
            ExprKind::Name(name) => match (self.members(expr)?.into_iter().next(), self.argument(name)) {
                (Some(member), _) => return Some(Operand::Object(member)),
                // The greatest value stands for an extent that is known only at run time.
                (None, Some(TypeArgument::Value(value))) if value != u64::MAX => {
                    (Expr::Integer(value.into()), Type::Integer)
                }
                _ => return None,
            },
            ExprKind::Field(..) => return self.members(expr)?.into_iter().next().map(Operand::Object),
            ExprKind::Index(base, index) => return self.element(base, index),
            ExprKind::Unary(UnaryOp::AddressOf, place) => self.address(place)?,
            ExprKind::Cast(pointer, CastType::Pointer { pointee, .. }) => {
                let pointee = match self.argument(pointee) {
                    Some(TypeArgument::Type(id)) => Some(self.object.kind.as_ref()?.sibling(id)),
                    _ if pointee == "u8" => None,
                    _ => return None,
                };
                let (address, Type::Pointer(_)) = self.value_of(pointer)? else { return None };
                (address, Type::Pointer(pointee))
            }
            ExprKind::If(parts) => {
                let [condition, then, otherwise] = parts.each_ref().map(|part| self.value_of(part));
                let (then, kind) = then?;
                (Expr::choice(condition?.0, then, otherwise?.0), kind)
            }
            ExprKind::Binary(operator, left, right) => {
                (binary(*operator, self.value_of(left)?, self.value_of(right)?)?, Type::Integer)
            }
            _ => return None,
        };
        Some(Operand::Value(value, kind))
    }

    fn argument(&self, name: &str) -> Option<TypeArgument> {
        let described = self.object.kind.as_ref()?.describe().ok()?;
        described.arguments.iter().find(|(own, _)| own == name).map(|&(_, argument)| argument)
    }

    /// All the members that `expr`, which is `f` or `x.f`, can mean.
    fn members(&self, expr: &ir::Expr) -> Option<Vec<Object>> {
        let (base, name) = match &expr.kind {
            ExprKind::Name(name) => return self.object.members_named(name).ok(),
            ExprKind::Field(base, name) => (self.object_of(base)?, &name.text),
            _ => return None,
        };
        let own = base.members_named(name).ok()?;
        if !own.is_empty() {
            return Some(own);
        }
        let (address, Type::Pointer(pointee)) = self.read(Operand::Object(base))? else { return None };
        Object::new(Storage::Memory(address), pointee).members_named(name).ok()
    }

    fn element(&self, base: &ir::Expr, index: &ir::Expr) -> Option<Operand> {
        if let Some((offset, size)) = raw_part(base, index) {
            let view = View::Integer { bits: 8 * size as u8, signed: false };
            return Some(Operand::Value(self.object.word(offset, size, self.span).viewed(view), Type::Integer));
        }
        Some(Operand::Object(match index.kind {
            ExprKind::Unary(UnaryOp::Negate, _) => self.members(base)?.pop()?,
            ExprKind::Integer(0) => {
                let array = self.object_of(base)?;
                match array.shape().ok()?? {
                    TypeShape::Array { element, .. } => array.part(0, element),
                    // Rust describes the unsized tail of a struct by its first element.
                    _ => array,
                }
            }
            _ => return None,
        }))
    }

    fn address(&self, place: &ir::Expr) -> Option<Typed> {
        let object = match &place.kind {
            ExprKind::Index(base, index) if let Some((offset, _)) = raw_part(base, index) => {
                Object { offset: self.object.offset.wrapping_add(offset), kind: None, ..self.object.clone() }
            }
            _ => self.object_of(place)?,
        };
        let address = match &object.storage {
            Storage::Memory(address) => address.clone().plus(object.offset).viewed(View::Address),
            _ => Expr::Missing(self.span),
        };
        Some((address, Type::Pointer(object.kind)))
    }
}

/// The offset and the size of `WORD[n]` or `BYTE[n]`.
fn raw_part(base: &ir::Expr, index: &ir::Expr) -> Option<(u64, u64)> {
    match (&base.kind, &index.kind) {
        (ExprKind::Name(name), ExprKind::Integer(index)) if name == "WORD" => Some((8 * index, 8)),
        (ExprKind::Name(name), ExprKind::Integer(index)) if name == "BYTE" => Some((*index, 1)),
        _ => None,
    }
}

fn binary(operator: BinaryOp, (left, left_kind): Typed, (right, _): Typed) -> Option<Expr> {
    let on_words = match operator {
        BinaryOp::Add => Operator::Add,
        BinaryOp::Subtract => Operator::Subtract,
        BinaryOp::Multiply => Operator::Multiply,
        BinaryOp::BitAnd => Operator::And,
        BinaryOp::ShiftRight => Operator::ShiftRight,
        _ => return Some(Expr::binary(operator, left, right)),
    };
    let result = Expr::word(on_words, left, right);
    match (operator, left_kind) {
        (BinaryOp::Subtract, Type::Pointer(pointee)) => Some(in_elements(result, &pointee?)?),
        _ => Some(result),
    }
}

fn in_elements(bytes: Expr, element: &TypeRef) -> Option<Expr> {
    let size = size_of_type(element).ok().filter(|&size| size > 0)?;
    Some(match size.is_power_of_two() {
        true => Expr::word(Operator::ShiftRightSigned, bytes, Expr::Integer(size.ilog2().into())),
        false => Expr::word(Operator::SignedDivide, bytes, Expr::Integer(size.into())),
    })
}
