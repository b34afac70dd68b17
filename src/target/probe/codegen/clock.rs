//! The code through which a step reads the clock.
//!
//! It does not call the vDSO. That is twice as slow, makes a system call on some machines, may have probes in it, and
//! would leave a thread that holds our locks at an address of the program's own.

use anyhow::Result;
use iced_x86::BlockEncoderOptions;
use iced_x86::code_asm::*;

use crate::target::arch::time_stamp::SCALE_BITS;

/// The addresses of the words from which the clock is computed: `min(counter * scale - offset, ceiling)`.
#[derive(Clone, Copy)]
pub struct ClockWords {
    pub scale: u64,
    pub offset: u64,
    pub ceiling: u64,
}

pub struct ClockStub {
    pub code: Vec<u8>,
    /// The offset of the instruction that reads the counter. It faults in a thread that has forbidden itself that, by
    /// `prctl` or by strict seccomp. Such a thread can be sent back to the start once the scale is zero.
    pub counter_read: u64,
}

/// Assembles the function that returns the time, or zero if the scale is zero.
pub fn clock_stub(words: ClockWords) -> Result<ClockStub> {
    let a = &mut CodeAssembler::new(64)?;
    let (mut again, mut counter_read, mut done) = (a.create_label(), a.create_label(), a.create_label());
    let word = |address: u64| qword_ptr(rdi + address.wrapping_sub(words.scale) as i64);
    a.mov(rdi, words.scale)?;
    a.set_label(&mut again)?;
    a.mov(rax, word(words.scale))?;
    a.test(rax, rax)?;
    a.jz(done)?;
    a.mov(rcx, rax)?;
    a.mov(rsi, word(words.offset))?;
    a.set_label(&mut counter_read)?;
    a.rdtsc()?;
    a.shl(rdx, 32)?;
    a.or(rax, rdx)?;
    a.mul(rcx)?;
    a.shrd(rax, rdx, SCALE_BITS)?;
    a.sub(rax, rsi)?;
    a.mov(rdx, word(words.ceiling))?;
    a.cmp(rax, rdx)?;
    a.cmova(rax, rdx)?;
    // The tracer changes the offset before it lifts the ceiling, so an unchanged offset belongs with this ceiling.
    a.cmp(rsi, word(words.offset))?;
    a.jne(again)?;
    a.set_label(&mut done)?;
    a.ret()?;
    let assembled = a.assemble_options(0, BlockEncoderOptions::RETURN_NEW_INSTRUCTION_OFFSETS)?;
    Ok(ClockStub { counter_read: assembled.label_ip(&counter_read)?, code: assembled.inner.code_buffer })
}
