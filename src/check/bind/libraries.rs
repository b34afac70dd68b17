//! The modules of a process, and which of them are the libraries that a property declares.

use super::program::LoadedModule;
use crate::lang::ir::{BinaryOp, Expr, ExprKind, Linkage};

/// The executable and shared libraries of a process, matched against one property's declarations of the form `library
/// NAME defines SYMBOLS`.
pub struct Libraries<'a> {
    /// The executable first, and then the libraries in the order in which the dynamic linker searches them.
    pub modules: &'a [LoadedModule],
    linkage: &'a Linkage,
    /// For each library that the property declares, the indices in `modules` of those that define its symbols.
    members: Vec<Vec<usize>>,
}

impl<'a> Libraries<'a> {
    pub fn new(linkage: &'a Linkage, modules: &'a [LoadedModule]) -> Libraries<'a> {
        let members = linkage.libraries.iter().map(|library| {
            (0..modules.len()).filter(|&position| fits(&library.symbols, &modules[position], position == 0)).collect()
        });
        Libraries { modules, linkage, members: members.collect() }
    }

    /// The indices in `modules` of those that match the property's declaration of the library `name`, or `None` if it
    /// declares no such library.
    pub fn members(&self, name: &str) -> Option<&[usize]> {
        let declared = self.linkage.libraries.iter().position(|library| library.name.text == name)?;
        Some(&self.members[declared])
    }

    fn required_members(&self) -> impl Iterator<Item = usize> {
        self.linkage.required.iter().filter_map(|name| self.members(&name.text)).flatten().copied()
    }

    /// Whether a library that the property requires, with `use exports of NAME`, is statically linked into the
    /// executable. A function of that library that cannot be found was then dropped by the linker, because nothing
    /// calls it.
    pub fn is_linked_statically(&self) -> bool {
        self.required_members().any(|position| position == 0)
    }

    /// The message that the property cannot be checked, if it requires one of certain libraries (with `use exports of`)
    /// and the process has loaded none of them. Otherwise `None`.
    pub fn obstacle(&self) -> Option<String> {
        if self.linkage.required.is_empty() || self.required_members().next().is_some() {
            return None;
        }
        let names: Vec<_> = self.linkage.required.iter().map(|name| name.text.as_str()).collect();
        let program = self.modules.first()?.module.path().display();
        Some(format!("the property is written for {}, which {program} does not use", names.join(" or ")))
    }
}

/// Whether `loaded` satisfies `symbols`, a library's declaration: symbol names joined by `and`, `or` and `not`.
fn fits(symbols: &Expr, loaded: &LoadedModule, is_executable: bool) -> bool {
    let mut operands = symbols.operands().map(|operand| fits(operand, loaded, is_executable));
    match &symbols.kind {
        // A statically linked library's symbols are not among the executable's dynamic exports, so any symbol with
        // external linkage counts there.
        ExprKind::Name(name) if is_executable => loaded.module.has_external_symbol(name),
        ExprKind::Name(name) => loaded.module.has_global_symbol(name),
        ExprKind::Binary(BinaryOp::And, ..) => operands.all(|holds| holds),
        ExprKind::Binary(BinaryOp::Or, ..) => operands.any(|holds| holds),
        // The only other operator that the parser allows in a library's declaration is `not`.
        _ => !operands.any(|holds| holds),
    }
}
