//! The probes that the tracer places for itself, in the loader and the C library.

use std::collections::BTreeSet;
use std::ops::Range;

use super::handlers::RAISED_BY_CHECKS;
use crate::base::address::Address;
use crate::check::bind::program::LoadedModule;
use crate::engine::bound::{Expr, View};
use crate::lang::ir::{BinaryOp, Function, Trigger};
use crate::live::remote::Modules;
use crate::target::arch::register::SYSTEM_V_ARGUMENTS;
use crate::target::probe::frame;
use crate::target::symbols::Operator;

/// The function in which LeakSanitizer stops the other threads. It does so by tracing them, which fails while we do.
const STOP_THE_WORLD: &str = "_ZN11__sanitizer12StopTheWorldEPFvRKNS_20SuspendedThreadsListEPvES3_";

/// What has happened at a probe that the tracer placed for its own needs, as in the dynamic loader or the C library.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum InternalProbe {
    /// The dynamic loader is changing its list of libraries.
    Loader,
    /// The C library is about to fork.
    Fork,
    /// The program is about to install a seccomp filter.
    Sandbox,
    /// The program is about to make the system call of this number.
    SystemCall(i64),
    /// LeakSanitizer is about to trace the process.
    LeakCheck,
    /// The C library is about to end the process.
    Exit,
    /// The resolver of an indirect function, which is at this address, returns the implementation that it has chosen.
    IfuncChoice(Address),
    /// An event of an automaton has happened at an address where it cannot be checked, for the reason `why`. For
    /// example, a variable that the property names does not exist there.
    UncheckedEvent { automaton: usize, trigger: Trigger, why: String },
    /// An inlined copy of a function begins, which the automaton asks about with `inside`, but a stack would not show.
    HiddenCall { automaton: usize, function: Function },
    /// Such a function makes a tail call, and was called from an instruction that has no probe yet.
    NewCaller { automaton: usize, function: Function },
}

impl InternalProbe {
    pub fn purpose(&self) -> &'static str {
        match self {
            InternalProbe::Loader => "the loading of libraries",
            InternalProbe::Fork => "a fork",
            InternalProbe::Sandbox => "a new seccomp filter",
            InternalProbe::SystemCall(libc::SYS_mlockall) => "the locking of all memory",
            InternalProbe::SystemCall(libc::SYS_rt_sigaction) => "a new handler for a trap or a fault",
            InternalProbe::SystemCall(libc::SYS_madvise) => "the dropping of pages of code",
            InternalProbe::SystemCall(_) => "new executable memory",
            InternalProbe::LeakCheck => "a sanitizer's leak check",
            InternalProbe::Exit => "the exit, for checkpoints, a search of the heap or --on-violation abort",
            InternalProbe::IfuncChoice(_) => "the choice of an indirect function",
            InternalProbe::UncheckedEvent { .. } => "an event that cannot be checked",
            InternalProbe::HiddenCall { .. } => "an inlined call that `inside` cannot see",
            InternalProbe::NewCaller { .. } => "a tail call that `inside` must see through",
        }
    }

    /// Whether one of the `modules` has `_dl_debug_state`, which the dynamic loader calls when it loads or unloads a
    /// library. The tracer learns of libraries by probing that function.
    pub fn can_follow_loader(modules: &Modules) -> bool {
        find(modules, &[]).iter().any(|(probe, ..)| *probe == InternalProbe::Loader)
    }

    /// The code of each C library function in `modules` that has the probe on forks at its entry.
    pub fn fork_functions(modules: &Modules) -> Vec<Range<Address>> {
        let entries = find(modules, &[]).into_iter().filter(|(probe, ..)| *probe == InternalProbe::Fork);
        entries.filter_map(|(.., entry)| Some(modules.extent_at(entry)?.range)).collect()
    }
}

/// The value of a function's integer argument at its entry.
fn argument(index: usize) -> Expr {
    Expr::Frame(frame::register(SYSTEM_V_ARGUMENTS[index]))
}

fn first_argument_is(value: i64) -> Expr {
    let first = argument(0).viewed(View::Integer { bits: 32, signed: true });
    Expr::binary(BinaryOp::Equal, first, Expr::Integer(value.into()))
}

fn any_of(conditions: impl IntoIterator<Item = Expr>) -> Expr {
    conditions.into_iter().fold(Expr::Integer(0), |any, next| Expr::binary(BinaryOp::Or, any, next))
}

fn both(left: Expr, right: Expr) -> Expr {
    Expr::binary(BinaryOp::And, left, right)
}

