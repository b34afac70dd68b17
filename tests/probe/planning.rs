//! Patches code that never runs, in a model of an address space.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use propmon::internals::base::address::{Address, FileAddress, LoadBias};
use propmon::internals::target::probe::{
    Body, Hook, PatchTarget, Patcher, ProbeEngine, ProbeKind, StackDirectory, Step, TrampolinePosition, exits,
    instruction_length,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::code::{Library, instruction_starts};
use crate::process::hook;

const FIXED: Address = Address::new(0x40_0000);
const RELOCATED: Address = Address::new(0x7F00_1234_0000);
const STEP: Step = Step {
    address: 0x1000,
    reads: 0x20,
    clobbers: 0xF37,
    vectors: 0,
    reads_thread_pointer: false,
    reads_destination: false,
    is_at_stub: false,
    leads_to: None,
};
/// The code of a small function with a stack frame: `push rbp; mov rbp, rsp; mov rax, rdi; pop rbp; ret`.
const FRAMED: [u8; 9] = [0x55, 0x48, 0x89, 0xE5, 0x48, 0x89, 0xF8, 0x5D, 0xC3];

/// An address space that only records what is done to it.
#[derive(Default)]
struct Model {
    written: BTreeMap<Address, u8>,
    writes: usize,
    patches_since_serialising: Vec<Vec<(Address, u8)>>,
    /// The bytes that were patched between one serialisation and the next.
    phases: Vec<Vec<(Address, u8)>>,
    occupied: Vec<Range<Address>>,
    /// The number of requests for a mapping that are still to be refused.
    refused_maps: usize,
    /// The number of the one write that is to fail, counted from 1.
    failing_write: Option<usize>,
}

impl Model {
    fn around(address: Address, room: u64) -> Self {
        let module = address..address + room;
        Self { occupied: vec![module], ..Self::default() }
    }

    fn code_of(&self, body: &Body) -> Vec<u8> {
        body.address
            .upwards()
            .zip(&body.code)
            .map(|(address, byte)| *self.written.get(&address).unwrap_or(byte))
            .collect()
    }
}

impl PatchTarget for Model {
    fn read(&mut self, address: Address, bytes: &mut [u8]) -> Result<()> {
        for (address, byte) in address.upwards().zip(bytes) {
            *byte = *self.written.get(&address).context("not mapped")?;
        }
        Ok(())
    }

    fn patch(&mut self, address: Address, bytes: &[u8]) -> Result<()> {
        self.patches_since_serialising.push(Vec::from_iter(address.upwards().zip(bytes.iter().copied())));
        self.write(address, bytes)
    }

    fn serialise(&mut self) {
        self.phases.push(std::mem::take(&mut self.patches_since_serialising).concat());
    }

    fn map_stacks(&mut self, _: u64) -> Result<Address> {
        unreachable!("a patcher maps no stacks")
    }

    fn write(&mut self, address: Address, bytes: &[u8]) -> Result<()> {
        self.writes += 1;
        ensure!(self.failing_write != Some(self.writes), "write refused");
        self.written.extend(address.upwards().zip(bytes.iter().copied()));
        Ok(())
    }

    fn occupied(&mut self) -> Result<Vec<Range<Address>>> {
        Ok(self.occupied.clone())
    }

    fn map_code(&mut self, range: Range<Address>) -> Result<()> {
        assert!(self.occupied.iter().all(|used| used.end <= range.start || range.end <= used.start));
        let refusals = self.refused_maps;
        self.refused_maps = refusals.saturating_sub(1);
        ensure!(refusals == 0, "mapping refused");
        self.occupied.insert(self.occupied.partition_point(|used| used.start < range.start), range);
        Ok(())
    }
}

fn body(address: Address, code: &[u8]) -> Body {
    Body { address, code: code.to_vec(), length: code.len(), ..Body::default() }
}

fn new_patcher() -> Patcher {
    Patcher::new(ProbeEngine::Auto, StackDirectory { alive: 0x2000, words: 0x3000 })
}

fn hooks(addresses: &[Address]) -> Vec<Hook> {
    addresses.iter().map(|&address| hook(address, STEP)).collect()
}

/// Asserts that each instruction start in `body` is untouched, holds a trap, or holds a jump to where `redirect` leads.
fn assert_every_start_is_safe(patcher: &Patcher, model: &Model, body: &Body) {
    let code = model.code_of(body);
    for start in instruction_starts(body) {
        let offset = (start - body.address) as usize;
        let Some(entry) = patcher.redirect(start) else {
            let range = offset..offset + instruction_length(&body.code[offset..]).unwrap_or(1);
            assert_eq!(code[range.clone()], body.code[range]);
            continue;
        };
        assert_eq!(patcher.locate(entry), Some(TrampolinePosition::At { original: start, hooks_done: false }));
        match code[offset..] {
            [0xE9, a, b, c, d, ..] => {
                assert_eq!(entry, (start + 5).offset_by(i32::from_le_bytes([a, b, c, d]).into()))
            }
            [0xCC, ..] => {}
            _ => assert_eq!(instruction_length(&[code[offset], 0, 0, 0, 0, 0, 0, 0]), None),
        }
    }
}

/// Hooks every entry and every `ret` of the system's library `name`, and returns the percentages of each that get a
/// jump.
fn shares_of_jumps(name: &str, base: Address) -> [f64; 2] {
    let path = Command::new("g++").arg(format!("-print-file-name={name}")).output().unwrap().stdout;
    let library =
        Library::read(Path::new(String::from_utf8(path).unwrap().trim()), LoadBias::between(FileAddress::ZERO, base));
    let mut patcher = new_patcher();
    let mut model = Model::around(base, 1 << 24);
    let mut kinds = [Vec::new(), Vec::new()];
    for body in library.bodies() {
        let places = [vec![body.address], exits(body).returns];
        patcher.set(&mut model, body, &hooks(&places.concat()), &[], &[]).unwrap();
        assert_every_start_is_safe(&patcher, &model, body);
        for (kinds, places) in kinds.iter_mut().zip(places) {
            kinds.extend(places.into_iter().map(|address| patcher.probe_kind(address).unwrap()));
        }
        model.written.clear();
    }
    assert!(kinds[0].len() > 1000 && patcher.regions().count() < 16, "{} regions", patcher.regions().count());
    let shares =
        kinds.map(|all| 100.0 * all.iter().filter(|&&it| it == ProbeKind::Jump).count() as f64 / all.len() as f64);
    println!("{name}: {shares:.2?} in {} regions", patcher.regions().count());
    shares
}

#[test]
fn nearly_all_entries_and_returns_of_libc_get_a_jump() {
    let [entries, returns] = shares_of_jumps("libc.so.6", RELOCATED);
    assert!(entries >= 99.0 && returns >= 95.0);
}

#[test]
fn nearly_all_entries_and_returns_of_libstdcxx_get_a_jump_at_a_low_address() {
    let [entries, returns] = shares_of_jumps("libstdc++.so.6", FIXED);
    assert!(entries >= 99.0 && returns >= 95.0);
}

#[test]
fn a_huge_function_takes_many_hooks() {
    // test eax, eax; jz +1; push rax; pop rax; add rax, 1
    let body = body(FIXED, &[0x85, 0xC0, 0x74, 0x01, 0x50, 0x58, 0x48, 0x83, 0xC0, 0x01].repeat(10_000));
    let places: Vec<_> = instruction_starts(&body).into_iter().step_by(49).collect();
    let mut patcher = new_patcher();
    let mut model = Model::around(FIXED, 1 << 20);
    patcher.set(&mut model, &body, &hooks(&places), &[], &[]).unwrap();
    assert!(places.iter().all(|&address| patcher.probe_kind(address) == Some(ProbeKind::Jump)));
    assert!(patcher.regions().count() <= 3);
    assert_every_start_is_safe(&patcher, &model, &body);
}

#[test]
fn toggling_uses_no_new_memory_and_repeating_writes_nothing() {
    let body = body(FIXED, &FRAMED);
    let hooks = hooks(&[FIXED, FIXED + 8]);
    let mut patcher = new_patcher();
    let mut model = Model::around(FIXED, 4096);
    let mut cycle = || {
        for count in [1, 0, 2, 1, 2] {
            patcher.set(&mut model, &body, &hooks[..count], &[], &[]).unwrap();
        }
        model.written.clone()
    };
    assert_eq!(cycle(), cycle());
    let writes = model.writes;
    patcher.set(&mut model, &body, &hooks, &[], &[]).unwrap();
    assert_eq!(model.writes, writes);
}

#[test]
fn a_failed_write_leaves_the_old_code() {
    let body = body(FIXED, &FRAMED);
    for failing_write in 1..=6 {
        let mut model = Model { failing_write: Some(failing_write), ..Model::around(FIXED, 4096) };
        let mut patcher = new_patcher();
        assert!(patcher.set(&mut model, &body, &hooks(&[FIXED]), &[], &[]).is_err());
        assert_eq!((model.code_of(&body), patcher.probe_kind(FIXED)), (body.code.clone(), None));
    }
}

#[test]
fn crowded_or_refused_memory_is_worked_around_or_reported() {
    let kind = |room, refused_maps| {
        let mut patcher = new_patcher();
        let mut model = Model { refused_maps, ..Model::around(FIXED, room) };
        let outcome = patcher.set(&mut model, &body(FIXED, &FRAMED), &hooks(&[FIXED]), &[], &[]);
        outcome.map(|()| patcher.probe_kind(FIXED).unwrap()).map_err(|error| format!("{error:#}"))
    };
    assert_eq!(kind(4096, 2), Ok(ProbeKind::Jump));
    assert!(matches!(kind(1 << 32, 0), Ok(ProbeKind::Breakpoint(_))));
    assert_eq!(kind(4096, 100).unwrap_err(), "cannot map memory for trampolines: mapping refused");
}

#[test]
fn unmapped_code_is_not_written_and_can_be_patched_again() {
    let body = body(FIXED, &FRAMED);
    let hooks = hooks(&[FIXED]);
    let mut patcher = new_patcher();
    let mut model = Model::around(FIXED, 4096);
    patcher.set(&mut model, &body, &hooks, &[], &[]).unwrap();
    let patched = model.code_of(&body);
    let writes = model.writes;
    patcher.forget(FIXED..FIXED + 4096);
    patcher.clone().set(&mut model, &body, &[], &[], &[]).unwrap();
    assert_eq!((model.writes, patcher.was_patched(FIXED)), (writes, false));
    model.written.clear();
    patcher.set(&mut model, &body, &hooks, &[], &[]).unwrap();
    assert_eq!(model.code_of(&body), patched);
}

#[test]
fn a_moved_call_names_the_instruction_that_faults() {
    // call [rax + 0x1000]
    let mut patcher = new_patcher();
    let mut model = Model::around(FIXED, 4096);
    patcher.set(&mut model, &body(FIXED, &[0xFF, 0x90, 0, 0x10, 0, 0]), &hooks(&[FIXED]), &[], &[]).unwrap();
    let push = patcher.resume_after_hooks(FIXED).unwrap();
    assert_eq!(patcher.locate(push), Some(TrampolinePosition::At { original: FIXED, hooks_done: true }));
    assert_eq!(patcher.locate(push + 6), Some(TrampolinePosition::Between { fault: Some((FIXED, 8)) }));
}

#[test]
fn processors_are_serialised_between_the_phases_of_a_rewrite() {
    let mut patcher = new_patcher();
    let mut model = Model::around(FIXED, 4096);
    patcher.set(&mut model, &body(FIXED, &FRAMED), &hooks(&[FIXED]), &[], &[]).unwrap();
    let [before, traps, ..] = &model.phases[..] else { panic!("{:?}", model.phases) };
    assert_eq!((&before[..], &traps[..]), (&[][..], &[(FIXED, 0xCC), (FIXED + 1, 0xCC), (FIXED + 4, 0xCC)][..]));
    assert_eq!(model.patches_since_serialising, [[(FIXED, 0xE9)]]);
}

#[test]
fn a_function_of_under_five_bytes_gets_a_jump_that_ends_in_the_next_one() {
    let short: [&[u8]; 4] = [&[0xC3], &[0x97, 0xC3], &[0x8B, 0x07, 0xC3], &[0x48, 0x89, 0xF0, 0xC3]];
    for code in short {
        let first = body(RELOCATED, code);
        let next = body(RELOCATED + code.len() as u64, &FRAMED);
        let both = body(RELOCATED, &[code, &FRAMED].concat());
        let mut patcher = new_patcher();
        let mut model = Model::around(RELOCATED, 4096);
        model.written.extend(RELOCATED.upwards().zip(both.code.iter().copied()));
        patcher.set(&mut model, &first, &hooks(&[RELOCATED]), &[], &[]).unwrap();
        for next_hooks in [vec![], hooks(&[next.address]), vec![]] {
            patcher.set(&mut model, &next, &next_hooks, &[], &[]).unwrap();
            assert_eq!(patcher.probe_kind(RELOCATED), Some(ProbeKind::Jump), "{code:x?}");
            assert_every_start_is_safe(&patcher, &model, &both);
        }
        patcher.set(&mut model, &first, &hooks(&[RELOCATED]), &[], &[next.address]).unwrap();
        assert!(matches!(patcher.probe_kind(RELOCATED), Some(ProbeKind::Breakpoint(_))));
    }
}

#[test]
fn no_call_is_moved_under_a_shadow_stack() {
    // push rax; call +0; pop rax; ret
    let body = Body { has_shadow_stack: true, ..body(FIXED, &[0x50, 0xE8, 0, 0x10, 0, 0, 0x58, 0xC3]) };
    let mut patcher = new_patcher();
    let mut model = Model::around(FIXED, 4096);
    patcher.set(&mut model, &body, &hooks(&[FIXED]), &[], &[]).unwrap();
    assert_eq!(model.code_of(&body)[1..], body.code[1..]);
    let refusal = patcher.set(&mut model, &body, &hooks(&[FIXED + 1]), &[], &[]).unwrap_err();
    assert!(refusal.to_string().contains("shadow stack"), "{refusal}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_bytes_are_patched_safely_or_left_alone(
        code in prop::collection::vec(prop_oneof![any::<u8>(), 0x50..0x60u8, 0x70..0x80u8, 0..8u8], 1..60),
        choices in prop::collection::vec(any::<prop::sample::Index>(), 1..5),
    ) {
        let body = body(RELOCATED, &code);
        let starts = instruction_starts(&body);
        let places: Vec<_> = choices.iter().map(|choice| *choice.get(&starts)).collect();
        let mut patcher = new_patcher();
        let mut model = Model::around(RELOCATED, 4096);
        let is_patched = patcher.set(&mut model, &body, &hooks(&places), &[], &[]).is_ok();
        prop_assert!(places.iter().all(|&address| patcher.probe_kind(address).is_some() == is_patched));
        assert_every_start_is_safe(&patcher, &model, &body);
        patcher.set(&mut model, &body, &[], &[], &[]).unwrap();
        prop_assert_eq!(model.code_of(&body), code);
    }
}
