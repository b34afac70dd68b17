//! Large properties and long traces.

use std::fmt::Write;

use serde_json::json;

use crate::support::{replay, replay_with};

const ONE_MIB: [&str; 2] = ["--max-memory", "1"];
const SESSIONS: &str = r#"slice on user, id
    initialization { note = "fresh" }
    state start { transition { event open(user, id) success { note = id } live } }
    state live {
        transition { event close(id) success done }
        transition { event ban(user) success banned }
    }
    state banned non-accepting
    state done final"#;

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(line).collect()
}

#[test]
fn instances_survive_the_growth_of_their_table() {
    let opened = lines(40_000, |id| format!("open,{},s{id}\n", id % 1000));
    let closed = lines(40_000, |id| if id == 12_345 { String::new() } else { format!("close,s{id}\n") });
    let replayed = replay(SESSIONS, &[opened, closed, lines(1000, |user| format!("ban,{user}\n"))].concat());
    assert_eq!(replayed.each("binding"), json!([{"user": 345, "id": "s12345"}]));
    assert_eq!(replayed.summary()["events"], 80_000);
}

#[test]
fn memory_stays_flat_while_instances_keep_ending() {
    let replayed = replay_with(&ONE_MIB, SESSIONS, &lines(70_000, |id| format!("open,u{id},s{id}\nclose,s{id}\n")));
    assert_eq!(replayed.summary()["events"], 140_000, "{}", replayed.stderr);
}

#[test]
fn running_out_of_memory_is_an_error_that_names_the_remedy() {
    replay_with(&ONE_MIB, SESSIONS, &lines(20_000, |id| format!("open,u{id},s{id}\n"))).assert_error("--max-memory");
}

#[test]
fn a_property_may_have_the_most_states() {
    let state =
        |n| format!("state s{n} {{ transition {{ event f(k, x) {{ return x == {n} }} success s{} }} }}\n", n + 1);
    let property = format!("slice on k\n{}state s249 non-accepting", lines(249, state));
    let replayed = replay(&property, &lines(249, |x| format!("f,1,{x}\nf,2,{}\n", x / 2)));
    assert_eq!(replayed.each("event_index"), json!([497]));
}

#[test]
fn the_deepest_guards_and_actions_compile() {
    let sum = " + x".repeat(190);
    let conditions = lines(99, |n| format!("if x == {n} {{ n = {n} }} else "));
    let nested = format!("{}x{}", "(1 + ".repeat(55), ")".repeat(55));
    let property = format!(
        "initialization {{ n = 0 }}
        state s {{ transition {{ event f(x) {{ return x{sum} > {nested} }} success {{ {conditions} {{ n = -1 }} }} bad }} }}
        state bad non-accepting"
    );
    assert_eq!(replay(&property, "f,0\nf,98\n").each("variables"), json!([{"n": 98}]));
}

#[test]
fn values_may_change_their_types_on_every_row() {
    let property = r#"slice on k
        state s { transition { event f(k, a, b, c, d, e) success { print(">", k, a, b, c, d, e) } seen } }
        state seen { transition { event g(k, a, b) success bad } }
        state bad non-accepting"#;
    let mut trace = String::new();
    let mut expected = Vec::new();
    for row in 0..4096_usize {
        let look = |column: usize| match row >> (2 * column) & 3 {
            0 => format!("-{}", row + 1),
            1 => format!("{row:#x}"),
            2 => format!("{row}.5"),
            _ => format!("t{row}"),
        };
        let values: Vec<_> = (0..6).map(look).collect();
        writeln!(trace, "f,{}", values.join(",")).unwrap();
        expected.push(format!(" {}", values.join(" ")));
    }
    let replayed = replay(property, &(trace + "g,t3987,1,2\ng,-3985,1,2\ng,3985,1,2\ng,3986.5,1,2\n"));
    assert!(replayed.printed() == expected);
    assert_eq!(replayed.each("binding"), json!([{"k": "t3987"}, {"k": -3985}, {"k": "0xf91"}, {"k": 3986.5}]));
    let arguments = json!({"k": "t3987", "a": -3988, "b": "0xf93", "c": 3987.5, "d": "t3987", "e": "t3987"});
    assert_eq!(replayed.violations()[0]["history"][0]["args"], arguments);
}

#[test]
fn too_many_sets_of_absent_values_are_refused() {
    let property = "state s { transition { event f(a0, a1, a2, a3, a4, a5, a6, a7, a8) success s } }";
    let row = |row: usize| {
        let present = (0..9).filter(|bit| row >> bit & 1 == 1).map(|bit| (format!("a{bit}"), json!(1)));
        format!("{}\n", json!({"event": "f", "args": present.collect::<serde_json::Map<_, _>>()}))
    };
    replay(property, &lines(512, row)).assert_error("different sets of values");
}
