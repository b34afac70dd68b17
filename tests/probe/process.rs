//! The test's own process as a target, with signal handlers in the role of the tracer.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU64;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};
use iced_x86::code_asm::*;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use procfs::process::Process;
use propmon::internals::base::address::Address;
use propmon::internals::target::probe::{
    Body, DIRECTORY_WORDS, Hook, PatchTarget, Patcher, ProbeEngine, SideStacks, StackDirectory, Step, ThreadRegisters,
    TrampolinePosition, frame,
};

use crate::code::Library;

pub struct OwnMemory;

static MEMORY: LazyLock<File> =
    LazyLock::new(|| File::options().read(true).write(true).open("/proc/self/mem").unwrap());

impl PatchTarget for OwnMemory {
    fn read(&mut self, address: Address, bytes: &mut [u8]) -> Result<()> {
        Ok(MEMORY.read_exact_at(bytes, address.get())?)
    }

    fn patch(&mut self, address: Address, bytes: &[u8]) -> Result<()> {
        self.write(address, bytes)
    }

    fn serialise(&mut self) {}

    fn map_stacks(&mut self, size: u64) -> Result<Address> {
        Ok(Address::new(Vec::leak(vec![0u128; size as usize / 16]).as_mut_ptr() as u64))
    }

    fn write(&mut self, address: Address, bytes: &[u8]) -> Result<()> {
        Ok(MEMORY.write_all_at(bytes, address.get())?)
    }

    fn occupied(&mut self) -> Result<Vec<Range<Address>>> {
        Ok(Process::myself()?.maps()?.iter().map(|map| Address::new_range(map.address.0..map.address.1)).collect())
    }

    fn map_code(&mut self, range: Range<Address>) -> Result<()> {
        ensure!(map(range.start, range.end - range.start, libc::MAP_FIXED_NOREPLACE) == range.start, "in use");
        Ok(())
    }
}

fn map(address: Address, size: u64, flags: i32) -> Address {
    let protection = libc::PROT_READ | libc::PROT_EXEC;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | flags;
    // SAFETY: the mapping replaces nothing.
    Address::new(unsafe { libc::mmap(address.get() as _, size as usize, protection, flags, -1, 0) as u64 })
}

/// Puts `code` in a new executable mapping, and returns its address.
pub fn load_code(code: &[u8]) -> Address {
    let address = map(Address::ZERO, code.len() as u64, 0);
    OwnMemory.write(address, code).unwrap();
    address
}

pub fn read(address: Address, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    MEMORY.read_exact_at(&mut bytes, address.get()).unwrap();
    bytes
}

/// The registers in a signal handler's context, indexed by libc's `REG_` constants.
pub type Registers = [i64; 23];
pub const RIP: usize = libc::REG_RIP as usize;
pub type Handler = extern "C" fn(i32, *mut libc::siginfo_t, *mut libc::c_void);

/// One run of a step that [`recorder`] has made: the step's id, and what it found in its frame.
#[derive(Clone, Copy, Debug)]
pub struct StepRecord {
    pub id: u64,
    pub frame: [u64; frame::FULL_SIZE / 8],
}

impl StepRecord {
    pub fn word(&self, offset: i32) -> u64 {
        self.frame[offset as usize / 8]
    }
}

/// The memory that a tracer would share with its target: the tracer's futex, and then the directory of the side stacks.
pub static SHARED: [AtomicU64; 1 + DIRECTORY_WORDS] = [const { AtomicU64::new(0) }; _];

pub fn directory() -> StackDirectory {
    StackDirectory { alive: SHARED[0].as_ptr() as u64, words: SHARED[1].as_ptr() as u64 }
}

/// The side stack that a trampoline finds for a thread: the only thread's, one in the hash table, or the shared one.
#[derive(Clone, Copy, Debug)]
pub enum StackKind {
    Sole,
    Listed,
    Shared,
}

/// Sets up a new directory, in which the calling thread finds a side stack of this kind.
pub fn use_stack(kind: StackKind) {
    let words = &SHARED[1..];
    for word in &SHARED {
        word.store(0, std::sync::atomic::Ordering::SeqCst);
    }
    let mut stacks = SideStacks::new(directory(), &mut OwnMemory, words).unwrap();
    stacks.set_single_threaded(words, matches!(kind, StackKind::Sole));
    if matches!(kind, StackKind::Listed) {
        // SAFETY: pthread_self has no preconditions.
        stacks.list(&mut OwnMemory, words, Address::new(unsafe { libc::pthread_self() })).unwrap();
    }
}

static TURN: Mutex<()> = Mutex::new(());
static PATCHER: LazyLock<Mutex<Patcher>> = LazyLock::new(|| Mutex::new(Patcher::new(ProbeEngine::Auto, directory())));

thread_local! {
    pub static EVENTS: RefCell<Vec<StepRecord>> = const { RefCell::new(Vec::new()) };
    /// The number of times that the thread has trapped on a patch.
    pub static TRAPS: Cell<usize> = const { Cell::new(0) };
    pub static SINGLE_STEPS: RefCell<Vec<ThreadRegisters>> = const { RefCell::new(Vec::new()) };
    /// The state that emulation predicts after the instruction that is being single-stepped, if it can be emulated.
    static EMULATED: Cell<Option<ThreadRegisters>> = const { Cell::new(None) };
    /// A function that runs once, inside the thread's next recording step, as an upcall would.
    pub static UPCALL: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) };
}

