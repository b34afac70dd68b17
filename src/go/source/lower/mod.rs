//! Resolves names and types, and turns syntax into the flat code of [`super::ir`].
//!
//! This file handles packages and their declarations. `stmt` lowers functions and statements, `expr` expressions,
//! `call` calls and built-in functions, and `typing` type expressions. They write their code through `builder`, and
//! `syntax` has what they ask of the parser's tree.

mod builder;
mod call;
mod expr;
mod stmt;
mod syntax;
mod typing;

use std::collections::HashMap;
use std::mem;

use anyhow::{Result, bail};
use gosyn::ast;

use self::builder::Context;
use super::ir::types::{self, Method, Type, TypeId};
use super::ir::{Call, Expr, FuncId, Function, Home, Instr, Program, VarId, Variable};
use super::load::{self, Module};
use crate::go::model::{Declaration, FileId, Site, SourcePosition};

/// The limit on the depth of recursion while Go source is lowered, which guards the stack. A declaration is lowered
/// where it is first needed, so a chain of declarations nests, each with its expressions and types.
const MAX_NESTING: usize = 20_000;
/// The limit on how deep a type nests. A chain of declarations can build a deeper type than any that is written out.
const MAX_TYPE_DEPTH: usize = 100;

/// A lowered Go expression, with the id of its static type.
type Typed = (Expr, TypeId);

