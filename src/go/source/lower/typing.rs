//! Type expressions.

use std::collections::BTreeMap;

use gosyn::ast::{self, Expression};

use super::syntax::{base_name, instantiation, is_variadic, pointee, unparen, written};
use super::{Entity, Lowering};
use crate::go::source::ir::library;
use crate::go::source::ir::types::{self, Named, Signature, StructField, Type, TypeId};

const INTEGERS: [&str; 11] =
    ["int", "int8", "int16", "int32", "int64", "uint", "uint8", "uint16", "uint32", "uint64", "uintptr"];

impl<'a> Lowering<'a> {
    pub(super) fn basic_type(&mut self, name: &str) -> Option<TypeId> {
        let integer = match name {
            "bool" => return Some(types::BOOL),
            "string" => return Some(types::STRING),
            "float32" | "float64" | "complex64" | "complex128" => return Some(types::FLOAT),
            "any" | "comparable" | "error" => return Some(types::ANY),
            "byte" => "uint8",
            "rune" => "int32",
            name => INTEGERS.into_iter().find(|&integer| integer == name)?,
        };
        Some(self.program.types.intern(Type::Int(integer)))
    }

    /// Whether `expression` is certainly a type. A name from outside the module may be a type even where this is false.
    pub(super) fn is_type(&mut self, expression: &'a Expression) -> bool {
        use Expression::*;
        let expression = unparen(expression);
        if let Some(inner) = pointee(expression).or(instantiation(expression).map(|(generic, _)| generic)) {
            return self.is_type(inner);
        }
        match (expression, self.entity(expression)) {
            (_, Some(entity)) => matches!(entity, Entity::Type(_)),
            (Ident(name), None) => self.basic_type(&name.name).is_some(),
            (Selector(_), None) => self.foreign_name(expression) == library::DURATION.split_once('.'),
            (TypeMap(_) | TypeArray(_) | TypeSlice(_) | TypeFunction(_) | TypeStruct(_) | TypeChannel(_), _) => true,
            (other, _) => matches!(other, TypeInterface(_)),
        }
    }

    pub(super) fn type_of(&mut self, expression: &'a Expression) -> TypeId {
        self.nested(types::VAGUE, |lowering| lowering.nested_type(unparen(expression)))
    }

    fn nested_type(&mut self, expression: &'a Expression) -> TypeId {
        if let Some((generic, arguments)) = instantiation(expression) {
            self.note_type_arguments(arguments);
            return self.type_of(generic);
        }
        let ty = match expression {
            Expression::Ident(_) | Expression::Selector(_) => return self.named_type(expression),
            Expression::TypeFunction(signature) => return self.signature(signature),
            Expression::TypeSlice(ast::SliceType { typ, .. })
            | Expression::Ellipsis(ast::Ellipsis { elt: Some(typ), .. }) => Type::Slice(self.type_of(typ)),
            Expression::TypeArray(array) => Type::Array(self.untyped(&array.len).as_size(), self.type_of(&array.typ)),
            Expression::TypeMap(map) => Type::Map(self.type_of(&map.key), self.type_of(&map.val)),
            Expression::TypeChannel(channel) => Type::Chan(self.type_of(&channel.typ)),
            Expression::TypeStruct(record) => self.record(record),
            Expression::TypeInterface(interface) => self.interface(interface),
            other => pointee(other).map_or(Type::Vague, |pointee| Type::Pointer(self.type_of(pointee))),
        };
        let ty = self.program.types.intern(ty);
        if let Expression::TypeChannel(channel) = expression {
            self.written_elements.entry(ty).or_insert_with(|| written(&channel.typ));
        }
        ty
    }

    pub(super) fn note_type_arguments(&mut self, arguments: &'a [Expression]) {
        for argument in arguments {
            let argument = self.type_of(argument);
            self.program.type_arguments.push(argument);
        }
    }

