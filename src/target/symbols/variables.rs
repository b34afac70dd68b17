//! The variables that a site can see: its function's and the module's.

use std::ops::RangeInclusive;

use anyhow::{Result, bail};

use super::dwarf::{Die, Language, Point};
use super::expression::Context;
use super::names::Pattern;
use super::table::{Kind, Symbol};
use super::term::RSP;
use super::{Module, Object, Place, Site, SiteKind, Term, UnitId};

pub const VARIABLES: [gimli::DwTag; 2] = [gimli::DW_TAG_variable, gimli::DW_TAG_member];
pub const CONSTANTS: [gimli::DwTag; 2] = [gimli::DW_TAG_enumerator, gimli::DW_TAG_constant];

fn object(variable: &Die, place: Place) -> Result<Object> {
    Ok(Object { place, type_id: variable.type_()?.map(|type_| type_.type_id()) })
}

fn named_object(variable: &Die, point: Point, context: &Context) -> Result<(String, Object)> {
    let (name, place) = (variable.name()?.unwrap_or_default(), variable.place(point, context)?);
    // Go calls a variable that it moved to the heap `&name`, and describes the pointer.
    match (name.strip_prefix('&'), variable.type_()?) {
        (Some(name), Some(pointer)) => Ok((name.to_owned(), object(&pointer, place.dereferenced())?)),
        _ => Ok((name, object(variable, place)?)),
    }
}

/// With link-time optimisation, the code is in one unit and the declarations that it came from are in others.
fn home(die: &Die) -> Result<UnitId> {
    Ok(UnitId(die.origin()?.id.unit as usize))
}

/// The one value among `found`, preferring those of the unit `near`, and then those that all units can see.
fn choose<'a, T: PartialEq>(
    name: &str,
    found: Vec<(Die<'a>, T)>,
    near: Option<UnitId>,
) -> Result<Option<(Die<'a>, T)>> {
    let rank = |die: &Die| Ok((Some(home(die)?) == near, die.inherited_flag(gimli::DW_AT_external)?));
    let ranks = found.iter().map(|(die, _)| rank(die)).collect::<Result<Vec<_>>>()?;
    let highest = ranks.iter().max();
    let mut best = found.into_iter().zip(&ranks).filter(|(_, rank)| Some(*rank) == highest).map(|(found, _)| found);
    let Some((die, value)) = best.next() else { return Ok(None) };
    if let Some((other, _)) = best.find(|(_, other)| *other != value) {
        let file = |die: &Die| Ok::<_, anyhow::Error>(die.declared_in()?.unwrap_or("an unknown file").to_owned());
        bail!(Refusal(format!(
            "`{name}` is ambiguous: there is one in {} and another in {}",
            file(&die)?,
            file(&other)?
        )));
    }
    Ok(Some((die, value)))
}

