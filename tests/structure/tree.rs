//! The modules of a crate, and what the paths in them lead to.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::parse::{Module, Segments, read_modules};

pub struct Tree {
    /// The folder that holds `src`.
    pub package: PathBuf,
    pub modules: BTreeMap<Segments, Module>,
    pub references: Vec<Reference>,
}

/// One place where a module names something.
pub struct Reference {
    /// The absolute path of that module.
    pub from: Segments,
    pub file: String,
    pub line: usize,
    /// The path as it is written, with a leading `self` or `super` made absolute.
    pub written: Segments,
    /// The absolute path of the definition, behind all imports and re-exports.
    pub definition: Segments,
}

/// The names that are being looked up, each with its module. Globs may import each other, and this ends such a circle.
type Lookups = Vec<(Segments, String)>;

impl Tree {
    pub fn read(package: &Path) -> Tree {
        let mut tree = Tree { package: package.into(), modules: read_modules(package), references: Vec::new() };
        let mut references = Vec::new();
        for (from, module) in &tree.modules {
            references.extend(module.mentions.iter().map(|mention| Reference {
                from: from.clone(),
                file: module.file.clone(),
                line: mention.line,
                written: anchor(from, &mention.path),
                definition: tree.definition(from, &mention.path),
            }));
        }
        tree.references = references;
        tree
    }

    /// The absolute path of the item that `path` names in the module `from`. For `Type::method`, that is the type.
    pub fn definition(&self, from: &[String], path: &[String]) -> Segments {
        self.resolve(from, path, &mut Vec::new())
    }

    fn resolve(&self, from: &[String], path: &[String], lookups: &mut Lookups) -> Segments {
        let path = anchor(from, path);
        let Some((first, rest)) = path.split_first() else { return path };
        let mut found = self.look_up(from, first, lookups).unwrap_or_else(|| vec![first.clone()]);
        for name in rest {
            if found[0] == "crate" && !self.modules.contains_key(&found) {
                break;
            }
            match self.look_up(&found, name, lookups) {
                Some(item) => found = item,
                // The item belongs to another crate, or a macro defines it.
                None => found.push(name.clone()),
            }
        }
        found
    }

    /// The definition of what is called `name` in the module `within`.
    fn look_up(&self, within: &[String], name: &String, lookups: &mut Lookups) -> Option<Segments> {
        let module = self.modules.get(within)?;
        if module.items.contains(name) {
            return Some([within, std::slice::from_ref(name)].concat());
        }
        let lookup = (within.to_vec(), name.clone());
        if name == "crate" || lookups.contains(&lookup) {
            return None;
        }
        lookups.push(lookup);
        let found = match module.imports.get(name) {
            Some(path) => Some(self.resolve(within, path, lookups)),
            None => module.globs.iter().find_map(|glob| {
                let source = self.resolve(within, glob, lookups);
                self.look_up(&source, name, lookups)
            }),
        };
        lookups.pop();
        found
    }
}

/// Replaces the `self` and `super`s at the start of `path`, which stands in the module `from`, by an absolute path.
fn anchor(from: &[String], path: &[String]) -> Segments {
    let relative = path.iter().take_while(|segment| *segment == "self" || *segment == "super").count();
    if relative == 0 {
        return path.to_vec();
    }
    let levels_up = path[..relative].iter().filter(|segment| *segment == "super").count();
    [&from[..from.len().saturating_sub(levels_up)], &path[relative..]].concat()
}
