//! Keeps every module that has been opened, so that processes share what was learnt about it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Result, ensure};

use super::Module;
use crate::target::symbols::model::{QueryError, merged_code};
use crate::target::symbols::{Candidate, Definition, Meaning, NameFilter, Reach, Site, VirtualMethod, meaning};

/// The most functions that one name with wildcards may match in a module. Each has its own search and its own code.
const MAX_MATCHES: usize = 5000;

#[derive(Default)]
pub struct ModuleCache {
    /// The modules that have a file, by its device, inode, size and time of modification.
    files: HashMap<[u64; 5], Rc<Module>>,
    vdso: Option<Rc<Module>>,
    definitions: HashMap<(*const Module, String), Rc<Definition>>,
    candidates: HashMap<(*const Module, String), Vec<Candidate>>,
    overrides: HashMap<(*const Module, VirtualMethod), Rc<Definition>>,
    wildcards: HashMap<(*const Module, String, Reach, bool), Rc<Definition>>,
}

impl ModuleCache {
    /// The executable or library in `file`, which is parsed unless it is cached. `path` is the file's name in the
    /// monitored process, and `root` gives that process's root directory, under which separate debug files are looked
    /// for.
    pub fn open(&mut self, file: &File, path: &Path, root: impl FnOnce() -> PathBuf) -> Result<Rc<Module>> {
        let metadata = file.metadata()?;
        let key =
            [metadata.dev(), metadata.ino(), metadata.size(), metadata.mtime() as u64, metadata.mtime_nsec() as u64];
        if let Some(known) = self.files.get(&key) {
            return Ok(known.clone());
        }
        let module = Rc::new(Module::open(file, path, &root())?);
        self.files.insert(key, module.clone());
        Ok(module)
    }

    /// The vDSO, which has no file. It is the same in every process, so `read` is called only once.
    pub fn vdso(&mut self, read: impl FnOnce() -> Result<Vec<u8>>) -> Result<Rc<Module>> {
        if let Some(known) = &self.vdso {
            return Ok(known.clone());
        }
        let module = Rc::new(Module::from_bytes(read()?, "[vdso]")?);
        self.vdso = Some(module.clone());
        Ok(module)
    }

    /// The instructions to probe for calls of the function `name` in `module`. This is `Module::function` with a cache,
    /// so that the search is made only once.
    pub fn definition(&mut self, module: &Module, name: &str) -> Result<Rc<Definition>> {
        let key = (std::ptr::from_ref(module), name.to_owned());
        if !self.definitions.contains_key(&key) {
            self.definitions.insert(key.clone(), Rc::new(module.function(name)?));
        }
        Ok(self.definitions[&key].clone())
    }

    /// What `name` means in `modules`, none of which has a function of just that name.
    pub fn meaning(&mut self, modules: &[&Module], name: &str) -> Result<Meaning> {
        let key = |module: &Module| (std::ptr::from_ref(module), name.to_owned());
        for module in modules {
            if let Entry::Vacant(unknown) = self.candidates.entry(key(module)) {
                unknown.insert(module.candidates(name)?);
            }
        }
        Ok(meaning(name, &Vec::from_iter(modules.iter().flat_map(|module| &self.candidates[&key(module)]))))
    }

    /// `Module::overrides` with a cache. The libraries that have the bases of a module's classes are loaded before it is
    /// searched, so `others` that come later would not change the result.
    pub fn overrides(&mut self, module: &Module, method: &VirtualMethod, others: &[&Module]) -> Result<Rc<Definition>> {
        Ok(match self.overrides.entry((std::ptr::from_ref(module), method.clone())) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(unknown) => unknown.insert(Rc::new(module.overrides(method, others)?)).clone(),
        })
    }

    /// The instructions to probe for calls of all the functions in `module` that `filter` matches. An instruction that
    /// several of those names lead to is listed once.
    pub fn definition_of_all(&mut self, module: &Module, filter: &NameFilter) -> Result<Rc<Definition>> {
        let key = (std::ptr::from_ref(module), filter.text.to_owned(), filter.reach, filter.is_shortened);
        if let Some(known) = self.wildcards.get(&key) {
            return Ok(known.clone());
        }
        let names = module.functions_matching(filter)?;
        ensure!(
            names.len() <= MAX_MATCHES,
            QueryError(format!(
                "`{}` matches {} functions in {}, and the limit is {MAX_MATCHES}; write more of the name",
                filter.text,
                names.len(),
                module.path().display()
            ))
        );
        let mut all = Definition::default();
        for name in &names {
            let one = self.definition(module, name)?;
            // Identical code does no harm among the functions that match, as a call of either is the same event.
            let is_unmatched = |other: &&String| !names.contains(*other) && !(filter.matches)(other);
            let obstacle = one.folded_with.iter().find(is_unmatched).map(|other| merged_code(name, other));
            let sites = one.sites.iter().cloned();
            all.sites.extend(sites.map(|site| Site { obstacle: obstacle.clone().or(site.obstacle), ..site }));
            all.exported |= one.exported;
            all.split_parts.extend(&one.split_parts);
        }
        all.remove_repeated_sites();
        Ok(self.wildcards.entry(key).or_insert(Rc::new(all)).clone())
    }
}
