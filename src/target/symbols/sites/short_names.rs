//! Completes a Rust path that leaves out its crate and perhaps some modules, such as `Account::deposit`.

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::{Result, bail};

use crate::target::symbols::dwarf::{FUNCTIONS, Language};
use crate::target::symbols::model::QueryError;
use crate::target::symbols::module::Module;
use crate::target::symbols::names::NamePattern;

/// The crates of Rust's standard library. Every program has parts of them, and their private types often share a name
/// with one of the program's, which is then preferred.
const STANDARD_CRATES: [&str; 3] = ["std::", "core::", "alloc::"];

/// Expands a shortened Rust function name, such as `Account::deposit`, to the full path of the one function that ends
/// in it, such as `bank::Account::deposit`. A single word is never expanded, since `free` means the C library's
/// function and not some type's method.
pub fn complete_rust_path(module: &Module, name: &str) -> Result<Option<String>> {
    if !name.contains("::") {
        return Ok(None);
    }
    let pattern = NamePattern::new(name);
    let prefixes = RefCell::new(BTreeSet::new());
    for symbol in module.table().symbols.iter().filter(|symbol| symbol.is_function()) {
        prefixes.borrow_mut().extend(pattern.rust_prefixes(symbol.raw_name()));
    }
    if let Some(info) = module.debug_info()? {
        // Search the DWARF for matching Rust functions too, since one that was inlined everywhere has no symbol.
        info.find(&FUNCTIONS, pattern.key(), |die| {
            if die.unit.language == Language::Rust
                && let Some(symbol) = die.linkage_name()?
            {
                prefixes.borrow_mut().extend(pattern.rust_prefixes(symbol.as_bytes()));
            }
            Ok(false)
        })?;
    }
    let (standard, own): (Vec<_>, Vec<_>) = (prefixes.into_inner().into_iter())
        .map(|prefix| format!("{prefix}::{name}"))
        .partition(|path| STANDARD_CRATES.iter().any(|name| path.starts_with(name)));
    let mut paths = if own.is_empty() { standard } else { own };
    if let [one, other, ..] = paths.as_slice() {
        bail!(QueryError(format!("`{name}` is ambiguous: write `{one}` or `{other}`")));
    }
    Ok(paths.pop())
}
