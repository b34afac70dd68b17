//! `monitor verify` and `monitor compose`.
//!
//! This file has `verify` and the options that both share. `checks` runs the single checks, `outcome` words the result,
//! and `views` is `verify` for the local views of a Go program.

mod checks;
mod compose;
mod outcome;
mod views;

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use serde_json::json;

pub use self::compose::Compose;
use self::outcome::Outcome;
use super::properties::{self, Texts};
use super::text::count;
use super::{ERROR, spare, write_stdout};
use crate::analysis::model::{Lowered, Properties, System, Unknown};
use crate::analysis::verify::{Component, Limits, MAX_COMPONENTS, Network, OutOfMemory, Rendezvous, Verifier, label};
use crate::automata::Budget;
use crate::base::input;
use crate::base::text::printable;
use crate::lang;
use crate::lang::ir::Property;
use crate::output::report::{self, Activity};

/// The command-line arguments that `monitor compose` and `monitor verify` share, such as the files of the automata.
#[derive(Args)]
struct Design {
    /// The components, as .aut or DOT files; - is standard input. verify also takes a .model file, or local views
    #[arg(required = true, value_name = "MODEL")]
    files: Vec<PathBuf>,
    /// How the components meet
    #[arg(long, default_value = "csp")]
    sync: Sync,
    /// An automaton of what is allowed; may be given several times
    #[arg(long, value_name = "P.aut")]
    safety: Vec<PathBuf>,
    /// The most memory that states may take; past it, the verdict is `unknown`
    #[arg(long, value_name = "MIB", default_value_t = 4096, value_parser = clap::value_parser!(u32).range(1..=1 << 16))]
    max_memory: u32,
    /// Print JSON in place of the summary
    #[arg(long)]
    json: bool,
    /// Show no progress
    #[arg(long, short)]
    quiet: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Sync {
    /// All that have a label take it together
    Csp,
    /// `a` pairs with one `-a`
    Ccs,
}

#[derive(Args)]
#[command(after_help = "Examples:\n  monitor verify components/*.aut\n  \
    monitor verify station_*.aut --safety exclusion.aut --progress enter_0\n  \
    monitor verify vending.model --prop sales.prop --save-trace bad.jsonl\n\n\
    Exit status:\n  0 if every check holds, 1 for a finding, 2 for an error or the verdict `unknown`")]
pub struct Verify {
    #[command(flatten)]
    design: Design,
    /// This label can always still happen, and no component can take internal steps for ever
    #[arg(long, value_name = "LABEL,...", allow_hyphen_values = true)]
    progress: Vec<String>,
    /// A property to check on every schedule; may be given several times
    #[arg(long = "prop", value_name = "P")]
    properties: Vec<String>,
    #[command(flatten)]
    texts: Texts,
    /// Write the counterexample as a trace for `monitor replay`
    #[arg(long, value_name = "FILE")]
    save_trace: Option<PathBuf>,
    /// Write the same design for SPIN, with invariants and safety automata as assertions
    #[arg(long, value_name = "FILE")]
    emit_promela: Option<PathBuf>,
}

impl Verify {
    pub fn run(&self) -> Result<i32> {
        let inputs = self.design.files.iter().chain(&self.design.safety).map(PathBuf::as_path);
        let properties = properties::load(&self.properties, &self.texts)?;
        spare(inputs.chain(properties::paths(&self.properties, &properties)), &[&self.save_trace, &self.emit_promela])?;
        // The file of `--save-trace` is emptied first, so that a run which finds no counterexample does not leave an
        // earlier one there.
        write_file(&self.save_trace, || Ok(String::new()))?;
        let outcome = self.design.within_limits(|limits| match views::load(&self.design.files)? {
            None => self.verify(&properties, limits),
            Some(views) => {
                let has_checks = !(properties.is_empty() && self.progress.is_empty() && self.design.safety.is_empty());
                ensure!(
                    !has_checks && self.save_trace.is_none() && self.emit_promela.is_none(),
                    "local views are checked for deadlock only, since they allow more than the program does"
                );
                views::check(&views, limits)
            }
        })?;
        write_stdout(self.design.render(&outcome).as_bytes()).map(|()| outcome.status)
    }

