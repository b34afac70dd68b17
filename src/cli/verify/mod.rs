//! `monitor verify` and `monitor compose`.

mod compose;
mod design;

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};

pub use self::compose::Compose;
use super::choreo::{columns, count};
use super::{ERROR, FINDING, load_properties, spare, write_stdout};
use crate::automata::{Budget, dot};
use crate::input;
use crate::lang::did_you_mean;
use crate::model::{Lowered, Properties, Unknown};
use crate::report::{self, Activity, printable};
use crate::verify::{Component, Limits, MAX_COMPONENTS, Network, OutOfMemory, Rendezvous, Trace, Verifier};

/// A deadlock is explained by what this many components wait for, and by this many labels of each.
const MAX_SHOWN_WAITERS: usize = 20;
const MAX_SHOWN_OFFERS: usize = 6;

/// What the two commands have in common.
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
    /// Write the counterexample as a trace for `monitor replay`
    #[arg(long, value_name = "FILE")]
    save_trace: Option<PathBuf>,
    /// Write the same design for SPIN, with invariants and safety automata as assertions
    #[arg(long, value_name = "FILE")]
    emit_promela: Option<PathBuf>,
}

/// A check that failed.
struct Finding {
    verdict: &'static str,
    /// Which check it was.
    kind: &'static str,
    headline: String,
    trace: Trace,
    /// The trace as `replay` reads it, if the check has written it so.
    lines: Option<String>,
    /// Lines that follow the trace.
    details: Vec<String>,
}

type Check<'a> = Box<dyn Fn() -> Result<Option<Finding>> + 'a>;

/// What a command prints, as text and as JSON, and its exit status.
struct Outcome {
    text: String,
    json: Value,
    status: i32,
}

impl Verify {
    pub fn run(&self) -> Result<i32> {
        let inputs = self.design.files.iter().chain(&self.design.safety).map(PathBuf::as_path);
        spare(inputs.chain(self.properties.iter().map(Path::new)), &[&self.save_trace, &self.emit_promela])?;
        // No earlier counterexample survives a run that finds none.
        write_file(&self.save_trace, || Ok(String::new()))?;
        let outcome = self.design.within_limits(|limits| match design::load_views(&self.design.files)? {
            None => self.verify(limits),
            Some(views) => {
                let has_checks =
                    !(self.properties.is_empty() && self.progress.is_empty() && self.design.safety.is_empty());
                ensure!(
                    !has_checks && self.save_trace.is_none() && self.emit_promela.is_none(),
                    "local views are checked for deadlock only, since they allow more than the program does"
                );
                design::check_views(&views, limits)
            }
        })?;
        write_stdout(self.design.render(&outcome).as_bytes()).map(|()| outcome.status)
    }

