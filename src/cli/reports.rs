//! The files of `--report` and `--html`.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::arguments::Checks;
use super::outputs::{forgiving_reader, is_stdout};
use crate::base::report::Report;
use crate::lang::ir::Property;

/// The output files of `--report` and `--html`. They are created before the checks begin, so that a bad path is refused
/// at once, and so that a failed run does not leave an earlier run's report in place.
pub struct ReportFiles {
    json: Option<File>,
    html: Option<File>,
    subject: String,
    properties: Vec<Property>,
}

fn create(path: &Option<PathBuf>, kind: &str) -> Result<Option<File>> {
    let Some(path) = path else { return Ok(None) };
    let file =
        if is_stdout(path) { io::stdout().as_fd().try_clone_to_owned().map(File::from) } else { File::create(path) };
    file.map(Some).with_context(|| format!("cannot write the {kind} {}", path.display()))
}

impl ReportFiles {
    /// Creates the JSON and HTML report files that the options in `checks` ask for. `subject` names the program or the
    /// trace, for the title of the HTML page.
    pub fn create(checks: &Checks, subject: &str, properties: &[Property]) -> Result<ReportFiles> {
        let on_stdout = checks.report.iter().chain(&checks.html).filter(|path| is_stdout(path));
        ensure!(on_stdout.count() < 2, "--report and --html cannot share standard output; name a file for one");
        let json = create(&checks.report, "report")?;
        let html = create(&checks.html, "page")?;
        Ok(ReportFiles { json, html, subject: subject.into(), properties: properties.to_vec() })
    }

    pub fn write(&self, report: &Report) -> Result<()> {
        if let Some(file) = self.json.as_ref() {
            forgiving_reader(report.write_json(file)).context("cannot write the report")?;
        }
        if let Some(mut file) = self.html.as_ref() {
            let page = report.html(&self.subject, &self.properties);
            forgiving_reader(file.write_all(page.as_bytes())).context("cannot write the page")?;
        }
        Ok(())
    }
}
