//! Finds a module's packages and parses them.
//!
//! `build` chooses the files that are part of a build, by the rules in `constraint`. `parse` parses one file, once
//! `depth` has checked that its syntax tree will not be too deep.

mod build;
mod constraint;
mod depth;
mod parse;

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use gosyn::ast;

pub use self::build::{Build, Evidence};
use self::parse::{Parsed, parse};

/// The limit on a chain of imports, because each package in one takes a frame of the stack.
const MAX_IMPORT_DEPTH: usize = 1000;

pub struct Module {
    pub root: PathBuf,
    pub path: String,
    /// Whether each iteration of a loop has variables of its own, as it has since Go 1.22.
    pub fresh_loop_variables: bool,
    /// The packages, each after those that it imports.
    pub packages: Vec<Package>,
    pub files: Vec<File>,
    /// The index in `packages` for each import path. It is `None` while the package is being read, and for a folder
    /// without Go files.
    by_import_path: HashMap<String, Option<usize>>,
}

pub struct Package {
    pub name: String,
}

pub struct File {
    /// The file's path, relative to the module's root.
    pub path: PathBuf,
    pub package: usize,
    pub syntax: ast::File,
    /// The offsets of the `if` statements that were written as `else if`. Each was made a separate statement before
    /// parsing, so that a long chain does not overflow the stack.
    pub else_ifs: HashSet<usize>,
    /// Whether a `//line` directive makes the compiler attribute the file's code to another file.
    pub has_line_directive: bool,
    /// The offset at which each line starts, in characters like the positions in `syntax`.
    line_starts: Vec<usize>,
}

impl File {
    pub fn line(&self, offset: usize) -> u32 {
        self.line_starts.partition_point(|&start| start <= offset) as u32
    }
}

pub fn import_path(import: &ast::Import) -> &str {
    import.path.value.trim_matches(['"', '`'])
}

/// The nearest folder with a `go.mod`, from `folder` upwards.
pub fn module_root(folder: &Path) -> Result<&Path> {
    folder.ancestors().find(|folder| folder.join("go.mod").is_file()).with_context(|| {
        let expected = folder.join("go.mod");
        format!("{}:1: no such file, here or in a folder above; `go mod init NAME` makes one", expected.display())
    })
}

impl Module {
    /// Parses the `main` package at or below `path`, with the packages of its module that it imports. If there is no
    /// `main` package, it parses every package there.
    pub fn load(path: &Path, build: &Build) -> Result<Module> {
        // `folder/...` is how the `go` command names all packages below a folder, so it is accepted for `folder`.
        let path = path
            .parent()
            .filter(|_| path.ends_with("..."))
            .map_or(path.to_owned(), |folder| Path::new(".").join(folder));
        let path = path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?;
        let folder = path.parent().filter(|_| path.is_file()).unwrap_or(&path);
        let mut module = Module::around(folder)?;
        let mut found = Vec::new();
        module.find_packages(folder, build, &mut found)?;
        let programs: Vec<&PathBuf> = found.iter().filter(|(_, is_main)| *is_main).map(|(folder, _)| folder).collect();
        let wanted = match programs[..] {
            [] => found.iter().map(|(folder, _)| folder).collect(),
            [_] => programs,
            _ => {
                let names: Vec<String> = programs.iter().map(|program| program.display().to_string()).collect();
                bail!("{} holds several programs; name one of them:\n  {}", folder.display(), names.join("\n  "))
            }
        };
        for folder in wanted {
            let relative = folder.strip_prefix(&module.root)?.to_string_lossy();
            module.import(format!("{}/{relative}", module.path).trim_end_matches('/'), build, 0)?;
        }
        if module.packages.is_empty() {
            bail!("{} holds no Go files for linux/amd64", folder.display());
        }
        Ok(module)
    }

    pub fn package(&self, import_path: &str) -> Option<usize> {
        self.by_import_path.get(import_path).copied().flatten()
    }

    fn around(folder: &Path) -> Result<Module> {
        let root = module_root(folder)?;
        let manifest = root.join("go.mod");
        let text = fs::read_to_string(&manifest).with_context(|| format!("cannot read {}", manifest.display()))?;
        let directive = |name: &str| {
            text.trim_start_matches('\u{feff}').lines().find_map(|line| {
                let mut words = line.split("//").next()?.split_whitespace();
                (words.next()? == name).then(|| words.next())?
            })
        };
        let path = directive("module")
            .with_context(|| format!("{}:1: no module is named; add a line `module NAME`", manifest.display()))?;
        let minor = directive("go").and_then(|go| go.split(|c: char| !c.is_ascii_digit()).nth(1)?.parse::<u32>().ok());
        Ok(Module {
            root: root.to_owned(),
            path: path.trim_matches('"').to_owned(),
            fresh_loop_variables: minor >= Some(22),
            packages: Vec::new(),
            files: Vec::new(),
            by_import_path: HashMap::new(),
        })
    }

    fn import(&mut self, path: &str, build: &Build, depth: usize) -> Result<()> {
        let inside = path.strip_prefix(&self.path).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let Some(relative) = inside.map(|rest| Path::new(rest.trim_start_matches('/'))) else { return Ok(()) };
        let in_other_module = relative.ancestors().any(|above| {
            above.ends_with("..") || !above.as_os_str().is_empty() && self.root.join(above).join("go.mod").exists()
        });
        let folder = self.root.join(relative);
        if self.by_import_path.contains_key(path) || in_other_module || !folder.is_dir() {
            return Ok(());
        }
        ensure!(depth < MAX_IMPORT_DEPTH, "{} ends a chain of over {MAX_IMPORT_DEPTH} imports", folder.display());
        self.by_import_path.insert(path.to_owned(), None);
        let mut parsed = Vec::new();
        for (path, text) in build.files(&self.root, relative)? {
            let Parsed { syntax, line_starts, else_ifs } = parse(&self.root.join(&path), &text)?;
            for import in &syntax.imports {
                self.import(import_path(import), build, depth + 1)?;
            }
            let has_line_directive = text.contains("//line ") || text.contains("/*line ");
            parsed.push(File { path, package: 0, syntax, else_ifs, has_line_directive, line_starts });
        }
        let Some(first) = parsed.first() else { return Ok(()) };
        let package = self.packages.len();
        self.packages.push(Package { name: first.syntax.pkg_name.name.clone() });
        self.by_import_path.insert(path.to_owned(), Some(package));
        self.files.extend(parsed.into_iter().map(|file| File { package, ..file }));
        Ok(())
    }

    /// Adds to `found` each folder at or below `folder` that has Go files, and whether it is a program. Folders below a
    /// program are not searched.
    fn find_packages(&self, folder: &Path, build: &Build, found: &mut Vec<(PathBuf, bool)>) -> Result<()> {
        if let Some((_, text)) = build.files(&self.root, folder.strip_prefix(&self.root)?)?.first() {
            let is_main = text.lines().any(|line| line.split([' ', '\t', ';', '/']).take(2).eq(["package", "main"]));
            found.push((folder.to_owned(), is_main));
            if is_main {
                return Ok(());
            }
        }
        for path in entries(folder)? {
            let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
            let ignored = name.starts_with(['.', '_']) || matches!(name, "testdata" | "vendor");
            if !ignored && path.is_dir() && !path.is_symlink() && !path.join("go.mod").exists() {
                self.find_packages(&path, build, found)?;
            }
        }
        Ok(())
    }
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listing = fs::read_dir(folder).and_then(|listing| listing.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = listing.with_context(|| format!("cannot read {}", folder.display()))?;
    paths.sort();
    Ok(paths)
}
