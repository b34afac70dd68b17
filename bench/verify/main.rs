//! `cargo bench --bench verify`: `monitor verify` beside SPIN's compiled verifier, and the speed of minimisation.

mod families;

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};

/// The family, its size, its Promela twin, and the depth of search that SPIN needs.
const AGAINST_SPIN: [(&str, usize, &str, u32); 3] = [
    ("philosophers-fixed", 13, include_str!("philosophers.pml"), 4_500_000),
    ("elevator", 8, include_str!("elevator.pml"), 3_500_000),
    ("token-ring", 17, include_str!("token-ring.pml"), 1_500_000),
];
const MEASURE: &str = "--measure";
const USAGE_FILE: &str = "usage";

/// Runs a command as this process's only child, because the kernel keeps one peak of memory for all children.
fn run_measured(words: &[String]) -> Result<()> {
    Command::new(&words[0]).args(&words[1..]).stdout(File::create("output")?).status()?;
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let time = usage.user_time() + usage.system_time();
    let seconds = time.tv_sec() as f64 + time.tv_usec() as f64 / 1e6;
    Ok(fs::write(USAGE_FILE, format!("{seconds:>7.3} s {:>6} MiB", usage.max_rss() >> 10))?)
}

fn measured(folder: &Path, program: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.current_dir(folder).args([MEASURE, program]);
    Ok(command)
}

/// Prints the processor time and the peak memory of a command, and gives its output, which must have `expected`.
fn report(folder: &Path, name: &str, command: &mut Command, expected: &str) -> Result<String> {
    ensure!(command.status()?.success(), "{name} did not run");
    let output = fs::read_to_string(folder.join("output"))?;
    ensure!(output.contains(expected), "{name} did not say `{expected}`:\n{output}");
    println!("{name:<44}{}", fs::read_to_string(folder.join(USAGE_FILE))?);
    Ok(output)
}

fn verify(folder: &Path, family: &str, n: usize, is_shuffled: bool, expected: &str) -> Result<()> {
    let mut files = families::write(family, n, folder)?;
    if is_shuffled {
        files.components.sort_by_key(|path| crc32fast::hash(path.as_os_str().as_encoded_bytes()));
    }
    let mut command = measured(folder, env!("CARGO_BIN_EXE_monitor"))?;
    command.arg("verify").args(files.components);
    files.safety.inspect(|safety| _ = command.arg("--safety").arg(safety));
    let name = format!("{family} {n}{}, monitor", if is_shuffled { " shuffled" } else { "" });
    report(folder, &name, &mut command, expected).map(drop)
}

/// Generating and compiling the verifier is not counted.
fn spin(folder: &Path, (family, n, promela, depth): (&str, usize, &str, u32)) -> Result<()> {
    fs::write(folder.join("model.pml"), promela)?;
    let size = format!("-DN={n}");
    let steps = [
        &["spin", &size, "-DFIXED=1", "-DBROKEN=0", "-a", "model.pml"][..],
        &["gcc", "-O2", "-DSAFETY", "-o", "pan", "pan.c"],
    ];
    for words in steps {
        let output = Command::new(words[0]).args(&words[1..]).current_dir(folder).output();
        let output = output.with_context(|| format!("cannot run {}", words[0]))?;
        ensure!(output.status.success(), "{} failed: {}", words[0], String::from_utf8_lossy(&output.stderr));
    }
    let mut command = measured(folder, "./pan")?;
    let output = report(folder, &format!("{family} {n}, SPIN"), command.arg(format!("-m{depth}")), "errors: 0")?;
    ensure!(
        !output.contains("too small") && !output.contains("not completed"),
        "SPIN's search was cut short:\n{output}"
    );
    Ok(())
}

fn minimise(folder: &Path) -> Result<()> {
    let components = families::write("buffers", 20, folder)?.components;
    let compose = |name, files: &[_], options: &[&str], expected| {
        let mut command = measured(folder, env!("CARGO_BIN_EXE_monitor"))?;
        report(folder, name, command.arg("compose").args(files).args(options), expected).map(drop)
    };
    let options = ["--export", "put,get", "--minimize", "branching"];
    compose("buffers 20, write the whole product", &components, &["-o", "whole.aut"], "1048576 states")?;
    compose("buffers 20, read and minimise that file", &["whole.aut".into()], &options, "21 states")?;
    compose("buffers 20, minimise from the components", &components, &options, "21 states")
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if arguments.first().is_some_and(|first| first == MEASURE) {
        return run_measured(&arguments[1..]);
    }
    // `cargo test --all-targets` also starts this program, with a monitor that is not optimised.
    if !arguments.iter().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path();
    for is_shuffled in [false, true] {
        verify(folder, "philosophers", 130, is_shuffled, "schedule of 130 steps")?;
        verify(folder, "philosophers-fixed", 130, is_shuffled, "ok:")?;
    }
    minimise(folder)?;
    for model in AGAINST_SPIN {
        verify(folder, model.0, model.1, false, "ok:")?;
        spin(folder, model)?;
    }
    Ok(())
}
