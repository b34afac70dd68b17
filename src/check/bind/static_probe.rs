//! What `arg N` means at a static probe, whose note gives each argument a place, a size and a sign.

use anyhow::{Result, bail};

use super::Binder;
use super::object::{Object, Operand, Storage, Type};
use crate::base::address::LoadBias;
use crate::base::source::Span;
use crate::base::text::count;
use crate::engine::bound::View;
use crate::lang::ir::TypeName;
use crate::target::symbols::StaticProbe;

pub(super) fn argument(
    probe: &StaticProbe,
    bias: LoadBias,
    position: usize,
    span: Span,
    binder: &Binder,
) -> Result<Operand> {
    let Some(argument) = probe.arguments.get(position) else {
        let arguments = count(probe.arguments.len() as u64, "argument");
        bail!(binder.error(span, format!("the probe has {arguments}")).help("they are counted from `arg 0`"))
    };
    let location =
        argument.location.as_ref().map_err(|why| binder.error(span, format!("this cannot be read: {why}")))?;
    let word = Object::new(Storage::of(location, bias), None).word(0, argument.size.into(), span);
    // Only newer notes mark a float, so the declared type is believed if the size agrees.
    let (view, kind) = match (argument.size, argument.is_float, binder.declared) {
        (4, true, _) | (4, _, Some(TypeName::Float)) => (View::Float, Type::Float),
        (8, true, _) | (8, _, Some(TypeName::Double)) => (View::Double, Type::Float),
        (size, ..) => (View::Integer { bits: 8 * size, signed: argument.is_signed }, Type::Integer),
    };
    Ok(Operand::Value(word.viewed(view), kind))
}
