//! What a history keeps: stacks, its first move, the move that entered its state, and the former life of its key.

use harness::{ENGINES, Folder, VIOLATED};
use serde_json::Value;

use crate::{TICKETS, functions, moves};

fn callers(violation: &Value) -> Vec<&str> {
    moves(violation).iter().map(|step| functions(&step["stack"])[0]).collect()
}

#[test]
fn a_double_free_shows_the_allocation_and_the_first_free_after_many_other_blocks() {
    let folder = Folder::new();
    folder.build("stacks/lives");
    for engine in ENGINES {
        folder.monitor(&format!("--engine {engine} --prop heap -- ./lives twice")).has_status(VIOLATED);
        let violation = &folder.violations()[0];
        let stacks = Vec::from_iter(moves(violation).iter().map(|step| functions(&step["stack"])[..3].join(" ")));
        assert_eq!(stacks, ["allocate make twice", "release first_owner twice", "release second_owner twice"]);
    }
}

#[test]
fn a_use_after_close_shows_only_this_stream_s_opening_and_closing() {
    let folder = Folder::new();
    folder.build("stacks/lives").monitor("--prop files -- ./lives closed").has_status(VIOLATED);
    assert_eq!(callers(&folder.violations()[0]), ["open_log", "close_log", "close_log", "closed"]);
}

#[test]
fn a_leak_does_not_show_the_former_life_of_its_key() {
    let folder = Folder::new();
    let strict =
        TICKETS.replace("success open }", "success open } transition { event ticket_close(ticket) success bad }");
    folder.build("stacks/lives").write("tickets.prop", strict + " state bad non-accepting");
    folder.monitor("--prop tickets.prop -- ./lives reopen").has_status(VIOLATED);
    assert_eq!(callers(&folder.violations()[0]), ["reopen"]);
}

#[test]
fn the_first_move_and_the_one_that_entered_the_state_outlast_the_ring() {
    let folder = Folder::new();
    folder.build("stacks/lives").write(
        "tickets.prop",
        "slice on ticket
        state unused { transition { after event ticket_open(ret as ticket) success open } }
        state open { transition { event use(ticket) success open } transition { event seal(ticket) success sealed } }
        state sealed {
          transition { event use(ticket) success sealed }
          transition { event ticket_close(ticket) success bad }
        }
        state bad non-accepting",
    );
    folder.monitor("--prop tickets.prop --history 3 -- ./lives wear").has_status(VIOLATED);
    let violation = &folder.violations()[0];
    let events = Vec::from_iter(moves(violation).iter().map(|step| step["event"].as_str().unwrap()));
    assert_eq!(events, ["after ticket_open", "seal", "use", "use", "ticket_close"]);
    assert_eq!(violation["history_truncated"], true);
}

#[test]
fn a_stack_names_the_library_that_was_there_at_the_time() {
    let folder = Folder::new();
    folder.compile("tests/stacks/fixtures/lives.c", "lives", "-O2 -rdynamic").write("tickets.prop", TICKETS);
    // The two libraries get the same address, and have calls at the same offsets but frames of different sizes.
    for (name, size) in [("first", 16), ("other", 64)] {
        let flags = format!("-O2 -shared -fPIC -DNAME=in_{name} -DSIZE={size}");
        folder.compile("tests/stacks/fixtures/plugin.c", &format!("{name}.so"), &flags);
    }
    folder.monitor("--prop tickets.prop --stack-depth 3 -- ./lives plugins").has_status(VIOLATED);
    let describe = |it: &Value| (functions(&moves(it)[0]["stack"]).join(" "), it["count"].as_u64().unwrap());
    let mut found = Vec::from_iter(folder.violations().iter().map(describe));
    found.sort();
    assert_eq!(found, [("in_first enter plugins".into(), 20), ("in_other enter plugins".into(), 20)]);

    // A bare return address cannot tell the libraries apart, so it is given to neither.
    folder.monitor("--prop tickets.prop -- ./lives plugins").has_status(VIOLATED);
    for violation in folder.violations() {
        assert_eq!(callers(&violation), ["?"]);
    }
}

#[test]
fn a_library_that_was_overwritten_in_place_is_not_named_from_its_new_bytes() {
    let folder = Folder::new();
    folder.compile("tests/stacks/fixtures/overwrite.c", "overwrite", "-O2 -rdynamic").write("tickets.prop", TICKETS);
    for (name, linking) in [("first", "sha1"), ("other", "sha1"), ("plain", "none"), ("blank", "none")] {
        let flags = format!("-O2 -shared -fPIC -DNAME=in_{name} -DSIZE=16 -Wl,--build-id={linking}");
        folder.compile("tests/stacks/fixtures/plugin.c", &format!("{name}.so"), &flags);
    }
    let frame_after = |library: &str, change: &str| {
        folder.write("change.sh", change).shell(&format!("cp {library} plugin.so; touch -d 2001-01-01 plugin.so"));
        folder.monitor("--prop tickets.prop -- ./overwrite").has_status(VIOLATED);
        moves(&folder.violations()[0])[0]["stack"][0].clone()
    };
    let original = frame_after("first.so", "true");
    assert!(original["build_id"].is_string() && original["offset"] != Value::Null, "{original}");
    for harmless in ["true", "touch plugin.so", "rm plugin.so; cp other.so plugin.so"] {
        assert_eq!(frame_after("first.so", harmless)["function"], "in_first", "{harmless}");
    }
    for change in ["cp other.so plugin.so", "cp other.so plugin.so; rm plugin.so", ": > plugin.so"] {
        let frame = frame_after("first.so", change);
        assert_eq!(frame["function"], Value::Null, "{change}");
        for field in ["module", "offset", "build_id"] {
            assert_eq!(frame[field], original[field], "{change}");
        }
    }
    assert_eq!(frame_after("plain.so", "cp blank.so plugin.so")["function"], Value::Null);
}

#[test]
fn the_report_names_the_events_that_were_never_seen() {
    let folder = Folder::new();
    folder.build("stacks/lives").write("never.prop", "never { use(ticket) [ticket < 0] | seal(ticket) [ticket < 0] }");
    for (scene, unseen) in [("wear", &[][..]), ("reopen", &["use", "seal"])] {
        folder.monitor(&format!("--prop never.prop -- ./lives {scene}")).has_status(0);
        assert_eq!(folder.report()["properties"][0]["unseen"], serde_json::json!(unseen));
    }
}
