//! Runs a fixture one instruction at a time, and reads values at the sites that it passes.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::rc::Rc;

use nix::sys::ptrace::{self, regset::NT_PRFPREG};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;
use procfs::process::{MMPermissions, MMapPath, Process};
use propmon::internals::base::address::{Address, FileAddress, LoadBias};
use propmon::internals::target::symbols::{
    Location, Module, Object, Operator, Site, SiteKind, Term, TypeId, TypeShape, unwind,
};

use crate::build::{Program, open};

const RET: u8 = 0xc3;

/// A fixture that is stopped under ptrace. It uses none of the monitor's probes, so it tests `symbols` alone.
pub struct Stepper {
    child: Child,
    pid: Pid,
    memory: File,
    pub module: Rc<Module>,
    bias: LoadBias,
    registers: libc::user_regs_struct,
}

impl Drop for Stepper {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

impl Stepper {
    /// Starts `program`, and runs it to the entry of `function`.
    pub fn start(program: &Program, function: &str) -> Stepper {
        let mut command = Command::new(program.path());
        command.env("GODEBUG", "asyncpreemptoff=1").env("LD_BIND_NOW", "1");
        // SAFETY: `traceme` is one system call.
        let child = unsafe { command.pre_exec(|| Ok(ptrace::traceme()?)) }.spawn().unwrap();
        let pid = Pid::from_raw(child.id() as i32);
        waitpid(pid, None).unwrap();
        let memory = File::options().read(true).write(true).open(format!("/proc/{pid}/mem")).unwrap();
        let registers = ptrace::getregs(pid).unwrap();
        let mut stepper = Stepper { child, pid, memory, module: program.module(), bias: LoadBias::ZERO, registers };
        let (_, bias) = stepper.modules().into_iter().find(|(module, _)| module.path() == program.path()).unwrap();
        stepper.bias = bias;

        let entry = bias.to_process(stepper.module.function(function).unwrap().sites[0].address).get();
        let original = stepper.read(entry, 1).unwrap();
        stepper.memory.write_all_at(&[0xcc], entry).unwrap();
        let mut signal = None;
        while signal != Some(Signal::SIGTRAP) {
            ptrace::cont(pid, signal).unwrap();
            let Ok(WaitStatus::Stopped(_, stop)) = waitpid(pid, None) else { panic!("{function} was not reached") };
            signal = Some(stop);
        }
        stepper.memory.write_all_at(&original, entry).unwrap();
        stepper.registers = libc::user_regs_struct { rip: entry, ..ptrace::getregs(pid).unwrap() };
        ptrace::setregs(pid, stepper.registers).unwrap();
        stepper
    }

    /// The modules that the process has mapped, each with its load bias.
    fn modules(&self) -> Vec<(Rc<Module>, LoadBias)> {
        let maps = Process::new(self.pid.as_raw()).unwrap().maps().unwrap();
        let modules = maps.into_iter().filter(|map| map.perms.contains(MMPermissions::EXECUTE)).filter_map(|map| {
            let (start, end) = map.address;
            let module = match &map.pathname {
                MMapPath::Path(path) => open(path),
                MMapPath::Vdso => Module::from_bytes(self.read(start, end - start)?, "vdso"),
                _ => return None,
            };
            let module = module.unwrap();
            let bias = module.bias(Address::new(start), map.offset).unwrap();
            Some((Rc::new(module), bias))
        });
        modules.collect()
    }

    fn read(&self, address: u64, size: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; size as usize];
        self.memory.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    }

    /// The general registers and rip, in DWARF's order. The order is written out here so that it checks the monitor's
    /// own.
    fn general(&self) -> [u64; 17] {
        let r = &self.registers;
        [
            r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14,
            r.r15, r.rip,
        ]
    }

