//! What names mean at a site of a running program.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Result, bail};

use super::object::{Object, Operand, Storage, Type, TypeRef, size_of};
use super::{Binder, Phase};
use crate::engine::ir::{Event, Expr};
use crate::lang::Diagnostic;
use crate::lang::ast::{self, BinaryOp, Origin, Property, Span, Trigger, TypeName};
use crate::probe::frame;
use crate::symbols::{self, Module, Operator, Shape, Site, SiteKind};

/// The only code of glibc that frees memory twice on purpose. It marks the library within a static executable.
const THREAD_CLEANUP: &str = "__malloc_arena_thread_freeres";

/// A module at its place in a process.
#[derive(Clone)]
pub struct Loaded {
    pub module: Rc<Module>,
    pub bias: u64,
}

impl Loaded {
    pub fn at(&self, address: u64) -> u64 {
        address.wrapping_add(self.bias)
    }

    pub fn range(&self, range: Range<u64>) -> Range<u64> {
        self.at(range.start)..self.at(range.end)
    }

    pub fn span(&self) -> Range<u64> {
        self.range(self.module.span())
    }

    fn object(&self, object: &symbols::Object) -> Object {
        let kind = object.type_id.map(|id| TypeRef { module: self.module.clone(), id });
        Object::new(Storage::of(&object.place, self.bias), kind)
    }
}

pub struct Scope<'a> {
    /// The executable first.
    modules: &'a [Loaded],
    home: &'a Loaded,
    site: Option<&'a Site>,
    is_return: bool,
    /// The variable of a `write` or `read` event.
    watched: Option<Object>,
}

/// A variable that a `write` or `read` event names.
pub struct Watched {
    pub range: Range<u64>,
    pub event: Event,
}

/// What a property does at a site in `home`. `modules` are all those of the process, the executable first.
pub fn bind_site(
    property: &Property,
    trigger: &Trigger,
    modules: &[Loaded],
    home: &Loaded,
    site: &Site,
    is_recorded: bool,
) -> Result<Event> {
    let scope =
        Scope { modules, home, site: Some(site), is_return: matches!(trigger, Trigger::Return(_)), watched: None };
    let origin = match site.kind {
        SiteKind::Entry | SiteKind::Resolver => Expr::ReturnAddress,
        // An origin is looked up one byte back, as a return address is.
        SiteKind::Inlined | SiteKind::Line => Expr::Integer((home.at(site.address) + 1).into()),
    };
    Binder::new(property, super::Scope::Program(&scope)).recorded(is_recorded).event(trigger, origin)
}

/// What a property does at an access to the variable of this event, if any of the modules has that variable.
pub fn bind_access(
    property: &Property,
    event: &ast::Event,
    path: &str,
    modules: &[Loaded],
    is_recorded: bool,
) -> Result<Option<Watched>> {
    let Some(home) = modules.first() else { return Ok(None) };
    let mut scope = Scope { modules, home, site: None, is_return: false, watched: None };
    let mut steps = path.split_inclusive(['.', '[']).map(|step| step.trim_end_matches(['.', '[']).trim());
    let (binder, span) = (Binder::new(property, super::Scope::Initialization), event.span);
    // A Go variable's own name has dots in it.
    let mut name = String::new();
    let mut object = loop {
        let Some(step) = steps.next() else { return Ok(None) };
        name = if name.is_empty() { step.to_owned() } else { format!("{name}.{step}") };
        if let Some(found) = scope.global(&name)? {
            break found;
        }
    };
    for step in steps {
        object = match step.strip_suffix(']').map(|index| index.trim().parse()) {
            None if property.origin == Origin::Invariants && matches!(object.shape()?, Some(Shape::Pointer(_))) => {
                bail!(binder.unwatched(span))
            }
            None => binder.member(&object, &ast::Name { text: step.to_owned(), span }, span)?,
            Some(index) => {
                match index.ok().map(|index| binder.element(&object, &Expr::Integer(index), span)).transpose()? {
                    Some(Some(element)) => element,
                    _ => {
                        bail!(advise(property, binder.error(span, "only an array of known length can be indexed here")))
                    }
                }
            }
        };
    }
    let (Storage::Memory(Expr::Integer(base)), None) = (&object.storage, &object.bits) else {
        bail!(
            binder
                .error(span, format!("`{path}` cannot be watched"))
                .help("it must have a fixed address and whole bytes")
        )
    };
    let declared = event.parameters.iter().find_map(|parameter| parameter.declared);
    let size = match &object.kind {
        Some(kind) => kind.describe()?.size,
        None => modules
            .iter()
            .find_map(|each| each.module.symbol(&name))
            .map_or(size_of(declared), |range| range.end - range.start),
    };
    let start = (*base as u64).wrapping_add(object.offset);
    scope.watched = Some(object);
    let event = Binder::new(property, super::Scope::Program(&scope))
        .recorded(is_recorded)
        .event(&event.trigger, Expr::Frame(frame::ACCESS))?;
    Ok(Some(Watched { range: start..start.saturating_add(size), event }))
}

