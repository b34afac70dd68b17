//! Short rules, named events and constants: what they lower to, and the mistakes in them.

use harness::{Folder, repository};

use crate::errors::assert_refused;
use crate::parse::parse;

#[test]
fn the_short_and_the_long_form_of_the_queue_are_one_automaton() {
    let drawn = |file: &str| {
        let text = std::fs::read_to_string(repository().join("examples").join(file)).unwrap();
        let ended = Folder::with(&[("queue.prop", &text)]).run("graph queue.prop");
        assert_eq!(ended.status, 0, "{}", ended.errors);
        ended.output.replace("held = held + 1", "held += 1").replace("held = held - 1", "held -= 1")
    };
    assert_eq!(drawn("queue.prop"), drawn("queue-long.prop"));
}

#[test]
fn mistakes_in_rules() {
    for (text, expected) in [
        ("on f() -> nowhere", "there is no state `nowhere`"),
        ("state s { timeout 0ms fail }", "a timeout needs a duration above zero"),
        ("state s { timeout 5000000000s fail }", "a timeout can be 4611686018427387904ns at most"),
        ("on f() { } else fail", "has no guard, so its `else` is never taken"),
        ("on f(n) fail \"{m}\"", "`m` is not a variable"),
        ("state s final on f() fail", "this rule is in no state"),
        ("const A = 1 const A = 2 on f() fail", "constant `A` is declared twice"),
        ("const A = B const B = 1 on f() fail", "literals and earlier constants"),
        ("const n = 1 initialization { n = 0 } on f() fail", "already a constant"),
        ("on f() fail never { g() }", "a property with a pattern has no states, rules"),
    ] {
        assert_refused(text, expected);
    }
}

#[test]
fn mistakes_in_named_events() {
    for (text, expected) in [
        ("event e(p) = f(p) | g(q) on e(p) fail", "this alternative does not bind `p`"),
        ("event e(p) = f(p) on e(p, q) fail", "has no more parameters"),
        ("event e(p) = f(p) on e(arg 0 as p) fail", "takes plain names"),
        ("event e(p) = f(p) on after e(p) fail", "whose definition says when it happens"),
        ("event e() = f() event e() = g() on e() fail", "event `e` is declared twice"),
        ("event e(p) = f(p) [p < limit] on e(limit) fail", "would hide the program's `limit`"),
        ("event e(p, q) = f(p, q) on e(r, r) fail", "parameter `r` is declared twice"),
    ] {
        assert_refused(text, expected);
    }
}

#[test]
fn the_other_parameters_of_an_alternative_are_no_keys() {
    let properties = parse("event e(p) = f(p, id) [id > 0]  slice on id  on e(p) | g(id) fail").unwrap();
    let call = properties[0].transitions().next().unwrap();
    assert!(call.event.parameters.iter().all(|parameter| parameter.name.text != "id"));
}

#[test]
fn texts_that_would_expand_without_bound_are_refused() {
    let doubling = (1..20).map(|level| format!("event e{level}() = e{0}() | e{0}()\n", level - 1));
    assert_refused(&format!("event e0() = f()\n{} on e19() fail", String::from_iter(doubling)), "512 alternatives");
    let overlapping = (0..20).map(|number| format!("on *w{number}*() fail\n"));
    assert_refused(&String::from_iter(overlapping), "too many wildcards");
}

#[test]
fn a_fail_that_earlier_rules_keep_from_being_taken_is_refused() {
    for text in [
        "on f() { print(1) }  on f(n) [n > 9] fail",
        "on f(n) [n < 9] else fail  on f(n) [n == 3] fail",
        "on syscall *() { print(1) }  on syscall unlink() fail",
        "on db_*() { print(1) }  on db_close() fail",
        "slice on id  state a { on f(id) -> b } state b { on f(id) -> a }  on f(id, n) [n > 9] fail",
    ] {
        assert_refused(text, "this `fail` is never reached, because the rule at p.prop:1 takes every");
    }
    for text in [
        "on f(n) [n > 9] fail  on f() { print(1) }",
        "on f(n) [n < 0] { print(1) }  on f(n) [n > 9] fail",
        "on syscall read() | syscall write()  on syscall *() fail",
        "on db_close()  on db_*() fail",
        "on f()  on f() | g() fail",
        "event e() = f(n) [n > 0]  on e()  on f() fail",
        "state a { on f() -> b } state b  on f() fail",
        "slice on id  on f(arg 0 as id)  on f(arg 1 as id) fail",
        "slice on id  on f(id, other)  on f(other, id) fail",
    ] {
        assert!(parse(text).is_ok(), "{text}");
    }
}

#[test]
fn a_guess_at_the_syntax_is_answered_with_the_right_form() {
    for (text, expected) in [
        ("on f(n) if n > 1 fail", "a guard goes in brackets"),
        ("state s { on f(n) when n > 1 -> s }", "a guard goes in brackets"),
        ("on f() inside g fail", "a guard goes in brackets"),
        ("on f(n) print(n)", "actions go in braces"),
        ("on f(n) [n > 1] { } else print(n)", "actions go in braces"),
        ("on f() or g() fail", "`|` joins events"),
        ("on f(), g() fail", "`|` joins events"),
        ("on f() { fail \"no\" }", "`fail` stands after the braces"),
        ("on f(n) { if n > 1 { fail } }", "`fail` stands after the braces"),
        ("on f() fail(\"no\")", "a message follows `fail` in double quotes"),
        ("on f() fail 'no'", "a message follows `fail` in double quotes"),
        ("on f() -> fail", "takes the place of `-> STATE`"),
        ("on f() -> fail \"no\"", "takes the place of `-> STATE`"),
        ("on f fail", "an event has parentheses"),
        ("on f(...) fail", "list only the parameters that the rule needs"),
        ("on after f() [elapsed() > 5 ms] fail", "no space before its unit"),
        ("timeout 1s fail", "a timeout stands in a state"),
        ("include heap", "write `include \"heap\"`"),
        ("on syscall after read() fail", "`after` comes first"),
        ("on f() fial", "expected `fail`, `else`, `{`, `->` or the next rule, found `fial`"),
        ("on f() fial", "did you mean `fail`?"),
        ("on f() fail  stat s", "did you mean `state`?"),
        ("on after f() fail \"{errno}\"", "list it among the event's parameters"),
    ] {
        assert_refused(text, expected);
    }
}

#[test]
fn a_semicolon_can_follow_what_stands_outside_the_properties() {
    let properties = parse("const A = 1; property a { on f(n) [n > A] fail }; property b { on g() fail };").unwrap();
    assert_eq!(properties.len(), 2);
}
