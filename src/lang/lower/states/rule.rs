//! Lowers the short forms of a transition: `on` and `timeout`.

use super::{StateBuilder, any_of};
use crate::lang::ir::{Branch, EventDeclaration, Transition, Trigger};
use crate::lang::lower::event::named::{self, Alternative};
use crate::lang::lower::expression::{Scope, constant};
use crate::lang::parse::{Pair, Parsed, Rule, child, children, literal, part, span};

const MAX_EVENTS: usize = 256;
/// The longest `timeout`, in nanoseconds. It is over a century, and a deadline cannot overflow.
const MAX_TIMEOUT: i128 = 1 << 62;

impl StateBuilder<'_> {
    /// The transitions that the `on` rule at the parse node `rule` gives the state `from`.
    pub(super) fn rule(&self, from: usize, rule: &Pair) -> Parsed<Vec<Transition>> {
        let otherwise = child(rule, Rule::otherwise);
        if let Some(otherwise) = &otherwise
            && children(rule, Rule::mention).all(|mention| child(&mention, Rule::condition).is_none())
        {
            return Err(self
                .scope
                .error(span(&part(otherwise, Rule::kw_else)), "this rule has no guard, so its `else` is never taken")
                .help("a guard goes in brackets after the event: `on f(n) [n > 0] { } else fail \"...\"`"));
        }
        if let Some(excess) = children(rule, Rule::mention).nth(MAX_EVENTS) {
            return Err(self.scope.error(span(&excess), format!("a rule can have {MAX_EVENTS} events at most")));
        }
        let mut choices = Vec::new();
        for mention in children(rule, Rule::mention) {
            for Alternative { event, guard: condition } in named::alternatives(self.scope, &mention)? {
                let event = EventDeclaration { rule: span(rule).start, ..event };
                let scope = self.scope.of_event(&event);
                let guard = child(&mention, Rule::condition).map(|it| scope.guard(&it)).transpose()?;
                let success = Some(self.short_branch(scope, from, &part(rule, Rule::reaction))?);
                let failure = match &otherwise {
                    Some(otherwise) if guard.is_some() => Some(self.short_branch(scope, from, otherwise)?),
                    _ => None,
                };
                self.count(1, event.mention)?;
                choices.push((Transition { event, guard, success, failure }, condition));
            }
        }
        Ok(any_of(choices))
    }

    pub(super) fn timeout(&self, from: usize, pair: &Pair) -> Parsed<Transition> {
        let delay = part(pair, Rule::delay);
        let nanoseconds = match child(&delay, Rule::duration) {
            Some(written) => Some(literal::duration(self.scope.source, &written)?.into()),
            None => self.scope.constant(delay.as_str()).and_then(|known| constant::integer_value(&known.value)),
        };
        if nanoseconds.is_some_and(|nanoseconds| nanoseconds > MAX_TIMEOUT) {
            return Err(self.scope.error(span(&delay), format!("a timeout can be {MAX_TIMEOUT}ns at most")));
        }
        let Some(nanoseconds @ 1..) = nanoseconds else {
            return Err(self
                .scope
                .error(span(&delay), "a timeout needs a duration above zero, or a constant that is one")
                .suggest(delay.as_str(), self.scope.constants.iter().map(|constant| &constant.name.text))
                .help("durations look like `50ms`; the units are `ns`, `us`, `ms` and `s`"));
        };
        let event = EventDeclaration::new(Trigger::Timeout(nanoseconds as u64), span(&delay));
        let success = self.short_branch(self.scope, from, &part(pair, Rule::reaction))?;
        Ok(Transition { event, guard: None, success: Some(success), failure: None })
    }

    /// Builds a branch from the state `from` that is written `[{ ACTIONS }] [-> STATE | fail "MESSAGE"]`.
    fn short_branch(&self, scope: Scope, from: usize, pair: &Pair) -> Parsed<Branch> {
        if let Some(fail) = child(pair, Rule::fail) {
            let branch = self.branch_to(scope, from, pair, self.failures[&span(&fail).start])?;
            return Ok(Branch { resume: Some(from), ..branch });
        }
        let target = if child(pair, Rule::name).is_some() { scope.target(pair, self.names.iter())? } else { from };
        self.branch_to(scope, from, pair, target)
    }
}
