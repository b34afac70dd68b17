//! Terms that can be undefined, each with a run that gets there from the initial state.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use indexmap::IndexMap;

use super::reads::{Names, Types, rivals};
use super::runs::{MAX_LENGTH, Run, Runner, Shown, unknown};
use super::{Finding, Kind, variables};
use crate::analysis::solver::{
    Bit, Budget, Failure, Hazard, Integer, Model, Sequence, Solver, Translation, Translator, Value,
};
use crate::base::diagnostic::Diagnostic;
use crate::base::interval::Interval;
use crate::base::source::{Source, Span};
use crate::lang::ir::{Action, Dispatch, Expr, ExprKind, Property, Spec, Trigger};

/// How many different ways into one state are followed.
const MAX_VISITS: usize = 12;
/// Any sum overflows if its operands are large enough, so an overflow counts only if these values cause it.
const MODEST: Interval = Interval::of_bits(16, true);

/// The events of a run so far, and what was read at each.
type Trail<'a> = Vec<(Option<&'a Trigger>, Vec<Shown>)>;

struct Path<'a> {
    state: usize,
    variables: Vec<Option<Integer>>,
    is_taken: Bit,
    trail: Trail<'a>,
}

struct Explorer<'a> {
    runner: Runner<'a>,
    source: &'a Arc<Source>,
    reported: HashSet<Span>,
    findings: &'a mut Vec<Finding>,
}

/// Values that are modest, or else somewhat larger than all the literals.
fn domain<'a>(expressions: impl IntoIterator<Item = &'a Expr>) -> Interval {
    fn largest(expr: &Expr) -> u64 {
        let own = match &expr.kind {
            ExprKind::Integer(value) => *value,
            ExprKind::Call(spec, _) => largest(&spec.body),
            _ => 0,
        };
        expr.operands().map(largest).fold(own, u64::max)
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
        let value = match parameter.kind.is_sequence() {
            false => Value::Scalar(scalar(0)),
            true => Value::Sequence(Sequence {
                elements: (0..MAX_LENGTH).map(scalar).collect(),
                length: unknown(&mut runner, Interval::new(0, MAX_LENGTH as i128)),
            }),
        };
        let name = parameter.name.text.clone();
        runner.world.shown.push(Shown {
            name,
            indices: Vec::new(),
            value: value.clone(),
            is_read: Bit::TRUE,
            text: None,
        });
        arguments.push(value);
    }
    runner.apply(spec, arguments, Bit::TRUE)?;
    Explorer { runner, source: &spec.source, reported: HashSet::new(), findings }.examine(&Vec::new(), None).map(drop)
}

