//! What a file's name and its build constraint ask of a build, as in Go's `go/build`.

use gosyn::token::{Keyword, LitKind, Token};

const SYSTEMS: [&str; 18] = [
    "aix",
    "android",
    "darwin",
    "dragonfly",
    "freebsd",
    "hurd",
    "illumos",
    "ios",
    "js",
    "linux",
    "nacl",
    "netbsd",
    "openbsd",
    "plan9",
    "solaris",
    "wasip1",
    "windows",
    "zos",
];
const ARCHITECTURES: [&str; 24] = [
    "386",
    "amd64",
    "amd64p32",
    "arm",
    "armbe",
    "arm64",
    "arm64be",
    "loong64",
    "mips",
    "mipsle",
    "mips64",
    "mips64le",
    "mips64p32",
    "mips64p32le",
    "ppc",
    "ppc64",
    "ppc64le",
    "riscv",
    "riscv64",
    "s390",
    "s390x",
    "sparc",
    "sparc64",
    "wasm",
];
const MAX_NESTING: usize = 100;

pub enum Constraint {
    Tag(String),
    Not(Box<Constraint>),
    All(Vec<Constraint>),
    Any(Vec<Constraint>),
}

pub fn is_platform(tag: &str) -> bool {
    SYSTEMS.contains(&tag) || ARCHITECTURES.contains(&tag)
}

/// The operating system and the architecture that the file name `name` asks for, as in `poll_linux_amd64.go`. Returns
/// `None` for a test, and for a file that is not Go source.
pub fn platform_in_name(name: &str) -> Option<Vec<&str>> {
    let stem = name.strip_suffix(".go").filter(|stem| !stem.starts_with(['.', '_']) && !stem.ends_with("_test"))?;
    let suffixes: Vec<&str> = stem.split('.').next().unwrap_or(stem).split('_').skip(1).collect();
    Some(match suffixes[..] {
        [.., system, last] if SYSTEMS.contains(&system) && ARCHITECTURES.contains(&last) => vec![system, last],
        [.., last] if is_platform(last) => vec![last],
        _ => Vec::new(),
    })
}

impl Constraint {
    /// The build constraint of the file that has this `text`. If it is malformed, the error is its line number.
    pub fn of_file(text: &str) -> Result<Constraint, usize> {
        let written = Constraint::in_header(text)?;
        Ok(if imports_c(text) { Constraint::All(vec![written, Constraint::Tag("cgo".into())]) } else { written })
    }

    /// Parses the constraint in the comments at the top of a file. `//go:build` counts anywhere in them. The older `//
    /// +build` counts only if there is no `//go:build`, and only in line comments at the very top that have a blank
    /// line after them.
    fn in_header(text: &str) -> Result<Constraint, usize> {
        let mut old_style = Vec::new();
        let mut counted = 0;
        let mut is_in_block = false;
        let mut has_seen_block = false;
        for (index, line) in text.lines().map(str::trim).enumerate() {
            if !is_in_block && let Some(mut rest) = after_word(line, "//go:build") {
                return disjunction(&mut rest, 0).filter(|_| rest.trim().is_empty()).ok_or(index + 1);
            }
            if !has_seen_block {
                let options = line.strip_prefix("//").and_then(|comment| after_word(comment.trim_start(), "+build"));
                if let Some(options) = options {
                    old_style.push(Constraint::old_style(options));
                }
                if line.is_empty() {
                    counted = old_style.len();
                }
            }
            has_seen_block |= line.starts_with("/*");
            if has_code(line, &mut is_in_block) {
                break;
            }
        }
        old_style.truncate(counted);
        Ok(Constraint::All(old_style))
    }

    fn old_style(options: &str) -> Constraint {
        let term = |term: &str| match term.strip_prefix('!') {
            Some(tag) => Constraint::Not(Constraint::Tag(tag.into()).into()),
            None => Constraint::Tag(term.into()),
        };
        let option = |option: &str| Constraint::All(option.split(',').map(term).collect());
        Constraint::Any(options.split_whitespace().map(option).collect())
    }

    pub fn holds(&self, is_set: &impl Fn(&str) -> bool) -> bool {
        match self {
            Constraint::Tag(tag) => is_set(tag),
            Constraint::Not(operand) => !operand.holds(is_set),
            Constraint::All(operands) => operands.iter().all(|operand| operand.holds(is_set)),
            Constraint::Any(operands) => operands.iter().any(|operand| operand.holds(is_set)),
        }
    }

    pub fn tags(&self) -> Vec<&str> {
        match self {
            Constraint::Tag(tag) => vec![tag],
            Constraint::Not(operand) => operand.tags(),
            Constraint::All(operands) | Constraint::Any(operands) => operands.iter().flat_map(Self::tags).collect(),
        }
    }
}

