//! The conversation with one debugger.

use std::os::fd::AsFd;

use anyhow::{Error, Result, anyhow};
use gdbstub::stub::state_machine::{GdbStubStateMachine, GdbStubStateMachineInner, state};
use gdbstub::stub::{DisconnectReason, GdbStub, GdbStubError, MultiThreadStopReason};

use super::target::{StubTarget, stop_reason};
use super::tls::ThreadLocals;
use crate::live::gdb::client::{Refresh, Script};
use crate::live::gdb::debuggee::{Debuggee, DebuggerStop, Wake};
use crate::live::gdb::protocol::packet::{self, KnownPacket};
use crate::live::gdb::protocol::{MAX_PACKET, Wire, hex, signals};
use crate::target::process::terminal::Terminal;
use crate::target::process::{FrontProcess, Pid, proc};

type Machine<'a> = GdbStubStateMachine<'static, StubTarget<'a>, &'a Wire>;
type RunningMachine<'a> = GdbStubStateMachineInner<'static, state::Running, StubTarget<'a>, &'a Wire>;

/// How a debugging session has ended. Unless the program has exited, it is still stopped, and the caller must do the
/// kill or the detach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionEnding {
    Detach,
    Kill,
    /// The target has ended.
    Exited,
    /// The debugger has closed the connection without a detach or a kill. Or `monitor` has got a signal that ends it,
    /// which the event loop has yet to deal with.
    Disconnected,
}

/// Serves one debugger over one connection.
pub struct Server<'a> {
    target: StubTarget<'a>,
    wire: &'a Wire,
    front: &'a FrontProcess,
    /// The terminal, if the target and the debugger take turns at it.
    terminal: Option<&'a mut Terminal>,
    script: &'a Script,
    thread_locals: ThreadLocals,
    last_stop: DebuggerStop,
    /// Whether the target has been resumed, and has not stopped since.
    running: bool,
    /// Whether the debugger expects a `+` for each of its packets.
    acknowledges: bool,
    /// Whether the debugger expects a thread's id to come with that of its process.
    multiprocess: bool,
    is_lldb: bool,
}

/// The signals that end a debugging session when `monitor` gets them. SIGINT is not among them if `monitor` launched
/// the program, since Ctrl-C is then meant for that program.
pub fn ending_signals(front: &FrontProcess) -> &'static [i32] {
    if front.has_launched() { &[libc::SIGTERM, libc::SIGHUP] } else { &[libc::SIGTERM, libc::SIGHUP, libc::SIGINT] }
}

fn protocol_error(error: GdbStubError<Error, std::convert::Infallible>) -> Error {
    let described = anyhow!("the debugger broke the remote protocol: {error}");
    error.into_target_error().unwrap_or(described)
}

impl<'a> Server<'a> {
    pub fn new(
        debuggee: &'a mut dyn Debuggee,
        first_stop: DebuggerStop,
        wire: &'a Wire,
        front: &'a FrontProcess,
        terminal: Option<&'a mut Terminal>,
        script: &'a Script,
        refresh: Refresh,
    ) -> Self {
        Server {
            target: StubTarget::new(debuggee, front.has_launched(), refresh),
            wire,
            front,
            terminal: terminal.filter(|_| front.has_launched()),
            script,
            thread_locals: ThreadLocals::default(),
            last_stop: first_stop,
            running: false,
            acknowledges: true,
            multiprocess: false,
            is_lldb: false,
        }
    }

    /// Answers the debugger until it lets go of the target, which is then stopped or has ended.
    pub fn serve(mut self) -> Result<SessionEnding> {
        let ending = self.exchange_packets()?;
        if self.running {
            // The debugger has disconnected while the program ran, so stop the program. `wait` needs a descriptor to
            // poll, and gets a pipe that never becomes readable in place of the closed connection.
            let (silent, _held_open) = std::io::pipe()?;
            self.target.debuggee.interrupt()?;
            while self.wait(silent.as_fd())? == Wake::Input {}
        }
        Ok(if matches!(self.last_stop, DebuggerStop::Exited(_) | DebuggerStop::Killed(_)) {
            SessionEnding::Exited
        } else {
            ending
        })
    }

    fn exchange_packets(&mut self) -> Result<SessionEnding> {
        let stub = GdbStub::builder(self.wire).packet_buffer_size(MAX_PACKET).build()?;
        let mut machine = stub.run_state_machine(&mut self.target).map_err(protocol_error)?;
        loop {
            self.wire.send();
            machine = match machine {
                Machine::Disconnected(end) if end.get_reason() == DisconnectReason::Kill => {
                    return Ok(SessionEnding::Kill);
                }
                Machine::Disconnected(_) => return Ok(SessionEnding::Detach),
                Machine::CtrlCInterrupt(interrupted) => {
                    // If the target stopped while the interrupt was on its way, there is nothing left to do.
                    if self.running {
                        self.target.debuggee.interrupt()?;
                    }
                    interrupted
                        .interrupt_handled(&mut self.target, None::<MultiThreadStopReason<u64>>)
                        .map_err(protocol_error)?
                }
                Machine::Running(_) if !self.running => {
                    if let Some(terminal) = &mut self.terminal {
                        terminal.give_to_program();
                    }
                    self.target.start()?;
                    self.running = true;
                    machine
                }
                _ if let Some(packet) = self.wire.next_packet() => self.handle(machine, &packet)?,
                Machine::Running(running) => match self.wait(self.wire.fd())? {
                    Wake::Stopped(stop) => self.report_stop(running, stop)?,
                    Wake::Input if self.wire.receive() => running.into(),
                    Wake::Input => return Ok(SessionEnding::Disconnected),
                },
                Machine::Idle(_) => {
                    let has_input = self.front.poll(&[self.wire.fd()], None)?[0];
                    if self.front.is_dead_or_got(ending_signals(self.front)) || has_input && !self.wire.receive() {
                        return Ok(SessionEnding::Disconnected);
                    }
                    machine
                }
            };
        }
    }

