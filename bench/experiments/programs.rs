//! Real programs under the stock properties, from start to exit.

use anyhow::{Result, ensure};

use crate::runner::{AtMost, Experiment, Run, Table};

/// The path of the interpreter itself, since the `python3` on the path may be a script that starts it.
pub fn python_path(experiment: &Experiment) -> Result<String> {
    Ok(experiment.command("python3", &["-c", "import sys; print(sys.executable)"]).run()?.text.trim().to_owned())
}

pub fn python(experiment: &Experiment) -> Result<()> {
    let python = &python_path(experiment)?;
    let script = &experiment.input("allocate.py");
    for (allocator, title) in [("malloc", "every object from malloc"), ("pymalloc", "its own pools for small objects")]
    {
        let mut table = Table::new(format!("Allocation-heavy Python, with {title}"), "s");
        let alone = format!("alone, {allocator}");
        let checked = format!("monitor --prop heap, {allocator}");
        table.row(&alone, || Ok(experiment.command(python, &[script]).env("PYTHONMALLOC", allocator).run()?.seconds));
        table.row(&checked, || {
            let output = experiment.check("heap", &[python, script]).env("PYTHONMALLOC", allocator).run()?;
            experiment.expect_events_from(if allocator == "malloc" {
                2 * output.figure("objects")? as u64
            } else {
                1
            })?;
            Ok(output.seconds)
        });
        table.ratio(&checked, &alone, Some(AtMost(2.0)));
        experiment.measure(table)?;
    }
    Ok(())
}

/// What the stacks in a history cost, in a program with few distinct stacks and in one with very many.
pub fn history(experiment: &Experiment) -> Result<()> {
    let python = python_path(experiment)?;
    let compiler = experiment.command("g++", &["-print-prog-name=cc1plus"]).run()?.text;
    experiment.command("g++", &["-E", &experiment.input("unit.cc"), "-o", "unit.ii"]).run()?;
    let script = experiment.input("allocate.py");
    for (title, command) in [
        ("Python with every object from malloc", &[python.as_str(), &script][..]),
        ("GCC on a C++ file that uses <regex>", &[compiler.trim(), "-quiet", "-O2", "unit.ii", "-o", "/dev/null"]),
    ] {
        let time = |run: Run| -> Result<f64> { Ok(run.args(command).env("PYTHONMALLOC", "malloc").run()?.seconds) };
        let added = |run: Run| -> Result<f64> { Ok(time(run)? - time(experiment.command("env", &[]))?) };
        let checked = |options: &[&str]| {
            let seconds = added(experiment.check("heap", options))?;
            experiment.expect_events_from(1_000_000).map(|()| seconds)
        };
        let mut table = Table::new(format!("Time added to {title}"), "s").rounds(5);
        table.row("heap", || checked(&[]));
        table.row("heap, --stack-depth 1", || checked(&["--stack-depth", "1"]));
        table.peer("heaptrack", || added(experiment.command("heaptrack", &["--raw", "--output", "heaptrack"])));
        table.ratio("heap", "heaptrack", Some(AtMost(0.5)));
        experiment.measure(table)?;
    }
    Ok(())
}

/// What `heap` costs for each family of blocks, against the text of version 0.1.0, which does not tell them apart.
pub fn operators(experiment: &Experiment) -> Result<()> {
    const BLOCKS: u64 = 3_000_000;
    experiment.command("g++", &["-O2", "-o", "operators", &experiment.input("operators.cc")]).run()?;
    experiment.write("released.prop", concat!(include_str!("../../properties/recorded/heap.prop"), "stacks 12\n"))?;
    let mut table = Table::new("Time for an allocation and its release", "ns").rounds(3);
    for family in ["malloc", "new", "new[]"] {
        for property in ["heap", "released.prop"] {
            table.row(format!("{family}, {property}"), move || {
                let output = experiment.check(property, &["./operators", family, &BLOCKS.to_string()]).run()?;
                experiment.expect_events_from(2 * BLOCKS).and_then(|()| output.figure("nanoseconds"))
            });
        }
    }
    experiment.measure(table)
}

/// check-exec's property of GLib's iterators, in a tool that keeps its data in hash tables.
pub fn glib(experiment: &Experiment) -> Result<()> {
    const SCHEMAS: u64 = 2_000;
    const KEYS: u64 = 20;
    let keys: String = (0..KEYS).map(|n| format!("<key name='key{n}' type='i'><default>{n}</default></key>")).collect();
    let schema = |n| format!("<schema id='bench.s{n}' path='/s{n}/'>{keys}</schema>\n");
    experiment.write(
        "bench.gschema.xml",
        format!("<schemalist>{}</schemalist>", String::from_iter((0..SCHEMAS).map(schema))),
    )?;
    experiment.command("glib-compile-schemas", &["--strict", "."]).run()?;
    let time = |gsettings: Run| {
        // The tool sees these schemas only, and none of the user's settings.
        let gsettings = gsettings.env("GSETTINGS_BACKEND", "memory").env("GSETTINGS_SCHEMA_DIR", experiment.path(""));
        let gsettings = gsettings.env("XDG_DATA_DIRS", experiment.path("")).env("XDG_DATA_HOME", experiment.path(""));
        let output = gsettings.args(&["list-recursively"]).run()?;
        ensure!(output.text.matches("bench.s").count() as u64 == SCHEMAS * KEYS, "it did not list every key");
        Ok(output.seconds)
    };
    let mut table = Table::new(format!("gsettings list-recursively on {} keys, with start-up", SCHEMAS * KEYS), "s");
    table.row("alone", || time(experiment.command("gsettings", &[])));
    table.row("monitor --prop glib-iter", || {
        let seconds = time(experiment.check("glib-iter", &["gsettings"]))?;
        // Each schema's keys are gone through, from the start of an iterator to its end.
        experiment.expect_events_from(2 * SCHEMAS).map(|()| seconds)
    });
    table.ratio("monitor --prop glib-iter", "alone", None);
    experiment.measure(table)
}

pub fn exec(experiment: &Experiment) -> Result<()> {
    const RUNS: u64 = 50;
    experiment.write("line", "x\n")?;
    let script = &"sort line\n".repeat(RUNS as usize);
    let mut table = Table::new("Time added to each short command of a shell script", "ms").rounds(3);
    for property in ["heap", "mutex", "files", "fds"] {
        table.row(format!("monitor --prop {property}"), move || {
            let checked = experiment.check(property, &["sh", "-c", script]).run()?.seconds;
            experiment.expect_events_from(RUNS)?;
            Ok((checked - experiment.command("sh", &["-c", script]).run()?.seconds) * 1e3 / RUNS as f64)
        });
    }
    experiment.measure(table)
}
