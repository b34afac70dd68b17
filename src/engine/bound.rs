//! The bound form of a property: the transitions of `lang::ir` for one event, with their names resolved to registers,
//! addresses or columns of a trace. The binder hands it to the code generator.

use std::ops::Range;

use crate::base::source::Span;
use crate::base::value::Format;
use crate::lang::ir::{BinaryOp, DebuggerAction, LoopLevel, Quantifier, Trigger};
use crate::target::symbols::Operator;

/// The longest string that a property can read, in bytes.
pub const MAX_TEXT: u64 = 1 << 16;
/// The greatest length of a sequence. No sequence has more elements than a process has addresses.
pub const MAX_LENGTH: u64 = 1 << 47;

/// An expression whose names have been resolved, from which the engine generates code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    Integer(i128),
    /// A floating-point literal, as the bits of a double.
    Float(u64),
    Text(String),
    /// The instance's variable with this index.
    Variable(usize),
    /// The event's input with this index in [`BoundEvent::inputs`].
    Input(usize),
    /// The value with this index in [`BoundEvent::saved`], which was computed when the call started.
    Saved(usize),
    /// The word at this offset in the probe's frame.
    Frame(i32),
    /// The word at the top of the target's stack, which is always readable.
    ReturnAddress,
    /// The current thread: `pid << 32 | thread id`, where `pid` is zero except in a `vfork` child.
    Thread,
    /// An operation on two machine words that wraps around, as address arithmetic does.
    Word(Operator, Box<Expr>, Box<Expr>),
    /// A load of the given number of bytes from this address in the target, zero-extended.
    Load(Box<Expr>, u8),
    /// A machine word, interpreted as a value of the type that the [`View`] names.
    View(View, Box<Expr>),
    /// The target's string at `address`, which ends at a zero byte or after `capacity` bytes.
    CString {
        address: Box<Expr>,
        capacity: Option<u64>,
    },
    /// The target's string of exactly `length` bytes at `address`.
    CountedString {
        address: Box<Expr>,
        length: Box<Expr>,
    },
    /// The value of `index`, which is undefined unless it is below `length`.
    Bounded {
        index: Box<Expr>,
        length: Box<Expr>,
    },
    /// The `length` of a sequence, which is undefined unless it is from 0 to `most`.
    Length {
        length: Box<Expr>,
        most: Box<Expr>,
    },
    /// The word at this address in the engine's own memory.
    Stored(Box<Expr>),
    /// The integer variable of an enclosing `Let` or quantifier. Locals are numbered from the outermost one.
    Local(usize),
    /// The value of `body`, in which the integers in `values` are the next locals.
    Let {
        values: Vec<Expr>,
        body: Box<Expr>,
    },
    Quantified(Box<Quantified>),
    /// The inner expression, with its place in the property's text. If it is undefined, the report names the innermost
    /// such place.
    Term(Span, Box<Expr>),
    Binary(BinaryOp, Box<Expr>, Box<Expr>),
    Not(Box<Expr>),
    /// The inner expression, whose value is also kept for a report. The number is an index into [`Statement::notes`].
    Noted(usize, Box<Expr>),
    /// A value that the target does not have at this site, and that is therefore undefined. The span is where the
    /// property names it.
    Missing(Span),
    /// The inner expression, whose value is also written to the recording. The number is an index into
    /// [`BoundEvent::columns`].
    Recorded(usize, Box<Expr>),
    /// The next value of `column` in a recording that is replayed. The step makes two `Read` upcalls: one with `column`
    /// for the value's word, and one with [`FETCHED_TAG`] for its tag.
    Fetched {
        column: usize,
        is_optional: bool,
    },
}

/// A quantifier such as `forall` or `sum`, as nested loops and tests (`steps`) around a `term`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Quantified {
    pub quantifier: Quantifier,
    /// The number of the local that is the quantifier's first variable.
    pub first: usize,
    pub steps: Vec<LoopLevel<Expr>>,
    /// For each of `steps`, the indices of the notes that are taken inside it. A loop's first note is its variable.
    pub notes: Vec<Range<usize>>,
    pub term: Expr,
}

impl Quantified {
    pub fn variables(&self) -> usize {
        self.steps.iter().filter(|step| matches!(step, LoopLevel::Loop { .. })).count()
    }

    /// The expressions that are evaluated inside `steps[position]`: those of the later steps, and the term.
    pub fn inside(&self, position: usize) -> impl Iterator<Item = &Expr> {
        self.steps[position + 1..].iter().flat_map(LoopLevel::expressions).chain([&self.term])
    }

    /// The indices of the notes that are taken inside the quantifier's outermost loop.
    pub fn inner_notes(&self) -> Range<usize> {
        let outermost = self.steps.iter().position(|step| matches!(step, LoopLevel::Loop { .. }));
        outermost.map_or(0..0, |position| self.notes[position].clone())
    }
}

/// The first argument of the `Read` upcall that asks for the tag of the value just fetched. See [`Expr::Fetched`].
pub const FETCHED_TAG: u64 = u64::MAX;

/// One of the values that a recording keeps for each occurrence of an event.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Column {
    pub name: String,
    pub span: Span,
    /// The index in [`BoundEvent::inputs`], if the column is a parameter of the event.
    pub input: Option<usize>,
    /// Whether the meaning of `name` depends on a quantified variable or on a spec's parameter.
    pub is_local: bool,
}

/// The type that a machine word is interpreted as.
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
    /// A type that is known only at run time. The frame holds its [`View::tag`] at this offset.
    Tagged(i32),
}

