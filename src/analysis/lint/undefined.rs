//! Finds terms that can be undefined, each with an example of a run that gets there from the initial state. The search
//! is a breadth-first symbolic execution of the automaton.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use indexmap::IndexMap;

use super::reads::{Names, Types, competing_transitions};
use super::runs::{MAX_LENGTH, Run, Runner, ShownRead, unknown};
use super::{Finding, FindingKind, variables};
use crate::analysis::solver::{
    Bit, Budget, Evaluation, Failure, Hazard, Integer, Model, Sequence, Solver, Translation, Translator, Value,
};
use crate::base::diagnostic::Diagnostic;
use crate::base::interval::Interval;
use crate::base::source::{Source, Span};
use crate::lang::ir::{Action, Dispatch, Expr, ExprKind, Property, Spec, Trigger};

/// The most paths into one state of the automaton that symbolic execution goes on from. The limit ends the search where
/// the automaton has loops.
const MAX_VISITS: usize = 12;
/// The operand values for which `lint` warns about an overflow. Any sum overflows if its operands are large enough, so
/// an overflow is reported only if signed 16-bit values can cause it.
const MODEST: Interval = Interval::of_bits(16, true);

/// One event on a symbolically executed path through the automaton, with the values that were read at it. A warning's
/// example is a list of these.
#[derive(Clone)]
struct RunEvent<'a> {
    /// The call, return or access that the event is, or `None` for the call of a `spec` function that is checked on its
    /// own.
    trigger: Option<&'a Trigger>,
    reads: Vec<ShownRead>,
}

/// A path through the automaton, from the initial state to `state`.
struct Path<'a> {
    state: usize,
    variables: Vec<Option<Integer>>,
    /// The path condition of symbolic execution: it holds for exactly the values that make the automaton take this
    /// path.
    is_taken: Bit,
    events: Vec<RunEvent<'a>>,
}

struct Explorer<'a> {
    runner: Runner<'a>,
    source: &'a Arc<Source>,
    reported: HashSet<Span>,
    findings: &'a mut Vec<Finding>,
}

/// The range that the solver's unknowns are drawn from. It holds at least the signed 16-bit integers, and goes somewhat
/// beyond the largest literal in `expressions`.
fn domain<'a>(expressions: impl IntoIterator<Item = &'a Expr>) -> Interval {
    fn largest(expr: &Expr) -> u64 {
        let own = match &expr.kind {
            ExprKind::Integer(value) => *value,
            _ => 0,
        };
        expr.operands_and_body().map(largest).fold(own, u64::max)
    }
    let bits = expressions.into_iter().map(largest).fold(1, u64::max).ilog2() + 3;
    Interval::of_bits(bits.min(64) as u8, true).hull(MODEST)
}

pub fn in_spec(spec: &Spec, budget: Budget, findings: &mut Vec<Finding>) -> Translation<()> {
    let mut runner = Translator::new(Solver::new(budget), Run::new(&spec.source, domain([&spec.body])));
    let mut arguments = Vec::new();
    for parameter in &spec.parameters {
        let is_truth = parameter.kind.is_truth();
        let mut scalar = |_| unknown(&mut runner, if is_truth { Interval::TRUTH } else { Interval::INTEGERS });
        let value = if parameter.kind.is_sequence() {
            Value::Sequence(Sequence {
                elements: (0..MAX_LENGTH).map(scalar).collect(),
                length: unknown(&mut runner, Interval::new(0, MAX_LENGTH as i128)),
            })
        } else {
            Value::Scalar(scalar(0))
        };
        let name = parameter.name.text.clone();
        runner.world.shown.push(ShownRead {
            name,
            indices: Vec::new(),
            value: value.clone(),
            is_read: Bit::TRUE,
            text: None,
        });
        arguments.push(value);
    }
    runner.apply(spec, arguments, Bit::TRUE)?;
    let mut explorer = Explorer { runner, source: &spec.source, reported: HashSet::new(), findings };
    explorer.examine(&[], None)?;
    Ok(())
}

pub fn in_property(property: &Property, types: &Types, budget: Budget, findings: &mut Vec<Finding>) -> Translation<()> {
    let Some(transition) = property.transitions().next() else { return Ok(()) };
    let sorts = variables::sorts(property, types);
    let names = Names { property, transition, types, variables: &sorts };
    let mut runner = Translator::new(Solver::new(budget), Run::new(&property.source, domain(property.expressions())));
    runner.world.names = Some(names);
    for variable in &property.variables {
        let value = runner.value(&variable.initial, Bit::TRUE)?;
        let is_integer = runner.finish().is_defined == Bit::TRUE;
        runner.world.variables.push(is_integer.then_some(value));
    }
    let start = Path { state: 0, variables: runner.world.variables.clone(), is_taken: Bit::TRUE, events: Vec::new() };
    let mut visits = vec![Vec::new(); property.states.len()];
    visits[0].push(start.variables.clone());
    let mut explorer = Explorer { runner, source: &property.source, reported: HashSet::new(), findings };
    let mut open = VecDeque::from([start]);
    while let Some(path) = open.pop_front() {
        for next in explorer.successors(names, &path)? {
            let visits = &mut visits[next.state];
            let is_new = visits.len() < MAX_VISITS && !visits.contains(&next.variables);
            if is_new && !property.is_trap(next.state) && explorer.runner.solver.is_easily_met(next.is_taken) {
                visits.push(next.variables.clone());
                open.push_back(next);
            }
        }
    }
    Ok(explorer.runner.solver.circuit.check()?)
}

