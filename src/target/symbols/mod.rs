//! ELF and DWARF: sites, value locations, types and unwinding.
//!
//! [`Module`] is the way in. Beneath it, `elf`, `table`, `cfi`, `go` and `dwarf` read the formats; `function`, `entry`,
//! `inlined`, `line` and `variables` turn what they say into sites and places.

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
mod term;
mod unwind;

pub use go::GoFrame;
pub use model::{
    Convention, Definition, Extent, ExtentKind, Member, Object, Operator, Place, Shape, Site, SiteKind, SourceFrame,
    StackFrame, Term, Type, TypeId, UnitId,
};
pub use module::{Linked, Module, ModuleCache};
pub use unwind::unwind;
