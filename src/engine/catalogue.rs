//! What the numbers mean that generated code leaves in history, findings and the log.

use std::collections::HashMap;
use std::hash::Hash;

use super::bound::{Cell, Piece};
use crate::base::source::Span;
use crate::lang::ir::{Order, Trigger};

/// Gives each distinct item a number.
#[derive(Clone, Debug)]
pub struct Numbering<T> {
    items: Vec<T>,
    numbers: HashMap<T, usize>,
}

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Numbering { items: Vec::new(), numbers: HashMap::new() }
    }
}

impl<T: Clone + Eq + Hash> Numbering<T> {
    pub fn number(&mut self, item: T) -> usize {
        *self.numbers.entry(item).or_insert_with_key(|item| {
            self.items.push(item.clone());
            self.items.len() - 1
        })
    }

    pub fn items(&self) -> &[T] {
        &self.items
    }
}

#[derive(Clone, Debug, Default)]
pub struct Catalogue {
    pub moves: Numbering<MoveForm>,
    pub causes: Numbering<CauseForm>,
    pub lines: Numbering<Vec<Piece<()>>>,
    pub cells: Numbering<Cell>,
    pub orders: Numbering<(Order, Span)>,
}

/// How to read an entry of history.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MoveForm {
    pub trigger: Trigger,
    pub from: usize,
    pub to: usize,
    pub arguments: Vec<(String, Argument)>,
}

/// How many words of history hold the start of a string.
pub const TEXT_WORDS: usize = 3;

/// Each but a key takes up the next words of the entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Argument {
    Key(usize),
    Signed,
    Unsigned,
    Address,
    Float,
    Text {
        words: usize,
    },
    /// A string, or else a word of all ones, a value's word and its tag.
    Tagged,
}

impl Argument {
    pub fn words(self) -> usize {
        match self {
            Argument::Key(_) => 0,
            Argument::Text { words } => words,
            Argument::Tagged => TEXT_WORDS,
            _ => 1,
        }
    }
}

/// How to read a finding.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CauseForm {
    pub trigger: Trigger,
    /// The guard, or the expression that was undefined.
    pub span: Option<Span>,
    pub notes: Vec<Span>,
    pub held: bool,
    /// Whether a guard that was evaluated on the way here reads one of the instance's variables.
    pub reads_variables: bool,
}
