//! Type expressions.

use std::collections::BTreeMap;

use gosyn::ast::{self, Expression};
use gosyn::token::Operator;

use super::{Entity, Lowering};
use crate::go::source::library;
use crate::go::source::types::{self, Named, Signature, StructField, Type, TypeId};

const INTEGERS: [&str; 11] =
    ["int", "int8", "int16", "int32", "int64", "uint", "uint8", "uint16", "uint32", "uint64", "uintptr"];

/// `T` for `*T`, which the parser represents in three ways.
fn pointee(expression: &Expression) -> Option<&Expression> {
    match expression {
        Expression::TypePointer(pointer) => Some(&pointer.typ),
        Expression::Star(star) => Some(&star.right),
        Expression::Operation(ast::Operation { op: Operator::Star, x, y: None, .. }) => Some(x),
        _ => None,
    }
}

/// `T` and `[A, B]` for `T[A, B]`.
pub fn instantiation(expression: &Expression) -> Option<(&Expression, &[Expression])> {
    match expression {
        Expression::IndexList(list) => Some((&list.left, &list.indices)),
        Expression::Index(index) => match &*index.index {
            Expression::List(arguments) => Some((&index.left, arguments)),
            argument => Some((&index.left, std::slice::from_ref(argument))),
        },
        _ => None,
    }
}

pub fn unparen(mut expression: &Expression) -> &Expression {
    while let Expression::Paren(inner) = expression {
        expression = &inner.expr;
    }
    expression
}

/// `T` for `*pkg.T[A]`.
pub fn base_name(expression: &Expression) -> &str {
    match unparen(expression) {
        Expression::Ident(name) => &name.name,
        Expression::Selector(selector) => &selector.sel.name,
        other => pointee(other).or(instantiation(other).map(|(generic, _)| generic)).map_or("", base_name),
    }
}

pub fn is_variadic(signature: &ast::FuncType) -> bool {
    signature.params.list.last().is_some_and(|last| matches!(last.typ, Expression::Ellipsis(_)))
}

/// A type or a name, as `gofmt` would write it on one line.
pub fn written(expression: &Expression) -> String {
    let fields = |fields: &[ast::Field], separator| {
        let field = |field: &ast::Field| {
            let names: Vec<&str> = field.name.iter().map(|name| &*name.name).collect();
            format!("{} {}", names.join(", "), written(&field.typ)).trim_start().to_owned()
        };
        fields.iter().map(field).collect::<Vec<_>>().join(separator)
    };
    if let Some(pointee) = pointee(expression) {
        return format!("*{}", written(pointee));
    }
    if let Some((generic, arguments)) = instantiation(expression) {
        return format!("{}[{}]", written(generic), arguments.iter().map(written).collect::<Vec<_>>().join(", "));
    }
    match expression {
        Expression::Ident(name) => name.name.clone(),
        Expression::BasicLit(literal) => literal.value.clone(),
        Expression::Selector(selector) => format!("{}.{}", written(&selector.x), selector.sel.name),
        Expression::Paren(inner) => format!("({})", written(&inner.expr)),
        Expression::Call(call) => format!("{}()", written(&call.func)),
        Expression::Ellipsis(rest) => format!("...{}", rest.elt.as_deref().map(written).unwrap_or_default()),
        Expression::TypeSlice(slice) => format!("[]{}", written(&slice.typ)),
        Expression::TypeArray(array) => format!("[{}]{}", written(&array.len), written(&array.typ)),
        Expression::TypeMap(map) => format!("map[{}]{}", written(&map.key), written(&map.val)),
        Expression::TypeChannel(channel) => match channel.dir {
            None => format!("chan {}", written(&channel.typ)),
            Some(ast::ChanMode::Send) => format!("chan<- {}", written(&channel.typ)),
            Some(ast::ChanMode::Recv) => format!("<-chan {}", written(&channel.typ)),
        },
        Expression::TypeStruct(record) if record.fields.is_empty() => "struct{}".to_owned(),
        Expression::TypeStruct(record) => format!("struct{{ {} }}", fields(&record.fields, "; ")),
        Expression::TypeInterface(interface) if interface.methods.list.is_empty() => "interface{}".to_owned(),
        Expression::TypeInterface(interface) => format!("interface{{ {} }}", fields(&interface.methods.list, "; ")),
        Expression::TypeFunction(signature) => {
            let (params, results) = (fields(&signature.params.list, ", "), fields(&signature.result.list, ", "));
            match &signature.result.list[..] {
                [] => format!("func({params})"),
                [only] if only.name.is_empty() => format!("func({params}) {results}"),
                _ => format!("func({params}) ({results})"),
            }
        }
        _ => "…".to_owned(),
    }
}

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

    /// Whether an expression is certainly a type. A name from outside the module may be one too.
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
            Expression::TypeArray(array) => {
                Type::Array(self.expression(&array.len).0.as_size(), self.type_of(&array.typ))
            }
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
        let (mut methods, mut embedded) = (BTreeMap::new(), Vec::new());
        for field in &interface.methods.list {
            let ty = self.type_of(&field.typ);
            match field.name.first() {
                Some(name) => drop(methods.insert((*name.name).into(), ty)),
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
            parameters.extend(field.name.is_empty().then_some(("_", ty)));
        }
        parameters
    }

    pub(super) fn signature(&mut self, signature: &'a ast::FuncType) -> TypeId {
        let [params, results] = [&signature.params, &signature.result]
            .map(|fields| self.parameters(&fields.list).into_iter().map(|(_, ty)| ty).collect());
        self.program.types.intern(Type::Func(Signature { params, results, variadic: is_variadic(signature) }.into()))
    }

    fn bind_type_parameter(&mut self, name: &'a str) {
        self.program.types.stand_ins.insert(name.into());
        self.bind(name, Entity::Type(types::VAGUE));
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

    /// `publish` makes the name visible, which a recursive type needs before its definition is read.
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
            self.program.types.stand_ins.insert((*spec.name.name).into());
            publish(self, Entity::Type(definition));
        } else {
            self.program.types.named[named].definition = definition;
        }
    }
}
