//! What the types of the standard libraries of C++, Rust and Go hold. [`table`] describes each type, by [`formula`]s.

mod formula;
mod table;

use std::rc::Rc;

use anyhow::Result;

use self::formula::Formulas;
use self::table::{Form, Row};
use super::{Object, Storage, Type, TypeRef, Typed};
use crate::base::source::Span;
use crate::engine::bound::{Expr, MAX_LENGTH};
use crate::lang::ir::BinaryOp;
use crate::target::symbols::{self, Language, Operator, TypeShape};

/// The most standard types that are looked through to reach a value. An `Arc<Mutex<Vec<T>>>` has eight.
pub const MOST_LAYERS: usize = 32;

/// What an object of a standard type holds. The expressions read the object as it is at the event, so the caller must
/// save them if it is gone by then.
pub enum Contents {
    Sequence(Sequence),
    /// The number of elements of a container that does not keep them side by side.
    Counted(Expr),
    Pointer(Typed),
    Optional {
        is_present: Expr,
        value: Object,
    },
    /// The member that stands for the whole.
    Wrapper(Object),
    /// An interface of Go's, as its [`identity`].
    Interface(Expr),
    /// The type has the name of a standard one, but none of the layouts that are described.
    Unknown,
}

pub struct Sequence {
    pub start: Expr,
    /// `None` for the bytes of a string.
    pub element: Option<TypeRef>,
    /// The number of elements, which is undefined if the object is corrupt.
    pub length: Expr,
    /// See [`Row::is_view`].
    pub is_view: bool,
}

impl Sequence {
    pub fn is_text(&self) -> bool {
        self.element.is_none()
    }
}

/// What `object` holds, or `None` unless its type is a standard one.
pub fn contents(object: &Object, span: Span) -> Result<Option<Contents>> {
    contents_within(object, span, MOST_LAYERS)
}

/// The types that the type `id` of `module` holds, or `None` unless it is a standard one whose layout is known.
pub fn held_types(module: &Rc<symbols::Module>, id: symbols::TypeId) -> Result<Option<Vec<symbols::TypeId>>> {
    let held = match contents(&Object::of_type(TypeRef { module: module.clone(), id }), Span::default())? {
        None | Some(Contents::Unknown) => return Ok(None),
        Some(Contents::Sequence(sequence)) => sequence.element,
        Some(Contents::Pointer((_, Type::Pointer(pointee)))) => pointee,
        Some(Contents::Optional { value, .. } | Contents::Wrapper(value)) => value.kind,
        Some(_) => None,
    };
    Ok(Some(held.iter().map(|held| held.id).collect()))
}

fn contents_within(object: &Object, span: Span, depth: usize) -> Result<Option<Contents>> {
    let (Some(kind), Some(depth)) = (&object.kind, depth.checked_sub(1)) else { return Ok(None) };
    let described = kind.describe()?;
    let rows = rows_for(&described);
    if rows.is_empty() {
        return Ok(None);
    }
    let fitting = rows.into_iter().find_map(|row| apply(row, row.is_text, &Formulas { object, span, depth }));
    Ok(Some(fitting.unwrap_or(Contents::Unknown)))
}

/// The size of a type in bytes, which is zero for one that is only declared and is not in the table.
pub fn size_of_type(kind: &TypeRef) -> Result<u64> {
    let described = kind.describe()?;
    Ok(rows_for(&described).iter().find_map(|row| row.fixed_size).unwrap_or(described.size))
}

fn rows_for(described: &symbols::Type) -> Vec<&'static Row> {
    if described.full_name.is_empty() || matches!(described.shape, TypeShape::Pointer(_)) {
        return Vec::new();
    }
    let full = format!("{}<", described.full_name);
    let (path, arguments) = full.split_at(full.find('<').unwrap_or_default());
    let is_version = |namespace: &str| namespace.strip_prefix('v').is_some_and(|number| number.parse::<u8>().is_ok());
    let is_inline =
        |namespace: &&str| (namespace.starts_with("__") || is_version(namespace)) && !path.ends_with(*namespace);
    let short = Vec::from_iter(path.split("::").filter(|part| !is_inline(part))).join("::") + arguments;
    let is_declared_only = matches!(described.shape, TypeShape::Unsupported);
    let is_named = |row: &&Row| row.names.iter().any(|name| full.starts_with(name) || short.starts_with(name));
    table::rows(described.language)
        .filter(is_named)
        .filter(|row| is_declared_only || row.fixed_size.is_none())
        .collect()
}

