//! The hand-off to a debugger, over the remote serial protocol.
