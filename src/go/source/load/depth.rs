//! Refuses a file whose syntax tree would be too deep, before there is a tree.
//!
//! A chain such as `a.b().c()` makes a tree as deep as it is long. The parser, the lowering and even the dropping of a
//! tree recurse that deep, so the depth is bounded from the tokens alone. A chain of `else if` adds no depth, because
//! [`super::parse()`] takes it apart.

use gosyn::LexicalToken;
use gosyn::token::{Keyword, LitKind, Operator, Token};

/// The limit on a chain of binary operators. Generated code has long ones, and Go's own parser stops at the same depth.
const MAX_OPERATORS: usize = 100_000;
/// The limit on labels that directly follow another label.
const MAX_LABELS: usize = 10_000;
/// The limit on a chain of calls, selectors and other links. It is low because some later work grows with the square of
/// a chain's length.
const MAX_LINKS: usize = 1_000;
/// The depth that one link adds. Depths are measured in units of one binary operator.
const LINK: usize = MAX_OPERATORS / MAX_LINKS;

/// The depth of the tokens between one pair of brackets, as far as they have been read.
#[derive(Default)]
struct Group {
    /// The depth of the current operand, with its calls, selectors and unary operators.
    operand: usize,
    /// The depth of the deepest earlier operand of the current expression.
    deepest_operand: usize,
    /// The number of binary operators in the current expression.
    operators: usize,
    /// The depth of the deepest earlier expression.
    deepest_expression: usize,
    /// The depth from labels that follow labels. The tokens do not tell where a labelled statement ends, so all those
    /// of one block are added up.
    labels: usize,
}

impl Group {
    fn expression(&self) -> usize {
        self.operators + self.operand.max(self.deepest_operand)
    }

    fn depth(&self) -> usize {
        self.labels + self.expression().max(self.deepest_expression)
    }

    fn end_operand(&mut self) {
        self.deepest_operand = self.deepest_operand.max(self.operand);
        self.operand = 0;
    }

    fn end_expression(&mut self) {
        self.deepest_expression = self.deepest_expression.max(self.expression());
        self.operand = 0;
        self.deepest_operand = 0;
        self.operators = 0;
    }
}

fn ends_operand(token: &Token) -> bool {
    use Operator::*;
    matches!(token, Token::Literal(..) | Token::Operator(ParenRight | BarackRight | BraceRight))
}

/// Whether a line break after this token ends the statement.
fn ends_line(token: &Token) -> bool {
    use Keyword::*;
    ends_operand(token)
        || matches!(token, Token::Operator(Operator::Inc | Operator::Dec))
        || matches!(token, Token::Keyword(Break | Continue | FallThrough | Return))
}

fn ends_with_two_labels(tokens: &[LexicalToken]) -> bool {
    let is_label = |pair: &[LexicalToken]| {
        matches!(
            (&pair[0].token, &pair[1].token),
            (Token::Literal(LitKind::Ident, _), Token::Operator(Operator::Colon))
        )
    };
    tokens.last_chunk::<4>().is_some_and(|last| last.chunks(2).all(is_label))
}

/// Fails, with a line number and a message, if `tokens` would make too deep a tree. `tokens` must not include comments.
pub fn check(tokens: &[LexicalToken], line_starts: &[usize]) -> Result<(), (usize, String)> {
    use Operator::*;
    let line = |offset: usize| line_starts.partition_point(|&start| start <= offset);
    let mut group = Group::default();
    let mut enclosing = Vec::new();
    for (index, next) in tokens.iter().enumerate() {
        let previous = tokens[..index].last();
        if previous.is_some_and(|it| ends_line(&it.token) && line(it.end - 1) < line(next.start)) {
            group.end_expression();
        }
        let follows_operand = previous.is_some_and(|it| ends_operand(&it.token)) && group.operand > 0;
        match next.token {
            Token::Literal(..) => group.operand = group.operand.max(1),
            Token::Operator(ParenLeft | BarackLeft | BraceLeft) => enclosing.push(std::mem::take(&mut group)),
            Token::Operator(ParenRight | BarackRight | BraceRight) => {
                let inner = group.depth();
                group = enclosing.pop().unwrap_or_default();
                group.operand = group.operand.max(inner) + LINK;
            }
            Token::Operator(Colon) if ends_with_two_labels(&tokens[..=index]) => {
                group.end_expression();
                group.labels += MAX_OPERATORS / MAX_LABELS;
            }
            Token::Operator(Comma | Colon | SemiColon) | Token::Keyword(Keyword::Else) => group.end_expression(),
            // After a bracket, a star may also be part of a type such as `[]*T`, which the parser bounds by itself.
            Token::Operator(operator) if follows_operand && operator != Dot => {
                group.end_operand();
                group.operators += 1;
            }
            _ => group.operand += LINK,
        }
        if group.depth() + enclosing.len() * LINK > MAX_OPERATORS {
            let why = format!(
                "this chain is too long to analyse; the limit is {MAX_OPERATORS} binary operators, \
                 {MAX_LABELS} labels, or {MAX_LINKS} calls, selectors and other links"
            );
            return Err((line(next.start), why));
        }
    }
    Ok(())
}
