//! `leaks` finds what LeakSanitizer finds, and nothing that Memcheck does not.

use std::collections::BTreeMap;

use harness::{Folder, VIOLATED, announce_skip};

/// For each function that has allocated lost blocks: their number, their bytes, and how many are lost indirectly.
type Leaks = BTreeMap<String, [u64; 3]>;

fn add(leaks: &mut Leaks, function: &str, figures: [u64; 3]) {
    let totals = leaks.entry(function.to_owned()).or_default();
    *totals = std::array::from_fn(|index| totals[index] + figures[index]);
}

/// Reads paragraphs that start like `Direct leak of 24 byte(s) in 2 object(s) allocated from:`.
fn by_sanitizer(report: &str) -> Leaks {
    let mut leaks = Leaks::new();
    for paragraph in report.split("\n\n").filter(|paragraph| paragraph.contains(" leak of ")) {
        let words = Vec::from_iter(paragraph.split_whitespace());
        let (bytes, count) = (words[3].parse().unwrap(), words[6].parse().unwrap());
        let function = words.iter().find(|word| word.starts_with("site_")).unwrap();
        add(&mut leaks, function, [count, bytes, if words[0] == "Indirect" { count } else { 0 }]);
    }
    leaks
}

fn by_monitor(folder: &Folder) -> Leaks {
    let mut leaks = Leaks::new();
    for violation in folder.violations() {
        let stack = violation["history"][0]["stack"].as_array().unwrap();
        let mut functions = stack.iter().filter_map(|frame| frame["function"].as_str());
        let function = functions.find(|name| name.starts_with("site_")).unwrap_or_else(|| panic!("{violation}"));
        add(&mut leaks, function, ["count", "bytes", "indirect"].map(|name| violation[name].as_u64().unwrap()));
    }
    leaks
}

#[test]
fn random_heaps_have_the_leaks_that_leak_sanitizer_finds() {
    let folder = Folder::new();
    let source = "tests/leaks/fixtures/random_heap.c";
    folder.compile(source, "dynamic", "-O1").compile(source, "static", "-O1 -static-pie");
    folder.compile(source, "sanitized", "-O1 -fsanitize=leak");
    folder.copy_in("tests/leaks/fixtures/*").shell("musl-gcc -g -O1 random_heap.c -o musl");
    let seeds = std::env::var("LEAK_SEEDS").map_or(6, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let expected = by_sanitizer(&folder.start(&["./sanitized", &seed.to_string()]).finish().errors);
        assert!(!expected.is_empty(), "seed {seed}");
        let program = ["dynamic", "static", "musl"][seed % 3];
        folder.monitor(&format!("--prop leaks --on-violation continue ./{program} {seed}")).has_status(VIOLATED);
        assert_eq!(by_monitor(&folder), expected, "seed {seed}");
        let sizes = Vec::from_iter(folder.violations().iter().map(|violation| violation["bytes"].as_u64().unwrap()));
        assert!(sizes.is_sorted_by(|first, second| first >= second), "seed {seed}: {sizes:?}");
    }
}

/// The bytes on Memcheck's lines such as `definitely lost: 1,024 bytes in 2 blocks`.
fn lost_for_memcheck(log: &str) -> u64 {
    let figures = ["definitely lost: ", "indirectly lost: "].into_iter().filter_map(|label| log.split_once(label));
    figures.map(|(_, rest)| rest.split(' ').next().unwrap().replace(',', "").parse::<u64>().unwrap()).sum()
}

#[test]
fn installed_programs_lose_no_more_than_memcheck_confirms() {
    let folder = Folder::with(&[("lines", "b\na\n")]);
    if folder.command("valgrind").arg("--version").output().is_err() {
        return announce_skip("the comparison with Memcheck needs valgrind");
    }
    for command in ["sort lines", "tar cf lines.tar lines", "sed -E s/a+/x/ lines", "ls -l", "date", "perl -e 1"] {
        folder.shell(&format!("valgrind --log-file=memcheck.log --run-libc-freeres=no {command}"));
        let ended = folder.monitor(&format!("--prop leaks --on-violation continue -- {command}"));
        assert!(["satisfied", "violated"].contains(&folder.verdict().as_str()), "{ended:?}");
        let lost: u64 = folder.violations().iter().map(|violation| violation["bytes"].as_u64().unwrap()).sum();
        assert!(lost <= lost_for_memcheck(&folder.read("memcheck.log")), "{ended:?}");
    }
}

#[test]
fn a_block_that_realloc_fails_to_grow_is_still_followed() {
    let program = r#"#include <stdlib.h>
        #include "scrub.h"
        void *volatile block;
        __attribute__((noipa)) void grow(void) { block = malloc(30); block = realloc(block, 1ul << 62); }
        int main(void) { grow(); scrub(); }"#;
    let folder = Folder::with(&[("main.c", program)]);
    folder.copy_in("tests/leaks/fixtures/scrub.h").shell("gcc -g -O1 main.c -o prog");
    folder.monitor("--prop leaks ./prog").expect(VIOLATED, &["a block of 30 bytes was leaked", "30 bytes in 1 object"]);
}

#[test]
fn a_block_from_pvalloc_has_whole_pages() {
    let program = r#"#include <malloc.h>
        #include "scrub.h"
        char *volatile inside;
        __attribute__((noipa)) void keep(void) { inside = (char *)pvalloc(10) + 4000; }
        int main(void) { keep(); scrub(); }"#;
    let folder = Folder::with(&[("main.c", program)]);
    folder.copy_in("tests/leaks/fixtures/scrub.h").shell("gcc -g -O1 main.c -o prog");
    folder.monitor("--prop leaks ./prog").expect(0, &["satisfied"]);
}

#[test]
fn another_allocator_raises_no_false_alarm_and_is_mentioned() {
    let program = r#"static char pool[1 << 20] __attribute__((aligned(16))), *next = pool;
        __attribute__((noipa)) void *malloc(unsigned long size) { return (next += size + 32) - size - 16; }
        __attribute__((noipa)) void free(void *block) {}
        void **volatile kept;
        int main(void) { kept = malloc(32); *kept = malloc(32); }"#;
    let folder = Folder::with(&[("main.c", program)]);
    folder.shell("gcc -g -O1 -fno-builtin main.c -o prog");
    for ended in [folder.monitor("--prop leaks --record run.jsonl ./prog"), folder.run("replay --prop leaks run.jsonl")]
    {
        ended.expect(0, &["satisfied (2 events)", "the allocator is neither"]);
    }
}
