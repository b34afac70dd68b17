//! What a module can say about its functions, variables and types.
//!
//! Every address here, apart from the pc of a stack frame, is the one in the ELF file.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Range, RangeInclusive};

use super::dwarf::Language;
use crate::base::address::{Address, FileAddress, LoadBias};
use crate::target::arch::Register;
use crate::target::symbols::names::ParameterList;

/// An expression tree for a 64-bit value, such as a variable's address. It is evaluated on the registers and memory as
/// they are just before a probed instruction runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    Constant(u64),
    /// An address as the ELF file gives it. The module's load bias must be added to it at run time.
    Address(FileAddress),
    /// The contents of a register. For a vector register, only its low 64 bits.
    Register(Register),
    /// The thread pointer, which is the base of the `fs` segment.
    ThreadPointer,
    /// A load of one, two, four or eight bytes from an address, zero-extended.
    Load(Box<Term>, u8),
    Binary(Operator, Box<Term>, Box<Term>),
}

/// An operator on 64-bit words. Arithmetic wraps; comparisons are signed and give 0 or 1.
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

/// The location of a variable's bytes at one instruction, as in a DWARF location description.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    /// The variable is in memory, at this address.
    Memory(Term),
    /// The variable has no address, and is the low bytes of this computed value, such as a register's contents. The
    /// bytes beyond its size may hold anything.
    Value(Term),
    /// The variable is split into consecutive pieces, each with its size in bytes. No piece is itself split.
    Pieces(Vec<(u64, Location)>),
    OptimisedOut,
}

/// A handle on a type of one module. [`super::Module::describe`] gives the type itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TypeId(pub(super) usize);

/// A source-level type. Typedefs and qualifiers have been looked through, and a struct that one compilation unit only
/// declares has been completed from another.
#[derive(Clone, Debug)]
pub struct Type {
    pub name: String,
    pub size: u64,
    pub shape: TypeShape,
    pub language: Language,
    /// The name by which a library's type is recognised, whatever typedefs stand for it: that of a struct with its
    /// namespaces, that of a pointer of Rust's, and `string` or `[]` for any of Go's strings or slices. Else empty.
    pub full_name: String,
    /// The arguments of a template or a generic type, by the names of its parameters.
    pub arguments: Vec<(String, TypeArgument)>,
    /// Set for an enum of Rust's. Its shape is an integer if no variant has data, and else a record without members.
    pub variants: Option<Variants>,
}

#[derive(Clone, Debug)]
pub struct Variants {
    /// `None` if at most one variant is possible.
    pub tag: Option<Tag>,
    pub list: Vec<Variant>,
}

/// The bytes of an enum that tell its variant, read as an unsigned integer.
#[derive(Clone, Debug)]
pub struct Tag {
    pub offset: u64,
    /// One of 1, 2, 4, 8 and 16.
    pub size: u64,
    /// The values that it can have unless the enum is corrupt.
    pub valid: Vec<RangeInclusive<u128>>,
}

#[derive(Clone, Debug)]
pub struct Variant {
    pub name: String,
    pub mark: VariantMark,
    /// A record of the variant's fields, which starts where the enum does.
    pub fields: Option<TypeId>,
}

/// Which values of an enum's tag stand for a variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VariantMark {
    Value(u128),
    /// All that stand for no other variant. The tag then lies in one of this variant's fields.
    Otherwise,
    /// None, because the variant holds a type without values, such as `Infallible`.
    Impossible,
}

#[derive(Clone, Copy, Debug)]
pub enum TypeArgument {
    Type(TypeId),
    Value(u64),
}

/// The kind of a type, and the types that it is made of.
#[derive(Clone, Debug)]
pub enum TypeShape {
    /// An integer, a character or an enumeration.
    Integer {
        signed: bool,
    },
    Bool,
    /// A `float` or a `double`. The type's size tells which.
    Float,
    /// A pointer, or a reference of Rust. The pointee is `None` for `void` and for code.
    Pointer(Option<TypeId>),
    /// A C++ reference.
    Reference(TypeId),
    Array {
        element: TypeId,
        length: Option<u64>,
    },
    /// A struct, class or union, with the members of its bases and anonymous members flattened in.
    Record(Vec<Member>),
    /// A type that a property's expressions cannot read, such as `long double` or a struct that is only declared.
    Unsupported,
}

/// A field of a struct, class or union.
#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    pub type_id: TypeId,
    pub offset: u64,
    /// The bits that a bit field takes up, counted from the lowest bit of the byte at `offset`. The range starts below
    /// 8.
    pub bits: Option<Range<u8>>,
}

