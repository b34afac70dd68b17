//! Asks batsat, a CDCL SAT solver, whether a bit of a circuit can be true. Each question gets a new solver, with the
//! Tseitin encoding of only those gates that the bit depends on.

use batsat::{Callbacks, ClauseKind, Lit, Solver, SolverInterface, SolverOpts, lbool};
use rustc_hash::{FxHashMap, FxHashSet};

use super::budget::{Budget, Exhausted};
use super::circuit::{Bit, Circuit, Gate};

/// The memory that batsat takes for a variable, a clause and a literal, with the slack of its growing vectors.
const VARIABLE_BYTES: usize = 256;
const CLAUSE_BYTES: usize = 48;
const LITERAL_BYTES: usize = 8;
/// Evaluating this many gates, while enumerating a circuit's truth table, takes about as long as one conflict in the
/// SAT solver. The ratio is used to divide the time between those two ways of deciding a query.
const GATES_PER_CONFLICT: u64 = 1 << 15;
/// The least number of conflicts that the SAT solver is allowed, before a query with few inputs is decided by its full
/// truth table instead.
const FEW_CONFLICTS: u64 = 16;

/// A satisfying assignment, as the set of gates that are true. An input that the question does not depend on is false.
#[derive(Default)]
pub struct Model(pub(super) FxHashSet<usize>);

impl Model {
    /// Whether `bit` is true. The bit must have been built before the model was found.
    pub fn holds(&self, bit: Bit) -> bool {
        self.0.contains(&bit.gate()) != bit.is_negated()
    }
}

/// The callbacks that stop batsat when it has used up the budget or its conflicts. Each learnt clause is one conflict.
struct Limits {
    budget: Budget,
    bytes: usize,
    conflicts_left: u64,
}

impl Callbacks for Limits {
    fn on_new_clause(&mut self, clause: &[Lit], kind: ClauseKind) {
        if matches!(kind, ClauseKind::Learnt) {
            self.bytes += clause_bytes(clause.len());
            self.conflicts_left = self.conflicts_left.saturating_sub(1);
        }
    }

    fn on_delete_clause(&mut self, clause: &[Lit]) {
        self.bytes = self.bytes.saturating_sub(clause_bytes(clause.len()));
    }

    fn stop(&self) -> bool {
        self.conflicts_left == 0 || self.budget.check(self.bytes).is_err()
    }
}

fn clause_bytes(literals: usize) -> usize {
    CLAUSE_BYTES + literals * LITERAL_BYTES
}

impl Circuit {
    /// Finds inputs that make `goal` true, or `None` if there are none. The SAT solver may take up to `conflicts`
    /// conflicts. Beyond that the result is [`Exhausted::Time`], but later questions can still be asked.
    pub(super) fn solve(&mut self, goal: Bit, conflicts: u64) -> Result<Option<Model>, Exhausted> {
        self.check()?;
        if goal == Bit::FALSE {
            return Ok(None);
        }
        let cone = self.cone(&[goal]);
        let table = self.table_size(&cone).map(|size| size / GATES_PER_CONFLICT).filter(|&cost| cost <= conflicts);
        let Some(cost) = table else { return self.search(goal, &cone, conflicts) };
        // The SAT solver's time cannot be predicted, so it gets about a quarter of what evaluating the whole truth
        // table would cost, and the table is the fallback.
        match self.search(goal, &cone, FEW_CONFLICTS + cost / 4) {
            Err(Exhausted::Time) => self.tabulate(goal, &cone),
            answer => answer,
        }
    }

