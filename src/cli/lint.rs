//! `monitor lint`: finds mistakes in properties.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde_json::{Map, Value, json};

use super::properties::Texts;
use super::text::seconds;
use super::{ERROR, FINDING, write_stdout};
use crate::analysis::lint::{self, Finding, FindingKind, Program};
use crate::base::diagnostic::one_line_message;
use crate::base::input;
use crate::base::text;
use crate::lang::Input;
use crate::output::report::{self, stdout_wants_colour};

/// The most lint warnings that are printed. Printing one takes a pass over its source file, so the rest are only
/// counted.
const MAX_LISTED: usize = 200;

const EXAMPLES: &str = "\
Examples:
  monitor lint queue.prop
  monitor lint queue.prop heap --program ./prodcons

Exit status:
  0 if there is no finding, 1 if there is one, 2 for an error or a question that stayed undecided";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Lint {
    /// A property file, - for standard input, or the name of a stock property
    #[arg(value_name = "P", required_unless_present = "texts")]
    properties: Vec<String>,
    #[command(flatten)]
    texts: Texts,
    /// Also find the events and values that this program cannot supply; it is read, and not run
    #[arg(long, value_name = "BINARY")]
    program: Option<PathBuf>,
    /// How long the solver may take for each property
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    timeout: Duration,
    /// Print JSON in place of the warnings
    #[arg(long)]
    json: bool,
}

impl Lint {
    pub fn run(&self) -> Result<i32> {
        let mut program = self.program.as_deref().map(Program::open).transpose()?;
        for library in program.iter().flat_map(|program| &program.missing_libraries) {
            report::note(format!("the library {library} was not found; add its folder to LD_LIBRARY_PATH"));
        }
        let mut findings = Vec::new();
        let mut errors = Vec::new();
        let files = self.properties.iter().map(|file| (input::name(file), Input::open(file)));
        for (name, input) in files.chain(self.texts.inputs().map(|text| (text.name().to_owned(), Ok(text)))) {
            match input.and_then(|input| lint::check(&input.contents()?, program.as_mut(), self.timeout)) {
                Ok(found) => findings.extend(found),
                Err(error) => {
                    report::show_error(&error);
                    errors.push(json!({"file": name, "message": one_line_message(&error)}));
                }
            }
        }
        let count = findings.iter().filter(|finding| finding.kind != FindingKind::Unknown).count();
        let omitted = findings.len().saturating_sub(MAX_LISTED);
        let is_clean = findings.is_empty();
        findings.truncate(MAX_LISTED);
        let mut text = String::new();
        if self.json {
            text = format!(
                "{:#}\n",
                json!({"findings": Vec::from_iter(findings.iter().map(to_json)), "omitted": omitted, "errors": errors})
            );
        } else {
            text.extend(findings.iter().map(|finding| finding.diagnostic.render(stdout_wants_colour()) + "\n\n"));
            match (count, omitted) {
                (0, _) if is_clean && errors.is_empty() => text += "no findings\n",
                (0, _) => {}
                (_, 0) => text += &(text::count(count as u64, "finding") + "\n"),
                _ => text += &format!("{count} findings, of which the first {MAX_LISTED} are shown\n"),
            }
        }
        write_stdout(text.as_bytes())?;
        Ok(match (errors.len(), count, is_clean) {
            (0, 0, true) => 0,
            (0, 1.., _) => FINDING,
            _ => ERROR,
        })
    }
}

fn to_json(finding: &Finding) -> Value {
    let Finding { kind, diagnostic, witness } = finding;
    let mut object = json!({"kind": kind, "at": diagnostic.location(), "term": diagnostic.excerpt(), "message": diagnostic.message()});
    if let Some(witness) = witness {
        object["witness"] = Map::from_iter(witness.iter().cloned()).into();
    }
    object
}