impl Member {
    /// The name as the source writes it. DWARF calls the fields of Rust's tuples `__0`, `__1` and so on.
    pub fn written_name(&self) -> &str {
        self.name.strip_prefix("__").filter(|position| position.parse::<usize>().is_ok()).unwrap_or(&self.name)
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.name == name || self.written_name() == name
    }
}

/// What kind of member of a C++ class a name is.
#[derive(Clone, Debug)]
pub enum ClassMember {
    /// One of the [`Member`]s of the class's shape.
    Field,
    /// A static member or an enumerator, with its qualified name.
    Static(String),
    /// A field of a virtual base, whose offset is known only at run time.
    InVirtualBase,
}

/// A variable, parameter or result that a property can name. Without debug information it has no type, and is read as a
/// 64-bit word.
#[derive(Clone, Debug)]
pub struct Object {
    pub location: Location,
    pub type_id: Option<TypeId>,
}

/// A calling convention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convention {
    SystemV,
    /// Go's register-based convention, in which r14 points to the current goroutine and stacks can move.
    Go,
}

/// The type of [`Site::order`].
pub type SourceOrder = (u64, u64);

/// An instruction at which a probe sees a source-level call or line, with the locations of the variables there. A
/// function may have many sites, for its clones and its inlined copies, and each call of it passes exactly one of them.
#[derive(Clone, Debug)]
pub struct Site {
    pub address: FileAddress,
    pub kind: SiteKind,
    /// A sort key for the calls and source lines that are probed at one address, as happens with inlining. Sorting by
    /// it reports them in the order in which the source executes them.
    pub order: SourceOrder,
    /// The name of the function, as its language writes it.
    pub function: String,
    /// The code whose branches to this probe's `address` must not be reported as a new call or a new run of the line,
    /// because they only repeat a loop or retry the same call.
    pub loops_from: Vec<Range<FileAddress>>,
    pub convention: Convention,
    /// Whether the list `parameters` is to be used to find the probed function's arguments. It is if debug information
    /// describes the function. It also is if the function is known to break the calling convention, and the list then
    /// marks every argument as optimised out.
    pub described: bool,
    /// The function's parameters, each with its name, location and type, in source order with `this` or `self` first.
    /// Empty unless `described` is set.
    pub parameters: Vec<(String, Object)>,
    /// The names that the other implementations of the method have for its parameters, each with its position.
    pub parameter_aliases: Vec<(String, usize)>,
    /// A generic Go function takes a hidden argument, its dictionary of type arguments. This is its position among the
    /// integer arguments, so that it can be skipped to find the source's `n`th argument. It is set only if no debug
    /// information lists the parameters.
    pub hidden_argument: Option<usize>,
    /// The variables other than parameters that are in scope at the probed instruction, innermost first: the function's
    /// statics and, if a source line is probed, its locals.
    pub locals: Vec<(String, Object)>,
    /// The function's results, located as they are at the `ret`. Only Go has several, or gives them names.
    pub results: Vec<(String, Object)>,
    /// Set if the only result is in memory, and the function may not hand its address back. This is where that address
    /// is when the call starts.
    pub result_pointer: Option<Location>,
    /// The address at which the prologue of an unoptimised function ends. By then it has stored the parameters in the
    /// stack slots from which a debugger reads them.
    pub prologue_end: Option<FileAddress>,
    /// The compilation unit that has the source of the probed function or line. Its statics and enumerators are
    /// preferred when a name in a property is looked up.
    pub unit: Option<UnitId>,
    /// Set if an optimisation, such as vectorisation, means that this probe is not hit exactly once for each call or
    /// line that the source executes. Monitoring stops with this message if the probe is hit.
    pub obstacle: Option<String>,
    /// Set if the optimiser has moved stores across this probed instruction, so that memory here may not be as the
    /// source implies. Monitoring stops with this message only if a property reads memory at this probe.
    pub stale_memory: Option<String>,
    pub static_probe: Option<StaticProbe>,
    /// A number for each inlined call that the site is in, outermost first. The start of a call is in that call.
    pub nesting: Vec<u64>,
    /// At the start of an inlined call, the code of that copy.
    pub inlined_code: Vec<Range<FileAddress>>,
    /// The probes that show the return of that call, once [`super::Module::add_return_probes`] has found them.
    pub return_probes: Vec<ReturnProbe>,
    /// What `stale_memory` is for the site, for the exits among those probes.
    pub stale_return: Option<String>,
}

