//! Rust's enums: which variant a value is, and the payload of a variant.

use anyhow::{Result, bail};

use super::{Object, Operand, Type, TypeRef, Typed, access};
use crate::base::source::Span;
use crate::check::bind::Binder;
use crate::engine::bound::{Expr, Requirement, View};
use crate::lang::ir::{self, BinaryOp, ExprKind, Name};
use crate::target::symbols::{Tag, TypeShape, Variant, VariantMark, Variants};

/// An object of the program whose type is an enum of Rust's.
struct Enum {
    object: Object,
    type_name: String,
    variants: Variants,
}

impl Enum {
    fn of(object: &Object) -> Result<Option<Enum>> {
        let described = object.kind.as_ref().map(TypeRef::describe).transpose()?;
        Ok(described.and_then(|described| {
            let variants = described.variants.clone()?;
            Some(Enum { object: object.clone(), type_name: described.name.clone(), variants })
        }))
    }

    /// The variant that is called `name`, which may start with the enum's own name, as `Option::None` does.
    fn variant(&self, binder: &Binder, name: &Name) -> Result<&Variant> {
        let last = name.last_segment();
        let is_own = name.text.rsplit("::").nth(1).is_none_or(|owner| self.type_name.split('<').next() == Some(owner));
        let Some(variant) = self.variants.list.iter().find(|variant| is_own && variant.name == last) else {
            let names = Vec::from_iter(self.variants.list.iter().map(|variant| variant.name.as_str()));
            let error = binder.error(name.span, format!("`{}` has no variant `{}`", self.type_name, name.text));
            bail!(error.suggest(last, &names).help(match names[..] {
                [] => "it has no variants".to_owned(),
                _ => format!("it has `{}`", names.join("`, `")),
            }))
        };
        Ok(variant)
    }

    /// Whether the enum is `variant`. That is undefined if its tag stands for no variant at all.
    fn holds(&self, variant: &Variant, span: Span) -> Expr {
        let Some(tag) = &self.variants.tag else {
            return Expr::Integer((variant.mark != VariantMark::Impossible).into());
        };
        let tag = TagValue::read(&self.object, tag, span);
        let is_marked = |variant: &Variant| match variant.mark {
            VariantMark::Value(value) => Some(tag.is_within(value, value)),
            VariantMark::Otherwise | VariantMark::Impossible => None,
        };
        let holds = match variant.mark {
            VariantMark::Otherwise => Expr::Not(Box::new(any(self.variants.list.iter().filter_map(is_marked)))),
            _ => any(is_marked(variant)),
        };
        let is_valid = any(tag.tag.valid.iter().map(|range| tag.is_within(*range.start(), *range.end())));
        holds.provided(Requirement::ValidTag, is_valid)
    }
}

/// The tag of one object, as the expressions for its low and high words.
struct TagValue<'a> {
    tag: &'a Tag,
    low: Expr,
    high: Option<Expr>,
}

impl<'a> TagValue<'a> {
    fn read(object: &Object, tag: &'a Tag, span: Span) -> Self {
        let word = |offset: u64, size: u64| {
            let view = View::Integer { bits: 8 * size as u8, signed: false };
            object.word(tag.offset.wrapping_add(offset), size, span).viewed(view)
        };
        TagValue { tag, low: word(0, tag.size.min(8)), high: (tag.size > 8).then(|| word(8, 8)) }
    }

    /// Whether the tag is from `first` to `last`.
    fn is_within(&self, first: u128, last: u128) -> Expr {
        let compare = |operator: BinaryOp, strictly: BinaryOp, bound: u128| {
            let half =
                |operator, word: &Expr, bound: u64| Expr::binary(operator, word.clone(), Expr::Integer(bound.into()));
            let low = half(operator, &self.low, bound as u64);
            let Some(high) = &self.high else { return low };
            let bound = (bound >> 64) as u64;
            let tie = Expr::binary(BinaryOp::And, half(BinaryOp::Equal, high, bound), low);
            if operator == BinaryOp::Equal { tie } else { any([half(strictly, high, bound), tie]) }
        };
        let at_most = || compare(BinaryOp::LessOrEqual, BinaryOp::Less, last);
        match first {
            _ if first == last => compare(BinaryOp::Equal, BinaryOp::Equal, first),
            0 if last.count_ones() == 8 * self.tag.size as u32 => Expr::Integer(1),
            0 => at_most(),
            _ => Expr::binary(BinaryOp::And, compare(BinaryOp::GreaterOrEqual, BinaryOp::Greater, first), at_most()),
        }
    }
}

/// Whether any of `conditions` holds. The tree is balanced, since an enum may have thousands of variants.
fn any(conditions: impl IntoIterator<Item = Expr>) -> Expr {
    let mut first = Vec::from_iter(conditions);
    if first.len() <= 1 {
        return first.pop().unwrap_or(Expr::Integer(0));
    }
    let second = first.split_off(first.len() / 2);
    Expr::binary(BinaryOp::Or, any(first), any(second))
}

