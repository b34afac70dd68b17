//! Builds the actions of a branch, and takes `print` apart into pieces.

use super::acyclic;
use super::expression::{Scope, updating_operator};
use crate::base::value::Format;
use crate::lang::ir::{Action, DebuggerAction, Expr, ExprKind, Piece};
use crate::lang::parse::literal;
use crate::lang::parse::{Pair, Parsed, Rule, child, children, name, part, span};

/// The greatest depth of nested conditions. Each `else if` adds a level, as it nests in the `else` before it.
const MAX_NESTED_CONDITIONS: usize = 100;

impl Scope<'_> {
    pub fn actions(&self, block: &Pair, depth: usize) -> Parsed<Vec<Action>> {
        let mut actions = Vec::new();
        for pair in block.clone().into_inner() {
            match pair.as_rule() {
                Rule::assignment => actions.push(self.assignment(&pair)?),
                Rule::conditional => actions.extend(self.conditional(&pair, depth)?),
                Rule::print => actions.push(self.print(&part(&pair, Rule::group))?),
                Rule::store => actions.push(self.store(&pair)?),
                Rule::ordering => actions.push(acyclic::action(self, &pair)?),
                Rule::order => actions.push(Action::Debugger(self.order(&pair)?, span(&pair))),
                _ => {}
            }
        }
        Ok(actions)
    }

    fn store(&self, pair: &Pair) -> Parsed<Action> {
        let mut sides = children(pair, Rule::expression).map(|side| self.expression(&side));
        let mut side = || sides.next().expect("the grammar requires both sides");
        let place = side()?;
        let mut value = side()?;
        if let ExprKind::Name(name) = &place.kind
            && self.variables.iter().any(|variable| variable.name.text == *name)
        {
            return Err(self
                .error(place.span, format!("`set` writes to the program, but `{name}` is the property's own"))
                .help("leave out `set`"));
        }
        if let Some(update) = child(pair, Rule::update) {
            value = self.binary(updating_operator(update.as_str()), place.clone(), value)?;
        }
        Ok(Action::Store { place, value })
    }

    fn order(&self, pair: &Pair) -> Parsed<DebuggerAction> {
        let group = part(pair, Rule::group);
        if child(pair, Rule::kw_gdb).is_some() {
            return self.command(&self.sole(&group)?).map(DebuggerAction::Gdb);
        }
        match child(&group, Rule::expression) {
            Some(argument) => Err(self.error(span(&argument), "this action takes no arguments")),
            None if child(pair, Rule::kw_stop).is_some() => Ok(DebuggerAction::Stop),
            None => Ok(DebuggerAction::Checkpoint),
        }
    }

    /// The text of a `gdb(...)` action. It must be a literal: GDB can run anything, so no value of the program may
    /// become part of a command.
    fn command(&self, argument: &Pair) -> Parsed<String> {
        match self.expression(argument)?.kind {
            ExprKind::Text(text) if !text.contains(char::is_control) => Ok(text),
            ExprKind::Text(_) => Err(self
                .error(span(argument), "a GDB command is one line, with no control characters")
                .help("write one `gdb(...)` for each command")),
            _ => Err(self
                .error(span(argument), "a GDB command must be one string in quotes")
                .help("have GDB read the value itself, as in `gdb(\"print q->size\")`")),
        }
    }

    fn assignment(&self, pair: &Pair) -> Parsed<Action> {
        let target = name(&part(pair, Rule::name));
        let names = || self.variables.iter().map(|variable| &variable.name.text);
        let Some(variable) = names().position(|name| *name == target.text) else {
            return Err(self
                .error(target.span, format!("`{}` is not a variable of this property", target.text))
                .suggest(&target.text, names())
                .help(format!(
                    "declare it with `initialization {{ {0} = 0 }}`, or change the program's with `set {0} = ...`",
                    target.text
                )));
        };
        let mut value = self.expression(&part(pair, Rule::expression))?;
        if let Some(update) = child(pair, Rule::update) {
            let current = Expr { kind: ExprKind::Name(target.text), span: target.span };
            value = self.binary(updating_operator(update.as_str()), current, value)?;
        }
        Ok(Action::Assign { variable, value })
    }

    fn conditional(&self, pair: &Pair, depth: usize) -> Parsed<Vec<Action>> {
        let conditions: Vec<Pair> = children(pair, Rule::expression).collect();
        let blocks: Vec<Pair> = children(pair, Rule::block).collect();
        let depth = depth + conditions.len();
        if depth > MAX_NESTED_CONDITIONS {
            let message = format!("more than {MAX_NESTED_CONDITIONS} conditions are nested or chained here");
            return Err(self.error(span(&part(pair, Rule::kw_if)), message));
        }
        let mut otherwise = blocks.get(conditions.len()).map_or(Ok(Vec::new()), |block| self.actions(block, depth))?;
        for (condition, block) in conditions.iter().zip(&blocks).rev() {
            let condition = self.expression(condition)?;
            let then = self.actions(block, depth)?;
            otherwise = vec![Action::If { condition, then, otherwise }];
        }
        Ok(otherwise)
    }

    fn print(&self, group: &Pair) -> Parsed<Action> {
        let mut pieces = Vec::new();
        for (position, argument) in children(group, Rule::expression).enumerate() {
            if position > 0 {
                pieces.push(Piece::Text(" ".to_owned()));
            }
            match self.concatenation(&argument)? {
                Some(text) => pieces.extend(text),
                None => pieces.push(Piece::Value(self.expression(&argument)?, Format::Natural)),
            }
        }
        Ok(Action::Print(pieces))
    }

    /// Splits an argument of `print` such as `"size " + n` into the literal texts and values to write. Returns `None`
    /// unless `expression` is a chain of `+` in which some operand is a string.
    fn concatenation(&self, expression: &Pair) -> Parsed<Option<Vec<Piece>>> {
        let tokens: Vec<Pair> = expression.clone().into_inner().collect();
        let terms = || tokens.split(|token| token.as_str() == "+");
        let texts = terms().map(|term| self.text(term)).collect::<Parsed<Vec<_>>>()?;
        if texts.iter().all(Option::is_none) {
            return Ok(None);
        }
        let mut pieces = Vec::new();
        for (term, text) in terms().zip(texts) {
            match text {
                Some(text) => pieces.extend(text),
                None => pieces.push(Piece::Value(self.sequence(term)?, Format::Natural)),
            }
        }
        Ok(Some(pieces))
    }

    /// Splits `term`, an operand of `+` in a `print`, into the literal texts and values to write. Returns `None` unless
    /// it is a string: a literal, `str(x)`, `hex(x)`, `"format" % values`, or a concatenation in parentheses.
    fn text(&self, term: &[Pair]) -> Parsed<Option<Vec<Piece>>> {
        let is_quoted = |pair: &Pair| matches!(pair.as_rule(), Rule::string | Rule::character);
        match term {
            [quoted] if is_quoted(quoted) => Ok(Some(vec![Piece::Text(literal::text(self.source, quoted)?)])),
            [group] if group.as_rule() == Rule::group => self.concatenation(&self.sole(group)?),
            [call] if call.as_rule() == Rule::call => {
                let format = match part(call, Rule::callee).as_str() {
                    "str" => Format::Natural,
                    "hex" => Format::Pointer,
                    _ => return Ok(None),
                };
                Ok(Some(vec![Piece::Value(self.expression(&self.sole(&part(call, Rule::group))?)?, format)]))
            }
            [template, percent, rest @ ..] if is_quoted(template) && percent.as_str() == "%" => {
                let values = match rest {
                    [tuple] if tuple.as_rule() == Rule::group => {
                        children(tuple, Rule::expression).map(|value| self.expression(&value)).collect::<Parsed<_>>()?
                    }
                    _ => vec![self.sequence(rest)?],
                };
                let pieces = fill(&literal::text(self.source, template)?, values);
                pieces.map(Some).map_err(|message| self.error(span(template), message))
            }
            _ => Ok(None),
        }
    }
}

