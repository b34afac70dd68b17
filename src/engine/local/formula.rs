//! Compiles and evaluates integer expressions over numbered cells. The guards and actions of a model are such
//! expressions.

use std::cell::RefCell;

use anyhow::Result;

use super::{Local, LocalFrame};
use crate::base::value::Value;
use crate::engine::bound::{Expr, View};
use crate::engine::codegen::expression::store_tagged;
use crate::engine::layout::field::WORD;
use crate::engine::layout::kinds::StoredKinds;
use crate::engine::layout::value::tag;
use crate::engine::tracer_side::DEFAULT_MEMORY_LIMIT;
use crate::engine::tracer_side::Engine;
use crate::engine::tracer_side::values::{decode_number, failure_message};
use crate::target::probe::frame::Step;

/// Expressions in a model for the model checker read its integer variables by index. To reuse the code generator,
/// variable `n` is compiled as a load from this made-up address plus `n`, and a callback supplies the value.
const FIRST_CELL: u64 = 1 << 16;

/// An integer expression, such as a guard in a model, that a [`Calculator`] has compiled to machine code in this
/// process.
#[derive(Clone, Copy)]
pub struct Formula(Step);

pub struct Calculator {
    local: Local,
    engine: Engine,
    frame: RefCell<LocalFrame>,
}

impl Calculator {
    pub fn new() -> Result<Self> {
        let (local, engine) = Local::new(DEFAULT_MEMORY_LIMIT)?;
        Ok(Self { local, engine, frame: RefCell::default() })
    }

    /// Builds an expression that reads one of a model's integer variables, which are numbered cells. `number` computes
    /// the index, so it can select an array element.
    pub fn cell(number: Expr) -> Expr {
        Expr::Load(Box::new(number.plus(FIRST_CELL)), 8).viewed(View::Integer { bits: 64, signed: true })
    }

    /// Compiles `expr`, which must have no strings and no floats.
    pub fn compile(&mut self, expr: &Expr) -> Result<Formula> {
        let step = self.engine.install_evaluation(&self.local, &[], &StoredKinds::new(&[]), |evaluator| {
            let e = evaluator.e;
            let outcome = evaluator.attempt(expr);
            store_tagged(e, e.add(e.frame(), LocalFrame::spare(0)), WORD, outcome.value);
            e.word(0)
        })?;
        Ok(Formula(step))
    }

    /// Runs the compiled `formula`, and returns its value or an error such as "division by zero". The callback `cell`
    /// supplies the value of the model's variable with a given index.
    pub fn evaluate(&self, formula: Formula, cell: impl Fn(usize) -> i64) -> Result<i128, String> {
        let frame = &mut *self.frame.borrow_mut();
        self.local.run(formula.0, frame, &mut |_, address, _| Some(cell((address - FIRST_CELL) as usize) as u64));
        let (word, tag) = frame.spare_value(0);
        match decode_number(word, tag) {
            Value::Integer(value) => Ok(value),
            _ => {
                let (failure, _term) = tag::without_term(tag);
                Err(failure_message(failure, word))
            }
        }
    }
}
