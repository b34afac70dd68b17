//! A verdict and its counterexample, as text and as JSON.

use serde_json::{Value, json};

use crate::analysis::verify::{Network, Trace};
use crate::automata::dot;
use crate::base::text::printable;
use crate::cli::FINDING;
use crate::cli::text::{columns, count};

/// A problem that the model checker has found in a design, such as a deadlock, with the trace that leads to it.
pub struct Finding {
    pub verdict: &'static str,
    /// Which check failed, such as `deadlock`, `safety` or `property`. It is the `kind` in the JSON output.
    pub kind: &'static str,
    pub headline: String,
    pub trace: Trace,
    /// Whether the property is violated only because the design terminates after the trace. `--save-trace` then ends
    /// the saved trace with an exit, so that a replay finds the same violation.
    pub is_at_exit: bool,
    /// The lines that are printed after the counterexample's trace, such as what each component of a deadlock waits
    /// for.
    pub details: Vec<String>,
}

/// The result of `monitor verify` or `monitor compose`: what it prints, both as text and as JSON, and its exit status.
pub struct Outcome {
    pub text: String,
    pub json: Value,
    pub status: i32,
}

impl Finding {
    pub fn new(verdict: &'static str, headline: String, trace: Trace) -> Self {
        Self { verdict, kind: verdict, headline, trace, is_at_exit: false, details: Vec::new() }
    }

    pub fn outcome(&self, network: &Network) -> Outcome {
        let names =
            |moves: &[(usize, _)]| moves.iter().map(|&(component, _)| &*network.components[component].name).collect();
        let steps = self.trace.iter().map(|step| (step.label.as_deref().unwrap_or(dot::INTERNAL), names(&step.moves)));
        let mut outcome = present(self.verdict, &self.headline, &Vec::from_iter(steps), &self.details, FINDING);
        outcome.json["kind"] = self.kind.into();
        outcome
    }
}

/// Formats a verdict and its counterexample as text and as JSON. Each of `steps` is the label of one transition, with
/// the names of the components that take part in it.
pub fn present(verdict: &str, headline: &str, steps: &[(&str, Vec<&str>)], details: &[String], status: i32) -> Outcome {
    let mut lines = vec![match steps.len() {
        0 => format!("{verdict}: {headline}, from the start"),
        steps => format!("{verdict}: {headline}, on this schedule of {}", count(steps, "step")),
    }];
    let rows = columns(steps.iter().map(|(label, movers)| (label.to_string(), movers.join(", "))));
    let width = steps.len().to_string().len();
    lines.extend(rows.iter().zip(1..).map(|(row, number)| format!("  {number:>width$}  {row}")));
    if !details.is_empty() {
        lines.push("where".to_owned());
    }
    lines.extend(details.iter().map(|line| format!("  {line}")));
    let text = lines.iter().map(|line| format!("{}\n", printable(line))).collect();
    let (labels, movers): (Vec<&str>, Vec<_>) = steps.iter().cloned().unzip();
    let json = json!({"verdict": verdict, "reason": headline, "trace": labels, "components": movers});
    Outcome { text, json, status }
}
