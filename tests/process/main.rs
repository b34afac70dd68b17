//! The ptrace primitives, on real processes.

mod front;
mod inject;
mod inspect;
mod restart;
mod support;
