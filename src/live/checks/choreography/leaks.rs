//! When and how to look for goroutines that are blocked for ever.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::Result;

use super::describe::Scene;
use super::program::{GoProgram, SHORTEST_INTERVAL};
use super::{CHECK, Choreography};
use crate::base::Interner;
use crate::base::address::Address;
use crate::base::report::{Verdict, Violation};
use crate::go::runtime::{Leak, SearchOccasion, ThreadRoots};
use crate::live::checks::reporting::{Batch, Sequel};
use crate::live::checks::verdicts::Reporter;
use crate::live::instrument::{Space, SpaceEnd};
use crate::live::tracer::{Process, SpaceId};
use crate::output::report;
use crate::target::process::{Pid, thread};

/// After a search for blocked goroutines, the program runs at least this many times as long as the search paused it,
/// before the next search. So searches take about 1% of its time at most.
const RUN_PER_PAUSE: u32 = 100;

/// The goroutines that a search has found blocked for ever, without those that an earlier search reported.
#[derive(Default)]
struct NewLeaks {
    /// One report for each group of goroutines that wait at the same place.
    violations: Vec<Violation>,
    goroutine_ids: Vec<u64>,
}

impl Choreography {
    /// Whether it is time for the next periodic search for goroutines that are blocked for ever, in the address space
    /// `id`.
    pub fn is_search_due(&self, id: SpaceId) -> bool {
        self.programs.get(&id).is_some_and(|program| program.next_search <= Instant::now())
    }

    /// Searches a halted process for blocked goroutines, and reports those that are new. Returns true if there are any.
    /// `caller` is the thread whose probe has asked for the search, if any.
    pub fn search_for_leaks(
        &mut self,
        process: &Process,
        reporter: &mut Reporter,
        occasion: SearchOccasion,
        caller: Option<Pid>,
    ) -> Result<bool> {
        let began = Instant::now();
        let mut threads = Vec::new();
        for tid in process.threads.ids_where(|thread| thread.space == process.id && thread.is_parked()) {
            threads.push(roots_of(tid, occasion == SearchOccasion::Exit && caller == Some(tid))?);
        }
        let space = &*process.space;
        let Some(program) = self.programs.get_mut(&process.id) else { return Ok(false) };
        // Skip the search in a process that is being torn down. The registers of some of its threads are gone, so the
        // pointers that they held cannot be followed.
        if threads.is_empty() || space.end != SpaceEnd::NotYet || program.tables(space).is_err() {
            return Ok(false);
        }
        let found = find_leaks(program, space, &threads, occasion);
        // Check that the process's memory is still there. If it died during the search for blocked goroutines, its
        // memory seemed to hold no pointers, and the result must not be used.
        space.remote.memory.read_u64(Address::new(threads[0].sp))?;
        let found = found.unwrap_or_else(|error| {
            reporter.qualify(CHECK, Verdict::Unchecked, format!("blocked goroutines cannot be looked for: {error:#}"));
            NewLeaks::default()
        });
        let pause = began.elapsed();
        program.reported.extend(&found.goroutine_ids);
        program.next_search = Instant::now() + SHORTEST_INTERVAL.max(pause * RUN_PER_PAUSE);
        if self.verbose {
            report::note(format!("the search for blocked goroutines took {} ms", pause.as_millis()));
        }
        reporter.add_events(CHECK, 1);
        let mut batch = Batch::new(reporter, Sequel::GoesOn);
        for violation in found.violations {
            let violation = Violation {
                count: violation.go.as_ref().map_or(1, |go| go.count),
                process: Some(space.owner.as_raw()),
                executable: space.modules.executable(),
                ..violation
            };
            batch.add(CHECK, violation);
        }
        Ok(batch.show(|| ()))
    }
}

/// The roots that a stopped thread adds to the heap scan which finds goroutines that are blocked for ever. Its general
/// and vector registers are left out if it is in a system call or `is_exiting`, since they then keep nothing alive.
fn roots_of(tid: Pid, is_exiting: bool) -> Result<ThreadRoots> {
    let all = thread::registers(tid)?;
    let mut registers = Vec::new();
    if !all.is_in_system_call() && !is_exiting {
        registers.extend(all.dwarf_order());
        let vectors = thread::extended_state(tid)?.vectors();
        registers.extend(vectors.into_iter().flat_map(|vector| [vector as u64, (vector >> 64) as u64]));
    }
    Ok(ThreadRoots { pc: all.pc(), sp: all.stack_pointer().get(), pointer: all.thread_pointer().get(), registers })
}

fn find_leaks(
    program: &GoProgram,
    space: &Space,
    threads: &[ThreadRoots],
    occasion: SearchOccasion,
) -> Result<NewLeaks> {
    let mut globals = Vec::new();
    for loaded in space.modules.loaded.iter().filter(|loaded| loaded.module.is_go()) {
        let sections = [".data", ".bss"].into_iter().filter_map(|name| loaded.module.section(name));
        globals.extend(sections.map(|section| loaded.range(section)));
    }
    let scene = Scene::of(program, space)?;
    let leaks = scene.snapshot.leaks(threads, &globals, occasion)?;
    let mut keys = Interner::default();
    let mut groups: Vec<Vec<&Leak>> = Vec::new();
    // Naming the place of a goroutine is slow, and thousands may have the same backtrace.
    let mut group_of_backtrace = HashMap::new();
    for leak in leaks.iter().filter(|leak| !program.reported.contains(&leak.goroutine.id)) {
        let group =
            *group_of_backtrace.entry(&leak.backtrace).or_insert_with(|| keys.insert_full(scene.group_key(leak)).0);
        groups.resize(keys.len(), Vec::new());
        groups[group].push(leak);
    }
    Ok(NewLeaks {
        violations: groups.iter().map(|group| scene.blocked(group[0], &group[1..], &leaks)).collect(),
        goroutine_ids: groups.iter().flatten().map(|leak| leak.goroutine.id).collect(),
    })
}
