//! `monitor compose`.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use serde_json::json;

use super::checks::{first_finding, safety_checks, unknown_label};
use super::{Design, Outcome, is_model, load, split_labels};
use crate::analysis::verify::{Limits, Rendezvous, Verifier};
use crate::automata::{Equivalence, Lts, aut, dot};
use crate::base::input;
use crate::cli::text::count;
use crate::cli::{spare, write_stdout};
use crate::output::report;

#[derive(Args)]
#[command(after_help = "Example:\n  monitor compose buffer_*.aut --export put,get --minimize branching -o queue.aut")]
pub struct Compose {
    #[command(flatten)]
    design: Design,
    /// Hide all labels but these
    #[arg(long, value_name = "LABEL,...", allow_hyphen_values = true)]
    export: Option<Vec<String>>,
    /// An automaton of what the environment allows; nothing else is explored
    #[arg(long, value_name = "I.aut")]
    context: Vec<PathBuf>,
    /// Merge the states that are equivalent under this bisimulation
    #[arg(long, alias = "minimise", default_value = "none")]
    minimize: Minimize,
    /// Write the result: as DOT if the name ends in .dot or .gv, else as .aut; - is standard output
    #[arg(long, short, value_name = "OUT.aut")]
    output: Option<PathBuf>,
    /// How to spell the internal action in an .aut file: mCRL2 reads tau, and CADP reads i
    #[arg(long, default_value = dot::INTERNAL, value_parser = [dot::INTERNAL, "i"])]
    internal: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum Minimize {
    None,
    /// Internal steps count like any other
    Strong,
    /// Internal steps count only where they decide something
    Branching,
    /// Branching, and a livelock stays a livelock
    Divergence,
}

impl Compose {
    pub fn run(&self) -> Result<i32> {
        let inputs = self.design.files.iter().chain(&self.design.safety).chain(&self.context);
        spare(inputs.map(PathBuf::as_path), &[&self.output])?;
        let outcome = self.design.within_limits(|limits| self.compose(limits))?;
        let summary = self.design.render(&outcome);
        match self.output.as_ref().is_some_and(input::is_stdin) {
            true => report::emit(&summary),
            false => write_stdout(summary.as_bytes())?,
        }
        Ok(outcome.status)
    }

    fn compose(&self, limits: Limits) -> Result<Outcome> {
        ensure!(
            !self.design.files.iter().any(|file| is_model(file)),
            "compose takes automata; give a .model file to verify"
        );
        let network = self.design.network(limits)?;
        let safety = load(&self.design.safety, limits)?;
        let mut verifier = Verifier::new(&network, limits)?;
        for context in &load(&self.context, limits)? {
            verifier.constrain(context)?;
        }
        let labels_called = |name: &str| {
            let labels = verifier.labels_called(name);
            if labels.is_empty() {
                report::note(format!("--export: {}", unknown_label(&verifier, name)));
            }
            labels
        };
        let exported: Option<HashSet<&str>> =
            self.export.as_deref().map(|lists| split_labels(lists).into_iter().flat_map(labels_called).collect());
        let export = exported.map(|labels| move |label: &str| labels.contains(label));
        let checks = safety_checks(&verifier, &safety)?;
        let equivalence = match self.minimize {
            Minimize::None => None,
            Minimize::Strong => Some(Equivalence::Strong),
            Minimize::Branching => Some(Equivalence::Branching),
            Minimize::Divergence => Some(Equivalence::Divergence),
        };
        let lts = verifier.compose(export.as_ref().map(|export| export as _), equivalence)?;
        let mut outcome = match first_finding(&checks)? {
            Some(finding) => finding.outcome(&network),
            None if safety.is_empty() => Outcome { text: String::new(), json: json!({}), status: 0 },
            None => {
                Outcome { text: "ok: safety holds\n".into(), json: json!({"verdict": "ok", "trace": []}), status: 0 }
            }
        };
        if let Some(path) = &self.output {
            if network.rendezvous == Rendezvous::Csp {
                note_blocked(
                    verifier.labels().filter(|label| export.as_ref().is_none_or(|export| export(label))),
                    &lts,
                );
            }
            match self.write(&lts, path) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                written => written.with_context(|| format!("cannot write {}", path.display()))?,
            }
        }
        outcome.text += &format!("{}, {}\n", count(lts.state_count(), "state"), count(lts.edge_count(), "transition"));
        outcome.json["states"] = lts.state_count().into();
        outcome.json["transitions"] = lts.edge_count().into();
        Ok(outcome)
    }

    fn write(&self, lts: &Lts<String>, path: &Path) -> io::Result<()> {
        let file: Box<dyn Write> =
            if input::is_stdin(path) { Box::new(io::stdout()) } else { Box::new(File::create(path)?) };
        let mut output = BufWriter::with_capacity(1 << 16, file);
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("dot" | "gv") => output.write_all(dot::write(lts, "composition", &[]).as_bytes())?,
            _ => aut::write(lts, &self.internal, &mut output)?,
        }
        output.flush()
    }
}

/// Warns if one of the `visible` action labels is on no transition of `lts`, the composed automaton. A saved
/// automaton's alphabet is just the labels on its transitions. So if the file were composed again, other automata could
/// take that action freely, where it should be blocked.
fn note_blocked<'a>(mut visible: impl Iterator<Item = &'a str>, lts: &Lts<String>) {
    let taken = HashSet::<&str>::from_iter(lts.labels().map(String::as_str));
    if let Some(label) = visible.find(|label| !taken.contains(label)) {
        report::note(format!(
            "`{label}` never happens, so the result lacks it and would not block it in another component"
        ));
    }
}
