//! Finds the source of a binary, and makes sure that it is the one that the binary was built from.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::binary::{Binary, plain_name};
use crate::go::model::{Analysis, FileId, Position};

pub struct Source {
    pub analysis: Analysis,
    /// By their names in the binary.
    files: HashMap<String, FileId>,
    /// A file that was written after the binary. It may differ in ways that leave no trace in the line table.
    pub changed: Option<PathBuf>,
}

impl Source {
    /// `given` is the module's folder, or that of its main package. Else the source must be where it was compiled.
    pub fn find(binary: &Binary, given: Option<&Path>) -> Result<Source> {
        let main_file = binary.main.and_then(|main| binary.position(main).file).context("it has no `main.main`")?;
        let main_file = Path::new(&main_file);
        // With `-trimpath`, or on another machine, only the end of the path is of use.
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
        let analysis = crate::go::source::analyse(found.parent().unwrap_or(&found))?;
        let ends = analysis.files.iter().filter(|file| main_file.ends_with(&file.path));
        let depth = ends.map(|file| file.path.iter().count()).max().context("the module does not hold `main.main`")?;
        let compiled_in = main_file.ancestors().nth(depth).unwrap_or(Path::new(""));
        let name = |path: &Path| compiled_in.join(path).to_string_lossy().into_owned();
        let files = analysis.files.iter().enumerate().map(|(id, file)| (name(&file.path), id)).collect();
        let is_newer = |path: &PathBuf| crate::input::is_newer(path, binary.module.built);
        let changed = analysis.files.iter().map(|file| analysis.root.join(&file.path)).find(is_newer);
        let source = Source { analysis, files, changed };
        source.compare(binary).context("the source has changed since the program was built")?;
        Ok(source)
    }

    /// Where an instruction is in the module, if it is.
    pub(super) fn position(&self, binary: &Binary, address: u64) -> Option<Position> {
        let frame = binary.position(address);
        Some(Position { file: *self.files.get(&frame.file?)?, line: frame.line? })
    }

    /// Every function that the binary has from a file must start on a line of its declaration.
    fn compare(&self, binary: &Binary) -> Result<()> {
        for (name, entry) in binary.module.go_functions() {
            let Some(at) = self.position(binary, entry.wrapping_add(binary.bias)) else { continue };
            let name = plain_name(&String::from_utf8_lossy(name));
            let name = name.split_once('.').map_or(&*name, |(_, name)| name);
            // That is the compiler's own function for a package's variables. Those of the source are `init.0` and so on.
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
