//! What is listed for a file, and how.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::{C, CPP, GO, RUST, STRIPPED_GO, built};

#[test]
fn a_c_program_shows_its_functions_probes_globals_and_fields() {
    built(C).run("list prog").has_status(0).lacks("libc.so").lacks("_IO_stdin_used").shows(&[
        "Functions of ",
        "  \"prog\":getpid() -> int",
        "  note(sink: void (*)(const char *), arg 1: int, format: const char *, ...) -> int  # mail.c:",
        "  tray_clear(tray: tray_handle)  # inlined everywhere, mail.c:",
        "  tray_level(tray: const struct tray *) -> int  # inlined in places, mail.c:",
        "  tray_push(tray: struct tray *, weight: double, priority: enum priority)  # mail.c:",
        "Static probes of ",
        "  usdt mail:overflowed(arg 0: i64)\n",
        "Globals of ",
        "  calls: int  # only at the events of mail.c",
        "  calls: long int  # only at the events of other.c",
        "  dropped: long int  # mail.c:",
        "Types of ",
        "  enum priority\n    NORMAL = 0\n    URGENT = 5\n",
        "  struct tray\n    level: int\n    weights: double[4]\n    stamp: struct stamp *\n    extra.count: long int\n",
        "  tray_handle = struct tray *\n    level: int\n",
    ]);
}

#[test]
fn a_pattern_narrows_the_list_and_reaches_libraries_and_types() {
    let folder = built(C);
    folder.run("list prog 'tray_*'").shows(&["tray_clear", "tray_push", "struct tray"]).lacks("note").lacks("dropped");
    folder.run("list prog 'struct stamp'").shows(&["Types of", "struct stamp\n    cents: int\n"]).lacks("Functions");
    folder.run("list prog 'overflow*'").shows(&["usdt mail:overflowed"]).lacks("tray");
    folder.run("list prog 'fclos*'").shows(&["libc.so.6\n", "  fclose("]);
    folder.run("list prog getpid").shows(&["  \"prog\":getpid(", "  \"libc.so.6\":getpid("]);
    folder.run("list prog ray_push").expect(1, &["no whole name matches `ray_push`", "'*ray_push*'"]);
    folder.run("list prog '*ray_push*'").has_status(0).shows(&["tray_push"]);
}

#[test]
fn json_has_the_same_facts() {
    let listed: Value = serde_json::from_str(&built(C).run("list prog tray_level --json").output).unwrap();
    let mut function = listed["modules"][0]["functions"][0].clone();
    assert!(function["file"].take().as_str().unwrap().ends_with("/mail.c"));
    let expected = json!({
        "name": "tray_level",
        "debug_information": true,
        "parameters": [{"name": "tray", "type": "const struct tray *"}],
        "variadic": false,
        "results": [{"name": "ret", "type": "int"}],
        "inlined": "sometimes",
        "dispatch": "direct",
        "overload": null,
        "file": null,
        "line": 37,
    });
    assert_eq!(function, expected);
    assert_eq!(listed["modules"][0]["types"][0]["fields"][0], json!({"name": "level", "type": "int"}));
}

#[test]
fn what_lacks_debug_information_is_marked() {
    let folder = built("gcc -O2 mail.c other.c -o prog; gcc -g1 -O2 mail.c other.c -o lines; strip prog -o bare");
    folder.run("list prog").shows(&["tray_push()  # no debug information\n", "dropped  # no debug information\n"]);
    folder.run("list lines").shows(&["tray_push()  # no debug information, mail.c"]);
    folder.run("list bare").has_status(0).shows(&["usdt mail:overflowed"]).lacks("Functions");
}

#[test]
fn cpp_names_are_quoted_only_where_a_rule_needs_that() {
    built(CPP).run("list prog").lacks("_vptr").shows(&[
        "  \"after::all\"(arg 0: int, count: int) -> int",
        "  shop::Cart::keep(this: shop::Cart *, item: std::unique_ptr<shop::Item>)",
        "  \"shop::Cart::operator*\"(this: const shop::Cart *) -> long int",
        "  shop::twice(value: double) -> double",
        "  shop::Cart::made: long int",
        "  shop::Book\n    pages: int\n    cents: long int\n",
        "    shop::Size::Large = 2\n",
    ]);
}

