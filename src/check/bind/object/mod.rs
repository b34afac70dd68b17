//! The program's objects, and how to read values out of them.
//!
//! This file has the types of C. [`standard`] describes those of the standard libraries, [`access`] reads through them,
//! [`text_part`] cuts long strings short, and [`enums`] has Rust's enums.

pub mod access;
pub mod enums;
pub mod standard;
pub mod text_part;

use std::rc::Rc;

use anyhow::{Context, Result, bail};
use indexmap::IndexSet;

use self::standard::size_of_type;
use super::{Binder, Phase, Scope};
use crate::base::address::LoadBias;
use crate::base::source::Span;
use crate::engine::bound::{Expr, Requirement, View};
use crate::lang::ir::{BinaryOp, Name, TypeName};
use crate::target::probe::frame;
use crate::target::symbols::{self, Location, Member, Module, Operator, Term, TypeId, TypeShape};

/// The static type of an expression in a property, as far as it is known before the program runs.
#[derive(Clone)]
pub enum Type {
    Integer,
    Float,
    Text,
    Pointer(Option<TypeRef>),
    /// A machine word of unknown type, as when there is no debug information. It can be printed, be compared for
    /// equality, or be the key that selects an automaton's instance, but arithmetic on it is refused.
    Opaque,
    /// Whether an optional or a slice of Go's holds something. It can only be tested, or be compared with `NULL`.
    Presence,
    /// An interface of Go's, which can be a key, or be compared with `nil`, a pointer or another interface.
    Interface,
    /// The type is known only at run time, as for a variable of the property or a value from a trace file.
    Dynamic,
}

/// An expression whose names have been resolved, with its static type.
pub type Typed = (Expr, Type);

/// A type in the debug information of a module.
#[derive(Clone)]
pub struct TypeRef {
    pub module: Rc<Module>,
    pub id: TypeId,
}

impl TypeRef {
    pub fn describe(&self) -> Result<Rc<symbols::Type>> {
        self.module.describe(self.id)
    }

    /// A reference to the type `id` in the debug information of the same executable or library as `self`.
    pub fn sibling(&self, id: TypeId) -> TypeRef {
        TypeRef { module: self.module.clone(), id }
    }

    pub fn is_char(&self) -> Result<bool> {
        self.describe().map(|described| described.size == 1 && matches!(described.shape, TypeShape::Integer { .. }))
    }
}

/// A resolved expression: either a value, or an lvalue of the monitored program that has not been read yet.
#[derive(Clone)]
pub enum Operand {
    Value(Expr, Type),
    Object(Object),
}

/// Where a variable of the monitored program is stored: in memory, in a register, in several pieces, or nowhere. It is
/// a DWARF location, translated to expressions that the JIT can compile.
#[derive(Clone)]
pub enum Storage {
    /// The object is in memory, at this address.
    Memory(Expr),
    /// The object has no address, and this word is its value.
    Word(Expr),
    /// The object is split over several places, each given with its size in bytes.
    Pieces(Vec<(u64, Storage)>),
    /// The object has been optimised out.
    Missing,
}

/// A variable of the program, or a field or an element of one.
#[derive(Clone)]
pub struct Object {
    pub storage: Storage,
    /// The distance in bytes from the start of `storage`.
    pub offset: u64,
    /// The bits that a bit-field takes, counted from `offset`.
    pub bits: Option<std::ops::Range<u8>>,
    pub kind: Option<TypeRef>,
    /// Whether this is a parameter of the monitored function that a property reads when the function returns. Its
    /// register or stack slot may have been reused by then, so the value must be saved on entry.
    pub at_entry: bool,
    /// For the payload of a variant with only one field, that field's name.
    pub sole_field: Option<String>,
}

impl Storage {
    pub fn of(place: &Location, bias: LoadBias) -> Storage {
        let storage = |term, make: fn(Expr) -> Storage| word_of(term, bias).map_or(Storage::Missing, make);
        match place {
            Location::Memory(address) => storage(address, Storage::Memory),
            Location::Value(value) => storage(value, Storage::Word),
            Location::Pieces(pieces) => {
                Storage::Pieces(pieces.iter().map(|(size, place)| (*size, Storage::of(place, bias))).collect())
            }
            Location::OptimisedOut => Storage::Missing,
        }
    }

