//! In a live run, one fault can be hit a million times. Its violations form a *group*, which is listed once, with a
//! count. A violation that a suppression matches is only counted.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::Verdicts;
use crate::base::Interner;
use crate::base::report::{StackFrame, Verdict, Violation, ViolationKind};
use crate::check::suppressions::{Suppressions, line_for};

/// Where a violation, and each later copy of it, is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// With the violation that has this index in the report.
    Listed(usize),
    /// Among those for which the report has no room.
    Unlisted,
    Suppressed,
}

impl Group {
    /// The group as one word, which the engine keeps with its count of copies.
    pub fn to_word(self) -> u64 {
        match self {
            Group::Suppressed => 0,
            Group::Unlisted => 1,
            Group::Listed(index) => index as u64 + 2,
        }
    }

    pub fn from_word(word: u64) -> Group {
        match word {
            0 => Group::Suppressed,
            1 => Group::Unlisted,
            _ => Group::Listed(word as usize - 2),
        }
    }
}

/// What all violations in a group have in common.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct GroupKey {
    property: String,
    kind: ViolationKind,
    state: String,
    /// The place of the expression that failed, or what a goroutine tried to do.
    cause: Option<String>,
    stacks: Vec<Vec<Place>>,
}

/// A frame, in a form that is the same in every process.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Place {
    /// A place in the source, which all the copies that a compiler has made of one call have in common. The column
    /// tells apart the calls on one line.
    Source {
        function: Option<String>,
        file: String,
        line: u32,
        column: u32,
    },
    Code {
        module: Option<String>,
        offset: u64,
    },
}

impl Place {
    fn of(frame: &StackFrame) -> Place {
        match (&frame.file, frame.line, frame.column) {
            (Some(file), Some(line), Some(column)) => {
                Place::Source { function: frame.function.clone(), file: file.clone(), line, column }
            }
            _ => Place::Code { module: frame.module.clone(), offset: frame.offset.unwrap_or(frame.address) },
        }
    }
}

/// The places in `stack`, each only once, so that a fault is the same at any depth of a recursion. They end with a signal
/// handler, since a signal can interrupt the program anywhere.
fn places(stack: &[StackFrame]) -> Vec<Place> {
    let mut seen = HashSet::new();
    let frames = stack.iter().take_while(|frame| !frame.is_signal);
    frames.map(Place::of).filter(|place| seen.insert(place.clone())).collect()
}

impl GroupKey {
    /// The latest moves are left out, because they differ with each round of a loop. So is the backtrace of a pending
    /// instance, which only says how the process exited.
    fn of(violation: &Violation) -> GroupKey {
        let mut stacks = Vec::new();
        if violation.kind != ViolationKind::Pending {
            stacks.push(places(&violation.backtrace));
        }
        stacks.extend(violation.own_moves().filter(|step| step.is_pinned).map(|step| places(&step.stack)));
        // One loop of the program can make cycles of many lengths.
        if violation.cycle_length.is_some() {
            stacks.dedup();
        }
        let mut cause = violation.cause.as_ref().map(|cause| cause.location.clone());
        if let Some(go) = &violation.go {
            stacks.push(places(go.goroutine.spawned_at.as_slice()));
            cause = Some(go.action.clone());
        }
        GroupKey {
            property: violation.property.clone(),
            kind: violation.kind,
            state: violation.state.clone(),
            cause,
            stacks,
        }
    }
}

/// Orders `violations`, whose frames must have been named, by the bytes that their groups have lost, and then by the
/// groups' counts.
pub fn largest_groups_first(violations: Vec<Violation>) -> Vec<Violation> {
    let mut keys = Interner::default();
    let mut groups = Vec::<Vec<Violation>>::new();
    for violation in violations {
        let (group, _) = keys.insert_full(GroupKey::of(&violation));
        groups.resize_with(keys.len(), Vec::new);
        groups[group].push(violation);
    }
    groups.sort_by_cached_key(|group| {
        let bytes = group.iter().filter_map(|it| Some(it.lost?.bytes)).fold(0, u64::saturating_add);
        Reverse((bytes, group.iter().map(|it| it.count).sum::<u64>()))
    });
    groups.into_iter().flatten().collect()
}

impl Verdicts {
    /// Sets the `suppressions` of a live run. With `prints_lines`, each listed violation gets the line that would
    /// suppress it.
    pub fn suppress(&mut self, suppressions: Suppressions, prints_lines: bool) {
        self.suppressions = suppressions;
        self.prints_suppressions = prints_lines;
    }

    /// Counts a `violation` of a live run, whose frames must have been named, and returns its group. The first of a
    /// group is listed in the report, but it is left to the caller to show it.
    pub fn add_to_group(&mut self, automaton: usize, violation: &Violation) -> Group {
        let key = GroupKey::of(violation);
        let group = if self.suppressions.suppresses(violation) {
            Group::Suppressed
        } else if let Some(&index) = self.groups.get(&key) {
            self.report.violations[index].add_lost(violation.lost);
            Group::Listed(index)
        } else if self.room(automaton) == 0 {
            Group::Unlisted
        } else {
            let index = self.report.violations.len();
            self.groups.insert(key, index);
            let suppression = self.prints_suppressions.then(|| line_for(violation));
            self.list(automaton, Violation { suppression, ..violation.clone() });
            return Group::Listed(index);
        };
        self.add_copies(automaton, group, violation.count);
        group
    }

    /// Whether every violation that has the same backtrace and pinned moves as `violation` is suppressed if and only if
    /// that is, whatever its other moves are.
    pub fn is_decided_by_group(&mut self, violation: &Violation) -> bool {
        if self.suppressions.is_empty() {
            return true;
        }
        let mut reduced = violation.clone();
        reduced.history.retain(|step| step.is_pinned);
        self.suppressions.suppresses(&reduced)
    }

    /// Adds `count` violations of the property of `automaton` to a `group`.
    pub fn add_copies(&mut self, automaton: usize, group: Group, count: u64) {
        match group {
            Group::Suppressed => self.summary_mut(automaton).suppressed += count,
            Group::Unlisted => self.count_unlisted(automaton, count),
            Group::Listed(index) => {
                // The index may come from memory that the program has overwritten.
                if let Some(first) = self.report.violations.get_mut(index) {
                    first.count += count;
                }
                self.counters[self.rows[automaton]].in_groups += count;
                self.summary_mut(automaton).verdict = Verdict::Violated;
            }
        }
    }
}
