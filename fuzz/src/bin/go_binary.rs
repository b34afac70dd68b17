//! A Go program's pclntab, build information and type descriptions.

#![no_main]

use std::rc::Rc;
use std::sync::LazyLock;

use object::{Object, ObjectSection};
use propmon::internals::base::address::LoadBias;
use propmon::internals::go::runtime::Binary;
use propmon::internals::target::symbols::Module;

const SECTIONS: [&str; 4] = [".gopclntab", ".go.buildinfo", ".rodata", ".noptrdata"];

static PROGRAM: LazyLock<Vec<u8>> =
    LazyLock::new(|| std::fs::read(std::env::var_os("GO_PROGRAM").expect("scripts/fuzz sets GO_PROGRAM")).unwrap());

// The smallest Go program has a megabyte, in which a random change would seldom hit a header. So the input is a list of
// changes to one program, each with a section, an offset whose order of magnitude is random, and a byte.
libfuzzer_sys::fuzz_target!(|changes: Vec<(u8, u32, u8, u8)>| {
    let mut bytes = PROGRAM.clone();
    let file = object::File::parse(&PROGRAM[..]).unwrap();
    for (section, offset, shift, byte) in changes {
        let section = file.section_by_name(SECTIONS[usize::from(section) % SECTIONS.len()]).unwrap();
        let (start, size) = section.file_range().unwrap();
        bytes[(start + u64::from(offset >> (shift % 32)) % size) as usize] = byte;
    }
    let Ok(module) = Module::from_bytes(bytes, "fuzz") else { return };
    let entries: Vec<_> = module.go_functions().map(|(_, entry)| entry).take(20).collect();
    for address in entries.into_iter().flat_map(|entry| [entry, entry + 24]) {
        _ = (module.go_frame(address), module.go_pointer_slots(address), module.go_wrapped(address));
        _ = (module.source_frames(address), module.frame_is_empty(address));
    }
    _ = (module.function("main.main"), module.line("main.go", 20));
    _ = Binary::read(Rc::new(module), LoadBias::ZERO);
});