    /// This storage, of which every read is undefined unless `condition` holds.
    pub fn provided(&self, requirement: Requirement, condition: &Expr) -> Storage {
        let guarded = |word: &Expr| word.clone().provided(requirement, condition.clone());
        match self {
            Storage::Memory(address) => Storage::Memory(guarded(address)),
            Storage::Word(word) => Storage::Word(guarded(word)),
            Storage::Pieces(pieces) => Storage::Pieces(
                pieces.iter().map(|(size, piece)| (*size, piece.provided(requirement, condition))).collect(),
            ),
            Storage::Missing => Storage::Missing,
        }
    }

    /// An expression whose low `size` bytes, up to eight, are the bytes at `offset` in this storage. `None` if some of
    /// them are not available.
    fn word(&self, offset: u64, size: u64) -> Option<Expr> {
        let bits = |bytes: u64| Expr::Integer(8 * i128::from(bytes));
        let combine = |low: Expr, low_size: u64, high: Expr| {
            let low = low.viewed(View::Integer { bits: 8 * low_size as u8, signed: false });
            Expr::word(Operator::Or, low, Expr::word(Operator::ShiftLeft, high, bits(low_size)))
        };
        match self {
            Storage::Memory(address) if size.is_power_of_two() => {
                Some(Expr::Load(Box::new(address.clone().plus(offset)), size as u8))
            }
            Storage::Memory(_) => {
                let first = 1 << size.checked_ilog2()?;
                Some(combine(self.word(offset, first)?, first, self.word(offset + first, size - first)?))
            }
            Storage::Word(word) if offset == 0 => Some(word.clone()),
            Storage::Word(word) => {
                (offset.checked_add(size)? <= 8).then(|| Expr::word(Operator::ShiftRight, word.clone(), bits(offset)))
            }
            Storage::Pieces(pieces) => {
                let mut inside = offset;
                let mut pieces = pieces.iter();
                let (length, piece) = loop {
                    let (length, piece) = pieces.next()?;
                    if inside < *length {
                        break (length, piece);
                    }
                    inside -= length;
                };
                let here = size.min(length - inside);
                let low = piece.word(inside, here)?;
                Some(if here == size { low } else { combine(low, here, self.word(offset + here, size - here)?) })
            }
            Storage::Missing => None,
        }
    }
}

/// Translates `term`, a DWARF location expression, for a module whose load addresses are offset by `bias`. Returns
/// `None` if it uses a register that the monitor's probes do not save.
fn word_of(term: &Term, bias: LoadBias) -> Option<Expr> {
    Some(match *term {
        Term::Constant(value) => Expr::Integer(value.into()),
        Term::Address(address) => Expr::Integer(bias.to_process(address).into()),
        Term::Register(number) => Expr::Frame(frame::slot_of(number)?),
        Term::ThreadPointer => Expr::Frame(frame::THREAD_POINTER),
        Term::Load(ref address, size) => Expr::Load(Box::new(word_of(address, bias)?), size),
        Term::Binary(operator, ref left, ref right) => {
            Expr::word(operator, word_of(left, bias)?, word_of(right, bias)?)
        }
    })
}

impl Object {
    pub fn new(storage: Storage, kind: Option<TypeRef>) -> Object {
        Object { storage, offset: 0, bits: None, kind, at_entry: false, sole_field: None }
    }

    /// An object that is nowhere, for asking what one of the type `kind` would be like.
    pub fn of_type(kind: TypeRef) -> Object {
        Object::new(Storage::Missing, Some(kind))
    }

    pub fn shape(&self) -> Result<Option<TypeShape>> {
        self.kind.as_ref().map(|kind| Ok(kind.describe()?.shape.clone())).transpose()
    }

