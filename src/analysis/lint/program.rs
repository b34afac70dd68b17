//! Finds the events and values that a program cannot supply. They are looked up as a run would look them up, but in the
//! files of the program and its libraries, with no process.

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use anyhow::Result;

use super::reads::{Sort, Types};
use super::{Finding, FindingKind};
use crate::base::address::{Address, LoadBias};
use crate::base::diagnostic::Diagnostic;
use crate::base::interval::Interval;
use crate::base::source::Span;
use crate::check::bind::libraries::Libraries;
use crate::check::bind::program::{LoadedModule, bind_access, bind_site, bind_system_call, bind_timeout};
use crate::check::enclosing::{bodies_of, inlined_obstacle};
use crate::check::inlined::with_inlined_returns;
use crate::check::sites::{
    doubtful_system_call, hidden_system_call, merged_with_another, not_found_warning, obstacle, sites_of,
};
use crate::check::watchpoints::room_to_watch;
use crate::engine::bound::{self, View};
use crate::lang::ir::{
    Action, BinaryOp, Branch, EventDeclaration, Expr, ExprKind, Property, State, Transition, Trigger, UnaryOp,
};
use crate::target::symbols::ModuleCache;
use crate::target::symbols::{LinkedProgram, Module, Site, SiteKind};

/// `lint` has no process, so it pretends that the executable and its libraries are loaded at addresses this far apart.
const SPACING: u64 = 1 << 36;

/// An executable and the libraries that it links, against which properties are checked.
pub struct Program {
    modules: Vec<LoadedModule>,
    library: ModuleCache,
    pub missing_libraries: Vec<String>,
}

/// The state for checking that a program's binaries have all the functions, variables and values that one property
/// uses.
struct PropertyCheck<'a> {
    property: &'a Property,
    /// A copy of the property without its states. One transition at a time is put into it and resolved against the
    /// program, so that an error in one does not hide those in the others.
    blank: Property,
    libraries: &'a Libraries<'a>,
    types: &'a mut Types,
    findings: &'a mut Vec<Finding>,
    /// The places in the property that have an error already. A name can cover hundreds of functions with the same fault.
    refused: Vec<Span>,
}

impl Program {
    pub fn open(path: &Path) -> Result<Program> {
        let LinkedProgram { modules, missing } = LinkedProgram::open(path)?;
        let placed = (0..)
            .zip(modules)
            .map(|(number, module)| LoadedModule { module: Rc::new(module), bias: LoadBias::new(number * SPACING) });
        Ok(Program { modules: placed.collect(), library: ModuleCache::default(), missing_libraries: missing })
    }

    /// Adds the events and values of `property` that the program lacks to `findings`, and the types of what its guards
    /// read to `types`.
    pub(super) fn check(&mut self, property: &Property, types: &mut Types, findings: &mut Vec<Finding>) -> Result<()> {
        let blank = Property { states: Vec::new(), ..property.clone() };
        let libraries = &Libraries::new(&property.linkage, &self.modules);
        let mut check = PropertyCheck { property, blank, libraries, types, findings, refused: Vec::new() };
        let mut groups = indexmap::IndexMap::<_, Vec<_>>::new();
        for transition in property.transitions() {
            groups.entry(&transition.event.trigger).or_default().push(transition);
        }
        let mut watched = Vec::new();
        for (trigger, transitions) in groups {
            let is_found = match trigger {
                Trigger::Write(path) | Trigger::Read(path) => check.watch(path, &transitions, &mut watched)?,
                Trigger::SystemCall(_) | Trigger::SystemCallReturn(_) => check.system_call(trigger, &transitions)?,
                Trigger::Timeout(_) => check.time_out(&transitions)?,
                _ => check.probe(&mut self.library, trigger, &transitions)?,
            };
            if !is_found && let Some(needed) = transitions.iter().find(|transition| !transition.event.optional) {
                let diagnostic = not_found_warning(property, &needed.event, &self.modules)
                    .help("if a library that is loaded later has it, or it may be absent, mark it `optional`");
                check.findings.push(Finding::new(FindingKind::MissingEvent, diagnostic));
            }
        }
        property.enclosing_calls().iter().try_for_each(|call| check.enclosing(&mut self.library, call))
    }
}

