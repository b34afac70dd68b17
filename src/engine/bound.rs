//! The bound form of a property: the transitions of `lang::ir` for one event, with their names resolved to registers,
//! addresses or columns of a trace. The binder hands it to the code generator.

use std::ops::Range;

use crate::base::source::Span;
use crate::base::value::Format;
use crate::lang::ir::{BinaryOp, DebuggerAction, Function, LoopLevel, OrderVerb, Property, Quantifier, Trigger};
use crate::target::arch::register::FRAME_POINTER;
use crate::target::probe::{STACK_POINTER, frame};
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
    /// In an event at a function's return: a value that was captured at the function's entry, such as an argument. The
    /// number is an index into [`BoundEvent::saved`].
    Saved(usize),
    /// The word at this offset in the frame where the probe's trampoline has saved the target's registers.
    Frame(i32),
    /// The word at the top of the target's stack, which is always readable.
    ReturnAddress,
    /// The current thread: `pid << 32 | thread id`, where `pid` is zero except in a `vfork` child.
    Thread,
    /// A reading of the clock, in nanoseconds.
    Clock,
    /// One of the inputs of a timeout: the instance's value for the slice name with this index.
    Key(usize),
    /// An operation on two machine words that wraps around, as address arithmetic does.
    Word(Operator, Box<Expr>, Box<Expr>),
    /// A load of the given number of bytes from this address in the target, zero-extended.
    Load(Box<Expr>, u8),
    /// The target's word at the second value's distance from the first, or zero if the first is a null pointer.
    Follow(Box<Expr>, Box<Expr>),
    StackSearch(Box<StackSearch>),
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
    /// An array bounds check: the value of `index` if it is below `length`. Otherwise evaluation fails.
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
    /// The value of `value` if `condition` holds. Otherwise evaluation fails, because `requirement` is not met.
    Provided {
        requirement: Requirement,
        condition: Box<Expr>,
        value: Box<Expr>,
    },
    /// The value of `length`, the number of elements of `stride` bytes at `start`. It is undefined unless the last of
    /// them can be read, so that a corrupt length or pointer is never taken for a true one.
    Mapped {
        start: Box<Expr>,
        length: Box<Expr>,
        stride: u64,
    },
    /// The number of bytes in a string.
    TextLength(Box<Expr>),
    /// The byte of a string at an index, from 0 to 255.
    TextByte(Box<Expr>, Box<Expr>),
    /// The second expression if the first is not zero, and else the third. The other is not evaluated.
    If(Box<[Expr; 3]>),
    /// Evaluates a word once, and then the second expression, in which [`Expr::It`] stands for that word. Unlike a
    /// `Let`, it can be placed under any number of locals.
    With(Box<Expr>, Box<Expr>),
    It,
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
    /// The inner expression, whose value is also written to the file of `--record`, so that a replay can do without the
    /// target's memory. The number is an index into [`BoundEvent::columns`], the list of such expressions.
    Recorded(usize, Box<Expr>),
    /// Stands in for a read of the target when a recorded run is replayed: the value comes from the recording, where
    /// `column` numbers the recorded expression. Generated code makes two `Read` calls to the tracer, with `column` for
    /// the value's bits and with [`FETCHED_TAG`] for its type tag.
    Fetched {
        column: usize,
        is_optional: bool,
    },
}

/// What the condition of an [`Expr::Provided`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Requirement {
    /// An enum's tag stands for one of its variants.
    ValidTag,
    /// An enum is the variant whose payload is read.
    Variant,
    /// An optional has the value that is read.
    Present,
}

/// Whether the thread's stack has a call of a function, or the frame of a signal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StackSearch {
    pub sought: Sought,
    /// The event's [`stack_top`].
    pub top: [Expr; 3],
    /// Whether the event is at the start of an inlined copy of the sought function, which must not count.
    pub is_in_own_copy: bool,
    /// In Go: the pc and the stack pointer at which the thread's goroutine has left its own stack, if it has.
    pub goroutine_top: Option<[Expr; 2]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Sought {
    /// A call of a function. What its name means depends on the property.
    Call {
        property: String,
        function: Function,
    },
    Handler,
}

impl Sought {
    pub fn call(property: &Property, function: &Function) -> Sought {
        Sought::Call { property: property.name_in_recording(), function: function.clone() }
    }
}

/// The return address, the stack pointer and the frame pointer of the innermost frame, at an event with this
/// [`BoundEvent::origin`].
pub fn stack_top(origin: &Expr) -> [Expr; 3] {
    // At a function's entry or `ret`, the stack starts with the caller, whose frame is above the return address.
    let pushed = if *origin == Expr::ReturnAddress { 8 } else { 0 };
    let register = |number| Expr::Frame(frame::register(number));
    [origin.clone(), register(STACK_POINTER).plus(pushed), register(FRAME_POINTER)]
}

/// A quantifier such as `forall` or `sum`, lowered to a loop nest. `steps` are the `for` loops and `if` tests,
/// outermost first, and `term` is the body that they enclose.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Quantified {
    pub quantifier: Quantifier,
    /// The `Expr::Local` number of the quantifier's first bound variable. Its other variables take the following
    /// numbers.
    pub first: usize,
    pub steps: Vec<LoopLevel<Expr>>,
    /// A report on a failed `forall` shows values such as `i` and `a[i]`. For each loop or `if` in `steps`, this says
    /// which of those values are computed inside it, as indices into `Statement::notes`. A loop's own variable comes
    /// first.
    pub notes: Vec<Range<usize>>,
    pub term: Expr,
}

