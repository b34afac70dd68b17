//! `monitor verify` on the local views of a Go program.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::has_extension;
use super::outcome::{Outcome, present};
use crate::analysis::verify::Limits;
use crate::automata::OutOfMemory;
use crate::automata::dot::Document;
use crate::base::input;
use crate::base::text::printable;
use crate::cli::{ERROR, FINDING};
use crate::go::choreography::{Deadlock, Views, find_deadlock};

/// Roughly the memory that the deadlock search takes for each state of a Go program's model, with that state's
/// transitions. It turns `--max-memory` into a limit on the number of states.
const STATE_BYTES: usize = 2048;

/// Loads the model of a Go program as *local views*: one automaton for each kind of goroutine. `files` are DOT files,
/// or the one folder into which `monitor choreo -o` has written them. Returns `None` if no file's name ends in
/// `.view.dot`.
pub fn load(files: &[PathBuf]) -> Result<Option<Views>> {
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

pub fn check(views: &Views, limits: Limits) -> Result<Outcome> {
    let found = find_deadlock(views, limits.memory.bytes / STATE_BYTES).map_err(|_| OutOfMemory)?;
    let Some(Deadlock { is_certain, steps, waits }) = found else { return Ok(no_deadlock(views)) };
    let steps = Vec::from_iter(steps.iter().map(|(label, who)| (&label[..], who.iter().map(String::as_str).collect())));
    let (verdict, headline, status) = match is_certain {
        true => ("deadlock", "goroutines wait for ever, whatever the data", FINDING),
        false => ("unknown", "goroutines wait for ever if the program's data and locks allow it", ERROR),
    };
    Ok(present(verdict, headline, &steps, &waits, status))
}

fn no_deadlock(views: &Views) -> Outcome {
    let reason = "channels never stop the whole program, if each loop and condition takes a way that can go on";
    let mut unchecked = vec![
        "leaks: goroutines that wait for ever while others run, or after main ends (see `monitor choreo`)".to_owned(),
        "locks, WaitGroups, and panics on closed channels (see `monitor choreo`)".to_owned(),
    ];
    for (what, names) in [
        ("channels that count as always ready", views.open_channels()),
        ("buffers that count as never full", views.unbounded_channels()),
    ] {
        if !names.is_empty() {
            unchecked.push(format!("{what}: {}", names.join(", ")));
        }
    }
    let lines = String::from_iter(unchecked.iter().map(|line| format!("  {}\n", printable(line))));
    let json = json!({"verdict": "ok", "trace": [], "reason": reason, "unchecked": unchecked});
    Outcome { text: format!("ok: {reason}\nnot checked\n{lines}"), json, status: 0 }
}
