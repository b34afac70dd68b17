//! `monitor compose` and `monitor verify`, as a user runs them.

use harness::{Ended, Folder};
use serde_json::{Value, json};

use crate::families;

/// A folder with an `.aut` file for each of the `automata`, which are a name and transitions like `FROM LABEL TO, ...`.
fn with_automata(automata: &[(&str, &str)]) -> Folder {
    let folder = Folder::new();
    for (name, transitions) in automata {
        folder.write(&format!("{name}.aut"), families::aldebaran(&Vec::from_iter(transitions.split(','))));
    }
    folder
}

fn verdict(folder: &Folder, line: &str) -> (i32, Value) {
    let Ended { status, output, .. } = folder.run(&format!("{line} --json"));
    let json: Value = serde_json::from_str(&output).unwrap();
    (status, json!([json["verdict"], json["trace"]]))
}

fn size(folder: &Folder, options: &str) -> (u64, u64) {
    let json: Value = serde_json::from_str(&folder.run(&format!("compose --json {options}")).output).unwrap();
    (json["states"].as_u64().unwrap(), json["transitions"].as_u64().unwrap())
}

#[test]
fn a_deadlock_shows_who_did_what_and_who_waits() {
    let folder = with_automata(&[("client", "0 ask 1, 1 reply 0"), ("server", "0 ask 1, 1 reply 0, 1 tau 2, 2 ask 1")]);
    let expected = "deadlock: nothing can move, on this schedule of 2 steps
  1  ask  client, server
  2  tau  server
where
  client  waits for reply
  server  waits for ask
";
    assert_eq!(
        folder.run("verify client.aut server.aut"),
        Ended { status: 1, output: expected.into(), errors: String::new() }
    );
    assert_eq!(verdict(&folder, "verify client.aut server.aut"), (1, json!(["deadlock", ["ask", "tau"]])));
}

#[test]
fn a_livelock_is_no_deadlock_but_it_stops_progress() {
    let folder = with_automata(&[("spins", "0 work 0, 0 fail 1, 1 i 1"), ("idles", "0 work 0, 0 fail 1, 1 idle 1")]);
    assert_eq!(verdict(&folder, "verify spins.aut"), (0, json!(["ok", []])));
    assert_eq!(verdict(&folder, "verify spins.aut --progress work"), (1, json!(["livelock", ["fail"]])));
    assert_eq!(verdict(&folder, "verify idles.aut --progress idle"), (0, json!(["ok", []])));
    assert_eq!(verdict(&folder, "verify idles.aut --progress idle,work"), (1, json!(["starvation", ["fail"]])));
    assert_eq!(size(&folder, "spins.aut --minimize branching"), (2, 2));
    assert_eq!(size(&folder, "spins.aut --minimize divergence"), (2, 3));
    let Ended { status, errors, .. } = folder.run("verify idles.aut --progress wrok");
    assert!(status == 2 && errors.contains("did you mean `work`?"), "{errors}");
}

#[test]
fn under_ccs_a_label_pairs_with_one_complement() {
    let folder = with_automata(&[("sender", "0 a 1"), ("receiver", "0 -a 1, 1 done 2")]);
    let compose = |options| folder.run(&format!("compose --sync ccs sender.aut receiver.aut -o - {options}")).output;
    assert_eq!(compose(""), "des (0, 2, 3)\n(0, \"tau\", 1)\n(1, \"done\", 2)\n");
    assert_eq!(compose("--export a --internal i"), "des (0, 2, 3)\n(0, \"a\", 1)\n(1, \"i\", 2)\n");
    assert_eq!(size(&folder, "--sync ccs sender.aut receiver.aut receiver.aut"), (5, 4));
    assert_eq!(size(&folder, "--sync csp sender.aut receiver.aut receiver.aut"), (6, 7));
}

#[test]
fn context_safety_export_and_minimisation_combine() {
    let folder = with_automata(&[
        ("left", "0 put 1, 1 move 0"),
        ("right", "0 move 1, 1 get 0"),
        ("patient", "0 put 1, 1 think 2, 2 get 0"),
        ("single", "0 put 1, 1 get 0"),
    ]);
    let checked = "compose left.aut right.aut --safety single.aut --export put,get --minimize branching";
    assert_eq!(verdict(&folder, checked), (1, json!(["violation", ["put", "move", "put"]])));
    assert_eq!(verdict(&folder, &format!("{checked} --context patient.aut -o out.dot")), (0, json!(["ok", []])));
    assert_eq!(size(&folder, "out.dot"), (2, 2));
    assert_eq!(size(&folder, "left.aut right.aut --context patient.aut"), (3, 3));
    assert_eq!(size(&folder, "left.aut right.aut --export '' --minimize branching"), (1, 0));
    assert_eq!(folder.run("compose left.aut -o left.aut").status, 2);
}

#[test]
fn a_label_that_cannot_be_reached_still_blocks_and_forbids() {
    let folder = with_automata(&[("both", "0 a 1, 1 b 0"), ("only_a", "0 a 0, 1 b 1")]);
    assert_eq!(verdict(&folder, "verify both.aut only_a.aut"), (1, json!(["deadlock", ["a"]])));
    assert_eq!(verdict(&folder, "verify both.aut --safety only_a.aut"), (1, json!(["violation", ["a", "b"]])));
}

#[test]
fn stopping_in_double_circles_is_no_deadlock() {
    let folder = Folder::with(&[]);
    folder.write("ends.dot", "digraph { a -> b [label=go]; b [shape=doublecircle] }");
    folder.write("stops", "digraph { a -> b [label=go] }");
    assert_eq!(verdict(&folder, "verify ends.dot"), (0, json!(["ok", []])));
    assert_eq!(verdict(&folder, "verify ends.dot stops"), (1, json!(["deadlock", ["go"]])));
}

