//! Files of suppressions: what a line matches, what is refused, and the line that is offered for a violation.

use harness::Folder;
use propmon::internals::base::report::{GoFinding, Goroutine, Move, StackFrame, Violation, ViolationKind};
use propmon::internals::base::value::Value;
use propmon::internals::check::suppressions::{Suppressions, line_for};
use proptest::prelude::*;

const LIBC: &str = "/usr/lib/x86_64-linux-gnu/libc.so.6";

fn frame(function: &str, file: &str, module: &str) -> StackFrame {
    let known = |name: &str| (!name.is_empty()).then(|| name.to_owned());
    StackFrame {
        function: known(function),
        file: known(file),
        module: known(module),
        line: Some(42),
        ..Default::default()
    }
}

fn own(function: &str) -> StackFrame {
    frame(function, "/src/app.c", "/bin/app")
}

fn step(event: &str, stack: &[StackFrame]) -> Move {
    Move { event: event.into(), stack: stack.into(), ..Default::default() }
}

fn violation(backtrace: &[StackFrame]) -> Violation {
    Violation { backtrace: backtrace.into(), ..Violation::new("heap".into(), ViolationKind::State, "freed".into()) }
}

fn suppresses(text: &str, violation: &Violation) -> bool {
    Suppressions::parse("known.supp", text).unwrap().suppresses(violation)
}

#[test]
fn a_pattern_matches_any_part_of_a_function_file_or_module() {
    let found =
        violation(&[frame("free_list_free", "/src/vendor/list.c", "/lib/libvendor.so.1"), own("ns::{lambda#1}")]);
    for pattern in [
        "list_f",
        "^free",
        "free$",
        "^free_list_free$",
        "^f*t*e$",
        "**list**",
        "*",
        "vendor/*.c$",
        "libvendor.so",
        "ns::",
        "::{lambda#1}",
        "list.c:42",
        "/list.c:42$",
    ] {
        assert!(suppresses(&format!("heap:{pattern}"), &found), "{pattern}");
    }
    for pattern in
        ["List", "^list", "list$", "^free$", "^free_list*list_free$", "free*list.c", "list.c:4", "list:42", "^$"]
    {
        assert!(!suppresses(&format!("heap:{pattern}"), &found), "{pattern}");
    }
}

#[test]
fn a_name_is_the_property_the_kind_or_a_star() {
    let found = Violation { property: "db: no::leak".into(), ..violation(&[own("a::b")]) };
    for (name, expected) in [("db: no::leak", true), ("state", true), ("*", true), ("db", false), ("pending", false)] {
        assert_eq!(suppresses(&format!("{name}:^a::b$"), &found), expected, "{name}");
    }
}

#[test]
fn neither_a_former_life_nor_the_exit_is_matched() {
    let former = Move { is_former: true, ..step("free", &[own("earlier")]) };
    let history = vec![former, step("after malloc", &[own("create")])];
    let keyless = Violation { history, ..violation(&[own("finish")]) };
    let broken = Violation { binding: vec![("block".into(), Value::Address(16))], ..keyless.clone() };
    let pending = Violation { kind: ViolationKind::Pending, ..broken.clone() };
    let matched = |found| ["*:earlier", "*:create", "*:finish"].map(|line| suppresses(line, found));
    assert_eq!(matched(&keyless), [false, false, true]);
    assert_eq!(matched(&broken), [false, true, true]);
    assert_eq!(matched(&pending), [false, true, false]);
    assert_eq!(line_for(&pending), "heap:^create$");
}

#[test]
fn a_goroutine_is_also_matched_by_where_it_was_spawned() {
    let goroutine = Goroutine { id: 7, role: "worker".into(), spawned_at: Some(own("main.start")) };
    let finding = GoFinding {
        goroutine,
        count: 1,
        others: Vec::new(),
        action: String::new(),
        channels: Vec::new(),
        expected: Vec::new(),
        waits_for: Vec::new(),
    };
    let stack = [own("runtime.gopark"), own("main.(*Pool).work")];
    let found = Violation { kind: ViolationKind::BlockedForever, go: Some(finding.into()), ..violation(&stack) };
    assert!(suppresses("blocked-forever:main.start", &found));
    assert_eq!(line_for(&found), "heap:^main.(*Pool).work$");
}

#[test]
fn every_line_that_matches_counts_as_used_however_the_files_were_saved() {
    let folder = Folder::new();
    folder.write("a.supp", "\u{feff}heap:parse\r\n\r\n  # old\r\nheap:gone # since 2.0\r\n");
    folder.write("b.supp", "\theap : ^parse$ \rmutex:parse");
    let mut suppressions = Suppressions::load(&["a.supp", "b.supp"].map(|name| folder.root().join(name))).unwrap();
    assert!(suppressions.suppresses(&violation(&[own("parse")])));
    let unused = suppressions.unused();
    let unused: Vec<_> = unused.iter().map(|line| (line.location.rsplit('/').next().unwrap(), &*line.text)).collect();
    assert_eq!(unused, [("a.supp:4", "heap:gone"), ("b.supp:2", "mutex:parse")]);
    assert!(Suppressions::parse("c.supp", "# nothing yet\n\n").unwrap().is_empty());
}

