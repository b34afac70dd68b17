//! Plans the loops and tests that visit a quantifier's range.
//!
//! The range is read from left to right, as `and` is. A variable's loop is made from the fewest leading conditions
//! that bound it, so that no condition is evaluated where an earlier one was meant to protect it. The bounds of outer
//! loops come from Fourier-Motzkin elimination of the inner variables, as when a compiler scans a polyhedron.

use super::linear::{Inequality, Unknown, project};
use crate::base::source::Source;
use crate::lang::ir::{BinaryOp, Bound, Expr, ExprKind, LoopLevel, Side, UnaryOp};
use std::ops::Range;

/// The most disjuncts that a quantifier's condition, such as `i == 1 or i == 5`, may have in disjunctive normal form.
/// An `or` that would make more is not used to derive loop bounds.
const MAX_CASES: usize = 16;

/// A formula in disjunctive normal form: at least one case holds, and a case is a list of inequalities that all hold.
type Cases = Vec<Vec<Inequality>>;

/// One conjunct of the condition that limits a quantifier's variables. For example, `0 <= i and i < n and xs[i] > 0`
/// has three.
struct Condition<'a> {
    expr: &'a Expr,
    /// The linear inequalities that `expr` implies, in disjunctive normal form. They are used to derive loop bounds for
    /// the quantified variables.
    cases: Cases,
    /// Whether `expr` is exactly equivalent to a conjunction of linear inequalities, as `i < n` is and `i != n` is not.
    /// The bounds of a quantifier's loop can then enforce it without an `if`.
    is_linear: bool,
    /// Whether the nest of loops that is being built for the quantifier already enforces `expr`, by an `if` or by a
    /// loop's bounds.
    is_placed: bool,
}

/// The error that a quantifier's range gives the variable `local` no lower or no upper bound, so that no loop can
/// enumerate it.
pub struct Unbounded {
    pub local: usize,
    pub side: Side,
}

/// The choice of which variable of a quantifier gets the next loop, inside those that are already in the loop nest.
struct NextLoop {
    local: usize,
    /// How many conjuncts of the quantifier's condition, counted from the left, it takes to bound the variable on both
    /// sides. For `i` in `0 <= i and i < n and xs[i] > 0`, it takes two.
    leading: usize,
    /// Whether the loop's bounds have to come from an `or` in the quantifier's condition, as in `i == 1 or i == 5`.
    with_cases: bool,
}

struct Planner<'a> {
    source: &'a Source,
    /// The quantifier's variables that have no loop yet, by their numbers among the locals.
    open: Vec<usize>,
    variables: Range<usize>,
    /// Whether a quantified variable's loop bounds may be derived from its square, as `i <= n` is from `i * i <= n`.
    /// Such bounds are loose, so they are a last resort.
    uses_squares: bool,
    /// The subexpressions of the quantifier's condition that are not linear in its variables, such as `xs[i]`. The
    /// inequalities from which loop bounds are derived treat each as an opaque unknown.
    atoms: Vec<&'a Expr>,
    conditions: Vec<Condition<'a>>,
    steps: Vec<LoopLevel>,
}

/// Plans the nest of loops and tests that enumerates the values which satisfy a quantifier's `range`, such as `0 <= i <
/// j < n`. `variables` are the numbers of the quantifier's own variables among the locals.
pub fn plan(source: &Source, range: &Expr, variables: Range<usize>) -> Result<Vec<LoopLevel>, Unbounded> {
    // A bound that is derived from a square, as in `i * i <= n`, is loose, so it is used only if there is no other.
    plan_with(source, range, variables.clone(), false).or_else(|_| plan_with(source, range, variables, true))
}

fn plan_with(
    source: &Source,
    range: &Expr,
    variables: Range<usize>,
    uses_squares: bool,
) -> Result<Vec<LoopLevel>, Unbounded> {
    let open = variables.clone().collect();
    let mut planner =
        Planner { source, open, variables, uses_squares, atoms: Vec::new(), conditions: Vec::new(), steps: Vec::new() };
    planner.split(range);
    while !planner.open.is_empty() {
        let NextLoop { local, leading, with_cases } = planner.next_loop()?;
        planner.place_tests(leading);
        planner.place_loop(local, leading, with_cases);
    }
    planner.place_tests(planner.conditions.len());
    Ok(planner.steps)
}

/// Whether `expr` is a simple read, such as `n` or `#xs`, that can hardly fail, unlike `p->size` or `a / b`. It may
/// then be evaluated as a loop bound, ahead of the conditions that are written before it.
fn is_plain(expr: &Expr) -> bool {
    match &expr.kind {
        ExprKind::Length(operand) => is_plain(operand),
        kind => matches!(kind, ExprKind::Local(_) | ExprKind::Name(_) | ExprKind::Argument(_) | ExprKind::Returned(_)),
    }
}

