//! The types of the standard libraries, each described by where it keeps its contents.
//!
//! A row applies to the types whose full names start with one of its names. The inline namespaces of C++, such as `__1`,
//! `__cxx11` and `v10`, can be left out, and a `<` also matches the end of a name.
//! A type that has several rows, for different libraries and releases, takes the first
//! whose formulas all fit it. If none fits, the type is refused. [`super::formula`] has the notation.

use crate::target::symbols::Language;

/// What a type is, with formulas for its parts.
#[derive(Clone, Copy)]
pub enum Form {
    /// Elements that lie side by side. A length beyond the capacity shows that the object is corrupt.
    Sequence {
        start: &'static str,
        length: &'static str,
        capacity: Option<&'static str>,
    },
    /// A container of which only the number of elements can be read.
    Counted(&'static str),
    /// Something that is read as a pointer.
    Pointer(&'static str),
    Optional {
        is_present: &'static str,
        value: &'static str,
    },
    /// Something that stands for one of its members, as an atomic does.
    Wrapper(&'static str),
    /// An interface of Go's. It is `nil` if its `header` is. The `descriptor` of the type that it holds has that type's
    /// `kind` and `size`.
    Interface {
        header: &'static str,
        descriptor: &'static str,
        kind: &'static str,
        size: &'static str,
    },
}

pub struct Row {
    pub names: &'static [&'static str],
    pub form: Form,
    /// Whether a sequence is a string, provided that its elements are bytes.
    pub is_text: bool,
    /// Whether the elements of a sequence belong to something else, and so outlive it.
    pub is_view: bool,
    /// A member that must be the first, where two layouts have the same members in different orders.
    pub first: Option<&'static str>,
    /// Set if the row is for a type that the debug information only declares, and whose ABI fixes its layout.
    pub fixed_size: Option<u64>,
}

const fn row(names: &'static [&'static str], form: Form) -> Row {
    Row { names, form, is_text: false, is_view: false, first: None, fixed_size: None }
}

const fn owner(names: &'static [&'static str], [start, length, capacity]: [&'static str; 3]) -> Row {
    row(names, Form::Sequence { start, length, capacity: Some(capacity) })
}

/// A sequence that owns its elements, and has no room for more.
const fn boxed(names: &'static [&'static str], [start, length]: [&'static str; 2]) -> Row {
    row(names, Form::Sequence { start, length, capacity: None })
}

const fn view(names: &'static [&'static str], parts: [&'static str; 2]) -> Row {
    Row { is_view: true, ..boxed(names, parts) }
}

const fn text(sequence: Row) -> Row {
    Row { is_text: true, ..sequence }
}

const fn counted(names: &'static [&'static str], length: &'static str) -> Row {
    row(names, Form::Counted(length))
}

const fn pointer(names: &'static [&'static str], address: &'static str) -> Row {
    row(names, Form::Pointer(address))
}

const fn wrapper(names: &'static [&'static str], member: &'static str) -> Row {
    row(names, Form::Wrapper(member))
}

const fn interface(names: &'static [&'static str], [header, descriptor, kind, size]: [&'static str; 4]) -> Row {
    row(names, Form::Interface { header, descriptor, kind, size })
}

const STRING: &[&str] = &["std::basic_string<"];
const STRING_VIEW: &[&str] = &["std::basic_string_view<"];
const VECTOR: &[&str] = &["std::vector<"];
const SPAN: &[&str] = &["std::span<"];
const ARRAY: &[&str] = &["std::array<"];
const INITIALIZER_LIST: &[&str] = &["std::initializer_list<"];
const UNIQUE_PTR: &[&str] = &["std::unique_ptr<"];
const SHARED_PTR: &[&str] = &["std::shared_ptr<"];
const REFERENCE_WRAPPER: &[&str] = &["std::reference_wrapper<"];
const OPTIONAL: &[&str] = &["std::optional<"];
const ATOMIC: &[&str] = &["std::atomic<"];
const PATH: &[&str] = &["std::filesystem::path<"];
const LIST: &[&str] = &["std::list<"];
const DEQUE: &[&str] = &["std::deque<"];
const TREES: &[&str] = &["std::map<", "std::set<", "std::multimap<", "std::multiset<"];
const HASH_TABLES: &[&str] =
    &["std::unordered_map<", "std::unordered_set<", "std::unordered_multimap<", "std::unordered_multiset<"];

