//! A `forall` over a million elements of the target, against the same loop in C.

use anyhow::Result;

use crate::runner::{AtMost, Experiment, Table};

const CALLS: u64 = 200;
const WITH_SPEC: &str = "spec sorted(xs: seq int) { return (forall i : 1 <= i < #xs : xs[i - 1] <= xs[i]) }
    contract inspect { requires sorted(seq(values, n)) }";
const WITH_POINTER: &str = "contract inspect { requires (forall i : 1 <= i < n : values[i - 1] <= values[i]) }";

pub fn run(experiment: &Experiment) -> Result<()> {
    experiment.write("spec.prop", WITH_SPEC)?;
    experiment.write("pointer.prop", WITH_POINTER)?;
    let monitored = |property| {
        let output = experiment.check(property, &["--", "./plain"]).run()?;
        experiment.expect_events(CALLS).and_then(|()| output.figure("nanoseconds"))
    };
    for element in ["int", "long"] {
        let element_flag = format!("-DELEMENT={element}");
        experiment.compile("plain", "sorted.c", &[&element_flag])?;
        experiment.compile("by-hand", "sorted.c", &["-DBY_HAND", &element_flag])?;
        let mut table = Table::new(format!("Checking that a million of `{element}` are sorted, for each"), "ns");
        table.row("monitor, in a spec", || monitored("spec.prop"));
        table.row("monitor, through the pointer", || monitored("pointer.prop"));
        table.row("gcc -O2", || experiment.command("./by-hand", &[]).run()?.figure("nanoseconds"));
        table.ratio("monitor, in a spec", "gcc -O2", Some(AtMost(2.0)));
        table.ratio("monitor, through the pointer", "gcc -O2", Some(AtMost(2.0)));
        experiment.measure(table)?;
    }
    Ok(())
}