    /// Whether this is a struct, an array or anything else that is no number and no pointer.
    pub fn is_aggregate(&self) -> Result<bool> {
        Ok(matches!(
            self.shape()?,
            Some(TypeShape::Record(_) | TypeShape::Array { .. } | TypeShape::Reference(_) | TypeShape::Unsupported)
        ))
    }

    pub fn part(&self, offset: u64, id: TypeId) -> Object {
        let kind = self.kind.as_ref().map(|kind| kind.sibling(id));
        Object {
            storage: self.storage.clone(),
            offset: self.offset.wrapping_add(offset),
            bits: None,
            kind,
            at_entry: self.at_entry,
            sole_field: None,
        }
    }

    /// The members that a rule means by `name`. There are several if bases hide each other's.
    pub fn members_named(&self, name: &str) -> Result<Vec<Object>> {
        let Some(described) = self.kind.as_ref().map(TypeRef::describe).transpose()? else { return Ok(Vec::new()) };
        let TypeShape::Record(members) = &described.shape else { return Ok(Vec::new()) };
        let named = members.iter().filter(|member| member.is_called(name));
        Ok(named
            .map(|member| Object { bits: member.bits.clone(), ..self.part(member.offset, member.type_id) })
            .collect())
    }

    pub fn has_member(&self, name: &str) -> Result<bool> {
        Ok(!self.members_named(name)?.is_empty())
    }

    /// The value of the object as it is now, or `None` unless it is a number or a pointer.
    pub fn scalar(&self, span: Span) -> Result<Option<Typed>> {
        let Some(kind) = &self.kind else {
            return Ok(Some((self.word(0, 8, span).viewed(View::Address), Type::Opaque)));
        };
        let described = kind.describe()?;
        let whole = |view| self.word(0, described.size, span).viewed(view);
        Ok(Some(match (&described.shape, &self.bits, described.size) {
            (TypeShape::Integer { .. } | TypeShape::Bool, Some(bits), _) if bits.end <= 64 => {
                let word = self.word(0, bits.end.div_ceil(8).into(), span);
                let signed = matches!(described.shape, TypeShape::Integer { signed: true });
                let shifted = Expr::word(Operator::ShiftRight, word, Expr::Integer(bits.start.into()));
                (shifted.viewed(integer(bits.len() as u64, signed)), Type::Integer)
            }
            (TypeShape::Integer { signed }, None, size @ 1..=8) => (whole(integer(8 * size, *signed)), Type::Integer),
            (TypeShape::Bool, None, size @ 1..=8) => (whole(integer(8 * size, false)), Type::Integer),
            (TypeShape::Float, _, 4) => (whole(View::Float), Type::Float),
            (TypeShape::Float, _, 8) => (whole(View::Double), Type::Float),
            (TypeShape::Pointer(pointee), ..) => {
                (self.word(0, 8, span).viewed(View::Address), Type::Pointer(pointee.map(|id| kind.sibling(id))))
            }
            _ => return Ok(None),
        }))
    }

    pub fn word(&self, offset: u64, size: u64, span: Span) -> Expr {
        let word = (1..=8).contains(&size).then(|| self.storage.word(self.offset.wrapping_add(offset), size));
        word.flatten().unwrap_or(Expr::Missing(span))
    }
}

/// The size in bytes of `declared`, a type annotation in a property such as the `int` of `arg 0 as n : int`. Without an
/// annotation the size is 8.
pub fn size_of(declared: Option<TypeName>) -> u64 {
    match declared {
        Some(TypeName::Bool) => 1,
        Some(TypeName::Int | TypeName::Float) => 4,
        Some(TypeName::Sized { bytes, .. }) => bytes.into(),
        Some(TypeName::Ptr | TypeName::Double | TypeName::Str) | None => 8,
    }
}

fn integer(bits: u64, signed: bool) -> View {
    View::Integer { bits: bits.clamp(1, 64) as u8, signed }
}

