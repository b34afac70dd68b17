//! The syntax tree of a property file.

use std::sync::Arc;

use crate::base::source::{Source, Span};
use crate::base::value::Format;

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
    /// Those that it can call.
    pub specs: Vec<Arc<Spec>>,
    pub linkage: Linkage,
    pub origin: Origin,
    /// A property with both states and invariants is two automata of one name, which follow each other. These are the
    /// other one's events.
    pub sibling: Option<Vec<Trigger>>,
}

/// Which modules a property's names belong to.
#[derive(Clone, Debug, Default)]
pub struct Linkage {
    /// `use exports`: its functions are those that modules export, and no library's debug information is read.
    pub uses_exports: bool,
    /// `use exports of a, b`: it can be checked only in a process that has one of these libraries.
    pub required: Vec<Name>,
    pub libraries: Vec<Library>,
}

/// `library NAME defines SYMBOLS`.
#[derive(Clone, Debug)]
pub struct Library {
    pub name: Name,
    /// Names of symbols, joined by `and`, `or` and `not`.
    pub symbols: Expr,
}

/// What the user wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Automaton,
    /// Invariants and contracts. They are checked in the first state, and each other state stands for one that is broken.
    /// That of a contract's clause is final, as the next call owes nothing to this one.
    Invariants,
    /// `never` or `must`. Where a transition needs several of the pattern's guards, their `and` has the span of the last.
    Pattern,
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
    /// Where the instance goes on from, if entering `target` is a violation that does not silence it.
    pub resume: Option<usize>,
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
    /// Each `*` in the name stands for any characters.
    pub has_wildcards: bool,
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
    /// The locals are numbered from 0: the parameters of the spec that this stands in, if any, and then the variables
    /// of the quantifiers around it, from the outermost.
    Local(usize),
    /// `#xs`.
    Length(Box<Expr>),
    /// `seq(start, length)`, which can also name the type of the elements.
    Sequence(Box<Expr>, Box<Expr>, Option<TypeName>),
    /// The arguments are evaluated first, from left to right. One for a `bool` counts as 1 unless it is 0.
    Call(Arc<Spec>, Vec<Expr>),
    Quantified(Arc<Quantified>),
}

/// A named expression, which does not call itself. A `Name` in its body is a global or a constant of the program.
#[derive(Debug)]
pub struct Spec {
    pub name: Name,
    pub source: Arc<Source>,
    pub parameters: Vec<Local>,
    pub body: Expr,
    /// That of the body, with the specs that it calls written out.
    pub(super) height: usize,
}

#[derive(Clone, Debug)]
pub struct Local {
    pub name: Name,
    pub kind: LocalType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LocalType {
    Int,
    Bool,
    /// `seq int`.
    Ints,
    /// `seq bool`.
    Bools,
}

/// `(quantifier variables : range : term)`. It is undefined if a bound, a test or the term is wherever the steps reach
/// it, even after the result is settled. A sum or a product is exact, and only the whole must fit 64 bits.
#[derive(Debug)]
pub struct Quantified {
    pub quantifier: Quantifier,
    pub variables: Vec<Name>,
    /// The number of the first variable among the locals.
    pub first: usize,
    /// As it is written. It means what the steps do.
    pub range: Expr,
    /// Each runs inside the one before it, and the term inside the last. Each variable has one loop.
    pub steps: Vec<Step>,
    pub term: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Quantifier {
    Forall,
    Exists,
    Sum,
    Product,
    /// How often the term is not zero.
    Count,
    Max,
    Min,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step<E = Expr> {
    /// Goes on only if this is not zero.
    Test(E),
    /// Evaluates all bounds, and counts up from the lowest value that a case allows to the highest. A case allows what
    /// all its bounds do, and has some on both sides. There are several cases only for a range with `or`. It is an
    /// overflow if the loop would leave the signed 64-bit integers.
    Loop { local: usize, cases: Vec<Vec<Bound<E>>> },
}

/// `divisor * variable` is at least, or at most, the exact sum of `constant` and each `factor * term`. The divisor is
/// positive. If it is not 1, a sum outside the signed 64-bit integers is an overflow.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bound<E = Expr> {
    pub side: Side,
    pub divisor: i128,
    pub constant: i128,
    pub terms: Vec<(i128, E)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Lower,
    Upper,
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
