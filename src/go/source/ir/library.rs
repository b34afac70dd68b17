//! What is known about the standard library, whose source is not read.

use super::types::{self, Type, TypeId, Types};

pub const DURATION: &str = "time.Duration";
/// The methods that Go's `fmt` may call on a value while printing it.
pub const PRINT_HOOKS: [&str; 4] = ["String", "Error", "Format", "GoString"];

/// What the analysis knows about a function, method or field outside the Go module, whose source it does not read.
/// Parts of the standard library have variants of their own, and the rest is `Other`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Known {
    /// A function such as `fmt.Println`, which formats its arguments and keeps none of them, so that they do not
    /// escape.
    Print,
    /// A function such as `fmt.Fprintf`, which formats its arguments to the `io.Writer` that is its first.
    PrintTo,
    StandardStream,
    NewError,
    Exit,
    /// A library function that never waits for another goroutine, such as `time.Now` or those of `math`.
    Independent,
    Atoi,
    Fields,
    HasPrefix,
    HasSuffix,
    Contains,
    /// A library function such as `sort.Slice`, which calls the functions that it is given, but only before it returns.
    CallsBack,
    Sleep,
    After,
    Tick,
    NewTimer,
    NewTicker,
    TimerChannel,
    TimerStop,
    Background,
    WithCancel,
    WithTimeout,
    ContextDone,
    Lock,
    Unlock,
    ReadLock,
    ReadUnlock,
    GroupAdd,
    GroupDone,
    GroupWait,
    OnceDo,
    Other,
}

/// Looks up what is known about a name in Go's standard library. `owner` is a package, as in `("time", "Sleep")`, or a
/// type, as in `("sync.Mutex", "Lock")`.
pub fn known(owner: &str, name: &str) -> Known {
    match (owner, name) {
        ("fmt" | "log", "Print" | "Printf" | "Println") | ("fmt", "Sprint" | "Sprintf" | "Sprintln") => Known::Print,
        ("fmt", "Fprint" | "Fprintf" | "Fprintln") => Known::PrintTo,
        ("os", "Stdout" | "Stderr") => Known::StandardStream,
        ("errors", "New") | ("fmt", "Errorf") => Known::NewError,
        ("os", "Exit") | ("log", "Fatal" | "Fatalf" | "Fatalln") => Known::Exit,
        ("strconv", "Atoi") => Known::Atoi,
        ("strings", "Fields") => Known::Fields,
        ("strings", "HasPrefix") => Known::HasPrefix,
        ("strings", "HasSuffix") => Known::HasSuffix,
        ("strings", "Contains") => Known::Contains,
        ("sort", "Slice" | "SliceStable" | "Search")
        | ("slices", "SortFunc" | "SortStableFunc" | "IndexFunc" | "ContainsFunc" | "DeleteFunc")
        | ("path/filepath" | "io/fs", "Walk" | "WalkDir")
        | ("go/ast", "Inspect")
        | ("sync.Map", "Range") => Known::CallsBack,
        ("time", "Sleep") => Known::Sleep,
        ("time", "After") => Known::After,
        ("time", "Tick") => Known::Tick,
        ("time", "NewTimer") => Known::NewTimer,
        ("time", "NewTicker") => Known::NewTicker,
        ("time.Timer" | "time.Ticker", "C") => Known::TimerChannel,
        ("time.Timer" | "time.Ticker", "Stop") => Known::TimerStop,
        ("context", "Background" | "TODO") => Known::Background,
        ("context", "WithCancel") => Known::WithCancel,
        ("context", "WithTimeout") => Known::WithTimeout,
        ("context.Context", "Done") => Known::ContextDone,
        ("sync.Mutex" | "sync.RWMutex", "Lock") => Known::Lock,
        ("sync.Mutex" | "sync.RWMutex", "Unlock") => Known::Unlock,
        ("sync.RWMutex", "RLock") => Known::ReadLock,
        ("sync.RWMutex", "RUnlock") => Known::ReadUnlock,
        ("sync.WaitGroup", "Add") => Known::GroupAdd,
        ("sync.WaitGroup", "Done") => Known::GroupDone,
        ("sync.WaitGroup", "Wait") => Known::GroupWait,
        ("sync.Once", "Do") => Known::OnceDo,
        (
            "strings" | "strconv" | "math" | "math/bits" | "math/rand" | "math/rand/v2" | "unicode" | "unicode/utf8",
            _,
        )
        | ("time", "Now" | "Since")
        | ("os", "Getenv")
        | ("runtime", "Gosched" | "NumCPU" | "GOMAXPROCS")
        | ("context.Context", "Err") => Known::Independent,
        _ => Known::Other,
    }
}

/// The value in nanoseconds of a Go constant such as `time.Second`, or `None` if `package.name` is no such unit.
pub fn duration(package: &str, name: &str) -> Option<i64> {
    match (package, name) {
        ("time", "Nanosecond") => Some(1),
        ("time", "Microsecond") => Some(1_000),
        ("time", "Millisecond") => Some(1_000_000),
        ("time", "Second") => Some(1_000_000_000),
        ("time", "Minute") => Some(60_000_000_000),
        ("time", "Hour") => Some(3_600_000_000_000),
        _ => None,
    }
}

/// Whether the type `name` is a lock, a wait group or a `Once`, which the simulator models as a counter.
pub fn is_synchroniser(name: &str) -> bool {
    matches!(name, "sync.Mutex" | "sync.RWMutex" | "sync.WaitGroup" | "sync.Once")
}

/// The Go type of the first result of a call to the library function `known`, which the source writes as `name`, such
/// as `time.NewTimer`. Only a few result types matter to the analysis, such as timers and contexts. All others get one
/// placeholder, which means some type from outside the module.
pub fn result_type(types: &mut Types, known: Known, name: &str) -> TypeId {
    match known {
        Known::After | Known::Tick | Known::ContextDone => types::FOREIGN_CHANNEL,
        Known::NewTimer => types.foreign("time.Timer"),
        Known::NewTicker => types.foreign("time.Ticker"),
        Known::Atoi => types::INT,
        Known::Fields => types.intern(Type::Slice(types::STRING)),
        Known::Background => types.foreign("context.Context"),
        _ if name.starts_with("context.With") || name.ends_with(".Context") || name == "signal.NotifyContext" => {
            types.foreign("context.Context")
        }
        _ => types::FOREIGN,
    }
}