/// The conjunction of two formulas in disjunctive normal form. If it would have more than `MAX_CASES` disjuncts, `left`
/// alone is returned. That is safe, as a weaker formula only gives looser loop bounds.
fn both(left: Cases, right: &Cases) -> Cases {
    if left.len() * right.len() > MAX_CASES {
        return left;
    }
    left.iter().flat_map(|one| right.iter().map(move |other| [&one[..], other].concat())).collect()
}

impl<'a> Planner<'a> {
    /// Splits `expr`, a quantifier's condition such as `0 <= i and i < n`, at its top-level `and`s. Appends each
    /// conjunct to `conditions`, with the linear inequalities that it implies.
    fn split(&mut self, expr: &'a Expr) {
        if let ExprKind::Binary(BinaryOp::And, left, right) = &expr.kind {
            self.split(left);
            self.split(right);
            return;
        }
        let exact = self.comparison(expr, true);
        let is_linear = exact.is_some();
        let cases = exact.map_or_else(|| self.cases(expr, true), |case| vec![case]);
        self.conditions.push(Condition { expr, cases, is_linear, is_placed: false });
    }

    /// The inequalities that follow when `expr` has the truth value `holds`.
    fn cases(&mut self, expr: &'a Expr, holds: bool) -> Cases {
        match &expr.kind {
            ExprKind::Unary(UnaryOp::Not, operand) => self.cases(operand, !holds),
            ExprKind::Binary(operator @ (BinaryOp::And | BinaryOp::Or), left, right) => {
                let left = self.cases(left, holds);
                let right = self.cases(right, holds);
                let is_conjunction = (*operator == BinaryOp::And) == holds;
                if is_conjunction {
                    both(left, &right)
                } else if left.len() + right.len() > MAX_CASES {
                    vec![Vec::new()]
                } else {
                    [left, right].concat()
                }
            }
            _ => vec![self.comparison(expr, holds).into_iter().flatten().filter(|it| self.is_plain(it)).collect()],
        }
    }

    /// The inequalities that are equivalent to `expr` having the truth value `holds`. `None` unless `expr` is a
    /// comparison that can be written so.
    fn comparison(&mut self, expr: &'a Expr, holds: bool) -> Option<Vec<Inequality>> {
        use BinaryOp::*;
        let (operator, left, right) = match &expr.kind {
            ExprKind::Unary(UnaryOp::Not, operand) => return self.comparison(operand, !holds),
            ExprKind::Binary(operator, left, right) => (*operator, left, right),
            _ => return None,
        };
        // Each pair `(sign, gap)` stands for `sign * (right - left) >= gap`.
        let forms: &[(i128, i128)] = match (operator, holds) {
            (Less, true) | (GreaterOrEqual, false) => &[(1, 1)],
            (LessOrEqual, true) | (Greater, false) => &[(1, 0)],
            (Greater, true) | (LessOrEqual, false) => &[(-1, 1)],
            (GreaterOrEqual, true) | (Less, false) => &[(-1, 0)],
            (Equal, true) | (NotEqual, false) => &[(1, 0), (-1, 0)],
            _ => return None,
        };
        let difference = self.linear(right).plus(-1, &self.linear(left))?;
        let exact = forms.iter().map(|&(sign, gap)| Inequality::constant(-gap).plus(sign, &difference));
        let exact = exact.collect::<Option<Vec<_>>>()?;
        let mut inequalities = Vec::new();
        if self.uses_squares {
            inequalities.extend(exact.iter().flat_map(|it| self.without_squares(it)).flatten());
        }
        inequalities.extend(exact);
        Some(inequalities)
    }

    /// Derives linear inequalities from one that bounds squares of quantified variables from above: `i * i <= n` gives
    /// `i <= n` and `-i <= n`. Since the square must fit 64 bits, `i` and `-i` are also limited to `u32::MAX`.
    fn without_squares(&self, inequality: &Inequality) -> Vec<Option<Inequality>> {
        let square = |(&unknown, &factor): (&Unknown, &i128)| {
            let Unknown::Atom(atom) = unknown else { return None };
            let ExprKind::Binary(BinaryOp::Multiply, left, right) = &self.atoms[atom].kind else { return None };
            let (&ExprKind::Local(local), &ExprKind::Local(other)) = (&left.kind, &right.kind) else { return None };
            (local == other && factor < 0 && self.variables.contains(&local)).then_some((unknown, factor, local))
        };
        let squares: Vec<_> = inequality.terms.iter().filter_map(square).collect();
        let mut rest = inequality.clone();
        rest.terms.retain(|unknown, _| squares.iter().all(|(square, ..)| square != unknown));
        let limits = |&(_, factor, local): &(Unknown, i128, usize)| {
            let root = Inequality::unknown(Unknown::Variable(local));
            let most = Inequality::constant(u32::MAX.into());
            [1, -1].map(|sign| [rest.clone().plus(sign * factor, &root), most.clone().plus(sign, &root)])
        };
        squares.iter().flat_map(limits).flatten().collect()
    }

