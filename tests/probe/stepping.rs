//! Single-steps code with random hooks, and holds it to the same code without them.

use std::collections::BTreeMap;

use libc::*;
use propmon::probe::{Engine, Position};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::code::{Library, call, instruction_starts};
use crate::process::{
    EVENTS, OwnMemory, RIP, Registers, SINGLE_STEPS, greedy_step, hook, patcher, recorder, set, take_turn,
};

const DWARF_ORDER: [i32; 16] = [
    REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9, REG_R10, REG_R11, REG_R12,
    REG_R13, REG_R14, REG_R15,
];
const STATUS_FLAGS: i64 = 0x8D5;

#[derive(Clone, Copy, Debug, PartialEq)]
struct State {
    pc: u64,
    general: [u64; 16],
    flags: i64,
}

/// The program's states among those of the processor.
fn program_states(steps: Vec<Registers>, is_program: impl Fn(u64) -> bool) -> Vec<State> {
    let patcher = patcher();
    let state = |registers: Registers| {
        let pc = match patcher.locate(registers[RIP] as u64) {
            Some(Position::At { original, .. }) => original,
            Some(Position::Between { .. }) => return None,
            None => registers[RIP] as u64,
        };
        let general = DWARF_ORDER.map(|index| registers[index as usize] as u64);
        is_program(pc).then_some(State { pc, general, flags: registers[REG_EFL as usize] & STATUS_FLAGS })
    };
    let mut states: Vec<_> = steps.into_iter().filter_map(state).collect();
    states.dedup();
    states
}

fn check(library: &Library, function: &str, cases: u32) {
    let hazards = Library::hazards();
    let vandal = greedy_step(hazards.at("vandal"));
    let starts = library.bodies().flat_map(instruction_starts);
    let recorders: BTreeMap<_, _> = starts.map(|start| (start, recorder(start))).collect();
    let run = |argument| call(hazards.at("stepped"), [argument, 0, library.at(function)]);
    let inputs = (1..9u64, 1..12u8, prop::collection::vec(any::<u8>(), recorders.len()));
    let config = Config { cases, failure_persistence: None, max_shrink_iters: 0, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&inputs, |(argument, sparseness, dice)| {
        patcher().remove_all(&mut OwnMemory).unwrap();
        let result = run(argument);
        let expected = program_states(SINGLE_STEPS.take(), |pc| recorders.contains_key(&pc));
        prop_assert!(!expected.is_empty());
        let is_run = |address: u64| expected.iter().any(|state| state.pc == address);
        let chosen = recorders.keys().zip(dice).filter(|&(&address, die)| die % sparseness == 0 && is_run(address));
        let hooked: Vec<_> = chosen.map(|(&address, _)| address).collect();
        let install = |step_at: &dyn Fn(u64) -> _| {
            for body in library.bodies() {
                let own = hooked.iter().filter(|&&it| it.wrapping_sub(body.address) < body.length as u64);
                set(body, &own.map(|&address| hook(address, step_at(address))).collect::<Vec<_>>());
            }
        };

        install(&|_| vandal);
        prop_assert_eq!(run(argument), result);
        prop_assert_eq!(&program_states(SINGLE_STEPS.take(), |pc| recorders.contains_key(&pc)), &expected);

        install(&|address| recorders[&address]);
        prop_assert_eq!(library.call(function, argument, 0), result);
        let events = EVENTS.take();
        let passed: Vec<_> = expected.iter().map(|state| state.pc).filter(|pc| hooked.contains(pc)).collect();
        prop_assert_eq!(events.iter().map(|event| event.id).collect::<Vec<_>>(), passed);
        Ok(())
    });
    outcome.unwrap_or_else(|error| panic!("{function}: {error}"));
}

#[test]
fn compiled_code_passes_through_the_same_states() {
    for (engine, level) in [(Engine::Auto, "-O0"), (Engine::Auto, "-O2"), (Engine::Auto, "-Os"), (Engine::Trap, "-O2")]
    {
        let _turn = take_turn(engine);
        check(&Library::load("compiled.c", &[level, "-fno-reorder-blocks-and-partition"]), "interpret", 8);
    }
}

#[test]
fn hazards_pass_through_the_same_states() {
    let _turn = take_turn(Engine::Auto);
    let library = Library::hazards();
    for function in ["triangle", "hidden_triangle", "counted_loop", "calls", "relative", "tail_through_stack"] {
        check(&library, function, 8);
    }
}

#[test]
fn the_frame_holds_the_programs_registers() {
    let _turn = take_turn(Engine::Auto);
    let library = Library::hazards();
    let entry = library.at("increment");
    // Single-stepping the recorder would re-enter the allocator from the signal handler.
    SINGLE_STEPS.with_borrow_mut(|steps| steps.reserve(100_000));
    set(library.body("increment"), &[hook(entry, recorder(0))]);
    call(library.at("stepped"), [5, 6, entry]);
    let expected = program_states(SINGLE_STEPS.take(), |pc| pc == entry);
    assert_eq!(EVENTS.take()[0].frame[..16], expected[0].general);
}
