//! The several bodies that a C++ compiler makes of one function, of which a call must count in exactly one.
//!
//! The Itanium ABI gives a constructor or destructor variants: deleting (`D0`), complete (`C1`, `D1`), base (`C2`,
//! `D2`) and unified (`C4`, `D4`). It gives a virtual function a thunk for each base class that lies at another
//! address. Each of these either calls the next or has a copy of its code, often with no debug information that says
//! so. A coroutine has further bodies under its name, which resume and destroy it.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::Result;

use crate::base::address::FileAddress;
use crate::target::arch::ControlFlow;
use crate::target::symbols::dwarf::{Die, ProgramPoint};
use crate::target::symbols::module::Module;
use crate::target::symbols::names::{SymbolRole, role_of, split_suffix, without_suffix};
use crate::target::symbols::{Location, Object, Operator, Site};

/// A C++ thunk: a second entry to a virtual function, which first moves `this` from a base class to the whole object.
pub struct Thunk {
    /// The symbol of the function that the thunk stands for.
    pub target: String,
    /// The constant that the thunk adds to `this`.
    offset: i64,
    /// For a virtual base class, the offset in the vtable at which the thunk finds a further amount to add to `this`.
    slot: Option<i64>,
}

/// Parses a `call-offset` of the Itanium ABI's mangling, `h OFFSET _` or `v OFFSET _ SLOT _`, from the start of `text`.
/// Returns the offset, the slot and the rest of the text.
fn call_offset(text: &str) -> Option<(i64, Option<i64>, &str)> {
    fn number(text: &str) -> Option<(i64, &str)> {
        let (digits, rest) = text.split_once('_')?;
        Some((digits.replace('n', "-").parse().ok()?, rest))
    }
    let (kind, rest) = text.split_at_checked(1)?;
    let (offset, rest) = number(rest)?;
    match kind {
        "h" => Some((offset, None, rest)),
        "v" => number(rest).map(|(slot, rest)| (offset, Some(slot), rest)),
        _ => None,
    }
}

impl Thunk {
    pub fn parse(symbol: &str) -> Option<Thunk> {
        let text = symbol.strip_prefix("_ZT")?;
        let (offset, slot, mut rest) = call_offset(text.strip_prefix('c').unwrap_or(text))?;
        // A covariant thunk has a second offset, which is for its result.
        if text.starts_with('c') {
            (_, _, rest) = call_offset(rest)?;
        }
        Some(Thunk { target: format!("_Z{rest}"), offset, slot })
    }

    /// Corrects the first parameter at `site`, the probe point at this C++ thunk's entry, from the base-class pointer
    /// that the thunk is passed to the adjusted `this` that the function sees.
    pub fn adjust_this(&self, site: &mut Site) {
        move_this(site, self.offset, self.slot);
    }
}

/// Adds `offset` to the first parameter at `site`. If there is a `slot`, then also adds the word at that offset in the
/// vtable of the object that this leads to.
pub fn move_this(site: &mut Site, offset: i64, slot: Option<i64>) {
    if site.parameters.is_empty() {
        site.parameters.push((String::new(), Object { location: site.convention.integer_argument(0), type_id: None }));
    }
    let (_, Object { location: this, .. }) = &mut site.parameters[0];
    let Location::Memory(passed) = this.clone().dereferenced() else {
        *this = Location::OptimisedOut;
        return;
    };
    let mut adjusted = passed.offset_by(offset);
    if let Some(slot) = slot {
        adjusted = adjusted.clone().combine(Operator::Add, adjusted.loaded().offset_by(slot).loaded());
    }
    *this = Location::Value(adjusted);
}

/// Whether two mangled C++ symbols are different Itanium ABI variants of one constructor or destructor, such as the
/// complete-object `C1` and the base-object `C2`.
fn are_variants(one: &str, other: &str) -> bool {
    let one = without_suffix(one).as_bytes();
    let other = without_suffix(other).as_bytes();
    let Some(at) = one.iter().zip(other).position(|(a, b)| a != b).filter(|&at| at > 0) else { return false };
    one.starts_with(b"_Z")
        && matches!(one[at - 1], b'C' | b'D')
        && [one[at], other[at]].iter().all(|digit| matches!(digit, b'0'..=b'4'))
        && one[at + 1..] == other[at + 1..]
}