impl<'a> PropertyCheck<'a> {
    /// Checks that the program has the function of a `call` that `inside` asks about, and that stacks would show it.
    fn enclosing(&mut self, library: &mut ModuleCache, call: &EventDeclaration) -> Result<()> {
        let diagnostic = match bodies_of(library, self.libraries, self.property, call) {
            Err(error) => error.downcast()?,
            Ok(bodies) if bodies.is_empty() && !call.optional && !self.libraries.is_linked_statically() => {
                not_found_warning(self.property, call, self.libraries.modules)
            }
            Ok(bodies) if bodies.iter().any(|(_, body)| !body.hidden.is_empty()) => {
                Diagnostic::new(&self.property.source, call.span, inlined_obstacle(&call.trigger))
            }
            Ok(_) => return Ok(()),
        };
        self.findings.push(Finding::new(FindingKind::MissingEvent, diagnostic));
        Ok(())
    }

    fn report(&mut self, kind: FindingKind, transition: &Transition, message: String) {
        self.findings.push(Finding::new(kind, Diagnostic::new(&self.property.source, transition.event.span, message)));
    }

    /// Checks that the program has the function or source line that the event `trigger` names, and that the values
    /// which `transitions` read are available at each address where it would be probed. Returns `false` if the caller
    /// should report the event as absent from the program.
    fn probe(&mut self, library: &mut ModuleCache, trigger: &Trigger, transitions: &[&Transition]) -> Result<bool> {
        let libraries = self.libraries;
        let found = match sites_of(library, libraries, self.property, &transitions[0].event) {
            Ok(found) => found,
            Err(error) => {
                self.findings.push(Finding::new(FindingKind::MissingEvent, error.downcast()?));
                return Ok(true);
            }
        };
        for (home, definition) in &found {
            for site in &with_inlined_returns(library, libraries, self.property, trigger, home, &definition.sites)? {
                let why = merged_with_another(trigger, definition).or_else(|| obstacle(trigger, site));
                let why = why.or_else(|| site.return_probes.iter().find_map(|probe| probe.doubt().cloned()));
                if let Some(why) = why.or_else(|| libraries.obstacle()) {
                    self.report(FindingKind::MissingEvent, transitions[0], why);
                    continue;
                }
                // The implementation that an IFUNC resolver picks depends on the processor. Each takes its arguments in
                // the same places, so the resolver's own address stands in for it.
                let mut chosen = None;
                if site.kind == SiteKind::Resolver {
                    chosen = Some(Site { kind: SiteKind::Entry, ..home.module.undescribed().site_at(site.address)? });
                }
                let site = chosen.as_ref().unwrap_or(site);
                let advice = advice_for_lost_value(site, &home.module);
                for transition in transitions {
                    self.bind(transition, &advice, &|part| {
                        bind_site(part, trigger, libraries, home, site, false).map(Some)
                    })?;
                }
            }
        }
        Ok(!found.is_empty() || trigger.function().is_some() && libraries.is_linked_statically())
    }

    /// Checks that the system calls of the program can be found, and that the values which `transitions` read at the
    /// event `trigger` are available. Any program may make any call, so this always returns `true`.
    fn system_call(&mut self, trigger: &Trigger, transitions: &[&Transition]) -> Result<bool> {
        let libraries = self.libraries;
        for why in libraries.modules.iter().filter_map(doubtful_system_call).chain(hidden_system_call(trigger)) {
            self.report(FindingKind::MissingEvent, transitions[0], why);
        }
        for transition in transitions {
            self.bind(transition, &[], &|part| bind_system_call(part, trigger, libraries, false).map(Some))?;
        }
        Ok(true)
    }

