//! Automata in the Aldebaran format of CADP and mCRL2: `des (START, TRANSITIONS, STATES)`, and then a line
//! `(FROM, "LABEL", TO)` for each transition. The quotes are optional, and no state is final.

use std::io::{self, BufRead, Write};

use anyhow::{Context, Result, anyhow, ensure};

use super::dot;
use crate::automata::draft::{Buckets, renumber};
use crate::automata::{Action, Budget, Edge, Lts, State, working_bytes};

const MAX_LINE_BYTES: usize = 1 << 20;
const HEADER: &str = "expected `des (START, TRANSITIONS, STATES)`, which starts an .aut file";
const TRANSITION: &str = "expected a transition, `(FROM, \"LABEL\", TO)`";

/// Whether `label` is the internal action, as mCRL2 (`tau`) or CADP (`i`) spells it.
pub fn is_internal(label: &str) -> bool {
    label == dot::INTERNAL || label == "i"
}

/// Reads the file called `name` from `input`. Returns the automaton and all the labels in the file, including those on
/// edges that cannot be reached.
pub fn read(name: &str, mut input: impl BufRead, budget: Budget) -> Result<(Lts<String>, Vec<String>)> {
    let mut reader = Reader::default();
    let mut cut = Vec::new();
    let mut read_line =
        |line: &[u8]| reader.line(line, budget).with_context(|| format!("{name}:{}", reader.line_number));
    let mut last_ending = None;
    loop {
        // Lines are parsed in place in the buffer. Only a line that the buffer's end cuts is copied, into `cut`.
        let buffer = input.fill_buf().with_context(|| format!("cannot read {name}"))?;
        if buffer.is_empty() || cut.len() > MAX_LINE_BYTES {
            read_line(&cut)?;
            break;
        }
        let mut used = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', buffer) {
            let line = &buffer[used..end];
            let ending = buffer[end];
            if !cut.is_empty() {
                cut.extend_from_slice(line);
                read_line(&std::mem::take(&mut cut))?;
            } else if !(line.is_empty() && ending == b'\n' && last_ending == Some(b'\r')) {
                read_line(line)?;
            }
            used = end + 1;
            last_ending = Some(ending);
        }
        cut.extend_from_slice(&buffer[used..]);
        let length = buffer.len();
        input.consume(length);
    }
    let Reader { header, names, transitions, state_count, .. } = reader;
    let header = header.with_context(|| format!("{name}:1: {HEADER}"))?;
    ensure!(
        transitions.len() == header.transitions,
        "{name}:{}: the number of transitions is {} here, but {} in the file; correct it, unless the file is cut short",
        header.line_number,
        header.transitions,
        transitions.len()
    );
    let edges = Buckets::new(state_count, transitions.iter().copied());
    drop(transitions);
    let expand = |state, found: &mut Vec<Edge>| {
        found.extend_from_slice(edges.get(state));
        false
    };
    let (lts, _) = renumber(&names, state_count, header.start, expand);
    Ok((lts, names))
}

struct Header {
    line_number: usize,
    start: State,
    transitions: usize,
    states: usize,
}

#[derive(Default)]
struct Reader {
    line_number: usize,
    header: Option<Header>,
    /// The number of each label read so far, keyed by its bytes in the file, quotes included, so that each spelling is
    /// decoded only once.
    labels: indexmap::IndexMap<Box<[u8]>, Action, rustc_hash::FxBuildHasher>,
    names: Vec<String>,
    transitions: Vec<(State, Edge)>,
    /// The number of states so far: one more than the highest state number that the file has mentioned.
    state_count: usize,
}

impl Reader {
    fn line(&mut self, line: &[u8], budget: Budget) -> Result<()> {
        self.line_number += 1;
        ensure!(line.len() <= MAX_LINE_BYTES, "the line is longer than 1 MiB, which is the limit");
        let line = line.trim_ascii();
        let Some(Header { states, transitions, .. }) = self.header else { return self.header(line, budget) };
        if line.is_empty() {
            return Ok(());
        }
        let (from, label, to) = triple(line).context(TRANSITION)?;
        let from = self.state(from, states)?;
        let to = self.state(to, states)?;
        let action = match self.labels.get(label) {
            Some(&action) => action,
            None => self.new_label(label)?,
        };
        ensure!(
            self.transitions.len() < transitions,
            "this is one transition more than the {transitions} that `des` announces"
        );
        self.transitions.push((from, Edge { action, to }));
        Ok(budget.afford(working_bytes(self.state_count, self.transitions.len()))?)
    }

