//! The loops and tests that a quantifier's range is planned into.
use crate::parse::{guarded, parse};
use propmon::internals::lang::ir::{Bound, Expr, ExprKind, LoopLevel, Side};

/// The steps of `(count VARIABLES : RANGE : 1)`, in a spec of `xs` and `n`.
fn plan(variables: &str, range: &str) -> String {
    let text = format!("spec f(xs: seq int, n: int) {{ return (count {variables} : {range} : 1) }}");
    let spec =
        propmon::internals::lang::parse_specs("p.prop", &text).unwrap_or_else(|error| panic!("{error}")).remove(0);
    let ExprKind::Quantified(quantified) = &spec.body.kind else { panic!("{text}") };
    let name = |local: usize| quantified.variables[local - quantified.first].text.as_str();
    let show = |expr: &Expr| match expr.kind {
        ExprKind::Local(local) if local >= quantified.first => name(local).to_owned(),
        _ => spec.source.excerpt(expr.span).to_owned(),
    };
    let bound = |bound: &Bound| {
        let terms: String = bound.terms.iter().map(|(factor, term)| format!("{factor:+}{}", show(term))).collect();
        let divisor = if bound.divisor == 1 { String::new() } else { format!("/{}", bound.divisor) };
        format!("{}{}{terms}{divisor}", if bound.side == Side::Lower { ">=" } else { "<=" }, bound.constant)
    };
    let step = |step: &LoopLevel| match step {
        LoopLevel::Test(test) => format!("if {}", show(test)),
        LoopLevel::Loop { local, cases } => {
            let cases = cases.iter().map(|case| case.iter().map(bound).collect::<Vec<_>>().join(" "));
            format!("{} {}", name(*local), cases.collect::<Vec<_>>().join(" | "))
        }
    };
    quantified.steps.iter().map(step).collect::<Vec<_>>().join("; ")
}

#[test]
fn loops_are_worked_out_from_the_conditions() {
    for (variables, range, expected) in [
        ("i", "0 <= i < #xs and xs[i] > n", "i >=0 <=-1+1#xs; if xs[i] > n"),
        ("p, q", "0 <= p < q < #xs", "p >=0 <=-2+1#xs; q >=1+1p <=-1+1#xs"),
        ("p, q", "0 <= p and 0 <= q and p + q == n", "p >=0 <=0+1n; q >=0 <=0-1p+1n >=0-1p+1n"),
        ("i", "not (i < 0) and 2 * i < n", "i >=0 <=-1+1n/2"),
        ("q, p", "0 <= p < #xs and 0 <= q < xs[p]", "p >=0 <=-1+1#xs; q >=0 <=-1+1xs[p]"),
        ("i", "i == 0 or i == n", "i <=0 >=0 | <=0+1n >=0+1n; if i == 0 or i == n"),
    ] {
        assert_eq!(plan(variables, range), expected, "{range}");
    }
}

#[test]
fn a_condition_still_protects_those_after_it() {
    assert_eq!(plan("i", "0 <= i and n != 0 and i < 9 / n"), "if n != 0; i >=0 <=-1+19 / n");
    assert_eq!(plan("i", "0 <= i < #xs and i < xs[0]"), "i >=0 <=-1+1#xs; if i < xs[0]");
    assert_eq!(plan("i", "0 <= i < n and xs[i] > 0 and i < #xs"), "i >=0 <=-1+1n; if xs[i] > 0; if i < #xs");
}

#[test]
fn the_words_of_quantifiers_are_not_reserved() {
    for guard in ["(max - min) > (sum)", "(count and exists)", "(forall or n, )", "spec + invariant + seq #comment\n"] {
        parse(&guarded(guard)).unwrap_or_else(|error| panic!("{error}"));
    }
}

#[test]
fn a_comment_may_touch_its_mark_where_no_length_fits() {
    for text in [
        &guarded("a and #don't mind\n b"),
        &guarded("#first\n a > 0"),
        "state s { transition { event f(a, #the size\n n) success s } }",
        "spec f(xs: seq int) { return #xs }  must { a()* #note\n ( #one\n b()+ #two\n | #three\n c(v) [2 * #v > 0]) }",
        "invariant never { return 2 * #table > n }",
    ] {
        parse(text).unwrap_or_else(|error| panic!("{error}"));
    }
    // With `#xs` as a comment, this would be `0 < n > 0`.
    assert!(parse("spec f(xs: seq int, n: int) { return 0 < #xs adn\n n > 0 }  state s").is_err());
}
