//! The time that `inside(f)` and `in_handler()` add to an event, by the number of frames that they must look at.

use anyhow::Result;

use super::programs::python_path;
use crate::runner::{AtMost, Experiment, Table};

const CALLS: u64 = 2_000_000;
/// The depth up to which a search must meet its target.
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
    for (shape, title) in [("same", "the same stack each time"), ("changing", "two stacks that take turns")] {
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
    real_programs(experiment)
}

/// Searches the whole stack at each `malloc` of real programs, for a function that they never call.
fn real_programs(experiment: &Experiment) -> Result<()> {
    let queries = (0..100_000).map(|row| {
        let key = row * 7919 % 10_007;
        format!("insert into t values ({row}, 'x{key}'); select 1 from t where b = 'x{row}' and a < 0 group by a;\n")
    });
    let schema = "create table t (a integer primary key, b text); create index i on t (b); begin;\n".to_owned();
    experiment.write("queries.sql", String::from_iter([schema].into_iter().chain(queries)))?;
    experiment.write("every.prop", "on malloc() { }")?;
    experiment.write("search.prop", "on malloc() [not inside(getpwnam)] else fail \"wrong\"")?;
    let (python, script) = (python_path(experiment)?, experiment.input("allocate.py"));
    let mut table = Table::new("Time added to each malloc by a search of the whole stack", "ns").rounds(3);
    let commands =
        [("Python", [python.as_str(), "-S", &script]), ("SQLite", ["sqlite3", ":memory:", ".read queries.sql"])];
    for (name, command) in commands {
        table.peer(name, move || {
            let time = |file| experiment.check(file, &command).env("PYTHONMALLOC", "malloc").run();
            let added = time("search.prop")?.seconds - time("every.prop")?.seconds;
            experiment.expect_events_from(1_000_000)?;
            Ok(1e9 * added / experiment.events()? as f64)
        });
    }
    experiment.measure(table)
}
