//! Builds expressions from the grammar's flat lists of operands and operators, by precedence climbing.

pub mod cast;
pub mod constant;
pub mod context;

use self::constant::Constant;
use super::event::named::NamedEvent;
use super::spec::Specs;
use crate::base::diagnostic::Diagnostic;
use crate::base::source::{Source, Span};
use crate::lang::ir::{BinaryOp, EventDeclaration, Expr, ExprKind, Local, Name, Parameter, UnaryOp, Variable};
use crate::lang::parse::literal;
use crate::lang::parse::{LENGTH, Pair, Parsed, Rule, children, name, part, span};
use std::sync::Arc;

/// The greatest height of an expression's tree. With this limit, passes over a tree may recurse.
const MAX_HEIGHT: usize = 200;
/// The most nodes in the middle of `a < b < c`. The middle is copied, so nested chains would double the tree at each
/// level.
const MAX_COPIED_NODES: usize = 256;
const MAX_ARGUMENT: usize = 127;

/// How tightly an operator binds, in Python's order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Whole,
    Implication,
    Or,
    And,
    Not,
    Comparison,
    BitOr,
    BitXor,
    BitAnd,
    Shift,
    Sum,
    Product,
    Prefix,
}

/// The context of an expression, which decides what it may mention.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub source: &'a Arc<Source>,
    pub variables: &'a [Variable],
    pub parameters: &'a [Parameter],
    /// Whether the expression is evaluated at a function's return, so that it may use `ret` and `old`.
    pub after: bool,
    pub specs: &'a Specs,
    pub constants: &'a [Constant],
    pub events: &'a [Arc<NamedEvent>],
    /// The names after `slice on`.
    pub keys: &'a [Name],
    pub locals: &'a [Local],
}

type Tokens<'t, 'p> = &'t [Pair<'p>];

/// What the language itself means by `name`, if anything.
pub fn predefined(name: &str) -> Option<ExprKind> {
    match name {
        "true" | "True" => Some(ExprKind::Integer(1)),
        "false" | "False" | "NULL" | "null" | "nullptr" | "nil" | "None" => Some(ExprKind::Integer(0)),
        "thread" => Some(ExprKind::Thread),
        "ret" => Some(ExprKind::Returned(0)),
        _ => None,
    }
}

impl<'a> Scope<'a> {
    pub fn new(source: &'a Arc<Source>, specs: &'a Specs) -> Self {
        Scope {
            source,
            variables: &[],
            parameters: &[],
            after: false,
            specs,
            constants: &[],
            events: &[],
            keys: &[],
            locals: &[],
        }
    }

    /// The scope of the guard and the actions of a transition on `event`.
    pub fn of_event(self, event: &'a EventDeclaration) -> Self {
        Scope { parameters: &event.parameters, after: event.trigger.is_return(), ..self }
    }

    pub fn constant(&self, name: &str) -> Option<&Constant> {
        self.constants.iter().find(|constant| constant.name.text == name)
    }

    pub fn error(&self, span: Span, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(self.source, span, message)
    }

    pub fn expression(&self, pair: &Pair) -> Parsed<Expr> {
        let expr = self.nested(pair, 0)?;
        self.require_scalar(&expr)?;
        Ok(expr)
    }

    /// The expression of a guard, which is written `{ return EXPRESSION }`.
    pub fn guard(&self, pair: &Pair) -> Parsed<Expr> {
        self.expression(&part(pair, Rule::expression))
    }

    /// Builds an expression tree from `tokens` by operator precedence. The grammar yields an expression as a flat list
    /// of operands and operators, such as `a + b * c`, and `tokens` is all or a part of such a list.
    pub fn sequence(&self, mut tokens: Tokens) -> Parsed<Expr> {
        self.above(Level::Whole, &mut tokens, 0)
    }

    pub fn binary(&self, operator: BinaryOp, left: Expr, right: Expr) -> Parsed<Expr> {
        let span = Span { start: left.span.start, end: right.span.end };
        self.node(ExprKind::Binary(operator, Box::new(left), Box::new(right)), span)
    }

    pub(super) fn nested(&self, pair: &Pair, depth: usize) -> Parsed<Expr> {
        let tokens: Vec<Pair> = pair.clone().into_inner().collect();
        self.above(Level::Whole, &mut tokens.as_slice(), depth + 1)
    }

