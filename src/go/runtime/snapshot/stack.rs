//! The frames of a stack, and the pointers in them that are still of use.

use std::ops::Range;
use std::rc::Rc;

use crate::base::address::Address;
use crate::go::runtime::binary::Binary;
use crate::target::symbols::GoFrame;

/// The functions that Go's signal handler makes a goroutine appear to have called, as to preempt it. Their caller was
/// interrupted at an arbitrary instruction, so the compiler's maps of live pointers, which hold only at calls, do not
/// apply to its frame.
const INJECTED: [&str; 4] = ["runtime.asyncPreempt", "runtime.sigpanic", "runtime.sigpanic0", "runtime.debugCallV2"];

#[derive(Clone)]
pub struct Frame {
    pub pc: Address,
    pub sp: u64,
    /// Whether `pc` is a return address.
    pub is_at_call: bool,
    pub code: Rc<GoFrame>,
}

impl Frame {
    /// The address of the frame's stack arguments, just above its return address.
    pub fn arguments(&self) -> u64 {
        self.sp + self.code.size + 8
    }
}

/// A copy of the part of a stack that is in use.
pub struct Stack {
    start: u64,
    words: Vec<u64>,
    /// The frames, innermost first.
    pub frames: Vec<Frame>,
    /// Whether no pointer is in a register, as during a system call. The compiler's map of live pointers can then be
    /// trusted for the innermost frame, even if that frame is not stopped at a call.
    pub is_at_rest: bool,
}

impl Stack {
    /// Walks the stack of code that is at `pc`. `words` are its contents from `sp` up, and `is_at_call` says whether
    /// `pc` is a return address.
    pub fn walk(binary: &Binary, (pc, sp): (Address, u64), is_at_call: bool, words: Vec<u64>) -> Stack {
        let mut stack = Stack { start: sp, words, frames: Vec::new(), is_at_rest: false };
        let mut next = Some((pc, sp, is_at_call));
        while let Some((pc, sp, is_at_call)) = next {
            // A goroutine that has yet to run has its function's entry as its saved pc, and that is no return address.
            let is_at_call = is_at_call && !(stack.frames.is_empty() && binary.is_function(pc));
            let Some(code) = binary.frame(pc - u64::from(is_at_call)) else { break };
            let frame = Frame { pc, sp, is_at_call, code };
            let is_injected = INJECTED.contains(&frame.code.function.as_str());
            let return_address = stack.word(frame.arguments() - 8).filter(|_| !frame.code.is_outermost);
            next = return_address.map(|pc| (Address::new(pc), frame.arguments(), !is_injected));
            stack.frames.push(frame);
        }
        stack
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.words.get((address.checked_sub(self.start)? / 8) as usize).copied()
    }

    fn words(&self, range: Range<u64>) -> &[u64] {
        let index = |address: u64| ((address.saturating_sub(self.start) / 8) as usize).min(self.words.len());
        &self.words[index(range.start)..index(range.end)]
    }

    /// Whether unwinding reached the bottom of the stack: `runtime.goexit`, to which all goroutines return, or a
    /// runtime function that switched to this stack.
    fn is_complete(&self) -> bool {
        const BOTTOMS: [&str; 6] = [
            "runtime.goexit",
            "runtime.mcall",
            "runtime.mstart",
            "runtime.systemstack",
            "runtime.morestack",
            "runtime.clone",
        ];
        self.frames.last().is_some_and(|frame| BOTTOMS.contains(&frame.code.function.as_str()))
    }

    /// Adds to `found` each word of this goroutine stack that may be a live pointer. `found` starts with the pointers
    /// that the goroutine holds elsewhere, because they may keep stack-allocated objects alive.
    ///
    /// Where the Go compiler's maps of live pointers do not apply, every word counts.
    pub fn add_pointers(&self, found: &mut Vec<u64>) {
        if !self.is_complete() {
            found.extend(&self.words);
            return;
        }
        let mut objects = Vec::new();
        let mut callee_is_mapped = true;
        for (depth, frame) in self.frames[..self.frames.len() - 1].iter().enumerate() {
            let map = frame.code.pointers.as_ref().filter(|_| frame.is_at_call || depth == 0 && self.is_at_rest);
            if let Some(map) = map {
                found.extend(map.live.iter().filter_map(|offset| self.word(frame.sp + offset)));
                objects.extend(map.objects.iter().map(|object| frame.sp + object.start..frame.sp + object.end));
            }
            // Scan every word of the frame if it has no pointer map. Do so too if its callee has none, because the
            // callee's stack arguments lie in this frame.
            if map.is_none() || !callee_is_mapped {
                found.extend(self.words(frame.sp..frame.arguments()));
            }
            callee_is_mapped = map.is_some();
        }
        objects.sort_by_key(|object| object.start);
        let mut is_reached = vec![false; objects.len()];
        let mut next = 0;
        while let Some(&pointer) = found.get(next) {
            next += 1;
            let index = objects.partition_point(|object| object.end <= pointer);
            if objects.get(index).is_some_and(|object| object.contains(&pointer))
                && !std::mem::replace(&mut is_reached[index], true)
            {
                found.extend(self.words(objects[index].clone()));
            }
        }
    }
}
