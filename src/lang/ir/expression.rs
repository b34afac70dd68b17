//! Expressions, whose names are not yet resolved.

use std::sync::Arc;

use super::{Function, Quantified, Quantifier, Spec, TypeName};
use crate::base::source::Span;

#[derive(Clone, Debug)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

impl Name {
    /// The name without its qualifiers, such as the `None` of `Option::None`.
    pub fn last_segment(&self) -> &str {
        self.text.rsplit("::").next().unwrap_or_default()
    }
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum ExprKind {
    /// An integer literal. `true`, `false`, `NULL` and character literals are lowered to these too.
    Integer(u64),
    Float(f64),
    Text(String),
    /// The name of a variable, a parameter, or something in the program. It may be qualified, as in `ns::counter`.
    Name(String),
    Argument(usize),
    /// `ret N`, the result at this position. A plain `ret` is the first.
    Returned(usize),
    Thread,
    Context(Context),
    Old(Box<Expr>),
    Unary(UnaryOp, Box<Expr>),
    /// An infix operator. `a < b < c` is lowered to `a < b and b < c`, and `a => b` to `not a or b`.
    Binary(BinaryOp, Box<Expr>, Box<Expr>),
    /// `if c then a else b`, which evaluates only the branch that it takes. `abs(x)` is lowered to one.
    If(Box<[Expr; 3]>),
    Cast(Box<Expr>, CastType),
    /// `s.f` and `p->f` alike: a pointer is followed under either spelling.
    Field(Box<Expr>, Name),
    Index(Box<Expr>, Box<Expr>),
    /// `x is Some`: whether an enum of Rust's is this variant.
    Is(Box<Expr>, Name),
    /// A parameter of a spec (a named pure function) or a variable of a quantifier, by its number. The numbers start at
    /// 0 with the parameters of the enclosing spec, if any, and go on with the variables of the enclosing quantifiers,
    /// from the outermost.
    Local(usize),
    /// `#xs`: the length of a sequence.
    Length(Box<Expr>),
    /// `seq(start, length)`: the `length` elements at the pointer `start`, as a sequence. An optional third argument
    /// names the type of the elements.
    Sequence(Box<Expr>, Box<Expr>, Option<TypeName>),
    /// A call of a spec, which is a named pure function in a property file. The arguments are evaluated first, from
    /// left to right, and one for a `bool` parameter becomes 0 or 1.
    Call(Arc<Spec>, Vec<Expr>),
    Quantified(Arc<Quantified>),
}

/// The type in a cast.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CastType {
    Integer(TypeName),
    /// A pointer to the program's type of this name, with one level for each star.
    Pointer {
        pointee: String,
        stars: usize,
    },
}

/// A built-in function that asks about the thread or the time of an event.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Context {
    /// `inside(f)`: whether the thread has an open call of the function, other than the event's own. With
    /// `optional`, the program need not have the function.
    Inside { function: Function, optional: bool },
    /// `in_handler()`: whether the thread is running a signal handler.
    InHandler,
    /// `goroutine()`: a value that identifies the goroutine.
    Goroutine,
    /// `now()`, in monotonic nanoseconds.
    Now,
    /// `elapsed()`: at a return, the nanoseconds since the call.
    Elapsed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnaryOp {
    Not,
    Negate,
    Complement,
    Dereference,
    AddressOf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    BitAnd,
    BitOr,
    BitXor,
    ShiftLeft,
    ShiftRight,
    StartsWith,
    EndsWith,
    Contains,
}

impl Expr {
    /// Builds `left and right` from two guards that the user wrote in different places. No source text stands for the
    /// whole, so it takes the span of `right`.
    pub fn generated_and(left: Expr, right: Expr) -> Expr {
        Expr { span: right.span, kind: ExprKind::Binary(BinaryOp::And, Box::new(left), Box::new(right)) }
    }