#[test]
fn a_malformed_line_is_refused_with_its_place() {
    for (line, cause) in [
        ("parse", "no NAME"),
        ("ns::parse", "no NAME"),
        (":parse", "no NAME"),
        ("heap: # later", "no PATTERN"),
        ("{\n  zlib\n  Memcheck:Leak\n  fun:malloc\n}", "Valgrind"),
    ] {
        let error = Suppressions::parse("known.supp", &format!("# known\n{line}\n")).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
        assert_eq!(error.location(), "known.supp:2");
    }
}

#[test]
fn a_file_that_is_not_utf_8_or_is_too_large_is_refused() {
    let folder = Folder::new();
    let path = folder.root().join("known.supp");
    for (bytes, cause) in [
        (b"\xff\xfe*\0:\0f\0".to_vec(), "not in UTF-8"),
        (b"*:f\n# caf\xe9\n".to_vec(), "line 2 is in another encoding"),
        (b"*:f\n".repeat(300_000), "larger than 1 MiB"),
    ] {
        std::fs::write(&path, bytes).unwrap();
        let error = Suppressions::load(std::slice::from_ref(&path)).unwrap_err().to_string();
        assert!(error.contains("known.supp") && error.contains(cause), "{error}");
    }
}

#[test]
fn many_stars_cause_no_backtracking() {
    let found = violation(&[own(&"a".repeat(100_000))]);
    assert!(!suppresses(&format!("*:{}b", "a*".repeat(50_000)), &found));
}

#[test]
fn the_offered_line_names_the_first_frame_that_is_the_programs_own() {
    let inlined = frame("deallocate", "/usr/include/c++/12/bits/new_allocator.h", "/bin/app");
    for (callers, expected) in [
        (vec![own("drop_row"), own("main")], "heap:^drop_row$"),
        (vec![frame("fclose", "", LIBC), inlined, own("xfree"), own("Table::clear")], "heap:^Table::clear$"),
        (vec![own("drop_row.constprop.0")], "heap:^drop_row*"),
        (vec![own("main")], "heap:/app.c:42"),
        (vec![frame("", "/src/row.c", "/bin/app")], "heap:/row.c$"),
        (
            vec![own("Perl_safesysmalloc"), own("g_malloc0"), own("PyMem_RawFree"), own("item_alloc")],
            "heap:^item_alloc$",
        ),
        (vec![frame("", "", "/lib/libz.so.1"), frame("inflate", "", "/lib/libz.so.1")], "heap:^inflate$"),
    ] {
        let backtrace = [&[frame("free", "", LIBC)], &callers[..]].concat();
        let found = Violation { history: vec![step("free", &callers[..1])], ..violation(&backtrace) };
        assert_eq!(line_for(&found), expected);
    }
    let in_own_function = Violation { history: vec![step("push", &[])], ..violation(&[own("push"), own("produce")]) };
    assert_eq!(line_for(&in_own_function), "heap:^produce$");
}

#[test]
fn the_offered_line_blames_the_violating_call_and_not_an_earlier_move() {
    let history = vec![step("after malloc", &[own("make_row")]), Move { is_violation: true, ..step("free", &[]) }];
    let mut found = Violation { history, ..violation(&[frame("free", "", LIBC), own("drop_row")]) };
    found.binding = vec![("block".into(), Value::Integer(16))];
    assert_eq!(line_for(&found), "heap:^drop_row$");
}

#[test]
fn a_broad_line_says_what_it_hides() {
    for (stack, line, hidden) in [
        (vec![frame("", "", "/lib/libz.so.1.2.13"), own("main")], "heap:/libz.so", "this module"),
        (vec![frame("", "", "/bin/app")], "heap:/app$", "this module"),
        (vec![frame("main", "", "/bin/app")], "heap:^main$", "the main thread"),
        (vec![own("Perl_safesysmalloc")], "heap:^Perl_safesysmalloc$", "every caller"),
        (vec![], "heap:*", "every violation"),
    ] {
        let found = violation(&stack);
        let offered = line_for(&found);
        let (pattern, warning) = offered.split_once("  # warning: hides ").unwrap();
        assert!(pattern == line && warning.contains(hidden) && suppresses(&offered, &found), "{offered}");
    }
}

fn awkward_name() -> impl Strategy<Value = String> {
    "(main|free|\\.so\\.|\\.isra\\.|x{170}|[a1/:*^$#{ \t\r\n\u{a0}\u{feff}\u{202e}é]){0,5}"
}

fn any_stack() -> impl Strategy<Value = Vec<StackFrame>> {
    let names = [awkward_name(), awkward_name(), awkward_name()];
    prop::collection::vec(names.prop_map(|[function, file, module]| frame(&function, &file, &module)), 0..3)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn the_offered_line_suppresses_its_violation(
        property in awkward_name(),
        kind in prop::sample::select(&[ViolationKind::State, ViolationKind::Pending, ViolationKind::Invariant][..]),
        backtrace in any_stack(),
        moves in prop::collection::vec((any_stack(), any::<bool>()), 0..3),
    ) {
        let history = moves.iter().map(|(stack, is_former)| Move { is_former: *is_former, ..step("free", stack) });
        let found = Violation { property, kind, history: history.collect(), ..violation(&backtrace) };
        let line = line_for(&found);
        prop_assert!(!line.contains(char::is_control) && suppresses(&line, &found), "{line:?}");
    }
}
