//! What an expression takes from the program: when two reads are the same, and what is known of their types.

use std::collections::HashMap;

use indexmap::IndexMap;

use crate::base::interval::Interval;
use crate::base::source::Span;
use crate::lang::ir::{
    BinaryOp, Context, Expr, ExprKind, Parameter, Property, Quantifier, State, Transition, TypeName, UnaryOp,
};

/// The type of a value as far as it is known, with bounds if it is an integer. SMT solvers call a type a sort.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    Integer(Interval),
    /// A value of unknown type, which may be an integer, a floating-point number or a string.
    Untyped,
    Float,
}

impl Sort {
    pub const ANY_INTEGER: Sort = Sort::Integer(Interval::INTEGERS);
    const NATURAL: Sort = Sort::Integer(Interval::UNSIGNED);

    pub fn declared(declared: Option<TypeName>) -> Sort {
        match declared {
            Some(TypeName::Sized { bytes, signed }) => Sort::Integer(Interval::of_bits(8 * bytes, signed)),
            Some(TypeName::Int) => Sort::ANY_INTEGER,
            Some(TypeName::Bool) => Sort::Integer(Interval::TRUTH),
            Some(TypeName::Ptr) => Sort::NATURAL,
            Some(TypeName::Float | TypeName::Double) => Sort::Float,
            Some(TypeName::Str) | None => Sort::Untyped,
        }
    }

    /// The narrowest type that covers the values of both `self` and `other`. For example, integers in `0..=3` and in
    /// `5..=9` give integers in `0..=9`.
    pub fn join(self, other: Sort) -> Sort {
        match (self, other) {
            (Sort::Integer(one), Sort::Integer(other)) => Sort::Integer(one.hull(other)),
            (Sort::Float, _) | (_, Sort::Float) => Sort::Float,
            _ => Sort::Untyped,
        }
    }

    pub fn bounds(self) -> Interval {
        if let Sort::Integer(bounds) = self { bounds } else { Interval::INTEGERS }
    }
}

/// The types that a program's debug information gives to the values that guards read. The key is the span of the guard,
/// and the source text of the read, such as `q->size`.
pub type Types = HashMap<(Span, String), Sort>;

/// The context for looking up the names in one transition's guard and actions, and their types: the event's parameters,
/// the property's variables, and values in the program.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub property: &'a Property,
    pub transition: &'a Transition,
    pub types: &'a Types,
    /// The type of each of the property's variables, with the bounds on its value.
    pub variables: &'a [Sort],
}

/// Whether `expr` fetches a value, as a variable, an argument, `p->size` or `*p` does, rather than computing one, as `a
/// + b` does.
pub fn is_read(expr: &Expr) -> bool {
    use ExprKind::*;
    match &expr.kind {
        Name(_) | Argument(_) | Returned(_) | Thread | Context(_) | Old(_) | Field(..) | Is(..) | Cast(..) => true,
        Unary(operator, _) => matches!(operator, UnaryOp::Dereference | UnaryOp::AddressOf),
        Index(base, _) => !matches!(base.kind, Local(_) | Sequence(..)),
        _ => false,
    }
}

/// A canonical text for `expr`. Two expressions with the same spelling have the same value at any one event. `name`
/// gives the spelling of each name.
pub fn spelling(expr: &Expr, name: &dyn Fn(&str) -> String) -> String {
    let head = match &expr.kind {
        ExprKind::Name(text) => return name(text),
        ExprKind::Old(_) => "old".to_owned(),
        ExprKind::Unary(operator, _) => format!("{operator:?}"),
        ExprKind::Binary(operator, ..) => format!("{operator:?}"),
        ExprKind::Field(_, field) => format!(".{}", field.text),
        ExprKind::Is(_, variant) => format!("is {}", variant.text),
        ExprKind::Index(..) => "[]".to_owned(),
        ExprKind::Length(_) => "#".to_owned(),
        ExprKind::If(_) => "if".to_owned(),
        ExprKind::Cast(_, to) => format!("{to:?}"),
        ExprKind::Sequence(.., declared) => format!("seq {declared:?}"),
        ExprKind::Call(spec, _) => format!("spec {}", spec.name.text),
        ExprKind::Quantified(quantified) => format!("{:?}{}", quantified.quantifier, quantified.variables.len()),
        leaf => format!("{leaf:?}"),
    };
    format!("{head}({})", expr.operands().map(|operand| spelling(operand, name)).collect::<Vec<_>>().join(","))
}

