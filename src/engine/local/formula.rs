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

/// The made-up address of cell 0. Generated code reads a cell as it would the target's memory, at this address plus the
/// cell's number.
const FIRST_CELL: u64 = 1 << 16;

/// An expression that a [`Calculator`] has compiled.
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

    /// The expression that reads the cell whose number is the value of `number`.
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

    /// The value of `formula`, or the reason why it has none. `cell` gives the value of the cell with a number.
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
