//! Properties as diagrams.

use indexmap::{IndexMap, IndexSet};

use crate::automata::diagram::{Diagram, Outline};
use crate::base::report::Violation;
use crate::lang::ir::{Action, Acyclic, BinaryOp, Expr, ExprKind, Property, Transition};
use crate::output::shorten;

const MAX_GUARD_CHARACTERS: usize = 40;
/// The most lines that one mention of an event takes on an arrow.
const MAX_ALTERNATIVES: usize = 4;

/// Draws `properties` side by side. If there are several, each has its name on the arrow to its initial state.
pub fn of_properties(properties: &[Property]) -> Diagram {
    let mut diagram = Diagram::default();
    for property in properties {
        let first = add(&mut diagram, property);
        if properties.len() > 1 {
            diagram.link(first - 1, first).labels.push(property.name.clone());
        }
    }
    diagram
}

/// Draws the automaton of `property`, and highlights the states and transitions that led to `violation`, as far back as
/// the violation's record of its last events goes.
pub fn of_violation(property: &Property, violation: &Violation) -> Diagram {
    let mut diagram = Diagram::default();
    let first = add(&mut diagram, property);
    let names = property.states.iter().map(|state| state.name.text.as_str());
    let names = names.chain(property.acyclic.as_ref().map(|_| Acyclic::STATE));
    let node = |name: &str| Some(first + names.clone().position(|known| known == name)?);
    let start = (!violation.history_truncated).then_some((first - 1, first));
    let moves = violation.history.iter().filter_map(|step| node(&step.from).zip(node(&step.to)));
    for (from, to) in start.into_iter().chain(moves) {
        diagram.link(from, to).is_marked = true;
        diagram.nodes[from].is_marked = true;
        diagram.nodes[to].is_marked = true;
    }
    if let Some(last) = node(&violation.state) {
        diagram.nodes[last].is_marked = true;
    }
    diagram
}

/// Adds the automaton of `property` to `diagram`, and returns the index of the initial state's node. The node before
/// that is the point at which the arrow to the initial state starts.
fn add(diagram: &mut Diagram, property: &Property) -> usize {
    let first = diagram.add_node("", Outline::Point) + 1;
    diagram.link(first - 1, first);
    for (index, state) in property.states.iter().enumerate() {
        let name = match state.while_reachable {
            Some(condition) => {
                format!("{} (while {} is reachable)", state.name.text, property.slice[condition.key].text)
            }
            None => format!("{}{}", state.name.text, if state.is_final { " (final)" } else { "" }),
        };
        diagram.add_node(name, if state.accepting { Outline::Double } else { Outline::Single });
        // The alternatives of one named event, list or wildcard, by the arrow that they are on.
        let mut alternatives = IndexMap::<_, IndexSet<String>>::new();
        for transition in &state.transitions {
            for (branch, held) in [(&transition.success, true), (&transition.failure, false)] {
                let Some(branch) = branch else { continue };
                let labels = alternatives.entry((branch.target, transition.event.mention)).or_default();
                labels.insert(label(property, transition, held));
            }
        }
        for ((target, mention), lines) in alternatives {
            let labels = &mut diagram.link(first + index, first + target).labels;
            for line in abridged(lines, property.source.excerpt(mention)) {
                if !labels.contains(&line) {
                    labels.push(line);
                }
            }
        }
    }
    if property.acyclic.is_some() {
        add_cycle(diagram, property, first);
    }
    first
}

/// The `lines` for the events that `mention` stands for. If they are many, one line stands for most of them.
fn abridged(lines: IndexSet<String>, mention: &str) -> Vec<String> {
    let mut lines = Vec::from_iter(lines);
    if lines.len() > MAX_ALTERNATIVES {
        let rest = lines.drain(MAX_ALTERNATIVES - 1..).count();
        lines.push(format!("and {rest} more of {}", shorten(mention, MAX_GUARD_CHARACTERS)));
    }
    lines
}

/// Adds the violation of an `acyclic` property, with an arrow from the node `start` for the events that can cause it.
fn add_cycle(diagram: &mut Diagram, property: &Property, start: usize) {
    let cycle = diagram.add_node(Acyclic::STATE, Outline::Single);
    let adds_edges = |action: &&Action| matches!(action, Action::Order { verb, .. } if verb.adds_edges());
    for transition in property.transitions().filter(|transition| transition.actions().iter().any(adds_edges)) {
        let labels = &mut diagram.link(start, cycle).labels;
        let label = format!("{} [closes a cycle]", transition.event.trigger);
        if !labels.contains(&label) {
            labels.push(label);
        }
    }
}

fn label(property: &Property, transition: &Transition, held: bool) -> String {
    let event = &transition.event.trigger;
    let Some(guard) = &transition.guard else { return format!("{event}{}", if held { "" } else { " [never]" }) };
    let guards = wording(property, guard);
    let guard = if let [only] = &guards[..] { only.clone() } else { format!("({})", guards.join(") and (")) };
    if held { format!("{event} [{guard}]") } else { format!("{event} [not ({guard})]") }
}

/// The source text of `guard`, the condition on a transition, shortened for a label in a diagram. If the compiler has
/// built the condition by joining several of the user's with a logical and, there is one string for each of those.
fn wording(property: &Property, guard: &Expr) -> Vec<String> {
    match &guard.kind {
        ExprKind::Binary(BinaryOp::And, earlier, last) if last.span == guard.span => {
            [wording(property, earlier), wording(property, last)].concat()
        }
        _ => {
            let words: Vec<_> = property.source.excerpt(guard.span).split_whitespace().collect();
            vec![shorten(&words.join(" "), MAX_GUARD_CHARACTERS).to_string()]
        }
    }
}
