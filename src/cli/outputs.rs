//! The files that a command writes, which must be neither those that it reads nor each other, and `%p` in their names.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

/// What identifies a file, whichever path or link leads to it: its device and inode numbers. A file that does not exist
/// yet is identified by the device and inode of its folder, together with its name.
type Identity = (u64, u64, Option<OsString>);

pub fn is_stdout(path: impl AsRef<Path>) -> bool {
    path.as_ref().as_os_str() == "-"
}

/// Drops the error of a broken pipe, since a reader such as `head` may simply have seen enough.
pub fn forgiving_reader(written: io::Result<()>) -> io::Result<()> {
    written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

/// The identity of `path`, or `None` if writing to it cannot destroy anything, as with `/dev/null` or standard output.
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

/// Refuses `outputs` that would overwrite one of the `inputs`, or each other.
pub fn spare<'a>(inputs: impl IntoIterator<Item = &'a Path>, outputs: &[&Option<PathBuf>]) -> Result<()> {
    let outputs: Vec<_> = outputs.iter().copied().flatten().filter_map(|path| Some((identify(path)?, path))).collect();
    for input in inputs.into_iter().filter(|input| input.is_file()) {
        let identity = identify(input);
        let is_safe = outputs.iter().all(|(output, _)| Some(output) != identity.as_ref());
        ensure!(is_safe, "{} is an input, and would be overwritten; name another output", input.display());
    }
    for (index, (identity, path)) in outputs.iter().enumerate() {
        if outputs[..index].iter().any(|(earlier, _)| earlier == identity) {
            bail!("two outputs name the same file, {}; give each its own", path.display());
        }
    }
    Ok(())
}

/// Whether `path` has a `%p`, which stands for a process id.
pub fn needs_pid(path: &Path) -> bool {
    with_pid(path, 0) != with_pid(path, 1)
}

/// `path` with `pid` in place of each `%p`. Directly before a `p`, each `%%` stands for one `%`. Any other `%` is an
/// ordinary character.
pub fn with_pid(path: &Path, pid: i32) -> PathBuf {
    let mut expanded = Vec::new();
    // The number of percent signs at the end of `expanded`.
    let mut percents = 0;
    for &byte in path.as_os_str().as_bytes() {
        if byte == b'p' {
            expanded.truncate(expanded.len() - percents + percents / 2);
        }
        if byte == b'p' && percents % 2 == 1 {
            expanded.extend(pid.to_string().bytes());
        } else {
            expanded.push(byte);
        }
        percents = if byte == b'%' { percents + 1 } else { 0 };
    }
    OsString::from_vec(expanded).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percent_sign_is_special_only_before_a_p() {
        let table = [
            ("out/%p/run-%p.json", "out/42/run-42.json", true),
            ("100%.json", "100%.json", false),
            ("a%%b%", "a%%b%", false),
            ("%%p", "%p", false),
            ("%%%pp", "%42p", true),
            ("%%%%p", "%%p", false),
        ];
        for (path, expanded, has_pid) in table {
            assert_eq!(with_pid(Path::new(path), 42), Path::new(expanded));
            assert_eq!(needs_pid(Path::new(path)), has_pid, "{path}");
        }
    }
}
