//! Names with wildcards, and how the events that they stand for overlap.
//!
//! A call is the event of only one trigger, the narrowest that matches it. `lower::event::overlap` gives that trigger
//! the transitions of the wider ones, and makes sure that there is a narrowest.

use std::cmp::Reverse;

use indexmap::IndexMap;

use super::{Expr, Function, Property, Transition, Trigger};

/// What joins the patterns in the name of an intersection. An unquoted name cannot contain it.
const AND: &str = " & ";

/// The literal parts of `pattern`, between its wildcards. The `*` in Go's `.(*T)` is literal.
fn literal_parts(pattern: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    let mut start = 0;
    for (at, _) in pattern.match_indices('*').filter(|&(at, _)| !pattern[..at].ends_with(".(")) {
        parts.push(&pattern[start..at]);
        start = at + 1;
    }
    parts.push(&pattern[start..]);
    parts
}

/// Whether the unquoted name `text` has a wildcard.
pub fn has_wildcards(text: &str) -> bool {
    literal_parts(text).len() > 1
}

/// Whether `name` matches `pattern`, which may have wildcards.
pub fn is_match(pattern: &str, name: &str) -> bool {
    matches(&literal_parts(pattern), name.as_bytes())
}

/// A function's name with wildcards, prepared for matching many names.
pub struct Wildcard<'a> {
    /// The literal parts of each pattern that a name must match.
    patterns: Vec<Vec<&'a str>>,
}

impl<'a> Wildcard<'a> {
    pub fn new(pattern: &'a str) -> Self {
        Wildcard { patterns: vec![literal_parts(pattern)] }
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.patterns.iter().all(|parts| matches(parts, name))
    }

    /// The longest identifier, or part of one, that every matching name contains. It survives the mangling of a name.
    pub fn longest_word(&self) -> &str {
        let is_separator = |character: char| !character.is_ascii_alphanumeric() && character != '_';
        let words = self.patterns.iter().flatten().flat_map(|part| part.split(is_separator));
        words.max_by_key(|word| word.len()).unwrap_or_default()
    }
}

fn matches(parts: &[&str], name: &[u8]) -> bool {
    let [first, middle @ .., last] = parts else { return parts.iter().all(|only| only.as_bytes() == name) };
    let Some(inner) = name.strip_prefix(first.as_bytes()).and_then(|rest| rest.strip_suffix(last.as_bytes())) else {
        return false;
    };
    let mut middle = middle.iter().map(|part| part.as_bytes());
    middle.try_fold(inner, |rest, part| Some(&rest[memchr::memmem::find(rest, part)? + part.len()..])).is_some()
}

/// Whether some name matches both patterns. Each has a wildcard, which can stand for whatever the other needs in the
/// middle, so only their starts and ends can conflict.
fn are_compatible(one: &[&str], other: &[&str]) -> bool {
    let ([first, .., last], [other_first, .., other_last]) = (one, other) else { return false };
    (first.starts_with(other_first) || other_first.starts_with(first))
        && (last.ends_with(other_last) || other_last.ends_with(last))
}

impl Function {
    /// The name as a pattern, if it has wildcards.
    pub fn wildcard(&self) -> Option<Wildcard<'_>> {
        self.has_wildcards.then(|| Wildcard { patterns: self.patterns().map(literal_parts).collect() })
    }

    /// Whether this is a name that nobody wrote, for the functions that two names with wildcards have in common.
    pub fn is_intersection(&self) -> bool {
        self.patterns().count() > 1
    }

    fn patterns(&self) -> impl Iterator<Item = &str> {
        self.name.splitn(if self.has_wildcards { usize::MAX } else { 1 }, AND)
    }

    /// Whether this name has wildcards, and matches all the names that `other` does.
    fn name_covers(&self, other: &Function) -> bool {
        // A wildcard of `other` is matched as a plain character, which only a wildcard of `self` can match.
        let is_implied = |parts: &Vec<&str>| other.patterns().any(|pattern| matches(parts, pattern.as_bytes()));
        self.wildcard().is_some_and(|wildcard| wildcard.patterns.iter().all(is_implied))
    }

    /// The name for the functions that both names match, if wildcards make that possible.
    pub fn intersection(&self, other: &Function) -> Option<Function> {
        let library = match (&self.library, &other.library) {
            (Some(own), Some(theirs)) if own != theirs => return None,
            (own, theirs) => own.clone().or(theirs.clone()),
        };
        if self.name_covers(other) {
            return Some(Function { library, ..other.clone() });
        }
        if other.name_covers(self) {
            return Some(Function { library, ..self.clone() });
        }
        let (own, theirs) = (self.wildcard()?.patterns, other.wildcard()?.patterns);
        if !own.iter().all(|one| theirs.iter().all(|other| are_compatible(one, other))) {
            return None;
        }
        let mut patterns = Vec::from_iter(self.patterns().chain(other.patterns()));
        patterns.sort_unstable();
        patterns.dedup();
        Some(Function { library, name: patterns.join(AND), has_wildcards: true })
    }
}

