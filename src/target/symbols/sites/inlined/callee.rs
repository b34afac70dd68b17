//! Tells whether an inlined copy has kept the calls and the stores of its function.
//!
//! An optimiser drops a store that the caller overwrites, and keeps one of two paths that end in the same call. Neither
//! leaves a trace in the copy. So the copy is compared with the function's source, and with its other code.

use std::collections::HashSet;

use anyhow::Result;

use crate::target::symbols::dwarf::Die;
use crate::target::symbols::flow::{CallFlow, Region, Span};
use crate::target::symbols::module::Module;
use crate::target::symbols::source::{Token, assignments};
use crate::target::symbols::{Convention, Site, SiteKind};

/// What an inlined function does, with the functions that were inlined into it.
pub struct Callee<'a> {
    module: &'a Module,
    /// The name in each call that the source writes out.
    written_calls: Vec<String>,
    /// The symbols that the function's other copies and its own code call.
    compiled_calls: HashSet<String>,
    /// The line of each assignment to something other than a local variable. `None` if some source is missing.
    storing_lines: Option<Vec<u32>>,
}

impl<'a> Callee<'a> {
    /// Describes the function of `copy`, which starts at `site`. `siblings` are its other copies in the same caller, and
    /// `all` has the site of its own entry, if it has one.
    pub fn new(module: &'a Module, copy: Option<&Die>, site: &Site, siblings: &Region, all: &[&Site]) -> Result<Self> {
        let mut callee =
            Callee { module, written_calls: Vec::new(), compiled_calls: HashSet::new(), storing_lines: None };
        let Some(copy) = copy.filter(|_| site.convention == Convention::SystemV) else { return Ok(callee) };
        callee.storing_lines = Some(Vec::new());
        for function in [vec![copy.clone()], copy.inlined_copies()?].concat() {
            callee.read_source(&function)?;
        }
        let entries = all.iter().filter(|other| other.kind == SiteKind::Entry && other.function == site.function);
        let own_code =
            entries.filter_map(|entry| module.extent(entry.address)).flat_map(|it| module.instructions(it.range));
        let code = siblings.effects.iter().map(|&node| *siblings.flow.instruction(node)).chain(own_code);
        callee.compiled_calls = code.filter(|it| !it.is_straight()).flat_map(|it| module.callee_symbols(&it)).collect();
        Ok(callee)
    }

    fn read_source(&mut self, function: &Die) -> Result<()> {
        let tokens = self.module.sources.body_tokens(function)?;
        let calls = tokens.array_windows().filter(|[_, next]| next.text == "(");
        self.written_calls.extend(calls.map(|[name, _]| name.text.clone()));
        let locals = function.origin()?.local_names()?;
        let stores = assignments(&tokens).filter(|&at| !is_local(&tokens, at, &locals));
        match &mut self.storing_lines {
            Some(lines) if !tokens.is_empty() => lines.extend(stores.map(|at| tokens[at].line)),
            _ => self.storing_lines = None,
        }
        Ok(())
    }

    /// Whether the function calls what the instruction `node` does, more often than the copy of `call` has code for.
    pub fn lacks_call(&self, call: &CallFlow, node: usize) -> bool {
        let symbols_at = |node| self.module.callee_symbols(call.code.flow.instruction(node));
        let symbols = symbols_at(node);
        let is_called = |name: &&String| {
            let mangled = format!("{}{name}", name.len());
            symbols.iter().any(|symbol| symbol.split('.').next() == Some(name) || symbol.contains(&mangled))
        };
        let written = self.written_calls.iter().filter(is_called).count();
        let compiled = usize::from(symbols.iter().any(|symbol| self.compiled_calls.contains(symbol)));
        call.code.effects.iter().filter(|&&own| symbols_at(own) == symbols).count() < written.max(compiled)
    }

    /// Whether `span` has a store for each assignment in the source, on the same line.
    pub fn has_all_stores(&self, call: &CallFlow, span: &Span) -> bool {
        let stores = span.inside.iter().filter(|&&node| call.is_store(node));
        let compiled = Vec::from_iter(stores.map(|&node| call.code.flow.position(node).line));
        let count = |lines: &[u32], line| lines.iter().filter(|&&other| other == line).count();
        let has_all = |written: &Vec<u32>| written.iter().all(|&line| count(&compiled, line) >= count(written, line));
        self.storing_lines.as_ref().is_some_and(has_all)
    }
}

/// Whether the operator at `tokens[at]` assigns to one of the variables `locals` itself, and not through it.
fn is_local(tokens: &[Token], at: usize, locals: &[String]) -> bool {
    let text = |index: Option<usize>| index.and_then(|index| tokens.get(index)).map_or("", |token| token.text.as_str());
    let back = |count| text(at.checked_sub(count));
    let is_named = |name: &str| locals.iter().any(|local| local == name);
    if matches!(back(1), "" | ";" | "{" | "}" | "(" | ",") {
        // The operator is the prefix `++` or `--`.
        return is_named(text(Some(at + 2))) && matches!(text(Some(at + 3)), ";" | ")" | ",");
    }
    let is_dereferenced = back(2) == "*" && matches!(back(3), "" | ";" | "{" | "}" | "(" | ")" | "=" | "else");
    is_named(back(1)) && !is_dereferenced && !matches!(back(2), "." | ">")
}
