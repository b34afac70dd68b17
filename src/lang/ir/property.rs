//! The automaton: its states, transitions and variables.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Action, DebuggerAction, EventDeclaration, Expr, Name, Spec, Trigger};
use crate::base::report::ViolationKind;
use crate::base::source::Source;

/// One automaton. A lowered property has at least one state, and the first is the initial one.
#[derive(Clone, Debug)]
pub struct Property {
    pub name: String,
    /// The text that all spans in the automaton refer to.
    pub source: Arc<Source>,
    /// The names after `slice on`. Each combination of their values has its own instance of the automaton.
    pub slice: Vec<Name>,
    pub variables: Vec<Variable>,
    pub states: Vec<State>,
    /// The specs that the automaton's expressions can call.
    pub specs: Vec<Arc<Spec>>,
    pub linkage: Linkage,
    pub dispatch: Dispatch,
    /// Whether lowering made up the states and transitions, so that only the events and guards are the user's text.
    /// One guard may then have copies in several transitions.
    pub is_generated: bool,
    /// Whether a sequence of events that violates the property does so whatever came before it. If so, a violation is
    /// real even when earlier events were missed, as after an attach.
    pub is_independent_of_past: bool,
    pub part: Part,
}

/// How an instance treats the transitions that its state has for an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dispatch {
    /// The instance takes the first transition that has a branch for its guard's outcome.
    FirstMatch,
    /// Every guard is an assertion, and all are evaluated in order, so that a broken one does not hide the others.
    ///
    /// Each transition leaves the initial state, and has a guard, no actions, and a `failure` branch to a trap. The
    /// instance is in that trap only while the violation is reported. Only the last transition for an event has a
    /// `success` branch, so an analysis that assumes `FirstMatch` still finds the first broken assertion.
    CheckAll,
}

/// An automaton's place among those that one `property` block was lowered to. The parts have one name, follow each
/// other in every list of properties, and share a verdict. The default describes a property's only automaton.
#[derive(Clone, Debug, Default)]
pub struct Part {
    /// For a part after the first, the word that is added to its name in a recording.
    pub suffix: Option<&'static str>,
    /// For a first part, what the later parts check, in words for a message.
    pub remainder: Option<&'static str>,
    /// The triggers whose events another part counts, and which this part leaves out of the property's total.
    pub uncounted: Vec<Trigger>,
}

/// Which modules a property's names belong to.
#[derive(Clone, Debug, Default)]
pub struct Linkage {
    /// Whether the property says `use exports`. Its functions are then those that modules export, and no library's
    /// debug information is read.
    pub uses_exports: bool,
    /// The libraries after `use exports of`. The property can be checked only in a process that has one of them.
    pub required: Vec<Name>,
    pub libraries: Vec<Library>,
}

/// `library NAME defines SYMBOLS`: a name for any module that defines certain symbols.
#[derive(Clone, Debug)]
pub struct Library {
    pub name: Name,
    /// Names of symbols, joined by `and`, `or` and `not`.
    pub symbols: Expr,
}

/// An instance's own variable. `initial` uses only literals and earlier variables.
#[derive(Clone, Debug)]
pub struct Variable {
    pub name: Name,
    pub initial: Expr,
}

#[derive(Clone, Debug)]
pub struct State {
    pub name: Name,
    /// Whether an instance may be in this state when the program ends.
    pub accepting: bool,
    /// Whether entering this state ends the instance.
    pub is_final: bool,
    pub transitions: Vec<Transition>,
    /// For a trap, the kind of violation that entering it is. The kind chooses the wording of the report.
    pub violation_kind: ViolationKind,
    /// For a trap under [`Dispatch::CheckAll`], whether it is reported only once until its assertion has held again.
    pub is_latched: bool,
}

/// What an instance does at an event. A transition has at least one branch, and a missing guard counts as true.
#[derive(Clone, Debug)]
pub struct Transition {
    pub event: EventDeclaration,
    pub guard: Option<Expr>,
    pub success: Option<Branch>,
    pub failure: Option<Branch>,
}

/// The actions and the next state for one outcome of a guard.
#[derive(Clone, Debug)]
pub struct Branch {
    /// The branch's own actions, and then those of the hook of the state that it enters.
    pub actions: Vec<Action>,
    /// An index into [`Property::states`].
    pub target: usize,
    /// If `target` is a trap, the state in which the instance goes on after the report. With `None`, it reports no
    /// more.
    pub resume: Option<usize>,
}

