//! Has Cranelift turn an emitted function into machine code.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::LazyLock;

use anyhow::{Context as _, Result, anyhow, bail};
use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{ExternalName, Function, InstBuilder, UserExternalNameRef, UserFuncName};
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{Context, FinalizedMachReloc, FinalizedRelocTarget};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};

use super::placeholder::Placeholder;
use super::{Emit, FrameUse, PROGRAM_READ, Value, signature};
use crate::target::probe;

/// Cranelift's back end, for baseline x86-64. The code so uses legacy SSE at most, and leaves the upper halves of the
/// vector registers alone.
static ISA: LazyLock<Result<OwnedTargetIsa, String>> = LazyLock::new(|| {
    let mut flags = settings::builder();
    let verify = if cfg!(debug_assertions) { "true" } else { "false" };
    for (name, value) in [
        ("opt_level", "speed"),
        ("enable_pinned_reg", "true"),
        ("preserve_frame_pointers", "true"),
        ("enable_verifier", verify),
    ] {
        flags.set(name, value).map_err(|error| error.to_string())?;
    }
    let target = isa::lookup_by_name("x86_64-unknown-linux-gnu").map_err(|error| error.to_string())?;
    target.finish(settings::Flags::new(flags)).map_err(|error| error.to_string())
});

/// A function that Cranelift has compiled to position-independent machine code.
#[derive(Clone)]
pub struct Code {
    pub bytes: Vec<u8>,
    /// The offsets of the instructions that read the target's memory.
    pub program_reads: Vec<u32>,
    pub uses: FrameUse,
    /// The XMM registers that the code writes, a bit for each.
    pub vectors: u16,
    /// The bytes of stack that the function takes, without the functions that it calls.
    pub stack_frame: u64,
}

/// Machine code before relocation: the 64-bit constants from [`Emit::relocated`] have not been patched in yet.
#[derive(Clone)]
struct Unlinked {
    code: Code,
    relocations: Vec<Relocation>,
}

#[derive(Clone)]
struct Relocation {
    offset: usize,
    symbol: UserExternalNameRef,
    addend: i64,
}

/// Compiles the System V function that `body` emits. It takes `parameters` words, and returns the word that `body`
/// returns.
pub fn compile(parameters: usize, body: impl FnOnce(&Emit, &[Value]) -> Value) -> Result<Code> {
    let isa = ISA.as_ref().map_err(|error| anyhow!("cannot set up the code generator: {error}"))?;
    let mut function = Function::with_name_signature(UserFuncName::default(), signature(parameters));
    let mut scratch = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(&mut function, &mut scratch);
    let entry = builder.create_block();
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    let arguments = builder.block_params(entry).to_vec();
    // SAFETY: only the lifetime changes, so that `Emit` needs no lifetime parameter. The builder is finished below,
    // before what it borrows is touched again, and `body` gets a reference that cannot outlive its call.
    let builder = unsafe { std::mem::transmute::<FunctionBuilder<'_>, FunctionBuilder<'static>>(builder) };
    let emit = Emit {
        builder: RefCell::new(builder),
        uses: Cell::default(),
        cold: Cell::new(false),
        variables: RefCell::default(),
        variables_in_use: Cell::new(0),
    };
    let result = body(&emit, &arguments);
    let mut builder = emit.builder.into_inner();
    builder.ins().return_(&[result]);
    builder.seal_all_blocks();
    builder.finalize(isa.frontend_config());

    let symbols = function.params.user_named_funcs().clone();
    let Unlinked { mut code, relocations } = lower_once(isa, function)?;
    for Relocation { offset, symbol, addend } in relocations {
        let value = u64::from(symbols[symbol].namespace) << 32 | u64::from(symbols[symbol].index);
        code.bytes[offset..offset + 8].copy_from_slice(&value.wrapping_add_signed(addend).to_le_bytes());
    }
    Ok(Code { uses: emit.uses.get(), ..code })
}

/// Compiles the Cranelift IR `function` to machine code, or finds the result in a cache. When a build or a script is
/// monitored, each of its many processes needs the same functions, and this compilation is the slow part.
fn lower_once(isa: &OwnedTargetIsa, function: Function) -> Result<Unlinked> {
    const MOST_KEPT: usize = 2000;
    thread_local!(static KEPT: RefCell<HashMap<u64, (Function, Unlinked)>> = RefCell::default());
    KEPT.with_borrow_mut(|kept| {
        let hash = rustc_hash::FxBuildHasher.hash_one(&function.stencil);
        if let Some((_, lowered)) = kept.get(&hash).filter(|(known, _)| known.stencil == function.stencil) {
            return Ok(lowered.clone());
        }
        let lowered = lower(isa, function.clone())?;
        if kept.len() < MOST_KEPT {
            kept.insert(hash, (function, lowered.clone()));
        }
        Ok(lowered)
    })
}

fn lower(isa: &OwnedTargetIsa, function: Function) -> Result<Unlinked> {
    let mut context = Context::for_function(function);
    let compiled = context
        .compile(isa.as_ref(), &mut ControlPlane::default())
        .map_err(|error| anyhow!("cannot compile the property: {:?}", error.inner))?;
    let relocations = compiled.buffer.relocs().iter().map(relocation).collect::<Result<_>>()?;
    let marked = |code| compiled.buffer.traps().iter().filter(move |trap| trap.code == code).map(|trap| trap.offset);
    let mut bytes = compiled.code_buffer().to_vec();
    for placeholder in Placeholder::ALL {
        for offset in marked(placeholder.mark()) {
            placeholder.replace(&mut bytes[offset as usize..])?;
        }
    }
    // Cranelift's frame layout does not count the 16 bytes of the return address and the saved frame pointer.
    let layout = compiled.buffer.frame_layout().context("the compiled property has no frame layout")?;
    let (_general, vectors) = probe::registers_written(&bytes);
    let code = Code {
        program_reads: marked(PROGRAM_READ).collect(),
        uses: FrameUse::default(),
        vectors,
        stack_frame: u64::from(layout.frame_to_fp_offset) + 16,
        bytes,
    };
    Ok(Unlinked { code, relocations })
}

fn relocation(reloc: &FinalizedMachReloc) -> Result<Relocation> {
    match (reloc.kind, &reloc.target) {
        (Reloc::Abs8, &FinalizedRelocTarget::ExternalName(ExternalName::User(symbol))) => {
            Ok(Relocation { offset: reloc.offset as usize, symbol, addend: reloc.addend })
        }
        _ => bail!("the compiled property needs a library call"),
    }
}
