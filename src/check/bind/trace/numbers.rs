//! Which values of a trace a property uses as numbers, so that `"12"` in quotes can be one.
//!
//! Names that are compared with or assigned to each other must be read alike, and so must a key at all its events. So the
//! names fall into classes, and a class is numeric if any of its names is used as a number.

use std::collections::BTreeSet;

use crate::check::bind::recorded::is_read;
use crate::lang::ir::{Action, BinaryOp, Expr, ExprKind, Property, TypeName, UnaryOp};

/// What the expressions of a property say of its names. An expression such as `q->size` is named by its source text.
struct Uses<'a> {
    property: &'a Property,
    numbers: BTreeSet<&'a str>,
    /// The names that are declared `: str`, or compared with a string that could be a number, as in `code == "200"`.
    texts: BTreeSet<&'a str>,
    alike: Vec<[&'a str; 2]>,
}

/// The names of the values that `property` uses as numbers.
pub fn numeric_names(property: &Property) -> BTreeSet<&str> {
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
    let texts = uses.spread(uses.texts.clone());
    &uses.spread(uses.numbers.clone()) - &texts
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

    /// `names`, and all names in their classes.
    fn spread(&self, mut names: BTreeSet<&'a str>) -> BTreeSet<&'a str> {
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
