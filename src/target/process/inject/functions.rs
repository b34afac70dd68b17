//! Injected calls of the program's own functions.

use anyhow::{Context, Result, ensure};

use super::Injector;
use crate::base::address::Address;
use crate::target::process::{Registers, SYSCALL_LENGTH, thread};

/// A piece of code and a stack that the tracer has put in the traced process, so that it can make a stopped thread call
/// a function and stop again when that returns.
#[derive(Clone, Copy)]
pub struct CallStub {
    /// The address of the stub, which calls the function in rax, and then makes a system call with the result in rdi.
    pub entry: Address,
    /// The address just past the `syscall` instruction in the calling stub. A thread that stops with this pc has
    /// returned from the called function.
    pub end: Address,
    /// The stack pointer for the call.
    pub stack: Address,
}

impl Injector<'_> {
    /// Makes the thread call a function that takes no arguments and makes no system call, such as an IFUNC resolver,
    /// and returns its result. `caller` is a stub and a stack to make the call with. Without one, the function runs on
    /// the thread's own stack.
    pub fn call(&mut self, function: Address, caller: Option<CallStub>) -> Result<u64> {
        if let Some(caller) = caller {
            let entry = Registers { rsp: caller.stack.get(), rax: function.get(), ..self.registers_at(caller.entry) };
            return Ok(self.run_function(function, &entry, caller.end)?.rdi);
        }
        let return_address = self.instruction;
        // The function's return address is that of an existing `syscall` instruction, so the thread stops when it
        // returns. Its result in rax then shows as the number of a system call, which is skipped.
        self.with_stack_word(return_address.get(), |this, rsp| {
            let entry = Registers { rsp, rax: 0, ..this.registers_at(function) };
            Ok(this.run_function(function, &entry, return_address + SYSCALL_LENGTH)?.orig_rax)
        })
    }

    /// Runs an injected call of `function`: gives the thread the registers `entry`, and runs it to the `syscall`
    /// instruction that ends at `end`, which marks the function's return. Returns the thread's registers there. Its
    /// vector registers are put back afterwards.
    fn run_function(&mut self, function: Address, entry: &Registers, end: Address) -> Result<Registers> {
        let tid = self.tid;
        let extended = thread::extended_state(tid)?;
        let result = self.start(entry, thread::skip_syscall).and_then(|()| {
            let returned = thread::registers(tid)?;
            self.run_to_syscall_stop(thread::syscall, 0)?;
            ensure!(returned.pc() == end, "it made a system call");
            Ok(returned)
        });
        thread::set_extended_state(tid, &extended)?;
        result.with_context(|| format!("cannot call the function at {function:#x}"))
    }
}
