//! What a property's names bind to in a program and its libraries.

use harness::{Ended, Folder};

const LIBRARY: &str = "static char account[32];
    __attribute__((noipa)) void discard(int amount) { account[0] += amount; }
    void tidy(void) { discard(1); }";
const PROGRAM: &str = "void tidy(void);
    static void discard(int amount) {}
    static void step(int size) {}
    void login(const char *user) {}
    void resume(long thread) {}
    int main(void) { discard(2); step(3); tidy(); login(\"root\"); resume(4); }";

fn built() -> Folder {
    let folder = Folder::new();
    folder.write("library.c", LIBRARY).write("main.c", PROGRAM);
    folder.shell("gcc -g -shared -fPIC library.c -o libtidy.so; gcc -g main.c -L. -ltidy -Wl,-rpath,\"$PWD\" -o prog");
    folder
}

fn check(folder: &Folder, property: &str, command: &str) -> Ended {
    folder.write("case.prop", property).monitor(&format!("--on-violation stop --prop case.prop {command}"))
}

#[test]
fn a_misspelt_parameter_is_not_the_static_of_a_library() {
    check(&built(), "never { login(account) [account == \"root\"] }", "./prog").expect(125, &["`account` is neither"]);
}

#[test]
fn a_static_function_that_hides_a_library_s_is_ambiguous() {
    let folder = built();
    check(&folder, "never { discard() }", "./prog").expect(125, &["`discard` is ambiguous", "\"libtidy.so\":discard"]);
    folder.run("lint case.prop --program prog").expect(1, &[]);
    check(&folder, "never { \"libtidy.so\":discard(amount) [amount == 1] }", "./prog").expect(66, &[]);
    check(&folder, "never { \"prog\":discard(amount) [amount == 1] }", "./prog").expect(0, &["satisfied"]);
    check(&folder, "use exports never { discard(arg 0 as amount : int) [amount == 2] }", "./prog").expect(0, &[]);
    // The C library has a `step` too, which nothing uses.
    check(&folder, "never { step(size) [size == 3] }", "./prog").expect(66, &[]);
}

#[test]
fn thread_is_ambiguous_in_the_guard_of_a_function_with_that_parameter() {
    check(&built(), "never { resume() [thread == 4] }", "./prog").expect(125, &["`thread` is ambiguous"]);
}

#[test]
fn a_declared_library_picks_modules_and_is_a_value() {
    let folder = built();
    let declared = "library tidier defines tidy and not main  library other defines absent";
    let pattern = "never { \"tidier\":dis*d(arg 0 as amount : int) [amount == 1 and tidier and not other] }";
    check(&folder, &format!("{declared} {pattern}"), "./prog").expect(66, &[]);
    check(&folder, &format!("{declared} use exports of other never {{ tidy() }}"), "./prog")
        .expect(125, &["written for other"]);
    check(&folder, "use exports of none never { tidy() }", "./prog").expect(125, &["no library `none`"]);
    check(&folder, "library odd defines a + b never { tidy() }", "./prog").expect(125, &["names of symbols"]);
}

#[test]
fn a_library_is_also_known_by_its_file_and_by_wildcard_and_strong_symbols() {
    let folder = built();
    folder
        .write("weak.c", "__attribute__((weak)) void spare(void) {}")
        .shell("gcc -g main.c weak.c -L. -ltidy -Wl,-rpath,\"$PWD\" -o prog");
    let holds = |test: &str| {
        let text = format!("library tidier defines tidy  library it defines {test}  never {{ login() [it] }}");
        let ended = check(&folder, &text, "./prog");
        assert!([0, 66].contains(&ended.status), "{test}: {}", ended.errors);
        ended.status == 66
    };
    assert!(holds("\"disc*d\" and file(\"libtidy.*\") and library(tidier)"));
    assert!(holds("file(\"weak.c\") and spare and strong(\"resu*\")"));
    assert!(!holds("strong(spare) or library(tidier) and main or file(\"absent*\") or !(not absent)"));
    check(&folder, "library it defines library(it) never { tidy() }", "./prog").expect(125, &["declared above"]);
}

#[test]
fn functions_in_a_list_share_their_parameters_and_a_use_can_add_its_own() {
    let folder = built();
    let listed = "on {step, \"prog\":discard, resu*,}(arg 0 as n : int) { print(\"n is \" + str(n)) }";
    check(&folder, listed, "./prog").expect(0, &["n is 2\nn is 3\nn is 4\n", "3 events"]);
    check(&folder, "never { \"prog\":{discard, step}(){2} {login}(user) }", "./prog").expect(66, &[]);
    check(&folder, "on {login, lgoin}() { }", "./prog").expect(125, &["no function `lgoin`"]);
    check(&folder, "event e() = login() on {step, e}() fail", "./prog").expect(125, &["this is a named event"]);
    let added = "event e(n) = step(arg 0 as n : int, 9 as twice) on e(k, 2 * k as twice) fail \"twice is {twice}\"";
    check(&folder, added, "./prog").expect(66, &["twice is 6"]);
}

#[test]
fn an_optional_function_that_is_missing_is_never_open() {
    let folder = built();
    check(&folder, "never { login() [inside(absent)] }", "./prog").expect(125, &["absent"]);
    check(&folder, "never { login() [inside(optional absent)] }", "./prog").expect(0, &["satisfied"]);
    folder.run("lint case.prop --program prog").expect(0, &[]);
    check(&folder, "never { login() [inside(optional main)] }", "./prog").expect(66, &[]);
}

#[test]
fn an_edited_copy_of_a_stock_property_binds_as_the_original() {
    let folder = Folder::new();
    folder.write("main.c", "#include <unistd.h>\nstatic void bind(void) {}\nint main(void) { bind(); close(0); }");
    folder.shell("gcc -g main.c -o prog; musl-gcc -g -static main.c -o static");
    let copy = format!("# Mine.\n{}", propmon::internals::lang::stock::find("fds").unwrap().text);
    check(&folder, &copy, "./prog").expect(0, &["satisfied"]);
    check(&folder, &copy, "./static").expect(0, &["satisfied"]);
    // A static program has only the functions that it calls.
    folder.monitor("--prop mutex ./static").expect(0, &["satisfied"]);
}

/// The C library, which the shell has too, exports another `login`.
#[test]
fn a_quiet_run_says_nothing_of_the_events_that_a_wrapper_lacks() {
    let folder = built();
    let ended = check(&folder, "never { login(user) [user == \"nobody\"] }", "-q -- sh -c './prog; true'");
    assert_eq!(ended.expect(0, &[]).errors, "");
    check(&folder, "never { lgoin() }", "-q -- sh -c './prog; true'").expect(125, &["lgoin"]);
}

#[test]
fn a_name_that_fits_no_overload_or_several_functions_is_refused_with_the_choices() {
    let folder = Folder::new();
    folder.write(
        "main.cpp",
        "namespace a { struct Key {}; namespace io { void reset() {} } }
        namespace b { struct Key {}; namespace io { void reset() {} } }
        struct Map { void find(a::Key) {} void find(b::Key) {} void find(int) const {} };
        int main() { Map map; map.find(a::Key()); map.find(b::Key()); map.find(1); }",
    );
    folder.shell("g++ -g main.cpp -o prog");
    let choices = ["`\"Map::find(a::Key)\"` or `\"Map::find(b::Key)\"`", "`\"Map::find(int) const\"`"];
    check(&folder, "never { \"Map::find(long)\"() }", "./prog").expect(125, &["no overload", choices[0], choices[1]]);
    check(&folder, "never { \"Map::find(Key)\"() }", "./prog").expect(125, &["is ambiguous", choices[0]]);
    check(&folder, "never { io::reset() }", "./prog").expect(125, &["`a::io::reset` or `b::io::reset`"]);
    folder.run("lint case.prop --program prog").expect(1, &[]);
    check(&folder, "never { optional \"Map::find(long)\"() | a::io::reset() }", "./prog").expect(0, &["satisfied"]);
}
