//! Reads a Go module and works out its goroutines' views, their interactions, and faults that need no run to find.
//!
//! 1. `load` finds the files of the build and parses them.
//! 2. `lower` turns their syntax into the flat code of `ir`.
//! 3. `flow` works out which channels and functions each expression may be, and the call graph.
//! 4. `views` turns each goroutine's code into an automaton.
//! 5. `simulate` runs the program under many schedules, to find faults.
//!
//! `flow` and `views` over-approximate, because a view must never forbid what a run does. `simulate`
//! under-approximates, because a finding must never be a guess.

mod flow;
mod ir;
mod load;
mod lower;
mod simulate;
mod views;

use std::path::Path;
use std::thread;

use anyhow::{Context, Result, anyhow};

use self::flow::Flow;
use self::flow::calls::CallGraph;
use self::load::Module;
pub use self::load::{Build, Evidence, module_root};
use super::model::{Analysis, SourceFile};

/// The stack of the thread that does the analysis. The parser and the lowering recurse as deep as the source nests,
/// within the limits of `load::depth` and [`lower`]. Only the pages that they touch cost memory.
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
    let views = views::assemble(&program, &flow, &calls);
    let analysis = Analysis {
        files: files.collect(),
        root: module.root,
        #[cfg(feature = "internals")]
        module: module.path,
        ..views
    };
    Ok(Analysis { findings: simulate::findings(&program, &calls, &analysis), ..analysis })
}
