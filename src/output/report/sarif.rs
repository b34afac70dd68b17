//! The report as SARIF.

use anyhow::{Result, bail};

use crate::base::report::Report;
use crate::lang::ir::Property;

impl Report {
    pub fn sarif(&self, _subject: &str, _properties: &[Property]) -> Result<String> {
        bail!("SARIF is not written yet")
    }
}