    fn verify(&self, mut limits: Limits) -> Result<Outcome> {
        let (properties, safety) = (load_properties(&self.properties)?, load(&self.design.safety, limits)?);
        let (system, progress) = (design::load_model(&self.design.files)?, split_labels(&self.progress));
        if self.emit_promela.is_some()
            && (!properties.is_empty() || !progress.is_empty() || system.is_some() && !safety.is_empty())
        {
            report::note("the Promela leaves out --prop, --progress, and the --safety of a .model file");
        }
        system.iter().try_for_each(|system| write_file(&self.emit_promela, || system.promela()))?;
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
        let mut unknown = progress.iter().filter(|label| verifier.labels_called(label).is_empty());
        if let Some(complaint) = unknown.find_map(|label| unknown_label(&verifier, label)) {
            bail!("--progress: {complaint}");
        }
        let watcher = (!properties.is_empty() || self.save_trace.is_some())
            .then(|| Properties::new(&properties, network, model.as_ref(), property_bytes))
            .transpose()?;

        // A component stops at a fault, which would pass for a deadlock later on.
        let mut checks = Vec::from_iter(model.iter().map(|model| design::fault_check(&verifier, model)));
        checks.extend(safety_checks(&verifier, &safety));
        let checked = watcher.iter().filter(|_| !properties.is_empty());
        checks.extend(checked.map(|watcher| design::property_check(&verifier, watcher, &properties)));
        checks.push(Box::new(|| Ok(verifier.deadlock()?.map(|trace| deadlock(network, trace)))));
        checks.extend(progress_checks(&verifier, network, &progress));
        checks.extend(model.iter().map(|model| design::invariant_check(&verifier, model)));
        if let Some(mut finding) = first_finding(&checks)? {
            let lines = || finding.lines.clone().or_else(|| Some(watcher.as_ref()?.lines_of(&finding.trace)));
            write_file(&self.save_trace, || Ok(lines().unwrap_or_default()))?;
            model.iter().for_each(|model| design::explain(model, &mut finding));
            return Ok(finding.outcome(network));
        }
        let components = model.as_ref().map_or(network.components.len(), Lowered::component_count);
        let mut held = vec![format!("no deadlock in {}", count(components, "component"))];
        let names = safety.iter().map(|safety| &safety.name).chain(properties.iter().map(|property| &property.name));
        held.extend(names.map(|name| format!("`{name}` holds")));
        held.extend(progress.iter().map(|label| format!("`{label}` can always still happen")));
        held.extend(progress.first().map(|_| "no livelock".to_owned()));
        held.extend(model.iter().map(|_| "all values stay in range".to_owned()));
        held.extend(model.iter().flat_map(Lowered::invariant_names).map(|name| format!("`{name}` holds")));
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
    /// Runs `job` with its progress shown. If memory runs out, the verdict is `unknown`.
    fn within_limits(&self, job: impl FnOnce(Limits) -> Result<Outcome>) -> Result<Outcome> {
        if self.quiet {
            report::be_quiet();
        }
        let (activity, limit) = (Activity::start(), self.max_memory);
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
    let load =
        |path: &PathBuf| Component::load(path, budget).inspect(|loaded| budget = budget.less(loaded.lts.bytes()));
    paths.iter().map(load).collect()
}

/// Splits at the commas outside brackets, so that `send(1, 2)` is one label.
fn split_labels(lists: &[String]) -> Vec<&str> {
    let mut depth = 0;
    let mut is_separator = |character| {
        depth += i32::from("([{".contains(character)) - i32::from(")]}".contains(character));
        character == ',' && depth == 0
    };
    let mut labels = Vec::new();
    lists.iter().for_each(|list| labels.extend(list.split(&mut is_separator).map(str::trim)));
    labels.retain(|label| !label.is_empty());
    labels
}

fn unknown_label(verifier: &Verifier, label: &str) -> Option<String> {
    let advice = || did_you_mean(label, verifier.labels()).map_or(String::new(), |question| format!("; {question}"));
    verifier.labels().all(|known| known != label).then(|| format!("no step is called `{label}`{}", advice()))
}

/// A finding stands even if an earlier check gave no answer.
fn first_finding(checks: &[Check]) -> Result<Option<Finding>> {
    let mut answer = Ok(None);
    for check in checks {
        match check() {
            Ok(None) => {}
            Err(error) if error.is::<OutOfMemory>() || error.is::<Unknown>() => answer = answer.and(Err(error)),
            found => return found,
        }
    }
    answer
}

fn safety_checks<'a>(verifier: &'a Verifier, automata: &'a [Component]) -> Vec<Check<'a>> {
    let known: HashSet<&str> = verifier.labels().collect();
    let check = |safety: &'a Component| -> Check<'a> {
        let foreign = safety.alphabet.iter().find(|label| !known.contains(label.as_str()));
        if let Some(complaint) = foreign.and_then(|label| unknown_label(verifier, label)) {
            report::note(format!("{}: {complaint}", safety.name));
        }
        Box::new(move || {
            Ok(verifier.violation(safety)?.map(|trace| {
                let last = trace.last().and_then(|step| step.label.as_deref()).unwrap_or_default();
                let headline = format!("`{}` does not allow `{last}`", safety.name);
                Finding { kind: "safety", ..Finding::new("violation", headline, trace) }
            }))
        })
    };
    automata.iter().map(check).collect()
}

fn progress_checks<'a>(verifier: &'a Verifier, network: &'a Network, labels: &'a [&str]) -> Vec<Check<'a>> {
    let starvation = |label: &'a &str| -> Check<'a> {
        let finding = move |trace| Finding::new("starvation", format!("`{label}` can never happen again"), trace);
        Box::new(move || Ok(verifier.starvation(label)?.map(finding)))
    };
    let finding = |(trace, component): (Trace, usize)| {
        let name = &network.components[component].name;
        Finding::new("livelock", format!("{name} can take internal steps for ever"), trace)
    };
    let livelock = |_| -> Check<'a> { Box::new(move || Ok(verifier.livelock()?.map(finding))) };
    labels.first().map(livelock).into_iter().chain(labels.iter().map(starvation)).collect()
}

