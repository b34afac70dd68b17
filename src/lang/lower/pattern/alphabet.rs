//! The alphabet of a pattern. One call can pass several guards, so a letter is an event together with an outcome for
//! each of its guards. Symbolic automata call such letters *minterms*. A *mention* is one occurrence of an event in the
//! text.

use std::collections::HashMap;

use crate::lang::ir::{BinaryOp, EventDeclaration, Expr, ExprKind, Name};
use crate::lang::lower::event::named;
use crate::lang::lower::event::overlap::{self, EventUse};
use crate::lang::lower::expression::Scope;
use crate::lang::parse::{Pair, Parsed, Rule, child, span};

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
    /// If each mention of the event is through a named event with a guard: for each of those, the bits of the guards
    /// that make a call that event. The pattern does not see any other call.
    seen_if: Option<Vec<u64>>,
}

impl Guarded {
    /// Whether the pattern sees a call for which the guards in the bit set `passed` are true.
    fn is_seen(&self, passed: u64) -> bool {
        self.seen_if.as_ref().is_none_or(|masks| masks.iter().any(|mask| passed & mask == *mask))
    }

    /// The condition on which the pattern sees a call, unless it sees all.
    pub fn condition(&self) -> Option<Expr> {
        let guards = self.seen_if.as_ref()?.iter().map(|mask| self.guards[mask.trailing_zeros() as usize].clone());
        guards.reduce(|left, right| Expr {
            span: right.span,
            kind: ExprKind::Binary(BinaryOp::Or, Box::new(left), Box::new(right)),
        })
    }
}

/// One alternative of an event in the text of a pattern.
#[derive(Clone)]
struct Mention {
    event: EventDeclaration,
    /// The guard in the definition of the named event, if this is an alternative of one.
    definition: Option<Expr>,
    /// The offset of the event in the text of the pattern.
    offset: usize,
}

impl EventUse for Mention {
    fn event(&self) -> &EventDeclaration {
        &self.event
    }

    fn event_mut(&mut self) -> &mut EventDeclaration {
        &mut self.event
    }

    fn guard(&self) -> Option<&Expr> {
        self.definition.as_ref()
    }
}

pub struct Alphabet {
    pub events: Vec<Guarded>,
    /// The letters that the pattern sees.
    letters: Vec<Letter>,
    /// The letters for calls that are none of the named events that the pattern has.
    pub unseen: Vec<Letter>,
    /// For each occurrence of an event in the regular expression, such as `f(n) [n > 0]`, keyed by its offset in the
    /// source: for each of its alternatives, the event's index and a mask with the bits for its guards.
    mentions: HashMap<usize, Vec<Letter>>,
}

/// Whether the guards `one` and `other` test the same expression for equality with different literals, so that they
/// cannot both hold. No other relation between guards is recognised.
fn exclude_each_other(one: &Expr, other: &Expr) -> bool {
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
    differ && left.is_same(right)
}

/// The distinct guards on one event, and the combinations of their outcomes that are possible.
struct TruthTable {
    guards: Vec<Expr>,
    outcomes: Vec<u64>,
    /// The most combinations that there may be.
    room: usize,
}

impl TruthTable {
    /// The bit that stands for `guard`, which is added if it is new. Zero if there is no guard.
    fn bit_of(&mut self, scope: Scope, guard: Option<&Expr>) -> Parsed<u64> {
        let Some(guard) = guard else { return Ok(0) };
        if let Some(known) = self.guards.iter().position(|known| known.is_same(guard)) {
            return Ok(1 << known);
        }
        let excluded = self.guards.iter().enumerate().filter(|(_, known)| exclude_each_other(known, guard));
        let excluded: u64 = excluded.map(|(bit, _)| 1 << bit).sum();
        let possible: Vec<u64> = self.outcomes.iter().copied().filter(|passed| passed & excluded == 0).collect();
        if self.guards.len() == MAX_GUARDS || self.outcomes.len() + possible.len() > self.room {
            return Err(scope.error(guard.span, "this pattern has too many guards").help(format!(
                "the limits are {MAX_GUARDS} on one event, and {MAX_LETTERS} combinations of outcomes in all"
            )));
        }
        let bit = 1 << self.guards.len();
        self.outcomes.extend(possible.iter().map(|passed| passed | bit));
        self.guards.push(guard.clone());
        Ok(bit)
    }
}

