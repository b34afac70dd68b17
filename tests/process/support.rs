//! Runs a test in a tracer process, on a small C program.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use harness::Folder;
use nix::unistd::{ForkResult, fork, setpgid};
use propmon::internals::target::process::{
    FrontProcess, Memory, Pid, WaitStatus, launch, proc, split, thread, wait_for,
};

const TIME_LIMIT: Duration = Duration::from_secs(30);

/// The path of the compiled fixture.
pub static TARGET: LazyLock<PathBuf> = LazyLock::new(|| {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR"));
    // A runner may start each test in a process of its own, and none may replace another's file.
    let program = directory.join(format!("process-target-{}", Pid::this()));
    Folder::new().compile("tests/process/fixtures/target.c", program.to_str().unwrap(), "-O1");
    program
});

/// Runs `test` as the tracer of a new front process, and fails if `test` does.
pub fn traced(test: impl FnOnce(&FrontProcess) -> Result<()>) {
    // A fork would copy the pipes of any other test that is running.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    LazyLock::force(&TARGET);
    let (mut outcome, mut report) = std::io::pipe().unwrap();
    // SAFETY: the harness's other threads are waiting, and glibc keeps the allocator usable in a child.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
        setpgid(Pid::this(), Pid::this()).unwrap();
        let mut panics = report.try_clone().unwrap();
        let _ = split(|front| {
            nix::unistd::alarm::set(TIME_LIMIT.as_secs() as u32);
            let text = match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| test(&front))) {
                Ok(result) => format!("{result:?}"),
                Err(panic) => {
                    return panics.write_all(format!("{:?}", panic.downcast_ref::<String>()).as_bytes()).is_ok().into();
                }
            };
            report.write_all(text.as_bytes()).is_err().into()
        });
        // The kill ends this front process, and any program that the test has left behind in its group.
        let _ = nix::sys::signal::killpg(Pid::this(), nix::sys::signal::SIGKILL);
        std::process::abort();
    };
    drop(report);
    let mut text = String::new();
    outcome.read_to_string(&mut text).unwrap();
    nix::sys::wait::waitpid(child, None).unwrap();
    assert_eq!(text, "Ok(())");
}

/// Starts the fixture with `mode` as its argument, and leaves it running.
pub fn start(mode: &str, front: &FrontProcess) -> Result<(Pid, Memory)> {
    let pid = launch(&[TARGET.as_os_str(), mode.as_ref()], front)?;
    let memory = Memory::open(pid)?;
    thread::cont(pid, 0)?;
    Ok((pid, memory))
}

/// Waits for the fixture to call `tell`, which traps with a value in rax, and returns that value.
pub fn told(tid: Pid) -> Result<u64> {
    assert_eq!(wait_for(tid)?, WaitStatus::Signal(libc::SIGTRAP));
    Ok(thread::registers(tid)?.rax)
}

/// Polls until `condition` holds. This is only for states that the kernel announces in no other way.
pub fn until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + TIME_LIMIT;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up at {deadline:?}");
        std::thread::yield_now();
    }
}

pub fn until_asleep_in(tid: Pid, syscall: i64) {
    until(|| {
        proc::sleeping(tid).unwrap().is_some_and(|sleep| sleep.syscall == Some(syscall))
            && proc::status(tid).unwrap().state == 'S'
    });
}

/// Waits until the thread sleeps in the system call `syscall`, and then stops it.
pub fn interrupt_in(tid: Pid, syscall: i64) -> Result<()> {
    until_asleep_in(tid, syscall);
    thread::interrupt(tid)?;
    assert_eq!(wait_for(tid)?, WaitStatus::Interrupt);
    Ok(())
}

/// Resumes a stopped program with `signal`, lets it have any later signals, and returns how it ended.
pub fn finish(pid: Pid, mut signal: i32) -> Result<WaitStatus> {
    loop {
        thread::cont(pid, signal)?;
        signal = match wait_for(pid)? {
            end @ (WaitStatus::Exited(_) | WaitStatus::Killed { .. }) => return Ok(end),
            WaitStatus::Signal(signal) => signal,
            _ => 0,
        };
    }
}

/// Installs a seccomp filter that answers `syscall` with `verdict`, in this process and in those that it launches.
pub fn forbid(syscall: i64, verdict: u32) {
    let instruction = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JEQ, 1, syscall as u32),
        instruction(libc::BPF_RET, 0, verdict),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs().unwrap();
    // SAFETY: `program` and its instructions outlive the call.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) }, 0);
}