impl Quantified {
    pub fn variables(&self) -> usize {
        self.steps.iter().filter(|step| matches!(step, LoopLevel::Loop { .. })).count()
    }

    /// A quantifier is lowered to a nest of loops and `if` tests. This gives all expressions below the level
    /// `steps[position]`: the bounds and conditions of the deeper levels, and the body.
    pub fn inside(&self, position: usize) -> impl Iterator<Item = &Expr> {
        self.steps[position + 1..].iter().flat_map(LoopLevel::expressions).chain([&self.term])
    }

    /// Which of the values in a violation report are computed inside this quantifier's loops, such as `i` and `a[i]`
    /// for a `forall` over an array. They are given as indices into `Statement::notes`.
    pub fn inner_notes(&self) -> Range<usize> {
        let outermost = self.steps.iter().position(|step| matches!(step, LoopLevel::Loop { .. }));
        outermost.map_or(0..0, |position| self.notes[position].clone())
    }
}

/// When a recorded run is replayed, generated code fetches each value with two `Read` calls to the tracer. The first
/// gets the value's bits, and the second passes this sentinel to get its type tag. See [`Expr::Fetched`].
pub const FETCHED_TAG: u64 = u64::MAX;

/// One of the values that a recording keeps for each occurrence of an event.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Column {
    pub name: String,
    pub span: Span,
    /// If the expression that `--record` stores here is a parameter of the event, such as a function's argument, its
    /// index in [`BoundEvent::inputs`].
    pub input: Option<usize>,
    /// Whether this recorded expression depends on a local variable of the property, as `a[i]` does inside a `forall`
    /// over `i`. The parameters of a pure function in the property file are locals too.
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
    /// The source spans of the subexpressions whose values a violation report shows, such as `n` and `limit` for the
    /// guard `n < limit`. Such a value is called a *note*.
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
    Order(OrderAction),
}

/// An action of an `acyclic` property.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OrderAction {
    pub verb: OrderVerb,
    /// In the replay of a recording, `anchor` has a second operand, which stands for the address's frame.
    pub operands: Vec<Statement>,
    pub span: Span,
    /// The index in [`BoundEvent::columns`] under which a recording keeps that operand.
    pub column: Option<usize>,
}

/// The type of a place in the target's memory that a property writes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StoreType {
    Integer { bytes: u8, signed: bool },
    Bool,
    Float,
    Double,
}

/// A piece of the line that a property's `print` action writes: fixed text, or a value of type `V` with its format.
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
    /// If entering `target` violates the property, the state from which checking of the monitored object resumes after
    /// the report. With `None`, that object is not reported again.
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

/// A transition out of `state`. `success` has the actions and the next state for when the guard is true or absent, and
/// `failure` those for when it is false.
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
    /// The index in `inputs` of the event's time, if the property needs that.
    pub clock: Option<usize>,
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

    pub fn choice(condition: Expr, then: Expr, otherwise: Expr) -> Expr {
        Expr::If(Box::new([condition, then, otherwise]))
    }

    pub fn viewed(self, view: View) -> Expr {
        Expr::View(view, Box::new(self))
    }

    pub fn provided(self, requirement: Requirement, condition: Expr) -> Expr {
        if condition == Expr::Integer(1) {
            return self;
        }
        Expr::Provided { requirement, condition: Box::new(condition), value: Box::new(self) }
    }

    /// The expressions directly inside this one.
    pub fn operands(&self) -> Vec<&Expr> {
        match self {
            Expr::Load(only, _) | Expr::CString { address: only, .. } | Expr::Stored(only) | Expr::Not(only) => {
                vec![only]
            }
            Expr::View(_, only) | Expr::Noted(_, only) | Expr::Recorded(_, only) | Expr::Term(_, only) => vec![only],
            Expr::TextLength(only) => vec![only],
            Expr::If(parts) => parts.iter().collect(),
            Expr::StackSearch(it) => it.top.iter().chain(it.goroutine_top.iter().flatten()).collect(),
            Expr::Word(_, left, right)
            | Expr::Follow(left, right)
            | Expr::With(left, right)
            | Expr::TextByte(left, right)
            | Expr::Mapped { start: left, length: right, .. }
            | Expr::Binary(_, left, right)
            | Expr::CountedString { address: left, length: right }
            | Expr::Provided { condition: left, value: right, .. }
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
    pub fn is_timeout(&self) -> bool {
        self.trigger.is_timeout()
    }

    pub fn reads_clock(&self) -> bool {
        self.clock.is_some() || self.saved.iter().any(|saved| saved.contains(&|part| *part == Expr::Clock))
    }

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
                BoundAction::Order(action) => expressions.extend(action.operands.iter().map(|it| &it.value)),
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

/// The most iterations that one evaluation of a quantifier such as `forall` may take, nested quantifiers included.
/// There is a limit because the target's thread takes no signal meanwhile.
pub const MAX_VALUES: u64 = 1 << 30;
/// The limit on a quantifier's iterations that replaces [`MAX_VALUES`] when each iteration is slow, because it writes
/// values to a recording or reads them through the tracer.
pub const MAX_SLOW_VALUES: u64 = 1 << 18;
