//! Builds a [`System`]: evaluates a model's constants and ranges, and compiles its expressions.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail};

use super::names::{Names, Within};
use super::{Channel, Family, Range, System, size, step_names, within};
use crate::base::diagnostic::Diagnostic;
use crate::base::source::Span;
use crate::check::bind::model::{ModelPlace, bind_formula};
use crate::engine::{Calculator, Formula};
use crate::lang::ir::{Action, Expr, ExprKind};
use crate::lang::model::{Machine, Model, RangeExpr};

const MAX_COMPONENTS: usize = 1024;
const MAX_BUFFER: i64 = 64;
/// The most distinct messages that a model's channel can carry, and the most combinations of values that one transition
/// can pick nondeterministically with `choose`. Both are enumerated explicitly.
const MAX_ALTERNATIVES: usize = 1 << 16;

impl System {
    pub fn new(model: Model) -> Result<Self> {
        let mut builder = Builder {
            model: &model,
            calculator: Calculator::new()?,
            constants: Vec::new(),
            channels: Vec::new(),
            families: Vec::new(),
            formulas: HashMap::new(),
            watched: RefCell::default(),
        };
        builder.build()?;
        let Builder { calculator, constants, channels, families, formulas, watched, .. } = builder;
        Ok(Self { model, calculator, constants, channels, families, formulas, watched: watched.into_inner() })
    }
}

struct Builder<'a> {
    model: &'a Model,
    calculator: Calculator,
    constants: Vec<(String, i64)>,
    channels: Vec<Channel>,
    families: Vec<Family>,
    formulas: HashMap<Span, Formula>,
    watched: RefCell<HashSet<usize>>,
}

