//! Reads instances, findings and the log out of a machine, for reports.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result};

use super::automaton::Source;
use super::bound::{MAX_TEXT, Piece, unpack_text};
use super::catalogue::{Argument, CauseForm, MoveForm};
use super::emit::Field;
use super::image::Machine;
use super::lanes::lane_of;
use super::layout::{MOVE_BITS, UNKNOWN_ARGUMENT, entry, finding, instance, shard, shared, tag, tally};
use super::monitor::Monitor;
use super::quantify::MAX_SLOW_VALUES;
use crate::base::report::{Cause, Frame, Kind, Move, Outcome, Violation};
use crate::base::source::Span;
use crate::base::value::Value;
use crate::lang::ir::Trigger;

/// A violation, and what decides whether it stands.
pub struct Finding {
    pub violation: Violation,
    pub trigger: Trigger,
    /// No instance is to blame: a key was undefined.
    pub keyless: bool,
    pub left_initial: bool,
    pub reads_variables: bool,
    /// Where the property names a value that was needed, and that the program does not keep.
    missing: Option<Span>,
    /// Says which quantifier had too many values to visit.
    excess: Option<String>,
}

impl Finding {
    /// Why the property cannot be checked, if it is that and no violation. `lacks` words it for a missing value.
    pub fn obstacle(&self, lacks: impl FnOnce(Span) -> String) -> Option<String> {
        self.missing.map(lacks).or_else(|| self.excess.clone())
    }

    /// Whether it comes from an event that no instance is waiting for, and that may as well have had no probe.
    pub fn is_unawaited(&self, monitor: &Monitor, machine: &dyn Machine) -> bool {
        self.keyless && !monitor.awaited(machine).contains(&self.trigger)
    }

    /// Whether events from before an attach could have made it no violation.
    pub fn a_past_could_excuse(&self, monitor: &Monitor) -> bool {
        !self.left_initial && (self.reads_variables || monitor.automaton.has_other_states())
    }
}

/// An instance as it is now.
pub struct Instance {
    pub state: String,
    /// The kind of violation that entering `state` is, if that is a trap.
    violation_kind: Kind,
    pub binding: Vec<(String, Value)>,
    pub variables: Vec<(String, Value)>,
    pub history: Vec<Move>,
    pub history_truncated: bool,
    pub left_initial: bool,
    /// When its binding grew, if events bind different names. See `joins.rs`.
    pub lineage: Vec<u64>,
}

/// A copy of an instance's bytes.
#[derive(Default)]
pub(super) struct Bytes(pub(super) Vec<u8>);

impl Bytes {
    pub(super) fn get(&self, field: Field) -> u64 {
        let mut word = [0; 8];
        if let Some(bytes) = self.0.get(field.offset as usize..).and_then(|rest| rest.get(..field.bytes.into())) {
            word[..bytes.len()].copy_from_slice(bytes);
        }
        u64::from_le_bytes(word)
    }
}

pub(super) fn number(word: u64, tag: i64) -> Value {
    match tag {
        tag::NEGATIVE => Value::Integer((word as i64).into()),
        tag::INTEGER => Value::Integer(word.into()),
        tag::ADDRESS => Value::Address(word),
        tag::FLOAT => Value::Float(f64::from_bits(word)),
        _ => Value::Unknown,
    }
}

fn text(bytes: &[u8]) -> Value {
    Value::Text(String::from_utf8_lossy(bytes).into_owned())
}

pub(super) fn value(machine: &dyn Machine, word: u64, tag: i64) -> Value {
    if tag != tag::TEXT {
        return number(word, tag);
    }
    let (address, length) = unpack_text(word);
    let mut bytes = vec![0; length as usize];
    if length == 0 || machine.read(address, &mut bytes).is_ok() { text(&bytes) } else { Value::Unknown }
}

