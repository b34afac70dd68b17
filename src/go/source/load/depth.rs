//! Refuses a file whose syntax tree would be too deep, before there is a tree.
//!
//! A chain such as `a.b().c()` makes a tree as deep as it is long. The parser, the lowering and even the dropping of a
//! tree recurse that deep, so the depth is bounded from the tokens alone. A chain of `else if` adds no depth, because
//! [`super::parse()`] takes it apart.

use gosyn::LexicalToken;
use gosyn::token::{Keyword, LitKind, Operator, Token};

/// The limit on a chain of binary operators. Generated code has long ones, and Go's own parser stops at the same depth.
const MAX_OPERATORS: usize = 100_000;
/// The limit on Go statement labels that directly follow another label, as in `a: b: c:`. Each nests the syntax tree
/// one level deeper.
const MAX_LABELS: usize = 10_000;
/// The limit on the length of a chain of calls, selectors and the like, such as `a.b().c[0]`. It is low because some
/// later work grows with the square of a chain's length.
const MAX_LINKS: usize = 1_000;
/// How much one call, selector or index in a chain such as `a.b().c` adds to the estimated depth of the syntax tree. A
/// binary operator adds 1.
const LINK: usize = MAX_OPERATORS / MAX_LINKS;

/// A running estimate of how deep a syntax tree the tokens between one pair of brackets will make, as far as they have
/// been read.
#[derive(Default)]
struct Group {
    /// The estimated depth of the syntax tree for the operand being read, with its calls, selectors and unary
    /// operators.
    operand: usize,
    /// The greatest estimated depth of the syntax tree among the operands of the current expression that are already
    /// complete.
    deepest_operand: usize,
    /// The number of binary operators so far in the current expression. Each makes its syntax tree one level deeper.
    operators: usize,
    /// The greatest estimated depth of the syntax tree among the expressions within these brackets that are already
    /// complete.
    deepest_expression: usize,
    /// The depth that statement labels add to the syntax tree where one follows another, as in `a: b:`. The tokens do
    /// not tell where a labelled statement ends, so all those of one block are added up.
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

/// Whether a line break after `token` ends the statement, by Go's rule for inserting semicolons.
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

/// Fails, with a line number and a message, if parsing `tokens` would make a syntax tree so deep that recursing over it
/// could overflow the stack. `tokens` must not include comments.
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
            // An operator after an operand counts as binary. After a bracket, a `*` may instead be part of a type such
            // as `[]*T`, which is harmless because the parser limits the nesting of types itself.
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
