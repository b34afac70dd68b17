//! The actions of an `acyclic` property, and its fast path, which needs no instance.

use super::actions::Actions;
use super::counting::Counting;
use super::{Offer, StepContext};
use crate::engine::bound::{BoundAction, BoundBranch, Expr, OrderAction, Statement};
use crate::engine::codegen::emit::{Block, Value};
use crate::engine::codegen::expression::Attempt;
use crate::engine::codegen::expression::arithmetic::{Escape, Tagged, as_key};
use crate::engine::codegen::instances::Table;
use crate::engine::codegen::instances::findings::Reported;
use crate::engine::layout::descriptors::{CauseDescriptor, intern};
use crate::engine::layout::history::{Argument, MOVE_BITS, MoveDescriptor};
use crate::engine::layout::kinds::Kinds;
use crate::engine::layout::order::{change, label};
use crate::engine::layout::value::tag;
use crate::lang::ir::OrderVerb;
use crate::target::probe::frame;

/// Emits the actions on the order for one event.
#[derive(Clone, Copy)]
pub struct Ordering<'a> {
    pub step: &'a StepContext<'a>,
    pub inputs: &'a [Attempt],
}

/// An action whose operands have been computed, each as the words of a [`label`].
struct Prepared<'a> {
    action: &'a OrderAction,
    operands: [[Value; label::WORDS]; 2],
    /// Nonzero if there is anything to do. There is not for an empty range, or an address that is in no frame.
    applies: Value,
}

/// Emits the function that handles an event of an `acyclic` property. It calls `slow_path`, before it has changed
/// anything, if an expression is undefined or the branch does more than work on the order.
pub fn emit_fast_path(step: &StepContext, slow_path: u64) -> Value {
    let e = step.table.e;
    let inputs = step.inputs();
    let ordering = Ordering { step, inputs: &inputs };
    let evaluator = step.evaluator(&inputs);
    let bail_out = Escape::new(e);
    let take = |branch: &BoundBranch, _| {
        let Some(actions) = only_order_actions(branch) else { return e.jump(bail_out.block) };
        let evaluate = |operand: &Statement| evaluator.value(&operand.value, bail_out);
        for prepared in Vec::from_iter(actions.into_iter().map(|action| ordering.prepare(action, bail_out, evaluate))) {
            ordering.carry_out(&prepared, None);
        }
        count_event(step);
        e.leave(0);
    };
    for transition in &step.event.transitions {
        let test_guard = |guard: &Statement, failed: Block| evaluator.require(&guard.value, true, failed, bail_out);
        e.scoped(|| step.choose_branch(&Offer { transition, condition: None }, test_guard, take));
    }
    e.store(step.thread_slots().nearest(), step.seen, 1);
    bail_out.handle(e, || e.leave(e.call(slow_path, &[])));
    e.word(0)
}

fn count_event(step: &StepContext) {
    let e = step.table.e;
    let [own, shared] = [false, true].map(|is_shared| {
        move |counters| {
            e.store(counters, step.seen, 1);
            for counter in Counting::counters_of_move(step, 0, 0) {
                if is_shared { e.increase_atomically(counters, counter, 1) } else { e.increase(counters, counter, 1) }
            }
        }
    });
    step.thread_slots().own_or_shared(own, shared);
}

/// The actions of `branch`, if it is no `fail` and they all work on the order.
fn only_order_actions(branch: &BoundBranch) -> Option<Vec<&OrderAction>> {
    let actions = branch.actions.iter().map(|it| if let BoundAction::Order(action) = it { Some(action) } else { None });
    actions.collect::<Option<_>>().filter(|_| branch.target == 0)
}

impl<'a> Ordering<'a> {
    /// Emits `action` among the `actions` of the slow path, which holds the lock.
    pub fn perform(actions: &Actions, action: &OrderAction) {
        let ordering = Ordering { step: actions.step, inputs: actions.evaluator.inputs };
        ordering.carry_out(&ordering.prepare(action, actions.escape, |it| actions.evaluate(it)), actions.shard);
    }

