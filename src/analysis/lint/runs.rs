//! The values of one possible run: each event brings unknowns of its own, and variables hold what was assigned.
//!
//! Whatever is not modelled exactly ends the run, so that a run which the solver finds is one that could happen.

use std::collections::HashMap;

use serde_json::json;

use super::reads::{Names, Sort, is_read, spelling};
use crate::analysis::solver::{Bit, Hazard, Integer, Model, Sequence, Solver, Translation, Translator, Value, World};
use crate::base::interval::Interval;
use crate::base::source::Source;
use crate::engine::Numbering;
use crate::lang::ir::{BinaryOp, Expr, ExprKind, Spec, UnaryOp};

/// The longest sequence, and the most values of a range that has no fixed size.
pub const MAX_LENGTH: usize = 4;

pub struct Run<'a> {
    pub source: &'a Source,
    /// `None` for a spec on its own.
    pub names: Option<Names<'a>>,
    /// `None` where a variable holds something other than an integer.
    pub variables: Vec<Option<Integer>>,
    /// The values that unknowns are drawn from.
    pub domain: Interval,
    /// That the unknowns are within their bounds.
    pub assumed: Bit,
    /// What has been read at this event, by its spelling without the indices.
    pub memory: HashMap<String, Vec<Cell>>,
    /// The instance's keys, which are the same at each event.
    pub keys: HashMap<String, Integer>,
    pub shown: Vec<Shown>,
    /// The event is the return of a call that has changed nothing, so that what held at the call still does.
    pub is_unchanged: bool,
    texts: Numbering<String>,
}

pub struct Cell {
    indices: Vec<Integer>,
    value: Integer,
}

/// A part of a witness.
#[derive(Clone)]
pub struct Shown {
    /// With `[]` for each index.
    pub name: String,
    pub indices: Vec<Integer>,
    pub value: Value,
    pub is_read: Bit,
    /// The value, if it is a string.
    pub text: Option<String>,
}

impl Shown {
    pub fn integers(&self) -> Vec<&Integer> {
        match &self.value {
            Value::Scalar(value) => vec![value],
            Value::Sequence(Sequence { length, elements }) => [length].into_iter().chain(&**elements).collect(),
        }
    }

    pub fn in_model(&self, solver: &Solver, model: &Model) -> (String, serde_json::Value) {
        let indexed = |name: String, index| name.replacen("[]", &format!("[{}]", solver.value(index, model)), 1);
        let values: Vec<i128> = self.integers().into_iter().map(|integer| solver.value(integer, model)).collect();
        let value = match (&self.value, &self.text) {
            (Value::Sequence(_), _) => json!(values[1..].iter().take(values[0] as usize).collect::<Vec<_>>()),
            (_, Some(text)) => json!(text),
            (_, None) => json!(values[0]),
        };
        (self.indices.iter().fold(self.name.clone(), indexed), value)
    }
}

pub type Runner<'a> = Translator<Run<'a>>;

/// Something in the program's memory.
#[derive(Clone, Default)]
struct Place {
    spelling: String,
    name: String,
    indices: Vec<Integer>,
}

impl Place {
    fn then(self, step: &str, index: Option<Integer>) -> Place {
        let indices = self.indices.into_iter().chain(index).collect();
        Place { spelling: self.spelling + step, name: self.name + step, indices }
    }
}

impl<'a> Run<'a> {
    pub fn new(source: &'a Source, domain: Interval) -> Run<'a> {
        let (names, variables, memory, keys, shown, texts) = Default::default();
        Run { source, names, variables, domain, assumed: Bit::TRUE, memory, keys, shown, is_unchanged: false, texts }
    }
}

impl World for Run<'_> {
    const UNROLLING: u128 = MAX_LENGTH as u128 + 1;

