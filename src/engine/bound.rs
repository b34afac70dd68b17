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
    /// The property's variable with this index. Each instance (the state machine of one monitored object) has its own
    /// copy.
    Variable(usize),
    /// A value that is computed once when the event fires, such as a function's argument. The number is an index into
    /// [`BoundEvent::inputs`].
    Input(usize),
    /// The value with this index in [`BoundEvent::saved`], which was computed when the call started.
    Saved(usize),
    /// The word at this offset in the frame where the probe's trampoline has saved the target's registers.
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
    /// The value of `length`, the number of elements in an array, after a range check: it is undefined unless it is
    /// from 0 to `most`.
    Length {
        length: Box<Expr>,
        most: Box<Expr>,
    },
    /// A load of the word at this address in the monitor's own memory, such as an element of an array in a replayed
    /// trace. Unlike `Load`, it is not checked for faults.
    Stored(Box<Expr>),
    /// The integer variable of an enclosing `Let` or quantifier. Locals are numbered from the outermost one.
    Local(usize),
    /// A `let` expression: evaluates the integers in `values`, binds them to the next unused `Local` numbers, and then
    /// evaluates `body`.
    Let {
        values: Vec<Expr>,
        body: Box<Expr>,
    },
    Quantified(Box<Quantified>),
    /// Labels a subexpression with its span in the property file. If evaluation fails, as on a division by zero, the
    /// report quotes the innermost labelled subexpression.
    Term(Span, Box<Expr>),
    Binary(BinaryOp, Box<Expr>, Box<Expr>),
    Not(Box<Expr>),
    /// The inner expression, whose value is also kept for a report. The number is an index into [`Statement::notes`].
    Noted(usize, Box<Expr>),
    /// A value that the property names but that the target does not have at the probed instruction. Evaluating it
    /// always fails. The span locates the name in the property file.
    Missing(Span),
    /// The inner expression, whose value is also written to the recording. The number is an index into
    /// [`BoundEvent::columns`].
    Recorded(usize, Box<Expr>),
    /// When a recorded run is replayed: the next recorded value of the expression numbered `column`. Generated code
    /// gets it by two `Read` calls to the tracer: one with `column` for its bits, and one with [`FETCHED_TAG`] for its
    /// type tag.
    Fetched {
        column: usize,
        is_optional: bool,
    },
}

/// A quantifier such as `forall` or `sum`, as nested loops and tests (`steps`) around a `term`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Quantified {
    pub quantifier: Quantifier,
    /// The `Expr::Local` number of the quantifier's first bound variable. Its other variables take the following
    /// numbers.
    pub first: usize,
    pub steps: Vec<LoopLevel<Expr>>,
    /// For each loop or test in `steps`, the subexpressions inside it whose values are captured for a violation report,
    /// as indices into `Statement::notes`. For a loop, the first is the loop variable.
    pub notes: Vec<Range<usize>>,
    pub term: Expr,
}

impl Quantified {
    pub fn variables(&self) -> usize {
        self.steps.iter().filter(|step| matches!(step, LoopLevel::Loop { .. })).count()
    }

    /// The expressions nested inside the quantifier's loop or test at `steps[position]`: those of the deeper loops and
    /// tests, and the innermost term.
    pub fn inside(&self, position: usize) -> impl Iterator<Item = &Expr> {
        self.steps[position + 1..].iter().flat_map(LoopLevel::expressions).chain([&self.term])
    }

    /// The subexpressions inside the quantifier's outermost loop whose values are captured for a violation report, as
    /// indices into `Statement::notes`.
    pub fn inner_notes(&self) -> Range<usize> {
        let outermost = self.steps.iter().position(|step| matches!(step, LoopLevel::Loop { .. }));
        outermost.map_or(0..0, |position| self.notes[position].clone())
    }
}

/// A sentinel that replayed code passes to the tracer's `Read` service, in place of a value's number, to ask for the
/// type tag of the recorded value that it has just fetched. See [`Expr::Fetched`].
pub const FETCHED_TAG: u64 = u64::MAX;

/// One of the values that a recording keeps for each occurrence of an event.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Column {
    pub name: String,
    pub span: Span,
    /// If this recorded value is a parameter of the event, its index in [`BoundEvent::inputs`].
    pub input: Option<usize>,
    /// Whether the recorded expression `name` depends on a quantifier's variable, as `a[i]` does in a `forall`, or on a
    /// parameter of a spec (a pure function in the property file).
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
    /// A type that is known only at run time. The number is the offset, in the frame that generated code is called
    /// with, of the word that holds the type tag (see [`View::tag`]).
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

/// An action that a transition performs before the state changes, such as an assignment or a `print`.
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
    /// If entering `target` is a violation: the state in which the monitored object continues after the report. With
    /// `None`, that object raises no more violations.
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

/// One event of a property, ready for code generation: the values to read and the transitions to try when a probed
/// instruction is reached, or when one kind of trace record is read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BoundEvent {
    pub trigger: Trigger,
    /// For an event at a function's return: the values that are computed when the call starts.
    pub saved: Vec<Expr>,
    /// The values that the event supplies, such as a function's arguments. They are computed once for each occurrence,
    /// before the monitored object is looked up. One that cannot be computed is an error only where it is used.
    pub inputs: Vec<Expr>,
    /// Computes where the event happened, for the list of recent transitions in a report: a return address in a live
    /// run, or a position in a trace.
    pub origin: Expr,
    /// The constant strings in the event's expressions.
    pub texts: Vec<String>,
    /// The transitions on this event, in the order of the property's file.
    pub transitions: Vec<BoundTransition>,
    /// The expressions whose values `--record` writes to its file at each occurrence of this event. Empty unless a
    /// recording is made or replayed.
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
    /// All expressions that the code generated for this event evaluates: the event's inputs, the transitions' guards,
    /// and the operands of their actions.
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
