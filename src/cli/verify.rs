//! `monitor verify` and `monitor compose`.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};

use super::choreo::{columns, count};
use super::{ERROR, FINDING, spare, write_stdout};
use crate::automata::{Budget, Equivalence, Lts, aut, dot};
use crate::input;
use crate::lang::did_you_mean;
use crate::report::{self, Activity, printable};
use crate::verify::{Answer, Component, Limits, MAX_COMPONENTS, Network, OutOfMemory, Rendezvous, Trace, Verifier};

/// A deadlock is explained by what this many components wait for, and by this many labels of each.
const MAX_SHOWN_WAITERS: usize = 20;
const MAX_SHOWN_OFFERS: usize = 6;

/// What the two commands have in common.
#[derive(Args)]
struct Design {
    /// The components, as .aut or DOT files; - is standard input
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
    monitor verify station_*.aut --safety exclusion.aut --progress enter_0\n\n\
    Exit status:\n  0 if every check holds, 1 for a finding, 2 for an error or the verdict `unknown`")]
pub struct Verify {
    #[command(flatten)]
    design: Design,
    /// This label can always still happen, and no component can take internal steps for ever
    #[arg(long, value_name = "LABEL,...", allow_hyphen_values = true)]
    progress: Vec<String>,
}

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

/// A check that failed.
struct Finding {
    verdict: &'static str,
    headline: String,
    trace: Trace,
    /// Lines that follow the trace.
    details: Vec<String>,
}

type Check<'a> = Box<dyn Fn() -> Answer<Finding> + 'a>;

/// What a command prints, as text and as JSON, and its exit status.
struct Outcome {
    text: String,
    json: Value,
    status: i32,
}

impl Verify {
    pub fn run(&self) -> Result<i32> {
        let outcome = self.design.within_limits(|limits| {
            let (network, safety) = (self.design.network(limits)?, load(&self.design.safety, limits)?);
            let verifier = Verifier::new(&network, limits)?;
            let progress = split_labels(&self.progress);
            if let Some(complaint) = progress.iter().find_map(|label| unknown_label(&verifier, label)) {
                bail!("--progress: {complaint}");
            }
            let mut checks = safety_checks(&verifier, &safety);
            checks.push(Box::new(|| Ok(verifier.deadlock()?.map(|trace| deadlock(&network, trace)))));
            checks.extend(progress_checks(&verifier, &network, &progress));
            if let Some(finding) = first_finding(&checks)? {
                return Ok(finding.outcome(&network));
            }
            let mut held = vec![format!("no deadlock in {}", count(network.components.len(), "component"))];
            held.extend(safety.iter().map(|safety| format!("`{}` holds", safety.name)));
            held.extend(progress.iter().map(|label| format!("`{label}` can always still happen")));
            held.extend(progress.first().map(|_| "no livelock".to_owned()));
            let text = format!("ok: {}\n", printable(&held.join("; ")));
            Ok(Outcome { text, json: json!({"verdict": "ok", "trace": []}), status: 0 })
        })?;
        write_stdout(self.design.render(&outcome).as_bytes()).map(|()| outcome.status)
    }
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
        let (network, safety) = (self.design.network(limits)?, load(&self.design.safety, limits)?);
        let mut verifier = Verifier::new(&network, limits)?;
        load(&self.context, limits)?.iter().try_for_each(|context| verifier.constrain(context))?;
        let exported = self.export.as_deref().map(split_labels);
        let complaints = exported.iter().flatten().filter_map(|label| unknown_label(&verifier, label));
        complaints.for_each(|complaint| report::note(format!("--export: {complaint}")));
        let exported = exported.map(HashSet::<&str>::from_iter);
        let export = exported.map(|labels| move |label: &str| labels.contains(label));
        let equivalence = match self.minimize {
            Minimize::None => None,
            Minimize::Strong => Some(Equivalence::Strong),
            Minimize::Branching => Some(Equivalence::Branching),
            Minimize::Divergence => Some(Equivalence::Divergence),
        };
        let lts = verifier.compose(export.as_ref().map(|export| export as _), equivalence)?;
        let mut outcome = match first_finding(&safety_checks(&verifier, &safety))? {
            Some(finding) => finding.outcome(&network),
            None if safety.is_empty() => Outcome { text: String::new(), json: json!({}), status: 0 },
            None => {
                Outcome { text: "ok: safety holds\n".into(), json: json!({"verdict": "ok", "trace": []}), status: 0 }
            }
        };
        if let Some(path) = &self.output {
            match self.write(&lts, path) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                written => written.with_context(|| format!("cannot write {}", path.display()))?,
            }
        }
        outcome.text += &format!("{}, {}\n", count(lts.state_count(), "state"), count(lts.edge_count(), "transition"));
        (outcome.json["states"], outcome.json["transitions"]) = (lts.state_count().into(), lts.edge_count().into());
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
        match job(Limits::new(Budget { bytes: (limit as usize) << 20, on_progress: &on_progress })) {
            Err(error) if error.is::<OutOfMemory>() => {
                let reason = format!("the states need more than {limit} MiB; raise the limit with --max-memory");
                let json = json!({"verdict": "unknown", "trace": [], "reason": reason});
                Ok(Outcome { text: format!("unknown: {reason}\n"), json, status: ERROR })
            }
            outcome => outcome,
        }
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

/// A finding stands even if an earlier check ran out of memory.
fn first_finding(checks: &[Check]) -> Answer<Finding> {
    let mut answer = Ok(None);
    for check in checks {
        match check() {
            Ok(None) => {}
            Err(OutOfMemory) => answer = Err(OutOfMemory),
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
                Finding::new("violation", format!("`{}` does not allow `{last}`", safety.name), trace)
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
    let mut states = vec![0; network.components.len()];
    trace.iter().flat_map(|step| &step.moves).for_each(|&(component, state)| states[component] = state);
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
        Self { verdict, headline, trace, details: Vec::new() }
    }

    fn outcome(&self, network: &Network) -> Outcome {
        let Self { verdict, headline, trace, details } = self;
        let labels: Vec<&str> = trace.iter().map(|step| step.label.as_deref().unwrap_or(dot::INTERNAL)).collect();
        let names = |moves: &[(usize, _)]| moves.iter().map(|mover| &*network.components[mover.0].name).collect();
        let movers: Vec<Vec<&str>> = trace.iter().map(|step| names(&step.moves)).collect();

        let mut lines = vec![match trace.len() {
            0 => format!("{verdict}: {headline}, from the start"),
            steps => format!("{verdict}: {headline}, on this schedule of {}", count(steps, "step")),
        }];
        let rows = columns(labels.iter().zip(&movers).map(|(label, movers)| (label.to_string(), movers.join(", "))));
        let width = trace.len().to_string().len();
        lines.extend(rows.iter().zip(1..).map(|(row, number)| format!("  {number:>width$}  {row}")));
        lines.extend(details.first().map(|_| "where".to_owned()));
        lines.extend(details.iter().map(|line| format!("  {line}")));
        let text = lines.iter().map(|line| format!("{}\n", printable(line))).collect();
        let json = json!({"verdict": verdict, "reason": headline, "trace": labels, "components": movers});
        Outcome { text, json, status: FINDING }
    }
}