    /// Checks that the program's variable `path` exists and can be given a watchpoint, and that the values which
    /// `transitions` read on an access to it are available. `watched` collects the watchpoints, as only a few can be
    /// set at once. Returns `false` if the caller should report the variable as absent.
    fn watch(
        &mut self,
        path: &str,
        transitions: &[&'a Transition],
        watched: &mut Vec<(&'a Trigger, Range<Address>)>,
    ) -> Result<bool> {
        let modules = self.libraries.modules;
        let event = &transitions[0].event;
        match bind_access(&self.blank, event, path, modules, false) {
            Ok(None) => return Ok(false),
            Ok(Some(variable)) => watched.push((&event.trigger, variable.range)),
            Err(error) => {
                self.findings.push(Finding::new(FindingKind::MissingEvent, error.downcast()?));
                return Ok(true);
            }
        }
        if let Err(why) = room_to_watch(watched) {
            watched.pop();
            self.report(FindingKind::MissingEvent, transitions[0], why);
        }
        for transition in transitions {
            self.bind(transition, &[], &|part| {
                Ok(bind_access(part, event, path, modules, false)?.map(|found| found.event))
            })?;
        }
        Ok(true)
    }

    /// Checks that the program has the globals which the branches of the timeouts in `transitions` read.
    fn time_out(&mut self, transitions: &[&Transition]) -> Result<bool> {
        let libraries = self.libraries;
        for transition in transitions {
            self.bind(transition, &[], &|part| bind_timeout(part, &transition.event, libraries, false).map(Some))?;
        }
        Ok(true)
    }

    /// Reports every value in `transition` that the callback `bind` cannot find in the program. Name resolution stops
    /// at its first error, so a transition that fails is tried again one parameter, condition and action at a time.
    fn bind(
        &mut self,
        transition: &Transition,
        advice: &[String],
        bind: &dyn Fn(&Property) -> Result<Option<bound::BoundEvent>>,
    ) -> Result<()> {
        let mut attempt = |transition: Transition| -> Result<bool> {
            self.blank.states = vec![State { transitions: vec![transition], ..self.property.states[0].clone() }];
            let bound = bind(&self.blank);
            self.blank.states.clear();
            match bound {
                Ok(Some(event)) => self.inspect(&event, advice),
                Ok(None) => {}
                Err(error) => {
                    let diagnostic: Diagnostic = error.downcast()?;
                    let is_known = self.findings.iter().any(|known| known.diagnostic.message() == diagnostic.message());
                    if !is_known && !self.refused.contains(&diagnostic.span()) {
                        self.refused.push(diagnostic.span());
                        self.findings.push(Finding::new(FindingKind::MissingValue, diagnostic));
                    }
                    return Ok(false);
                }
            }
            Ok(true)
        };
        if attempt(transition.clone())? {
            return Ok(());
        }
        let mut bare = Transition { event: transition.event.clone(), guard: None, success: None, failure: None };
        let mut unbound = Vec::new();
        for parameter in std::mem::take(&mut bare.event.parameters) {
            bare.event.parameters.push(parameter);
            if !attempt(bare.clone())? {
                unbound.extend(bare.event.parameters.pop().map(|parameter| parameter.name.text));
            }
        }
        let is_bound = |expr: &Expr| !expr.names(&|name| unbound.contains(name));
        for guard in transition.guard.iter().flat_map(conditions).filter(|guard| is_bound(guard)) {
            attempt(Transition { guard: Some(guard.clone()), ..bare.clone() })?;
        }
        for action in transition.actions() {
            let mut action = action.clone();
            if let Action::If { then, otherwise, .. } = &mut action {
                then.clear();
                otherwise.clear();
            }
            if action.expressions().into_iter().all(is_bound) {
                attempt(Transition {
                    success: Some(Branch { actions: vec![action], target: 0, resume: None }),
                    ..bare.clone()
                })?;
            }
        }
        Ok(())
    }

    /// Examines `event`, whose expressions have been resolved against the program's debug information. Records the type
    /// of each value that its guards read, and warns about values that the property needs but the compiler has
    /// optimised out, with the `advice` for that.
    fn inspect(&mut self, event: &bound::BoundEvent, advice: &[String]) {
        let source = &self.property.source;
        for transition in &event.transitions {
            let is_key =
                |parameter: &&bound::Parameter| self.property.slice.iter().any(|key| key.text == parameter.name);
            let keys = transition.parameters.iter().filter(is_key).map(|key| &event.inputs[key.input]);
            let mut needed: Vec<&bound::Expr> = keys.chain(transition.guard.iter().map(|guard| &guard.value)).collect();
            for branch in transition.branches() {
                needed_by(&branch.actions, &mut needed);
            }
            while let Some(value) = needed.pop() {
                needed.extend(operands(event, value));
                if let bound::Expr::Missing(span) = value {
                    let message = format!("`{}` is optimised out at `{}`", source.excerpt(*span), event.trigger);
                    let diagnostic = advice.iter().fold(Diagnostic::new(source, *span, message), Diagnostic::help);
                    self.findings.push(Finding::new(FindingKind::MissingValue, diagnostic));
                }
            }
            let Some(guard) = &transition.guard else { continue };
            let mut open = vec![&guard.value];
            while let Some(value) = open.pop() {
                open.extend(operands(event, value));
                if let bound::Expr::Noted(note, read) = value {
                    let sort = sort_of(event, read);
                    let read = source.excerpt(guard.notes[*note]);
                    self.types
                        .entry((guard.span, read.into()))
                        .and_modify(|known| *known = known.join(sort))
                        .or_insert(sort);
                }
            }
        }
    }
}

/// Where a value is optimised out, since one name can cover many functions, and what brings it back.
fn advice_for_lost_value(site: &Site, module: &Module) -> Vec<String> {
    let (function, language) = (&site.function, site.language(module));
    if site.kind == SiteKind::Inlined {
        vec![
            format!("it is lost where `{function}` is inlined; {}", language.how_to_stop_inlining()),
            "or name a function that is not inlined, such as the one that it calls".to_owned(),
        ]
    } else {
        vec![format!("it is lost in `{function}`; {}", language.how_to_keep_values())]
    }
}

/// The atomic conditions of `guard`: what is left when its `and`, `or` and `not` are taken away.
fn conditions(guard: &Expr) -> Vec<&Expr> {
    match guard.kind {
        ExprKind::Binary(BinaryOp::And | BinaryOp::Or, ..) | ExprKind::Unary(UnaryOp::Not, _) => {
            guard.operands().flat_map(conditions).collect()
        }
        _ => vec![guard],
    }
}

/// Adds to `needed` the expressions that a transition's `actions` cannot run without, such as the right side of an
/// assignment or the condition of an `if`. An expression that is only printed does not count.
fn needed_by<'a>(actions: &'a [bound::BoundAction], needed: &mut Vec<&'a bound::Expr>) {
    for action in actions {
        match action {
            bound::BoundAction::Assign(_, statement) => needed.push(&statement.value),
            bound::BoundAction::Store { address, value, .. } => needed.extend([&address.value, &value.value]),
            bound::BoundAction::Order(action) => needed.extend(action.operands.iter().map(|operand| &operand.value)),
            bound::BoundAction::If(condition, then, otherwise) => {
                needed.push(&condition.value);
                needed_by(then, needed);
                needed_by(otherwise, needed);
            }
            bound::BoundAction::Print(_) | bound::BoundAction::Debugger(..) => {}
        }
    }
}

fn operands<'a>(event: &'a bound::BoundEvent, value: &'a bound::Expr) -> Vec<&'a bound::Expr> {
    match value {
        bound::Expr::Input(index) => vec![&event.inputs[*index]],
        bound::Expr::Saved(index) => vec![&event.saved[*index]],
        other => other.operands(),
    }
}

fn sort_of(event: &bound::BoundEvent, value: &bound::Expr) -> Sort {
    match value {
        bound::Expr::Input(_) | bound::Expr::Saved(_) => sort_of(event, operands(event, value)[0]),
        bound::Expr::View(View::Integer { bits, signed }, _) => Sort::Integer(Interval::of_bits(*bits, *signed)),
        bound::Expr::Term(_, inner) => sort_of(event, inner),
        bound::Expr::View(View::Float | View::Double, _) => Sort::Float,
        _ => Sort::Untyped,
    }
}
