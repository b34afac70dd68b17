//! The rules find what they should in small made-up trees, and nothing else.

use harness::Folder;

use crate::rules;
use crate::tree::Tree;

const PAGE: &str = "
| Module | Its job |
| --- | --- |
| `low` | The lowest |
| `high/part` | Not a layer |
| `high` | The highest, above `low` |
";

/// Applies `rule` to a package with these files under `src`.
fn offenders(files: &[(&str, &str)], rule: impl Fn(&Tree) -> Vec<String>) -> Vec<String> {
    let package = Folder::new();
    for (name, text) in files {
        package.write(&format!("src/{name}"), text);
    }
    rule(&Tree::read(package.root()))
}

/// What breaks the order of layers if `low::part` has this code.
fn upward_imports(code: &str) -> Vec<String> {
    let files = [
        ("lib.rs", "mod high; mod low; pub use high::Thing; pub mod facade { pub use crate::high::*; }"),
        ("high.rs", "pub use crate::low::Base; pub struct Thing;"),
        ("low/mod.rs", "mod part; pub struct Base;"),
        ("low/part.rs", code),
    ];
    offenders(&files, |tree| rules::layers(tree, PAGE))
}

#[test]
fn an_upward_import_is_reported_with_its_place() {
    let expected = ["src/low/part.rs:2: crate::high::Thing, but `high` is above `low`"];
    assert_eq!(upward_imports("\nuse crate::high::Thing;\nfn f(_: Thing) {}"), expected);
}

#[test]
fn an_upward_import_is_seen_in_every_spelling() {
    for code in [
        "use crate::{low::Base, high::{Thing as Other}};",
        "use crate::high::{self};",
        "use crate::high::*;",
        "use super::super::high::Thing;",
        "mod inner { use super::super::super::high::Thing; }",
        "use crate::Thing;",
        "use crate::high::Base;",
        "use crate as root; fn f(_: root::high::Thing) {}",
        "use crate::*; fn f(_: Thing) {}",
        "fn f() { use crate::high::Thing; }",
        "fn f() -> Vec<crate::high::Thing> {}",
        "fn f() { crate::high::Thing::new(); }",
        "fn f() { assert!(matches!(x, crate::high::Thing)); }",
        "macro_rules! m { () => { $crate::high::Thing } }",
        "#[arg(value_parser = crate::high::parse)] struct S;",
        "#[cfg(not(test))] use crate::high::Thing;",
        "#[cfg(test)] fn f() {} use crate::high::Thing;",
        "fn f() { #[cfg(test)] let a = 1; crate::high::g(); }",
    ] {
        assert_eq!(upward_imports(code).len(), 1, "{code}");
    }
}

#[test]
fn comments_strings_and_test_code_import_nothing() {
    for code in [
        "// use crate::high::Thing;\n/// See [`crate::high::Thing`].\nfn f() {}",
        "const TEXT: &str = \"crate::high::Thing\";",
        "#[cfg(test)] use crate::high::Thing;",
        "#[cfg(test)] mod tests { use crate::high::Thing; }",
        "#[cfg(test)] mod in_a_file_that_is_not_read;",
        "#[cfg(all(test, unix))] fn f() { use crate::high::Thing; }",
        "impl S { #[cfg(test)] fn f(_: crate::high::Thing) {} }",
        "fn f() { #[cfg(test)] crate::high::g(); }",
        "mod high { pub struct Own; } use high::Own;",
        "use crate::*; fn f(high: u8) -> u8 { high }",
    ] {
        assert_eq!(upward_imports(code), [""; 0], "{code}");
    }
}

#[test]
fn a_layer_must_be_in_the_table() {
    let files = [("lib.rs", "mod low; mod stray;"), ("low.rs", ""), ("stray.rs", "")];
    let expected = ["src/stray.rs: `stray` is not in the table of layers"];
    assert_eq!(offenders(&files, |tree| rules::layers(tree, PAGE)), expected);
}

/// The imports on cycles, in a layer where `a` uses `b`, `b` uses `c`, `d` uses `a`, and `c` has this code.
fn cycles(code: &str) -> Vec<String> {
    let files = [
        ("lib.rs", "mod layer;"),
        ("layer/mod.rs", "mod a; mod b; mod c; mod d; pub use a::A; pub struct Shared(A);"),
        ("layer/a.rs", "use super::b::B; pub struct A;"),
        ("layer/b/mod.rs", "mod inner; pub struct B;"),
        ("layer/b/inner.rs", "use super::B; use crate::layer::c::C;"),
        ("layer/c.rs", code),
        ("layer/d.rs", "use super::a::A;"),
    ];
    offenders(&files, rules::cycles)
}