fn after_word<'a>(line: &'a str, word: &str) -> Option<&'a str> {
    line.strip_prefix(word).filter(|rest| rest.is_empty() || rest.starts_with(char::is_whitespace))
}

/// Whether a line of Go source holds anything but comments. `is_in_block` says whether a `/* */` comment is open, and
/// is updated for the next line.
fn has_code(mut line: &str, is_in_block: &mut bool) -> bool {
    loop {
        if *is_in_block {
            let Some((_, rest)) = line.split_once("*/") else { return false };
            line = rest.trim_start();
            *is_in_block = false;
        } else if let Some(rest) = line.strip_prefix("/*") {
            line = rest;
            *is_in_block = true;
        } else {
            return !line.is_empty() && !line.starts_with("//");
        }
    }
}

/// Whether the file imports `C`, in which case it is built only with cgo.
fn imports_c(text: &str) -> bool {
    if !text.contains("\"C\"") {
        return false;
    }
    let tokens = gosyn::tokenize_source(text).unwrap_or_default().into_iter().map(|it| it.token);
    // Up to the first keyword of another declaration, all strings are import paths.
    let mut imports = tokens.take_while(|token| match token {
        Token::Keyword(keyword) => matches!(keyword, Keyword::Package | Keyword::Import),
        _ => true,
    });
    imports.any(|token| matches!(token, Token::Literal(LitKind::String, path) if path == "\"C\""))
}

fn eat(rest: &mut &str, token: &str) -> bool {
    let Some(after) = rest.trim_start().strip_prefix(token) else { return false };
    *rest = after;
    true
}

fn disjunction(rest: &mut &str, depth: usize) -> Option<Constraint> {
    let mut alternatives = Vec::new();
    loop {
        let mut operands = vec![operand(rest, depth)?];
        while eat(rest, "&&") {
            operands.push(operand(rest, depth)?);
        }
        alternatives.push(Constraint::All(operands));
        if !eat(rest, "||") {
            return Some(Constraint::Any(alternatives));
        }
    }
}

fn operand(rest: &mut &str, depth: usize) -> Option<Constraint> {
    if depth > MAX_NESTING {
        None
    } else if eat(rest, "!") {
        Some(Constraint::Not(operand(rest, depth + 1)?.into()))
    } else if eat(rest, "(") {
        disjunction(rest, depth + 1).filter(|_| eat(rest, ")"))
    } else {
        let text = rest.trim_start();
        let end = text.find(|c: char| !c.is_alphanumeric() && c != '_' && c != '.').unwrap_or(text.len());
        *rest = &text[end..];
        (end > 0).then(|| Constraint::Tag(text[..end].into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_set(tag: &str) -> bool {
        matches!(tag, "linux" | "amd64")
    }

    fn is_built(text: &str) -> Result<bool, usize> {
        Ok(Constraint::of_file(text)?.holds(&is_set))
    }

    #[test]
    fn names_select_the_platform() {
        let is_built = |name| platform_in_name(name).is_some_and(|tags| tags.into_iter().all(is_set));
        for name in ["a.go", "windows.go", "a_linux.go", "a_linux_amd64.go", "a_windows_helper.go"] {
            assert!(is_built(name), "{name}");
        }
        for name in ["a_test.go", "_a.go", "a_windows.go", "a_linux_arm64.go", "a_darwin_amd64.go", "a.c"] {
            assert!(!is_built(name), "{name}");
        }
    }

    #[test]
    fn expressions_follow_precedence() {
        assert_eq!(is_built("//go:build linux || windows && arm\npackage a"), Ok(true));
        assert_eq!(is_built("//go:build (linux || windows) && !amd64\npackage a"), Ok(false));
        assert_eq!(is_built("// +build darwin linux,!amd64\n\npackage a"), Ok(false));
        assert_eq!(is_built("\n//go:build (linux\npackage a"), Err(2));
    }

    #[test]
    fn only_the_header_counts() {
        assert_eq!(is_built("package\ta\n//go:build ignore"), Ok(true));
        assert_eq!(is_built("/*\n//go:build ignore\n*/\npackage a"), Ok(true));
        assert_eq!(is_built("/*\npackage a does this.\n*/\n//go:build ignore\npackage a"), Ok(false));
        assert_eq!(is_built("// +build ignore\npackage a"), Ok(true));
    }

    #[test]
    fn importing_c_takes_cgo() {
        assert_eq!(is_built("package a\nimport (\n\t\"fmt\"\n\t\"C\"\n)"), Ok(false));
        assert_eq!(is_built("package a\nconst language = \"C\""), Ok(true));
    }
}
