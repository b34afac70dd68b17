//! The tracer's side of the actions that reach beyond the monitor: debugger actions, and stores to the target's memory.

use anyhow::{Context, Result};

use super::monitor::Monitor;
use super::values::{OVERWRITTEN, decode_number};
use crate::base::source::Span;
use crate::base::value::Value;
use crate::engine::bound::StoreType;
use crate::engine::layout::field::WORD;
use crate::engine::layout::value::tag;
use crate::engine::machine::Machine;
use crate::lang::ir::DebuggerAction;

impl Monitor {
    /// Looks up the action, such as a stop or a GDB command, that generated code has requested by `number` in a
    /// `DebuggerAction` call to the tracer. Also returns its span in the property file.
    pub fn debugger_action(&self, number: u64) -> Result<(DebuggerAction, Span)> {
        self.descriptors.borrow().debugger_actions.get_index(number as usize).cloned().context(OVERWRITTEN)
    }

    /// Carries out a property's write to the target's memory, which generated code has requested. `arguments` points to
    /// four words: the type, the address, and the value's payload and type tag. `write` does the write, and returns
    /// whether it could. The result is zero, or an error code.
    pub fn store(&self, machine: &dyn Machine, arguments: u64, write: impl FnOnce(u64, &[u8]) -> bool) -> Result<u64> {
        let word = |index| machine.read_field(arguments, WORD.nth(index));
        let cell = *self.descriptors.borrow().cells.get_index(word(0)? as usize).context(OVERWRITTEN)?;
        let failure = match encode(cell, &decode_number(word(2)?, word(3)? as i64)) {
            None => tag::DOES_NOT_FIT,
            Some(bytes) if write(word(1)?, &bytes) => 0,
            Some(_) => tag::UNWRITABLE,
        };
        Ok(failure as u64)
    }
}

/// Encodes `value` as the bytes to write to a variable in the target whose type is `cell`, such as a 4-byte integer.
/// `None` if the value does not fit that type.
fn encode(cell: StoreType, value: &Value) -> Option<Vec<u8>> {
    let (integer, real) = match *value {
        Value::Integer(value) => (Some(value), value as f64),
        Value::Address(value) => (Some(value.into()), value as f64),
        Value::Float(value) => (None, value),
        _ => return None,
    };
    match cell {
        StoreType::Integer { bytes, signed } => {
            let count = 1i128 << (8 * bytes);
            let least = if signed { -count / 2 } else { 0 };
            let fitting = integer.filter(|value| (least..least + count).contains(value))?;
            Some(fitting.to_le_bytes()[..bytes.into()].to_vec())
        }
        StoreType::Bool => Some(vec![(real != 0.0).into()]),
        StoreType::Float => Some((real as f32).to_le_bytes().to_vec()),
        StoreType::Double => Some(real.to_le_bytes().to_vec()),
    }
}
