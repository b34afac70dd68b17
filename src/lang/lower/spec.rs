//! Builds specs, calls of them, and quantifiers.

use super::check_names;
use super::expression::{Scope, height};
use super::range::{self, Unbounded};
use crate::base::diagnostic::Diagnostic;
use crate::base::source::{Source, Span};
use crate::lang::MAX_PARAMETERS;
use crate::lang::ir::{Expr, ExprKind, Local, LocalType, Quantified, Quantifier, Side, Spec, Step, TypeName, UnaryOp};
use crate::lang::parse::{Pair, Parsed, Rule, child, children, name, part, span};
use std::cell::Cell;
use std::collections::HashSet;
use std::sync::Arc;

const MAX_SPECS: usize = 256;
const MAX_QUANTIFIED: usize = 8;
/// How many quantified variables and parameters of a spec can be in scope at once.
const MAX_LOCALS: usize = 32;
/// The operators and operands of a range, which bound the time that it takes to plan.
const MAX_RANGE_NODES: usize = 500;
/// A call is compiled as a copy of its spec, so specs that call specs could double a file at each level.
const MAX_COPIED_NODES: usize = 20_000;
const BUILT_IN: [&str; 5] = ["old", "seq", "str", "hex", "print"];

/// The specs that can be called.
#[derive(Default)]
pub struct Specs {
    pub list: Vec<Arc<Spec>>,
    /// Also of those that are not built yet, for suggestions.
    names: Vec<String>,
    copied_nodes: Cell<usize>,
}

impl Specs {
    /// These and the ones that `items` define, each after those that it calls.
    pub fn with(&self, source: &Arc<Source>, items: &[Pair]) -> Parsed<Specs> {
        let written = || items.iter().filter(|item| item.as_rule() == Rule::spec);
        let names: Vec<_> = written().map(|spec| name(&part(spec, Rule::name))).collect();
        check_names(source, self.list.iter().map(|spec| &spec.name).chain(&names), "spec", MAX_SPECS)?;
        let callees = |spec: &Pair| -> HashSet<usize> {
            let calls = spec.clone().into_inner().flatten().filter(|pair| pair.as_rule() == Rule::callee);
            calls.filter_map(|callee| names.iter().position(|name| name.text == callee.as_str())).collect()
        };
        let mut waiting: Vec<_> = written().enumerate().map(|(number, spec)| (number, spec, callees(spec))).collect();
        let known = self.names.iter().cloned().chain(names.iter().map(|name| name.text.clone())).collect();
        let mut specs = Specs { list: self.list.clone(), names: known, copied_nodes: self.copied_nodes.clone() };
        while let Some(ready) = waiting.iter().position(|(.., callees)| callees.is_empty()) {
            let (number, pair, _) = waiting.remove(ready);
            let spec = Scope::new(source, &specs).spec(pair)?;
            specs.list.push(Arc::new(spec));
            waiting.iter_mut().for_each(|(.., callees)| _ = callees.remove(&number));
        }
        // Calls lead into a cycle within as many steps as there are specs.
        let callee_of = |caller| waiting.iter().find(|(number, ..)| *number == caller)?.2.iter().min().copied();
        match waiting.first().and_then(|&(first, ..)| waiting.iter().try_fold(first, |at, _| callee_of(at))) {
            None => Ok(specs),
            Some(at) => Err(Diagnostic::new(source, names[at].span, format!("`{}` calls itself", names[at].text))
                .help("a spec cannot be recursive; write it with a quantifier")),
        }
    }
}

/// How many nodes are compiled for it.
fn compiled_size(expr: &Expr) -> usize {
    let operands = || expr.operands().map(compiled_size).sum::<usize>();
    1 + match &expr.kind {
        ExprKind::Call(spec, _) => compiled_size(&spec.body) + operands(),
        ExprKind::Quantified(quantified) => planned_size(&quantified.steps) + compiled_size(&quantified.term),
        _ => operands(),
    }
}

fn planned_size(steps: &[Step]) -> usize {
    steps.iter().flat_map(Step::expressions).map(compiled_size).sum()
}

