//! `--program`: what a binary cannot supply.

use harness::Folder;

use crate::lint_in;

const PROGRAM: &str = r#"
struct queue { unsigned size; long items[8]; } queue;
void library_call(int level);
static inline __attribute__((always_inline)) int twice(int n) { return 2 * n; }
__attribute__((noinline)) void push(struct queue *q, long item, double weight) { q->items[q->size++ & 7] = item * weight; }
int main(int count, char **words) {
    volatile int doubled = twice(count);
    long dropped = (long)words[doubled] * queue.size;
    push(&queue, doubled, count);
    library_call(count);
    __builtin_trap();
}
"#;

fn built() -> Folder {
    let folder = Folder::new();
    folder.write("main.c", PROGRAM).write("library.c", "void library_call(int level) {}");
    folder.shell("mkdir lib; gcc -g -shared -fPIC library.c -o lib/libmine.so");
    folder.shell("gcc -g -O2 main.c -o main -Llib -lmine '-Wl,-rpath,$ORIGIN/lib'");
    folder
}

#[test]
fn events_and_values_are_looked_up_in_the_program_and_its_libraries() {
    let folder = built();
    let cases: [(&str, &[&str]); _] = [
        ("event push(q, item) { return q->size < 8 and item != 0 }", &[]),
        ("event library_call(level) { return level > 0 }", &[]),
        ("after event strlen(ret as n : long) { return n > 9 }", &[]),
        ("event write queue.size(new) { return new > 8 }", &[]),
        ("optional event pop()", &[]),
        ("event psuh()", &["missing-event: psuh"]),
        ("event line \"main.c\":99", &["missing-event: line main.c:99"]),
        ("event write queue.length(new)", &["missing-event: queue.length"]),
        ("event write queue.items(new)", &["missing-event: queue.items"]),
        ("event push() { return inside(main) or inside(library_call) or in_handler() }", &[]),
        ("event push() { return inside(mian) }", &["missing-event: inside(mian)"]),
        ("event push() { return inside(twice) }", &["missing-event: inside(twice)"]),
        ("event push() { return inside(strlen) }", &["missing-event: inside(strlen)"]),
        ("event push() { return goroutine() == 1 }", &["missing-value: goroutine()"]),
        ("after event twice()", &[]),
        ("after event twice(ret as r) { return r > 0 }", &["missing-value: ret"]),
        (
            "event push(q, iten, wait) { return iten > 0 and q->length > 0 or limit > 0 }",
            &["missing-value: iten", "missing-value: wait", "missing-value: length", "missing-value: limit"],
        ),
        ("event line \"main.c\":10 (dropped) { return dropped > 0 }", &["missing-value: dropped"]),
        ("event push(q, weight) { return q->size >= 0 }", &["always-true: q->size >= 0"]),
        ("event push(weight) { return weight != weight }", &[]),
        ("after event syscall close(arg 0 as fd : int, ret as r) { return fd > queue.size and r < 0 }", &[]),
        ("event syscall close(fd) { return fd > 2 }", &["missing-value: fd"]),
        ("event syscall rt_sigreturn()", &["missing-event: syscall rt_sigreturn"]),
        ("event syscall chdir(arg 0 as s : str) { return starts_with(s, \"a\") and not ends_with(s, \"a\") }", &[]),
        (
            "event syscall chdir(arg 0 as s : str) { return contains(s, \"a\") or not contains(s, \"a\") }",
            &["always-true: contains(s, a) or not contains(s, a)"],
        ),
    ];
    for (event, expected) in cases {
        let text = format!("state a {{ transition {{ {event} success bad }} }} state bad non-accepting");
        assert_eq!(lint_in(&folder, &text, "--program main"), expected, "{event}");
    }
}

#[test]
fn what_is_not_a_whole_program_is_named() {
    let folder = built();
    folder.run("lint heap --program main.c").expect(2, &["main.c", "not an ELF file"]);
    folder.run("lint heap --program lib").expect(2, &["it is not a file"]);
    folder.shell("rm -r lib").run("lint heap --program main").expect(0, &["libmine.so was not found"]);
}
