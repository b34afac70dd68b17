//! The options that say which properties to check.

use std::path::Path;

use anyhow::Result;
use clap::Args;

use crate::check::ensure_distinct_names;
use crate::lang::Input;
use crate::lang::ir::Property;

/// What messages call the text of a `-e` option, where they would name a file.
pub const TEXT_SOURCE: &str = "-e";

#[derive(Args)]
pub struct Texts {
    /// A property, written out; may be repeated
    #[arg(short = 'e', value_name = "TEXT")]
    texts: Vec<String>,
}

impl Texts {
    pub fn is_empty(&self) -> bool {
        self.texts.is_empty()
    }

    /// The texts, whose properties are called `rule`, or `rule1`, `rule2` and so on if there are several.
    pub fn inputs(&self) -> impl Iterator<Item = Input> {
        self.texts.iter().zip(1..).map(|(text, number): (_, u32)| match self.texts.len() {
            1 => Input::new(TEXT_SOURCE, "rule", text),
            _ => Input::new(&format!("{TEXT_SOURCE}{number}"), &format!("rule{number}"), text),
        })
    }
}

/// The properties in `files`, each of which may be a stock name, followed by those in `texts`.
pub fn load(files: &[String], texts: &Texts) -> Result<Vec<Property>> {
    let mut properties = Vec::new();
    for input in files.iter().map(|name| Input::open(name)).chain(texts.inputs().map(Ok)) {
        properties.extend(input?.properties()?);
    }
    ensure_distinct_names(&properties)?;
    Ok(properties)
}

/// The names in `files`, and those of the files that `properties` include. No output may overwrite them.
pub fn paths<'a>(files: &'a [String], properties: &'a [Property]) -> impl Iterator<Item = &'a Path> {
    let included = properties.iter().flat_map(|property| &property.source.included).map(|(_, name)| name);
    files.iter().chain(included).map(Path::new)
}
