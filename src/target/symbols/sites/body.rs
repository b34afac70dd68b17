//! The code in which a call of a function runs, and the jumps and calls by which control enters and leaves it.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::base::address::FileAddress;
use crate::target::arch::branches::JumpTable;
use crate::target::arch::register::RSP;
use crate::target::arch::{ControlFlow, Instruction};
use crate::target::symbols::module::Module;
use crate::target::symbols::names::NamePattern;
use crate::target::symbols::unwind::unwind_rules;
use crate::target::symbols::{Definition, ExtentKind, Site, SiteKind};

/// Where a stack shows the calls of one function in one module.
#[derive(Default)]
pub struct FunctionBody {
    /// The code of the function and of its clones, with the parts that were split off them.
    pub code: Vec<Range<FileAddress>>,
    /// The code of the copies that Go has inlined. Go never merges two calls, so each call is in the right copy.
    pub inlined: Vec<Range<FileAddress>>,
    /// The starts of the copies that other compilers have inlined into other functions. Those compilers may give one
    /// call instruction to both the copy and the code around it, so a stack cannot show who made the call.
    pub hidden: Vec<FileAddress>,
    /// The jumps by which a call may give up its frame and go on in another function.
    pub tail_jumps: Vec<FileAddress>,
}

/// The body of the function `name`, which has the `definition` in `module`.
pub fn function_body(module: &Module, name: &str, definition: &Definition) -> FunctionBody {
    let (entries, copies): (Vec<&Site>, Vec<&Site>) =
        definition.sites.iter().partition(|it| it.kind == SiteKind::Entry);
    let patterns = BTreeSet::from_iter(definition.sites.iter().map(|site| site.function.as_str()).chain([name]));
    let patterns = Vec::from_iter(patterns.into_iter().map(NamePattern::new));
    let mut pending = Vec::from_iter(entries.iter().map(|site| site.address));
    pending.extend(&definition.split_parts);

    let mut body = FunctionBody::default();
    let mut exits = Vec::new();
    while let Some(address) = pending.pop() {
        let range = module.go_code(address).or_else(|| Some(module.extent(address)?.range));
        let Some(range) = range.filter(|range| !body.code.contains(range)) else { continue };
        // Go's compiler makes no tail calls, except in its wrappers.
        for jump in jumps(module, range.clone()).filter(|_| module.go_function(address).is_none()) {
            match jump.target() {
                Some(target) if continues_function(module, &jump, target) => pending.push(target),
                _ => exits.push(jump),
            }
        }
        body.code.push(range);
    }
    let is_own = |address: FileAddress| body.code.iter().any(|range| range.contains(&address));
    let is_new_call = |jump: &Instruction, entry: &Site| {
        jump.target() == Some(entry.address) && !entry.loops_from.iter().any(|range| range.contains(&jump.address()))
    };
    exits.retain(|jump| !jump.target().is_some_and(is_own) || entries.iter().any(|entry| is_new_call(jump, entry)));
    body.tail_jumps = exits.iter().map(Instruction::address).filter(|&jump| frame_is_empty(module, jump)).collect();

    let mut searched = BTreeSet::new();
    for copy in copies {
        match module.go_function(copy.address) {
            Some(function) if searched.insert(function.entry) => {
                let found = function.inlined_copies(|name| patterns.iter().any(|pattern| pattern.matches_go(name)));
                body.inlined.extend(found.into_iter().flat_map(|copy| copy.code));
            }
            None if !is_own(copy.address) => body.hidden.push(copy.address),
            _ => {}
        }
    }
    body
}

fn jumps(module: &Module, code: Range<FileAddress>) -> impl Iterator<Item = Instruction> {
    use ControlFlow::{ConditionalJump, IndirectJump, Jump};
    module.instructions(code).filter(|it| matches!(it.control_flow(), Jump | ConditionalJump | IndirectJump))
}

/// Whether `jump` leads to more code of the same function, such as a cold part that has no symbol.
fn continues_function(module: &Module, jump: &Instruction, target: FileAddress) -> bool {
    module.extent(target).is_some_and(|extent| match extent.kind {
        ExtentKind::Fragment => true,
        ExtentKind::Function => extent.range.start != target && !frame_is_empty(module, jump.address()),
        ExtentKind::Stub | ExtentKind::LazyBinding => false,
    })
}

/// Whether only the return address is on the stack at `address`, by the unwind tables or else by the code.
fn frame_is_empty(module: &Module, address: FileAddress) -> bool {
    let by_code =
        || unwind_rules(module, address).is_some_and(|rules| rules.cfa.as_register_offset() == Some((RSP, 8)));
    module.frame_is_empty(address).unwrap_or_else(by_code)
}

/// The jumps that may leave the function or the PLT stub around `address` for another, without a frame.
pub fn tail_jumps_around(module: &Module, address: FileAddress) -> Vec<Instruction> {
    let Some(code) = module.extent(address).map(|extent| extent.range) else { return Vec::new() };
    let leaves = |jump: &Instruction| !jump.target().is_some_and(|target| code.contains(&target));
    let instructions = Vec::from_iter(module.instructions(code.clone()));
    let is_switch = |jump: &Instruction| {
        let index = instructions.partition_point(|other| other.address() < jump.address());
        let table = jump.target().is_none().then(|| JumpTable::find(&instructions, index)).flatten();
        let first = table.and_then(|table| table.targets(module.bytes(table.address)?).next());
        first.is_some_and(|target| code.contains(&target))
    };
    jumps(module, code.clone())
        .filter(|jump| leaves(jump) && !is_switch(jump) && frame_is_empty(module, jump.address()))
        .collect()
}

/// The call instruction that ends at `return_address`, if there is one.
pub fn call_before(module: &Module, return_address: FileAddress) -> Option<Instruction> {
    let start = module.extent(return_address.saturating_sub(1))?.range.start;
    let last = module.instructions(start..return_address).last()?;
    (last.end() == return_address && (last.is_direct_call() || last.is_indirect_call())).then_some(last)
}

/// The code of a C library at which a stack begins, although no unwind rule says so.
pub fn bottom_frames(module: &Module) -> Vec<Range<FileAddress>> {
    const MOST_BYTES: u64 = 256;
    let taken_by = |function| {
        let code = module.symbol(function).into_iter().flat_map(|code| module.instructions(code));
        code.filter_map(|instruction| instruction.taken_address())
    };
    // `makecontext` plants a function as the return address of a coroutine's first. No call precedes that address.
    // That function runs when the coroutine ends, and has no caller either.
    let code_from = |address: FileAddress| Some(module.extent(address)?.range).filter(|code| code.start == address);
    let planted = taken_by("makecontext").filter_map(code_from).map(|code| code.start.saturating_sub(1)..code.end);
    // musl jumps to a function that calls `main` and then `exit`. In a stripped library no rule can be inferred for it.
    let calls_main = |start: FileAddress| {
        let mut code = module.instructions(start..start.saturating_add(MOST_BYTES));
        let last = code.find(|it| !it.is_straight() && (!it.is_any_call() || module.never_returns(it)))?;
        (last.is_direct_call() && unwind_rules(module, start).is_none()).then(|| start..last.end())
    };
    planted.chain(taken_by("__libc_start_main").filter_map(calls_main)).collect()
}