impl Trigger {
    pub fn has_wildcards(&self) -> bool {
        self.function().is_some_and(|function| function.has_wildcards)
    }

    /// Whether this trigger has wildcards, and happens whenever `other` does.
    pub fn covers(&self, other: &Trigger) -> bool {
        match (self, other) {
            (Trigger::Call(own), Trigger::Call(theirs)) | (Trigger::Return(own), Trigger::Return(theirs)) => {
                own.name_covers(theirs) && (own.library.is_none() || own.library == theirs.library)
            }
            _ => false,
        }
    }

    /// The trigger that happens when both of these do, if wildcards make that possible.
    pub fn intersection(&self, other: &Trigger) -> Option<Trigger> {
        match (self, other) {
            (Trigger::Call(own), Trigger::Call(theirs)) => own.intersection(theirs).map(Trigger::Call),
            (Trigger::Return(own), Trigger::Return(theirs)) => own.intersection(theirs).map(Trigger::Return),
            _ => None,
        }
    }

    /// Whether a call of the function `name`, or its return, is this event or that of a narrower trigger.
    pub fn matches_function(&self, name: &str) -> bool {
        self.function().is_some_and(|function| match function.wildcard() {
            Some(wildcard) => wildcard.matches(name.as_bytes()),
            None => function.name == name,
        })
    }
}

/// Decides which of a property's triggers get a call that several of them lead to, through wildcards or through aliases
/// such as `fopen` and `fopen64`. They are offered the call in the order of [`Precedence::triggers`], and each takes it
/// unless one that has taken it [preempts](Precedence::preempts) it.
pub struct Precedence<'a> {
    /// The transitions on each trigger but the timeouts, each with the index of its state.
    uses: IndexMap<&'a Trigger, Vec<(usize, &'a Transition)>>,
}

impl<'a> Precedence<'a> {
    pub fn of(property: &'a Property) -> Self {
        let mut uses = IndexMap::<_, Vec<_>>::new();
        for (number, state) in property.states.iter().enumerate() {
            for transition in state.transitions.iter().filter(|it| !it.event.trigger.is_timeout()) {
                uses.entry(&transition.event.trigger).or_default().push((number, transition));
            }
        }
        let wildcards = Vec::from_iter(uses.keys().copied().filter(|trigger| trigger.has_wildcards()));
        uses.sort_by_cached_key(|&trigger, transitions| {
            let wider = wildcards.iter().filter(|&&other| other != trigger && other.covers(trigger)).count();
            // Under `use exports`, the order of the file decides between aliases.
            Reverse((wider, if property.linkage.uses_exports { 0 } else { transitions.len() }))
        });
        Precedence { uses }
    }

    pub fn triggers(&self) -> impl Iterator<Item = &'a Trigger> {
        self.uses.keys().copied()
    }

    /// Whether the event `first` does all that `second` would, so that a call which is the one must not be the other.
    pub fn preempts(&self, first: &Trigger, second: &Trigger) -> bool {
        if first == second || second.covers(first) {
            return true;
        }
        let (Some(own), Some(theirs)) = (self.uses.get(first), self.uses.get(second)) else { return false };
        first.is_return() == second.is_return()
            && theirs.iter().all(|(state, other)| own.iter().any(|(at, one)| at == state && one.is_twin_of(other)))
    }
}

impl Transition {
    /// Whether the two come from one rule, and differ only in their trigger.
    fn is_twin_of(&self, other: &Transition) -> bool {
        let targets = |it: &Transition| Vec::from_iter(it.branches().map(|(outcome, branch)| (outcome, branch.target)));
        self.event.is_twin_of(&other.event)
            && Expr::are_same(self.guard.as_ref(), other.guard.as_ref())
            && targets(self) == targets(other)
    }
}
