//! The registers as GDB sees them. One table gives the target description and the layout of the `g` packet.

use std::arch::x86_64::__cpuid_count;
use std::fmt::Write;
use std::sync::LazyLock;

use crate::base::address::Address;
use crate::target::arch::register::GENERAL_COUNT;
use crate::target::process::{ExtendedState, Pid, Registers, thread};

// Offsets in the XSAVE area.
const X87_STATUS: usize = 2;
const X87_TAGS: usize = 4;
const X87_STACK: usize = 32;
const XMM: usize = 160;
/// The offset in the XSAVE area of `XSTATE_BV`, the mask with a bit for each group of registers, such as SSE or AVX,
/// that is in use.
const COMPONENTS_IN_USE: usize = 512;

// The numbers of XSAVE's components, each of which is one group of registers.
const X87: u32 = 0;
const SSE: u32 = 1;
const YMM_HIGH: u32 = 2;
const OPMASK: u32 = 5;
const ZMM_HIGH: u32 = 6;
const UPPER_ZMM: u32 = 7;

const FLAGS: &str = r#"<flags id="i386_eflags" size="4">
<field name="CF" start="0" end="0"/><field name="" start="1" end="1"/><field name="PF" start="2" end="2"/>
<field name="AF" start="4" end="4"/><field name="ZF" start="6" end="6"/><field name="SF" start="7" end="7"/>
<field name="TF" start="8" end="8"/><field name="IF" start="9" end="9"/><field name="DF" start="10" end="10"/>
<field name="OF" start="11" end="11"/><field name="NT" start="14" end="14"/><field name="RF" start="16" end="16"/>
<field name="AC" start="18" end="18"/><field name="ID" start="21" end="21"/></flags>"#;

const VECTORS: &str = r#"<vector id="v4f" type="ieee_single" count="4"/><vector id="v2d" type="ieee_double" count="2"/>
<vector id="v16i8" type="int8" count="16"/><vector id="v8i16" type="int16" count="8"/>
<vector id="v4i32" type="int32" count="4"/><vector id="v2i64" type="int64" count="2"/>
<vector id="v2ui128" type="uint128" count="2"/>
<union id="vec128"><field name="v4_float" type="v4f"/><field name="v2_double" type="v2d"/>
<field name="v16_int8" type="v16i8"/><field name="v8_int16" type="v8i16"/><field name="v4_int32" type="v4i32"/>
<field name="v2_int64" type="v2i64"/><field name="uint128" type="uint128"/></union>"#;

/// Where ptrace has the value of a register.
enum RegisterSource {
    /// The register's value is in the field of ptrace's general registers that this function selects.
    General(fn(&mut Registers) -> &mut u64),
    /// The register's value is the `length` bytes at `offset` in the XSAVE area. They belong to XSAVE's state component
    /// number `component`.
    Extended { component: u32, offset: usize, length: usize },
    /// The register is the x87 tag word, which needs converting: XSAVE keeps one bit for each x87 register, and the
    /// debugger wants two.
    X87Tags,
}

struct Register {
    name: String,
    /// The register's type, such as `vec128`, in the XML target description that is sent to GDB.
    kind: &'static str,
    size: usize,
    source: RegisterSource,
}

/// A group of registers in the target description, which GDB knows by its name.
struct Feature {
    name: &'static str,
    /// The XML that defines the types of this group's registers, for the target description that is sent to GDB.
    types: &'static str,
    registers: Vec<Register>,
}

macro_rules! general {
    ($kind:literal, $size:literal: $($field:ident)*) => {
        [$(Register { name: stringify!($field).into(), kind: $kind, size: $size, source: RegisterSource::General(|all| &mut all.$field) }),*]
    };
}

fn extended(name: String, kind: &'static str, size: usize, component: u32, offset: usize) -> Register {
    Register { name, kind, size, source: RegisterSource::Extended { component, offset, length: size } }
}

