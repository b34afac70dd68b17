//! A Go executable, as one process has loaded it.
//!
//! `build_info` reads how it was built. `code` and `types` read the runtime's machine code and type descriptions. From
//! those, `layout` finds the offsets of the runtime's fields, `status` the numbers of goroutines' statuses, `specials`
//! the queues of finalizers, and `points` the instructions at which to put probes.

mod build_info;
mod code;
mod layout;
mod points;
mod specials;
mod status;
mod types;

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};
use rustc_hash::FxHashMap;

use self::build_info::BuildInfo;
use self::code::Code;
pub use self::layout::{ChannelLayout, G, Layout};
use self::points::Points;
pub use self::points::{Alarm, ProbePurpose};
use self::specials::Specials;
pub use self::status::Status;
use self::status::Statuses;
use self::types::Type;
use crate::base::address::{Address, FileAddress, LoadBias};
use crate::target::symbols::{GoFrame, Module, SourceFrame};

const OLDEST_RELEASE: u32 = 19;
/// The functions in which a goroutine parks on a semaphore, and on a `sync.Cond`.
pub const SEMAPHORE_WAIT: &str = "runtime.semacquire1";
pub const CONDITION_WAIT: &str = "sync.runtime_notifyListWait";

/// A Go executable as one process has loaded it, with what was learnt about its runtime. Its methods and fields use
/// run-time addresses, except that `points` and `specials` have the ELF file's addresses, without the load bias.
pub struct Binary {
    pub module: Rc<Module>,
    pub bias: LoadBias,
    pub layout: Layout,
    pub points: Points,
    /// The addresses of the runtime's slices of all goroutines (`allgs`) and of all processors (`allp`).
    pub(in crate::go::runtime) goroutines: Address,
    pub(in crate::go::runtime) processors: Address,
    pub(in crate::go::runtime) specials: Specials,
    pub(in crate::go::runtime) statuses: Statuses,
    /// Where to find, on a blocked goroutine's stack, the `sync` object that it waits on. `semaphore_slot` is the
    /// offset from the stack pointer at which `runtime.semacquire1` keeps the address of its semaphore.
    /// `condition_slot` is the same for the list of waiters of a `sync.Cond`, in [`CONDITION_WAIT`].
    pub(in crate::go::runtime) semaphore_slot: u64,
    pub(in crate::go::runtime) condition_slot: Option<u64>,
    pub(in crate::go::runtime) main: Option<Address>,
    pub(in crate::go::runtime) info: BuildInfo,
    frames: RefCell<FxHashMap<Address, Option<Rc<GoFrame>>>>,
}

impl Binary {
    pub fn read(module: Rc<Module>, bias: LoadBias) -> Result<Binary> {
        let advice = "the default check needs Go 1.19 or later; properties can be given with --prop";
        let info = BuildInfo::read(&module).map_err(|error| anyhow!("{error}, and {advice}"))?;
        let version = info.version.clone();
        ensure!(info.release().is_none_or(|it| it >= OLDEST_RELEASE), "it was built by {version}, and {advice}");
        Binary::examine(module, bias, info)
            .with_context(|| format!("it was built by {version}, whose runtime this monitor cannot read"))
    }

    fn examine(module: Rc<Module>, bias: LoadBias, info: BuildInfo) -> Result<Binary> {
        ensure!(module.has_go_table(), "its table of functions is missing or has an unknown format");
        let code = Code::new(&module);
        let at = |address| bias.to_process(address);
        code.check_names()?;
        let layout = Layout::read(&code)?;
        let slot =
            |function| code.first_argument(function).with_context(|| format!("its {function} keeps no argument"));
        Ok(Binary {
            semaphore_slot: slot(SEMAPHORE_WAIT)?,
            condition_slot: code.entry(CONDITION_WAIT).map(|_| slot(CONDITION_WAIT)).transpose()?,
            points: Points::find(&code, &layout)?,
            goroutines: at(code.ranged_slice("runtime.forEachG")?),
            processors: at(code.ranged_slice("runtime.preemptall")?),
            specials: Specials::read(&code, &layout)?,
            statuses: Statuses::read(&code)?,
            main: code.entry("main.main").map(at),
            info,
            module: module.clone(),
            bias,
            layout,
            frames: RefCell::default(),
        })
    }

    fn in_file(&self, address: Address) -> FileAddress {
        self.bias.to_file(address)
    }

    pub(in crate::go::runtime) fn frame(&self, address: Address) -> Option<Rc<GoFrame>> {
        let mut frames = self.frames.borrow_mut();
        frames.entry(address).or_insert_with(|| self.read_frame(self.in_file(address)).map(Rc::new)).clone()
    }

    /// The stack frame's size and pointer map at `address`, an address in the ELF file. All the pointers in the frame
    /// of `main.main` count as live until the program ends, whether or not it will use them again.
    fn read_frame(&self, address: FileAddress) -> Option<GoFrame> {
        let mut frame = self.module.go_frame(address)?;
        if let Some(pointers) = frame.pointers.as_mut().filter(|_| frame.function == "main.main") {
            pointers.live.extend(self.module.go_pointer_slots(address).unwrap_or_default());
        }
        Some(frame)
    }

