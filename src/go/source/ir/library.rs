//! What is known about the standard library, whose source is not read.

use super::types::{self, Type, TypeId, Types};

pub const DURATION: &str = "time.Duration";
/// The methods that printing a value may call.
pub const PRINT_HOOKS: [&str; 4] = ["String", "Error", "Format", "GoString"];

/// A function, method or field outside the module.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Known {
    /// A function that formats its arguments, and keeps none of them.
    Print,
    /// A function like `Print` whose first argument is the writer.
    PrintTo,
    StandardStream,
    NewError,
    Exit,
    /// A function that never waits for another goroutine.
    Independent,
    Atoi,
    Fields,
    HasPrefix,
    HasSuffix,
    Contains,
    /// A function that calls the functions which it is given, but only before it returns.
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

/// Looks up `time.Sleep` as `("time", "Sleep")` and a method as `("sync.Mutex", "Lock")`.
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

/// The nanoseconds in a constant of package `time`.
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

/// The type of the first result of the library function `known`, written as `name`. Where the analysis does not depend
/// on the type, it is just foreign.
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
