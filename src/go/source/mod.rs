//! Reads a Go module and works out its goroutines' views, their interactions, and faults that need no run to find.
//!
//! `lower` turns syntax into flat code. From that, `flow` and `views` work out more than any run does, and `run`
//! simulates less than some run does: a view must never forbid, and a finding must never guess.

mod assemble;
mod build;
mod calls;
mod chains;
mod constraint;
mod flow;
mod ir;
mod library;
mod lower;
mod module;
mod operations;
mod parse;
mod run;
mod scalar;
mod types;
mod views;

use std::path::Path;
use std::thread;

use anyhow::{Context, Result, anyhow};

pub use self::build::{Build, Evidence};
use self::calls::CallGraph;
use self::flow::Flow;
use self::module::Module;
pub use self::module::module_root;
use super::model::{Analysis, SourceFile};

/// The parser and the lowering recurse as deep as the source nests, within the limits of [`chains`] and [`lower`].
/// Only the pages that they touch cost memory.
const STACK_SIZE: usize = 1 << 29;

/// Analyses the program in the folder `path`, or the only one below it, with the packages of its module that it
/// imports. Where there is no program, it analyses the packages as a library. Only the files that are part of the
/// build are read.
pub fn analyse(path: &Path, build: &Build) -> Result<Analysis> {
    thread::scope(|scope| {
        let worker = thread::Builder::new().stack_size(STACK_SIZE).spawn_scoped(scope, || analyse_here(path, build));
        let outcome = worker.context("cannot start a thread to analyse the source")?.join();
        outcome.map_err(|_| anyhow!("the analysis of {} failed; does `go vet` accept it?", path.display()))?
    })
}

fn analyse_here(path: &Path, build: &Build) -> Result<Analysis> {
    let module = Module::load(path, build)?;
    let program = lower::lower(&module)?;
    let flow = Flow::solve(&program);
    let calls = CallGraph::new(&program, &flow);
    let files = module
        .files
        .iter()
        .enumerate()
        .map(|(id, file)| SourceFile { path: file.path.clone(), functions: lower::declarations(&module, id) });
    let views = assemble::assemble(&program, &flow, &calls);
    let analysis = Analysis {
        files: files.collect(),
        root: module.root,
        #[cfg(feature = "internals")]
        module: module.path,
        ..views
    };
    Ok(Analysis { findings: run::findings(&program, &calls, &analysis), ..analysis })
}
