//! Goes through the inputs from the shortest sequences on, by enumeration or with the solver, whichever is quicker.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::inputs::{Input, Odometer, Shape};
use super::{Bounds, Method, Obstacle, SpecPair, Undecided, symbolic};
use crate::analysis::solver::Budget;
use crate::base::interval::Interval;
use crate::check::bind::compile_spec;
use crate::engine::{CompiledSpec, SpecArgument};
use crate::lang::MAX_PARAMETERS;
use crate::lang::ir::LocalType;

/// A search that can only refine a verdict, such as one for a better counterexample, gets the time limit divided by
/// this.
pub const EXTRA_SEARCH_SHARE: u32 = 15;
/// Making a counterexample smaller gets the time limit divided by this.
const SHRINKING_SHARE: u32 = 100;
/// Shrinking a counterexample takes many attempts. Each may use `1 / ATTEMPT_SHARE` of the time allowed for shrinking,
/// so that one hard attempt cannot use it all.
const ATTEMPT_SHARE: u32 = 4;
/// How many inputs a first, quick pass runs for each combination of sequence lengths. Without it, lengths that are hard
/// to decide could use up the time before longer ones with an obvious counterexample are reached.
const QUICK_PASS_INPUTS: u64 = 128;
/// How many inputs are run, for one combination of sequence lengths, before the SAT solver is considered. Their running
/// time predicts how long it would take to run all inputs.
const SAMPLE: u64 = 1024;

/// The kind of input to search for when a candidate function is compared with a reference function. The reference must
/// be defined on the input in every case.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// An input on which the candidate function gives another value than the reference function, or is undefined.
    Mismatch,
    /// An input on which the candidate function is undefined, as by a division by zero, though the reference function
    /// is not.
    Undefined,
    ReferenceDefined,
}

type Found = Result<Option<Input>, Obstacle>;

pub struct Search<'a> {
    pair: &'a SpecPair,
    pub compiled: [CompiledSpec; 2],
    bounds: Bounds,
    method: Method,
}

impl<'a> Search<'a> {
    pub fn new(pair: &'a SpecPair, bounds: Bounds, method: Method) -> Result<Search<'a>> {
        Ok(Search { pair, compiled: [compile_spec(&pair.specs[0])?, compile_spec(&pair.specs[1])?], bounds, method })
    }

    /// Finds a small input on which the two compared functions behave as `goal` asks, for example by giving different
    /// results. `None` if there is none within the limits on sequence lengths and values.
    pub fn find(&mut self, goal: Goal, budget: Budget) -> Result<Option<Input>, Undecided> {
        let early_witness = self.quick_pass(goal, budget.share(EXTRA_SEARCH_SHARE));
        // If a quick sample of inputs has already given a counterexample, the exhaustive search can only find a smaller
        // one. So it gets little time, and stops on reaching that counterexample's sequence lengths.
        let allowed = if early_witness.is_some() { budget.share(EXTRA_SEARCH_SHARE) } else { budget };
        let is_earlier = |shape: &Shape| early_witness.as_ref().is_none_or(|input| input.lengths != shape.lengths);
        for shape in self.shapes().take_while(is_earlier) {
            match self.decide(goal, &shape, allowed) {
                Ok(None) => {}
                Ok(Some(input)) => return Ok(Some(self.shrink(goal, shape, input, budget.share(SHRINKING_SHARE)))),
                Err(_) if early_witness.is_some() => break,
                Err(obstacle) => return Err(Undecided { obstacle, length: shape.longest() }),
            }
        }
        Ok(early_witness)
    }

    /// Whether `input` is of the kind that `goal` asks for, found by running the two compiled functions on it. Every
    /// answer of the SAT solver is confirmed this way.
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

    /// Divides all inputs within the bounds into one set for each combination of sequence lengths, from the shortest
    /// sequences on.
    fn shapes(&self) -> impl Iterator<Item = Shape> + use<'a> {
        let kinds = self.pair.reference().parameters.iter().map(|parameter| parameter.kind);
        let bounds = self.bounds;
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

    /// Looks for an obvious counterexample by running the first few inputs for every combination of sequence lengths.
    /// It does nothing if the user has chosen a search method.
    fn quick_pass(&mut self, goal: Goal, budget: Budget) -> Option<Input> {
        if self.method != Method::Auto {
            return None;
        }
        let mut shapes = self.shapes().take_while(|_| budget.check(0).is_ok());
        shapes.find_map(|shape| {
            self.enumerate(goal, &shape, &mut Odometer::new(&shape.ranges), QUICK_PASS_INPUTS, budget).ok()?
        })
    }

    /// Runs the two compared functions on the next `count` inputs that the enumerator `odometer` yields. Returns the
    /// first input of the kind that `goal` asks for, such as one on which they disagree.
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

    /// Searches `shape`, a set of inputs with fixed sequence lengths, for one that meets `goal`. It enumerates or asks
    /// the SAT solver, as the user has chosen or as seems quicker.
    fn decide(&mut self, goal: Goal, shape: &Shape, budget: Budget) -> Found {
        let mut odometer = Odometer::new(&shape.ranges);
        let start = Instant::now();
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
            // `estimate` is the time to try every input by brute force. The SAT solver may be much faster, but is
            // unpredictable, so it gets a quarter of that time before brute force takes over.
            Some(estimate) => self
                .solve(goal, shape, budget.at_most(estimate / 4))
                .or_else(|_| self.enumerate(goal, shape, &mut odometer, u64::MAX, budget)),
        }
    }

    /// Shrinks the counterexample `input` to one with the same sequence lengths whose values are nearer to zero. The
    /// ranges of all values are narrowed together first, and then that of each value in turn.
    fn shrink(&mut self, goal: Goal, mut shape: Shape, mut input: Input, budget: Budget) -> Input {
        let count = shape.ranges.len();
        for places in std::iter::once(0..count).chain((0..count).map(|place| place..place + 1)) {
            for radius in [0, 1, 2].into_iter().chain((1..32).map(|power| 1 << (2 * power))) {
                let mut narrow = shape.clone();
                for range in &mut narrow.ranges[places.clone()] {
                    *range = Interval::new(range.nearest(0) - radius, range.nearest(0) + radius).clamped(*range);
                }
                let found = if narrow.contains(&input) {
                    Some(input.clone())
                } else {
                    self.decide(goal, &narrow, budget.share(ATTEMPT_SHARE)).ok().flatten()
                };
                if let Some(found) = found {
                    shape = narrow;
                    input = found;
                    break;
                }
            }
        }
        input
    }
}

/// The values of `input` as arguments for a compiled spec. The array avoids an allocation for each input, and only its
/// first `input.lengths.len()` entries are meaningful.
pub fn arguments(input: &Input) -> [SpecArgument<'_>; MAX_PARAMETERS] {
    let mut arguments = [const { SpecArgument::Int(0) }; MAX_PARAMETERS];
    for (argument, (values, is_sequence)) in arguments.iter_mut().zip(input.arguments()) {
        *argument = if is_sequence { SpecArgument::Seq(values) } else { SpecArgument::Int(values[0].into()) };
    }
    arguments
}
