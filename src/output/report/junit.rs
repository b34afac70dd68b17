//! The report as JUnit XML.

use anyhow::{Result, bail};

use crate::base::report::Report;

impl Report {
    pub fn junit(&self, _subject: &str) -> Result<String> {
        bail!("JUnit is not written yet")
    }
}