/// Whether a name in an invariant is that of an enum's constant, to which nothing writes.
pub fn is_constant(property: &Property, name: &str, modules: &[Loaded]) -> Result<bool> {
    let Some(home) = modules.first().filter(|_| property.origin == Origin::Invariants) else { return Ok(false) };
    let scope = Scope { modules, home, site: None, is_return: false, watched: None };
    Ok(scope.global(name)?.is_none() && scope.enumerator(name)?.is_some())
}

/// Adds the remedy to an error about a place that cannot be watched, if that is for an invariant.
pub fn advise(property: &Property, error: Diagnostic) -> Diagnostic {
    match property.origin {
        Origin::Invariants => error.help("check it after the operations instead: `invariant NAME after f, g { ... }`"),
        _ => error,
    }
}

/// Whether it is the address of a global, or of an element of one.
fn is_fixed(address: &Expr) -> bool {
    match address {
        Expr::Integer(_) | Expr::Bounded { .. } | Expr::Local(_) => true,
        Expr::View(..) | Expr::Word(..) | Expr::Binary(..) => address.operands().into_iter().all(is_fixed),
        _ => false,
    }
}

impl Binder<'_> {
    fn unwatched(&self, span: Span) -> Diagnostic {
        advise(self.property, self.error(span, "an invariant at every write cannot see the writes behind a pointer"))
    }

    /// Refuses a read that would let an invariant break unseen.
    pub(super) fn require_watched(&self, address: &Expr, span: Span) -> Result<()> {
        let is_at_write = matches!(self.scope, super::Scope::Program(scope) if scope.watched.is_some());
        if is_at_write && self.property.origin == Origin::Invariants && !is_fixed(address) {
            bail!(self.unwatched(span));
        }
        Ok(())
    }
}

