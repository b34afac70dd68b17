//! The experiments, by the names that the command line takes.

mod accounts;
mod attach;
mod checkpoint;
mod compare;
mod event;
mod families;
mod forall;
mod gap;
mod go;
mod inside;
mod leaks;
mod list;
mod lock_order;
mod programs;
mod record;
mod replay;
mod shapes;
mod stack;
mod startup;
mod stats;
mod system_calls;
mod time;
mod values;
mod verify;
mod view;
mod wget;

use anyhow::Result;

use crate::runner::Experiment;

type Procedure = fn(&Experiment) -> Result<()>;

pub const EXPERIMENTS: &[(&str, Procedure)] = &[
    ("event", event::run),
    ("threads", shapes::threads),
    ("return", shapes::returns),
    ("short", shapes::short),
    ("idle", shapes::idle),
    ("million", shapes::million),
    ("elapsed", time::elapsed),
    ("timeout", time::timeout),
    ("print", shapes::print),
    ("syscall", system_calls::run),
    ("forall", forall::run),
    ("values", values::run),
    ("inside", inside::run),
    ("lock-order", lock_order::run),
    ("gap", gap::run),
    ("stack", stack::run),
    ("wget", wget::run),
    ("python", programs::python),
    ("history", programs::history),
    ("operators", programs::operators),
    ("glib", programs::glib),
    ("exec", programs::exec),
    ("startup", startup::run),
    ("list", list::run),
    ("attach", attach::run),
    ("leaks", leaks::run),
    ("stats", stats::run),
    ("replay", replay::run),
    ("record", record::run),
    ("view", view::run),
    ("checkpoint", checkpoint::run),
    ("go", go::run),
    ("verify", verify::run),
    ("spin", verify::beside_spin),
    ("compare", compare::run),
];
