//! `cargo bench [-- NAME...]`: `monitor` and its peers, in turn, on the same work. docs/performance.md has the methods.

mod experiments;
mod runner;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use experiments::EXPERIMENTS;
use runner::{Experiment, Settings, plot, results};

#[derive(Parser)]
#[command(bin_name = "cargo bench --")]
struct Arguments {
    /// The experiments to run [default: all]
    #[arg(value_parser = PossibleValuesParser::new(EXPERIMENTS.iter().map(|(name, _)| name)))]
    names: Vec<String>,
    #[command(flatten)]
    settings: Settings,
    /// The folder for results.json and results.svg
    #[arg(long, value_name = "DIR", default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/bench"))]
    output: PathBuf,
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<ExitCode> {
    // `cargo test --all-targets` also starts this program, with a monitor that is not optimised.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(ExitCode::SUCCESS);
    }
    let Arguments { names, settings, output, .. } = Arguments::parse();
    fs::create_dir_all(&output).with_context(|| format!("cannot make {}", output.display()))?;
    let mut tables = Vec::new();
    let mut failures = Vec::new();
    for &(name, run) in EXPERIMENTS.iter().filter(|(name, _)| names.is_empty() || names.iter().any(|n| n == name)) {
        let experiment = Experiment::new(name, &settings)?;
        let start = Instant::now();
        if let Err(error) = run(&experiment) {
            println!("{name} failed: {error:#}\n");
            failures.push(serde_json::json!({"experiment": name, "error": format!("{error:#}")}));
        }
        println!("{name} took {:.0} s\n", start.elapsed().as_secs_f64());
        tables.extend(experiment.into_results());
    }
    results::print_targets(&tables);
    let json = serde_json::json!({"cpu_time": settings.cpu_time, "tables": tables, "failures": failures});
    fs::write(output.join("results.json"), format!("{json:#}\n"))?;
    fs::write(output.join("results.svg"), plot::draw(&tables))?;
    println!("results.json and results.svg are in {}", output.display());
    for failure in &failures {
        println!("Failed: {}", failure["experiment"]);
    }
    Ok(if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
