//! Models the values of a run: each event brings unknowns of its own, and variables hold what was assigned to them.
//!
//! Whatever is not modelled exactly ends the run, so a run that the solver finds is one that could really happen.

use std::collections::HashMap;

use serde_json::json;

use super::reads::{Names, Sort, is_read, spelling};
use crate::analysis::solver::{Bit, Hazard, Integer, Model, Sequence, Solver, Translation, Translator, Value, World};
use crate::base::Interner;
use crate::base::interval::Interval;
use crate::base::source::Source;
use crate::lang::ir::{BinaryOp, Expr, ExprKind, Name, Spec, UnaryOp};

/// The most elements that an array has when `lint` searches symbolically for undefined expressions, such as an index
/// out of bounds. It also limits the unrolling of a quantifier whose number of iterations is not fixed.
pub const MAX_LENGTH: usize = 4;

/// The symbolic state for executing one path through a property's automaton, or one call of a `spec` function: the
/// values of the variables, and the memory that has been read.
pub struct Run<'a> {
    pub source: &'a Source,
    /// The context for looking up names in the current transition, or `None` when a `spec` function is checked on its
    /// own.
    pub names: Option<Names<'a>>,
    /// The symbolic values of the property's variables, with `None` for one that holds something other than an integer.
    pub variables: Vec<Option<Integer>>,
    /// The range to which every new unknown of the solver is limited, in addition to the range of its type.
    pub domain: Interval,
    /// The constraint that each of the solver's unknowns lies within its range of values, such as 0 to 255 for a byte.
    /// Queries must assume it.
    pub assumed: Bit,
    /// The symbolic memory that has been read at the current event. The key is a read's canonical text without its
    /// indices, so that `xs[i]` and `xs[j]` are in one list and can alias.
    pub memory: HashMap<String, Vec<Cell>>,
    /// The symbolic values of the `slice on` keys, which identify the automaton's instance and so are the same at every
    /// event.
    pub keys: HashMap<String, Integer>,
    /// The values that have been read at the current event, which a warning shows as its example.
    pub shown: Vec<ShownRead>,
    /// Whether symbolic execution assumes that the returning function has changed no memory, so that `old(x)`, the
    /// value of `x` at the call, equals `x`.
    pub is_unchanged: bool,
    /// The string literals seen so far. The solver knows only integers, so each string is represented by its index
    /// here.
    texts: Interner<String>,
}

/// One symbolic read of the program's memory: the array indices that were used, and the value that it gave.
pub struct Cell {
    indices: Vec<Integer>,
    value: Integer,
}

/// A value that a lint warning shows in its example of how an expression becomes undefined, provided that the example's
/// execution really reads it.
#[derive(Clone)]
pub struct ShownRead {
    /// The source text of the read, with `[]` in the place of each of `indices`, as in `q.items[]`.
    pub name: String,
    pub indices: Vec<Integer>,
    pub value: Value,
    /// The path condition under which execution reads this value. It is shown only if the solver's example satisfies
    /// that.
    pub is_read: Bit,
    /// For a string, the literal that it equals, which is shown in place of `value`.
    pub text: Option<String>,
}

impl ShownRead {
    pub fn integers(&self) -> Vec<&Integer> {
        match &self.value {
            Value::Scalar(value) => vec![value],
            Value::Sequence(Sequence { length, elements }) => [length].into_iter().chain(&**elements).collect(),
        }
    }

