//! What it gains to remove the probes that no instance waits for. The workload is check-exec's stack, in which `pop`
//! matters only while 42 is inside.

use anyhow::Result;

use crate::runner::{Experiment, Table};

/// The property of the stack, with the transitions `extra` added to its state `outside`.
fn property(extra: &str) -> String {
    format!(
        "initialization {{ above = 0 }}
        state outside {{ transition {{ event push(value) {{ return value == 42 }} success inside }} {extra} }}
        state inside {{
          transition {{ event push() success {{ above += 1 }} inside }}
          transition {{ event pop() {{ return above > 0 }} success {{ above -= 1 }} inside failure outside }}
        }}"
    )
}

/// The events while 42 is in the stack: it and the 57 numbers above it are each pushed and popped.
const EVENTS_OF_A_VISIT: u64 = 2 * 58;

pub fn run(experiment: &Experiment) -> Result<()> {
    experiment.compile("stack", "stack.c", &[])?;
    experiment.write("dynamic.prop", property(""))?;
    // This branch is never taken, but it keeps the probe in place.
    experiment.write("static.prop", property("transition { event pop() { return above < 0 } success outside }"))?;
    let time = |property: &str, engine: &str, rounds: u64, period: u64| {
        let arguments = ["--engine", engine, "./stack", &rounds.to_string(), &period.to_string()];
        let output = experiment.check(property, &arguments).run()?;
        experiment.expect_events(rounds / period * EVENTS_OF_A_VISIT)?;
        output.figure("nanoseconds")
    };
    for (name, engine, rounds) in [("monitor", "auto", 600_000), ("monitor --engine trap", "trap", 300)] {
        let mut table = Table::new(format!("Time for a call of the stack, under {name}"), "ns").rounds(3);
        for (when, period) in [("42 in each round", 1), ("42 once", rounds)] {
            let [kept, dynamic] = ["probes kept", "dynamic"].map(|probes| format!("monitor, {when}, {probes}"));
            table.row(&kept, move || time("static.prop", engine, rounds, period));
            table.row(&dynamic, move || time("dynamic.prop", engine, rounds, period));
            table.ratio(&kept, &dynamic, None);
        }
        experiment.measure(table)?;
    }
    Ok(())
}
