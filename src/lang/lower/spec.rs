//! Builds specs, calls of them, and quantifiers.

use super::check_names;
use super::expression::{Scope, context, height};
use super::range::{self, Unbounded};
use crate::base::diagnostic::Diagnostic;
use crate::base::source::Span;
use crate::base::text::count;
use crate::lang::MAX_PARAMETERS;
use crate::lang::ir::{
    BinaryOp, Expr, ExprKind, Local, LocalType, LoopLevel, Quantified, Quantifier, Side, Spec, TypeName, UnaryOp,
};
use crate::lang::parse::{Pair, Parsed, Rule, child, children, name, part, span};
use std::cell::Cell;
use std::collections::HashSet;
use std::sync::Arc;

const MAX_SPECS: usize = 256;
const MAX_QUANTIFIED: usize = 8;
/// The most local names that can be in scope at once, counting the variables of all enclosing quantifiers and the
/// parameters of the enclosing `spec` function.
const MAX_LOCALS: usize = 32;
/// The most operators and operands in the condition that limits a quantifier's variables, such as `0 <= i < n`. The
/// limit bounds the time that it takes to derive loops from that condition.
const MAX_RANGE_NODES: usize = 500;
/// The most expression nodes that inlining calls and expanding quantifiers' ranges may create in all. Each call of a
/// spec (a named pure function) is compiled as a copy of its body, so specs that call specs could double the code at
/// each level.
const MAX_COPIED_NODES: usize = 20_000;
const BUILT_IN: [&str; 5] = ["old", "seq", "str", "hex", "print"];

/// The named pure functions, declared with `spec`, that an expression in the current scope can call.
#[derive(Default)]
pub struct Specs {
    pub list: Vec<Arc<Spec>>,
    /// The names of all declared `spec` functions, including those not built yet, for "did you mean" suggestions.
    names: Vec<String>,
    copied_nodes: Cell<usize>,
}

/// A parsed `spec` function that is not built yet. Callees are built before their callers, so it waits until `callees`
/// is empty.
struct Waiting<'a> {
    number: usize,
    pair: &'a Pair<'a>,
    /// The numbers of the `spec` functions that this one calls, and that are not built yet.
    callees: HashSet<usize>,
}

impl Specs {
    /// Whether the file declares a spec of this name, which may not be built yet.
    pub fn declares(&self, name: &str) -> bool {
        self.names.iter().any(|declared| declared == name)
    }

    /// Returns the `spec` functions of `scope` together with those that the parse nodes `items` define, sorted so that
    /// callees come before their callers. Recursion is an error.
    pub fn of(scope: Scope, items: &[Pair]) -> Parsed<Specs> {
        let (source, outer) = (scope.source, scope.specs);
        let written = || items.iter().filter(|item| item.as_rule() == Rule::spec);
        let names: Vec<_> = written().map(|spec| name(&part(spec, Rule::name))).collect();
        check_names(source, outer.list.iter().map(|spec| &spec.name).chain(&names), "spec", MAX_SPECS)?;
        let callees = |spec: &Pair| -> HashSet<usize> {
            let calls = spec.clone().into_inner().flatten().filter(|pair| pair.as_rule() == Rule::callee);
            calls.filter_map(|callee| names.iter().position(|name| name.text == callee.as_str())).collect()
        };
        let mut waiting: Vec<_> =
            written().enumerate().map(|(number, pair)| Waiting { number, pair, callees: callees(pair) }).collect();
        let known = outer.names.iter().cloned().chain(names.iter().map(|name| name.text.clone())).collect();
        let mut specs = Specs { list: outer.list.clone(), names: known, copied_nodes: outer.copied_nodes.clone() };
        while let Some(ready) = waiting.iter().position(|spec| spec.callees.is_empty()) {
            let Waiting { number, pair, .. } = waiting.remove(ready);
            let spec = Scope { specs: &specs, ..scope }.spec(pair)?;
            specs.list.push(Arc::new(spec));
            for caller in &mut waiting {
                caller.callees.remove(&number);
            }
        }
        // Any function that is still in `waiting` is on a cycle of calls, or calls into one. Following as many calls as
        // there are such functions is sure to end on the cycle, so the error names one that is really recursive.
        let callee_of = |caller| waiting.iter().find(|spec| spec.number == caller)?.callees.iter().min().copied();
        match waiting.first().and_then(|first| waiting.iter().try_fold(first.number, |at, _| callee_of(at))) {
            None => Ok(specs),
            Some(at) => Err(Diagnostic::new(source, names[at].span, format!("`{}` calls itself", names[at].text))
                .help("a spec cannot be recursive; write it with a quantifier")),
        }
    }
}