/// An expression that tests whether the `length` bytes at `start`, the range of a `madvise` call, overlap an executable
/// or library that contains one of the `probed` addresses. Allocators call `madvise` all the time, and only a call that
/// may drop our patches is worth a stop.
fn touches_probes(modules: &Modules, probed: &[Address], start: Expr, length: Expr) -> Expr {
    let end = Expr::word(Operator::Add, start.clone(), length);
    let spans =
        modules.loaded.iter().map(LoadedModule::span).filter(|span| probed.iter().any(|site| span.contains(site)));
    any_of(spans.map(|span| {
        let starts_before = Expr::binary(BinaryOp::Less, start.clone(), Expr::Integer(span.end.into()));
        let ends_behind = Expr::binary(BinaryOp::Greater, end.clone(), Expr::Integer(span.start.into()));
        both(starts_before, ends_behind)
    }))
}

/// The probes that the tracer needs for itself in these `modules`, such as those on `fork` and in the dynamic loader.
/// Each comes with the condition under which it fires, and its address. `probed` has the addresses of the properties'
/// events.
pub fn find(modules: &Modules, probed: &[Address]) -> Vec<(InternalProbe, Expr, Address)> {
    use InternalProbe::{Fork, LeakCheck, Loader, Sandbox, SystemCall};
    let always = Expr::Integer(1);
    let advises = touches_probes(modules, probed, argument(0), argument(1));
    let advises_directly =
        both(first_argument_is(libc::SYS_madvise), touches_probes(modules, probed, argument(1), argument(2)));
    let is_our_signal = any_of(RAISED_BY_CHECKS.map(|signal| first_argument_is(signal.into())));
    let sets_handler = both(is_our_signal, Expr::binary(BinaryOp::NotEqual, argument(1), Expr::Integer(0)));
    // Each row has a function's possible names, the kind of probe for it, and the condition under which that fires. The
    // first of the names that an executable or library defines gets the probe.
    let wanted: [(&[&str], _, _); 10] = [
        (&["_dl_debug_state"], Loader, always.clone()),
        (&["_Fork", "fork"], Fork, always.clone()),
        (&["prctl"], Sandbox, first_argument_is(libc::PR_SET_SECCOMP.into())),
        (&["syscall"], Sandbox, first_argument_is(libc::SYS_seccomp)),
        (&["madvise"], SystemCall(libc::SYS_madvise), advises),
        (&["syscall"], SystemCall(libc::SYS_madvise), advises_directly),
        (&["mlockall"], SystemCall(libc::SYS_mlockall), always.clone()),
        (&["syscall"], SystemCall(libc::SYS_mlockall), first_argument_is(libc::SYS_mlockall)),
        (&["__libc_sigaction", "sigaction"], SystemCall(libc::SYS_rt_sigaction), sets_handler),
        (&[STOP_THE_WORLD], LeakCheck, always),
    ];
    let mut found = Vec::new();
    for loaded in &modules.loaded {
        let is_c_library = has_c_library(loaded);
        for (names, probe, condition) in &wanted {
            // Probe functions such as `fork` only in the C library, since any program can have an unrelated function of
            // that name. The dynamic loader's and LeakSanitizer's functions are probed wherever they are.
            if (is_c_library || matches!(probe, Loader | LeakCheck))
                && let Some(symbol) = names.iter().find_map(|name| loaded.module.symbol(name))
                && loaded.module.extent(symbol.start).is_some()
            {
                found.push((probe.clone(), condition.clone(), loaded.at(symbol.start)));
            }
        }
    }
    found
}

/// The entries of the functions that end a process with a system call of their own: the C library's `_exit`, musl's
/// `_Exit`, which its `exit` calls directly, and Go's `runtime.exit`, with any wrapper of the same name.
pub fn exits(modules: &Modules) -> BTreeSet<Address> {
    let mut entries = BTreeSet::new();
    for loaded in &modules.loaded {
        if has_c_library(loaded) {
            let functions = ["_exit", "_Exit"].into_iter().filter_map(|name| loaded.module.symbol(name));
            entries.extend(functions.map(|function| loaded.at(function.start)));
        }
        let in_go = loaded.module.go_functions().filter(|(name, _)| *name == b"runtime.exit");
        entries.extend(in_go.map(|(_, entry)| loaded.at(entry)));
    }
    entries
}

/// Whether a module is the C library, or has it linked in.
fn has_c_library(loaded: &LoadedModule) -> bool {
    loaded.module.symbol("__libc_start_main").is_some()
}
