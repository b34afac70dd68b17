//! Messages and `stacks N`, with which a property shapes its own reports.

use propmon::internals::base::value::Value;
use propmon::internals::lang::ir::Property;
use propmon::internals::lang::{self, stock};

use crate::errors::assert_refused;
use crate::parse::parse;

fn value_of(name: &str) -> Option<Value> {
    match name {
        "id" => Some(Value::Integer(-17)),
        "block" => Some(Value::Address(0x10)),
        "path" => Some(Value::Text("a\x1b[2J{id}".into())),
        "long" => Some(Value::Text("é".repeat(5000))),
        _ => None,
    }
}

/// The states that have a message, each with that message filled in.
fn messages(text: &str) -> Vec<String> {
    let states = parse(text).unwrap().into_iter().flat_map(|property| property.states);
    states.filter_map(|state| Some(format!("{}: {}", state.name.text, state.message?.fill(value_of)))).collect()
}

/// A property with a key, a variable and parameters, whose state `bad` has `message`.
fn saying(message: &str) -> String {
    format!(
        "slice on id initialization {{ steps = 0 }}
         state idle {{ transition {{ event start(id, early) success busy }} }}
         state busy {{ transition {{ event stop(id, block, path, long) success bad }} }}
         state bad non-accepting \"{message}\""
    )
}

#[test]
fn a_message_shows_keys_variables_and_parameters() {
    for (written, shown) in [
        ("job {id} at {block}", "job -17 at 0x10"),
        ("{steps}", "<unknown>"),
        ("{{id}} {{{id}}} {{ }", "{id} {-17} { }"),
        (r#"\"{path}\"\n"#, r#""a\u{1b}[2J{id}"\n"#),
        ("# not a comment", "# not a comment"),
        ("{long}", &format!("{}…", "é".repeat(200))),
    ] {
        assert_eq!(messages(&saying(written)), [format!("bad: {shown}")]);
    }
}

#[test]
fn a_message_stands_among_the_other_words_of_a_state() {
    for rest in [r#"non-accepting "m" final"#, r#"non-accepting final "m""#, r#"non-accepting "m" on_entry() { }"#] {
        assert_eq!(messages(&format!("state ok state s {rest}")), ["s: m"]);
    }
}

#[test]
fn a_pattern_gives_its_message_to_every_state_that_can_be_a_violation() {
    assert_eq!(messages(r#"never "got {id}" { "f"() "g"(id) }"#), ["matched: got -17"]);
    let mut shown = messages(r#"must "unpaired" { (f() g())* }"#);
    shown.sort();
    assert_eq!(shown, ["after_f: unpaired", "mismatched: unpaired"]);
    assert_eq!(messages(r#"never { "f"() }"#), [""; 0]);
}

#[test]
fn a_comment_in_a_pattern_with_a_message_is_no_length() {
    let text = "spec one() { return 1 }\nnever \"m\" { f() .* #anything\n g() }";
    assert_eq!(messages(text), ["matched: m"]);
}

#[test]
fn an_unknown_name_in_a_message_gets_the_nearest() {
    let error = parse("slice on page\nnever \"{pgae} changed\" { seal(page) edit(page, size) }").unwrap_err();
    insta::assert_snapshot!(error, @r#"
    error: `pgae` is not a variable, a key, or a parameter of an event that leads here
     --> p.prop:2:8
      |
    2 | never "{pgae} changed" { seal(page) edit(page, size) }
      |        ^^^^^^
      |
      = help: did you mean `page`?
      = help: this message can show `page`, `size`
    "#);
}

#[test]
fn mistakes_in_messages() {
    for (message, expected) in [
        ("{early}", "a parameter of an event that leads here"),
        ("{id", "write `{{` for a brace"),
        ("{}", "only a name"),
        ("{id + 1}", "only a name"),
        (" ", "is empty"),
        (&"m".repeat(1025), "longer than 1024 bytes"),
        (r#"one" "two"#, "only one message"),
    ] {
        assert_refused(&saying(message), expected);
    }
    assert_refused(r#"state s "m""#, "write `non-accepting`");
}

fn depths(text: &str) -> Vec<Option<u8>> {
    parse(text).unwrap().iter().map(|property| property.stack_depth).collect()
}

#[test]
fn stacks_applies_to_every_automaton_of_its_own_property() {
    assert_eq!(depths("state s stacks 64"), [Some(64)]);
    assert_eq!(depths("stacks 1 contract f(x) { requires x > 0 }"), [Some(1)]);
    assert_eq!(depths("use exports stacks 8; never { f() } invariant small { return n < 9 }"), [Some(8), Some(8)]);
    assert_eq!(depths("property a { stacks 3 state s } property b { state s }"), [Some(3), None]);
}

#[test]
fn stacks_is_not_a_reserved_word() {
    let text = "slice on stacks state stacks stacks() { transition { event stacks(stacks) success stacks } }";
    assert_eq!(depths(text), [None]);
    assert_eq!(depths(&format!("{text} stacks 2")), [Some(2)]);
}

#[test]
fn mistakes_in_stacks() {
    for (text, expected) in [
        ("stacks 0 state s", "1 to 64 frames"),
        ("stacks 65 state s", "1 to 64 frames"),
        ("stacks 257 state s", "1 to 64 frames"),
        ("stacks state s", "expected a number of frames"),
        ("stacks 2 stacks 2 state s", "only one `stacks`"),
        ("stack 12 state s", "did you mean `stacks`"),
    ] {
        assert_refused(text, expected);
    }
}

#[test]
fn a_stock_property_keeps_stacks_and_has_a_message_for_every_violation() {
    for stock in stock::all() {
        for Property { stack_depth, states, slice, acyclic, .. } in lang::load(stock.name).unwrap() {
            let expected = if acyclic.is_some() { Some(16) } else { (!slice.is_empty()).then_some(12) };
            assert_eq!(stack_depth, expected, "{}", stock.name);
            assert!(acyclic.is_none_or(|acyclic| acyclic.message.is_some()), "{}", stock.name);
            assert!(states.iter().all(|state| state.accepting || state.message.is_some()), "{}", stock.name);
        }
    }
}
