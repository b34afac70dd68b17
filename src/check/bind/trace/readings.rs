//! Whether a property takes a value of a trace for a number or a string, so that `12` and `"12"` can be the same.
//!
//! Names that are compared with or assigned to each other must be read alike, and so must a key at all its events. So the
//! names fall into classes, and what the property does with one name holds for its whole class.

use std::collections::{BTreeMap, BTreeSet};

use crate::check::bind::recorded::is_read;
use crate::lang::ir::{Action, BinaryOp, Expr, ExprKind, Property, TypeName, UnaryOp};

/// How a value that could be a number or a string is read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reading {
    AsWritten,
    Number,
    Text,
    /// It is only matched with other values. An integer is then a string if the first integer in the class of this name
    /// was in quotes.
    LikeFirst(String),
}

/// What the expressions of a property say of its names. An expression such as `q->size` is named by its source text.
struct Uses<'a> {
    property: &'a Property,
    numbers: BTreeSet<&'a str>,
    /// The names that are declared `: str`, searched, or compared with a string that could be a number, like `"200"`.
    texts: BTreeSet<&'a str>,
    alike: Vec<[&'a str; 2]>,
}

/// How the values of `property` are read, by their names. Any other is read as it is written.
pub fn readings(property: &Property) -> BTreeMap<&str, Reading> {
    let mut uses = Uses { property, numbers: BTreeSet::new(), texts: BTreeSet::new(), alike: Vec::new() };
    for parameter in property.transitions().flat_map(|transition| &transition.event.parameters) {
        match parameter.declared {
            Some(TypeName::Str) => uses.texts.insert(&parameter.name.text),
            Some(_) => uses.numbers.insert(&parameter.name.text),
            None => false,
        };
    }
    for variable in &property.variables {
        uses.liken(&variable.name.text, &variable.initial);
    }
    for guard in property.transitions().flat_map(|transition| &transition.guard) {
        uses.use_as_number(guard);
    }
    for action in property.actions() {
        match action {
            Action::Assign { variable, value } => uses.liken(&property.variables[*variable].name.text, value),
            Action::If { condition, .. } => uses.use_as_number(condition),
            _ => {}
        }
    }
    for expr in property.expressions() {
        uses.visit(expr);
    }
    let matched = property.slice.iter().map(|key| key.text.as_str()).chain(uses.alike.iter().flatten().copied());
    let mut readings = BTreeMap::new();
    for name in matched.chain(uses.numbers.iter().chain(&uses.texts).copied()) {
        if !readings.contains_key(name) {
            let class = uses.class(name);
            let reading = match (class.is_disjoint(&uses.numbers), class.is_disjoint(&uses.texts)) {
                (true, true) => Reading::LikeFirst(name.to_owned()),
                (false, true) => Reading::Number,
                (true, false) => Reading::Text,
                (false, false) => Reading::AsWritten,
            };
            readings.extend(class.into_iter().map(|member| (member, reading.clone())));
        }
    }
    readings
}

impl<'a> Uses<'a> {
    fn name(&self, expr: &'a Expr) -> Option<&'a str> {
        match &expr.kind {
            ExprKind::Name(name) => Some(name),
            _ if is_read(expr) => Some(self.property.source.excerpt(expr.span)),
            _ => None,
        }
    }

    fn use_as_number(&mut self, expr: &'a Expr) {
        self.numbers.extend(self.name(expr));
    }

    /// Notes that `name` is compared with `other`, or takes its value.
    fn liken(&mut self, name: &'a str, other: &'a Expr) {
        match (&other.kind, self.name(other)) {
            (ExprKind::Text(text), _) => self.texts.extend(text.parse::<f64>().is_ok().then_some(name)),
            (ExprKind::Context(_) | ExprKind::Thread, _) | (_, None) => _ = self.numbers.insert(name),
            (_, Some(other)) => self.alike.push([name, other]),
        }
    }

    fn visit(&mut self, expr: &'a Expr) {
        let has_text = || expr.operands().any(|operand| matches!(operand.kind, ExprKind::Text(_)));
        let takes_numbers = match &expr.kind {
            ExprKind::Binary(operator, left, right) if operator.is_comparison() => {
                for [one, other] in [[left, right], [right, left]] {
                    if let Some(name) = self.name(one) {
                        self.liken(name, other);
                    }
                }
                // Whoever orders two values that look like numbers does not mean that "10" comes before "9".
                !matches!(operator, BinaryOp::Equal | BinaryOp::NotEqual) && !has_text()
            }
            ExprKind::Binary(operator, ..) if operator.is_text_search() => {
                self.texts.extend(Vec::from_iter(expr.operands().filter_map(|operand| self.name(operand))));
                false
            }
            ExprKind::If(parts) => {
                self.use_as_number(&parts[0]);
                false
            }
            ExprKind::Unary(operator, _) => matches!(operator, UnaryOp::Not | UnaryOp::Negate | UnaryOp::Complement),
            ExprKind::Binary(..) | ExprKind::Call(..) | ExprKind::Quantified(_) => true,
            _ => false,
        };
        for operand in expr.operands() {
            if takes_numbers {
                self.use_as_number(operand);
            }
            self.visit(operand);
        }
    }

    fn class(&self, name: &'a str) -> BTreeSet<&'a str> {
        let mut names = BTreeSet::from([name]);
        loop {
            let known = names.len();
            for pair in &self.alike {
                if pair.iter().any(|name| names.contains(name)) {
                    names.extend(pair);
                }
            }
            if names.len() == known {
                return names;
            }
        }
    }
}
