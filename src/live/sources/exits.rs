//! The probes on the functions, other than `_exit`, that end a process with a system call of their own.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::base::address::FileAddress;
use crate::engine::bound::Expr;
use crate::live::instrument::{InternalProbe, Plan};
use crate::target::symbols::Module;

/// Adds these probes to `plan` if the process is to stop before it exits.
pub fn arm(plan: &mut Plan) -> Result<()> {
    if !plan.instrumentation.probes.stops_before_exit {
        return Ok(());
    }
    for loaded in &plan.modules.loaded {
        for entry in musl_exit(&loaded.module).into_iter().chain(go_exits(&loaded.module)) {
            let address = loaded.at(entry);
            plan.explain(address, InternalProbe::Exit.purpose());
            plan.add_internal(InternalProbe::Exit, &Expr::Integer(1), address, Vec::new(), &BTreeSet::new())?;
        }
    }
    Ok(())
}

/// The entry of `_Exit`, which musl's `exit` calls directly. In glibc it is only another name for `_exit`.
fn musl_exit(module: &Module) -> Option<FileAddress> {
    module.symbol("__libc_start_main")?;
    let function = module.symbol("_Exit")?;
    (module.symbol("_exit").as_ref() != Some(&function)).then_some(function.start)
}

/// The entries of `runtime.exit`, through which every Go program ends, and of any wrapper of the same name.
fn go_exits(module: &Module) -> impl Iterator<Item = FileAddress> {
    module.go_functions().filter(|(name, _)| *name == b"runtime.exit").map(|(_, entry)| entry)
}