    fn header(&mut self, line: &[u8], budget: Budget) -> Result<()> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
        if line.is_empty() {
            return Ok(());
        }
        ensure!(!line.contains(&0), "this is not UTF-8 text; save it as UTF-8");
        let fields = line.strip_prefix(b"des").and_then(|rest| triple(rest.trim_ascii()));
        let (start, transitions, states) = fields.context(HEADER)?;
        let (transitions, _) =
            number(transitions).filter(|(_, digits)| *digits == transitions.len()).context(HEADER)?;
        let start = self.state(start, states)?;
        self.header = Some(Header { line_number: self.line_number, start, transitions, states });
        Ok(budget.afford(working_bytes(self.state_count, 0))?)
    }

    fn state(&mut self, state: usize, states: usize) -> Result<State> {
        ensure!(state < states, "there is no state {state}: `des` announces {states}, and they are numbered from 0");
        self.state_count = self.state_count.max(state + 1);
        Ok(state as State)
    }

    fn new_label(&mut self, spelling: &[u8]) -> Result<Action> {
        let text =
            str::from_utf8(spelling).map_err(|_| anyhow!("the label is not UTF-8 text; save the file as UTF-8"))?;
        let name = match text.strip_prefix('"') {
            Some(rest) => rest.strip_suffix('"').context("the label's quote is not closed")?,
            None => text,
        };
        ensure!(!name.is_empty(), "the label is empty; write `tau` for an internal step");
        let action = if is_internal(name) { Action::INTERNAL } else { Action(self.names.len() as u32) };
        if action != Action::INTERNAL {
            self.names.push(name.to_owned());
        }
        self.labels.insert(spelling.into(), action);
        Ok(action)
    }
}

/// Splits `(NUMBER, TEXT, NUMBER)`. The text may have commas of its own.
fn triple(line: &[u8]) -> Option<(usize, &[u8], usize)> {
    let inside = line.strip_prefix(b"(")?.strip_suffix(b")")?.trim_ascii();
    let (first, digits) = number(inside)?;
    let rest = inside[digits..].trim_ascii_start().strip_prefix(b",")?;
    let (middle, last) = rest.split_at(rest.iter().rposition(|byte| !byte.is_ascii_digit())? + 1);
    let (last, _) = number(last)?;
    Some((first, middle.trim_ascii_end().strip_suffix(b",")?.trim_ascii(), last))
}

/// The number at the start of `text`, and how many digits it has.
fn number(text: &[u8]) -> Option<(usize, usize)> {
    const MAX_DIGITS: usize = 18;
    let digits = text.iter().take(MAX_DIGITS + 1).take_while(|byte| byte.is_ascii_digit());
    let (value, count) =
        digits.fold((0, 0), |(value, count), digit| (value * 10 + usize::from(digit - b'0'), count + 1));
    (1..=MAX_DIGITS).contains(&count).then_some((value, count))
}

/// Writes `lts` in the `.aut` format, with the label `internal` for the internal action.
pub fn write(lts: &Lts<String>, internal: &str, output: &mut impl Write) -> io::Result<()> {
    writeln!(output, "des (0, {}, {})", lts.edge_count(), lts.state_count())?;
    let mut source = itoa::Buffer::new();
    let mut target = itoa::Buffer::new();
    for state in lts.states() {
        let from = source.format(state);
        for (label, to) in lts.moves(state) {
            let pieces = ["(", from, ", \"", label.map_or(internal, String::as_str), "\", ", target.format(to), ")\n"];
            for piece in pieces {
                output.write_all(piece.as_bytes())?;
            }
        }
    }
    Ok(())
}