const LIBSTDCXX: &[Row] = &[
    text(owner(STRING, [
        "_M_dataplus._M_p",
        "_M_string_length",
        "if _M_dataplus._M_p == &_M_local_buf then 15 else _M_allocated_capacity",
    ])),
    // Clang leaves out the definition of `std::string`, expecting to find it in the library's own debug information.
    Row {
        fixed_size: Some(32),
        ..text(owner(&["std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char>"], [
            "WORD[0]",
            "WORD[1]",
            "if WORD[0] == &WORD[2] then 15 else WORD[2]",
        ]))
    },
    text(view(STRING_VIEW, ["_M_str", "_M_len"])),
    owner(VECTOR, [
        "_M_impl._M_start",
        "_M_impl._M_finish - _M_impl._M_start",
        "_M_impl._M_end_of_storage - _M_impl._M_start",
    ]),
    view(SPAN, ["_M_ptr", "_M_extent._M_extent_value"]),
    view(SPAN, ["_M_ptr", "_Extent"]),
    view(INITIALIZER_LIST, ["_M_array", "_M_len"]),
    wrapper(ARRAY, "_M_elems"),
    // A tuple's elements are bases in reverse order, so the deleter comes before the pointer.
    pointer(UNIQUE_PTR, "_M_t._M_t._M_head_impl[-1]"),
    pointer(SHARED_PTR, "_M_ptr"),
    pointer(REFERENCE_WRAPPER, "_M_data"),
    row(OPTIONAL, Form::Optional { is_present: "_M_payload._M_engaged", value: "_M_payload._M_payload._M_value" }),
    wrapper(ATOMIC, "_M_i"),
    wrapper(ATOMIC, "_M_base._M_i"),
    wrapper(ATOMIC, "_M_b._M_p"),
    wrapper(ATOMIC, "_M_fp"),
    wrapper(PATH, "_M_pathname"),
    counted(LIST, "_M_impl._M_node._M_size"),
    counted(
        DEQUE,
        "(_M_impl._M_finish._M_node - _M_impl._M_start._M_node) * (_M_impl._M_start._M_last - _M_impl._M_start._M_first)
         + (_M_impl._M_finish._M_cur - _M_impl._M_finish._M_first) - (_M_impl._M_start._M_cur - _M_impl._M_start._M_first)",
    ),
    counted(TREES, "_M_t._M_impl._M_node_count"),
    counted(HASH_TABLES, "_M_h._M_element_count"),
];

