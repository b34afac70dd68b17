//! The memory that an engine lives in, which depends on where its steps run.

use std::rc::Rc;
use std::sync::atomic::AtomicU64;

use anyhow::{Result, bail};

use super::Remote;
use crate::base::address::Address;
use crate::engine::{Local, Machine, SHARED_SIZE};
use crate::target::process::SharedMemory;

/// Where the generated code that checks events runs, for one address space: in the monitored process, in the tracer, or
/// nowhere yet.
#[derive(Clone)]
pub enum ExecutionMode {
    /// The usual mode: the generated code runs in the monitored process, which shares one mapping of locks and counters
    /// with the tracer.
    InTarget(Rc<Remote>, Rc<SharedMemory>),
    /// The generated code runs in the tracer, because the monitored process's seccomp filter could kill it for mapping
    /// that code.
    InTracer(Rc<Local>),
    /// The checks are only being compiled, ahead of an attach. Their code gets the addresses that it will have in the
    /// monitored process, but nothing is mapped or written there.
    Precompiling(Rc<Remote>, Rc<[AtomicU64]>),
}

impl ExecutionMode {
    pub fn precompiling(remote: Rc<Remote>) -> ExecutionMode {
        ExecutionMode::Precompiling(remote, (0..SHARED_SIZE / 8).map(|_| AtomicU64::new(0)).collect())
    }
}

impl Machine for ExecutionMode {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        match self {
            ExecutionMode::InTarget(remote, _) => Ok(remote.memory.read(Address::new(address), bytes)?),
            ExecutionMode::InTracer(local) => local.read(address, bytes),
            ExecutionMode::Precompiling(..) => bail!("steps that are only compiled have no memory to read"),
        }
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        match self {
            ExecutionMode::InTarget(remote, _) => Ok(remote.memory.write(Address::new(address), bytes)?),
            ExecutionMode::InTracer(local) => local.write(address, bytes),
            ExecutionMode::Precompiling(..) => Ok(()),
        }
    }

    fn map(&self, size: u64, executable: bool) -> Result<u64> {
        match self {
            ExecutionMode::InTarget(remote, _) => {
                remote.place(size, |place| remote.map(place, size, executable)).map(Address::get)
            }
            ExecutionMode::InTracer(local) => local.map(size, executable),
            ExecutionMode::Precompiling(remote, _) => Ok(remote.take_address(size).get()),
        }
    }

    fn fence_threads(&self) {
        if let ExecutionMode::InTarget(remote, _) = self {
            remote.interrupt_running();
        }
    }

    fn shared(&self) -> &[AtomicU64] {
        match self {
            ExecutionMode::InTarget(_, shared) => shared.words(),
            ExecutionMode::InTracer(local) => local.shared(),
            ExecutionMode::Precompiling(_, shared) => shared,
        }
    }
}