/// The position of the length in a packed string. A string is one word, since user addresses have 47 bits:
///
/// ```text
///  63      47 46                 0
/// | length   | address            |
/// ```
pub const TEXT_LENGTH_SHIFT: u32 = 47;

pub fn pack_text(address: u64, length: u64) -> u64 {
    address | length << TEXT_LENGTH_SHIFT
}

/// The address and the length of the packed string `word`.
pub fn unpack_text(word: u64) -> (u64, u64) {
    (word & ((1 << TEXT_LENGTH_SHIFT) - 1), word >> TEXT_LENGTH_SHIFT)
}

/// One whole expression of the property, such as a guard, with what a report needs to explain its value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Statement {
    pub value: Expr,
    pub span: Span,
    /// The places of the subexpressions whose values a report shows. Such a value is called a *note*.
    pub notes: Vec<Span>,
    pub reads_variables: bool,
}

/// One thing that a branch does before the instance changes state.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum BoundAction {
    Assign(usize, Statement),
    If(Statement, Vec<BoundAction>, Vec<BoundAction>),
    Print(Vec<Piece<Statement>>),
    Store { address: Statement, cell: StoreType, value: Statement },
    Debugger(DebuggerAction, Span),
}

/// The type of a place in the target's memory that a property writes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StoreType {
    Integer { bytes: u8, signed: bool },
    Bool,
    Float,
    Double,
}

/// A part of a printed line: fixed text, or a value of type `V` with its format.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Piece<V> {
    Text(String),
    Value(V, Format),
}

/// What a transition does for one outcome of its guard: `actions`, and then a move to the state `target`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BoundBranch {
    pub actions: Vec<BoundAction>,
    pub target: usize,
    /// If `target` is a trap: the state in which the instance continues after the report. With `None`, the instance
    /// raises no more violations.
    pub resume: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parameter {
    pub name: String,
    pub span: Span,
    /// The index of the parameter's value in [`BoundEvent::inputs`].
    pub input: usize,
    pub declared_text: bool,
}

/// A transition out of `state`. It takes `success` if it has no guard or the guard holds, and else `failure`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BoundTransition {
    pub state: usize,
    pub parameters: Vec<Parameter>,
    pub guard: Option<Statement>,
    pub success: Option<BoundBranch>,
    pub failure: Option<BoundBranch>,
}

/// All that one property does when one site is passed, or one kind of trace record is read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BoundEvent {
    pub trigger: Trigger,
    /// For an event at a function's return: the values that are computed when the call starts.
    pub saved: Vec<Expr>,
    /// The values that are computed once for each event, before any instance is looked up. An undefined input matters
    /// only where it is used.
    pub inputs: Vec<Expr>,
    /// The place of the event, as an instance's history keeps it: a return address, or a position in a trace.
    pub origin: Expr,
    /// The constant strings in the event's expressions.
    pub texts: Vec<String>,
    /// The transitions on this event, in the order of the property's file.
    pub transitions: Vec<BoundTransition>,
    /// The values that a recording has of this event. Empty unless a recording is made or replayed.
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
            Expr::Quantified(it) => it.steps.iter().flat_map(LoopLevel::expressions).chain([&it.term]).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether `is_wanted` holds for this expression or for any expression inside it.
    pub fn contains(&self, is_wanted: &dyn Fn(&Expr) -> bool) -> bool {
        is_wanted(self) || self.operands().into_iter().any(|operand| operand.contains(is_wanted))
    }

    /// The number of nodes in this expression.
    pub fn size(&self) -> usize {
        1 + self.operands().into_iter().map(Expr::size).sum::<usize>()
    }

    pub fn plus(self, offset: u64) -> Expr {
        if offset == 0 { self } else { Expr::word(Operator::Add, self, Expr::Integer(offset.into())) }
    }
}

impl BoundEvent {
    /// The expressions that the event's step evaluates: the inputs, the guards, and those in actions.
    pub fn expressions(&self) -> Vec<&Expr> {
        let mut expressions = Vec::from_iter(&self.inputs);
        let mut actions = Vec::new();
        for transition in &self.transitions {
            expressions.extend(transition.guard.iter().map(|guard| &guard.value));
            actions.extend(transition.branches().flat_map(|branch| &branch.actions));
        }
        while let Some(action) = actions.pop() {
            match action {
                BoundAction::Assign(_, statement) => expressions.push(&statement.value),
                BoundAction::If(condition, then, otherwise) => {
                    expressions.push(&condition.value);
                    actions.extend(then.iter().chain(otherwise));
                }
                BoundAction::Print(pieces) => expressions.extend(pieces.iter().filter_map(|piece| match piece {
                    Piece::Value(statement, _) => Some(&statement.value),
                    Piece::Text(_) => None,
                })),
                BoundAction::Store { address, value, .. } => expressions.extend([&address.value, &value.value]),
                BoundAction::Debugger(..) => {}
            }
        }
        expressions
    }
}

impl BoundTransition {
    pub fn branches(&self) -> impl Iterator<Item = &BoundBranch> {
        self.success.iter().chain(&self.failure)
    }

    pub fn input_named(&self, name: &str) -> Option<usize> {
        self.parameters.iter().find(|parameter| parameter.name == name).map(|parameter| parameter.input)
    }
}

/// The number of values that a quantifier and those inside it may visit. There is a limit because the thread takes no
/// signal meanwhile.
pub const MAX_VALUES: u64 = 1 << 30;
/// The lower limit that replaces [`MAX_VALUES`] where each value is written to a recording, or is read through the
/// tracer.
pub const MAX_SLOW_VALUES: u64 = 1 << 18;
