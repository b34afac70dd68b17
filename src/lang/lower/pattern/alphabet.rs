//! The alphabet of a pattern. One call can pass several guards, so a letter is an event together with an outcome for
//! each of its guards. Symbolic automata call such letters *minterms*. A *mention* is one occurrence of an event in the
//! text.

use std::collections::HashMap;

use crate::base::source::Source;
use crate::lang::ir::{BinaryOp, EventDeclaration, Expr, ExprKind, Name};
use crate::lang::lower::expression::Scope;
use crate::lang::parse::{Pair, Parsed, Rule, child, children, part, span};

const MAX_MENTIONS: usize = 500;
const MAX_LETTERS: usize = 1024;
const MAX_GUARDS: usize = u64::BITS as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Letter {
    /// Which event this letter of the automaton's alphabet stands for, as an index into `Alphabet::events`.
    pub event: usize,
    /// A bit set of the guards that are true at this occurrence of the event. If a pattern has both `f(n) [n > 0]` and
    /// `f(n) [n > 9]`, bit 0 stands for the first guard and bit 1 for the second.
    pub passed: u64,
}

/// One event of a pattern, with the distinct guards that the pattern puts on it, in source order. If the pattern names
/// the event several times, the longest of the parameter lists is kept.
pub struct Guarded {
    pub event: EventDeclaration,
    pub guards: Vec<Expr>,
    /// For each key of the property, whether this event has a parameter of that name. The keys are the names after
    /// `slice on`, such as `queue`, whose values select an instance of the automaton.
    binds: Vec<bool>,
}

pub struct Alphabet {
    pub events: Vec<Guarded>,
    letters: Vec<Letter>,
    /// For each occurrence of an event in the regular expression, such as `f(n) [n > 0]`, keyed by its offset in the
    /// source: the event's index, and a mask with the bit for that occurrence's guard, if it has one.
    mentions: HashMap<usize, Letter>,
}

/// The tokens of `pair`, by which two pieces of text are compared regardless of blanks and comments.
fn tokens<'a>(pair: &Pair<'a>) -> Vec<&'a str> {
    let leaves = pair.clone().into_inner().flatten().filter(|leaf| leaf.clone().into_inner().next().is_none());
    leaves.map(|leaf| leaf.as_str()).collect()
}

fn parameter_texts<'a>(mention: &Pair<'a>) -> Vec<Vec<&'a str>> {
    children(&part(mention, Rule::parameters), Rule::parameter).map(|parameter| tokens(&parameter)).collect()
}

/// Whether the guards `one` and `other` test the same expression for equality with different literals, so that they
/// cannot both hold. No other relation between guards is recognised.
fn exclude_each_other(source: &Source, one: &Expr, other: &Expr) -> bool {
    let (ExprKind::Binary(BinaryOp::Equal, left, first), ExprKind::Binary(BinaryOp::Equal, right, second)) =
        (&one.kind, &other.kind)
    else {
        return false;
    };
    let differ = match (&first.kind, &second.kind) {
        (ExprKind::Integer(first), ExprKind::Integer(second)) => *first as f64 != *second as f64,
        (ExprKind::Text(first), ExprKind::Text(second)) => first != second,
        _ => false,
    };
    differ && source.excerpt(left.span) == source.excerpt(right.span)
}

impl Alphabet {
    pub fn of(scope: Scope, pattern: &Pair, slice: &[Name]) -> Parsed<Alphabet> {
        let mut mentions: Vec<(Pair, EventDeclaration)> = Vec::new();
        for mention in pattern.clone().into_inner().flatten().filter(|pair| pair.as_rule() == Rule::mention) {
            if mentions.len() == MAX_MENTIONS {
                return Err(scope.error(span(&mention), format!("a pattern can be {MAX_MENTIONS} events long at most")));
            }
            mentions.push((mention.clone(), scope.event(&mention)?));
        }
        if mentions.is_empty() {
            return Err(scope.error(span(pattern), "this pattern names no event, and `.` is only one that it names"));
        }
        let mut alphabet = Alphabet { events: Vec::new(), letters: Vec::new(), mentions: HashMap::new() };
        while let Some(trigger) = mentions.first().map(|(_, event)| event.trigger.clone()) {
            let alike: Vec<_> = mentions.extract_if(.., |(_, event)| event.trigger == trigger).collect();
            alphabet.add_event(scope, &alike, slice)?;
        }
        Ok(alphabet)
    }

