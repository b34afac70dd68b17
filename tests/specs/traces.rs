//! Specs over the arrays of a trace.

use harness::{Ended, Folder};

fn replay(property: &str, trace: &str) -> Ended {
    crate::replay(Folder::new().write("case.prop", property).write("trace", trace), "trace")
}

const SORTED: &str = "\u{feff}spec sorted(xs: seq int) {\r\n return (∀ i : 1 <= i < #xs : xs[i - 1] <= xs[i]) #comment\r\n}\r\n\
                      contract sort(values, n) { requires sorted(seq(values, n)) }";

#[test]
fn a_json_array_is_a_sequence() {
    let call =
        |values: &str, n: u32| format!(r#"{{"event": "sort", "args": {{"values": {values}, "n": {n}}}}}"#) + "\n";
    replay(SORTED, &(call("[1, 2, 0]", 2) + &call("[]", 0))).expect(0, &["satisfied (2 events)"]);
    replay(SORTED, &call("[1, 2, -9]", 3)).expect(1, &["i = 2, xs[i - 1] = 2, xs[i] = -9"]);
    replay(SORTED, &call("[1, 2]", 3)).expect(1, &["the length 3 is out of range"]);
    replay(SORTED, &call("\"0x4000\"", 3)).expect(2, &["`values` must be an array of 64-bit integers"]);
    replay(SORTED, r#"{"event": "sort", "args": {"n": 1}}"#).expect(2, &["no value for `values`"]);
    replay(SORTED, "sort,\"[4,3]\",2\n").expect(1, &["i = 1"]);
    let direct = "invariant small after sort { return (count i : 0 <= i < #stock : stock[i] > 5) < 2 }";
    replay(direct, r#"{"event": "sort", "after": true, "args": {"stock": [6, 1, 7]}}"#)
        .expect(1, &["broke small", "> 5) = 2"]);
}

#[test]
fn what_a_trace_cannot_hold_is_refused() {
    let property = "contract f(items) { requires (forall i : 0 <= i < 3 : items[i].price > 0) }";
    replay(property, "f,1\n").expect(2, &["a trace has no value for `items[i].price`"]);
}

#[test]
fn a_square_bounds_its_root() {
    let property = "contract prime(n) { requires (forall d : 2 <= d and d * d <= n : n % d != 0) }
                    contract disc(n, points) { requires points == (count x, y : x * x + y * y <= n : true) }";
    replay(property, "prime,2\nprime,97\ndisc,-1,0\ndisc,1,5\ndisc,25,81\n").expect(0, &["satisfied (5 events)"]);
    replay(property, "prime,49\n").expect(1, &["d = 7"]);
}

#[test]
fn an_event_for_the_states_or_the_invariants_is_enough() {
    let property = "state s { transition { event f() success s } }  contract g(n) { requires n > 0 }";
    replay(property, "f\n").expect(0, &["case: satisfied (1 event)"]);
    replay(property, "g,1\n").expect(0, &["case: satisfied (1 event)"]);
}
