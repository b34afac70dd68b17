//! The code for `Dispatch::CheckAll`, under which every guard is an assertion. A broken assertion must not hide the
//! others, so the instance is in the trap only during the report, and then goes on to the next one.

use super::{Advance, Candidate};
use crate::engine::bound::BoundTransition;
use crate::engine::codegen::emit::Variable;
use crate::engine::codegen::expression::arithmetic::Escape;
use crate::engine::codegen::step::Offer;
use crate::engine::codegen::step::history::record_move;
use crate::engine::layout::table::{counters, finding, instance};

impl Advance<'_> {
    pub(super) fn check_all(&self, candidate: &Candidate) {
        let e = self.step.table.e;
        self.materialise(candidate);
        let instance = e.word(candidate.instance);
        let is_any_broken = e.variable(0);
        e.when(e.ne(candidate.existing, candidate.source), || self.enter(instance, candidate.state));
        e.store(self.step.thread_slots().nearest(), counters::LATEST, instance);
        for Offer { transition, .. } in self.offers {
            e.scoped(|| self.check(candidate, transition, is_any_broken));
        }
        if let Some(Offer { transition: last, .. }) = self.offers.last() {
            e.when(e.eq(self.moved, 0), || self.note_move(candidate, last, candidate.state));
        }
        self.bias(instance);
    }

    fn check(&self, candidate: &Candidate, transition: &BoundTransition, is_any_broken: Variable) {
        let (Some(condition), Some(failure)) = (&transition.guard, &transition.failure) else { return };
        let e = self.step.table.e;
        let instance = e.word(candidate.instance);
        let is_false = e.cold_block();
        let is_broken = e.cold_block();
        let next = e.block();
        let escape = Escape::new(e);
        self.begin_statement(candidate, condition, false);
        self.evaluator(candidate, instance).require(&condition.value, true, is_false, escape);
        self.step.clear_latch(instance, transition);
        e.jump(next);
        e.place(is_false);
        e.jump(is_broken);
        escape.handle(e, || {
            // An assertion that cannot be evaluated is not reported if an earlier one is already broken. The earlier
            // one may be its precondition, as a null check is for a dereference.
            e.jump_if(e.word(is_any_broken), next);
            e.place(is_broken);
            e.set(is_any_broken, 1);
            if let Some(latch) = self.step.latch(transition) {
                e.jump_if(e.load(instance, latch), next);
                e.store(instance, latch, 1);
            }
            self.note_move(candidate, transition, failure.target);
            self.store_finding(candidate, e.word(candidate.cause));
            e.store(self.shard.private, finding::FAILURE, escape.failure);
            e.store(self.shard.private, finding::DETAIL, escape.detail);
            e.store(instance, instance::STATE, failure.target);
            self.step.report_finding(self.inputs, self.shard.private, instance, candidate.state);
            e.store(instance, instance::STATE, candidate.state);
        });
        e.place(next);
    }

    /// Logs a transition to the state `target` in the monitored object's list of recent transitions, which reports
    /// show. One event can break several assertions and so log several transitions, but only the first adds to an
    /// edge's hit count.
    fn note_move(&self, candidate: &Candidate, transition: &BoundTransition, target: usize) {
        let e = self.step.table.e;
        record_move(
            self.step,
            self.inputs,
            e.word(candidate.instance),
            transition,
            target,
            self.step.origin(self.inputs),
        );
        e.when(e.eq(self.moved, 0), || self.counting().count_arrow(candidate.state, target));
        e.set(self.moved, 1);
    }
}