#[test]
fn files_are_read_as_mcrl2_cadp_and_editors_write_them() {
    let folder = Folder::with(&[]);
    let spellings = [
        "des (0,3,3)                 \n(0,\"send(1, x)\",1)\n(1,\"tau\",2)\n(2,\"GET !\"é\"\",0)\n",
        "des (2, 3, 3)\n(0, i, 1)\n(1, GET !\"é\", 2)\n(2, send(1, x), 0)",
        "\u{feff}\r\ndes ( 0 , 3 , 9 )\r\n\r\n\t( 0 , \"send(1, x)\" , 8 )\r\n(8,\"i\",2)\r\n(2,\"GET !\"é\"\",0) \r\n\r\n",
        "des (0,3,3)\r(0,\"send(1, x)\",1)\r(1,\"tau\",2)\r(2,\"GET !\"é\"\",0)\r",
    ];
    for text in spellings {
        folder.write("model", text);
        let output = folder.run("compose model --export 'send(1, x), GET !\"é\"' -o -").output;
        assert_eq!(
            output, "des (0, 3, 3)\n(0, \"send(1, x)\", 1)\n(1, \"tau\", 2)\n(2, \"GET !\"é\"\", 0)\n",
            "{text}"
        );
    }
}

#[test]
fn a_malformed_model_gets_its_file_and_line() {
    let folder = Folder::with(&[]);
    let cases: [(&[u8], &str); 10] = [
        (b"", "bad.aut:1: expected `des"),
        (b"\n(0, a, 1)\n", "bad.aut:2: expected `des"),
        (b"des (2, 0, 2)\n", "bad.aut:1: there is no state 2"),
        (b"des (0, 2, 2)\n(0, a, 1)\n", "bad.aut:1: the number of transitions is 2 here, but 1"),
        (b"des (0, 1, 2)\n(0, a, 1)\n(1, a, 0)\n", "bad.aut:3: this is one transition more"),
        (b"des (0, 1, 2)\r\n\r\n(0, a, 2)\r\n", "bad.aut:3: there is no state 2"),
        (b"des (0, 1, 2)\n(0, a 1)\n", "bad.aut:2: expected a transition"),
        (b"des (0, 1, 2)\n(0, a, 99999999999999999999999)\n", "bad.aut:2: expected a transition"),
        (b"des (0, 1, 2)\n(0, \"a, 1)\n", "bad.aut:2: the label's quote is not closed"),
        (b"des (0, 1, 2)\n(0, \xe9, 1)\n", "bad.aut:2: the label is not UTF-8"),
    ];
    for (text, expected) in cases {
        folder.write("bad.aut", text);
        let Ended { status, output, errors } = folder.run("verify bad.aut");
        assert!(status == 2 && output.is_empty() && errors.contains(expected), "{expected}: {errors}");
    }
    folder.write("bad.dot", "digraph {\n a -> b [label=go]\n b -> a\n}");
    assert!(folder.run("compose bad.dot").errors.contains("bad.dot:3:"));
}

#[test]
fn past_the_limit_on_memory_the_verdict_is_unknown() {
    // Each coin may land either way at the one toss, and shows its side to everybody who asks.
    let coins = Vec::from_iter((0..40).map(|n| format!("0 toss 1, 0 toss 2, 1 heads_{n} 0, 2 tails_{n} 0")));
    let names = Vec::from_iter((0..40).map(|n| format!("coin{n}")));
    let folder = with_automata(&Vec::from_iter(names.iter().zip(&coins).map(|(name, coin)| (&**name, &**coin))));
    folder.write("anything.aut", families::aldebaran(&Vec::from_iter((0..40).map(|n| format!("0 heads_{n} 0")))));
    let files = names.join(".aut ") + ".aut --max-memory 1";
    assert_eq!(verdict(&folder, &format!("verify {files} --safety anything.aut")), (2, json!(["unknown", []])));
    let Ended { status, output, .. } = folder.run(&format!("compose {files} -o out.aut"));
    assert!(status == 2 && output.starts_with("unknown: the states need more than 1 MiB"), "{output}");
    assert!(!folder.path("out.aut").exists());

    folder.write("sparse.aut", "des (0, 1, 999999999999)\n(0, a, 999999999998)\n");
    assert_eq!(verdict(&folder, "verify sparse.aut"), (2, json!(["unknown", []])));
}

#[test]
fn a_name_stands_for_its_labels_with_values_or_is_refused() {
    let folder = with_automata(&[("bare", "0 put 1")]);
    folder.write("cadp.aut", "des (0, 3, 3)\n(0, put !1, 1)\n(1, put(2), 2)\n(2, putty, 0)\n");
    assert_eq!(verdict(&folder, "verify cadp.aut --progress put"), (0, json!(["ok", []])));
    assert_eq!(size(&folder, "cadp.aut --export put --minimize branching"), (2, 2));
    let Ended { status, errors, .. } = folder.run("verify cadp.aut --safety bare.aut");
    assert!(status == 2 && errors.contains("bare: `put` has values in the design"), "{errors}");
}

#[test]
fn compose_says_when_its_file_loses_a_blocked_label() {
    let folder = with_automata(&[("both", "0 a 1, 1 b 0"), ("only_a", "0 a 0, 1 b 1")]);
    assert!(folder.run("compose both.aut only_a.aut -o out.aut").errors.contains("`b` never happens"));
    assert_eq!(folder.run("compose both.aut only_a.aut --export a -o out.aut").errors, "");
}

#[test]
fn a_file_of_another_kind_is_told_where_it_belongs() {
    let folder = Folder::with(&[]);
    folder.write("rule.prop", "state s { }");
    assert!(folder.run("verify rule.prop").errors.contains("a property follows --prop"));
}
