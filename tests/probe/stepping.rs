//! Single-steps code with random hooks, and checks that it passes through the same states as without them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::SeqCst;

use propmon::internals::base::address::Address;
use propmon::internals::target::probe::{ProbeEngine, ThreadRegisters, TrampolinePosition, with_dead_flags};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::code::{Library, call, instruction_starts};
use crate::process::{
    EVENTS, SHARED, SINGLE_STEPS, StackKind, greedy_step, hook, patcher, recorder, remove_all, set, take_turn,
    use_stack,
};

/// Picks out of `steps` the states that the program itself could see, each at its original address. Flags that the
/// program is about to overwrite are left out. `is_program` says which addresses are of interest.
fn program_states(
    library: &Library,
    steps: Vec<ThreadRegisters>,
    is_program: impl Fn(Address) -> bool,
) -> Vec<ThreadRegisters> {
    let has_dead_flags: BTreeSet<Address> = library.bodies().flat_map(with_dead_flags).collect();
    let patcher = patcher();
    let state = |state: ThreadRegisters| {
        let pc = match patcher.locate(state.pc) {
            Some(TrampolinePosition::At { original, .. }) => original,
            Some(_) => return None,
            None => state.pc,
        };
        let flags = if has_dead_flags.contains(&pc) { 0 } else { state.flags };
        is_program(pc).then_some(ThreadRegisters { pc, flags, ..state })
    };
    let mut states: Vec<_> = steps.into_iter().filter_map(state).collect();
    states.dedup();
    states
}

/// Runs `function` in so many random `cases`, each with its own argument and its own choice of hooked instructions.
fn check(library: &Library, function: &str, cases: u32) {
    let hazards = Library::hazards();
    let clobber_all = greedy_step(hazards.at("clobber_all"));
    let starts = library.bodies().flat_map(instruction_starts);
    let recorders: BTreeMap<_, _> = starts.map(|start| (start, recorder(start.get()))).collect();
    let run = |argument| call(hazards.at("stepped"), [argument, 0, library.at(function).get()]);
    let inputs = (1..9u64, 1..12u8, prop::collection::vec(any::<u8>(), recorders.len()));
    let config = Config { cases, failure_persistence: None, max_shrink_iters: 0, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&inputs, |(argument, sparseness, dice)| {
        remove_all(library);
        let result = run(argument);
        let expected = program_states(library, SINGLE_STEPS.take(), |pc| recorders.contains_key(&pc));
        prop_assert!(!expected.is_empty());
        let is_run = |address: Address| expected.iter().any(|state| state.pc == address);
        let chosen = recorders.keys().zip(dice).filter(|&(&address, die)| die % sparseness == 0 && is_run(address));
        let hooked: Vec<_> = chosen.map(|(&address, _)| address).collect();
        let install = |step_at: &dyn Fn(Address) -> _| {
            for body in library.bodies() {
                let own = hooked.iter().filter(|&&it| it - body.address < body.length as u64);
                set(body, &own.map(|&address| hook(address, step_at(address))).collect::<Vec<_>>());
            }
        };

        install(&|_| clobber_all);
        // `None` stands for a dead tracer, after which no side stack is used.
        for kind in [None, Some(StackKind::Sole), Some(StackKind::Shared), Some(StackKind::Listed)] {
            match kind {
                Some(kind) => use_stack(kind),
                None => SHARED[0].store(libc::FUTEX_OWNER_DIED.into(), SeqCst),
            }
            prop_assert_eq!(run(argument), result);
            prop_assert_eq!(&program_states(library, SINGLE_STEPS.take(), |pc| recorders.contains_key(&pc)), &expected);
        }

        install(&|address| recorders[&address]);
        prop_assert_eq!(library.call(function, argument, 0), result);
        let events = EVENTS.take();
        let passed: Vec<_> = expected.iter().map(|state| state.pc).filter(|pc| hooked.contains(pc)).collect();
        prop_assert_eq!(events.iter().map(|event| Address::new(event.id)).collect::<Vec<_>>(), passed);
        Ok(())
    });
    outcome.unwrap_or_else(|error| panic!("{function}: {error}"));
}

#[test]
fn compiled_code_passes_through_the_same_states() {
    for (engine, level) in
        [(ProbeEngine::Auto, "-O0"), (ProbeEngine::Auto, "-O2"), (ProbeEngine::Auto, "-Os"), (ProbeEngine::Trap, "-O2")]
    {
        let _turn = take_turn(engine);
        check(&Library::load("compiled.c", &[level, "-fno-reorder-blocks-and-partition"]), "interpret", 8);
    }
}

#[test]
fn hazards_pass_through_the_same_states() {
    let _turn = take_turn(ProbeEngine::Auto);
    let library = Library::hazards();
    for function in ["triangle", "hidden_triangle", "counted_loop", "calls", "relative", "tail_through_stack"] {
        check(&library, function, 8);
    }
}

#[test]
fn the_frame_holds_the_programs_registers() {
    let _turn = take_turn(ProbeEngine::Auto);
    let library = Library::hazards();
    let entry = library.at("increment");
    // Single-stepping the recorder would re-enter the allocator from the signal handler.
    SINGLE_STEPS.with_borrow_mut(|steps| steps.reserve(100_000));
    set(library.body("increment"), &[hook(entry, recorder(0))]);
    call(library.at("stepped"), [5, 6, entry.get()]);
    let expected = program_states(&library, SINGLE_STEPS.take(), |pc| pc == entry);
    assert_eq!(EVENTS.take()[0].frame[..16], expected[0].general);
}