    fn prepare<'b>(
        self,
        action: &'b OrderAction,
        escape: Escape,
        evaluate: impl Fn(&Statement) -> Tagged,
    ) -> Prepared<'b> {
        let e = self.step.table.e;
        let mut values = Vec::from_iter(action.operands.iter().map(|operand| as_key(e, evaluate(operand))));
        if let (OrderVerb::Anchor, &[address]) = (action.verb, &values[..]) {
            values.push(self.frame_around(address.word, action.column));
        }
        let first = self.label(values[0]);
        let mut second = values.get(1).map_or(first, |&value| self.label(value));
        let applies = match (action.verb, &values[..]) {
            (OrderVerb::Forget, &[start, size]) => {
                for value in [start, size].into_iter().filter(|value| value.kinds != Kinds::INTEGER) {
                    escape.take_if(e, e.less(tag::ADDRESS, value.tag), tag::NOT_AN_INTEGER, e.word(0));
                }
                let room = e.xor(start.word, u64::MAX);
                second[0] = e.add(start.word, e.min(e.sub(size.word, 1), room));
                e.select(e.eq(size.tag, tag::NEGATIVE), 0, size.word)
            }
            (OrderVerb::Anchor, &[_, frame]) => frame.word,
            _ => e.word(1),
        };
        Prepared { action, operands: [first, second], applies }
    }

    /// What identifies the frame of this thread's stack that has `address`, or zero. A recording keeps it in `column`.
    fn frame_around(self, address: Value, column: Option<usize>) -> Tagged {
        let Table { e, library, .. } = self.step.table;
        let identity = e.variable(0);
        if let Some(find) = self.step.helpers.find_frame {
            let top = self.step.stack_top(self.inputs);
            // The C libraries put a thread's own data just above its stack. Nothing is above the first thread's stack.
            let room = e.sub(e.frame_word(frame::THREAD_POINTER), top.stack_pointer);
            let is_near = e.below(e.sub(address, top.stack_pointer), room);
            e.rarely(e.and(e.above(address, e.sub(top.stack_pointer, 1)), is_near), || {
                let thread = self.step.evaluator(&[]).attempt(&Expr::Thread).value.word;
                e.set(identity, e.call(find, &[&top.as_arguments()[..], &[address, thread]].concat()));
            });
        }
        let identity = Tagged::unsigned(e, identity);
        if let Some((record_ring, column)) = library.runtime.record_ring.zip(column) {
            record_ring.value(e, column, identity.word, identity.tag, identity.kinds);
        }
        identity
    }

    fn label(self, value: Tagged) -> [Value; label::WORDS] {
        let Table { e, library, .. } = self.step.table;
        let digest = e.variable(value.word);
        if value.kinds.has(Kinds::TEXT) {
            e.when(e.eq(value.tag, tag::TEXT), || e.set(digest, library.texts.hash(e, value.word)));
        }
        [e.word(digest), value.word, value.tag]
    }

    /// Emits the calls for an action. `locked` is the property's shard if the step has locked it.
    fn carry_out(self, prepared: &Prepared, locked: Option<Value>) {
        let step = self.step;
        let Table { e, library, .. } = step.table;
        let Prepared { action, operands: [first, second], applies } = *prepared;
        let Some(function) = step.helpers.order.map(|functions| functions.of(action.verb)) else { return };
        let change_graph = |shard| _ = e.call(function.locked, &[self.describe_change(prepared, shard)]);
        e.when(applies, || {
            let keeps_move = matches!(action.verb, OrderVerb::Hold | OrderVerb::Share);
            let header = if keeps_move { self.header(action) } else { e.word(0) };
            e.rarely(e.eq(e.call(function.unlocked, &[first[0], second[0], header]), 0), || match locked {
                Some(shard) => change_graph(shard),
                None => {
                    let shard = library.runtime.lock(e, step.storage.shards, e.word(0));
                    change_graph(shard.private);
                    library.runtime.unlock(e, shard);
                }
            });
        });
    }

    /// The header by which a report shows `action` as a move. An edge has a whole stack. A hold, which is far more
    /// frequent than a new edge, has only its caller.
    fn header(self, action: &OrderAction) -> Value {
        let step = self.step;
        let e = step.table.e;
        let holder = action.verb.has_holder().then(|| step.property.source.line_of_text(action.operands[0].span));
        let arguments = Vec::from_iter(holder.map(|name| (name, Argument::Tagged)));
        let descriptor = MoveDescriptor { trigger: step.event.trigger.clone(), from: 0, to: 0, arguments };
        let number = intern(&mut step.descriptors.borrow_mut().moves, descriptor);
        let origin = if action.verb.adds_edges() { step.origin(self.inputs) } else { step.caller(self.inputs) };
        e.or(e.shl(origin, MOVE_BITS), number)
    }

    /// Writes a [`change`] to the step's own stack, and returns its address.
    fn describe_change(self, prepared: &Prepared, shard: Value) -> Value {
        let step = self.step;
        let e = step.table.e;
        let cause = CauseDescriptor {
            trigger: step.event.trigger.clone(),
            span: Some(prepared.action.span),
            notes: Vec::new(),
            held: true,
            reads_variables: false,
        };
        let cause = e.word(intern(&mut step.descriptors.borrow_mut().causes, cause));
        let at = e.local_words(change::REPORTED.nth(Reported::PARAMETERS).offset as usize / 8);
        let reported = step.reported(self.inputs, shard, 0, prepared.action.verb.adds_edges());
        for (start, words) in [
            (change::FIRST, &prepared.operands[0][..]),
            (change::SECOND, &prepared.operands[1]),
            (change::MOVE, &[self.header(prepared.action)]),
            (change::CAUSE, &[cause]),
            (change::REPORTED, &reported.as_arguments()),
        ] {
            for (index, &word) in words.iter().enumerate() {
                e.store(at, start.nth(index), word);
            }
        }
        at
    }
}