    pub(super) fn node(&self, kind: ExprKind, span: Span) -> Parsed<Expr> {
        let expr = Expr { kind, span };
        self.check_operands(&expr)?;
        if height(&expr) > MAX_HEIGHT { Err(self.too_deep(span)) } else { Ok(expr) }
    }

    fn too_deep(&self, span: Span) -> Diagnostic {
        self.error(Span { start: span.start, end: span.start }, "this expression is too long or too deeply nested")
            .help(format!("the limit is {MAX_HEIGHT} operators in a row; group them with parentheses"))
    }

    /// Consumes an operand and all the operators after it that bind tighter than `floor`.
    fn above(&self, floor: Level, tokens: &mut Tokens, depth: usize) -> Parsed<Expr> {
        let mut left = self.operand(tokens, depth)?;
        let mut last_compared = None;
        while let Some((operator, level)) = tokens.first().map(infix_token)
            && level > floor
        {
            if let Some(test) = tokens.split_off_first().filter(|token| token.as_rule() == Rule::is_variant) {
                left = self.variant_test(left, test, last_compared.is_some(), tokens.first())?;
                continue;
            }
            let right_floor = if level == Level::Implication { Level::Whole } else { level };
            let right = self.above(right_floor, tokens, depth + 1)?;
            left = match level {
                Level::Comparison => self.compare(operator, left, right, &mut last_compared)?,
                Level::Implication => {
                    let span = left.span;
                    self.binary(operator, self.node(ExprKind::Unary(UnaryOp::Not, Box::new(left)), span)?, right)?
                }
                _ => self.binary(operator, left, right)?,
            };
        }
        Ok(left)
    }

    /// Adds one comparison to a chain such as `a < b < c`. `last` holds the right operand of the previous comparison,
    /// if there is one, and `left` is then the whole chain so far.
    fn compare(&self, operator: BinaryOp, left: Expr, right: Expr, last: &mut Option<Expr>) -> Parsed<Expr> {
        match last.replace(right.clone()) {
            None => self.binary(operator, left, right),
            Some(middle) if middle.size() > MAX_COPIED_NODES => Err(self
                .error(middle.span, "the middle of this chained comparison is too long")
                .help("write `a < b and b < c`, or name it as a parameter")),
            Some(middle) => {
                self.charge_copy(&middle)?;
                self.binary(BinaryOp::And, left, self.binary(operator, middle, right)?)
            }
        }
    }

    /// Builds `subject is VARIANT`. `next` is the token after `test`, and `is_compared` says whether `subject` ends in
    /// a comparison. A variant's name is no value, so it cannot be a link in a chain such as `a < b < c`.
    fn variant_test(&self, subject: Expr, test: &Pair, is_compared: bool, next: Option<&Pair>) -> Parsed<Expr> {
        let is_chained = is_compared && subject.is_condition();
        if is_chained || next.is_some_and(|next| infix_token(next).1 >= Level::Comparison) {
            let error = self.error(span(test), "`is` binds like `==`, and cannot be chained with another operator");
            return Err(error.help("put it in parentheses, as in `(x is None) == (n == 0)`"));
        }
        let whole = Span { start: subject.span.start, end: span(test).end };
        let variant = name(&part(test, Rule::variant));
        let holds = |subject: Box<Expr>| self.node(ExprKind::Is(subject, variant), whole);
        match subject.kind {
            // `old` keeps a value and not an object, so the variant is tested when the call starts.
            ExprKind::Old(earlier) => self.node(ExprKind::Old(Box::new(holds(earlier)?)), whole),
            _ => holds(Box::new(subject)),
        }
    }

