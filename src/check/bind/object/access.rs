//! Reads the program's objects as their own language does: through smart pointers, atomics and other wrappers, and with
//! strings and containers as wholes.

use anyhow::{Result, bail};

use super::standard::{self, Contents, MOST_LAYERS, Sequence, is_of};
use super::{Object, Operand, Type, TypeRef, Typed};
use crate::base::source::Span;
use crate::check::bind::{Binder, Phase, Scope};
use crate::engine::bound::{Expr, Requirement, View};
use crate::lang::ir::{BinaryOp, CastType, Name, TypeName};
use crate::target::symbols::{Language, TypeShape};

/// `object` behind its C++ reference and its wrappers, with what it holds if its type is a standard one.
pub fn unwrapped(binder: &mut Binder, object: Object, span: Span) -> Result<(Object, Option<Contents>)> {
    behind_wrappers(binder.referent(object, span)?, span)
}

fn behind_wrappers(mut object: Object, span: Span) -> Result<(Object, Option<Contents>)> {
    for _ in 0..MOST_LAYERS {
        match standard::contents(&object, span)? {
            Some(Contents::Wrapper(inner)) => object = inner,
            contents => return Ok((object, contents)),
        }
    }
    Ok((object, Some(Contents::Unknown)))
}

/// The value of `object`, whose standard type has `contents`.
pub fn value_of(binder: &mut Binder, object: &Object, contents: Contents, span: Span) -> Result<Typed> {
    let text = binder.excerpt(span);
    let (value, kind) = match contents {
        Contents::Sequence(sequence) if sequence.is_text() => return text_of(binder, object, sequence, span),
        Contents::Sequence(slice) if is_in_language(object, Language::Go)? => {
            (Expr::Not(Box::new(Expr::Not(Box::new(slice.start)))), Type::Presence)
        }
        Contents::Pointer(pointer) => pointer,
        Contents::Optional { is_present, .. } => (is_present, Type::Presence),
        Contents::Interface(word) => (word.viewed(View::Address), Type::Interface),
        Contents::Sequence(_) | Contents::Counted(_) => {
            let error = binder.error(span, format!("`{text}` is a container, which is not a value"));
            bail!(error.help(format!("`#{text}` is its length, and `&{text}` is its address")))
        }
        Contents::Wrapper(_) | Contents::Unknown => return Err(unknown_layout(binder, object, span)?),
    };
    Ok((binder.saved_if_at_entry(object, value), kind))
}

fn text_of(binder: &mut Binder, object: &Object, bytes: Sequence, span: Span) -> Result<Typed> {
    let counted = |address, length| Expr::CountedString { address: Box::new(address), length: Box::new(length) };
    // The bytes behind a view of Rust's or Go's cannot change, but those behind a `string_view` can.
    if !bytes.is_view || is_in_language(object, Language::C)? {
        binder.require_watched(&bytes.start, span)?;
    }
    // A call may free a string that it owns, so its return needs a copy. That of a view would only cost time.
    let text = match bytes.is_view {
        true => counted(binder.saved_if_at_entry(object, bytes.start), binder.saved_if_at_entry(object, bytes.length)),
        false => binder.saved_if_at_entry(object, counted(bytes.start, bytes.length)),
    };
    Ok((text, Type::Text))
}

fn is_in_language(object: &Object, language: Language) -> Result<bool> {
    object.kind.as_ref().map_or(Ok(false), |kind| is_of(kind, language))
}

fn unknown_layout(binder: &Binder, object: &Object, span: Span) -> Result<anyhow::Error> {
    let described = object.kind.as_ref().map(TypeRef::describe).transpose()?;
    let name = described.as_ref().map_or("", |described| &described.name);
    let error = binder.error(span, format!("`{}` is a `{name}` whose layout is not known", binder.excerpt(span)));
    Ok(match described.as_ref().map(|described| &described.shape) {
        Some(TypeShape::Record(_)) => error.help("name its members, which `monitor list` shows"),
        _ => error.help("the debug information only declares it; with Clang, compile with -fstandalone-debug"),
    }
    .into())
}

/// The string that a pointer leads to, if it leads to one of a standard type, as an `Arc<String>` does.
pub fn text_behind(binder: &mut Binder, operand: Operand, span: Span) -> Result<Option<Typed>> {
    match container(binder, operand, Follow::Always, span)? {
        Some((object, Container::Sequence(bytes))) if bytes.is_text() => {
            text_of(binder, &object, bytes, span).map(Some)
        }
        _ => Ok(None),
    }
}

/// Whether `object` is a `&String` or the like, which Rust compares and hashes as the string itself.
pub fn is_borrowed_text(object: &Object, span: Span) -> Result<bool> {
    let Some(mut kind) = object.kind.clone() else { return Ok(false) };
    for stars in 0..MOST_LAYERS {
        let described = kind.describe()?;
        let is_shared = described.full_name.starts_with('&') && !described.full_name.starts_with("&mut ");
        match described.shape {
            TypeShape::Pointer(Some(pointee)) if is_shared => kind = kind.sibling(pointee),
            _ if stars == 0 => break,
            _ => {
                let contents = standard::contents(&Object::of_type(kind), span)?;
                return Ok(matches!(contents, Some(Contents::Sequence(bytes)) if bytes.is_text()));
            }
        }
    }
    Ok(false)
}

