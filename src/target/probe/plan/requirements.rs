//! Works out what a body's hooks require of each of its instructions.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use crate::base::address::Address;
use crate::target::probe::decode::{FlowKind, InstructionAddresses, Listing};
use crate::target::probe::{Hook, Step};

/// What a trampoline must do at one instruction, beside running it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Requirement {
    /// The generated functions of the probes on this instruction, which are called in order before it runs.
    pub steps: Vec<Step>,
    /// Set if this instruction is a loop's back edge that must not trigger all the probes at the loop's head, as when
    /// the head is also the function's entry. It lists the probe functions there that the branch still calls.
    pub looping: Option<Vec<Step>>,
    /// Set for a jump back to a function's entry that is not a call, a [`Retry`](crate::target::probe::Retry). It is
    /// the address to jump to instead: the one in the entry's trampoline just after the probes.
    pub bypass: Option<Address>,
}

impl Requirement {
    /// Whether trampoline code that was generated for one instruction under `self` can stay in use now that `wanted` is
    /// required there, without losing an event or making one up. It must call at least the wanted probe functions. If
    /// the instruction is a branch, it must also skip the same probes at its destination.
    pub fn serves_for(&self, wanted: &Self) -> bool {
        self.looping == wanted.looping
            && self.bypass == wanted.bypass
            && wanted.steps.iter().all(|step| self.steps.contains(step))
    }
}

/// What a trampoline must do at each affected instruction of a function, by the instruction's index. Every instruction
/// that is listed has to be relocated.
pub type Requirements = BTreeMap<usize, Requirement>;

/// Works out which instructions of `listing` must be relocated for the probes in `hooks`, and what a trampoline must do
/// at each. Fails if a probe is at an instruction that cannot be probed.
pub fn requirements(listing: &Listing, hooks: &[Hook]) -> Result<Requirements> {
    let mut hooked: BTreeMap<usize, Vec<&Hook>> = BTreeMap::new();
    for hook in hooks {
        let address = hook.address;
        let index = (listing.starting_at(address).filter(|&index| index < listing.own))
            .with_context(|| format!("cannot probe {address:#x}: no instruction of the function starts there"))?;
        let instruction = &listing.instructions[index];
        let is_jump = listing.flow(index).is_jump();
        // To report a conditional jump's destination, a trampoline runs its test twice. That rules out the `loop`
        // instructions, which would decrement rcx twice.
        let counts = instruction.is_loop() || instruction.is_loopcc();
        ensure!(
            !hook.step.reads_destination
                || (is_jump && !counts)
                || (listing.falls_out(index) && !listing.jumps_out(index)),
            "cannot probe the destination of the instruction at {address:#x}: it is not a plain jump"
        );
        hooked.entry(index).or_default().push(hook);
    }
    if hooked.contains_key(&0) && listing.has_separable_endbr() {
        let at_endbr = hooked.remove(&0).unwrap_or_default();
        hooked.entry(1).or_default().splice(..0, at_endbr);
    }

    let mut requirements = Requirements::new();
    for (&index, hooks) in &hooked {
        requirements.entry(index).or_default().steps = hooks.iter().map(|hook| hook.step).collect();
        for &source in listing.sources(index) {
            let from = listing.instructions[source].start();
            let runs = |hook: &&&Hook| !hook.loops_from.iter().any(|range| range.contains(&from));
            let remaining: Vec<_> = hooks.iter().filter(runs).map(|hook| hook.step).collect();
            if remaining.len() < hooks.len() && matches!(listing.flow(source), FlowKind::Jump | FlowKind::Conditional) {
                requirements.entry(source).or_default().looping = Some(remaining);
            }
        }
    }
    for &index in requirements.keys() {
        if let Some(why) = listing.why_pinned(index) {
            bail!("cannot probe {:#x}: {why}", listing.instructions[index].start());
        }
    }
    Ok(requirements)
}
