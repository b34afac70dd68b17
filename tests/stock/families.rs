//! `heap` tells malloc, new and new[] apart as AddressSanitizer does.

use harness::{Folder, VIOLATED};
use nix::sys::signal::Signal;

use crate::FIXTURES;

const CAVEAT: &str = "a release by the wrong family was not looked for";

const COMPILERS: [&str; 4] = [
    "g++ -O2",
    "g++ -O0 -static",
    "clang++ -O2 -fsized-deallocation -stdlib=libc++",
    "clang++ -O2 -fsized-deallocation -stdlib=libc++ -static",
];

#[test]
fn each_pair_of_allocation_and_release_gets_the_sanitizer_s_verdict() {
    let folder = Folder::new();
    folder.shell(&format!(
        "g++ -std=c++17 -w -fsanitize=address '{FIXTURES}/families.cpp' -o peer
         ASAN_OPTIONS=exitcode=66:symbolize=0:detect_leaks=0 ./peer > expected 2> /dev/null"
    ));
    let expected = folder.read("expected");
    assert!(expected.starts_with("..xxxxxxxxxxxxx\n"), "{expected}");
    for compiler in COMPILERS {
        folder.shell(&format!("{compiler} -std=c++17 -w '{FIXTURES}/families.cpp' -o prog"));
        let ended = folder.monitor("--prop heap --on-violation abort ./prog");
        assert_eq!(ended.expect(VIOLATED, &[]).output, expected, "{compiler}");
    }
}

#[test]
fn a_mismatch_is_one_violation_though_the_operators_call_each_other() {
    let folder = Folder::new();
    folder.write(
        "main.cpp",
        "#include <cstdlib>
         int main() {
           delete[] (long *)malloc(8);
           delete[] new long;
           delete new long[1];
           free(new long[1]);
           free(realloc(new long, 999));
           delete[] new long[1];
         }",
    );
    folder.shell("g++ -g -w main.cpp -o prog");
    folder.monitor("--prop heap --on-violation continue ./prog").expect(VIOLATED, &["comes from new[]"]);
    let line = |violation: &serde_json::Value| {
        let frames = violation["backtrace"].as_array().unwrap();
        frames.iter().find(|frame| frame["function"] == "main").unwrap()["line"].as_u64().unwrap()
    };
    assert_eq!(Vec::from_iter(folder.violations().iter().map(line)), [3, 4, 5, 6, 7]);
}

/// An attach must not come between the call of an operator and its call of malloc.
#[test]
fn attaching_to_threads_that_only_allocate_raises_no_alarm() {
    let folder = Folder::new();
    folder.shell(&format!("g++ -O2 -pthread '{FIXTURES}/allocating.cpp' -o prog"));
    let mut target = folder.start(&["./prog"]);
    target.await_output("ready");
    for round in 1..=6 {
        let monitor = folder.attach(&target, "--prop heap --on-violation continue");
        target.send_line("").await_output(&format!("round {round}"));
        monitor.signal(Signal::SIGTERM);
        monitor.finish().expect(0, &[]);
    }
}

#[test]
fn replaced_operators_raise_no_alarm_where_they_are_inlined() {
    let folder = Folder::new();
    for compiler in COMPILERS {
        for replaced in ["NEW_INLINED", "DELETE_INLINED", "ONLY_NEW", "ONLY_ARRAYS", "ONLY_ALIGNED"] {
            folder.shell(&format!("{compiler} -std=c++17 -g -w -D{replaced} '{FIXTURES}/replaced.cpp' -o prog"));
            let ended = folder.monitor("--prop heap ./prog");
            assert_eq!(folder.verdict(), "satisfied", "{compiler} -D{replaced}: {}", ended.errors);
        }
    }
}

#[test]
fn the_verdict_says_when_families_were_not_told_apart() {
    let folder = Folder::new();
    folder.write("main.cpp", "int *volatile block; int main() { block = new int; delete block; }");
    let replaced = format!("-std=c++17 -w -DNEW_INLINED '{FIXTURES}/replaced.cpp'");
    for (arguments, is_left_out) in [
        ("main.cpp", false),
        ("-s main.cpp", false),
        ("-static main.cpp", false),
        ("-s -static-libstdc++ main.cpp", true),
        (&replaced, true),
    ] {
        folder.shell(&format!("g++ -O2 {arguments} -o prog"));
        for ended in
            [folder.monitor("--prop heap --record run.jsonl ./prog"), folder.run("replay --prop heap run.jsonl")]
        {
            assert_eq!(ended.expect(0, &["satisfied"]).errors.contains(CAVEAT), is_left_out, "{arguments}");
        }
        assert_eq!(folder.report()["properties"][0]["reasons"].to_string().contains(CAVEAT), is_left_out);
    }
}

/// The symbols of a static libstdc++ do not show which `delete` is the program's own.
#[test]
fn a_delete_that_frees_what_the_library_s_new_made_gets_the_sanitizer_s_verdict() {
    let folder = Folder::new();
    folder.write(
        "main.cpp",
        "#include <cstdlib>
         __attribute__((always_inline)) void operator delete(void *block, size_t) noexcept { free(block); }
         int *volatile block;
         int main() { block = new int; delete block; }",
    );
    folder.shell("g++ -O2 -w -fsanitize=address main.cpp -o peer; g++ -O2 -w -static-libstdc++ main.cpp -o prog");
    folder.start(&["./peer"]).finish().expect(1, &["operator new vs free"]);
    folder.monitor("--prop heap ./prog").expect(VIOLATED, &["comes from new"]);
}
