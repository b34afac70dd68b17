//! What can be seen of a process from outside, to tell whether it was left as it had been.

#![allow(dead_code, reason = "each test program uses a part")]

use std::fs::File;
use std::os::unix::fs::FileExt;

use propmon::internals::target::process::{Pid, maps, proc};

/// The executable mappings of a process, with their bytes.
pub fn code_of(pid: Pid) -> Vec<(u64, Vec<u8>)> {
    let memory = File::open(proc::path(pid, "mem")).unwrap();
    let code = maps(pid).unwrap().into_iter().filter(|mapping| mapping.executable && mapping.readable);
    code.map(|mapping| {
        let mut bytes = vec![0; (mapping.end - mapping.start) as usize];
        memory.read_exact_at(&mut bytes, mapping.start).unwrap();
        (mapping.start, bytes)
    })
    .collect()
}

pub fn is_untraced(pid: Pid) -> bool {
    let threads = proc::threads(pid).unwrap();
    threads.into_iter().filter_map(|tid| proc::status(tid).ok()).all(|status| status.tracer.is_none())
}