#[test]
fn overloads_and_virtual_methods_are_marked() {
    let folder = built(CPP);
    folder.run("list prog 'Cart::add'").lacks("_M_").shows(&["# overload \"shop::Cart::add("]).shows(&["add(int)\""]);
    folder.run("list prog '*::price'").shows(&["shop::Book::price(", "# virtual"]);
    folder.run("list prog '*::weight'").shows(&["shop::Item::weight(this: const shop::Item *) -> int  # abstract"]);
    // The type that a smart pointer holds is listed, and not its own members.
    folder.run("list prog Cart::keep").lacks("_M_").shows(&["  shop::Item\n    cents: long int\n"]);
}

#[test]
fn the_body_of_an_async_function_has_its_own_name() {
    let listed = built(RUST).run("list prog 'jars::weigh::*'");
    listed.shows(&["  jars::weigh::async(jar: &jars::Jar, future: ptr, first_poll: bool)"]).lacks("closure");
}

#[test]
fn a_method_of_a_go_interface_is_listed_even_when_stripped() {
    let listed = built(STRIPPED_GO).run("list prog 'main.Named.*'");
    listed.shows(&["  main.Named.Name(arg 0: main.Named, arg 1: int) -> (ret 0: string, ret 1: error)  # abstract"]);
}

#[test]
fn rust_methods_show_their_traits() {
    let folder = built(RUST);
    folder.run("list prog 'Jar::*'").shows(&[
        "  \"<jars::Jar as core::fmt::Display>::fmt\"(self: &jars::Jar, out: &mut core::fmt::Formatter)",
        "  jars::Jar::fill(self: &mut jars::Jar, grams: u32) -> core::result::Result<u32, alloc::string::String>",
        "  jars::Jar\n    label: alloc::string::String\n    grams: u32\n",
    ]);
    folder
        .run("list prog 'Jar::fill'")
        .shows(&["    is Ok\n    is Err\n    Ok: u32\n    Err: alloc::string::String\n"]);
    folder.run("list prog '*FILLED'").shows(&["  jars::FILLED: u64"]);
}

#[test]
fn go_is_listed_with_and_without_debug_information() {
    built(GO).run("list prog 'main.*'").shows(&[
        "  main.(*Queue).Push(q: *main.Queue, task: *main.Task) -> (length: int, err: error)",
        "  main.(*Queue).full(q: *main.Queue)",
        "# inlined everywhere",
        "  main.first(all: ",
        "  main.accepted: int",
        "  main.Task\n    name: string\n    attempts: int\n",
    ]);
    built(STRIPPED_GO).run("list prog 'main.(*Queue).*'").lacks("main.main").shows(&[
        "  main.(*Queue).Push()  # no debug information\n",
        "  main.(*Queue).full()  # inlined everywhere, no debug information\n",
    ]);
}

#[test]
fn control_characters_stay_text() {
    let folder = built(&format!("{C}; cp prog \"$(printf 'odd\\033\\302\\233')\""));
    let path = "odd\u{1b}\u{9b}";
    let is_text = |output: &str| !output.contains(|character: char| character.is_control() && character != '\n');
    let text = folder.run(&format!("list {path} 'red*'"));
    assert!(is_text(&text.shows(&[r"odd\u{1b}\u{9b}", r#""red\u{1b}[31m\u{9b}"()"#]).output));
    let json = folder.run(&format!("list {path} 'red*' --json")).output;
    assert!(is_text(&json));
    assert!(serde_json::from_str::<Value>(&json).unwrap()["modules"][0]["path"].as_str().unwrap().ends_with(path));
}

#[test]
fn output_to_a_closed_pipe_ends_quietly() {
    let folder = built(C);
    for options in [&["*"][..], &["*", "--json"], &["main"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut list = folder.command(folder.monitor_path());
        let ended = list.args(["list", "prog"]).args(options).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((ended.status.code(), ended.stderr), (Some(0), Vec::new()));
    }
}

#[test]
fn what_is_no_program_is_refused() {
    let folder = built("gcc -c other.c; head -c 3000 /bin/sh >cut");
    folder.run("list absent").expect(2, &["cannot read absent"]);
    folder.run("list mail.c").expect(2, &["cannot read", "mail.c"]);
    folder.run("list other.o").expect(2, &["neither a program nor a shared library"]);
    folder.run("list cut").expect(2, &["cannot read"]);
    folder.run("list .").expect(2, &["it is not a file"]);
    folder.run("list /bin/sh ''").expect(2, &["the pattern is empty"]);
}
