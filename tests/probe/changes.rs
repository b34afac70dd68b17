//! Changing hooks while the code runs.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread;

use propmon::internals::target::probe::{Hook, ProbeEngine};

use crate::code::{Library, instruction_starts};
use crate::process::{EVENTS, UPCALL, hook, patcher, read, recorder, remove_all, set, take_ids, take_turn};

#[test]
fn a_hook_that_stays_loses_no_event_while_others_come_and_go() {
    let _turn = take_turn(ProbeEngine::Auto);
    let library = Library::hazards();
    let body = library.body("triangle");
    let staying = hook(library.at("triangle.head"), recorder(1));
    let other = recorder(2);
    set(body, std::slice::from_ref(&staying));
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                while !done.load(SeqCst) {
                    assert_eq!(library.call("triangle", 4, 0), 10);
                    assert_eq!(take_ids().iter().filter(|&&id| id == 1).count(), 4);
                }
            });
        }
        for &start in instruction_starts(body).iter().cycle().take(2000) {
            set(body, &[staying.clone(), hook(start, other)]);
        }
        done.store(true, SeqCst);
    });
}

#[test]
fn a_step_can_arm_a_hook_in_its_own_window() {
    let _turn = take_turn(ProbeEngine::Auto);
    let library = Library::hazards();
    let body = library.body("increment").clone();
    let hooks = [hook(body.address, recorder(1)), hook(library.at("increment.ret"), recorder(2))];
    for _ in 0..2 {
        set(&body, &hooks[..1]);
        let body = body.clone();
        let hooks = hooks.clone();
        UPCALL.set(Some(Box::new(move || set(&body, &hooks))));
        assert_eq!((library.call("increment", 1, 0), take_ids()), (2, vec![1, 2]));
    }
}

#[test]
fn a_thread_that_loops_in_a_retired_trampoline_meets_a_new_hook() {
    let _turn = take_turn(ProbeEngine::Auto);
    let library = Library::hazards();
    let body = library.body("spin");
    let [stop, count] = &[AtomicU32::new(0), AtomicU32::new(0)];
    let wait_for_rounds = || {
        let start = count.load(SeqCst);
        while count.load(SeqCst).wrapping_sub(start) < 3 {
            thread::yield_now();
        }
    };
    let store = library.at("spin.store");
    let entry = hook(body.address, recorder(1));
    set(body, std::slice::from_ref(&entry));
    thread::scope(|scope| {
        let spinner = scope.spawn(|| {
            library.call("spin", stop.as_ptr() as u64, 0);
            EVENTS.take().iter().any(|event| event.id == 2)
        });
        wait_for_rounds();
        set(body, &[entry, hook(store, recorder(2))]);
        wait_for_rounds();
        stop.store(1, SeqCst);
        assert!(spinner.join().unwrap());
    });
}

#[test]
fn patches_can_be_hidden_and_removed() {
    let _turn = take_turn(ProbeEngine::Auto);
    let library = Library::hazards();
    let body = library.body("calls");
    let step = recorder(1);
    let hooks: Vec<Hook> = instruction_starts(body).into_iter().map(|start| hook(start, step)).collect();
    set(body, &hooks);
    assert_ne!(read(body.address, body.code.len()), body.code);
    for (offset, original) in body.code.windows(3).enumerate() {
        let mut bytes = read(body.address + offset as u64, 3);
        patcher().show_original(body.address + offset as u64, &mut bytes);
        assert_eq!(bytes, original);
    }
    let trampoline = patcher().redirect(body.address).unwrap();
    remove_all(&library);
    assert_eq!(read(body.address, body.code.len()), body.code);
    let patcher = patcher();
    assert!(patcher.was_patched(body.address) && patcher.locate(trampoline).is_some());
    assert_eq!((patcher.redirect(body.address), patcher.probe_kind(body.address)), (None, None));
}
