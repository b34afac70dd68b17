//! Each kind of mistake that `lint` reports, beside correct properties that resemble it.

use harness::Folder;

use crate::lint_in;

const NONE: [&str; 0] = [];

#[track_caller]
fn lint(text: &str) -> Vec<String> {
    lint_in(&Folder::new(), text, "")
}

/// Lints a property that starts with `before`, and whose state `a` has `transitions`. One more transition keeps the
/// state `bad` reachable.
#[track_caller]
fn with_transitions(before: &str, transitions: &[&str]) -> Vec<String> {
    let transitions: String = transitions.iter().map(|transition| format!("transition {{ {transition} }}\n")).collect();
    lint(&format!(
        "{before}\nstate a {{ {transitions} transition {{ event abort() success bad }} }} state bad non-accepting"
    ))
}

#[track_caller]
fn guard(parameters: &str, guard: &str) -> Vec<String> {
    with_transitions("", &[&format!("event f({parameters}) {{ return {guard} }} success a")])
}

#[test]
fn guards_with_one_outcome() {
    for (parameters, text) in [
        ("n", "n > 5 or n < 7"),
        ("n", "n == n"),
        ("n", "true"),
        ("n", "n * n >= 0"),
        ("n : u32", "n >= 0"),
        ("n : int", "n + 1 > n"),
        ("n", "n % 2 < 2"),
        ("a, b", "a < b => b > a"),
        ("s", "s != 'ab' or s != 'cd'"),
        ("r", "not r is Ok or not r is Err"),
        ("r", "r is Ok => r is Result::Ok"),
    ] {
        assert_eq!(guard(parameters, text), [format!("always-true: {text}")]);
    }
    for (parameters, text) in [
        ("n", "n > 5 and n < 3"),
        ("n : int", "0 < n < 1"),
        ("n : u8", "n == 256"),
        ("flags", "flags & 4 == 1"),
        ("q", "q->size < 0 and q->size > q->limit and q->limit > 0"),
        ("x : double", "x > 1.5 and x < 0.1"),
    ] {
        assert_eq!(guard(parameters, text), [format!("always-false: {text}")]);
    }
    assert_eq!(with_transitions("", &["event f() success a failure bad"]), ["always-true: f"]);
}

#[test]
fn guards_that_only_seem_to_have_one_outcome() {
    for (parameters, text) in [
        ("ratio", "0 < ratio < 1"),
        ("x : double", "x == x"),
        ("p, q", "p is Ok and q is Err"),
        ("x", "x > 0.0000001 and x < 0.0000002"),
        ("n", "n > 0x7fffffffffffffff"),
        ("n : int", "n < 0"),
        ("p, q", "p == 'ab' and q == 'ab' and p != q"),
        ("b as a, a as b", "a == b"),
        ("arg 0 as a : u32, arg 0 as b : i32", "a == b"),
        ("v, i, j", "v[i] < v[j]"),
    ] {
        assert_eq!(guard(parameters, text), NONE, "{text}");
    }
    assert_eq!(with_transitions("", &["after event f() { return total == old(total) } success a"]), NONE);
}

#[test]
fn variables_hold_only_what_is_assigned() {
    let counting = |step: &str| {
        let count = format!("event up() success {{ n = {step} }} a");
        with_transitions("initialization { n = 0 }", &[&count, "event down() { return n < 0 } success bad"])
    };
    assert_eq!(counting("n + 1"), ["always-false: n < 0"]);
    assert_eq!(counting("n - 1"), NONE);
    assert_eq!(counting("level"), NONE);
}

#[test]
fn shadowed_transitions() {
    let shadowed = ["shadowed-transition: f"];
    let pair =
        |first: &str, second: &str| with_transitions("", &[&format!("event {first}"), &format!("event {second}")]);
    assert_eq!(pair("f() success a", "f(n) { return n > 0 } success bad"), shadowed);
    assert_eq!(pair("f(n) { return n > 0 } success a", "f(n) { return n > 5 } success bad"), shadowed);
    assert_eq!(pair("f(n) { return n > 0 } success a failure a", "f() success bad"), shadowed);
    assert_eq!(
        pair("f(arg 0 as x) { return x > 0 } success a", "f(arg 0 as y) { return y > 1 } success a failure bad"),
        shadowed
    );
    assert_eq!(pair("f(n) { return n > 5 } success a", "f(n) { return n > 0 } success bad"), NONE);
    assert_eq!(pair("f(arg 0 as n) { return n > 0 } success a", "f(arg 1 as n) { return n > 5 } success bad"), NONE);
    assert_eq!(with_transitions("", &["event f() success a", "after event f() success bad"]), NONE);
    assert_eq!(
        with_transitions("slice on fd", &["event f(v[0] as fd) success a", "event f(v[1] as fd) success a"]),
        NONE
    );
}

