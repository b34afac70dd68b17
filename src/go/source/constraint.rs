//! Which files a build for linux/amd64 without tags includes.

const OTHER_SYSTEMS: [&str; 17] = [
    "aix",
    "android",
    "darwin",
    "dragonfly",
    "freebsd",
    "hurd",
    "illumos",
    "ios",
    "js",
    "nacl",
    "netbsd",
    "openbsd",
    "plan9",
    "solaris",
    "wasip1",
    "windows",
    "zos",
];
const OTHER_ARCHITECTURES: [&str; 23] = [
    "386",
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

pub fn name_is_built(name: &str) -> bool {
    let Some(stem) = name.strip_suffix(".go").filter(|stem| !stem.starts_with(['.', '_'])) else { return false };
    let suffixes: Vec<&str> = stem.split('.').next().unwrap_or(stem).split('_').skip(1).collect();
    match suffixes[..] {
        [.., "test"] => false,
        [.., system, "amd64"] => !OTHER_SYSTEMS.contains(&system),
        [.., last] => !OTHER_SYSTEMS.contains(&last) && !OTHER_ARCHITECTURES.contains(&last),
        [] => true,
    }
}

/// Evaluates the constraint above the package clause. The error is the line of a malformed one.
pub fn text_is_built(text: &str) -> Result<bool, usize> {
    let mut old_style = true;
    for (index, line) in text.lines().map(str::trim).take_while(|line| !line.starts_with("package ")).enumerate() {
        if let Some(mut rest) = line.strip_prefix("//go:build ") {
            return disjunction(&mut rest, 0).filter(|_| rest.trim().is_empty()).ok_or(index + 1);
        }
        if let Some(options) = line.strip_prefix("// +build ") {
            let term = |term: &str| term.strip_prefix('!').map_or_else(|| holds(term), |tag| !holds(tag));
            old_style &= options.split_whitespace().any(|option| option.split(',').all(term));
        }
    }
    Ok(old_style)
}

fn holds(tag: &str) -> bool {
    matches!(tag, "linux" | "amd64" | "amd64.v1" | "unix" | "gc" | "cgo") || tag.starts_with("go1.")
}

fn eat(rest: &mut &str, token: &str) -> bool {
    rest.trim_start().strip_prefix(token).map(|after| *rest = after).is_some()
}

fn disjunction(rest: &mut &str, depth: usize) -> Option<bool> {
    let (mut any, mut all) = (false, true);
    loop {
        all &= operand(rest, depth)?;
        if eat(rest, "||") {
            (any, all) = (any || all, true);
        } else if !eat(rest, "&&") {
            return Some(any || all);
        }
    }
}

fn operand(rest: &mut &str, depth: usize) -> Option<bool> {
    if depth > MAX_NESTING {
        None
    } else if eat(rest, "!") {
        operand(rest, depth + 1).map(|value| !value)
    } else if eat(rest, "(") {
        disjunction(rest, depth + 1).filter(|_| eat(rest, ")"))
    } else {
        let text = rest.trim_start();
        let end = text.find(|c: char| !c.is_alphanumeric() && c != '_' && c != '.').unwrap_or(text.len());
        *rest = &text[end..];
        (end > 0).then(|| holds(&text[..end]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_select_the_platform() {
        for name in ["a.go", "windows.go", "a_linux.go", "a_linux_amd64.go", "a_windows_helper.go"] {
            assert!(name_is_built(name), "{name}");
        }
        for name in ["a_test.go", "_a.go", "a_windows.go", "a_linux_arm64.go", "a_darwin_amd64.go", "a.c"] {
            assert!(!name_is_built(name), "{name}");
        }
    }

    #[test]
    fn expressions_follow_precedence() {
        assert_eq!(text_is_built("//go:build linux || windows && arm\npackage a"), Ok(true));
        assert_eq!(text_is_built("//go:build (linux || windows) && !amd64\npackage a"), Ok(false));
        assert_eq!(text_is_built("// +build darwin linux,!cgo\npackage a"), Ok(false));
        assert_eq!(text_is_built("package a\n//go:build ignore"), Ok(true));
        assert_eq!(text_is_built("\n//go:build (linux\npackage a"), Err(2));
    }
}