fn deadlock(network: &Network, trace: Trace) -> Finding {
    let states = network.states_after(&trace);
    let waiting: Vec<_> =
        network.components.iter().zip(states).filter(|(it, state)| !it.lts.is_final(*state)).collect();
    let rows = waiting.iter().take(MAX_SHOWN_WAITERS).map(|(component, state)| {
        let mut offers: Vec<&str> =
            component.lts.moves(*state).filter_map(|(label, _)| Some(label?.as_str())).collect();
        offers.dedup();
        if offers.len() > MAX_SHOWN_OFFERS {
            offers.splice(MAX_SHOWN_OFFERS.., ["..."]);
        }
        let what = if offers.is_empty() { "has stopped".into() } else { format!("waits for {}", offers.join(" or ")) };
        (component.name.clone(), what)
    });
    let mut details = columns(rows);
    details
        .extend((waiting.len() > MAX_SHOWN_WAITERS).then(|| format!("and {} more", waiting.len() - MAX_SHOWN_WAITERS)));
    Finding { details, ..Finding::new("deadlock", "nothing can move".into(), trace) }
}

impl Finding {
    fn new(verdict: &'static str, headline: String, trace: Trace) -> Self {
        Self { verdict, kind: verdict, headline, trace, lines: None, details: Vec::new() }
    }

    fn outcome(&self, network: &Network) -> Outcome {
        let names = |moves: &[(usize, _)]| moves.iter().map(|mover| &*network.components[mover.0].name).collect();
        let steps = self.trace.iter().map(|step| (step.label.as_deref().unwrap_or(dot::INTERNAL), names(&step.moves)));
        let mut outcome = present(self.verdict, &self.headline, &Vec::from_iter(steps), &self.details, FINDING);
        outcome.json["kind"] = self.kind.into();
        outcome
    }
}

/// Each step is a label, and those who take it.
fn present(verdict: &str, headline: &str, steps: &[(&str, Vec<&str>)], details: &[String], status: i32) -> Outcome {
    let mut lines = vec![match steps.len() {
        0 => format!("{verdict}: {headline}, from the start"),
        steps => format!("{verdict}: {headline}, on this schedule of {}", count(steps, "step")),
    }];
    let rows = columns(steps.iter().map(|(label, movers)| (label.to_string(), movers.join(", "))));
    let width = steps.len().to_string().len();
    lines.extend(rows.iter().zip(1..).map(|(row, number)| format!("  {number:>width$}  {row}")));
    lines.extend(details.first().map(|_| "where".to_owned()));
    lines.extend(details.iter().map(|line| format!("  {line}")));
    let text = lines.iter().map(|line| format!("{}\n", printable(line))).collect();
    let (labels, movers): (Vec<&str>, Vec<_>) = steps.iter().cloned().unzip();
    let json = json!({"verdict": verdict, "reason": headline, "trace": labels, "components": movers});
    Outcome { text, json, status }
}