    /// The read's text with its indices filled in, such as `xs[2]`, and its value, both under the satisfying assignment
    /// `model`.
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

/// A location in the program's memory, such as `q->items[i]`.
#[derive(Clone, Default)]
struct Location {
    /// The location's canonical text without its indices, which is its key in [`Run::memory`].
    spelling: String,
    /// The location's text as a warning shows it, with `[]` for each index. It becomes [`ShownRead::name`].
    name: String,
    indices: Vec<Integer>,
}

impl Location {
    /// The location of a field or an element of this one. `step` is its text, such as `.size` or `[]`.
    fn then(self, step: &str, index: Option<Integer>) -> Location {
        let indices = self.indices.into_iter().chain(index).collect();
        Location { spelling: self.spelling + step, name: self.name + step, indices }
    }
}

impl<'a> Run<'a> {
    pub fn new(source: &'a Source, domain: Interval) -> Run<'a> {
        Run {
            source,
            names: None,
            variables: Vec::new(),
            domain,
            assumed: Bit::TRUE,
            memory: HashMap::new(),
            keys: HashMap::new(),
            shown: Vec::new(),
            is_unchanged: false,
            texts: Interner::default(),
        }
    }
}

impl World for Run<'_> {
    const UNROLLING: u128 = MAX_LENGTH as u128 + 1;

    fn value(runner: &mut Translator<Self>, expr: &Expr, reached: Bit) -> Translation<Option<Integer>> {
        let is_float = |part: &Expr| names(runner).is_some_and(|names| names.sort(part) == Sort::Float);
        match &expr.kind {
            ExprKind::Binary(operator @ (BinaryOp::Equal | BinaryOp::NotEqual), left, right) => {
                let ExprKind::Text(literal) = &right.kind else { return Ok(None) };
                if !is_read(left) {
                    return Ok(None);
                }
                let is_equal = equals_text(runner, left, literal, reached)?;
                Ok(Some(runner.solver.indicator(is_equal.negated_if(*operator == BinaryOp::NotEqual))))
            }
            // Floating-point numbers are modelled as integers, which would give a wrong quotient. So only the divisor
            // is checked for zero, and the symbolic execution of this path ends here.
            ExprKind::Binary(BinaryOp::Divide, left, right) if is_float(expr) => {
                runner.value(left, reached)?;
                let is_zero = !runner.condition(right, reached)?;
                runner.fail(Some(Hazard::DivisionByZero), expr.span, reached, is_zero);
                Ok(Some(runner.give_up(expr.span, reached)))
            }
            ExprKind::Is(subject, variant) => is_variant(runner, expr, subject, variant, reached).map(Some),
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
            // The real length of this array in the program is unknown. If the array is passed to a function that takes
            // a length with `#`, as in `#xs`, any length should work, so a symbolic one is used. A function without `#`
            // may rely on the real length, so its call is not analysed.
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

/// The context for looking up the current transition's parameters and variables. It is `None` inside the body of a
/// `spec` function, where those are not in scope.
fn names<'a>(runner: &Runner<'a>) -> Option<Names<'a>> {
    runner.world.names.filter(|_| !runner.is_in_spec())
}

/// Creates an unknown for the solver, and assumes that it lies within both `bounds` and `Run::domain`, the range for
/// all unknowns.
pub fn unknown(runner: &mut Runner, bounds: Interval) -> Integer {
    let (value, is_within) = runner.solver.unknown(runner.world.domain.clamped(bounds));
    runner.world.assumed = runner.solver.circuit.and(runner.world.assumed, is_within);
    value
}

fn show(runner: &mut Runner, place: Location, value: Value, reached: Bit) {
    let is_read = runner.gets_to(reached);
    runner.world.shown.push(ShownRead { name: place.name, indices: place.indices, value, is_read, text: None });
}

fn read(runner: &mut Runner, expr: &Expr, reached: Bit) -> Translation<Integer> {
    let names = names(runner);
    let bounds = names.map_or(Interval::INTEGERS, |names| names.sort(expr).bounds());
    let text = runner.world.source.excerpt(expr.span);
    let is_parameter = names.is_some_and(|names| names.parameter(expr).is_some());
    let has_keys = is_parameter || names.is_some_and(|names| names.transition.event.trigger.is_timeout());
    let is_key = has_keys && names.is_some_and(|names| names.property.slice.iter().any(|key| key.text == text));
    let (value, place) = match (names.and_then(|names| names.variable(expr)), &expr.kind) {
        (Some(variable), _) => (runner.world.variables[variable].clone(), None),
        // A capitalised name such as `Red` is probably an enum constant. The solver must not be free to pick its value,
        // and its real value is not known here, so it is left unmodelled.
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
    let place = place.unwrap_or_else(|| Location { name: text.to_owned(), ..Location::default() });
    show(runner, place, Value::Scalar(value.clone()), reached);
    Ok(value)
}

fn is_like_a_constant(name: &str) -> bool {
    name.rsplit("::").next().is_some_and(|last| last.starts_with(char::is_uppercase))
}

fn place(runner: &mut Runner, expr: &Expr, reached: Bit) -> Translation<Location> {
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
            // Symbolic memory is keyed by an expression's text. If the text uses a quantifier's variable or a
            // function's parameter, it can mean a different address each time, and two reads could be mistaken for one.
            // So the analysis of this path ends here.
            if expr.mentions(&|_| true) {
                runner.give_up(expr.span, reached);
            }
            let spelling = names(runner).map_or_else(|| spelling(expr, &str::to_owned), |names| names.spelling(expr));
            Location { spelling, name: runner.world.source.excerpt(expr.span).to_owned(), indices: Vec::new() }
        }
    })
}