/// One of the probes by which the return of an inlined call is seen. `A` is the kind of address.
#[derive(Clone, Debug)]
pub struct ReturnProbe<A = FileAddress> {
    pub address: A,
    pub role: ReturnRole<A>,
    /// The caller's canonical frame address here, as a register and an offset. It tells open calls of the copy apart.
    pub frame: (Register, i64),
    /// The instruction at which a report shows the event, and from which its stack is unwound.
    pub shown_at: A,
}

#[derive(Clone, Debug)]
pub enum ReturnRole<A> {
    Entry,
    /// The call leaves its copy here, if it is open.
    Exit {
        /// Whether it returns right after its entry, and not when control next comes to this address.
        is_immediate: bool,
        ending: Ending<A>,
    },
    /// The call is not open here, and control may go on to an exit. A branch does so only if it `leads_to` this address.
    Bypass {
        leads_to: Option<A>,
    },
}

/// What becomes of an inlined call at one of its exits.
#[derive(Clone, Debug)]
pub enum Ending<A = FileAddress> {
    /// It returns. The list has its results, as far as they are known.
    Return(Vec<Object>),
    /// It goes on in another function, to which the function that starts at `caller` jumps.
    TailCall { caller: A },
    /// It may not be over after all. Monitoring stops with this message.
    Doubt(String),
    /// Another site of [`Site::by_results`] has this exit.
    Elsewhere,
}

impl ReturnProbe {
    pub fn in_process(&self, bias: LoadBias) -> ReturnProbe<Address> {
        let at = |address| bias.to_process(address);
        let ending_at = |ending| match ending {
            Ending::Return(results) => Ending::Return(results),
            Ending::TailCall { caller } => Ending::TailCall { caller: at(caller) },
            Ending::Doubt(why) => Ending::Doubt(why),
            Ending::Elsewhere => Ending::Elsewhere,
        };
        let role = match self.role.clone() {
            ReturnRole::Entry => ReturnRole::Entry,
            ReturnRole::Exit { is_immediate, ending } => ReturnRole::Exit { is_immediate, ending: ending_at(ending) },
            ReturnRole::Bypass { leads_to } => ReturnRole::Bypass { leads_to: leads_to.map(at) },
        };
        ReturnProbe { address: at(self.address), role, frame: self.frame, shown_at: at(self.shown_at) }
    }

    pub fn doubt(&self) -> Option<&String> {
        if let ReturnRole::Exit { ending: Ending::Doubt(why), .. } = &self.role { Some(why) } else { None }
    }
}

/// What the note of a static probe (USDT) says about one of its sites.
#[derive(Clone, Debug)]
pub struct StaticProbe {
    pub arguments: Vec<ProbeArgument>,
    /// The counter that the program tests, so as to skip the probe while nobody watches it.
    pub semaphore: Option<FileAddress>,
}

#[derive(Clone, Debug)]
pub struct ProbeArgument {
    /// Where it is, or why that is not known.
    pub location: Result<Location, String>,
    /// Its size in bytes, which is 1, 2, 4 or 8 if it has a location.
    pub size: u8,
    pub is_signed: bool,
    pub is_float: bool,
}

impl Site {
    pub fn parameter(&self, name: &str) -> Option<&Object> {
        let aliased = self.parameter_aliases.iter().find(|(alias, _)| alias == name).map(|&(_, position)| position);
        let position = aliased.or_else(|| self.parameters.iter().position(|(own, _)| own == name))?;
        self.parameters.get(position).map(|(_, object)| object)
    }

    /// The location that the calling convention gives to the source's `n`th integer or pointer argument, from zero.
    pub fn integer_argument(&self, n: usize) -> Location {
        let is_behind_hidden = self.hidden_argument.is_some_and(|hidden| hidden <= n);
        self.convention.integer_argument(n.saturating_add(is_behind_hidden.into()))
    }
}

/// A handle on a compilation unit of one module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct UnitId(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteKind {
    /// The first instruction of a function or clone: the return address is at the top of the stack.
    Entry,
    /// The probed instruction starts the resolver of a GNU indirect function (`ifunc`), which returns the address of
    /// the real implementation.
    Resolver,
    /// The start of an inlined copy of a function, which has no return address.
    Inlined,
    /// A source line, or a static probe.
    Line,
}

