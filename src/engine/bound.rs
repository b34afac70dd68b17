//! The bound form of a property: the transitions of `lang::ir` for one event, with their names resolved to registers,
//! addresses or columns of a trace. The binder hands it to the code generator.

use std::ops::Range;

use crate::base::source::Span;
use crate::base::value::Format;
use crate::lang::ir::{BinaryOp, Order, Quantifier, Step, Trigger};
use crate::target::symbols::Operator;

/// The longest string that a property can read, in bytes.
pub const MAX_TEXT: u64 = 1 << 16;
/// No sequence has more elements than a process has addresses.
pub const MAX_LENGTH: u64 = 1 << 47;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    Integer(i128),
    /// The bits of a double.
    Float(u64),
    Text(String),
    Variable(usize),
    /// An index into [`BoundEvent::inputs`].
    Input(usize),
    /// An index into [`BoundEvent::saved`].
    Saved(usize),
    /// The word at this offset in the probe's frame.
    Frame(i32),
    /// The word at the top of the program's stack, which is always readable.
    ReturnAddress,
    /// The thread's identity in the low 32 bits. Above them, the process id if it is a `vfork` child.
    Thread,
    /// Wrapping arithmetic on words.
    Word(Operator, Box<Expr>, Box<Expr>),
    /// So many bytes of the program's memory, zero-extended.
    Load(Box<Expr>, u8),
    /// Gives a word its type.
    View(View, Box<Expr>),
    /// The string that ends at a zero byte, or after `capacity` bytes.
    CString {
        address: Box<Expr>,
        capacity: Option<u64>,
    },
    CountedString {
        address: Box<Expr>,
        length: Box<Expr>,
    },
    /// An index, which is undefined unless it is below `length`.
    Bounded {
        index: Box<Expr>,
        length: Box<Expr>,
    },
    /// The length of a sequence, which is undefined unless it is from 0 to `most`.
    Length {
        length: Box<Expr>,
        most: Box<Expr>,
    },
    /// The word at this address in the engine's own memory.
    Stored(Box<Expr>),
    /// An integer that a `Let` or a quantifier around this has set. They are numbered from the outermost.
    Local(usize),
    /// Evaluates integers, which are the next locals in the body.
    Let {
        values: Vec<Expr>,
        body: Box<Expr>,
    },
    Quantified(Box<Quantified>),
    /// Names the part of the property's text that is to blame if this is undefined, unless a part inside it is.
    Term(Span, Box<Expr>),
    Binary(BinaryOp, Box<Expr>, Box<Expr>),
    Not(Box<Expr>),
    /// Keeps the value for a report, under this index into [`Statement::notes`].
    Noted(usize, Box<Expr>),
    /// A value that the program does not keep here. The span is where the property names it.
    Missing(Span),
    /// Writes the value to the recording, under this index into [`BoundEvent::columns`].
    Recorded(usize, Box<Expr>),
    /// The next value of a column of a recording. The step asks to read the column, and then [`FETCHED_TAG`].
    Fetched {
        column: usize,
        is_optional: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Quantified {
    pub quantifier: Quantifier,
    /// The number of its first variable among the locals.
    pub first: usize,
    pub steps: Vec<Step<Expr>>,
    /// For each step, the notes that are taken inside it. The first of a loop's is its variable.
    pub notes: Vec<Range<usize>>,
    pub term: Expr,
}

impl Quantified {
    pub fn variables(&self) -> usize {
        self.steps.iter().filter(|step| matches!(step, Step::Loop { .. })).count()
    }

    /// The expressions that are evaluated inside the step at this position.
    pub fn inside(&self, position: usize) -> impl Iterator<Item = &Expr> {
        self.steps[position + 1..].iter().flat_map(Step::expressions).chain([&self.term])
    }

    /// The notes that are taken inside its loops.
    pub fn inner_notes(&self) -> Range<usize> {
        let outermost = self.steps.iter().position(|step| matches!(step, Step::Loop { .. }));
        outermost.map_or(0..0, |position| self.notes[position].clone())
    }
}

pub const FETCHED_TAG: u64 = u64::MAX;

/// A value that a recording keeps of an event.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Column {
    pub name: String,
    pub span: Span,
    /// For a parameter, an index into [`BoundEvent::inputs`].
    pub input: Option<usize>,
    /// What its name stands for depends on a quantified variable or a spec's parameter.
    pub is_local: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum View {
    Integer {
        bits: u8,
        signed: bool,
    },
    Address,
    Float,
    Double,
    /// A string that is already in the engine's own memory, packed by [`pack_text`].
    Text,
    /// Any of these, by the [`View::tag`] at this offset in the frame.
    Tagged(i32),
}

/// A string is one word: its address in the low 47 bits, and its length above them.
pub const TEXT_LENGTH_SHIFT: u32 = 47;

pub fn pack_text(address: u64, length: u64) -> u64 {
    address | length << TEXT_LENGTH_SHIFT
}

pub fn unpack_text(word: u64) -> (u64, u64) {
    (word & ((1 << TEXT_LENGTH_SHIFT) - 1), word >> TEXT_LENGTH_SHIFT)
}

/// An expression as the user wrote it, with the parts whose values explain its outcome.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Statement {
    pub value: Expr,
    pub span: Span,
    pub notes: Vec<Span>,
    pub reads_variables: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Assign(usize, Statement),
    If(Statement, Vec<Action>, Vec<Action>),
    Print(Vec<Piece<Statement>>),
    Store { address: Statement, cell: Cell, value: Statement },
    Order(Order, Span),
}

