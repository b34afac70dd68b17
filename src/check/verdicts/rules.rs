//! The verdict rules, as pure functions. Live runs, replays and models all decide by these.

use serde::{Deserialize, Serialize};

use crate::base::report::Verdict;
use crate::lang::ir::{Property, Trigger};

/// The reason that a report gives for the verdict `inconclusive` when an apparent violation could be explained by
/// events from before the monitor attached.
pub const EXCUSED: &str =
    "an object that was in use before the checks began broke the rule, but its unseen past may excuse that";

/// The reason for the verdict `unchecked` after `monitor` itself has failed in the middle of a run.
pub const ENDED_EARLY: &str = "the checks ended early";

/// The facts that decide what to do with a finding. A finding is a report from generated code that an automaton can no
/// longer reach an accepting state, or that an expression could not be evaluated.
#[derive(Clone, Copy, Debug, Default)]
pub struct FindingFacts {
    /// Whether the failure was harmless: the event's key, such as the queue pointer that selects an instance of the
    /// automaton, could not be read, but no instance was in a state with a transition on this event anyway.
    pub is_unawaited: bool,
    /// The generated code could not tell whether the property holds: a value was not available, or a quantifier's range
    /// was too large.
    pub has_obstacle: bool,
    /// The checks began while the program was already running, so they have missed events.
    pub has_unseen_past: bool,
    /// Events that were missed before monitoring began could have put the automaton's instance in another state, or
    /// given its variables other values.
    pub depends_on_past: bool,
}

/// What to do when generated code reports a possible violation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FindingRule {
    /// Ignore the failure, since no instance of the automaton was waiting for the event at which it happened. A live
    /// run removes the probes for such events, but a little late, and the verdict must not depend on that timing.
    Ignore,
    /// Make the verdict `unchecked`, and stop checking the property: its instances may now be in wrong states.
    GiveUp,
    /// Make the verdict `inconclusive`, since events from before monitoring began could explain the violation, and have
    /// the automaton's instance start afresh.
    Excuse,
    /// Report a violation.
    Report,
}

pub fn finding_rule(facts: FindingFacts) -> FindingRule {
    if facts.is_unawaited {
        FindingRule::Ignore
    } else if facts.has_obstacle {
        FindingRule::GiveUp
    } else if facts.has_unseen_past && facts.depends_on_past {
        FindingRule::Excuse
    } else {
        FindingRule::Report
    }
}

/// How the checks of a process ended. Recordings store these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessEnd {
    Exit,
    Signal,
    Exec,
    Detach,
    /// `monitor` killed the process.
    Stop,
}

impl ProcessEnd {
    /// A phrase such as "when the program exited", which ends the message "1 instance was not in an accepting state
    /// ...".
    pub const fn when(self) -> &'static str {
        match self {
            ProcessEnd::Exit => "when the program exited",
            ProcessEnd::Signal => "when a signal ended the program",
            ProcessEnd::Stop => "when the program was killed",
            ProcessEnd::Exec => "when the program called exec",
            ProcessEnd::Detach => "at the detach",
        }
    }
}

/// Why the checking of a property has ended: the process ended, the trace file ran out, or the user disabled the
/// property.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Process(ProcessEnd),
    /// A trace ended without recording an exit.
    Trace,
    /// The user disabled the property.
    Disabled,
}

impl End {
    /// A phrase that says how the checks ended, such as "when the program exited". It ends the message "1 instance was
    /// not in an accepting state ...".
    pub const fn when(self) -> &'static str {
        match self {
            End::Process(fate) => fate.when(),
            End::Trace => "when the trace ended, and it records no exit",
            End::Disabled => "when it was disabled",
        }
    }
}

/// How it affects the verdict that an automaton's instance is still pending, that is, in a non-accepting state, when
/// its events end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PendingRule {
    /// It is a violation: the program exited by itself, so it had its chance to bring the automaton to an accepting
    /// state.
    Violation,
    /// The verdict is inconclusive: observation was cut short, as by a signal or a detach, and the automaton might
    /// still have reached an accepting state.
    Inconclusive,
    /// The monitor killed the program, which it mostly does after a violation. The verdict is inconclusive only if the
    /// property has no violation, from which the unfinished instances would only distract.
    InconclusiveUnlessViolated,
    /// The user disabled the property in the debugger. The verdict is inconclusive, unless an earlier checkpoint is
    /// restored, which undoes that.
    InconclusiveUntilRestore,
}