#[test]
fn unreachable_states_and_properties_that_cannot_fail() {
    assert_eq!(lint("state a state bad non-accepting"), ["never-violated: a", "unreachable-state: bad"]);
    assert_eq!(lint("state a { transition { event f() success a } }"), ["never-violated: a"]);
    assert_eq!(
        lint("state a { transition { event f(n) { return n != n } success bad } } state bad non-accepting"),
        ["never-violated: a", "always-false: n != n", "unreachable-state: bad"]
    );
    assert_eq!(lint("state a non-accepting { transition { event f() success b } } state b"), NONE);
    assert_eq!(lint("state a { transition { event f(n) success { print(n) } a } }"), NONE);
}

#[test]
fn names_that_nothing_uses() {
    assert_eq!(with_transitions("slice on fd, stream", &["event f(fd) success a"]), ["unbound-slice: stream"]);
    let variables = "initialization { idle = 0; last = 0; calls = 0; base = 1; top = base }";
    let findings = with_transitions(variables, &["event f(n) { return n < top } success { last = n; calls += 1 } a"]);
    assert_eq!(findings, ["unused-variable: idle", "unused-variable: last"]);
}

#[test]
fn a_variable_that_a_message_shows_is_used() {
    let text = r#"initialization { last = 0 }
        state a { transition { event f(n) success { last = n } a } transition { event g() success b } }
        state b non-accepting "g came after f({last})""#;
    assert_eq!(lint(text), NONE);
}

#[test]
fn undefined_terms_come_with_an_input() {
    assert_eq!(guard("a, b", "a / b > 0.5"), ["undefined: a / b {a:0,b:0}"]);
    assert_eq!(guard("n", "10 % (n - 100000) == 1"), ["undefined: 10 % (n - 100000) {n:100000}"]);
    assert_eq!(guard("n : u8", "1 << n > 4"), ["undefined: 1 << n {n:64}"]);
    assert_eq!(guard("v, i", "v[i] > 0 and 8 / v[1] > 2"), ["undefined: 8 / v[1] {i:0,v[0]:1,v[1]:0}"]);
    assert_eq!(guard("s, n", "s == 'ab' and 1 / n"), ["undefined: 1 / n {s:ab,n:0}"]);
    assert_eq!(guard("v, n", "(max i : 0 <= i < n : v[i]) > 0"), ["undefined: (max i : 0 <= i < n : v[i]) {n:0}"]);
    let third_time = "event f() success { n -= 1; print(6 / n) } a";
    assert_eq!(with_transitions("initialization { n = 3 }", &[third_time]), ["undefined: 6 / n {n:0}"]);
}

#[test]
fn protected_terms_are_not_undefined() {
    for (parameters, text) in [
        ("a, b", "b != 0 and a / b > 2"),
        ("a, b", "a * b + a < 100"),
        ("n : u32", "100 / (n + 1) > 2"),
        ("n", "n % BLOCK_SIZE == 0"),
        ("v, i, j", "i == j and v[i] != 0 and 8 / v[j] > 2"),
        ("a : double, b : double", "a > 0 and b > 0 and 1 / (a / b) > 2"),
    ] {
        assert_eq!(guard(parameters, text), NONE, "{text}");
    }
    assert_eq!(
        with_transitions("", &["event f(n) { return n == 0 } success a", "event f(n) { return 8 / n > 2 } success a"]),
        NONE
    );
    let set_first = "initialization { size = 0 }
        state new { transition { event start(n) { return n > 0 } success { size = n } ready } }
        state ready { transition { event put(i) { return i % size == 0 } failure bad } }
        state bad non-accepting";
    assert_eq!(lint(set_first), NONE);
}

#[test]
fn specs_are_examined_where_they_are_called() {
    let largest = "spec largest(xs: seq int) { return (max i : 0 <= i < #xs : xs[i]) }";
    assert_eq!(lint(largest), ["undefined: (max i : 0 <= i < #xs : xs[i]) {xs:[]}"]);
    assert_eq!(
        with_transitions(largest, &["event f(v, n) { return n > 0 and largest(seq(v, n)) > 0 } success a"]),
        NONE
    );
    let sorted = "spec sorted(xs: seq int) { return (forall i : 0 <= i < #xs : xs[i] <= xs[i + 1]) }";
    let findings = with_transitions(sorted, &["event f(v, n) { return sorted(seq(v, n)) } success a"]);
    assert_eq!(findings, ["undefined: xs[i + 1] {n:1,v:[0]}"]);
    assert_eq!(lint("spec third(xs: seq int) { return xs[7] } invariant i after f { return third(table) > 0 }"), NONE);
}

