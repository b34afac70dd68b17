//! Finds the source of a binary, and makes sure that it is the one that the binary was built from.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::base::address::Address;
use crate::go::model::{Analysis, FileId, SourcePosition};
use crate::go::runtime::binary::{Binary, plain_name};
use crate::go::source::{Build, Evidence, analyse, module_root};
use crate::target::symbols::SourceFrame;

pub struct Source {
    pub analysis: Analysis,
    /// The id of each source file, by the name that the binary has for it.
    files: HashMap<String, FileId>,
    /// A source file that is newer than the binary, if there is one. It may differ in ways that leave no trace in the
    /// line table.
    pub changed: Option<PathBuf>,
}

/// Reconstructs the Go build configuration that made `binary`, such as its tags, so that the same source files are
/// analysed. `compiled_in` is the module's root as the binary names it, and `package` is the folder of the main
/// package, relative to that root.
fn build(binary: &Binary, compiled_in: &Path, package: &Path) -> Build {
    let names = binary.module.go_files().map(|name| Path::new(OsStr::from_bytes(name)));
    let files = names.filter_map(|name| Some(name.strip_prefix(compiled_in).ok()?.to_owned())).collect();
    let listed = binary.info.is_from_files().then(|| package.to_owned());
    Build::of_binary(binary.info.release(), &binary.info.settings().collect(), Evidence { files, listed })
}

/// Turns a Go function's symbol name into its name in the source, without the package: `main.(*ledger).run` becomes
/// `ledger.run`.
fn declared_name(function: &str) -> String {
    let name = plain_name(function);
    name.split_once('.').map_or(&*name, |(_, name)| name).to_owned()
}

impl Source {
    /// Finds and analyses the source of `binary`. `given` is the module's folder, or that of its main package. Without
    /// it, the source must be where it was compiled.
    pub fn find(binary: &Binary, given: Option<&Path>) -> Result<Source> {
        let main_file =
            binary.main.and_then(|main| binary.entry_position(main).file).context("it has no `main.main`")?;
        let main_file = Path::new(&main_file);
        // The binary records the path of the file that has `main`. If it was built with `-trimpath`, or on another
        // machine, only the end of that path is of use, so each suffix is tried below `root`.
        let within = |root: &Path| {
            let ends =
                main_file.iter().enumerate().map(|(skipped, _)| main_file.iter().skip(skipped).collect::<PathBuf>());
            ends.filter(|end| end.is_relative()).map(|end| root.join(end)).find(|file| file.is_file())
        };
        let found = match given {
            Some(root) => {
                within(root).with_context(|| format!("{} does not hold {}", root.display(), main_file.display()))?
            }
            None if main_file.is_absolute() && main_file.is_file() => main_file.to_owned(),
            None => bail!("{} is not there; name the module's folder with --source", main_file.display()),
        };
        let folder = found.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let folder = folder.canonicalize().with_context(|| format!("cannot read {}", folder.display()))?;
        let package = folder.strip_prefix(module_root(&folder)?)?;
        let compiled_in = main_file.ancestors().nth(package.iter().count() + 1).unwrap_or(Path::new(""));
        let analysis = analyse(&folder, &build(binary, compiled_in, package))?;
        let name = |path: &Path| compiled_in.join(path).to_string_lossy().into_owned();
        let files = analysis.files.iter().enumerate().map(|(id, file)| (name(&file.path), id)).collect();
        let is_newer = |path: &PathBuf| crate::base::input::is_newer(path, binary.module.built);
        let changed = analysis.files.iter().map(|file| analysis.root.join(&file.path)).find(is_newer);
        let source = Source { analysis, files, changed };
        ensure!(source.files.contains_key(&*main_file.to_string_lossy()), "the module does not hold `main.main`");
        source.compare(binary).context("the source has changed since the program was built")?;
        Ok(source)
    }

    /// The source position of the instruction at `address`, if that is in one of the module's files.
    pub(super) fn position(&self, binary: &Binary, address: Address) -> Option<SourcePosition> {
        self.locate(binary.position(address))
    }

    fn locate(&self, frame: SourceFrame) -> Option<SourcePosition> {
        Some(SourcePosition { file: *self.files.get(&frame.file?)?, line: frame.line? })
    }

    /// Whether the function that starts at the address `entry` has a `func` declaration in the module's source, and so
    /// is neither a closure nor a compiler-made wrapper.
    pub(super) fn declares(&self, binary: &Binary, entry: Address) -> bool {
        let Some(at) = self.locate(binary.entry_position(entry)) else { return false };
        let name = binary.frame(entry).map(|frame| declared_name(&frame.function));
        self.analysis.files[at.file].functions.iter().any(|declaration| Some(&declaration.name) == name.as_ref())
    }

    /// Fails if the source does not match `binary`: each function that the binary has from a file must start on a line
    /// of its declaration.
    fn compare(&self, binary: &Binary) -> Result<()> {
        for (name, entry) in binary.module.go_functions() {
            let Some(at) = self.locate(binary.entry_position(binary.bias.to_process(entry))) else { continue };
            let name = declared_name(&String::from_utf8_lossy(name));
            // A function called just `init` is the compiler's own, for a package's variables. Those of the source are
            // `init.0` and so on.
            if name == "init" {
                continue;
            }
            let mut declared = self.analysis.files[at.file].functions.iter().filter(|it| it.name == name).peekable();
            ensure!(
                declared.peek().is_none() || declared.any(|declaration| declaration.lines.contains(&at.line)),
                "the program has `{name}` at {}, and the source does not",
                self.analysis.locate(at)
            );
        }
        Ok(())
    }
}