pub fn pending_rule(end: End) -> PendingRule {
    match end {
        End::Process(ProcessEnd::Exit) => PendingRule::Violation,
        End::Process(ProcessEnd::Stop) => PendingRule::InconclusiveUnlessViolated,
        End::Process(ProcessEnd::Signal | ProcessEnd::Exec | ProcessEnd::Detach) | End::Trace => {
            PendingRule::Inconclusive
        }
        End::Disabled => PendingRule::InconclusiveUntilRestore,
    }
}

/// Whether an automaton's instance that is in a non-accepting state at the exit is not counted as a violation. That is
/// so if monitoring began late and the instance was never seen to leave its initial state, which it may have left
/// earlier.
pub fn is_pending_excused(has_unseen_past: bool, left_initial: bool) -> bool {
    has_unseen_past && !left_initial
}

/// The sentence that tells the user that `pending` instances were not in an accepting state, or `None` if there are
/// none. `when` ends the sentence, as in "when the program exited".
pub fn describe_pending(pending: u64, when: &str) -> Option<String> {
    match pending {
        0 => None,
        1 => Some(format!("1 instance was not in an accepting state {when}")),
        _ => Some(format!("{pending} instances were not in an accepting state {when}")),
    }
}

/// The sentence that tells the user that it is not known whether objects were still reachable at the `end`.
pub fn describe_unsearched(end: End) -> String {
    format!("the program's memory was not searched for unreachable objects {}", end.when())
}

/// How many automaton instances were left in non-accepting states beyond those that a report lists. A scan for at most
/// `limit` of them found `found`, and a running counter says that there are `counted`.
///
/// If the scan ended below its limit it has seen them all, and the result is 0 whatever the counter says: a thread that
/// was stopped inside generated code may not have updated the counter.
pub fn unlisted_pending(counted: u64, found: u64, limit: u64) -> u64 {
    if found < limit { 0 } else { counted.saturating_sub(found) }
}

/// The functions, variables and lines that a program or a model must have for `property` to be checked: those of all
/// its events that are not marked `optional`.
pub fn required_triggers(property: &Property) -> impl Iterator<Item = &Trigger> {
    let transitions = property.states.iter().flat_map(|state| &state.transitions);
    let events = transitions.map(|transition| &transition.event);
    events.filter(|event| !event.optional && !event.trigger.is_timeout()).map(|event| &event.trigger)
}

/// Why an event that a property needs was never found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotFound {
    /// Neither the executable nor any library that was loaded up to the end of the run has the event's function,
    /// variable or line.
    InProgram,
    /// A recording is being replayed, and the run that made it did not monitor this event.
    InRecording,
    /// The user ended the checks from the debugger, before the monitor had first looked for the event in the program.
    BeforeStart,
    /// The user disabled the property, and a library that was loaded later was not searched.
    BeforeDisabling,
}

/// The verdict and the reason for an event that was never found. Where the user cut the search short, the program may
/// well have the event, so the verdict is only `inconclusive`.
pub fn not_found_rule(trigger: &Trigger, why: NotFound) -> (Verdict, String) {
    match why {
        NotFound::InProgram => (Verdict::Unchecked, format!("the event `{trigger}` was not found in the program")),
        NotFound::InRecording => (Verdict::Unchecked, format!("the event `{trigger}` was not recorded")),
        NotFound::BeforeStart => (Verdict::Inconclusive, "its checks ended before the program had started".into()),
        NotFound::BeforeDisabling => {
            (Verdict::Inconclusive, format!("the event `{trigger}` had not been found when the property was disabled"))
        }
    }
}

/// How much of a program's life a property was checked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage<'a> {
    /// The property was checked from the program's start to its end, with probes that are known to be in the right
    /// places.
    WholeRun,
    /// The property was checked only while the monitor was attached to a process that was already running.
    Attach,
    /// The part of a run for which the user had the property loaded and enabled.
    PartOfRun,
    /// The property was checked against a trace file, which may spell the events' names differently. `hint` suggests
    /// such a spelling, and is appended to the message that no event matched.
    Trace { hint: &'a str },
}

