//! When to warn of an event that no program has had so far.
//!
//! The first program may be a wrapper, such as `make` or `sh`, and the event may turn up in a child, after an `exec` or
//! in a plugin. So the warning waits for the end of the run, unless it is clear sooner that the name is wrong.

use std::rc::Rc;

use super::Properties;
use crate::base::diagnostic::Diagnostic;
use crate::check::bind::program::LoadedModule;
use crate::check::sites::{hides_its_functions, not_found_warning, similar_names};
use crate::lang::ir::{EventDeclaration, Property};
use crate::live::checks::verdicts::Reporter;
use crate::output::report;

/// The functions of the C library that start another program or load a library.
const C_LOADERS: [&str; 16] = [
    "execl",
    "execle",
    "execlp",
    "execv",
    "execve",
    "execveat",
    "execvp",
    "execvpe",
    "fexecve",
    "posix_spawn",
    "posix_spawnp",
    "system",
    "popen",
    "wordexp",
    "dlopen",
    "dlmopen",
];
/// The functions of Go's library that do so.
const GO_LOADERS: [&[u8]; 3] = [b"syscall.forkExec", b"syscall.Exec", b"plugin.open"];

/// The programs that have been searched for events. Each is an executable, followed by its libraries.
#[derive(Default)]
pub struct SearchedPrograms(Vec<Vec<LoadedModule>>);

impl SearchedPrograms {
    pub fn add(&mut self, modules: &[LoadedModule]) {
        let Some(executable) = modules.first() else { return };
        let is_same = |one: &LoadedModule, other: &LoadedModule| Rc::ptr_eq(&one.module, &other.module);
        let Some(known) = self.0.iter_mut().find(|known| is_same(&known[0], executable)) else {
            return self.0.push(modules.to_vec());
        };
        for loaded in modules {
            if !known.iter().any(|other| is_same(loaded, other)) {
                known.push(loaded.clone());
            }
        }
    }

    /// The warning that no program has `event`, with the nearest names that they do have.
    fn warning(&self, property: &Property, event: &EventDeclaration) -> Diagnostic {
        if event.trigger.function().is_some() {
            let mut modules = self.0.concat();
            modules.sort_by_key(|loaded| Rc::as_ptr(&loaded.module));
            modules.dedup_by_key(|loaded| Rc::as_ptr(&loaded.module));
            return not_found_warning(property, event, &modules);
        }
        // The names of variables and source files are suggested from one executable only.
        let nearest = self.0.iter().rfind(|program| has_similar_name(event, program));
        not_found_warning(property, event, nearest.map_or(&[], Vec::as_slice))
    }
}

/// Whether a program may start another one or load a library, and so bring in events that it lacks itself.
pub fn may_bring_in_code(modules: &[LoadedModule]) -> bool {
    let Some(executable) = modules.first() else { return true };
    let calls = |name: &str| {
        let is_linked_in = executable.module.symbol(name).is_some();
        is_linked_in || modules.iter().any(|loaded| !loaded.is_system_library() && loaded.module.imports(name))
    };
    C_LOADERS.into_iter().any(calls)
        || executable.module.go_functions().any(|(name, _)| GO_LOADERS.contains(&name))
        || hides_its_functions(modules)
}

/// Whether the executable among `modules` has a name that `event` could be a misspelling of.
pub fn has_similar_name(event: &EventDeclaration, modules: &[LoadedModule]) -> bool {
    !similar_names(&event.trigger, &modules[..modules.len().min(1)]).is_empty()
}

/// Shows the `warning` of a missing event while the run still goes on.
pub fn warn_early(warning: Diagnostic, reporter: &mut Reporter) {
    reporter.warn_once(&warning.help("it is looked for again at each dlopen and exec"));
}

impl Properties {
    /// The required events that have been looked for and found in no process, or none under `--quiet`.
    fn events_to_warn_of(&self) -> Vec<(&Property, &EventDeclaration)> {
        let mut events = Vec::new();
        for (number, automaton) in self.automata.iter().enumerate().filter(|_| !report::is_quiet()) {
            let property = &automaton.property;
            for (trigger, was_looked_for) in self.missing_triggers(number) {
                if let Some(event) = automaton.requirement(trigger).filter(|_| was_looked_for) {
                    events.push((property, event));
                }
            }
        }
        events
    }

    /// Once all processes of an attach have been searched, warns of the missing events that cannot turn up later or
    /// that look misspelt.
    pub fn warn_after_attach(&mut self, reporter: &mut Reporter) {
        self.is_attaching = false;
        let programs = &self.searched.0;
        for (property, event) in self.events_to_warn_of() {
            if !programs.iter().any(|program| may_bring_in_code(program))
                || programs.iter().any(|program| has_similar_name(event, program))
            {
                warn_early(self.searched.warning(property, event), reporter);
            }
        }
    }

    /// At the end of a run, warns of the events that were never found, unless that has been done.
    pub fn warn_at_end(&self, reporter: &mut Reporter) {
        for (property, event) in self.events_to_warn_of() {
            reporter.warn_once(&self.searched.warning(property, event));
        }
    }
}
