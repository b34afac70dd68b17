//! One property, three uses: on the vending machine's model, over a trace, and in the running program.

use harness::{Ended, Folder};

use crate::changed;
use crate::spin::assert_agree;

const MODEL: &str = include_str!("../../examples/vending/vending.model");
const TRACE: &str = include_str!("../../examples/vending/sales.jsonl");
const PROGRAM: &str = include_str!("../../examples/vending/vending.c");

/// Checks `sales.prop` on `model`, over `trace` and in `program`, and returns the three exit statuses.
fn statuses(model: &str, trace: &str, program: &str) -> (Folder, [i32; 3]) {
    let property = include_str!("../../examples/vending/sales.prop");
    let folder = Folder::with(&[
        ("sales.prop", property),
        ("vending.model", model),
        ("sales.jsonl", trace),
        ("vending.c", program),
    ]);
    folder.shell("gcc -O2 -g -o vending vending.c");
    let uses = [
        "verify vending.model --prop sales.prop --save-trace bad.jsonl",
        "replay --prop sales.prop sales.jsonl --report trace.json",
        "--prop sales.prop --report run.json -- ./vending",
    ];
    let statuses = uses.map(|line| folder.run(line).status);
    (folder, statuses)
}

#[test]
fn the_property_holds_in_all_three() {
    let (folder, statuses) = statuses(MODEL, TRACE, PROGRAM);
    assert_eq!(statuses, [0, 0, 0]);
    assert!(folder.read("run.json").contains("satisfied"));
    assert_eq!(folder.read("run.json"), folder.read("trace.json"));
    assert_agree(&folder, "vending.model", "ok");
}

#[test]
fn a_sale_on_too_little_credit_is_caught_in_all_three() {
    let model = changed(&changed(MODEL, "credit >= price_of(item)", "credit >= 80"), "credit -= due", "credit = 0");
    let trace = TRACE.split_once('\n').unwrap().1;
    let (folder, statuses) = statuses(&model, trace, &changed(PROGRAM, "while (slot.credit <", "if (slot.credit <"));
    assert_eq!(statuses, [1, 1, 66]);
    let Ended { status, errors: report, .. } = folder.run("replay --prop sales.prop bad.jsonl");
    assert!(status == 1 && report.contains("price = 120, credit = 100"), "{report}");
}

#[test]
fn the_programs_fault_breaks_the_models_invariant() {
    assert_agree(&Folder::with(&[("m.model", &changed(MODEL, "FIXED = 1", "FIXED = 0"))]), "m.model", "invariant");
}
