//! When a probe is in place, and what `--verbose` says of it.

use harness::properties::STATELESS;
use harness::{ENGINES, Folder};

const PHASES: &str = "
    slice on stack
    initialization { seen = 0 }
    state idle { transition { event begin(stack) success active } }
    state active {
      transition { event pop(stack) success { seen = seen + 1 } active }
      transition { event end(stack, pops) { return pops == seen } success over failure lost }
    }
    state over final
    state lost non-accepting";

#[test]
fn a_probe_is_there_only_while_an_instance_waits_and_no_event_is_lost() {
    let folder = Folder::new();
    folder.build("tracer/phases").write("phases.prop", PHASES);
    for engine in ENGINES {
        let ended = folder.monitor(&format!("--engine {engine} --prop phases.prop -- ./phases"));
        assert_eq!(ended.expect(0, &["phases: satisfied (75 events)"]).output, "probed in 10 rounds\n");
    }
}

#[test]
fn verbose_lists_each_probe_with_its_kind_and_its_values() {
    let folder = Folder::new();
    folder.build("tracer/obedient").write("rule.prop", STATELESS);
    let values =
        ["n = rdi as i64", "n = (rdi as i64 at entry)", "r = rax as i64", "a return at 0x", "a tail call at 0x"];
    folder
        .monitor("-v --prop rule.prop -- ./obedient")
        .expect(0, &values)
        .expect(0, &["`tally` at 0x", "obedient.c:", "): a jump"]);
    folder
        .monitor("-v --engine trap --prop rule.prop -- ./obedient")
        .expect(0, &["a breakpoint, because the trap engine was chosen"]);
}
