//! ptrace: threads, signals, memory, fork and exec.