fn quantifier(text: &str) -> Quantifier {
    match text {
        "forall" | "∀" => Quantifier::Forall,
        "exists" | "∃" => Quantifier::Exists,
        "sum" | "∑" => Quantifier::Sum,
        "product" | "∏" => Quantifier::Product,
        "count" => Quantifier::Count,
        "max" => Quantifier::Max,
        _ => Quantifier::Min,
    }
}

impl Scope<'_> {
    fn spec(&self, pair: &Pair) -> Parsed<Spec> {
        let name = name(&part(pair, Rule::name));
        if BUILT_IN.contains(&name.text.as_str()) {
            return Err(self
                .error(name.span, format!("`{}` is built in", name.text))
                .help("give the spec another name"));
        }
        let parameters =
            children(pair, Rule::spec_parameter).map(|each| self.spec_parameter(&each)).collect::<Parsed<Vec<_>>>()?;
        check_names(self.source, parameters.iter().map(|parameter| &parameter.name), "parameter", MAX_PARAMETERS)?;
        let body = Scope { locals: &parameters, ..*self }.guard(&part(pair, Rule::guard))?;
        Ok(Spec { name, source: Arc::clone(self.source), parameters, height: height(&body), body })
    }

    fn spec_parameter(&self, pair: &Pair) -> Parsed<Local> {
        let written = part(pair, Rule::type_name);
        let kind = match (child(pair, Rule::kw_seq).is_some(), written.as_str()) {
            (false, "int") => LocalType::Int,
            (false, "bool") => LocalType::Bool,
            (true, "int") => LocalType::Ints,
            (true, "bool") => LocalType::Bools,
            (_, other) => {
                return Err(self
                    .error(span(&written), format!("a spec's parameter cannot have the type `{other}`"))
                    .help("the types are `int`, `bool`, `seq int` and `seq bool`; `int` takes any integer"));
            }
        };
        Ok(Local { name: name(&part(pair, Rule::name)), kind })
    }

    fn charge(&self, nodes: usize, span: Span) -> Parsed<()> {
        self.specs.copied_nodes.update(|copied| copied + nodes);
        if self.specs.copied_nodes.get() <= MAX_COPIED_NODES {
            return Ok(());
        }
        Err(self.error(span, "the specs and ranges of this property are too large").help(format!(
            "each call is a copy of its spec, and the copies may have {MAX_COPIED_NODES} operators and operands"
        )))
    }

    /// For the middle of a chained comparison, which is evaluated twice.
    pub(super) fn charge_copy(&self, expr: &Expr) -> Parsed<()> {
        self.charge(compiled_size(expr).saturating_sub(expr.size()), expr.span)
    }

    fn sequence_of(&self, callee: &Pair, mut arguments: Vec<Expr>) -> Parsed<ExprKind> {
        let written = (arguments.len() == 3).then(|| arguments.remove(2));
        let element = written.map(|written| match self.type_name(written.span)? {
            element @ (TypeName::Int | TypeName::Sized { .. } | TypeName::Bool | TypeName::Ptr) => Ok(element),
            _ => Err(self.error(written.span, "the elements of a sequence are integers")),
        });
        let [start, length] = <[Expr; 2]>::try_from(arguments).map_err(|_| {
            self.error(span(callee), "`seq` takes a pointer and a length").help("write `seq(values, n)`")
        })?;
        Ok(ExprKind::Sequence(Box::new(start), Box::new(length), element.transpose()?))
    }

    /// A call of a spec, or of `seq`.
    pub(super) fn application(&self, callee: &Pair, arguments: Vec<Expr>) -> Parsed<ExprKind> {
        let (text, given) = (callee.as_str(), arguments.len());
        if text == "seq" {
            return self.sequence_of(callee, arguments);
        }
        let Some(spec) = self.specs.list.iter().find(|spec| spec.name.text == text) else {
            return Err(self
                .error(span(callee), format!("cannot call `{text}`: there is no spec of that name"))
                .suggest(text, &self.specs.names)
                .help("an expression can read the program's memory, but never runs its code"));
        };
        if given != spec.parameters.len() {
            let wanted = spec.parameters.len();
            let message =
                format!("`{text}` takes {wanted} argument{}, not {given}", if wanted == 1 { "" } else { "s" });
            return Err(self.error(span(callee), message));
        }
        self.charge(compiled_size(&spec.body), span(callee))?;
        Ok(ExprKind::Call(Arc::clone(spec), arguments))
    }

    pub(super) fn quantified(&self, pair: &Pair, depth: usize) -> Parsed<ExprKind> {
        let variables: Vec<_> = children(pair, Rule::name).map(|each| name(&each)).collect();
        check_names(self.source, &variables, "quantified variable", MAX_QUANTIFIED)?;
        let own = variables.iter().map(|name| Local { name: name.clone(), kind: LocalType::Int });
        let (first, locals) = (self.locals.len(), self.locals.iter().cloned().chain(own).collect::<Vec<_>>());
        if locals.len() > MAX_LOCALS {
            return Err(self
                .error(variables[0].span, "quantifiers are nested too deeply")
                .help(format!("the limit is {MAX_LOCALS} variables and parameters at once")));
        }
        let scope = Scope { locals: &locals, ..*self };
        let unbounded = |Unbounded(local, side)| {
            let (name, side) = (&locals[local].name, if side == Side::Lower { "lower" } else { "upper" });
            self.error(name.span, format!("the range is unbounded: nothing gives `{}` its {side} bound", name.text))
                .help(format!("bound it by comparisons that are linear in it, as in `0 <= {} < n`", name.text))
        };
        let range = child(pair, Rule::range).ok_or_else(|| unbounded(Unbounded(first, Side::Lower)))?;
        let range = scope.nested(&part(&range, Rule::expression), depth)?;
        if range.size() > MAX_RANGE_NODES {
            return Err(self.error(range.span, "this range is too long").help("move a part of it into a spec"));
        }
        let term = scope.nested(&part(pair, Rule::expression), depth)?;
        [&range, &term].into_iter().try_for_each(|part| scope.require_scalar(part))?;
        let steps = range::plan(self.source, &range, first..locals.len()).map_err(unbounded)?;
        self.charge(planned_size(&steps).max(range.size()), range.span)?;
        let quantifier = quantifier(part(pair, Rule::quantifier).as_str());
        Ok(ExprKind::Quantified(Arc::new(Quantified { quantifier, variables, first, range, steps, term })))
    }

    fn is_sequence(&self, expr: &Expr) -> bool {
        match expr.kind {
            ExprKind::Local(local) => self.locals[local].kind.is_sequence(),
            ref kind => matches!(kind, ExprKind::Sequence(..)),
        }
    }

    pub(super) fn require_scalar(&self, expr: &Expr) -> Parsed<()> {
        if !self.is_sequence(expr) {
            return Ok(());
        }
        Err(self
            .error(expr.span, format!("`{}` is a sequence, not a value", self.source.excerpt(expr.span)))
            .help("take an element with `[i]` or the length with `#`, or pass it to a spec"))
    }

    /// What the program holds may turn out to be an array.
    fn require_sequence(&self, expr: &Expr) -> Parsed<()> {
        use ExprKind::*;
        if self.is_sequence(expr)
            || matches!(expr.kind, Name(_) | Field(..) | Index(..) | Unary(UnaryOp::Dereference, _))
        {
            return Ok(());
        }
        Err(self
            .error(expr.span, format!("`{}` is not a sequence", self.source.excerpt(expr.span)))
            .help("`seq(values, n)` makes one of a pointer and a length"))
    }

    /// Checks that sequences stand where they are expected among the operands, and nowhere else.
    pub(super) fn check_operands(&self, expr: &Expr) -> Parsed<()> {
        match &expr.kind {
            ExprKind::Quantified(_) => Ok(()),
            ExprKind::Length(sequence) => self.require_sequence(sequence),
            ExprKind::Index(base, index) => {
                matches!(base.kind, ExprKind::Local(_)).then(|| self.require_sequence(base)).transpose()?;
                self.require_scalar(index)
            }
            ExprKind::Call(spec, arguments) => spec.parameters.iter().zip(arguments).try_for_each(|(wanted, given)| {
                if wanted.kind.is_sequence() { self.require_sequence(given) } else { self.require_scalar(given) }
            }),
            ExprKind::Old(operand) if operand.mentions(&|local| local < self.locals.len()) => Err(self
                .error(expr.span, "`old` cannot use a variable of the quantifier around it")
                .help("it keeps one value from the call: put the whole quantifier inside `old(...)`")),
            _ => expr.operands().try_for_each(|operand| self.require_scalar(operand)),
        }
    }
}
