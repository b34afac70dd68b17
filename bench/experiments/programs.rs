//! Real programs under the stock properties, from start to exit.

use anyhow::Result;

use crate::harness::{AtMost, Lab, Table};

pub fn python(lab: &Lab) -> Result<()> {
    // What is on the path may be a script that starts the interpreter.
    let python = lab.command("python3", &["-c", "import sys; print(sys.executable)"]).run()?.text;
    let (python, script) = (python.trim(), &lab.input("allocate.py"));
    for (allocator, title) in [("malloc", "every object from malloc"), ("pymalloc", "its own pools for small objects")]
    {
        let mut table = Table::new(format!("Allocation-heavy Python, with {title}"), "s");
        let (alone, checked) = (format!("alone, {allocator}"), format!("monitor --prop heap, {allocator}"));
        table.row(&alone, || Ok(lab.command(python, &[script]).env("PYTHONMALLOC", allocator).run()?.seconds));
        table.row(&checked, || {
            let output = lab.check("heap", &[python, script]).env("PYTHONMALLOC", allocator).run()?;
            lab.expect_events_from(if allocator == "malloc" { 2 * output.figure("objects")? as u64 } else { 1 })?;
            Ok(output.seconds)
        });
        table.ratio(&checked, &alone, Some(AtMost(2.0)));
        lab.measure(table)?;
    }
    Ok(())
}

/// check-exec's property of GLib's iterators, in a tool that keeps all its data in hash tables.
pub fn glib(lab: &Lab) -> Result<()> {
    const SCHEMAS: u64 = 2_000;
    const KEYS: u64 = 20;
    const COMPILER: &str = "glib-compile-schemas";
    let keys: String = (0..KEYS).map(|n| format!("<key name='key{n}' type='i'><default>{n}</default></key>")).collect();
    let schemas: String = (0..SCHEMAS).map(|n| format!("<schema id='bench.s{n}'>{keys}</schema>\n")).collect();
    lab.write("bench.gschema.xml", format!("<schemalist>{schemas}</schemalist>"))?;
    let mut table = Table::new(format!("{COMPILER} on {} keys, with start-up", SCHEMAS * KEYS), "s");
    table.row("alone", || Ok(lab.command(COMPILER, &["--strict", "."]).run()?.seconds));
    table.row("monitor --prop glib-iter", || {
        let output = lab.check("glib-iter", &[COMPILER, "--strict", "."]).run()?;
        lab.expect_events_from(SCHEMAS)?;
        Ok(output.seconds)
    });
    table.ratio("monitor --prop glib-iter", "alone", None);
    lab.measure(table)
}

pub fn exec(lab: &Lab) -> Result<()> {
    const RUNS: u64 = 50;
    lab.write("line", "x\n")?;
    let script = &"sort line\n".repeat(RUNS as usize);
    let mut table = Table::new("Time added to each short command of a shell script", "ms").rounds(3);
    for property in ["heap", "mutex", "files", "fds"] {
        table.row(format!("monitor --prop {property}"), move || {
            let checked = lab.check(property, &["sh", "-c", script]).run()?.seconds;
            lab.expect_events_from(RUNS)?;
            Ok((checked - lab.command("sh", &["-c", script]).run()?.seconds) * 1e3 / RUNS as f64)
        });
    }
    lab.measure(table)
}