    /// Whether this is an `and` that the compiler built to combine two separately written guards, rather than one in
    /// the user's text. Such an `and` is recognised by having the same span as its right operand.
    pub fn is_generated_and(&self) -> bool {
        matches!(&self.kind, ExprKind::Binary(BinaryOp::And, _, right) if right.span == self.span)
    }

    /// The expressions directly inside this one, left to right.
    pub fn operands(&self) -> impl Iterator<Item = &Expr> {
        let (operands, arguments): ([Option<&Expr>; 2], &[Expr]) = match &self.kind {
            ExprKind::Old(only) | ExprKind::Unary(_, only) | ExprKind::Field(only, _) | ExprKind::Length(only) => {
                ([Some(only), None], &[])
            }
            ExprKind::Binary(_, left, right) | ExprKind::Index(left, right) | ExprKind::Sequence(left, right, _) => {
                ([Some(left), Some(right)], &[])
            }
            ExprKind::Is(only, _) => ([Some(only), None], &[]),
            ExprKind::Quantified(quantified) => ([Some(&quantified.range), Some(&quantified.term)], &[]),
            ExprKind::Call(_, arguments) => ([None, None], arguments),
            ExprKind::If(parts) => ([None, None], &parts[..]),
            ExprKind::Cast(only, _) => ([Some(only), None], &[]),
            _ => ([None, None], &[]),
        };
        operands.into_iter().flatten().chain(arguments)
    }

    /// The direct subexpressions, followed by the callee's body if this expression calls a spec (a named pure
    /// function).
    pub fn operands_and_body(&self) -> impl Iterator<Item = &Expr> {
        let body = if let ExprKind::Call(spec, _) = &self.kind { Some(&spec.body) } else { None };
        self.operands().chain(body)
    }

    /// Whether both guards are missing, or are the [same](Expr::is_same).
    pub fn are_same(one: Option<&Expr>, other: Option<&Expr>) -> bool {
        match (one, other) {
            (Some(one), Some(other)) => one.is_same(other),
            _ => one.is_none() && other.is_none(),
        }
    }

    /// Whether the two expressions are the same, wherever each was written.
    pub fn is_same(&self, other: &Expr) -> bool {
        use ExprKind::*;
        let has_same_root = match (&self.kind, &other.kind) {
            (Integer(own), Integer(theirs)) => own == theirs,
            (Float(own), Float(theirs)) => own == theirs,
            (Text(own), Text(theirs)) | (Name(own), Name(theirs)) => own == theirs,
            (Argument(own), Argument(theirs)) | (Local(own), Local(theirs)) => own == theirs,
            (Context(own), Context(theirs)) => own == theirs,
            (Unary(own, _), Unary(theirs, _)) => own == theirs,
            (Binary(own, ..), Binary(theirs, ..)) => own == theirs,
            (Returned(own), Returned(theirs)) => own == theirs,
            (Field(_, own), Field(_, theirs)) | (Is(_, own), Is(_, theirs)) => own.text == theirs.text,
            (Sequence(.., own), Sequence(.., theirs)) => own == theirs,
            (Call(own, _), Call(theirs, _)) => Arc::ptr_eq(own, theirs),
            (Quantified(own), Quantified(theirs)) => {
                own.quantifier == theirs.quantifier && own.variables.len() == theirs.variables.len()
            }
            (Thread, Thread) | (Old(_), Old(_)) | (Length(_), Length(_)) => true,
            (Index(..), Index(..)) | (If(_), If(_)) => true,
            (Cast(_, own), Cast(_, theirs)) => own == theirs,
            _ => false,
        };
        has_same_root && self.operands().zip(other.operands()).all(|(own, theirs)| own.is_same(theirs))
    }

