//! `monitor graph`, and the page of `--html`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};

use crate::automata::{dot, svg};
use crate::lang::ast::Property;
use crate::report::Report;
use crate::{graph, lang};

#[derive(Args)]
#[command(
    after_help = "Examples:\n  monitor graph queue.prop -o queue.svg\n  monitor graph heap | dot -Tpdf >heap.pdf"
)]
pub struct Graph {
    /// A property file, - for standard input, or the name of a stock property
    #[arg(value_name = "P")]
    property: String,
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
        let (path, is_stdout) = (self.output.display(), self.output == Path::new("-"));
        let ending = self.output.extension().unwrap_or_default().to_ascii_lowercase();
        let format = match (self.format, ending.to_str()) {
            (Some(format), _) => format,
            (_, Some("svg")) => Format::Svg,
            (_, Some("dot" | "gv")) => Format::Dot,
            _ if is_stdout => Format::Dot,
            _ => bail!("cannot tell the format of {path}; end its name in .dot or .svg, or give --format"),
        };
        super::spare([Path::new(&self.property)], &[&Some(self.output.clone())])?;
        let diagram = graph::of_properties(&lang::load(&self.property)?);
        let text = match format {
            Format::Dot => dot::write_diagram(&diagram, &self.property),
            Format::Svg => {
                svg::draw_diagram(&diagram).context("cannot draw it; write DOT, and give that to Graphviz")?
            }
        };
        match if is_stdout { io::stdout().write_all(text.as_bytes()) } else { fs::write(&self.output, text) } {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(0),
            written => written.map(|()| 0).with_context(|| format!("cannot write {path}")),
        }
    }
}

/// It is made before the work, so that a bad path is refused at once, and no earlier page survives a failure.
pub struct HtmlFile {
    file: File,
    subject: String,
    properties: Vec<Property>,
}

impl HtmlFile {
    /// `subject` names what is checked.
    pub fn create(path: Option<&Path>, subject: &str, properties: &[Property]) -> Result<Option<HtmlFile>> {
        let Some(path) = path else { return Ok(None) };
        let file = File::create(path).with_context(|| format!("cannot write the page {}", path.display()))?;
        Ok(Some(HtmlFile { file, subject: subject.into(), properties: properties.to_vec() }))
    }

    pub fn write(&self, report: &Report) -> Result<()> {
        let page = report.html(&self.subject, &self.properties);
        (&self.file).write_all(page.as_bytes()).context("cannot write the page")
    }
}