/// Whether a call from the C++ symbol `caller` to `callee` can be the rest of the same source-level call: from a thunk
/// to its function or to another thunk for it, or from one variant of a constructor or destructor to another.
fn continues_in(caller: &str, callee: &str) -> bool {
    let (base, role) = split_suffix(callee);
    match Thunk::parse(caller) {
        _ if role >= SymbolRole::Other => false,
        // GCC makes one thunk that adjusts `this`, and another that adjusts a covariant result.
        Some(thunk) if let Some(next) = Thunk::parse(base) => without_suffix(&thunk.target) == next.target,
        Some(thunk) => without_suffix(&thunk.target) == base || are_variants(&thunk.target, callee),
        None => are_variants(caller, callee),
    }
}

/// Whether the mangled `symbol` may be that of a C++ thunk, or of a constructor or destructor variant (`C1`, `D0` and
/// so on). Only those pass a call on to another body of the same function, so this quick test saves reading the code of
/// the rest.
fn may_forward(symbol: &str) -> bool {
    let has_variant = symbol.as_bytes().windows(2).any(|pair| matches!(pair, [b'C' | b'D', b'0'..=b'4']));
    symbol.starts_with("_ZT") || symbol.starts_with("_Z") && has_variant
}

/// Whether the function at `entry` is a C++ thunk, or a constructor or destructor variant, that passes every call on to
/// another body of the same function. It is then not probed, or each call would count twice.
pub fn entry_forwards(module: &Module, entry: FileAddress) -> bool {
    let symbols: Vec<_> = module.table().functions_at(entry).map(|symbol| symbol.name()).collect();
    let ranges = Vec::from_iter(module.table().function_around(entry).map(|symbol| symbol.range()));
    always_forwards(module, &symbols, entry, &ranges, false)
}

/// Whether the inlined C++ function `copy` only continues a call that is counted elsewhere. That is so if it resumes a
/// coroutine, if it forwards to another ABI variant of the same constructor or destructor (as `D1` may to `D2`), or if
/// it was inlined into such a variant or into a thunk.
pub fn copy_continues_call(module: &Module, copy: &Die) -> Result<bool> {
    if resumes_coroutine(copy)? {
        return Ok(true);
    }
    let (Some(symbol), Some(entry)) = (copy.linkage_name()?, copy.entry_address()?) else { return Ok(false) };
    if let Some(parent) = copy.parent()?.filter(|parent| parent.tag() == gimli::DW_TAG_subprogram)
        && parent.linkage_name()?.is_some_and(|it| Thunk::parse(&it).is_some() && continues_in(&it, &symbol))
    {
        return Ok(true);
    }
    if !may_forward(&symbol) {
        return Ok(false);
    }
    Ok(is_inner_variant(copy, &symbol, entry)? || always_forwards(module, &[&symbol], entry, &copy.ranges()?, true))
}

/// Whether the code in `ranges` always forwards its call to another body of the same C++ function, as a thunk does, or
/// as the deleting destructor (`D0`) calls the complete one (`D1`). The code begins at `entry` and has these `symbols`.
/// Every path must forward: a destructor that destroys another object of its class calls such a body too, but only on
/// some paths.
fn always_forwards(
    module: &Module,
    symbols: &[&str],
    entry: FileAddress,
    ranges: &[Range<FileAddress>],
    is_inlined: bool,
) -> bool {
    if !symbols.iter().any(|symbol| may_forward(symbol)) {
        return false;
    }
    let is_inside = |address| ranges.iter().any(|range| range.contains(&address));
    let mut pending = vec![entry];
    let mut seen = HashSet::new();
    let mut forwards = false;
    while let Some(address) = pending.pop() {
        // A path that runs off the end of an out-of-line function has passed a call that does not return, so it is
        // ignored.
        if !seen.insert(address) || !is_inlined && !is_inside(address) {
            continue;
        }
        let Some(instruction) = module.instruction_at(address) else { return false };
        let flow = instruction.control_flow();
        if flow == ControlFlow::Next {
            pending.push(instruction.end());
            continue;
        }
        if !is_inside(address) {
            return false;
        }
        let callees = module.callee_symbols(&instruction);
        let target = instruction.target();
        let is_handed_on = symbols.iter().any(|caller| callees.iter().any(|callee| continues_in(caller, callee)));
        match flow {
            ControlFlow::ConditionalJump => {
                pending.extend(target);
                pending.push(instruction.end());
            }
            _ if is_handed_on && target != Some(entry) => forwards = true,
            ControlFlow::Call | ControlFlow::IndirectCall => pending.push(instruction.end()),
            ControlFlow::Jump if target.is_some_and(is_inside) => pending.extend(target),
            _ => return false,
        }
    }
    forwards
}

