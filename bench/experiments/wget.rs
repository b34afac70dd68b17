//! check-exec's download: `wget` with every `read` watched, from a server of our own on the loopback interface.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Result, ensure};

use crate::runner::{AtMost, Experiment, Output, Run, Table};

const BLOCK: usize = 1 << 20;
/// A property that counts the bytes read from the socket. They add up to the response only if no `read` was missed.
const PROPERTY: &str = r#"initialization { socket = -1; total = 0 }
    state reading {
      transition { event connect(arg 0 as fd : int) success { socket = fd; total = 0 } reading }
      transition {
        after event read(arg 0 as fd : int, ret as got : long)
        success { if fd == socket and got > 0 { total += got } } reading
      }
      transition { event exit() success { print("bytes: %d" % total) } reading }
    }"#;

pub fn run(experiment: &Experiment) -> Result<()> {
    experiment.write("read.prop", PROPERTY)?;
    // The short download shows the start-up, which the long one spreads out.
    for (blocks, target) in [(4096, Some(AtMost(1.05))), (100, None)] {
        let mut table = Table::new(format!("wget of {blocks} MiB, with start-up"), "s");
        table.peer("wget alone", || Ok(download(experiment.command("wget", &[]), blocks)?.seconds));
        table.row("monitor", || {
            let output = download(experiment.check("read.prop", &["wget"]), blocks)?;
            let seen = output.figure("bytes")?;
            let sent = header(blocks).len() + blocks * BLOCK;
            ensure!(seen == sent as f64, "monitor saw {seen} of {sent} bytes being read");
            Ok(output.seconds)
        });
        table.ratio("monitor", "wget alone", target);
        experiment.measure(table)?;
    }
    Ok(())
}

fn header(blocks: usize) -> String {
    format!("HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n", blocks * BLOCK)
}

fn download(wget: Run, blocks: usize) -> Result<Output> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let url = format!("http://{}/", listener.local_addr()?);
    // If the server fails, so does wget.
    std::thread::spawn(move || serve(&listener, blocks));
    wget.args(&["--no-config", "--no-proxy", "--no-hsts", "--tries=1", "--no-verbose", "-O", "/dev/null", &url]).run()
}

fn serve(listener: &TcpListener, blocks: usize) -> io::Result<()> {
    let (mut client, _) = listener.accept()?;
    BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
    client.write_all(header(blocks).as_bytes())?;
    let block = vec![b'x'; BLOCK];
    for _ in 0..blocks {
        client.write_all(&block)?;
    }
    Ok(())
}