/// The type of a place in the program that a property writes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cell {
    Integer { bytes: u8, signed: bool },
    Bool,
    Float,
    Double,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Piece<V> {
    Text(String),
    Value(V, Format),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Branch {
    pub actions: Vec<Action>,
    pub target: usize,
    /// Where the instance goes on from after the violation, unless it falls silent.
    pub resume: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parameter {
    pub name: String,
    pub span: Span,
    /// An index into [`BoundEvent::inputs`].
    pub input: usize,
    pub declared_text: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Transition {
    pub state: usize,
    pub parameters: Vec<Parameter>,
    pub guard: Option<Statement>,
    pub success: Option<Branch>,
    pub failure: Option<Branch>,
}

/// All that one property does when one site is passed, or one kind of trace record is read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BoundEvent {
    pub trigger: Trigger,
    /// Evaluated when the call starts, for an event at its return.
    pub saved: Vec<Expr>,
    /// Evaluated once, before any instance is looked at. One that is undefined matters only where it is used.
    pub inputs: Vec<Expr>,
    /// What history keeps of where the event happened: a return address, or a position in a trace.
    pub origin: Expr,
    /// The constant strings in its expressions.
    pub texts: Vec<String>,
    /// In file order.
    pub transitions: Vec<Transition>,
    /// Empty unless a recording is made or replayed.
    pub columns: Vec<Column>,
}

impl Expr {
    pub fn word(operator: Operator, left: Expr, right: Expr) -> Expr {
        Expr::Word(operator, Box::new(left), Box::new(right))
    }

    pub fn binary(operator: BinaryOp, left: Expr, right: Expr) -> Expr {
        Expr::Binary(operator, Box::new(left), Box::new(right))
    }

    pub fn viewed(self, view: View) -> Expr {
        Expr::View(view, Box::new(self))
    }

    /// The expressions directly inside this one.
    pub fn operands(&self) -> Vec<&Expr> {
        match self {
            Expr::Load(only, _) | Expr::CString { address: only, .. } | Expr::Stored(only) | Expr::Not(only) => {
                vec![only]
            }
            Expr::View(_, only) | Expr::Noted(_, only) | Expr::Recorded(_, only) | Expr::Term(_, only) => vec![only],
            Expr::Word(_, left, right)
            | Expr::Binary(_, left, right)
            | Expr::CountedString { address: left, length: right }
            | Expr::Bounded { index: left, length: right }
            | Expr::Length { length: left, most: right } => vec![left, right],
            Expr::Let { values, body } => values.iter().chain([&**body]).collect(),
            Expr::Quantified(it) => it.steps.iter().flat_map(Step::expressions).chain([&it.term]).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether it, or any part of it, passes the test.
    pub fn contains(&self, is_wanted: &dyn Fn(&Expr) -> bool) -> bool {
        is_wanted(self) || self.operands().into_iter().any(|operand| operand.contains(is_wanted))
    }

    pub fn size(&self) -> usize {
        1 + self.operands().into_iter().map(Expr::size).sum::<usize>()
    }

    pub fn plus(self, offset: u64) -> Expr {
        if offset == 0 { self } else { Expr::word(Operator::Add, self, Expr::Integer(offset.into())) }
    }
}

impl BoundEvent {
    /// Those that its step evaluates.
    pub fn expressions(&self) -> Vec<&Expr> {
        let mut expressions = Vec::from_iter(&self.inputs);
        let mut actions = Vec::new();
        for transition in &self.transitions {
            expressions.extend(transition.guard.iter().map(|guard| &guard.value));
            actions.extend(transition.branches().flat_map(|branch| &branch.actions));
        }
        while let Some(action) = actions.pop() {
            match action {
                Action::Assign(_, statement) => expressions.push(&statement.value),
                Action::If(condition, then, otherwise) => {
                    expressions.push(&condition.value);
                    actions.extend(then.iter().chain(otherwise));
                }
                Action::Print(pieces) => expressions.extend(pieces.iter().filter_map(|piece| match piece {
                    Piece::Value(statement, _) => Some(&statement.value),
                    Piece::Text(_) => None,
                })),
                Action::Store { address, value, .. } => expressions.extend([&address.value, &value.value]),
                Action::Order(..) => {}
            }
        }
        expressions
    }
}

impl Transition {
    pub fn branches(&self) -> impl Iterator<Item = &Branch> {
        self.success.iter().chain(&self.failure)
    }

    pub fn input_named(&self, name: &str) -> Option<usize> {
        self.parameters.iter().find(|parameter| parameter.name == name).map(|parameter| parameter.input)
    }
}

/// How many values a quantifier and those inside it may visit. The thread takes no signal meanwhile.
pub const MAX_VALUES: u64 = 1 << 30;
/// The same, where each is written to a recording as a part of one line, or is read through the agent.
pub const MAX_SLOW_VALUES: u64 = 1 << 18;
