//! A table that has been measured, as text and as JSON.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;

#[derive(Serialize)]
pub struct Results {
    pub experiment: &'static str,
    pub title: String,
    pub unit: &'static str,
    pub rows: Vec<Row>,
    pub claims: Vec<Claim>,
}

#[derive(Serialize)]
pub struct Row {
    pub name: String,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Outcome {
    Measured(Spread),
    Absent { cannot_run: String },
}

#[derive(Serialize)]
pub struct Spread {
    pub median: f64,
    pub least: f64,
    pub most: f64,
    samples: Vec<f64>,
}

/// A figure that a table ends with: a row's median, or the ratio of two medians. It has no value if a peer
/// could not run.
#[derive(Serialize)]
pub struct Claim {
    name: String,
    value: Option<f64>,
    target: Option<Target>,
    met: Option<bool>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Row {
    pub fn spread(&self) -> Option<&Spread> {
        if let Outcome::Measured(spread) = &self.outcome { Some(spread) } else { None }
    }
}

impl Spread {
    pub fn of(samples: Vec<f64>) -> Spread {
        let mut sorted = samples.clone();
        let last = samples.len() - 1;
        sorted.sort_by(f64::total_cmp);
        let median = sorted[last / 2].midpoint(sorted[last.div_ceil(2)]);
        Spread { median, least: sorted[0], most: sorted[last], samples }
    }
}

impl Claim {
    pub fn new(name: String, value: Option<f64>, target: Option<Target>) -> Claim {
        let met = value.zip(target).map(|(value, target)| match target {
            Target::AtMost(most) => value <= most,
            Target::AtLeast(least) => value >= least,
        });
        Claim { name, value, target, met }
    }
}

/// Writes `value` with three significant digits, or with all the digits that come before the point.
pub fn rounded(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}

pub fn print_targets(tables: &[Results]) {
    println!("Targets");
    for table in tables {
        for (index, claim) in table.claims.iter().filter(|claim| claim.target.is_some()).enumerate() {
            if index == 0 {
                println!("  {}: {}", table.experiment, table.title);
            }
            println!("    {claim}");
        }
    }
    println!();
}

impl Display for Claim {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.name, self.value.map_or("not measured".into(), rounded))?;
        match self.target {
            Some(Target::AtMost(most)) => write!(out, "; target at most {}", rounded(most))?,
            Some(Target::AtLeast(least)) => write!(out, "; target at least {}", rounded(least))?,
            None => {}
        }
        match self.met {
            Some(true) => out.write_str(", met"),
            Some(false) => out.write_str(", MISSED"),
            None => Ok(()),
        }
    }
}

impl Display for Results {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let width = self.rows.iter().map(|row| row.name.chars().count()).fold(self.unit.len(), usize::max);
        writeln!(out, "{}: {}", self.experiment, self.title)?;
        writeln!(out, "  {:<width$} {:>10} {:>10} {:>10}", self.unit, "median", "least", "most")?;
        for Row { name, outcome } in &self.rows {
            match outcome {
                Outcome::Measured(spread) => {
                    let [median, least, most] = [spread.median, spread.least, spread.most].map(rounded);
                    writeln!(out, "  {name:<width$} {median:>10} {least:>10} {most:>10}")?;
                }
                Outcome::Absent { cannot_run } => writeln!(out, "  {name:<width$} cannot run: {cannot_run}")?,
            }
        }
        for claim in &self.claims {
            writeln!(out, "  = {claim}")?;
        }
        Ok(())
    }
}
