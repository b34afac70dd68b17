//! The time that `inside(f)` and `in_handler()` add to an event, by the number of frames that they must look at.

use anyhow::Result;

use crate::runner::{AtMost, Experiment, Table};

const CALLS: u64 = 2_000_000;
/// The depth up to which a stack that comes again must be searched within the target.
const TYPICAL_DEPTH: u32 = 16;

/// The guards that are timed, with their files. All of them hold, and the first asks nothing of the stack.
const GUARDS: [(&str, &str); 4] = [
    ("plain.prop", "true"),
    ("open.prop", "inside(outer)"),
    ("absent.prop", "not inside(never_called)"),
    ("handler.prop", "not in_handler()"),
];

pub fn run(experiment: &Experiment) -> Result<()> {
    experiment.compile("nested", "nested.c", &[])?;
    for (file, guard) in GUARDS {
        experiment.write(file, format!("on work(amount) [amount > 0 and {guard}] else fail \"wrong\""))?;
    }
    let time = |file: &str, depth: u32, shape: &str| {
        let output = experiment.check(file, &["./nested", &CALLS.to_string(), &depth.to_string(), shape]).run()?;
        experiment.expect_events(CALLS + 2)?;
        output.figure("nanoseconds")
    };
    for (shape, title) in [("same", "the same stack each time"), ("changing", "a stack that changes each time")] {
        let mut table = Table::new(format!("Time added to an event, with {title}"), "ns").rounds(3);
        for depth in [4, TYPICAL_DEPTH, 64] {
            for &(file, guard) in &GUARDS[1..] {
                let row = format!("{guard}, {depth} frames deep");
                table.row(&row, move || Ok(time(file, depth, shape)? - time("plain.prop", depth, shape)?));
                if depth <= TYPICAL_DEPTH {
                    table.target(&row, AtMost(30.0));
                }
            }
        }
        experiment.measure(table)?;
    }
    Ok(())
}
