//! Goes through the inputs from the shortest sequences on, by enumeration or with the solver, whichever is quicker.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::inputs::{Input, Odometer, Shape};
use super::{Bounds, Method, Obstacle, Pair, Unsettled, symbolic};
use crate::analysis::solver::Budget;
use crate::base::interval::Interval;
use crate::check::bind::compile_spec;
use crate::engine::{CompiledSpec, SpecArgument};
use crate::lang::MAX_PARAMETERS;
use crate::lang::ir::LocalType;

/// A verdict waits for a better witness, or for a remark, for one part in so many of the time.
pub const AFTERTHOUGHT: u32 = 15;
/// The same for making a witness smaller, and the parts of that which one attempt gets.
const SHRINKING: u32 = 100;
const ATTEMPTS: u32 = 4;
/// How many inputs of each shape are run at the outset, in case a hard shape hides an easy witness behind it.
const GLANCE: u64 = 128;
/// How many inputs of a shape are run before the solver is asked. They tell how long all of them would take.
const SAMPLE: u64 = 1024;

/// What is wanted of an input. The reference has a value on it in any case.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// The candidate has another value, or none.
    Mismatch,
    /// The candidate has no value.
    Undefined,
    ReferenceDefined,
}

type Found = Result<Option<Input>, Obstacle>;

pub struct Search<'a> {
    pair: &'a Pair,
    pub compiled: [CompiledSpec; 2],
    bounds: Bounds,
    method: Method,
}

impl<'a> Search<'a> {
    pub fn new(pair: &'a Pair, bounds: Bounds, method: Method) -> Result<Search<'a>> {
        Ok(Search { pair, compiled: [compile_spec(&pair.0[0])?, compile_spec(&pair.0[1])?], bounds, method })
    }

    /// A small input that meets the goal, or `None` if none within the bounds does.
    pub fn find(&mut self, goal: Goal, budget: Budget) -> Result<Option<Input>, Unsettled> {
        let glimpsed = self.glance(goal, budget.share(AFTERTHOUGHT));
        let allowed = if glimpsed.is_some() { budget.share(AFTERTHOUGHT) } else { budget };
        let is_before_glimpse = |shape: &Shape| glimpsed.as_ref().is_none_or(|input| input.lengths != shape.lengths);
        for shape in self.shapes().take_while(is_before_glimpse) {
            match self.settle(goal, &shape, allowed) {
                Ok(None) => {}
                Ok(Some(input)) => return Ok(Some(self.shrink(goal, shape, input, budget.share(SHRINKING)))),
                Err(_) if glimpsed.is_some() => break,
                Err(obstacle) => return Err(Unsettled { obstacle, length: shape.longest() }),
            }
        }
        Ok(glimpsed)
    }

    /// Asks the evaluator, which has the last word on every input.
    pub fn meets(&mut self, goal: Goal, input: &Input) -> Result<bool, Obstacle> {
        let arguments = arguments(input);
        let mut value = |side: usize| match self.compiled[side].call(&arguments[..input.lengths.len()]) {
            Err(undefined) if undefined.is_too_long() => Err(Obstacle::HugeRange),
            result => Ok(result.ok()),
        };
        let Some(reference) = value(0)? else { return Ok(false) };
        Ok(match goal {
            Goal::Mismatch => value(1)? != Some(reference),
            Goal::Undefined => value(1)?.is_none(),
            Goal::ReferenceDefined => true,
        })
    }

    fn shapes(&self) -> impl Iterator<Item = Shape> + use<'a> {
        let (kinds, bounds) = (self.pair.reference().parameters.iter().map(|parameter| parameter.kind), self.bounds);
        let most = |kind: LocalType| Interval::new(0, if kind.is_sequence() { bounds.max_len as i128 } else { 0 });
        let pair = self.pair;
        let mut odometer = Odometer::new(&kinds.clone().map(most).collect::<Vec<_>>());
        std::iter::from_fn(move || {
            let mut shape = Shape { lengths: Vec::new(), ranges: Vec::new() };
            let lengths = odometer.advance()?;
            let elements = pair.element_range(bounds.range, lengths.iter().sum::<i64>() as usize);
            for (kind, &length) in kinds.clone().zip(lengths) {
                let length = kind.is_sequence().then_some(length as usize);
                let range = match kind {
                    LocalType::Bool | LocalType::Bools => Interval::TRUTH,
                    LocalType::Int => bounds.range,
                    LocalType::Ints => elements,
                };
                shape.lengths.push(length);
                shape.ranges.extend(std::iter::repeat_n(range, length.unwrap_or(1)));
            }
            Some(shape)
        })
    }

