//! A module as flat code. Calls and channel operations are instructions, in Go's order of evaluation, and never occur
//! inside an expression.
//!
//! `types` has Go's types, `scalar` its constants, and `library` what is known about the standard library.

pub mod library;
pub mod scalar;
pub mod types;

use gosyn::token::Operator;

use self::library::Known;
use self::scalar::Scalar;
use self::types::{Name, TypeId, Types};
use crate::go::model::{Site, SourcePosition};

pub type FuncId = usize;
pub type VarId = usize;
/// An index into [`Function::labels`].
pub type Label = usize;

#[derive(Default)]
pub struct Program {
    pub types: Types,
    pub functions: Vec<Function>,
    pub variables: Vec<Variable>,
    pub makes: Vec<Make>,
    /// The generated function that initialises the packages and calls `main`. A library has none.
    pub entry: Option<FuncId>,
    pub main: Option<FuncId>,
    /// The functions that run before `main`, in an order that depends on the compiler.
    pub initialisers: Vec<FuncId>,
    /// What code outside the module can name: a library's interface, and functions exported to C.
    pub exports: Vec<Expr>,
    /// The types that type parameters may stand for, or be part of.
    pub type_arguments: Vec<TypeId>,
    /// The pointer types to which a value from outside the module, such as an `unsafe.Pointer`, is converted.
    pub reinterpreted: Vec<TypeId>,
    /// For each file, whether a binary may attribute its operations to some other file, so that they go unseen.
    pub relocated: Vec<bool>,
}

pub struct Variable {
    pub ty: TypeId,
    pub home: Home,
    /// The variable that this one is initialised from, as `b` is from `a` in `b := a`.
    pub copy_of: Option<VarId>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Home {
    Local(FuncId),
    Global { has_initialiser: bool },
}

/// A `make(chan T)`.
pub struct Make {
    pub site: Site,
    pub element: String,
    pub capacity: Option<usize>,
    /// The function that contains the `make`, and the index of the instruction at or before which it is evaluated.
    pub within: (FuncId, usize),
}

#[derive(Default)]
pub struct Function {
    pub name: String,
    pub receiver: Option<VarId>,
    pub params: Vec<VarId>,
    pub results: Vec<VarId>,
    pub variadic: bool,
    pub captures: Vec<VarId>,
    pub recovers: bool,
    /// The instructions. The last is a `Return`.
    pub code: Vec<Instr>,
    /// Where each instruction is written.
    pub positions: Vec<SourcePosition>,
    /// The index in `code` of each [`Label`].
    pub labels: Vec<usize>,
}

impl Function {
    /// The instructions that may follow the one at `pc`.
    pub fn successors(&self, pc: usize) -> Vec<usize> {
        match &self.code[pc] {
            Instr::Return | Instr::Panic => Vec::new(),
            Instr::Jump(to) => vec![self.labels[*to]],
            Instr::Branch { yes, no, .. } => vec![self.labels[*yes], self.labels[*no]],
            Instr::Next(next) => vec![pc + 1, self.labels[next.done]],
            Instr::Communicate { cases, default, .. } => {
                cases.iter().map(|case| case.then).chain(*default).map(|to| self.labels[to]).collect()
            }
            _ => vec![pc + 1],
        }
    }

    /// If case number `case` of the instruction at `pc` is a receive whose `ok` decides the next branch: the
    /// instruction that the branch goes to when `ok` is true, and the one when it is false.
    pub fn outcomes(&self, pc: usize, case: usize) -> Option<[usize; 2]> {
        let Instr::Communicate { cases, .. } = &self.code[pc] else { return None };
        let Case { transfer: Transfer::Receive { ok, .. }, then, .. } = cases.get(case)? else { return None };
        let mut copies = vec![*ok];
        for instr in &self.code[self.labels[*then]..] {
            let is_ok = |expr: &Expr| matches!(expr, Expr::Var(variable) if copies.contains(variable));
            match instr {
                Instr::Declare(copy, value) if is_ok(value) => copies.push(*copy),
                Instr::Declare(..) => {}
                Instr::Branch { condition, yes, no } if is_ok(condition) => {
                    return Some([self.labels[*yes], self.labels[*no]]);
                }
                Instr::Branch { condition: Expr::Binary(Operator::Equal, left, right, _), yes, no }
                    if matches!(**left, Expr::Const(Scalar::Bool(false))) && is_ok(right) =>
                {
                    return Some([self.labels[*no], self.labels[*yes]]);
                }
                _ => break,
            }
        }
        None
    }
}

pub enum Instr {
    /// Makes a new instance of the variable.
    Declare(VarId, Expr),
    Assign(Expr, Expr),
    Delete(Expr, Expr),
    Call(Call, Vec<VarId>),
    Go(Call, Site),
    Defer(Call),
    /// A send, a receive or a `select`.
    Communicate {
        cases: Vec<Case>,
        default: Option<Label>,
        is_select: bool,
    },
    Close {
        channel: Expr,
        site: Site,
        wrapped: bool,
    },
    Next(Next),
    Jump(Label),
    Branch {
        condition: Expr,
        yes: Label,
        no: Label,
    },
    Return,
    Panic,
}

pub struct Call {
    pub callee: Expr,
    pub args: Vec<Expr>,
    /// Whether the signature was known, so that variadic arguments have been gathered into a slice.
    pub packed: bool,
    /// The callee as it is written.
    pub written: Name,
}

impl Call {
    /// A call that is not written in the source.
    pub fn new(callee: Expr, args: Vec<Expr>) -> Call {
        Call { callee, args, packed: true, written: "".into() }
    }