pub(super) fn failure(tag: i64, detail: u64) -> String {
    match tag {
        tag::UNREADABLE => format!("cannot read memory at {detail:#x}"),
        tag::OVERFLOW => "the result does not fit in 64 bits".into(),
        tag::DIVISION_BY_ZERO => "division by zero".into(),
        tag::OUT_OF_RANGE => format!("the index {} is out of range", detail as i64),
        tag::NOT_A_NUMBER => "a string is used as a number".into(),
        tag::NOT_AN_INTEGER => "an operand is not an integer".into(),
        tag::TEXT_TOO_LONG => format!("a string is longer than {MAX_TEXT} bytes"),
        tag::UNWRITABLE => format!("cannot write memory at {detail:#x}"),
        tag::DOES_NOT_FIT => "the value does not fit the type of this place".into(),
        tag::EMPTY_RANGE => "the range is empty".into(),
        tag::BAD_LENGTH => format!("the length {} is out of range", detail as i64),
        tag::TOO_MANY_VALUES if detail == MAX_SLOW_VALUES => {
            format!("more than {detail} values are in range, the limit with --record or where no code can be loaded")
        }
        tag::TOO_MANY_VALUES => format!("more than {detail} values are in range, which is the limit"),
        _ => "a value is not available".into(),
    }
}

/// The notes that have a value, each with its text. `read` gives the word and the tag of one.
pub(super) fn noted_values(
    machine: &dyn Machine,
    source: &crate::base::source::Source,
    notes: &[Span],
    read: impl Fn(usize) -> (u64, i64),
) -> Vec<(String, Value)> {
    let mut values = Vec::new();
    for (index, &span) in notes.iter().enumerate() {
        let (word, tag) = read(index);
        let note = (source.line_of_text(span), value(machine, word, tag));
        values.extend((note.1 != Value::Unknown && !values.contains(&note)).then_some(note));
    }
    values
}

impl Monitor {
    pub(super) fn bytes(&self, machine: &dyn Machine, address: u64, size: i32) -> Result<Bytes> {
        let mut bytes = vec![0; size as usize];
        machine.read(address, &mut bytes)?;
        Ok(Bytes(bytes))
    }

    fn state_name(&self, state: usize) -> String {
        self.automaton.property.states.get(state).map_or("(violated)", |state| &state.name.text).to_owned()
    }

    /// `None` if the instance does not bind it.
    pub(super) fn key(&self, machine: &dyn Machine, bytes: &Bytes, key: usize) -> Option<Value> {
        let (identity, looks) = (bytes.get(entry::IDENTITY), bytes.get(instance::LOOKS));
        let has = |bits: u64, shift: u32| bits >> shift >> key & 1 == 1;
        let tags = [
            (has(identity, entry::TEXT_KEYS), tag::TEXT),
            (has(identity, entry::FLOAT_KEYS), tag::FLOAT),
            (has(looks, 0), tag::ADDRESS),
            (has(looks, instance::NEGATIVE_KEYS), tag::NEGATIVE),
            (has(identity, 0), tag::INTEGER),
        ];
        let (_, tag) = tags.into_iter().find(|(applies, _)| *applies)?;
        Some(value(machine, bytes.get(entry::KEYS.nth(key)), tag))
    }

    pub(super) fn variable(&self, machine: &dyn Machine, bytes: &Bytes, index: usize) -> Value {
        let field = self.automaton.shape.variable(index);
        value(machine, bytes.get(field), bytes.get(field.nth(1)) as i64)
    }

    pub(super) fn instance(&self, machine: &dyn Machine, address: u64) -> Result<Instance> {
        Ok(self.describe(machine, &self.bytes(machine, address, self.automaton.shape.instance_size())?))
    }

