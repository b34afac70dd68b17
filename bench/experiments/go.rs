//! What `monitor` and Go's race detector add to a message, and the pause of an attach.

use anyhow::Result;

use crate::runner::{Experiment, Run, Table};

const MESSAGES: u64 = 2_000_000;
const GOROUTINES: &str = "100000";

pub fn run(experiment: &Experiment) -> Result<()> {
    let build = |name: &str, race: &str| {
        let script = format!("cd \"$0\" && go build -buildvcs=false {race} -o \"$1\"");
        experiment.command("sh", &["-c", &script, &experiment.input("go")]).args(&[experiment.path(name)]).run()
    };
    build("plain", "")?;
    let version = experiment.command("go", &["env", "GOVERSION"]).run()?.text;
    let choreography = ["--choreography", &experiment.input("go/messages.dot")];
    for capacity in ["0", "128"] {
        let time = |command: Run| command.args(&[capacity, &MESSAGES.to_string()]).run()?.figure("nanoseconds");
        let monitored = |options: &[&str]| {
            let time = time(experiment.monitor(&["--report", "report.json"]).args(options).args(&["./plain"]))?;
            experiment.expect_events_from(2 * MESSAGES).map(|()| time)
        };
        let mut table = Table::new(format!("Time for a message in {}, at capacity {capacity}", version.trim()), "ns");
        table.row("alone", || time(experiment.command("./plain", &[])));
        table.row("monitor", || monitored(&[]));
        table.row("monitor --choreography", || monitored(&choreography));
        table.peer("go build -race", || build("race", "-race").and_then(|_| time(experiment.command("./race", &[]))));
        experiment.measure(table)?;
    }
    let mut table = Table::new(format!("Longest pause of {GOROUTINES} goroutines"), "ms").rounds(1);
    table.row("monitor, attach and detach", || {
        let mut crowd = experiment.command("./plain", &["crowd", GOROUTINES]).start()?;
        crowd.expect("ready")?;
        experiment.monitor(&["--duration", "3", "--pid", &crowd.pid()]).run()?;
        crowd.ask("milliseconds")
    });
    experiment.measure(table)
}
