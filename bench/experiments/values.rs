//! What it costs to read the strings, containers and smart pointers of C++.

use anyhow::Result;

use crate::runner::{Experiment, Table};

const CALLS: u64 = 2_000_000;

/// The guards that are timed. All of them hold.
const GUARDS: [&str; 9] = [
    "r.id == 1",
    "r.user->id == 7",
    "#r.items == 1000 and #r.headers == 1",
    "r.items[r.id] == 1",
    "starts_with(r.path, \"/api/\")",
    "r.path == \"/api/v2/customers/12345/orders\"",
    "r.raw == \"/api/v2/customers/12345/orders\"",
    "not contains(r.body, \"password\")",
    "(forall i : 0 <= i < #r.items : r.items[i] > 0)",
];
const BY_PATH: &str = "slice on path  initialization { seen = 0 }  on handle(request.path as path) { seen += 1 }";

pub fn run(experiment: &Experiment) -> Result<()> {
    experiment.command("g++", &["-O2", "-g", "-o", "values", &experiment.input("values.cc")]).run()?;
    let time = |property: &str| {
        experiment.write("values.prop", property)?;
        let output = experiment.check("values.prop", &["./values", &CALLS.to_string()]).run()?;
        experiment.expect_events(CALLS).and_then(|()| output.figure("nanoseconds"))
    };
    let mut table = Table::new("Time for an event, by what it reads", "ns").rounds(3);
    for guard in GUARDS {
        table.row(guard, move || time(&format!("on handle(request as r) [{guard}] else fail")));
    }
    table.row("a key of 30 bytes", || time(BY_PATH));
    experiment.measure(table)
}
