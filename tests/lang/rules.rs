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
