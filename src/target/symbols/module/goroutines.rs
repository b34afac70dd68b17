//! How to get from a thread of a Go program to the goroutine that it runs. Stripped programs tell that too.

use std::ops::Range;

use super::Module;
use crate::base::address::FileAddress;
use crate::target::arch::go::{ThreadLocalOffset, stored_thread_local};

/// The place of the thread-local pointer to the runtime's `g`, and the offsets of the fields that lead on from there.
#[derive(Clone, Copy)]
pub struct GoroutineLayout {
    pub pointer: ThreadLocalOffset,
    /// `g.m`, the thread. The thread-local `g` may stand for one of the thread's own stacks, and not for a goroutine.
    pub thread: u64,
    /// `m.curg`, the goroutine that the thread runs or works for.
    pub current: u64,
    /// `g.goid`, which the runtime never gives to another goroutine.
    pub id: u64,
    /// `g.sched.pc` and `g.sched.sp`, where a goroutine goes on after the thread has worked on its own stack.
    pub resumption: [u64; 2],
}

/// The layout for the Go runtime in `module`, if it has one that can be read.
pub fn goroutine_layout(module: &Module) -> Option<GoroutineLayout> {
    *module.goroutine_layout.get_or_init(|| {
        let code = |name| go_code_named(module, name).flat_map(|code| module.instructions(code));
        let is_g = |address: &FileAddress| module.go_type_name(*address).is_some_and(|name| name == "runtime.g");
        // `malg` allocates a `g`, so it takes the address of that type's descriptor.
        let g = code("runtime.malg").filter_map(|instruction| instruction.taken_address()).find(is_g)?;
        let (thread, thread_pointer) = module.go_field(g, "m")?;
        let (saved, registers) = module.go_field(g, "sched")?;
        let offset = |within, name| module.go_field(within, name).map(|(offset, _)| offset);
        Some(GoroutineLayout {
            pointer: stored_thread_local(code("setg_gcc"))?,
            thread,
            current: offset(module.go_element(thread_pointer)?, "curg")?,
            id: offset(g, "goid")?,
            resumption: [saved.checked_add(offset(registers, "pc")?)?, saved.checked_add(offset(registers, "sp")?)?],
        })
    })
}

/// The code of each Go function that has exactly this `name`. An assembly function shares its name with its wrapper.
pub fn go_code_named<'a>(module: &'a Module, name: &'a str) -> impl Iterator<Item = Range<FileAddress>> {
    let named = module.go_functions().filter(move |(own, _)| *own == name.as_bytes());
    named.filter_map(|(_, entry)| module.go_code(entry))
}
