//! Runs the blocks of each page.

use std::path::Path;
use std::{env, thread};

use anyhow::{Result, bail, ensure};
use harness::{Ended, Folder, Running, monitor_path};
use propmon::internals::cli;
use propmon::internals::go::choreography::Contract;

use crate::page::{Block, Page};
use crate::transcript::{Numbers, agrees};

/// The line that separates the output of one command from that of the next.
const SEPARATOR: &str = "@@ next command @@";

/// Shell code that runs before each block. It makes a finding or a violation count as success. Go and Rust keep the
/// user's cache and toolchains, and all else that a page writes to `~` stays in the folder.
const PRELUDE: &str = r#"
set -eo pipefail
export GOCACHE=$(go env GOCACHE)
export RUSTUP_HOME=${RUSTUP_HOME:-~/.rustup}
unset CARGO_TARGET_DIR
export HOME=$PWD
monitor() { command monitor "$@" || { local status=$?; ((status == 1 || status == 66)); }; }
exec </dev/null
cd examples
"#;

/// How the last command of a transcript must end. Those before it always have to succeed.
#[derive(Clone, Copy, PartialEq)]
enum LastCommand {
    Succeeds,
    Fails,
}

/// Follows the blocks of one page as a reader would, in a folder with a built copy of `examples/`.
struct Reader {
    folder: Folder,
}

impl Reader {
    fn new() -> Reader {
        let reader = Reader { folder: Folder::with(&[("exit.jsonl", "{\"exit\": 0}")]) };
        reader.folder.copy_in("examples");
        reader.shell("make -C vending clean; make -B").unwrap();
        reader
    }

    fn follow(&self, block: &Block) -> Result<()> {
        let text = &block.text;
        match block.kind.as_str() {
            "sh" => self.shell(text).map(drop),
            "sh no-run" => {
                for line in text.lines() {
                    parse_command_line(line)?;
                }
                Ok(())
            }
            "console" => self.converse(text, Numbers::Exact, LastCommand::Succeeds),
            "console timed" => self.converse(text, Numbers::Any, LastCommand::Succeeds),
            "console fails" => self.converse(text, Numbers::Exact, LastCommand::Fails),
            "prop" => self.accept("shown.prop", text, &["lint shown.prop", "replay --prop shown.prop exit.jsonl"]),
            "model" => self.accept("shown.model", text, &["verify shown.model"]),
            "dot" => {
                self.folder.write("shown.dot", text);
                Contract::load(&self.folder.path("shown.dot")).map(drop)
            }
            "json" => {
                for value in serde_json::Deserializer::from_str(text).into_iter::<serde_json::Value>() {
                    value?;
                }
                Ok(())
            }
            // The suite `api` compiles and runs these.
            "rust" => Ok(()),
            "text" if !text.starts_with("$ ") && !text.starts_with("(gdb) ") => Ok(()),
            kind => bail!("this block is marked `{kind}`; tests/manual/main.rs says how to mark it"),
        }
    }

    fn accept(&self, file: &str, text: &str, commands: &[&str]) -> Result<()> {
        self.folder.write(file, text);
        for command in commands {
            let Ended { status, output: printed, errors } = self.folder.run(command);
            // The trace on which a property is tried has no events, which is an error of the trace's.
            let lacks_only_events =
                status == 2 && errors.contains("no line of the trace") && !errors.contains("error:");
            ensure!(status == 0 || lacks_only_events, "{command}:\n{printed}{errors}");
        }
        Ok(())
    }

    /// Runs `script` in Bash, and returns its standard output and standard error together.
    fn shell(&self, script: &str) -> Result<String> {
        let path = format!("{}:{}", Path::new(monitor_path()).parent().unwrap().display(), env::var("PATH")?);
        let mut bash = self.folder.command("bash");
        bash.args(["-c", &format!("{PRELUDE}{script}")]).env("PATH", path);
        let ended = Running::start_merged(bash.env("LC_ALL", "C.UTF-8")).wait();
        ensure!(ended.status == 0, "a command failed:\n{}", ended.output);
        Ok(ended.output)
    }