pub fn patcher() -> MutexGuard<'static, Patcher> {
    PATCHER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits until no other test is running, and starts with a new patcher. Tests take turns because signal handlers belong
/// to the whole process.
pub fn take_turn(engine: ProbeEngine) -> MutexGuard<'static, ()> {
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    *patcher() = Patcher::new(engine, directory());
    use_stack(StackKind::Listed);
    handle(Signal::SIGTRAP, on_trap);
    handle(Signal::SIGILL, on_trap);
    turn
}

pub fn handle(signal: Signal, handler: Handler) {
    let action = SigAction::new(SigHandler::SigAction(handler), SaFlags::empty(), SigSet::empty());
    // SAFETY: these signals arise only in fixtures and steps, where the thread holds no lock that a handler takes.
    unsafe { sigaction(signal, &action) }.unwrap();
}

pub fn registers<'a>(context: *mut libc::c_void) -> &'a mut Registers {
    // SAFETY: handlers pass the context that the kernel gave them.
    unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs }
}

extern "C" fn on_trap(signal: i32, info: *mut libc::siginfo_t, context: *mut libc::c_void) {
    let registers = registers(context);
    // SAFETY: the kernel passes a valid pointer.
    if signal == libc::SIGTRAP && unsafe { (*info).si_code } == libc::TRAP_TRACE {
        on_single_step(registers);
        return;
    }
    EMULATED.set(None);
    let address = Address::new(registers[RIP] as u64) - u64::from(signal == libc::SIGTRAP);
    let patcher = patcher();
    assert!(patcher.was_patched(address), "stray signal {signal} at {address:#x}");
    registers[RIP] = patcher.redirect(address).unwrap_or(address).get() as i64;
    TRAPS.set(TRAPS.get() + 1);
}

/// Checks the last prediction of the emulator, and notes the state that the tracer would take the thread to from here.
fn on_single_step(registers: &Registers) {
    use libc::*;
    const DWARF_ORDER: [i32; 16] = [
        REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9, REG_R10, REG_R11,
        REG_R12, REG_R13, REG_R14, REG_R15,
    ];
    const STATUS_FLAGS: i64 = 0x8D5;
    let mut state = ThreadRegisters {
        general: DWARF_ORDER.map(|index| registers[index as usize] as u64),
        pc: Address::new(registers[REG_RIP as usize] as u64),
        flags: (registers[REG_EFL as usize] & STATUS_FLAGS) as u64,
    };
    let read_word = |address| {
        let mut word = [0; 8];
        OwnMemory.read(address, &mut word).map(|()| u64::from_le_bytes(word))
    };
    assert_eq!(EMULATED.take().unwrap_or(state), state);
    let mut code = [0; 15];
    let mut next = state;
    OwnMemory.read(state.pc, &mut code).unwrap();
    EMULATED.set(next.emulate(&code, false, read_word).then_some(next));
    match patcher().locate(state.pc) {
        Some(TrampolinePosition::Claiming(_)) if state.has_zero_flag() => {}
        Some(TrampolinePosition::Spilled(spill) | TrampolinePosition::Claiming(spill)) => {
            spill.undo(&mut state, read_word).unwrap()
        }
        Some(TrampolinePosition::Leaving { resume }) => state.leave_frame(resume, read_word).unwrap(),
        _ => {}
    }
    SINGLE_STEPS.with_borrow_mut(|steps| steps.push(state));
}

extern "C" fn record(id: u64, frame: &[u64; frame::FULL_SIZE / 8]) {
    EVENTS.with_borrow_mut(|events| events.push(StepRecord { id, frame: *frame }));
    if let Some(upcall) = UPCALL.take() {
        upcall();
    }
}

/// A step that adds a record with this `id` to its thread's [`EVENTS`].
pub fn recorder(id: u64) -> Step {
    let mut a = CodeAssembler::new(64).unwrap();
    a.mov(rdi, id).unwrap();
    a.mov(rsi, r15).unwrap();
    a.mov(rax, record as *const () as u64).unwrap();
    a.jmp(rax).unwrap();
    Step { reads_thread_pointer: true, ..greedy_step(load_code(&a.assemble(0).unwrap())) }
}

/// Describes the code at `address` as a step that reads and changes every register.
pub fn greedy_step(address: Address) -> Step {
    Step { address: address.get(), reads: u16::MAX, clobbers: u16::MAX, vectors: u16::MAX, ..Step::default() }
}

pub fn hook(address: Address, step: Step) -> Hook {
    Hook { address, step, loops_from: Vec::new() }
}

pub fn set(body: &Body, hooks: &[Hook]) {
    patcher().set(&mut OwnMemory, body, hooks, &[], &[]).unwrap();
}

pub fn remove_all(library: &Library) {
    for body in library.bodies() {
        set(body, &[]);
    }
}

pub fn probe(library: &Library, label: &str, step: Step) {
    set(library.body(label), &[hook(library.at(label), step)]);
}

/// The ids of the recording steps that the thread has run since the last call.
pub fn take_ids() -> Vec<u64> {
    EVENTS.take().iter().map(|event| event.id).collect()
}
