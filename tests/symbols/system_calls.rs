//! The search for system calls finds the instructions that a disassembly of the whole file shows.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use crate::build::{Program, open};

/// The addresses of the `syscall` instructions that objdump shows in the file at `path`, without those of
/// `rt_sigreturn`.
fn disassembled(path: &Path) -> BTreeSet<u64> {
    let output = Command::new("objdump").args(["-d", "--no-show-raw-insn"]).arg(path).output().unwrap();
    let listing = String::from_utf8(output.stdout).unwrap();
    let instructions = Vec::from_iter(listing.lines().filter_map(|line| line.split_once(":\t")));
    let is_restorer = |before: &str| before.ends_with("$0xf,%rax") || before.ends_with("$0xf,%eax");
    let calls = instructions.windows(2).filter(|pair| pair[1].1.trim() == "syscall" && !is_restorer(pair[0].1));
    calls.map(|pair| u64::from_str_radix(pair[1].0.trim(), 16).unwrap()).collect()
}

#[track_caller]
fn check(script: &str) {
    let program = Program::build(script);
    let module = open(&program.path()).unwrap();
    let calls = module.system_calls();
    let found = BTreeSet::from_iter(calls.sites.iter().map(|site| site.address.get()));
    let expected = disassembled(&program.path());
    assert!(found.len() > 10 && found.is_subset(&expected), "{script}: {:x?}", &found - &expected);
    assert_eq!(expected.len(), found.len() + calls.unobservable.len(), "{script}: {:x?}", &expected - &found);
    assert_eq!(calls.doubtful, [], "{script}");
}

#[test]
fn in_glibc_and_its_loader() {
    check("ln -s $(gcc -print-file-name=libc.so.6) prog");
    check("ln -s /lib64/ld-linux-x86-64.so.2 prog");
}

#[test]
fn in_musl_which_has_no_unwind_tables() {
    check("ln -s /lib/ld-musl-x86_64.so.1 prog");
}

#[test]
fn in_a_go_program() {
    check("ln -s $(go env GOROOT)/bin/gofmt prog");
}