    pub fn known(&self) -> Option<Known> {
        match &self.callee {
            Expr::Library(known) => Some(*known),
            Expr::Member(member) => match member.owner {
                Owner::Foreign(known) => Some(known),
                _ => None,
            },
            _ => None,
        }
    }
}

pub struct Case {
    pub channel: Expr,
    pub transfer: Transfer,
    pub site: Site,
    pub then: Label,
}

pub enum Transfer {
    Send(Expr),
    Receive { value: VarId, ok: VarId },
}

/// One iteration of a `range` over anything that is not known to be a channel.
pub struct Next {
    pub over: VarId,
    pub cursor: VarId,
    pub key: VarId,
    pub value: VarId,
    pub done: Label,
    /// The site of the receive that this would be, if the type of `over` does not rule out a channel.
    pub may_receive: Option<Site>,
}

/// A struct's field, identified by the struct's underlying type and the field's index. All instances share it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Field {
    pub owner: TypeId,
    pub index: usize,
}

/// A selector, `of.name`, that cannot be resolved from the static type of `of`.
#[derive(Debug, Clone)]
pub struct Member {
    pub of: Expr,
    pub name: Name,
    pub owner: Owner,
}

/// The kind of type that the operand of a [`Member`] has.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Owner {
    Interface,
    Foreign(Known),
    Vague,
}

impl Member {
    pub fn of(of: Expr, name: &Name, owner: Owner) -> Expr {
        Expr::Member(Box::new(Member { of, name: name.clone(), owner }))
    }
}

#[derive(Debug, Clone)]
pub enum Expr {
    Const(Scalar),
    Nil,
    Zero(TypeId),
    Var(VarId),
    /// The value inside an interface, while a [`Member`] is being resolved.
    Receiver,
    Closure(FuncId),
    /// A method with its receiver.
    Bound(FuncId, Box<Expr>),
    /// A name from a package outside the module.
    Library(Known),
    /// A value that code outside the module makes. That code is given the operands, so they escape.
    Foreign(Vec<Expr>),
    Member(Box<Member>),
    Field(Box<Expr>, Field),
    /// `container[index]`, with the type of the element.
    Index(Box<Expr>, Box<Expr>, TypeId),
    /// Whether the map, which comes first, has the key: the `ok` of `v, ok := m[key]`.
    Has(Box<Expr>, Box<Expr>),
    Deref(Box<Expr>),
    /// `&operand`, with the type of the operand.
    Address(Box<Expr>, TypeId),
    Slice(Box<Expr>, Box<[Option<Expr>; 3]>),
    /// `left operator right`, with the type of the operands.
    Binary(Operator, Box<Expr>, Box<Expr>, TypeId),
    Convert(Box<Expr>, TypeId),
    /// A value of the given type, put into an interface.
    Boxed(Box<Expr>, TypeId),
    /// Whether an interface value holds the type: the `ok` of `v, ok := x.(T)`.
    Is(Box<Expr>, TypeId),
    Assert(Box<Expr>, TypeId),
    /// A struct, array or slice, with the elements that are given.
    Composite(TypeId, Vec<(usize, Expr)>),
    Map(TypeId, Vec<(Expr, Expr)>),
    /// `make(chan T, n)`, with its index in [`Program::makes`], the element type and the capacity.
    MakeChan(usize, TypeId, Box<Expr>),
    /// `make([]T, length, capacity)`, with the type of the slice.
    MakeSlice(TypeId, Box<Expr>, Box<Expr>),
    /// `append(first, second...)`, with the type of the first slice.
    Append(Box<Expr>, Box<Expr>, TypeId),
    Len(Box<Expr>),
}

impl Expr {
    pub const UNKNOWN: Expr = Expr::Const(Scalar::Unknown);
    pub const FOREIGN: Expr = Expr::Foreign(Vec::new());

    pub fn int(n: i64) -> Expr {
        Expr::Const(Scalar::Int(n))
    }

    pub fn as_size(&self) -> Option<usize> {
        match self {
            Expr::Const(Scalar::Int(n)) => usize::try_from(*n).ok(),
            _ => None,
        }
    }
}
