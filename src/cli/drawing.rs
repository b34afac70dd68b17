//! `monitor graph`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};

use super::outputs::{is_stdout, spare};
use super::properties::{self, TEXT_SOURCE, Texts};
use super::write_stdout;
use crate::automata::{dot, svg};
use crate::output::graph;

#[derive(Args)]
#[command(
    after_help = "Examples:\n  monitor graph queue.prop -o queue.svg\n  monitor graph heap | dot -Tpdf >heap.pdf"
)]
pub struct Graph {
    /// A property file, - for standard input, or the name of a stock property
    #[arg(value_name = "P", required_unless_present = "texts")]
    property: Option<String>,
    #[command(flatten)]
    texts: Texts,
    /// The file to write, or - for standard output
    #[arg(long, short, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// [default: as the file's name ends; dot on standard output]
    #[arg(long)]
    format: Option<Format>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Dot,
    Svg,
}

impl Graph {
    pub fn run(&self) -> Result<i32> {
        let path = self.output.display();
        let is_stdout = is_stdout(&self.output);
        let ending = self.output.extension().unwrap_or_default().to_ascii_lowercase();
        let format = match (self.format, ending.to_str()) {
            (Some(format), _) => format,
            (_, Some("svg")) => Format::Svg,
            (_, Some("dot" | "gv")) => Format::Dot,
            _ if is_stdout => Format::Dot,
            _ => bail!("cannot tell the format of {path}; end its name in .dot or .svg, or give --format"),
        };
        let properties = properties::load(self.property.as_slice(), &self.texts)?;
        spare(properties::paths(self.property.as_slice(), &properties), &[&Some(self.output.clone())])?;
        let diagram = graph::of_properties(&properties);
        let text = match format {
            Format::Dot => dot::write_diagram(&diagram, self.property.as_deref().unwrap_or(TEXT_SOURCE)),
            Format::Svg => {
                svg::draw_diagram(&diagram).context("cannot draw it; write DOT, and give that to Graphviz")?
            }
        };
        if is_stdout {
            write_stdout(text.as_bytes())?;
        } else {
            fs::write(&self.output, text).with_context(|| format!("cannot write {path}"))?;
        }
        Ok(0)
    }
}
