//! The types of libstdc++ and libc++.

use harness::Folder;

use crate::{assert_refused, assert_undefined, assert_values, built, check};

const VALUES: &[(&str, &str)] = &[
    ("all.empty", ""),
    ("all.brief", "abc"),
    ("all.full", "exactly fifteen"),
    ("#all.empty + #all.brief + #all.zero", "6"),
    ("all.zero == \"a\"", "0"),
    ("#all.lengthy", "100001"),
    ("all.lengthy[99998]", "255"),
    (
        "all.lengthy != \"\", \"xy\" > all.lengthy, starts_with(all.lengthy, \"xx\"), ends_with(all.lengthy, \"xy\")",
        "1 1 1 1",
    ),
    ("all.view", "bcd"),
    ("all.path", "/tmp/a"),
    ("all.points[#all.points - 1].y", "5"),
    ("(sum i : 0 <= i < #all.names : #all.names[i])", "41"),
    ("all.names[0] < all.brief", "0"),
    ("#all.span * 100 + all.span[0]", "205"),
    ("#all.fixed * 100 + all.fixed[2]", "306"),
    ("#all.pair * 100 + all.pair[0]", "199"),
    ("all.owned->x + (*all.pooled).x + all.many[1]", "40"),
    ("all.moved == NULL and all.owned and not all.moved", "1"),
    ("all.node->_M_ptr + all.node->__ptr_", "37"),
    ("all.node->children[0].__ptr_ + #all.node->children[0].children", "21"),
    ("*all.label", "shared"),
    ("all.label == \"shared\" and #all.label == 6", "1"),
    ("all.referred.z", "9"),
    ("all.nought != NULL and *all.nought == 0 and all.nothing == NULL", "1"),
    ("if all.nickname then *all.nickname else \"none\"", "nick"),
    ("abs(all.count) + all.flag + all.level", "24.5"),
    ("all.current->y", "8"),
    ("#all.list, #all.deque, #all.queue, #all.map, #all.set, #all.table", "3 700 2 1 4 2"),
];

fn reads_every_type(folder: &Folder) {
    assert_values(folder, "look(all)", VALUES);
    // Members of each kind hide the globals of the same names.
    assert_values(
        folder,
        "after Tank::fill(amount)",
        &[("old(level), level, name", "2 3 tank"), ("made, LARGE, MOST", "5 90 100")],
    );
    assert_values(
        folder,
        "after consume(text, values)",
        &[("text", "a string that lives on the heap"), ("#text + #values + old(values[2])", "37")],
    );
    assert_undefined(
        folder,
        "damaged(all)",
        &[
            ("#all->too_long", "the length 70 is out of range"),
            ("contains(all->too_long, \"b\")", ""),
            ("#all->wild", "cannot read memory"),
            ("all->wild == \"a\"", "cannot read memory"),
            ("all->endless == \"a\"", "cannot read memory"),
            ("#all->backwards", "the length -13 is out of range"),
            ("all->backwards[0]", "the length -13 is out of range"),
            ("(forall i : 0 <= i < #all->nowhere : true)", "cannot read memory"),
        ],
    );
    assert_undefined(
        folder,
        "look(all)",
        &[("*all.nothing", "an optional is empty"), ("all.points[2].x", "index 2"), ("all.moved->x", "at 0x0")],
    );
}

#[test]
fn libstdcxx_is_read_as_gcc_describes_it() {
    let folder = built("library.cpp", "g++ -std=c++20 -g -O1");
    reads_every_type(&folder);
    assert_values(
        &folder,
        "look(all)",
        &[("#all.wide * 1000 + all.wide[1]", "4105"), ("all.brief._M_dataplus._M_p", "abc")],
    );

    // A string is one key in any of its forms, and a smart pointer is the pointer.
    let keys = "slice on name, node
        state start { on take(name, node) -> taken }
        state taken { on give(name, node) fail \"given: {name}\" }";
    check(&folder, "", keys).expect(66, &["given: a name that is too long for the object"]);

    assert_refused(
        &folder,
        &[
            ("on look(all) [#all.bits] { }", &["whose layout is not known"]),
            ("on look(all) [all.nought == 5] { }", &["`*all.nought`"]),
            ("on look(all) [all.map[1]] { }", &["the elements of `all.map` cannot be read"]),
            ("on look(all) [all.points] { }", &["`#all.points` is its length"]),
            ("on look(all) [all.owned->w] { }", &["`Point` has no field `w`", "`x`, `y`, `z`"]),
            ("on after consume(values) [values[0]] { }", &["old(values[0])"]),
            ("slice on k\non look(all.nought as k) { }", &["cannot be a key"]),
            ("invariant few { return #registry < level }", &["cannot see this length change"]),
            ("invariant same { return motto == \"full\" }", &["cannot see the writes behind a pointer"]),
            ("on Tank::fill() [serial] { }", &["of a virtual base"]),
            ("on Tank::fill() [levle] { }", &["did you mean `level`", "`level`, `name`"]),
            (&format!("on look(all) [all.node{}.__ptr_] {{ }}", ".children[0]".repeat(40)), &["too many containers"]),
        ],
    );
}

/// Clang only declares `std::string` unless it is given `-fstandalone-debug`.
#[test]
fn libstdcxx_is_read_as_clang_describes_it() {
    reads_every_type(&built("library.cpp", "clang++ -std=c++20 -g -O1"));
}

#[test]
fn libcxx_is_read() {
    for flags in ["", "-fstandalone-debug"] {
        reads_every_type(&built("library.cpp", &format!("clang++ -std=c++20 -stdlib=libc++ -g -O1 {flags}")));
    }
}

#[test]
fn a_view_of_fmt_is_a_string_that_ends_at_its_size() {
    let source = "namespace fmt { inline namespace v10 {
          template <class Char> struct basic_string_view { const Char *data_; unsigned long size_; };
        } }
        __attribute__((noipa)) void show(fmt::basic_string_view<char> text) {}
        int main() { show({\"user password\", 4}); }";
    let folder = harness::Folder::with(&[("main.cpp", source)]);
    folder.shell("g++ -g -O2 main.cpp -o prog");
    assert_values(&folder, "show(text)", &[("text, #text, contains(text, \"password\")", "user 4 0")]);
}
