//! What a send, a receive or a close does to a channel, as the Go specification has it.
//!
//! The simulator, the composition of views and the search for deadlocks each store channels in their own way: with the
//! messages, with only the senders, or with only a count. Each describes its channel as a [`ChannelState`], asks here
//! what an operation does, and applies that [`Effect`] to its own storage.

/// The length, capacity and closedness of a Go channel that is not nil. They alone decide what a send, a receive or a
/// close does to it.
#[derive(Clone, Copy)]
pub struct ChannelState {
    /// The number of messages in the buffer.
    pub len: usize,
    pub capacity: usize,
    pub is_closed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The message goes into the buffer.
    Enqueue,
    /// The oldest message comes out of the buffer.
    Dequeue,
    /// The channel is closed and empty, so the receive gets no message, and the `ok` of `v, ok := <-c` is false.
    FindClosed,
    /// The channel becomes closed, and keeps the messages in its buffer.
    Close,
    /// The channel has no buffer, so the operation completes only together with its opposite in another goroutine.
    Rendezvous,
    /// The operation waits, because the buffer is full or empty.
    Block,
    Panic,
}

impl ChannelState {
    pub fn send(self) -> Effect {
        if self.is_closed {
            Effect::Panic
        } else if self.len < self.capacity {
            Effect::Enqueue
        } else {
            self.wait()
        }
    }

    pub fn receive(self) -> Effect {
        if self.len > 0 {
            Effect::Dequeue
        } else if self.is_closed {
            Effect::FindClosed
        } else {
            self.wait()
        }
    }

    pub fn close(self) -> Effect {
        if self.is_closed { Effect::Panic } else { Effect::Close }
    }

    fn wait(self) -> Effect {
        if self.capacity == 0 { Effect::Rendezvous } else { Effect::Block }
    }
}

#[cfg(test)]
mod tests {
    use super::Effect::*;
    use super::*;

    #[test]
    fn operations_follow_the_specification() {
        // The length, the capacity and whether it is closed; then the effects of a send, a receive and a close.
        let cases = [
            ((0, 0, false), [Rendezvous, Rendezvous, Close]),
            ((0, 2, false), [Enqueue, Block, Close]),
            ((1, 2, false), [Enqueue, Dequeue, Close]),
            ((2, 2, false), [Block, Dequeue, Close]),
            ((0, 0, true), [Panic, FindClosed, Panic]),
            ((0, 2, true), [Panic, FindClosed, Panic]),
            ((1, 2, true), [Panic, Dequeue, Panic]),
        ];
        for ((len, capacity, is_closed), effects) in cases {
            let channel = ChannelState { len, capacity, is_closed };
            assert_eq!([channel.send(), channel.receive(), channel.close()], effects, "{len} {capacity} {is_closed}");
        }
    }
}