/// libc++ kept an allocator in a pair with another member, whose name is `__value_`, until its release 20. Since
/// release 15, a long string keeps half its capacity.
const LIBCXX: &[Row] = &[
    text(owner(
        STRING,
        [
            "if __rep_.__s.__is_long_ then __rep_.__l.__data_ else &__rep_.__s.__data_[0]",
            "if __rep_.__s.__is_long_ then __rep_.__l.__size_ else __rep_.__s.__size_",
            "if __rep_.__s.__is_long_ then __rep_.__l.__cap_ * 2 else 22",
        ],
    )),
    text(owner(
        STRING,
        [
            "if __r_.__value_.__s.__is_long_ then __r_.__value_.__l.__data_ else &__r_.__value_.__s.__data_[0]",
            "if __r_.__value_.__s.__is_long_ then __r_.__value_.__l.__size_ else __r_.__value_.__s.__size_",
            "if __r_.__value_.__s.__is_long_ then __r_.__value_.__l.__cap_ * 2 else 22",
        ],
    )),
    Row {
        first: Some("__r_.__value_.__l.__cap_"),
        ..text(owner(
            STRING,
            [
                "if __r_.__value_.__s.__size_ & 1 then __r_.__value_.__l.__data_ else &__r_.__value_.__s.__data_[0]",
                "if __r_.__value_.__s.__size_ & 1 then __r_.__value_.__l.__size_ else __r_.__value_.__s.__size_ >> 1",
                "if __r_.__value_.__s.__size_ & 1 then __r_.__value_.__l.__cap_ else 22",
            ],
        ))
    },
    Row {
        fixed_size: Some(24),
        ..text(owner(
            &["std::__1::basic_string<char, std::__1::char_traits<char>, std::__1::allocator<char>"],
            [
                "if BYTE[0] & 1 then WORD[2] else &BYTE[1]",
                "if BYTE[0] & 1 then WORD[1] else BYTE[0] >> 1",
                "if BYTE[0] & 1 then WORD[0] else 22",
            ],
        ))
    },
    text(view(STRING_VIEW, ["__data_", "__size_"])),
    text(view(STRING_VIEW, ["__data", "__size"])),
    owner(VECTOR, ["__begin_", "__end_ - __begin_", "__cap_ - __begin_"]),
    owner(VECTOR, ["__begin_", "__end_ - __begin_", "__end_cap_.__value_ - __begin_"]),
    view(SPAN, ["__data_", "__size_"]),
    view(SPAN, ["__data", "__size"]),
    view(SPAN, ["__data_", "_Extent"]),
    view(SPAN, ["__data", "_Extent"]),
    view(INITIALIZER_LIST, ["__begin_", "__size_"]),
    wrapper(ARRAY, "__elems_"),
    pointer(UNIQUE_PTR, "__ptr_"),
    pointer(UNIQUE_PTR, "__ptr_.__value_"),
    pointer(SHARED_PTR, "__ptr_"),
    pointer(REFERENCE_WRAPPER, "__f_"),
    row(OPTIONAL, Form::Optional { is_present: "__engaged_", value: "__val_" }),
    wrapper(ATOMIC, "__a_.__a_value"),
    wrapper(PATH, "__pn_"),
    counted(LIST, "__size_alloc_.__value_"),
    counted(&["std::list<", "std::deque<"], "__size_"),
    counted(DEQUE, "__size_.__value_"),
    counted(TREES, "__tree_.__size_"),
    counted(TREES, "__tree_.__pair3_.__value_"),
    counted(HASH_TABLES, "__table_.__size_"),
    counted(HASH_TABLES, "__table_.__p2_.__value_"),
];

/// The standard itself names the container of an adaptor.
const CXX: &[Row] = &[wrapper(&["std::queue<", "std::stack<", "std::priority_queue<"], "c")];

/// The library {fmt}, and so spdlog, passes text in a view of its own.
const FMT: &[Row] = &[text(view(&["fmt::basic_string_view<"], ["data_", "size_"]))];

