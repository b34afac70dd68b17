//! The memory of a process as it was at one moment, which can be read while the process runs on.
//!
//! A fork freezes most of it, and costs the program only the copying of its page tables. What a fork would leave out or
//! keep shared is copied into the tracer. So is everything, if the program cannot be forked without noticing.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::frozen_copy::FrozenCopy;
use super::layout::overlapping;
use super::pause::Pause;
use crate::base::address::Address;
use crate::target::process::memory::pages::{self, LARGEST_SEARCHED, PageMap, SmapsEntry};
use crate::target::process::{Errno, Mapping, Memory, PAGE_SIZE, Pid, proc};

/// A fork that is under way cannot be cut short, so its time is estimated beforehand. Reading `smaps` walks the same
/// page tables under the same load, and a fork has been measured to take 1.3 to 1.5 times as long.
const FORK_TIME_PER_SURVEY_TIME: f64 = 1.75;
/// The time for the system calls that are injected around a fork.
const INJECTION_TIME: Duration = Duration::from_millis(2);
/// The least that a fork is taken to cost for each page that is not part of a huge page.
const LEAST_FORK_TIME_PER_PAGE: Duration = Duration::from_nanos(60);
/// What it is taken to cost to copy a page into the tracer.
const COPY_TIME_PER_PAGE: Duration = Duration::from_micros(2);

/// What is learnt of a process's memory before it is halted, because finding it out takes time in proportion to that
/// memory.
pub struct Survey {
    regions: Vec<SmapsEntry>,
    /// An estimate of how long a fork takes. No other way to take an image is faster.
    fork_time: Duration,
}

impl Survey {
    /// Surveys the running process of `tid`. Its calls of `mmap` wait meanwhile, so this fails at once if the process is
    /// far too large for a pause of `max_pause`.
    pub fn of(tid: Pid, max_pause: Duration) -> Result<Survey> {
        let bytes = |text: &str, name| proc::field(text, name).and_then(proc::bytes_in).unwrap_or(0);
        let anonymous = bytes(&proc::read_text(tid, "status")?, "RssAnon");
        let huge_in_system = bytes(&std::fs::read_to_string("/proc/meminfo").unwrap_or_default(), "AnonHugePages");
        let small_pages = anonymous.saturating_sub(huge_in_system) / PAGE_SIZE;
        Pause::begin(max_pause).require_time(LEAST_FORK_TIME_PER_PAGE.mul_f64(small_pages as f64))?;

        let began = Instant::now();
        let regions = pages::smaps(tid)?;
        ensure!(!regions.is_empty(), Errno::ESRCH);
        // A fork passes over the mappings that have only a file's pages.
        let resident: u64 = regions.iter().map(|region| region.resident).sum();
        let forked: u64 = regions.iter().filter(|region| region.has_own_pages).map(|region| region.resident).sum();
        let factor = FORK_TIME_PER_SURVEY_TIME * forked as f64 / resident.max(1) as f64;
        Ok(Survey { regions, fork_time: INJECTION_TIME + began.elapsed().mul_f64(factor) })
    }

    /// Fails if a fork could harm the program.
    fn require_forkable(&self) -> Result<()> {
        let has_flag = |flag| self.regions.iter().any(|region| region.has_flag(flag));
        // The fork would wait for the thread that serves the userfaultfd, which is halted.
        ensure!(!["um", "uw", "ui"].into_iter().any(has_flag), "it uses a userfaultfd");
        let policy = std::fs::read_to_string("/proc/sys/vm/overcommit_memory").unwrap_or_default();
        ensure!(policy.trim() != "2", "a copy would use up memory that it may need, as the system does not overcommit");
        Ok(())
    }

    /// Whether a forked copy keeps the contents that `mapping` has at the fork.
    fn is_frozen_by_fork(&self, mapping: &Mapping) -> bool {
        let is_left_out = |region: &SmapsEntry| region.has_flag("dc") || region.has_flag("wf");
        !mapping.shared && !self.regions_in(mapping).iter().any(is_left_out)
    }

    /// Whether `mapping` only reserves addresses, as many runtimes do by the terabyte.
    fn is_reservation(&self, mapping: &Mapping) -> bool {
        !mapping.readable && self.regions_in(mapping).iter().all(|it| !it.has_own_pages && !it.mapping.readable)
    }

    fn regions_in(&self, mapping: &Mapping) -> &[SmapsEntry] {
        overlapping(&self.regions, &mapping.range(), |region| &region.mapping)
    }
}

/// The process from which an image reads what it has not copied.
enum Source {
    /// The program itself, which stays halted.
    Halted(Pid, Memory),
    Forked(FrozenCopy),
}

/// The memory of a process as it was at one moment.
pub struct MemoryImage {
    mappings: Vec<Mapping>,
    source: Option<Source>,
    /// The mappings that have been copied into the tracer, in order.
    copied: Vec<Mapping>,
    /// Their pages that hold data, by the first address of each run. Their other pages read as zeroes.
    runs: BTreeMap<Address, Vec<u8>>,
}

impl MemoryImage {
    /// The memory of the process of `tid`, which must stay halted for as long as the image is used.
    pub fn of_halted(tid: Pid) -> Result<MemoryImage> {
        let memory = Memory::open(tid)?;
        let mappings = memory.maps()?;
        let source = Some(Source::Halted(tid, memory));
        Ok(MemoryImage { mappings, source, copied: Vec::new(), runs: BTreeMap::new() })
    }