impl Binder<'_> {
    /// Fails if `address` comes from a pointer while an invariant is being checked at every write to its variables,
    /// because no watchpoint would see that memory change.
    pub(super) fn require_watched(&self, address: &Expr, span: Span) -> Result<()> {
        match self.scope {
            Scope::Program(program) => program.require_watched(address, span, self),
            _ => Ok(()),
        }
    }

    /// Returns `value`, which is read from `object`. If the object is a parameter of a call that has returned, it may
    /// be gone by then, so this returns a copy of the value that is saved when the call starts.
    pub(super) fn saved_if_at_entry(&mut self, object: &Object, value: Expr) -> Expr {
        if object.at_entry && self.phase != Phase::Entry { Expr::Saved(self.saved.insert_full(value).0) } else { value }
    }

    /// The object that `object` refers to if it is a C++ reference, and otherwise `object` itself.
    pub(super) fn referent(&mut self, object: Object, span: Span) -> Result<Object> {
        let (Some(TypeShape::Reference(id)), Some(kind)) = (object.shape()?, &object.kind) else { return Ok(object) };
        let address = self.saved_if_at_entry(&object, object.word(0, 8, span).viewed(View::Address));
        self.require_watched(&address, span)?;
        Ok(Object::new(Storage::Memory(address), Some(kind.sibling(id))))
    }

    pub(super) fn address(&self, object: &Object, span: Span) -> Result<Expr> {
        match &object.storage {
            Storage::Memory(address) if !object.at_entry || self.phase == Phase::Entry => {
                Ok(address.clone().plus(object.offset).viewed(View::Address))
            }
            Storage::Missing => Ok(Expr::Missing(span)),
            _ => {
                bail!(self.error(span, format!("`{}` has no address here: it is passed by value", self.excerpt(span))))
            }
        }
    }

    /// The value of `operand`. As in C, an array stands for the address of its first element.
    pub(super) fn read(&mut self, operand: Operand, span: Span) -> Result<Typed> {
        if matches!(&operand, Operand::Object(object) if access::is_borrowed_text(object, span)?)
            && let Some(text) = access::text_behind(self, operand.clone(), span)?
        {
            return Ok(text);
        }
        self.read_plain(operand, span)
    }

    /// Like [`Binder::read`], but a pointer is always its address, even if Rust takes it for the string that it borrows.
    pub(super) fn read_plain(&mut self, operand: Operand, span: Span) -> Result<Typed> {
        let object = match operand {
            Operand::Value(value, kind) => return Ok((value, kind)),
            Operand::Object(object) => match access::unwrapped(self, object, span)? {
                (object, Some(contents)) => return access::value_of(self, &object, contents, span),
                (object, None) => object,
            },
        };
        if let Some((value, kind)) = object.scalar(span)? {
            return Ok((self.saved_if_at_entry(&object, value), kind));
        }
        let kind = object.kind.as_ref().context("an object without a type is a word")?;
        let described = kind.describe()?;
        let text = self.excerpt(span);
        let help = match (&described.shape, &described.variants) {
            (TypeShape::Array { element, .. }, _) => {
                return Ok((self.address(&object, span)?, Type::Pointer(Some(kind.sibling(*element)))));
            }
            (_, Some(variants)) => enums::how_to_read(text, variants),
            (TypeShape::Record(members), _) => {
                format!("take its address with `&`, or name a field; {}", fields(members))
            }
            _ => "expressions use integers of up to 64 bits, float, double, pointers and strings".to_owned(),
        };
        bail!(self.error(span, format!("`{text}` has the type `{}`, which is not a value", described.name)).help(help))
    }

    /// Like [`Binder::read_text`], but a pointer to a string of a standard type is read as that string too.
    pub(super) fn read_as_string(&mut self, operand: Operand, span: Span) -> Result<Typed> {
        match access::text_behind(self, operand.clone(), span)? {
            Some(text) => Ok(text),
            None => self.read_text(operand, span),
        }
    }

    /// Like [`Binder::read`], but an array of `char` or a pointer to `char` is read as a string.
    pub(super) fn read_text(&mut self, operand: Operand, span: Span) -> Result<Typed> {
        let capacity = match &operand {
            Operand::Object(object) => match object.shape()? {
                Some(TypeShape::Array { length, .. }) => length.filter(|&length| length > 0),
                _ => None,
            },
            Operand::Value(..) => None,
        };
        match self.read(operand, span)? {
            (address, Type::Pointer(Some(pointee))) if pointee.is_char()? => {
                self.require_watched(&address, span)?;
                Ok((Expr::CString { address: Box::new(address), capacity }, Type::Text))
            }
            other => Ok(other),
        }
    }

    /// Converts `operand` to the type that an event's parameter is annotated with, such as the `int` of `arg 0 as n :
    /// int`.
    pub(super) fn convert(&mut self, operand: Operand, declared: TypeName, span: Span) -> Result<Typed> {
        let (value, kind) = match operand {
            Operand::Object(object) if object.kind.is_none() => {
                let word = object.word(0, size_of(Some(declared)), span);
                let word =
                    if matches!(declared, TypeName::Ptr | TypeName::Str) { word.viewed(View::Address) } else { word };
                (self.saved_if_at_entry(&object, word), Type::Opaque)
            }
            operand if declared == TypeName::Str => self.read_as_string(operand, span)?,
            operand if declared == TypeName::Ptr => self.read_plain(operand, span)?,
            operand => self.read(operand, span)?,
        };
        let is_not_zero = |value| Expr::binary(BinaryOp::NotEqual, value, Expr::Integer(0));
        Ok(match (declared, kind) {
            (TypeName::Str, Type::Text) => (value, Type::Text),
            (TypeName::Bool, Type::Presence | Type::Interface) => (is_not_zero(value), Type::Integer),
            (TypeName::Ptr, Type::Interface) => (value, Type::Pointer(None)),
            (TypeName::Float | TypeName::Double, Type::Float) => (value, Type::Float),
            (TypeName::Float | TypeName::Double, Type::Integer) => {
                (Expr::binary(BinaryOp::Add, value, Expr::Float(0)), Type::Float)
            }
            (TypeName::Float, Type::Opaque) => (value.viewed(View::Float), Type::Float),
            (TypeName::Double, Type::Opaque) => (value.viewed(View::Double), Type::Float),
            (TypeName::Float | TypeName::Double, kind)
            | (_, kind @ (Type::Float | Type::Text | Type::Presence | Type::Interface)) => {
                bail!(self.error(
                    span,
                    format!("`{}` is {}, so it cannot have the declared type", self.excerpt(span), kind.name())
                ))
            }
            (TypeName::Str, _) => (Expr::CString { address: Box::new(value), capacity: None }, Type::Text),
            (TypeName::Int, Type::Integer) => (value, Type::Integer),
            (TypeName::Int, Type::Opaque) => (value.viewed(integer(32, true)), Type::Integer),
            (TypeName::Int, _) => (value.viewed(integer(64, false)), Type::Integer),
            (TypeName::Sized { bytes, signed }, _) => {
                (value.viewed(integer(8 * u64::from(bytes), signed)), Type::Integer)
            }
            (TypeName::Bool, Type::Opaque) => (is_not_zero(value.viewed(integer(8, false))), Type::Integer),
            (TypeName::Bool, _) => (is_not_zero(value), Type::Integer),
            (TypeName::Ptr, kind @ Type::Pointer(_)) => (value, kind),
            (TypeName::Ptr, _) => (value.viewed(View::Address), Type::Pointer(None)),
        })
    }

    /// The lvalue `pointer[index]`, or `*pointer` without an `index`. If the pointer's type is unknown, the element
    /// size comes from the type annotation of the event parameter being resolved, such as the `int` of `arg 0[2] as n :
    /// int`.
    pub(super) fn pointee(&self, (address, kind): Typed, index: Option<Expr>, span: Span) -> Result<Object> {
        let pointee = match kind {
            Type::Pointer(pointee) => pointee,
            Type::Opaque | Type::Dynamic => None,
            kind => bail!(self.error(span, format!("`{}` is {}, not a pointer", self.excerpt(span), kind.name()))),
        };
        self.require_watched(&address, span)?;
        let size = pointee.as_ref().map_or(Ok(size_of(self.declared)), size_of_type)?;
        let address = match index {
            None => address,
            Some(Expr::Integer(index)) => address.plus((index as u64).wrapping_mul(size)),
            Some(index) => Expr::binary(
                BinaryOp::Add,
                address,
                Expr::binary(BinaryOp::Multiply, index, Expr::Integer(size.into())),
            ),
        };
        Ok(Object::new(Storage::Memory(address), pointee))
    }

    /// An element of an array whose length is known, or `None` if the object is anything else.
    pub(super) fn element(&self, array: &Object, index: &Expr, span: Span) -> Result<Option<Object>> {
        let (Some(TypeShape::Array { element, length: Some(length @ 1..) }), Some(kind)) =
            (array.shape()?, &array.kind)
        else {
            return Ok(None);
        };
        let element_type = kind.sibling(element);
        if let Some(index) = constant(index).filter(|&index| index < length) {
            return Ok(Some(array.part(index.wrapping_mul(size_of_type(&element_type)?), element)));
        }
        let first = (self.address(array, span)?, Type::Pointer(Some(element_type)));
        self.pointee(
            first,
            Some(Expr::Bounded { index: Box::new(index.clone()), length: Box::new(Expr::Integer(length.into())) }),
            span,
        )
        .map(Some)
    }

    pub(super) fn member(&self, record: &Object, name: &Name, span: Span) -> Result<Object> {
        if let Some(payload) = enums::payload(self, record, name, span)? {
            return Ok(payload);
        }
        let described = record.kind.as_ref().map(TypeRef::describe).transpose()?;
        let Some((TypeShape::Record(members), type_name)) =
            described.as_ref().map(|described| (&described.shape, &described.name))
        else {
            let error = self.error(span, format!("`{}` has no fields that are known", self.excerpt(span)));
            bail!(match described {
                Some(described) if described.size == 0 => error.help(format!(
                    "the debug information only declares its type, `{}`; with Clang, compile with -fstandalone-debug",
                    described.name
                )),
                Some(described) => error.help(format!("its type is `{}`", described.name)),
                None => error
                    .help("give it a type, as in `((struct job *)arg)->id`, and compile with -g if that is missing"),
            })
        };
        let Some(member) = record.members_named(&name.text)?.into_iter().next() else {
            let error = self.error(name.span, format!("`{type_name}` has no field `{}`", name.text));
            bail!(error.suggest(&name.text, members.iter().map(|member| &member.name)).help(fields(members)))
        };
        Ok(member)
    }
}

