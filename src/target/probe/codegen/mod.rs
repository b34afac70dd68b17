//! Makes the machine code that runs in the target around the steps. Nothing here writes to the target.
//!
//! - `emitter` is the buffer that the code is assembled in.
//! - `trampoline` makes the code for one window: its hooks, and its moved instructions.
//! - `save` makes the code that saves the registers, calls the steps and restores the registers.
//! - `cold_paths` makes the rare paths of that code, such as the search for a thread's side stack.
//! - `spill` pushes and pops registers on the program's stack.
//! - `displaced` copies one instruction with a stop behind it, for single-stepping.
//! - `upcall`, `pause` and `clock` are the stubs through which a step calls the tracer, waits for a lock and reads the time.

mod clock;
mod cold_paths;
pub mod displaced;
mod emitter;
mod pause;
mod save;
mod spill;
pub mod trampoline;
mod upcall;

use iced_x86::code_asm::{AsmRegister64, get_gpr64};

pub use clock::{ClockWords, clock_stub};
pub use pause::pause_stub;
pub use upcall::upcall_stub;

use crate::target::arch::register::ICED_GENERAL;

/// The system call at which a thread stops for the tracer. The tracer has the kernel skip the call, so it is really
/// made only if the tracer has just died, and then it does no harm. A trap would kill the program in that case.
const STOP_CALL: i32 = libc::SYS_getpid as i32;

/// The assembler's operand for the general register with the DWARF number `number`.
fn general_register(number: u8) -> AsmRegister64 {
    get_gpr64(ICED_GENERAL[usize::from(number)]).expect("the table has only 64-bit registers")
}

/// Whether programs may read their thread pointer with `rdfsbase`. The target runs under the same kernel as the tracer,
/// so the tracer's own answer holds for it.
pub fn has_rdfsbase() -> bool {
    const HWCAP2_FSGSBASE: u64 = 2;
    // SAFETY: getauxval has no preconditions.
    unsafe { libc::getauxval(libc::AT_HWCAP2) & HWCAP2_FSGSBASE != 0 }
}
