//! Computes the initial values of a property's variables, which is the part of making an automaton that runs code.

use anyhow::{Result, bail};

use super::{Local, LocalFrame};
use crate::base::diagnostic::Diagnostic;
use crate::base::value::Value;
use crate::engine::automaton::{Automaton, EventOrigin};
use crate::engine::bound::Expr;
use crate::engine::codegen::expression::{Evaluator, store_tagged};
use crate::engine::layout::field::WORD;
use crate::engine::layout::instance_layout::InstanceLayout;
use crate::engine::layout::kinds::StoredKinds;
use crate::engine::layout::value::tag;
use crate::engine::tracer_side::DEFAULT_MEMORY_LIMIT;
use crate::engine::tracer_side::values::{decode_value, failure_message};
use crate::lang::ir::Property;

impl Automaton {
    /// Makes the automaton of `property`. `initial` holds the expressions for its variables' initial values, and
    /// `texts` the string literals in them. `history` is the number of recent transitions that each monitored object
    /// remembers for reports; by default, as many as fit its size budget.
    pub fn new(
        property: Property,
        initial: &[Expr],
        texts: &[String],
        source: EventOrigin,
        history: Option<u8>,
    ) -> Result<Automaton> {
        let mut layout = InstanceLayout::of(&property, source == EventOrigin::Trace)?;
        if let Some(depth) = history {
            layout.history.depth = depth.into();
        }
        let initial = fold(&property, initial, texts)?;
        Ok(Automaton::from_literals(property, layout, initial, source))
    }
}

/// Constant-folds `initial`, the initial values of the property's variables, to literals. It compiles and runs them, so
/// they behave exactly like any other expression.
fn fold(property: &Property, initial: &[Expr], texts: &[String]) -> Result<Vec<Expr>> {
    if initial.iter().all(|value| matches!(value, Expr::Integer(_) | Expr::Float(_) | Expr::Text(_))) {
        return Ok(initial.to_vec());
    }
    let (local, mut engine) = Local::new(DEFAULT_MEMORY_LIMIT)?;
    let step = engine.install_evaluation(&local, texts, &StoredKinds::new(initial), |evaluator| {
        let e = evaluator.e;
        let variables = e.add(e.frame(), LocalFrame::spare(0));
        let evaluator = Evaluator { variables: Some(variables), ..evaluator };
        for (index, value) in initial.iter().enumerate() {
            let attempt = evaluator.attempt(value);
            store_tagged(e, variables, WORD.nth(2 * index), attempt.value);
            e.when(attempt.failed(e), || e.leave(0));
        }
        e.word(0)
    })?;
    let mut frame = LocalFrame::default();
    local.run(step, &mut frame, &mut |_, _, _| None);
    let mut literals = Vec::new();
    for (index, variable) in property.variables.iter().enumerate() {
        let (word, tag) = frame.spare_value(index);
        literals.push(match decode_value(&local, word, tag) {
            Value::Integer(value) => Expr::Integer(value),
            Value::Float(value) => Expr::Float(value.to_bits()),
            Value::Text(text) => Expr::Text(text),
            _ => {
                let why = failure_message(tag.max(tag::UNEVALUATED), word);
                let message = format!("this value is undefined: {why}");
                bail!(Diagnostic::new(&property.source, variable.initial.span, message))
            }
        });
    }
    Ok(literals)
}