    /// Adds an event to the alphabet of a regular expression over events. It gets one letter for each possible
    /// combination of truth values of its guards, so `f(n) [n > 0]` gives two. `mentions` are all the occurrences of
    /// that event in the expression.
    fn add_event(&mut self, scope: Scope, mentions: &[(Pair, EventDeclaration)], slice: &[Name]) -> Parsed<()> {
        let Some((longest, event)) = mentions.iter().rev().max_by_key(|(_, event)| event.parameters.len()) else {
            return Ok(());
        };
        let binds = |event: &EventDeclaration| -> Vec<bool> {
            slice.iter().map(|key| event.parameters.iter().any(|parameter| parameter.name.text == key.text)).collect()
        };
        let number = self.events.len();
        let parameters = parameter_texts(longest);
        let scope = scope.of_event(event);
        let mut guards = Vec::new();
        let mut texts = Vec::new();
        let mut outcomes = vec![0];
        for (mention, own) in mentions {
            if !parameters.starts_with(&parameter_texts(mention)) || binds(own) != binds(event) {
                let other = scope.source.location(event.span);
                return Err(scope
                    .error(own.span, format!("`{}` has other parameters at {other}", own.trigger))
                    .help("write the same list each time; only its end can be left out, if that has no slice name"));
            }
            let condition = child(mention, Rule::condition);
            let text = condition.as_ref().map(tokens);
            if let Some(condition) = condition.filter(|_| !texts.contains(&text)) {
                let guard = scope.guard(&condition)?;
                let excluded = guards.iter().enumerate().filter(|(_, it)| exclude_each_other(scope.source, it, &guard));
                let excluded: u64 = excluded.map(|(bit, _)| 1 << bit).sum();
                let possible: Vec<u64> = outcomes.iter().copied().filter(|passed| passed & excluded == 0).collect();
                if guards.len() == MAX_GUARDS || self.letters.len() + outcomes.len() + possible.len() > MAX_LETTERS {
                    return Err(scope.error(guard.span, "this pattern has too many guards").help(format!(
                        "the limits are {MAX_GUARDS} on one event, and {MAX_LETTERS} combinations of outcomes in all"
                    )));
                }
                outcomes.extend(possible.iter().map(|passed| passed | 1 << guards.len()));
                guards.push(guard);
                texts.push(text.clone());
            }
            let passed = texts.iter().position(|known| *known == text).map_or(0, |bit| 1 << bit);
            self.mentions.insert(span(mention).start, Letter { event: number, passed });
        }
        self.letters.extend(outcomes.into_iter().map(|passed| Letter { event: number, passed }));
        let optional = mentions.iter().any(|(_, event)| event.optional);
        self.events.push(Guarded {
            event: EventDeclaration { optional, ..event.clone() },
            guards,
            binds: binds(event),
        });
        Ok(())
    }

    /// All letters of the pattern's alphabet, each an event with one combination of outcomes of its guards. The letters
    /// of one event are adjacent.
    pub fn letters(&self) -> &[Letter] {
        &self.letters
    }

    /// For each letter of the alphabet, whether it matches `mention`, an event in the pattern such as `f(n) [n > 0]`.
    /// It does if it is the same event and the guard is true in it.
    pub fn matched_by(&self, mention: &Pair) -> Vec<bool> {
        let Letter { event, passed } = self.mentions[&span(mention).start];
        self.letters.iter().map(|letter| letter.event == event && letter.passed & passed == passed).collect()
    }

    pub fn binds_names(&self) -> bool {
        self.events.iter().any(|event| event.binds.contains(&true))
    }

    /// Whether the parameters of `event` identify an instance of the automaton completely. With `slice on list,
    /// iterator`, they must include both names, except one that no event of the pattern has as a parameter.
    pub fn binds_all_names(&self, event: usize) -> bool {
        let own = &self.events[event].binds;
        self.events.iter().all(|other| other.binds.iter().zip(own).all(|(theirs, ours)| theirs <= ours))
    }
}
