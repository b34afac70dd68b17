//! The engine's data, as generated code and the tracer both see it. Nothing here emits code or reads memory.
//!
//! There are two kinds of memory. Instances live in the target's *private* memory, which a fork copies. Locks and
//! counters live in memory that is *shared* with the tracer. The tracer can therefore take the locks, and can still
//! read the counters when an `exec` or a kill has wiped out the rest.
//!
//! | File | What it lays out |
//! | --- | --- |
//! | `field` | One member of a structure |
//! | `memory` | The shared memory, the arena and the ring buffers |
//! | `table` | Hash tables: their shards, counters and entries |
//! | `instance_layout`, `history` | The part of an instance that depends on its property |
//! | `time` | The clock, and the timers of instances |
//! | `stacks` | Unwind tables, and the depot of stacks |
//! | `stack_search` | The searches of a stack for `inside` and `in_handler` |
//! | `order` | The graph of an `acyclic` property, and what each holder holds |
//! | `findings` | The former lives of keys, and the counts of repeated violations |
//! | `value`, `kinds` | Values of the property language, and which kinds of them an expression can have |
//! | `descriptors` | What the numbers in history, findings and the log stand for |
//! | `upcall` | Calls from generated code to the tracer |

pub mod descriptors;
pub mod field;
pub mod findings;
pub mod history;
pub mod instance_layout;
pub mod kinds;
pub mod memory;
pub mod order;
pub mod stack_search;
pub mod stacks;
pub mod table;
pub mod time;
pub mod upcall;
pub mod value;
