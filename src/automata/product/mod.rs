//! The parallel composition of automata: all operands that have a label take it together, and each takes its internal
//! steps alone.
//!
//! This is the inner loop of `monitor verify`. Unlike [`super::explore()`], it packs states into words and reuses its
//! buffers, so that a state costs no allocation.

mod tuples;

use std::ops::ControlFlow;

pub use self::tuples::Tuples;
use super::draft::Draft;
use super::search::SearchTree;
use super::{Action, Budget, Edge, Label, Lts, OutOfMemory, State, working_bytes};
use crate::base::Interner;

const STATES_PER_REPORT: usize = 1 << 12;

#[derive(Clone, Copy)]
pub struct Operand<'a, L> {
    pub lts: &'a Lts<L>,
    /// The labels on which this automaton synchronises with the others in a parallel composition, each listed once. If
    /// `lts` has no edge for one of them, no other automaton can take it either.
    pub alphabet: &'a [L],
}

/// How the automata of a parallel composition synchronise on one label: all that have it in their alphabet must take it
/// together. The rule is stored with the first of those automata.
#[derive(Clone)]
struct Rule {
    action: Action,
    /// The other automata that must take the label at the same time. Each is given by its index and by its own number
    /// for the label, which is `None` if it has no such edge.
    partners: Vec<(usize, Option<Action>)>,
    /// Whether this transition label is hidden from observers, like an internal (tau) step. Partial-order reduction may
    /// then explore only this step from a state, and skip the other interleavings. See [`Product::reduced`].
    is_eager: bool,
}

/// The transition function of an observer, an extra automaton that follows a parallel composition. It is given the
/// states of all the automata before a step, the step's label, and their states after it, and returns the observer's
/// next state. The last member of both slices is the observer's state before the step.
pub type Observer<'a, L> = &'a dyn Fn(&[State], Option<&L>, &[State]) -> State;

pub struct Product<'a, L> {
    operands: Vec<&'a Lts<L>>,
    watcher: Option<usize>,
    observer: Option<Observer<'a, L>>,
    labels: Vec<L>,
    /// How each label synchronises, indexed by automaton and then by that automaton's number for the label. Only the
    /// first automaton that has a label holds its rule. Each automaton's last rule is for its internal steps.
    rules: Vec<Vec<Option<Rule>>>,
}

/// A shortest path from the product's initial state to the state that a search was looking for.
pub struct Path<L> {
    /// The steps of the path in order, each as its label (`None` for an internal step) and the state that it leads to.
    pub steps: Vec<(Option<L>, State)>,
    pub tuples: Tuples,
}

impl<L> Path<L> {
    /// The state of each of the composed automata at the end of the path.
    pub fn end(&self) -> Vec<State> {
        let last = self.steps.last().map_or(0, |&(_, state)| state);
        self.tuples.get(last).collect()
    }
}

impl<'a, L: Label> Product<'a, L> {
    /// The parallel composition of the automata `operands`, whose states are tuples of their states. A `watcher` is a
    /// safety automaton, which comes last in each tuple. It follows the operands and blocks nothing. On a label that it
    /// has no edge for, it goes to an error state, numbered one past its own states, and there the product stops.
    pub fn new(operands: impl IntoIterator<Item = Operand<'a, L>>, watcher: Option<Operand<'a, L>>) -> Self {
        let operands: Vec<_> = operands.into_iter().chain(watcher.clone()).collect();
        let watcher = watcher.map(|_| operands.len() - 1);
        let mut labels = Interner::default();
        let mut owners = Vec::new();
        for (number, operand) in operands.iter().enumerate() {
            for label in operand.alphabet {
                let index = labels.insert_full(label).0;
                owners.resize(labels.len(), Vec::new());
                owners[index].push((number, operand.lts.action(label)));
            }
        }
        let alone = Rule { action: Action::INTERNAL, partners: Vec::new(), is_eager: false };
        let no_rules = |operand: &Operand<L>| operand.lts.labels().map(|_| None).chain([Some(alone.clone())]).collect();
        let mut rules: Vec<Vec<_>> = operands.iter().map(no_rules).collect();
        for (mut partners, index) in owners.into_iter().zip(0..) {
            if let (first, Some(Action(own))) = partners.remove(0)
                && Some(first) != watcher
            {
                rules[first][own as usize] = Some(Rule { action: Action(index), partners, is_eager: false });
            }
        }
        let operands = operands.iter().map(|operand| operand.lts).collect();
        Self { operands, watcher, observer: None, labels: labels.into_iter().cloned().collect(), rules }
    }

