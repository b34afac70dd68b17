//! `monitor verify` and `monitor compose` on large networks, and beside SPIN's compiled verifier.

use std::cell::Cell;

use anyhow::{Context, Result, ensure};

use super::families;
use crate::runner::{AtMost, Experiment, Output, Run, Table};

/// Each comparison with SPIN: the family, its size, the same network in Promela, and the search depth that SPIN needs.
const SPIN_COMPARISONS: [(&str, usize, &str, &str); 3] = [
    ("philosophers-fixed", 13, "philosophers.pml", "-m4500000"),
    ("elevator", 8, "elevator.pml", "-m3500000"),
    ("token-ring", 17, "token-ring.pml", "-m1500000"),
];

pub fn run(experiment: &Experiment) -> Result<()> {
    let mut table = Table::new("Verifying 130 philosophers", "s");
    for (family, status, expected) in [("philosophers", 1, "schedule of 130 steps"), ("philosophers-fixed", 0, "ok:")] {
        let in_order = families::write(family, 130, &experiment.path(""))?.components;
        let mut shuffled = in_order.clone();
        shuffled.sort_by_key(|path| path.file_name().map(|name| crc32fast::hash(name.as_encoded_bytes())));
        for (name, files) in [(family.to_owned(), in_order), (format!("{family}, shuffled"), shuffled)] {
            table.row(&name, move || {
                Ok(saying(experiment.monitor(&["verify"]).args(&files).status(status), expected)?.seconds)
            });
            table.target(&name, AtMost(10.0));
        }
    }
    experiment.measure(table)?;

    let buffers = families::write("buffers", 20, &experiment.path(""))?.components;
    saying(experiment.monitor(&["compose", "-o", "whole.aut"]).args(&buffers), "1048576 states")?;
    let minimise = || experiment.monitor(&["compose", "--export", "put,get", "--minimize", "branching"]);
    let mut table = Table::new("Minimising the million states of 20 buffers", "s").rounds(3);
    table.row("from one file", || Ok(saying(minimise().args(&["whole.aut"]), "21 states")?.seconds));
    table.row("from the components", || Ok(saying(minimise().args(&buffers), "21 states")?.seconds));
    table.target("from one file", AtMost(1.2));
    experiment.measure(table)
}

/// Compares `monitor verify` with SPIN. The time to generate and compile SPIN's verifier is not counted.
pub fn beside_spin(experiment: &Experiment) -> Result<()> {
    for (family, n, promela, depth) in SPIN_COMPARISONS {
        let files = families::write(family, n, &experiment.path(""))?;
        let monitor = || {
            let verify = experiment.monitor(&["verify"]).args(&files.components);
            saying(files.safety.iter().fold(verify, |run, safety| run.args(&["--safety"]).args(&[safety])), "ok:")
        };
        let spin = || {
            experiment
                .command("spin", &[&format!("-DN={n}"), "-DFIXED=1", "-DBROKEN=0", "-a", &experiment.input(promela)])
                .run()?;
            experiment.command("gcc", &["-O2", "-DSAFETY", "-o", "pan", "pan.c"]).run()?;
            let output = saying(experiment.command(experiment.path("pan"), &[depth]), "errors: 0")?;
            ensure!(
                !["too small", "not completed"].iter().any(|it| output.text.contains(it)),
                "its search was cut short"
            );
            Ok(output)
        };
        // SPIN takes long, so one run gives both figures.
        let spin_peak = Cell::new(None);
        let mebibytes = |bytes: u64| bytes as f64 / f64::from(1 << 20);
        let mut time = Table::new(format!("Time to verify {family} {n}"), "s").rounds(1);
        time.row("monitor", || Ok(monitor()?.seconds));
        time.peer("SPIN", || Ok(spin().inspect(|output| spin_peak.set(Some(output.peak_bytes)))?.seconds));
        let mut memory = Table::new(format!("Peak memory to verify {family} {n}"), "MiB").rounds(1);
        memory.row("monitor", || Ok(mebibytes(monitor()?.peak_bytes)));
        memory.peer("SPIN", || spin_peak.get().map(mebibytes).context("it did not finish"));
        for mut table in [time, memory] {
            table.ratio("monitor", "SPIN", Some(AtMost(0.5)));
            experiment.measure(table)?;
        }
    }
    Ok(())
}

fn saying(run: Run, expected: &str) -> Result<Output> {
    let output = run.run()?;
    ensure!(output.text.contains(expected), "it did not say `{expected}`, but: {}", output.text);
    Ok(output)
}