    fn operand(&self, tokens: &mut Tokens, depth: usize) -> Parsed<Expr> {
        let first = tokens.split_off_first().expect("the grammar puts an operand after each operator");
        let start = span(first).start;
        if depth > MAX_HEIGHT {
            return Err(self.too_deep(span(first)));
        }
        if first.as_rule() == Rule::prefix {
            let (operator, level) = prefix(first.as_str());
            let operand = self.above(level, tokens, depth + 1)?;
            let end = operand.span.end;
            let kind = match first.as_str() {
                LENGTH => ExprKind::Length(Box::new(operand)),
                _ => ExprKind::Unary(operator, Box::new(operand)),
            };
            return self.node(kind, Span { start, end });
        }
        if first.as_rule() == Rule::cast {
            let operand = self.above(Level::Prefix, tokens, depth + 1)?;
            let end = operand.span.end;
            return self.node(ExprKind::Cast(Box::new(operand), cast::written_type(self, first)?), Span { start, end });
        }
        let mut expr = self.node(self.primary(first, depth)?, span(first))?;
        while let Some(suffix) = tokens.first().filter(|token| matches!(token.as_rule(), Rule::field | Rule::index)) {
            let kind = match suffix.as_rule() {
                Rule::field => ExprKind::Field(Box::new(expr), name(&part(suffix, Rule::field_name))),
                _ => ExprKind::Index(Box::new(expr), Box::new(self.nested(&part(suffix, Rule::expression), depth)?)),
            };
            expr = self.node(kind, Span { start, end: span(suffix).end })?;
            tokens.split_off_first();
        }
        Ok(expr)
    }

    fn primary(&self, pair: &Pair, depth: usize) -> Parsed<ExprKind> {
        match pair.as_rule() {
            Rule::integer => literal::integer(self.source, pair).map(ExprKind::Integer),
            Rule::duration => literal::duration(self.source, pair).map(ExprKind::Integer),
            Rule::float => literal::float(self.source, pair).map(ExprKind::Float),
            Rule::string => literal::text(self.source, pair).map(ExprKind::Text),
            Rule::character => literal::text(self.source, pair).map(|text| match text.as_bytes() {
                &[byte] => ExprKind::Integer(byte.into()),
                _ => ExprKind::Text(text),
            }),
            Rule::argument => match pair.as_str()["arg".len()..].trim().parse() {
                Ok(position @ ..=MAX_ARGUMENT) => Ok(ExprKind::Argument(position)),
                _ => Err(self.error(span(pair), format!("arguments are numbered from 0 to {MAX_ARGUMENT}"))),
            },
            Rule::result => {
                self.require_after(pair)?;
                let position = pair.as_str()["ret".len()..].trim().parse();
                position.map(ExprKind::Returned).map_err(|_| self.error(span(pair), "no function has so many results"))
            }
            Rule::call => self.call(pair, depth),
            Rule::selection => {
                let parts = children(pair, Rule::expression).map(|each| self.nested(&each, depth));
                let parts = parts.collect::<Parsed<Vec<_>>>()?.try_into();
                Ok(ExprKind::If(parts.expect("the grammar gives it three expressions")))
            }
            Rule::inside => context::inside(self, &part(pair, Rule::enclosed)).map(ExprKind::Context),
            Rule::quantified => self.quantified(pair, depth),
            Rule::group => Ok(self.nested(&self.sole(pair)?, depth)?.kind),
            _ => self.word(pair),
        }
    }

