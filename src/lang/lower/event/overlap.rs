//! Makes one call one event, however many names with wildcards match it.
//!
//! A call is given to the narrowest trigger that matches it. So that trigger gets a copy of each use of a wider one:
//! with `close(f)` and `*(f)`, a call of `close` tries the transitions of both, in their order. Where two names only
//! overlap, as `db_*` and `*_close` do, a trigger is added for what they have in common.

use indexmap::IndexMap;

use crate::lang::ir::{EventDeclaration, Expr, Trigger};
use crate::lang::lower::expression::Scope;
use crate::lang::parse::Parsed;

const MAX_WILDCARDS: usize = 256;

/// Something that waits for an event, such as a transition.
pub trait EventUse: Clone {
    fn event(&self) -> &EventDeclaration;
    fn event_mut(&mut self) -> &mut EventDeclaration;
    fn guard(&self) -> Option<&Expr>;
}

impl EventUse for EventDeclaration {
    fn event(&self) -> &EventDeclaration {
        self
    }

    fn event_mut(&mut self) -> &mut EventDeclaration {
        self
    }

    fn guard(&self) -> Option<&Expr> {
        None
    }
}

/// Whether two uses differ only in their trigger, as the alternatives of a named event often do.
fn are_alike<U: EventUse>(one: &U, other: &U) -> bool {
    one.event().is_twin_of(other.event()) && Expr::are_same(one.guard(), other.guard())
}

/// The triggers of `uses`, followed by the intersections that give each call a narrowest trigger. Two triggers whose
/// uses are alike need none, since either will do for a call that both match.
pub fn triggers<'a, U: EventUse + 'a>(scope: Scope, uses: impl Iterator<Item = &'a U>) -> Parsed<Vec<Trigger>> {
    let mut known = IndexMap::<Trigger, Vec<&U>>::new();
    for each in uses {
        known.entry(each.event().trigger.clone()).or_default().push(each);
    }
    let mut wildcards = Vec::from_iter((0..known.len()).filter(|&index| known.keys()[index].has_wildcards()));
    let Some(&first) = wildcards.first() else { return Ok(Vec::new()) };
    let first = known[first][0].event().span;
    let mut done = 0;
    while let Some(&next) = wildcards.get(done) {
        if wildcards.len() > MAX_WILDCARDS {
            return Err(scope.error(first, "this property has too many wildcards").help(format!(
                "the limit is {MAX_WILDCARDS}, and each way in which some of them overlap counts as one more"
            )));
        }
        for position in 0..done {
            let earlier = wildcards[position];
            let (own, theirs) = (&known[next], &known[earlier]);
            let is_written = !own.is_empty();
            if is_written && own.len() == theirs.len() && own.iter().zip(theirs).all(|(a, b)| are_alike(*a, *b)) {
                continue;
            }
            if let Some(common) = known.keys()[next].intersection(&known.keys()[earlier])
                && !known.contains_key(&common)
            {
                wildcards.push(known.len());
                known.insert(common, Vec::new());
            }
        }
        done += 1;
    }
    Ok(known.into_keys().collect())
}

/// `uses`, each followed by a copy for every one of `triggers` that is narrower than its own.
pub fn with_copies<U: EventUse>(uses: &[U], triggers: &[Trigger]) -> Vec<U> {
    let mut all = Vec::new();
    for original in uses {
        all.push(original.clone());
        let own = &original.event().trigger;
        for trigger in triggers.iter().filter(|&other| other != own && own.covers(other)) {
            if uses.iter().any(|other| other.event().trigger == *trigger && are_alike(other, original)) {
                continue;
            }
            let mut copy = original.clone();
            *copy.event_mut() = EventDeclaration {
                trigger: trigger.clone(),
                optional: true,
                is_copy: true,
                ..original.event().clone()
            };
            all.push(copy);
        }
    }
    all
}
