//! A `forall` over a million elements of the target, against the same loop in C.

use anyhow::Result;

use crate::harness::{AtMost, Lab, Table};

const CALLS: u64 = 200;
const WITH_SPEC: &str = "spec sorted(xs: seq int) { return (forall i : 1 <= i < #xs : xs[i - 1] <= xs[i]) }
    contract inspect { requires sorted(seq(values, n)) }";
const WITH_POINTER: &str = "contract inspect { requires (forall i : 1 <= i < n : values[i - 1] <= values[i]) }";

pub fn run(lab: &Lab) -> Result<()> {
    lab.write("spec.prop", WITH_SPEC)?;
    lab.write("pointer.prop", WITH_POINTER)?;
    let monitored = |property| {
        let output = lab.check(property, &["--", "./plain"]).run()?;
        lab.expect_events(CALLS).and_then(|()| output.figure("nanoseconds"))
    };
    for element in ["int", "long"] {
        let element_flag = format!("-DELEMENT={element}");
        lab.compile("plain", "sorted.c", &[&element_flag])?;
        lab.compile("by-hand", "sorted.c", &["-DBY_HAND", &element_flag])?;
        let mut table = Table::new(format!("Checking that a million of `{element}` are sorted, for each"), "ns");
        table.row("monitor, in a spec", || monitored("spec.prop"));
        table.row("monitor, through the pointer", || monitored("pointer.prop"));
        table.row("gcc -O2", || lab.command("./by-hand", &[]).run()?.figure("nanoseconds"));
        table.ratio("monitor, in a spec", "gcc -O2", Some(AtMost(2.0)));
        table.ratio("monitor, through the pointer", "gcc -O2", Some(AtMost(2.0)));
        lab.measure(table)?;
    }
    Ok(())
}