    /// Converts `expr` to a linear sum over the quantifier's variables. A subexpression that is not linear becomes an
    /// opaque unknown in `atoms`, and those with the same source text share one.
    fn linear(&mut self, expr: &'a Expr) -> Inequality {
        self.arithmetic(expr).unwrap_or_else(|| {
            let text = self.source.excerpt(expr.span);
            let known = self.atoms.iter().position(|atom| self.source.excerpt(atom.span) == text);
            let atom = known.unwrap_or_else(|| {
                self.atoms.push(expr);
                self.atoms.len() - 1
            });
            Inequality::unknown(Unknown::Atom(atom))
        })
    }

    fn arithmetic(&mut self, expr: &'a Expr) -> Option<Inequality> {
        let zero = Inequality::constant(0);
        match &expr.kind {
            ExprKind::Integer(value) => Some(Inequality::constant((*value).into())),
            ExprKind::Local(local) if self.variables.contains(local) => {
                Some(Inequality::unknown(Unknown::Variable(*local)))
            }
            ExprKind::Unary(UnaryOp::Negate, operand) => zero.plus(-1, &self.linear(operand)),
            ExprKind::Binary(BinaryOp::Add, left, right) => self.linear(left).plus(1, &self.linear(right)),
            ExprKind::Binary(BinaryOp::Subtract, left, right) => self.linear(left).plus(-1, &self.linear(right)),
            ExprKind::Binary(BinaryOp::Multiply, left, right) => match (self.linear(left), self.linear(right)) {
                (factor, other) | (other, factor) if factor.terms.is_empty() => zero.plus(factor.constant, &other),
                _ => None,
            },
            _ => None,
        }
    }