    /// Takes an image of the halted process of `tid`, or fails if that does not fit into the `pause`. `is_confined`
    /// says that a seccomp filter may forbid the thread to fork.
    pub fn take(tid: Pid, memory: &Memory, is_confined: bool, survey: &Survey, pause: Pause) -> Result<MemoryImage> {
        let mappings = memory.maps()?;
        let copy = |mappings: &[Mapping]| {
            copy_runs(tid, memory, mappings.iter().filter(|mapping| !survey.is_reservation(mapping)), pause)
        };
        let fork = || {
            ensure!(!is_confined, "it has a seccomp filter");
            survey.require_forkable()?;
            FrozenCopy::fork(tid, memory, "snapshot")
        };
        let (frozen, unfrozen): (Vec<_>, Vec<_>) =
            mappings.iter().cloned().partition(|it| survey.is_frozen_by_fork(it));
        pause.require_time(survey.fork_time)?;
        let mut runs = copy(&unfrozen).context("memory that is shared, or that a fork leaves out, must be copied")?;
        pause.require_time(survey.fork_time)?;
        match fork() {
            Ok(fork) => {
                // The copy grows with each page that the program changes. If memory runs out, the copy is to die first.
                _ = std::fs::write(proc::path(fork.pid, "oom_score_adj"), "1000");
                Ok(MemoryImage { mappings, source: Some(Source::Forked(fork)), copied: unfrozen, runs })
            }
            Err(error) => {
                let obstacle = || format!("the program cannot be forked ({}) and must be copied", error.root_cause());
                runs.append(&mut copy(&frozen).with_context(obstacle)?);
                Ok(MemoryImage { copied: mappings.clone(), mappings, source: None, runs })
            }
        }
    }

    pub fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }

    /// Fills `buffer` from `address` on. Only the [`MemoryImage::data_runs`] are sure to be there: a page that the
    /// program has never written to may read as zeroes, even if it maps a file.
    pub fn read(&self, address: Address, buffer: &mut [u8]) -> Result<()> {
        let end = address.saturating_add(buffer.len() as u64);
        if !self.is_copied(&(address..end)) {
            let (_, memory) = self.source().context("the address is not mapped")?;
            return Ok(memory.read(address, buffer)?);
        }
        buffer.fill(0);
        for (&start, bytes) in self.runs.range(..end).rev() {
            let common = start.max(address)..end.min(start + bytes.len() as u64);
            if common.is_empty() {
                break;
            }
            let within = |base: Address| (common.start - base) as usize..(common.end - base) as usize;
            buffer[within(address)].copy_from_slice(&bytes[within(start)]);
        }
        Ok(())
    }

    /// The runs of pages that the program may have written to, in order. None is longer than [`pages::RUN_SIZE`].
    pub fn data_runs(&self) -> Result<Vec<Range<Address>>> {
        let mut runs = Vec::from_iter(self.runs.iter().map(|(&start, bytes)| start..start + bytes.len() as u64));
        if let Some((pid, _)) = self.source() {
            let map = PageMap::open(pid)?;
            for SmapsEntry { mapping, has_own_pages, .. } in pages::smaps(pid)? {
                if (has_own_pages || mapping.shared) && !self.is_copied(&mapping.range()) {
                    runs.extend(data_runs(&map, &mapping, || Ok(()))?);
                }
            }
        }
        runs.sort_unstable_by_key(|run| run.start);
        Ok(runs)
    }

    /// Fails if the process that holds the image has been killed. It may then have seemed to hold no data.
    pub fn require_intact(&self) -> Result<()> {
        self.source().map_or(Ok(()), |(_, memory)| Ok(memory.maps().map(drop)?))
    }

    fn source(&self) -> Option<(Pid, &Memory)> {
        self.source.as_ref().map(|source| match source {
            Source::Halted(tid, memory) => (*tid, memory),
            Source::Forked(copy) => (copy.pid, &copy.memory),
        })
    }

    fn is_copied(&self, range: &Range<Address>) -> bool {
        !overlapping(&self.copied, range, |mapping| mapping).is_empty()
    }
}

/// The runs of pages in `mapping` that the program may have written to. Memory that is shared with a file is left out,
/// since what is stored there outlives the process. `go_on` is asked before each part of the work.
fn data_runs(map: &PageMap, mapping: &Mapping, go_on: impl Fn() -> Result<()>) -> Result<Vec<Range<Address>>> {
    // Anonymous shared memory is a file that has no name.
    if mapping.is_from_kernel() || mapping.shared && !(mapping.deleted && mapping.writable) {
        return Ok(Vec::new());
    }
    ensure!(mapping.length() <= LARGEST_SEARCHED, "the mapping at {:#x} spans more than 256 GiB", mapping.start);
    let mut runs = Vec::new();
    for part in pages::runs(mapping.range()) {
        go_on()?;
        runs.extend(if mapping.shared { map.resident_runs(part)? } else { map.own_runs(part)? });
    }
    Ok(runs)
}

fn copy_runs<'a>(
    tid: Pid,
    memory: &Memory,
    mappings: impl Iterator<Item = &'a Mapping>,
    pause: Pause,
) -> Result<BTreeMap<Address, Vec<u8>>> {
    let map = PageMap::open(tid)?;
    let mut runs = Vec::new();
    for mapping in mappings {
        runs.extend(data_runs(&map, mapping, || pause.require_time(Duration::ZERO))?);
    }
    let mut bytes_left: u64 = runs.iter().map(|run| run.end - run.start).sum();
    let mut copies = BTreeMap::new();
    for run in runs {
        pause.require_time(COPY_TIME_PER_PAGE.mul_f64((bytes_left / PAGE_SIZE) as f64))?;
        copies.insert(run.start, memory.read_vec(run.start, (run.end - run.start) as usize)?);
        bytes_left -= run.end - run.start;
    }
    Ok(copies)
}