    pub(super) fn describe(&self, machine: &dyn Machine, bytes: &Bytes) -> Instance {
        let (property, shape) = (&self.automaton.property, &self.automaton.shape);
        let keys: Vec<_> = (0..shape.keys).map(|key| self.key(machine, bytes, key)).collect();
        let variables = property.variables.iter().enumerate();
        let variables = variables.map(|(index, it)| (it.name.text.clone(), self.variable(machine, bytes, index)));
        let (depth, cursor) = (shape.history_depth, bytes.get(instance::CURSOR) as u8);
        let catalogue = self.catalogue.borrow();
        let history = (1..=depth.min(cursor.into())).rev().filter_map(|age| {
            let position = (i32::from(cursor & !instance::WRAPPED) - age).rem_euclid(depth);
            let field = Field::word(shape.history().offset + position * shape.history_entry);
            let form = catalogue.moves.items().get((bytes.get(field) & ((1 << MOVE_BITS) - 1)) as usize)?;
            Some(self.recall_move(form, bytes, field, &keys))
        });
        let names = property.slice.iter().map(|name| name.text.clone());
        let growths = if shape.joins { shape.lineage_length() } else { 0 };
        let state = bytes.get(instance::STATE) as usize;
        Instance {
            state: self.state_name(state),
            violation_kind: property.states.get(state).map_or(Kind::State, |state| state.violation_kind),
            binding: names.zip(&keys).filter_map(|(name, key)| Some((name, key.clone()?))).collect(),
            variables: variables.collect(),
            history: history.collect(),
            history_truncated: cursor & instance::WRAPPED != 0,
            left_initial: bytes.get(instance::LEFT_INITIAL) != 0,
            lineage: (0..growths).map(|place| bytes.get(shape.lineage().nth(place))).collect(),
        }
    }

    fn recall_move(&self, form: &MoveForm, bytes: &Bytes, entry: Field, keys: &[Option<Value>]) -> Move {
        let mut field = entry.nth(1);
        let arguments = form.arguments.iter().map(|(name, argument)| {
            let word = bytes.get(field);
            let value = match *argument {
                Argument::Key(key) => keys[key].clone().unwrap_or(Value::Unknown),
                _ if word == UNKNOWN_ARGUMENT => Value::Unknown,
                Argument::Signed => number(word, tag::NEGATIVE),
                Argument::Unsigned => number(word, tag::INTEGER),
                Argument::Address => number(word, tag::ADDRESS),
                Argument::Float => number(word, tag::FLOAT),
                Argument::Tagged if word == u64::MAX => number(bytes.get(field.nth(1)), bytes.get(field.nth(2)) as i64),
                Argument::Text { .. } | Argument::Tagged => {
                    let (length, room) = (usize::from(word as u8), 8 * argument.words() - 1);
                    let kept = &bytes.0[field.offset as usize + 1..][..length.min(room)];
                    text(&[kept, if length > room { "…".as_bytes() } else { &[] }].concat())
                }
            };
            field = field.nth(argument.words());
            (name.clone(), value)
        });
        let origin = bytes.get(entry) >> MOVE_BITS;
        let is_live = self.automaton.source == Source::Program;
        Move {
            event: form.trigger.to_string(),
            arguments: arguments.collect(),
            from: self.state_name(form.from),
            to: self.state_name(form.to),
            caller: is_live.then(|| Frame { address: origin, ..Frame::default() }),
            event_index: (!is_live).then_some(origin),
        }
    }

    fn violation(&self, kind: Kind, instance: Instance, cause: Option<Cause>) -> Violation {
        let Instance { state, binding, variables, history, history_truncated, .. } = instance;
        let property = self.automaton.property.name.clone();
        Violation { binding, variables, cause, history, history_truncated, ..Violation::new(property, kind, state) }
    }

    /// What a step has left in a shard for the agent to judge.
    pub fn finding(&self, machine: &dyn Machine, shard: u64) -> Result<Finding> {
        let bytes = self.bytes(machine, shard, shard::SIZE as i32)?;
        let catalogue = self.catalogue.borrow();
        let form = catalogue
            .causes
            .items()
            .get(bytes.get(finding::CAUSE) as usize)
            .context("the program has overwritten the monitor's memory")?;
        let (address, detail) = (bytes.get(finding::INSTANCE), bytes.get(finding::DETAIL));
        let (property, (failed, term)) =
            (&self.automaton.property, tag::without_term(bytes.get(finding::FAILURE) as i64));
        let why = match term.filter(|&term| Some(term) != form.span || failed == tag::TOO_MANY_VALUES) {
            Some(term) => {
                let (text, location) = (property.source.line_of_text(term), property.source.location(term));
                format!("{}, in `{text}` ({location})", failure(failed, detail))
            }
            None => failure(failed, detail),
        };
        let instance = self.instance(machine, if address == 0 { self.home.template } else { address })?;
        let (kind, outcome) = match failed {
            0 => (instance.violation_kind, if form.held { Outcome::Held } else { Outcome::Failed }),
            _ => (Kind::Undefined, Outcome::Undefined(why.clone())),
        };
        Ok(Finding {
            trigger: form.trigger.clone(),
            keyless: address == 0,
            left_initial: instance.left_initial,
            reads_variables: form.reads_variables,
            excess: (failed == tag::TOO_MANY_VALUES).then_some(why),
            missing: (failed == tag::MISSING)
                .then_some(Span { start: detail as u32 as usize, end: (detail >> 32) as usize }),
            violation: self.violation(kind, instance, self.cause(machine, form, &bytes, outcome)),
        })
    }

