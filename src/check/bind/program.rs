//! What names mean at a site of a running program.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};

use super::advice::{self, by_position, meaning_of_unknown};
use super::libraries::Libraries;
use super::object::{Object, Operand, Storage, Type, TypeRef, fields, size_of};
use super::{Binder, Phase, static_probe, system_call};
use crate::base::address::{Address, FileAddress, LoadBias};
use crate::base::diagnostic::{Diagnostic, nearest};
use crate::base::source::Span;
use crate::engine::bound::{BoundEvent, Expr};
use crate::lang::ir::{self, Property, Trigger, TypeName};
use crate::lang::spelling::is_parameter;
use crate::target::probe::frame;
use crate::target::symbols::{self, ClassMember, Module, Site, SiteKind, TypeShape};

/// An executable or a shared library, with the offset at which it is loaded in one process.
#[derive(Clone)]
pub struct LoadedModule {
    pub module: Rc<Module>,

    pub bias: LoadBias,
}

impl LoadedModule {
    /// The run-time address for an `address` in the module's file.
    pub fn at(&self, address: FileAddress) -> Address {
        self.bias.to_process(address)
    }

    /// The address in the module's file for a run-time `address`.
    pub fn in_file(&self, address: Address) -> FileAddress {
        self.bias.to_file(address)
    }

    pub fn range(&self, range: Range<FileAddress>) -> Range<Address> {
        self.at(range.start)..self.at(range.end)
    }

    /// The run-time addresses that the module covers.
    pub fn span(&self) -> Range<Address> {
        self.range(self.module.span())
    }

    pub fn is_c_library(&self) -> bool {
        self.module.symbol("__libc_start_main").is_some()
    }

    /// Whether the module is a library that every program has, such as libc. A program's authors do not know such a
    /// library's internal symbols, and so may use the same names for their own.
    pub fn is_system_library(&self) -> bool {
        const SONAMES: [&str; 5] = ["libc.so", "libc.musl-", "libm.so", "ld-linux", "linux-vdso"];
        let is_listed = |soname: &str| SONAMES.iter().any(|start| soname.starts_with(start));
        self.module.soname().is_some_and(is_listed) || self.module.exports("__libc_start_main")
    }

    /// Whether `name` would match an internal symbol of this module only by accident. A name with a leading underscore
    /// is reserved for the system, so a property that has one does mean the system's symbol.
    pub fn is_private_to_system(&self, name: &str) -> bool {
        !name.starts_with('_') && self.is_system_library()
    }

    fn object(&self, object: &symbols::Object) -> Object {
        let kind = object.type_id.map(|id| TypeRef { module: self.module.clone(), id });
        Object::new(Storage::of(&object.location, self.bias), kind)
    }
}

/// The names that a property can use at one event of a running program: the function's parameters and locals, globals,
/// and built-in names.
pub struct Scope<'a> {
    pub(super) libraries: &'a Libraries<'a>,
    /// Whether the property says `use exports`, and so ignores the debug information.
    pub(super) uses_exports: bool,
    /// The module that the event happens in.
    pub(super) home: &'a LoadedModule,
    pub(super) site: Option<&'a Site>,
    /// The name of the event's function.
    pub(super) function: Option<&'a str>,
    is_return: bool,
    pub(super) is_system_call: bool,
    /// The variable of a `write` or `read` event.
    watched: Option<Object>,
    /// Whether the event is a write to a global that is watched only because an invariant reads it, so that the
    /// invariant is checked at each change. The user did not declare such an event.
    is_inferred: bool,
}

/// A variable that a `write` or `read` event names.
pub struct Watched {
    pub range: Range<Address>,
    pub event: BoundEvent,
}

