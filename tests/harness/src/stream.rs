//! Waits for text in the output of a process.

use std::io::Read;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Instant;

use crate::TIME_LIMIT;

/// An output of a process. A thread keeps reading it, so that the process never blocks on a full pipe.
pub struct Stream {
    chunks: Receiver<Vec<u8>>,
    /// The chunks that have been received so far.
    pub transcript: Vec<u8>,
    /// The length of the part of `transcript` that has been matched. The next search starts there.
    matched: usize,
}

impl Stream {
    pub fn new(mut source: impl Read + Send + 'static) -> Stream {
        let (sender, chunks) = channel();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            // At its end a terminal gives an error, where a pipe gives 0.
            while let Ok(length @ 1..) = source.read(&mut buffer) {
                if sender.send(buffer[..length].to_vec()).is_err() {
                    break;
                }
            }
        });
        Stream { chunks, transcript: Vec::new(), matched: 0 }
    }

    /// Adds the next chunk to the transcript. Returns false at the end of the stream.
    #[track_caller]
    fn receive(&mut self, deadline: Instant) -> bool {
        let time_left = deadline.saturating_duration_since(Instant::now());
        match self.chunks.recv_timeout(time_left) {
            Ok(chunk) if !time_left.is_zero() => {
                self.transcript.extend(chunk);
                true
            }
            Err(RecvTimeoutError::Disconnected) => false,
            _ => panic!("timed out after:\n{}", self.text()),
        }
    }

    /// Reads past the next `text`, and returns what came between the last match and it.
    #[track_caller]
    pub fn until(&mut self, text: &str) -> String {
        let deadline = Instant::now() + TIME_LIMIT;
        loop {
            let unmatched = &self.transcript[self.matched..];
            if let Some(offset) = memchr::memmem::find(unmatched, text.as_bytes()) {
                self.matched += offset + text.len();
                return String::from_utf8_lossy(&unmatched[..offset]).into();
            }
            assert!(self.receive(deadline), "no `{text}` at the end of:\n{}", self.text());
        }
    }

    /// Reads past the next line that has `text`, and returns that line.
    #[track_caller]
    pub fn line_with(&mut self, text: &str) -> String {
        let before = self.until(text);
        let start = before.rsplit('\n').next().unwrap();
        format!("{start}{text}{}", self.until("\n"))
    }

    /// Reads until the last process that can write to the stream has closed it.
    #[track_caller]
    pub fn read_to_end(&mut self) {
        let deadline = Instant::now() + TIME_LIMIT;
        while self.receive(deadline) {}
    }

    /// Drops the part of the transcript that has been matched.
    pub fn forget_matched(&mut self) {
        self.transcript.drain(..self.matched);
        self.matched = 0;
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.transcript).into()
    }
}