impl Alphabet {
    pub fn of(scope: Scope, pattern: &Pair, slice: &[Name]) -> Parsed<Alphabet> {
        let mut mentions = Vec::new();
        let mut conditions = HashMap::new();
        let written = pattern.clone().into_inner().flatten().filter(|pair| pair.as_rule() == Rule::mention);
        for (position, pair) in written.enumerate() {
            if position == MAX_MENTIONS {
                return Err(scope.error(span(&pair), format!("a pattern can be {MAX_MENTIONS} events long at most")));
            }
            for alternative in named::alternatives(scope, &pair)? {
                let offset = span(&pair).start;
                mentions.push(Mention { event: alternative.event, definition: alternative.guard, offset });
            }
            conditions.extend(child(&pair, Rule::condition).map(|condition| (span(&pair).start, condition)));
        }
        if mentions.is_empty() {
            return Err(scope.error(span(pattern), "this pattern names no event, and `.` is only one that it names"));
        }
        let triggers = overlap::triggers(scope, mentions.iter())?;
        let mut mentions = overlap::with_copies(&mentions, &triggers);
        let mut alphabet =
            Alphabet { events: Vec::new(), letters: Vec::new(), unseen: Vec::new(), mentions: HashMap::new() };
        while let Some(trigger) = mentions.first().map(|mention| mention.event.trigger.clone()) {
            let alike: Vec<_> = mentions.extract_if(.., |mention| mention.event.trigger == trigger).collect();
            alphabet.add_event(scope, &alike, &conditions, slice)?;
        }
        Ok(alphabet)
    }

    /// Adds an event to the alphabet of a regular expression over events. It gets one letter for each possible
    /// combination of truth values of its guards, so `f(n) [n > 0]` gives two. `mentions` are all the occurrences of
    /// that event in the expression, and `conditions` has the guard of each that has one, by its offset.
    fn add_event(
        &mut self,
        scope: Scope,
        mentions: &[Mention],
        conditions: &HashMap<usize, Pair>,
        slice: &[Name],
    ) -> Parsed<()> {
        let events = || mentions.iter().map(|mention| &mention.event);
        let Some(event) = events().rev().max_by_key(|event| event.parameters.len()) else { return Ok(()) };
        let binds = |event: &EventDeclaration| -> Vec<bool> {
            slice.iter().map(|key| event.parameters.iter().any(|parameter| parameter.name.text == key.text)).collect()
        };
        let number = self.events.len();
        let room = MAX_LETTERS.saturating_sub(self.letters.len() + self.unseen.len());
        let mut table = TruthTable { guards: Vec::new(), outcomes: vec![0], room };
        let mut seen_if = Vec::new();
        for Mention { event: own, definition, offset } in mentions {
            if !event.starts_with(own) || binds(own) != binds(event) {
                let other = scope.source.location(event.mention);
                return Err(scope
                    .error(own.mention, format!("`{}` has other parameters at {other}", own.trigger))
                    .help("write the same list each time; only its end can be left out, if that has no slice name"));
            }
            let guard = conditions.get(offset).map(|condition| scope.of_event(event).guard(condition)).transpose()?;
            let is_event = table.bit_of(scope, definition.as_ref())?;
            let passed = is_event | table.bit_of(scope, guard.as_ref())?;
            self.mentions.entry(*offset).or_default().push(Letter { event: number, passed });
            if !seen_if.contains(&is_event) {
                seen_if.push(is_event);
            }
        }
        let mut written = events().filter(|event| !event.is_copy).peekable();
        let optional = written.peek().is_none() || written.any(|event| event.optional);
        let guarded = Guarded {
            // The automaton's transitions come from the pattern as a whole.
            event: EventDeclaration { optional, rule: 0, ..event.clone() },
            guards: table.guards,
            binds: binds(event),
            seen_if: (!seen_if.contains(&0)).then_some(seen_if),
        };
        for passed in table.outcomes {
            let list = if guarded.is_seen(passed) { &mut self.letters } else { &mut self.unseen };
            list.push(Letter { event: number, passed });
        }
        self.events.push(guarded);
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
        let alternatives = &self.mentions[&span(mention).start];
        let is_matched = |letter: &Letter| {
            alternatives
                .iter()
                .any(|&Letter { event, passed }| letter.event == event && letter.passed & passed == passed)
        };
        self.letters.iter().map(is_matched).collect()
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