/// Resolves the transitions that `property` has for the event `trigger` at `site`, a probed code address in the module
/// `home`. If `is_recorded`, the generated code also writes the values that it reads to the recording of the run.
pub fn bind_site(
    property: &Property,
    trigger: &Trigger,
    libraries: &Libraries,
    home: &LoadedModule,
    site: &Site,
    is_recorded: bool,
) -> Result<BoundEvent> {
    let function = trigger.function().map(|function| function.name.as_str());
    let is_return = matches!(trigger, Trigger::Return(_));
    let scope = Scope { site: Some(site), function, is_return, ..Scope::new(property, libraries, home) };
    let origin = match site.kind {
        SiteKind::Entry | SiteKind::Resolver => Expr::ReturnAddress,
        SiteKind::Inlined if is_return => Expr::Frame(frame::INLINED_CALL),
        // Violation reports treat this value as a return address, and so look up the source line of the byte before it.
        // Adding 1 makes them find the probed instruction itself.
        SiteKind::Inlined | SiteKind::Line => Expr::Integer((home.at(site.address) + 1).into()),
    };
    Binder::new(property, super::Scope::Program(&scope)).recorded(is_recorded).event(trigger, origin)
}

/// Resolves the transitions that `property` has for `trigger`, the entry or the return of a system call. The result
/// holds at every instruction that makes the call, so its names are those that the executable can see.
pub fn bind_system_call(
    property: &Property,
    trigger: &Trigger,
    libraries: &Libraries,
    is_recorded: bool,
) -> Result<BoundEvent> {
    let home = libraries.modules.first().context("the process has no executable")?;
    let scope = Scope { is_return: trigger.is_return(), is_system_call: true, ..Scope::new(property, libraries, home) };
    let origin = Expr::Frame(frame::SYSTEM_CALL);
    Binder::new(property, super::Scope::Program(&scope)).recorded(is_recorded).event(trigger, origin)
}

/// Resolves the transitions that `property` has for the timeout `event`. Their branches can read the program's globals.
pub fn bind_timeout(
    property: &Property,
    event: &ir::EventDeclaration,
    libraries: &Libraries,
    is_recorded: bool,
) -> Result<BoundEvent> {
    let home = libraries.modules.first().context("the process has no executable")?;
    let scope = Scope::new(property, libraries, home);
    let binder = || Binder::new(property, super::Scope::Program(&scope));
    let bound = binder().recorded(is_recorded).event(&event.trigger, Expr::Integer(0))?;
    super::time::require_no_thread(&binder(), &bound, event.span)?;
    Ok(bound)
}

