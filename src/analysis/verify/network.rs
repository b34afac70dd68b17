//! Components, and how their labels become events that all their owners take together.

use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;

use super::TraceStep;
use super::part::{EventId, Origin, Part};
use crate::automata::{Budget, Lts, OutOfMemory, State, aut, dot, working_bytes};
use crate::base::Interner;
use crate::base::input;

const READ_BUFFER_BYTES: usize = 1 << 16;

#[derive(Clone)]
pub struct Component {
    pub name: String,
    /// The component's behaviour. Stopping for good in one of its final states is not a deadlock.
    pub lts: Lts<String>,
    /// The labels on which the component synchronises: those of `lts`, and any others that it never takes, and
    /// therefore blocks.
    pub alphabet: Interner<String>,
}

impl Component {
    pub fn new(name: impl Into<String>, lts: Lts<String>) -> Self {
        Self { name: name.into(), alphabet: lts.labels().cloned().collect(), lts }
    }

    /// Reads an `.aut` or a DOT file. If the file's extension does not tell the format, the start of its text does.
    pub fn load(path: &Path, budget: Budget) -> Result<Self> {
        let file_name = input::name(path);
        let failed = || format!("cannot read {file_name}");
        let mut input = BufReader::with_capacity(READ_BUFFER_BYTES, input::open(path).with_context(failed)?);
        let start = String::from_utf8_lossy(input.fill_buf().with_context(failed)?);
        let is_aut = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("aut") => true,
            Some("dot" | "gv") => false,
            _ if start.trim_start_matches('\u{feff}').trim_start().starts_with("des") || !start.contains('{') => true,
            _ => {
                ensure!(
                    start.to_ascii_lowercase().contains("graph"),
                    "{file_name} is neither .aut nor DOT; a model's name ends in .model, and a property follows --prop"
                );
                false
            }
        };
        let (lts, labels) = if is_aut {
            aut::read(&file_name, input, budget)?
        } else {
            let document = dot::Document::read(&file_name, input)?;
            let mut labels = Interner::default();
            let lts = document.to_lts(|text| {
                if aut::is_internal(text) {
                    return Ok(None);
                }
                labels.insert(text.to_owned());
                Ok(Some(text.to_owned()))
            })?;
            (if document.marks_finals() { lts } else { lts.with_finals(false) }, labels.into_iter().collect())
        };
        let name = Path::new(&file_name).file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { name, lts, alphabet: labels.into_iter().collect() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rendezvous {
    /// As in CSP, all components that have a label in their alphabets must take it together.
    Csp,
    /// As in CCS, the label `a` of one component pairs with `-a` of exactly one other, and the joint step is called
    /// `a`. If no other component has its complement, a label is taken alone.
    Ccs,
}

pub struct Network {
    pub components: Vec<Component>,
    pub rendezvous: Rendezvous,
}

/// The names of a network's events. Under CCS, each pair of components that can meet on a label has an event of its
/// own, so that the same product construction serves both kinds of rendezvous.
#[derive(Default)]
pub(super) struct Events<'a> {
    pub names: Vec<&'a str>,
    pub is_pair: Vec<bool>,
    by_name: IndexMap<&'a str, Vec<EventId>>,
}

impl<'a> Events<'a> {
    fn add(&mut self, name: &'a str, is_pair: bool) -> EventId {
        let event = self.names.len() as EventId;
        self.names.push(name);
        self.is_pair.push(is_pair);
        self.by_name.entry(name).or_default().push(event);
        event
    }

    pub fn named(&self, name: &str) -> &[EventId] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn distinct_names(&self) -> impl Iterator<Item = &'a str> {
        self.by_name.keys().copied()
    }

