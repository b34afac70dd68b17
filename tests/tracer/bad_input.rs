//! Programs, properties and options that `monitor` must refuse, and what it says of them.

use harness::Folder;
use harness::properties::COUNTING;

fn rule(event: &str, guard: &str) -> String {
    format!("state s {{\n  transition {{ {event} {{ return {guard} }} success s }}\n}}\n")
}

#[test]
fn a_program_that_cannot_run_has_the_status_that_env_gives() {
    let folder = Folder::new();
    folder.write("data", "not a program");
    folder.monitor("--prop heap -- ./absent").expect(127, &["./absent", "No such file"]);
    assert_eq!(folder.verdict_and_events(), ("unchecked".into(), 0));
    folder.monitor("--prop heap -- ./data").expect(126, &["./data", "Permission denied"]);
}

#[test]
fn a_32_bit_program_is_refused() {
    let folder = Folder::new();
    folder.write("small.s", ".globl _start\n_start: mov $1, %eax; mov $7, %ebx; int $0x80\n");
    folder.shell("as --32 small.s -o small.o; ld -m elf_i386 small.o -o small");
    let ended = folder.monitor("--prop heap -- ./small");
    // A kernel that cannot run it says so first.
    if ended.status != 126 {
        ended.expect(125, &["32-bit"]);
    }
}

#[test]
fn without_a_property_the_stock_ones_are_listed() {
    let folder = Folder::new();
    folder.monitor("-- true").expect(125, &["--prop", "heap", "glib-iter"]);
    let listed = folder.run("stock").expect(0, &[]).output.clone();
    assert!(["heap", "glib-iter", "libc/memory"].iter().all(|name| listed.contains(&format!("  {name} "))), "{listed}");
    assert!(folder.run("stock heap").expect(0, &[]).output.contains("slice on block"));
    folder.run("stock heep").expect(2, &["no stock property `heep`"]);
}

#[test]
fn a_mistake_in_a_property_is_shown_before_the_program_runs() {
    let folder = Folder::new();
    let program = "#include <stdio.h>\nstruct queue { int length; };
        __attribute__((noipa)) void push(struct queue *queue, double weight) { puts(\"ran\"); }
        int main(void) { push(&(struct queue){0}, 1); }";
    folder.write("main.c", program).shell("gcc -g -O2 main.c -o prog; gcc -O2 main.c -o plain");
    let mistakes = [
        ("prog", "state s { transition { event push( success s } }".to_owned(), &["bad.prop:1"][..]),
        ("prog", rule("event push(quue)", "1"), &["bad.prop:2", "^^^^", "`queue`"]),
        ("prog", rule("event push(list)", "1"), &["it has `queue`, `weight`"]),
        ("prog", rule("event push(queue)", "queue->lenght > 0"), &["^^^^^^", "no field `lenght`", "`length`"]),
        ("prog", rule("event push(weight)", "weight % 2 == 0"), &["must be an integer"]),
        ("prog", rule("event push(queue)", "queue == \"full\""), &["cannot be compared with a string"]),
        ("prog", rule("after event push(ret as r)", "r"), &["returns nothing"]),
        ("plain", rule("event push(queue)", "1"), &["no debug information", "arg 0 as queue"]),
        ("plain", rule("event push(arg 0 as queue)", "queue > 0"), &["has no type", ": int"]),
    ];
    for (program, text, messages) in mistakes {
        let ended = folder.write("bad.prop", text).monitor(&format!("--prop bad.prop -- ./{program}"));
        assert_eq!(ended.expect(125, messages).output, "");
    }
}

#[test]
fn a_misspelt_function_is_never_satisfied() {
    let folder = Folder::new();
    folder.build("tracer/obedient").write("bad.prop", rule("event taly(n)", "n >= 0"));
    let ended = folder.monitor("--prop bad.prop -- ./obedient");
    assert_eq!(ended.expect(125, &["no function `taly`", "`tally`", "unchecked"]).output, "ready\n");
    assert_eq!(folder.verdict_and_events(), ("unchecked".into(), 0));
    folder
        .write("bad.prop", rule("optional event taly(n)", "n >= 0"))
        .monitor("--prop bad.prop -- ./obedient")
        .expect(0, &[]);
}

#[test]
fn damaged_debug_information_is_named() {
    let folder = Folder::new();
    folder.build("tracer/obedient").write("count.prop", COUNTING).write("noise", [0xFE; 300]);
    for section in [".debug_info", ".debug_abbrev"] {
        folder.shell(&format!("objcopy --update-section {section}=noise obedient damaged"));
        folder.monitor("--prop count.prop -- ./damaged").expect(125, &["damaged", "debug information"]);
    }
}

#[test]
fn where_ptrace_is_forbidden_the_program_does_not_run() {
    let folder = Folder::new();
    let words = ["./no_ptrace", folder.monitor_path(), "--prop", "heap", "--", "echo", "ran"];
    assert_eq!(folder.build("tracer/no_ptrace").start(&words).finish().expect(125, &["ptrace"]).output, "");
}

#[test]
fn bad_options_are_refused_before_the_program_runs() {
    let folder = Folder::new();
    let refusals = [
        ("--prop absent.prop", "absent.prop"),
        ("--prop heap --prop heap", "both have a property `heap`"),
        ("--prop heap --duration soon", "number of seconds"),
        ("--prop heap --gdb no-such-debugger", "not installed"),
        ("--prop heap --gdb gdb --on-violation stop", "--gdb has no use"),
    ];
    for (options, message) in refusals {
        assert_eq!(folder.monitor(&format!("{options} -- echo ran")).expect(125, &[message]).output, "");
    }
}

#[test]
fn no_output_overwrites_a_property() {
    let folder = Folder::new();
    folder.write("count.prop", COUNTING);
    for option in ["--record", "--html", "--core"] {
        folder.monitor(&format!("--prop count.prop {option} ./count.prop -- true")).expect(125, &["overwritten"]);
    }
    std::fs::hard_link(folder.path("count.prop"), folder.path("link")).unwrap();
    folder.monitor("--prop count.prop --html link -- true").expect(125, &["overwritten"]);
    for options in ["--core new --html ./new", "--record new --core new", "--record report.json"] {
        folder.monitor(&format!("--prop count.prop {options} -- true")).expect(125, &["the same file"]);
    }
    folder.run("graph count.prop --format dot -o count.prop").expect(2, &["overwritten"]);
    assert_eq!(folder.read("count.prop"), COUNTING);
}
