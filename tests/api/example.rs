use propmon::{Checker, Command, Error, Event, Property, Value, ViolationKind};

pub fn check_events() -> Result<(), Error> {
    let queue = Property::from_file("queue.prop")?;
    let mut checker = Checker::new([&queue])?;
    checker.feed(&Event::call("queue_init").with("queue", 1).with("size", 4))?;
    let violations = checker.feed(&Event::call("queue_pop").with("queue", 1))?;
    assert_eq!(violations[0].kind(), ViolationKind::State);
    assert_eq!(violations[0].state(), "underflow");
    assert_eq!(violations[0].value("capacity"), Some(&Value::Integer(4)));
    assert!(!checker.finish()?.is_satisfied());
    Ok(())
}

pub fn check_a_program() -> Result<(), Error> {
    let heap = Property::stock("heap")?;
    let output = Command::new("sort").property(&heap).stdin("b\na\n").run()?;
    output.report.assert_satisfied();
    assert_eq!(output.stdout, b"a\nb\n");
    assert_eq!(output.status, Some(0));
    Ok(())
}