/// What a Go identifier resolves to: a value, a type, a package, or a declaration that has yet to be resolved.
#[derive(Clone)]
enum Entity<'a> {
    Value(Typed),
    Type(TypeId),
    Package(usize),
    ForeignPackage(&'a str),
    /// A declaration at package level that has not been resolved yet. Such declarations have no order, so each is
    /// resolved on first use.
    Pending(FileId, Pending<'a>),
}

#[derive(Clone, Copy)]
enum Pending<'a> {
    Type(&'a ast::TypeSpec),
    Const(Constant<'a>),
    Var(&'a ast::VarSpec),
    Func(&'a ast::FuncDecl),
}

#[derive(Clone, Copy)]
struct Constant<'a> {
    value: Option<&'a ast::Expression>,
    ty: Option<&'a ast::Expression>,
    iota: usize,
}

type Scope<'a> = HashMap<&'a str, Entity<'a>>;

struct Lowering<'a> {
    module: &'a Module,
    program: Program,
    packages: Vec<Scope<'a>>,
    imports: Vec<Scope<'a>>,
    dot_imports: Vec<Vec<usize>>,
    /// The functions whose signatures are known and whose bodies are still to be lowered.
    bodies: Vec<(FileId, &'a ast::FuncDecl, FuncId)>,
    /// For each Go channel type, its element type as the source first wrote it. After `type jobs chan job`, this gives
    /// the name `job` to the messages of `make(jobs)`, which does not spell it out.
    written_elements: HashMap<TypeId, String>,
    context: Context<'a>,
    nesting: usize,
    /// The position at which the source first exceeded a limit on nesting, and the error message. Once this is set,
    /// nothing more is lowered.
    refusal: Option<(SourcePosition, String)>,
}

pub fn lower(module: &Module) -> Result<Program> {
    let mut lowering = Lowering {
        module,
        program: Program::default(),
        packages: vec![Scope::new(); module.packages.len()],
        imports: Vec::new(),
        dot_imports: Vec::new(),
        bodies: Vec::new(),
        written_elements: HashMap::new(),
        context: Context::default(),
        nesting: 0,
        refusal: None,
    };
    for file in 0..module.files.len() {
        lowering.collect(file);
    }
    for (file, declaration) in functions(module, 0..module.files.len()) {
        lowering.at_package_level(file, |lowering| lowering.attach_method(declaration));
    }
    for package in 0..module.packages.len() {
        lowering.package(package);
    }
    while let Some((file, declaration, function)) = lowering.bodies.pop() {
        lowering.at_package_level(file, |lowering| {
            lowering.declare_type_parameters(declaration);
            lowering.function(function, receiver(declaration), &declaration.typ, declaration.body.as_ref());
        });
    }
    if let Some((at, why)) = lowering.refusal {
        bail!("{}:{}: {why}", module.root.join(&module.files[at.file].path).display(), at.line.max(1));
    }
    lowering.entry_points();
    Ok(lowering.program)
}

/// The functions that a file declares, with their lines.
pub fn declarations(module: &Module, file: FileId) -> Vec<Declaration> {
    let line = |offset| module.files[file].line(offset);
    let declared = functions(module, file..file + 1).filter_map(|(_, function)| {
        let lines = line(function.typ.pos.min(function.name.pos))..=line(function.body.as_ref()?.pos.1);
        Some(Declaration { name: declared_name(function), lines })
    });
    declared.collect()
}

fn functions(module: &Module, files: impl Iterator<Item = FileId>) -> impl Iterator<Item = (FileId, &ast::FuncDecl)> {
    files.flat_map(|file| {
        module.files[file].syntax.decl.iter().filter_map(move |declaration| match declaration {
            ast::Declaration::Function(function) => Some((file, function)),
            _ => None,
        })
    })
}

fn receiver(function: &ast::FuncDecl) -> Option<&ast::Field> {
    function.recv.as_ref()?.list.first()
}

fn declared_name(function: &ast::FuncDecl) -> String {
    match receiver(function) {
        Some(receiver) => format!("{}.{}", syntax::base_name(&receiver.typ), function.name.name),
        None => function.name.name.clone(),
    }
}

/// The constants that `group` declares. One without a value repeats the expression above it, with its own `iota`.
fn constants(group: &ast::Decl<ast::ConstSpec>) -> Vec<(&str, Constant<'_>)> {
    let mut constants = Vec::new();
    let mut model = None;
    for (iota, spec) in group.specs.iter().enumerate() {
        let model = *if spec.values.is_empty() { model.get_or_insert(spec) } else { model.insert(spec) };
        for (index, name) in spec.name.iter().enumerate() {
            constants.push((&*name.name, Constant { value: model.values.get(index), ty: model.typ.as_ref(), iota }));
        }
    }
    constants
}

/// The name that the package at `path`, outside the module, most likely has. A wrong guess does no harm, because an
/// unknown qualifier is treated as foreign too.
fn likely_package_name(path: &str) -> &str {
    let is_version = |part: &str| part.strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok());
    path.rsplit(['/', '.']).find(|part| !is_version(part)).unwrap_or(path).trim_start_matches("go-")
}

impl<'a> Lowering<'a> {
    fn collect(&mut self, file: FileId) {
        let source = &self.module.files[file];
        let mut imports = Scope::new();
        let mut dot_imports = Vec::new();
        for import in &source.syntax.imports {
            let path = load::import_path(import);
            let (name, entity) = match self.module.package(path) {
                Some(package) => (&*self.module.packages[package].name, Entity::Package(package)),
                None => (likely_package_name(path), Entity::ForeignPackage(path)),
            };
            match (import.name.as_ref().map_or(name, |name| &name.name), entity) {
                (".", Entity::Package(package)) => dot_imports.push(package),
                (name, entity) => {
                    imports.insert(name, entity);
                }
            }
        }
        self.program.relocated.push(source.has_line_directive);
        self.imports.push(imports);
        self.dot_imports.push(dot_imports);
        for (name, pending) in Self::package_level(&source.syntax) {
            if name != "_" && name != "init" {
                self.packages[source.package].insert(name, Entity::Pending(file, pending));
            }
        }
    }

    fn package_level(file: &'a ast::File) -> Vec<(&'a str, Pending<'a>)> {
        let mut names: Vec<(&str, Pending)> = Vec::new();
        for declaration in &file.decl {
            match declaration {
                ast::Declaration::Function(function) if function.recv.is_some() => {}
                ast::Declaration::Function(function) => names.push((&function.name.name, Pending::Func(function))),
                ast::Declaration::Type(group) => {
                    names.extend(group.specs.iter().map(|spec| (&*spec.name.name, Pending::Type(spec))));
                }
                ast::Declaration::Const(group) => {
                    names.extend(constants(group).into_iter().map(|(name, value)| (name, Pending::Const(value))));
                }
                ast::Declaration::Variable(group) => {
                    for spec in &group.specs {
                        let named: Vec<&str> =
                            spec.name.iter().map(|name| &*name.name).filter(|&name| name != "_").collect();
                        if named.is_empty() {
                            names.push(("_", Pending::Var(spec)));
                        }
                        names.extend(named.into_iter().map(|name| (name, Pending::Var(spec))));
                    }
                }
            }
        }
        names
    }

    /// Resolves every top-level declaration of the Go package with the index `package`, and adds its `init` functions
    /// to those that run before `main`.
    fn package(&mut self, package: usize) {
        let module = self.module;
        let first = module.files.partition_point(|file| file.package < package);
        let mut inits = Vec::new();
        for (file, source) in module.files.iter().enumerate().skip(first).take_while(|(_, f)| f.package == package) {
            for (name, pending) in Self::package_level(&source.syntax) {
                match (name, pending) {
                    ("init", Pending::Func(function)) => {
                        let (init, _) = self.at_package_level(file, |lowering| lowering.declare_function(function));
                        inits.push(init);
                    }
                    ("_", Pending::Var(spec)) => self.at_package_level(file, |lowering| lowering.globals(spec)),
                    _ => {
                        self.member_of_package(package, name);
                    }
                }
            }
        }
        self.program.initialisers.extend(inits);
    }

    fn entry_points(&mut self) {
        let program = self.module.packages.iter().rposition(|package| package.name == "main");
        let main = program.and_then(|package| self.member_of_package(package, "main"));
        let Some(Entity::Value((Expr::Closure(main), _))) = main else {
            self.export_library();
            return;
        };
        let entry = self.new_function("main".to_owned());
        let start = self.program.functions[main].positions[0];
        self.context.file = start.file;
        self.context.line = start.line;
        self.build(entry, |lowering| {
            for function in lowering.program.initialisers.clone().into_iter().chain([main]) {
                lowering.context.emit(Instr::Call(Call::new(Expr::Closure(function), Vec::new()), Vec::new()));
            }
        });
        self.program.entry = Some(entry);
        self.program.main = Some(main);
    }

    fn export_library(&mut self) {
        for scope in &self.packages {
            let mut exported: Vec<_> = scope.iter().filter(|(name, _)| types::is_exported(name)).collect();
            exported.sort_by_key(|(name, _)| **name);
            self.program.exports.extend(exported.into_iter().filter_map(|(_, entity)| match entity {
                Entity::Value((variable @ Expr::Var(_), ty)) => Some(Expr::Address(variable.clone().into(), *ty)),
                Entity::Value((value, _)) => Some(value.clone()),
                Entity::Type(ty) => Some(Expr::Boxed(Expr::Nil.into(), *ty)),
                _ => None,
            }));
        }
    }

    fn at_package_level<T>(&mut self, file: FileId, work: impl FnOnce(&mut Self) -> T) -> T {
        let fresh = Context { file, scopes: vec![Scope::new()], ..Context::default() };
        let interrupted = mem::replace(&mut self.context, fresh);
        let result = work(self);
        self.context = interrupted;
        result
    }

    /// Runs `work` one level of recursion deeper, so that deeply nested source cannot overflow the stack. Once the
    /// source has exceeded a limit on nesting, it returns `refused` instead.
    fn nested<T>(&mut self, refused: T, work: impl FnOnce(&mut Self) -> T) -> T {
        if self.nesting >= MAX_NESTING {
            self.refuse(format!(
                "declarations depend on each other too deeply to analyse; the limit is {MAX_NESTING} levels"
            ));
        }
        if self.program.types.deepest > MAX_TYPE_DEPTH {
            self.refuse(format!("types nest too deeply to analyse; the limit is {MAX_TYPE_DEPTH} levels"));
        }
        if self.refusal.is_some() {
            return refused;
        }
        self.nesting += 1;
        let result = work(self);
        self.nesting -= 1;
        result
    }

    fn refuse(&mut self, why: String) {
        self.refusal.get_or_insert((SourcePosition { file: self.context.file, line: self.context.line }, why));
    }

    fn current_package(&self) -> usize {
        self.module.files[self.context.file].package
    }

    fn lookup(&mut self, name: &str) -> Option<Entity<'a>> {
        if let Some(entity) = self.context.scopes.iter().rev().find_map(|scope| scope.get(name)).cloned() {
            if let Entity::Value((Expr::Var(variable), _)) = entity {
                self.context.capture(variable, self.program.variables[variable].home);
            }
            return Some(entity);
        }
        let file = self.context.file;
        self.member_of_package(self.current_package(), name).or_else(|| self.imports[file].get(name).cloned()).or_else(
            || {
                let dotted = self.dot_imports[file].clone().into_iter().filter(|_| types::is_exported(name));
                dotted.into_iter().find_map(|package| self.member_of_package(package, name))
            },
        )
    }

    /// Resolves `expression` to the value, type or package that it names, if it is an identifier or a `pkg.Name` from
    /// one of the module's own packages.
    fn entity(&mut self, expression: &'a ast::Expression) -> Option<Entity<'a>> {
        match expression {
            ast::Expression::Ident(name) => self.lookup(&name.name),
            ast::Expression::Selector(selector) if matches!(*selector.x, ast::Expression::Ident(_)) => {
                let Entity::Package(package) = self.entity(&selector.x)? else { return None };
                self.member_of_package(package, &selector.sel.name)
            }
            _ => None,
        }
    }

    /// If `expression` is a name from a package outside the module, such as `time.Sleep`, returns the package's import
    /// path and the name.
    fn foreign_name(&mut self, expression: &'a ast::Expression) -> Option<(&'a str, &'a str)> {
        let ast::Expression::Selector(selector) = expression else { return None };
        let ast::Expression::Ident(qualifier) = &*selector.x else { return None };
        match self.lookup(&qualifier.name) {
            Some(Entity::ForeignPackage(path)) => Some((path, &selector.sel.name)),
            None if self.basic_type(&qualifier.name).is_none() => Some((&qualifier.name, &selector.sel.name)),
            _ => None,
        }
    }

    fn member_of_package(&mut self, package: usize, name: &str) -> Option<Entity<'a>> {
        let (&name, entity) = self.packages[package].get_key_value(name)?;
        let &Entity::Pending(file, pending) = entity else { return Some(entity.clone()) };
        // A placeholder while the declaration is resolved, in case the declaration refers to itself.
        self.packages[package].insert(name, Entity::Value((Expr::UNKNOWN, types::VAGUE)));
        self.at_package_level(file, |lowering| {
            let publish = |lowering: &mut Self, entity| {
                lowering.packages[package].insert(name, entity);
            };
            match pending {
                Pending::Type(spec) => lowering.declare_type(spec, publish),
                Pending::Var(spec) => lowering.globals(spec),
                Pending::Const(constant) => {
                    let value = lowering.constant(constant);
                    publish(lowering, Entity::Value(value));
                }
                Pending::Func(declaration) => {
                    let (function, signature) = lowering.declare_function(declaration);
                    publish(lowering, Entity::Value((Expr::Closure(function), signature)));
                }
            }
        });
        self.packages[package].get(name).cloned()
    }

    fn constant(&mut self, constant: Constant<'a>) -> Typed {
        let Some(value) = constant.value else { return (Expr::UNKNOWN, types::VAGUE) };
        self.context.line = self.line(syntax::end(value));
        let (value, ty) = self.scoped(|lowering| {
            lowering.context.bind("iota", Entity::Value((Expr::int(constant.iota as i64), types::UNTYPED)));
            lowering.expression(value)
        });
        let ty = constant.ty.map_or(ty, |written| self.type_of(written));
        match value {
            Expr::Const(value) => (Expr::Const(self.program.types.fit(value, ty)), ty),
            _ => (Expr::UNKNOWN, ty),
        }
    }

    fn globals(&mut self, spec: &'a ast::VarSpec) {
        let declared = spec.typ.as_ref().map(|written| self.type_of(written));
        let home = Home::Global { has_initialiser: !spec.values.is_empty() };
        let first = self.program.variables.len();
        self.program.variables.extend(spec.name.iter().map(|_| Variable {
            ty: declared.unwrap_or(types::VAGUE),
            home,
            copy_of: None,
        }));
        self.publish_globals(spec, first);
        if spec.values.is_empty() {
            return;
        }
        let Some(name) = spec.name.first() else { return };
        self.context.line = self.line(name.pos);
        let initialiser = self.new_function(self.qualified("init"));
        self.build(initialiser, |lowering| {
            for (index, (value, ty)) in lowering.initial_values(spec, declared).into_iter().enumerate() {
                lowering.program.variables[first + index].ty = ty;
                lowering.context.emit(Instr::Assign(Expr::Var(first + index), value));
            }
        });
        self.publish_globals(spec, first);
        self.program.initialisers.push(initialiser);
    }

    fn publish_globals(&mut self, spec: &'a ast::VarSpec, first: VarId) {
        let package = self.current_package();
        for (variable, name) in (first..).zip(&spec.name).filter(|(_, name)| name.name != "_") {
            let value = (Expr::Var(variable), self.program.variables[variable].ty);
            self.packages[package].insert(&name.name, Entity::Value(value));
        }
    }

    fn qualified(&self, name: &str) -> String {
        match &*self.module.packages[self.current_package()].name {
            "main" => name.to_owned(),
            package => format!("{package}.{name}"),
        }
    }

    fn new_function(&mut self, name: String) -> FuncId {
        self.program.functions.push(Function { name, ..Function::default() });
        self.program.functions.len() - 1
    }

    fn declare_function(&mut self, declaration: &'a ast::FuncDecl) -> (FuncId, TypeId) {
        let function = self.new_function(self.qualified(&declared_name(declaration)));
        self.bodies.push((self.context.file, declaration, function));
        if declaration.docs.iter().any(|doc| doc.text.starts_with("//export ") || doc.text.starts_with("//go:linkname"))
        {
            self.program.exports.push(Expr::Closure(function));
        }
        self.declare_type_parameters(declaration);
        (function, self.signature(&declaration.typ))
    }

    fn attach_method(&mut self, declaration: &'a ast::FuncDecl) {
        let Some(receiver) = receiver(declaration) else { return };
        let (function, signature) = self.declare_function(declaration);
        let ty = self.type_of(&receiver.typ);
        let (owner, by_pointer) = match *self.program.types.get(ty) {
            Type::Pointer(owner) => (owner, true),
            _ => (ty, false),
        };
        if let Type::Named(named) = *self.program.types.get(owner) {
            let method = Method { function, signature, by_pointer };
            self.program.types.named[named].methods.insert(declaration.name.name.as_str().into(), method);
        }
    }

    fn line(&self, offset: usize) -> u32 {
        self.module.files[self.context.file].line(offset)
    }

    fn position(&self, offset: usize) -> SourcePosition {
        SourcePosition { file: self.context.file, line: self.line(offset) }
    }

    /// The source position of an operation, such as a send, that starts at the character `offset` and ends at `end`. It
    /// includes the lines that a binary may attribute the operation to, from the start of the current statement on.
    fn site(&self, offset: usize, end: usize) -> Site {
        let at = self.position(offset);
        Site { at, lines: self.context.line.min(at.line)..=self.line(end).max(at.line) }
    }
}
