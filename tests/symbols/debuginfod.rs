//! Debug files from debuginfod's cache, and through elfutils' own client from a server that the test runs on localhost.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::{Duration, Instant};

use harness::{Ended, Folder, Running, VIOLATED, until};

const ID: &str = "0123456789abcdef0123456789abcdef01234567";
const UNCHECKED: i32 = 125;

/// A program that breaks `LIMIT`, and that frees a block twice if it has an argument. With two, it first waits for
/// input.
const PROGRAM: &str = "#include <stdlib.h>
#include <unistd.h>
struct tank { int capacity, level; };
__attribute__((noipa)) static void fill(struct tank *tank, int amount) { tank->level += amount; }
int main(int argc, char **argv) {
    if (argc > 2 && (write(1, \"ready\", 5) < 0 || read(0, argv[2], 1) < 0)) return 1;
    struct tank tank = {3, 0};
    fill(&tank, 5);
    void *volatile block = malloc(8);
    free(block);
    if (argc > 1) free(block);
    return 0;
}";
const LIMIT: &str = "state sound accepting {
  transition { event fill(tank, amount) { return amount <= tank->capacity } failure spilt }
}
state spilt non-accepting";
const CHECK_LIMIT: &str = "--prop limit.prop -- ./prog";

/// A folder with the stripped program `prog`, whose debug file is `served/ID`. The shell command `edit` runs before the
/// two are split.
fn stripped_after(edit: &str) -> Folder {
    let folder = Folder::with(&[("prog.c", PROGRAM), ("limit.prop", LIMIT)]);
    folder.shell(&format!(
        "gcc -g -O2 -Wl,--build-id=0x{ID} prog.c -o prog; mkdir served; {edit}
         objcopy --only-keep-debug prog served/{ID}; strip prog"
    ));
    folder
}

fn stripped() -> Folder {
    stripped_after("")
}

/// Starts `monitor` with `folder` as its home, and with no settings for debuginfod but the `variables`.
fn start(folder: &Folder, variables: &[(&str, &str)], arguments: &str) -> Running {
    let mut command = folder.command(folder.monitor_path());
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", folder.root());
    Running::start(command.envs(variables.iter().copied()).args(arguments.split(' ')))
}

/// A debuginfod server on localhost, which answers when the test tells it to.
struct Server {
    url: String,
    requests: Receiver<Request>,
    files: PathBuf,
}

struct Request {
    build_id: String,
    connection: TcpStream,
}

impl Server {
    /// Starts a server for the files in the folder `served`, which are named by their build ids.
    fn start(folder: &Folder) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (sender, requests) = channel();
        thread::spawn(move || {
            for connection in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&connection).lines().map(Result::unwrap);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                // The first line is `GET /buildid/ID/debuginfo HTTP/1.1`.
                let build_id = head[0].split('/').nth(2).unwrap().to_owned();
                if sender.send(Request { build_id, connection }).is_err() {
                    break;
                }
            }
        });
        Server { url, requests, files: folder.path("served") }
    }

    fn answer(&self, mut request: Request) {
        let (status, body) = match fs::read(self.files.join(&request.build_id)) {
            Ok(file) => ("200 OK", file),
            Err(_) => ("404 Not Found", Vec::new()),
        };
        let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
        request.connection.write_all(&[head.as_bytes(), &body].concat()).unwrap();
    }

    fn start_monitor(&self, folder: &Folder, arguments: &str) -> Running {
        start(folder, &[("DEBUGINFOD_URLS", &self.url)], arguments)
    }

    /// Runs `monitor` and answers its requests. Returns how it ended, and the build ids that it asked for.
    fn serve(&self, folder: &Folder, arguments: &str) -> (Ended, Vec<String>) {
        let monitor = self.start_monitor(folder, arguments);
        let ended = thread::spawn(|| monitor.finish());
        let mut asked = Vec::new();
        until("the end of the run", || {
            for request in self.requests.try_iter() {
                asked.push(request.build_id.clone());
                self.answer(request);
            }
            ended.is_finished()
        });
        (ended.join().unwrap(), asked)
    }
}

#[test]
fn the_cache_is_where_the_client_keeps_it() {
    for (variables, cache) in [
        (&[][..], ".cache/debuginfod_client"),
        (&[("XDG_CACHE_HOME", "xdg")], "xdg/debuginfod_client"),
        (&[("XDG_CACHE_HOME", "xdg")], ".debuginfod_client_cache"),
        (&[("XDG_CACHE_HOME", "xdg"), ("DEBUGINFOD_CACHE_PATH", "chosen")], "chosen"),
    ] {
        let folder = stripped();
        folder.shell(&format!("mkdir -p {cache}/{ID}; cp served/{ID} {cache}/{ID}/debuginfo"));
        start(&folder, variables, CHECK_LIMIT).finish().expect(VIOLATED, &["tank->capacity = 3", "prog.c:8"]);
    }
}

#[test]
fn a_cached_file_that_is_damaged_or_of_another_build_is_ignored() {
    let folder = stripped();
    folder.shell(&format!("mkdir -p cache/{ID}"));
    for recipe in ["gcc -g -O2 prog.c -o $file", "head -c 999 served/* >$file", ": >$file"] {
        folder.shell(&format!("file=cache/{ID}/debuginfo; {recipe}"));
        start(&folder, &[("DEBUGINFOD_CACHE_PATH", "cache")], CHECK_LIMIT).finish().has_status(UNCHECKED);
    }
}

