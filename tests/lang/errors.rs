//! Files that the language refuses, and the messages about them.

use crate::parse::{around, guarded, parse};
use proptest::prelude::*;

pub fn assert_refused(text: &str, expected: &str) {
    let shown = parse(text).expect_err(text).to_string();
    assert!(shown.contains(expected), "wanted {expected:?} in\n{shown}");
}

#[test]
fn an_error_shows_the_place_and_the_nearest_name() {
    let error = parse("state init {\n  transition { event f() success snik }\n}\nstate sink").unwrap_err();
    insta::assert_snapshot!(error, @r"
    error: there is no state `snik`
     --> p.prop:2:34
      |
    2 |   transition { event f() success snik }
      |                                  ^^^^
      |
      = help: did you mean `sink`?
    ");
}

#[test]
fn mistakes_in_structure() {
    for (text, expected) in [
        ("# nothing", "has no states"),
        ("stat s", "did you mean `state`?"),
        ("state s acepting", "did you mean `accepting`?"),
        ("state s { transition { event f() success s }", "this `{` is never closed"),
        ("state s state s", "state `s` is declared twice"),
        ("state s accepting non-accepting", "not both"),
        ("state s final { transition { event f() success s } }", "cannot have transitions"),
        ("property a { state s } property a { state s }", "property `a` is declared twice"),
        ("slice on a, a state s", "declared twice"),
        ("slice on a slice on b state s", "only one `slice on`"),
        ("slice on a,b,c,d,e,f,g,h,i state s", "the limit is 8"),
        ("slice on a initialization { a = 0 } state s", "already a slice name"),
        ("initialization { a = b; b = 0 } state s", "earlier variables"),
        ("/* note */ state s", "comments start with"),
    ] {
        assert_refused(text, expected);
    }
}

#[test]
fn mistakes_in_transitions() {
    for (text, expected) in [
        ("event f()", "leads nowhere"),
        ("event f success s", "expected `(`"),
        ("event () success s", "a function's name"),
        ("event f() sucess s", "did you mean `success`?"),
        ("event f() success s success s", "already has a branch"),
        ("event f() success { n = 1 }", "expected a name"),
        ("event f() { n > 0 } success s", "{ return CONDITION }"),
        ("event f(a, a) success s", "parameter `a` is declared twice"),
        ("event f(arg 0) success s", "write `arg 0 as NAME`"),
        ("event f(a : itn) success s", "did you mean `int`?"),
        ("event f(ret as r) success s", "an `after` event"),
        ("event f() { return old(x) } success s", "an `after` event"),
        ("after event write x() success s", "only to functions"),
        ("event f() success { set n = 1 } s", "leave out `set`"),
        ("event f() success { stop(1) } s", "takes no arguments"),
        ("event f() success { gdb() } s", "expected one expression"),
        ("event f() success { total = 1 } s", "`total` is not a variable"),
        ("event f() success { print(\"%d %d\" % n) } s", "places for 2"),
        ("event f() success { print(\"%é\" % n) } s", "no `%é`"),
    ] {
        assert_refused(&around(text), expected);
    }
}

#[test]
fn mistakes_in_hooks() {
    assert_refused("state s alarm()\nhook alram() { stop() }", "did you mean `alarm`?");
    assert_refused("state s a()\nhook a() {}\nhook a() {}", "hook `a` is declared twice");
    let branches = "transition { event f() success t }\n".repeat(300);
    let body = "stop();".repeat(600);
    assert_refused(&format!("state s {{ {branches} }} state t a() hook a() {{ {body} }}"), "hook is too long");
}

#[test]
fn mistakes_in_expressions() {
    for (text, expected) in [
        ("n = 1", "write `==`"),
        ("n +", "expected an expression, found `}`"),
        ("\"open", "not closed"),
        ("0644", "octal"),
        ("18446744073709551616", "64 bits"),
        ("strlen(p)", "cannot call `strlen`"),
        ("(forall i : i > 0 : i)", "nothing gives `i` its upper bound"),
        ("(∃ i : i < 0 : i)", "nothing gives `i` its lower bound"),
    ] {
        assert_refused(&guarded(text), expected);
    }
}

#[test]
fn huge_expressions_are_refused_without_exhausting_the_stack() {
    let doubling = (0..40).fold("n".to_owned(), |inner, _| format!("(0 < {inner} < 1)"));
    assert_refused(&guarded(&doubling), "chained comparison");
    assert_refused(&guarded(&"(".repeat(5000)), "nested too deeply");
    for link in ["n + ", "n => ", "-", "not ", "n < "] {
        assert_refused(&guarded(&(link.repeat(5000) + "n")), "too long");
    }
    assert_refused(&guarded(&format!("n{}", "->next".repeat(5000))), "too long");
    let chain = "else if n {}".repeat(5000);
    assert_refused(&around(&format!("event f() success {{ if n {{}} {chain} }} s")), "nested or chained");
    assert!(parse(&guarded(&format!("{}n{}", "(".repeat(60), ")".repeat(60)))).is_ok());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn damaged_text_is_parsed_or_explained(at: prop::sample::Index, cut in 0..12_usize, noise in "[-{}()\"'#%\\\\:.é\x1b\n a0]{0,3}") {
        let mut text = include_str!("../../examples/queue.prop").to_owned();
        let start = at.index(text.len());
        text.replace_range(start..text.len().min(start + cut), &noise);
        if let Err(error) = parse(&text) {
            let shown = error.to_string();
            prop_assert!(!shown.contains('\x1b') && !shown.contains("did not expect"), "{}", shown);
        }
    }
}
