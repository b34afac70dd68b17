//! Compiles and runs the steps for the events of a trace.
//!
//! A trace does not declare the types of its values, and generated code is fastest when it knows them. So the steps of
//! an event are compiled when it first comes with a new combination of types, which is called a variant.

use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};

use super::event::{ArgumentValue, Occurrence};
use super::names::{EventNames, Triggers};
use super::spelling::{Spelling, Spellings};
use crate::base::Interner;
use crate::check::bind;
use crate::check::bind::time::timeouts;
use crate::check::bind::trace::{Column, ColumnType, INDEX, TIME, bind_record, column_offset, tag_offset};
use crate::check::trace::{Header, Scalar};
use crate::engine::bound::{MAX_TEXT, View, pack_text};
use crate::engine::{
    Automaton, Engine, EventId, EventOrigin, Local, LocalFrame, SWEEP_BUDGET, Sweep, Timeouts, Upcall,
};
use crate::lang::ir::Property;
use crate::target::probe::Step;

/// An event's code is compiled again for each new combination of argument types in a trace. This many such variants are
/// specialised for exact types, and later ones test the types at run time.
const EXACT_VARIANTS: usize = 4;
/// The most compiled variants of one event's code. Each new set of absent arguments needs its own variant, even past
/// [`EXACT_VARIANTS`].
const MAX_VARIANTS: usize = 256;

/// All that is needed to check a trace's events of one name: the automata that react to them, the values that those
/// read, and the compiled code.
#[derive(Default)]
pub(super) struct Handler {
    /// The events that go by this name in a trace, such as the call and the return of `fopen`, each with the index of
    /// an automaton that reacts to it. For each automaton, the call is listed before the return.
    triggers: Triggers,
    columns: RefCell<Interner<Column>>,
    /// For each entry of `columns`, the position of its value in an event whose values have no names, such as a CSV
    /// row.
    positions: Vec<Option<usize>>,
    /// For each entry of `columns`, how it is read if it could be a number or a string.
    spellings: Vec<Spelling>,
    /// The line number of the CSV header from which `positions` were worked out. They are worked out again under a new
    /// header.
    header_line: Option<u64>,
    variants: Vec<Variant>,
    /// Whether any property needs the time of these events.
    pub needs_time: bool,
}

/// The properties' code for one event, compiled for one combination of argument types.
struct Variant {
    types: Vec<ColumnType>,
    /// Whether this code is for a function's return or its call. `None` means the call and then the return, as for a
    /// CSV row. See [`Occurrence::is_return`].
    is_return: Option<bool>,
    steps: Vec<(EventId, Step)>,
}

/// Owns the arrays and strings that had to be converted or copied for the current event, so that the pointers which the
/// generated code gets stay valid while it runs.
#[derive(Default)]
struct Buffers {
    /// Each array has its length as its first element.
    arrays: Vec<Vec<i64>>,
    texts: Vec<Vec<u8>>,
}

/// Runs properties over a trace's events inside the monitor's own process. It holds the JIT engine and the code, called
/// steps, that has been compiled for each event so far.
pub(super) struct Steps {
    pub local: Local,
    pub engine: Engine,
    pub names: Rc<EventNames>,
    /// The compiled code for each number that `names` has given out, as far as it has been needed.
    pub handlers: Vec<Handler>,
    /// The numbers of the automata that need the time.
    pub timed: Vec<usize>,
    automata: Vec<Rc<Automaton>>,
    frame: LocalFrame,
    /// The type of each value that the properties read from the current event. Together they select the compiled code
    /// to run.
    types: Vec<ColumnType>,
    buffers: Buffers,
    spellings: Spellings,
}

/// A call from generated code back into the monitor, with the two argument words that [`Upcall`] describes for each
/// kind.
pub(super) struct PendingUpcall {
    pub kind: Upcall,
    pub first: u64,
    pub second: u64,
}

impl Handler {
    /// The values that the properties read from the events that this handler is for.
    pub fn columns(&self) -> Vec<Column> {
        self.columns.borrow().iter().cloned().collect()
    }

    pub fn has_return(&self) -> bool {
        self.triggers.iter().any(|(_, trigger)| trigger.is_return())
    }

    /// Works out which cell of a CSV row holds each value that the properties read, given a new `header`. A value that
    /// is no declared parameter, such as `thread`, has no place in the order of arguments, so it is always looked up by
    /// name.
    #[cold]
    fn follow(&mut self, header: &Header) -> Result<()> {
        let columns = self.columns.get_mut();
        for (column, position) in columns.iter().zip(&mut self.positions) {
            if header.has_names || column.position.is_none() {
                let others = columns.iter().filter(|other| other.position != column.position);
                let others = Vec::from_iter(others.map(|other| other.name.as_str()));
                *position = match (header.position(&column.name, &others)?, &column.field) {
                    (None, Some(field)) => header.position(field, &others)?,
                    (found, _) => found,
                };
            } else {
                header.refuse_misspelling(&column.name, column.position)?;
                *position = column.position;
            }
        }
        self.header_line = Some(header.line);
        Ok(())
    }
}

