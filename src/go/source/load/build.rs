//! Which files of a package are part of a build.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::constraint::{self, Constraint};

/// The most build tags whose values may be unknown because the binary does not record them. There is a limit because
/// every combination of their values is tried.
const MAX_OPEN_TAGS: usize = 12;
const EXPERIMENT: &str = "goexperiment.";

/// The configuration of a Go build for linux/amd64, such as its build tags and Go version. It decides which source
/// files of a package are compiled.
pub struct Build {
    /// The Go build tags whose value is known, each with whether it is set.
    tags: HashMap<String, bool>,
    /// The minor version of Go, such as 26 for Go 1.26. If it is `None`, every release tag such as `go1.21` counts as
    /// set.
    release: Option<u32>,
    binary: Option<Evidence>,
}

/// What a binary shows about the files that it was built from.
pub struct Evidence {
    /// The Go source files that are known to have machine code in the binary, relative to the module's root. Files that
    /// left no code may have been compiled too.
    pub files: HashSet<PathBuf>,
    /// The folder of the main package, if its files were listed as in `go build main.go`.
    pub listed: Option<PathBuf>,
}

/// A Go source file, other than a test, that is part of the build if its build constraint holds.
struct Candidate {
    /// The file's path, relative to the module's root.
    path: PathBuf,
    text: String,
    constraint: Constraint,
}

impl Build {
    /// A build by the newest Go, with cgo, in which `tags` are set too.
    pub fn with_tags(tags: &[String]) -> Build {
        let usual = ["linux", "amd64", "amd64.v1", "unix", "gc", "cgo"].map(String::from);
        Build { tags: usual.iter().chain(tags).map(|tag| (tag.clone(), true)).collect(), release: None, binary: None }
    }

    /// Reconstructs the configuration that a binary was built with, from its Go `release` and the `settings` that the
    /// `go` command has recorded in it, such as `-tags` and `CGO_ENABLED`.
    pub fn of_binary(release: Option<u32>, settings: &HashMap<&str, &str>, evidence: Evidence) -> Build {
        let mut build = Build { release, binary: Some(evidence), ..Build::with_tags(&[]) };
        let list = |key| settings.get(key).into_iter().flat_map(|list| list.split(','));
        match settings.get("CGO_ENABLED") {
            Some(&value) => build.tags.insert("cgo".into(), value == "1"),
            None => build.tags.remove("cgo"),
        };
        for experiment in list("GOEXPERIMENT") {
            let disabled = experiment.strip_prefix("no");
            build.tags.insert(format!("{EXPERIMENT}{}", disabled.unwrap_or(experiment)), disabled.is_none());
        }
        // Since Go 1.20, `GOAMD64=v3` sets the build tag `amd64.v3`, and also the tag of each level below it.
        let level: u8 = settings.get("GOAMD64").and_then(|level| level.strip_prefix('v')?.parse().ok()).unwrap_or(1);
        let has_levels = release.is_none_or(|release| release >= 20);
        build.tags.extend((1..=level).map(|level| (format!("amd64.v{level}"), has_levels)));
        let instrumented = ["-race", "-msan", "-asan"].into_iter().filter(|flag| settings.contains_key(flag));
        build.tags.extend(instrumented.map(|flag| &flag[1..]).chain(list("-tags")).map(|tag| (tag.to_owned(), true)));
        build
    }

    /// Whether `tag` is set, or `None` if the binary does not tell. A binary does not record the experiments that its
    /// toolchain has on by default, and records nothing at all unless the `go` command built it.
    fn holds(&self, tag: &str) -> Option<bool> {
        if let Some(&is_set) = self.tags.get(tag) {
            return Some(is_set);
        }
        if let Some(release) = tag.strip_prefix("go1.").and_then(|number| number.parse::<u32>().ok()) {
            return Some(self.release.is_none_or(|own| release <= own));
        }
        if tag == "boringcrypto" {
            return self.holds("goexperiment.boringcrypto");
        }
        let has_settings = self.tags.contains_key("cgo");
        let is_toolchains = tag.starts_with(EXPERIMENT) || tag.starts_with("fips140");
        let is_never_set = tag == "ignore" || constraint::is_platform(tag);
        if self.binary.is_some() && (is_toolchains || !has_settings && !is_never_set) {
            return None;
        }
        Some(false)
    }

