//! Components with state, and properties checked against a design.
//!
//! Each component of a model becomes an automaton over its own states and values, and `verify` composes those as it
//! does any others. Guards and actions are compiled by the engine, so they mean what they do in a property.

mod build;
mod invariants;
mod lower;
mod names;
mod promela;
mod properties;
mod term;
mod unfold;

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

pub use self::lower::Lowered;
use self::names::Names;
pub use self::properties::{Breach, Properties, Unknown};
pub use self::unfold::Fault;
use crate::base::source::Span;
use crate::engine::{Calculator, Formula};
use crate::lang::ir::Expr;
use crate::lang::model::{Deed, Machine, Model};

type Range = RangeInclusive<i64>;

/// A model whose constants are known and whose expressions are compiled.
pub struct System {
    model: Model,
    calculator: Calculator,
    constants: Vec<(String, i64)>,
    channels: Vec<Channel>,
    families: Vec<Family>,
    /// By where they are written.
    formulas: HashMap<Span, Formula>,
    /// The cells that the invariants may read.
    watched: HashSet<usize>,
}

struct Channel {
    fields: Vec<Range>,
    capacity: usize,
}

/// The copies of one `component`.
///
/// A copy's *values* are its state, its index and its variables, and during a move that move's locals. Its guards and
/// actions read those as their cells. An invariant has a cell for each variable and each state of each copy.
struct Family {
    indices: Range,
    ranges: Vec<Range>,
    /// The values of each copy at the start.
    initial: Vec<Vec<i64>>,
    /// For each move, the ranges of its choices.
    choices: Vec<Vec<Range>>,
    first_component: usize,
    first_cell: usize,
}

const STATE: usize = 0;
const INDEX: usize = 1;
const VARIABLES: usize = 2;

impl Machine {
    /// What an invariant can read of each copy, in the order of the cells.
    fn members(&self) -> impl Iterator<Item = &str> + Clone {
        let variables = self.variables.iter().map(|variable| &variable.name);
        variables.chain(self.states.iter().map(|(name, _)| name)).map(|name| name.text.as_str())
    }

    fn name_of(&self, index: i64) -> String {
        if self.index.is_some() { format!("{}[{index}]", self.name.text) } else { self.name.text.clone() }
    }
}

fn size(range: &Range) -> usize {
    (range.end() - range.start() + 1) as usize
}

/// Every way to take one value from each range.
fn combinations(ranges: &[Range]) -> Vec<Vec<i64>> {
    ranges.iter().fold(vec![Vec::new()], |shorter, range| {
        shorter.iter().flat_map(|start| range.clone().map(move |value| [&start[..], &[value]].concat())).collect()
    })
}

/// The steps on a buffered channel are `name.send` and `name.receive`.
fn step_name(model: &Model, channels: &[Channel], deed: &Deed) -> Option<String> {
    let (channel, end) = match deed {
        Deed::Internal => return None,
        Deed::Event(name, _) => return Some(name.clone()),
        Deed::Send(channel, _) => (*channel, "send"),
        Deed::Receive(channel, _) => (*channel, "receive"),
    };
    let name = &model.channels[channel].name.text;
    Some(if channels[channel].capacity == 0 { name.clone() } else { format!("{name}.{end}") })
}

fn step_names<'a>(model: &'a Model, channels: &'a [Channel]) -> impl Iterator<Item = String> {
    let moves = model.machines.iter().flat_map(|machine| &machine.moves);
    moves.filter_map(|step| step_name(model, channels, &step.deed))
}

impl System {
    /// Each component's declaration, its family, and its position in that.
    fn components(&self) -> impl Iterator<Item = (&Machine, &Family, usize)> {
        let families = self.model.machines.iter().zip(&self.families);
        families.flat_map(|(machine, family)| (0..family.initial.len()).map(move |copy| (machine, family, copy)))
    }

    /// The family, the member and the copy that an invariant's cell stands for.
    fn locate(&self, cell: usize) -> (usize, usize, usize) {
        let number = self.families.partition_point(|family| family.first_cell <= cell) - 1;
        let (offset, copies) = (cell - self.families[number].first_cell, self.families[number].initial.len());
        (number, offset / copies, offset % copies)
    }

    /// The component that a cell belongs to.
    fn owner(&self, cell: usize) -> usize {
        let (family, _, copy) = self.locate(cell);
        self.families[family].first_component + copy
    }

    fn evaluate(&self, expr: &Expr, cell: impl Fn(usize) -> i64) -> Result<i128, String> {
        self.calculator.evaluate(self.formulas[&expr.span], cell)
    }

    fn names(&self) -> Names<'_> {
        Names { model: &self.model, constants: &self.constants, families: &self.families }
    }
}

/// The value, or words for how it misses the range.
fn within(value: i128, range: &Range) -> Result<i64, String> {
    let fitting = i64::try_from(value).ok().filter(|value| range.contains(value));
    fitting.ok_or_else(|| format!("{value}, outside {}..{}", range.start(), range.end()))
}