    fn cause(&self, machine: &dyn Machine, form: &CauseForm, shard: &Bytes, outcome: Outcome) -> Option<Cause> {
        let (source, span) = (&self.automaton.property.source, form.span?);
        let read = |note| (shard.get(finding::NOTES.nth(2 * note)), shard.get(finding::NOTES.nth(2 * note + 1)) as i64);
        Some(Cause {
            event: form.trigger.to_string(),
            expression: source.excerpt(span).to_owned(),
            location: source.location(span),
            outcome,
            values: noted_values(machine, source, &form.notes, read),
        })
    }

    /// Up to `limit` of the instances that [`Monitor::pending`] counts, and whether each ever left the initial state.
    pub fn pending_violations(&self, machine: &dyn Machine, limit: u64) -> Result<Vec<(Violation, bool)>> {
        let generation = machine.shared_word(shared::GENERATION).load(SeqCst) as u16;
        let is_pending = |header: &Bytes| {
            let unfinished = self.automaton.shape.unfinished.get(header.get(instance::STATE) as usize);
            unfinished == Some(&true) && header.get(instance::GENERATION) as u16 == generation
        };
        let instances = match self.is_pending_untouched(machine) {
            true => vec![self.instance(machine, self.home.template)?],
            false => self.instances_where(machine, limit.min(self.pending(machine)), is_pending)?,
        };
        let violation = |instance: Instance| {
            let left_initial = instance.left_initial;
            (self.violation(Kind::Pending, instance, None), left_initial)
        };
        Ok(instances.into_iter().map(violation).collect())
    }

    /// For each lane, the address of the instance that was moved last, or zero.
    pub(super) fn latest_addresses(&self, machine: &dyn Machine) -> Vec<u64> {
        self.home.shards.lane_words(tally::LATEST).map(|word| machine.shared()[word].load(SeqCst)).collect()
    }

    /// The instance that the thread with this pointer moved last, or failing that, one that another thread did.
    pub fn latest(&self, machine: &dyn Machine, thread_pointer: u64) -> Option<Instance> {
        let (addresses, is_solitary) = (self.latest_addresses(machine), machine.shared_word(shared::SOLITARY));
        let own = addresses[if is_solitary.load(SeqCst) != 0 { 0 } else { lane_of(thread_pointer) as usize }];
        let address = [own].into_iter().chain(addresses).find(|&address| address != 0)?;
        self.instance(machine, address).ok()
    }
}

/// Turns the first record of the log into a line, and gives the words after it. `None` if it is not all there yet.
pub(super) fn printed_line<'a>(monitors: &[Monitor], log: &'a [u64], output: &mut String) -> Option<&'a [u64]> {
    let (&header, mut rest) = log.split_first()?;
    let catalogue = monitors.get((header >> 32) as usize)?.catalogue.borrow();
    for piece in catalogue.lines.items().get(header as u32 as usize)? {
        match piece {
            Piece::Text(text) => output.push_str(text),
            Piece::Value((), format) => {
                let (&[tag, word], after) = rest.split_first_chunk()?;
                let length = if tag as i64 == tag::TEXT { unpack_text(word).1 as usize } else { 0 };
                let (words, after) = after.split_at_checked(length.div_ceil(8))?;
                let bytes = || words.iter().flat_map(|word| word.to_le_bytes()).take(length).collect::<Vec<_>>();
                let value = if tag as i64 == tag::TEXT { text(&bytes()) } else { number(word, tag as i64) };
                output.push_str(&value.format(*format));
                rest = after;
            }
        }
    }
    output.push('\n');
    Some(rest)
}