/// The value at `place`: that of an earlier read whose indices turn out to be equal, or else a new unknown. This is
/// Ackermann's reduction of arrays to scalars.
fn load(runner: &mut Runner, place: &Location, bounds: Interval) -> Integer {
    let mut cells = runner.world.memory.remove(&place.spelling).unwrap_or_default();
    let value = match cells.iter().find(|cell| cell.indices == place.indices) {
        Some(cell) => cell.value.clone(),
        None => {
            let mut value = unknown(runner, bounds);
            let solver = &mut runner.solver;
            for cell in &cells {
                let indices = cell.indices.iter().zip(&place.indices);
                let agree: Vec<_> = indices.map(|(one, other)| solver.equal(one, other)).collect();
                let is_same = solver.circuit.all(agree);
                value = solver.choice(is_same, &cell.value, &value);
            }
            cells.push(Cell { indices: place.indices.clone(), value: value.clone() });
            value
        }
    };
    runner.world.memory.insert(place.spelling.clone(), cells);
    value
}

/// The value of `test`, which is `subject is variant`. A variant is modelled as the number of its name, so that an enum
/// is at most one of them.
fn is_variant(runner: &mut Runner, test: &Expr, subject: &Expr, variant: &Name, reached: Bit) -> Translation<Integer> {
    let place = place(runner, subject, reached)?;
    let actual = load(runner, &place.clone().then(" as variant", None), Interval::of_bits(15, false));
    let (number, _) = runner.world.texts.insert_full(variant.last_segment().to_owned());
    let holds = runner.solver.equal(&actual, &Integer::constant(number as i128));
    let value = runner.solver.indicator(holds);
    let name = runner.world.source.excerpt(test.span).to_owned();
    show(runner, Location { name, ..Location::default() }, Value::Scalar(value.clone()), reached);
    Ok(value)
}

/// The condition that `string` equals `literal`. A string is modelled as the number of a literal, so that it equals at
/// most one of them.
fn equals_text(runner: &mut Runner, string: &Expr, literal: &str, reached: Bit) -> Translation<Bit> {
    if names(runner).is_some_and(|names| names.variable(string).is_some()) {
        runner.give_up(string.span, reached);
    }
    let place = place(runner, string, reached)?;
    let number = load(runner, &place.clone().then(" as text", None), Interval::of_bits(15, false));
    let (literal_number, _) = runner.world.texts.insert_full(literal.to_owned());
    let is_equal = runner.solver.equal(&number, &Integer::constant(literal_number as i128));
    let value = Value::Scalar(runner.solver.indicator(is_equal));
    let text = Some(literal.to_owned());
    let is_read = runner.solver.circuit.and(reached, is_equal);
    runner.world.shown.push(ShownRead { name: place.name, indices: place.indices, value, is_read, text });
    Ok(is_equal)
}
