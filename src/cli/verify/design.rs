//! What `monitor verify` does beyond automata: models, properties, and the local views of a Go program.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::{Check, Finding, MAX_SHOWN_WAITERS, Outcome, present};
use crate::automata::OutOfMemory;
use crate::automata::dot::Document;
use crate::cli::choreo::{columns, count};
use crate::cli::{ERROR, FINDING};
use crate::engine::DEFAULT_MEMORY_LIMIT;
use crate::go::choreography::{Deadlock, Views, find_deadlock};
use crate::lang::ast::Property;
use crate::model::{Breach, Fault, Lowered, Properties, System};
use crate::report::printable;
use crate::verify::{Answer, Limits, Trace, Verifier};
use crate::{input, lang, replay};

/// What a state of a Go program takes with its edges, roughly.
const WORLD_BYTES: usize = 2048;

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

pub fn is_model(path: &Path) -> bool {
    has_extension(path, "model")
}

pub fn load_model(files: &[PathBuf]) -> Result<Option<System>> {
    match (files.iter().find(|file| is_model(file)), files) {
        (None, _) => Ok(None),
        (Some(file), [_]) => System::new(lang::load_model(file)?).map(Some),
        (Some(file), _) => bail!("{} is a whole model; give no other file with it", file.display()),
    }
}

/// The views among some DOT files, or in the folder that `monitor choreo -o` has filled.
pub fn load_views(files: &[PathBuf]) -> Result<Option<Views>> {
    let is_view = |file: &PathBuf| file.as_os_str().as_encoded_bytes().ends_with(b".view.dot");
    let mut files = files.to_vec();
    if let [folder] = &files[..]
        && folder.is_dir()
    {
        let entries = folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))?;
        let views = Vec::from_iter(entries.flatten().map(|entry| entry.path()).filter(is_view));
        if views.is_empty() {
            bail!("{} has no local views from `monitor choreo -o`; name the files to verify", folder.display());
        }
        files = views;
    }
    if !files.iter().any(is_view) {
        return Ok(None);
    }
    files.retain(|file| !has_extension(file, "svg"));
    files.sort();
    let documents = files.iter().map(|file| Ok((input::name(file), Document::load(file)?)));
    Views::read(&documents.collect::<Result<Vec<_>>>()?).map(Some)
}

pub fn check_views(views: &Views, limits: Limits) -> Result<Outcome> {
    let found = find_deadlock(views, limits.memory.bytes / WORLD_BYTES).map_err(|_| OutOfMemory)?;
    let Some(Deadlock { is_certain, steps, waits }) = found else {
        let mut reason = "no deadlock on channels, if each loop and condition takes a way that can go on".to_owned();
        if let open @ [_, ..] = &views.open_channels()[..] {
            reason += &format!("; not checked, as the views do not follow them: {}", open.join(", "));
        }
        let json = json!({"verdict": "ok", "trace": [], "reason": reason});
        return Ok(Outcome { text: format!("ok: {}\n", printable(&reason)), json, status: 0 });
    };
    let steps = Vec::from_iter(steps.iter().map(|(label, who)| (&label[..], who.iter().map(String::as_str).collect())));
    Ok(match is_certain {
        true => present("deadlock", "goroutines wait for ever, whatever the data", &steps, &waits, FINDING),
        false => present(
            "unknown",
            "goroutines wait for ever if the program's data and locks allow it",
            &steps,
            &waits,
            ERROR,
        ),
    })
}

fn finding(answer: Answer<(Trace, Fault)>) -> Result<Option<Finding>> {
    Ok(answer?.map(|(trace, Fault { kind, reason })| Finding { kind, ..Finding::new("violation", reason, trace) }))
}

pub fn fault_check<'a>(verifier: &'a Verifier, model: &'a Lowered) -> Check<'a> {
    Box::new(|| finding(model.fault(verifier)))
}

pub fn invariant_check<'a>(verifier: &'a Verifier, model: &'a Lowered) -> Check<'a> {
    Box::new(|| finding(model.broken_invariant(verifier)))
}

/// The counterexample is replayed, which explains the violation as a run would.
pub fn property_check<'a>(verifier: &'a Verifier, watcher: &'a Properties, properties: &'a [Property]) -> Check<'a> {
    Box::new(|| {
        let Some(Breach { trace, lines }) = watcher.check(verifier)? else { return Ok(None) };
        let report =
            replay::replay(properties.to_vec(), lines.as_bytes(), "the counterexample", DEFAULT_MEMORY_LIMIT, None)?;
        let violation = report.violations.first().context("the counterexample does not replay")?;
        let headline = format!("the property `{}` is violated", violation.property);
        Ok(Some(Finding { kind: "property", lines: Some(lines), ..Finding::new("violation", headline, trace) }))
    })
}

/// Puts a finding in the model's own terms.
pub fn explain(model: &Lowered, finding: &mut Finding) {
    let rows = model.describe(&model.network.states_after(&finding.trace), finding.verdict == "deadlock");
    let hidden = rows.len().saturating_sub(MAX_SHOWN_WAITERS);
    finding.details = columns(rows.into_iter().take(MAX_SHOWN_WAITERS));
    finding.details.extend((hidden > 0).then(|| format!("and {}", count(hidden, "other component"))));
    finding.trace.retain(|step| step.label.as_deref().is_none_or(Lowered::is_step));
}
