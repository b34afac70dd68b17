//! Walks a thread's stack.

use std::rc::Rc;

use super::unwind_rules;
use crate::base::address::{Address, LoadBias};
use crate::target::arch::register;
use crate::target::arch::register::{RIP, RSP};
use crate::target::symbols::dwarf::cfi::UnwindRules;
use crate::target::symbols::{Module, StackFrame};

/// The most frames that a backtrace has, not counting inlined calls.
pub const MOST_FRAMES: usize = 256;

/// The frames of a stack, innermost first, as far as the modules' unwind information reaches.
///
/// `module_at` gives the module at a run-time address, with its load bias. `read` reads a word of the target's memory.
pub fn unwind(
    registers: &register::Values,
    module_at: &dyn Fn(Address) -> Option<(Rc<Module>, LoadBias)>,
    read: &dyn Fn(Address) -> Option<u64>,
) -> Vec<StackFrame> {
    walk(registers, module_at, read).0
}

/// Whether the frames of a stack lead upwards all the way to the start of their thread. They do not on a coroutine's
/// stack, or where the unwind information is lacking. The arguments are those of [`unwind`].
pub fn leads_to_thread_start(
    registers: &register::Values,
    module_at: &dyn Fn(Address) -> Option<(Rc<Module>, LoadBias)>,
    read: &dyn Fn(Address) -> Option<u64>,
) -> bool {
    walk(registers, module_at, read).1
}

fn walk(
    registers: &register::Values,
    module_at: &dyn Fn(Address) -> Option<(Rc<Module>, LoadBias)>,
    read: &dyn Fn(Address) -> Option<u64>,
) -> (Vec<StackFrame>, bool) {
    let mut has_gone_down = false;
    let mut registers = registers.map(Some);
    let mut frame =
        StackFrame { pc: Address::new(registers[usize::from(RIP)].unwrap_or_default()), is_return_address: false };
    let mut frames = vec![frame];
    while frames.len() < MOST_FRAMES {
        // A call can be a function's last instruction, and its return address is then in the next function.
        let inside = frame.pc - u64::from(frame.is_return_address);
        let (rules, bias) = match module_at(inside) {
            Some((module, bias)) => (unwind_rules(&module, bias.to_file(inside)), bias),
            // The pc is unreadable after a call through a wild pointer, which has only pushed its return address.
            None => {
                ((!frame.is_return_address && read(frame.pc).is_none()).then(|| UnwindRules::plain(0)), LoadBias::ZERO)
            }
        };
        let Some(rules) = rules else { break };
        // The first function of a thread says that it has no return address.
        if rules.registers[usize::from(RIP)].is_none() {
            return (frames, !has_gone_down);
        }
        let caller = rules.registers.map(|term| term?.value_in(&registers, bias, read));
        let Some(pc) = caller[usize::from(RIP)].map(Address::new) else { break };
        // Unwinding stops if the caller's frame is not further up the stack, with two exceptions. A signal handler may
        // run on a stack of its own. And `vfork` keeps its return address in a register, so its caller has the same
        // stack pointer.
        let before = registers[usize::from(RSP)];
        let after = caller[usize::from(RSP)];
        if !rules.is_signal_frame && (pc == Address::ZERO || after < before || after == before && pc == frame.pc) {
            break;
        }
        has_gone_down |= after < before;
        registers = caller;
        frame = StackFrame { pc, is_return_address: !rules.is_signal_frame };
        frames.push(frame);
    }
    (frames, false)
}
