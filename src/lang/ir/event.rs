//! The events that transitions wait for.

use std::fmt;

use super::{Expr, Name};
use crate::base::source::Span;

/// The units of a duration, largest first, each with the power of ten that gives its nanoseconds.
pub const DURATION_UNITS: [(&str, u32); 4] = [("s", 9), ("ms", 6), ("us", 3), ("ns", 0)];

/// The event that a transition waits for, as in `event push(arg 0 as queue)`: what the program does to cause it, and
/// the values that it names as parameters.
#[derive(Clone, Debug)]
pub struct EventDeclaration {
    pub trigger: Trigger,
    /// Whether the event is marked `optional`, so that the property can still be checked in a program that lacks the
    /// function, variable or line.
    pub optional: bool,
    /// Whether this is a write event that the user did not declare. One is added for each global that an invariant
    /// reads, so that the invariant is checked whenever its value can change. The name may turn out to be a constant,
    /// which needs no watchpoint. The invariant must not read through a pointer, as writes there would go unseen, and
    /// `old` and `new` do not mean the written variable's values in it.
    pub is_inferred: bool,
    /// Whether the user wrote a wider name, with wildcards, and this is its copy for one of the functions that it matches.
    pub is_copy: bool,
    pub parameters: Vec<Parameter>,
    /// Where the property file names the event's function, variable or line.
    pub span: Span,
    /// Where the rule or the pattern names the event. For an alternative of a named event, that is the use of the name,
    /// whereas `span` is in its definition. Transitions with the same `mention` are copies of one that the user wrote.
    pub mention: Span,
    /// The offset of the rule or the pattern that has the event, which is the same for the alternatives that `|` joins.
    pub rule: usize,
}

/// What the program does to cause an event.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Trigger {
    Call(Function),
    Return(Function),
    /// A write to a global, or to a member or element of one, such as `account.balance` or `slots[2]`.
    Write(String),
    Read(String),
    Line {
        file: String,
        line: u32,
    },
    /// The entry of the system call with this name, which the kernel has on x86-64.
    SystemCall(String),
    SystemCallReturn(String),
    /// A user-level statically defined tracing (USDT) probe.
    StaticProbe {
        provider: String,
        name: String,
    },
    /// An instance has been in its state for this many nanoseconds. A state has at most one such transition, which has
    /// no parameters and no guard.
    Timeout(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Function {
    pub library: Option<String>,
    pub name: String,
    /// Whether each `*` in the name stands for any characters.
    pub has_wildcards: bool,
}

/// A value that an event gives a name to: `EXPR as name : TYPE`. For a bare `name`, `value` is that name.
#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: Name,
    pub value: Expr,
    pub declared: Option<TypeName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeName {
    /// `int`: the integer type that the debug information gives, or C's `int` if there is none.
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

impl EventDeclaration {
    /// An event that declares no parameters and is not marked `optional`, so that the program must have its function,
    /// variable or line.
    pub fn new(trigger: Trigger, span: Span) -> EventDeclaration {
        EventDeclaration {
            trigger,
            optional: false,
            is_inferred: false,
            is_copy: false,
            parameters: Vec::new(),
            span,
            mention: span,
            rule: span.start,
        }
    }

    /// Whether the two come from one rule, and differ only in their trigger.
    pub fn is_twin_of(&self, other: &EventDeclaration) -> bool {
        self.rule == other.rule && self.parameters.len() == other.parameters.len() && self.starts_with(other)
    }

    /// Whether the list of parameters starts with those of `other`, wherever each was written.
    pub fn starts_with(&self, other: &EventDeclaration) -> bool {
        let is_same = |(own, theirs): (&Parameter, &Parameter)| own.is_same(theirs);
        other.parameters.len() <= self.parameters.len() && self.parameters.iter().zip(&other.parameters).all(is_same)
    }
}

impl Parameter {
    /// Whether the two give one name to the same value, wherever each was written.
    pub fn is_same(&self, other: &Parameter) -> bool {
        self.name.text == other.name.text && self.declared == other.declared && self.value.is_same(&other.value)
    }
}

impl Trigger {
    pub fn is_timeout(&self) -> bool {
        matches!(self, Trigger::Timeout(_))
    }

    /// The function of a call or a return.
    pub fn function(&self) -> Option<&Function> {
        match self {
            Trigger::Call(function) | Trigger::Return(function) => Some(function),
            _ => None,
        }
    }

    /// The name of the system call whose entry or return this is.
    pub fn system_call(&self) -> Option<&str> {
        match self {
            Trigger::SystemCall(name) | Trigger::SystemCallReturn(name) => Some(name),
            _ => None,
        }
    }

    /// If this is a system call that cannot be observed in any program, the reason.
    pub fn why_unobservable(&self) -> Option<&'static str> {
        match self.system_call()? {
            "rt_sigreturn" => Some("debuggers and unwinders need its code unchanged"),
            "restart_syscall" => Some("the kernel makes that call, and not the program"),
            _ => None,
        }
    }

    /// Whether this is the return of a function or of a system call, so that `ret` and `old` have values.
    pub fn is_return(&self) -> bool {
        matches!(self, Trigger::Return(_) | Trigger::SystemCallReturn(_))
    }
}

impl fmt::Display for Function {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.library {
            Some(library) => write!(formatter, "\"{library}\":{}", self.name),
            None => formatter.write_str(&self.name),
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Call(function) => write!(formatter, "{function}"),
            Self::Return(function) => write!(formatter, "after {function}"),
            Self::Write(place) => write!(formatter, "write {place}"),
            Self::Read(place) => write!(formatter, "read {place}"),
            Self::Line { file, line } => write!(formatter, "line {file}:{line}"),
            Self::SystemCall(name) => write!(formatter, "syscall {name}"),
            Self::SystemCallReturn(name) => write!(formatter, "after syscall {name}"),
            Self::StaticProbe { provider, name } => write!(formatter, "usdt {provider}:{name}"),
            Self::Timeout(nanoseconds) => {
                let units = DURATION_UNITS.iter().map(|&(unit, power)| (unit, 10u64.pow(power)));
                let (unit, size) = units.into_iter().find(|(_, size)| nanoseconds % size == 0).unwrap_or(("ns", 1));
                write!(formatter, "timeout {}{unit}", nanoseconds / size)
            }
        }
    }
}
