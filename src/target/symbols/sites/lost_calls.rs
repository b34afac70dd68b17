//! Recognises recursive calls of which neither the code nor the debug information has a trace.
//!
//! A function whose calls of itself became a loop looks like one that was written as a loop. Only the source tells.

use std::collections::BTreeMap;

use anyhow::Result;

use super::entry::own_ranges;
use crate::target::arch::{ControlFlow, Operation};
use crate::target::symbols::Site;
use crate::target::symbols::dwarf::{Die, Language, SourcePosition};
use crate::target::symbols::flow::FlowGraph;
use crate::target::symbols::module::Module;
use crate::target::symbols::source::Token;

/// A call that a function's code makes or has inlined, with its source position.
struct Call {
    line: u32,
    column: u32,
    /// Whether the callee has the same name as the calling function, so that the call may be recursive.
    has_same_name: bool,
}

/// Finds the functions among the DWARF entries `dies` whose recursive call the optimiser turned into a loop, where no
/// probe can see it. Their probes in `sites` are given an error message, with which monitoring stops if one is hit.
pub fn obstruct_lost_recursion(module: &Module, dies: &[Die], sites: &mut [Site]) -> Result<()> {
    let mut functions = BTreeMap::<_, Vec<_>>::new();
    for die in dies {
        if die.entry_address()?.is_some() {
            functions.entry(die.origin()?.id).or_default().push(die);
        }
    }
    for bodies in functions.values() {
        let Some(line) = lost_call(module, bodies, &bodies[0].name()?.unwrap_or_default())? else { continue };
        let why = format!(
            "`{}` calls itself on line {line}, and that became a loop; compile it with -fno-optimize-sibling-calls",
            bodies[0].source_name()?
        );
        for body in bodies {
            let ranges = body.outermost()?.ranges()?;
            for site in sites.iter_mut().filter(|site| ranges.iter().any(|range| range.contains(&site.address))) {
                site.obstacle = Some(why.clone());
            }
        }
    }
    Ok(())
}

/// The source line of a recursive call that the function `name` makes in its source text, but that is missing from its
/// machine code. `bodies` are the DWARF entries of the function's out-of-line and inlined copies.
fn lost_call(module: &Module, bodies: &[&Die], name: &str) -> Result<Option<u32>> {
    let Some(first) = bodies.first() else { return Ok(None) };
    if first.unit.language == Language::Go || !first.is_optimised()? {
        return Ok(None);
    }
    let tokens = module.sources.body_tokens(first)?;
    let name = name.split('<').next().unwrap_or_default();
    let is_plain_c = first.origin()?.unit.is_plain_c;
    // In C, `object->name(` calls through a function pointer, and so is not recursion. In C++ or Rust it may be a
    // recursive call of this very method.
    let is_member = |at: usize| at > 0 && matches!(tokens[at - 1].text.as_str(), "." | ">");
    let is_call = |&at: &usize| tokens[at].text == name && tokens[at + 1].text == "(" && !(is_plain_c && is_member(at));
    let written: Vec<&Token> = (0..tokens.len().saturating_sub(1)).filter(is_call).map(|at| &tokens[at]).collect();
    if written.is_empty() {
        return Ok(None);
    }

    let mut calls = Vec::new();
    let mut has_loop = false;
    for body in bodies {
        has_loop |= collect_calls(module, body, name, &mut calls)?;
    }
    // Outside C, what looks like a recursive call in the source may be a call of an overload that left no code. So it
    // counts as recursion that became a loop only if the machine code has a loop and the source has none.
    let writes_loop = tokens.iter().any(|token| matches!(token.text.as_str(), "for" | "while" | "loop" | "goto"));
    if !is_plain_c && (!has_loop || writes_loop) {
        return Ok(None);
    }
    let is_made = |token: &Token| {
        let is_alone = written.iter().filter(|other| other.line == token.line).count() == 1;
        let columns = token.column..=token.column.saturating_add(name.len() as u32);
        calls.iter().any(|call| match call.line {
            // LLVM gives line 0 to a call into which it has merged several, so such a call can be matched with the
            // source only by its callee's name.
            0 => call.has_same_name,
            line => line == token.line && (columns.contains(&call.column) || call.has_same_name && is_alone),
        })
    };
    Ok(written.iter().find(|token| !is_made(token)).map(|token| token.line))
}

/// Appends to `calls` every call, real or inlined, in the machine code of `body`, which is an out-of-line or inlined
/// copy of the function `name`. Returns whether `body` contains a loop.
fn collect_calls(module: &Module, body: &Die, name: &str, calls: &mut Vec<Call>) -> Result<bool> {
    for copy in body.inlined_copies()? {
        let has_same_name = copy.name()?.is_some_and(|it| it.split('<').next() == Some(name));
        if !copy.is_rejoined_part()? {
            let (line, column) = copy.call_position().or_zero();
            calls.push(Call { line, column, has_same_name });
        }
    }
    let function = body.outermost()?;
    let flow = FlowGraph::of(module, &function)?;
    let region = flow.region(&body.ranges()?);
    let own_code = flow.entry.map(|entry| own_ranges(module, flow.address(entry), Some(&function))).transpose()?;
    for &node in &region.nodes {
        let instruction = flow.instruction(node);
        let is_tail_call_to_self = instruction.control_flow() == ControlFlow::Jump
            && own_code.iter().flatten().all(|range| !range.contains(&instruction.address()));
        if flow.operation(node) == Operation::Call || is_tail_call_to_self {
            let SourcePosition { line, column, .. } = flow.position(node);
            let has_same_name = module.callee_symbols(instruction).iter().any(|symbol| symbol.contains(name));
            calls.push(Call { line, column, has_same_name });
        }
    }
    Ok(region.nodes.iter().any(|&node| flow.loops().around(node).next() != region.outer_loop(node)))
}
