//! The producer and consumer of `examples/`, with its bug and without.

use harness::{ENGINES, Folder};

fn example() -> Folder {
    let folder = Folder::new();
    folder.copy_in("examples/Makefile").copy_in("examples/*.c").copy_in("examples/*.prop").shell("make -s");
    folder
}

#[test]
fn the_example_is_caught_at_the_guilty_call() {
    let folder = example();
    for engine in ENGINES {
        let ended = folder.monitor(&format!("--engine {engine} --prop queue.prop -- ./prodcons"));
        ended.expect(
            66,
            &["property queue violated for queue = 0x", "held > 0", "held = 0", "from consume at prodcons.c:"],
        );
        let violation = &folder.report()["violations"][0];
        let functions: Vec<_> = (0..2).map(|depth| violation["backtrace"][depth]["function"].clone()).collect();
        assert_eq!(functions, ["queue_pop", "consume"]);
        assert_eq!((&violation["kind"], &violation["variables"]["held"]), (&"state".into(), &0.into()));
    }
}

#[test]
fn the_fixed_example_is_satisfied() {
    let folder = example();
    let counts = ENGINES.map(|engine| {
        folder
            .monitor(&format!("--engine {engine} --prop queue.prop -- ./prodcons --fixed"))
            .expect(0, &["queue: satisfied"]);
        folder.events()
    });
    assert!(counts[0] > 0 && counts[0] == counts[1], "{counts:?}");
}
