//! Finding, choosing and reading a module's files.

use std::path::Path;
use std::process::Command;

use harness::Folder;

use crate::{MANIFEST, Program, analyse, interactions};

const EMPTY_MAIN: &str = "package main\nfunc main() {}\n";

fn refusal(files: &[(&str, &str)]) -> String {
    format!("{:#}", analyse(Folder::with(files).root()).unwrap_err())
}

#[test]
fn a_program_is_read_with_the_packages_and_files_that_it_is_built_from() {
    let main = "package main
        import t \"example.com/m/internal/tree\"
        func main() { c := make(chan t.Key); go t.Walk(c); <-c }";
    let module = Folder::with(&[
        MANIFEST,
        ("cmd/walk/main.go", main),
        ("internal/tree/key.go", "package tree\ntype Key int"),
        ("internal/tree/walk_linux.go", "package tree\n\nfunc Walk(c chan Key) {\n\tc <- 1\n}"),
        ("internal/tree/walk_windows.go", "not Go"),
        ("internal/tree/walk_test.go", "not Go"),
        ("internal/tree/generate.go", "//go:build ignore\n\npackage main"),
        ("unused/unused.go", "package unused"),
    ]);
    for start in ["", "...", "cmd/walk", "cmd/walk/main.go"] {
        let analysis = analyse(&module.root().join(start)).unwrap();
        assert_eq!(interactions(&analysis), ["tree.Walk->main:t.Key"]);
        let paths: Vec<_> = analysis.files.iter().map(|file| file.path.to_str().unwrap()).collect();
        assert_eq!(paths, ["internal/tree/key.go", "internal/tree/walk_linux.go", "cmd/walk/main.go"]);
        let walk = &analysis.files[1].functions[0];
        assert_eq!((&*walk.name, walk.lines.clone()), ("Walk", 3..=5));
    }
}

#[test]
fn a_librarys_exported_functions_are_its_roles() {
    let text = "package pool
        var jobs = make(chan int)
        func Start() { go work() }
        func Submit(n int) { jobs <- n }
        func work() { <-jobs }";
    let analysis = analyse(Folder::with(&[MANIFEST, ("pool.go", text)]).root()).unwrap();
    assert_eq!(interactions(&analysis), ["pool.Submit->pool.work:int"]);
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let [manifest, main] = [MANIFEST.1, EMPTY_MAIN].map(|text| format!("\u{feff}{}", text.replace('\n', "\r\n")));
    assert_eq!(
        analyse(Folder::with(&[("go.mod", &manifest), ("main.go", &main)]).root()).unwrap().module,
        "example.com/m"
    );
}

#[test]
fn syntax_errors_name_their_line() {
    let mistakes = [
        ("packge main\n", 1),
        ("package main\nvar = 1\n", 2),
        ("package main\n/* é\n*/\ntype A[T any] []T\nvar s = `\n`\nfunc main() {\n\tx := := 1\n}\n", 8),
        ("package main\nfunc main() {\n\tprint(\"open)\n}\n", 3),
        ("package main\nfunc main() {\n\tprint()\n", 3),
        ("//go:build (linux\npackage main\n", 1),
        ("", 1),
    ];
    for (text, line) in mistakes {
        let message = refusal(&[MANIFEST, ("main.go", text)]);
        assert!(message.contains(&format!("main.go:{line}: ")), "{text:?}: {message}");
    }
}

#[test]
fn what_is_not_one_module_with_one_program_is_refused() {
    assert!(refusal(&[("main.go", EMPTY_MAIN)]).contains("go.mod:1: no such file"));
    assert!(refusal(&[("go.mod", "go 1.19\n"), ("main.go", EMPTY_MAIN)]).contains("go.mod:1: no module is named"));
    assert!(refusal(&[MANIFEST]).contains("no Go files"));
    assert!(refusal(&[MANIFEST, ("a/a.go", EMPTY_MAIN), ("b/b.go", EMPTY_MAIN)]).contains("several programs"));
}

#[test]
fn programs_that_parse_but_do_not_compile_are_survived() {
    let cycles = "type A B; type B A; type S struct{ S }; type P *P; type L [len(v)]L
        const k = k + 1
        var v = w; var w = v
        func main() { var s S; s.x(); var p P; <-**p; var l L; _ = l; _ = P{{}}; break; goto nowhere; close(); A{}.b(k) }";
    assert!(Program::new(cycles).analysis.findings.is_empty());
    let long = format!("func main() {{ n := 1; c := make(chan int); c <- n{} }}", " + n".repeat(5000));
    assert_eq!(Program::new(&long).analysis.resolution.total, 1);
}

#[test]
fn gofmt_is_followed_throughout_and_has_no_finding() {
    let root = Command::new("go").args(["env", "GOROOT"]).output().expect("these tests need Go").stdout;
    let analysis = analyse(&Path::new(String::from_utf8(root).unwrap().trim()).join("src/cmd/gofmt")).unwrap();
    assert!(analysis.findings.is_empty());
    assert!(analysis.roles.len() > 1 && !analysis.interactions.is_empty());
    assert_eq!(analysis.resolution.resolved, analysis.resolution.total);
}
