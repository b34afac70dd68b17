//! A table to be measured. Its rows take turns, so that a change in the machine's load falls on all of them.

use anyhow::{Context, Result};

use super::results::{Claim, Outcome, Results, Row, Spread, Target};

const ROUNDS: u16 = 5;

pub struct Table<'a> {
    title: String,
    unit: &'static str,
    rounds: u16,
    contenders: Vec<Contender<'a>>,
    /// The figures to derive. Each has a row, perhaps a row to divide that by, and perhaps a target for the result.
    claims: Vec<(String, Option<String>, Option<Target>)>,
}

struct Contender<'a> {
    name: String,
    is_peer: bool,
    /// Makes one run, checks its result, and returns its figure.
    run: Box<dyn FnMut() -> Result<f64> + 'a>,
    samples: Result<Vec<f64>>,
}

impl<'a> Table<'a> {
    pub fn new(title: impl Into<String>, unit: &'static str) -> Self {
        Table { title: title.into(), unit, rounds: ROUNDS, contenders: Vec::new(), claims: Vec::new() }
    }

    pub fn rounds(self, rounds: u16) -> Self {
        Table { rounds, ..self }
    }

    /// Adds a row that `run` measures. If `run` fails, so does the experiment.
    pub fn row(&mut self, name: impl Into<String>, run: impl FnMut() -> Result<f64> + 'a) {
        self.add(name.into(), false, Box::new(run));
    }

    /// Adds a row for another tool, which may be absent. If `run` fails, the row only shows the reason.
    pub fn peer(&mut self, name: impl Into<String>, run: impl FnMut() -> Result<f64> + 'a) {
        self.add(name.into(), true, Box::new(run));
    }

    fn add(&mut self, name: String, is_peer: bool, run: Box<dyn FnMut() -> Result<f64> + 'a>) {
        self.contenders.push(Contender { name, is_peer, run, samples: Ok(Vec::new()) });
    }

    pub fn ratio(&mut self, row: &str, to: &str, target: Option<Target>) {
        self.claims.push((row.into(), Some(to.into()), target));
    }

    pub fn target(&mut self, row: &str, target: Target) {
        self.claims.push((row.into(), None, Some(target)));
    }

    pub(super) fn measure(mut self, experiment: &'static str, rounds: Option<u16>) -> Result<Results> {
        for _ in 0..rounds.unwrap_or(self.rounds) {
            for contender in &mut self.contenders {
                let Ok(samples) = &mut contender.samples else { continue };
                match (contender.run)() {
                    Ok(sample) => samples.push(sample),
                    Err(error) if contender.is_peer => contender.samples = Err(error),
                    Err(error) => return Err(error.context(format!("{}: {}", self.title, contender.name))),
                }
            }
        }
        let row = |Contender { name, samples, .. }| {
            let cannot_run = |error| Outcome::Absent { cannot_run: format!("{error:#}") };
            Row { name, outcome: samples.map_or_else(cannot_run, |samples| Outcome::Measured(Spread::of(samples))) }
        };
        let rows: Vec<_> = self.contenders.into_iter().map(row).collect();
        let median = |name: &str| {
            let row = rows.iter().find(|row| row.name == name).with_context(|| format!("there is no row `{name}`"));
            row.map(|row| row.spread().map(|spread| spread.median))
        };
        let mut claims = Vec::new();
        for (row, to, target) in self.claims {
            let (name, divisor) = match to {
                Some(to) => (format!("{row} / {to}"), median(&to)?),
                None => (format!("{row}, {}", self.unit), Some(1.0)),
            };
            claims.push(Claim::new(name, median(&row)?.zip(divisor).map(|(value, divisor)| value / divisor), target));
        }
        Ok(Results { experiment, title: self.title, unit: self.unit, rows, claims })
    }
}