    /// Turns on partial-order reduction for internal steps and for the labels that `is_hidden` accepts. If such a step
    /// is the only choice of every automaton that takes part in it, it commutes with all other steps, so it alone is
    /// explored from that state. The result is still equivalent to the full parallel composition, under
    /// divergence-preserving branching bisimulation.
    pub fn reduced(mut self, is_hidden: impl Fn(&L) -> bool) -> Self {
        for rule in self.rules.iter_mut().flatten().flatten() {
            rule.is_eager = rule.action.index().is_none_or(|index| is_hidden(&self.labels[index]));
        }
        self
    }

    /// Attaches `observer`, the transition function of an extra automaton that follows every step. Its state becomes
    /// the last member of each tuple of states. It starts at 0, and its states need not be known beforehand.
    pub fn observed(self, observer: Observer<'a, L>) -> Self {
        Self { observer: Some(observer), ..self }
    }

    pub fn is_final(&self, tuple: &[State]) -> bool {
        self.operands.iter().zip(tuple).all(|(lts, &state)| lts.is_final(state))
    }

    /// Whether, in the product state `tuple`, the safety automaton that watches the product is in its error state,
    /// because it had no edge for a label that was taken.
    pub fn is_refused(&self, tuple: &[State]) -> bool {
        self.watcher.is_some_and(|watcher| tuple[watcher] as usize == self.operands[watcher].state_count())
    }

    /// Builds the whole parallel composition as one automaton, and returns it with the component states behind each of
    /// its states. Fails unless `budget` also leaves enough memory to minimise the result.
    pub fn explore(&self, budget: Budget) -> Result<(Lts<L>, Tuples), OutOfMemory> {
        let mut draft = Draft::new(&self.labels);
        let tuples = self.walk(budget, |_, tuple, edges| {
            draft.add_state(edges, !self.is_refused(tuple) && self.is_final(tuple));
            ControlFlow::Continue(working_bytes(draft.lts.state_count(), draft.lts.edge_count()))
        })?;
        Ok((draft.lts, tuples))
    }

    /// Finds a shortest path to a state that `is_sought` accepts, without storing the product's edges. `is_sought` is
    /// given the operands' states, and whether no step leaves them.
    pub fn search(
        &self,
        budget: Budget,
        is_sought: impl Fn(&[State], bool) -> bool,
    ) -> Result<Option<Path<L>>, OutOfMemory> {
        let mut tree = SearchTree::new();
        let mut found = None;
        let tuples = self.walk(budget, |state, tuple, edges| {
            if is_sought(tuple, edges.is_empty()) {
                found = Some(state);
                return ControlFlow::Break(());
            }
            for edge in edges {
                tree.add_edge(state, edge.action, edge.to);
            }
            ControlFlow::Continue(tree.bytes())
        })?;
        let Some(state) = found else { return Ok(None) };
        let label = |action: Action| action.index().map(|index| self.labels[index].clone());
        let steps = tree.path_to(state).into_iter().map(|(action, to)| (label(action), to)).collect();
        Ok(Some(Path { steps, tuples }))
    }

    /// Visits the states breadth first. `visit` is given each state with its tuple and its edges. It either stops the
    /// walk, or returns the bytes that the caller now holds, which count against `budget`.
    fn walk(
        &self,
        budget: Budget,
        mut visit: impl FnMut(State, &[State], &[Edge]) -> ControlFlow<(), usize>,
    ) -> Result<Tuples, OutOfMemory> {
        let size = |(number, lts): (usize, &&Lts<L>)| lts.state_count() + usize::from(Some(number) == self.watcher);
        let tuples =
            Tuples::new(self.operands.iter().enumerate().map(size).chain(self.observer.map(|_| 1 << State::BITS)));
        let mut walk = Walk {
            product: self,
            tuples,
            budget,
            from: 0,
            tuple: vec![],
            edges: vec![],
            choices: vec![],
            targets: vec![],
        };
        while (walk.from as usize) < walk.tuples.count() {
            walk.expand()?;
            let ControlFlow::Continue(held) = visit(walk.from, &walk.tuple, &walk.edges) else { break };
            walk.budget = budget.less(held);
            walk.budget.afford(walk.tuples.bytes())?;
            walk.from += 1;
            if (walk.from as usize).is_multiple_of(STATES_PER_REPORT) {
                (budget.on_progress)(walk.tuples.count(), held + walk.tuples.bytes());
            }
        }
        Ok(walk.tuples)
    }
}