/// Whether an event keeps the value of `object` for its reports, if that is one of its parameters. A struct, an array
/// or a container has none.
pub fn has_value(object: &Object, span: Span) -> Result<bool> {
    let (object, is_reference) = match (object.shape()?, &object.kind) {
        (Some(TypeShape::Reference(referent)), Some(kind)) => (Object::of_type(kind.sibling(referent)), true),
        _ => (object.clone(), false),
    };
    Ok(match behind_wrappers(object, span)? {
        (_, Some(Contents::Sequence(sequence))) => sequence.is_text(),
        (_, Some(contents)) => matches!(contents, Contents::Pointer(_) | Contents::Interface(_)),
        (object, None) => !is_reference && !object.is_aggregate()?,
    })
}

/// Whether `object` says more than its value does, as a string also has a length of any size, and members.
pub fn is_more_than_value(object: &Object, span: Span) -> Result<bool> {
    Ok(object.is_aggregate()? || is_borrowed_text(object, span)?)
}

/// The object that `object` holds or points to, if it is a wrapper, an optional, or any kind of pointer.
fn inside(binder: &mut Binder, object: &Object, span: Span) -> Result<Option<Object>> {
    let pointer = match (standard::contents(object, span)?, object.shape()?) {
        (Some(Contents::Wrapper(inner)), _) => return Ok(Some(inner)),
        (Some(Contents::Optional { is_present, value }), _) => {
            return Ok(Some(Object { storage: value.storage.provided(Requirement::Present, &is_present), ..value }));
        }
        (Some(Contents::Pointer((address, kind))), _) => (binder.saved_if_at_entry(object, address), kind),
        (_, Some(TypeShape::Reference(_))) => return binder.referent(object.clone(), span).map(Some),
        (_, Some(TypeShape::Pointer(_))) => binder.read_plain(Operand::Object(object.clone()), span)?,
        _ => return Ok(None),
    };
    let is_typed = matches!(pointer, (_, Type::Pointer(Some(_))));
    is_typed.then(|| binder.pointee(pointer, None, span)).transpose()
}

/// `object`, followed by each object that the one before holds or points to.
pub fn layers(binder: &mut Binder, object: Object, span: Span) -> Result<Vec<Object>> {
    let mut layers = vec![object];
    while layers.len() < MOST_LAYERS
        && let Some(inner) = inside(binder, &layers[layers.len() - 1], span)?
    {
        layers.push(inner);
    }
    Ok(layers)
}

/// Resolves `object.name`. The innermost layer gives the member if it has one of that name, so the members of a smart
/// pointer itself hide none of what it points to. Otherwise the outermost one that has it does, so that a path through
/// a library's own members, such as `cell.value.value`, takes one layer at a time.
pub fn field(binder: &mut Binder, object: Object, name: &Name, span: Span) -> Result<Object> {
    let mut layers = layers(binder, object, span)?;
    let innermost = layers.len() - 1;
    let mut owner = innermost;
    for position in [innermost].into_iter().chain(0..innermost) {
        if layers[position].has_member(&name.text)? {
            owner = position;
            break;
        }
    }
    let owner = layers.swap_remove(owner);
    if !owner.has_member(&name.text)? && matches!(standard::contents(&owner, span)?, Some(Contents::Interface(_))) {
        let text = binder.excerpt(span);
        let error = binder.error(span, format!("`{text}` is an interface, which has no fields"));
        bail!(error.help(format!("give it the type that it holds, as in `((main.Conn *){text}).{}`", name.text)));
    }
    binder.member(&owner, name, span)
}

/// Resolves `*object`, where that is not a plain pointer.
pub fn dereference(binder: &mut Binder, object: Object, span: Span) -> Result<Object> {
    let (object, contents) = unwrapped(binder, object, span)?;
    if matches!(contents, Some(Contents::Optional { .. }))
        && let Some(value) = inside(binder, &object, span)?
    {
        return Ok(value);
    }
    let pointer = binder.read_plain(Operand::Object(object), span)?;
    binder.pointee(pointer, None, span)
}

/// Which pointers are followed in the search for a container.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Follow {
    Never,
    /// Those of Rust and Go, which index what a pointer points to. In C and C++, `p[1]` is the object after `*p`.
    Implicit,
    Always,
}

pub enum Container {
    /// An array of the language itself, with its length if that is known.
    Array(Option<u64>),
    Sequence(Sequence),
    Counted(Expr),
}

