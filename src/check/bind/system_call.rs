//! What `arg N` and `ret` mean at a system call, where the kernel's convention holds and nothing has a type.

use anyhow::{Result, bail};

use super::object::{Object, Operand, Storage, Type};
use super::{Binder, Phase};
use crate::base::source::Span;
use crate::engine::bound::{Expr, View};
use crate::target::arch::Register;
use crate::target::arch::system_call::{ARGUMENTS, RESULT};
use crate::target::probe::frame;

fn in_register(register: Register) -> Object {
    Object::new(Storage::Word(Expr::Frame(frame::register(register))), None)
}

pub(super) fn argument(position: usize, is_return: bool, span: Span, binder: &Binder) -> Result<Operand> {
    let Some(&register) = ARGUMENTS.get(position) else {
        bail!(binder.error(span, "a system call has at most six arguments, from `arg 0` to `arg 5`"))
    };
    Ok(Operand::Object(Object { at_entry: is_return, ..in_register(register) }))
}

/// The kernel's result, which is a `long` unless the parameter declares another type.
pub(super) fn result(is_return: bool, span: Span, binder: &Binder) -> Result<Operand> {
    if !is_return || binder.phase == Phase::Entry {
        bail!(binder.error(span, "only an `after` event has a result"));
    }
    let word = Expr::Frame(frame::register(RESULT));
    Ok(Operand::Value(word.viewed(View::Integer { bits: 64, signed: true }), Type::Integer))
}