/// Resolves `subject is name`. References to the enum are followed, as Rust's `match` follows them.
pub fn test<'a>(binder: &mut Binder<'a>, subject: &'a ir::Expr, name: &Name) -> Result<Typed> {
    let operand = match unread(binder, subject)? {
        // The result of an inlined call without debug information has neither a place nor a type.
        Operand::Value(missing @ Expr::Missing(_), Type::Integer) => return Ok((missing, Type::Integer)),
        Operand::Value(address, kind @ Type::Pointer(Some(_))) => {
            Operand::Object(binder.pointee((address, kind), None, subject.span)?)
        }
        operand => operand,
    };
    if let Operand::Object(object) = &operand {
        for layer in access::layers(binder, object.clone(), subject.span)? {
            if let Some(found) = Enum::of(&layer)? {
                let holds = found.holds(found.variant(binder, name)?, subject.span);
                return Ok((binder.saved_if_at_entry(&layer, holds), Type::Integer));
            }
        }
    }
    let error = binder.error(subject.span, format!("`{}` is not an enum of Rust's", binder.excerpt(subject.span)));
    bail!(error.help(match operand {
        Operand::Object(Object { kind: Some(kind), .. }) => format!("its type is `{}`", kind.describe()?.name),
        Operand::Object(_) | Operand::Value(_, Type::Opaque) => "it has no type, for lack of debug information".into(),
        Operand::Value(..) => "`is` asks about an object of the program; compare a value with `==`".into(),
    }))
}

/// Resolves `expr` to an object. If it is a parameter of the event, the value that the event has stored is passed over,
/// since a number has no variants.
fn unread<'a>(binder: &mut Binder<'a>, expr: &'a ir::Expr) -> Result<Operand> {
    let is_named = |name: &String| matches!(&expr.kind, ExprKind::Name(own) if own == name);
    let position = binder.parameters.iter().position(|parameter| {
        is_named(&parameter.declaration.name.text) && matches!(parameter.value, Some((_, Type::Integer)))
    });
    let Some(position) = position else { return binder.operand(expr) };
    let stored = binder.parameters[position].value.take();
    let operand = binder.operand(expr);
    binder.parameters[position].value = stored;
    operand
}

/// Resolves `object.name` if `object` is an enum. That is the variant's only field, or else the struct of its fields.
/// Reading it is undefined while the enum is another variant.
pub fn payload(binder: &Binder, object: &Object, name: &Name, span: Span) -> Result<Option<Object>> {
    let (Some(found), Some(kind)) = (Enum::of(object)?, &object.kind) else { return Ok(None) };
    let variant = found.variant(binder, name)?;
    let described = variant.fields.map(|fields| kind.module.describe(fields)).transpose()?;
    let (offset, type_id) = match (described.as_ref().map(|described| &described.shape), variant.fields) {
        (Some(TypeShape::Record(members)), _) if let [only] = &members[..] => (only.offset, only.type_id),
        (Some(TypeShape::Record(members)), Some(fields)) if !members.is_empty() => (0, fields),
        _ => {
            let error = binder.error(name.span, format!("the variant `{}` has no payload", name.text));
            bail!(error.help(format!("test for it with `{} is {}`", binder.excerpt(span), name.text)))
        }
    };
    let storage = object.storage.provided(Requirement::Variant, &found.holds(variant, span));
    let sole_field = described.and_then(|described| match &described.shape {
        TypeShape::Record(members) if members.len() == 1 => Some(members[0].written_name().to_owned()),
        _ => None,
    });
    Ok(Some(Object { storage, sole_field, ..object.part(offset, type_id) }))
}

/// Whether `payload.name` is `payload` itself, as `shape.Circle.radius` is `shape.Circle` if that variant has no other
/// field. A field of the payload's own, or of what it holds or points to, comes first.
pub fn is_sole_field(binder: &mut Binder, payload: &Object, name: &Name, span: Span) -> Result<bool> {
    if payload.sole_field.as_ref() != Some(&name.text) {
        return Ok(false);
    }
    let innermost = access::layers(binder, payload.clone(), span)?.pop();
    Ok(!innermost.map_or(Ok(false), |layer| layer.has_member(&name.text))?)
}

/// Advice on how to read the enum `subject`, which is no value itself.
pub fn how_to_read(subject: &str, variants: &Variants) -> String {
    let names = Vec::from_iter(variants.list.iter().map(|variant| variant.name.as_str()));
    format!("write `{subject} is VARIANT`, or `{subject}.VARIANT` for a payload; it has `{}`", names.join("`, `"))
}