/// The contents of the object of `formulas` according to `row`, or `None` if that does not fit it.
fn apply(row: &Row, is_text: bool, formulas: &Formulas) -> Option<Contents> {
    let object = formulas.object;
    if row.first.is_some_and(|first| formulas.place(first).is_none_or(|first| first.offset != object.offset)) {
        return None;
    }
    // A formula may read several members, so the object's address is computed once for them all.
    let address = if let Storage::Memory(address) = &object.storage { Some(address) } else { None };
    let address = address.filter(|address| address.size() > 3);
    let shared =
        Object { storage: address.map_or(object.storage.clone(), |_| Storage::Memory(Expr::It)), ..object.clone() };
    let about = Formulas { object: &shared, ..*formulas };
    let whole = |value: Expr| match address {
        Some(address) => Expr::With(Box::new(address.clone()), Box::new(value)),
        None => value,
    };
    Some(match row.form {
        Form::Sequence { start, length, capacity } => {
            let capacity = if let Some(capacity) = capacity { Some(about.integer(capacity)?) } else { None };
            let (start, element) = elements(row, is_text, about.value(start)?)?;
            let stride = element.as_ref().map_or(Ok(1), size_of_type).ok()?;
            let length = checked(&start, about.integer(length)?, capacity, stride);
            Contents::Sequence(Sequence { start: whole(start), element, length: whole(length), is_view: row.is_view })
        }
        Form::Counted(length) => Contents::Counted(whole(at_most(about.integer(length)?, MAX_LENGTH))),
        Form::Pointer(address) => match about.value(address)? {
            (address, kind @ Type::Pointer(_)) => Contents::Pointer((whole(address), kind)),
            _ => return None,
        },
        Form::Optional { is_present, value } => {
            Contents::Optional { is_present: whole(about.integer(is_present)?), value: formulas.place(value)? }
        }
        Form::Wrapper(member) if is_text => {
            let bytes = formulas.place(member)?;
            let formulas = Formulas { object: &bytes, depth: formulas.depth.checked_sub(1)?, ..*formulas };
            let described = bytes.kind.as_ref()?.describe().ok()?;
            return rows_for(&described).into_iter().find_map(|row| apply(row, true, &formulas));
        }
        Form::Wrapper(member) => Contents::Wrapper(formulas.place(member)?),
        Form::Interface { header, descriptor, kind, size } => {
            let [header, descriptor, data, kind, size] =
                [header, descriptor, "data", kind, size].map(|formula| about.value(formula).map(|(value, _)| value));
            Contents::Interface(whole(Expr::choice(
                header?,
                identity(descriptor?, data?, kind?, size?),
                Expr::Integer(0),
            )))
        }
    })
}

/// One word for what an interface of Go's holds, which is never zero.
///
/// A pointer is itself, so that the interface is the same key as a method's receiver. For anything else, `data` is the
/// address of a copy, which values of different types can share, so the type's `descriptor` is mixed in. All values of a
/// type without any bytes are equal, wherever they are.
fn identity(descriptor: Expr, data: Expr, kind: Expr, size: Expr) -> Expr {
    const KIND_MASK: i128 = 31;
    const KIND_POINTER: i128 = 22;
    let kind = Expr::word(Operator::And, kind, Expr::Integer(KIND_MASK));
    let is_pointer = Expr::binary(BinaryOp::Equal, kind, Expr::Integer(KIND_POINTER));
    let of_type = Expr::word(Operator::ShiftLeft, descriptor, Expr::Integer(32));
    let mixed = Expr::word(Operator::Xor, of_type, Expr::choice(size, data.clone(), Expr::Integer(0)));
    Expr::choice(Expr::binary(BinaryOp::And, data.clone(), is_pointer), data, mixed)
}

/// The address and the type of a sequence's elements, from the value of its formula `start`.
fn elements(row: &Row, is_text: bool, (start, kind): Typed) -> Option<(Expr, Option<TypeRef>)> {
    match kind {
        Type::Pointer(Some(element)) => {
            let is_byte = element.is_char().ok()?;
            Some((start, Some(element).filter(|_| !(is_text && is_byte))))
        }
        Type::Pointer(None) if is_text => Some((start, None)),
        Type::Integer if row.fixed_size.is_some() => Some((start, None)),
        _ => None,
    }
}

fn at_most(length: Expr, most: u64) -> Expr {
    Expr::Length { length: Box::new(length), most: Box::new(Expr::Integer(most.into())) }
}

/// `length`, or undefined if it is beyond the capacity or the readable memory. An optimiser often keeps only the length
/// of a sequence, which is then taken on trust.
fn checked(start: &Expr, length: Expr, capacity: Option<Expr>, stride: u64) -> Expr {
    let is_known = |value: &Expr| !value.contains(&|part| matches!(part, Expr::Missing(_)));
    // Elements that take no room need neither a capacity nor memory.
    let Some(most) = MAX_LENGTH.checked_div(stride) else { return at_most(length, MAX_LENGTH) };
    let mut length = at_most(length, most);
    if let Some(capacity) = capacity.filter(is_known) {
        length = Expr::Length { length: Box::new(length), most: Box::new(capacity) };
    }
    match is_known(start) {
        true => Expr::Mapped { start: Box::new(start.clone()), length: Box::new(length), stride },
        false => length,
    }
}

/// Whether `kind` is a type of `language`.
pub fn is_of(kind: &TypeRef, language: Language) -> Result<bool> {
    Ok(kind.describe()?.language == language)
}

#[cfg(test)]
mod tests {
    use super::table::{Form, rows};
    use super::{Language, formula};

    /// A formula with a slip in it would fit no type, and the tests on real programs reach only some of the rows.
    #[test]
    fn every_formula_parses() {
        for row in [Language::C, Language::Rust, Language::Go].into_iter().flat_map(rows) {
            let formulas = match row.form {
                Form::Sequence { start, length, capacity } => vec![start, length, capacity.unwrap_or(length)],
                Form::Optional { is_present, value } => vec![is_present, value],
                Form::Counted(only) | Form::Pointer(only) | Form::Wrapper(only) => vec![only],
                Form::Interface { header, descriptor, kind, size } => vec![header, descriptor, kind, size],
            };
            for text in formulas.into_iter().chain(row.first) {
                assert!(formula::parsed(text).is_some(), "{text}");
            }
        }
    }
}