    /// Runs batsat on `cone`, the gates that `goal` depends on.
    fn search(&self, goal: Bit, cone: &[usize], conflicts: u64) -> Result<Option<Model>, Exhausted> {
        let bytes = self.bytes() + cone.len() * (VARIABLE_BYTES + 6 * clause_bytes(3));
        let limits = Limits { budget: self.budget, bytes, conflicts_left: conflicts };
        let mut solver = Solver::new(SolverOpts::default(), limits);
        self.budget.check(bytes)?;
        let variables: FxHashMap<_, _> = cone.iter().map(|&gate| (gate, solver.new_var_default())).collect();
        let literal = |bit: Bit| Lit::new(variables[&bit.gate()], !bit.is_negated());
        let mut buffer = Vec::new();
        let mut add = |clause: &[Lit]| {
            clause.clone_into(&mut buffer);
            solver.add_clause_reuse(&mut buffer);
        };
        for gate in cone {
            define(Lit::new(variables[gate], true), self.gates[*gate], literal, &mut add);
        }
        add(&[literal(goal)]);
        match solver.solve_limited(&[]) {
            answer if answer == lbool::FALSE => Ok(None),
            answer if answer == lbool::TRUE => {
                let holds = |gate: &usize| solver.value_var(variables[gate]) == lbool::TRUE;
                Ok(Some(Model(cone.iter().copied().filter(holds).collect())))
            }
            _ => Err(self.budget.check(solver.cb().bytes).err().unwrap_or(Exhausted::Time)),
        }
    }

    /// The cone of influence of `bits`: the gates that they depend on, in topological order.
    pub(super) fn cone(&self, bits: &[Bit]) -> Vec<usize> {
        let mut seen = FxHashSet::default();
        let mut open = Vec::from_iter(bits.iter().map(|bit| bit.gate()));
        while let Some(gate) = open.pop() {
            if seen.insert(gate) {
                open.extend(self.gates[gate].operands().iter().map(|operand| operand.gate()));
            }
        }
        let mut cone = Vec::from_iter(seen);
        cone.sort_unstable();
        cone
    }

    /// A model that gives the values of `bits` when all inputs are false.
    pub(super) fn at_zero(&self, bits: &[Bit]) -> Model {
        self.evaluate(self.cone(bits), Model::default())
    }

    /// Completes `model` by evaluating `gates`, which are in topological order, from the inputs that it has.
    pub(super) fn evaluate(&self, gates: impl IntoIterator<Item = usize>, mut model: Model) -> Model {
        for index in gates {
            let holds = match self.gates[index] {
                Gate::False | Gate::Input(_) => false,
                Gate::And([left, right]) => model.holds(left) && model.holds(right),
                Gate::Xor([left, right]) => model.holds(left) != model.holds(right),
                Gate::Majority(bits) => bits.into_iter().filter(|&bit| model.holds(bit)).count() >= 2,
                Gate::Choice([test, then, otherwise]) => model.holds(if model.holds(test) { then } else { otherwise }),
            };
            if holds {
                model.0.insert(index);
            }
        }
        model
    }
}

/// Adds the clauses of the Tseitin encoding, which say that `output` is the value of `gate`.
fn define(output: Lit, gate: Gate, literal: impl Fn(Bit) -> Lit, add: &mut impl FnMut(&[Lit])) {
    let mut with_dual = |clause: [Lit; 3]| {
        add(&clause);
        add(&clause.map(|literal| !literal));
    };
    match gate {
        Gate::False => add(&[!output]),
        Gate::Input(_) => {}
        Gate::And(bits) => {
            let [left, right] = bits.map(literal);
            add(&[!output, left]);
            add(&[!output, right]);
            add(&[output, !left, !right]);
        }
        Gate::Xor(bits) => {
            let [left, right] = bits.map(literal);
            for (left, right) in [(left, right), (!left, !right)] {
                add(&[!output, left, right]);
                add(&[output, !left, right]);
            }
        }
        Gate::Majority(bits) => {
            let [first, second, third] = bits.map(literal);
            for [a, b] in [[first, second], [first, third], [second, third]] {
                with_dual([!output, a, b]);
            }
        }
        Gate::Choice(bits) => {
            let [test, then, otherwise] = bits.map(literal);
            with_dual([!output, then, otherwise]);
            for (test, value) in [(test, then), (!test, otherwise)] {
                add(&[!test, !output, value]);
                add(&[!test, output, !value]);
            }
        }
    }
}
