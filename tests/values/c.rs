//! Casts, and the strings of C.

use crate::{assert_refused, assert_undefined, assert_values, built, check};

#[test]
fn a_cast_gives_a_pointer_a_type_of_the_program() {
    let folder = built("callbacks.c", "gcc -g -O2");
    assert_values(
        &folder,
        "look(job, jobs, counts, longs, small, arg 0 as typed : const struct job *)",
        &[
            ("((struct job *)job)->next->id", "2"),
            ("((job*) job)->owner", "ada"),
            ("typed->next->owner", "grace"),
            ("((struct job **)jobs)[1]->id", "2"),
            ("((tally_t *)counts)->total", "77"),
            ("*(unsigned long *)counts + *(long *)longs", "72"),
            ("((struct job *)((void **)jobs)[0])->id", "1"),
            ("(long)small", "-3"),
            ("(int)small - 1", "-4"),
            ("(u8)(small), (u8)300, (u8)*numbers", "253 44 251"),
            ("(char *)typed->owner == \"ada\"", "1"),
        ],
    );
    assert_refused(
        &folder,
        &[
            ("on look(job) [((struct jab *)job)->id] { }", &["has no type `struct jab`"]),
            ("on look(job) [job->id] { }", &["has no fields", "((struct job *)arg)->id"]),
            ("on look(job : struct job *) [job->ib] { }", &["did you mean `id`", "`id`, `owner`, `next`, `tag`"]),
        ],
    );
}

#[test]
fn a_c_string_has_a_length_and_an_array_keeps_its_own() {
    let folder = built("callbacks.c", "gcc -g -O2");
    assert_values(
        &folder,
        "look(job : struct job *, job->owner as owner : str)",
        &[("#job->owner", "3"), ("#job->tag", "8"), ("#owner", "3"), ("owner[#owner - 2]", "100")],
    );
    assert_undefined(
        &folder,
        "look(none, first.owner as owner : str)",
        &[("#none", "cannot read memory at 0x0"), ("owner[3]", "the index 3 is out of range")],
    );
}

#[test]
fn strings_are_measured_compared_searched_and_kept_as_the_c_library_does() {
    let property = r#"slice on one
        initialization { kept = "" }
        on look(one : str, two : str, length, order, starts, ends, holds) [
          #one == length and (one > two) - (one < two) == order and (kept == "" or kept == one and kept[0] == one[0])
          and starts_with(one, two) == starts and ends_with(one, two) == ends and contains(one, two) == holds
        ] { kept = one } else fail"#;
    let folder = built("pairs.c", "gcc -g -O2");
    check(&folder, "", property).expect(0, &[]);
    assert_eq!(folder.verdict_and_events(), ("satisfied".to_owned(), 20_000));
}