    /// Tells the debugger of `stop`. For the stops that `gdbstub` cannot express, its answer is replaced.
    fn report_stop(&mut self, running: RunningMachine<'a>, stop: DebuggerStop) -> Result<Machine<'a>> {
        let mut reason = stop_reason(stop)?;
        if let MultiThreadStopReason::SignalWithThread { signal, .. } = &mut reason
            && self.script.offer(&self.target.debuggee.take_commands())?
        {
            *signal = Script::SIGNAL;
        }
        let idle = running.report_stop(&mut self.target, reason).map_err(protocol_error)?;
        // `gdbstub` has no stop reason for an exec.
        if let DebuggerStop::Exec { tid } = stop {
            let path = hex(proc::path(tid, "exe").read_link()?.as_os_str().as_encoded_bytes());
            self.wire.retract();
            self.wire.reply(&format!("{}exec:{path};", self.stop_reply(tid, libc::SIGTRAP)), false);
        }
        // LLDB would go on by itself from a stop that has no signal and no reason, as a violation has.
        if self.is_lldb
            && let DebuggerStop::Signal { tid, signal: 0 } = stop
        {
            let reply = self.stop_reply(tid, libc::SIGTRAP);
            let text = hex("monitor");
            self.wire.retract();
            self.wire.reply(&format!("{reply}reason:exception;description:{text};"), false);
        }
        Ok(idle)
    }

    /// Lets the target run until it stops or `connection` can be read. Once it stops, the debugger gets the terminal
    /// back.
    fn wait(&mut self, connection: std::os::fd::BorrowedFd) -> Result<Wake> {
        let wake = self.target.debuggee.wait(connection);
        if let Ok(Wake::Stopped(stop)) = wake {
            self.last_stop = stop;
            self.running = false;
        }
        if !matches!(wake, Ok(Wake::Input))
            && let Some(terminal) = &mut self.terminal
        {
            terminal.give_to_debugger();
        }
        wake
    }

    /// Answers one packet, or has `gdbstub`'s state `machine` do so. Returns the machine's next state.
    fn handle(&mut self, mut machine: Machine<'a>, packet: &[u8]) -> Result<Machine<'a>> {
        let request = packet::parse(packet);
        if let Some(answer) = request.as_ref().and_then(|request| self.answer(request)) {
            self.wire.reply(&answer, self.acknowledges);
            return Ok(machine);
        }
        // LLDB's `c` means every thread, and gdbstub would run only one.
        let packet = if self.is_lldb && request == Some(KnownPacket::Continue) { b"$vCont;c#a8" } else { packet };
        for &byte in packet {
            machine = match machine {
                Machine::Idle(idle) => idle.incoming_data(&mut self.target, byte),
                Machine::Running(running) => running.incoming_data(&mut self.target, byte),
                other => Ok(other),
            }
            .map_err(protocol_error)?;
        }
        // After a kill, LLDB expects to hear how the target ended.
        if self.is_lldb && request == Some(KnownPacket::Kill) {
            self.wire.retract();
            self.wire.reply(&format!("X{:02x}", signals::to_gdb(libc::SIGKILL).0), self.acknowledges);
        }
        Ok(machine)
    }

    /// The start of the packet that says that the thread `tid` has stopped with `signal`.
    fn stop_reply(&self, tid: Pid, signal: i32) -> String {
        let process = format!("p{:x}.", self.target.debuggee.pid().as_raw());
        let process = if self.multiprocess { &process } else { "" };
        format!("T{:02x}thread:{process}{:x};", signals::to_gdb(signal).0, tid.as_raw())
    }

    /// Takes note of `request`, and returns the body of the answer, or `None` to leave the answer to `gdbstub`.
    fn answer(&mut self, request: &KnownPacket) -> Option<String> {
        match *request {
            KnownPacket::NoAcknowledgements => self.acknowledges = false,
            KnownPacket::HostInfo => self.is_lldb = true,
            KnownPacket::Supported { multiprocess, reads_xml } => {
                self.multiprocess = multiprocess;
                self.target.reads_xml = reads_xml;
            }
            KnownPacket::TargetDescription => self.target.has_description = true,
            // gdbstub would say SIGTRAP, and `continue` would then lose a crash's signal.
            KnownPacket::StopReason if let DebuggerStop::Signal { tid, signal } = self.last_stop => {
                let signal = if signal == 0 { libc::SIGTRAP } else { signal };
                return Some(self.stop_reply(tid, signal));
            }
            KnownPacket::Symbol { value, name } => return Some(self.thread_locals.exchange_symbols(value, name)),
            KnownPacket::ThreadLocal { thread, offset, link_map } => {
                return Some(self.thread_locals.locate(Pid::from_raw(thread), offset, link_map));
            }
            // The processor cannot watch reads alone. Told so, GDB watches accesses and picks out the reads.
            KnownPacket::ReadWatchpoint => return Some(String::new()),
            KnownPacket::StopReason | KnownPacket::Continue | KnownPacket::Kill => {}
        }
        None
    }
}