    fn value(runner: &mut Translator<Self>, expr: &Expr, reached: Bit) -> Translation<Option<Integer>> {
        let is_float = |part: &Expr| names(runner).is_some_and(|names| names.sort(part) == Sort::Float);
        match &expr.kind {
            ExprKind::Binary(operator @ (BinaryOp::Equal | BinaryOp::NotEqual), left, right) => {
                let (ExprKind::Text(literal), true) = (&right.kind, is_read(left)) else { return Ok(None) };
                let is_equal = equals_text(runner, left, literal, reached)?;
                Ok(Some(runner.solver.indicator(is_equal.negated_if(*operator == BinaryOp::NotEqual))))
            }
            // Floating-point numbers are tried at whole values, which their quotients are not.
            ExprKind::Binary(BinaryOp::Divide, left, right) if is_float(expr) => {
                runner.value(left, reached)?;
                let is_zero = !runner.condition(right, reached)?;
                runner.fail(Some(Hazard::DivisionByZero), expr.span, reached, is_zero);
                Ok(Some(runner.give_up(expr.span, reached)))
            }
            ExprKind::Old(inner) if runner.world.is_unchanged => runner.value(inner, reached).map(Some),
            _ if is_read(expr) => read(runner, expr, reached).map(Some),
            _ => Ok(None),
        }
    }

    fn sequence(
        runner: &mut Translator<Self>,
        expr: &Expr,
        callee: Option<&Spec>,
        reached: Bit,
    ) -> Translation<Option<Sequence>> {
        let (start, length, sort) = match &expr.kind {
            ExprKind::Sequence(start, length, declared) => {
                (place(runner, start, reached)?, runner.value(length, reached)?, Sort::declared(*declared))
            }
            // An array's length is not known, and only a spec that asks for it is meant to work with any.
            _ if callee.is_none_or(|spec| spec.body.any(&|part| matches!(part.kind, ExprKind::Length(_)))) => {
                let array = place(runner, expr, reached)?;
                let length = load(runner, &array.clone().then(".#", None), Interval::new(1, MAX_LENGTH as i128));
                (array, length, Sort::Untyped)
            }
            _ => return Ok(None),
        };
        let is_short = runner.solver.is_within(&length, Interval::new(0, MAX_LENGTH as i128));
        runner.fail(None, expr.span, reached, !is_short);
        let element = |index| load(runner, &start.clone().then("[]", Some(Integer::constant(index))), sort.bounds());
        let sequence = Sequence { elements: (0..MAX_LENGTH as i128).map(element).collect(), length };
        show(runner, start, Value::Sequence(sequence.clone()), reached);
        Ok(Some(sequence))
    }
}

/// The transition's names, unless a spec's body hides them.
fn names<'a>(runner: &Runner<'a>) -> Option<Names<'a>> {
    runner.world.names.filter(|_| !runner.is_in_spec())
}

pub fn unknown(runner: &mut Runner, bounds: Interval) -> Integer {
    let (value, is_within) = runner.solver.unknown(runner.world.domain.clamped(bounds));
    runner.world.assumed = runner.solver.circuit.and(runner.world.assumed, is_within);
    value
}

fn show(runner: &mut Runner, place: Place, value: Value, reached: Bit) {
    let is_read = runner.gets_to(reached);
    runner.world.shown.push(Shown { name: place.name, indices: place.indices, value, is_read, text: None });
}

