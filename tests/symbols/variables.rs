//! Checks the sites of lines, global variables, types, and the unwinding of stacks.

use propmon::internals::target::symbols::TypeShape;

use crate::build::Program;
use crate::stepper::Stepper;

const BUILDS: [&str; 6] = ["gcc -O0", "gcc -O2", "gcc -O3 -gdwarf-4", "gcc -O2 -flto", "clang -O0", "clang -O2"];

fn build(options: &str) -> Program {
    Program::build(&format!("{options} -g state.c other.c -o prog"))
}

#[test]
fn each_execution_of_a_line_is_one_event() {
    for options in BUILDS {
        let program = build(options);
        let stepper = Stepper::start(&program, "run");
        let sites = |name| {
            let sites = stepper.module.line("state.c", program.line("state.c", name)).unwrap();
            sites.into_iter().map(move |site| (name, site))
        };
        let sites: Vec<_> = ["limit", "turn", "amount", "spins"].into_iter().flat_map(sites).collect();
        assert!(stepper.module.line("state.c", 1).unwrap().is_empty());
        assert!(stepper.module.line("ate.c", program.line("state.c", "turn")).unwrap().is_empty());
        let expected = ["limit(2)", "turn(0)", "amount(10)", "turn(1)", "amount(11)", "amount(2)", "spins(3)"];
        assert_eq!(stepper.events(&sites), expected, "{options}");
    }
}

/// The expected counts come from the unoptimised build, which runs every line as it is written.
#[test]
fn lines_survive_loop_and_branch_transformations() {
    let counts = |options: &str| {
        let program = Program::build(&format!("{options} -g shapes.c -o prog"));
        let stepper = Stepper::start(&program, "run");
        let markers = ["counted", "unswitched", "threaded", "unrolled", "macro", "stored"];
        let sites = |marker| {
            let sites = stepper.module.line("shapes.c", program.line("shapes.c", marker)).unwrap();
            sites.into_iter().map(move |site| (marker, site))
        };
        let sites: Vec<_> = markers.into_iter().flat_map(sites).collect();
        let events = stepper.events(&sites);
        markers.map(|marker| events.iter().filter(|event| event.starts_with(marker)).count())
    };
    let expected = counts("gcc -O0");
    for options in ["gcc -O1", "gcc -O2", "gcc -O3", "gcc -Os", "clang -O0", "clang -O1", "clang -O2", "clang -O3"] {
        assert_eq!(counts(options), expected, "{options}");
    }
}

#[test]
fn globals_have_their_types_and_values() {
    for options in BUILDS {
        let program = build(options);
        let stepper = Stepper::start(&program, "run");
        let module = &stepper.module;
        let near = module.function("run").unwrap().sites[0].unit;
        let show = |name| stepper.show(&module.global(name, near).unwrap().unwrap());
        assert_eq!(show("grid"), "{{1 2 3} {4 5 6}}", "{options}");
        assert_eq!(show("flags"), "{5 300 -2 7 7}", "{options}");
        assert_eq!(show("handle"), "&{42}", "{options}");
        assert_eq!(show("per_thread"), "77", "{options}");
        assert_eq!(show("shared_name"), "1", "{options}");
        assert!(module.global("shared_name", None).unwrap_err().to_string().starts_with("`shared_name` is ambiguous"));
        assert!(module.global("missing", near).unwrap().is_none());
        assert_eq!(module.enumerator("BELOW", near).unwrap(), Some(-2));
        assert_eq!(module.enumerator("ABOVE", None).unwrap(), Some(200));
        assert!(module.global_names().contains(&"BELOW".into()) && module.function_names().contains(&"add".into()));
        assert!(module.source_files().iter().any(|file| file.ends_with("/other.c")));

        let grid = module.describe(module.global("grid", None).unwrap().unwrap().type_id.unwrap()).unwrap();
        let TypeShape::Array { element, length: Some(2) } = grid.shape else { panic!("{grid:?}") };
        assert_eq!((grid.name.as_str(), module.describe(element).unwrap().size), ("int[2][3]", 12));
    }
}

#[test]
fn globals_without_debug_information_are_words() {
    let stepper = Stepper::start(&Program::build("gcc -O2 state.c other.c -o prog"), "run");
    assert_eq!(stepper.show(&stepper.module.global("per_thread", None).unwrap().unwrap()), "77");
    assert!(stepper.module.global("shared_name", None).is_err());
}

#[test]
fn go_globals_need_no_package_near_its_functions() {
    let module = Program::build("go build -o prog queue.go").module();
    let near = module.function("main.run").unwrap().sites[0].unit;
    let place = |name, near| module.global(name, near).unwrap().map(|global| global.location);
    assert!(place("main.sink", None).is_some() && place("sink", None).is_none());
    assert_eq!(place("sink", near), place("main.sink", None));
}

#[test]
fn cpp_globals_and_enumerators_are_scoped() {
    for options in ["g++ -gdwarf-4", "g++ -gdwarf-5", "clang++ -g"] {
        let stepper = Stepper::start(&Program::build(&format!("{options} names.cpp -o prog")), "run");
        let module = &stepper.module;
        assert_eq!(stepper.show(&module.global("Owner::made", None).unwrap().unwrap()), "3");
        let names = ["geometry::FLAT", "geometry::Unit::Inch", "geometry::Inch", "FLAT"];
        assert_eq!(names.map(|name| module.enumerator(name, None).unwrap()), [Some(2), Some(25), None, None]);
    }
}

#[test]
fn stacks_unwind_through_signals_and_inlined_calls() {
    for options in ["gcc -O0", "gcc -O2", "clang -O2", "gcc -O2 -static", "gcc -O2 -fno-asynchronous-unwind-tables"] {
        let program = build(options);
        let mut stack = Stepper::start(&program, "handler").backtrace();
        stack.retain(|(name, _)| ["handler", "interrupt", "main", "_start"].contains(&name.as_str()));
        assert_eq!(stack.len(), 4, "{options}: {stack:?}");
        assert_eq!(stack[1], ("interrupt".into(), program.line("state.c", "raises")));
        assert_eq!(stack[2], ("main".into(), program.line("state.c", "interrupts")));
    }
}