/// The container that `operand` is or leads to, if any, with the object that is that container.
pub fn container(
    binder: &mut Binder,
    mut operand: Operand,
    follow: Follow,
    span: Span,
) -> Result<Option<(Object, Container)>> {
    let mut last_pointer = None;
    for _ in 0..MOST_LAYERS {
        let object = match operand {
            Operand::Object(object) => object,
            Operand::Value(address, Type::Pointer(Some(pointee))) if follow != Follow::Never => {
                let is_array = matches!(pointee.describe()?.shape, TypeShape::Array { .. });
                if is_of(&pointee, Language::C)? && (is_array || follow == Follow::Implicit) {
                    return Ok(None);
                }
                last_pointer = Some(address.clone());
                binder.pointee((address, Type::Pointer(Some(pointee))), None, span)?
            }
            Operand::Value(..) => return Ok(None),
        };
        let (object, contents) = unwrapped(binder, object, span)?;
        let container = match (contents, object.shape()?) {
            (Some(Contents::Sequence(sequence)), _) => Container::Sequence(sequence),
            // Go's maps and channels are pointers, and one that is `nil` is empty.
            (Some(Contents::Counted(length)), _) if is_in_language(&object, Language::Go)? => {
                Container::Counted(Expr::choice(last_pointer.unwrap_or(Expr::Integer(1)), length, Expr::Integer(0)))
            }
            (Some(Contents::Counted(length)), _) => Container::Counted(length),
            (Some(Contents::Unknown), _) if last_pointer.is_none() => {
                return Err(unknown_layout(binder, &object, span)?);
            }
            (None, Some(TypeShape::Array { length, .. })) => Container::Array(length.filter(|&length| length > 0)),
            (Some(Contents::Pointer(_)), _) | (None, Some(TypeShape::Pointer(_))) => {
                let (address, kind) = binder.read_plain(Operand::Object(object), span)?;
                operand = Operand::Value(address, kind);
                continue;
            }
            _ => return Ok(None),
        };
        return Ok(Some((object, container)));
    }
    Ok(None)
}

/// The address of the first element of `sequence`, which `object` is. If that is a parameter of a call that has
/// returned, the elements are still there only if they are not its own.
pub fn first_element(binder: &mut Binder, object: &Object, sequence: &Sequence, span: Span) -> Result<Expr> {
    if object.at_entry && binder.phase != Phase::Entry && !sequence.is_view {
        let text = binder.excerpt(span);
        let error = binder.error(span, format!("`{text}` is passed by value, so the call may have freed its elements"));
        bail!(error.help(format!("read them when the call starts, as in `old({text}[0])`")));
    }
    binder.require_watched(&sequence.start, span)?;
    Ok(binder.saved_if_at_entry(object, sequence.start.clone()))
}

/// The error for an element of a container of which only the length can be read.
pub fn only_counted(binder: &Binder, span: Span) -> anyhow::Error {
    let text = binder.excerpt(span);
    binder
        .error(span, format!("the elements of `{text}` cannot be read"))
        .help(format!("`#{text}` is their number"))
        .into()
}

/// Resolves `operand[index]` if `operand` is or leads to a container whose length is known.
pub fn element(binder: &mut Binder, operand: Operand, index: &Expr, span: Span) -> Result<Option<Operand>> {
    if let Operand::Value(text, Type::Text) = operand {
        return Ok(Some(Operand::Value(Expr::TextByte(Box::new(text), Box::new(index.clone())), Type::Integer)));
    }
    let (object, sequence) = match container(binder, operand, Follow::Implicit, span)? {
        None => return Ok(None),
        Some((array, Container::Array(_))) => return Ok(binder.element(&array, index, span)?.map(Operand::Object)),
        Some((_, Container::Counted(_))) => return Err(only_counted(binder, span)),
        Some((object, Container::Sequence(sequence))) => (object, sequence),
    };
    let start = first_element(binder, &object, &sequence, span)?;
    let length = binder.saved_if_at_entry(&object, sequence.length);
    let index = Expr::Bounded { index: Box::new(index.clone()), length: Box::new(length) };
    Ok(Some(match sequence.element {
        Some(element) => Operand::Object(binder.pointee((start, Type::Pointer(Some(element))), Some(index), span)?),
        None => {
            let byte = Expr::Load(Box::new(Expr::binary(BinaryOp::Add, start, index)), 1);
            Operand::Value(byte.viewed(View::Integer { bits: 8, signed: false }), Type::Integer)
        }
    }))
}

/// Resolves the cast of `operand` to the type `to`.
pub fn cast(binder: &mut Binder, operand: Operand, to: &CastType, span: Span) -> Result<Operand> {
    let (value, kind) = match (to, binder.scope) {
        (CastType::Integer(integer), _) => binder.convert(operand, *integer, span)?,
        (CastType::Pointer { pointee, stars }, Scope::Program(program)) => {
            let (address, _) = binder.convert(operand, TypeName::Ptr, span)?;
            let mut pointee = if pointee == "void" { None } else { Some(program.type_named(pointee, span, binder)?) };
            for _ in 1..*stars {
                pointee = pointee.and_then(|kind| Some(kind.sibling(kind.id.pointer()?)));
            }
            (address, Type::Pointer(pointee))
        }
        // Only a program has types.
        (CastType::Pointer { .. }, _) => return Ok(operand),
    };
    Ok(Operand::Value(value, kind))
}