/// The canonical text for `name`, by which equal values are recognised. An event's parameter is replaced by the
/// expression that defines it, since two transitions may give different names to one value.
fn parameter_spelling(parameters: &[Parameter], name: &str) -> String {
    let Some(position) = parameters.iter().position(|parameter| parameter.name.text == name) else {
        return name.to_owned();
    };
    let earlier = &parameters[..position];
    let Parameter { value, declared, .. } = &parameters[position];
    let plain = |parameter: &Parameter| spelling(&parameter.value, &str::to_owned);
    let mut text = plain(&parameters[position]);
    // An event's parameter can be defined in terms of earlier ones. Their definitions are then appended to its
    // canonical text, since equal texts must mean equal values.
    if earlier.iter().any(|other| value.names(&|name| *name == other.name.text)) {
        text.extend(earlier.iter().map(|other| format!(" {}={}:{:?}", other.name.text, plain(other), other.declared)));
    }
    declared.map_or(text.clone(), |declared| format!("{text}:{declared:?}"))
}

/// Groups the transitions of `state`, with their indices, by the event that they react to. Within a group, only the
/// first that applies is taken. Two transitions share a group if they name the same call, return or memory access, and
/// compute the same `slice on` keys, which select the automaton's instance.
pub fn competing_transitions<'a>(property: &Property, state: &'a State) -> Vec<Vec<(usize, &'a Transition)>> {
    let mut groups = IndexMap::<_, Vec<_>>::new();
    for (number, transition) in state.transitions.iter().enumerate() {
        let parameters = &transition.event.parameters;
        let key = |name: &str| {
            parameters.iter().any(|each| each.name.text == name).then(|| parameter_spelling(parameters, name))
        };
        let keys: Vec<_> = property.slice.iter().map(|name| key(&name.text)).collect();
        groups.entry((&transition.event.trigger, keys)).or_default().push((number, transition));
    }
    groups.into_values().collect()
}

impl Names<'_> {
    /// If `expr` is the name of one of the property's variables, returns that variable's index.
    pub fn variable(&self, expr: &Expr) -> Option<usize> {
        let ExprKind::Name(name) = &expr.kind else { return None };
        self.property.variables.iter().position(|variable| variable.name.text == *name)
    }

    pub fn parameter(&self, expr: &Expr) -> Option<&Parameter> {
        let ExprKind::Name(name) = &expr.kind else { return None };
        self.transition.event.parameters.iter().find(|parameter| parameter.name.text == *name)
    }

    pub fn spelling(&self, expr: &Expr) -> String {
        spelling(expr, &|name| {
            if self.property.variables.iter().any(|variable| variable.name.text == name) {
                format!("${name}")
            } else {
                parameter_spelling(&self.transition.event.parameters, name)
            }
        })
    }

    pub fn sort(&self, expr: &Expr) -> Sort {
        use BinaryOp::*;
        let integer = |bounds: Interval| Sort::Integer(bounds.clamped(Interval::INTEGERS));
        match &expr.kind {
            ExprKind::Integer(value) => Sort::Integer(Interval::point((*value).into())),
            ExprKind::Float(_) => Sort::Float,
            ExprKind::Unary(UnaryOp::Negate, operand) => match self.sort(operand) {
                Sort::Integer(bounds) => integer(bounds.negated()),
                other => other,
            },
            ExprKind::Binary(operator @ (Add | Subtract | Multiply | Divide), left, right) => {
                match (operator, self.sort(left), self.sort(right)) {
                    (Add, Sort::Integer(left), Sort::Integer(right)) => integer(left.plus(right)),
                    (Subtract, Sort::Integer(left), Sort::Integer(right)) => integer(left.minus(right)),
                    (_, left, right) => left.join(right).join(Sort::ANY_INTEGER),
                }
            }
            _ if expr.is_condition() => Sort::Integer(Interval::TRUTH),
            ExprKind::Quantified(quantified) if quantified.quantifier == Quantifier::Count => Sort::NATURAL,
            ExprKind::Context(Context::Inside { .. } | Context::InHandler) => Sort::Integer(Interval::TRUTH),
            ExprKind::Context(_) => Sort::ANY_INTEGER,
            ExprKind::If(parts) => self.sort(&parts[1]).join(self.sort(&parts[2])),
            ExprKind::Length(_) => Sort::NATURAL,
            ExprKind::Local(_) => Sort::ANY_INTEGER,
            ExprKind::Binary(..) | ExprKind::Unary(UnaryOp::Complement, _) | ExprKind::Thread => Sort::ANY_INTEGER,
            _ => self.variable(expr).map_or_else(|| self.sort_of_read(expr), |variable| self.variables[variable]),
        }
    }

    /// The type of `expr`, a value that is read from the monitored program. If `expr` is an event's parameter that the
    /// property declares with a type other than `int`, that type is used. Otherwise the type from the debug information
    /// is preferred.
    fn sort_of_read(&self, expr: &Expr) -> Sort {
        let guard = self.transition.guard.as_ref();
        let described =
            guard.and_then(|guard| self.types.get(&(guard.span, self.property.source.excerpt(expr.span).into())));
        let declared = self.parameter(expr).and_then(|parameter| parameter.declared);
        let is_open = matches!(declared, None | Some(TypeName::Int));
        described.copied().filter(|_| is_open).unwrap_or(Sort::declared(declared))
    }
}
