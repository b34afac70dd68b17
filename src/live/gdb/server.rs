//! The conversation with one debugger.

use std::os::fd::AsFd;

use anyhow::{Error, Result, anyhow};
use gdbstub::stub::state_machine::GdbStubStateMachine;
use gdbstub::stub::{DisconnectReason, GdbStub, GdbStubError, MultiThreadStopReason};

use super::packet::{self, Request};
use super::refresh::Refresh;
use super::script::Script;
use super::target::{Program, stop_reason};
use super::tls::ThreadLocals;
use super::wire::{self, MAX_PACKET, Wire};
use super::{Debuggee, Ending, Stop, Wake, signals};
use crate::target::process::terminal::Terminal;
use crate::target::process::{Front, Pid, proc};

type Machine<'a> = GdbStubStateMachine<'static, Program<'a>, &'a Wire>;

pub struct Server<'a> {
    program: Program<'a>,
    wire: &'a Wire,
    front: &'a Front,
    /// Present if the program and the debugger take turns at it.
    terminal: Option<&'a mut Terminal>,
    script: &'a Script,
    thread_locals: ThreadLocals,
    last_stop: Stop,
    running: bool,
    acknowledges: bool,
    multiprocess: bool,
    is_lldb: bool,
}

/// The signals that end a session when `monitor` gets them. Ctrl-C belongs to a program that it launched.
pub fn ending_signals(front: &Front) -> &'static [i32] {
    if front.has_launched() { &[libc::SIGTERM, libc::SIGHUP] } else { &[libc::SIGTERM, libc::SIGHUP, libc::SIGINT] }
}

fn protocol_error(error: GdbStubError<Error, std::convert::Infallible>) -> Error {
    let described = anyhow!("the debugger broke the remote protocol: {error}");
    error.into_target_error().unwrap_or(described)
}

