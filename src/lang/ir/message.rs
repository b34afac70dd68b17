//! The sentence with which a property describes its own violation.

use crate::base::value::{Format, Value};

/// The most characters of a value that a message shows. A string of the program can have tens of thousands.
const MAX_VALUE_LENGTH: usize = 200;

/// A message such as `"job {id} was dropped"`, which is text with places for the values of names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub parts: Vec<MessagePart>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MessagePart {
    /// Text that is shown as it is. Its control characters are already escaped.
    Text(String),
    /// The name of a variable, a key or a parameter, whose value is shown.
    Name(String),
}

impl Message {
    /// The message on one line, with values as `print` writes them. A name that has no value shows as `<unknown>`.
    pub fn fill(&self, value_of: impl Fn(&str) -> Option<Value>) -> String {
        let mut filled = String::new();
        for part in &self.parts {
            match part {
                MessagePart::Text(text) => filled.push_str(text),
                MessagePart::Name(name) => {
                    let value = value_of(name).unwrap_or(Value::Unknown).format(Format::Natural);
                    let mut characters = value.chars();
                    filled.extend(characters.by_ref().take(MAX_VALUE_LENGTH));
                    if characters.next().is_some() {
                        filled.push('…');
                    }
                }
            }
        }
        filled
    }

    /// Whether the message shows the value of `name`.
    pub fn shows(&self, name: &str) -> bool {
        self.parts.iter().any(|part| matches!(part, MessagePart::Name(shown) if shown == name))
    }
}
