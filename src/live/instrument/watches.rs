//! The variables of `write` and `read` events, and the debug registers that they share with the debugger.

use std::ops::Range;

use anyhow::Result;

use crate::base::address::Address;
use crate::check::watchpoints::{SLOTS, kind_of, no_room, slots_for};
use crate::engine::EventId;
use crate::lang::ir::Trigger;
use crate::live::remote::Remote;
use crate::target::process::{Watch, WatchKind};

#[derive(Clone, Default)]
pub struct Watches {
    pub variables: Vec<Variable>,
    /// The debugger's watchpoints.
    pub debugger: Vec<(Range<Address>, WatchKind)>,
    /// What every thread's debug registers should hold.
    pub slots: [Option<Watch>; SLOTS],
    /// The number of times that the wanted hardware watchpoints (`slots`) have changed. The tracer compares it with
    /// each thread's copy, to tell whether that thread's debug registers are out of date.
    pub version: u64,
}

/// A variable of the program that is watched through debug registers, for one `write` or `read` event of a property.
#[derive(Clone)]
pub struct Variable {
    pub event: EventId,
    pub trigger: Trigger,
    pub range: Range<Address>,
    /// Whether the variable should be watched now, because some automaton is in a state to react to an access.
    pub is_armed: bool,
    /// The value after the last access, or `None` while the variable is not being watched.
    pub value: Option<u64>,
    /// All the variable's bytes when we last read them. A store by the kernel shows as a difference from these.
    pub seen: Vec<u8>,
    /// Whether an atomic read-modify-write instruction has ever stored to the variable. If so, threads update it
    /// without a mutex, and any store may race with others.
    pub is_lock_free: bool,
}

impl Variable {
    pub fn kind(&self) -> WatchKind {
        kind_of(&self.trigger)
    }

    pub fn is_write(&self) -> bool {
        self.kind() == WatchKind::Write
    }

    pub fn is_watched(&self) -> bool {
        self.value.is_some()
    }

    pub fn read(&self, remote: &Remote) -> Result<Vec<u8>> {
        Ok(remote.memory.read_vec(self.range.start, (self.range.end - self.range.start) as usize)?)
    }

    pub fn note(&mut self, value: u64, contents: Vec<u8>) {
        self.value = Some(value);
        self.seen = contents;
    }

    fn reread(&mut self, remote: &Remote) -> Result<()> {
        let contents = self.read(remote)?;
        self.note(first_word(&contents), contents);
        Ok(())
    }

    fn watchpoint(&self) -> (Range<Address>, WatchKind) {
        (self.range.clone(), self.kind())
    }
}

/// The first eight bytes of a variable's `contents`, padded with zeros. An event's `old` and `new` hold no more.
pub fn first_word(contents: &[u8]) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| contents.get(index).copied().unwrap_or(0)))
}

impl Watches {
    /// Whether the debug registers can hold all watchpoints at once. Variables that no automaton is waiting on at
    /// present count too, so that there is always room to watch them again.
    fn all_fit(&self) -> bool {
        slots_for(self.variables.iter().map(Variable::watchpoint).chain(self.debugger.clone())).is_some()
    }

    pub fn has(&self, automaton: usize, trigger: &Trigger) -> bool {
        self.variables.iter().any(|variable| variable.event.monitor == automaton && variable.trigger == *trigger)
    }

    /// Adds a hardware watchpoint on the variable at `range`, for a property's `read` or `write` `event`. The error
    /// says why the debug registers have no room for it.
    pub fn add(&mut self, event: EventId, trigger: &Trigger, range: Range<Address>) -> Result<(), String> {
        let size = range.end - range.start;
        self.variables.push(Variable {
            event,
            trigger: trigger.clone(),
            range,
            is_armed: false,
            value: None,
            seen: Vec::new(),
            is_lock_free: false,
        });
        if size > 0 && self.all_fit() {
            return Ok(());
        }
        self.variables.pop();
        Err(no_room(size))
    }

    /// Drops the variables in the `span` of a library that has been unloaded.
    pub fn forget(&mut self, span: &Range<Address>) {
        self.variables.retain(|variable| !span.contains(&variable.range.start));
    }

    /// Adds a watchpoint of the debugger's. Returns false if the debug registers have no room for it.
    pub fn add_debugger(&mut self, range: Range<Address>, kind: WatchKind) -> bool {
        self.debugger.push((range, kind));
        let fits = self.all_fit();
        if !fits {
            self.debugger.pop();
        }
        fits
    }

    pub fn remove_debugger(&mut self, range: Range<Address>, kind: WatchKind) {
        let watchpoint = (range, kind);
        if let Some(index) = self.debugger.iter().position(|known| *known == watchpoint) {
            self.debugger.remove(index);
        }
    }

    pub fn clear_debugger(&mut self) {
        self.debugger.clear();
    }

    /// After a checkpoint has been restored, takes the debugger's watchpoints and the debug registers' contents from
    /// `latest`, the state just before the restore. Only the properties' watched variables go back in time.
    pub fn keep_debugger_and_registers(&mut self, latest: Watches) {
        *self = Watches { variables: std::mem::take(&mut self.variables), ..latest };
    }

    /// Assigns the debug registers to the variables that the properties want watched, and to the debugger's
    /// watchpoints. Returns true if the assignment has changed.
    pub fn assign_slots(&mut self) -> bool {
        let armed = self.variables.iter().filter(|variable| variable.is_armed).map(Variable::watchpoint);
        let slots = slots_for(armed.chain(self.debugger.clone())).unwrap_or(self.slots);
        let has_changed = slots != self.slots;
        if has_changed {
            self.slots = slots;
            self.version += 1;
        }
        has_changed
    }

    /// Reads the initial value of each variable that is about to be watched, and forgets the values of those that no
    /// longer are.
    pub fn read_armed(&mut self, remote: &Remote) -> Result<()> {
        for variable in &mut self.variables {
            if !variable.is_armed {
                variable.value = None;
            } else if !variable.is_watched() {
                variable.reread(remote)?;
            }
        }
        Ok(())
    }

    /// Refreshes the remembered values of the watched variables that overlap `range`, after a write that no thread of
    /// the program made. The other variables are not reread: a store to one may still await its event, which needs the
    /// old value.
    pub fn reread(&mut self, remote: &Remote, range: Range<Address>) {
        for variable in &mut self.variables {
            if variable.range.start < range.end && range.start < variable.range.end && variable.is_watched() {
                // Forget the old value first. If the read fails because the variable has been unmapped, it then stays
                // unwatched and has no more events.
                variable.value = None;
                _ = variable.reread(remote);
            }
        }
    }

    /// Whether threads must be stopped at each system call, because some variable is watched for writes. A hardware
    /// watchpoint misses the kernel's stores, as by `read(2)`.
    pub fn follows_system_calls(&self) -> bool {
        self.variables.iter().any(|variable| variable.is_write() && variable.is_watched())
    }
}
