//! The memory that an engine lives in, which depends on where its steps run.

use std::rc::Rc;
use std::sync::atomic::AtomicU64;

use anyhow::{Result, bail};

use super::Remote;
use crate::base::address::Address;
use crate::engine::{Local, Machine, SHARED_SIZE};
use crate::target::process::SharedMemory;

/// Where the steps of one address space run.
#[derive(Clone)]
pub enum ExecutionMode {
    /// The usual mode. The target and the tracer both map the shared memory.
    InTarget(Rc<Remote>, Rc<SharedMemory>),
    /// The steps run in the tracer, because the target's seccomp filter could kill it for mapping our code.
    InTracer(Rc<Local>),
    /// The steps are only compiled, before an attach. They get the addresses that they will have in the target, but
    /// nothing is mapped or written there.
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