fn core() -> Vec<Register> {
    let control = |name: &str, offset, length| Register {
        name: name.into(),
        kind: "int",
        size: 4,
        source: RegisterSource::Extended { component: X87, offset, length },
    };
    let mut registers = Vec::from(general!("int64", 8: rax rbx rcx rdx rsi rdi));
    registers.extend(general!("data_ptr", 8: rbp rsp));
    registers.extend(general!("int64", 8: r8 r9 r10 r11 r12 r13 r14 r15));
    registers.extend(general!("code_ptr", 8: rip));
    registers.extend(general!("i386_eflags", 4: eflags));
    registers.extend(general!("int32", 4: cs ss ds es fs gs));
    registers.extend((0..8).map(|n| extended(format!("st{n}"), "i387_ext", 10, X87, X87_STACK + 16 * n)));
    registers.extend([control("fctrl", 0, 2), control("fstat", X87_STATUS, 2)]);
    registers.push(Register { source: RegisterSource::X87Tags, ..control("ftag", X87_TAGS, 1) });
    registers.extend([
        control("fiseg", 12, 4),
        control("fioff", 8, 4),
        control("foseg", 20, 4),
        control("fooff", 16, 4),
    ]);
    registers.push(control("fop", 6, 2));
    registers
}

/// The offset in the XSAVE area at which this processor puts `component`.
fn start_of(component: u32) -> usize {
    __cpuid_count(0xd, component).ebx as usize
}

fn avx512() -> Vec<Register> {
    let upper = |name, kind, size, n: usize, part| {
        extended(name, kind, size, UPPER_ZMM, start_of(UPPER_ZMM) + 64 * (n - 16) + part)
    };
    let mut registers = Vec::from_iter((16..32).map(|n| upper(format!("xmm{n}"), "vec128", 16, n, 0)));
    registers.extend((16..32).map(|n| upper(format!("ymm{n}h"), "uint128", 16, n, 16)));
    registers.extend((0..8).map(|n| extended(format!("k{n}"), "uint64", 8, OPMASK, start_of(OPMASK) + 8 * n)));
    registers
        .extend((0..16).map(|n| extended(format!("zmm{n}h"), "v2ui128", 32, ZMM_HIGH, start_of(ZMM_HIGH) + 32 * n)));
    registers.extend((16..32).map(|n| upper(format!("zmm{n}h"), "v2ui128", 32, n, 32)));
    registers
}

/// How many of the register groups at the start of [`FEATURES`] GDB expects, in this order, from a Linux x86-64 program
/// if it has not read an XML target description.
const ASSUMED_FEATURES: usize = 4;

static FEATURES: LazyLock<Vec<Feature>> = LazyLock::new(|| {
    let xmm = (0..16).map(|n| extended(format!("xmm{n}"), "vec128", 16, SSE, XMM + 16 * n));
    let mxcsr = extended("mxcsr".into(), "int", 4, SSE, 24);
    let mut features = vec![
        Feature { name: "core", types: FLAGS, registers: core() },
        Feature { name: "sse", types: VECTORS, registers: xmm.chain([mxcsr]).collect() },
        // Unless GDB can clear `orig_rax`, a function call of its own is restarted as if it were the thread's system
        // call.
        Feature { name: "linux", types: "", registers: general!("int", 8: orig_rax).into() },
        Feature { name: "segments", types: "", registers: general!("int", 8: fs_base gs_base).into() },
    ];
    if is_x86_feature_detected!("avx") {
        let high = (0..16).map(|n| extended(format!("ymm{n}h"), "uint128", 16, YMM_HIGH, start_of(YMM_HIGH) + 16 * n));
        features.push(Feature { name: "avx", types: "", registers: high.collect() });
    }
    if is_x86_feature_detected!("avx512f") {
        features.push(Feature { name: "avx512", types: VECTORS, registers: avx512() });
    }
    features
});

