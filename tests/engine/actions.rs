//! Actions: what they store, what they print, and when they are undefined.

use serde_json::json;

use crate::support::replay;

fn doing(initial: &str, parameters: &str, actions: &str) -> String {
    format!(
        "initialization {{ {initial} }}\nstate s {{ transition {{ event f({parameters}) success {{ {actions} }} s }} }}"
    )
}

#[test]
fn actions_run_in_order_and_branch() {
    let actions = r#"n += x; if n > 5 { print(">big", n) } else if n > 2 { n *= 2; print(">doubled", n) } else { print(">small") }"#;
    let replayed = replay(&doing("one = 3 - 2; n = one * 1", "x", actions), "f,1\nf,1\nf,1\n");
    assert_eq!(replayed.printed(), ["small", "doubled 6", "big 7"]);
}

#[test]
fn print_formats_values_and_escapes_control_characters() {
    let actions = r#"print(">%d %x %p %c %.2f %s 100%%" % (n, n, n, n, r, s)); print(">" + str(r) + hex(n))"#;
    let trace = r#"{"event": "f", "args": {"n": 65, "r": 0.5, "s": "a\u001b[0m"}}"#;
    let replayed = replay(&doing("", "n, r, s", actions), trace);
    assert_eq!(replayed.printed(), [r"65 41 0x41 A 0.50 a\u{1b}[0m 100%", "0.50x41"]);
}

#[test]
fn a_line_longer_than_the_log_is_printed_whole() {
    let texts = [65536, 65529, 8, 1].map(|length| "abcdefghij".chars().cycle().take(length).collect::<String>());
    let trace: String = texts.iter().map(|text| format!("f,{text}\n")).collect();
    let replayed = replay(&doing("", "s", r#"print(">", s, s, s, s, s, s, s, s, s)"#), &trace);
    assert!(replayed.printed() == texts.map(|text| format!(" {text}").repeat(9)));
}

#[test]
fn no_line_is_lost_when_the_log_fills() {
    let trace: String = (0..50_000).map(|number| format!("f,{number}\n")).collect();
    let replayed = replay(&doing("", "n", r#"print(">" + str(n))"#), &trace);
    assert!(replayed.printed().into_iter().eq((0..50_000).map(|number| number.to_string())));
}

#[test]
fn a_variable_keeps_its_own_copy_of_a_string_and_may_change_type() {
    let property =
        doing(r#"last = "none"; older = """#, "s", r#"older = last; last = s; last = last; print(">", older)"#);
    let replayed = replay(&property, "f,one\nf,2\nf,\nf,2.5\nf,a rather longer string\nf,0x10\nf,end\n");
    assert_eq!(replayed.printed(), [" none", " one", " 2", " ", " 2.5", " a rather longer string", " 0x10"]);
}

#[test]
fn a_join_copies_the_strings_of_its_part() {
    let property = r#"slice on a, b
        initialization { name = "" }
        state start { transition { event name(a, s) success { name = s } named } }
        state named {
            transition { event name(a, s) success { name = s } named }
            transition { event pair(a, b) success paired }
        }
        state paired { transition { event show(b) success { print(">" + name) } paired } }"#;
    let replayed = replay(property, "name,1,first\npair,1,1\nname,1,second\npair,1,2\nname,1,third\nshow,1\nshow,2\n");
    assert_eq!(replayed.printed(), ["first", "second"]);
}

#[test]
fn a_cause_shows_the_string_that_the_guard_saw() {
    let property = r#"initialization { owner = "nobody at all" }
        state s { transition { event f(who) { return owner == who } success s failure { owner = who } bad } }
        state bad non-accepting"#;
    let replayed = replay(property, "f,nobody at all\nf,somebody else\n");
    let violation = &replayed.violations()[0];
    assert_eq!(violation["cause"]["values"], json!({"owner": "nobody at all", "who": "somebody else"}));
    assert_eq!(violation["variables"], json!({"owner": "somebody else"}));
}

#[test]
fn an_undefined_action_is_a_violation_that_names_its_cause() {
    let replayed = replay(&doing("n = 6", "x", "n = n / x"), "f,2\nf,0\n");
    let violation = &replayed.violations()[0];
    assert_eq!((&violation["kind"], &violation["event_index"]), (&json!("undefined"), &json!(2)));
    assert_eq!(violation["cause"]["reason"], "division by zero");
    assert_eq!(violation["cause"]["values"], json!({"n": 3, "x": 0}));
}

#[test]
fn an_undefined_initial_value_is_an_error() {
    replay(&doing("n = 1 / 0", "", ""), "f\n").assert_error("division by zero");
}
