//! Writes an automaton over letters as states with names, whose transitions have events and guards.

use std::collections::{HashMap, HashSet};

use super::alphabet::{Guarded, Letter};
use super::dfa::{Row, Target};
use super::{Kind, Pattern};
use crate::lang::ir::{Branch, Expr, Name, State, Transition, Trigger};
use crate::lang::lower::event::restrict;
use crate::lang::parse::Parsed;

/// The most transitions that one pattern may expand to. The limit is needed because each is compiled to code in the
/// monitored process.
const MAX_TRANSITIONS: usize = 2000;

/// One combination of outcomes of an event's guards, and the state that it leads to.
#[derive(Clone, Copy)]
struct Case {
    /// A bit set of the event's guards that are true in this case: bit `n` stands for guard number `n`.
    passed: u64,
    target: Target,
}

/// One arm of the if-else chain that picks an automaton's next state at an event. The first rule whose `guards` are all
/// true gives the state, `target`.
struct Rule {
    guards: Vec<usize>,
    target: Target,
}

/// Turns a truth table into an if-else chain, which it appends to `rules`. Each of `cases` gives the automaton's next
/// state for one combination of truth values of an event's guards. The guards in `held` are true in all the cases. A
/// guard that makes no difference to the next state is not tested.
fn decide(cases: &[Case], held: &[usize], rules: &mut Vec<Rule>) {
    let targets: HashMap<u64, Target> = cases.iter().map(|case| (case.passed, case.target)).collect();
    let asked = cases.iter().fold(0, |bits, case| bits | case.passed);
    let matters = |guard: &usize| {
        let differs = |case: &Case| targets.get(&(case.passed ^ 1 << guard)).is_some_and(|other| *other != case.target);
        asked >> guard & 1 == 1 && cases.iter().any(differs)
    };
    let Some(guard) = (0..u64::BITS as usize).find(matters) else {
        if let Some(case) = cases.first() {
            rules.push(Rule { guards: held.to_vec(), target: case.target });
        }
        return;
    };
    let (passing, failing): (Vec<Case>, Vec<Case>) = cases.iter().partition(|case| case.passed >> guard & 1 == 1);
    decide(&passing, &[held, &[guard]].concat(), rules);
    // The rules form an if-else chain, and those just added cover every case in which `guard` is true. So the rules for
    // the other cases need not test that it is false.
    decide(&failing, held, rules);
}

/// Builds one automaton state's transitions for the event `guarded`. `cases` give the next state for each combination
/// of truth values of the event's guards. `idle`, if given, is the current state: self-loops to it may be left out,
/// since an automaton with no applicable transition stays where it is.
fn transitions(guarded: &Guarded, cases: &[Case], idle: Option<Target>) -> Vec<Transition> {
    let mut rules = Vec::new();
    decide(cases, &[], &mut rules);
    let branch = |Target { state, resume }| Some(Branch { resume, ..Branch::to(state) });
    let transition = |rule: &Rule| Transition {
        event: guarded.event.clone(),
        guard: rule.guards.iter().map(|&guard| guarded.guards[guard].clone()).reduce(Expr::generated_and),
        success: branch(rule.target),
        failure: None,
    };
    let unless_idle = |rule: &Rule| branch(rule.target).filter(|_| Some(rule.target) != idle);
    match &rules[..] {
        // `rules` is an if-else chain. Its final `else` becomes the `failure` branch of the transition before it, which
        // is taken when that guard is false. A violation report can then name the guard.
        [earlier @ .., rule, otherwise] if rule.guards.len() == 1 => {
            let last = Transition { success: unless_idle(rule), failure: unless_idle(otherwise), ..transition(rule) };
            earlier.iter().map(transition).chain([last]).collect()
        }
        _ => {
            let needed = rules.iter().rposition(|rule| Some(rule.target) != idle).map_or(0, |last| last + 1);
            rules[..needed].iter().map(transition).collect()
        }
    }
}

/// The name of the event `trigger` with underscores for spaces. It goes into a generated state's name, such as
/// `after_fopen`, which the user must be able to type as one word in a filter.
fn word_for(trigger: &Trigger) -> String {
    match trigger {
        Trigger::Call(function) | Trigger::Return(function) => function.name.replace(' ', "_"),
        other => other.to_string().replace(' ', "_"),
    }
}

