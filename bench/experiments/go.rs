//! What `monitor` and Go's race detector add to a message, and the pause of an attach.

use anyhow::Result;

use crate::harness::{Lab, Run, Table};

const MESSAGES: u64 = 2_000_000;
const GOROUTINES: &str = "100000";

pub fn run(lab: &Lab) -> Result<()> {
    let build = |name: &str, race: &str| {
        let script = format!("cd \"$0\" && go build -buildvcs=false {race} -o \"$1\"");
        lab.command("sh", &["-c", &script, &lab.input("go")]).args(&[lab.path(name)]).run()
    };
    build("plain", "")?;
    let version = lab.command("go", &["env", "GOVERSION"]).run()?.text;
    let choreography = ["--choreography", &lab.input("go/messages.dot")];
    for capacity in ["0", "128"] {
        let time = |command: Run| command.args(&[capacity, &MESSAGES.to_string()]).run()?.figure("nanoseconds");
        let monitored = |options: &[&str]| {
            let time = time(lab.monitor(&["--report", "report.json"]).args(options).args(&["./plain"]))?;
            lab.expect_events_from(2 * MESSAGES).map(|()| time)
        };
        let mut table = Table::new(format!("Time for a message in {}, at capacity {capacity}", version.trim()), "ns");
        table.row("alone", || time(lab.command("./plain", &[])));
        table.row("monitor", || monitored(&[]));
        table.row("monitor --choreography", || monitored(&choreography));
        table.peer("go build -race", || build("race", "-race").and_then(|_| time(lab.command("./race", &[]))));
        lab.measure(table)?;
    }
    let mut table = Table::new(format!("Longest pause of {GOROUTINES} goroutines"), "ms").rounds(1);
    table.row("monitor, attach and detach", || {
        let mut crowd = lab.command("./plain", &["crowd", GOROUTINES]).start()?;
        crowd.expect("ready")?;
        lab.monitor(&["--duration", "3", "--pid", &crowd.pid()]).run()?;
        crowd.ask("milliseconds")
    });
    lab.measure(table)
}
