//! Function literals and composite literals.

use gosyn::ast::{self, Element, Expression};

use super::{Lowering, Typed};
use crate::go::source::ir::{Expr, Instr};
use crate::go::source::types::{self, Type, TypeId};

impl<'a> Lowering<'a> {
    pub(super) fn closure(&mut self, literal: &'a ast::FuncLit) -> Typed {
        let prefix = if self.context.enclosing.len() > 1 { "" } else { "func" };
        let outer = &mut self.context.builder;
        outer.closures += 1;
        let name = format!("{}.{prefix}{}", outer.function.name, outer.closures);
        let function = self.new_function(name);
        self.function(function, None, &literal.typ, Some(&literal.body));
        (Expr::Closure(function), self.signature(&literal.typ))
    }

    pub(super) fn composite_literal(&mut self, literal: &'a ast::CompositeLit) -> Typed {
        let mut ty = self.type_of(&literal.typ);
        if let Expression::TypeArray(array) = &*literal.typ
            && matches!(*array.len, Expression::Ellipsis(_))
            && literal.val.values.iter().all(|entry| entry.key.is_none())
        {
            let element = self.program.types.element(ty);
            ty = self.program.types.intern(Type::Array(Some(literal.val.values.len()), element));
        }
        self.composite(&literal.val, ty)
    }

    fn composite(&mut self, literal: &'a ast::LiteralValue, ty: TypeId) -> Typed {
        let value = match self.program.types.underlying(ty).clone() {
            Type::Pointer(pointee) if !matches!(self.program.types.underlying(pointee), Type::Pointer(_)) => {
                let value = self.composite(literal, pointee);
                return self.address(value);
            }
            Type::Struct(fields) => {
                let mut given = Vec::new();
                for (position, element) in literal.values.iter().enumerate() {
                    let index = match &element.key {
                        Some(Element::Expr(Expression::Ident(key))) => fields.iter().position(|f| *f.name == key.name),
                        _ => Some(position).filter(|&position| position < fields.len()),
                    };
                    given.extend(index.map(|index| (index, self.element(&element.val, fields[index].ty))));
                }
                Expr::Composite(ty, given)
            }
            Type::Slice(element) | Type::Array(_, element) => return self.sequence(literal, ty, element),
            Type::Map(key, value) => {
                let entries = literal.values.iter().filter_map(|entry| {
                    Some((self.element(entry.key.as_ref()?, key), self.element(&entry.val, value)))
                });
                Expr::Map(ty, entries.collect())
            }
            _ if literal.values.is_empty() => Expr::Zero(ty),
            _ => {
                if let (channel @ Expr::Member(_), types::FOREIGN_CHANNEL) =
                    self.program.types.select(Expr::FOREIGN, ty, &"C".into())
                {
                    // A timer that is written out may be given any channel.
                    self.emit(Instr::Assign(channel, Expr::FOREIGN));
                }
                let keys_and_values = literal.values.iter().flat_map(|entry| entry.key.iter().chain([&entry.val]));
                Expr::Foreign(keys_and_values.map(|part| self.element(part, types::ANY)).collect())
            }
        };
        (value, ty)
    }

    fn sequence(&mut self, literal: &'a ast::LiteralValue, ty: TypeId, element: TypeId) -> Typed {
        let (mut given, mut next, mut indices_known) = (Vec::new(), 0, true);
        for entry in &literal.values {
            if let Some(key) = &entry.key {
                let index = self.element(key, types::INT).as_size();
                indices_known &= index.is_some();
                next = index.unwrap_or(next);
            }
            given.push((next, self.element(&entry.val, element)));
            next += 1;
        }
        let value = Expr::Composite(ty, given);
        if indices_known {
            return (value, ty);
        }
        (Expr::Slice(value.into(), Box::new([Some(Expr::UNKNOWN), None, None])), ty)
    }

    fn element(&mut self, element: &'a Element, ty: TypeId) -> Expr {
        match element {
            Element::Expr(expression) => self.value(expression, ty),
            Element::LitValue(literal) => self.composite(literal, ty).0,
        }
    }
}
