//! The code for `Dispatch::CheckAll`, under which every guard is an assertion. A broken one must not hide the others,
//! so the instance is in its trap only while that is reported, and then goes on to the next assertion.

use super::{Advance, Mover};
use crate::engine::arithmetic::Escape;
use crate::engine::bound::Transition;
use crate::engine::emit::Variable;
use crate::engine::layout::{Ask, finding, instance, tally};

impl Advance<'_> {
    pub(super) fn check_all(&self, mover: &Mover) {
        let e = self.step.table.e;
        self.materialise(mover);
        let (instance, is_any_broken) = (e.word(mover.instance), e.variable(0));
        e.when(e.ne(mover.existing, mover.source), || self.enter(instance, mover.state));
        e.store(self.step.lanes().nearest(), tally::LATEST, instance);
        for (transition, _) in self.offers {
            e.scoped(|| self.check(mover, transition, is_any_broken));
        }
        if let Some((last, _)) = self.offers.last() {
            e.when(e.eq(self.moved, 0), || self.note_move(mover, last, mover.state));
        }
        self.adopt(instance);
    }

    fn check(&self, mover: &Mover, transition: &Transition, is_any_broken: Variable) {
        let (Some(condition), Some(failure)) = (&transition.guard, &transition.failure) else { return };
        let (e, instance) = (self.step.table.e, self.step.table.e.word(mover.instance));
        let (is_false, is_broken, next, escape) = (e.cold_block(), e.cold_block(), e.block(), Escape::new(e));
        self.begin_statement(mover, condition, false);
        self.evaluator(mover, instance).require(&condition.value, true, is_false, escape);
        self.step.clear_latch(instance, transition);
        e.jump(next);
        e.place(is_false);
        e.jump(is_broken);
        escape.handle(e, || {
            // An earlier condition may be what keeps this one defined.
            e.jump_if(e.word(is_any_broken), next);
            e.place(is_broken);
            e.set(is_any_broken, 1);
            if let Some(latch) = self.step.latch(transition) {
                e.jump_if(e.load(instance, latch), next);
                e.store(instance, latch, 1);
            }
            self.note_move(mover, transition, failure.target);
            self.store_finding(mover, e.word(mover.cause));
            e.store(self.shard.private, finding::FAILURE, escape.failure);
            e.store(self.shard.private, finding::DETAIL, escape.detail);
            e.store(self.shard.private, finding::INSTANCE, instance);
            e.store(instance, instance::STATE, failure.target);
            self.step.table.library.runtime.ask(e, Ask::Judge, self.step.home.number, self.shard.private);
            e.store(instance, instance::STATE, mover.state);
        });
        e.place(next);
    }

    /// An event counts on one arrow, however many checks it breaks.
    fn note_move(&self, mover: &Mover, transition: &Transition, target: usize) {
        let e = self.step.table.e;
        self.remember(e.word(mover.instance), transition, target, self.step.origin(self.inputs));
        e.when(e.eq(self.moved, 0), || self.count_arrow(mover.state, target));
        e.set(self.moved, 1);
    }
}
