//! Injected calls, and what they must leave as it was.

use std::io::{Read, Write};
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use propmon::internals::base::address::Address;
use propmon::internals::target::process::*;

use crate::support::*;

fn inject_getpid(pid: Pid, memory: &Memory) -> Result<()> {
    assert_eq!(
        inject(pid, memory, Seccomp::Obey, |target| target.syscall(libc::SYS_getpid, &[]))?,
        pid.as_raw() as u64
    );
    Ok(())
}

#[test]
fn memory_can_be_mapped_at_the_exec_event() {
    traced(|front| {
        let pid = launch(&["true"], front)?;
        let memory = Memory::open(pid)?;
        inject(pid, &memory, Seccomp::Obey, |target| {
            let address = target.mmap(MapAddress::Anywhere, 4096, ProtFlags::PROT_READ | ProtFlags::PROT_EXEC)?;
            memory.write(address + 4093, b"hi\0")?;
            assert_eq!(memory.read_c_string(address + 4093, 100)?, b"hi");
            let again = target.mmap(MapAddress::Vacant(address), 4096, ProtFlags::PROT_READ);
            assert_eq!(again.unwrap_err().downcast::<Errno>()?, Errno::EEXIST);
            target.munmap(address, 4096)?;
            assert_eq!(memory.read_u64(address), Err(Errno::EIO));
            Ok(())
        })?;
        assert_eq!(finish(pid, 0)?, WaitStatus::Exited(0));
        Ok(())
    });
}

#[test]
fn a_signal_stop_keeps_its_signal_and_details() {
    traced(|front| {
        let (pid, memory) = start("queue", front)?;
        assert_eq!(wait_for(pid)?, WaitStatus::Signal(libc::SIGRTMIN()));
        inject_getpid(pid, &memory)?;
        thread::cont(pid, libc::SIGRTMIN())?;
        assert_eq!(wait_for(pid)?, WaitStatus::Exiting(0));
        Ok(())
    });
}

#[test]
fn a_blocked_read_goes_on() {
    traced(|front| {
        let (input, mut feed) = std::io::pipe()?;
        nix::unistd::dup2_stdin(input)?;
        let (pid, memory) = start("read", front)?;
        interrupt_in(pid, libc::SYS_read)?;
        inject_getpid(pid, &memory)?;
        feed.write_all(b"x")?;
        assert_eq!(finish(pid, 0)?, WaitStatus::Exited(0));
        Ok(())
    });
}

#[test]
fn sigsuspend_keeps_both_of_its_masks() {
    traced(|front| {
        let (pid, memory) = start("suspend", front)?;
        interrupt_in(pid, libc::SYS_rt_sigsuspend)?;
        inject_getpid(pid, &memory)?;
        let masks = (proc::status(pid)?.blocked, thread::signal_mask(pid)?);
        assert_eq!(masks, (signal_bit(libc::SIGUSR2), signal_bit(libc::SIGUSR1)));
        thread::cont(pid, 0)?;
        until_asleep_in(pid, libc::SYS_rt_sigsuspend);
        thread::kill(pid, libc::SIGUSR1)?;
        assert_eq!(wait_for(pid)?, WaitStatus::Signal(libc::SIGUSR1));
        inject_getpid(pid, &memory)?;
        assert_eq!(finish(pid, libc::SIGUSR1)?, WaitStatus::Exited(0));
        Ok(())
    });
}

#[test]
fn a_stop_signal_that_arrives_meanwhile_is_still_reported() {
    traced(|front| {
        let (pid, memory) = start("trap", front)?;
        told(pid)?;
        thread::kill(pid, libc::SIGSTOP)?;
        inject_getpid(pid, &memory)?;
        thread::cont(pid, 0)?;
        assert_eq!(wait_for(pid)?, WaitStatus::GroupStop(libc::SIGSTOP));
        Ok(())
    });
}

#[test]
fn a_call_leaves_every_register_even_if_it_faults() {
    traced(|front| {
        let (pid, memory) = start("trap", front)?;
        let function = told(pid)?;
        let state = || (thread::registers(pid), thread::extended_state(pid), thread::signal_mask(pid));
        let before = state();
        assert_eq!(
            inject(pid, &memory, Seccomp::Obey, |target| target.call(Address::new(function), None))?,
            0x1234_5678_9abc_def0
        );
        let fault = inject(pid, &memory, Seccomp::Obey, |target| target.call(Address::new(8), None)).unwrap_err();
        assert!(format!("{fault:#}").contains("SIGSEGV"), "{fault:#}");
        assert_eq!(state(), before);
        thread::cont(pid, 0)?;
        assert_eq!(told(pid)?, function);
        Ok(())
    });
}