impl<'a> Explorer<'a> {
    /// Symbolically executes each branch that leaves the last state of `path`, and returns the extended paths.
    /// Expressions that can be undefined on the way, as by a division by zero, are reported.
    fn successors(&mut self, names: Names<'a>, path: &Path<'a>) -> Translation<Vec<Path<'a>>> {
        let mut successors = Vec::new();
        for group in competing_transitions(names.property, &names.property.states[path.state]) {
            self.runner.world.memory.clear();
            self.runner.world.shown.clear();
            let (_, first) = group[0];
            let is_called = self.preconditions(names, &first.event.trigger)?;
            let mut is_left = self.runner.solver.circuit.and(path.is_taken, is_called);
            for (_, transition) in group {
                let trigger = Some(&transition.event.trigger);
                let runner = &mut self.runner;
                runner.world.names = Some(Names { transition, ..names });
                runner.world.variables.clone_from(&path.variables);
                let holds =
                    transition.guard.as_ref().map_or(Ok(Bit::TRUE), |guard| runner.condition(guard, is_left))?;
                let is_defined = self.examine(&path.events, trigger)?;
                is_left = self.runner.solver.circuit.and(is_left, is_defined);
                for (outcome, branch) in transition.branches() {
                    let circuit = &mut self.runner.solver.circuit;
                    let is_chosen = circuit.and(is_left, holds.negated_if(!outcome));
                    is_left = circuit.and(is_left, holds.negated_if(outcome));
                    self.runner.world.variables.clone_from(&path.variables);
                    self.perform(&branch.actions, is_chosen)?;
                    let is_defined = self.examine(&path.events, trigger)?;
                    // A timeout fires once in a stay, so a path that went on from here could take it once too often.
                    if transition.event.trigger.is_timeout() && branch.target == path.state {
                        continue;
                    }
                    let Translator { solver, world, .. } = &mut self.runner;
                    let mut events = path.events.clone();
                    events.push(RunEvent { trigger, reads: world.shown.clone() });
                    successors.push(Path {
                        state: branch.target,
                        variables: world.variables.clone(),
                        is_taken: solver.circuit.and(is_chosen, is_defined),
                        events,
                    });
                }
            }
        }
        Ok(successors)
    }

    /// The condition that a function's preconditions (`requires`) held when it was called, which may be assumed at its
    /// return, `trigger`. For any other kind of event, the condition is simply true.
    fn preconditions(&mut self, names: Names<'a>, trigger: &Trigger) -> Translation<Bit> {
        let runner = &mut self.runner;
        let mut holds = Bit::TRUE;
        runner.world.is_unchanged = false;
        let (Trigger::Return(function), Dispatch::CheckAll) = (trigger, names.property.dispatch) else {
            return Ok(holds);
        };
        let call = Trigger::Call(function.clone());
        for transition in names.property.transitions().filter(|each| each.event.trigger == call) {
            let Some(clause) = &transition.guard else { continue };
            runner.world.names = Some(Names { transition, ..names });
            runner.world.is_unchanged = true;
            let is_true = runner.condition(clause, holds)?;
            let is_defined = runner.finish().is_defined;
            holds = runner.solver.circuit.all([holds, is_true, is_defined]);
        }
        Ok(holds)
    }

    fn perform(&mut self, actions: &[Action], reached: Bit) -> Translation<()> {
        // A string or floating-point literal is not modelled, but it is always defined, so symbolic execution can go on
        // past it.
        let is_other_literal = |expr: &Expr| matches!(expr.kind, ExprKind::Text(_) | ExprKind::Float(_));
        for action in actions {
            match action {
                Action::Assign { variable, value } => {
                    let value = if is_other_literal(value) { None } else { Some(self.runner.value(value, reached)?) };
                    self.runner.world.variables[*variable] = value;
                }
                Action::If { condition, then, otherwise } => {
                    let holds = self.runner.condition(condition, reached)?;
                    let [is_then, is_else] = [holds, !holds].map(|side| self.runner.solver.circuit.and(reached, side));
                    let before = self.runner.world.variables.clone();
                    self.perform(then, is_then)?;
                    let after_then = std::mem::replace(&mut self.runner.world.variables, before);
                    self.perform(otherwise, is_else)?;
                    let Translator { solver, world, .. } = &mut self.runner;
                    for (variable, then) in world.variables.iter_mut().zip(after_then) {
                        *variable = then.zip(variable.take()).map(|(then, other)| solver.choice(holds, &then, &other));
                    }
                }
                _ => {
                    for expr in action.expressions().into_iter().filter(|expr| !is_other_literal(expr)) {
                        self.runner.value(expr, reached)?;
                    }
                    // Writes to the program's memory are not modelled, so symbolic execution of this path ends here:
                    // later reads would see the old value.
                    if let Action::Store { place, .. } = action {
                        self.runner.give_up(place.span, reached);
                    }
                }
            }
        }
        Ok(())
    }

    /// Warns about each way in which the guard or actions that were just symbolically executed can be undefined, as by
    /// a division by zero. Each warning shows an example run: the events `before`, and then the current event,
    /// `trigger`. Returns the condition that the evaluation succeeds.
    fn examine(&mut self, before: &[RunEvent<'a>], trigger: Option<&'a Trigger>) -> Translation<Bit> {
        let Evaluation { mut failures, is_defined } = self.runner.finish();
        failures.retain(|failure| failure.hazard.is_some() && !self.reported.contains(&failure.term));
        if failures.is_empty() {
            return Ok(is_defined);
        }
        let mut events = before.to_vec();
        events.push(RunEvent { trigger, reads: self.runner.world.shown.clone() });
        let values: Vec<_> = events.iter().flat_map(|event| &event.reads).flat_map(ShownRead::integers).collect();
        let assumed = self.runner.world.assumed;
        let solver = &mut self.runner.solver;
        let are_modest: Vec<_> = values.iter().map(|value| solver.is_within(value, MODEST)).collect();
        let is_modest = solver.circuit.all(are_modest);
        for failure in failures.iter_mut().filter(|failure| failure.hazard == Some(Hazard::Overflow)) {
            failure.when = solver.circuit.and(failure.when, is_modest);
        }
        loop {
            let solver = &mut self.runner.solver;
            let fails = solver.circuit.any(failures.iter().map(|failure| failure.when));
            let goal = solver.circuit.and(fails, assumed);
            let Some(model) = small_model(solver, goal, &values)? else { return Ok(is_defined) };
            let Some(&failure) = failures.iter().find(|failure| model.holds(failure.when)) else {
                return Ok(is_defined);
            };
            self.report(failure, &events, &model);
            failures.retain(|other| other.term != failure.term);
        }
    }

    fn report(&mut self, failure: Failure, events: &[RunEvent], model: &Model) {
        let reason = match failure.hazard {
            Some(Hazard::DivisionByZero) => "division by zero",
            Some(Hazard::IndexOutOfRange) => "an index out of range",
            Some(Hazard::EmptyRange) => "the range is empty",
            Some(Hazard::NegativeShift) => "a shift by a negative count",
            Some(Hazard::Overflow) | None => "overflow past 64 bits",
        };
        let message = format!("this term can be undefined: {reason}");
        let mut diagnostic = Diagnostic::new(self.source, failure.term, message);
        let mut witness = Vec::new();
        for (step, RunEvent { trigger, reads }) in events.iter().enumerate() {
            let read = reads.iter().filter(|shown| model.holds(shown.is_read));
            let latest: IndexMap<_, _> = read.map(|shown| shown.in_model(&self.runner.solver, model)).collect();
            witness = latest.into_iter().collect();
            let mut line = (if step == 0 { "for example" } else { "and then" }).to_owned();
            if let Some(trigger) = trigger {
                line += &format!(" at `{trigger}`");
            }
            if !witness.is_empty() {
                line += &format!(" with {}", crate::output::report::assignments(&witness));
            }
            if trigger.is_some() || !witness.is_empty() {
                diagnostic = diagnostic.help(line);
            }
        }
        self.reported.insert(failure.term);
        self.findings.push(Finding { witness: Some(witness), ..Finding::new(FindingKind::Undefined, diagnostic) });
    }
}

/// A model of `goal` with small numbers, which make a readable example. Each of `values` in turn is kept as near to
/// zero as the choices before it allow.
fn small_model(solver: &mut Solver, mut goal: Bit, values: &[&Integer]) -> Translation<Option<Model>> {
    const RANGES: [Interval; 5] =
        [Interval::point(0), Interval::TRUTH, Interval::new(-1, 2), Interval::new(-8, 8), Interval::new(-256, 256)];
    if !solver.can_hold(goal)? {
        return Ok(None);
    }
    for value in values {
        let narrowed = RANGES.into_iter().find_map(|range| {
            let is_small = solver.is_within(value, range);
            let narrowed = solver.circuit.and(goal, is_small);
            solver.is_easily_met(narrowed).then_some(narrowed)
        });
        goal = narrowed.unwrap_or(goal);
    }
    Ok(solver.satisfy(goal)?)
}
