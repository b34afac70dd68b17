//! Which kind of probe a hook gets, and when the hook runs.

use propmon::internals::target::probe::{Hook, ProbeEngine, ProbeKind, Step, frame};

use crate::code::{Library, call};
use crate::process::{
    EVENTS, OwnMemory, StepRecord, TRAPS, hook, patcher, probe, recorder, remove_all, set, take_ids, take_turn,
};

#[test]
fn awkward_entries_run_once_and_without_a_trap() {
    let _turn = take_turn(ProbeEngine::Auto);
    let library = Library::hazards();
    let labels =
        ["increment.ret", "marked", "marked_loop", "triangle", "counted_loop", "four_pushes", "calls", "relative"];
    for label in labels {
        let expected = library.call(label, 4, 0);
        probe(&library, label, recorder(1));
        assert_eq!((library.call(label, 4, 0), take_ids(), TRAPS.take()), (expected, vec![1], 0), "{label}");
        assert_eq!(patcher().probe_kind(library.at(label)), Some(ProbeKind::Jump), "{label}");
        remove_all(&library);
    }
}

#[test]
fn a_jump_goes_behind_endbr64() {
    let _turn = take_turn(ProbeEngine::Auto);
    let library = Library::hazards();
    let entry = library.at("marked");
    let behind = library.at("marked.body");
    set(library.body("marked"), &[hook(behind, recorder(2)), hook(entry, recorder(1))]);
    assert_eq!((library.call("marked", 1, 0), take_ids()), (3, vec![1, 2]));
    assert_eq!(patcher().redirect(entry), None);
    let resume = patcher().resume_after_hooks(entry).unwrap();
    assert_eq!((call(resume, [1, 0, 0]), take_ids()), (3, vec![]));
}

#[test]
fn an_unforeseen_arrival_inside_a_jump_traps() {
    let _turn = take_turn(ProbeEngine::Auto);
    let library = Library::hazards();
    probe(&library, "hidden_triangle", recorder(1));
    assert_eq!((library.call("hidden_triangle", 4, 0), take_ids(), TRAPS.take()), (10, vec![1], 3));
}

#[test]
fn what_a_jump_must_not_cover_gets_a_breakpoint() {
    let _turn = take_turn(ProbeEngine::Auto);
    for label in ["process_id", "process_id.syscall", "skips_lock.locked"] {
        let library = Library::hazards();
        let expected = library.call(label, 1, 0);
        probe(&library, label, recorder(1));
        assert!(matches!(patcher().probe_kind(library.at(label)), Some(ProbeKind::Breakpoint(_))), "{label}");
        assert_eq!((library.call(label, 1, 0), take_ids(), TRAPS.take()), (expected, vec![1], 1), "{label}");
        assert_eq!(library.call("skips_lock", 0, 0), 0);
    }
}

#[test]
fn a_jump_gives_way_to_a_debuggers_breakpoint() {
    let _turn = take_turn(ProbeEngine::Auto);
    let library = Library::hazards();
    let body = library.body("triangle");
    let head = library.at("triangle.head");
    let hooks = [hook(body.address, recorder(1))];
    set(body, &hooks);
    patcher().set(&mut OwnMemory, body, &hooks, &[], &[head]).unwrap();
    assert_eq!(patcher().redirect(head), None);
    assert_eq!((library.call("triangle", 4, 0), take_ids(), TRAPS.take()), (10, vec![1], 1));
}

#[test]
fn a_loop_skips_only_the_hooks_that_name_it() {
    for engine in [ProbeEngine::Auto, ProbeEngine::Trap] {
        let _turn = take_turn(engine);
        let library = Library::hazards();
        let body = library.body("countdown");
        let whole = body.address..body.address + body.length as u64;
        let call = Hook { loops_from: vec![whole], ..hook(body.address, recorder(1)) };
        set(body, std::slice::from_ref(&call));
        assert_eq!((library.call("countdown", 3, 1), take_ids()), (7, vec![1]));
        set(body, &[call, hook(body.address, recorder(2))]);
        assert_eq!((library.call("countdown", 3, 1), take_ids()), (7, vec![1, 2, 2, 2]));
        assert_eq!(TRAPS.take() == 0, engine == ProbeEngine::Auto);
    }
}

fn destination_recorder(id: u64) -> Step {
    Step { reads_destination: true, ..recorder(id) }
}

#[test]
fn a_step_can_read_where_a_jump_goes() {
    let _turn = take_turn(ProbeEngine::Auto);
    let library = Library::hazards();
    for (label, destination, argument) in [
        ("relative.jump", "increment", 41),
        ("tail_if_zero.jump", "increment", 0),
        ("tail_through_stack.jump", "increment", 0),
        ("falls_off.last", "falls_off.next", 5),
    ] {
        let expected = library.call(label, 0, 0);
        probe(&library, label, destination_recorder(1));
        assert_eq!(library.call(label, 0, 0), expected);
        let seen = |event: &StepRecord| (event.word(frame::OPERANDS[0]), event.word(frame::register(5)));
        assert_eq!(
            EVENTS.take().iter().map(seen).collect::<Vec<_>>(),
            [(library.at(destination).get(), argument)],
            "{label}"
        );
    }
}

#[test]
fn a_destination_hook_runs_last_and_only_if_the_jump_is_taken() {
    let _turn = take_turn(ProbeEngine::Auto);
    let library = Library::hazards();
    let jump = library.at("tail_if_zero.jump");
    set(library.body("tail_if_zero"), &[hook(jump, destination_recorder(2)), hook(jump, recorder(1))]);
    assert_eq!((library.call("tail_if_zero", 0, 0), take_ids()), (1, vec![1, 2]));
    assert_eq!((library.call("tail_if_zero", 1, 0), take_ids()), (7, vec![1]));
}

#[test]
fn functions_of_under_five_bytes_run_their_hooks_whichever_neighbours_have_hooks() {
    let _turn = take_turn(ProbeEngine::Auto);
    let library = Library::hazards();
    let functions = [("tiny_first", 3), ("tiny_second", 4), ("tiny_swap", 3), ("tiny_neighbour", 8)];
    let steps = [0, 1, 2, 3].map(recorder);
    // Consecutive numbers of this Gray code differ in one bit, so each function comes and goes beside the others.
    for chosen in (0..16).chain((0..16).rev()).map(|count| count ^ count >> 1) {
        let is_hooked = |index: usize| chosen >> index & 1 != 0;
        for (index, (name, _)) in functions.into_iter().enumerate() {
            let hooks = if is_hooked(index) { vec![hook(library.at(name), steps[index])] } else { Vec::new() };
            set(library.body(name), &hooks);
        }
        for (index, (name, result)) in functions.into_iter().enumerate() {
            let ids = if is_hooked(index) { vec![index as u64] } else { Vec::new() };
            assert_eq!((library.call(name, 3, 4), take_ids()), (result, ids), "{name} among {chosen:04b}");
        }
    }
    probe(&library, "tiny_empty", steps[0]);
    library.call("tiny_empty", 0, 0);
    assert_eq!(take_ids(), [0]);
    // A pun may lead to memory that this process uses, and then gives way to a breakpoint.
    TRAPS.take();
}
