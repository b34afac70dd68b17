//! Keeps the probes on system calls ahead of the code that can make them.
//!
//! Functions are looked for once the dynamic loader says that its list of libraries is complete. That is too late for
//! system calls, since the loader makes its own from its first instruction on, and calls into libraries before then.

use anyhow::Result;

use crate::base::report::Verdict;
use crate::live::checks::Checks;
use crate::live::instrument::{CheckId, FOREIGN_CODE};
use crate::live::tracer::Process;
use crate::target::process::Registers;

impl Checks {
    /// The numbers of the automata that have an event on a system call.
    fn watching_system_calls(&self) -> Vec<usize> {
        let automata = self.properties.automata.iter().enumerate();
        automata.filter(|(_, automaton)| automaton.watches_system_calls()).map(|(number, _)| number).collect()
    }

    /// Places the probes on the system calls in the code that a process has mapped so far, and those that the tracer
    /// needs for itself.
    pub fn probe_mapped_code(&mut self, process: &mut Process) -> Result<()> {
        let automata = self.watching_system_calls();
        if automata.is_empty() {
            return self.place_probes(process);
        }
        for number in automata {
            self.properties.find_system_calls(process.space, &mut self.cache, number, &mut self.reporter)?;
            self.properties.start_clock(process, &mut self.reporter, number)?;
        }
        self.arm(process)
    }

    /// Deals with a system call that was to make memory executable, and that has returned with these `registers`.
    pub fn on_new_code(&mut self, process: &mut Process, registers: &Registers) -> Result<()> {
        if registers.syscall_result() < 0 {
            return Ok(());
        }
        // Only the dynamic loader tells us when it unmaps code again, so no other mapping is safe to probe.
        let caller = process.space.modules.at(process.space.original_pc(registers.pc()));
        let is_loader = caller.is_some_and(|loaded| loaded.module.symbol("_dl_debug_state").is_some());
        if is_loader && registers.syscall_number() == libc::SYS_mmap {
            self.refresh_modules(process)?;
            return self.probe_mapped_code(process);
        }
        process.instrumented()?.sites.system_calls.has_foreign_code = true;
        for number in self.watching_system_calls() {
            self.reporter.qualify(CheckId::Automaton(number), Verdict::Inconclusive, FOREIGN_CODE.to_owned());
        }
        self.place_probes(process)
    }
}
