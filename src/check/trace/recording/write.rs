//! Writes the lines of a recording.

use anyhow::{Context, Result};
use serde_json::json;

use super::{Mark, label};
use crate::base::value::Datum;
use crate::engine::OVERWRITTEN;
use crate::lang::ir::Trigger;

pub fn write_line(mark: &Mark, output: &mut Vec<u8>) -> Result<()> {
    serde_json::to_writer(&mut *output, mark)?;
    output.push(b'\n');
    Ok(())
}

/// A template for one event's lines in a recording. It holds the JSON text that is the same at each occurrence of the
/// event in a process, so that this is formatted only once.
pub struct EventForm {
    head: String,
    keys: Vec<String>,
    tail: String,
}

impl EventForm {
    pub fn new<'a>(property: &str, trigger: &Trigger, columns: impl Iterator<Item = &'a str>, process: i32) -> Self {
        let (name, after) = label(trigger);
        EventForm {
            head: format!(r#"{{"event":{}{},"args":{{"#, json!(name), if after { r#","after":true"# } else { "" }),
            keys: columns.map(|name| format!("{}:", json!(name))).collect(),
            tail: format!(r#"}},"property":{},"process":{process},"thread":"#, json!(property)),
        }
    }

    /// Appends the JSON line for one occurrence of the event to `output`. `values` are those that the property has
    /// read, in the order of reading, each with the index of its key in `self.keys`.
    pub fn write(&self, values: &mut [(usize, Datum)], thread: u64, output: &mut Vec<u8>) -> Result<()> {
        output.extend_from_slice(self.head.as_bytes());
        values.sort_by_key(|&(column, _)| column);
        for (position, reads) in values.chunk_by(|(left, _), (right, _)| left == right).enumerate() {
            let (column, first) = &reads[0];
            let key = self.keys.get(*column).context(OVERWRITTEN)?;
            if position > 0 {
                output.push(b',');
            }
            output.extend_from_slice(key.as_bytes());
            if reads[1..].iter().all(|(_, datum)| datum == first) {
                first.write(output)?;
            } else {
                for (position, (_, datum)) in reads.iter().enumerate() {
                    output.push(if position == 0 { b'[' } else { b',' });
                    datum.write(output)?;
                }
                output.push(b']');
            }
        }
        output.extend_from_slice(self.tail.as_bytes());
        output.extend_from_slice(itoa::Buffer::new().format(thread).as_bytes());
        output.extend_from_slice(b"}\n");
        Ok(())
    }
}
