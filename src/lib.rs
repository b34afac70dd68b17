//! Checks automaton properties inside running programs, or against events that you give it.
//!
//! Load a [`Property`]. Then either feed [`Event`]s to a [`Checker`], or run a program under it with a [`Command`].
//! Both give a [`Report`]. The library prints nothing.
//!
//! ```
//! use propmon::{Checker, Event, Property};
//!
//! let locks = Property::parse(
//!     "locks",
//!     "slice on mutex
//!      state free { on lock(mutex) -> held }
//!      state held non-accepting { on unlock(mutex) -> free }",
//! )?;
//! let mut checker = Checker::new([&locks])?;
//! checker.feed(&Event::call("lock").with("mutex", 1))?;
//! checker.feed(&Event::call("unlock").with("mutex", 1))?;
//! checker.finish()?.assert_satisfied();
//! # Ok::<(), propmon::Error>(())
//! ```
//!
//! In the repository, `docs/language.md` describes properties, and `docs/architecture.md` the private modules.

#![warn(missing_docs)]
// The `internals` feature exposes the private modules, which need not document every item. The module `api` turns
// `missing_docs` on again for itself.
#![cfg_attr(feature = "internals", allow(missing_docs))]

mod analysis;
mod api;
mod automata;
mod base;
mod check;
mod cli;
mod engine;
mod go;
mod lang;
mod live;
mod output;
mod target;

pub use api::{
    Checker, Command, Error, Event, Frame, Move, Output, Property, Report, Summary, Value, Verdict, Violation,
    ViolationKind,
};
#[doc(hidden)]
pub use cli::main;

/// The private modules, for the project's own tests and fuzz targets. Anything here may change at any time.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub mod analysis {
        pub use crate::analysis::*;
    }
    pub mod automata {
        pub use crate::automata::*;
    }
    pub mod base {
        pub use crate::base::*;
    }
    pub mod check {
        pub use crate::check::*;
    }
    pub mod cli {
        pub use crate::cli::*;
    }
    pub mod engine {
        pub use crate::engine::*;
    }
    pub mod go {
        pub use crate::go::*;
    }
    pub mod lang {
        pub use crate::lang::*;
    }
    pub mod live {
        pub use crate::live::*;
    }
    pub mod output {
        pub use crate::output::*;
    }
    pub mod target {
        pub use crate::target::*;
    }
}
