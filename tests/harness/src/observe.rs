//! What can be seen of a process from outside, to tell whether `monitor` has left it as it was.

use std::os::unix::fs::FileExt;

use nix::unistd::Pid;
use procfs::process::{MMPermissions, Process};

/// The start address and the bytes of each executable mapping of a process.
pub fn code_of(pid: Pid) -> Vec<(u64, Vec<u8>)> {
    let process = Process::new(pid.as_raw()).unwrap();
    let memory = process.mem().unwrap();
    let mut code = Vec::new();
    for mapping in process.maps().unwrap() {
        if mapping.perms.contains(MMPermissions::READ | MMPermissions::EXECUTE) {
            let (start, end) = mapping.address;
            let mut bytes = vec![0; (end - start) as usize];
            memory.read_exact_at(&mut bytes, start).unwrap();
            code.push((start, bytes));
        }
    }
    code
}

/// Whether no thread of a process has a tracer. A thread that ends meanwhile does not count.
pub fn is_untraced(pid: Pid) -> bool {
    let threads = Process::new(pid.as_raw()).unwrap().tasks().unwrap();
    threads.filter_map(|thread| thread.ok()?.status().ok()).all(|status| status.tracerpid == 0)
}

/// The children of the main thread of a process, oldest first.
pub fn children(pid: Pid) -> Vec<Pid> {
    let list = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    list.split_whitespace().map(|child| Pid::from_raw(child.parse().unwrap())).collect()
}
