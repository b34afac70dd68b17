//! Slicing and code generation: a property goes in, and *steps* come out. A step is the generated function that one
//! property runs at one event.
//!
//! The same generated code runs inside the target, and in this process for `replay`. It calls nothing but itself and
//! the tracer, to which it makes an *upcall* for the few things that it cannot do.
//!
//! | Part | What is in it |
//! | --- | --- |
//! | `bound` | The input: a property's transitions for one event, with names resolved to registers and addresses |
//! | `layout` | The data structures that generated code and the tracer both read |
//! | `automaton` | A property with its layout, independent of any address space |
//! | `machine` | The interface to an address space |
//! | `codegen` | Everything that makes code for the target |
//! | `tracer_side` | Everything that runs in the tracer: it has steps compiled, answers upcalls and reads instances |
//! | `local` | A machine in this process, for `replay`, models and specs |

mod automaton;
pub mod bound;
pub(crate) mod codegen;
pub(crate) mod layout;
mod local;
mod machine;
mod tracer_side;

pub use self::automaton::{Automaton, EventOrigin};
pub use self::codegen::calls::InlinedProbe;
pub use self::codegen::step::timeouts::{SWEEP_BUDGET, SWEEP_TIME, Sweep};
pub use self::layout::stack_search::role;
pub use self::layout::upcall::{DISCARD_INSTANCE, EnginePlacement, LAZY_BINDING, Upcall};
pub use self::local::{Calculator, CompiledSpec, Formula, Local, LocalFrame, Parked, Rewinder, Snapshot, SpecArgument};
pub use self::machine::{Machine, WORTH_HUGE_PAGES};
pub use self::tracer_side::{
    Clock, Condition, Copies, DEFAULT_MEMORY_LIMIT, Engine, EventId, InlinedStep, Instance, LoadedRow,
    MAY_SYSCALL_OFFSET, MarkStep, Monitor, OVERWRITTEN, Object, Objects, ReportOptions, RingItem, Roles, SHARED_SIZE,
    Signature, Stacks, TakenFrame, ThreadingMode, Timeouts, directory_at, stack_directory,
};