pub fn in_property(property: &Property, types: &Types, budget: Budget, findings: &mut Vec<Finding>) -> Translation<()> {
    let Some(transition) = property.transitions().next() else { return Ok(()) };
    let sorts = variables::sorts(property, types);
    let names = Names { property, transition, types, variables: &sorts };
    let mut runner = Translator::new(Solver::new(budget), Run::new(&property.source, domain(property.expressions())));
    runner.world.names = Some(names);
    for variable in &property.variables {
        let value = runner.value(&variable.initial, Bit::TRUE)?;
        let is_integer = runner.finish().1 == Bit::TRUE;
        runner.world.variables.push(is_integer.then_some(value));
    }
    let start = Path { state: 0, variables: runner.world.variables.clone(), is_taken: Bit::TRUE, trail: Vec::new() };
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
    fn successors(&mut self, names: Names<'a>, path: &Path<'a>) -> Translation<Vec<Path<'a>>> {
        let mut successors = Vec::new();
        for group in rivals(names.property, &names.property.states[path.state]) {
            self.runner.world.memory.clear();
            self.runner.world.shown.clear();
            let is_called = self.preconditions(names, &group[0].1.event.trigger)?;
            let mut is_left = self.runner.solver.circuit.and(path.is_taken, is_called);
            for (_, transition) in group {
                let (trigger, runner) = (Some(&transition.event.trigger), &mut self.runner);
                runner.world.names = Some(Names { transition, ..names });
                runner.world.variables.clone_from(&path.variables);
                let holds =
                    transition.guard.as_ref().map_or(Ok(Bit::TRUE), |guard| runner.condition(guard, is_left))?;
                let is_defined = self.examine(&path.trail, trigger)?;
                is_left = self.runner.solver.circuit.and(is_left, is_defined);
                for (outcome, branch) in transition.branches() {
                    let circuit = &mut self.runner.solver.circuit;
                    let is_chosen = circuit.and(is_left, holds.negated_if(!outcome));
                    is_left = circuit.and(is_left, holds.negated_if(outcome));
                    self.runner.world.variables.clone_from(&path.variables);
                    self.perform(&branch.actions, is_chosen)?;
                    let is_defined = self.examine(&path.trail, trigger)?;
                    let Translator { solver, world, .. } = &mut self.runner;
                    successors.push(Path {
                        state: branch.target,
                        variables: world.variables.clone(),
                        is_taken: solver.circuit.and(is_chosen, is_defined),
                        trail: path.trail.iter().cloned().chain([(trigger, world.shown.clone())]).collect(),
                    });
                }
            }
        }
        Ok(successors)
    }

    /// If `trigger` is a function's return, the condition that the assertions at its call held, such as a `requires`.
    fn preconditions(&mut self, names: Names<'a>, trigger: &Trigger) -> Translation<Bit> {
        let (runner, mut holds) = (&mut self.runner, Bit::TRUE);
        runner.world.is_unchanged = false;
        let (Trigger::Return(function), Dispatch::CheckAll) = (trigger, names.property.dispatch) else {
            return Ok(holds);
        };
        let call = Trigger::Call(function.clone());
        for transition in names.property.transitions().filter(|each| each.event.trigger == call) {
            let Some(clause) = &transition.guard else { continue };
            (runner.world.names, runner.world.is_unchanged) = (Some(Names { transition, ..names }), true);
            let (is_true, is_defined) = (runner.condition(clause, holds)?, runner.finish().1);
            holds = runner.solver.circuit.all([holds, is_true, is_defined]);
        }
        Ok(holds)
    }

    fn perform(&mut self, actions: &[Action], reached: Bit) -> Translation<()> {
        // Such a value is not followed, and need not end the run.
        let is_other_literal = |expr: &Expr| matches!(expr.kind, ExprKind::Text(_) | ExprKind::Float(_));
        for action in actions {
            match action {
                Action::Assign { variable, value } => {
                    let value = (!is_other_literal(value)).then(|| self.runner.value(value, reached)).transpose()?;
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
                    // What follows would read the old value.
                    if let Action::Store { place, .. } = action {
                        self.runner.give_up(place.span, reached);
                    }
                }
            }
        }
        Ok(())
    }

    /// Reports the failures of the evaluation that has just ended, and returns whether it has a value.
    fn examine(&mut self, before: &Trail<'a>, trigger: Option<&'a Trigger>) -> Translation<Bit> {
        let (mut failures, is_defined) = self.runner.finish();
        failures.retain(|failure| failure.hazard.is_some() && !self.reported.contains(&failure.term));
        if failures.is_empty() {
            return Ok(is_defined);
        }
        let trail: Trail = before.iter().cloned().chain([(trigger, self.runner.world.shown.clone())]).collect();
        let values: Vec<_> = trail.iter().flat_map(|(_, shown)| shown).flat_map(Shown::integers).collect();
        let (solver, assumed) = (&mut self.runner.solver, self.runner.world.assumed);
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
            self.report(failure, &trail, &model);
            failures.retain(|other| other.term != failure.term);
        }
    }

    fn report(&mut self, failure: Failure, trail: &Trail, model: &Model) {
        let reason = match failure.hazard {
            Some(Hazard::DivisionByZero) => "division by zero",
            Some(Hazard::IndexOutOfRange) => "an index out of range",
            Some(Hazard::EmptyRange) => "the range is empty",
            Some(Hazard::NegativeShift) => "a shift by a negative count",
            Some(Hazard::Overflow) | None => "overflow past 64 bits",
        };
        let message = format!("this term can be undefined: {reason}");
        let (mut diagnostic, mut witness) = (Diagnostic::new(self.source, failure.term, message), Vec::new());
        for (step, (trigger, shown)) in trail.iter().enumerate() {
            let read = shown.iter().filter(|shown| model.holds(shown.is_read));
            let latest: IndexMap<_, _> = read.map(|shown| shown.in_model(&self.runner.solver, model)).collect();
            witness = latest.into_iter().collect();
            let mut line = (if step == 0 { "for example" } else { "and then" }).to_owned();
            line.extend(trigger.map(|trigger| format!(" at `{trigger}`")));
            line.extend(
                (!witness.is_empty()).then(|| format!(" with {}", crate::output::report::assignments(&witness))),
            );
            if trigger.is_some() || !witness.is_empty() {
                diagnostic = diagnostic.help(line);
            }
        }
        self.reported.insert(failure.term);
        self.findings.push(Finding { witness: Some(witness), ..Finding::new(Kind::Undefined, diagnostic) });
    }
}

/// A model in which the values are near zero, one after the other.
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