#[test]
fn each_import_on_a_cycle_is_reported() {
    let expected = [
        "layer: a -> b at src/layer/a.rs:1: crate::layer::b::B",
        "layer: b -> c at src/layer/b/inner.rs:1: crate::layer::c::C",
        "layer: c -> a at src/layer/c.rs:1: crate::layer::a::A",
    ];
    assert_eq!(cycles("use super::a::A;"), expected);
}

#[test]
fn using_what_the_parent_defines_makes_no_cycle() {
    assert_eq!(cycles("use super::Shared;"), [""; 0]);
}

#[test]
fn a_re_export_hides_no_cycle() {
    assert_eq!(cycles("use super::A;").len(), 3);
}

#[test]
fn files_and_folders_both_crowd_a_folder() {
    let files = [("lib.rs", ""), ("a/one.rs", ""), ("a/two.txt", ""), ("a/three/one.rs", ""), ("a/three/two.rs", "")];
    assert_eq!(offenders(&files, |tree| rules::crowded_folders(tree, 2)), ["src/a has 3 entries"]);
}

#[test]
fn a_type_is_known_by_its_definition_and_not_by_its_name() {
    let files = [
        ("lib.rs", "mod a; mod b; mod c; mod namesake; mod no_methods; pub use a::*;"),
        ("a.rs", "pub use crate::*; pub struct Wide<T>(T); impl<T> Wide<T> {} impl Wide<u8> {}"),
        ("b.rs", "use crate::Wide as Renamed; impl Renamed<u16> {}"),
        ("c.rs", "use super::*; impl Wide<u32> {}"),
        ("namesake.rs", "struct Wide; impl Wide {}"),
        ("no_methods.rs", "use crate::Wide; impl Clone for Wide<u8> {} #[cfg(test)] impl Wide<u64> {}"),
    ];
    let expected = ["crate::a::Wide has methods in 3 files: src/a.rs, src/b.rs, src/c.rs"];
    assert_eq!(offenders(&files, |tree| rules::scattered_types(tree, 2)), expected);
    assert_eq!(offenders(&files, |tree| rules::scattered_types(tree, 3)), [""; 0]);
}

#[test]
fn a_crate_is_kept_to_its_modules() {
    let files = [
        ("lib.rs", "mod arch; mod archive;"),
        ("arch.rs", "pub use iced::Register; mod inner { use iced::Code; }"),
        ("archive.rs", "use crate::arch::Register;\nuse iced::{Code};\nfn f() { ::iced::decode(); }"),
    ];
    let expected = ["src/archive.rs:2: iced::Code", "src/archive.rs:3: iced::decode"];
    assert_eq!(offenders(&files, |tree| rules::users_of_crate(tree, "iced", &["arch"])), expected);
}

#[test]
fn each_way_to_stderr_is_seen() {
    let count = |code| {
        let files = [("lib.rs", "mod cli; mod quiet;"), ("cli.rs", "fn f() { eprintln!(); }"), ("quiet.rs", code)];
        offenders(&files, |tree| rules::users_of_stderr(tree, &["cli"])).len()
    };
    for code in [
        "fn f() { eprint!(\"a\"); }",
        "fn f() { std::eprintln!(); }",
        "fn f() { outer!(eprintln!()); }",
        "fn f() { writeln!(std::io::stderr()); }",
        "use std::io::{self, Write}; fn f() { io::stderr(); }",
        "use std::io::stderr; fn f() { stderr(); }",
    ] {
        assert_eq!(count(code), 1, "{code}");
    }
    assert_eq!(count("fn f() { command.stderr(null); println!(); }"), 0);
}

#[test]
fn a_reserved_name_is_seen_in_code_outside_its_layer() {
    let users = |code| {
        let files = [("lib.rs", "mod high; mod low;"), ("low.rs", "pub const RAX: u8 = 0;"), ("high.rs", code)];
        offenders(&files, |tree| rules::users_of_names(tree, &["rax"], "low"))
    };
    assert_eq!(users("\nuse crate::low::RAX;"), ["src/high.rs:2: RAX"]);
    for code in [
        "fn f(all: All) { all.rax; }",
        "fn f() { All { rax: 0 }; }",
        "fn f() { assert!(all.rax == 0); }",
        "fn f() { dbg!(low::RAX); }",
    ] {
        assert_eq!(users(code).len(), 1, "{code}");
    }
    for code in ["/// The result is in rax.\nfn f() {}", "#[cfg(test)] fn f(all: All) { all.rax; }"] {
        assert!(users(code).is_empty(), "{code}");
    }
}