/// The instructions to probe for the calls of one named function in one executable or library. They cover every
/// function of that name, including overloads and instances of a template.
#[derive(Clone, Debug, Default)]
pub struct Definition {
    pub sites: Vec<Site>,
    /// Whether other modules can call the function.
    pub exported: bool,
    /// The names of the identical functions that the compiler or linker merged with this one (identical code folding).
    /// Their calls hit the same probes, and cannot be told from this function's.
    pub folded_with: Vec<String>,
    /// The functions among the sites that were merged so, each with one such name.
    pub folded_functions: BTreeMap<String, String>,
    /// The starts of the parts that were split off the functions, such as `f.cold`.
    pub split_parts: Vec<FileAddress>,
    /// Those of the functions that are virtual, and whose overrides are yet to be found. A pure one has no sites.
    pub virtual_methods: Vec<VirtualMethod>,
}

/// A virtual method of a C++ class, in terms that hold in every module.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct VirtualMethod {
    pub class: String,
    pub name: String,
    /// Its parameters, as its symbol and its DWARF spell them.
    pub(super) spellings: Vec<ParameterList>,
    /// Its index among the functions in a vtable.
    pub(super) slot: Option<u64>,
    /// Whether it is known to be virtual. Without DWARF, that may show only in its overrides.
    pub(super) is_certain: bool,
}

/// The bounds of one contiguous piece of machine code, as given by a symbol, an unwind table's frame description entry
/// or a PLT stub. `A` is the kind of address: as in the ELF file, or [`Address`] once the module's load bias has been
/// added.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent<A = FileAddress> {
    pub range: Range<A>,
    pub kind: ExtentKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExtentKind {
    /// Code that is entered at its start, with the return address at the top of the stack.
    Function,
    /// A part that the compiler split off a function and reaches by a jump, such as `f.cold`.
    Fragment,
    /// A PLT stub, from its start to the end of its first indirect jump.
    Stub,
    /// The code in a PLT that pushes a relocation's index and jumps to the dynamic loader.
    LazyBinding,
}

/// One line of a source-level backtrace. An address in inlined code has several, one for each inlined call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceFrame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The column in `line`, counted from 1. Go's tables have none.
    pub column: Option<u32>,
}

/// One frame of a thread's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackFrame {
    pub pc: Address,
    /// Whether `pc` is a return address, so that the frame's source line is that of the call at `pc - 1`.
    pub is_return_address: bool,
}

/// An error in what the user asked to look up, such as an ambiguous name. Any other error from a lookup is reported as
/// damaged debug information.
#[derive(Debug)]
pub struct QueryError(pub String);

impl std::fmt::Display for QueryError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// The register that the offsets of a [`FrameRule`] are added to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameBase {
    StackPointer,
    FramePointer,
}

/// How to get from a function's frame to its caller's. The *canonical frame address* (CFA) is the caller's stack
/// pointer, and the return address lies just below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameRule {
    /// There is no caller.
    Outermost,
    /// Nothing says how to find the caller, or whether there is one.
    Undescribed,
    /// The caller can be found only with registers that are not tracked.
    Unsupported,
    /// The CFA is `base + offset`. The caller's frame pointer is at `CFA + saved_at`, or is still in its register.
    Direct { base: FrameBase, offset: i64, saved_at: Option<i64> },
    /// The CFA is the stack pointer plus `offset`. In place of a return address, the frame has the address of an
    /// instruction that a signal interrupted. Go's runtime injects such calls to panic or to preempt.
    Injected { offset: i64 },
    /// The CFA is stored at `base + offset`, and the caller's frame pointer at `base + saved_at`. That is so in a
    /// function that has realigned its stack, and in the frame of a signal. The latter has the address of the
    /// interrupted instruction in the word after the CFA, and no return address.
    Indirect { base: FrameBase, offset: i64, saved_at: i64, is_signal: bool },
}

impl Site {
    /// What tells the calls that are probed in one module apart. Aliases of a function share it, whereas the calls that
    /// were inlined at one address do not.
    pub fn identity(&self) -> (FileAddress, Option<SourceOrder>) {
        (self.address, (self.kind == SiteKind::Inlined).then_some(self.order))
    }
}

/// The reason why `name` cannot be checked, if identical code folding has merged it with `other`.
pub fn merged_code(name: impl fmt::Display, other: &str) -> String {
    format!(
        "`{name}` cannot be told from `{other}`, whose identical code was merged with it; build with -fno-ipa-icf and \
         -Wl,--icf=none, or in Rust with opt-level=0"
    )
}
