//! The analysis of Go source, on small programs in which a comment such as `//: name` marks a line.

mod channels;
mod findings;
mod limits;
mod modules;
mod views;

use std::path::Path;

use harness::Folder;
use propmon::internals::go::model::{Analysis, Role, SourcePosition};
use propmon::internals::go::source::{self, Build};

const MANIFEST: (&str, &str) = ("go.mod", "module example.com/m\n\ngo 1.23\n");

fn analyse(path: &Path) -> anyhow::Result<Analysis> {
    source::analyse(path, &Build::with_tags(&[]))
}

fn interactions(analysis: &Analysis) -> Vec<String> {
    let name = |role: usize| &analysis.roles[role].name;
    let all = analysis.interactions.iter().map(|i| format!("{}->{}:{}", name(i.from), name(i.to), i.element));
    let mut all: Vec<String> = all.collect();
    all.sort();
    all
}

struct Program {
    text: String,
    analysis: Analysis,
}

impl Program {
    fn new(declarations: &str) -> Program {
        Program::in_module(MANIFEST.1, declarations)
    }

    /// Analyses a program with these declarations, and adds imports for the standard packages that they use.
    fn in_module(manifest: &str, declarations: &str) -> Program {
        let used = ["context", "fmt", "io", "net/http", "os", "reflect", "sort", "sync", "time"].into_iter();
        let used = used.filter(|path| declarations.contains(&format!("{}.", path.trim_start_matches("net/"))));
        let imports: String = used.map(|path| format!("import \"{path}\"\n")).collect();
        let text = format!("package main\n{imports}{declarations}\n");
        let analysis = analyse(Folder::with(&[("go.mod", manifest), ("main.go", &text)]).root()).unwrap();
        Program { text, analysis }
    }

    fn mark(&self, at: SourcePosition) -> &str {
        let line = self.text.lines().nth(at.line as usize - 1).unwrap();
        line.split_once("//: ").map_or(line, |(_, mark)| mark)
    }

    fn role(&self, name: &str) -> &Role {
        self.analysis.roles.iter().find(|role| role.name == name).unwrap_or_else(|| panic!("no role {name}"))
    }
}
