//! What patterns are lowered to, and what is refused.

use propmon::internals::automata::dot;
use propmon::internals::lang;
use propmon::internals::output::graph;

fn states(text: &str) -> Vec<String> {
    let property = lang::parse("case.prop", "case", text).unwrap().remove(0);
    property.states.iter().map(|state| format!("{} {}", state.name.text, state.transitions.len())).collect()
}

#[test]
fn states_are_few_and_named_after_events() {
    assert_eq!(states("never { update()+ .* next() }"), ["start 1", "after_update 1", "matched 0"]);
    assert_eq!(states("never { fail(){3} }"), ["start 1", "after_fail 1", "after_fail_2 1", "matched 0"]);
    let file = "slice on fd must { (after open(ret as fd) (read(fd) | write(fd))* close(fd))* }";
    assert_eq!(states(file), ["start 4", "after_open 4", "mismatched 0"]);
}

#[test]
fn comparisons_with_different_literals_do_not_multiply() {
    let options: Vec<_> = (0..30).map(|code| format!("send(code) [code == {code}] reply{code}()")).collect();
    assert_eq!(states(&format!("must {{ ({})* }}", options.join(" | "))).len(), 32);
}

#[test]
fn a_graph_shows_guards_that_hold_together() {
    let properties = lang::parse("case.prop", "case", "must { f(x) [x > 0] a() | f(x) [x < 9 or x == 20] b() }");
    let text = dot::write_diagram(&graph::of_properties(&properties.unwrap()), "case");
    assert!(text.contains("f [(x > 0) and (x < 9 or x == 20)]"), "{text}");
}

#[test]
fn its_words_are_not_reserved() {
    assert_eq!(states("slice on never never { must(never) after(never) never(never) }").len(), 4);
    assert_eq!(states("never { write x(old, new) [new < old] line \"a.c\":3 () main.(*T).F() \"l.so\":f() }").len(), 5);
    assert_eq!(states("state never { transition { event must() success must } } state must").len(), 2);
}

#[test]
fn mistakes_and_excess_are_refused() {
    let guards: String = (0..11).map(|bit| format!("f(x) [x > {bit}] ")).collect();
    let refusals = [
        ("never { a()* }", "before any event"),
        ("must { (a() | b())* }", "can never be violated"),
        ("never { a() !a() }", "no events can match"),
        ("never { . }", "names no event"),
        ("never { a b }", "expected `(`"),
        ("never { }", "expected an event"),
        ("never { a(){3,2} }", "greatest count"),
        ("never { !(a() b()) }", "`!` applies to one event"),
        ("never { a(x) a(y) }", "other parameters at case.prop:1"),
        ("slice on x never { a(x) a() }", "other parameters"),
        ("slice on x, y must { a(x) b(y) }", "binds all the slice names"),
        ("never { a() } never { b() }", "second pattern"),
        ("never { a() } state s", "has no states"),
        ("never { a() .{9} b() }", "250 states"),
        ("never { a() .{40} b() }", "250 states"),
        ("never { ((a(){999}){999}){18446744073709551615} }", "2000 parts"),
        (&format!("never {{ {guards} }}"), "too many guards"),
        (&format!("never {{ {} }}", "a() ".repeat(501)), "500 events"),
        (&format!("never {{ {}a(){} }}", "(".repeat(99), ")".repeat(99)), "too deeply"),
    ];
    for (text, message) in refusals {
        let error = lang::parse("case.prop", "case", text).unwrap_err();
        assert!(error.message().contains(message), "{text}: {}", error.message());
    }
}
