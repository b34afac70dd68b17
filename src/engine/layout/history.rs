//! An instance's history: a ring buffer of its latest moves, which a report shows.
//!
//! All entries of one property have the same size. An entry is a header word, followed by the event's arguments:
//!
//! ```text
//!  63                            16 15           0
//! | origin                         | move number  |  argument, argument, ...
//! ```
//!
//! The origin is a return address, or a position in a trace. The move number stands for a [`MoveDescriptor`], which
//! says what the arguments are. `codegen::step::history` writes entries, and `tracer_side::inspect` reads them.

use super::field::Field;
use super::table::instance;
use crate::lang::ir::Trigger;

/// The number of low bits of an entry's header that hold the move number.
pub const MOVE_BITS: u32 = 16;
/// The first word of an argument that could not be read.
pub const UNKNOWN_ARGUMENT: u64 = 0x8BAD_0BAD_8BAD_0BAD;
/// The first word of an [`Argument::Tagged`] that is not a string. No string starts so: its length byte is smaller.
pub const NOT_TEXT: u64 = u64::MAX;
/// The number of words in which an entry keeps the start of a string.
pub const TEXT_WORDS: usize = 3;

/// How one argument of an event is kept in a history entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Argument {
    /// The instance's key with this index. It takes no room in the entry.
    Key(usize),
    Signed,
    Unsigned,
    Address,
    Float,
    /// A length byte, and then as much of the string as fits in `words`. A length beyond that means that it was cut.
    Text {
        words: usize,
    },
    /// A value whose kind is known only at run time: a string as in `Text`, or else [`NOT_TEXT`], a word and a tag.
    Tagged,
}

impl Argument {
    /// The number of words that the argument takes in an entry.
    pub fn words(self) -> usize {
        match self {
            Argument::Key(_) => 0,
            Argument::Text { words } => words,
            Argument::Tagged => TEXT_WORDS,
            _ => 1,
        }
    }
}

/// What a move number stands for: the event, the two states, and the arguments that the entry holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MoveDescriptor {
    pub trigger: Trigger,
    pub from: usize,
    pub to: usize,
    /// The name and the form of each parameter, in the order of the entry.
    pub arguments: Vec<(String, Argument)>,
}

impl MoveDescriptor {
    /// Each argument with its name and its first word, in the entry whose header is at `header`.
    pub fn argument_fields(&self, header: Field) -> impl Iterator<Item = (&str, Argument, Field)> {
        let mut next = header.nth(1);
        self.arguments.iter().map(move |(name, argument)| {
            let field = next;
            next = field.nth(argument.words());
            (name.as_str(), *argument, field)
        })
    }
}

/// The size in bytes of an entry whose arguments take `argument_words`.
pub fn entry_size(argument_words: usize) -> i32 {
    8 * (1 + argument_words as i32)
}

/// The move number in an entry's header.
pub fn move_number(header: u64) -> usize {
    (header & ((1 << MOVE_BITS) - 1)) as usize
}

/// The origin in an entry's header.
pub fn move_origin(header: u64) -> u64 {
    header >> MOVE_BITS
}

/// The positions of the entries in use, oldest first, in a ring of `depth` entries with this [`instance::CURSOR`].
pub fn used_positions(cursor: u8, depth: i32) -> impl Iterator<Item = i32> {
    let next = i32::from(cursor & !instance::WRAPPED);
    // `WRAPPED` makes the cursor of a full ring larger than any depth.
    let used = depth.min(cursor.into());
    (1..=used).rev().map(move |age| (next - age).rem_euclid(depth))
}
