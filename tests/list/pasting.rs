//! Every name that is listed can be pasted into a rule. Most of these programs is their language's standard library,
//! which has far stranger names than a fixture would.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use harness::Folder;
use propmon::internals::analysis::lint::{self, Finding, FindingKind, Program};
use propmon::internals::lang::{Input, MAX_PARAMETERS};
use serde_json::Value;

use crate::{C, CPP, GO, RUST, STRIPPED_GO, built};

/// Parts of the findings about a name that was understood, and that optimisation has made impossible to observe.
const OBSTACLES: [&str; 4] = ["an inlined call of", "merged", "became a loop", "not in their usual places here"];

fn text<'a>(object: &'a Value, member: &str) -> &'a str {
    object[member].as_str().unwrap()
}

fn items<'a>(object: &'a Value, member: &str) -> &'a [Value] {
    object[member].as_array().unwrap()
}

/// Rules for `event` that bind all the `values`.
fn binding(event: &str, values: &[String]) -> Vec<String> {
    let rule = |values: &[String]| {
        let bound = values.iter().enumerate().map(|(number, value)| format!("{value} as value_{number}"));
        format!("on {event}({}) fail", Vec::from_iter(bound).join(", "))
    };
    if values.is_empty() { vec![rule(&[])] } else { values.chunks(MAX_PARAMETERS).map(rule).collect() }
}

/// The name of the type whose fields follow a value of the type `name`, if that is a pointer or a reference.
fn pointee(name: &str) -> &str {
    let name = ["&mut ", "&", "*mut ", "*const ", "*", "const "]
        .iter()
        .fold(name, |it, sign| it.strip_prefix(sign).unwrap_or(it));
    name.strip_suffix(" *").or(name.strip_suffix(" &")).unwrap_or(name)
}

/// Rules that use every function, parameter, probe and global of `module`, and every field and constant of the types
/// of its parameters. `anywhere` is an event for the globals.
fn rules(module: &Value, libraries: &[Value], anywhere: &str) -> Vec<String> {
    // A name with `::` also covers a library's copies, which may lack debug information and so the parameters' names.
    let elsewhere = libraries.iter().flat_map(|library| items(library, "functions"));
    let mut elsewhere = BTreeSet::from_iter(elsewhere.map(|function| text(function, "name")));
    // A name of Go's also covers the packages whose import paths end in its own.
    for name in items(module, "functions").iter().map(|function| text(function, "name")) {
        elsewhere.extend(name.match_indices('/').map(|(at, _)| &name[at + 1..]));
    }
    let names = |object, member| items(object, member).iter().map(|value| text(value, "name").to_owned());
    let mut types = BTreeMap::<_, Vec<_>>::new();
    for type_ in items(module, "types") {
        types.entry(text(type_, "name")).or_default().push(type_);
    }
    let mut rules = Vec::new();
    for namesakes in items(module, "functions").chunk_by(|one, other| one["name"] == other["name"]) {
        let name = text(&namesakes[0], "name");
        if namesakes.len() > 1 {
            rules.extend(binding(name, &[]));
        }
        for function in namesakes.iter().filter(|it| namesakes.len() == 1 || it["overload"].is_string()) {
            // A template's method that is never used has no code in any file, and so no calls.
            if function["dispatch"] == "abstract" && function["overload"].as_str().is_some_and(|it| it.contains(">::"))
            {
                continue;
            }
            let mut values = Vec::new();
            for parameter in items(function, "parameters").iter().filter(|_| !elsewhere.contains(name)) {
                let (parameter, type_name) = (text(parameter, "name"), text(parameter, "type"));
                values.push(parameter.to_owned());
                let is_pointer = |type_: &Value| type_["typedef_of"].as_str().is_some_and(|it| it.ends_with('*'));
                // The implementations of a method have types of their own. So have the instances of a generic function
                // of Go's, and the lambdas in one function.
                if function["dispatch"] != "abstract"
                    && !type_name.contains("go.shape")
                    && parameter != "__closure"
                    && let Some([type_]) = types.remove(pointee(type_name)).as_deref()
                    && !(is_pointer(type_) && type_name.ends_with('*'))
                {
                    values.extend(names(type_, "fields").map(|field| format!("{parameter}.{field}")));
                    values.extend(names(type_, "constants"));
                }
            }
            rules.extend(binding(function["overload"].as_str().unwrap_or(name), &values));
        }
    }
    for probe in items(module, "probes") {
        rules.extend(binding(&format!("usdt {}", text(probe, "name")), &Vec::from_iter(names(probe, "arguments"))));
    }
    let globals = items(module, "globals").iter().filter(|global| global["only_in"].is_null());
    rules.extend(binding(anywhere, &Vec::from_iter(globals.map(|global| text(global, "name").to_owned()))));
    rules
}

/// Looks up all that is listed for the file `prog` as a run would. There must be `least` rules for that, or more.
#[track_caller]
fn assert_all_can_be_pasted(folder: &Folder, anywhere: &str, least: usize) {
    let listing: Value = serde_json::from_str(&folder.run("list prog '*' --json").has_status(0).output).unwrap();
    let (module, libraries) = items(&listing, "modules").split_first().unwrap();
    let rules = rules(module, libraries, anywhere);
    assert!(rules.len() >= least, "only {} rules", rules.len());
    let mut program = Program::open(&folder.path("prog")).unwrap();
    let mut refused = BTreeSet::new();
    for rule in &rules {
        let contents = Input::new("pasted", "pasted", rule).contents().map_err(anyhow::Error::from);
        match contents.and_then(|contents| lint::check(&contents, Some(&mut program), Duration::ZERO)) {
            Err(error) => _ = refused.insert(format!("{rule}: {error}")),
            Ok(findings) => {
                let missing = findings
                    .iter()
                    .filter(|it| matches!(it.kind, FindingKind::MissingEvent | FindingKind::MissingValue));
                let is_obstacle =
                    |finding: &&Finding| OBSTACLES.iter().any(|it| finding.diagnostic.to_string().contains(it));
                let wrong = missing.filter(|finding| !is_obstacle(finding));
                refused.extend(wrong.map(|finding| format!("{rule}: {}", finding.diagnostic.message())));
            }
        }
    }
    assert!(refused.is_empty(), "of {} rules:\n{}", rules.len(), Vec::from_iter(refused).join("\n"));
}

#[test]
fn c() {
    assert_all_can_be_pasted(&built(C), "main", 10);
}

#[test]
fn the_c_library() {
    assert_all_can_be_pasted(&built("ln -s \"$(gcc -print-file-name=libc.so.6)\" prog"), "fclose", 2000);
}

#[test]
fn cpp_from_gcc() {
    assert_all_can_be_pasted(&built(CPP), "main", 150);
}

#[test]
fn cpp_from_clang() {
    assert_all_can_be_pasted(&built(&CPP.replace("g++", "clang++")), "main", 150);
}

#[test]
fn cpp_without_debug_information() {
    assert_all_can_be_pasted(&built("g++ -std=c++17 shop.cpp -o prog"), "main", 150);
}

#[test]
fn the_runtime_of_a_sanitizer() {
    assert_all_can_be_pasted(&built("ln -s \"$(gcc -print-file-name=liblsan.so)\" prog"), "__lsan_init", 500);
}

#[test]
fn rust() {
    assert_all_can_be_pasted(&built(RUST), "jars::main", 1000);
}

#[test]
fn go() {
    assert_all_can_be_pasted(&built(GO), "main.main", 1000);
}

#[test]
fn stripped_go() {
    assert_all_can_be_pasted(&built(STRIPPED_GO), "main.main", 1000);
}