/// An error in what was asked, not in the debug information.
#[derive(Debug)]
pub struct Refusal(pub String);

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Module {
    /// What the locations in `scope`, a function or an inlined copy, refer to at `point`.
    pub(super) fn context(&self, scope: &Die, point: Point) -> Result<Context<'static>> {
        let function = scope.outermost()?;
        let at_entry = function.entry_address()? == Some(point.address);
        let cfa = if at_entry {
            Some(Term::Register(RSP).offset_by(8))
        } else {
            self.frame_rules(point.address).map(|it| it.cfa)
        };
        let mut context = Context { cfa, at_entry, thread_block: self.elf.thread_block, ..Context::default() };
        context.frame_base = match function.evaluate(gimli::DW_AT_frame_base, point, &context)? {
            Place::Memory(base) => Some(base),
            // A register is the frame base only once the prologue has set it.
            Place::Value(base) if !self.frame_is_pending(&function, point.address)? => Some(base),
            _ => None,
        };
        Ok(context)
    }

    fn frame_is_pending(&self, function: &Die, address: u64) -> Result<bool> {
        let Some(entry) = function.entry_address()? else { return Ok(false) };
        if entry == address || self.frame_is_empty(address) != Some(true) {
            return Ok(entry == address);
        }
        // Optimised code may run a while, or to its end, before it makes a frame. A leaf never makes one.
        let mut instructions = function.ranges()?.into_iter().flat_map(|range| self.instructions(range));
        Ok(instructions.any(|instruction| {
            instruction.stack_pointer_increment() < 0 || instruction.op0_register() == iced_x86::Register::RSP
        }))
    }

    /// Fills in what DWARF says about `scope` at `point`.
    pub(super) fn describe_scope(&self, site: &mut Site, scope: &Die, point: Point) -> Result<()> {
        let context = self.context(scope, point)?;
        let (parameters, results) = scope.signature()?;
        site.function = scope.source_name()?;
        if site.kind != SiteKind::Entry {
            // GCC numbers the statements at an address. Otherwise a line comes before the calls that are inlined on it.
            let nesting = 2 * scope.depth()? + u64::from(site.kind == SiteKind::Line);
            site.order = (point.address, if point == Point::last(point.address) { nesting } else { point.view });
        }
        site.described = true;
        site.unit = Some(home(scope)?);
        site.parameters = parameters.iter().map(|it| named_object(it, point, &context)).collect::<Result<_>>()?;
        site.returned = results.first().map(|result| object(result, Place::OptimisedOut)).transpose()?;
        // A function that has only just been entered has no locals yet, but has its statics.
        for variable in scope.variables(None)? {
            let (name, object) = named_object(&variable, point, &context)?;
            let is_static = matches!(object.place, Place::Memory(_)) && object.place.registers().is_empty();
            site.locals.extend(is_static.then_some((name, object)));
        }
        Ok(())
    }

    /// The variables of `scope` that are declared in these `lines`.
    pub(super) fn locals(
        &self,
        scope: &Die,
        point: Point,
        lines: RangeInclusive<u32>,
    ) -> Result<Vec<(String, Object)>> {
        let (context, mut locals) = (self.context(scope, point)?, Vec::new());
        for variable in scope.variables(Some(point.address))? {
            if variable
                .inherited_number(gimli::DW_AT_decl_line)?
                .is_none_or(|declared| lines.contains(&(declared as u32)))
            {
                locals.push(named_object(&variable, point, &context)?);
            }
        }
        Ok(locals)
    }

    /// The entries that a name stands for. Failing any, the unit `near` may leave out its package or namespace.
    fn visible(
        &self,
        tags: &[gimli::DwTag],
        pattern: &Pattern,
        near: Option<UnitId>,
        is_named: impl Fn(&Die) -> Result<bool>,
    ) -> Result<Vec<Die<'_>>> {
        let Some(info) = self.debug_info()? else { return Ok(Vec::new()) };
        let found = info.find(tags, pattern.key(), is_named)?;
        if !found.is_empty() || near.is_none() {
            return Ok(found);
        }
        info.find(tags, pattern.key(), |die| {
            let in_namespace = die.parent()?.is_none_or(|parent| parent.tag() == gimli::DW_TAG_namespace);
            let name = die.name()?.unwrap_or_default();
            Ok(in_namespace && name.rsplit('.').next() == Some(pattern.text) && Some(home(die)?) == near)
        })
    }

    pub(super) fn find_global(&self, name: &str, near: Option<UnitId>) -> Result<Option<Object>> {
        let pattern = Pattern::new(name);
        let context = Context { thread_block: self.elf.thread_block, ..Context::default() };
        let variables = self.visible(&VARIABLES, &pattern, near, |die| die.is_named(&pattern))?;
        let mut defined = Vec::new();
        for variable in &variables {
            let place = variable.place(Point::first(0), &context)?;
            defined.extend((place != Place::OptimisedOut).then(|| (variable.clone(), place)));
        }
        if let Some((variable, place)) = choose(name, defined, near)? {
            return object(&variable, place).map(Some);
        }

        // A variable of a library is only declared in the executable, which may yet hold the copy that is used.
        let declared = variables.iter().max_by_key(|variable| !variable.flag(gimli::DW_AT_declaration));
        let place = match self.data_symbol(&pattern)? {
            Some(symbol) if symbol.kind == Kind::ThreadLocal => {
                match context.thread_local(Term::Constant(symbol.address)) {
                    Some(address) => Place::Memory(address),
                    None => bail!(Refusal(format!(
                        "`{name}` is thread-local in a library, and only the executable's can be read"
                    ))),
                }
            }
            Some(symbol) => Place::Memory(Term::Address(symbol.address)),
            None if declared.map(|it| it.is_definition()).transpose()? == Some(true) => Place::OptimisedOut,
            None => return Ok(None),
        };
        declared
            .map_or(Ok(Object { place: place.clone(), type_id: None }), |variable| object(variable, place))
            .map(Some)
    }

    fn data_symbol(&self, pattern: &Pattern) -> Result<Option<&Symbol>> {
        let is_named = |symbol: &Symbol| symbol.name() == pattern.text || pattern.matches_symbol(symbol.raw_name());
        let data = self.table().symbols.iter().filter(|symbol| matches!(symbol.kind, Kind::Data | Kind::ThreadLocal));
        // A numeric suffix marks a function's static.
        let found: Vec<_> = data
            .filter(|symbol| {
                is_named(symbol)
                    && (symbol.name() == pattern.text || !symbol.name().contains('.') || symbol.name().starts_with('_'))
            })
            .collect();
        let best = found.iter().min_by_key(|symbol| symbol.local).copied();
        if best.is_some_and(|best| best.local && found.iter().any(|other| other.address != best.address)) {
            bail!(Refusal(format!("`{}` is ambiguous: several source files have a static of that name", pattern.text)));
        }
        Ok(best)
    }

    pub(super) fn find_enumerator(&self, name: &str, near: Option<UnitId>) -> Result<Option<i128>> {
        let pattern = Pattern::new(name);
        let is_named = |die: &Die| {
            // The enumerators of a plain enum are also names in the scope around it.
            let unscoped =
                die.parent()?.filter(|it| !it.flag(gimli::DW_AT_enum_class) && it.unit.language == Language::C);
            let Some(enumeration) = unscoped else { return die.is_named(&pattern) };
            let around = enumeration.declaration()?.parent()?.filter(|it| it.tag() != gimli::DW_TAG_subprogram);
            let around = around.map(|scope| scope.qualified_name()).transpose()?.unwrap_or_default();
            Ok(pattern.matches(&format!("{around}::{}", die.name()?.unwrap_or_default())) || die.is_named(&pattern)?)
        };
        let found = self.visible(&CONSTANTS, &pattern, near, is_named)?.into_iter();
        let values = found.filter_map(|die| die.constant().map(|value| (die, value))).collect();
        Ok(choose(name, values, near)?.map(|(_, value)| value))
    }
}
