//! The modules of a process, and which of them are the libraries that a property declares.

use super::program::LoadedModule;
use crate::lang::ir::wildcard::Wildcard;
use crate::lang::ir::{Linkage, ModuleTest};
use crate::target::symbols::Module;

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
        let mut members = Vec::new();
        for library in &linkage.libraries {
            let is_member = |&position: &usize| passes(&library.test, &modules[position].module, position, &members);
            let own = (0..modules.len()).filter(is_member).collect();
            members.push(own);
        }
        Libraries { modules, linkage, members }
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

    /// The texts of the property's caveats that apply to the process.
    pub fn caveats(&self) -> Vec<String> {
        let applies = |test| {
            let mut modules = self.modules.iter().enumerate();
            modules.any(|(position, loaded)| passes(test, &loaded.module, position, &self.members))
        };
        self.linkage.caveats.iter().filter(|caveat| applies(&caveat.test)).map(|caveat| caveat.text.clone()).collect()
    }
}

/// Whether `module`, which has this `position` in its process, passes `test`. `earlier` has the members of the libraries
/// that are declared before it.
fn passes(test: &ModuleTest, module: &Module, position: usize, earlier: &[Vec<usize>]) -> bool {
    let passes = |test| passes(test, module, position, earlier);
    match test {
        ModuleTest::Defines(name) | ModuleTest::DefinesStrongly(name) => {
            let (wildcard, may_be_weak) = (Wildcard::new(name), matches!(test, ModuleTest::Defines(_)));
            module.definitions(&|name| wildcard.matches(name)).any(|symbol| {
                // A statically linked library's symbols are not among the executable's dynamic exports, so any symbol
                // with external linkage counts there.
                let is_visible = if position == 0 { !symbol.is_static } else { !symbol.local };
                is_visible && (may_be_weak || !symbol.is_weak)
            })
        }
        ModuleTest::HasFile(name) => {
            let wildcard = Wildcard::new(name);
            module.has_file(&|name| wildcard.matches(name))
        }
        ModuleTest::HasText(text) => module.has_text(text),
        ModuleTest::IsLibrary(index) => earlier[*index].contains(&position),
        ModuleTest::Not(operand) => !passes(operand),
        ModuleTest::All(operands) => operands.iter().all(passes),
        ModuleTest::Any(operands) => operands.iter().any(passes),
    }
}