static DESCRIPTION: LazyLock<String> = LazyLock::new(|| {
    let mut xml = String::from(r#"<?xml version="1.0"?><target version="1.0">"#);
    xml += "<architecture>i386:x86-64</architecture><osabi>GNU/Linux</osabi>";
    for Feature { name, types, registers } in FEATURES.iter() {
        let _ = write!(xml, r#"<feature name="org.gnu.gdb.i386.{name}">{types}"#);
        for Register { name, kind, size, .. } in registers {
            let _ = write!(xml, r#"<reg name="{name}" bitsize="{}" type="{kind}"/>"#, 8 * size);
        }
        xml += "</feature>";
    }
    xml + "</target>"
});

fn all() -> impl Iterator<Item = &'static Register> {
    FEATURES.iter().flat_map(|feature| &feature.registers)
}

impl Register {
    fn get(&self, general: &mut Registers, state: &ExtendedState) -> Vec<u8> {
        let mut value = match self.source {
            RegisterSource::General(field) => field(general).to_le_bytes().into(),
            RegisterSource::Extended { offset, length, .. } => {
                state.bytes().get(offset..offset + length).unwrap_or_default().to_vec()
            }
            RegisterSource::X87Tags => full_tags(state.bytes()).to_le_bytes().into(),
        };
        value.resize(self.size, 0);
        value
    }

    fn set(&self, general: &mut Registers, state: &mut ExtendedState, value: &[u8]) {
        let number = || value.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte));
        let mut store = |component: u32, offset: usize, bytes: &[u8]| {
            if let Some(place) = state.bytes_mut().get_mut(offset..offset + bytes.len()) {
                place.copy_from_slice(bytes);
            }
            // Set this group of registers' bit in XSAVE's mask of components in use. Otherwise the kernel would reset
            // those registers, and drop the value that was just written.
            if let Some(in_use) = state.bytes_mut().get_mut(COMPONENTS_IN_USE) {
                *in_use |= 1 << component;
            }
        };
        match self.source {
            RegisterSource::General(field) => *field(general) = number(),
            RegisterSource::Extended { component, offset, length } => store(component, offset, &value[..length]),
            RegisterSource::X87Tags => store(X87, X87_TAGS, &[abridged_tags(number())]),
        }
    }
}

/// The x87 tag word as XSAVE keeps it, made from the `full` one. Bit `n` is set unless physical register `n` is empty.
fn abridged_tags(full: u64) -> u8 {
    (0..8).map(|physical| u8::from(full >> (2 * physical) & 3 != 3) << physical).sum()
}

/// The x87 tag word as the debugger wants it, worked out from the XSAVE `area`:
///
/// ```text
///  15 14       3  2   1  0
/// | R7  | ... | R1  | R0  |    for each physical register: 0 valid, 1 zero, 2 special, 3 empty
/// ```
fn full_tags(area: &[u8]) -> u16 {
    let top = usize::from(area[X87_STATUS + 1] >> 3 & 7);
    let tag = |physical: usize| {
        let value = &area[X87_STACK + 16 * ((physical + 8 - top) % 8)..][..10];
        match u16::from_le_bytes([value[8], value[9]]) & 0x7fff {
            _ if area[X87_TAGS] >> physical & 1 == 0 => 3,
            0 if value[..8] == [0; 8] => 1,
            1..0x7fff if value[7] & 0x80 != 0 => 0,
            _ => 2,
        }
    };
    (0..8).map(|physical| tag(physical) << (2 * physical)).sum()
}

/// The values of all the registers of one thread, laid out as GDB's remote protocol sends them: in the order of the XML
/// target description.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RegisterFile(Vec<u8>);

impl RegisterFile {
    /// The target description: the XML from which the debugger learns the registers.
    pub fn description() -> &'static str {
        &DESCRIPTION
    }

    pub fn from_bytes(bytes: &[u8]) -> RegisterFile {
        RegisterFile(bytes.into())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// The value of rip, which comes just after the general registers in GDB's order of registers.
    pub fn program_counter(&self) -> Address {
        let (words, _) = self.0.as_chunks();
        Address::new(words.get(GENERAL_COUNT).copied().map_or(0, u64::from_le_bytes))
    }

    pub fn read(tid: Pid) -> nix::Result<RegisterFile> {
        let mut general = thread::registers(tid)?;
        let state = thread::extended_state(tid)?;
        Ok(RegisterFile(all().flat_map(|register| register.get(&mut general, &state)).collect()))
    }

    /// Drops the registers that GDB knows of only from the XML target description. A GDB that has not read that
    /// description would refuse a register packet that included them.
    pub fn keep_assumed(&mut self) {
        let assumed = FEATURES.iter().take(ASSUMED_FEATURES).flat_map(|feature| &feature.registers);
        self.0.truncate(assumed.map(|register| register.size).sum());
    }

    /// Gives the thread `tid` these values. If the debugger sent only the first registers, the others are left alone.
    pub fn write(&self, tid: Pid) -> nix::Result<()> {
        let mut general = thread::registers(tid)?;
        let old_state = thread::extended_state(tid)?;
        let mut state = old_state.clone();
        let mut rest = &self.0[..];
        for (register, value) in all().map_while(|register| Some((register, rest.split_off(..register.size)?))) {
            if register.get(&mut general, &old_state) != value {
                register.set(&mut general, &mut state, value);
            }
        }
        thread::set_registers(tid, &general)?;
        if state == old_state { Ok(()) } else { thread::set_extended_state(tid, &state) }
    }
}