impl<'a> Server<'a> {
    pub fn new(
        debuggee: &'a mut dyn Debuggee,
        first_stop: Stop,
        wire: &'a Wire,
        front: &'a Front,
        terminal: Option<&'a mut Terminal>,
        script: &'a Script,
        refresh: Refresh,
    ) -> Self {
        Server {
            program: Program::new(debuggee, front.has_launched(), refresh),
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

    pub fn serve(mut self) -> Result<Ending> {
        let ending = self.converse()?;
        if self.running {
            // The debugger left while the program ran.
            let (silent, _held_open) = std::io::pipe()?;
            self.program.debuggee.interrupt()?;
            while self.wait(silent.as_fd())? == Wake::Input {}
        }
        Ok(if matches!(self.last_stop, Stop::Exited(_) | Stop::Killed(_)) { Ending::Exited } else { ending })
    }

    fn converse(&mut self) -> Result<Ending> {
        let stub = GdbStub::builder(self.wire).packet_buffer_size(MAX_PACKET).build()?;
        let mut machine = stub.run_state_machine(&mut self.program).map_err(protocol_error)?;
        loop {
            self.wire.send();
            machine = match machine {
                Machine::Disconnected(end) if end.get_reason() == DisconnectReason::Kill => return Ok(Ending::Kill),
                Machine::Disconnected(_) => return Ok(Ending::Detach),
                Machine::CtrlCInterrupt(interrupted) => {
                    // One that crossed a stop on the wire has nothing left to do.
                    if self.running {
                        self.program.debuggee.interrupt()?;
                    }
                    interrupted
                        .interrupt_handled(&mut self.program, None::<MultiThreadStopReason<u64>>)
                        .map_err(protocol_error)?
                }
                Machine::Running(_) if !self.running => {
                    if let Some(terminal) = &mut self.terminal {
                        terminal.give_to_program();
                    }
                    self.program.start()?;
                    self.running = true;
                    machine
                }
                _ if let Some(packet) = self.wire.next_packet() => self.handle(machine, &packet)?,
                Machine::Running(running) => match self.wait(self.wire.fd())? {
                    Wake::Stopped(stop) => {
                        let mut reason = stop_reason(stop)?;
                        if let MultiThreadStopReason::SignalWithThread { signal, .. } = &mut reason
                            && self.script.offer(&self.program.debuggee.take_commands())?
                        {
                            *signal = Script::SIGNAL;
                        }
                        let idle = running.report_stop(&mut self.program, reason).map_err(protocol_error)?;
                        // gdbstub has no such stop.
                        if let Stop::Exec { tid } = stop {
                            let path = wire::hex(proc::path(tid, "exe").read_link()?.as_os_str().as_encoded_bytes());
                            self.wire.retract();
                            self.wire.reply(&format!("{}exec:{path};", self.stop_reply(tid, libc::SIGTRAP)), false);
                        }
                        // LLDB goes on from a stop that has no signal and no reason.
                        if let (Stop::Signal { tid, signal: 0 }, true) = (stop, self.is_lldb) {
                            let (reply, text) = (self.stop_reply(tid, libc::SIGTRAP), wire::hex("monitor"));
                            self.wire.retract();
                            self.wire.reply(&format!("{reply}reason:exception;description:{text};"), false);
                        }
                        idle
                    }
                    Wake::Input if self.wire.receive() => running.into(),
                    Wake::Input => return Ok(Ending::Disconnected),
                },
                Machine::Idle(_) => {
                    let has_input = self.front.poll(&[self.wire.fd()], None)?[0];
                    if self.front.is_dead_or_got(ending_signals(self.front)) || has_input && !self.wire.receive() {
                        return Ok(Ending::Disconnected);
                    }
                    machine
                }
            };
        }
    }

    fn wait(&mut self, connection: std::os::fd::BorrowedFd) -> Result<Wake> {
        let wake = self.program.debuggee.wait(connection);
        if let Ok(Wake::Stopped(stop)) = wake {
            (self.last_stop, self.running) = (stop, false);
        }
        if let Some(terminal) = self.terminal.as_mut().filter(|_| !matches!(wake, Ok(Wake::Input))) {
            terminal.give_to_debugger();
        }
        wake
    }

    fn handle(&mut self, mut machine: Machine<'a>, packet: &[u8]) -> Result<Machine<'a>> {
        let request = packet::parse(packet);
        if let Some(answer) = request.as_ref().and_then(|request| self.answer(request)) {
            self.wire.reply(&answer, self.acknowledges);
            return Ok(machine);
        }
        // LLDB's `c` means every thread, and gdbstub would run only one.
        let packet = if self.is_lldb && request == Some(Request::Continue) { b"$vCont;c#a8" } else { packet };
        for &byte in packet {
            machine = match machine {
                Machine::Idle(idle) => idle.incoming_data(&mut self.program, byte),
                Machine::Running(running) => running.incoming_data(&mut self.program, byte),
                other => Ok(other),
            }
            .map_err(protocol_error)?;
        }
        // LLDB expects to hear how the program ended.
        if self.is_lldb && request == Some(Request::Kill) {
            self.wire.retract();
            self.wire.reply(&format!("X{:02x}", signals::to_gdb(libc::SIGKILL).0), self.acknowledges);
        }
        Ok(machine)
    }

    fn stop_reply(&self, tid: Pid, signal: i32) -> String {
        let process = format!("p{:x}.", self.program.debuggee.pid().as_raw());
        let process = if self.multiprocess { &process } else { "" };
        format!("T{:02x}thread:{process}{:x};", signals::to_gdb(signal).0, tid.as_raw())
    }

    /// Our answer to a packet, or `None` to leave it to gdbstub.
    fn answer(&mut self, request: &Request) -> Option<String> {
        match *request {
            Request::NoAcknowledgements => self.acknowledges = false,
            Request::HostInfo => self.is_lldb = true,
            Request::Supported { multiprocess, reads_xml } => {
                self.multiprocess = multiprocess;
                self.program.reads_xml = reads_xml;
            }
            Request::TargetDescription => self.program.has_description = true,
            // gdbstub would say SIGTRAP, and `continue` would then lose a crash's signal.
            Request::StopReason if let Stop::Signal { tid, signal } = self.last_stop => {
                let signal = if signal == 0 { libc::SIGTRAP } else { signal };
                return Some(self.stop_reply(tid, signal));
            }
            Request::Symbol { value, name } => return Some(self.thread_locals.exchange_symbols(value, name)),
            Request::ThreadLocal { thread, offset, link_map } => {
                return Some(self.thread_locals.locate(Pid::from_raw(thread), offset, link_map));
            }
            // The processor cannot watch reads alone. Told so, GDB watches accesses and picks out the reads.
            Request::ReadWatchpoint => return Some(String::new()),
            Request::StopReason | Request::Continue | Request::Kill => {}
        }
        None
    }
}
