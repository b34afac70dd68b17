//! Checks automaton properties inside running programs. `docs/architecture.md` explains how the modules fit together.

mod analysis;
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
