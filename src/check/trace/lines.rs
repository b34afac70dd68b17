//! Cuts a stream into lines without copying each of them.

use anyhow::{Context, ensure};
use std::io::{ErrorKind, Read};

pub const MAX_LINE_BYTES: usize = 16 << 20;
const FIRST_BUFFER_BYTES: usize = 128 << 10;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct Lines<R> {
    input: R,
    buffer: Vec<u8>,
    /// The unread bytes are `start..end`.
    start: usize,
    end: usize,
    is_exhausted: bool,
    number: u64,
}

impl<R: Read> Lines<R> {
    pub fn new(input: R) -> Self {
        Self { input, buffer: vec![0; FIRST_BUFFER_BYTES], start: 0, end: 0, is_exhausted: false, number: 0 }
    }

    /// The number of the line that was last asked for, counted from 1.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The next line that is not blank, and its number.
    #[inline(always)]
    pub fn next(&mut self) -> anyhow::Result<Option<(u64, &mut [u8])>> {
        loop {
            self.number += 1;
            let Some(length) = self.next_length()? else { return Ok(None) };
            let mut line = self.start..self.start + length;
            self.start = self.end.min(line.end + 1);
            if self.buffer[line.clone()].starts_with(BYTE_ORDER_MARK) {
                line.start += BYTE_ORDER_MARK.len();
            }
            if !self.buffer[line.clone()].trim_ascii_start().is_empty() {
                return Ok(Some((self.number, &mut self.buffer[line])));
            }
        }
    }

    #[inline]
    fn next_length(&mut self) -> anyhow::Result<Option<usize>> {
        let mut searched = 0;
        loop {
            let unread = &self.buffer[self.start..self.end];
            if let Some(offset) = memchr::memchr(b'\n', &unread[searched..]) {
                return Ok(Some(searched + offset));
            }
            searched = unread.len();
            if self.is_exhausted {
                return Ok((searched > 0).then_some(searched));
            }
            self.refill()?;
        }
    }

    #[cold]
    fn refill(&mut self) -> anyhow::Result<()> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.end == self.buffer.len() {
            ensure!(self.end < MAX_LINE_BYTES, "this line is longer than the limit of {} MiB", MAX_LINE_BYTES >> 20);
            self.buffer.resize(2 * self.end, 0);
        }
        match self.input.read(&mut self.buffer[self.end..]) {
            Ok(0) => self.is_exhausted = true,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => self.end += result.context("cannot read the trace")?,
        }
        Ok(())
    }
}
