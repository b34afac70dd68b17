//! Finds debug information that is kept outside a module, in the places where GDB looks.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gimli::Reader as _;
use object::Object;

use super::{Elf, Reader, debuginfod, mapped};

const DEBUG_DIRECTORY: &str = "/usr/lib/debug";

/// Finds the files that go with an executable or library, such as its separate debug file and its sources. Their paths
/// are as the monitored process sees them, so each is looked for under that process's root directory, and then under
/// the monitor's.
#[derive(Clone)]
pub struct Locator {
    /// The path of the executable or library, as the monitored process sees it.
    pub path: PathBuf,
    /// The monitored process's root directory, as a path that the monitor can open.
    pub root: PathBuf,
}

pub struct DebugFile {
    pub path: PathBuf,
    pub elf: Elf,
}

/// The outcome of looking for the file of DWARF that `dwz` shares between modules.
pub enum Supplement {
    NotNeeded,
    Found(Elf),
    Missing,
}

/// The file name and the checksum in a `.debug_sup` section (DWARF 5, section 7.3.6). The supplementary file has such a
/// section too, with no name and the same checksum.
fn supplement_link(elf: &Elf) -> Option<(Reader, Reader)> {
    const VERSION_AND_FLAG: usize = 3;
    let mut section = elf.contents(".debug_sup").ok()?;
    section.skip(VERSION_AND_FLAG).ok()?;
    let name = section.read_null_terminated_slice().ok()?;
    let length = section.read_uleb128().ok()?;
    Some((name, section.split(length as usize).ok()?))
}

pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn under(directory: &Path, path: &Path) -> PathBuf {
    directory.join(path.strip_prefix("/").unwrap_or(path))
}

fn beside(file: &Path, name: &Path) -> PathBuf {
    file.parent().unwrap_or(file).join(name)
}

pub fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn build_id_path(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    let rest = hexadecimal(rest);
    Some(format!("{DEBUG_DIRECTORY}/.build-id/{first:02x}/{rest}.debug").into())
}

/// The ELF file in `data`, which was read from `path`, if it has the build id `id`.
fn having_build_id(id: &[u8], path: PathBuf, data: Reader) -> Option<DebugFile> {
    let elf = Elf::parse(data).ok()?;
    (elf.object()?.build_id().ok()?? == id).then_some(DebugFile { path, elf })
}

/// The debug file with the build id `id` in debuginfod's cache. The cache is the user's, so it is never looked for
/// under the monitored process's root directory.
fn cached(id: &[u8]) -> Option<DebugFile> {
    let path = Some(debuginfod::cached_path(&hexadecimal(id))).filter(|path| path.is_file())?;
    let data = mapped(&File::open(&path).ok()?).ok()?;
    having_build_id(id, path, data)
}

/// Asks debuginfod's servers for the debug file with the build id `id`.
fn downloaded(id: &[u8]) -> Option<DebugFile> {
    if id.is_empty() {
        return None;
    }
    debuginfod::download(&hexadecimal(id));
    cached(id)
}

/// Asks debuginfod's servers for the debug file that was split off `elf`. This can take seconds, so it is only for a
/// module whose DWARF is needed, and for which [`Locator::debug_file`] has found none.
pub fn download_debug_file(elf: &Elf) -> Option<DebugFile> {
    downloaded(elf.object()?.build_id().ok()??)
}

impl Locator {
    /// Looks for each of `paths` under the monitored process's root directory, and then under the monitor's own. Yields
    /// each file that exists, as its path and its memory-mapped contents.
    fn existing(&self, paths: impl IntoIterator<Item = PathBuf>) -> impl Iterator<Item = (PathBuf, Reader)> {
        let roots = if self.root == Path::new("/") { 1 } else { 2 };
        let local_paths = paths.into_iter().flat_map(move |path| {
            let inside = if path.is_absolute() { under(&self.root, &path) } else { path.clone() };
            [inside, path.clone()].into_iter().take(roots).map(move |local_path| (path.clone(), local_path))
        });
        local_paths
            .filter(|(_, local_path)| local_path.is_file())
            .filter_map(|(path, local_path)| Some((path, mapped(&File::open(local_path).ok()?).ok()?)))
    }

    /// Finds the debug file with the build id `id`, at the path `also`, in the system's folder of debug files, or in
    /// debuginfod's cache.
    fn with_build_id(&self, id: &[u8], also: Option<PathBuf>) -> Option<DebugFile> {
        let mut installed = self.existing(also.into_iter().chain(build_id_path(id)));
        installed.find_map(|(path, data)| having_build_id(id, path, data)).or_else(|| cached(id))
    }

    /// Finds the debug file that was split off `elf`, by build id or by `.gnu_debuglink`. A file from another build is
    /// ignored.
    pub fn debug_file(&self, elf: &Elf) -> Option<DebugFile> {
        let file = elf.object()?;
        file.build_id().ok().flatten().and_then(|id| self.with_build_id(id, None)).or_else(|| {
            let (name, checksum) = file.gnu_debuglink().ok()??;
            let next_to = beside(&self.path, path_of(name));
            let hidden = beside(&self.path, &Path::new(".debug").join(path_of(name)));
            let global = under(Path::new(DEBUG_DIRECTORY), &next_to);
            let (path, data) =
                self.existing([next_to, hidden, global]).find(|(_, data)| crc32fast::hash(data) == checksum)?;
            Some(DebugFile { path, elf: Elf::parse(data).ok()? })
        })
    }

    /// The file into which `dwz` moved what `elf`, at `path`, shares with other modules.
    pub fn supplement(&self, elf: &Elf, path: &Path) -> Supplement {
        let found = if let Some((name, id)) = elf.object().and_then(|file| file.gnu_debugaltlink().ok()?) {
            self.with_build_id(id, Some(beside(path, path_of(name)))).or_else(|| downloaded(id)).map(|file| file.elf)
        } else if let Some((name, checksum)) = supplement_link(elf).filter(|(name, _)| !name.is_empty()) {
            let local_paths = [beside(path, path_of(&name))].into_iter().chain(build_id_path(&checksum));
            let mut files = self.existing(local_paths).filter_map(|(_, data)| Elf::parse(data).ok());
            files.find(|file| supplement_link(file).is_some_and(|(_, own)| own.bytes() == checksum.bytes()))
        } else {
            return Supplement::NotNeeded;
        };
        found.map_or(Supplement::Missing, Supplement::Found)
    }

    /// The path by which the monitor can open the source file that the debug information calls `path`.
    pub fn source_file(&self, path: &Path) -> Option<PathBuf> {
        [under(&self.root, path), path.to_owned()].into_iter().find(|local_path| local_path.is_file())
    }

    /// The module's DWARF package (`.dwp` file), which gathers its split debug information.
    pub fn package(&self) -> Result<Option<Elf>> {
        self.parsed([self.path.with_added_extension("dwp")]).next().transpose()
    }

    /// The files that may be the `.dwo` file `name`: the one in `directory`, where the compiler wrote it, and then
    /// those next to the module.
    pub fn split_files(&self, directory: &Path, name: &Path) -> impl Iterator<Item = Result<Elf>> {
        let moved = self.path.with_file_name(name.file_name().unwrap_or_default());
        self.parsed([directory.join(name), beside(&self.path, name), moved])
    }

    fn parsed<const N: usize>(&self, paths: [PathBuf; N]) -> impl Iterator<Item = Result<Elf>> {
        self.existing(paths)
            .map(|(path, data)| Elf::parse(data).with_context(|| format!("cannot read {}", path.display())))
    }
}