    /// The one expression between a pair of parentheses.
    pub fn sole<'p>(&self, group: &Pair<'p>) -> Parsed<Pair<'p>> {
        let mut expressions = children(group, Rule::expression);
        match (expressions.next(), expressions.next()) {
            (Some(only), None) => Ok(only),
            _ => Err(self.error(span(group), "expected one expression between these parentheses")),
        }
    }

    fn call(&self, pair: &Pair, depth: usize) -> Parsed<ExprKind> {
        if let Some(context) = context::call(self, pair)? {
            return Ok(ExprKind::Context(context));
        }
        let callee = part(pair, Rule::callee);
        match callee.as_str() {
            "old" => {
                self.require_after(&callee)?;
                Ok(ExprKind::Old(Box::new(self.nested(&self.sole(&part(pair, Rule::group))?, depth)?)))
            }
            text @ ("str" | "hex") => Err(self.error(span(&callee), format!("`{text}()` only makes text for `print`"))),
            "abs" if !self.specs.declares("abs") => {
                self.absolute(self.nested(&self.sole(&part(pair, Rule::group))?, depth)?, span(pair))
            }
            _ => {
                let arguments = children(&part(pair, Rule::group), Rule::expression);
                self.application(&callee, arguments.map(|each| self.nested(&each, depth)).collect::<Parsed<_>>()?)
            }
        }
    }

    /// Lowers `abs(value)` to `if value < 0 then -value else value`.
    fn absolute(&self, value: Expr, span: Span) -> Parsed<ExprKind> {
        // The value is copied twice, so nested calls triple the tree at each level.
        self.charge(2 * value.size(), span)?;
        self.charge_copy(&value)?;
        let zero = Expr { kind: ExprKind::Integer(0), span: value.span };
        let negated = self.node(ExprKind::Unary(UnaryOp::Negate, Box::new(value.clone())), span)?;
        Ok(ExprKind::If(Box::new([self.binary(BinaryOp::Less, value.clone(), zero)?, negated, value])))
    }

    fn word(&self, pair: &Pair) -> Parsed<ExprKind> {
        let text = pair.as_str();
        if let Some(local) = self.locals.iter().rposition(|local| local.name.text == text) {
            return Ok(ExprKind::Local(local));
        }
        let variables = self.variables.iter().map(|variable| &variable.name);
        let is_declared =
            variables.chain(self.parameters.iter().map(|parameter| &parameter.name)).any(|name| name.text == text);
        if is_declared {
            return Ok(ExprKind::Name(text.to_owned()));
        }
        if let Some(constant) = self.constant(text) {
            self.charge(constant.value.size() - 1, span(pair))?;
            return Ok(constant.value.kind.clone());
        }
        let meaning = predefined(text).unwrap_or_else(|| ExprKind::Name(text.to_owned()));
        if matches!(meaning, ExprKind::Returned(_)) {
            self.require_after(pair)?;
        }
        Ok(meaning)
    }

    fn require_after(&self, word: &Pair) -> Parsed<()> {
        if self.after {
            return Ok(());
        }
        Err(self
            .error(span(word), format!("`{}` has a value only when a function returns", word.as_str()))
            .help("use it in an `after` event"))
    }
}

/// The operator of an assignment such as `+=`.
pub fn updating_operator(text: &str) -> BinaryOp {
    let (operator, _) = infix(text.trim_end_matches('='));
    operator
}

/// The operator that `token` stands for, and its precedence. `is` binds like `==`.
fn infix_token(token: &Pair) -> (BinaryOp, Level) {
    infix(if token.as_rule() == Rule::is_variant { "==" } else { token.as_str() })
}

fn infix(text: &str) -> (BinaryOp, Level) {
    match text {
        "=>" => (BinaryOp::Or, Level::Implication),
        "or" | "||" => (BinaryOp::Or, Level::Or),
        "and" | "&&" => (BinaryOp::And, Level::And),
        "==" => (BinaryOp::Equal, Level::Comparison),
        "!=" => (BinaryOp::NotEqual, Level::Comparison),
        "<" => (BinaryOp::Less, Level::Comparison),
        "<=" => (BinaryOp::LessOrEqual, Level::Comparison),
        ">" => (BinaryOp::Greater, Level::Comparison),
        ">=" => (BinaryOp::GreaterOrEqual, Level::Comparison),
        "|" => (BinaryOp::BitOr, Level::BitOr),
        "^" => (BinaryOp::BitXor, Level::BitXor),
        "&" => (BinaryOp::BitAnd, Level::BitAnd),
        "<<" => (BinaryOp::ShiftLeft, Level::Shift),
        ">>" => (BinaryOp::ShiftRight, Level::Shift),
        "+" => (BinaryOp::Add, Level::Sum),
        "-" => (BinaryOp::Subtract, Level::Sum),
        "*" => (BinaryOp::Multiply, Level::Product),
        "/" => (BinaryOp::Divide, Level::Product),
        _ => (BinaryOp::Remainder, Level::Product),
    }
}

/// The prefix operator that `text` spells, and its precedence. `not` binds as in Python, and `!` as in C.
fn prefix(text: &str) -> (UnaryOp, Level) {
    match text {
        "not" => (UnaryOp::Not, Level::Not),
        "!" => (UnaryOp::Not, Level::Prefix),
        "-" => (UnaryOp::Negate, Level::Prefix),
        "~" => (UnaryOp::Complement, Level::Prefix),
        "*" => (UnaryOp::Dereference, Level::Prefix),
        _ => (UnaryOp::AddressOf, Level::Prefix),
    }
}

/// The height of the expression tree of `expr`, counting each call of a spec (a named pure function) as if its body
/// were inlined.
pub(super) fn height(expr: &Expr) -> usize {
    let body = if let ExprKind::Call(spec, _) = &expr.kind { spec.height } else { 0 };
    1 + expr.operands().map(height).fold(body, usize::max)
}
