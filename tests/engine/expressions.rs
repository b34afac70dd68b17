//! Compares compiled expressions with a naive evaluator, on random inputs.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::fmt::{self, Write};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::{replay, seeded};

const OPERATORS: [&str; 19] =
    ["+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>", "==", "!=", "<", "<=", ">", ">=", "and", "or", "=>"];
const SEARCHES: [&str; 3] = ["starts_with", "ends_with", "contains"];
const LEAST: i128 = i64::MIN as i128;
const MOST: i128 = u64::MAX as i128;
const INTEGERS: [i128; 16] = [0, 1, 2, 3, 7, 63, 64, 65, 1 << 32, -LEAST - 1, -LEAST, MOST, -1, -2, -7, LEAST];
const FLOATS: [f64; 5] = [0.0, 0.5, -2.0, 3.0, 1e300];

#[derive(Clone, Copy, Debug)]
enum Value {
    Integer(i128),
    Float(f64),
    Text(&'static str),
}

#[derive(Clone, Debug)]
enum Expr {
    Literal(i128),
    /// `x` and `y` are parameters. `z` is a variable, whose type the generated code must find out as it runs.
    Name(usize),
    Unary(&'static str, Box<Expr>),
    Binary(&'static str, Box<Expr>, Box<Expr>),
}

impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Integer(integer) => write!(formatter, "{integer}"),
            Self::Float(float) => write!(formatter, "{float:?}"),
            Self::Text(text) => write!(formatter, "{text}"),
        }
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Literal(integer) => write!(formatter, "({integer})"),
            Self::Name(name) => formatter.write_str(["x", "y", "z"][*name]),
            Self::Unary(operator, operand) => write!(formatter, "({operator}{operand})"),
            Self::Binary(search, text, part) if SEARCHES.contains(search) => {
                write!(formatter, "{search}({text}, {part})")
            }
            Self::Binary(operator, left, right) => write!(formatter, "({left} {operator} {right})"),
        }
    }
}

impl Value {
    fn float(self) -> Option<f64> {
        match self {
            Self::Integer(integer) => Some(integer as f64),
            Self::Float(float) => Some(float),
            Self::Text(_) => None,
        }
    }
}

fn truth(holds: bool) -> Option<Value> {
    Some(Value::Integer(holds.into()))
}

fn evaluate(expr: &Expr, names: [Value; 3]) -> Option<Value> {
    let holds = |expr| Some(evaluate(expr, names)?.float()? != 0.0);
    match expr {
        Expr::Literal(integer) => Some(Value::Integer(*integer)),
        Expr::Name(name) => Some(names[*name]),
        Expr::Unary("!", operand) => truth(!holds(operand)?),
        Expr::Unary("-", operand) => apply("-", Value::Integer(0), evaluate(operand, names)?),
        Expr::Unary(_, operand) => apply("^", Value::Integer(-1), evaluate(operand, names)?),
        Expr::Binary("and", left, right) => truth(holds(left)? && holds(right)?),
        Expr::Binary("or", left, right) => truth(holds(left)? || holds(right)?),
        Expr::Binary("=>", left, right) => truth(!holds(left)? || holds(right)?),
        Expr::Binary(operator, left, right) => apply(operator, evaluate(left, names)?, evaluate(right, names)?),
    }
}

fn apply(operator: &str, left: Value, right: Value) -> Option<Value> {
    let order = match (left, right) {
        (Value::Integer(left), Value::Integer(right)) => Some(left.partial_cmp(&right)),
        (Value::Text(left), Value::Text(right)) => Some(left.partial_cmp(right)),
        _ => left.float().zip(right.float()).map(|(left, right)| left.partial_cmp(&right)),
    };
    match (operator, left, right) {
        ("starts_with", Value::Text(text), Value::Text(part)) => truth(text.starts_with(part)),
        ("ends_with", Value::Text(text), Value::Text(part)) => truth(text.ends_with(part)),
        ("contains", Value::Text(text), Value::Text(part)) => truth(text.contains(part)),
        _ if SEARCHES.contains(&operator) => None,
        ("==", ..) => truth(order == Some(Some(Ordering::Equal))),
        ("!=", ..) => truth(order != Some(Some(Ordering::Equal))),
        ("<", ..) => truth(order?.is_some_and(Ordering::is_lt)),
        ("<=", ..) => truth(order?.is_some_and(Ordering::is_le)),
        (">", ..) => truth(order?.is_some_and(Ordering::is_gt)),
        (">=", ..) => truth(order?.is_some_and(Ordering::is_ge)),
        (_, Value::Integer(left), Value::Integer(right)) => {
            integers(operator, left, right).filter(|result| (LEAST..=MOST).contains(result)).map(Value::Integer)
        }
        _ => floats(operator, left.float()?, right.float()?).map(Value::Float),
    }
}

fn integers(operator: &str, left: i128, right: i128) -> Option<i128> {
    match operator {
        "+" => Some(left + right),
        "-" => Some(left - right),
        "*" => left.checked_mul(right),
        "/" => left.checked_div(right),
        "%" => left.checked_rem(right),
        "&" => Some(left & right),
        "|" => Some(left | right),
        "^" => Some(left ^ right),
        _ if right < 0 => None,
        "<<" => left.checked_mul(1 << right.min(100)),
        _ => Some(left >> right.min(100)),
    }
}

fn floats(operator: &str, left: f64, right: f64) -> Option<f64> {
    match operator {
        "+" => Some(left + right),
        "-" => Some(left - right),
        "*" => Some(left * right),
        "/" if right != 0.0 => Some(left / right),
        _ => None,
    }
}