/// The most fields that an error lists.
const MOST_FIELDS_LISTED: usize = 40;

/// Says which fields a struct with `members` has.
pub fn fields(members: &[Member]) -> String {
    // A class can hide a member of its base, and GCC names the pointer to the virtual table `_vptr.Class`.
    let all = IndexSet::<_>::from_iter(members.iter().map(Member::written_name).filter(|name| !name.contains('.')));
    let names = Vec::from_iter(all.iter().copied().take(MOST_FIELDS_LISTED));
    match all.len() - names.len() {
        _ if names.is_empty() => "it has no fields".to_owned(),
        0 => format!("it has `{}`", names.join("`, `")),
        more => format!("it has `{}`, and {more} more that `monitor list` shows", names.join("`, `")),
    }
}

fn constant(value: &Expr) -> Option<u64> {
    if let Expr::Integer(value) = value { u64::try_from(*value).ok() } else { None }
}

impl Type {
    pub fn name(&self) -> &'static str {
        match self {
            Type::Integer => "an integer",
            Type::Float => "a floating-point number",
            Type::Text => "a string",
            Type::Pointer(_) => "a pointer",
            Type::Opaque => "a word with no type",
            Type::Presence => "something that may be empty",
            Type::Interface => "an interface",
            Type::Dynamic => "a variable",
        }
    }
}
