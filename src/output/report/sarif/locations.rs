//! SARIF's `location` objects, which name files by URIs.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value as Json, json};

use crate::base::report::StackFrame;
use crate::base::text::printable;

/// The name of the directory to which URIs are relative. Code hosts take it for the root of the repository.
const BASE_ID: &str = "%SRCROOT%";
/// The bytes that are escaped in the path of a URI, which are all but `/` and the unreserved characters of RFC 3986.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Makes locations whose URIs are relative to the working directory if they are inside it, and absolute otherwise.
pub struct Locations {
    /// The working directory, or `None` if it has been deleted.
    base: Option<PathBuf>,
}

impl Locations {
    pub fn in_working_directory() -> Locations {
        Locations { base: std::env::current_dir().ok() }
    }

    /// The value of a run's `originalUriBaseIds`, by which a viewer resolves the relative URIs.
    pub fn bases(&self) -> Option<Json> {
        // SARIF requires the trailing slash that joining an empty path adds.
        let base = self.base.as_ref()?.join("");
        Some(json!({BASE_ID: {"uri": format!("file://{}", encode(&base))}}))
    }

    /// The location of a line in `file`, or of the whole file.
    pub fn of_line(&self, file: &str, line: Option<u32>) -> Json {
        // Compilers give line 0 to code that belongs to no line, and SARIF counts from 1.
        let region = line.filter(|&line| line > 0).map(|line| json!({"startLine": line}));
        json!({"physicalLocation": {"artifactLocation": self.artifact(Path::new(file)), "region": region}})
    }

    /// The location of `frame`: its source line, or else its offset in its module, or else its address.
    pub fn of_frame(&self, frame: &StackFrame) -> Json {
        let mut location = match (&frame.file, &frame.module) {
            (Some(file), _) => self.of_line(file, frame.line),
            (None, Some(module)) => json!({"physicalLocation": {
                "artifactLocation": self.artifact(Path::new(module)),
                "address": {"relativeAddress": frame.offset, "absoluteAddress": frame.address},
            }}),
            (None, None) => json!({"physicalLocation": {"address": {"absoluteAddress": frame.address}}}),
        };
        if let Some(column) = frame.column.filter(|&column| column > 0)
            && let Some(Json::Object(region)) = location.pointer_mut("/physicalLocation/region")
        {
            region.insert("startColumn".to_owned(), json!(column));
        }
        if let Some(function) = &frame.function {
            location["logicalLocations"] = json!([{"fullyQualifiedName": printable(function), "kind": "function"}]);
        }
        location
    }

    fn artifact(&self, path: &Path) -> Json {
        match self.within_base(path) {
            Some(relative) => json!({"uri": encode(&relative), "uriBaseId": BASE_ID}),
            None if path.is_absolute() => json!({"uri": format!("file://{}", encode(&without_dots(path)))}),
            // The path is relative to the unknown directory of another build, as those in a distribution's libc are.
            None => json!({"uri": encode(&without_dots(path))}),
        }
    }

    /// `path` relative to the working directory, if it names something inside that.
    fn within_base(&self, path: &Path) -> Option<PathBuf> {
        let base = self.base.as_ref()?;
        // A compiler records the directory as the shell has it, which may lead through a symbolic link. Code hosts do
        // not follow those, so the resolved path is tried first.
        let mut spellings = path.canonicalize().into_iter().chain([without_dots(path)]);
        spellings.find_map(|path| Some(path.strip_prefix(base).ok()?.to_owned()))
    }
}

fn encode(path: &Path) -> String {
    percent_encode(path.as_os_str().as_bytes(), ESCAPED).to_string()
}

/// `path` without the components `.` and `..`, as far as its text allows. The file need not exist.
fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if plain.file_name().is_some() => _ = plain.pop(),
            _ => plain.push(component),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_is_given_only_with_its_line() {
        let region = |line| {
            let frame = StackFrame { file: Some("a.c".into()), line, column: Some(9), ..StackFrame::default() };
            Locations { base: None }.of_frame(&frame)["physicalLocation"]["region"].clone()
        };
        assert_eq!(region(Some(3)), json!({"startLine": 3, "startColumn": 9}));
        assert_eq!(region(None), Json::Null);
    }
}
