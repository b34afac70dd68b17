//! Which of a module's symbols other code can be linked against, and which are private to a source file.

use super::Module;
use super::table::Kind;

impl Module {
    /// Whether it defines a symbol of this raw name that other modules can use.
    pub fn has_global_symbol(&self, name: &str) -> bool {
        self.table().defined(name).is_some_and(|symbol| !symbol.local)
    }

    /// Whether it defines a symbol of this raw name that is not `static`, though it may be hidden from other modules.
    pub fn has_external_symbol(&self, name: &str) -> bool {
        self.table().named(name).any(|symbol| symbol.kind != Kind::Imported && !symbol.is_static)
    }

    /// The addresses of the `static` symbols of this raw name.
    pub fn static_symbols(&self, name: &str) -> impl Iterator<Item = u64> {
        self.table().named(name).filter(|symbol| symbol.is_static).map(|symbol| symbol.address)
    }

    /// The raw name and the address of each function that is not `static`. One may come twice.
    pub fn external_functions(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let functions = self.table().symbols.iter().filter(|symbol| symbol.kind == Kind::Function);
        functions.filter(|symbol| !symbol.is_static).map(|symbol| (symbol.raw_name(), symbol.address))
    }
}