#[test]
fn invariants_contracts_and_patterns_are_spoken_of_as_written() {
    assert_eq!(
        lint("invariant books after sell, refund { return stock == total } invariant i { return total >= 0 }"),
        NONE
    );
    assert_eq!(lint("invariant books after sell, refund { return stock == stock }"), ["always-true: stock == stock"]);
    assert_eq!(
        lint("contract f(n) { requires n > 5  requires n > 0  ensures ret > n }"),
        ["shadowed-transition: n > 0"]
    );
    assert_eq!(lint("contract f(n) { requires n > 5  requires n < 0 }"), ["always-false: n < 0"]);
    assert_eq!(lint("contract f(n) { ensures ret == 8 / n }"), ["undefined: 8 / n {ret:0,n:0}"]);
    assert_eq!(lint("never { f(n) [n > 0] g() | f(n) [n < 0] h() }"), NONE);
    assert_eq!(lint("never { f() g(n) [n < n] }"), ["never-violated: never", "always-false: n < n"]);
}

#[test]
fn a_postcondition_can_rely_on_the_precondition() {
    for contract in [
        "requires b != 0  ensures ret == a / b",
        "requires q->n > 0  ensures ret == a % q->n + a / old(q->n)",
        "requires b > 0  ensures ret == (max i : 0 <= i < b : a[i])",
    ] {
        assert_eq!(lint(&format!("contract f(a, b, q) {{ {contract} }}")), NONE, "{contract}");
    }
    let findings = lint("contract f(a, b) { requires b >= 0  ensures ret == a / b }");
    assert!(matches!(&findings[..], [only] if only.starts_with("undefined: a / b")), "{findings:?}");
}

#[test]
fn quantifiers_and_calls_with_one_outcome() {
    for (kind, text) in [
        ("always-true", "(forall i : n <= i < n : v[i] > 0)"),
        ("always-true", "(forall i : 0 <= i < n : v[i] <= v[i])"),
        ("always-false", "(exists i : 0 <= i < n : v[i] > 0 and v[i] < 0)"),
        ("always-false", "(exists i : 0 <= i < n : i == n)"),
    ] {
        assert_eq!(guard("v, n", text), [format!("{kind}: {text}")]);
    }
    for text in [
        "(forall i : 0 <= i < n : v[i] > 0) or (forall i : 0 <= i < n : v[i] <= 0)",
        "(forall i : 0 <= i < n : (exists j : 0 <= j < n : v[i] < v[j]))",
        "(exists i : 0 <= i < n : true)",
    ] {
        assert_eq!(guard("v, n", text), NONE, "{text}");
    }
    let call = |body| {
        with_transitions(&format!("spec s(x: int) {{ return {body} }}"), &["event f(n) { return s(n) } success a"])
    };
    assert_eq!(call("x > 0 or x < 1"), ["always-true: s(n)"]);
    assert_eq!(call("x > 0"), NONE);
}

#[test]
fn time_is_understood() {
    let waiting = |timeout: &str| {
        lint(&format!(
            "slice on id  initialization {{ n = 0 }}
             state idle {{ on request(id) [id > 0] -> waiting }}
             state waiting {{ on reply(id) [n < now()] -> idle else fail \"early\"  timeout 1s {timeout} }}"
        ))
    };
    assert_eq!(waiting("{ n = 10 / id } -> idle"), NONE);
    assert_eq!(waiting("{ n = 10 / (10 - n) + 9 }"), NONE);
    assert_eq!(waiting("{ n = 10 / (id - 1) } -> idle").len(), 1);
    assert_eq!(lint("on after f() [elapsed() < 1s] { } else fail \"slow\""), NONE);
    let never = "elapsed() < 1ms and elapsed() > 1s";
    assert_eq!(lint(&format!("on after f() [{never}] {{ }} else fail \"x\"")), [format!("always-false: {never}")]);
}

#[test]
fn the_context_of_an_event_is_unknown_but_has_one_value() {
    assert_eq!(guard("", "inside(g) and not inside(h) and in_handler() and goroutine() == 7"), NONE);
    for never in ["inside(g) and not inside(g)", "in_handler() == 2"] {
        assert_eq!(guard("", never), [format!("always-false: {never}")]);
    }
}