    fn named_type(&mut self, name: &'a Expression) -> TypeId {
        match (self.entity(name), self.foreign_name(name)) {
            (Some(Entity::Type(ty)), _) => ty,
            (Some(_), _) => types::VAGUE,
            (None, Some((package, name))) => self.program.types.foreign(&format!("{package}.{name}")),
            (None, None) => self.basic_type(base_name(name)).unwrap_or(types::FOREIGN),
        }
    }

    fn record(&mut self, record: &'a ast::StructType) -> Type {
        let mut fields = Vec::new();
        for field in &record.fields {
            let ty = self.type_of(&field.typ);
            if field.name.is_empty() {
                fields.push(StructField { name: base_name(&field.typ).into(), ty, embedded: true });
            }
            fields.extend(field.name.iter().map(|name| StructField { name: (*name.name).into(), ty, embedded: false }));
        }
        Type::Struct(fields.into())
    }

    fn interface(&mut self, interface: &'a ast::InterfaceType) -> Type {
        let mut methods = BTreeMap::new();
        let mut embedded = Vec::new();
        for field in &interface.methods.list {
            let ty = self.type_of(&field.typ);
            match field.name.first() {
                Some(name) => {
                    methods.insert((*name.name).into(), ty);
                }
                None => embedded.push(ty),
            }
        }
        Type::Interface { methods, embedded }
    }

    pub(super) fn parameters(&mut self, list: &'a [ast::Field]) -> Vec<(&'a str, TypeId)> {
        let mut parameters = Vec::new();
        for field in list {
            let ty = self.type_of(&field.typ);
            parameters.extend(field.name.iter().map(|name| (&*name.name, ty)));
            if field.name.is_empty() {
                parameters.push(("_", ty));
            }
        }
        parameters
    }

    pub(super) fn signature(&mut self, signature: &'a ast::FuncType) -> TypeId {
        let [params, results] = [&signature.params, &signature.result]
            .map(|fields| self.parameters(&fields.list).into_iter().map(|(_, ty)| ty).collect());
        self.program.types.intern(Type::Func(Signature { params, results, variadic: is_variadic(signature) }.into()))
    }

    fn bind_type_parameter(&mut self, name: &'a str) {
        self.program.types.inexact_names.insert(name.into());
        self.context.bind(name, Entity::Type(types::VAGUE));
    }

    fn bind_type_parameters(&mut self, parameters: &'a ast::FieldList) {
        for name in parameters.list.iter().flat_map(|field| &field.name) {
            self.bind_type_parameter(&name.name);
        }
    }

    pub(super) fn declare_type_parameters(&mut self, function: &'a ast::FuncDecl) {
        self.bind_type_parameters(&function.typ.typ_params);
        let receiver = super::receiver(function).map(|receiver| unparen(&receiver.typ));
        if let Some((_, parameters)) = receiver.and_then(|ty| instantiation(pointee(ty).unwrap_or(ty))) {
            for parameter in parameters {
                self.bind_type_parameter(base_name(parameter));
            }
        }
    }

    /// Declares the Go type that `spec` defines. The callback `publish` binds the type's name in its scope. Unless the
    /// type is an alias, it is called first, because the definition may refer to the name.
    pub(super) fn declare_type(&mut self, spec: &'a ast::TypeSpec, publish: impl Fn(&mut Self, Entity<'a>)) {
        self.context.line = self.line(spec.name.pos);
        let named = self.program.types.named.len();
        if !spec.alias {
            self.program.types.named.push(Named { generic: !spec.params.list.is_empty(), ..Named::default() });
            let ty = self.program.types.intern(Type::Named(named));
            publish(self, Entity::Type(ty));
        }
        let definition = self.scoped(|lowering| {
            lowering.bind_type_parameters(&spec.params);
            lowering.type_of(&spec.typ)
        });
        if spec.alias {
            self.program.types.inexact_names.insert((*spec.name.name).into());
            publish(self, Entity::Type(definition));
        } else {
            self.program.types.named[named].definition = definition;
        }
    }
}