    fn converse(&self, text: &str, numbers: Numbers, last: LastCommand) -> Result<()> {
        let text = format!("\n{text}");
        let exchanges = Vec::from_iter(text.split("\n$ ").skip(1).map(|it| it.split_once('\n').unwrap_or((it, ""))));
        ensure!(text.starts_with("\n$ "), "the block does not start with a command");
        let mut script = String::new();
        for (number, (command, shown)) in (1..).zip(&exchanges) {
            let mut typed = self.as_typed(command, shown);
            if last == LastCommand::Fails && number == exchanges.len() {
                typed = format!("if {typed}; then echo The command has not failed.; exit 1; fi");
            }
            script += &format!("{typed}\necho {SEPARATOR}\n");
        }
        let printed = self.shell(&script)?;
        for ((command, shown), printed) in exchanges.iter().zip(printed.split(&format!("{SEPARATOR}\n"))) {
            ensure!(agrees(shown, printed, numbers), "`{command}` printed:\n{printed}");
        }
        Ok(())
    }

    /// The command, with what a reader does around it: writing a file that `cat` shows, and typing at GDB's prompt.
    fn as_typed(&self, command: &str, shown: &str) -> String {
        let for_gdb = shown.lines().filter_map(|line| line.strip_prefix("(gdb) "));
        let for_gdb = String::from_iter(for_gdb.map(|line| format!("echo (gdb) {line}\\n\n{line}\n")));
        if let Some(file) = command.strip_prefix("cat ") {
            format!("[[ -e {file} ]] || echo {} >{file}; {command}", quoted(shown.trim_end()))
        } else if !for_gdb.is_empty() {
            self.folder.write("typed.gdb", for_gdb);
            command.replacen("monitor", "monitor --gdb \"gdb -nx -batch -x $HOME/typed.gdb\"", 1)
        } else {
            command.into()
        }
    }
}

fn quoted(text: &str) -> String {
    shlex::try_quote(text).unwrap().into()
}

fn parse_command_line(line: &str) -> Result<()> {
    let Some(words) = shlex::split(line) else { bail!("a quote is open in `{line}`") };
    let words = words.iter().skip_while(|word| *word != "monitor");
    let words = Vec::from_iter(words.take_while(|word| !word.starts_with(['|', '<', '>', '&'])));
    if !words.is_empty() {
        cli::definition().try_get_matches_from(words)?;
    }
    Ok(())
}

fn failures(page: &Page) -> String {
    let reader = Reader::new();
    let failure = |block: &Block| Some(format!("{}:{}: {:#}\n", page.name(), block.line, reader.follow(block).err()?));
    page.blocks.iter().filter_map(failure).collect()
}

#[test]
fn the_examples_do_what_the_manual_says() {
    let pages = Page::all();
    let failures: String = thread::scope(|scope| {
        let pages = pages.iter().filter(|page| !page.is_about_benchmarks());
        let readers = Vec::from_iter(pages.map(|page| scope.spawn(|| failures(page))));
        readers.into_iter().map(|reader| reader.join().unwrap()).collect()
    });
    assert!(failures.is_empty(), "\n{failures}");
}

#[test]
fn a_wrong_example_is_noticed() {
    let reader = Reader::new();
    for (kind, text) in [
        ("sh", "monitor graph absent.prop | cat\ntrue"),
        ("sh no-run", "monitor --prop heap --pid 4242 --for 10"),
        ("console", "$ monitor lint queue.prop\n1 finding"),
        ("console fails", "$ true"),
        ("prop", "state a { transition { event f() success b } }"),
        ("model", "component stuck { state waiting }"),
        ("text", "$ monitor stock"),
    ] {
        assert!(reader.follow(&Block { line: 1, kind: kind.into(), text: text.into() }).is_err(), "{text}");
    }
}