const RUST: &[Row] = &[
    text(view(&["&str<", "&mut str<", "&std::path::Path<", "&std::ffi::os_str::OsStr<"], ["(u8 *)data_ptr", "length"])),
    view(&["&[", "&mut [", "*const [", "*mut ["], ["data_ptr", "length"]),
    text(boxed(&["alloc::boxed::Box<str,"], ["data_ptr", "length"])),
    boxed(&["alloc::boxed::Box<["], ["data_ptr", "length"]),
    owner(&["alloc::vec::Vec<"], ["(T *)buf.inner.ptr", "len", "buf.inner.cap"]),
    owner(&["alloc::vec::Vec<"], ["(T *)buf.ptr", "len", "buf.cap"]),
    text(wrapper(&["alloc::string::String<"], "vec")),
    text(wrapper(&["std::ffi::os_str::OsString<"], "inner.inner")),
    wrapper(&["std::path::PathBuf<"], "inner"),
    text(boxed(&["alloc::rc::Rc<str,"], ["(u8 *)&ptr.pointer.data_ptr->value", "ptr.pointer.length"])),
    text(boxed(&["alloc::sync::Arc<str,"], ["(u8 *)&ptr.pointer.data_ptr->data", "ptr.pointer.length"])),
    boxed(&["alloc::rc::Rc<["], ["&ptr.pointer.data_ptr->value[0]", "ptr.pointer.length"]),
    boxed(&["alloc::sync::Arc<["], ["&ptr.pointer.data_ptr->data[0]", "ptr.pointer.length"]),
    pointer(&["alloc::rc::Rc<"], "&ptr->value"),
    pointer(&["alloc::sync::Arc<"], "&ptr->data"),
    pointer(
        &["&dyn ", "&mut dyn ", "&(dyn ", "&mut (dyn ", "alloc::boxed::Box<dyn ", "alloc::boxed::Box<(dyn "],
        "pointer",
    ),
    pointer(&["core::ptr::non_null::NonNull<", "core::ptr::unique::Unique<"], "pointer"),
    pointer(&["core::cell::Ref<", "core::cell::RefMut<"], "value"),
    pointer(&["std::sync::poison::mutex::MutexGuard<", "std::sync::mutex::MutexGuard<"], "&lock->data"),
    wrapper(&["core::sync::atomic::Atomic"], "v"),
    wrapper(&["core::sync::atomic::Atomic"], "p"),
    wrapper(&["core::cell::UnsafeCell<", "core::cell::Cell<", "core::cell::RefCell<"], "value"),
    wrapper(&["core::mem::manually_drop::ManuallyDrop<"], "value"),
    wrapper(&["std::sync::poison::mutex::Mutex<", "std::sync::poison::rwlock::RwLock<"], "data"),
    wrapper(&["std::sync::mutex::Mutex<", "std::sync::rwlock::RwLock<"], "data"),
    wrapper(&["core::pin::Pin<"], "pointer"),
    wrapper(&["core::pin::Pin<"], "__pointer"),
    wrapper(
        &[
            "core::num::nonzero::NonZero<",
            "core::num::niche_types::",
            "core::num::nonzero::private::",
            "core::num::wrapping::Wrapping<",
            "core::mem::maybe_dangling::MaybeDangling<",
            "core::sync::atomic::private::Align",
            "alloc::raw_vec::Cap<",
        ],
        "__0",
    ),
    counted(&["alloc::collections::vec_deque::VecDeque<", "alloc::collections::linked_list::LinkedList<"], "len"),
    counted(&["alloc::collections::btree::map::BTreeMap<"], "length"),
    counted(&["alloc::collections::btree::set::BTreeSet<"], "map.length"),
    counted(&["alloc::collections::binary_heap::BinaryHeap<"], "data.len"),
    counted(&["std::collections::hash::map::HashMap<"], "base.table.table.items"),
    counted(&["std::collections::hash::set::HashSet<"], "base.map.table.table.items"),
];

const IFACE: &[&str] = &["runtime.iface<"];
const EFACE: &[&str] = &["runtime.eface<"];

const GO: &[Row] = &[
    text(view(&["string<"], ["str", "len"])),
    Row { is_view: true, ..owner(&["[]"], ["array", "len", "cap"]) },
    interface(IFACE, ["tab", "tab.Type", "tab.Type.Kind_", "tab.Type.Size_"]),
    interface(IFACE, ["tab", "tab._type", "tab._type.Kind_", "tab._type.Size_"]),
    interface(IFACE, ["tab", "tab._type", "tab._type.kind", "tab._type.size"]),
    interface(EFACE, ["_type", "_type", "_type.Kind_", "_type.Size_"]),
    interface(EFACE, ["_type", "_type", "_type.kind", "_type.size"]),
    counted(&["map<"], "used"),
    counted(&["hash<"], "count"),
    counted(&["hchan<"], "qcount"),
    wrapper(&["sync/atomic.Bool<", "sync/atomic.Int", "sync/atomic.Uint", "sync/atomic.Value<"], "v"),
    pointer(&["sync/atomic.Pointer["], "v"),
];

/// The rows for the types of `language`.
pub fn rows(language: Language) -> impl Iterator<Item = &'static Row> {
    let libraries: &[&[Row]] = match language {
        Language::C => &[LIBSTDCXX, LIBCXX, CXX, FMT],
        Language::Rust => &[RUST],
        Language::Go => &[GO],
        Language::Assembly => &[],
    };
    libraries.iter().copied().flatten()
}
