//! The automaton: its states, transitions and variables.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Action, Acyclic, DebuggerAction, EventDeclaration, Expr, Message, Name, OrderVerb, Spec, Trigger};
use crate::base::report::ViolationKind;
use crate::base::source::Source;

/// A property in the form of one automaton. Once it is fully built it has at least one state, and the first is the
/// initial one.
#[derive(Clone, Debug)]
pub struct Property {
    pub name: String,
    /// The text that all spans in the automaton refer to.
    pub source: Arc<Source>,
    /// The names after `slice on`. Each combination of their values has its own instance of the automaton.
    pub slice: Vec<Name>,
    /// The number after `stacks`, which is how many frames to keep with each move in an instance's history.
    pub stack_depth: Option<u8>,
    pub variables: Vec<Variable>,
    pub states: Vec<State>,
    /// The named pure functions, declared with `spec`, that the automaton's expressions can call.
    pub specs: Vec<Arc<Spec>>,
    pub linkage: Linkage,
    pub acyclic: Option<Acyclic>,
    pub dispatch: Dispatch,
    /// Whether the states and transitions were generated from a pattern, an invariant or a contract, so that only the
    /// events and guards are the user's text. One guard may then have copies in several transitions.
    pub is_generated: bool,
    /// Whether a sequence of events that violates the property does so whatever came before it. If so, a violation is
    /// real even when earlier events were missed, as after an attach.
    pub is_independent_of_past: bool,
    pub part: Part,
}

/// Whether an automaton takes only the first transition that applies to an event, or evaluates the guards of all of
/// them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dispatch {
    /// The automaton tries its transitions in order, and takes the first that has a `success` branch and a true guard,
    /// or a `failure` branch and a false one.
    FirstMatch,
    /// For invariants and contracts: every guard is an assertion, and all are evaluated in order, so that a broken one
    /// does not hide the others.
    ///
    /// Each transition leaves the initial state and has no actions. A false guard takes its `failure` branch to a state
    /// that stands for the violation, where the automaton stays only while that is reported. Only an event's last
    /// transition has a `success` branch, so an analysis that assumes `FirstMatch` still finds the first broken
    /// assertion.
    CheckAll,
}

/// A `property` block can compile to two automata: one for its explicit states or its regular expression over events,
/// and one for its invariants and function contracts. This says which of the two an automaton is. They have the same
/// name, are adjacent in every list of properties, and share a verdict. The default is for a property with only one
/// automaton.
#[derive(Clone, Debug, Default)]
pub struct Part {
    /// For a property's second automaton, the word that is appended to its name in a recording, as in
    /// `queue.invariants`. `None` for the first.
    pub suffix: Option<&'static str>,
    /// If the property's invariants and contracts are checked by a separate automaton after this one, the words by
    /// which messages refer to them: "its invariants and contracts".
    pub remainder: Option<&'static str>,
    /// The events that the property's other automaton already counts. This one leaves them out of the reported total,
    /// so that none is counted twice.
    pub uncounted: Vec<Trigger>,
}

/// A property's `library` and `use exports` declarations, which say in which libraries its functions and variables are
/// looked up.
#[derive(Clone, Debug, Default)]
pub struct Linkage {
    /// Whether the property says `use exports`. Its functions are then those that modules export, and no library's
    /// debug information is read.
    pub uses_exports: bool,
    /// The libraries after `use exports of`. The property can be checked only in a process that has one of them.
    pub required: Vec<Name>,
    pub libraries: Vec<Library>,
    pub caveats: Vec<Caveat>,
}

/// `caveat "TEXT" if SYMBOLS`: what the property leaves unchecked in a process that has a module which passes the test.
#[derive(Clone, Debug)]
pub struct Caveat {
    pub text: String,
    pub test: ModuleTest,
}

/// `library NAME defines SYMBOLS`: a name for any module that defines certain symbols.
#[derive(Clone, Debug)]
pub struct Library {
    pub name: Name,
    pub test: ModuleTest,
}

/// What a module must have to be a declared library. The names may have wildcards.
#[derive(Clone, Debug)]
pub enum ModuleTest {
    Defines(String),
    /// It defines such a symbol, and not as a weak one.
    DefinesStrongly(String),
    /// It is a file of this name, or its symbol table says that it was linked from one.
    HasFile(String),
    /// Its read-only data contain this text, which has no wildcards. Stripping leaves those in place.
    HasText(String),
    /// It is the library with this index, which is declared earlier.
    IsLibrary(usize),
    Not(Box<ModuleTest>),
    All(Vec<ModuleTest>),
    Any(Vec<ModuleTest>),
}

