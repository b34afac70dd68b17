//! What a module can say about its functions, variables and types.
//!
//! Every address here is the one in the ELF file. The loader adds the module's bias to it.

use std::ops::Range;

use crate::target::arch::Register;

/// A 64-bit value, computed from the registers and memory as they are just before a site's instruction runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    Constant(u64),
    /// An address in the module, to which its bias must be added.
    Address(u64),
    /// Of a vector register, the low 64 bits.
    Register(Register),
    /// The base of `fs`.
    ThreadPointer,
    /// One, two, four or eight bytes, zero-extended.
    Load(Box<Term>, u8),
    Binary(Operator, Box<Term>, Box<Term>),
}

/// Arithmetic wraps; comparisons are signed and give 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    SignedDivide,
    UnsignedRemainder,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    Equal,
    Less,
}

/// Where an object is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// At this address.
    Memory(Term),
    /// In the low bytes of this value. The bytes past the object's size hold anything.
    Value(Term),
    /// In consecutive parts of these sizes in bytes, none of which is itself in pieces.
    Pieces(Vec<(u64, Place)>),
    OptimisedOut,
}

/// A type of one module. [`super::Module::describe`] says what it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TypeId(pub(super) usize);

/// Typedefs and qualifiers are looked through, and declarations are completed from other units.
#[derive(Clone, Debug)]
pub struct Type {
    pub name: String,
    pub size: u64,
    pub shape: Shape,
}

#[derive(Clone, Debug)]
pub enum Shape {
    /// Also characters and enumerations.
    Integer {
        signed: bool,
    },
    Bool,
    /// `float` or `double`, by its size.
    Float,
    /// `None` points to `void` or to code. Rust's references are pointers.
    Pointer(Option<TypeId>),
    /// A C++ reference.
    Reference(TypeId),
    Array {
        element: TypeId,
        length: Option<u64>,
    },
    /// A struct, class or union, with the members of its bases and anonymous members flattened in.
    Record(Vec<Member>),
    /// Go's `string` or Rust's `&str`: the offsets of its pointer and of its length.
    Text {
        pointer: u64,
        length: u64,
    },
    /// A type that expressions cannot use, such as `long double` or a struct that is only declared.
    Unsupported,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    pub type_id: TypeId,
    pub offset: u64,
    /// For a bit field, its bits counted from the least significant bit of the byte at `offset`; it starts below 8.
    pub bits: Option<Range<u8>>,
}

/// A value that a property can name. Without debug information it has no type, and is a 64-bit word.
#[derive(Clone, Debug)]
pub struct Object {
    pub place: Place,
    pub type_id: Option<TypeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convention {
    SystemV,
    /// Go's register convention: the goroutine is in r14, and stacks move.
    Go,
}

/// A point in the code that stands for a source-level call or line. A call passes exactly one site of its name.
#[derive(Clone, Debug)]
pub struct Site {
    pub address: u64,
    pub kind: SiteKind,
    /// Of the sites at one address, those with a lower order come first in the source.
    pub order: (u64, u64),
    /// The function, as its language writes it.
    pub function: String,
    /// A branch from these ranges to `address` is a loop or a retry, not an event.
    pub loops_from: Vec<Range<u64>>,
    pub convention: Convention,
    /// Whether debug information describes the function.
    pub described: bool,
    /// In source order, with `this` or `self` first. Empty if the site is not described.
    pub parameters: Vec<(String, Object)>,
    /// Which integer argument the source does not have, if the site is not described: a Go function's dictionary.
    pub hidden_argument: Option<usize>,
    /// The other variables in scope, innermost first: locals for a line, and the function's statics.
    pub locals: Vec<(String, Object)>,
    /// The result, as it is at the function's `ret`. `None` if the function is known to return nothing.
    pub returned: Option<Object>,
    /// In unoptimised code, where the prologue has stored the parameters in the slots that a debugger reads.
    pub prologue_end: Option<u64>,
    /// Which unit's statics and enumerators are the nearest.
    pub unit: Option<UnitId>,
    /// Why passes through this site do not match the source's calls one for one. Reaching it ends the check.
    pub obstacle: Option<String>,
    /// Why memory may not be here as the source has it. That is an obstacle only to a check that reads memory.
    pub stale_memory: Option<String>,
}

impl Site {
    /// The `n`th integer or pointer argument that the source has, as the convention places it.
    pub fn integer_argument(&self, n: usize) -> Place {
        let is_behind_hidden = self.hidden_argument.is_some_and(|hidden| hidden <= n);
        self.convention.integer_argument(n.saturating_add(is_behind_hidden.into()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct UnitId(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteKind {
    /// The first instruction of a function or clone: the return address is at the top of the stack.
    Entry,
    /// An indirect function: `address` is a resolver, which returns the entry.
    Resolver,
    Inlined,
    Line,
}

/// The functions of one module that have a name.
#[derive(Clone, Debug, Default)]
pub struct Definition {
    pub sites: Vec<Site>,
    pub exported: bool,
    /// Functions of other names that the compiler or linker merged with this one. Their calls pass its sites too.
    pub folded_with: Vec<String>,
}

/// The contiguous code around an address: one symbol, one frame description entry, or one PLT stub.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    pub range: Range<u64>,
    pub kind: ExtentKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExtentKind {
    /// Entered at its start, with the return address at the top of the stack.
    Function,
    /// A part that was split off a function and is reached by a jump, such as `f.cold`.
    Fragment,
    /// A PLT stub, from its start to the end of its first indirect jump.
    Stub,
    /// Code of a PLT that pushes a relocation's index and goes to the loader.
    LazyBinding,
}

/// One source-level frame. An address in inlined code has several, innermost first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceFrame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// One frame of a thread's stack. Unlike the other addresses here, `pc` is one in the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackFrame {
    pub pc: u64,
    /// If so, the call is at `pc - 1`.
    pub is_return_address: bool,
}

/// An error in what was asked, not in the debug information.
#[derive(Debug)]
pub struct QueryError(pub String);

impl std::fmt::Display for QueryError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}
