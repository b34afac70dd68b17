//! The frames of a stack, and the pointers in them that are still of use.

use std::ops::Range;
use std::rc::Rc;

use super::binary::Binary;
use crate::target::symbols::GoFrame;

/// The runtime fakes calls to these, so their callers are at no call, and may hold pointers anywhere.
const INJECTED: [&str; 4] = ["runtime.asyncPreempt", "runtime.sigpanic", "runtime.sigpanic0", "runtime.debugCallV2"];

#[derive(Clone)]
pub struct Frame {
    pub pc: u64,
    pub sp: u64,
    /// Whether `pc` is a return address.
    pub is_at_call: bool,
    pub code: Rc<GoFrame>,
}

impl Frame {
    /// The address of the first argument's place, just behind the return address.
    pub fn arguments(&self) -> u64 {
        self.sp + self.code.size + 8
    }
}

/// A copy of the part of a stack that is in use.
pub struct Stack {
    start: u64,
    words: Vec<u64>,
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// The innermost frame has nothing in flight, though it may be at no call.
    pub is_at_rest: bool,
}

impl Stack {
    /// `words` are those from `sp` up.
    pub fn walk(binary: &Binary, (pc, sp): (u64, u64), is_at_call: bool, words: Vec<u64>) -> Stack {
        let mut stack = Stack { start: sp, words, frames: Vec::new(), is_at_rest: false };
        let mut next = Some((pc, sp, is_at_call));
        while let Some((pc, sp, is_at_call)) = next {
            // A goroutine that has yet to run is at its function's entry.
            let is_at_call = is_at_call && !(stack.frames.is_empty() && binary.is_function(pc));
            let Some(code) = binary.frame(pc.wrapping_sub(is_at_call.into())) else { break };
            let frame = Frame { pc, sp, is_at_call, code };
            let is_injected = INJECTED.contains(&frame.code.function.as_str());
            let return_address = stack.word(frame.arguments() - 8).filter(|_| !frame.code.is_outermost);
            next = return_address.map(|pc| (pc, frame.arguments(), !is_injected));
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

    /// Whether the walk has come to the function that all goroutines return to, or that switched to this stack.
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

    /// Adds to `found`, which holds what else the goroutine has, whatever may be a pointer that it will use.
    ///
    /// Where the compiler's maps do not hold, every word counts.
    pub fn add_pointers(&self, found: &mut Vec<u64>) {
        if !self.is_complete() {
            return found.extend(&self.words);
        }
        let (mut objects, mut callee_is_mapped) = (Vec::new(), true);
        for (depth, frame) in self.frames[..self.frames.len() - 1].iter().enumerate() {
            let map = frame.code.pointers.as_ref().filter(|_| frame.is_at_call || depth == 0 && self.is_at_rest);
            if let Some(map) = map {
                found.extend(map.live.iter().filter_map(|offset| self.word(frame.sp + offset)));
                objects.extend(map.objects.iter().map(|object| frame.sp + object.start..frame.sp + object.end));
            }
            // A function's arguments lie in its caller's frame.
            if map.is_none() || !callee_is_mapped {
                found.extend(self.words(frame.sp..frame.arguments()));
            }
            callee_is_mapped = map.is_some();
        }
        objects.sort_by_key(|object| object.start);
        let (mut is_reached, mut next) = (vec![false; objects.len()], 0);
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
