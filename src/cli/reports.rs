//! The files of `--report`, `--html`, `--junit` and `--sarif`.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::arguments::Checks;
use super::outputs::{forgiving_reader, is_stdout};
use crate::base::report::Report;
use crate::lang::ir::Property;

#[derive(Clone, Copy)]
enum Format {
    Json,
    Html,
    Junit,
    Sarif,
}

impl Format {
    /// What an error message calls a file of this format.
    fn noun(self) -> &'static str {
        match self {
            Format::Json => "report",
            Format::Html => "page",
            Format::Junit => "JUnit report",
            Format::Sarif => "SARIF report",
        }
    }
}

/// The files to which the report is written. They are created before the checks begin, so that a bad path is refused at
/// once, and so that a failed run does not leave an earlier run's report in place.
pub struct ReportFiles {
    files: Vec<(Format, File)>,
    subject: String,
    properties: Vec<Property>,
}

fn create(path: &Path, format: Format) -> Result<File> {
    let file =
        if is_stdout(path) { io::stdout().as_fd().try_clone_to_owned().map(File::from) } else { File::create(path) };
    file.with_context(|| format!("cannot write the {} {}", format.noun(), path.display()))
}

impl ReportFiles {
    /// Creates the files that the options in `checks` ask for. `subject` names the program or the trace.
    pub fn create(checks: &Checks, subject: &str, properties: &[Property]) -> Result<ReportFiles> {
        let options = [
            (Format::Json, &checks.report),
            (Format::Html, &checks.html),
            (Format::Junit, &checks.junit),
            (Format::Sarif, &checks.sarif),
        ];
        let on_stdout = options.iter().filter(|(_, path)| path.as_ref().is_some_and(is_stdout));
        ensure!(on_stdout.count() < 2, "two reports cannot share standard output; name a file for one");
        let mut files = Vec::new();
        for (format, path) in options {
            if let Some(path) = path {
                files.push((format, create(path, format)?));
            }
        }
        Ok(ReportFiles { files, subject: subject.into(), properties: properties.to_vec() })
    }

    pub fn write(&self, report: &Report) -> Result<()> {
        for (format, file) in &self.files {
            let text = match format {
                Format::Json => report.to_json(),
                Format::Html => report.html(&self.subject, &self.properties),
                Format::Junit => report.junit(&self.subject)?,
                Format::Sarif => report.sarif(&self.subject, &self.properties)?,
            };
            let mut file: &File = file;
            forgiving_reader(file.write_all(text.as_bytes()))
                .with_context(|| format!("cannot write the {}", format.noun()))?;
        }
        Ok(())
    }
}
