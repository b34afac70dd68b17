//! Components with state, and properties checked against a design.
//!
//! Each component of a model becomes an automaton over its own states and values, and `verify` composes those as it
//! does any others. Guards and actions are compiled by the engine, so they mean what they do in a property.
//!
//! `build` and `names` make a [`System`] of a parsed model. `unfold` makes the automata, and `lower` joins them into a
//! network, on which `invariants` and `properties` run their checks. `promela` and `term` export a model for SPIN.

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
pub use self::properties::{Properties, PropertyCounterexample, Unknown};
pub use self::unfold::Fault;
use crate::base::source::Span;
use crate::engine::{Calculator, Formula};
use crate::lang::ir::Expr;
use crate::lang::model::{Interaction, Machine, Model};

type Range = RangeInclusive<i64>;

/// A model of communicating components, ready to be verified: its constants are evaluated, and its expressions are
/// compiled.
pub struct System {
    model: Model,
    calculator: Calculator,
    constants: Vec<(String, i64)>,
    channels: Vec<Channel>,
    families: Vec<Family>,
    /// The compiled form of each expression in the model file, keyed by the expression's source span.
    formulas: HashMap<Span, Formula>,
    /// What the model's invariants may read: components' variables, and tests of whether a component is in a given
    /// state. Each is given by its number in the model-wide numbering that [`Family`] explains.
    watched: HashSet<usize>,
}

struct Channel {
    fields: Vec<Range>,
    capacity: usize,
}

/// The copies of one `component` declaration of a model, of which there is one for each value of its index, as in
/// `worker[0]` and `worker[1]`.
///
/// A compiled expression reads its operands from numbered *cells*. For a guard or an action, the cells are the *values*
/// of its own copy:
///
/// ```text
/// | state | index | variables ... | during a move: choices ..., received values ... |
/// ```
///
/// An invariant can read every copy, so its cells are numbered across the model. Each *member* of the component, which
/// is a variable or a test of whether it is in a given state, has the cell `first_cell + member * copies + copy`.
struct Family {
    indices: Range,
    /// The declared range of values of each of the component's variables.
    ranges: Vec<Range>,
    /// For each copy of the component, its initial values: its state, its index, and then its variables.
    initial: Vec<Vec<i64>>,
    /// For each transition of the component, the ranges of the names after `choose`, whose values are picked
    /// nondeterministically.
    choices: Vec<Vec<Range>>,
    /// The index of this declaration's first copy in the list of all the model's components. Its other copies follow.
    first_component: usize,
    first_cell: usize,
}

/// Identifies a value that a model's invariant reads, such as `worker[1].count`: the `component` declaration
/// (`worker`), its variable or named state (`count`), and the copy of the component (1).
struct CellOwner {
    family: usize,
    member: usize,
    copy: usize,
}

// Indices into the vector of one component's values, which holds its state, its index among its copies, and then its
// variables.
const STATE: usize = 0;
const INDEX: usize = 1;
const VARIABLES: usize = 2;

impl Machine {
    /// The names that an invariant can write after this component's name and a dot, as in `shop.due`: first its
    /// variables, and then its states. A name's position in this list is its number.
    fn members(&self) -> impl Iterator<Item = &str> + Clone {
        let variables = self.variables.iter().map(|variable| &variable.name);
        variables.chain(self.states.iter().map(|state| &state.name)).map(|name| name.text.as_str())
    }

    fn name_of(&self, index: i64) -> String {
        if self.index.is_some() { format!("{}[{index}]", self.name.text) } else { self.name.text.clone() }
    }
}

fn size(range: &Range) -> usize {
    (range.end() - range.start() + 1) as usize
}

/// The Cartesian product of `ranges`.
fn combinations(ranges: &[Range]) -> Vec<Vec<i64>> {
    ranges.iter().fold(vec![Vec::new()], |shorter, range| {
        shorter.iter().flat_map(|start| range.clone().map(move |value| [&start[..], &[value]].concat())).collect()
    })
}

/// The name in the label of a model's transition that performs `interaction`: the name of its event or channel, or
/// `None` if it is internal. On a buffered channel `c`, sending and receiving are separate transitions, `c.send` and
/// `c.receive`.
fn step_name(model: &Model, channels: &[Channel], interaction: &Interaction) -> Option<String> {
    let (channel, end) = match interaction {
        Interaction::Internal => return None,
        Interaction::Event(name, _) => return Some(name.clone()),
        Interaction::Send(channel, _) => (*channel, "send"),
        Interaction::Receive(channel, _) => (*channel, "receive"),
    };
    let name = &model.channels[channel].name.text;
    Some(if channels[channel].capacity == 0 { name.clone() } else { format!("{name}.{end}") })
}

fn step_names<'a>(model: &'a Model, channels: &'a [Channel]) -> impl Iterator<Item = String> {
    let moves = model.machines.iter().flat_map(|machine| &machine.moves);
    moves.filter_map(|step| step_name(model, channels, &step.interaction))
}

impl System {
    /// Iterates over the model's components, such as `worker[0]` and `worker[1]`. Each comes as its declaration, the
    /// `Family` that describes all copies of that declaration, and its own number among those copies.
    fn components(&self) -> impl Iterator<Item = (&Machine, &Family, usize)> {
        let families = self.model.machines.iter().zip(&self.families);
        families.flat_map(|(machine, family)| (0..family.initial.len()).map(move |copy| (machine, family, copy)))
    }

    fn locate(&self, cell: usize) -> CellOwner {
        let family = self.families.partition_point(|family| family.first_cell <= cell) - 1;
        let offset = cell - self.families[family].first_cell;
        let copies = self.families[family].initial.len();
        CellOwner { family, member: offset / copies, copy: offset % copies }
    }

    /// The index of the model's component to which `cell` belongs. A cell is the model-wide number of one component's
    /// variable, or of a test of whether that component is in a given state.
    fn owner(&self, cell: usize) -> usize {
        let CellOwner { family, copy, .. } = self.locate(cell);
        self.families[family].first_component + copy
    }

    fn evaluate(&self, expr: &Expr, cell: impl Fn(usize) -> i64) -> Result<i128, String> {
        self.calculator.evaluate(self.formulas[&expr.span], cell)
    }

    fn names(&self) -> Names<'_> {
        Names { model: &self.model, constants: &self.constants, families: &self.families }
    }
}

/// Returns `value` if it lies in `range`, and otherwise text for a message, such as `7, outside 0..3`.
fn within(value: i128, range: &Range) -> Result<i64, String> {
    let fitting = i64::try_from(value).ok().filter(|value| range.contains(value));
    fitting.ok_or_else(|| format!("{value}, outside {}..{}", range.start(), range.end()))
}
