//! Everything that makes code for the target.
//!
//! The Rust functions here run once, while a step is compiled. A [`Value`](emit::Value) stands for a word that the
//! generated code will compute, and a comment that says what a function "does" or "returns" speaks of the code that it
//! emits. The parameter `e` is always the [`Emit`](emit::Emit) that takes the code.
//!
//! | Part, from the lowest | What it emits |
//! | --- | --- |
//! | `emit` | Arithmetic, memory accesses and control flow, through Cranelift |
//! | `image` | Nothing: it puts compiled functions and their data into a machine |
//! | `runtime` | The functions that all steps share: locks, allocation, hash tables, strings and upcalls |
//! | `expression` | Expressions of the property language |
//! | `stacks` | Taking the stack of the running thread |
//! | `instances` | Finding, creating and owning instances |
//! | `order` | The graph of an `acyclic` property |
//! | `step` | The step of one property at one event |
//! | `calls` | The steps that match returns with their calls |

pub mod calls;
pub mod emit;
pub mod expression;
pub mod image;
pub mod instances;
pub mod order;
pub mod runtime;
pub mod stacks;
pub mod step;
