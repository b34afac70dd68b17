//! Questions about machine code.

use propmon::internals::target::probe::{Exits, MemoryAccess, access_before, enters_kernel, exits, registers_written};

use crate::code::Library;

#[test]
fn exits_are_returns_and_jumps_that_may_leave() {
    let library = Library::hazards();
    let jumps = |name| exits(library.body(name)).jumps;
    assert_eq!(
        exits(library.body("increment")),
        Exits { returns: vec![library.at("increment.ret")], jumps: vec![], has_retpoline: false }
    );
    assert_eq!(jumps("countdown"), []);
    assert_eq!(jumps("relative"), [(library.at("relative.jump"), None)]);
    assert_eq!(jumps("tail_if_zero"), [(library.at("tail_if_zero.jump"), Some(library.at("increment")))]);
    assert_eq!(jumps("falls_off"), [(library.at("falls_off.last"), Some(library.at("falls_off.next")))]);
}

#[test]
fn the_access_before_an_address_is_that_of_the_instruction_that_ends_there() {
    let library = Library::hazards();
    let body = library.body("skips_lock");
    let address = library.at("skips_lock.locked");
    assert_eq!(access_before(body, address + 6), Some(MemoryAccess { address, reads: true, writes: true }));
    assert_eq!(access_before(body, address + 5), None);
    assert_eq!(access_before(body, address), None);
}

#[test]
fn only_system_calls_enter_the_kernel() {
    assert!(enters_kernel(&[0x0F, 0x05]) && enters_kernel(&[0xCD, 0x80]));
    assert!(!enters_kernel(&[0xCD, 0x03]) && !enters_kernel(&[0x0F]));
}

#[test]
fn a_jump_table_hides_no_written_register() {
    let code = [
        &[0xFF, 0xE0][..],         // jmp rax
        &[5, 0, 0, 0],             // a table; as code, it swallows the next byte
        &[0xB8],                   // padding that would swallow the next instructions
        &[0xB3, 0x01],             // mov bl, 1
        &[0x0F, 0x57, 0xD2, 0xC3], // xorps xmm2, xmm2; ret
    ];
    let (general, vectors) = registers_written(&code.concat());
    assert_eq!((general & 0xFFFE, vectors), (1 << 3, 1 << 2));
}
