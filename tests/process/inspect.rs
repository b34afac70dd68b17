//! Reading a process's threads, files and debug registers.

use std::os::unix::fs::MetadataExt;

use propmon::internals::base::address::Address;
use propmon::internals::target::process::*;

use crate::support::*;

#[test]
fn everything_can_be_read_behind_a_zombie_leader() {
    traced(|front| {
        let (pid, _) = start("zombie", front)?;
        let WaitStatus::Clone(tid) = wait_for(pid)? else { anyhow::bail!("no thread") };
        thread::cont(pid, 0)?;
        assert_eq!(wait_for(pid)?, WaitStatus::Exiting(0));
        thread::cont(pid, 0)?;
        assert_eq!(wait_for(pid), Err(Errno::ESRCH));
        assert_eq!(wait_for(tid)?, WaitStatus::Interrupt);

        assert_eq!(proc::threads(tid)?, [pid, tid]);
        assert_eq!(proc::status(tid)?.tgid, pid);
        assert_eq!(open_executable(tid)?.0.metadata()?.ino(), TARGET.metadata()?.ino());
        let memory = Memory::open(tid)?;
        let rendezvous = loader::find_rendezvous(&memory, &proc::auxv(tid)?)?.unwrap();
        let objects = loader::Rendezvous::read(&memory, rendezvous)?.objects(&memory)?;
        let libc = objects.iter().find(|object| object.name.ends_with("libc.so.6")).unwrap();
        let mapping = maps(tid)?.into_iter().find(|mapping| mapping.contains(libc.dynamic)).unwrap();
        assert_eq!(mapping.open(tid)?.metadata()?.ino(), libc.name.metadata()?.ino());
        Ok(())
    });
}

#[test]
fn a_replaced_program_is_still_the_one_that_is_read() {
    traced(|front| {
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        let path = directory.path().canonicalize()?.join("a program");
        let size = std::fs::copy(&*TARGET, &path)?;
        let pid = launch(&[&path], front)?;
        std::fs::remove_file(&path)?;
        std::fs::write(&path, "something else")?;
        let mapping = maps(pid)?.into_iter().find(|mapping| mapping.path == path).unwrap();
        assert_eq!((mapping.deleted, mapping.open(pid)?.metadata()?.len()), (true, size));
        Ok(())
    });
}

#[test]
fn a_watch_fires_once_in_its_slot() {
    traced(|front| {
        let (pid, memory) = start("watch", front)?;
        let address = told(pid)?;
        thread::set_watches(
            pid,
            &[None, None, Some(Watch { address: Address::new(address), length: 8, kind: WatchKind::Write }), None],
        )?;
        thread::cont(pid, 0)?;
        told(pid)?;
        assert_eq!(memory.read_u64(Address::new(address))?, 7);
        assert_eq!(thread::take_watch_hits(pid)?, [false, false, true, false]);
        assert_eq!(thread::take_watch_hits(pid)?, [false; 4]);
        Ok(())
    });
}

#[test]
fn a_range_is_covered_by_aligned_watches() {
    let lengths = |address, length| {
        Watch::covering(address, length, WatchKind::Write)
            .map(|all| all.iter().map(|watch| watch.length).collect::<Vec<_>>())
    };
    assert_eq!(lengths(Address::new(0x1003), 14), Some(vec![1, 4, 8, 1]));
    assert_eq!(lengths(Address::new(0x1000), 33), None);
}

#[test]
fn a_refused_attach_is_explained() {
    traced(|front| {
        let pid = launch(&["true"], front)?;
        let refusal = || explain_refusal(pid, seize(pid).unwrap_err()).to_string();
        assert!(refusal().contains("one tracer"), "{}", refusal());
        thread::detach(pid, 0)?;
        until(|| proc::status(pid).unwrap().is_zombie());
        assert!(refusal().contains("zombie"), "{}", refusal());
        wait_for(pid)?;
        assert!(explain_refusal(pid, Errno::ESRCH).to_string().contains("no such process"), "{pid}");
        Ok(())
    });
}