/// Puts `values` in the place of the `%` conversions of `template`.
fn fill(mut template: &str, values: Vec<Expr>) -> Result<Vec<Piece>, String> {
    let given = values.len();
    let mut values = values.into_iter();
    let mut wanted = 0;
    let mut pieces = Vec::new();
    while let Some((text, rest)) = template.split_once('%') {
        pieces.push(Piece::Text(text.to_owned()));
        let last = rest.find(|character| !"0123456789.#-+lzh".contains(character)).unwrap_or(rest.len());
        let (conversion, rest) = rest.split_at(rest.ceil_char_boundary(last + 1));
        template = rest;
        if conversion == "%" {
            pieces.push(Piece::Text("%".to_owned()));
            continue;
        }
        let format = format(conversion)
            .ok_or_else(|| format!("`print` has no `%{conversion}`; it has %d, %s, %x, %p, %c, %f, %.2f, %g and %%"))?;
        wanted += 1;
        if let Some(value) = values.next() {
            pieces.push(Piece::Value(value, format));
        }
    }
    if wanted != given {
        return Err(format!("this format has places for {wanted} of the values, but the list holds {given}"));
    }
    pieces.push(Piece::Text(template.to_owned()));
    pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
    Ok(pieces)
}

fn format(conversion: &str) -> Option<Format> {
    match conversion.replace(['l', 'z', 'h'], "").as_str() {
        "d" | "i" | "u" => Some(Format::Decimal),
        "s" | "r" | "g" => Some(Format::Natural),
        "x" => Some(Format::Hex),
        "p" | "#x" => Some(Format::Pointer),
        "c" => Some(Format::Char),
        "f" => Some(Format::Fixed { decimals: 6 }),
        other => Some(Format::Fixed { decimals: other.strip_prefix('.')?.strip_suffix('f')?.parse().ok()? }),
    }
}
