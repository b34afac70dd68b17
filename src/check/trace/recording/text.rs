//! The texts of the properties that a recording was made with.

use std::io::{BufRead, BufReader, Cursor, Read};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Reader, RecordingHeader, sniff};
use crate::check::trace::lines::MAX_LINE_BYTES;
use crate::lang::ir::Property;
use crate::lang::{self, Input, stock};

/// A property file with all that it includes.
#[derive(Serialize, Deserialize)]
pub struct RecordedText {
    /// The name of its first property, which a file without `property` blocks does not state.
    name: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    stock: bool,
    /// The file itself comes first.
    files: Vec<RecordedFile>,
}

#[derive(Serialize, Deserialize)]
struct RecordedFile {
    name: String,
    text: String,
}

impl RecordedText {
    fn properties(&self) -> Result<Vec<Property>> {
        let mut files = self.files.iter().map(|file| (file.name.as_str(), file.text.as_str()));
        let first = files.next().with_context(|| format!("the recording has no file for `{}`", self.name))?;
        Ok(Input::whole(first, &self.name, files).properties()?)
    }
}

/// The text of each file that `properties` come from. The properties of one file must be next to each other.
pub fn texts<'a>(properties: impl Iterator<Item = &'a Property>) -> Vec<RecordedText> {
    let mut firsts = Vec::from_iter(properties);
    firsts.dedup_by(|one, other| Arc::ptr_eq(&one.source, &other.source));
    let file = |(name, text): (&str, &str)| RecordedFile { name: name.to_owned(), text: text.to_owned() };
    let text = |property: &Property| RecordedText {
        name: property.name.clone(),
        stock: stock::is_stock(property),
        files: property.source.files().map(file).collect(),
    };
    firsts.into_iter().map(text).collect()
}

/// The properties whose texts `input` holds, and a reader that gives all of it again. There are none unless it is a
/// recording. `name` is what messages call it.
pub fn recorded_properties<R: Read>(input: R, name: &str) -> Result<(Vec<Property>, impl Read + use<R>)> {
    let unreadable = || format!("cannot read the trace {name}");
    let (is_recording, input) = sniff(input).with_context(unreadable)?;
    let mut input = BufReader::new(input);
    let mut first_line = Vec::new();
    let mut properties = Vec::new();
    if is_recording {
        input.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut first_line).with_context(unreadable)?;
        let (header, _) = Reader::open(&first_line[..]).with_context(|| format!("{name}:1"))?;
        for text in &header.texts {
            properties.extend(text.properties()?);
        }
    }
    Ok((properties, Cursor::new(first_line).chain(input)))
}

/// The version of `property` with which to replay the recording that has `header`. A stock property takes the text that
/// it had then, since its present one may read other events and values.
pub fn as_recorded(property: Property, header: &RecordingHeader) -> Result<Property> {
    let name = &property.name;
    let recorded = header.properties.iter().find(|recorded| recorded.name == *name);
    let Some(recorded) = recorded.filter(|_| stock::is_stock(&property)) else { return Ok(property) };
    let earlier = if let Some(text) = header.texts.iter().find(|text| text.stock && text.name == *name) {
        text.properties()?
    } else if let Some(text) = stock::earlier_text(name, recorded.checksum) {
        lang::parse(&property.source.name, name, text)?
    } else {
        Vec::new()
    };
    Ok(earlier.into_iter().next().unwrap_or(property))
}
