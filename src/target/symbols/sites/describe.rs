//! Builds a [`Site`], and fills in the variables that DWARF describes there.

use std::ops::RangeInclusive;

use anyhow::Result;

use crate::base::address::FileAddress;
use crate::target::arch::register::RSP;
use crate::target::symbols::dwarf::{Die, ExpressionContext, ProgramPoint, Signature};
use crate::target::symbols::module::Module;
use crate::target::symbols::{Convention, Language, Location, Object, Site, SiteKind, Term};

/// How many placeholder parameters, all marked as optimised out, a probed function is given when neither the number nor
/// the locations of its real ones are known.
const LOST_PARAMETERS: usize = 16;

/// Describes `address` as a place to probe, using no debug information: it has its function's name and calling
/// convention, but no variables.
pub fn bare_site(module: &Module, address: FileAddress, kind: SiteKind) -> Site {
    let go = module.go_function(address);
    let convention = if go.is_some() { Convention::Go } else { Convention::SystemV };
    let location = if kind == SiteKind::Inlined { Location::OptimisedOut } else { convention.integer_result() };
    Site {
        address,
        kind,
        order: (if matches!(kind, SiteKind::Entry | SiteKind::Resolver) { 0 } else { address.get() }, 0),
        function: go
            .map(|it| it.name())
            .or_else(|| module.symbol_name(address))
            .unwrap_or_else(|| format!("{address:#x}")),
        loops_from: Vec::new(),
        convention,
        described: false,
        parameters: Vec::new(),
        parameter_aliases: Vec::new(),
        hidden_argument: None,
        locals: Vec::new(),
        results: vec![(String::new(), Object { location, type_id: None })],
        result_pointer: None,
        prologue_end: None,
        unit: None,
        obstacle: None,
        stale_memory: None,
        static_probe: None,
        nesting: Vec::new(),
        inlined_code: Vec::new(),
        return_probes: Vec::new(),
        stale_return: None,
    }
}

/// The [`Site::nesting`] of a site in `scope`, which is a function or an inlined copy.
pub fn nesting_of(scope: &Die) -> Result<Vec<u64>> {
    let mut nesting = Vec::new();
    let mut next = Some(scope.clone());
    while let Some(copy) = next.filter(|die| die.tag() == gimli::DW_TAG_inlined_subroutine) {
        nesting.insert(0, copy.id.offset.into());
        next = copy.parent()?;
    }
    Ok(nesting)
}

/// Gathers what a DWARF location expression needs, such as the frame base and the canonical frame address, to be
/// evaluated at `point`. `scope` is the function or inlined call that contains that point.
pub fn expression_context(module: &Module, scope: &Die, point: ProgramPoint) -> Result<ExpressionContext<'static>> {
    let function = scope.outermost()?;
    let at_entry = function.entry_address()? == Some(point.address);
    let cfa = if at_entry {
        Some(Term::Register(RSP).offset_by(8))
    } else {
        module.frame_rules(point.address).map(|it| it.cfa)
    };
    let mut context =
        ExpressionContext { cfa, at_entry, thread_block: module.elf.thread_block, ..ExpressionContext::default() };
    context.frame_base = match function.evaluate(gimli::DW_AT_frame_base, point, &context)? {
        Location::Memory(base) => Some(base),
        // `DW_AT_frame_base` may name a register, such as rbp, but that holds the frame base only once the prologue has
        // set it.
        Location::Value(base) if !frame_is_pending(module, &function, point.address)? => Some(base),
        _ => None,
    };
    Ok(context)
}

/// Whether `function` has yet to make its stack frame at `address`.
fn frame_is_pending(module: &Module, function: &Die, address: FileAddress) -> Result<bool> {
    let Some(entry) = function.entry_address()? else { return Ok(false) };
    if entry == address || module.frame_is_empty(address) != Some(true) {
        return Ok(entry == address);
    }
    // Optimised code may run a while, or to its end, before it makes a frame. A leaf never makes one.
    let mut instructions = function.ranges()?.into_iter().flat_map(|range| module.instructions(range));
    Ok(instructions.any(|instruction| instruction.may_make_frame()))
}