#[test]
fn a_function_that_a_property_names_is_downloaded_once() {
    let folder = stripped();
    let server = Server::start(&folder);
    let (ended, asked) = server.serve(&folder, CHECK_LIMIT);
    ended.expect(VIOLATED, &["tank->capacity = 3"]);
    assert_eq!(asked[0], ID);
    let (ended, asked) = server.serve(&folder, CHECK_LIMIT);
    ended.expect(VIOLATED, &["tank->capacity = 3"]);
    assert_eq!(asked, [""; 0]);
}

#[test]
fn a_stock_property_asks_only_for_the_frames_of_a_report() {
    let folder = stripped();
    let server = Server::start(&folder);
    let (ended, asked) = server.serve(&folder, "--prop heap --prop files --prop mutex -- env ./prog");
    ended.has_status(0);
    assert_eq!(asked, [""; 0]);
    server.serve(&folder, "--prop heap -- ./prog twice").0.expect(VIOLATED, &["main at prog.c:11"]);
}

#[test]
fn the_file_that_dwz_shares_is_downloaded_too() {
    let folder = stripped_after(
        "cp prog twin; dwz -m shared prog twin; mv shared served/$(readelf -n shared | sed -n 's/.*Build ID: //p')",
    );
    Server::start(&folder).serve(&folder, CHECK_LIMIT).0.expect(VIOLATED, &["tank->capacity = 3"]);
}

#[test]
fn a_file_that_no_server_has_is_asked_for_again_only_after_a_while() {
    let folder = stripped();
    folder.shell("mv served withheld");
    let server = Server::start(&folder);
    let (ended, asked) = server.serve(&folder, CHECK_LIMIT);
    assert_eq!((ended.status, asked[0].as_str()), (UNCHECKED, ID));
    folder.shell("mv withheld served");
    let (ended, asked) = server.serve(&folder, CHECK_LIMIT);
    assert_eq!((ended.status, asked), (UNCHECKED, Vec::new()));
    folder.shell(&format!("touch -d '1 hour ago' .cache/debuginfod_client/{ID}/debuginfo"));
    server.serve(&folder, CHECK_LIMIT).0.has_status(VIOLATED);
}

#[test]
fn a_run_does_without_a_slow_server_and_a_later_one_gets_the_file() {
    let folder = stripped();
    let server = Server::start(&folder);
    // The output ends although the client is still waiting, and the second run starts no other for the same file.
    for _ in 0..2 {
        server.start_monitor(&folder, CHECK_LIMIT).finish().expect(UNCHECKED, &["debuginfod did not deliver"]);
    }
    let directory = folder.path(&format!(".cache/debuginfod_client/{ID}"));
    let mut asked = Vec::new();
    until("the end of the download", || {
        for request in server.requests.try_iter() {
            asked.push(request.build_id.clone());
            server.answer(request);
        }
        File::open(&directory).unwrap().try_lock().is_ok()
    });
    assert_eq!(asked.iter().filter(|&id| id == ID).count(), 1);
    server.serve(&folder, CHECK_LIMIT).0.has_status(VIOLATED);
}

#[test]
fn an_attached_program_does_not_wait_for_a_server() {
    let folder = stripped();
    let server = Server::start(&folder);
    let mut program = folder.start(&["./prog", "twice", "waiting"]);
    program.expect("ready");
    let mut monitor = server.start_monitor(&folder, &format!("--prop heap --pid {}", program.pid()));
    monitor.await_error("attached");
    let start = Instant::now();
    program.send_line("go");
    monitor.finish().expect(VIOLATED, &["debuginfod did not deliver"]);
    // Had the run waited for the silent server, it would have taken all of its five seconds.
    assert!(start.elapsed() < Duration::from_secs(5));
    assert_eq!(server.requests.recv().unwrap().build_id.len(), ID.len());
}

/// Runs a shell `script` that can call `monitor`, with a server that never answers. Returns once the script's output
/// has ended, while the client that it started is still waiting.
fn run_with_a_waiting_client(script: &str) -> Ended {
    let folder = stripped();
    let server = Server::start(&folder);
    let mut shell = folder.command("sh");
    shell.env("DEBUGINFOD_URLS", &server.url).env("DEBUGINFOD_CACHE_PATH", "cache");
    let ended = Running::start(shell.args(["-c", &folder.with_monitor_defined(script)])).finish();
    let request = server.requests.try_recv().unwrap();
    let lock = File::open(folder.path(&format!("cache/{}", request.build_id))).unwrap();
    assert!(lock.try_lock().is_err(), "the client has ended");
    ended
}

#[test]
fn a_client_holds_no_pipe_that_monitor_inherited() {
    run_with_a_waiting_client(&format!("monitor {CHECK_LIMIT} 7>&1")).expect(UNCHECKED, &["did not deliver"]);
}

#[test]
fn a_client_is_not_among_the_children_of_monitors_shell() {
    let ended = run_with_a_waiting_client("monitor --prop limit.prop --pid $$ --children --duration 0.01; exit $?");
    ended.expect(UNCHECKED, &["and 0 descendants"]);
}

#[test]
fn a_run_does_without_a_client() {
    let folder = stripped();
    let server = Server::start(&folder);
    let variables = [("DEBUGINFOD_URLS", server.url.as_str()), ("PATH", "absent")];
    start(&folder, &variables, "--prop heap -- ./prog twice").finish().expect(VIOLATED, &["prog"]);
    assert!(server.requests.try_recv().is_err());
}
