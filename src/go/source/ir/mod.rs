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
/// A jump target in a lowered function. It is an index into [`Function::labels`], which gives the instruction.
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
    /// The types that the Go program passes to generic code, as explicit type arguments or as the types of values. If a
    /// value whose type is a type parameter escapes the module, all of these count as escaped.
    pub type_arguments: Vec<TypeId>,
    /// The pointer types to which a value from outside the module, such as an `unsafe.Pointer`, is converted.
    pub reinterpreted: Vec<TypeId>,
    /// For each source file, whether it has a `//line` directive. The binary may then attribute the file's channel
    /// operations to some other file, so that the monitor does not see them.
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

/// A `make(chan T)` expression in the Go source. The analysis treats all the channels that it makes as one.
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
    /// The source file and line of each instruction in `code`.
    pub positions: Vec<SourcePosition>,
    /// For each jump target (a [`Label`]), the index in `code` of the instruction that it stands for.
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

    /// Recognises `v, ok := <-c` followed by a branch on `ok`, for case number `case` of the receive or `select` at
    /// `pc`. Returns the instruction that the branch goes to when `ok` is true, and the one when it is false.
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
    /// Declares the variable with the value of the expression. Each execution makes a new instance, so a closure that
    /// captured an earlier one keeps its own.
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
    /// Whether any variadic arguments have already been gathered into one slice. That is done only where the callee's
    /// signature was known.
    pub packed: bool,
    /// The callee as the Go source writes it, such as `server.Serve`. This text serves as the name of a function
    /// outside the module, of which the analysis knows nothing else.
    pub written: Name,
}

impl Call {
    /// A call that the lowering generates and the source does not contain, such as that of a package's initialiser.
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

/// The instruction that starts the next iteration of a Go `range` loop, or jumps to `done` if there is none. It serves
/// for any operand that is not known to be a channel.
pub struct Next {
    pub over: VarId,
    pub cursor: VarId,
    pub key: VarId,
    pub value: VarId,
    pub done: Label,
    /// If the type of the `range` operand `over` does not rule out a channel, each iteration may be a receive, and this
    /// is its source position.
    pub may_receive: Option<Site>,
}

/// A field of a Go struct, identified by the struct's underlying type and the field's index. The points-to analysis
/// treats that field of all instances as one location.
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

/// Why a selector `x.name` (a [`Member`]) cannot be resolved statically: the type of `x` is an interface, is declared
/// outside the module, or is not known.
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
    /// A placeholder for the concrete value inside an interface `x`, while a selector `x.name` (a [`Member`]) is
    /// resolved for one dynamic type.
    Receiver,
    Closure(FuncId),
    /// A method value `x.Method`: the method's function, bound to the expression for its receiver.
    Bound(FuncId, Box<Expr>),
    /// A function or variable of a package outside the Go module, such as `time.Sleep`, with what the analysis knows
    /// about it.
    Library(Known),
    /// An unknown value that code outside the Go module computes from the given operands. That code may keep the
    /// operands, so they count as escaped.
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
    /// A Go composite literal of a struct, array or slice type. Each element that is written out comes with its field
    /// number or index.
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
