//! Which processes are the children of which, as `/proc` has it at one moment.

use std::collections::{BTreeSet, HashMap};

use super::{Pid, proc};

pub struct FamilyTree {
    children: HashMap<Pid, BTreeSet<Pid>>,
}

impl FamilyTree {
    /// Reads the parent of every process. The kernel's own list of a thread's children would be quicker, but it can
    /// skip a child when another one ends meanwhile, and not every kernel has it.
    pub fn read() -> FamilyTree {
        let mut children: HashMap<Pid, BTreeSet<Pid>> = HashMap::new();
        for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
            if let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok()).map(Pid::from_raw)
                && let Ok(stat) = proc::stat(pid)
            {
                children.entry(Pid::from_raw(stat.ppid)).or_default().insert(pid);
            }
        }
        FamilyTree { children }
    }

    /// The children of the process `pid`. The kernel's lists are added, since they also have the children that the
    /// mount option `hidepid` keeps out of `/proc`.
    fn children(&self, pid: Pid) -> BTreeSet<Pid> {
        let mut children = self.children.get(&pid).cloned().unwrap_or_default();
        for tid in proc::threads(pid).unwrap_or_default() {
            children.extend(proc::children(tid).unwrap_or_default());
        }
        children
    }

    /// The descendants of the `ancestors`, each once and after its parent, without the `ancestors` themselves. The
    /// `pruned` processes are left out, together with their own descendants.
    pub fn descendants(&self, ancestors: &[Pid], pruned: &BTreeSet<Pid>) -> Vec<Pid> {
        let mut seen: BTreeSet<Pid> = ancestors.iter().chain(pruned).copied().collect();
        let mut found = ancestors.to_vec();
        let mut next = 0;
        while let Some(&parent) = found.get(next) {
            found.extend(self.children(parent).into_iter().filter(|&child| seen.insert(child)));
            next += 1;
        }
        found.split_off(ancestors.len())
    }
}
