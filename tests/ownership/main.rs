//! The model of the ownership protocol, `docs/ownership.model`, is sound, and each of its precautions is needed.
//!
//! A model that cannot fail proves nothing. So most tests take one precaution out, and expect a counterexample.

use harness::{Ended, Folder};
use serde_json::Value;

const MODEL: &str = include_str!("../../docs/ownership.model");
/// An idle tracer can always take a step, which would hide from the deadlock check that threads wait for each other.
const PROGRESS: &str = "--progress 'begin_move(0),begin_move(1),fork'";
const LOST_UPDATE: &str = "no_update_is_lost";
const TORN_FORK: &str = "a_fork_copies_no_half_move";

/// An edit of the model: a text that occurs exactly once, and its replacement.
type Edit<'a> = (&'a str, &'a str);

// These edits only take schedules away. A counterexample that remains is one of the whole model, and is found sooner.
const SMALL_BUFFERS: Edit = ("by == t and d == EMPTY", "by == t and b == EMPTY");
const NO_FORKS: Edit = ("transition { send test_and_set(LOCK) success hold_slots }", "");

/// The JSON report of `monitor verify` on the edited model.
#[track_caller]
fn verify(edits: &[Edit], options: &str) -> Value {
    let mut model = MODEL.to_owned();
    for (old, new) in edits {
        assert_eq!(model.matches(old).count(), 1, "the model must have `{old}` once");
        model = model.replace(old, new);
    }
    let folder = Folder::with(&[("ownership.model", &model)]);
    let Ended { output: report, errors, .. } = folder.run(&format!("verify ownership.model --json --quiet {options}"));
    serde_json::from_str(&report).expect(&errors)
}

#[track_caller]
fn assert_breaks(invariant: &str, edits: &[Edit]) {
    let report = verify(&[edits, &[SMALL_BUFFERS]].concat(), "");
    assert_eq!(report["kind"], "invariant", "{report}");
    assert!(report["reason"].as_str().unwrap().contains(invariant), "{report}");
}

#[test]
fn the_protocol_loses_no_update_and_never_gets_stuck() {
    let report = verify(&[], PROGRESS);
    assert_eq!(report["verdict"], "ok", "{report}");
}

const NO_OWNER_FENCE: Edit = ("state owner_fence { transition { send drained(t)", "state owner_fence { transition {");
const NO_REVOKER_FENCE: Edit =
    ("state revoker_fence { transition { send drained(t)", "state revoker_fence { transition {");
const NO_INTERRUPT: Edit = ("{ return not fenced } success interrupt", "{ return not fenced } success set_fenced");

#[test]
fn the_owner_needs_its_fence() {
    assert_breaks(LOST_UPDATE, &[NO_FORKS, NO_OWNER_FENCE]);
}

#[test]
fn the_revoker_needs_its_fence() {
    assert_breaks(LOST_UPDATE, &[NO_FORKS, NO_REVOKER_FENCE]);
}

#[test]
fn the_tracer_must_interrupt_the_threads() {
    assert_breaks(LOST_UPDATE, &[NO_FORKS, NO_INTERRUPT]);
}

/// This shows that the three tests above fail because of the store buffers, and for no other reason.
#[test]
fn without_store_buffers_neither_fences_nor_interrupts_are_needed() {
    let wait_after_set_busy = ("send store(t, SET_BUSY) success read_rules", "send store(t, SET_BUSY) success flag");
    let wait_after_revoking = ("success read_fenced }", "success cleared }");
    let waiting_states = (
        "# The fast path.",
        "state flag { transition { send drained(t) success read_rules } }
         state cleared { transition { send drained(t) success read_fenced } }",
    );
    let edits =
        [NO_OWNER_FENCE, NO_REVOKER_FENCE, NO_INTERRUPT, wait_after_set_busy, wait_after_revoking, waiting_states];
    let report = verify(&edits, "");
    assert_eq!(report["verdict"], "ok", "{report}");
}

#[test]
fn fenced_must_be_set_after_the_interrupts() {
    let edits = [
        NO_FORKS,
        NO_INTERRUPT,
        ("success { fenced = 1 } fences_are_on", "success { fenced = 1 } interrupt"),
        ("success { next = 0 } set_fenced", "success { next = 0 } fences_are_on"),
    ];
    assert_breaks(LOST_UPDATE, &edits);
}

#[test]
fn the_fence_rule_cannot_stand_in_for_fenced() {
    let edits = [
        NO_FORKS,
        ("w == FENCED and fenced == 0", "w == RULES and fenced == 0"),
        ("w == FENCED and fenced != 0", "w == RULES and fenced != 0"),
    ];
    assert_breaks(LOST_UPDATE, &edits);
}

#[test]
fn the_busy_flag_must_be_cleared_after_the_update() {
    let edits = [
        NO_FORKS,
        ("send store(t, UPDATE) success leave_slot", "send store(t, CLEAR_BUSY) success leave_slot"),
        (
            "state leave_slot { transition { send store(t, CLEAR_BUSY)",
            "state leave_slot { transition { send store(t, UPDATE)",
        ),
    ];
    assert_breaks(LOST_UPDATE, &edits);
}

#[test]
fn the_lock_must_be_released_after_the_update() {
    let edits = [
        NO_FORKS,
        ("send store(t, UPDATE) success bias", "success bias"),
        (
            "send store(t, UNLOCK) success idle } }",
            "send store(t, UNLOCK) success late } } state late { transition { send store(t, UPDATE) success idle } }",
        ),
    ];
    assert_breaks(LOST_UPDATE, &edits);
}

#[test]
fn a_fork_must_keep_threads_out_of_their_slots() {
    assert_breaks(TORN_FORK, &[("rules > FENCE } success back_out", "rules > FENCE } success look_in_buffer")]);
}

#[test]
fn a_fork_must_wait_for_busy_slots() {
    assert_breaks(TORN_FORK, &[("w == BUSY + next and busy == 0", "w == BUSY + next")]);
}

#[test]
fn a_fork_must_turn_fences_on() {
    assert_breaks(TORN_FORK, &[("success { held = HELD } turn_fences_on", "success { held = HELD } wait_for_slots")]);
}

#[test]
fn a_thread_must_leave_its_slot_before_it_waits_for_the_lock() {
    let keep_the_slot = (
        "state back_out { transition { send store(t, CLEAR_BUSY) success idle",
        "state back_out { transition { send drained(t) success lock",
    );
    let leave_it_later = ("send store(t, UNLOCK) success idle", "send store(t, UNLOCK) success leave_slot");
    let report = verify(&[SMALL_BUFFERS, keep_the_slot, leave_it_later], "");
    assert_eq!(report["verdict"], "deadlock", "{report}");
}