/// Whether `function`, out of line or inlined, is the part of a coroutine that runs when it is resumed or destroyed.
pub fn resumes_coroutine(function: &Die) -> Result<bool> {
    if function.unit.is_from_gcc() {
        // GCC gives the functions that resume and destroy a coroutine the coroutine's own name and, if that is static,
        // no linkage name. So they are recognised by their parameter, `frame_ptr`.
        let Some(parameter) = function.parameters()?.pop() else { return Ok(false) };
        return Ok(
            function.inherited_flag(gimli::DW_AT_artificial)? && parameter.name()?.as_deref() == Some("frame_ptr")
        );
    }
    if function.linkage_name()?.is_some_and(|symbol| symbol.starts_with("_Z") && role_of(&symbol) == SymbolRole::Part) {
        return Ok(true);
    }
    // Older versions of Clang describe the functions that resume and destroy a coroutine just like the coroutine
    // itself. An inlined one is then recognised by its caller, which is a method of `coroutine_handle`.
    let Some(caller) = function.parent()?.filter(|_| function.tag() == gimli::DW_TAG_inlined_subroutine) else {
        return Ok(false);
    };
    Ok(matches!(caller.name()?.as_deref(), Some("resume" | "destroy" | "operator()"))
        && caller.qualified_name()?.contains("::coroutine_handle<"))
}

/// Whether `copy`, an inlined C++ constructor or destructor with this `symbol` and `entry` address, lies inside another
/// ABI variant of the same one, as a base destructor (`D2`) may lie in the deleting one (`D0`). It is then no new call.
fn is_inner_variant(copy: &Die, symbol: &str, entry: FileAddress) -> Result<bool> {
    let Some(parent) = copy.parent()? else { return Ok(false) };
    if parent.declaration()?.id != copy.declaration()?.id {
        return Ok(false);
    }
    let Some(outer) = parent.linkage_name()? else { return Ok(false) };
    // The Itanium ABI's variants of a destructor call each other in the order of their symbols: deleting (`D0`),
    // complete (`D1`), base (`D2`). A variant inside a later one is a new call, as when a destructor deletes another
    // object of its class.
    if !copy.unit.is_from_gcc() {
        return Ok(are_variants(&outer, symbol) && outer.as_str() < symbol);
    }
    if parent.tag() == gimli::DW_TAG_subprogram {
        return Ok(without_suffix(&outer).ends_with("D0Ev"));
    }
    // GCC gives all the inlined ABI variants of a destructor the same symbol (`D4`), so one variant calling another
    // looks like recursion. The line table tells them apart. A recursive call follows a statement of the destructor's
    // body, whereas a nested variant directly follows the row for the destructor's name.
    let Some(view) = copy.number(gimli::DW_AT_GNU_entry_view) else { return Ok(false) };
    let rows = copy.info.rows_within(copy.unit, &(FileAddress::ZERO..entry.saturating_add(1)))?;
    let previous = rows.iter().rfind(|row| row.is_statement && row.point() < ProgramPoint { address: entry, view });
    let name = copy.name_position()?;
    Ok(copy.name()?.is_some_and(|name| name.starts_with('~')) && previous.is_some_and(|row| name.is_at(row)))
}