    pub(in crate::go::runtime) fn is_function(&self, address: Address) -> bool {
        self.module.go_code(self.in_file(address)).is_some_and(|code| code.start == self.in_file(address))
    }

    /// The function, file and line of the instruction at `address`. In inlined code, they are those of the innermost
    /// inlined function.
    pub(in crate::go::runtime) fn position(&self, address: Address) -> SourceFrame {
        self.module.source_frames(self.in_file(address)).into_iter().next().unwrap_or_default()
    }

    /// The source position of the function that starts at `entry`. The outermost position is taken, because a
    /// function's first instruction may belong to an inlined call.
    pub(in crate::go::runtime) fn entry_position(&self, entry: Address) -> SourceFrame {
        self.module.source_frames(self.in_file(entry)).pop().unwrap_or_default()
    }

    /// Whether an instruction is from the main module, and not from a library.
    pub(in crate::go::runtime) fn is_in_module(&self, address: Address) -> bool {
        let function = self.position(address).function.unwrap_or_default();
        let is_in = |package: &str| function.strip_prefix(package).is_some_and(|rest| rest.starts_with(['.', '/']));
        is_in("main") || self.info.module_path().is_some_and(is_in)
    }

    /// For each function whose entry address `wanted` accepts, the name that a goroutine would have if it started
    /// there, such as `worker` or `tree.Walk`.
    pub(in crate::go::runtime) fn participants(
        &self,
        wanted: impl Fn(Address) -> bool,
    ) -> impl Iterator<Item = String> {
        let functions = self.module.go_functions().filter(move |(_, entry)| wanted(self.bias.to_process(*entry)));
        functions.map(|(name, _)| participant(&String::from_utf8_lossy(name)))
    }

    /// The name of the type that is described at `address`, as `reflect` gives it. Returns `None` for a type that the
    /// program has made at run time.
    pub fn type_name(&self, address: Address) -> Option<String> {
        Type { module: &self.module, address: self.in_file(address) }.name()
    }

    /// Whether the function at `start`, in which a goroutine begins, is a compiler-made wrapper that calls a function
    /// chosen at run time, as for `go service.Run()` on an interface. The real entry function is then not known from
    /// `start`.
    pub(in crate::go::runtime) fn hides_entry(&self, start: Address) -> bool {
        // The compiler's wrapper for a `go` statement has a name that ends in a number, whereas its wrapper for a
        // method has that method's name.
        self.frame(start).is_some_and(|frame| frame.function.ends_with(char::is_numeric))
            && self.module.go_wrapped(self.in_file(start)).is_none()
            && self.module.is_go_wrapper(self.in_file(start))
    }

    /// An address in the real entry function of a goroutine that began at `start` and has the return addresses `calls`.
    /// If `start` is a compiler-made wrapper around a dynamic call, that is the function which the wrapper called.
    /// Otherwise, or if `calls` does not show that function, it is `start`.
    pub fn entry(&self, start: Address, calls: &[Address]) -> Address {
        let wrapper = self.module.go_code(self.in_file(start)).filter(|_| self.hides_entry(start)).unwrap_or_default();
        calls.windows(2).rfind(|pair| wrapper.contains(&self.in_file(pair[1]))).map_or(start, |pair| pair[0] - 1)
    }

    /// The name of the goroutines that begin at the address `start`, which is that of their entry function: `main`,
    /// `worker`, `tree.Walk`, `ledger.run`.
    pub fn participant(&self, start: Address) -> String {
        let wrapped = self.module.go_wrapped(self.in_file(start)).map(|entry| self.bias.to_process(entry));
        match self.frame(wrapped.unwrap_or(start)) {
            Some(frame) => participant(&frame.function),
            None => format!("{start:#x}"),
        }
    }
}

/// A Go function's symbol name without the folders of its import path, the `(*` and `)` of its receiver, and its type
/// arguments: `a/b/tree.(*Node[int]).Walk` becomes `tree.Node.Walk`.
pub(in crate::go::runtime) fn plain_name(function: &str) -> String {
    let mut depth = 0usize;
    let is_outside = |next: &char| {
        let before = depth;
        depth = (depth + usize::from(*next == '[')).saturating_sub(usize::from(*next == ']'));
        before == 0 && depth == 0 && !matches!(next, '(' | '*' | ')')
    };
    let name: String = function.chars().filter(is_outside).collect();
    name.rsplit('/').next().unwrap_or_default().trim_end_matches("-fm").to_owned()
}

fn participant(function: &str) -> String {
    match plain_name(function) {
        name if name == "runtime.main" => "main".to_owned(),
        name => name.strip_prefix("main.").unwrap_or(&name).to_owned(),
    }
}
