//! Checks that each source-level call is one event, with the right values.

use propmon::internals::target::symbols::{Convention, Location, SiteKind};

use crate::build::Program;
use crate::stepper::Stepper;

/// The events that happen during the function `run`, for the functions that are named in `expected`.
pub fn calls(program: &Program, run: &str, expected: &[&str]) -> Vec<String> {
    let stepper = Stepper::start(program, run);
    let mut names: Vec<_> = expected.iter().map(|event| event.rsplit_once('(').unwrap().0).collect();
    names.sort();
    names.dedup();
    let sites = |name| stepper.module.function(name).unwrap().sites.into_iter().map(move |site| (name, site));
    let sites: Vec<_> = names.into_iter().flat_map(sites).collect();
    stepper.events(&sites)
}

/// Builds a program by `recipe`, and asserts that the events during its function `run` are exactly those `expected`.
pub fn assert_exact(recipe: &str, run: &str, expected: &[&str]) {
    assert_eq!(calls(&Program::build(recipe), run, expected), expected, "{recipe}");
}

/// Splits an event into the function's name and its values. A value in braces stays whole.
fn words(event: &str) -> Vec<&str> {
    let mut depth = 0;
    let separates = |character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        depth == 0 && "( )=".contains(character)
    };
    event.split(separates).filter(|word| !word.is_empty()).collect()
}

/// Checks the events as `assert_exact` does, but lets a value be optimised out, and an inlined copy have no result. An
/// expected `&*` matches any pointer.
fn assert_never_wrong(recipe: &str, run: &str, expected: &[&str]) {
    let found = calls(&Program::build(recipe), run, expected);
    let agrees = |(found, expected): (&String, &&str)| {
        let mut pairs = words(found).into_iter().zip(words(expected));
        pairs.all(|(found, expected)| found == expected || found.contains('?') || expected == "&*")
    };
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(agrees), "{recipe}: {found:#?}");
}

pub const CONVENTION: [&str; 10] = [
    "narrow(-1 200 -3 true)=196",
    "many(1 2 3 4 5 6 7 -8 0.5 1.5)=22",
    "mixed({1 2} {0.5 3} {1.5 2.5 3.5} 4)={8 10}",
    "large({{1 2 3}} 4)={{5 2 3}}",
    "spills(1 2 3 4 5 {6 7} 8)=36",
    "odd(_ {1 2} {5 300} _ 9)=320",
    "escapes(1 2)=4",
    "variadic(2)=30",
    "tail(2 0)=3",
    "tail(1 2)=3",
];

#[test]
fn parameters_and_results_follow_the_c_convention() {
    for compiler in ["gcc", "clang"] {
        for options in ["-O0", "-O1", "-O2", "-O3 -gdwarf-4", "-O0 -fomit-frame-pointer -no-pie"] {
            assert_exact(&format!("{compiler} -g {options} convention.c -o prog"), "run", &CONVENTION);
        }
    }
}

const OPTIMISED: [&str; 21] = [
    "scale(37 1)=38",
    "scale(37 2)=76",
    "second(&{1 2} 5 1)=3",
    "second(&{1 2} 5 2)=4",
    "ignored(1)=8",
    "ignored(2)=9",
    "reserve(1)",
    "reserve(20)",
    "reserve(2)",
    "reserve(40)",
    "rejoined(1)",
    "rejoined(90)",
    "record(0 1)",
    "record(1 2)",
    "record(2 2)",
    "record(3 1)",
    "countdown(2)",
    "twice(1)=2",
    "twice(2)=4",
    "addressed(3 1)=5",
    "addressed(3 2)=6",
];

#[test]
fn clones_parts_and_inlined_copies_count_once() {
    for options in ["gcc -O0", "clang -O0"] {
        assert_never_wrong(&format!("{options} -g optimised.c -o prog"), "run", &OPTIMISED);
    }
    for options in ["gcc -O1", "gcc -O2", "gcc -O3", "gcc -Os", "gcc -O2 -flto", "gcc -O2 -gdwarf-4", "clang -O2"] {
        assert_never_wrong(&format!("{options} -g optimised.c -o prog"), "run", &OPTIMISED);
    }
}

#[test]
fn clones_and_inlined_copies_keep_their_values() {
    let kept: Vec<_> = OPTIMISED.into_iter().filter(|it| it.starts_with("scale") || it.starts_with("re")).collect();
    for options in ["gcc -O0", "gcc -O2", "clang -O0", "clang -O2"] {
        assert_exact(&format!("{options} -g optimised.c -o prog"), "run", &kept);
    }
}

