use crate::support::{ENGINES, Workshop};

fn example() -> Workshop {
    let workshop = Workshop::new();
    workshop.shell(&format!(
        "cd '{}/examples'; cp Makefile *.c *.prop \"$OLDPWD\"; make -sC \"$OLDPWD\"",
        env!("CARGO_MANIFEST_DIR")
    ));
    workshop
}

#[test]
fn the_example_is_caught_at_the_guilty_call() {
    let workshop = example();
    for engine in ENGINES {
        let ended = workshop.monitor(&format!("--engine {engine} --prop queue.prop -- ./prodcons"));
        ended.expect(
            66,
            &["property queue violated for queue = 0x", "held > 0", "held = 0", "from consume at prodcons.c:"],
        );
        let violation = &workshop.report()["violations"][0];
        let functions: Vec<_> = (0..2).map(|depth| violation["backtrace"][depth]["function"].clone()).collect();
        assert_eq!(functions, ["queue_pop", "consume"]);
        assert_eq!((&violation["kind"], &violation["variables"]["held"]), (&"state".into(), &0.into()));
    }
}

#[test]
fn the_fixed_example_is_satisfied() {
    let workshop = example();
    let counts = ENGINES.map(|engine| {
        workshop
            .monitor(&format!("--engine {engine} --prop queue.prop -- ./prodcons --fixed"))
            .expect(0, &["queue: satisfied"]);
        workshop.verdict().1
    });
    assert!(counts[0] > 0 && counts[0] == counts[1], "{counts:?}");
}