/// A variable of a property, of which each instance of the automaton has its own copy. `initial` uses only literals and
/// earlier variables.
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
    /// For an accepting state, the object that the program must still be able to reach then.
    pub while_reachable: Option<WhileReachable>,
    /// Whether the state is marked `final`, so that an instance of the automaton is discarded when it enters the state.
    pub is_final: bool,
    /// Whether the state is marked `fresh`, so that an instance forgets its history when it comes from another state.
    pub is_fresh: bool,
    pub transitions: Vec<Transition>,
    /// The kind of violation to report if entering this state is one, because no accepting state can be reached from
    /// it. The kind chooses the wording of the report.
    pub violation_kind: ViolationKind,
    /// For a state that stands for a broken invariant or contract, whether repeats of the violation are suppressed
    /// until the condition has been true again.
    pub is_latched: bool,
    /// What the property says if entering this state is a violation, or if an instance is still in it at the exit.
    pub message: Option<Message>,
}

/// `while reachable(KEY, SIZE)`: an instance in the state is pending once nothing points into the object at its key.
#[derive(Clone, Copy, Debug)]
pub struct WhileReachable {
    /// An index into [`Property::slice`].
    pub key: usize,
    pub size: ObjectSize,
}

/// The number of bytes in an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectSize {
    Fixed(u64),
    /// An index into [`Property::variables`].
    Variable(usize),
}

/// What an automaton does at an event: it takes the `success` branch if the guard is true, and the `failure` branch if
/// it is false. A transition has at least one branch, and a missing guard counts as true.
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
    /// The actions to run when a transition's guard has this outcome. Those written in the transition come first, and
    /// then the entry actions (the hook) of the target state.
    pub actions: Vec<Action>,
    /// An index into [`Property::states`].
    pub target: usize,
    /// If entering `target` is a violation, the state in which the automaton goes on after the report. With `None`,
    /// this instance of the automaton reports nothing more.
    pub resume: Option<usize>,
}

impl Property {
    /// An automaton with no states yet. Its settings are those for a property whose states the user writes out, rather
    /// than a pattern or an invariant.
    pub fn empty(name: &str, source: &Arc<Source>) -> Property {
        Property {
            name: name.to_owned(),
            source: Arc::clone(source),
            slice: Vec::new(),
            stack_depth: None,
            variables: Vec::new(),
            states: Vec::new(),
            specs: Vec::new(),
            linkage: Linkage::default(),
            acyclic: None,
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

    /// The verb of each action that works on the order of an `acyclic` property.
    pub fn order_verbs(&self) -> Vec<OrderVerb> {
        let verb = |action: &Action| if let Action::Order { verb, .. } = action { Some(*verb) } else { None };
        self.actions().into_iter().filter_map(verb).collect()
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

    /// Whether some state has `while reachable`, so that only a search of the program's memory can judge it.
    pub fn asks_reachability(&self) -> bool {
        self.states.iter().any(|state| state.while_reachable.is_some())
    }

    /// Whether entering `state` is a violation: no accepting state can be reached from it.
    pub fn is_trap(&self, state: usize) -> bool {
        !self.states.iter().zip(self.reachable_from(state)).any(|(state, reached)| reached && state.accepting)
    }

    /// Whether this is the second automaton of a `property` block, the one for its invariants and contracts. It follows
    /// the first in every list of properties.
    pub fn is_second_part(&self) -> bool {
        self.part.suffix.is_some()
    }

    /// Whether occurrences of the event `trigger` in this automaton add to the property's reported number of events.
    /// They do not if the property has a second automaton that already counts them.
    pub fn counts_events_on(&self, trigger: &Trigger) -> bool {
        !self.part.uncounted.contains(trigger)
    }

    /// The name under which a recording stores this automaton's events. It is the property's name, with a suffix such
    /// as `.invariants` for the second automaton of one property.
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
            while_reachable: None,
            is_final: false,
            is_fresh: false,
            transitions: Vec::new(),
            violation_kind: ViolationKind::State,
            is_latched: false,
            message: None,
        }
    }
}

impl Transition {
    /// The transition's branches, each with the value of the guard that selects it: `true` for `success`, and `false`
    /// for `failure`. A branch that the transition lacks is left out.
    pub fn branches(&self) -> impl Iterator<Item = (bool, &Branch)> {
        let success = self.success.iter().map(|branch| (true, branch));
        success.chain(self.failure.iter().map(|branch| (false, branch)))
    }

    /// Every action that the transition can run, whether its guard is true or false, including those nested in an `if`.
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
    /// An outcome of a transition that moves the automaton to the state `target` and runs no actions.
    pub fn to(target: usize) -> Branch {
        Branch { actions: Vec::new(), target, resume: None }
    }
}