    fn verify(&self, properties: &[Property], mut limits: Limits) -> Result<Outcome> {
        let safety = load(&self.design.safety, limits)?;
        let system = load_model(&self.design.files)?;
        let progress = split_labels(&self.progress);
        if self.emit_promela.is_some()
            && (!properties.is_empty() || !progress.is_empty() || system.is_some() && !safety.is_empty())
        {
            report::note("the Promela leaves out --prop, --progress, and the --safety of a .model file");
        }
        if let Some(system) = &system {
            write_file(&self.emit_promela, || system.promela())?;
        }
        let model = system.as_ref().map(|system| system.lower(limits.memory)).transpose()?;
        let network = match &model {
            Some(model) => &model.network,
            None => &self.design.network(limits)?,
        };
        let property_bytes = if properties.is_empty() { 0 } else { limits.memory.bytes / 4 };
        limits.memory = limits.memory.less(property_bytes);
        let verifier = Verifier::new(network, limits)?;
        if model.is_none() {
            write_file(&self.emit_promela, || Ok(verifier.promela(&safety)?))?;
        }
        if let Some(label) = progress.iter().find(|label| verifier.labels_called(label).is_empty()) {
            bail!("--progress: {}", checks::unknown_label(&verifier, label));
        }
        let observer = (!properties.is_empty() || self.save_trace.is_some())
            .then(|| Properties::new(properties, network, model.as_ref(), property_bytes))
            .transpose()?;

        let mut checks = Vec::new();
        // Run-time errors in the model, such as a value out of range, are checked first. A component halts at such an
        // error, which a later check would take for a deadlock.
        if let Some(model) = &model {
            checks.push(checks::fault_check(&verifier, model));
        }
        checks.extend(checks::safety_checks(&verifier, &safety)?);
        if let Some(observer) = &observer
            && !properties.is_empty()
        {
            checks.push(checks::property_check(&verifier, observer, properties));
        }
        checks.push(Box::new(|| Ok(verifier.deadlock()?.map(|trace| checks::deadlock(network, trace)))));
        checks.extend(checks::progress_checks(&verifier, network, &progress));
        if let Some(model) = &model {
            checks.push(checks::invariant_check(&verifier, model));
        }
        if let Some(mut finding) = checks::first_finding(&checks)? {
            if let Some(observer) = &observer {
                write_file(&self.save_trace, || Ok(observer.json_lines(&finding.trace, finding.is_at_exit)))?;
            }
            if let Some(model) = &model {
                checks::explain(model, &mut finding);
            }
            return Ok(finding.outcome(network));
        }
        let components = model.as_ref().map_or(network.components.len(), Lowered::component_count);
        let mut held = vec![format!("no deadlock in {}", count(components, "component"))];
        let whole = properties.iter().filter(|property| !property.is_second_part());
        let names = safety.iter().map(|safety| &safety.name).chain(whole.map(|property| &property.name));
        held.extend(names.map(|name| format!("`{name}` holds")));
        held.extend(progress.iter().map(|label| format!("`{label}` can always still happen")));
        if !progress.is_empty() {
            held.push("no component can take internal steps for ever".to_owned());
        }
        if let Some(model) = &model {
            held.push("all values stay in range".to_owned());
            held.extend(model.invariant_names().map(|name| format!("`{name}` holds")));
        }
        let text = format!("ok: {}\n", printable(&held.join("; ")));
        Ok(Outcome { text, json: json!({"verdict": "ok", "trace": []}), status: 0 })
    }
}

fn write_file(path: &Option<PathBuf>, text: impl FnOnce() -> Result<String>) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    ensure!(!input::is_stdin(path), "standard output is for the verdict; name a file in place of `-`");
    fs::write(path, text()?).with_context(|| format!("cannot write {}", path.display()))
}

impl Design {
    /// Runs the model-checking `job` under the limit of `--max-memory`, and shows how many states it has explored. If
    /// memory runs out, the verdict is `unknown`.
    fn within_limits(&self, job: impl FnOnce(Limits) -> Result<Outcome>) -> Result<Outcome> {
        if self.quiet {
            report::be_quiet();
        }
        let activity = Activity::start();
        let limit = self.max_memory;
        let on_progress = |states, bytes: usize| {
            activity.show(|| format!("exploring: {states} states, {} of {limit} MiB", bytes >> 20))
        };
        let reason = match job(Limits::new(Budget { bytes: (limit as usize) << 20, on_progress: &on_progress })) {
            Err(error) if error.is::<OutOfMemory>() => {
                format!("the states need more than {limit} MiB; raise the limit with --max-memory")
            }
            Err(error) if error.is::<Unknown>() => error.to_string(),
            outcome => return outcome,
        };
        let json = json!({"verdict": "unknown", "trace": [], "reason": reason});
        Ok(Outcome { text: format!("unknown: {}\n", printable(&reason)), json, status: ERROR })
    }

    fn network(&self, limits: Limits) -> Result<Network> {
        ensure!(
            self.files.len() <= MAX_COMPONENTS,
            "there are more than {MAX_COMPONENTS} components; compose some first"
        );
        let mut components = load(&self.files, limits)?;
        let mut names = HashSet::new();
        for (position, component) in components.iter_mut().enumerate() {
            if !names.insert(component.name.clone()) {
                component.name = format!("{}#{}", component.name, position + 1);
            }
        }
        let rendezvous = match self.sync {
            Sync::Csp => Rendezvous::Csp,
            Sync::Ccs => Rendezvous::Ccs,
        };
        Ok(Network { components, rendezvous })
    }

    fn render(&self, outcome: &Outcome) -> String {
        if self.json { format!("{:#}\n", outcome.json) } else { outcome.text.clone() }
    }
}

fn load(paths: &[PathBuf], limits: Limits) -> Result<Vec<Component>> {
    let mut budget = limits.memory;
    let mut components = Vec::new();
    for path in paths {
        let component = Component::load(path, budget)?;
        budget = budget.less(component.lts.bytes());
        components.push(component);
    }
    Ok(components)
}

/// Splits `lists` of labels at their commas. A comma inside brackets is part of a label, as in `send(1, 2)`.
fn split_labels(lists: &[String]) -> Vec<&str> {
    lists.iter().flat_map(|list| label::items(list, ',')).filter(|label| !label.is_empty()).collect()
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

fn is_model(path: &Path) -> bool {
    has_extension(path, "model")
}

fn load_model(files: &[PathBuf]) -> Result<Option<System>> {
    match (files.iter().find(|file| is_model(file)), files) {
        (None, _) => Ok(None),
        (Some(file), [_]) => System::new(lang::load_model(file)?).map(Some),
        (Some(file), _) => bail!("{} is a whole model; give no other file with it", file.display()),
    }
}
