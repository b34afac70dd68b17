//! Finds the triggers that the name of an event in a trace stands for.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use crate::base::Interner;
use crate::lang::ir::wildcard::Precedence;
use crate::lang::ir::{Property, Trigger};

/// How many names are remembered with their numbers. A trace may have any number of them.
const MAX_REMEMBERED: usize = 1 << 16;

/// The name that a trace gives to the events of `trigger`. A call and its return share one.
pub fn name_in_trace(trigger: &Trigger) -> String {
    match trigger {
        Trigger::Call(function) | Trigger::Return(function) => function.name.clone(),
        Trigger::SystemCallReturn(name) => Trigger::SystemCall(name.clone()).to_string(),
        other => other.to_string(),
    }
}

/// Whether `trigger`, or one that is narrower, happens at the events that a trace calls `name`.
pub fn is_called(trigger: &Trigger, name: &str) -> bool {
    trigger.matches_function(name) || name_in_trace(trigger) == name
}

/// Triggers, each with the index of an automaton that reacts to it. For each automaton, calls come before returns.
pub(super) type Triggers = Vec<(usize, Trigger)>;

/// Numbers the names of events. Those that stand for the same triggers have the same number, and so share their code.
pub(super) struct EventNames {
    properties: Vec<Property>,
    /// The names that the properties use, with their numbers. They are few, and most events have one of them.
    written: Vec<(String, usize)>,
    wildcards: Vec<Trigger>,
    /// Other names that have been looked up, if there are `wildcards`.
    matched: RefCell<FxHashMap<String, Option<usize>>>,
    sets: RefCell<Interner<Triggers>>,
}

impl EventNames {
    pub fn new(properties: Vec<Property>) -> Self {
        let triggers = || properties.iter().flat_map(Property::transitions).map(|it| &it.event.trigger);
        let wildcards = Interner::from_iter(triggers().filter(|trigger| trigger.has_wildcards()).cloned());
        let wildcards = wildcards.into_iter().collect();
        let written = Interner::from_iter(triggers().map(name_in_trace));
        let mut names = EventNames {
            properties,
            written: Vec::new(),
            wildcards,
            matched: RefCell::default(),
            sets: RefCell::default(),
        };
        let precedences = names.precedences();
        let numbered = written.into_iter().filter_map(|name| Some((names.look_up(&precedences, &name)?, name)));
        names.written = numbered.map(|(number, name)| (name, number)).collect();
        names
    }

    /// The names that the properties use, in which `*` may be a wildcard.
    pub fn written(&self) -> impl Iterator<Item = &str> {
        self.written.iter().map(|(name, _)| name.as_str())
    }

    /// The number of `name`, or `None` if no property has such an event.
    #[inline]
    pub fn number(&self, name: &str) -> Option<usize> {
        match self.written.iter().find(|(known, _)| known == name) {
            Some(&(_, number)) => Some(number),
            None if self.wildcards.is_empty() => None,
            None => self.number_by_wildcards(name),
        }
    }

    /// How many numbers have been given out.
    pub fn count(&self) -> usize {
        self.sets.borrow().len()
    }

    pub fn triggers(&self, number: usize) -> Triggers {
        self.sets.borrow()[number].clone()
    }

    fn number_by_wildcards(&self, name: &str) -> Option<usize> {
        let mut matched = self.matched.borrow_mut();
        if let Some(&known) = matched.get(name) {
            return known;
        }
        if matched.len() == MAX_REMEMBERED {
            matched.clear();
        }
        let is_matched = self.wildcards.iter().any(|trigger| trigger.matches_function(name));
        let number = if is_matched { self.look_up(&self.precedences(), name) } else { None };
        matched.insert(name.to_owned(), number);
        number
    }

    fn precedences(&self) -> Vec<Precedence<'_>> {
        self.properties.iter().map(Precedence::of).collect()
    }

    fn look_up(&self, precedences: &[Precedence], name: &str) -> Option<usize> {
        let mut triggers = Triggers::new();
        for (automaton, precedence) in precedences.iter().enumerate() {
            let first = triggers.len();
            for trigger in precedence.triggers().filter(|trigger| is_called(trigger, name)) {
                if !triggers[first..].iter().any(|(_, taker)| precedence.preempts(taker, trigger)) {
                    triggers.push((automaton, trigger.clone()));
                }
            }
        }
        triggers.sort();
        (!triggers.is_empty()).then(|| self.sets.borrow_mut().insert_full(triggers).0)
    }
}
