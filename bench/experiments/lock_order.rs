//! The processor time that `lock-order` adds to a lock and its unlock, beside what ThreadSanitizer adds.

use anyhow::Result;

use crate::runner::{AtMost, Experiment, Table};

/// The call of a lock, its return, and the unlock, for each of two locks.
const EVENTS_IN_A_ROUND: u64 = 6;
const PEER: &str = "ThreadSanitizer";

/// The title of each table, with the shape, the rounds and the threads that `locks.c` is given.
const LOOPS: [(&str, &str, u64, u64); 4] = [
    ("two nested locks", "nested", 5_000_000, 1),
    ("two nested locks in each of 8 threads", "nested", 1_000_000, 8),
    ("random pairs of a million locks", "pairs", 3_000_000, 1),
    ("a new lock each time", "fleeting", 1_000_000, 1),
];

pub fn run(experiment: &Experiment) -> Result<()> {
    experiment.compile("locks", "locks.c", &[])?;
    for (title, shape, rounds, threads) in LOOPS {
        let arguments = &[shape.to_owned(), rounds.to_string(), threads.to_string()];
        let plain = move || experiment.command("./locks", &[]).args(arguments).run()?.figure("nanoseconds");
        let mut table = Table::new(format!("Time added to a lock and its unlock, with {title}"), "ns").rounds(3);
        table.row("monitor", move || {
            let output = experiment.check("lock-order", &["./locks"]).args(arguments).run()?;
            experiment.expect_events_from(EVENTS_IN_A_ROUND * rounds * threads)?;
            Ok(output.figure("nanoseconds")? - plain()?)
        });
        table.peer(PEER, move || {
            experiment.compile("sanitized", "locks.c", &["-fsanitize=thread"])?;
            // ThreadSanitizer cannot start under some layouts of the address space.
            let output = experiment.command("setarch", &["-R", "./sanitized"]).args(arguments).run()?;
            Ok(output.figure("nanoseconds")? - plain()?)
        });
        table.ratio("monitor", PEER, (shape == "nested").then_some(AtMost(0.5)));
        experiment.measure(table)?;
    }
    Ok(())
}
