//! Which of a module's symbols the linker can see, and which are private to a source file.

use super::Module;
use super::table::Kind;

impl Module {
    /// Whether it defines a symbol of this raw name that is not private to one source file.
    pub fn has_global_symbol(&self, name: &str) -> bool {
        self.table().defined(name).is_some_and(|symbol| !symbol.local)
    }

    /// The addresses of the symbols of this raw name that are private to a source file.
    pub fn local_symbols(&self, name: &str) -> impl Iterator<Item = u64> {
        let local = self.table().named(name).filter(|symbol| symbol.local && symbol.kind != Kind::Imported);
        local.map(|symbol| symbol.address)
    }

    /// The raw name and the address of each function that is not private to a source file. One may come twice.
    pub fn global_functions(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let global = self.table().symbols.iter().filter(|symbol| symbol.kind == Kind::Function && !symbol.local);
        global.map(|symbol| (symbol.raw_name(), symbol.address))
    }
}