impl Property {
    /// An automaton with no states yet, which behaves as one with explicit states does.
    pub fn empty(name: &str, source: &Arc<Source>) -> Property {
        Property {
            name: name.to_owned(),
            source: Arc::clone(source),
            slice: Vec::new(),
            variables: Vec::new(),
            states: Vec::new(),
            specs: Vec::new(),
            linkage: Linkage::default(),
            dispatch: Dispatch::FirstMatch,
            is_generated: false,
            is_independent_of_past: false,
            part: Part::default(),
        }
    }

    pub fn transitions(&self) -> impl Iterator<Item = &Transition> {
        self.states.iter().flat_map(|state| &state.transitions)
    }

    /// Every action of the automaton, including those nested in an `if`.
    pub fn actions(&self) -> Vec<&Action> {
        self.transitions().flat_map(Transition::actions).collect()
    }

    /// The initial values, the guards, and the expressions of the actions.
    pub fn expressions(&self) -> Vec<&Expr> {
        let initial = self.variables.iter().map(|variable| &variable.initial);
        let guards = self.transitions().flat_map(|transition| &transition.guard);
        initial.chain(guards).chain(self.actions().into_iter().flat_map(Action::expressions)).collect()
    }

    /// For each state, whether some path leads there from `state`. The empty path counts.
    pub fn reachable_from(&self, state: usize) -> Vec<bool> {
        let mut reached = vec![false; self.states.len()];
        let mut pending = vec![state];
        while let Some(next) = pending.pop() {
            if !std::mem::replace(&mut reached[next], true) {
                let transitions = self.states[next].transitions.iter();
                let branches = transitions.flat_map(|transition| transition.success.iter().chain(&transition.failure));
                pending.extend(branches.flat_map(|branch| [branch.target].into_iter().chain(branch.resume)));
            }
        }
        reached
    }

    /// A line for each action that writes to the program or runs a GDB command, which the user must be told about.
    pub fn disclosures(&self) -> Vec<String> {
        let spans = self.actions().into_iter().filter_map(|action| match action {
            Action::Store { place, .. } => Some((place.span.start, (place.span, "writes to the program"))),
            Action::Debugger(DebuggerAction::Gdb(_), span) => Some((span.start, (*span, "runs a GDB command"))),
            _ => None,
        });
        let line = |(span, effect)| {
            format!("{} {effect}: {} ({})", self.name, self.source.excerpt(span), self.source.location(span))
        };
        BTreeMap::from_iter(spans).into_values().map(line).collect()
    }

    /// Whether entering `state` is a violation: no accepting state can be reached from it.
    pub fn is_trap(&self, state: usize) -> bool {
        !self.states.iter().zip(self.reachable_from(state)).any(|(state, reached)| reached && state.accepting)
    }

    /// Whether this automaton belongs to the same `property` block as the one before it.
    pub fn is_second_part(&self) -> bool {
        self.part.suffix.is_some()
    }

    /// Whether this automaton's events on `trigger` add to the number of events that is reported for the property.
    pub fn counts_events_on(&self, trigger: &Trigger) -> bool {
        !self.part.uncounted.contains(trigger)
    }

    /// The name that tells this automaton from the other parts of its property.
    pub fn name_in_recording(&self) -> String {
        match self.part.suffix {
            Some(suffix) => format!("{}.{suffix}", self.name),
            None => self.name.clone(),
        }
    }
}

impl State {
    /// A state that is not final, and has no transitions yet.
    pub fn new(name: Name, accepting: bool) -> State {
        State {
            name,
            accepting,
            is_final: false,
            transitions: Vec::new(),
            violation_kind: ViolationKind::State,
            is_latched: false,
        }
    }
}

impl Transition {
    /// The branches, each with the guard's outcome that it is for.
    pub fn branches(&self) -> impl Iterator<Item = (bool, &Branch)> {
        let success = self.success.iter().map(|branch| (true, branch));
        success.chain(self.failure.iter().map(|branch| (false, branch)))
    }

    /// Every action of both branches, including those nested in an `if`.
    pub fn actions(&self) -> Vec<&Action> {
        let mut actions: Vec<_> = self.branches().flat_map(|(_, branch)| &branch.actions).collect();
        let mut next = 0;
        while let Some(&action) = actions.get(next) {
            if let Action::If { then, otherwise, .. } = action {
                actions.extend(then.iter().chain(otherwise));
            }
            next += 1;
        }
        actions
    }
}

impl Branch {
    /// A branch that only changes the state.
    pub fn to(target: usize) -> Branch {
        Branch { actions: Vec::new(), target, resume: None }
    }
}
