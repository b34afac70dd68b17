//! Decides a bit by exhaustive, bit-parallel simulation. With few inputs, that is quicker than a SAT search.
//!
//! Each gate has a `u128` that holds its value in 128 rows of the truth table. Seven *inner* inputs vary between those
//! rows. The other, *outer* inputs are the bits of a counter, and each increment evaluates again only the gates that
//! depend on a changed bit.

use rustc_hash::FxHashMap;

use super::budget::Exhausted;
use super::circuit::{Bit, Circuit, Gate};
use super::sat::Model;

/// The number of circuit inputs whose combinations are simulated at once: 7 inputs give 128 rows of the truth table,
/// one for each bit of a `u128`.
const INNER_INPUTS: usize = 7;
const MAX_INPUTS: usize = 28;
/// A circuit's truth table is evaluated 128 rows at a time, with a counter that supplies the remaining inputs. The time
/// limit is checked whenever this bit of the counter changes, which is once in 256 rounds.
const CHECKED_INPUT: usize = 8;

/// A gate of the circuit, prepared for the bit-parallel evaluation of its truth table.
struct SimulatedGate {
    gate: Gate,
    /// For each operand, the index of the `u128` that holds its simulated values, and a mask to XOR that with, which is
    /// all ones for a negated operand.
    operands: [(usize, u128); 3],
    /// While the truth table is enumerated, a binary counter supplies some of the circuit's inputs. This is the lowest
    /// counter bit that the gate depends on, so the gate is evaluated again only when that bit changes.
    level: usize,
}

impl Circuit {
    fn inputs_of(&self, cone: &[usize]) -> Vec<usize> {
        cone.iter().copied().filter(|&gate| matches!(self.gates[gate], Gate::Input(_))).collect()
    }

    /// The most gate evaluations that [`Circuit::tabulate`] would make, or `None` if `cone` has too many inputs.
    pub(super) fn table_size(&self, cone: &[usize]) -> Option<u64> {
        let inputs = self.inputs_of(cone).len();
        (inputs <= MAX_INPUTS).then(|| (cone.len() as u64) << inputs.saturating_sub(INNER_INPUTS))
    }

    /// Finds inputs that make `goal` true. `cone` holds the gates that it depends on, in topological order.
    pub(super) fn tabulate(&self, goal: Bit, cone: &[usize]) -> Result<Option<Model>, Exhausted> {
        let inputs = self.inputs_of(cone);
        let (inner, outer) = inputs.split_at(inputs.len().min(INNER_INPUTS));
        let (schedule, positions) = self.schedule(cone, outer);
        let mut words = vec![0; schedule.len()];
        for (position, input) in inner.iter().enumerate() {
            words[positions[input]] = (0..u128::BITS).map(|row| u128::from(row >> position & 1) << row).sum();
        }
        let result = positions[&goal.gate()];
        let outer_places = Vec::from_iter(outer.iter().map(|input| positions[input]));
        for number in 0..1usize << outer.len() {
            let last_changed = number.trailing_zeros() as usize;
            if last_changed >= CHECKED_INPUT {
                self.budget.check(0)?;
            }
            for (position, &place) in outer_places.iter().enumerate().take(last_changed + 1) {
                words[place] = mask(number >> position & 1 == 1);
            }
            for (place, simulated) in
                schedule.iter().enumerate().skip(schedule.partition_point(|it| it.level > last_changed))
            {
                let [(a, not_a), (b, not_b), (c, not_c)] = simulated.operands;
                let a = words[a] ^ not_a;
                let b = words[b] ^ not_b;
                words[place] = match simulated.gate {
                    Gate::False | Gate::Input(_) => continue,
                    Gate::And(_) => a & b,
                    Gate::Xor(_) => a ^ b,
                    Gate::Majority(_) => a & b | (a | b) & (words[c] ^ not_c),
                    Gate::Choice(_) => a & b | !a & (words[c] ^ not_c),
                };
            }
            let rows = words[result] ^ mask(goal.is_negated());
            if rows != 0 {
                let holds = |gate: &usize| words[positions[gate]] >> rows.trailing_zeros() & 1 == 1;
                return Ok(Some(Model(cone.iter().copied().filter(holds).collect())));
            }
        }
        Ok(None)
    }

    /// Orders the gates in `cone` for enumerating their truth table, during which the inputs `outer` run as a binary
    /// counter. Gates whose inputs change most rarely come first, so that each round re-evaluates only a suffix. Also
    /// returns a map from a gate's index in the circuit to its position in that order.
    fn schedule(&self, cone: &[usize], outer: &[usize]) -> (Vec<SimulatedGate>, FxHashMap<usize, usize>) {
        let mut levels: FxHashMap<usize, usize> = outer.iter().copied().zip(0..).collect();
        for &gate in cone {
            let inherited = self.gates[gate].operands().iter().map(|operand| levels[&operand.gate()]).min();
            levels.entry(gate).or_insert(inherited.unwrap_or(MAX_INPUTS));
        }
        let mut order = cone.to_vec();
        order.sort_by_key(|gate| std::cmp::Reverse(levels[gate]));
        let positions: FxHashMap<usize, usize> = order.iter().copied().zip(0..).collect();
        let simulated = |index: &usize| {
            let gate = self.gates[*index];
            let operand = |bit: &Bit| (positions[&bit.gate()], mask(bit.is_negated()));
            let operands = std::array::from_fn(|position| gate.operands().get(position).map_or((0, 0), operand));
            SimulatedGate { gate, operands, level: levels[index] }
        };
        (order.iter().map(simulated).collect(), positions)
    }
}

fn mask(is_set: bool) -> u128 {
    if is_set { u128::MAX } else { 0 }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::analysis::solver::{Budget, Integer, Solver};
    use crate::base::interval::Interval;

    #[test]
    fn the_table_finds_exactly_the_products_that_exist() {
        let mut solver = Solver::new(Budget::new(Duration::MAX, usize::MAX));
        let [(x, is_x), (y, is_y)] = [Interval::new(-20, 30), Interval::new(2, 60)].map(|range| solver.unknown(range));
        let product = solver.times(&x, &y).0;
        for wanted in (-1250..1850).step_by(31) {
            let is_wanted = solver.equal(&product, &Integer::constant(wanted));
            let goal = solver.circuit.all([is_x, is_y, is_wanted]);
            let model = solver.circuit.tabulate(goal, &solver.circuit.cone(&[goal])).unwrap();
            let exists = (-20..=30).any(|x| (2..=60).any(|y| x * y == wanted));
            assert_eq!(model.map(|model| solver.value(&product, &model)), exists.then_some(wanted));
        }
    }
}
