//! Runs `monitor` on whole programs, under both engines. To add a case, add a folder to `cases` and its name to the list
//! below. `case.rs` says what the folder holds.

mod case;
#[path = "../support/workshop.rs"]
mod support;

macro_rules! cases {
    ($($name:ident)*) => {
        $(#[test]
        fn $name() {
            case::check(stringify!($name));
        })*

        #[test]
        fn every_folder_is_listed() {
            for folder in std::fs::read_dir(case::CASES).unwrap() {
                let name = folder.unwrap().file_name();
                assert!([$(stringify!($name)),*].iter().any(|listed| name == *listed), "{name:?} is not listed");
            }
        }
    };
}

cases! {
    attach_blocked_threads
    attach_inside_prologue
    attach_midway
    attach_seccomp
    attach_then_violate
    branch_into_prologue
    call_first
    clone_constprop
    clone_part
    clone_returns
    close_all_fds
    cold_parts
    context_switches
    cxx_classes
    cxx_exceptions
    cxx_objects
    cxx_overloads
    cxx_templates
    debug_formats
    deep_recursion
    dlopen_cycle
    endbr64
    errno_preserved
    exec_wrapper
    fault_address
    fields_and_arrays
    files
    float_arguments
    fork_inherits
    fork_with_threads
    fortify_wrapper
    fp_environment
    glib_iter
    go_methods
    go_moving_stacks
    go_stack_growth
    go_values
    guard_reads_null
    heap
    ignored_signal_epoll
    indirect_jump_into_prologue
    inlined_copies
    installed_programs
    ipa_ra
    killed_by_signal
    libc_ifunc
    line_flags
    line_in_loop
    line_vector_registers
    longjmp
    loop_to_entry
    main_thread_exits
    many_threads
    mutex
    narrow_integers
    o0_parameters
    objects_change_hands
    optimised_out
    own_backtrace
    own_ifunc
    own_sigsegv_handler
    own_sigtrap_handler
    pointer_reuse
    rip_relative_first
    rust_generics
    rust_methods
    rust_values
    sanitizers
    several_returns
    short_function
    signals_blocked
    sigtrap_blocked
    spawn_and_system
    stack_arguments
    stale_iterator
    static_same_name
    struct_by_value
    symbol_versions
    tail_call_abandoned
    tail_call_at_fork
    tail_call_interrupted
    tail_call_lazily_bound
    tail_call_to_self
    tail_calls
    tail_calls_into_libraries
    thread_cancellation
    thread_churn
    thread_order
    timer_signal
    tiny_stack
    unusual_values
    variadic
    vfork
    watch_threads
}