impl Builder<'_> {
    fn build(&mut self) -> Result<()> {
        let model = self.model;
        for constant in &model.constants {
            let value = self.value(Within::Nothing, &constant.initial, &[])?;
            self.constants.push((constant.name.text.clone(), value));
        }
        for channel in &model.channels {
            let fields = self.alternatives(channel.fields.iter(), channel.name.span, "messages")?;
            let capacity = channel.buffer.as_ref().map_or(Ok(0), |size| self.value_in(size, &(0..=MAX_BUFFER)))?;
            self.channels.push(Channel { fields, capacity: capacity as usize });
        }
        let mut first_component = 0;
        let mut first_cell = 0;
        for machine in &model.machines {
            let family = self.family(machine, first_component, first_cell)?;
            first_component += family.initial.len();
            first_cell += family.initial.len() * machine.members().count();
            self.families.push(family);
        }
        let steps = Vec::from_iter(step_names(model, &self.channels));
        for invariant in &model.invariants {
            if let Some(name) = invariant.after.iter().find(|name| !steps.contains(&name.text)) {
                let message = format!("no step is called `{}`", name.text);
                let mut error = self.error(name.span, message).suggest(&name.text, &steps);
                if let Some(step) = steps.iter().find(|step| step.split('.').next() == Some(&name.text)) {
                    error = error.help(format!("on a buffered channel, say which end, as in `{step}`"));
                }
                bail!(error);
            }
            self.compile(Within::Invariant, &invariant.condition)?;
        }
        Ok(())
    }

    fn family(&mut self, machine: &Machine, first_component: usize, first_cell: usize) -> Result<Family> {
        let indices = machine.index.as_ref().map_or(Ok(0..=0), |(_, interval)| self.range(interval))?;
        if first_component + size(&indices) > MAX_COMPONENTS {
            bail!(self.error(machine.name.span, format!("too many components: the limit is {MAX_COMPONENTS}")));
        }
        let ranges = machine.ranges.iter().map(|interval| self.range(interval)).collect::<Result<Vec<_>>>()?;
        let mut initial = Vec::from_iter(indices.clone().map(|index| vec![0, index]));
        for (earlier, (variable, range)) in machine.variables.iter().zip(&ranges).enumerate() {
            for values in &mut initial {
                let value = self.value(Within::Component(machine, earlier, None), &variable.initial, values)?;
                values.push(self.require_within(value.into(), range, variable.initial.span)?);
            }
        }
        let mut choices = Vec::new();
        for step in &machine.moves {
            let within = Within::Component(machine, machine.variables.len(), Some(step));
            for expr in step.guard.iter().map(|(guard, _)| guard).chain(step.arguments()) {
                self.compile(within, expr)?;
            }
            self.compile_actions(within, &step.actions)?;
            choices.push(self.alternatives(step.choices.iter().map(|(_, interval)| interval), step.span, "choices")?);
        }
        Ok(Family { indices, ranges, initial, choices, first_component, first_cell })
    }

    fn compile_actions(&mut self, within: Within, actions: &[Action]) -> Result<()> {
        for action in actions {
            if let Action::Assign { value: expr, .. } | Action::If { condition: expr, .. } = action {
                self.compile(within, expr)?;
            }
            if let Action::If { then, otherwise, .. } = action {
                self.compile_actions(within, then)?;
                self.compile_actions(within, otherwise)?;
            }
        }
        Ok(())
    }

    fn compile(&mut self, within: Within, expr: &Expr) -> Result<Formula> {
        if let Some(&formula) = self.formulas.get(&expr.span) {
            return Ok(formula);
        }
        self.require_integers(expr)?;
        let names = Names { model: self.model, constants: &self.constants, families: &self.families };
        let bound = bind_formula(&self.model.source, expr, &|leaf| {
            let place = names.resolve(within, leaf)?;
            if let Within::Invariant = within {
                self.watched.borrow_mut().extend(cells_of(&place));
            }
            Ok(place)
        })?;
        let formula = self.calculator.compile(&bound)?;
        self.formulas.insert(expr.span, formula);
        Ok(formula)
    }

    fn require_integers(&self, expr: &Expr) -> Result<()> {
        match &expr.kind {
            ExprKind::Float(_)
            | ExprKind::Text(_)
            | ExprKind::Sequence(..)
            | ExprKind::Length(_)
            | ExprKind::Cast(..) => {
                bail!(self.error(expr.span, "a model has only integers"))
            }
            ExprKind::Call(spec, _) => self.require_integers(&spec.body)?,
            _ => {}
        }
        for operand in expr.operands() {
            self.require_integers(operand)?;
        }
        Ok(())
    }

    /// Evaluates `expr` while the model is being built. `cells` are the values that it may read, such as a component's
    /// index and its earlier variables. The result must fit 32 bits, as Promela's integers do.
    fn value(&mut self, within: Within, expr: &Expr, cells: &[i64]) -> Result<i64> {
        let formula = self.compile(within, expr)?;
        let value = self.calculator.evaluate(formula, |cell| cells[cell]);
        let value = value.map_err(|why| self.error(expr.span, format!("this value is undefined: {why}")))?;
        self.require_within(value, &(-i64::from(i32::MAX)..=i32::MAX.into()), expr.span)
    }

    fn value_in(&mut self, expr: &Expr, range: &Range) -> Result<i64> {
        let value = self.value(Within::Nothing, expr, &[])?;
        self.require_within(value.into(), range, expr.span)
    }

    fn require_within(&self, value: i128, range: &Range, span: Span) -> Result<i64> {
        Ok(within(value, range).map_err(|outside| self.error(span, format!("this is {outside}")))?)
    }

    fn range(&mut self, RangeExpr { low, high }: &RangeExpr) -> Result<Range> {
        let range = self.value(Within::Nothing, low, &[])?..=self.value(Within::Nothing, high, &[])?;
        if range.is_empty() {
            bail!(self.error(Span { start: low.span.start, end: high.span.end }, "this range is empty"));
        }
        Ok(range)
    }

    /// Evaluates the bounds of `intervals`, the ranges of a message's fields or of a transition's nondeterministic
    /// choices. Fails if their Cartesian product is too large to enumerate. `noun` is "messages" or "choices", for the
    /// error.
    fn alternatives<'i>(
        &mut self,
        intervals: impl Iterator<Item = &'i RangeExpr>,
        span: Span,
        noun: &str,
    ) -> Result<Vec<Range>> {
        let ranges = intervals.map(|interval| self.range(interval)).collect::<Result<Vec<_>>>()?;
        if ranges.iter().map(size).fold(1, usize::saturating_mul) > MAX_ALTERNATIVES {
            bail!(
                self.error(span, format!("this has more than {MAX_ALTERNATIVES} possible {noun}"))
                    .help("narrow its ranges")
            );
        }
        Ok(ranges)
    }

    fn error(&self, span: Span, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(&self.model.source, span, message)
    }
}

/// The numbers of the model's variables that a read of `place` may touch. For an array element, that is the whole array
/// unless the index is a literal.
fn cells_of(place: &ModelPlace) -> Vec<usize> {
    match place {
        ModelPlace::Constant(_) => Vec::new(),
        ModelPlace::Cell(cell) => vec![*cell],
        ModelPlace::Element { first, index, indices } => {
            let may_be =
                |copy: i64| !matches!(index.kind, ExprKind::Integer(value) if i64::try_from(value) != Ok(copy));
            indices.clone().zip(*first..).filter(|&(copy, _)| may_be(copy)).map(|(_, cell)| cell).collect()
        }
    }
}
