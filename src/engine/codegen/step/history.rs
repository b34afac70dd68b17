//! Writes a move to an instance's history, in the format of `layout::history`. The fast and the slow path share this.

use super::StepContext;
use crate::engine::bound::{BoundTransition, Expr, Parameter, View};
use crate::engine::codegen::emit::Value;
use crate::engine::codegen::expression::{Attempt, store_tagged};
use crate::engine::codegen::instances::Table;
use crate::engine::layout::descriptors::intern;
use crate::engine::layout::field::Field;
use crate::engine::layout::history::{Argument, MOVE_BITS, MoveDescriptor, NOT_TEXT, UNKNOWN_ARGUMENT};
use crate::engine::layout::kinds::Kinds;
use crate::engine::layout::table::instance;
use crate::engine::layout::value::tag;

/// Emits code that logs a transition in the ring buffer of `instance`, for violation reports. The entry identifies
/// `transition` and the new state `target`, and holds the event's arguments and `origin`.
pub fn record_move(
    step: &StepContext,
    inputs: &[Attempt],
    instance: Value,
    transition: &BoundTransition,
    target: usize,
    origin: Value,
) {
    let Table { e, layout, .. } = step.table;
    let history = &layout.history;
    let position = |cursor| e.and(cursor, !instance::WRAPPED);
    let starts_afresh = target != transition.state && step.property.states[target].is_fresh;
    let cursor = if starts_afresh { e.word(0) } else { e.load(instance, instance::CURSOR) };
    let cursor = e.select(e.eq(position(cursor), history.entries()), instance::WRAPPED | 1, cursor);
    // `entry` is the object's address plus the size of the log entries before the write position. Adding a field offset
    // of the first log entry to it then gives that field in the entry to write.
    let entry = e.add(instance, e.mul(position(cursor), history.entry_size));
    e.store(instance, instance::CURSOR, e.add(cursor, 1));

    let arguments = transition.parameters.iter().map(|it| (it.name.clone(), argument_for(step, inputs, it))).collect();
    let descriptor =
        MoveDescriptor { trigger: step.event.trigger.clone(), from: transition.state, to: target, arguments };
    for (parameter, (_, argument, field)) in transition.parameters.iter().zip(descriptor.argument_fields(history.first))
    {
        store_argument(step.table, entry, field, argument, inputs[parameter.input]);
    }
    let number = intern(&mut step.descriptors.borrow_mut().moves, descriptor) as u64;
    let header = e.or(e.shl(origin, MOVE_BITS), number);
    e.store(entry, history.first, header);
    match history.entered {
        Some(entered) if starts_afresh => e.store(instance, entered, 0),
        Some(entered) if layout.pins_move(transition.state, target) => {
            for word in 0..history.entry_size as usize / 8 {
                e.store(instance, entered.nth(word), e.load(entry, history.first.nth(word)));
            }
        }
        _ => {}
    }
}

/// Chooses how the event's `parameter` is encoded in an object's ring buffer of recent transitions, from the types that
/// it can have.
fn argument_for(step: &StepContext, inputs: &[Attempt], parameter: &Parameter) -> Argument {
    if let Some(key) = step.property.slice.iter().position(|key| key.text == parameter.name) {
        return Argument::Key(key);
    }
    match inputs[parameter.input].value.kinds {
        Kinds::TEXT => Argument::Text { words: step.table.layout.argument_words(parameter.declared_text) },
        Kinds::ANY => Argument::Tagged,
        Kinds::FLOAT => Argument::Float,
        _ => integer_argument(&step.event.inputs[parameter.input], &step.event.saved),
    }
}

/// Chooses whether a report prints the integer argument `value` as signed, unsigned or an address. This is decided at
/// compile time, because the log of recent transitions stores no type tag for an integer.
fn integer_argument(value: &Expr, saved: &[Expr]) -> Argument {
    match value {
        Expr::Saved(index) => integer_argument(&saved[*index], saved),
        Expr::View(View::Address, _) => Argument::Address,
        Expr::View(View::Integer { signed: false, .. }, _) => Argument::Unsigned,
        _ => Argument::Signed,
    }
}

fn store_argument(table: Table, entry: Value, field: Field, argument: Argument, input: Attempt) {
    let e = table.e;
    let keep_text =
        || table.library.texts.store_prefix(e, e.add(entry, field.offset), 8 * argument.words(), input.value.word);
    let keep = || match argument {
        Argument::Text { .. } => keep_text(),
        Argument::Tagged => e.either(e.eq(input.value.tag, tag::TEXT), keep_text, || {
            e.store(entry, field, NOT_TEXT);
            store_tagged(e, entry, field.nth(1), input.value);
        }),
        _ => e.store(entry, field, input.value.word),
    };
    match argument {
        Argument::Key(_) => {}
        _ if input.can_fail => e.either(input.failed(e), || e.store(entry, field, UNKNOWN_ARGUMENT), keep),
        _ => keep(),
    }
}
