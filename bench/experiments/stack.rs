//! check-exec's stack, in which `pop` matters only while 42 is inside: what it gains to remove the probes of the rest.

use anyhow::Result;

use crate::harness::{Lab, Table};

/// Each state also has `extra`.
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

/// 42 itself and the 57 numbers above it are pushed and popped.
const EVENTS_OF_A_VISIT: u64 = 2 * 58;

pub fn run(lab: &Lab) -> Result<()> {
    lab.compile("stack", "stack.c", &[])?;
    lab.write("dynamic.prop", property(""))?;
    // This branch is never taken, but it keeps the probe in place.
    lab.write("static.prop", property("transition { event pop() { return above < 0 } success outside }"))?;
    let time = |property: &str, engine: &str, rounds: u64, period: u64| {
        let arguments = ["--engine", engine, "./stack", &rounds.to_string(), &period.to_string()];
        let output = lab.check(property, &arguments).run()?;
        lab.expect_events(rounds / period * EVENTS_OF_A_VISIT)?;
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
        lab.measure(table)?;
    }
    Ok(())
}