/// Checks each of `exprs` on each of `rows`, which are values for `x`, `y` and `z`. Each such pair is an instance of
/// its own, which prints the result unless that is undefined.
fn check(exprs: &[Expr], rows: &[[Value; 3]]) {
    let mut property = "slice on row\ninitialization { z = 0 }\nstate s {\n".to_owned();
    let mut trace = String::new();
    let mut expected = Vec::new();
    for (number, expr) in exprs.iter().enumerate() {
        let actions = format!("z = given; print(\">\" + str(row), {expr})");
        writeln!(property, "transition {{ event e{number}(row, x, y, given) success {{ {actions} }} s }}").unwrap();
        for &[x, y, z] in rows {
            writeln!(trace, "e{number},{},{x},{y},{z}", expected.len()).unwrap();
            expected.push((expr, [x, y, z]));
        }
    }
    let replayed = replay(&(property + "}"), &trace);
    assert_eq!(replayed.summary()["events"], expected.len(), "{}", replayed.stderr);
    let printed: HashMap<_, _> = replayed.printed().into_iter().filter_map(|line| line.split_once(' ')).collect();
    for (row, &(expr, names)) in expected.iter().enumerate() {
        let wanted = evaluate(expr, names).map(|value| value.to_string());
        assert_eq!(printed.get(row.to_string().as_str()).copied(), wanted.as_deref(), "{expr} of {names:?}");
    }
    assert!(replayed.violations().iter().all(|violation| violation["kind"] == "undefined"));
    let unlisted = replayed.summary()["unlisted_violations"].as_u64().unwrap_or(0) as usize;
    assert_eq!(replayed.violations().len() + unlisted + printed.len(), expected.len());
}

fn values() -> Vec<Value> {
    let numbers = INTEGERS.map(Value::Integer).into_iter().chain(FLOATS.map(Value::Float));
    numbers.chain(["ab", "abc"].map(Value::Text)).collect()
}

#[test]
fn every_operator_agrees_on_every_pair_of_edge_values() {
    let name = |name| Box::new(Expr::Name(name));
    let binary = OPERATORS.map(|operator| Expr::Binary(operator, name(0), name(2)));
    let unary = ["!", "-", "~"].map(|operator| Expr::Unary(operator, name(2)));
    let rows = values().into_iter().flat_map(|x| values().into_iter().map(move |z| [x, Value::Integer(0), z]));
    check(&[&binary[..], &unary].concat(), &rows.collect::<Vec<_>>());
}

#[test]
fn searches_agree_on_all_short_strings_and_are_undefined_for_numbers() {
    let spelling =
        |bits: u32| String::from_iter(format!("{bits:b}")[1..].chars().map(|bit| if bit == '0' { 'a' } else { 'b' }));
    let texts = (2..32).map(|bits| Value::Text(spelling(bits).leak()));
    let values = Vec::from_iter(texts.clone().chain([Value::Integer(1), Value::Float(0.5)]));
    // Only `z` can be a number, since the digits of a value that is only searched are read as a string.
    let rows = texts.flat_map(|x| values.iter().map(move |&z| [x, Value::Integer(0), z]));
    let searches = |left, right| {
        SEARCHES.map(|search| Expr::Binary(search, Box::new(Expr::Name(left)), Box::new(Expr::Name(right))))
    };
    check(&[searches(0, 2), searches(2, 0)].concat(), &rows.collect::<Vec<_>>());
}

#[test]
fn every_string_has_the_empty_one_and_a_search_takes_only_two_strings() {
    let rule = |guard: &str| replay(&format!("on e(s : str) [{guard}] {{ }}"), "e,12\ne,\"\"\n");
    assert_eq!(rule(r#"starts_with(s, "") and ends_with(s, "") and contains(s, "")"#).summary()["events"], 2);
    assert_eq!(rule(r#"contains(s, "2")"#).summary()["events"], 1);
    rule("contains(s)").assert_error("`contains` takes two strings");
    rule("contains(s, 'x')").assert_error("`'x'` is not a string");
    let own = replay("spec contains(a: int, b: int) { return a > b }\non e(n) [contains(n, 1)] { }", "e,1\ne,2\n");
    assert_eq!(own.summary()["events"], 1, "{}", own.stderr);
}

fn exprs() -> impl Strategy<Value = Expr> {
    let leaf = prop_oneof![1 => select(&INTEGERS[..]).prop_map(Expr::Literal), 2 => (0..3usize).prop_map(Expr::Name)];
    leaf.prop_recursive(4, 12, 2, |inner| {
        let inner = inner.prop_map(Box::new);
        prop_oneof![
            1 => (select(&["!", "-", "~"][..]), inner.clone()).prop_map(|(sign, operand)| Expr::Unary(sign, operand)),
            5 => (select(&OPERATORS[..]), inner.clone(), inner).prop_map(|(sign, x, y)| Expr::Binary(sign, x, y)),
        ]
    })
}

fn rows() -> impl Strategy<Value = Vec<[Value; 3]>> {
    let value =
        prop_oneof![select(values()), (-9..9i128).prop_map(Value::Integer), (LEAST..=MOST).prop_map(Value::Integer)];
    vec(prop::array::uniform(value), 1..200)
}

proptest! {
    #![proptest_config(seeded(4))]

    #[test]
    fn nested_expressions_agree(exprs in vec(exprs(), 1..5), rows in rows()) {
        check(&exprs, &rows);
    }
}
