//! Checks the forms that ELF files and their debug information come in, both sound and damaged.

use std::fs;

use object::{Object, ObjectSection};
use propmon::internals::target::symbols::{ExtentKind, Module};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::build::{Program, open};
use crate::calls::{CONVENTION, assert_exact};

/// A recipe for a stripped program, whose debug information is in `prog.debug`.
const SPLIT_OFF: &str = "gcc -g -O2 convention.c -o prog; objcopy --only-keep-debug prog prog.debug; strip prog";

#[test]
fn debug_information_is_found_in_every_form() {
    for recipe in [
        "gcc -g -O2 -gz=zlib convention.c -o prog",
        "gcc -g -O2 -gz=zlib-gnu convention.c -o prog",
        "gcc -g -O2 convention.c -o prog; objcopy --compress-debug-sections=zstd prog",
        "gcc -g -O2 -gsplit-dwarf convention.c -o prog",
        "gcc -g -O2 -gsplit-dwarf -fdebug-types-section convention.c -o prog",
        "gcc -gdwarf-4 -O2 -gsplit-dwarf convention.c -o prog",
        "gcc -gdwarf-4 -O2 -gsplit-dwarf -fdebug-types-section convention.c -o prog; dwp -e prog; rm *.dwo",
        "clang -g -O2 -gsplit-dwarf -c convention.c; clang convention.o -o prog; llvm-dwp -e prog -o prog.dwp; rm *.dwo",
        "gcc -gdwarf-4 -O2 -fdebug-types-section convention.c -o prog",
        "gcc -g -O2 -gdwarf64 convention.c -o prog",
        &format!("{SPLIT_OFF}; objcopy --add-gnu-debuglink=prog.debug prog"),
    ] {
        assert_exact(recipe, "run", &CONVENTION);
    }
}

#[test]
fn a_debug_file_of_another_build_is_ignored() {
    let program =
        Program::build(&format!("{SPLIT_OFF}; objcopy --add-gnu-debuglink=prog.debug prog; echo >> prog.debug"));
    assert!(program.module().function("run").unwrap().sites.is_empty());
}

#[test]
fn a_build_id_is_looked_up_under_the_targets_root() {
    let program = Program::build(&SPLIT_OFF.replace("gcc", "gcc -Wl,--build-id=0xabcdef01"));
    program
        .folder
        .shell("mkdir -p root/usr/lib/debug/.build-id/ab; mv prog.debug root/usr/lib/debug/.build-id/ab/cdef01.debug");
    let path = program.path();
    let module =
        Module::open(&fs::File::open(&path).unwrap(), "/bin/prog".as_ref(), &path.with_file_name("root")).unwrap();
    assert!(module.function("run").unwrap().sites[0].described);
}

#[test]
fn extents_cover_functions_fragments_and_stubs() {
    let program = Program::build("gcc -O2 -shared -fPIC -Wl,-soname,libx.so.1 linking.c -o prog");
    let module = program.module();
    assert_eq!(module.soname(), Some("libx.so.1"));
    assert!(module.exports("original") && !module.exports("read") && module.plt_resolver_slot().is_some());
    let main = module.symbol("main").unwrap();
    let cold = module.symbol("main.cold").unwrap();
    assert!(module.function("main").unwrap().sites[0].loops_from.contains(&cold));
    program.folder.shell("cp prog whole; strip whole; mv whole prog");
    for module in [module, program.module()] {
        let extents = module.extents();
        assert!(extents.windows(2).all(|pair| pair[0].range.end <= pair[1].range.start));
        assert!(extents.iter().all(|extent| module.extent(extent.range.end - 1).as_ref() == Some(extent)));
        assert_eq!(module.extent(cold.start).unwrap().kind, ExtentKind::Fragment);
        assert_eq!(module.extent(main.start + 1).unwrap().range, main);
        assert_eq!((module.frame_is_empty(main.start), module.frame_is_empty(cold.start)), (Some(true), Some(false)));
        for kind in [ExtentKind::Stub, ExtentKind::LazyBinding] {
            assert!(extents.iter().any(|extent| extent.kind == kind));
        }
    }
}

#[test]
fn unusable_files_are_refused_with_the_cause() {
    let bytes = fs::read(Program::build("gcc convention.c -o prog").path()).unwrap();
    let changed = |at: usize, byte| [&bytes[..at], &[byte], &bytes[at + 1..]].concat();
    for (bytes, cause) in [
        (b"#!/bin/sh\n".to_vec(), "not an ELF file"),
        (changed(4, 1), "32-bit"),
        (changed(18, 183), "another machine"),
        (bytes[..bytes.len() / 2].to_vec(), "truncated"),
    ] {
        let message = format!("{:#}", Module::from_bytes(bytes, "prog").unwrap_err());
        assert!(message.contains("prog") && message.contains(cause), "{message}");
    }
}

#[test]
fn damaged_dwarf_is_an_error_that_names_the_file() {
    let program = Program::build(
        "gcc -g convention.c -o prog; yes | head -c 999 > junk; objcopy --update-section .debug_info=junk prog",
    );
    let message = open(&program.path()).unwrap().function("run").unwrap_err().to_string();
    assert!(message.contains("/prog is damaged"), "{message}");
}

#[test]
fn no_damage_causes_a_panic() {
    let bytes = fs::read(Program::build("gcc -g -O2 optimised.c -o prog").path()).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let is_read = |name: &str| name.starts_with(".debug") || [".eh_frame", ".symtab", ".dynamic"].contains(&name);
    let sections = file.sections().filter(|section| section.name().is_ok_and(is_read)).filter_map(|it| it.file_range());
    let headers = [(0, 800), (bytes.len() as u64 - 2000, 2000)];
    let offsets: Vec<_> = sections.chain(headers).flat_map(|(start, size)| start..start + size).collect();
    let changes = prop::collection::vec((prop::sample::select(offsets), prop_oneof![any::<u8>(), Just(0xff)]), 1..6);
    let config = Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let result = TestRunner::new(config).run(&changes, |changes| {
        let mut bytes = bytes.clone();
        for (offset, byte) in changes {
            bytes[offset as usize] = byte;
        }
        let Ok(module) = Module::from_bytes(bytes, "prog") else { return Ok(()) };
        let functions = ["scale", "second", "reserve", "record"].map(|name| module.function(name).map(|it| it.sites));
        for site in functions.into_iter().chain([module.line("optimised.c", 20)]).flatten().flatten() {
            prop_assert!(!module.source_frames(site.address).is_empty());
            for id in site.parameters.iter().filter_map(|(_, it)| it.type_id) {
                let _ = module.describe(id);
            }
        }
        // The answers do not matter, as long as there is no panic.
        let _ = module.extents();
        let _ = module.global("slots", None);
        let _ = module.function_names();
        let _ = module.soname();
        Ok(())
    });
    result.unwrap();
}
