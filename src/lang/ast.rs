//! The syntax tree of a property file.

use std::sync::Arc;

/// A range of bytes in [`Source::text`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

/// The text of a property file, and the name that messages give it.
#[derive(Debug)]
pub struct Source {
    pub name: String,
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

/// One automaton. A parsed property has at least one state, and the first is the initial one.
#[derive(Clone, Debug)]
pub struct Property {
    pub name: String,
    pub source: Arc<Source>,
    pub slice: Vec<Name>,
    pub variables: Vec<Variable>,
    pub states: Vec<State>,
}

/// An instance's own variable. `initial` uses only literals and earlier variables.
#[derive(Clone, Debug)]
pub struct Variable {
    pub name: Name,
    pub initial: Expr,
}

#[derive(Clone, Debug)]
pub struct State {
    pub name: Name,
    pub accepting: bool,
    pub is_final: bool,
    pub hook: Option<Name>,
    pub transitions: Vec<Transition>,
}

/// Has at least one branch.
#[derive(Clone, Debug)]
pub struct Transition {
    pub event: Event,
    pub guard: Option<Expr>,
    pub success: Option<Branch>,
    pub failure: Option<Branch>,
}

#[derive(Clone, Debug)]
pub struct Branch {
    /// Its own, and then those of the hook of the state that it enters.
    pub actions: Vec<Action>,
    /// An index into [`Property::states`].
    pub target: usize,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub trigger: Trigger,
    pub optional: bool,
    pub parameters: Vec<Parameter>,
    /// The function, variable or line as it is written.
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Trigger {
    Call(Function),
    Return(Function),
    /// A global, or a member or element of one: `account.balance`, `slots[2]`.
    Write(String),
    Read(String),
    Line {
        file: String,
        line: u32,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Function {
    pub library: Option<String>,
    pub name: String,
}

/// `EXPR as name : TYPE`. For a bare `name`, `value` is that name.
#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: Name,
    pub value: Expr,
    pub declared: Option<TypeName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeName {
    /// `int`: whatever integer DWARF says, else C's `int`.
    Int,
    /// `i8` to `u64`, and `long`.
    Sized {
        bytes: u8,
        signed: bool,
    },
    Ptr,
    Bool,
    Float,
    Double,
    Str,
}

#[derive(Clone, Debug)]
pub enum Action {
    /// `variable` is an index into [`Property::variables`]. `n += 1` is parsed as `n = n + 1`.
    Assign {
        variable: usize,
        value: Expr,
    },
    If {
        condition: Expr,
        then: Vec<Action>,
        otherwise: Vec<Action>,
    },
    /// Both spellings of `print`, taken apart into the pieces of the line.
    Print(Vec<Piece>),
    /// `set place = value`, where the place is in the program's memory.
    Store {
        place: Expr,
        value: Expr,
    },
    Order(Order, Span),
}

/// An action that only a debugger gives a meaning to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    Stop,
    Checkpoint,
    /// One line, which is a literal of the property file.
    Gdb(String),
}

#[derive(Clone, Debug)]
pub enum Piece {
    Text(String),
    Value(Expr, Format),
}

/// How `print` writes a value: `str(x)` and `%s` are `Natural`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Natural,
    Decimal,
    Hex,
    Pointer,
    Char,
    Fixed { decimals: u8 },
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum ExprKind {
    /// Also `true`, `false`, `NULL` and character literals.
    Integer(u64),
    Float(f64),
    Text(String),
    /// May be qualified: `ns::counter`, `Color::Red`.
    Name(String),
    Argument(usize),
    Returned,
    Thread,
    Old(Box<Expr>),
    Unary(UnaryOp, Box<Expr>),
    /// `a < b < c` is parsed as `a < b and b < c`, and `a => b` as `not a or b`.
    Binary(BinaryOp, Box<Expr>, Box<Expr>),
    /// `s.f` and `p->f` alike: a pointer is followed under either spelling.
    Field(Box<Expr>, Name),
    Index(Box<Expr>, Box<Expr>),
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
}
