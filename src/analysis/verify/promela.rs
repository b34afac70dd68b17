//! A network in Promela, for SPIN.
//!
//! Promela's channels join two processes and take no guard, so the network is one process with a variable for each
//! component's state, and an atomic option for each event. A deadlock is an invalid end state.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::part::{EventId, Part};
use super::{Component, OutOfMemory, Verifier};
use crate::automata::State;
use crate::base::text::printable;

const MAX_NAME_BYTES: usize = 40;

/// A Promela identifier for `name`. The caller's `prefix` makes it unique, and keeps it from being a keyword of Promela
/// or C.
pub fn identifier(prefix: &str, name: &str) -> String {
    let plain = name.chars().map(|character| if character.is_ascii_alphanumeric() { character } else { '_' });
    format!("{prefix}_{}", String::from_iter(plain.take(MAX_NAME_BYTES)))
}

pub fn comment(text: &str) -> String {
    let text = printable(text);
    format!("/* {} */", text[..text.floor_char_boundary(4 * MAX_NAME_BYTES)].replace("*/", "* /").replace("/*", "/ *"))
}

/// The source and target state of each edge that one automaton has for one event, or for its internal steps.
type Edges = Vec<(State, State)>;

/// A Promela condition that holds if `variable` is one of `states`, which are in ascending order.
fn is_among(variable: &str, states: impl Iterator<Item = State>) -> String {
    let mut states = Vec::from_iter(states);
    states.dedup();
    let runs = states.chunk_by(|state, next| state + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{variable} >= {first} && {variable} <= {last}"),
        _ => format!("{variable} == {}", run[0]),
    });
    if states.is_empty() { "false".into() } else { format!("({})", Vec::from_iter(runs).join(" || ")) }
}

/// A Promela statement that takes one of `edges`, by updating `variable`, which holds an automaton's current state. If
/// `is_safety` is set, the automaton describes the allowed behaviour, so an assertion fails when no edge applies.
fn effect(variable: &str, edges: &Edges, is_safety: bool) -> String {
    if !is_safety && let [(_, to)] = &edges[..] {
        return format!("{variable} = {to}");
    }
    let options = edges.iter().map(|(from, to)| format!(" :: {variable} == {from} -> {variable} = {to}"));
    format!("if{}{} fi", String::from_iter(options), if is_safety { " :: else -> assert(false)" } else { "" })
}

impl Verifier<'_> {
    /// The network as a Promela program, in which an assertion fails when one of the `safety` automata refuses a label.
    pub fn promela(&self, safety: &[Component]) -> Result<String, OutOfMemory> {
        let watchers =
            safety.iter().map(|safety| self.events.constraint(&safety.lts, &safety.alphabet, self.limits.memory));
        let watchers = watchers.collect::<Result<Vec<Part>, _>>()?;
        let count = self.network.components.len();
        let parts = Vec::from_iter(self.parts[..count].iter().map(|part| &**part).chain(&watchers));
        let names = self.network.components.iter().chain(safety).enumerate();
        let names = Vec::from_iter(names.map(|(number, component)| identifier(&format!("s{number}"), &component.name)));

        let mut text = String::new();
        // For each step of the system, the edges that each automaton has for it. The key is `Ok(event)`, or
        // `Err(number)` for the internal steps of the automaton with that number.
        let mut steps = BTreeMap::<Result<EventId, usize>, BTreeMap<usize, Edges>>::new();
        for (number, part) in parts.iter().enumerate() {
            _ = writeln!(text, "{} {};", if part.lts.state_count() <= 256 { "byte" } else { "int" }, names[number]);
            for &event in &part.alphabet {
                steps.entry(Ok(event)).or_default().insert(number, Vec::new());
            }
            for from in part.lts.states() {
                for (event, to) in part.lts.moves(from) {
                    steps.entry(event.copied().ok_or(number)).or_default().entry(number).or_default().push((from, to));
                }
            }
        }
        text += "\nactive proctype network() {\n  do\n";
        for (event, owners) in
            steps.iter().filter(|(_, owners)| owners.range(..count).all(|(_, edges)| !edges.is_empty()))
        {
            let guards =
                owners.range(..count).map(|(&part, edges)| is_among(&names[part], edges.iter().map(|&(from, _)| from)));
            let effects = owners.iter().map(|(&part, edges)| effect(&names[part], edges, part >= count));
            let label = comment(event.map_or("tau", |event| self.events.names[event as usize]));
            let guard = Vec::from_iter(guards).join(" && ");
            let effects = Vec::from_iter(effects).join(";\n       ");
            _ = writeln!(text, "  :: atomic {{ {label}\n       {guard} ->\n       {effects}\n     }}");
        }
        let is_final =
            |(part, name): (&&Part, &String)| is_among(name, part.lts.states().filter(|&at| part.lts.is_final(at)));
        let ends = Vec::from_iter(parts[..count].iter().zip(&names).map(is_final));
        let end = if ends.iter().any(|end| end == "false") { "false".into() } else { ends.join(" && ") };
        Ok(format!("{text}  :: {end} -> break\n  od\n}}\n"))
    }
}