    /// The names of the functions on the stack, with their lines.
    pub fn backtrace(&self) -> Vec<(String, u32)> {
        let modules = self.modules();
        let module_at = |pc| modules.iter().find(|(it, bias)| it.span().contains(&bias.to_file(pc))).cloned();
        let frames =
            unwind(&self.general(), &module_at, &|address| self.read(address.get(), 8).map(|bytes| word(&bytes)));
        let own = frames.iter().map(|frame| self.bias.to_file(frame.pc - u64::from(frame.is_return_address)));
        let sources =
            own.filter(|address| self.module.span().contains(address)).flat_map(|it| self.module.source_frames(it));
        sources.map(|frame| (frame.function.unwrap_or_default(), frame.line.unwrap_or(0))).collect()
    }

    fn term(&self, term: &Term) -> u64 {
        match term {
            Term::Constant(value) => *value,
            Term::Address(address) => self.bias.to_process(*address).get(),
            Term::Register(number @ 17..) => {
                let words =
                    &ptrace::getregset::<NT_PRFPREG>(self.pid).unwrap().xmm_space[4 * usize::from(number - 17)..];
                u64::from(words[0]) | u64::from(words[1]) << 32
            }
            Term::Register(number) => self.general()[usize::from(*number)],
            Term::ThreadPointer => self.registers.fs_base,
            Term::Load(address, size) => word(&self.read(self.term(address), (*size).into()).unwrap()),
            Term::Binary(operator, left, right) => {
                let left = self.term(left);
                let right = self.term(right);
                match operator {
                    Operator::Add => left.wrapping_add(right),
                    Operator::Subtract => left.wrapping_sub(right),
                    Operator::Multiply => left.wrapping_mul(right),
                    Operator::SignedDivide => (left as i64 / right as i64) as u64,
                    Operator::UnsignedRemainder => left % right,
                    Operator::And => left & right,
                    Operator::Or => left | right,
                    Operator::Xor => left ^ right,
                    Operator::ShiftLeft => left << right,
                    Operator::ShiftRight => left >> right,
                    Operator::ShiftRightSigned => (left as i64 >> right) as u64,
                    Operator::Equal => (left == right).into(),
                    Operator::Less => ((left as i64) < right as i64).into(),
                }
            }
        }
    }

    /// Reads the `size` bytes at a location. A byte is `None` if it is optimised out or unreadable.
    fn bytes(&self, place: &Location, size: u64) -> Vec<Option<u8>> {
        let mut bytes: Vec<_> = match place {
            Location::Memory(address) => self.read(self.term(address), size).into_iter().flatten().map(Some).collect(),
            Location::Value(value) => self.term(value).to_le_bytes().map(Some).into(),
            Location::Pieces(pieces) => pieces.iter().flat_map(|(size, piece)| self.bytes(piece, *size)).collect(),
            Location::OptimisedOut => Vec::new(),
        };
        bytes.resize(size as usize, None);
        bytes
    }

    /// Formats the value of `object`. A pointer is shown as `&` and what it points to, an optimised-out value as `?`,
    /// and a value of a type that properties cannot use as `_`.
    pub fn show(&self, object: &Object) -> String {
        let Some(id) = object.type_id else {
            let bytes: Option<Vec<_>> = self.bytes(&object.location, 8).into_iter().collect();
            return bytes.map_or("?".into(), |bytes| word(&bytes).to_string());
        };
        self.show_bytes(id, &self.bytes(&object.location, self.module.describe(id).unwrap().size))
    }