    /// The path and the text of each Go file in the package at `folder` that this build compiles. Paths are relative to
    /// `root`.
    pub(super) fn files(&self, root: &Path, folder: &Path) -> Result<Vec<(PathBuf, String)>> {
        let mut candidates = self.candidates(root, folder)?;
        let chosen = match &self.binary {
            Some(evidence) if evidence.listed.as_deref() == Some(folder) => {
                // Files that are known to have code in the binary go last. Where two files declare the same name, the
                // later declaration counts.
                candidates.sort_by_key(|file| evidence.files.contains(&file.path));
                candidates.iter().map(|file| evidence.files.contains(&file.path) || self.may_be_listed(file)).collect()
            }
            _ => self.choose(&candidates)?,
        };
        let built = candidates.into_iter().zip(chosen).filter(|(_, is_built)| *is_built);
        Ok(built.map(|(file, _)| (file.path, file.text)).collect())
    }

    fn candidates(&self, root: &Path, folder: &Path) -> Result<Vec<Candidate>> {
        let mut candidates = Vec::new();
        for full in super::entries(&root.join(folder))? {
            let Some(name) = full.file_name().and_then(|name| name.to_str()) else { continue };
            let Some(platform) = constraint::platform_in_name(name) else { continue };
            if platform.iter().any(|tag| self.holds(tag) == Some(false)) || !full.is_file() {
                continue;
            }
            let bytes = fs::read(&full).with_context(|| format!("cannot read {}", full.display()))?;
            let text = String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned();
            let malformed = |line| anyhow!("{}:{line}: this build constraint does not parse", full.display());
            let constraint = Constraint::of_file(&text).map_err(malformed)?;
            candidates.push(Candidate { path: folder.join(name), text, constraint });
        }
        Ok(candidates)
    }

    /// Whether `file`, which has left no code in the binary, may still have been listed on the `go build` command line.
    /// A file that has only constants is an example.
    fn may_be_listed(&self, file: &Candidate) -> bool {
        let would_leave_code =
            file.text.lines().any(|line| line.starts_with("func main(") || line.starts_with("func init("));
        !would_leave_code && file.constraint.holds(&|tag| self.holds(tag) == Some(true))
    }

    /// Whether each of `files` is compiled in this build. Build tags of unknown value are tried both ways. Fails unless
    /// all the combinations that include every file with code in the binary give the same answer.
    fn choose(&self, files: &[Candidate]) -> Result<Vec<bool>> {
        let mentioned: BTreeSet<&str> = files.iter().flat_map(|file| file.constraint.tags()).collect();
        let open: Vec<&str> = mentioned.into_iter().filter(|tag| self.holds(tag).is_none()).collect();
        let unknown = || format!("the program does not say whether it was built with {}", open.join(" or "));
        ensure!(open.len() <= MAX_OPEN_TAGS, unknown());
        let is_compiled = |file: &Candidate| self.binary.as_ref().is_some_and(|it| it.files.contains(&file.path));
        let mut choices = BTreeSet::new();
        let mut left_out = None;
        for combination in 0..1u32 << open.len() {
            let is_set = |tag: &str| match open.iter().position(|other| *other == tag) {
                Some(index) => combination >> index & 1 != 0,
                None => self.holds(tag) == Some(true),
            };
            let chosen: Vec<bool> = files.iter().map(|file| file.constraint.holds(&is_set)).collect();
            match files.iter().zip(&chosen).find(|&(file, &is_built)| is_compiled(file) && !is_built) {
                Some((file, _)) => left_out = Some(file.path.display()),
                None => {
                    choices.insert(chosen);
                }
            }
        }
        match (choices.pop_first(), left_out) {
            (Some(only), _) if choices.is_empty() => Ok(only),
            (None, Some(file)) => bail!("the program has code from {file}, which its build constraint leaves out"),
            _ => bail!(unknown()),
        }
    }
}
