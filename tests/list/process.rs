//! `monitor list --pid`.

use harness::{Folder, Running};

use crate::built;

fn host(arguments: &[&str]) -> (Folder, Running) {
    let folder = built("gcc -g -O2 -shared -fPIC plugin.c -o plugin.so; gcc -g -O2 -pthread host.c -o prog -ldl");
    let mut host = folder.start(&[&["./prog"], arguments].concat());
    host.await_output("ready");
    (folder, host)
}

#[track_caller]
fn assert_undisturbed(mut host: Running) {
    host.send("\n");
    host.finish().has_status(0).shows(&["undisturbed"]);
}

#[test]
fn a_process_is_listed_with_its_plugins_and_is_not_stopped() {
    let (folder, host) = host(&[]);
    let pid = host.pid();
    let matching = folder.run(&format!("list --pid {pid} 'filter_*'"));
    matching.has_status(0).shows(&["plugin.so\n  filter_apply(sample: int) -> int"]).lacks("mixer_reset");
    folder.run(&format!("list --pid {pid}")).shows(&["wait_for_input", "mixer_reset"]).lacks("libc.so");
    assert_undisturbed(host);
}

#[test]
fn a_process_is_listed_after_its_first_thread_and_its_file_have_gone() {
    let (folder, host) = host(&["leave"]);
    let status = format!("/proc/{}/status", host.pid());
    harness::until("the exit of the first thread", || std::fs::read_to_string(&status).unwrap().contains("zombie"));
    folder.shell("rm prog");
    folder.run(&format!("list --pid {} 'wait_for_*'", host.pid())).has_status(0).shows(&["wait_for_input(unused: "]);
    assert_undisturbed(host);
}

#[test]
fn a_process_that_does_not_exist_is_an_error() {
    Folder::new().run("list --pid 2147483647").expect(2, &["there is no process 2147483647"]);
}
