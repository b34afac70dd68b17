//! Function literals and composite literals.

use gosyn::ast::{self, Element, Expression};

use super::{Lowering, Typed};
use crate::go::source::ir::{Expr, Instr};
use crate::go::source::types::{self, StructField, Type, TypeId};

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
            Type::Struct(fields) => self.struct_literal(literal, ty, &fields),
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

    fn struct_literal(&mut self, literal: &'a ast::LiteralValue, ty: TypeId, fields: &[StructField]) -> Expr {
        let (mut given, mut promoted) = (Vec::new(), Vec::new());
        for (position, element) in literal.values.iter().enumerate() {
            let key = if let Some(Element::Expr(Expression::Ident(key))) = &element.key { Some(key) } else { None };
            let index = key.map_or(Some(position), |key| fields.iter().position(|field| *field.name == key.name));
            if let Some(index) = index.filter(|&index| index < fields.len()) {
                given.push((index, self.element(&element.val, fields[index].ty)));
            } else if let Some(key) = key {
                // Since Go 1.27, a key may name a field of an embedded struct.
                let name = key.name.as_str().into();
                let (_, field_type) = self.program.types.select(Expr::UNKNOWN, ty, &name);
                promoted.push((name, self.element(&element.val, field_type)));
            }
        }
        if promoted.is_empty() {
            return Expr::Composite(ty, given);
        }
        let (whole, _) = self.temporary((Expr::Composite(ty, given), ty));
        for (name, value) in promoted {
            let (field, _) = self.program.types.select(whole.clone(), ty, &name);
            self.emit(Instr::Assign(field, value));
        }
        whole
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
            Element::LitValue(literal) => self.nested(Expr::UNKNOWN, |lowering| lowering.composite(literal, ty).0),
        }
    }
}