    fn glance(&mut self, goal: Goal, budget: Budget) -> Option<Input> {
        let is_wanted = self.method == Method::Auto;
        let mut shapes = self.shapes().take_while(|_| is_wanted && budget.check(0).is_ok());
        shapes.find_map(|shape| self.enumerate(goal, &shape, &mut Odometer::new(&shape.ranges), GLANCE, budget).ok()?)
    }

    /// Runs up to `count` more inputs.
    fn enumerate(&mut self, goal: Goal, shape: &Shape, odometer: &mut Odometer, count: u64, budget: Budget) -> Found {
        let mut input = shape.input(&[]);
        for _ in 0..count {
            let Some(values) = odometer.advance() else { break };
            budget.check(0)?;
            values.clone_into(&mut input.values);
            if self.meets(goal, &input)? {
                return Ok(Some(input));
            }
        }
        Ok(None)
    }

    fn solve(&mut self, goal: Goal, shape: &Shape, budget: Budget) -> Found {
        match symbolic::solve(self.pair, goal, shape, budget)? {
            Some(input) if !self.meets(goal, &input)? => Err(Obstacle::Unconfirmed),
            found => Ok(found),
        }
    }

    fn settle(&mut self, goal: Goal, shape: &Shape, budget: Budget) -> Found {
        let (mut odometer, start) = (Odometer::new(&shape.ranges), Instant::now());
        match self.method {
            Method::Enumerate => return self.enumerate(goal, shape, &mut odometer, u64::MAX, budget),
            Method::Solve => return self.solve(goal, shape, budget),
            Method::Auto => {}
        }
        let sampled = self.enumerate(goal, shape, &mut odometer, SAMPLE, budget)?;
        if sampled.is_some() || shape.size() <= SAMPLE as f64 {
            return Ok(sampled);
        }
        let seconds = start.elapsed().as_secs_f64() * shape.size() / SAMPLE as f64;
        match Duration::try_from_secs_f64(seconds).ok().filter(|estimate| *estimate < budget.time_left()) {
            None => self.solve(goal, shape, budget),
            // Nobody knows how long the solver will take. If it is not much quicker, little is lost.
            Some(estimate) => self
                .solve(goal, shape, budget.at_most(estimate / 4))
                .or_else(|_| self.enumerate(goal, shape, &mut odometer, u64::MAX, budget)),
        }
    }

    /// An input of the same shape whose values are nearer to zero: all of them, and then each in turn.
    fn shrink(&mut self, goal: Goal, mut shape: Shape, mut input: Input, budget: Budget) -> Input {
        let count = shape.ranges.len();
        for places in std::iter::once(0..count).chain((0..count).map(|place| place..place + 1)) {
            for radius in [0, 1, 2].into_iter().chain((1..32).map(|power| 1 << (2 * power))) {
                let mut narrow = shape.clone();
                for range in &mut narrow.ranges[places.clone()] {
                    *range = Interval::new(range.nearest(0) - radius, range.nearest(0) + radius).clamped(*range);
                }
                let found = match narrow.contains(&input) {
                    true => Some(input.clone()),
                    false => self.settle(goal, &narrow, budget.share(ATTEMPTS)).ok().flatten(),
                };
                if let Some(found) = found {
                    (shape, input) = (narrow, found);
                    break;
                }
            }
        }
        input
    }
}

/// The first so many as the input has parameters are its own.
pub fn arguments(input: &Input) -> [SpecArgument<'_>; MAX_PARAMETERS] {
    let mut arguments = [const { SpecArgument::Int(0) }; MAX_PARAMETERS];
    for (argument, (values, is_sequence)) in arguments.iter_mut().zip(input.arguments()) {
        *argument = if is_sequence { SpecArgument::Seq(values) } else { SpecArgument::Int(values[0].into()) };
    }
    arguments
}