    /// Turns `lts` into a deterministic automaton over event numbers that has the same traces, and synchronises on
    /// every event whose name is in `alphabet`. It serves as an assumption about the environment, or as a safety
    /// automaton.
    pub fn constraint(
        &self,
        lts: &Lts<String>,
        alphabet: &Interner<String>,
        budget: Budget,
    ) -> Result<Part, OutOfMemory> {
        let limit = budget.subsets().max(lts.state_count());
        let lts = lts.clone().with_finals(true).minimise(limit).map_err(|_| OutOfMemory)?;
        let alphabet = alphabet.iter().flat_map(|name| self.named(name)).copied().collect();
        afford_substitution(&lts, budget, |name| self.named(name).len())?;
        let lts = lts.substitute(|name| self.named(name).iter().copied().map(Some));
        Ok(Part::new(lts, alphabet, Origin::Constraint))
    }
}

/// Fails unless `budget` has room for `lts` once each of its labels is replaced by `count(label)` events.
fn afford_substitution(lts: &Lts<String>, budget: Budget, count: impl Fn(&str) -> usize) -> Result<(), OutOfMemory> {
    let counts: Vec<usize> = lts.labels().map(|label| count(label)).collect();
    let edges = lts.states().flat_map(|state| lts.edges(state));
    let edges = edges.map(|edge| edge.action.index().map_or(1, |index| counts[index])).sum();
    budget.afford(working_bytes(lts.state_count(), edges))
}

impl Network {
    /// The state of each component at the end of `trace`, given that all start in state 0.
    pub fn states_after(&self, trace: &[TraceStep]) -> Vec<State> {
        let mut states = vec![0; self.components.len()];
        for &(component, state) in trace.iter().flat_map(|step| &step.moves) {
            states[component] = state;
        }
        states
    }

    /// Numbers the events on which the components synchronise, and rewrites each component's automaton to have those
    /// numbers in place of its labels.
    pub(super) fn lower(&self, mut budget: Budget) -> Result<(Events<'_>, Vec<Part>), OutOfMemory> {
        let mut owners: IndexMap<&str, Vec<usize>> = IndexMap::new();
        for (number, component) in self.components.iter().enumerate() {
            for label in &component.alphabet {
                owners.entry(label).or_default().push(number);
            }
        }
        let mut events = Events::default();
        let mut meanings: Vec<IndexMap<&str, Vec<EventId>>> = vec![IndexMap::new(); self.components.len()];
        let mut join = |owner: usize, label, event| meanings[owner].entry(label).or_default().push(event);
        for (&label, own) in &owners {
            if self.rendezvous == Rendezvous::Csp {
                let event = events.add(label, false);
                for &owner in own {
                    join(owner, label, event);
                }
                continue;
            }
            let bare = label.strip_prefix('-').filter(|bare| !bare.starts_with('-'));
            let complement = match bare {
                Some(bare) => owners.get_key_value(bare),
                None if label.starts_with('-') => None,
                None => owners.get_key_value(&*format!("-{label}")),
            };
            let (complement, others) = complement.map_or(("", &[][..]), |(name, others)| (*name, others));
            for &owner in own {
                budget.afford(working_bytes(events.names.len(), 0))?;
                if others.iter().all(|&other| other == owner) {
                    join(owner, label, events.add(label, false));
                }
                for &other in others.iter().filter(|&&other| bare.is_none() && other != owner) {
                    let event = events.add(label, true);
                    join(owner, label, event);
                    join(other, complement, event);
                }
            }
        }
        let mut parts = Vec::new();
        for (number, (component, meaning)) in self.components.iter().zip(&meanings).enumerate() {
            let events_of = |label: &str| meaning.get(label).map_or(&[][..], Vec::as_slice);
            afford_substitution(&component.lts, budget, |label| events_of(label).len())?;
            let (lts, states) =
                component.lts.substitute_with_origins(|label| events_of(label).iter().copied().map(Some));
            budget = budget.less(lts.bytes());
            parts.push(Part::new(
                lts,
                meaning.values().flatten().copied().collect(),
                Origin::Component { number, states },
            ));
        }
        Ok((events, parts))
    }
}
