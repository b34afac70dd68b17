//! The advice in an error about a name. Each test also follows the advice, to see that it is true.

use harness::{Ended, Folder};

use crate::{C, CPP, GO, STRIPPED_GO, built};

fn lint(folder: &Folder, rule: &str) -> Ended {
    folder.write("rule.prop", rule).run("lint rule.prop --program prog")
}

#[test]
fn an_unknown_parameter_lists_those_that_can_be_written() {
    let folder = built(C);
    let ended = lint(&folder, "on note(text) fail");
    ended.shows(&["it has `sink`, `arg 1`, `format`", "`monitor list prog note` shows the types"]);
    lint(&folder, "on note(sink, arg 1 as second, format) fail").has_status(0);
    folder.run("list prog note").shows(&["note(sink: "]);
}

#[test]
fn a_suggested_function_is_spelt_as_a_rule_needs_it() {
    let folder = built(CPP);
    lint(&folder, "on \"after::al\"() fail").shows(&["did you mean `\"after::all\"`?"]);
    lint(&folder, "on \"after::all\"() fail").has_status(0);
    lint(&folder, "on nothing_like_it() fail").shows(&["`monitor list PROGRAM '*WORD*'`"]);
}

#[test]
fn what_a_rule_could_not_use_is_not_suggested() {
    let folder = Folder::with(&[(
        "main.c",
        "enum { RETRIES = 3 } kept;
         static inline int never_called(void) { return 0; }
         int main(void) { return kept + 0 * never_called(); }",
    )]);
    folder.shell("gcc -g -O2 main.c -o prog");
    lint(&folder, "on never_caled() fail").shows(&["has no function"]).lacks("did you mean");
    lint(&folder, "on write RETRIE() fail").shows(&["has no variable"]).lacks("did you mean");
    lint(&folder, "on main() [kept == RETRIE] fail").shows(&["did you mean `RETRIES`?"]);
}

#[test]
fn the_way_to_debug_information_fits_the_language() {
    let folder = built("gcc -O2 mail.c other.c -o prog");
    lint(&folder, "on tray_push(tray) fail").shows(&["`arg 0 as tray`", "compile prog with -g"]);
    lint(&folder, "on tray_push(arg 0 as tray) fail").has_status(0);
    lint(&folder, "on tray_clear() fail").shows(&["has no function", "compile prog with -g"]);
    lint(&built(C), "on tray_push(tray) | tray_clear() fail").has_status(0);

    lint(&built("rustc --edition 2021 jars.rs -C strip=debuginfo -o prog"), "on Jar::fill(grams) fail")
        .shows(&["`debug = true`"]);

    let folder = built(STRIPPED_GO);
    lint(&folder, "on main.(*Queue).Push(q) fail").shows(&["`arg 0 as q`", "without -s or -w"]).lacks("-g");
    lint(&folder, "on main.(*Queue).full(q) fail").shows(&["`arg 0` cannot be read either"]).lacks("`arg 0 as q`");
}

#[test]
fn use_exports_is_named_as_the_cause() {
    lint(&built(C), "use exports\non fclose(fp) fail").shows(&["`use exports` ignores debug information"]).lacks("-g");
}

#[test]
fn a_global_of_go_is_read_with_its_package() {
    let folder = built(GO);
    lint(&folder, "on main.(*Queue).Push() [#Args > 1] fail").shows(&["did you mean", "`os.Args`"]);
    let rule = "'on main.(*Queue).Push() [main.accepted == #os.Args - 1] fail'";
    folder.monitor(&format!("-e {rule} -- ./prog one")).expect(harness::VIOLATED, &["#os.Args = 2, main.accepted = 1"]);
}

#[test]
fn the_way_to_the_result_of_an_inlined_call_fits_the_language() {
    let go = "package main
        import \"os\"
        func main() { if _, err := os.Open(\"absent\"); err == nil { os.Exit(1) } }";
    let rust = "fn half(n: usize) -> Option<usize> { (n % 2 == 0).then(|| std::hint::black_box(n) / 2) }
        fn main() { std::hint::black_box(half(std::env::args().count()).is_some()); }";
    let folder = Folder::with(&[("main.go", go), ("main.rs", rust)]);
    let cases = [
        ("go build -o prog", "-gcflags=all=-l", "main.go", "on after os.Open() [ret 1 != nil] fail", "-gcflags=all=-l"),
        (
            "rustc -g -C opt-level=2 -o prog",
            "-C opt-level=0",
            "main.rs",
            "on after main::half() [ret is None] fail",
            "opt-level=0",
        ),
    ];
    for (build, option, source, rule, advice) in cases {
        folder.shell(&format!("{build} {source}"));
        lint(&folder, rule).shows(&["is inlined", advice]).lacks("`noinline`").lacks("-Og");
        folder.shell(&format!("{build} {option} {source}"));
        folder.monitor("--prop rule.prop -- ./prog").has_status(harness::VIOLATED);
    }
}

#[test]
fn a_fault_that_many_implementations_share_is_reported_once() {
    let source = "fn main() { println!(\"{}\", std::env::args().count()); }";
    let folder = Folder::with(&[("main.rs", source)]);
    folder.shell("rustc -g main.rs -o prog");
    let ended = lint(&folder, "on std::io::Write::write_all(buf) fail");
    ended.shows(&["has no debug information", "1 finding"]);
    lint(&folder, "on after std::io::Write::write_all() [ret is Err] fail").lacks("with -g").lacks("compare a value");
}