/// Resolves the transitions that `property` has for a read or a write of the variable `path`, such as `table[2].size`,
/// and finds the addresses to watch. Returns `None` if none of `modules` has that variable.
pub fn bind_access(
    property: &Property,
    event: &ir::EventDeclaration,
    path: &str,
    modules: &[LoadedModule],
    is_recorded: bool,
) -> Result<Option<Watched>> {
    let Some(home) = modules.first() else { return Ok(None) };
    let libraries = Libraries::new(&property.linkage, modules);
    let mut scope = Scope::new(property, &libraries, home);
    let mut steps = path.split_inclusive(['.', '[']).map(|step| step.trim_end_matches(['.', '[']).trim());
    let binder = Binder::new(property, super::Scope::Initialization);
    let span = event.span;
    // A Go global's name includes its package, as in `main.counter`, so ever longer dotted prefixes of `path` are tried
    // as the name.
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
            None if event.is_inferred && matches!(object.shape()?, Some(TypeShape::Pointer(_))) => {
                bail!(unwatched(&binder, span))
            }
            None => binder.member(&object, &ir::Name { text: step.to_owned(), span }, span)?,
            Some(index) => {
                match index.ok().map(|index| binder.element(&object, &Expr::Integer(index), span)).transpose()? {
                    Some(Some(element)) => element,
                    _ => {
                        bail!(advise(event, binder.error(span, "only an array of known length can be indexed here")))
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
    let start = Address::new(*base as u64) + object.offset;
    scope.watched = Some(object);
    scope.is_inferred = event.is_inferred;
    let event = Binder::new(property, super::Scope::Program(&scope))
        .recorded(is_recorded)
        .event(&event.trigger, Expr::Frame(frame::ACCESS))?;
    Ok(Some(Watched { range: start..start.saturating_add(size), event }))
}

/// An invariant is checked at each write to a name that it reads. Returns whether `event` is such an implicit write
/// event and `name` turns out to be an enum constant, which needs no watchpoint.
pub fn is_constant(
    property: &Property,
    event: &ir::EventDeclaration,
    name: &str,
    modules: &[LoadedModule],
) -> Result<bool> {
    let Some(home) = modules.first().filter(|_| event.is_inferred) else { return Ok(false) };
    let libraries = Libraries::new(&property.linkage, modules);
    let scope = Scope::new(property, &libraries, home);
    Ok(scope.global(name)?.is_none() && scope.enumerator(name)?.is_some())
}

/// The help text for an invariant that cannot be checked with watchpoints on its variables. It suggests checking the
/// invariant when certain functions return instead.
const NAME_THE_OPERATIONS: &str = "check it after the operations instead: `invariant NAME after f, g { ... }`";

/// Takes an `error` about a variable that cannot be watched. If `event` was derived from an invariant rather than
/// written by the user, adds the advice to check the invariant after named functions instead.
pub fn advise(event: &ir::EventDeclaration, error: Diagnostic) -> Diagnostic {
    if event.is_inferred { error.help(NAME_THE_OPERATIONS) } else { error }
}

/// Whether `address` is that of a global or of an element of one, and so does not come from a pointer.
fn is_fixed(address: &Expr) -> bool {
    match address {
        Expr::Integer(_) | Expr::Bounded { .. } | Expr::Local(_) => true,
        Expr::View(..) | Expr::Word(..) | Expr::Binary(..) => address.operands().into_iter().all(is_fixed),
        _ => false,
    }
}

/// The error for the read through a pointer at `span`, in an invariant that is checked at every write to its variables.
/// Watchpoints would miss the writes behind the pointer.
fn unwatched(binder: &Binder, span: Span) -> Diagnostic {
    binder.error(span, "an invariant at every write cannot see the writes behind a pointer").help(NAME_THE_OPERATIONS)
}

/// The error for a `ret N` at `span` that goes past the results of the function of `site`.
fn no_such_result(site: &Site, span: Span, binder: &Binder) -> Diagnostic {
    let error = |problem: &str| binder.error(span, format!("`{}` {problem}", site.function));
    match site.results[..] {
        [] => error("returns nothing"),
        [(_, symbols::Object { type_id: None, .. })] if site.convention == symbols::Convention::Go => {
            error("has no debug information to say where its other results are").help("build it without `-s` and `-w`")
        }
        [_] => error("has one result").help("that is `ret`, and a field of a tuple is `ret.1`"),
        _ => error(&format!("has {} results", site.results.len())).help("they are counted from `ret 0`"),
    }
}

impl<'a> Scope<'a> {
    /// Creates a scope that is tied to no function or code address, so that it sees globals but no parameters or
    /// locals.
    fn new(property: &Property, libraries: &'a Libraries<'a>, home: &'a LoadedModule) -> Self {
        let uses_exports = property.linkage.uses_exports;
        Scope {
            libraries,
            uses_exports,
            home,
            site: None,
            function: None,
            is_return: false,
            is_system_call: false,
            watched: None,
            is_inferred: false,
        }
    }

    /// Fails if `address` comes from a pointer while an invariant is being checked at every write to its variables,
    /// because no watchpoint would see that memory change.
    pub(super) fn require_watched(&self, address: &Expr, span: Span, binder: &Binder) -> Result<()> {
        if self.is_inferred && !is_fixed(address) {
            bail!(unwatched(binder, span));
        }
        Ok(())
    }

    /// Fails if `length` is not a constant while an invariant is being checked at every write to its variables, since
    /// `#x` puts no watchpoint on `x`.
    pub(super) fn require_fixed_length(&self, length: &Expr, span: Span, binder: &Binder) -> Result<()> {
        let error = || binder.error(span, "an invariant at every write cannot see this length change");
        ensure!(!self.is_inferred || matches!(length, Expr::Integer(_)), error().help(NAME_THE_OPERATIONS));
        Ok(())
    }

    pub(super) fn has_parameter(&self, name: &str) -> bool {
        self.site.is_some_and(|site| site.parameter(name).is_some())
    }

    fn parameter(&self, object: &symbols::Object) -> Operand {
        Operand::Object(Object { at_entry: self.is_return, ..self.home.object(object) })
    }

    pub(super) fn is_executable(&self, loaded: &LoadedModule) -> bool {
        self.libraries.modules.first().is_some_and(|first| Rc::ptr_eq(&first.module, &loaded.module))
    }

    fn is_home(&self, loaded: &LoadedModule) -> bool {
        Rc::ptr_eq(&loaded.module, &self.home.module)
    }

    /// The modules in which a global is looked for, in order: the one where the event happens, starting with the
    /// event's compilation unit, and then the executable and the other libraries.
    fn search_order(&self) -> impl Iterator<Item = (&LoadedModule, Option<symbols::UnitId>)> {
        let others = self.libraries.modules.iter().filter(|other| !self.is_home(other));
        [(self.home, self.site.and_then(|site| site.unit))].into_iter().chain(others.map(|other| (other, None)))
    }

    /// Whether the executable or library `loaded` should be searched for a global variable called `name`. Mostly its
    /// ELF symbol table decides that, which spares reading the debug information of most libraries.
    fn can_mean_variable_in(&self, loaded: &LoadedModule, name: &str) -> bool {
        let is_executable = self.is_executable(loaded);
        if !is_executable && (self.uses_exports || loaded.is_private_to_system(name)) {
            loaded.module.has_global_symbol(name)
        } else if self.is_home(loaded) {
            true
        } else if is_executable || self.site.is_none() {
            loaded.module.symbol(name).is_some()
        } else {
            // Only global symbols count here, so that a misspelt parameter name does not resolve to a `static` variable
            // of an unrelated library.
            loaded.module.has_global_symbol(name)
        }
    }

    /// The symbols and debug information of `loaded`, an executable or library, as far as the property may use them. A
    /// property that declares `use exports` gets a view without the debug information.
    fn readable<'m>(&self, loaded: &'m LoadedModule) -> &'m Module {
        if self.uses_exports { loaded.module.undescribed() } else { &loaded.module }
    }

    fn global(&self, name: &str) -> Result<Option<Object>> {
        for (loaded, near) in self.search_order().filter(|(loaded, _)| self.can_mean_variable_in(loaded, name)) {
            let Some(found) = self.readable(loaded).global(name, near)? else { continue };
            let mut object = loaded.object(&found);
            // A copy relocation moves a library's variable into the executable, while its type stays in the library.
            if let Some(executable) = self.libraries.modules.first().filter(|first| first.module.symbol(name).is_some())
                && let Some(copy @ symbols::Object { type_id: None, .. }) =
                    self.readable(executable).global(name, None)?
            {
                object.storage = Storage::of(&copy.location, executable.bias);
            }
            return Ok(Some(object));
        }
        Ok(None)
    }

    fn enumerator(&self, name: &str) -> Result<Option<i128>> {
        self.search_order()
            .filter(|(loaded, _)| self.is_home(loaded) || self.is_executable(loaded))
            .find_map(|(loaded, near)| self.readable(loaded).enumerator(name, near).transpose())
            .transpose()
    }

    /// Resolves `package.name` if it is a global or a constant of a Go program, such as `io.EOF`. A variable that is called
    /// `package` hides it.
    pub(super) fn in_go_package(&self, package: &str, name: &str) -> Result<Option<Operand>> {
        let is_hidden = self.variables().any(|(known, _)| known == package);
        if !self.home.module.is_go() || is_hidden || self.global(package)?.is_some() {
            return Ok(None);
        }
        self.global_or_constant(&format!("{package}.{name}"))
    }

    /// Finds the type that a cast names. A module that only declares it gives way to one that defines it.
    pub(super) fn type_named(&self, name: &str, span: Span, binder: &Binder) -> Result<TypeRef> {
        let mut declared = None;
        for (loaded, near) in self.search_order() {
            let Some(id) = loaded.module.type_named(name, near)? else { continue };
            let found = TypeRef { module: loaded.module.clone(), id };
            if !matches!(found.describe()?.shape, TypeShape::Unsupported) {
                return Ok(found);
            }
            declared.get_or_insert(found);
        }
        let error = binder.error(span, format!("the program's debug information has no type `{name}`"));
        Ok(declared.ok_or(error.help("it has only the types that code compiled with -g uses"))?)
    }

    /// In a method of C++: an object of the type of `*this`.
    fn this(&self) -> Result<Option<Object>> {
        let Some((_, this)) = self.variables().find(|(name, _)| name == "this") else { return Ok(None) };
        let this = self.home.object(this);
        Ok(match (this.shape()?, this.kind) {
            (Some(TypeShape::Pointer(Some(class))), Some(kind)) => Some(Object::of_type(kind.sibling(class))),
            _ => None,
        })
    }

    /// Resolves `name` if it is a member of `this`. One that cannot be read is an error, since it still hides a global.
    fn member_of_this(&self, name: &str, span: Span, binder: &mut Binder) -> Result<Option<Operand>> {
        let Some(this @ Object { kind: Some(class), .. }) = &self.this()? else { return Ok(None) };
        let unreadable = |why: &str| binder.error(span, format!("`{name}` is a member of `this`, but {why}"));
        match class.module.class_member(class.id, name)? {
            Some(ClassMember::Static(full)) => match self.global_or_constant(&full)? {
                None => bail!(unreadable("the program has no value for it")),
                found => Ok(found),
            },
            Some(ClassMember::InVirtualBase) => {
                bail!(unreadable("of a virtual base").help("that can be read only in the methods of the base itself"))
            }
            _ if this.has_member(name)? => {
                let pointer = self.name("this", span, binder)?;
                let (address, _) = binder.read_plain(pointer, span)?;
                let this = Object { storage: Storage::Memory(address), ..this.clone() };
                Ok(Some(Operand::Object(binder.member(&this, &ir::Name { text: name.to_owned(), span }, span)?)))
            }
            _ => Ok(None),
        }
    }

    fn variables(&self) -> impl Iterator<Item = &(String, symbols::Object)> {
        self.site.into_iter().flat_map(|site| site.parameters.iter().chain(&site.locals).chain(&site.results))
    }

    /// Resolves `name` in the running program. In order of precedence, it can be a library that the property declares,
    /// `old` or `new` (a watched variable's values), a local, a parameter, a member of `this`, a built-in name, a
    /// global or an enum's constant.
    pub(super) fn name(&self, name: &str, span: Span, binder: &mut Binder) -> Result<Operand> {
        if let Some(members) = self.libraries.members(name) {
            return Ok(Operand::Value(Expr::Integer((!members.is_empty()).into()), Type::Integer));
        }
        let sees_event = !binder.locals.is_in_spec();
        let watched = self.watched.as_ref().filter(|_| sees_event && !self.is_inferred);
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
            if let Some(parameter) = site.parameter(name) {
                return Ok(self.parameter(parameter));
            }
            if let Some(position) = site.results.iter().position(|(known, _)| known == name) {
                return self.returned(position, span, binder);
            }
            if let Some(member) = self.member_of_this(name, span, binder)? {
                return Ok(member);
            }
        }
        if name == "errno" && self.is_system_call && self.is_return {
            let error = binder.error(span, "`errno` is not set yet when a system call returns");
            bail!(error.help("the kernel's result is minus the error number, so write `ret == -2` for ENOENT"));
        }
        if let Some(value) = self.context_value(name)? {
            return Ok(Operand::Value(value, Type::Integer));
        }
        if let Some(found) = self.global_or_constant(name)? {
            return Ok(found);
        }
        if let Some(help) = meaning_of_unknown(name) {
            bail!(binder.error(span, format!("`{name}` is unknown")).help(help));
        }
        let error = match self.site {
            _ if name == "errno" => binder.error(span, "the program has no C library whose `errno` can be found"),
            _ if !sees_event => {
                binder.error(span, format!("`{name}` is neither a parameter of this spec nor a global"))
            }
            None if self.is_system_call => binder
                .error(span, format!("the program has no global `{name}`"))
                .help(by_position("a system call's argument", name)),
            None if watched.is_none() => binder.error(span, format!("the program has no global `{name}`")),
            Some(site) if site.static_probe.is_some() => binder
                .error(span, format!("the program has no global `{name}`"))
                .help(by_position("a probe's argument", name)),
            Some(site) if !site.described && self.uses_exports => binder
                .error(span, format!("`{name}` is unknown, because `use exports` ignores debug information"))
                .help(by_position("the parameter", name)),
            Some(site) => {
                advice::unknown_at_site(name, site, &self.home.module, self.function, |text| binder.error(span, text))
            }
            None => {
                binder.error(span, format!("`{name}` is unknown")).help("the variable's values are `old` and `new`")
            }
        };
        let nearby = self.variables().filter(|_| sees_event).map(|(known, _)| known.clone());
        let nearby = nearby.filter(|known| is_parameter(known)).chain(binder.own_names());
        let members = match self.this()?.filter(|_| sees_event).map(|this| this.shape()).transpose()?.flatten() {
            Some(TypeShape::Record(members)) => members,
            _ => Vec::new(),
        };
        let error = if members.is_empty() { error } else { error.help(format!("as for `this`, {}", fields(&members))) };
        let nearby = nearby.chain(members.into_iter().map(|member| member.name));
        let mut globals = nearest(name, advice::global_names(self.readable(self.home)));
        globals.retain(|global| self.global_or_constant(global).is_ok_and(|found| found.is_some()));
        bail!(error.suggest(name, nearby.chain(globals)))
    }

    fn global_or_constant(&self, name: &str) -> Result<Option<Operand>> {
        if let Some(global) = self.global(name)? {
            return Ok(Some(Operand::Object(global)));
        }
        Ok(self.enumerator(name)?.map(|value| Operand::Value(Expr::Integer(value), Type::Integer)))
    }

    /// Resolves `arg N`, the monitored function's argument at `position`, counted from 0.
    pub(super) fn argument(&self, position: usize, span: Span, binder: &Binder) -> Result<Operand> {
        if self.is_system_call {
            return system_call::argument(position, self.is_return, span, binder);
        }
        let Some(site) = self.site else { bail!(binder.error(span, "this event has no arguments")) };
        if let Some(probe) = &site.static_probe {
            return static_probe::argument(probe, self.home.bias, position, span, binder);
        }
        if let Some((_, parameter)) = site.parameters.get(position) {
            return Ok(self.parameter(parameter));
        }
        if site.kind != SiteKind::Entry {
            bail!(binder.error(span, format!("`{}` has {} parameters here", site.function, site.parameters.len())));
        }
        // Past the named parameters come the variadic ones. Integers and floats use separate registers, so only the
        // named parameters of the same kind count towards the position.
        let is_float = matches!(binder.declared, Some(TypeName::Float | TypeName::Double));
        let mut place = position;
        for id in site.parameters.iter().filter_map(|(_, parameter)| parameter.type_id) {
            place -= usize::from(matches!(self.home.module.describe(id)?.shape, TypeShape::Float) != is_float);
        }
        let place = if is_float { site.convention.float_argument(place) } else { site.integer_argument(place) };
        Ok(self.parameter(&symbols::Object { location: place, type_id: None }))
    }

    /// Resolves `ret N`, the monitored function's result at `position`. It is an error anywhere but at a return event.
    pub(super) fn returned(&self, position: usize, span: Span, binder: &mut Binder) -> Result<Operand> {
        if self.is_system_call {
            ensure!(position == 0, binder.error(span, "a system call has one result, which is `ret`"));
            return system_call::result(self.is_return, span, binder);
        }
        let site = self.site.filter(|_| self.is_return && binder.phase != Phase::Entry);
        let Some(site) = site else { bail!(binder.error(span, "only an `after` event has a result")) };
        let Some((_, result)) = site.results.get(position) else { bail!(no_such_result(site, span, binder)) };
        let mut object = self.home.object(result);
        if let Some(pointer) = &site.result_pointer {
            let pointer = Object::new(Storage::of(pointer, self.home.bias), None).word(0, 8, span);
            object.storage = Storage::Memory(Expr::Saved(binder.saved.insert_full(pointer).0));
        }
        if result.type_id.is_none() && site.kind == SiteKind::Inlined {
            return Ok(Operand::Value(Expr::Missing(span), Type::Integer));
        }
        if result.type_id.is_none() && matches!(binder.declared, Some(TypeName::Float | TypeName::Double)) {
            object.storage = Storage::of(&site.convention.float_result(), LoadBias::ZERO);
        }
        Ok(Operand::Object(object))
    }
}
