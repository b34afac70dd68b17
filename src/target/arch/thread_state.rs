//! The general registers of a stopped thread, and the role that each plays.
//!
//! Code outside `target` uses the methods, which are named for those roles, and never the fields.

use super::register::{self, Values};
use crate::base::address::Address;

/// The length of the `syscall` instruction.
pub const SYSCALL_LENGTH: u64 = 2;
/// The value of `orig_rax` when the thread is in no system call, so that the kernel restarts none.
pub const NO_SYSCALL: u64 = u64::MAX;
/// The bit of `eflags` that makes string instructions run backwards. It must be clear when a function is called.
const DIRECTION_FLAG: u64 = 1 << 10;
/// The selector of the code segment in which Linux runs 64-bit programs.
const LONG_MODE: u64 = 0x33;

/// Defines [`Registers`] from the list of its fields, so that the list is written once.
macro_rules! registers {
    ($($field:ident)*) => {
        /// The kernel's `user_regs_struct`, as a type of this crate so that it can have methods.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(C)]
        pub struct Registers {
            $(pub $field: u64,)*
        }

        impl Registers {
            /// The registers in the order of the kernel's structure, which is also their order in a core file.
            pub fn kernel_order(&self) -> [u64; 27] {
                [$(self.$field),*]
            }
        }

        impl From<libc::user_regs_struct> for Registers {
            fn from(raw: libc::user_regs_struct) -> Registers {
                Registers { $($field: raw.$field),* }
            }
        }

        impl From<Registers> for libc::user_regs_struct {
            fn from(registers: Registers) -> libc::user_regs_struct {
                libc::user_regs_struct { $($field: registers.$field),* }
            }
        }
    };
}

registers! {
    r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax
    rip cs eflags rsp ss fs_base gs_base ds es fs gs
}

impl Registers {
    /// The program counter.
    pub fn pc(&self) -> Address {
        Address::new(self.rip)
    }

    pub fn set_pc(&mut self, pc: Address) {
        self.rip = pc.get();
    }

    /// The address of the breakpoint instruction that the thread has just run. The trap leaves the pc behind it.
    pub fn breakpoint_address(&self) -> Address {
        self.pc() - 1
    }

    pub fn stack_pointer(&self) -> Address {
        Address::new(self.rsp)
    }

    pub fn set_stack_pointer(&mut self, pointer: Address) {
        self.rsp = pointer.get();
    }

    /// The address of the thread's control block, beside which its thread-local variables lie.
    pub fn thread_pointer(&self) -> Address {
        Address::new(self.fs_base)
    }

    /// Whether the thread runs 64-bit code.
    pub fn is_64_bit(&self) -> bool {
        self.cs == LONG_MODE
    }

    /// The general registers, indexed by DWARF number, with the pc last.
    pub fn dwarf_order(&self) -> Values {
        let mut copy = *self;
        copy.dwarf_fields().map(|field| *field)
    }

    pub fn set_dwarf_order(&mut self, values: &Values) {
        for (field, value) in self.dwarf_fields().into_iter().zip(values) {
            *field = *value;
        }
    }

    fn dwarf_fields(&mut self) -> [&mut u64; register::GENERAL_COUNT + 1] {
        let Registers { rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip, .. } = self;
        [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip]
    }
}

/// System calls.
impl Registers {
    /// The number of the system call that the thread is in. It is negative if the thread is in none.
    pub fn syscall_number(&self) -> i64 {
        self.orig_rax as i64
    }

    pub fn syscall_arguments(&self) -> [u64; 6] {
        [self.rdi, self.rsi, self.rdx, self.r10, self.r8, self.r9]
    }

    /// The result of the system call that the thread is leaving. A failure gives its `errno`, negated.
    pub fn syscall_result(&self) -> i64 {
        self.rax as i64
    }

    pub fn with_syscall_result(self, result: i64) -> Registers {
        Registers { rax: result as u64, ..self }
    }

    /// Whether a stopped thread is in a system call: at its entry, at its exit, or interrupted in the middle.
    pub fn is_in_system_call(&self) -> bool {
        self.syscall_number() >= 0
    }

    /// Whether a stopped thread is at the entry of a system call, where the kernel has set its result to `ENOSYS` for
    /// now.
    pub fn is_entering_system_call(&self) -> bool {
        self.is_in_system_call() && self.syscall_result() == -i64::from(libc::ENOSYS)
    }

    /// A copy of the registers, changed so that the kernel neither makes nor restarts the system call in which the
    /// thread is stopped.
    pub fn without_syscall(self) -> Registers {
        Registers { orig_rax: NO_SYSCALL, ..self }
    }

    /// The registers with which a thread that is stopped in a system call executes its `syscall` instruction again.
    pub fn rewound_to_syscall(self) -> Registers {
        Registers { rip: (self.pc() - SYSCALL_LENGTH).get(), rax: self.orig_rax, ..self.without_syscall() }
    }
}

/// The registers that have a fixed meaning in the code that the monitor generates and runs inside the monitored
/// process.
impl Registers {
    /// The address of the area in which a probe's trampoline has saved the program's registers. r15 holds it only while
    /// the thread runs a step, the JIT-compiled handler that a probe calls.
    pub fn probe_frame(&self) -> Address {
        Address::new(self.r15)
    }

    /// The request number and the two operands of an upcall, in which generated code in the monitored process calls the
    /// tracer by way of an `int3`. The thread must be stopped at that trap.
    pub fn upcall(&self) -> [u64; 3] {
        [self.rdi, self.rsi, self.rdx]
    }

    pub fn set_upcall_answer(&mut self, answer: u64) {
        self.rax = answer;
    }

    /// The registers that make a stopped thread call `step`, a probe's JIT-compiled handler, through the stub at
    /// `entry`. `frame` is the register save area that the handler reads, and its stack grows down from there.
    pub fn calling_step(self, entry: Address, step: Address, frame: Address) -> Registers {
        Registers {
            rip: entry.get(),
            rax: step.get(),
            rsp: frame.get(),
            r15: frame.get(),
            eflags: self.eflags & !DIRECTION_FLAG,
            ..self.without_syscall()
        }
    }
}
