//! As much of Go's types as it takes to tell what a selector, an index or a `range` means.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use super::library::{self, Known};
use super::scalar::Scalar;
use super::{Expr, Field, FuncId, Member, Owner};

pub type TypeId = usize;
pub type Name = Rc<str>;

pub const VAGUE: TypeId = 0;
pub const FOREIGN: TypeId = 1;
pub const FOREIGN_CHANNEL: TypeId = 2;
pub const NIL: TypeId = 3;
pub const UNTYPED: TypeId = 4;
pub const BOOL: TypeId = 5;
pub const STRING: TypeId = 6;
pub const INT: TypeId = 7;
pub const FLOAT: TypeId = 8;
pub const ANY: TypeId = 9;

/// The limit on the depth of every walk through types, which may be cyclic.
pub const MAX_DEPTH: usize = 16;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Type {
    /// A type parameter, or a type that could not be worked out.
    Vague,
    /// A type that is declared outside the module. The name is empty if it is not known.
    Foreign(Name),
    Nil,
    /// The type of an untyped integer constant.
    Untyped,
    Bool,
    String,
    Int(&'static str),
    Float,
    Named(usize),
    Pointer(TypeId),
    Slice(TypeId),
    Array(Option<usize>, TypeId),
    Map(TypeId, TypeId),
    Chan(TypeId),
    Func(Rc<Signature>),
    Struct(Rc<[StructField]>),
    Interface {
        methods: BTreeMap<Name, TypeId>,
        embedded: Vec<TypeId>,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Signature {
    /// The types of the parameters. The last is a slice if the function is variadic.
    pub params: Vec<TypeId>,
    pub results: Vec<TypeId>,
    pub variadic: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct StructField {
    pub name: Name,
    pub ty: TypeId,
    pub embedded: bool,
}

#[derive(Debug, Default)]
pub struct Named {
    pub definition: TypeId,
    pub generic: bool,
    pub methods: BTreeMap<Name, Method>,
}

#[derive(Debug, Clone, Copy)]
pub struct Method {
    pub function: FuncId,
    pub signature: TypeId,
    pub by_pointer: bool,
}

pub struct Types {
    all: Vec<Type>,
    ids: HashMap<Type, TypeId>,
    /// The nesting depth of each Go type, indexed by type id. Like `mentions_vague`, it is computed once, when the type
    /// is interned, because walking a type's components, which may be deep and shared, would be slow.
    depths: Vec<usize>,
    mentions_vague: Vec<bool>,
    /// How deep the most deeply nested type so far is, which is the greatest of `depths`. Source whose types nest too
    /// deeply is refused.
    pub deepest: usize,
    pub named: Vec<Named>,
    /// The names of all type aliases and type parameters in the source. A compiled binary does not record them, so it
    /// names such types differently.
    pub inexact_names: HashSet<Name>,
}

pub fn is_exported(name: &str) -> bool {
    name.starts_with(char::is_uppercase)
}

impl Default for Types {
    fn default() -> Types {
        let mut types = Types {
            all: Vec::new(),
            ids: HashMap::new(),
            depths: Vec::new(),
            mentions_vague: Vec::new(),
            deepest: 0,
            named: Vec::new(),
            inexact_names: HashSet::new(),
        };
        let any = Type::Interface { methods: BTreeMap::new(), embedded: Vec::new() };
        let outside = [Type::Vague, Type::Foreign("".into()), Type::Chan(FOREIGN)];
        let basic = [Type::Nil, Type::Untyped, Type::Bool, Type::String, Type::Int("int"), Type::Float, any];
        for ty in outside.into_iter().chain(basic) {
            types.intern(ty);
        }
        types
    }
}

impl Types {
    /// Whether the compiled binary may name the Go type that the source writes as `written` in another way. A binary's
    /// type names have no aliases, type parameters, names of parameters or named constants.
    pub fn is_inexact(&self, written: &str) -> bool {
        let has_length = written.replace("[]", "").replace("map[", "").contains('[');
        let mut words = written.split(|next: char| !next.is_alphanumeric() && next != '_');
        has_length
            || written.contains("{ ")
            || written.contains('(')
            || words.any(|word| self.inexact_names.contains(word))
    }

    pub fn intern(&mut self, ty: Type) -> TypeId {
        if let Some(&id) = self.ids.get(&ty) {
            return id;
        }
        let id = self.all.len();
        self.all.push(ty.clone());
        self.ids.insert(ty, id);
        self.mentions_vague.push(id == VAGUE || self.parts(id).into_iter().any(|part| self.mentions_vague[part]));
        let depth = self.depth_of_parts(id) + 1;
        self.depths.push(depth);
        self.deepest = self.deepest.max(depth);
        id
    }

    /// The greatest nesting depth among the Go types that `ty` is built from, such as its element or its fields. It
    /// bounds the recursion of any walk over `ty`. A named type's definition counts only where `ty` embeds it or
    /// contains it by value, because walks stop at the name elsewhere.
    fn depth_of_parts(&self, ty: TypeId) -> usize {
        let depths: Vec<usize> = match &self.all[ty] {
            Type::Array(_, element) => vec![self.depths[self.underlying_id(*element)]],
            Type::Struct(fields) => {
                let contained = fields.iter().map(|field| match self.all[field.ty] {
                    Type::Pointer(pointee) if field.embedded => pointee,
                    _ => field.ty,
                });
                contained.map(|ty| self.depths[self.underlying_id(ty)]).collect()
            }
            _ => self.parts(ty).into_iter().map(|part| self.depths[part]).collect(),
        };
        depths.into_iter().max().unwrap_or(0)
    }

    pub fn foreign(&mut self, name: &str) -> TypeId {
        self.intern(Type::Foreign(name.into()))
    }

    pub fn iter(&self) -> impl Iterator<Item = (TypeId, &Type)> {
        self.all.iter().enumerate()
    }

    pub fn get(&self, ty: TypeId) -> &Type {
        &self.all[ty]
    }

    pub fn underlying_id(&self, mut ty: TypeId) -> TypeId {
        for _ in 0..MAX_DEPTH {
            let Type::Named(named) = self.all[ty] else { return ty };
            ty = self.named[named].definition;
        }
        VAGUE
    }

    pub fn underlying(&self, ty: TypeId) -> &Type {
        &self.all[self.underlying_id(ty)]
    }

    /// The type that results from indexing, receiving from or dereferencing a value of type `ty`.
    pub fn element(&self, ty: TypeId) -> TypeId {
        match *self.underlying(ty) {
            Type::Pointer(to) | Type::Slice(to) | Type::Array(_, to) | Type::Map(_, to) | Type::Chan(to) => to,
            Type::String => UNTYPED,
            Type::Foreign(_) => FOREIGN,
            _ => VAGUE,
        }
    }

    pub fn key(&self, ty: TypeId) -> TypeId {
        match *self.underlying(ty) {
            Type::Map(key, _) => key,
            Type::Foreign(_) => FOREIGN,
            Type::Vague | Type::Func(_) => VAGUE,
            Type::Int(_) => ty,
            _ => INT,
        }
    }

    pub fn field(&self, field: Field) -> &StructField {
        &self.fields(field.owner)[field.index]
    }

    pub fn fields(&self, ty: TypeId) -> &[StructField] {
        match self.underlying(ty) {
            Type::Struct(fields) => fields,
            _ => &[],
        }
    }

    /// The types that `ty` is directly built from, such as a slice's element. A struct's fields and a named type's
    /// definition do not count.
    pub fn parts(&self, ty: TypeId) -> Vec<TypeId> {
        match &self.all[ty] {
            Type::Pointer(to) | Type::Slice(to) | Type::Array(_, to) | Type::Chan(to) => vec![*to],
            Type::Map(key, value) => vec![*key, *value],
            Type::Func(signature) => [&signature.params[..], &signature.results].concat(),
            _ => Vec::new(),
        }
    }

    pub fn mentions_vague(&self, ty: TypeId) -> bool {
        self.mentions_vague[ty]
    }

    /// Whether `ty` is a Go interface type or may be one, as a type parameter and most types from outside the module
    /// may.
    pub fn is_open(&self, ty: TypeId) -> bool {
        match self.underlying(ty) {
            Type::Foreign(name) => &**name != library::DURATION && !library::is_synchroniser(name),
            other => matches!(other, Type::Vague | Type::Interface { .. }),
        }
    }

    pub fn has_methods(&self, ty: TypeId) -> bool {
        matches!(self.all[ty], Type::Named(named) if !self.named[named].methods.is_empty())
    }

    /// Whether `ty` is known well enough to be compared by id: two exact types are identical in Go just when their ids
    /// are equal.
    pub fn is_exact(&self, ty: TypeId) -> bool {
        match self.all[ty] {
            Type::Bool | Type::String | Type::Int(_) => true,
            Type::Named(named) => !self.named[named].generic && !self.is_open(ty),
            Type::Pointer(to) | Type::Slice(to) => self.is_exact(to),
            _ => false,
        }
    }

    /// Whether a value of type `ty` may be, point to or contain a channel or a function, so that the points-to analysis
    /// must track it. A struct's fields do not count, because they are tracked on their own.
    pub fn may_hold_references(&self, mut ty: TypeId) -> bool {
        for _ in 0..MAX_DEPTH {
            ty = match *self.underlying(ty) {
                Type::Chan(_) | Type::Func(_) => return true,
                Type::Map(key, _) if !matches!(self.underlying(key), Type::String | Type::Int(_)) => return true,
                Type::Pointer(to) | Type::Slice(to) | Type::Array(_, to) | Type::Map(_, to) => to,
                _ => return self.is_open(ty),
            }
        }
        true
    }

    /// Whether a channel or a function may be reached from a value of the type, through any of its fields too.
    pub fn leads_to_channel_or_function(&self, ty: TypeId) -> bool {
        let mut pending = vec![ty];
        let mut seen = HashSet::new();
        while let Some(ty) = pending.pop() {
            let ty = self.underlying_id(ty);
            if matches!(self.all[ty], Type::Chan(_) | Type::Func(_) | Type::Interface { .. } | Type::Vague) {
                return true;
            }
            if seen.insert(ty) {
                pending.extend(self.parts(ty));
                pending.extend(self.fields(ty).iter().map(|field| field.ty));
            }
        }
        false
    }

    /// Converts `value` to the type `ty`. The result is unknown if the conversion would wrap or round.
    pub fn fit(&self, value: Scalar, ty: TypeId) -> Scalar {
        let fits = match (&value, self.underlying(ty)) {
            (Scalar::Bool(_), _) | (Scalar::Text(_), Type::String) | (Scalar::Int(_), Type::Untyped) => true,
            (Scalar::Int(_), Type::Foreign(name)) => &**name == library::DURATION,
            (&Scalar::Int(n), Type::Int(name)) => {
                let bits: u32 = name.trim_start_matches(char::is_alphabetic).parse().unwrap_or(64);
                let lowest = if name.starts_with('u') { 0 } else { -(1i128 << (bits - 1)) };
                (lowest..lowest + (1 << bits)).contains(&n.into())
            }
            _ => false,
        };
        if fits { value } else { Scalar::Unknown }
    }

    /// Resolves the Go selector `base.name`, where `base` has the type `ty`. Returns an expression that spells out the
    /// embedded fields and the `*` and `&` that Go leaves implicit, and its type.
    pub fn select(&self, base: Expr, ty: TypeId, name: &Name) -> (Expr, TypeId) {
        let mut level = vec![(base.clone(), ty)];
        let mut seen = HashSet::new();
        let mut foreign: Vec<(Expr, TypeId, &Name)> = Vec::new();
        while !level.is_empty() {
            let may_have_it = |owner| !library::is_synchroniser(owner) || library::known(owner, name) != Known::Other;
            let may_be_hidden = is_exported(name) && foreign.iter().any(|(.., owner)| may_have_it(owner));
            let mut deeper = Vec::new();
            for (value, ty) in level {
                let (value, ty) = match *self.underlying(ty) {
                    Type::Pointer(to) => (Expr::Deref(value.into()), to),
                    _ => (value, ty),
                };
                if !seen.insert(ty) {
                    continue;
                }
                match self.select_directly(&value, ty, name) {
                    // The method was found in an embedded struct, but a type from outside the Go module is embedded
                    // nearer the top. Its methods are not known, and one of the same name would take precedence. So the
                    // result is unknown, and the method that was found counts as escaping to outside code.
                    Some((method @ Expr::Bound(..), ty)) if may_be_hidden => return (Expr::Foreign(vec![method]), ty),
                    Some(found) => return found,
                    None => {}
                }
                let owner = self.underlying_id(ty);
                for (index, field) in self.fields(ty).iter().enumerate().filter(|(_, field)| field.embedded) {
                    deeper.push((Expr::Field(value.clone().into(), Field { owner, index }), field.ty));
                }
                if let Type::Foreign(owner) = self.get(owner) {
                    foreign.push((value, ty, owner));
                }
            }
            level = deeper;
        }
        let likeliest = foreign.into_iter().min_by_key(|(.., owner)| library::known(owner, name) == Known::Other);
        let Some((value, ty, owner)) = likeliest else {
            let owner =
                if matches!(self.underlying(ty), Type::Interface { .. }) { Owner::Interface } else { Owner::Vague };
            return (Member::of(base, name, owner), VAGUE);
        };
        let known = library::known(owner, name);
        let value = match value {
            value if library::is_synchroniser(owner) => Expr::Address(value.into(), ty),
            Expr::Deref(pointer) => *pointer,
            value => value,
        };
        let ty = match known {
            Known::TimerChannel => FOREIGN_CHANNEL,
            _ if is_exported(name) => FOREIGN,
            _ => VAGUE,
        };
        (Member::of(value, name, Owner::Foreign(known)), ty)
    }

    fn select_directly(&self, value: &Expr, ty: TypeId, name: &Name) -> Option<(Expr, TypeId)> {
        if let Type::Named(named) = self.all[ty]
            && let Some(method) = self.named[named].methods.get(name)
        {
            let receiver = if method.by_pointer { Expr::Address(value.clone().into(), ty) } else { value.clone() };
            return Some((Expr::Bound(method.function, receiver.into()), method.signature));
        }
        if let Some(index) = self.fields(ty).iter().position(|field| field.name == *name) {
            let field = Field { owner: self.underlying_id(ty), index };
            return Some((Expr::Field(value.clone().into(), field), self.field(field).ty));
        }
        let signature = self.interface_method(ty, name)?;
        Some((Member::of(value.clone(), name, Owner::Interface), signature))
    }

    fn interface_method(&self, ty: TypeId, name: &Name) -> Option<TypeId> {
        let Type::Interface { embedded, .. } = self.underlying(ty) else { return None };
        let mut pending = vec![ty];
        let mut seen = HashSet::new();
        while let Some(inner) = pending.pop() {
            if let Type::Interface { methods, embedded } = self.underlying(inner)
                && seen.insert(inner)
            {
                if let Some(&signature) = methods.get(name) {
                    return Some(signature);
                }
                pending.extend(embedded);
            }
        }
        embedded.iter().any(|&inner| matches!(self.underlying(inner), Type::Foreign(_))).then_some(FOREIGN)
    }
}