impl Scope<'_> {
    pub(super) fn has_parameter(&self, name: &str) -> bool {
        self.site.is_some_and(|site| site.parameters.iter().any(|(parameter, _)| parameter == name))
    }

    fn parameter(&self, object: &symbols::Object) -> Operand {
        Operand::Object(Object { at_entry: self.is_return, ..self.home.object(object) })
    }

    /// The site's own module comes first, then the executable and the libraries.
    fn search_order(&self) -> impl Iterator<Item = (&Loaded, Option<symbols::UnitId>)> {
        let others = self.modules.iter().filter(|other| !Rc::ptr_eq(&other.module, &self.home.module));
        [(self.home, self.site.and_then(|site| site.unit))].into_iter().chain(others.map(|other| (other, None)))
    }

    fn global(&self, name: &str) -> Result<Option<Object>> {
        for (loaded, near) in self.search_order() {
            // Reading the debug information of every library would be slow, and would find their private names.
            let is_candidate = Rc::ptr_eq(&loaded.module, &self.home.module) || loaded.module.symbol(name).is_some();
            let Some(found) = is_candidate.then(|| loaded.module.global(name, near)).transpose()?.flatten() else {
                continue;
            };
            let mut object = loaded.object(&found);
            // The linker moves a library's variable into the executable that uses it, but not its description.
            if let Some(executable) = self.modules.first().filter(|first| first.module.symbol(name).is_some())
                && let Some(copy @ symbols::Object { type_id: None, .. }) = executable.module.global(name, None)?
            {
                object.storage = Storage::of(&copy.place, executable.bias);
            }
            return Ok(Some(object));
        }
        Ok(None)
    }

    fn enumerator(&self, name: &str) -> Result<Option<i128>> {
        self.search_order()
            .take(2)
            .find_map(|(loaded, near)| loaded.module.enumerator(name, near).transpose())
            .transpose()
    }

    fn variables(&self) -> impl Iterator<Item = &(String, symbols::Object)> {
        self.site.into_iter().flat_map(|site| site.parameters.iter().chain(&site.locals))
    }

    pub(super) fn name(&self, name: &str, span: Span, binder: &Binder) -> Result<Operand> {
        let sees_event = !binder.locals.is_in_spec();
        let watched = self.watched.as_ref().filter(|_| sees_event && binder.property.origin != Origin::Invariants);
        if let (Some(watched), Some(which)) = (watched, ["old", "new"].iter().position(|&known| known == name)) {
            return Ok(Operand::Object(Object::new(
                Storage::Word(Expr::Frame(frame::OPERANDS[which])),
                watched.kind.clone(),
            )));
        }
        let named = |(known, _): &&(String, symbols::Object)| known == name;
        if let Some(site) = self.site.filter(|_| sees_event) {
            if let Some((_, local)) =
                site.locals.iter().find(named).filter(|_| !self.is_return || !self.has_parameter(name))
            {
                return Ok(Operand::Object(self.home.object(local)));
            }
            if let Some((_, parameter)) = site.parameters.iter().find(named) {
                return Ok(self.parameter(parameter));
            }
        }
        if name == "internal_call" {
            return Ok(Operand::Value(self.internal_call(), Type::Integer));
        }
        if let Some(global) = self.global(name)? {
            return Ok(Operand::Object(global));
        }
        if let Some(value) = self.enumerator(name)? {
            return Ok(Operand::Value(Expr::Integer(value), Type::Integer));
        }
        let error = match self.site {
            _ if !sees_event => {
                binder.error(span, format!("`{name}` is neither a parameter of this spec nor a global"))
            }
            None if watched.is_none() => binder.error(span, format!("the program has no global `{name}`")),
            Some(site) if !site.described => binder
                .error(span, format!("`{name}` is unknown, because `{}` has no debug information", site.function))
                .help(format!("compile it with -g, or name the parameter by its position, as in `arg 0 as {name}`")),
            Some(site) => {
                binder.error(span, format!("`{name}` is neither a parameter of `{}` nor a variable", site.function))
            }
            None => {
                binder.error(span, format!("`{name}` is unknown")).help("the variable's values are `old` and `new`")
            }
        };
        let nearby = self.variables().map(|(known, _)| known.clone()).chain(binder.own_names());
        bail!(error.suggest(name, nearby.chain(self.home.module.global_names())))
    }

    fn internal_call(&self) -> Expr {
        let is_executable = self.modules.first().is_some_and(|first| Rc::ptr_eq(&first.module, &self.home.module));
        let library =
            if is_executable { self.home.module.symbol(THREAD_CLEANUP) } else { Some(self.home.module.span()) };
        match (library.map(|range| self.home.range(range)), self.site) {
            (Some(range), Some(site)) if matches!(site.kind, SiteKind::Inlined | SiteKind::Line) => {
                Expr::Integer(range.contains(&self.home.at(site.address)).into())
            }
            (Some(range), Some(_)) => {
                let offset = Expr::word(Operator::Subtract, Expr::ReturnAddress, Expr::Integer(range.start.into()));
                Expr::binary(BinaryOp::Less, offset, Expr::Integer((range.end - range.start).into()))
            }
            _ => Expr::Integer(0),
        }
    }

    pub(super) fn argument(&self, position: usize, span: Span, binder: &Binder) -> Result<Operand> {
        let Some(site) = self.site else { bail!(binder.error(span, "this event has no arguments")) };
        if let Some((_, parameter)) = site.parameters.get(position) {
            return Ok(self.parameter(parameter));
        }
        if site.kind != SiteKind::Entry {
            bail!(binder.error(span, format!("`{}` has {} parameters here", site.function, site.parameters.len())));
        }
        // Past the named parameters come the variadic ones, which go on in the registers of their own class.
        let is_float = matches!(binder.declared, Some(TypeName::Float | TypeName::Double));
        let mut place = position;
        for id in site.parameters.iter().filter_map(|(_, parameter)| parameter.type_id) {
            place -= usize::from(matches!(self.home.module.describe(id)?.shape, Shape::Float) != is_float);
        }
        let place = if is_float { site.convention.float_argument(place) } else { site.integer_argument(place) };
        Ok(self.parameter(&symbols::Object { place, type_id: None }))
    }

    pub(super) fn returned(&self, span: Span, binder: &Binder) -> Result<Operand> {
        let site = self.site.filter(|_| self.is_return && binder.phase != Phase::Entry);
        let Some(site) = site else { bail!(binder.error(span, "only an `after` event has a result")) };
        match (&site.returned, binder.declared) {
            (None, _) => bail!(binder.error(span, format!("`{}` returns nothing", site.function))),
            (Some(symbols::Object { type_id: None, .. }), Some(TypeName::Float | TypeName::Double)) => {
                Ok(Operand::Object(Object::new(Storage::of(&site.convention.float_result(), 0), None)))
            }
            (Some(result), _) => Ok(Operand::Object(self.home.object(result))),
        }
    }
}
