//! Finds a module's packages and parses them.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use gosyn::ast;

use super::constraint;

pub struct Module {
    pub root: PathBuf,
    pub path: String,
    /// Since Go 1.22, each iteration of a loop has variables of its own.
    pub fresh_loop_variables: bool,
    /// Each comes after those that it imports.
    pub packages: Vec<Package>,
    pub files: Vec<File>,
    /// `None` while a package is being read, and for a folder without Go files.
    by_import_path: HashMap<String, Option<usize>>,
}

pub struct Package {
    pub name: String,
    pub import_path: String,
}

pub struct File {
    /// Relative to the module's root.
    pub path: PathBuf,
    pub package: usize,
    pub syntax: ast::File,
    /// Whether a `//line` directive has the compiler attribute its code to another file.
    pub has_line_directive: bool,
    /// In characters, like the positions in `syntax`.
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

impl Module {
    /// Reads the program at or below `path` with the packages that it imports or, if there is none, every package.
    pub fn load(path: &Path) -> Result<Module> {
        // `./...` is how the `go` command is told the same.
        let path = path
            .parent()
            .filter(|_| path.ends_with("..."))
            .map_or(path.to_owned(), |folder| Path::new(".").join(folder));
        let path = path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?;
        let folder = path.parent().filter(|_| path.is_file()).unwrap_or(&path);
        let mut module = Module::around(folder)?;
        let mut found = Vec::new();
        find_packages(folder, &mut found)?;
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
            module.import(format!("{}/{relative}", module.path).trim_end_matches('/'))?;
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
        let root = folder.ancestors().find(|folder| folder.join("go.mod").is_file()).with_context(|| {
            let expected = folder.join("go.mod");
            format!("{}:1: no such file, here or in a folder above; `go mod init NAME` makes one", expected.display())
        })?;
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

    fn import(&mut self, path: &str) -> Result<()> {
        let inside = path.strip_prefix(&self.path).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let Some(relative) = inside.map(|rest| Path::new(rest.trim_start_matches('/'))) else { return Ok(()) };
        let in_other_module = relative.ancestors().any(|above| {
            above.ends_with("..") || !above.as_os_str().is_empty() && self.root.join(above).join("go.mod").exists()
        });
        let folder = self.root.join(relative);
        if self.by_import_path.contains_key(path) || in_other_module || !folder.is_dir() {
            return Ok(());
        }
        self.by_import_path.insert(path.to_owned(), None);
        let mut parsed = Vec::new();
        for (file, text) in sources(&folder)? {
            let (syntax, line_starts) = parse(&file, &text)?;
            for import in &syntax.imports {
                self.import(import_path(import))?;
            }
            let (path, has_line_directive) =
                (file.strip_prefix(&self.root)?.to_owned(), text.contains("//line ") || text.contains("/*line "));
            parsed.push(File { path, package: 0, syntax, has_line_directive, line_starts });
        }
        let Some(first) = parsed.first() else { return Ok(()) };
        let package = self.packages.len();
        self.packages.push(Package { name: first.syntax.pkg_name.name.clone(), import_path: path.to_owned() });
        self.by_import_path.insert(path.to_owned(), Some(package));
        self.files.extend(parsed.into_iter().map(|file| File { package, ..file }));
        Ok(())
    }
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listing = fs::read_dir(folder).and_then(|listing| listing.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = listing.with_context(|| format!("cannot read {}", folder.display()))?;
    paths.sort();
    Ok(paths)
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// The files of a folder that are part of the build, with their text.
fn sources(folder: &Path) -> Result<Vec<(PathBuf, String)>> {
    let mut sources = Vec::new();
    for path in entries(folder)? {
        if !constraint::name_is_built(file_name(&path)) || !path.is_file() {
            continue;
        }
        let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let text = String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned();
        let malformed = |line| anyhow!("{}:{line}: this build constraint does not parse", path.display());
        if constraint::text_is_built(&text).map_err(malformed)? {
            sources.push((path, text));
        }
    }
    Ok(sources)
}

/// Collects the folders with Go files, and whether each is a program. It does not look below a program.
fn find_packages(folder: &Path, found: &mut Vec<(PathBuf, bool)>) -> Result<()> {
    if let Some((_, text)) = sources(folder)?.first() {
        let is_main = text.lines().any(|line| line.split([' ', '\t', ';', '/']).take(2).eq(["package", "main"]));
        found.push((folder.to_owned(), is_main));
        if is_main {
            return Ok(());
        }
    }
    for path in entries(folder)? {
        let name = file_name(&path);
        let ignored = name.starts_with(['.', '_']) || matches!(name, "testdata" | "vendor");
        if !ignored && path.is_dir() && !path.is_symlink() && !path.join("go.mod").exists() {
            find_packages(&path, found)?;
        }
    }
    Ok(())
}

fn parse(path: &Path, text: &str) -> Result<(ast::File, Vec<usize>)> {
    // gosyn needs a semicolon after the last path of an import group, even where Go lets it be left out.
    let terminated =
        |line: &str| if line.starts_with("import") { line.replacen("\")", "\";)", 1) } else { line.to_owned() };
    // It numbers the lines of its errors from the first line break.
    let text = format!("\n{}\n", text.split_inclusive('\n').map(terminated).collect::<String>());
    let syntax = gosyn::parse_source(&text).map_err(|error| {
        let (line, reason) = match error.downcast_ref() {
            Some(gosyn::Error::UnexpectedToken { location, actual: Some(token), .. }) => {
                (location.0, format!("unexpected {token:?}"))
            }
            Some(gosyn::Error::UnexpectedToken { location, .. }) => (location.0, "unexpected end of file".to_owned()),
            Some(gosyn::Error::Else { location, reason, .. }) => (location.0, reason.clone()),
            _ => (1, error.to_string()),
        };
        let line = line.min(text.trim_end().lines().count().saturating_sub(1)).max(1);
        anyhow!("{}:{line}: this Go does not parse: {}", path.display(), reason.replace(char::is_control, " "))
    })?;
    let line_starts = text.chars().enumerate().filter(|&(_, c)| c == '\n').map(|(offset, _)| offset + 1).collect();
    Ok((syntax, line_starts))
}
