//! Conditional expressions, `abs` and the lengths of strings, where there is no program.

use harness::Folder;

use crate::{assert_values, built, replay};

#[test]
fn a_conditional_evaluates_only_the_branch_that_it_takes() {
    assert_values(
        &built("callbacks.c", "gcc -g -O2"),
        "look(none, job : struct job *)",
        &[
            ("if none then #none else #job->owner", "3"),
            ("if job->id == 2 then 1 / 0 else if job->id == 1 then 2.5 else 3", "2.5"),
            ("(if job->next then job->next else NULL)->owner", "grace"),
            ("if job->id then job->owner else \"nobody\"", "ada"),
            ("1 + if false then 10 else 20 + 300", "321"),
            ("abs(numbers[0]) + abs(numbers[1]) + abs(-0.5)", "11.5"),
            ("abs(-9223372036854775807 - job->id)", "9223372036854775808"),
            ("(sum i : 0 <= i < 100 : if i % 2 then numbers[1] else numbers[i / 200])", "50"),
        ],
    );
}

#[test]
fn a_trace_has_them_too() {
    let property = r#"initialization { last = "" }
        on put(name : str, n) { print(">", #name, #last, name[0], abs((i8)n), if n < 0 then name else last); last = name }
        on end() { print(">", last[1]) }"#;
    let trace = "put,404,-3\nput,ab,250\nend\n";
    let folder = Folder::with(&[("case.prop", property), ("trace.csv", trace)]);
    replay(&folder, "trace.csv").expect(0, &["> 3 0 52 3 404", "> 2 3 97 6 404", "> 98"]);
}

#[test]
fn the_analyses_know_them() {
    let spec = |body: &str| format!("spec f(x: int) {{ return {body} }}");
    let lint = "on f(n : i32) [abs(n) < 0] fail\non g(n : i32) [(if n == 0 then 0 else 9 / n) > 1] fail";
    let model = "component c { initialization { x : -2..2 = -2 }
          state s { transition { success { x = if x < 2 then x + 1 else -2 } s } } }
        invariant small { return abs(c.x) <= 2 }";
    let folder = Folder::with(&[("lint.prop", lint), ("m.model", model)]);
    folder.write("one.prop", spec("abs(x)")).write("two.prop", spec("if x > 0 then x else 0 - x"));
    folder.write("three.prop", spec("if x > 1 then x else 0 - x"));
    folder.run("compare one.prop two.prop").has_status(0).shows(&["equivalent"]);
    folder.run("compare one.prop three.prop").has_status(1).shows(&["x = 1"]);
    folder.run("lint lint.prop").shows(&["abs(n) < 0"]).lacks("division");
    folder.run("verify m.model").has_status(0);
    folder.write("m.model", model.replace("<= 2", "!= 1")).run("verify m.model").has_status(1);
}

#[test]
fn endless_nesting_is_refused() {
    let folder = Folder::new();
    let nested = [
        format!("{}1", "if 1 then 1 else ".repeat(50_000)),
        "if ".repeat(100_000),
        format!("{}n{}", "abs(".repeat(60), ")".repeat(60)),
        format!("{}n", "if (".repeat(60)),
        format!("({}n", "a<".repeat(100_000)),
        format!("{}n", "(a *)".repeat(100_000)),
    ];
    for expression in nested {
        folder.write("case.prop", format!("on f(n) [{expression}] fail")).run("lint case.prop").has_status(2);
    }
}
