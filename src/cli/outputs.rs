//! The files that a command writes, which must be neither those that it reads nor each other.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

/// A file by whatever path or link: its device and inode, or those of its folder and its name if it is yet to be made.
type Identity = (u64, u64, Option<OsString>);

pub fn is_stdout(path: impl AsRef<Path>) -> bool {
    path.as_ref().as_os_str() == "-"
}

/// A reader that has seen enough, such as `head`, is no error.
pub fn forgiving_reader(written: io::Result<()>) -> io::Result<()> {
    written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

/// `None` for what loses nothing by being written to, such as `/dev/null`.
fn identify(path: &Path) -> Option<Identity> {
    if is_stdout(path) {
        return None;
    }
    if let Ok(file) = path.metadata() {
        return file.is_file().then(|| (file.dev(), file.ino(), None));
    }
    let folder = std::path::absolute(path).ok()?.parent()?.metadata().ok()?;
    Some((folder.dev(), folder.ino(), Some(path.file_name()?.to_owned())))
}

/// Refuses to write over an input, or to write two things to one file.
pub fn spare<'a>(inputs: impl IntoIterator<Item = &'a Path>, outputs: &[&Option<PathBuf>]) -> Result<()> {
    let outputs: Vec<_> = outputs.iter().copied().flatten().filter_map(|path| Some((identify(path)?, path))).collect();
    for input in inputs.into_iter().filter(|input| input.is_file()).map(|input| (identify(input), input)) {
        let is_safe = outputs.iter().all(|(output, _)| Some(output) != input.0.as_ref());
        ensure!(is_safe, "{} is an input, and would be overwritten; name another output", input.1.display());
    }
    for (index, (identity, path)) in outputs.iter().enumerate() {
        if outputs[..index].iter().any(|(earlier, _)| earlier == identity) {
            bail!("two outputs name the same file, {}; give each its own", path.display());
        }
    }
    Ok(())
}
