//! What a step sees, and that the program sees nothing of it.

use propmon::internals::target::probe::{ProbeEngine, frame};

use crate::code::Library;
use crate::process::{EVENTS, greedy_step, probe, recorder, take_turn};

/// Loads the hazards, with a step at `label` that overwrites every register that a step may.
fn with_clobbering_step(label: &str) -> Library {
    let library = Library::hazards();
    probe(&library, label, greedy_step(library.at("clobber_all")));
    library
}

#[test]
fn every_combination_of_flags_survives() {
    let _turn = take_turn(ProbeEngine::Auto);
    let library = with_clobbering_step("through_flags.probe");
    const STATUS_AND_DIRECTION: u64 = 0xCD5;
    for flags in (0..=STATUS_AND_DIRECTION).filter(|flags| flags & !STATUS_AND_DIRECTION == 0) {
        assert_eq!(library.call("through_flags", flags, 0) & STATUS_AND_DIRECTION, flags);
    }
}

#[test]
fn the_red_zone_survives() {
    let _turn = take_turn(ProbeEngine::Auto);
    assert_eq!(with_clobbering_step("through_red_zone.probe").call("through_red_zone", 3, 0), 48);
}

#[test]
fn vector_registers_survive_in_their_full_width() {
    let _turn = take_turn(ProbeEngine::Auto);
    let kinds = [
        ("through_xmm.probe", 16, true),
        ("through_ymm.probe", 32, is_x86_feature_detected!("avx")),
        ("through_zmm.probe", 64, is_x86_feature_detected!("avx512f")),
    ];
    for (label, size, _) in kinds.into_iter().filter(|&(_, _, exists)| exists) {
        let input: Vec<u16> = (0..8 * size).collect();
        let mut output = vec![0; input.len()];
        with_clobbering_step(label).call(label, input.as_ptr() as u64, output.as_mut_ptr() as u64);
        assert_eq!(output, input);
    }
}

#[test]
fn a_step_has_the_default_mxcsr_and_the_program_keeps_its_own() {
    let _turn = take_turn(ProbeEngine::Auto);
    let library = with_clobbering_step("through_mxcsr.probe");
    let default = 0x1F80;
    let unmasked_and_truncating = 0x6000;
    for mxcsr in [default, unmasked_and_truncating] {
        assert_eq!(library.call("through_mxcsr", mxcsr, 0), default << 32 | mxcsr);
    }
}

#[test]
fn the_frame_holds_vectors_and_the_thread_pointer() {
    let _turn = take_turn(ProbeEngine::Auto);
    let library = Library::hazards();
    probe(&library, "through_xmm.probe", recorder(0));
    let input: Vec<u64> = (100..132).collect();
    let mut output = [0u64; 32];
    library.call("through_xmm", input.as_ptr() as u64, output.as_mut_ptr() as u64);
    let event = EVENTS.take()[0];
    assert_eq!(event.frame[frame::vector(0) as usize / 8..], input);
    // SAFETY: pthread_self has no preconditions.
    assert_eq!(event.word(frame::THREAD_POINTER), unsafe { libc::pthread_self() });
}
