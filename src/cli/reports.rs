//! The files of `--report`, `--html`, `--junit` and `--sarif`.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::arguments::Checks;
use super::outputs::{forgiving_reader, is_stdout, with_pid};
use crate::base::report::Report;
use crate::lang::ir::Property;
use crate::output::report::{junit, sarif};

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

impl Checks {
    /// The paths of the JSON, HTML, JUnit and SARIF reports, in that order, with `pid` in place of `%p`.
    pub fn report_paths(&self, pid: i32) -> [Option<PathBuf>; 4] {
        [&self.report, &self.html, &self.junit, &self.sarif].map(|path| Some(with_pid(path.as_ref()?, pid)))
    }
}

impl ReportFiles {
    /// Creates the files at the `paths` that `Checks::report_paths` gives. `subject` names the program or the trace.
    pub fn create(paths: &[Option<PathBuf>; 4], subject: &str, properties: &[Property]) -> Result<ReportFiles> {
        let on_stdout = paths.iter().flatten().filter(|path| is_stdout(path));
        ensure!(on_stdout.count() < 2, "two reports cannot share standard output; name a file for one");
        let mut files = Vec::new();
        for (format, path) in [Format::Json, Format::Html, Format::Junit, Format::Sarif].into_iter().zip(paths) {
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
                Format::Junit => junit(report, &self.subject)?,
                Format::Sarif => sarif(report, &self.subject, &self.properties)?,
            };
            let mut file: &File = file;
            forgiving_reader(file.write_all(text.as_bytes()))
                .with_context(|| format!("cannot write the {}", format.noun()))?;
        }
        Ok(())
    }
}
