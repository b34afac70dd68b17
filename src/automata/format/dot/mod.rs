//! Automata in Graphviz's DOT language.
//!
//! The start is the node that an unlabelled edge points to, else the first node. Final states are `doublecircle`s; if
//! there are none, all states are final. Each line of an edge's label is an edge of its own.

mod syntax;

use std::fmt::{Display, Write};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use self::syntax::{Graph, Text};
use super::diagram::{Diagram, Outline};
use crate::automata::{Builder, Label, Lts, State, mark_reachable};
use crate::base::diagnostic::Diagnostic;
use crate::base::input;
use crate::base::source::{Source, Span};
use crate::base::text::printable;

/// The label that a DOT file uses for an automaton's internal (silent) action.
pub const INTERNAL: &str = "tau";
const MAX_FILE_BYTES: u64 = 32 << 20;

/// A parsed Graphviz DOT file, whose edge labels are still plain text. `to_lts` turns it into an automaton.
pub struct Document {
    source: Arc<Source>,
    graph: Graph,
}

impl Document {
    pub fn load(path: &Path) -> Result<Self> {
        let name = input::name(path);
        Self::read(&name, input::open(path).with_context(|| format!("cannot read {name}"))?)
    }

    pub fn read(name: &str, input: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        input.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).with_context(|| format!("cannot read {name}"))?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{name} is larger than 32 MiB, the limit for a DOT file");
        let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.with_context(|| format!("{name} is not UTF-8 text; save it as UTF-8"))?;
        Ok(Self::parse(name, &text)?)
    }

    pub fn parse(file_name: &str, text: &str) -> Result<Self, Diagnostic> {
        let source = Arc::new(Source::new(file_name, text));
        Ok(Self { graph: syntax::parse(&source)?, source })
    }

    /// The value of the graph's attribute `name`, if it has one, as `interpret` parses it. An error from `interpret` is
    /// reported at the attribute.
    pub fn attribute<T>(
        &self,
        name: &str,
        interpret: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Diagnostic> {
        let interpreted = |text: &Text| interpret(&text.value).map_err(|message| self.error(text.span, message));
        self.graph.attributes.get(name).map(interpreted).transpose()
    }

    /// Builds the automaton. `interpret` turns the text of a label into a label, into `None` for the internal action,
    /// or into an error message.
    pub fn to_lts<L: Label>(
        &self,
        mut interpret: impl FnMut(&str) -> Result<Option<L>, String>,
    ) -> Result<Lts<L>, Diagnostic> {
        let start = self.start()?;
        let mut builder = Builder::default();
        let marks_finals = self.marks_finals();
        for &is_double in self.graph.nodes.values() {
            let state = builder.add_state();
            if is_double || !marks_finals {
                builder.set_final(state);
            }
        }
        for edge in &self.graph.edges {
            for line in edge.label.lines() {
                let label = interpret(line).map_err(|message| self.error(edge.label.span, message))?;
                builder.add_edge(edge.from, label, edge.to);
            }
        }
        Ok(builder.build(start))
    }

    pub fn marks_finals(&self) -> bool {
        self.graph.nodes.values().any(|&is_double| is_double)
    }

    /// Finds the first labelled edge that cannot be reached from the start state. Returns its line in the DOT file and
    /// the text of a warning that it is ignored.
    pub fn unreachable_edge(&self) -> Option<(usize, String)> {
        let mut targets = vec![Vec::new(); self.graph.nodes.len()];
        for edge in &self.graph.edges {
            targets[edge.from as usize].push(edge.to as usize);
        }
        let start = self.start().ok()?;
        let is_reached = mark_reachable(targets.len(), [start as usize], |node| targets[node].iter().copied());
        let edge = self.graph.edges.iter().find(|edge| edge.is_labelled() && !is_reached[edge.from as usize])?;
        let (name, _) = self.graph.nodes.get_index(start as usize)?;
        let message = format!("this edge cannot be reached from the start, `{name}`, and is ignored");
        Some((self.source.text[..edge.span.start].matches('\n').count() + 1, message))
    }

    fn start(&self) -> Result<State, Diagnostic> {
        let mut is_state = vec![false; self.graph.nodes.len()];
        for edge in &self.graph.edges {
            is_state[edge.to as usize] = true;
            is_state[edge.from as usize] |= edge.is_labelled();
        }
        let mut start = None;
        for edge in self.graph.edges.iter().filter(|edge| !edge.is_labelled()) {
            if is_state[edge.from as usize] || *start.get_or_insert(edge.to) != edge.to {
                return Err(self.error(edge.span, "this edge has no label").help(
                    "add [label=\"...\"]; only the one edge that marks the start, from a node of its own, has none",
                ));
            }
        }
        if self.graph.nodes.is_empty() {
            return Err(self.error(self.graph.span, "the graph has no nodes"));
        }
        Ok(start.unwrap_or(0))
    }

    fn error(&self, span: Span, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(&self.source, span, message)
    }
}

/// The DOT text of `lts`, as a graph called `name`. `attributes` are those of the graph, and their values may have
/// several lines.
pub fn write<L: Display>(lts: &Lts<L>, name: &str, attributes: &[(&str, String)]) -> String {
    let mut text = format!("digraph {} {{\n", quote(name));
    for (key, value) in attributes {
        let lines: Vec<String> = value.split('\n').map(quote).collect();
        _ = writeln!(text, "  {key}={};", lines.join(" + \"\\n\"\n    + "));
    }
    text += "  node [shape=circle];\n  start [shape=point];\n  start -> q0;\n";
    for state in lts.states().filter(|&state| lts.is_final(state)) {
        _ = writeln!(text, "  q{state} [shape=doublecircle];");
    }
    for state in lts.states() {
        for (label, to) in lts.moves(state) {
            _ = writeln!(text, "  q{state} -> q{to} [label={}];", quote(&shown(label)));
        }
    }
    text + "}\n"
}

pub fn write_diagram(diagram: &Diagram, name: &str) -> String {
    let mut text = format!("digraph {} {{\n", quote(name));
    for (index, node) in diagram.nodes.iter().enumerate() {
        let look = match node.outline {
            Outline::Point => "shape=point",
            Outline::Single => "shape=circle",
            Outline::Double => "shape=doublecircle",
        };
        _ = writeln!(text, "  n{index} [{look}, label={}];", quote(&node.name));
    }
    for ((from, to), link) in &diagram.links {
        let lines: Vec<String> = link.labels.iter().map(|label| escape(label)).collect();
        let label = if lines.is_empty() { String::new() } else { format!(" [label=\"{}\"]", lines.join("\\n")) };
        _ = writeln!(text, "  n{from} -> n{to}{label};");
    }
    text + "}\n"
}

pub(super) fn shown<L: Display>(label: Option<&L>) -> String {
    label.map_or_else(|| INTERNAL.to_owned(), L::to_string)
}

fn quote(text: &str) -> String {
    format!("\"{}\"", escape(text))
}

fn escape(text: &str) -> String {
    printable(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
