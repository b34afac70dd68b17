//! An instance's history: the moves that a report shows.
//!
//! ```text
//! | the move that entered the current state | the first move | a ring buffer of the latest moves |
//! ```
//!
//! All entries of one property have the same size. An entry is a header word, followed by the event's arguments:
//!
//! ```text
//!  63                            16 15           0
//! | origin                         | move number  |  argument, argument, ...
//! ```
//!
//! The origin is a return address, the address of a stack in the depot, or a position in a trace. The move number stands
//! for a [`MoveDescriptor`], which says what the arguments are. `codegen::step::history` writes entries, and
//! `tracer_side::history` reads them.

use super::field::Field;
use super::table::instance;
use crate::lang::ir::Trigger;

/// In an object's log of recent transitions, the number of low bits of an entry's header that identify the transition.
/// The bits above say where the event happened.
pub const MOVE_BITS: u32 = 16;
/// A monitored object's log of recent transitions stores each event's arguments for reports. This sentinel stands for
/// an argument that could not be read.
pub const UNKNOWN_ARGUMENT: u64 = 0x8BAD_0BAD_8BAD_0BAD;
/// In an object's log of recent transitions, an argument of dynamic type ([`Argument::Tagged`]) starts with this word
/// if it is not a string. A string cannot be mistaken for it, because it starts with a length byte below 0xFF.
pub const NOT_TEXT: u64 = u64::MAX;
/// The number of words that a string argument gets in an object's log of recent transitions. A longer string is
/// truncated.
pub const TEXT_WORDS: usize = 3;

/// How one argument of an event is encoded in an object's ring buffer of recent transitions, which violation reports
/// show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Argument {
    /// The argument is the monitored object's key with this index. The instance already stores that, so it takes no
    /// room in the log entry.
    Key(usize),
    Signed,
    Unsigned,
    Address,
    Float,
    /// A string: a length byte, and then as many bytes as fit in `words` words. A length greater than that room means
    /// that the string was truncated.
    Text {
        words: usize,
    },
    /// An argument whose type is known only at run time. A string is stored as in `Text`, and anything else as three
    /// words: [`NOT_TEXT`], the payload and the type tag.
    Tagged,
}

impl Argument {
    /// The number of words that the argument takes in an entry of an object's log of recent transitions.
    pub fn words(self) -> usize {
        match self {
            Argument::Key(_) => 0,
            Argument::Text { words } => words,
            Argument::Tagged => TEXT_WORDS,
            _ => 1,
        }
    }
}

/// Describes one transition for decoding an object's history: its event, its two states, and the encoding of its
/// arguments. A history entry holds only the index of this descriptor, and not these details.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MoveDescriptor {
    pub trigger: Trigger,
    pub from: usize,
    pub to: usize,
    /// The name and the encoding of each of the event's parameters, in the order in which a history entry stores them.
    pub arguments: Vec<(String, Argument)>,
}

impl MoveDescriptor {
    /// The name, the encoding and the location of each argument in a logged transition. The arguments follow the
    /// entry's header word, which is at `header`.
    pub fn argument_fields(&self, header: Field) -> impl Iterator<Item = (&str, Argument, Field)> {
        let mut next = header.nth(1);
        self.arguments.iter().map(move |(name, argument)| {
            let field = next;
            next = field.nth(argument.words());
            (name.as_str(), *argument, field)
        })
    }
}

/// The size in bytes of one entry in an object's log of transitions: a header word, and `argument_words` words of
/// arguments.
pub fn entry_size(argument_words: usize) -> i32 {
    8 * (1 + argument_words as i32)
}

/// Extracts from the `header` of a logged transition the index of the `MoveDescriptor` that says which transition it
/// was.
pub fn move_number(header: u64) -> usize {
    (header & ((1 << MOVE_BITS) - 1)) as usize
}

/// Extracts from the `header` of a logged transition where its event happened: a return address, or a position in a
/// trace.
pub fn move_origin(header: u64) -> u64 {
    header >> MOVE_BITS
}

/// Where the entries of the history are in an instance.
#[derive(Clone, Copy, Debug)]
pub struct HistoryLayout {
    /// The header of a copy of the move by which the instance entered its state, which is zero before any such move.
    /// `None` if the ring buffer could never lose such a move.
    pub entered: Option<Field>,
    /// The header of the first move. The ring buffer follows that entry.
    pub first: Field,
    /// The size of an entry in bytes.
    pub entry_size: i32,
    /// The number of entries in the ring buffer.
    pub depth: i32,
}

impl HistoryLayout {
    /// The number of entries from the first move on.
    pub fn entries(&self) -> i32 {
        1 + self.depth
    }

    /// The headers of the first move and of those in the ring buffer, oldest first. `cursor` is the instance's
    /// [`instance::CURSOR`].
    pub fn used_entries(&self, cursor: u8) -> impl Iterator<Item = Field> + use<> {
        let HistoryLayout { first, entry_size, .. } = *self;
        let next = self.entries().min((cursor & !instance::WRAPPED).into());
        let older = if cursor & instance::WRAPPED != 0 { next..self.entries() } else { 0..0 };
        let positions = (0..next.min(1)).chain(older).chain(1..next);
        positions.map(move |position| Field::word(first.offset + position * entry_size))
    }
}
