//! Finds the sites of a static probe (USDT). The compiler has left a `nop` and a note at each, so nothing is inferred.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::elf::stapsdt::{self, Note};
use super::elf::symbol_table::SymbolKind;
use super::module::Module;
use super::sites::bare_site;
use super::{Site, SiteKind, StaticProbe, Term};
use crate::base::address::FileAddress;
use crate::target::arch::encode::NOP;

/// The size of a semaphore, which is an `unsigned short`.
const SEMAPHORE_SIZE: u64 = 2;

/// The sites of the probe `provider:name`. As in DTrace, a `-` in a name can stand for `__`.
pub fn find_static_probe(module: &Module, provider: &str, name: &str) -> Result<Vec<Site>> {
    let is_same = |one: &str, other: &str| one.replace('-', "__") == other.replace('-', "__");
    let mut notes = linked_notes(module);
    notes.retain(|note| is_same(&note.provider, provider) && is_same(&note.name, name));
    // Where the linker has merged identical functions, their notes all lead to the one copy.
    notes.sort_by_key(|note| note.address);
    notes.dedup_by_key(|note| note.address);
    notes.iter().map(|note| site(module, note)).collect()
}

/// The names of all static probes, as `provider:name`.
pub fn static_probe_names(module: &Module) -> BTreeSet<String> {
    linked_notes(module).iter().map(|note| format!("{}:{}", note.provider, note.name)).collect()
}

/// The notes, without those that are left over from code which the linker has discarded.
fn linked_notes(module: &Module) -> Vec<Note> {
    let code = module.elf.code();
    let mut notes = stapsdt::notes(&module.elf);
    notes.retain(|note| code.iter().any(|range| range.contains(&note.address)));
    notes
}

fn site(module: &Module, note: &Note) -> Result<Site> {
    let is_writable = |start: FileAddress| {
        let mut writable = module.elf.segments.iter().filter(|segment| segment.writable);
        writable.any(|it| it.addresses.start <= start && start.saturating_add(SEMAPHORE_SIZE) <= it.addresses.end)
    };
    let semaphore = note.semaphore.filter(|&address| is_writable(address));
    // A note that leads elsewhere may lead into the middle of an instruction, where a probe would do harm.
    let is_sound = module.bytes(note.address).and_then(<[u8]>::first) == Some(&NOP) && semaphore == note.semaphore;
    if !is_sound {
        let Note { provider, name, .. } = note;
        bail!("the note of the probe `{provider}:{name}` in {} is damaged", module.path().display());
    }
    let arguments = stapsdt::arguments(&note.arguments, &|symbol| symbol_value(module, symbol));
    let static_probe = Some(StaticProbe { arguments, semaphore });
    Ok(Site { results: Vec::new(), static_probe, ..bare_site(module, note.address, SiteKind::Line) })
}

/// The address of the variable `text`, or for one such as `count@tpoff`, its offset in thread-local storage.
fn symbol_value(module: &Module, text: &str) -> Result<Term, String> {
    let (name, relocation) = text.split_once('@').unwrap_or((text, ""));
    let kinds = [SymbolKind::Data, SymbolKind::ThreadLocal, SymbolKind::Label];
    let named = module.table().symbols.iter().filter(|it| kinds.contains(&it.kind) && it.raw_name() == name.as_bytes());
    let mut addresses = BTreeSet::from_iter(named.map(|symbol| symbol.address)).into_iter();
    let address = match (addresses.next(), addresses.next()) {
        (Some(address), None) => address,
        (None, _) => return Err(format!("the symbol `{name}` is not in the symbol table")),
        _ => return Err(format!("several variables are called `{name}`")),
    };
    match (relocation.to_ascii_lowercase().as_str(), module.elf.thread_block) {
        ("", _) => Ok(Term::Address(address)),
        ("dtpoff", _) => Ok(Term::Constant(address.get())),
        ("tpoff", Some(block)) => Ok(Term::Constant(address.get().wrapping_sub(block))),
        _ => Err(format!("`@{relocation}` cannot be resolved")),
    }
}
