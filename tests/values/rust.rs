//! The types of Rust's standard library.

use crate::{assert_undefined, assert_values, built, check};

const VALUES: &[(&str, &str)] = &[
    ("all.text, #all.text, #all.empty", "héllo 6 0"),
    ("all.borrowed, #all.borrowed, all.borrowed[0], all.borrowed.vec.len", "borrowed 8 98 8"),
    ("all.boxed_text, all.shared_text, all.counted_text", "boxed shared counted"),
    ("all.path, all.path_view", "/tmp/a /tmp/b"),
    ("all.items[1].id, all.names[1], #all.units", "2 grace 7"),
    ("#all.vector, all.vector[2], #all.array, all.array[1]", "3 -3 2 9"),
    ("#all.boxed_slice, all.boxed_slice[2], #all.shared_slice, all.shared_slice[1]", "3 12 2 14"),
    ("all.boxed.id, all.counted.id, all.counted.ptr", "3 4 99"),
    ("#all.shared, all.shared[0].id, all.aligned.0", "1 15 16"),
    ("all.locked, all.guard.id, all.pinned.id", "-17 5 18"),
    ("all.erased == all.item, ((Item *)all.erased).id", "1 6"),
    ("all.maybe is Some, all.maybe.Some", "1 some"),
    ("all.pair.Some.0, all.pair.Some.1, all.maybe.Some.0", "22 23 some"),
    ("all.cell.value.value, all.counted.value.value.id", "19 4"),
    ("all.cell, all.nonzero, all.number, all.flag, all.current.id", "19 20 -21 1 6"),
    ("#all.map, #all.set, #all.tree, #all.ordered, #all.deque, #all.heap", "1 2 3 4 5 6"),
];

#[test]
fn the_standard_types_are_read() {
    for level in [0, 2] {
        let folder = built("library.rs", &format!("rustc --edition 2021 -g -C opt-level={level}"));
        assert_values(&folder, "library::look(all)", VALUES);
        assert_values(
            &folder,
            "after library::consume(text)",
            &[("text, #text", "the original text 17"), ("#ret", "11")],
        );
        assert_undefined(
            &folder,
            "library::damaged(too_long, wild)",
            &[("#too_long", "the length 10 is out of range"), ("wild == \"a\"", "cannot read memory")],
        );
        let keys = "slice on name
            state start { on library::take(name) -> taken }
            state taken { on library::give(name) fail \"given: {name}\" }";
        check(&folder, "", keys).expect(66, &["given: borrowed"]);
    }
}