/// The number of expression nodes that are compiled for `expr`, once its calls are inlined and its quantifiers' ranges
/// are expanded to loops and tests.
fn compiled_size(expr: &Expr) -> usize {
    let operands = || expr.operands().map(compiled_size).sum::<usize>();
    1 + match &expr.kind {
        ExprKind::Call(spec, _) => compiled_size(&spec.body) + operands(),
        ExprKind::Quantified(quantified) => planned_size(&quantified.steps) + compiled_size(&quantified.term),
        _ => operands(),
    }
}

fn planned_size(steps: &[LoopLevel]) -> usize {
    steps.iter().flat_map(LoopLevel::expressions).map(compiled_size).sum()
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

    /// Counts `nodes` against [`MAX_COPIED_NODES`], and fails with an error at `span` when that is exceeded.
    pub(super) fn charge(&self, nodes: usize, span: Span) -> Parsed<()> {
        self.specs.copied_nodes.update(|copied| copied + nodes);
        if self.specs.copied_nodes.get() <= MAX_COPIED_NODES {
            return Ok(());
        }
        Err(self.error(span, "the specs and ranges of this property are too large").help(format!(
            "each call is a copy of its spec, and the copies may have {MAX_COPIED_NODES} operators and operands"
        )))
    }

    /// `a < b < c` is compiled as `a < b and b < c`, and `expr` is that duplicated `b`. Counts the code that its
    /// inlined calls and quantifiers expand to a second time against the limit `MAX_COPIED_NODES`.
    pub(super) fn charge_copy(&self, expr: &Expr) -> Parsed<()> {
        self.charge(compiled_size(expr).saturating_sub(expr.size()), expr.span)
    }

    fn sequence_of(&self, callee: &Pair, mut arguments: Vec<Expr>) -> Parsed<ExprKind> {
        let written = if arguments.len() == 3 { arguments.pop() } else { None };
        let element = written.map(|written| match self.type_name(written.span)? {
            element @ (TypeName::Int | TypeName::Sized { .. } | TypeName::Bool | TypeName::Ptr) => Ok(element),
            _ => Err(self.error(written.span, "the elements of a sequence are integers")),
        });
        let [start, length] = <[Expr; 2]>::try_from(arguments).map_err(|_| {
            self.error(span(callee), "`seq` takes a pointer and a length").help("write `seq(values, n)`")
        })?;
        Ok(ExprKind::Sequence(Box::new(start), Box::new(length), element.transpose()?))
    }

    fn text_search(&self, search: BinaryOp, callee: &Pair, arguments: Vec<Expr>) -> Parsed<ExprKind> {
        let name = callee.as_str();
        let [text, part] = <[Expr; 2]>::try_from(arguments).map_err(|_| {
            self.error(span(callee), format!("`{name}` takes two strings"))
                .help(format!("write `{name}(path, \"tmp\")`"))
        })?;
        Ok(ExprKind::Binary(search, Box::new(text), Box::new(part)))
    }

    /// Builds a call of `callee`, which is a function that the property file declares with `spec`, or else a built-in
    /// one such as `seq`.
    pub(super) fn application(&self, callee: &Pair, arguments: Vec<Expr>) -> Parsed<ExprKind> {
        let text = callee.as_str();
        let given = arguments.len();
        if text == "seq" {
            return self.sequence_of(callee, arguments);
        }
        let Some(spec) = self.specs.list.iter().find(|spec| spec.name.text == text) else {
            if let Some(&(_, search)) = BinaryOp::TEXT_SEARCHES.iter().find(|(name, _)| *name == text) {
                return self.text_search(search, callee, arguments);
            }
            let built_in =
                context::NAMES.into_iter().chain(BinaryOp::TEXT_SEARCHES.map(|(name, _)| name)).chain(["abs"]);
            return Err(self
                .error(span(callee), format!("cannot call `{text}`: there is no spec of that name"))
                .suggest(text, self.specs.names.iter().map(String::as_str).chain(built_in))
                .help("an expression can read the program's memory, but never runs its code"));
        };
        if given != spec.parameters.len() {
            let message = format!("`{text}` takes {}, not {given}", count(spec.parameters.len() as u64, "argument"));
            return Err(self.error(span(callee), message));
        }
        self.charge(compiled_size(&spec.body), span(callee))?;
        Ok(ExprKind::Call(Arc::clone(spec), arguments))
    }

    pub(super) fn quantified(&self, pair: &Pair, depth: usize) -> Parsed<ExprKind> {
        let variables: Vec<_> = children(pair, Rule::name).map(|each| name(&each)).collect();
        check_names(self.source, &variables, "quantified variable", MAX_QUANTIFIED)?;
        let own = variables.iter().map(|name| Local { name: name.clone(), kind: LocalType::Int });
        let first = self.locals.len();
        let locals: Vec<_> = self.locals.iter().cloned().chain(own).collect();
        if locals.len() > MAX_LOCALS {
            return Err(self
                .error(variables[0].span, "quantifiers are nested too deeply")
                .help(format!("the limit is {MAX_LOCALS} variables and parameters at once")));
        }
        let scope = Scope { locals: &locals, ..*self };
        let unbounded = |Unbounded { local, side }| {
            let name = &locals[local].name;
            let side = if side == Side::Lower { "lower" } else { "upper" };
            self.error(name.span, format!("the range is unbounded: nothing gives `{}` its {side} bound", name.text))
                .help(format!("bound it by comparisons that are linear in it, as in `0 <= {} < n`", name.text))
        };
        let range = child(pair, Rule::range).ok_or_else(|| unbounded(Unbounded { local: first, side: Side::Lower }))?;
        let range = scope.nested(&part(&range, Rule::expression), depth)?;
        if range.size() > MAX_RANGE_NODES {
            return Err(self.error(range.span, "this range is too long").help("move a part of it into a spec"));
        }
        let term = scope.nested(&part(pair, Rule::expression), depth)?;
        scope.require_scalar(&range)?;
        scope.require_scalar(&term)?;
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

    /// Refuses `expr` unless it may be a sequence. A read from the program is let through, as it may turn out to be an
    /// array.
    fn require_sequence(&self, expr: &Expr) -> Parsed<()> {
        use ExprKind::*;
        if self.is_sequence(expr)
            || matches!(expr.kind, Name(_) | Argument(_) | Returned(_) | Old(_))
            || matches!(expr.kind, Field(..) | Index(..) | Unary(UnaryOp::Dereference, _))
        {
            return Ok(());
        }
        Err(self
            .error(expr.span, format!("`{}` is not a sequence", self.source.excerpt(expr.span)))
            .help("`seq(values, n)` makes one of a pointer and a length"))
    }

    /// Type-checks the direct operands of `expr`. An operand must be a sequence (an array) where one is expected, as in
    /// `#xs` or for a `seq int` parameter, and a scalar everywhere else.
    pub(super) fn check_operands(&self, expr: &Expr) -> Parsed<()> {
        match &expr.kind {
            ExprKind::Quantified(_) => Ok(()),
            ExprKind::Length(sequence) => self.require_sequence(sequence),
            ExprKind::Index(base, index) => {
                if matches!(base.kind, ExprKind::Local(_)) {
                    self.require_sequence(base)?;
                }
                self.require_scalar(index)
            }
            ExprKind::Call(spec, arguments) => {
                for (wanted, given) in spec.parameters.iter().zip(arguments) {
                    if wanted.kind.is_sequence() {
                        self.require_sequence(given)?;
                    } else {
                        self.require_scalar(given)?;
                    }
                }
                Ok(())
            }
            ExprKind::Old(operand) if operand.mentions(&|local| local < self.locals.len()) => Err(self
                .error(expr.span, "`old` cannot use a variable of the quantifier around it")
                .help("it keeps one value from the call: put the whole quantifier inside `old(...)`")),
            _ => {
                for operand in expr.operands() {
                    self.require_scalar(operand)?;
                }
                Ok(())
            }
        }
    }
}