/// If a property has seen none of its events, returns the reason to call it `inconclusive` rather than satisfied. After an attach
/// or with a trace file, its events may just have been missed.
///
/// Returns `None` if `coverage` is a whole run, which shows that they really do not happen, or if `verdict` is already
/// `unchecked` for a better reason.
pub fn no_event_rule(coverage: Coverage, has_seen_events: bool, verdict: Verdict) -> Option<String> {
    if has_seen_events || verdict == Verdict::Unchecked {
        return None;
    }
    match coverage {
        Coverage::WholeRun => None,
        Coverage::Attach => Some("no event happened during the attach".into()),
        Coverage::PartOfRun => Some("no event happened while it was checked".into()),
        Coverage::Trace { hint } => Some(format!("none of its events happened{hint}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_is_ignored_before_it_is_an_obstacle_and_an_obstacle_before_it_is_excused() {
        for (is_unawaited, has_obstacle, has_unseen_past, depends_on_past, expected) in [
            (false, false, false, false, FindingRule::Report),
            (false, false, false, true, FindingRule::Report),
            (false, false, true, false, FindingRule::Report),
            (false, false, true, true, FindingRule::Excuse),
            (false, true, false, false, FindingRule::GiveUp),
            (false, true, true, true, FindingRule::GiveUp),
            (true, false, false, false, FindingRule::Ignore),
            (true, true, true, true, FindingRule::Ignore),
        ] {
            let facts = FindingFacts { is_unawaited, has_obstacle, has_unseen_past, depends_on_past };
            assert_eq!(finding_rule(facts), expected, "{facts:?}");
        }
    }

    #[test]
    fn only_an_exit_makes_a_pending_instance_a_violation() {
        for (end, expected) in [
            (End::Process(ProcessEnd::Exit), PendingRule::Violation),
            (End::Process(ProcessEnd::Signal), PendingRule::Inconclusive),
            (End::Process(ProcessEnd::Exec), PendingRule::Inconclusive),
            (End::Process(ProcessEnd::Detach), PendingRule::Inconclusive),
            (End::Process(ProcessEnd::Stop), PendingRule::InconclusiveUnlessViolated),
            (End::Trace, PendingRule::Inconclusive),
            (End::Disabled, PendingRule::InconclusiveUntilRestore),
        ] {
            assert_eq!(pending_rule(end), expected, "{end:?}");
        }
    }

    #[test]
    fn an_unseen_past_excuses_only_an_instance_that_never_left_the_initial_state() {
        for (has_unseen_past, left_initial, expected) in
            [(false, false, false), (false, true, false), (true, true, false), (true, false, true)]
        {
            assert_eq!(is_pending_excused(has_unseen_past, left_initial), expected);
        }
    }

    #[test]
    fn the_counters_are_believed_only_where_the_search_stopped_at_its_limit() {
        for (counted, found, limit, expected) in
            [(3, 3, 100, 0), (4, 3, 100, 0), (150, 100, 100, 50), (99, 100, 100, 0), (7, 0, 0, 7), (1, 1, 0, 0)]
        {
            assert_eq!(unlisted_pending(counted, found, limit), expected, "{counted} {found} {limit}");
        }
    }

    #[test]
    fn an_event_that_is_never_found_is_unchecked_unless_the_user_ended_the_search() {
        let properties = crate::lang::parse(
            "p.prop",
            "p",
            "state s { transition { event f() success s } transition { optional event g() success s } }",
        )
        .unwrap();
        let required = Vec::from_iter(required_triggers(&properties[0]));
        assert_eq!(Vec::from_iter(required.iter().map(ToString::to_string)), ["f"]);
        for (why, expected) in [
            (NotFound::InProgram, Verdict::Unchecked),
            (NotFound::InRecording, Verdict::Unchecked),
            (NotFound::BeforeStart, Verdict::Inconclusive),
            (NotFound::BeforeDisabling, Verdict::Inconclusive),
        ] {
            assert_eq!(not_found_rule(required[0], why).0, expected, "{why:?}");
        }
    }

    #[test]
    fn no_event_proves_nothing_except_in_a_whole_run() {
        let trace = Coverage::Trace { hint: "" };
        for (coverage, events, verdict, is_inconclusive) in [
            (Coverage::WholeRun, 0, Verdict::Satisfied, false),
            (Coverage::Attach, 0, Verdict::Satisfied, true),
            (Coverage::PartOfRun, 0, Verdict::Satisfied, true),
            (trace, 0, Verdict::Satisfied, true),
            (trace, 0, Verdict::Inconclusive, true),
            (trace, 0, Verdict::Violated, true),
            (trace, 0, Verdict::Unchecked, false),
            (Coverage::Attach, 0, Verdict::Unchecked, false),
            (Coverage::Attach, 1, Verdict::Satisfied, false),
        ] {
            assert_eq!(
                no_event_rule(coverage, events > 0, verdict).is_some(),
                is_inconclusive,
                "{coverage:?} {verdict}"
            );
        }
    }
}
