//! Traces that other programs have written: flat JSON, MonPoly's logs, and numbers as people spell them.

use harness::{Ended, Folder};

use crate::replay;

const AT_MOST_TEN: &str = "on pay(amount) [amount <= 10] else fail \"paid {amount}\"";
const REVIEWED: &str = "slice on order
state new { on review(order) -> reviewed  on ship(order) fail \"{order} has no review\" }
state reviewed { on ship(order) }";

fn check(property: &str, options: &str, trace: &str) -> Ended {
    replay(&Folder::with(&[("rule.prop", property), ("trace", trace)]), &format!("--prop rule.prop {options} trace"))
}

#[test]
fn a_flat_line_has_its_parameters_as_members() {
    let log = r#"{"level": "info", "port": 80}
        {"msg": "pay", "amount": 3, "event": "other", "card": {"amount": 99}}
        {"msg": "pay", "args": {"amount": 11}, "amount": 1}"#;
    check(AT_MOST_TEN, "--event-field msg", log).expect(1, &["paid 11"]).lacks("paid 99");
    check(AT_MOST_TEN, "--event-field action", "amount,action\n11,pay").expect(1, &["paid 11"]);
    check(AT_MOST_TEN, "", log).expect(2, &["--event-field"]);
}

#[test]
fn a_number_in_quotes_is_one_where_the_rule_uses_it_so() {
    for (rule, is_violated) in [
        ("on pay(a) [a == 9] fail \"so\"", true),
        ("on pay(a, b) [a < b] fail \"so\"", true),
        ("on pay(a, c) [a == c and c > 0] fail \"so\"", true),
        ("initialization { sum = 0 } on pay(a, b) [sum + a == 9] fail \"so\"", true),
        ("initialization { last = 9 } on pay(a) [a == last] fail \"so\"", true),
        ("on pay(a : int, c) [a == c] fail \"so\"", true),
        ("on pay(a) [a == \"9\"] fail \"so\"", true),
        ("on pay(a, c) [a == c] fail \"so\"", false),
        ("on pay(a : str, b : str) [a < b] fail \"so\"", false),
    ] {
        let ended = check(rule, "", r#"{"event": "pay", "a": "9", "b": "10", "c": "09"}"#);
        assert_eq!(ended.status, i32::from(is_violated), "{rule}: {ended:?}");
        assert!(!ended.errors.contains("used as a number"), "{rule}: {ended:?}");
    }
}

#[test]
fn a_key_is_the_same_with_and_without_quotes() {
    let trace = |first: &str, second: &str| {
        format!("{{\"event\": \"review\", \"order\": {first}}}\n{{\"event\": \"ship\", \"order\": {second}}}")
    };
    check(REVIEWED, "", &trace("7", "\"7\"")).expect(0, &["satisfied"]);
    check(REVIEWED, "", &trace("\"7\"", "7")).expect(0, &["satisfied"]);
    check(REVIEWED, "", &trace("7", "\"007\"")).expect(1, &["007 has no review"]);
    check(REVIEWED, "", &trace("\"7\"", "\"8\"")).expect(1, &["order = \"8\""]);
}

#[test]
fn digits_are_a_string_where_the_rule_compares_them_with_one() {
    check("on reply(code) [code == \"500\"] fail \"so\"", "", "reply,500").has_status(1);
    check("on reply(code) [starts_with(code, \"5\")] fail \"so\"", "", "reply,503").expect(1, &["monitor: so"]);
}

#[test]
fn an_event_that_is_skipped_for_its_spelling_is_named() {
    for (options, trace) in [
        ("", "pay,1\nPay,11"),
        ("", "{\"event\": \"pay\", \"amount\": 1}\n{\"event\": \"pay. \", \"amount\": 11}"),
        ("--format monpoly", "@1 pay (1)\nPAY (11)"),
    ] {
        check(AT_MOST_TEN, options, trace).expect(0, &["inconclusive", "line 2 was skipped"]);
    }
    check(AT_MOST_TEN, "", "Pay\nevent,amount\npay,1\npaying,11").expect(0, &["satisfied"]);
}

#[test]
fn a_decimal_comma_is_read_or_named() {
    check(AT_MOST_TEN, "", "event;amount\npay;9,99\npay;0,125\npay;10,5").expect(1, &["paid 10.5"]).lacks("paid 9");
    check(AT_MOST_TEN, "", "event,amount\npay,\"10,5\"").expect(1, &["paid 10.5"]);
    check(AT_MOST_TEN, "", r#"{"event": "pay", "amount": "10,5"}"#).expect(1, &["paid 10.5"]);
    for trace in ["pay;1,234", "pay;1.234,5", "pay;1 234", "pay,\"1,234.5\"", "event,amount\npay,10,5"] {
        check(AT_MOST_TEN, "", trace).expect(2, &["decimal comma", "thousands separator"]);
    }
    for trace in ["pay;1,5\npay;2.500", "pay\t2.500\npay\t1,5"] {
        check(AT_MOST_TEN, "", trace).expect(2, &["`1,5` has a decimal comma, so `2.500` may have a thousands"]);
    }
    check(AT_MOST_TEN, "", "pay;1.5\npay;2.500").expect(0, &["satisfied"]);
}

#[test]
fn a_trace_with_no_event_of_the_property_is_an_error() {
    for trace in ["", "event,amount\n", "paid,11", r#"{"event": "pay", "after": true, "amount": 11}"#] {
        check(AT_MOST_TEN, "", trace).expect(2, &["no line of the trace is one of its events"]);
    }
    check(AT_MOST_TEN, "", "pays,11").expect(2, &["it has `pays`"]);
}

#[test]
fn a_monpoly_log_means_the_same_however_it_is_laid_out() {
    for log in [
        "@1 review (1) (2)\n@2 tick () ship (1)\n       ship (a-3)",
        "\u{feff}# orders\r\n@1\r\nreview(1,x)(\r\n2, \"a) # \\\"b\");\r\n>get_pos<\r\n@2.5 tick ship(\"1\")(a-3) # late",
    ] {
        let folder = Folder::with(&[("rule.prop", REVIEWED), ("log", log)]);
        replay(&folder, "--format monpoly --prop rule.prop log").expect(1, &["a-3 has no review"]);
        assert_eq!((folder.events(), folder.violations().len()), (4, 1), "{log}");
        assert_eq!(folder.violations()[0]["event_index"], 5, "{log}");
    }
}

#[test]
fn a_bad_monpoly_log_names_the_line_and_the_cause() {
    for (log, cause) in [
        ("review (1)", "trace:1: expected `@`"),
        ("@1\n@x", "trace:2: expected a number"),
        ("@1,5 review (1)", "decimal comma"),
        ("@1 review (1 2)", "needs quotes"),
        ("@1 review (\"1)", "not closed"),
        ("@1 review (1", "truncated"),
        ("@1 (1)", "expected a predicate"),
    ] {
        check(REVIEWED, "--format monpoly", log).expect(2, &[cause]);
    }
    check(REVIEWED, "", "@1 review (1)").expect(2, &["--format monpoly"]);
}

#[test]
fn a_parameter_can_rename_a_member_or_a_column_with_a_dot() {
    let rule = "on get(http.status as code) [code >= 500] fail \"status {code}\"";
    check(rule, "", r#"{"event": "get", "http.status": 503}"#).expect(1, &["status 503"]);
    check(rule, "", r#"{"event": "get", "http.status": 200, "code": 502}"#).expect(1, &["status 502"]);
    check(rule, "", "event,size,http.status\nget,1,503").expect(1, &["status 503"]);
}