#[test]
fn a_death_meanwhile_reaches_the_waiter() {
    traced(|front| {
        let (pid, memory) = start("trap", front)?;
        told(pid)?;
        let error =
            inject(pid, &memory, Seccomp::Obey, |target| target.syscall(libc::SYS_exit_group, &[3])).unwrap_err();
        assert!(is_gone(&error), "{error:#}");
        assert_eq!(Waiter::new(front)?.next(None, None)?, WaitEvent::Thread(pid, WaitStatus::Exiting(3 << 8)));
        Ok(())
    });
}

#[test]
fn shared_memory_leaves_no_descriptor_and_tells_of_its_owners_end() {
    traced(|front| {
        let (pid, memory) = start("trap", front)?;
        told(pid)?;
        let descriptors = || std::fs::read_dir(proc::path(pid, "fd")).unwrap().count();
        let before = descriptors();
        let shared =
            inject(pid, &memory, Seccomp::Obey, |target| SharedMemory::create(target, MapAddress::Anywhere, 100))?;
        assert_eq!(descriptors(), before);
        let address = shared.address();
        shared.word(64).store(5, SeqCst);
        assert_eq!(memory.read_u64(address + 64)?, 5);
        assert_eq!(memory.read_u64(address)? as u32, Pid::this().as_raw() as u32);
        drop(shared);
        assert_eq!(memory.read_u64(address)? as u32, libc::FUTEX_OWNER_DIED);
        Ok(())
    });
}

#[test]
fn a_filter_that_would_kill_is_found_out_in_a_child() {
    traced(|_| {
        let before = own_filters_allow_injection();
        forbid(libc::SYS_memfd_create, libc::SECCOMP_RET_KILL_PROCESS);
        assert_eq!((before, own_filters_allow_injection()), (true, false));
        Ok(())
    });
}

#[test]
fn a_target_can_tell_that_its_tracer_was_killed() {
    traced(|_| {
        // The orphan must stay this process's descendant, or Yama would hide its memory.
        nix::sys::prctl::set_child_subreaper(true)?;
        let (mut news, mut tell) = std::io::pipe()?;
        let ending = split(|front| {
            let pid = launch(&[TARGET.as_os_str(), "suspend".as_ref()], &front).unwrap();
            let share = |target: &mut Injector| SharedMemory::create(target, MapAddress::Anywhere, 1);
            let shared = inject(pid, &Memory::open(pid).unwrap(), Seccomp::Obey, share).unwrap();
            tell.write_all([pid.as_raw() as u64, shared.address().get()].map(u64::to_le_bytes).as_flattened()).unwrap();
            thread::kill(Pid::this(), libc::SIGKILL).is_err().into()
        });
        let mut words = [[0; 8]; 2];
        news.read_exact(words.as_flattened_mut())?;
        let [pid, address] = words.map(u64::from_le_bytes);
        let pid = Pid::from_raw(pid as i32);
        until_asleep_in(pid, libc::SYS_rt_sigsuspend);
        let word = Memory::open(pid)?.read_u64(Address::new(address))?;
        thread::kill(pid, libc::SIGKILL)?;
        assert_eq!(word as u32, libc::FUTEX_OWNER_DIED);
        assert_eq!(ending.unwrap_err().to_string(), "the tracer process was killed by SIGKILL");
        Ok(())
    });
}

#[test]
fn a_filter_is_suspended_only_for_our_calls_or_that_is_refused() {
    traced(|front| {
        let (pid, memory) = start("filtered", front)?;
        told(pid)?;
        assert_eq!(proc::status(pid)?.seccomp.mode, 2);
        let getppid = |seccomp| inject(pid, &memory, seccomp, |target| target.syscall(libc::SYS_getppid, &[]));
        assert_eq!(getppid(Seccomp::Suspend).is_ok(), can_suspend_seccomp(pid));
        assert_eq!(getppid(Seccomp::Obey).unwrap_err().downcast::<Errno>()?, Errno::EPERM);
        Ok(())
    });
}