fn read(runner: &mut Runner, expr: &Expr, reached: Bit) -> Translation<Integer> {
    let names = names(runner);
    let (bounds, text) =
        (names.map_or(Interval::INTEGERS, |names| names.sort(expr).bounds()), runner.world.source.excerpt(expr.span));
    let is_parameter = names.is_some_and(|names| names.parameter(expr).is_some());
    let is_key = is_parameter && names.is_some_and(|names| names.property.slice.iter().any(|key| key.text == text));
    let (value, place) = match (names.and_then(|names| names.variable(expr)), &expr.kind) {
        (Some(variable), _) => (runner.world.variables[variable].clone(), None),
        // An enum's constant has one value, and it is not known here.
        (None, ExprKind::Name(name)) if !is_parameter && is_like_a_constant(name) => (None, None),
        _ if is_key => {
            let key = runner.world.keys.get(text).cloned().unwrap_or_else(|| unknown(runner, bounds));
            (Some(runner.world.keys.entry(text.to_owned()).or_insert(key).clone()), None)
        }
        _ => {
            let place = place(runner, expr, reached)?;
            (Some(load(runner, &place, bounds)), Some(place))
        }
    };
    let Some(value) = value else { return Ok(runner.give_up(expr.span, reached)) };
    let place = place.unwrap_or_else(|| Place { name: text.to_owned(), ..Place::default() });
    show(runner, place, Value::Scalar(value.clone()), reached);
    Ok(value)
}

fn is_like_a_constant(name: &str) -> bool {
    name.rsplit("::").next().is_some_and(|last| last.starts_with(char::is_uppercase))
}

fn place(runner: &mut Runner, expr: &Expr, reached: Bit) -> Translation<Place> {
    Ok(match &expr.kind {
        ExprKind::Index(base, index) => {
            let base = place(runner, base, reached)?;
            base.then("[]", Some(runner.value(index, reached)?))
        }
        ExprKind::Unary(UnaryOp::Dereference, pointer) => {
            place(runner, pointer, reached)?.then("[]", Some(Integer::constant(0)))
        }
        ExprKind::Old(inner) if runner.world.is_unchanged => place(runner, inner, reached)?,
        ExprKind::Field(base, field) => place(runner, base, reached)?.then(&format!(".{}", field.text), None),
        _ => {
            // Its spelling does not say which value the local has.
            if expr.mentions(&|_| true) {
                runner.give_up(expr.span, reached);
            }
            let spelling = names(runner).map_or_else(|| spelling(expr, &str::to_owned), |names| names.spelling(expr));
            Place { spelling, name: runner.world.source.excerpt(expr.span).to_owned(), indices: Vec::new() }
        }
    })
}

/// What was read before at the same indices, and else something new.
fn load(runner: &mut Runner, place: &Place, bounds: Interval) -> Integer {
    let mut cells = runner.world.memory.remove(&place.spelling).unwrap_or_default();
    let known = cells.iter().find(|cell| cell.indices == place.indices).map(|cell| cell.value.clone());
    let value = known.unwrap_or_else(|| {
        let value = cells.iter().fold(unknown(runner, bounds), |value, cell| {
            let solver = &mut runner.solver;
            let agree: Vec<_> =
                cell.indices.iter().zip(&place.indices).map(|(one, other)| solver.equal(one, other)).collect();
            let is_same = solver.circuit.all(agree);
            solver.choice(is_same, &cell.value, &value)
        });
        cells.push(Cell { indices: place.indices.clone(), value: value.clone() });
        value
    });
    runner.world.memory.insert(place.spelling.clone(), cells);
    value
}

/// A string equals at most one of the literals that it is compared with.
fn equals_text(runner: &mut Runner, string: &Expr, literal: &str, reached: Bit) -> Translation<Bit> {
    if names(runner).is_some_and(|names| names.variable(string).is_some()) {
        runner.give_up(string.span, reached);
    }
    let place = place(runner, string, reached)?;
    let number = load(runner, &place.clone().then(" as text", None), Interval::of_bits(15, false));
    let is_equal =
        runner.solver.equal(&number, &Integer::constant(runner.world.texts.number(literal.to_owned()) as i128));
    let (value, text) = (Value::Scalar(runner.solver.indicator(is_equal)), Some(literal.to_owned()));
    let is_read = runner.solver.circuit.and(reached, is_equal);
    runner.world.shown.push(Shown { name: place.name, indices: place.indices, value, is_read, text });
    Ok(is_equal)
}
