//! Go's strings, slices, maps, channels and interfaces.

use crate::{assert_refused, assert_undefined, assert_values, built, check};

const VALUES: &[(&str, &str)] = &[
    ("all.name, #all.name, all.name[0]", "gopher 6 103"),
    ("#all.names, all.names[1], all.names.cap", "2 grace 2"),
    ("all.empty == nil, all.none == nil, #all.none", "0 1 0"),
    ("#all.array, all.array[1]", "2 -9"),
    ("#all.table, #all.noTable, all.noTable == nil", "3 0 1"),
    ("#all.queue, #all.noQueue, all.queue != nil", "1 0 1"),
    ("all.ok == nil, all.end == nil, all.typedNil == nil, all.nothing == nil, all.boxed == nil", "1 0 0 1 0"),
    ("all.end == io.EOF, all.other == io.EOF, all.ok == io.EOF", "1 0 0"),
    ("all.first == all.again, all.first == main.ErrFirst, all.first == all.second", "1 1 0"),
    ("all.conn == all.boxed, all.conn == all.pointer, ((main.Conn *)all.conn).id, held.id", "1 1 7 7"),
    ("io.SeekEnd, fs.ErrClosed != nil", "2 1"),
    ("all.count, all.flag", "-4 1"),
    ("all.both.id, all.both.Deep.id", "2 1"),
];

#[test]
fn the_built_in_types_are_read() {
    for go in std::env::var("GO_TOOLCHAINS").unwrap_or_else(|_| "go".into()).split(':') {
        let folder = built("library.go", &format!("{go} build"));
        assert_values(&folder, "main.look(all, all.boxed as held : *main.Conn)", VALUES);
        assert_undefined(
            &folder,
            "main.damaged(tooLong, wild)",
            &[("#tooLong", "the length 3 is out of range"), ("#wild", "cannot read memory"), ("wild == \"\"", "")],
        );
        let keys = "slice on conn
            state start { on main.take(err as conn) -> taken }
            state taken { on main.give(conn) fail \"given\" }";
        check(&folder, "", keys).expect(66, &["given"]);
        assert_refused(
            &folder,
            &[
                ("on main.look(all) [all.boxed == 5] { }", &["is an interface"]),
                ("on main.look(all) [all.boxed.id] { }", &["is an interface", "(main.Conn *)all.boxed"]),
            ],
        );
    }
}

#[test]
fn a_message_shows_the_whole_strings_of_the_violating_event() {
    let folder = harness::Folder::with(&[(
        "main.go",
        "package main
         //go:noinline
         func open(id int, path, mode string) int { return id + len(path) + len(mode) }
         func main() { open(7, \"/an/earlier/path\", \"r\"); open(7, \"/a/path/that/no/history/has/room/for\", \"\") }",
    )]);
    folder.shell("go build -o prog main.go");
    let message = "7 opens /a/path/that/no/history/has/room/for as <>";
    for (keys, event) in [("", "main.open"), ("slice on id", "main.open"), ("slice on id", "after main.open")] {
        let rule =
            format!("on {event}(id, path, mode) [#mode > 0] {{ }} else fail \"{{id}} opens {{path}} as <{{mode}}>\"");
        check(&folder, "--record run.jsonl", &format!("{keys}\n{rule}")).expect(66, &[message]);
        crate::replay(&folder, "run.jsonl").expect(1, &[message]);
    }
}