impl Variant {
    fn suits(&self, is_return: Option<bool>, types: &[ColumnType]) -> bool {
        let covers = |(own, given): (&ColumnType, &ColumnType)| {
            own == given || *own == ColumnType::Any && *given != ColumnType::Absent
        };
        self.is_return == is_return && self.types.iter().zip(types).all(covers)
    }
}

impl Buffers {
    /// Stores `elements`, prefixed with their count, until the next event. Returns their address, for generated code to
    /// read.
    fn keep_array(&mut self, mut elements: Vec<i64>) -> u64 {
        elements.insert(0, elements.len() as i64);
        let address = elements.as_ptr() as u64;
        self.arrays.push(elements);
        address
    }

    /// Stores `text` until the next event, so that generated code can read it through a pointer.
    #[cold]
    fn keep_text(&mut self, text: Vec<u8>) -> &[u8] {
        self.texts.push(text);
        &self.texts[self.texts.len() - 1]
    }
}

/// Reads the value that `column` describes from `event`, and returns it as the 64-bit word that generated code expects,
/// with its type. An array or a string that has to be copied is kept in `buffers`.
#[inline(always)]
fn fetch(
    event: &impl Occurrence,
    column: &Column,
    position: Option<usize>,
    spelling: &Spelling,
    buffers: &mut Buffers,
) -> Result<(u64, ColumnType)> {
    let name = &column.name;
    let scalar = match (event.argument(column, position), event.thread()) {
        (Some(argument), _) if column.is_array => {
            let elements = argument
                .as_integers()
                .with_context(|| format!("`{name}` must be an array of 64-bit integers, or be declared `: str`"))?;
            Scalar::Address(buffers.keep_array(elements))
        }
        (Some(argument), _) if column.is_text => match argument.as_text() {
            Cow::Borrowed(text) => Scalar::Text(text),
            Cow::Owned(text) => Scalar::Text(buffers.keep_text(text)),
        },
        (Some(argument), _) => match (argument.as_scalar(), argument.as_written()) {
            (Some(scalar), Some(written)) if !spelling.keeps(&scalar) => {
                spelling.convert(written, scalar).with_context(|| format!("bad value for `{name}`"))?
            }
            (Some(scalar), _) => scalar,
            (None, _) => Scalar::Text(buffers.keep_text(argument.as_text().into_owned())),
        },
        (None, Some(thread)) if column.is_thread => Scalar::Integer(thread.into()),
        (None, _) => return Ok((0, ColumnType::Absent)),
    };
    let (word, view) = match scalar {
        Scalar::Integer(value) => (value as u64, View::Integer { bits: 64, signed: value <= i64::MAX.into() }),
        Scalar::Address(address) => (address, View::Address),
        Scalar::Float(value) => (value.to_bits(), View::Double),
        Scalar::Text(text) => {
            ensure!(text.len() as u64 <= MAX_TEXT, "`{name}` is longer than {MAX_TEXT} bytes, the limit for a string");
            (pack_text(text.as_ptr() as u64, text.len() as u64), View::Text)
        }
    };
    Ok((word, ColumnType::Exact(view)))
}

impl Steps {
    pub fn new(properties: Vec<Property>, memory_limit: u64, history: Option<u8>) -> Result<Self> {
        let names = Rc::new(EventNames::new(properties.clone()));
        let automata = properties.into_iter().map(|property| bind::automaton(property, EventOrigin::Trace, history));
        let automata = automata.collect::<Result<Vec<_>>>()?;
        let (local, mut engine) = Local::new(memory_limit)?;
        for (number, automaton) in automata.iter().enumerate() {
            engine.add_monitor(&local, automaton.clone(), false)?;
            for timeout in timeouts(&automaton.property) {
                engine.add_event(number, bind_record(&automaton.property, timeout, &RefCell::default(), &[])?);
            }
        }
        let mut steps = Steps {
            local,
            engine,
            names,
            handlers: Vec::new(),
            timed: Vec::from_iter((0..automata.len()).filter(|&number| automata[number].shortest_timeout().is_some())),
            automata,
            frame: LocalFrame::default(),
            types: Vec::new(),
            buffers: Buffers::default(),
            spellings: Spellings::default(),
        };
        steps.add_handlers()?;
        Ok(steps)
    }

    /// The handler for a number that `names` has given out. A name that wildcards match can get a new one at any time.
    #[inline(always)]
    pub fn handler(&mut self, name_number: usize) -> Result<&Handler> {
        if name_number >= self.handlers.len() {
            self.add_handlers()?;
        }
        Ok(&self.handlers[name_number])
    }

