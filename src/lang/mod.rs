//! The property language: from text to the property IR.
//!
//! `parse` turns text into a parse tree, and `lower` turns that into the [`ir`], or into a [`model`]. Later layers see
//! only those two. [`stock`] holds the properties that are built in, [`spelling`] says how a property writes a program's
//! names, and this file reads the user's files.

mod contents;
pub mod ir;
mod lower;
pub mod model;
mod parse;
pub mod spelling;
pub mod stock;

pub use contents::{Contents, uncalled};

use crate::base::diagnostic::{self, Diagnostic};
use crate::base::input;
use crate::base::source::Source;
use anyhow::anyhow;
use ir::{Property, Spec};
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

pub const MAX_SLICE_NAMES: usize = 8;
pub const MAX_STACK_DEPTH: u8 = 64;
pub const MAX_STATES: usize = 250;
pub const MAX_VARIABLES: usize = 64;
pub const MAX_PARAMETERS: usize = 16;

/// Parses and checks a file's text. A file without `property` blocks is one property with the default name.
pub fn parse(file_name: &str, default_property_name: &str, text: &str) -> Result<Vec<Property>, Diagnostic> {
    Input::new(file_name, default_property_name, text).properties()
}

/// Parses the named pure functions that a file's text declares with `spec`, and returns callees before their callers.
/// The file need not hold any property.
pub fn parse_specs(file_name: &str, text: &str) -> Result<Vec<Arc<Spec>>, Diagnostic> {
    lower::specs(&source(file_name, text))
}

pub fn load_specs(file: &str) -> anyhow::Result<Vec<Arc<Spec>>> {
    Ok(parse_specs(&input::name(file), &read(file)?)?)
}

pub fn load_model(file: &Path) -> anyhow::Result<model::Model> {
    let name = input::name(file);
    let text = input::read_text(input::open(file), &name, "model")?;
    Ok(lower::model::build(&source(&name, &text))?)
}

fn source(file_name: &str, text: &str) -> Arc<Source> {
    Arc::new(Source::new(file_name, text))
}

/// Reads a property file, or a stock property. See [`Input::open`].
pub fn load(file_or_stock_name: &str) -> anyhow::Result<Vec<Property>> {
    Ok(Input::open(file_or_stock_name)?.properties()?)
}

/// The text of a property file, which has not been parsed yet.
pub struct Input {
    source: Arc<Source>,
    /// The name of its property, if it has no `property` blocks.
    default_name: String,
}

impl Input {
    /// Reads a property file, or a stock property, which is one that is built into the binary. A stock name always
    /// means the stock property, whatever the working directory holds: `heap` is built in, and `./heap` is the file.
    pub fn open(name: &str) -> anyhow::Result<Input> {
        if let Some(stock) = stock::find(name) {
            return Ok(Input::new(&format!("{name}.prop"), name, stock.text));
        }
        let text = read(name)?;
        let name = &input::name(name);
        Ok(Input::new(name, &Path::new(name).file_stem().unwrap_or_default().to_string_lossy(), &text))
    }

    pub fn new(file_name: &str, default_name: &str, text: &str) -> Input {
        Input { source: source(file_name, text), default_name: default_name.to_owned() }
    }

    /// A file whose text is given together with the names and texts of all that it includes, so that no file is read.
    /// Each of the `included` files comes after those that it includes itself.
    pub fn whole<'a>(
        (file_name, text): (&str, &str),
        default_name: &str,
        included: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Input {
        let mut source = Source { is_whole: true, ..Source::new(file_name, text) };
        for (name, text) in included {
            source.include(&Source::new(name, text));
        }
        Input { source: Arc::new(source), default_name: default_name.to_owned() }
    }

    /// The name that messages give the file.
    pub fn name(&self) -> &str {
        &self.source.name
    }

    pub fn properties(&self) -> Result<Vec<Property>, Diagnostic> {
        lower::properties(&self.source, &self.default_name)
    }

    /// The properties and the specs outside them. A file that has only declarations is accepted too.
    pub fn contents(&self) -> Result<Contents, Diagnostic> {
        lower::contents(&self.source, &self.default_name)
    }

    /// A text that means the same in any folder.
    pub fn portable_text(&self) -> Result<String, Diagnostic> {
        parse::include::with_absolute_paths(&self.source)
    }
}

/// Parses `text` as one expression, outside any property.
pub fn expression(text: &str) -> Result<ir::Expr, Diagnostic> {
    let source = source("an expression", text);
    let mut buffer = String::new();
    let mut tree = parse::parse_tree_as(parse::Rule::lone_expression, &source, &mut buffer)?;
    let written = tree.next().expect("the grammar requires an expression");
    lower::lone_expression(&source, &written)
}

fn read(file: &str) -> anyhow::Result<String> {
    match input::open(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Err(not_found(file)),
        opened => input::read_text(opened, &input::name(file), "property"),
    }
}

fn not_found(name: &str) -> anyhow::Error {
    if name == stock::CHOREOGRAPHY {
        return anyhow!("`{name}` is a check of a running Go program, and can be named only at a launch or an attach");
    }
    let stock: Vec<&str> = stock::all().map(|stock| stock.name).collect();
    let directory = Path::new(name).parent().unwrap_or(Path::new(""));
    let files = Path::new(".").join(directory).read_dir().into_iter().flatten().flatten();
    let files = files.map(|entry| directory.join(entry.file_name()).to_string_lossy().into_owned());
    let candidates: Vec<String> =
        files.filter(|file| file.ends_with(".prop")).chain(stock.iter().map(|&name| name.to_owned())).collect();
    let with_or_without_suffix = name.strip_suffix(".prop").map_or_else(|| format!("{name}.prop"), str::to_owned);
    let question = if candidates.contains(&with_or_without_suffix) {
        Some(format!("did you mean `{with_or_without_suffix}`?"))
    } else {
        diagnostic::did_you_mean(name, &candidates)
    };
    let question = question.map(|question| format!("; {question}")).unwrap_or_default();
    anyhow!(
        "there is no property file or stock property `{name}`{question}\nthe stock properties are {}",
        stock.join(", ")
    )
}
