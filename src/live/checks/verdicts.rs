//! The verdicts of a live run, and the messages that explain them while it goes on.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anyhow::{Context, Result};

use crate::base::diagnostic::{Diagnostic, one_line_message};
use crate::base::report::{Summary, Verdict, Violation};
use crate::check::verdicts::Verdicts;
use crate::check::verdicts::rules::EXCUSED;
use crate::lang::stock::CHOREOGRAPHY;
use crate::live::instrument::CheckId;
use crate::output::report::{self, Terminal};

/// Collects the verdict of each check in a run, and remembers the messages that the user has been shown, so that none
/// is repeated.
pub struct Reporter {
    /// The table of the verdicts of all checks. `Reporter::number` gives a check's index in it.
    pub verdicts: Verdicts,
    /// The last violation of each thread for which a debugger was to be opened. It may be only a copy of a listed one.
    pub latest: BTreeMap<i32, Violation>,
    /// Whether the run has the built-in check of a Go program's goroutines. That takes index 0 among the verdicts, so
    /// that properties which are loaded later can be appended.
    has_choreography: bool,
    /// Every message that has been shown and must not be shown again.
    said: BTreeSet<String>,
}

impl Reporter {
    /// Starts a verdict for each check of a run. `automata` yields, for each automaton, the name of its property.
    pub fn new(has_choreography: bool, automata: impl Iterator<Item = String>) -> Reporter {
        let choreography = has_choreography.then(|| CHOREOGRAPHY.to_owned());
        Reporter {
            verdicts: Verdicts::new(choreography.into_iter().chain(automata), Rc::new(Terminal)),
            latest: BTreeMap::new(),
            has_choreography,
            said: BTreeSet::new(),
        }
    }

    /// The index of a check in the table of verdicts. The Go check, if the run has it, comes before the automata.
    pub fn number(&self, check: CheckId) -> usize {
        match check {
            CheckId::Choreography => 0,
            CheckId::Automaton(number) => number + usize::from(self.has_choreography),
        }
    }

    /// The check at this index in the table of verdicts. This is the inverse of `Reporter::number`.
    pub fn check(&self, number: usize) -> CheckId {
        number.checked_sub(self.has_choreography.into()).map_or(CheckId::Choreography, CheckId::Automaton)
    }

    pub fn all(&self) -> Vec<CheckId> {
        self.verdicts.automata().map(|number| self.check(number)).collect()
    }

    /// All the checks that share one verdict with `check`, itself included. A property can be made of several automata,
    /// each of which is a check of its own.
    pub fn parts(&self, check: CheckId) -> Vec<CheckId> {
        self.verdicts.parts(self.number(check)).map(|number| self.check(number)).collect()
    }

    /// The checks, one for each automaton, of the property that has this `name` in the report.
    pub fn find(&self, name: &str) -> Option<Vec<CheckId>> {
        self.all().into_iter().find(|&check| self.summary(check).name == name).map(|check| self.parts(check))
    }

    /// The checks, one for each automaton, of the property with this `name`. If the user has typed a wrong name, the
    /// error lists the properties that are loaded.
    pub fn require(&self, name: &str) -> Result<Vec<CheckId>> {
        self.find(name).with_context(|| {
            let names: Vec<_> = self.verdicts.report().properties.iter().map(|summary| summary.name.as_str()).collect();
            format!("there is no property `{name}`; these are loaded: {}", names.join(", "))
        })
    }

    pub fn summary(&self, check: CheckId) -> &Summary {
        self.verdicts.summary(self.number(check))
    }

    pub fn add_events(&mut self, check: CheckId, events: u64) {
        self.verdicts.add_events(self.number(check), events);
    }

    /// Lowers a check's verdict to `verdict` at best, such as inconclusive, and tells the user `why`, unless that
    /// reason has been given before.
    pub fn qualify(&mut self, check: CheckId, verdict: Verdict, why: String) {
        let message = format!("{}: {why}", self.summary(check).name);
        if self.verdicts.qualify(self.number(check), verdict, why.clone()) && !self.said.contains(&why) {
            self.say_once(message);
        }
    }

    /// Like [`Reporter::qualify`], but leaves the reason to the summary at the end of the run.
    pub fn qualify_quietly(&mut self, check: CheckId, verdict: Verdict, why: String) {
        self.verdicts.qualify(self.number(check), verdict, why);
    }

    /// Notes that an apparent violation of `check` may be explained by events from before the monitoring began, as
    /// after an attach. It is then inconclusive rather than a violation, and the user is told once.
    pub fn excuse(&mut self, check: CheckId) {
        if self.verdicts.excuse(self.number(check)) {
            self.say_once(format!("{}: {EXCUSED}", self.summary(check).name));
        }
    }

    /// Lowers the verdict of every check to `verdict` at best, such as inconclusive, and tells the user `why` once.
    pub fn qualify_all(&mut self, verdict: Verdict, why: String) {
        self.verdicts.qualify_all(verdict, &why);
        self.say_once(why);
    }

    pub fn say_once(&mut self, message: String) {
        if !self.said.contains(&message) {
            report::remark(&message);
            self.said.insert(message);
        }
    }

    pub fn show_error_once(&mut self, error: &anyhow::Error) {
        if self.said.insert(one_line_message(error)) {
            report::show_error(error);
        }
    }

    pub fn warn_once(&mut self, warning: &Diagnostic) {
        if self.said.insert(warning.message().to_owned()) {
            report::show_diagnostic(warning);
        }
    }
}