    #[cold]
    fn add_handlers(&mut self) -> Result<()> {
        while self.handlers.len() < self.names.count() {
            let mut handler = Handler { triggers: self.names.triggers(self.handlers.len()), ..Handler::default() };
            // Resolving the property once without any argument types reveals which values it reads, and any mistakes
            // in it, before the first event.
            for (number, trigger) in &handler.triggers {
                if bind_record(&self.automata[*number].property, trigger, &handler.columns, &[])?.reads_clock() {
                    handler.needs_time = true;
                    if let Err(position) = self.timed.binary_search(number) {
                        self.timed.insert(position, *number);
                    }
                }
            }
            handler.positions = handler.columns().iter().map(|column| column.position).collect();
            handler.spellings = handler.columns().iter().map(|column| self.spellings.of(&column.reading)).collect();
            self.handlers.push(handler);
        }
        Ok(())
    }

    /// Runs each property's compiled code for `event`. `host` serves the calls that this code makes back into the
    /// monitor, such as to report a violation.
    #[inline(always)]
    pub fn run(
        &mut self,
        event: &impl Occurrence,
        mut host: impl FnMut(&mut Engine, &Local, PendingUpcall) -> u64,
    ) -> Result<()> {
        let variant = self.load(event)?;
        for &(_, step) in &self.handlers[event.name_number()].variants[variant].steps {
            self.local.run(step, &mut self.frame, &mut |kind, first, second| {
                Some(host(&mut self.engine, &self.local, PendingUpcall { kind, first, second }))
            });
        }
        Ok(())
    }

    /// Sets the time of the events that follow to `now`, and fires the timeouts that are due before then, in the order
    /// of their deadlines. Their moves get the position `index`. At the first call, the properties begin.
    pub fn advance(
        &mut self,
        now: u64,
        index: u64,
        mut host: impl FnMut(&mut Engine, &Local, PendingUpcall) -> u64,
    ) -> Result<()> {
        self.frame.set(TIME, now);
        for &number in &self.timed {
            let Some(timeouts) = Timeouts::of(&self.engine.monitors()[number], &self.local) else { continue };
            timeouts.begin(now);
            if timeouts.is_due(now) {
                self.frame.set(INDEX, index);
                self.frame.set(SWEEP_BUDGET, u64::MAX);
                let sweep = self.engine.sweep_step(&self.local, number, Sweep::Due)?;
                self.local.run(sweep, &mut self.frame, &mut |kind, first, second| {
                    Some(host(&mut self.engine, &self.local, PendingUpcall { kind, first, second }))
                });
            }
        }
        Ok(())
    }

    /// Copies the values of `event` into `self.frame`, where generated code reads them. Returns the index of the code
    /// variant that suits their types, which is compiled first if there is none.
    #[inline(always)]
    fn load(&mut self, event: &impl Occurrence) -> Result<usize> {
        self.types.clear();
        self.buffers.arrays.clear();
        self.buffers.texts.clear();
        self.frame.set(INDEX, event.index());
        self.handler(event.name_number())?;
        let handler = &mut self.handlers[event.name_number()];
        if let Some(header) = event.header()
            && handler.header_line != Some(header.line)
        {
            handler.follow(header)?;
        }
        let columns = handler.columns.get_mut();
        for (number, (column, &position)) in columns.iter().zip(&handler.positions).enumerate() {
            let (word, column_type) = fetch(event, column, position, &handler.spellings[number], &mut self.buffers)?;
            self.frame.set(column_offset(number), word);
            if let ColumnType::Exact(view) = column_type {
                self.frame.set(tag_offset(number), view.tag(word));
            }
            self.types.push(column_type);
        }
        let is_return = event.is_return();
        match handler.variants.iter().position(|variant| variant.suits(is_return, &self.types)) {
            Some(variant) => Ok(variant),
            None => self.add_variant(event.name_number(), is_return),
        }
    }

    /// Compiles the properties' code for the argument types of the current event, and returns the index of this new
    /// variant among those for the event's name.
    #[cold]
    fn add_variant(&mut self, name_number: usize, is_return: Option<bool>) -> Result<usize> {
        let handler = &mut self.handlers[name_number];
        ensure!(
            handler.variants.len() < MAX_VARIANTS,
            "this event has come with more than {MAX_VARIANTS} different sets of values; give each record all of them"
        );
        if handler.variants.len() >= EXACT_VARIANTS {
            for column_type in &mut self.types {
                if *column_type != ColumnType::Absent {
                    *column_type = ColumnType::Any;
                }
            }
        }
        let mut steps = Vec::new();
        for (number, trigger) in &handler.triggers {
            if is_return.is_none_or(|is_return| is_return == trigger.is_return()) {
                let bound = bind_record(&self.automata[*number].property, trigger, &handler.columns, &self.types)?;
                steps.push((self.engine.add_event(*number, bound), Step::default()));
            }
        }
        let variant = handler.variants.len();
        handler.variants.push(Variant { types: self.types.clone(), is_return, steps });
        // Compiling an automaton's code for one more event can make the JIT recompile its code for the others. So the
        // addresses of all compiled functions are looked up again.
        for variant in self.handlers.iter_mut().flat_map(|handler| &mut handler.variants) {
            for (event, step) in &mut variant.steps {
                *step = self.engine.step(&self.local, *event)?;
            }
        }
        Ok(variant)
    }
}