#[test]
fn an_unrolled_loop_enters_its_inlined_copy_each_time() {
    for options in ["gcc -O2", "gcc -O3", "clang -O2"] {
        let expected = ["record(0 1)", "record(1 1)", "record(2 1)", "record(3 1)"];
        assert_never_wrong(&format!("{options} -g optimised.c -o prog"), "unrolled", &expected);
    }
}

/// The expected events come from the unoptimised build, which makes every call as it is written.
#[test]
fn inlined_copies_survive_loop_and_branch_transformations() {
    let names = ["put()", "check()", "fill()", "forward()"];
    let expected = calls(&Program::build("gcc -g shapes.c -o prog"), "run", &names);
    let expected: Vec<_> = expected.iter().map(String::as_str).collect();
    for compiler in ["gcc", "clang"] {
        for level in ["-O1", "-O2", "-O3", "-Os"] {
            assert_never_wrong(&format!("{compiler} -g {level} shapes.c -o prog"), "run", &expected);
        }
    }
}

/// Whether the fixture reaches a site of the function `name` that has an obstacle. If not, this asserts that it passes
/// the function's sites `count` times.
fn is_doubted(program: &Program, name: &str, count: usize) -> bool {
    let stepper = Stepper::start(program, "run");
    let sites = stepper.module.function(name).unwrap().sites;
    let sites: Vec<_> = sites.into_iter().map(|it| (if it.obstacle.is_some() { "doubt" } else { name }, it)).collect();
    let events = stepper.events(&sites);
    let is_doubted = events.iter().any(|event| event.starts_with("doubt"));
    assert!(is_doubted || events.len() == count, "{events:?}");
    is_doubted
}

#[test]
fn merged_and_threaded_calls_are_counted_or_doubted() {
    for options in ["gcc -O0", "gcc -O2", "clang -O0", "clang -O2"] {
        let program = Program::build(&format!("{options} -g merged.c -o prog"));
        for (name, count) in [("nested", 3), ("hidden", 3), ("passed", 3), ("threaded", 2)] {
            assert!(!is_doubted(&program, name, count) || options.ends_with("-O2"), "{options}: {name}");
        }
        assert!(!is_doubted(&program, "bystander", 6), "{options}");
    }
}

#[test]
fn a_clone_without_debug_information_is_not_guessed_at() {
    for level in ["-g0", "-g1"] {
        let module = Program::build(&format!("gcc -O2 {level} optimised.c -o prog")).module();
        let clone = &module.function("scale").unwrap().sites[0];
        assert!(clone.described && clone.parameters[0].1.location == Location::OptimisedOut);
        assert!(!module.function("run").unwrap().sites[0].described);
    }
}

#[test]
fn wrappers_of_imported_functions_are_not_sites() {
    for compiler in ["gcc", "clang"] {
        let module = Program::build(&format!("{compiler} -g -O2 -D_FORTIFY_SOURCE=2 linking.c -o prog")).module();
        assert!(module.function("read").unwrap().sites.is_empty(), "{compiler}");
    }
}

#[test]
fn aliases_versions_and_folded_functions_are_told_apart() {
    let module =
        Program::build("gcc -g -O2 -ffunction-sections -fuse-ld=gold -Wl,--icf=all linking.c -o prog").module();
    let original = module.function("original").unwrap();
    let alias = module.function("alias").unwrap();
    assert_eq!((original.sites.len(), alias.sites[0].address), (1, original.sites[0].address));
    assert!(original.folded_with.is_empty() && alias.folded_with.is_empty());
    assert_eq!(module.function("left").unwrap().folded_with, ["right"]);
    let merged = Program::build("gcc -g -O2 linking.c -o prog").module();
    assert_eq!(merged.function("kept").unwrap().folded_with, ["merged"]);
    assert_eq!(merged.function("merged").unwrap().folded_with, ["kept"]);
    let kinds = |name| module.function(name).unwrap().sites.iter().map(|site| site.kind).collect::<Vec<_>>();
    assert_eq!(kinds("chosen"), [SiteKind::Resolver]);
    assert_eq!(kinds("versioned"), [SiteKind::Entry; 2]);
}

