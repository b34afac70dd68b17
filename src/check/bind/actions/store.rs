//! `set`: which places of the program a property can write to.

use anyhow::{Result, bail};

use crate::check::bind::Binder;
use crate::check::bind::object::{Object, Operand, Storage, Type, access};
use crate::engine::bound::{BoundAction, Expr, StoreType};
use crate::lang::ir;
use crate::target::symbols::TypeShape;

/// Resolves the action `set place = value`, which writes to the monitored program's memory.
pub(in crate::check::bind) fn bind<'a>(
    binder: &mut Binder<'a>,
    place: &'a ir::Expr,
    value: &'a ir::Expr,
) -> Result<BoundAction> {
    // A replay has no program to write to and skips `set` actions, so the values that this one reads must stay out of
    // the recording.
    let columns = binder.columns.take();
    let value = binder.statement(value, |binder, value| match binder.scalar(value)? {
        (_, Type::Text) => bail!(binder.error(value.span, "`set` writes numbers and pointers, not strings")),
        (value, _) => Ok(value),
    })?;
    let address = binder.statement(place, address_to_write)?;
    let object = object_to_write(binder, place)?;
    binder.notes.clear();
    binder.columns = columns;
    Ok(BoundAction::Store { address, cell: cell(binder, &object, place)?, value })
}

fn address_to_write<'a>(binder: &mut Binder<'a>, place: &'a ir::Expr) -> Result<Expr> {
    let object = object_to_write(binder, place)?;
    binder.address(&object, place.span)
}

fn object_to_write<'a>(binder: &mut Binder<'a>, place: &'a ir::Expr) -> Result<Object> {
    if let Operand::Object(object) = binder.operand(place)?
        && let (object @ Object { storage: Storage::Memory(_), .. }, _) = access::unwrapped(binder, object, place.span)?
    {
        return Ok(object);
    }
    bail!(
        binder
            .error(place.span, format!("`{}` is not in the program's memory here", binder.excerpt(place.span)))
            .help("`set` cannot write to a register, or to a name in the event's own list of parameters")
    )
}

/// The machine type, such as a signed 4-byte integer or a double, with which a property's `set` action writes to
/// `object`, a variable of the program. It is an error unless debug information says that it is a number or a pointer,
/// and no bit-field.
fn cell(binder: &Binder, object: &Object, place: &ir::Expr) -> Result<StoreType> {
    let described = object.kind.as_ref().filter(|_| object.bits.is_none()).map(|kind| kind.describe()).transpose()?;
    Ok(match described.as_ref().map(|described| (&described.shape, described.size)) {
        Some((&TypeShape::Integer { signed }, size @ 1..=8)) => StoreType::Integer { bytes: size as u8, signed },
        Some((TypeShape::Pointer(_), _)) => StoreType::Integer { bytes: 8, signed: false },
        Some((TypeShape::Bool, 1)) => StoreType::Bool,
        Some((TypeShape::Float, 4)) => StoreType::Float,
        Some((TypeShape::Float, 8)) => StoreType::Double,
        _ => bail!(
            binder
                .error(place.span, format!("`set` cannot write to `{}`", binder.excerpt(place.span)))
                .help("debug information must say that it is a number or a pointer, and not a bit-field")
        ),
    })
}
