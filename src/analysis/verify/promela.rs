//! A network in Promela, for SPIN.
//!
//! Promela's channels join two processes and take no guard, so the network is one process with a variable for each
//! component's state, and an atomic option for each event. A deadlock is an invalid end state.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::part::{Event, Part};
use super::{Component, OutOfMemory, Verifier};
use crate::automata::State;
use crate::base::text::printable;

const MAX_NAME_BYTES: usize = 40;

/// The prefix makes it unique, and keeps it from the words of Promela and C.
pub fn identifier(prefix: &str, name: &str) -> String {
    let plain = name.chars().map(|character| if character.is_ascii_alphanumeric() { character } else { '_' });
    format!("{prefix}_{}", String::from_iter(plain.take(MAX_NAME_BYTES)))
}

pub fn comment(text: &str) -> String {
    let text = printable(text);
    format!("/* {} */", text[..text.floor_char_boundary(4 * MAX_NAME_BYTES)].replace("*/", "* /").replace("/*", "/ *"))
}

/// The edges of a part on one event, or its internal ones.
type Edges = Vec<(State, State)>;

/// Holds if the variable is one of these states, which are in order.
fn is_among(variable: &str, states: impl Iterator<Item = State>) -> String {
    let mut states = Vec::from_iter(states);
    states.dedup();
    let runs = states.chunk_by(|state, next| state + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{variable} >= {first} && {variable} <= {last}"),
        _ => format!("{variable} == {}", run[0]),
    });
    if states.is_empty() { "false".into() } else { format!("({})", Vec::from_iter(runs).join(" || ")) }
}

fn effect(variable: &str, edges: &Edges, is_safety: bool) -> String {
    if let ([(_, to)], false) = (&edges[..], is_safety) {
        return format!("{variable} = {to}");
    }
    let options = edges.iter().map(|(from, to)| format!(" :: {variable} == {from} -> {variable} = {to}"));
    format!("if{}{} fi", String::from_iter(options), if is_safety { " :: else -> assert(false)" } else { "" })
}

impl Verifier<'_> {
    /// A label that a safety automaton refuses fails an assertion.
    pub fn promela(&self, safety: &[Component]) -> Result<String, OutOfMemory> {
        let watchers =
            safety.iter().map(|safety| self.events.onlooker(&safety.lts, &safety.alphabet, self.limits.memory));
        let watchers = watchers.collect::<Result<Vec<Part>, _>>()?;
        let count = self.network.components.len();
        let parts = Vec::from_iter(self.parts[..count].iter().map(|part| &**part).chain(&watchers));
        let names = self.network.components.iter().chain(safety).enumerate();
        let names = Vec::from_iter(names.map(|(number, component)| identifier(&format!("s{number}"), &component.name)));

        let mut text = String::new();
        // Internal steps are filed by their part, and events by their number.
        let mut steps = BTreeMap::<Result<Event, usize>, BTreeMap<usize, Edges>>::new();
        for (number, part) in parts.iter().enumerate() {
            _ = writeln!(text, "{} {};", if part.lts.state_count() <= 256 { "byte" } else { "int" }, names[number]);
            part.alphabet.iter().for_each(|&event| _ = steps.entry(Ok(event)).or_default().insert(number, Vec::new()));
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
                owners.range(..count).map(|(&part, edges)| is_among(&names[part], edges.iter().map(|edge| edge.0)));
            let effects = owners.iter().map(|(&part, edges)| effect(&names[part], edges, part >= count));
            let label = comment(event.map_or("tau", |event| self.events.names[event as usize]));
            let (guard, effects) = (Vec::from_iter(guards).join(" && "), Vec::from_iter(effects).join(";\n       "));
            _ = writeln!(text, "  :: atomic {{ {label}\n       {guard} ->\n       {effects}\n     }}");
        }
        let is_final =
            |(part, name): (&&Part, &String)| is_among(name, part.lts.states().filter(|&at| part.lts.is_final(at)));
        let ends = Vec::from_iter(parts[..count].iter().zip(&names).map(is_final));
        let end = if ends.iter().any(|end| end == "false") { "false".into() } else { ends.join(" && ") };
        Ok(format!("{text}  :: {end} -> break\n  od\n}}\n"))
    }
}