#[test]
fn cpp_names_and_classes() {
    let expected = [
        "geometry::scale(1)=2",
        "geometry::scale(0.5 &4)=2",
        "maths::twice(3)=6",
        "maths::twice(1.5)=3",
        "maths::Box<long>::put(&{0} 4)",
        "Owner::Owner(&* 5)",
        "take({5} {} {6} 7)={18}",
        "Owner::Owner(&* 18)",
        "Shape::~Shape(&*)",
        "hidden(1 2)=3",
    ];
    for options in ["g++ -O0", "g++ -O2", "g++ -O2 -fdebug-types-section", "clang++ -O0", "clang++ -O2"] {
        assert_never_wrong(&format!("{options} -g names.cpp -o prog"), "run", &expected);
    }
    assert_exact("g++ -O0 -g names.cpp -o prog", "run", &expected[..5]);
    let module = Program::build("g++ -O2 names.cpp -o prog").module();
    let counts =
        ["maths::twice", "maths::Box<long>::put", "scale"].map(|name| module.function(name).unwrap().sites.len());
    assert_eq!(counts, [2, 1, 0]);
}

#[test]
fn rust_paths_methods_and_generics() {
    let expected = [
        "bank::Account::deposit(&{10} -3)=7",
        "bank::Account::audit(&{7} 'may' true)=10",
        "bank::twice(4)=8",
        "bank::twice(1.5)=3",
        "bank::spread({1 2} {{3 4 5}} 6)={{4 6 11}}",
        "bank::after_enum({} 2 true 3)=6",
        "bank::foreign({1 2} 3)=6",
        "bank::inlined(1 2)",
    ];
    for options in ["", "-C symbol-mangling-version=v0"] {
        assert_exact(&format!("rustc -g {options} bank.rs -o prog"), "bank::run", &expected);
    }
    assert_exact("rustc -g -O bank.rs -o prog", "bank::run", &expected[..4]);
}

#[test]
fn a_short_rust_path_must_fit_one_function() {
    let module = |name| format!("mod {name} {{ pub struct Jar; impl Jar {{ pub fn open() {{}} }} }}");
    let source = format!("{} {} fn main() {{ a::Jar::open(); b::Jar::open() }}", module("a"), module("b"));
    let Program { folder } = Program::build(&format!("echo '{source}' > jars.rs; rustc -g jars.rs -o prog"));
    folder.monitor("-e 'on a::Jar::open() { }' -- ./prog").expect(0, &["(1 event"]);
    folder.monitor("-e 'on Jar::open() { }' -- ./prog").expect(125, &["jars::a::Jar::open", "jars::b::Jar::open"]);
}

#[test]
fn go_functions_methods_and_generics() {
    let expected = [
        "main.(*Queue).Push(&{1} 'job' 0.5 {2 3})=10",
        "main.add(2 4)=6",
        "main.identity(7)=7",
        "main.onStack({1 2} 3)={4 2}",
    ];
    assert_exact("go build -o prog queue.go", "main.run", &expected);
    // Older versions of Go leave blank parameters out of the debug information, so no position from there on is known.
    let blank = calls(&Program::build("go build -o prog queue.go"), "main.run", &["main.blank()"]);
    let unknown = format!("main.blank({}2 4)=6", "? ".repeat(16));
    assert!(blank == [unknown] || blank == ["main.blank(1 2 3 4)=6"], "{blank:?}");
    assert_exact("go build -buildmode=pie -o prog queue.go", "main.run", &expected);
}

#[test]
fn stripped_go_has_its_own_table() {
    let program = Program::build("go build -ldflags='-s -w' -o prog queue.go");
    let module = program.module();
    assert!(module.is_go());
    assert_eq!(module.function("main.blank").unwrap().sites[0].convention, Convention::Go);
    let events = calls(&program, "main.run", &["main.add()", "main.identity()", "main.note()"]);
    assert_eq!(
        events.iter().map(|it| it.split('(').next().unwrap()).collect::<Vec<_>>(),
        ["main.add", "main.note", "main.identity"]
    );
    assert_eq!(module.line("queue.go", program.line("queue.go", "inlined")).unwrap().len(), 1);
    let stack = Stepper::start(&program, "main.identity").backtrace();
    let names: Vec<_> = stack.iter().map(|(name, _)| name.as_str()).skip(1).collect();
    assert_eq!(names, ["main.note", "main.run", "main.main", "runtime.main", "runtime.goexit"]);
    assert_eq!(stack[1].1, program.line("queue.go", "inlined"));
}
