//! Mistakes that are found when a file is loaded.

use propmon::internals::lang::parse;

#[track_caller]
fn assert_refused(text: &str, expected: &str) {
    let shown = parse("p.prop", "p", text).expect_err(text).to_string();
    assert!(shown.contains(expected), "wanted {expected:?} in\n{shown}");
}

fn in_spec(body: &str) -> String {
    format!("spec f(xs: seq int, n: int) {{ return {body} }} spec even(x: int) {{ return x % 2 == 0 }} state s")
}

#[test]
fn mistakes_in_specs() {
    for (body, expected) in [
        ("(sum i : 0 <= i and i * n < 9 : i)", "nothing gives `i` its upper bound"),
        ("(sum p, q : 0 <= p < n and p < q : 1)", "nothing gives `q` its upper bound"),
        ("(sum i : i < 0 or 0 <= i < n : 1)", "nothing gives `i` its lower bound"),
        ("(sum i :: 1)", "unbounded"),
        ("(sum i : 0 <= i < n)", "a quantifier has three parts"),
        ("(sum i, i : 0 <= i < n : 1)", "declared twice"),
        ("xs + 1", "`xs` is a sequence"),
        ("xs", "`xs` is a sequence"),
        ("even(xs)", "`xs` is a sequence"),
        ("#n", "`n` is not a sequence"),
        ("n[0]", "`n` is not a sequence"),
        ("even(1, 2)", "takes 1 argument, not 2"),
        ("evne(1)", "did you mean `even`?"),
        ("f(xs, n - 1)", "`f` calls itself"),
        ("#seq(n)", "a pointer and a length"),
    ] {
        assert_refused(&in_spec(body), expected);
    }
    assert_refused("spec a() { return b() } spec b() { return c() } spec c() { return b() } state s", "calls itself");
    assert_refused("spec f(x: double) { return x } state s", "the types are");
    assert_refused("spec f() { return 1 }", "only specs");
}

#[test]
fn mistakes_in_invariants_and_contracts() {
    for (text, expected) in [
        ("invariant i { return 1 < 2 }", "reads no variable"),
        ("invariant i { return old(x) }", "only when a function returns"),
        ("invariant i { return x } invariant i { return y }", "declared twice"),
        ("contract f { requires ret > 0 }", "only when a function returns"),
        ("contract f { requres x }", "did you mean `requires`?"),
        ("contract f { ensures (forall i : 0 <= i < n : a[i] == old(a[i])) }", "the whole quantifier inside"),
        ("initialization { n = 0 } state s invariant i after f { return n == 0 }", "belongs to an instance"),
    ] {
        assert_refused(text, expected);
    }
}

#[test]
fn what_is_too_deep_or_too_large_is_refused() {
    let nested = |depth| (0..depth).fold("1".to_owned(), |inner, _| format!("(sum i : 0 <= i < n : {inner})"));
    assert_refused(&in_spec(&nested(40)), "quantifiers are nested too deeply");
    assert_refused(&in_spec(&nested(3000)), "brackets are nested too deeply");
    let in_ranges = (0..14).fold("n".to_owned(), |inner, _| format!("(sum p, q : 0 <= p < q and q < {inner} : 1)"));
    assert_refused(&in_spec(&in_ranges), "too large");
    let chain = |body: fn(usize) -> String| {
        let links = (1..250).map(|level| format!("spec f{level}(x: int) {{ return {} }}\n", body(level - 1)));
        format!("spec f0(x: int) {{ return x }} {} state s", links.collect::<String>())
    };
    assert_refused(&chain(|below| format!("f{below}(x) + f{below}(x)")), "too large");
    assert_refused(&chain(|below| format!("0 < f{below}(x) < 2")), "too large");
    assert_refused(&chain(|below| format!("-f{below}(x)")), "too");
}