    fn show_bytes(&self, id: TypeId, bytes: &[Option<u8>]) -> String {
        let type_ = self.module.describe(id).unwrap();
        let scalar = |offset: u64, size: u64| {
            bytes[offset as usize..][..size as usize]
                .iter()
                .copied()
                .collect::<Option<Vec<_>>>()
                .map(|bytes| word(&bytes))
        };
        let list = |items: Vec<String>| format!("{{{}}}", items.join(" "));
        let value = || scalar(0, type_.size);
        let shown = match &type_.shape {
            TypeShape::Integer { signed: true } => {
                value().map(|value| ((value << (64 - 8 * type_.size)) as i64 >> (64 - 8 * type_.size)).to_string())
            }
            TypeShape::Integer { signed: false } => value().map(|value| value.to_string()),
            TypeShape::Bool => value().map(|value| (value != 0).to_string()),
            TypeShape::Float if type_.size == 4 => value().map(|value| f32::from_bits(value as u32).to_string()),
            TypeShape::Float => value().map(|value| f64::from_bits(value).to_string()),
            TypeShape::Pointer(Some(target)) | TypeShape::Reference(target) => value().map(|address| {
                format!(
                    "&{}",
                    self.show(&Object { location: Location::Memory(Term::Constant(address)), type_id: Some(*target) })
                )
            }),
            TypeShape::Array { element, length } => {
                let size = self.module.describe(*element).unwrap().size as usize;
                Some(list(
                    (0..length.unwrap() as usize).map(|at| self.show_bytes(*element, &bytes[at * size..])).collect(),
                ))
            }
            TypeShape::Record(members) if matches!(type_.name.as_str(), "string" | "&str") => {
                (scalar(members[0].offset, 8).zip(scalar(members[1].offset, 8)))
                    .and_then(|(pointer, length)| self.read(pointer, length.min(100)))
                    .map(|text| format!("'{}'", String::from_utf8_lossy(&text)))
            }
            TypeShape::Record(members) => {
                let show = |member: &propmon::internals::target::symbols::Member| match &member.bits {
                    Some(bits) => {
                        let stored = scalar(member.offset, bits.end.div_ceil(8).into());
                        stored.map_or("?".into(), |stored| (stored >> bits.start & ((1 << bits.len()) - 1)).to_string())
                    }
                    None => self.show_bytes(member.type_id, &bytes[member.offset as usize..]),
                };
                Some(list(members.iter().map(show).collect()))
            }
            TypeShape::Pointer(None) | TypeShape::Unsupported => Some("_".into()),
        };
        shown.unwrap_or("?".into())
    }

    /// Runs to the end of the current function, and returns an event for each pass through one of the labelled `sites`.
    /// An event is `label(values)`, followed by `=result` if the site is a function's entry. The values are the
    /// parameters or, for a line, the variable that the label names.
    pub fn events(mut self, sites: &[(&str, Site)]) -> Vec<String> {
        let mut events = Vec::<String>::new();
        let mut open = Vec::new();
        let mut previous = FileAddress::ZERO;
        let base = self.registers.rsp;
        loop {
            let address = self.bias.to_file(Address::new(self.registers.rip));
            let stack = self.registers.rsp;
            let before = self.module.bytes(previous).map(|bytes| bytes[0]);
            let has_branched = matches!(before, Some(0x70..=0x7f | 0xe9 | 0xeb))
                || self.module.bytes(previous).is_some_and(|it| matches!(it, [0x0f, 0x80..=0x8f, ..]));
            for (label, site) in sites.iter().filter(|(_, site)| site.address == address) {
                let fell_through = address - previous == if before == Some(0x0f) { 6 } else { 2 };
                if has_branched && !fell_through && site.loops_from.iter().any(|range| range.contains(&previous)) {
                    continue;
                }
                let values: Vec<_> = match site.kind {
                    SiteKind::Line => {
                        site.locals.iter().chain(&site.parameters).find(|(name, _)| name == label).into_iter().collect()
                    }
                    _ => site.parameters.iter().collect(),
                };
                if site.kind == SiteKind::Entry
                    && let Some((_, result)) = site.results.first()
                {
                    open.push((stack, events.len(), result));
                }
                events.push(format!(
                    "{label}({})",
                    values.iter().map(|(_, it)| self.show(it)).collect::<Vec<_>>().join(" ")
                ));
            }
            if self.read(self.registers.rip, 1).unwrap() == [RET] {
                while let Some((_, event, result)) = open.pop_if(|(entered, ..)| *entered == stack) {
                    events[event] += &format!("={}", self.show(result));
                }
                if stack == base {
                    return events;
                }
            }
            previous = address;
            ptrace::step(self.pid, None).unwrap();
            assert!(matches!(waitpid(self.pid, None), Ok(WaitStatus::Stopped(..))));
            self.registers = ptrace::getregs(self.pid).unwrap();
        }
    }
}

fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}