    /// A copy of the expression, in which each part for which `replace` gives something is replaced by that.
    pub fn map(&self, replace: &dyn Fn(&Expr) -> Option<ExprKind>) -> Expr {
        use ExprKind::*;
        let boxed = |operand: &Expr| Box::new(operand.map(replace));
        let kind = replace(self).unwrap_or_else(|| match &self.kind {
            Old(only) => Old(boxed(only)),
            Length(only) => Length(boxed(only)),
            Cast(only, to) => Cast(boxed(only), to.clone()),
            If(parts) => If(Box::new(parts.each_ref().map(|part| part.map(replace)))),
            Unary(operator, only) => Unary(*operator, boxed(only)),
            Field(only, field) => Field(boxed(only), field.clone()),
            Is(only, variant) => Is(boxed(only), variant.clone()),
            Binary(operator, left, right) => Binary(*operator, boxed(left), boxed(right)),
            Index(left, right) => Index(boxed(left), boxed(right)),
            Sequence(start, length, element) => Sequence(boxed(start), boxed(length), *element),
            Call(spec, arguments) => Call(spec.clone(), arguments.iter().map(|each| each.map(replace)).collect()),
            Quantified(quantified) => Quantified(Arc::new(quantified.map(&|part| part.map(replace)))),
            Integer(_) | Float(_) | Text(_) | Name(_) | Argument(_) | Returned(_) | Thread | Context(_) | Local(_) => {
                self.kind.clone()
            }
        });
        Expr { kind, span: self.span }
    }

    /// The number of operators and operands in the expression.
    pub fn size(&self) -> usize {
        1 + self.operands().map(Expr::size).sum::<usize>()
    }

    /// Whether the expression, or any part of it, satisfies `is_wanted`.
    pub fn any(&self, is_wanted: &dyn Fn(&Expr) -> bool) -> bool {
        is_wanted(self) || self.operands().any(|operand| operand.any(is_wanted))
    }

    /// Whether the expression uses a name that satisfies `is_wanted`.
    pub fn names(&self, is_wanted: &dyn Fn(&String) -> bool) -> bool {
        self.any(&|part| matches!(&part.kind, ExprKind::Name(name) if is_wanted(name)))
    }

    /// Whether the expression's operator yields only 0 and 1.
    pub fn is_condition(&self) -> bool {
        match &self.kind {
            ExprKind::Unary(operator, _) => *operator == UnaryOp::Not,
            ExprKind::Binary(operator, ..) => {
                operator.is_comparison()
                    || operator.is_text_search()
                    || matches!(operator, BinaryOp::And | BinaryOp::Or)
            }
            ExprKind::Quantified(it) => matches!(it.quantifier, Quantifier::Forall | Quantifier::Exists),
            ExprKind::Call(spec, _) => spec.body.is_condition(),
            ExprKind::Is(..) => true,
            ExprKind::If(parts) => parts[1..].iter().all(Expr::is_condition),
            _ => false,
        }
    }

    /// Whether the expression uses a quantifier's variable or a function's parameter (an `ExprKind::Local`) whose
    /// number satisfies `is_wanted`.
    pub fn mentions(&self, is_wanted: &dyn Fn(usize) -> bool) -> bool {
        self.any(&|part| matches!(part.kind, ExprKind::Local(local) if is_wanted(local)))
    }

    /// Whether the expression uses `ret`, `old(...)` or `elapsed()`, which have a value only at a return.
    pub(in crate::lang) fn needs_return(&self) -> bool {
        self.any(&|part| {
            matches!(part.kind, ExprKind::Returned(_) | ExprKind::Old(_) | ExprKind::Context(Context::Elapsed))
        })
    }
}

impl BinaryOp {
    /// The operators that look for one string in another, with the names by which they are called.
    pub const TEXT_SEARCHES: [(&str, BinaryOp); 3] =
        [("starts_with", BinaryOp::StartsWith), ("ends_with", BinaryOp::EndsWith), ("contains", BinaryOp::Contains)];

    pub fn is_text_search(self) -> bool {
        Self::TEXT_SEARCHES.iter().any(|&(_, search)| search == self)
    }

    pub fn is_comparison(self) -> bool {
        use BinaryOp::*;
        matches!(self, Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual)
    }
}
