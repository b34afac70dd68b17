//! `write` and `read` events.

use crate::for_each_engine;

/// A property that requires each store to `counter` to satisfy `guard`, and to replace the value of the store before.
fn chain(guard: &str) -> String {
    format!(
        "initialization {{ last = 0 }}
        state any accepting {{
          transition {{
            event write counter(old, new) {{ return old == last and {guard} }}
            success {{ last = new }} any failure broken
          }}
        }}
        state broken non-accepting"
    )
}

#[test]
fn atomic_additions_of_many_threads_come_one_by_one() {
    for_each_engine("watched", "-O2", &chain("new == old + 3"), |case| {
        case.run("add").has_status(0);
        assert_eq!(case.folder.events(), 2000);
    });
}

#[test]
fn racing_exchanges_still_chain() {
    for_each_engine("watched", "-O2", &chain("new < 500"), |case| {
        case.run("exchange").has_status(0);
        assert_eq!(case.folder.events(), 2000);
    });
}

#[test]
fn each_racing_store_has_its_own_value() {
    let property = "slice on thread
    initialization { next = 0 }
    state any accepting {
      transition { event write counter(old, new, thread) { return new == next } success { next = next + 1 } any failure bad }
    }
    state bad non-accepting";
    for_each_engine("watched", "-O2", property, |case| {
        case.run("store").has_status(0);
        assert_eq!(case.folder.events(), 2000);
    });
}

#[test]
fn repeated_stores_and_reads_are_each_an_event() {
    let property = r#"state any accepting {
      transition { event write counter(old, new) success { print("%d to %d" % (old, new)) } any }
      transition { event read counter() success { print("read %d" % (counter)) } any }
      transition { event write small(old, new) success { print("small %d" % (new)) } any }
    }"#;
    for_each_engine("watched", "-O2", property, |case| {
        case.run("repeat").shows(&["0 to 7", "read 7", "small -7", "7 to 7", "read 7", "7 to 7"]).has_status(0);
        assert_eq!(case.folder.events(), 9);
    });
}

#[test]
fn a_store_at_the_end_of_the_stack_is_checked() {
    for_each_engine("watched", "-O2", &chain("new == 7"), |case| {
        case.run("overflow").shows(&["satisfied"]).has_status(0);
    });
}

#[test]
fn a_debugger_can_step_over_watched_stores() {
    let property = "state any accepting {
      transition { event puts() success begun }
    }
    state begun non-accepting";
    let property = format!("property chain {{ {} }} property stop {{ {property} }}", chain("new == 7"));
    for_each_engine("watched", "-O2", &property, |case| {
        case.debug("repeat", &["finish", "tbreak exit", "next 12", "continue", "continue"]).shows(&["exited normally"]);
        assert_eq!(case.folder.events(), 3);
    });
}

#[test]
fn a_fifth_watchpoint_is_refused_before_the_program_starts() {
    let transitions =
        ["counter", "a", "b", "c", "d"].map(|name| format!("transition {{ event write {name}() success any }}"));
    for_each_engine("watched", "-O2", &format!("state any accepting {{ {} }}", transitions.join("\n")), |case| {
        case.run("repeat").shows(&["4 watchpoints"]).lacks("started").has_status(125);
    });
}
