//! Writes an automaton over letters as states with names, whose transitions have events and guards.

use std::collections::{HashMap, HashSet};

use super::alphabet::{Guarded, Letter};
use super::judge::{Row, Target};
use super::{Kind, Pattern};
use crate::lang::ir::{Branch, Expr, Name, State, Transition, Trigger};
use crate::lang::parse::Parsed;

/// Each is compiled into the program.
const MAX_TRANSITIONS: usize = 2000;

/// An outcome of an event's guards, and the state that it leads to.
type Case = (u64, Target);

/// The first rule whose guards all hold gives the next state.
struct Rule {
    guards: Vec<usize>,
    target: Target,
}

/// Adds the rules for `cases`, in all of which the guards `held` do. A guard that changes nothing is not asked.
fn decide(cases: &[Case], held: &[usize], rules: &mut Vec<Rule>) {
    let targets: HashMap<u64, Target> = cases.iter().copied().collect();
    let asked = cases.iter().fold(0, |bits, (passed, _)| bits | passed);
    let matters = |guard: &usize| {
        let differs =
            |(passed, target): &Case| targets.get(&(passed ^ 1 << guard)).is_some_and(|other| other != target);
        asked >> guard & 1 == 1 && cases.iter().any(differs)
    };
    let Some(guard) = (0..u64::BITS as usize).find(matters) else {
        return rules.extend(cases.first().map(|&(_, target)| Rule { guards: held.to_vec(), target }));
    };
    let (passing, failing): (Vec<Case>, Vec<Case>) = cases.iter().partition(|(passed, _)| passed >> guard & 1 == 1);
    decide(&passing, &[held, &[guard]].concat(), rules);
    // The rules so far have taken every case in which it holds, so these need not say that it fails.
    decide(&failing, held, rules);
}

/// `idle` is the state to which no branch need lead, since an instance that takes none stays there.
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
        // As a `failure` branch, the last rule has the report name the guard that was false.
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

/// One word, so that it can be typed in a filter.
fn word_for(trigger: &Trigger) -> String {
    match trigger {
        Trigger::Call(function) | Trigger::Return(function) => function.name.replace(' ', "_"),
        other => other.to_string().replace(' ', "_"),
    }
}

impl Pattern<'_> {
    pub(super) fn write_states(&self, judge: &[Row]) -> Parsed<Vec<State>> {
        let (mut states, mut count) = (Vec::new(), 0);
        for (state, name) in self.names(judge).into_iter().enumerate() {
            let (accepting, mut own) = (judge[state].accepting, Vec::new());
            let targets: HashMap<Letter, Target> = judge[state].moves.iter().copied().collect();
            // A loop is kept where it tells what an instance did while it owed something. Others only cost time.
            let idle = (accepting || is_trap(judge, state)).then_some(Target::plain(state));
            for letters in self.alphabet.letters().chunk_by(|one, next| one.event == next.event) {
                let case = |letter: &Letter| Some((letter.passed, *targets.get(letter)?));
                let cases: Vec<Case> = letters.iter().filter_map(case).collect();
                own.extend(transitions(&self.alphabet.events[letters[0].event], &cases, idle));
            }
            count += own.len();
            if count > MAX_TRANSITIONS {
                return Err(self.too_large(MAX_TRANSITIONS, "transitions"));
            }
            states.push(State { transitions: own, ..State::new(name, accepting) });
        }
        Ok(states)
    }

    /// A state is named after the last event of the shortest way to it. The states are numbered breadth first.
    fn names(&self, judge: &[Row]) -> Vec<Name> {
        let mut entered_by = vec![None; judge.len()];
        for (letter, target) in judge.iter().flat_map(|row| &row.moves) {
            for state in [target.state].into_iter().chain(target.resume) {
                entered_by[state].get_or_insert(letter);
            }
        }
        let mut taken = HashSet::new();
        let name = |(state, letter): (_, Option<&Letter>)| {
            let event = letter.filter(|_| state != 0).map(|letter| &self.alphabet.events[letter.event].event);
            let (stem, span) = match event {
                _ if is_trap(judge, state) && self.kind == Kind::Never => ("matched".into(), self.keyword),
                _ if is_trap(judge, state) => ("mismatched".into(), self.keyword),
                Some(event) => (format!("after_{}", word_for(&event.trigger)), event.span),
                None => ("start".into(), self.keyword),
            };
            let mut texts = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}_{number}")));
            Name { text: texts.find(|text| taken.insert(text.clone())).unwrap_or_default(), span }
        };
        entered_by.into_iter().enumerate().map(name).collect()
    }
}

/// A minimal automaton has at most one state from which all is lost.
fn is_trap(judge: &[Row], state: usize) -> bool {
    !judge[state].accepting && judge[state].moves.iter().all(|(_, target)| target.state == state)
}
