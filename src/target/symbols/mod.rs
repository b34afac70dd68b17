//! Reads ELF files and their debug information, to find where events happen and where their values are.
//!
//! [`Module`] is the way in. It answers with the types of `model`, of which the main one is the *site*: an instruction
//! at which a probe sees a source-level call or line, with the locations of the variables there. Each entry in this
//! list uses only those above it.
//!
//! - `model` and `term` define the answers, and `names` matches source-level names against symbols.
//! - `elf`, `dwarf`, `go` and `source` read the formats: ELF, DWARF, the tables of Go's runtime, and source text.
//! - `abi` says where each calling convention puts parameters and results.
//! - `module` opens a file, keeps what has been read from it, and divides its code into functions.
//! - `flow` builds the control-flow graph of a function, and finds where a part of optimised code is entered.
//! - `sites` finds the sites of a function or a line, `globals` finds variables, and `unwind` walks a stack.
//! - `static_probes` finds the sites that a program has marked itself.
//! - `queries` offers those searches as methods of [`Module`], and lists all that they could find.

mod abi;
mod dwarf;
mod elf;
mod flow;
mod globals;
mod go;
mod model;
mod module;
mod names;
mod queries;
mod sites;
mod source;
mod static_probes;
mod term;
mod unwind;

pub use dwarf::Language;
pub use elf::debuginfod;
pub use globals::variable_name_at;
pub use go::GoFrame;
pub use model::{
    ClassMember, Convention, Definition, Ending, Extent, ExtentKind, FrameBase, FrameRule, Location, Member, Object,
    Operator, ProbeArgument, ReturnProbe, ReturnRole, Site, SiteKind, SourceFrame, SourceOrder, StackFrame,
    StaticProbe, Tag, Term, Type, TypeArgument, TypeId, TypeShape, UnitId, Variant, VariantMark, Variants,
    VirtualMethod, merged_code,
};
pub use module::{
    GoroutineLayout, LinkedProgram, Module, ModuleCache, SystemCallSite, go_code_named, goroutine_layout,
};
pub use queries::catalogue::{Catalogue, Declared, Inlining, ListedFunction, ListedGlobal, ListedType, ListedValue};
pub use sites::{Candidate, Meaning, NameFilter, Reach, meaning, share_parameter_names};
pub use sites::{FunctionBody, bottom_frames, call_before, function_body, tail_jumps_around};
#[cfg(feature = "internals")]
pub use unwind::{Knowledge, infer_frame_rules};
pub use unwind::{MOST_FRAMES, leads_to_thread_start, unwind, unwind_table};
