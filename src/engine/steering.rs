//! Actions that reach beyond the monitor. A step only works out their values, and the agent carries them out.

use anyhow::{Context, Result};

use super::arithmetic::{Escape, Tagged};
use super::bound::Cell;
use super::emit::{Value, WORD};
use super::image::Machine;
use super::layout::{Ask, tag};
use super::monitor::Monitor;
use super::step::StepContext;
use crate::base::source::Span;
use crate::base::value;
use crate::lang::ir::Order;

const OVERWRITTEN: &str = "the program has overwritten the monitor's memory";

impl StepContext<'_> {
    pub fn emit_order(&self, order: &Order, span: Span) {
        let number = self.catalogue.borrow_mut().orders.number((order.clone(), span));
        self.table.library.runtime.ask(self.table.e, Ask::Order, self.home.number, number);
    }

    pub fn emit_store(&self, address: Value, cell: Cell, value: Tagged, escape: Escape) {
        let e = self.table.e;
        let words = [e.word(self.catalogue.borrow_mut().cells.number(cell)), address, value.word, value.tag];
        let request = e.local_words(words.len());
        words.iter().enumerate().for_each(|(index, &word)| e.store(request, WORD.nth(index), word));
        let failure = self.table.library.runtime.ask(e, Ask::Store, self.home.number, request);
        escape.take_if(e, e.ne(failure, 0), failure, address);
    }
}

impl Monitor {
    /// What an [`Ask::Order`] is for.
    pub fn order(&self, number: u64) -> Result<(Order, Span)> {
        self.catalogue.borrow().orders.items().get(number as usize).cloned().context(OVERWRITTEN)
    }

    /// Answers an [`Ask::Store`], with zero or the tag of a failure. `write` says whether it could.
    pub fn store(&self, machine: &dyn Machine, request: u64, write: impl FnOnce(u64, &[u8]) -> bool) -> Result<u64> {
        let word = |index| machine.read_field(request, WORD.nth(index));
        let cell = *self.catalogue.borrow().cells.items().get(word(0)? as usize).context(OVERWRITTEN)?;
        let failure = match cell.encode(&super::inspect::number(word(2)?, word(3)? as i64)) {
            None => tag::DOES_NOT_FIT,
            Some(bytes) if write(word(1)?, &bytes) => 0,
            Some(_) => tag::UNWRITABLE,
        };
        Ok(failure as u64)
    }
}

impl Cell {
    fn encode(self, value: &value::Value) -> Option<Vec<u8>> {
        let (integer, real) = match *value {
            value::Value::Integer(value) => (Some(value), value as f64),
            value::Value::Address(value) => (Some(value.into()), value as f64),
            value::Value::Float(value) => (None, value),
            _ => return None,
        };
        match self {
            Cell::Integer { bytes, signed } => {
                let count = 1i128 << (8 * bytes);
                let least = if signed { -count / 2 } else { 0 };
                let fitting = integer.filter(|value| (least..least + count).contains(value))?;
                Some(fitting.to_le_bytes()[..bytes.into()].to_vec())
            }
            Cell::Bool => Some(vec![(real != 0.0).into()]),
            Cell::Float => Some((real as f32).to_le_bytes().to_vec()),
            Cell::Double => Some(real.to_le_bytes().to_vec()),
        }
    }
}
