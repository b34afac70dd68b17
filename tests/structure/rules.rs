//! The rules. Each gives a line for every offender.
//!
//! A *layer* is a top-level module, and its *parts* are the files and folders directly inside it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use crate::tree::{Reference, Tree};

impl Reference {
    fn describe(&self) -> String {
        format!("{}:{}: {}", self.file, self.line, self.written.join("::"))
    }

    /// Whether this stands in one of `modules`, whose paths lack the leading `crate`, or in a module inside them.
    fn is_within(&self, modules: &[&str]) -> bool {
        let from = format!("{}::", self.from[1..].join("::"));
        modules.iter().any(|module| from.starts_with(&format!("{module}::")))
    }
}

fn layer_of(path: &[String]) -> Option<&str> {
    match path {
        [root, layer, ..] if root == "crate" => Some(layer),
        _ => None,
    }
}

/// The layers that `page` lists, lowest first: the table rows that start with one name in backquotes, with no slash.
fn listed_layers(page: &str) -> Vec<&str> {
    let first_cells = page.lines().filter_map(|line| line.strip_prefix("| `")?.split_once("` |"));
    first_cells.map(|(name, _)| name).filter(|name| !name.contains(['/', '`'])).collect()
}

/// Layers that `page` does not list, and imports from a layer that it lists later than the importing one.
pub fn layers(tree: &Tree, page: &str) -> Vec<String> {
    let listed = listed_layers(page);
    let height = |path: &[String]| listed.iter().position(|&name| Some(name) == layer_of(path));
    let mut offenders = Vec::new();
    for (path, module) in &tree.modules {
        // The inline modules of `lib.rs` only re-export.
        if path.len() == 2 && module.file != "src/lib.rs" && height(path).is_none() {
            offenders.push(format!("{}: `{}` is not in the table of layers", module.file, path[1]));
        }
    }
    let mut seen = BTreeSet::new();
    for reference in &tree.references {
        let Some(own) = height(&reference.from) else { continue };
        if let Some(used) = height(&reference.written).max(height(&reference.definition))
            && used > own
            && seen.insert((&reference.file, &reference.definition))
        {
            offenders.push(format!("{}, but `{}` is above `{}`", reference.describe(), listed[used], listed[own]));
        }
    }
    offenders
}

/// The absolute path of a part.
type Part<'a> = &'a [String];

/// Each import from one part of a layer to another that lies on a cycle, with the first place where it is made.
///
/// What the layer's `mod.rs` defines belongs to no part. What it re-exports belongs to the part that defines it.
pub fn cycles(tree: &Tree) -> Vec<String> {
    let mut imports: BTreeMap<(Part, Part), &Reference> = BTreeMap::new();
    for reference in &tree.references {
        let Some(from) = reference.from.get(..3) else { continue };
        for path in [&reference.written, &reference.definition] {
            if let Some(to) = path.get(..3)
                && tree.modules.contains_key(to)
                && to[1] == from[1]
                && to != from
            {
                imports.entry((from, to)).or_insert(reference);
            }
        }
    }
    let leads_to = |start: Part, goal: Part| {
        let mut reached = BTreeSet::from([start]);
        let mut unexplored = vec![start];
        while let Some(part) = unexplored.pop() {
            for &(from, to) in imports.keys() {
                if from == part && reached.insert(to) {
                    unexplored.push(to);
                }
            }
        }
        reached.contains(goal)
    };
    let on_cycles = imports.iter().filter(|((from, to), _)| leads_to(to, from));
    on_cycles
        .map(|((from, to), first)| format!("{}: {} -> {} at {}", from[1], from[2], to[2], first.describe()))
        .collect()
}

/// The folders, from `src` down, that hold more than `most` files and folders.
pub fn crowded_folders(tree: &Tree, most: usize) -> Vec<String> {
    let mut offenders = Vec::new();
    let mut folders = vec![PathBuf::from("src")];
    while let Some(folder) = folders.pop() {
        let entries = Vec::from_iter(fs::read_dir(tree.package.join(&folder)).unwrap().map(Result::unwrap));
        if entries.len() > most {
            offenders.push(format!("{} has {} entries", folder.display(), entries.len()));
        }
        folders
            .extend(entries.iter().filter(|entry| entry.path().is_dir()).map(|entry| folder.join(entry.file_name())));
    }
    offenders.sort();
    offenders
}

/// The types whose inherent `impl` blocks lie in more than `most` files.
pub fn scattered_types(tree: &Tree, most: usize) -> Vec<String> {
    let mut files_by_type: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
    for (path, module) in &tree.modules {
        for implemented in &module.inherent_impls {
            files_by_type.entry(tree.definition(path, implemented).join("::")).or_default().insert(&module.file);
        }
    }
    let mut offenders = Vec::new();
    for (name, files) in files_by_type {
        if files.len() > most {
            offenders.push(format!(
                "{name} has methods in {} files: {}",
                files.len(),
                Vec::from_iter(files).join(", ")
            ));
        }
    }
    offenders
}

/// The places outside the modules `allowed` that name the crate `name`. Using a re-export of its items is no offence.
pub fn users_of_crate(tree: &Tree, name: &str, allowed: &[&str]) -> Vec<String> {
    let users = tree.references.iter().filter(|reference| reference.written[0] == name);
    users.filter(|reference| !reference.is_within(allowed)).map(Reference::describe).collect()
}

/// The places outside the modules `allowed` that print to standard error, or take a handle to it.
pub fn users_of_stderr(tree: &Tree, allowed: &[&str]) -> Vec<String> {
    let ways = ["eprint!", "eprintln!", "dbg!", "std::io::stderr"];
    let users = tree.references.iter().filter(|reference| ways.contains(&reference.definition.join("::").as_str()));
    users.filter(|reference| !reference.is_within(allowed)).map(Reference::describe).collect()
}

/// The places outside the layer `allowed` that use one of `names`, in either case, as a field or any other identifier.
pub fn users_of_names(tree: &Tree, names: &[&str], allowed: &str) -> Vec<String> {
    let mut offenders = Vec::new();
    for (_, module) in tree.modules.iter().filter(|(path, _)| layer_of(path) != Some(allowed)) {
        for (identifier, line) in &module.identifiers {
            if names.contains(&identifier.to_lowercase().as_str()) {
                offenders.push(format!("{}:{line}: {identifier}", module.file));
            }
        }
    }
    offenders
}