    fn atoms_of(&self, inequality: &Inequality) -> impl Iterator<Item = &'a Expr> {
        inequality.terms.keys().filter_map(|unknown| match unknown {
            Unknown::Atom(atom) => Some(self.atoms[*atom]),
            Unknown::Variable(_) => None,
        })
    }

    fn is_plain(&self, inequality: &Inequality) -> bool {
        self.atoms_of(inequality).all(is_plain)
    }

    /// Whether every quantifier variable that `expr` uses already has a loop in the nest, so that `expr` can be
    /// evaluated at this depth.
    fn is_ready(&self, expr: &Expr) -> bool {
        !expr.mentions(&|local| self.open.contains(&local))
    }

    /// Whether `inequality` can be a bound of the loop over the quantified variable `local`. It must mention `local`,
    /// and any other quantified variable in it must already have an enclosing loop.
    fn bounds_only(&self, inequality: &Inequality, local: usize) -> bool {
        let has = |other: usize| inequality.factor(Unknown::Variable(other)) != 0;
        self.open.iter().all(|&other| has(other) == (other == local))
            && self.atoms_of(inequality).all(|atom| self.is_ready(atom))
    }

    /// The bounds on the quantified variable `local` that follow from the first `leading` conjuncts of the quantifier's
    /// condition, in disjunctive normal form. Conjuncts with an `or` are used only if `with_cases` is set.
    fn limits(&self, local: usize, leading: usize, with_cases: bool) -> Cases {
        let conditions = self.conditions[..leading].iter().filter(|each| with_cases || each.cases.len() == 1);
        let cases = conditions.fold(vec![Vec::new()], |cases, condition| both(cases, &condition.cases));
        let others: Vec<usize> = self.open.iter().copied().filter(|&other| other != local).collect();
        let of_case = |mut case: Vec<Inequality>| {
            case.retain(|inequality| self.atoms_of(inequality).all(|atom| self.is_ready(atom)));
            let (mut limits, shared): (Vec<_>, Vec<_>) = case.into_iter().partition(|it| self.bounds_only(it, local));
            let written: Vec<_> = limits.iter().map(|limit| limit.side(local)).collect();
            let is_wanted =
                |it: &Inequality| it.side(local).is_some() && (self.is_plain(it) || !written.contains(&it.side(local)));
            limits.extend(project(shared, &others).into_iter().filter(is_wanted));
            limits
        };
        cases.into_iter().map(of_case).collect()
    }

    /// Which bound, lower or upper, the quantified variable `local` still lacks, given the first `leading` conjuncts of
    /// the quantifier's condition. For example, `0 <= i` alone lacks the upper one. `None` if it has both.
    fn open_side(&self, local: usize, leading: usize, with_cases: bool) -> Option<Side> {
        let cases = self.limits(local, leading, with_cases);
        let lacks = |side| cases.iter().any(|case| case.iter().all(|limit| limit.side(local) != Some(side)));
        [Side::Lower, Side::Upper].into_iter().find(|&side| lacks(side))
    }

    /// Picks the quantified variable that gets the next inner loop: the one that is bounded on both sides by the fewest
    /// leading conjuncts of the quantifier's condition. For `0 <= i and i < n and 0 <= j and j < i`, that is first `i`.
    /// Conjuncts with an `or` are used only if there is no other way.
    fn next_loop(&self) -> Result<NextLoop, Unbounded> {
        let counts: Vec<usize> = (1..=self.conditions.len()).collect();
        for with_cases in [false, true] {
            let needed = |&local: &usize| {
                let is_open = |&leading: &usize| self.open_side(local, leading, with_cases).is_some();
                let leading = counts.get(counts.partition_point(is_open)).filter(|leading| !is_open(leading))?;
                Some(NextLoop { local, leading: *leading, with_cases })
            };
            if let Some(found) = self.open.iter().filter_map(needed).min_by_key(|next| next.leading) {
                return Ok(found);
            }
        }
        let local = self.open[0];
        Err(Unbounded { local, side: self.open_side(local, counts.len(), true).unwrap_or(Side::Upper) })
    }

    /// Adds an `if` to a quantifier's loop nest for each of the first `leading` conjuncts of its condition that is not
    /// yet enforced, and whose variables all have loops. Stops at a nonlinear conjunct that cannot be tested yet, since
    /// it may protect the later ones, as a test for null protects a dereference.
    fn place_tests(&mut self, leading: usize) {
        for index in 0..leading {
            let Condition { expr, is_linear, is_placed, .. } = self.conditions[index];
            match (is_placed, self.is_ready(expr)) {
                (false, true) => {
                    self.steps.push(LoopLevel::Test(expr.clone()));
                    self.conditions[index].is_placed = true;
                }
                (false, false) if !is_linear => break,
                _ => {}
            }
        }
    }

    /// Adds the loop over the quantified variable `local` to the quantifier's loop nest. Its bounds come from the first
    /// `leading` conjuncts of the quantifier's condition, such as `0 <= i and i < n`. The conjuncts right after those
    /// tighten the bounds too, if they are linear and safe to evaluate early.
    fn place_loop(&mut self, local: usize, leading: usize, with_cases: bool) {
        let is_harmless = |each: &&Condition| each.is_linear && each.cases[0].iter().all(|it| self.is_plain(it));
        let longer = leading + self.conditions[leading..].iter().take_while(is_harmless).count();
        let leading = if self.open_side(local, longer, with_cases).is_none() { longer } else { leading };
        let bounds = |case: &Vec<Inequality>| case.iter().map(|limit| self.bound(limit, local)).collect();
        let cases = self.limits(local, leading, with_cases).iter().map(bounds).collect();
        self.steps.push(LoopLevel::Loop { local, cases });
        for index in 0..leading {
            let Condition { is_linear, cases, .. } = &self.conditions[index];
            let is_implied = *is_linear && cases[0].iter().all(|it| self.bounds_only(it, local));
            self.conditions[index].is_placed |= is_implied;
        }
        self.open.retain(|&other| other != local);
    }

    fn bound(&self, limit: &Inequality, local: usize) -> Bound {
        let own = limit.factor(Unknown::Variable(local));
        let sign = -own.signum();
        let terms = limit.terms.iter().filter(|(unknown, _)| **unknown != Unknown::Variable(local));
        let term = |(unknown, factor): (&Unknown, &i128)| match *unknown {
            Unknown::Atom(atom) => (sign * factor, self.atoms[atom].clone()),
            Unknown::Variable(other) => {
                (sign * factor, Expr { kind: ExprKind::Local(other), span: Default::default() })
            }
        };
        Bound {
            side: if own > 0 { Side::Lower } else { Side::Upper },
            divisor: own.abs(),
            constant: sign * limit.constant,
            terms: terms.map(term).collect(),
        }
    }
}
