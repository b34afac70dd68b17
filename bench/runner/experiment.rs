//! The scratch folder of one experiment, and the commands that run in it.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::results::Results;
use super::{Run, Table};

const INPUTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/bench/inputs");
const REPORT: &str = "report.json";

#[derive(clap::Args)]
#[command(about = None)]
pub struct Settings {
    /// How often each row is measured [default: what the experiment asks for, mostly 5]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// Use processor time, which a busy machine disturbs less, but which leaves out waiting
    #[arg(long)]
    pub cpu_time: bool,
}

pub struct Experiment<'a> {
    name: &'static str,
    settings: &'a Settings,
    folder: TempDir,
    /// The binary under test: `$MONITOR`, or else the one that Cargo has just built.
    pub binary: PathBuf,
    results: RefCell<Vec<Results>>,
}

impl<'a> Experiment<'a> {
    pub fn new(name: &'static str, settings: &'a Settings) -> Result<Self> {
        let binary = std::env::var_os("MONITOR").unwrap_or(env!("CARGO_BIN_EXE_monitor").into());
        let binary = fs::canonicalize(&binary).with_context(|| format!("MONITOR names no file: {binary:?}"))?;
        Ok(Experiment { name, settings, folder: tempfile::tempdir()?, binary, results: RefCell::default() })
    }

    /// The path of a file in bench/inputs.
    pub fn input(&self, name: &str) -> String {
        format!("{INPUTS}/{name}")
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) -> Result<()> {
        Ok(fs::write(self.path(name), text)?)
    }

    /// Builds a C file of bench/inputs.
    pub fn compile(&self, program: &str, source: &str, flags: &[&str]) -> Result<()> {
        self.command("gcc", &["-O2", "-g", "-pthread", "-o", program, &self.input(source)]).args(flags).run().map(drop)
    }

    pub fn command(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Run {
        Run::new(program, self.folder.path(), self.settings.cpu_time).args(arguments)
    }

    pub fn monitor(&self, arguments: &[&str]) -> Run {
        self.command(&self.binary, arguments)
    }

    /// `monitor` with a property, and with a report for [`Experiment::events`].
    pub fn check(&self, property: &str, arguments: &[&str]) -> Run {
        self.monitor(&["--prop", property, "--report", REPORT]).args(arguments)
    }

    /// The report of the last run of `monitor`.
    pub fn report(&self) -> Result<serde_json::Value> {
        Ok(serde_json::from_slice(&fs::read(self.path(REPORT)).context("monitor wrote no report")?)?)
    }

    pub fn events(&self) -> Result<u64> {
        self.report()?["properties"][0]["events"].as_u64().context("the report has no count of events")
    }

    pub fn expect_events(&self, expected: u64) -> Result<()> {
        let seen = self.events()?;
        ensure!(seen == expected, "monitor saw {seen} of {expected} events");
        Ok(())
    }

    /// Requires `least` events or more. This is for a real program, whose exact count is not known.
    pub fn expect_events_from(&self, least: u64) -> Result<()> {
        let seen = self.events()?;
        ensure!(seen >= least, "monitor saw {seen} events of at least {least}");
        Ok(())
    }

    /// Measures each row of `table`, prints the results, and keeps them for the JSON and the plot.
    pub fn measure(&self, table: Table) -> Result<()> {
        let results = table.measure(self.name, self.settings.rounds)?;
        println!("{results}");
        self.results.borrow_mut().push(results);
        Ok(())
    }

    pub fn into_results(self) -> Vec<Results> {
        self.results.into_inner()
    }
}
