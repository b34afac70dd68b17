//! State hooks. Each branch that enters a state gets its own copy of the hook, in the scope of its event.

use crate::base::diagnostic::Diagnostic;
use crate::base::source::Source;
use crate::lang::ir::{Action, Name};
use crate::lang::lower::check_names;
use crate::lang::lower::expression::Scope;
use crate::lang::parse::{Pair, Parsed, Rule, child, name, part, span};
use std::cell::Cell;
use std::sync::Arc;

/// The most source text that the copies of a property's hooks may add up to. A hook is a block of actions that runs
/// when a state is entered, and it is copied into each branch that leads there.
const MAX_COPIED_BYTES: usize = 1 << 20;

pub struct Hooks<'a> {
    /// For each state, the parse node of its hook, the block of actions that runs when the state is entered. `None` if
    /// the file defines no hook for it.
    bodies: Vec<Option<Pair<'a>>>,
    copied_bytes: Cell<usize>,
}

impl<'a> Hooks<'a> {
    pub fn new(
        source: &Arc<Source>,
        definitions: impl Iterator<Item = &'a Pair<'a>>,
        states: impl Iterator<Item = &'a Pair<'a>>,
    ) -> Parsed<Self> {
        let own_name = |pair: &Pair| name(&part(pair, Rule::name));
        let defined: Vec<(Name, Pair)> = definitions.map(|pair| (own_name(pair), part(pair, Rule::block))).collect();
        check_names(source, defined.iter().map(|(name, _)| name), "hook", usize::MAX)?;
        let named: Vec<_> = states.map(|state| child(state, Rule::hook).map(|hook| own_name(&hook).text)).collect();
        if let Some((unused, _)) = defined.iter().find(|(name, _)| !named.iter().flatten().any(|it| *it == name.text)) {
            return Err(Diagnostic::new(source, unused.span, format!("no state has the hook `{}`", unused.text))
                .suggest(&unused.text, named.iter().flatten())
                .help(format!("name it in a state, as in `state full {}()`", unused.text)));
        }
        let body = |wanted: String| defined.iter().find(|(name, _)| name.text == wanted).map(|(_, body)| body.clone());
        Ok(Hooks { bodies: named.into_iter().map(|name| name.and_then(body)).collect(), copied_bytes: Cell::new(0) })
    }

    /// Builds the actions that run when `state` is entered. `scope` is that of the entering transition, so the actions
    /// can use that event's parameters.
    pub fn on_entering(&self, state: usize, scope: Scope) -> Parsed<Vec<Action>> {
        let Some(Some(body)) = self.bodies.get(state) else { return Ok(Vec::new()) };
        self.copied_bytes.update(|bytes| bytes + body.as_str().len());
        if self.copied_bytes.get() > MAX_COPIED_BYTES {
            return Err(scope
                .error(span(&part(body, Rule::open_brace)), "this hook is too long for the branches that lead to it")
                .help("each has a copy, and the copies of a property's hooks may take 1 MiB"));
        }
        scope.actions(body, 0)
    }
}