/// Fills in `site`, the description of a probed instruction, from the DWARF entry `scope` of its function or inlined
/// call. It adds the name, parameters, result type and statics, with their locations at `point`.
pub fn describe_scope(module: &Module, site: &mut Site, scope: &Die, point: ProgramPoint) -> Result<()> {
    let context = expression_context(module, scope, point)?;
    let Signature { parameters, results } = scope.signature()?;
    site.function = scope.source_name()?;
    if site.kind != SiteKind::Entry {
        // Order the probes that share an address. GCC's location view numbers give the order of the statements there.
        // Without them, go by the depth of inlining, so that a line comes before the calls that are inlined on it.
        site.nesting = nesting_of(scope)?;
        let nesting = 2 * site.nesting.len() as u64 + u64::from(site.kind == SiteKind::Line);
        site.order =
            (point.address.get(), if point == ProgramPoint::last(point.address) { nesting } else { point.view });
    }
    site.described = true;
    site.unit = Some(scope.source_unit()?);
    site.parameters = parameters.iter().map(|it| named_object(it, point, &context)).collect::<Result<_>>()?;
    site.results = results.iter().map(unlocated_result).collect::<Result<_>>()?;
    // A function that has only just been entered has no locals yet, but has its statics.
    for variable in scope.variables(None)? {
        let (name, object) = named_object(&variable, point, &context)?;
        let is_static = matches!(object.location, Location::Memory(_)) && object.location.registers().is_empty();
        if is_static {
            site.locals.push((name, object));
        }
    }
    Ok(())
}

/// The local variables of `scope`, a function or an inlined copy, that are visible at `point` and whose declarations
/// are within the source `lines`.
pub fn locals_at(
    module: &Module,
    scope: &Die,
    point: ProgramPoint,
    lines: RangeInclusive<u32>,
) -> Result<Vec<(String, Object)>> {
    let context = expression_context(module, scope, point)?;
    let mut locals = Vec::new();
    // Go's named results are variables like any other until the function returns.
    let results = scope.signature()?.results.into_iter().filter(|it| it.tag() == gimli::DW_TAG_formal_parameter);
    for variable in scope.variables(Some(point.address))?.into_iter().chain(results) {
        if variable.inherited_number(gimli::DW_AT_decl_line)?.is_none_or(|declared| lines.contains(&(declared as u32)))
        {
            locals.push(named_object(&variable, point, &context)?);
        }
    }
    Ok(locals)
}

/// The name of `variable` in the source, and its location and type at `point`.
fn named_object(variable: &Die, point: ProgramPoint, context: &ExpressionContext) -> Result<(String, Object)> {
    let name = variable.name()?.unwrap_or_default();
    let location = variable.location(point, context)?;
    // When Go moves a variable `x` to the heap, its DWARF has a pointer named `&x` instead.
    match (name.strip_prefix('&'), variable.type_()?) {
        (Some(name), Some(pointer)) => Ok((name.to_owned(), pointer.object(location.dereferenced())?)),
        _ => Ok((name, variable.object(location)?)),
    }
}

/// The name and the type of `result`, which is an entry of [`Signature::results`].
fn unlocated_result(result: &Die) -> Result<(String, Object)> {
    let name = if result.tag() == gimli::DW_TAG_formal_parameter { result.name()? } else { None };
    // Go makes up names such as `~r0` for the results that have none.
    Ok((name.filter(|name| !name.starts_with('~')).unwrap_or_default(), result.object(Location::OptimisedOut)?))
}

impl Site {
    /// The language of the site's source, in its `module`. Without debug information, all code but Go's is taken for C.
    pub fn language(&self, module: &Module) -> Language {
        let described = || module.debug_info().ok()??.units().nth(self.unit?.0).map(|(_, unit)| unit.language);
        if self.convention == Convention::Go { Language::Go } else { described().unwrap_or(Language::C) }
    }

    /// Marks every parameter as optimised out. This is for code that has no debug information and does not follow the
    /// calling convention, where an argument register could hold anything.
    pub(super) fn with_lost_parameters(self) -> Site {
        let lost = (String::new(), Object { location: Location::OptimisedOut, type_id: None });
        Site { described: true, parameters: vec![lost; LOST_PARAMETERS], ..self }
    }
}
