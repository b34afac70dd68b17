//! Quantifiers over the memory of a running program.

use harness::Folder;
use nix::sys::signal::Signal;

use crate::{built, check, replay};

const SPECS: &str = "
    spec sorted(xs: seq int) { return (forall i : 1 <= i < #xs : xs[i - 1] <= xs[i]) }
    spec total(xs: seq int) { return (sum i : 0 <= i < #xs : xs[i]) }
    spec truths(xs: seq bool, bonus: bool) { return total(xs) + bonus }
    spec length() { return #numbers }";

fn guarded(guard: &str) -> String {
    format!(
        "{SPECS}\nstate s {{ transition {{ event look(values, n) {{ return {guard} }} success s failure bad }} }} state bad non-accepting"
    )
}

#[test]
fn quantifiers_read_arrays_of_any_type() {
    let terms = [
        ("total(seq(values, n)) - total(numbers) + length()", "5000"),
        ("sorted(large) + sorted(seq(values, 4321)) + sorted(numbers)", "2"),
        ("(max i : 0 <= i < #large : large[i])", "18446744073709551615"),
        ("(sum r, c : 0 <= r < #grid and 0 <= c < #grid[r] : grid[r][c])", "-5"),
        ("(sum r : 0 <= r < 20 : truths(grid[r], r))", "533"),
        ("(sum i : 0 <= i < 50 and first[i].id % 2 == 1 : items[i].weight)", "312.5"),
        ("(min i : 0 <= i < 50 and items[i].name != \"plain\" : seq(first, 50)[i].weight)", "16.5"),
        ("(count i : 0 <= i < 3000 : edge[i] == limit - 4)", "3000"),
        ("total(seq(bytes, 3, u8)) - total(seq(arg 2, 3, i8))", "256"),
    ];
    let prints: String = terms.iter().map(|(term, _)| format!("print(\">\", {term})\n")).collect();
    let property = format!(
        "{SPECS} initialization {{ limit = 4 }} state s {{ transition {{ event look(values, n) success {{ {prints} }} s }} }}"
    );
    let folder = built("arrays");
    let printed =
        |errors: &str| errors.lines().filter_map(|line| line.strip_prefix("> ")).collect::<Vec<_>>().join(" ");
    let expected = terms.map(|(_, value)| value).join(" ");
    assert_eq!(printed(&check(&folder, "", &property).expect(0, &[]).errors), expected);
    assert_eq!(printed(&check(&folder, "--record run.jsonl", &property).expect(0, &[]).errors), expected);
    assert_eq!(printed(&replay(&folder, "run.jsonl").expect(0, &[]).errors), expected);
}

#[test]
fn a_report_names_the_index_or_the_undefined_term_and_so_does_a_replay() {
    let folder = built("arrays");
    for (guard, messages) in [
        ("sorted(seq(values, n))", ["is false", "i = 4321, xs[i - 1] = 4320, xs[i] = -7"]),
        (
            "(forall i : 0 <= i < n : numbers[i + 1] != -1)",
            ["index 5000 is out of range, in `numbers[i + 1]`", "i = 4999"],
        ),
        ("(forall i : 0 <= i < n : edge[i] == 0)", ["cannot read memory", "i = 3000"]),
        ("total(seq(numbers, n + 1))", ["the length 5001 is out of range", "in `seq(numbers, n + 1)` (case.prop:6)"]),
    ] {
        check(&folder, "", &guarded(guard)).expect(66, &messages);
        check(&folder, "--record run.jsonl", &guarded(guard)).expect(66, &messages);
        replay(&folder, "run.jsonl").expect(1, &messages);
    }
}

#[test]
fn a_range_that_would_take_too_long_is_unchecked_and_the_program_goes_on() {
    let folder = built("arrays");
    let ended = check(&folder, "", &guarded("(forall i : 0 <= i < n << 40 : i >= 0)"));
    assert_eq!(ended.expect(125, &["unchecked", "more than 1073741824 values"]).output, "done\n");
    let pairs = guarded("(forall p, q : 0 <= p < q < 4000 : values[p] < values[q])");
    check(&folder, "", &pairs).expect(0, &["satisfied"]);
    check(&folder, "--record run.jsonl", &pairs).expect(125, &["more than 262144 values"]);
    replay(&folder, "run.jsonl").expect(2, &["unchecked"]);
}

#[test]
fn another_property_is_not_replayed_on_the_elements_that_one_has_read() {
    let folder = built("arrays");
    check(&folder, "--record run.jsonl", &guarded("(forall i : 1 <= i < 2 : values[i] > 0)")).expect(0, &[]);
    folder.write("case.prop", guarded("(forall i : 0 <= i < 2 : values[i] > 0)"));
    replay(&folder, "run.jsonl").expect(2, &["no value for `values[i]`"]);
}

#[test]
fn signals_forks_and_a_detach_wait_for_a_long_quantifier() {
    let folder = built("ticking");
    folder.write("case.prop", "contract work(n) { requires (sum i : 0 <= i < n : i % 7) > 0 }");
    let mut target = folder.start(&["./ticking"]);
    target.await_output("ready");
    let monitor = folder.attach(&target, "--prop case.prop");
    target.send_line("");
    target.await_output("ticked");
    monitor.signal(Signal::SIGINT);
    monitor.finish().expect(0, &["satisfied"]);
    target.send_line("");
    target.await_output("ticked");
    target.finish().expect(0, &[]);
}

#[test]
fn what_is_no_sequence_of_integers_is_refused() {
    let folder = built("arrays");
    for (guard, message) in [
        ("sorted(values)", "write `seq(values, LENGTH)`"),
        ("sorted(items)", "not integers"),
        ("sorted(seq(bytes, 3))", "seq(bytes, LENGTH, u8)"),
        ("(exists i : 0 <= i < items[1].weight : i)", "must be an integer"),
    ] {
        check(&folder, "", &guarded(guard)).expect(125, &[message]);
    }
    let leaky = format!("spec peek() {{ return n }} {}", guarded("peek()"));
    check(&folder, "", &leaky).expect(125, &["neither a parameter of this spec nor a global"]);
}

#[test]
fn slices_are_sequences() {
    let folder = Folder::new();
    folder.copy_in("tests/specs/fixtures/slices.*");
    for (build, function) in
        [("rustc -g slices.rs", "slices::inspect"), ("go build -o slices slices.go", "main.inspect")]
    {
        let contract = format!("contract {function} {{ ensures values[#values - 1] != 0 and sorted(values) }}");
        folder.shell(build).write("case.prop", format!("{SPECS} {contract}"));
        folder.monitor("--prop case.prop -- ./slices").expect(66, &["i = 2, xs[i - 1] = 5, xs[i] = -4", "2 events"]);
    }
}
