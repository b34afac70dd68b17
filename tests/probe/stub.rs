//! The stub through which steps make upcalls to the tracer.

use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::SeqCst};

use libc::{REG_RAX, REG_RDI, REG_RDX, REG_RSI};
use nix::sys::signal::{SigSet, Signal};
use propmon::internals::base::address::Address;
use propmon::internals::target::probe::{ProbeEngine, upcall_stub};

use crate::code::call;
use crate::process::{RIP, handle, load_code, registers, take_turn};

static TRAP_ADDRESS: AtomicU64 = AtomicU64::new(0);

/// A SIGTRAP handler in the role of the tracer, which answers an upcall with the sum of its arguments.
extern "C" fn tracer(_: i32, _: *mut libc::siginfo_t, context: *mut libc::c_void) {
    let registers = registers(context);
    TRAP_ADDRESS.store(registers[RIP] as u64 - 1, SeqCst);
    registers[REG_RAX as usize] = [REG_RDI, REG_RSI, REG_RDX].iter().map(|&index| registers[index as usize]).sum();
}

#[test]
fn the_stub_reaches_a_living_tracer_and_keeps_the_signal_mask() {
    let _turn = take_turn(ProbeEngine::Auto);
    handle(Signal::SIGTRAP, tracer);

    let alive = AtomicU32::new(1);
    let may_syscall = AtomicU8::new(0);
    let stub = upcall_stub(alive.as_ptr() as u64, may_syscall.as_ptr() as u64);
    let base = load_code(&stub.code);
    let trap_offset = || (Address::new(TRAP_ADDRESS.load(SeqCst)) - base) as usize;

    for (syscalls, blocked) in [(false, false), (true, false), (true, true)] {
        may_syscall.store(syscalls.into(), SeqCst);
        if blocked {
            SigSet::from(Signal::SIGTRAP).thread_block().unwrap();
        }
        assert_eq!((call(base, [1, 20, 300]), trap_offset()), (321, stub.upcall_trap));

        assert_eq!(SigSet::thread_get_mask().unwrap().contains(Signal::SIGTRAP), blocked);
    }
    SigSet::from(Signal::SIGTRAP).thread_unblock().unwrap();
    alive.store(libc::FUTEX_OWNER_DIED, SeqCst);
    assert_eq!(call(base, [1, 20, 300]), 0);
}
