//! `monitor choreo`: what a Go module's source says about its goroutines.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use super::text::{columns, count};
use super::{FINDING, write_stdout};
use crate::base::text::printable;
use crate::go::choreography::{Choreography, Exchange, write_files};
use crate::go::model::{Analysis, Finding, FindingKind, Interaction, Resolution, Role};
use crate::go::source;
use crate::output::report;

/// The most gaps that the text summary lists. A gap is a place in the Go source that the static analysis could not
/// follow. The JSON output has them all.
const MAX_SHOWN_GAPS: usize = 20;

#[derive(Args)]
pub struct Choreo {
    /// The folder of a Go program or library, inside a module
    path: PathBuf,
    /// Write choreography.dot, choreography.svg and each participant's view into this folder
    #[arg(long, short, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Build tags, as for `go build`
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    tags: Vec<String>,
    /// Print JSON in place of the summary
    #[arg(long)]
    json: bool,
}

impl Choreo {
    pub fn run(&self) -> Result<i32> {
        let analysis = source::analyse(&self.path, &source::Build::with_tags(&self.tags))?;
        let choreography = Choreography::compose(&analysis);
        if let Some(folder) = &self.output {
            for warning in write_files(&analysis, &choreography, folder)? {
                report::note(warning);
            }
        }
        let text = match self.json {
            true => format!("{:#}\n", to_json(&analysis, &choreography)),
            false => self.summary(&analysis, &choreography),
        };
        write_stdout(text.as_bytes())?;
        Ok(if analysis.findings.is_empty() { 0 } else { FINDING })
    }

    fn summary(&self, analysis: &Analysis, choreography: &Choreography) -> String {
        let participants = columns(analysis.roles.iter().map(|role| (role.name.clone(), origin(analysis, role))));
        let interactions = analysis.interactions.iter().map(|it| exchange(analysis, it).to_string()).collect();
        let mut gaps: Vec<String> = analysis
            .gaps
            .iter()
            .take(MAX_SHOWN_GAPS)
            .map(|gap| format!("{}: {}", analysis.locate(gap.at), gap.why))
            .collect();
        if analysis.gaps.len() > MAX_SHOWN_GAPS {
            gaps.push(format!("and {} more, which --json lists", analysis.gaps.len() - MAX_SHOWN_GAPS));
        }
        let mut sections = vec![
            ("Participants".to_owned(), participants),
            ("Interactions".to_owned(), interactions),
            ("Where the analysis could not follow, and allowed more".to_owned(), gaps),
        ];
        sections.extend(analysis.findings.iter().map(|finding| explain(analysis, finding)));

        let mut lines = Vec::new();
        for (heading, body) in sections.into_iter().filter(|(_, body)| !body.is_empty()) {
            lines.push(heading);
            lines.extend(body.iter().map(|line| format!("  {line}")));
            lines.push(String::new());
        }
        lines.push(size(choreography));
        if let Some(folder) = &self.output {
            lines.push(format!("Wrote it and the local views to {}", folder.display()));
        }
        lines.push(format!("{}; {}.", resolved(analysis.resolution), count(analysis.findings.len(), "finding")));
        lines.iter().map(|line| format!("{}\n", printable(line))).collect()
    }
}

fn exchange(analysis: &Analysis, interaction: &Interaction) -> Exchange {
    Exchange::message(
        &analysis.roles[interaction.from].name,
        &analysis.roles[interaction.to].name,
        &interaction.element,
    )
}

fn spawn_sites(analysis: &Analysis, role: &Role) -> Vec<String> {
    role.spawned_at.iter().map(|site| analysis.locate(site.at)).collect()
}

fn origin(analysis: &Analysis, role: &Role) -> String {
    match (spawn_sites(analysis, role).join(", ").as_str(), role.many) {
        ("", false) => String::new(),
        ("", true) => "many, called from outside the module".to_owned(),
        (sites, false) => format!("spawned at {sites}"),
        (sites, true) => format!("many, spawned at {sites}"),
    }
}

fn explain(analysis: &Analysis, finding: &Finding) -> (String, Vec<String>) {
    let what = match finding.kind {
        FindingKind::BlockedForever => "a goroutine blocks for ever",
        FindingKind::SendOnClosed => "a send finds its channel closed",
        FindingKind::CloseOfClosed => "a channel is closed twice",
    };
    let heading = format!("{}: {}: {what}, on this schedule", analysis.locate(finding.at), finding.kind.name());
    let steps =
        finding.schedule.iter().map(|step| (analysis.locate(step.at), format!("{} {}", step.goroutine, step.what)));
    (heading, columns(steps))
}

fn size(choreography: &Choreography) -> String {
    if !choreography.is_ordered {
        return "The order of the interactions is too large to work out, so the choreography allows any order."
            .to_owned();
    }
    let (states, edges) = (choreography.lts.state_count(), choreography.lts.edge_count());
    format!("The choreography has {} and {}.", count(states, "state"), count(edges, "transition"))
}

fn resolved(Resolution { resolved, total }: Resolution) -> String {
    match (100 * resolved).checked_div(total) {
        Some(share) => format!("Resolved {resolved} of {} ({share}%)", count(total, "channel operation")),
        None => "No channel operations".to_owned(),
    }
}

fn to_json(analysis: &Analysis, choreography: &Choreography) -> Value {
    let name = |role: usize| &analysis.roles[role].name;
    let participant =
        |role: &Role| json!({"name": role.name, "many": role.many, "spawned_at": spawn_sites(analysis, role)});
    let interaction = |it: &Interaction| json!({"from": name(it.from), "to": name(it.to), "type": it.element});
    let finding = |finding: &Finding| {
        let steps = finding.schedule.iter();
        let steps =
            steps.map(|step| json!({"goroutine": step.goroutine, "at": analysis.locate(step.at), "what": step.what}));
        json!({"kind": finding.kind.name(), "at": analysis.locate(finding.at), "schedule": Value::from_iter(steps)})
    };
    let gaps = analysis.gaps.iter().map(|gap| json!({"at": analysis.locate(gap.at), "why": gap.why}));
    json!({
        "participants": Value::from_iter(analysis.roles.iter().map(participant)),
        "interactions": Value::from_iter(analysis.interactions.iter().map(interaction)),
        "findings": Value::from_iter(analysis.findings.iter().map(finding)),
        "gaps": Value::from_iter(gaps),
        "operations": {"resolved": analysis.resolution.resolved, "total": analysis.resolution.total},
        "choreography": {
            "ordered": choreography.is_ordered,
            "states": choreography.lts.state_count(),
            "transitions": choreography.lts.edge_count(),
        },
    })
}
