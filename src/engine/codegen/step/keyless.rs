//! An event with a key that is undefined, so that no instance can be looked up for it.

use super::{Group, StepContext};
use crate::engine::bound::{BoundTransition, Expr};
use crate::engine::codegen::emit::Block;
use crate::engine::codegen::expression::arithmetic::Escape;
use crate::engine::codegen::expression::{Attempt, Evaluator};
use crate::engine::layout::descriptors::{CauseDescriptor, intern};
use crate::engine::layout::table::finding;
use crate::engine::layout::upcall::Upcall;
use crate::lang::ir::BinaryOp;

impl StepContext<'_> {
    /// Handles an event whose object cannot be identified, as when its key is read through a bad pointer. That is
    /// reported as a violation, unless the guards of all transitions in `group` are false whatever the key is, so that
    /// the event would have been ignored anyway.
    pub(super) fn check_undefined_key(&self, group: &Group, inputs: &[Attempt]) {
        let e = self.table.e;
        let is_needed = e.block();
        let done = e.block();
        for transition in self.event.transitions.iter().filter(|it| self.key_inputs(it) == group.inputs) {
            match transition.guard.as_ref().filter(|_| !self.is_broken_by_false_guard(transition)) {
                Some(guard) => e.scoped(|| require_known(self.evaluator(inputs), &guard.value, false, is_needed)),
                None => e.jump(is_needed),
            }
        }
        e.jump(done);
        e.place(is_needed);
        self.report_undefined_key(group, inputs);
        e.place(done);
    }

    fn is_broken_by_false_guard(&self, transition: &BoundTransition) -> bool {
        transition.failure.as_ref().is_some_and(|branch| self.table.layout.traps[branch.target])
    }

    fn report_undefined_key(&self, group: &Group, inputs: &[Attempt]) {
        let e = self.table.e;
        let runtime = self.table.library.runtime;
        let parameters = || self.event.transitions.iter().flat_map(|transition| &transition.parameters);
        let keys = group.inputs.iter().flatten().filter(|&&input| inputs[input].can_fail);
        let shard = runtime.lock(e, self.storage.shards, e.word(0));
        e.store(shard.counters, self.seen, 1);
        let reported = e.block();
        for parameter in keys.filter_map(|&input| parameters().find(|parameter| parameter.input == input)) {
            let key = inputs[parameter.input];
            e.when(key.failed(e), || {
                let trigger = self.event.trigger.clone();
                let cause = CauseDescriptor {
                    trigger,
                    span: Some(parameter.span),
                    notes: Vec::new(),
                    held: false,
                    reads_variables: false,
                };
                e.store(shard.private, finding::CAUSE, intern(&mut self.descriptors.borrow_mut().causes, cause));
                e.store(shard.private, finding::INSTANCE, 0);
                e.store(shard.private, finding::FAILURE, key.value.tag);
                e.store(shard.private, finding::DETAIL, key.value.word);
                runtime.upcall(e, Upcall::ReportFinding, self.storage.number, shard.private);
                e.jump(reported);
            });
        }
        e.place(reported);
        runtime.unlock(e, shard);
    }
}

/// Tests a guard although the monitored object is unknown, in Kleene's three-valued logic: the object's variables, and
/// subexpressions that fail to evaluate, count as unknown. Falls through if `expr` is certainly `wanted`, and else
/// jumps to `otherwise`.
fn require_known(evaluator: Evaluator, expr: &Expr, wanted: bool, otherwise: Block) {
    let e = evaluator.e;
    match (expr, wanted) {
        (Expr::Noted(_, inner) | Expr::Term(_, inner), _) => require_known(evaluator, inner, wanted, otherwise),
        (Expr::Not(operand), _) => require_known(evaluator, operand, !wanted, otherwise),
        (Expr::Binary(BinaryOp::And, left, right), true) | (Expr::Binary(BinaryOp::Or, left, right), false) => {
            require_known(evaluator, left, wanted, otherwise);
            require_known(evaluator, right, wanted, otherwise);
        }
        (Expr::Binary(BinaryOp::And | BinaryOp::Or, left, right), _) => {
            let is_open = e.block();
            let decided = e.block();
            require_known(evaluator, left, wanted, is_open);
            e.jump(decided);
            e.place(is_open);
            require_known(evaluator, right, wanted, otherwise);
            e.place(decided);
        }
        _ if expr.contains(&|part| matches!(part, Expr::Variable(_))) => e.jump(otherwise),
        _ => {
            let escape = Escape::new(e);
            evaluator.require(expr, wanted, otherwise, escape);
            escape.handle(e, || e.jump(otherwise));
        }
    }
}
