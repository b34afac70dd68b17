//! How long `monitor compare` takes, with the default bounds and far past enumeration.

#[expect(dead_code, reason = "the tests check the witnesses")]
#[path = "../../tests/compare/pairs.rs"]
mod pairs;

use anyhow::{Result, ensure};

use self::pairs::Pair;
use crate::runner::{AtMost, Experiment, Table};

pub fn run(experiment: &Experiment) -> Result<()> {
    let pairs = Pair::all();
    let seconds = |pair: &Pair, bounds: &[&str]| {
        let [reference, candidate] = pair.files();
        experiment.write("reference.prop", reference)?;
        experiment.write("candidate.prop", candidate)?;
        let command = experiment.monitor(&["compare", "reference.prop", "candidate.prop"]).args(bounds);
        let output = command.status((pair.verdict != "equivalent").into()).run()?;
        ensure!(output.text.starts_with(&pair.verdict), "the verdict is not `{}`: {}", pair.verdict, output.text);
        Ok(output.seconds)
    };

    let mut table =
        Table::new(format!("Comparing {} pairs of specs with the default bounds", pairs.len()), "s").rounds(3);
    table.row("the slowest pair", || pairs.values().try_fold(0.0, |most, pair| Ok(seconds(pair, &[])?.max(most))));
    table.target("the slowest pair", AtMost(1.0));
    experiment.measure(table)?;

    let mut table = Table::new("Comparing linear specs, with sequences of up to 8 and 16-bit values", "s").rounds(1);
    for (name, pair) in pairs.iter().filter(|(_, pair)| pair.linear) {
        table.row(name, || seconds(pair, &["--max-len", "8", "--range=-32768..32767"]));
    }
    experiment.measure(table)
}