impl Pattern<'_> {
    pub(super) fn write_states(&self, dfa: &[Row]) -> Parsed<Vec<State>> {
        let mut states = Vec::new();
        let mut count = 0;
        for (state, name) in self.names(dfa).into_iter().enumerate() {
            let accepting = dfa[state].accepting;
            let mut own = Vec::new();
            let targets: HashMap<Letter, Target> = dfa[state].moves.iter().copied().collect();
            // Self-loops cost time at each event, so they are left out of the automaton. The exception is a
            // non-accepting state from which an accepting one can still be reached: there they let a violation report
            // list the events that happened while a match was incomplete.
            let idle = (accepting || is_trap(dfa, state)).then_some(Target::plain(state));
            for letters in self.alphabet.letters().chunk_by(|one, next| one.event == next.event) {
                let case = |letter: &Letter| Some(Case { passed: letter.passed, target: *targets.get(letter)? });
                let mut cases: Vec<Case> = letters.iter().filter_map(case).collect();
                let event = letters[0].event;
                let unseen = self.alphabet.unseen.iter().filter(|letter| letter.event == event);
                cases.extend(unseen.map(|letter| Case { passed: letter.passed, target: Target::plain(state) }));
                let guarded = &self.alphabet.events[event];
                let written = transitions(guarded, &cases, idle);
                match guarded.condition() {
                    // Even a self-loop is a move, which would make an instance pending.
                    Some(condition) if idle.is_none() => {
                        own.extend(written.into_iter().flat_map(|it| restrict::split(it, Some(&condition))).flatten());
                    }
                    _ => own.extend(written),
                }
            }
            count += own.len();
            if count > MAX_TRANSITIONS {
                return Err(self.too_large(MAX_TRANSITIONS, "transitions"));
            }
            states.push(State { transitions: own, ..State::new(name, accepting) });
        }
        self.keep_narrow_events(&mut states);
        Ok(states)
    }

    /// Gives a self-loop to each event that has no transition left, if a wildcard would otherwise take its calls.
    fn keep_narrow_events(&self, states: &mut [State]) {
        let events = || self.alphabet.events.iter().map(|guarded| &guarded.event);
        let used: HashSet<Trigger> =
            states.iter().flat_map(|state| &state.transitions).map(|it| it.event.trigger.clone()).collect();
        for event in events().filter(|event| !used.contains(&event.trigger)) {
            if used.iter().any(|wider| wider.covers(&event.trigger)) {
                let stay =
                    Transition { event: event.clone(), guard: None, success: Some(Branch::to(0)), failure: None };
                states[0].transitions.push(stay);
            }
        }
    }

    /// A name for each state, taken from the last event of the shortest path to it. The states are numbered breadth
    /// first, so the first move that enters a state ends that path.
    fn names(&self, dfa: &[Row]) -> Vec<Name> {
        let mut entered_by = vec![None; dfa.len()];
        for (letter, target) in dfa.iter().flat_map(|row| &row.moves) {
            for state in [target.state].into_iter().chain(target.resume) {
                entered_by[state].get_or_insert(letter);
            }
        }
        let mut taken = HashSet::new();
        let name = |(state, letter): (_, Option<&Letter>)| {
            let event = letter.filter(|_| state != 0).map(|letter| &self.alphabet.events[letter.event].event);
            let (stem, span) = match event {
                _ if is_trap(dfa, state) && self.kind == Kind::Never => ("matched".into(), self.keyword),
                _ if is_trap(dfa, state) => ("mismatched".into(), self.keyword),
                Some(event) => (format!("after_{}", word_for(&event.trigger)), event.span),
                None => ("start".into(), self.keyword),
            };
            let mut texts = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}_{number}")));
            Name { text: texts.find(|text| taken.insert(text.clone())).unwrap_or_default(), span }
        };
        entered_by.into_iter().enumerate().map(name).collect()
    }
}

/// Whether no accepting state can be reached from `state`. A minimal DFA has at most one such state, so all its moves
/// are self-loops.
fn is_trap(dfa: &[Row], state: usize) -> bool {
    !dfa[state].accepting && dfa[state].moves.iter().all(|(_, target)| target.state == state)
}
