//! What a user of `monitor compare` sees.

use harness::{Ended, Folder};
use serde_json::{Value, json};

use crate::pairs::Pair;

const WIDE: &str = "--max-len 8 --range=-32768..32767 --timeout 9999";

fn compare(files: [impl AsRef<[u8]>; 2], options: &str) -> Ended {
    let folder = Folder::new();
    let [reference, candidate] = files;
    folder.write("reference.prop", reference).write("candidate.prop", candidate);
    folder.run(&format!("compare reference.prop candidate.prop {options}"))
}

fn specs(parameters: &str, bodies: [&str; 2]) -> [String; 2] {
    bodies.map(|body| format!("spec answer({parameters}) {{ return {body} }}\n"))
}

fn json(ended: &Ended) -> Value {
    serde_json::from_str(&ended.output).unwrap_or_else(|_| panic!("{ended:?}"))
}

#[test]
fn each_pair_gets_its_verdict_and_the_smallest_witness() {
    for (name, pair) in Pair::all() {
        // The default bounds take long without optimisation, so equivalence within those is left to the benchmark.
        let bounds = if pair.verdict == "equivalent" { "--max-len 3 --range=-2..1" } else { "" };
        let ended = compare(pair.files(), &format!("--json --timeout 9999 {bounds}"));
        let answer = json(ended.expect((pair.verdict != "equivalent").into(), &[]));
        assert_eq!(answer["verdict"], pair.verdict, "{name}");
        assert!(pair.witness.is_none_or(|witness| answer["witness"] == witness), "{name}: {answer}");
    }
}

#[test]
fn sums_are_settled_far_past_enumeration() {
    for (name, pair) in Pair::all().into_iter().filter(|(name, pair)| pair.linear && name.contains("sum")) {
        let ended = compare(pair.files(), "--max-len 5 --range=-32768..32767");
        let expected = "equivalent within these bounds: sequences of length 0 to 5, integers in -32768..32767\n";
        assert_eq!(ended.output, expected, "{name}");
    }
}

#[test]
fn a_difference_shows_both_values_and_where_the_specs_part() {
    let ended = compare(Pair::all()["odd-as-remainder-one"].files(), "");
    insta::assert_snapshot!(ended.expect(1, &[]).output, @r"
    different for xs = [-1]
      reference: 1
      candidate: 0

    error: the candidate parts from the reference here
     --> candidate.prop:1:61
      |
    1 | spec answer(xs: seq int) { return (count i : 0 <= i < #xs : xs[i] % 2 == 1) }
      |                                                             ^^^^^^^^^^^^^^
      |
      = help: reference.prop:1 has `xs[i] % 2 != 0`
    ");
}

#[test]
fn an_undefined_term_is_shown_with_its_values() {
    let files = Pair::all()["descending-reads-past-end"].files();
    insta::assert_snapshot!(compare(files.clone(), "").expect(1, &[]).output, @r"
    undefined for xs = [0]
      reference: true
      candidate: undefined, with i = 0, xs[i] = 0

    error: `xs[i + 1]` is undefined: the index 1 is out of range
     --> candidate.prop:1:71
      |
    1 | spec answer(xs: seq int) { return (forall i : 0 <= i < #xs : xs[i] >= xs[i + 1]) }
      |                                                                       ^^^^^^^^^
    ");
    let answer = json(&compare(files, "--json"));
    assert_eq!(
        [&answer["reference"], &answer["candidate"], &answer["term"]],
        [&json!(true), &Value::Null, &json!("xs[i + 1]")]
    );
}

#[test]
fn the_solver_finds_and_shrinks_what_enumeration_would_never_reach() {
    let needle = "#xs == 6 and (sum i : 0 <= i < #xs : xs[i]) == 30001 and xs[2] == 30000";
    let answer = json(&compare(specs("xs: seq int", [needle, "false"]), &format!("{WIDE} --json")));
    let xs: Vec<i64> = serde_json::from_value(answer["witness"]["xs"].clone()).unwrap();
    assert_eq!((xs[2], xs.iter().map(|x| x.abs()).sum()), (30000, 30001), "{xs:?}");
}

#[test]
fn nothing_wraps_around_and_overflow_is_undefined() {
    compare(specs("n: int", ["n + 1 > n", "true"]), "--range=-9223372036854775808..9223372036854775807").expect(0, &[]);
    let answer = json(&compare(Pair::all()["has-zero-by-product"].files(), &format!("{WIDE} --json")));
    assert_eq!(answer["verdict"], "undefined");
    assert_eq!(answer["witness"]["xs"].as_array().unwrap().len(), 5);
}

#[test]
fn a_search_that_runs_out_is_unknown() {
    let files = specs("a: int, b: int, c: int", ["a / b / c", "a / c / b"]);
    for (limit, cause) in [("--timeout 0.2", "time"), ("--max-memory 1", "memory"), ("--timeout 0", "time")] {
        let answer =
            json(compare(files.clone(), &format!("--range=-2000000000..2000000000 --json {limit}")).expect(2, &[]));
        assert_eq!(answer["verdict"], "unknown");
        assert!(answer["reason"].as_str().unwrap().contains(cause), "{answer}");
    }
}

#[test]
fn a_reference_with_no_values_is_remarked_on() {
    let ended = compare(specs("xs: seq int", ["xs[#xs]", "1"]), "");
    assert!(ended.expect(0, &[]).output.contains("the reference is undefined on every one"));
}

#[test]
fn the_spec_is_the_one_that_no_other_calls() {
    let plain = "spec f(n: int) { return 2 * n }";
    let layered =
        "\u{feff}spec twice(m: int) { return add(m, m) }\r\n\r\nspec add(a: int, b: int) { return a + b }\r\n";
    compare([plain, layered], "").expect(0, &[]);
    let two = "spec f(n: int) { return n + n } spec g(n: int) { return n }";
    compare([plain, two], "").expect(2, &["f, g", "--spec"]);
    compare([plain, two], "--spec f").expect(0, &[]);
    compare([plain, two], "--spec g").expect(2, &["reference.prop has no spec `g`"]);
}

#[test]
fn what_cannot_be_compared_is_refused() {
    let plain = "spec f(n: int) { return n }";
    compare([plain, ""], "").expect(2, &["candidate.prop has no spec"]);
    compare([plain, "spec f(n: seq int) { return #n }"], "").expect(2, &["the parameters are not the reference's"]);
    compare([plain, "spec f(size: int) { return sise }"], "").expect(2, &["candidate.prop:1", "did you mean `size`"]);
    compare([plain, "spec f(n: int) { return n * 1.0 }"], "").expect(2, &["only integers"]);
    compare([plain, "spec f(n: int) { return n + now() }"], "").expect(2, &["no program to read this from"]);
    compare([plain, plain], "--range=3..1").expect(2, &["the range is empty"]);
    let deep = format!("spec f(n: int) {{ return {}n{} }}", "(".repeat(100_000), ")".repeat(100_000));
    compare([plain, &deep], "").expect(2, &["nested"]);
}