/// One breadth-first walk of a product, with the buffers that it reuses from state to state.
struct Walk<'a, L> {
    product: &'a Product<'a, L>,
    tuples: Tuples,
    budget: Budget<'a>,
    /// The state of the parallel composition whose successors are being computed. `tuple` holds each component
    /// automaton's state in it, and `edges` its outgoing edges found so far.
    from: State,
    tuple: Vec<State>,
    edges: Vec<Edge>,
    /// For each other automaton that takes part in the synchronised step being built: its edges with that label, and
    /// the index of the one being tried. The indices count through every combination.
    choices: Vec<(&'a [Edge], usize)>,
    /// The target of each of `edges`, as a bit-packed tuple of component states. It is kept here until `number_targets`
    /// turns it into a state number.
    targets: Vec<u64>,
}

impl<'a, L: Label> Walk<'a, L> {
    fn expand(&mut self) -> Result<(), OutOfMemory> {
        let Product { operands, rules, .. } = self.product;
        self.tuple.clear();
        self.tuple.extend(self.tuples.get(self.from));
        self.edges.clear();
        if self.product.is_refused(&self.tuple) {
            return Ok(());
        }
        let rule = |operand: usize, edge: &Edge| {
            rules[operand][(edge.action.0 as usize).min(rules[operand].len() - 1)].as_ref()
        };
        for (operand, lts) in operands.iter().enumerate() {
            if let [edge] = lts.edges(self.tuple[operand])
                && let Some(rule) = rule(operand, edge).filter(|rule| rule.is_eager)
                && !lts.is_final(self.tuple[operand])
                && rule.partners.iter().all(|&(partner, _)| operands[partner].edges(self.tuple[partner]).len() == 1)
            {
                self.take(operand, edge, rule)?;
                self.number_targets();
                // Partial-order reduction's cycle proviso: a hidden step replaces a state's other steps only if it
                // leads to a state that was discovered later. Otherwise a cycle of such steps could put off the other
                // automata for ever.
                if self.edges.pop_if(|edge| edge.to <= self.from).is_none() && !self.edges.is_empty() {
                    return Ok(());
                }
            }
        }
        for (operand, lts) in operands.iter().enumerate() {
            for edge in lts.edges(self.tuple[operand]) {
                if let Some(rule) = rule(operand, edge) {
                    self.take(operand, edge, rule)?;
                }
            }
        }
        self.number_targets();
        Ok(())
    }

    fn number_targets(&mut self) {
        if let Some(observer) = self.product.observer {
            let fields = &self.tuples.fields;
            for (edge, target) in self.edges.iter().zip(self.targets.chunks_mut(self.tuples.width)) {
                let after = Vec::from_iter(fields.iter().map(|field| field.get(target)));
                let label = edge.action.index().map(|index| &self.product.labels[index]);
                fields[fields.len() - 1].set(target, observer(&self.tuple, label, &after));
            }
        }
        for (edge, to) in self.edges.iter_mut().zip(self.tuples.insert_all(&self.targets)) {
            edge.to = to;
        }
        self.targets.clear();
    }

    /// Adds the product's edges for one synchronised step, in which the automaton number `operand` takes `edge`. There
    /// is one for each combination of matching edges in the other automata that `rule` lists.
    fn take(&mut self, operand: usize, edge: &Edge, rule: &Rule) -> Result<(), OutOfMemory> {
        let Product { operands, watcher, .. } = self.product;
        self.choices.clear();
        for &(partner, action) in &rule.partners {
            let edges = action.map_or(&[][..], |action| operands[partner].edges_with(self.tuple[partner], action));
            if edges.is_empty() && Some(partner) != *watcher {
                return Ok(());
            }
            self.choices.push((edges, 0));
        }
        loop {
            let start = self.targets.len();
            self.targets.extend(self.tuples.packed(self.from).iter().copied());
            let target = &mut self.targets[start..];
            self.tuples.fields[operand].set(target, edge.to);
            for (&(partner, _), &(edges, chosen)) in rule.partners.iter().zip(&self.choices) {
                let to = edges.get(chosen).map_or(operands[partner].state_count() as State, |edge| edge.to);
                self.tuples.fields[partner].set(target, to);
            }
            self.edges.push(Edge { action: rule.action, to: 0 });
            let Some(turning) = self.choices.iter().position(|(edges, chosen)| chosen + 1 < edges.len()) else {
                return Ok(());
            };
            for (_, chosen) in self.choices[..turning].iter_mut() {
                *chosen = 0;
            }
            let (_, chosen) = &mut self.choices[turning];
            *chosen += 1;
            let pending = 2 * size_of_val(&self.targets[..]) + working_bytes(0, self.edges.len());
            self.budget.afford(self.tuples.bytes() + pending)?;
        }
    }
}
