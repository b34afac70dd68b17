//! Says which thread a line is about, and keeps what the log has shown of each thread.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::calls::SharedCall;

pub type SharedThread = Rc<RefCell<Thread>>;

/// How a thread came to be.
#[derive(Default)]
pub enum Origin {
    #[default]
    Unknown,
    /// It is the first in the log.
    First,
    /// It was made by `parent`, with these `CLONE_` flags.
    Cloned { parent: SharedThread, flags: i32 },
}

#[derive(Default)]
pub struct Thread {
    /// On a terminal or in a pipe, strace leaves out the first thread's id until there is a second one.
    pub id: Option<i32>,
    pub origin: Origin,
    /// Whether something other than its origin shows that it is no thread of the first process.
    pub is_process: bool,
    /// Whether strace traces it. Without `-f`, a child is known only as the result of its parent's call.
    pub is_traced: bool,
    pub has_ended: bool,
    /// The call that it is in.
    pub open: Option<SharedCall>,
    /// The calls that signals have interrupted, and that have been neither restarted nor failed yet.
    pub interrupted: Vec<SharedCall>,
    pub membership: Option<Membership>,
}

/// The process whose instances a thread's events move.
#[derive(Clone, Copy)]
pub struct Membership {
    pub process: i32,
    /// Whether the thread is a process of its own in its parent's memory, as after `vfork`.
    pub is_guest: bool,
    /// Whether the log does not say so.
    pub is_assumed: bool,
}

#[derive(Default)]
pub struct Threads {
    /// The latest thread to have each id. One that has ended stays, since its parent may return from `vfork` only later.
    by_id: FxHashMap<i32, SharedThread>,
    /// The thread that the last line without an id was about.
    lone: Option<SharedThread>,
    /// Whether the log has given any thread's id.
    pub has_ids: bool,
    /// The threads that have appeared since the caller last took them.
    pub new: Vec<SharedThread>,
}

fn is_alive(thread: &SharedThread) -> bool {
    !thread.borrow().has_ended
}

impl Threads {
    /// The latest thread with this id, even if it has ended.
    pub fn known(&self, id: i32) -> Option<SharedThread> {
        self.by_id.get(&id).cloned()
    }

    fn add(&mut self, id: Option<i32>) -> SharedThread {
        let is_first = id.is_none() || self.lone.is_none() && self.by_id.is_empty();
        let origin = if is_first { Origin::First } else { Origin::Unknown };
        let thread = Rc::new(RefCell::new(Thread { id, origin, ..Thread::default() }));
        self.by_id.extend(id.map(|id| (id, thread.clone())));
        self.new.push(thread.clone());
        thread
    }

    /// The thread that strace says it has begun to trace.
    pub fn announce(&mut self, id: i32) {
        self.has_ids = true;
        let thread = self.known(id).filter(is_alive).unwrap_or_else(|| self.add(Some(id)));
        thread.borrow_mut().is_traced = true;
    }

    /// Notes that a call of `parent` with these `CLONE_` flags has returned `id`.
    pub fn add_child(&mut self, id: i32, parent: &SharedThread, flags: i32) {
        let awaits_origin = |thread: &SharedThread| {
            let thread = thread.borrow();
            matches!(thread.origin, Origin::Unknown) && thread.membership.is_none()
        };
        let child = match self.known(id) {
            Some(child) if Rc::ptr_eq(&child, parent) => return,
            Some(child) if awaits_origin(&child) => child,
            Some(child) if is_alive(&child) && child.borrow().is_traced => return,
            _ => self.add(Some(id)),
        };
        child.borrow_mut().origin = Origin::Cloned { parent: parent.clone(), flags };
    }

    /// The thread of a line that has the id `id`. A line that `is_sequel` of earlier ones cannot be a thread's first, so
    /// it does not mean that the id of an ended thread is in use again.
    pub fn of_line(&mut self, id: Option<i32>, is_sequel: bool) -> SharedThread {
        let thread = match id {
            Some(id) => self.with_id(id, is_sequel),
            None => self.without_id(is_sequel),
        };
        thread.borrow_mut().is_traced = true;
        thread
    }

    fn with_id(&mut self, id: i32, is_sequel: bool) -> SharedThread {
        self.has_ids = true;
        if let Some(thread) = self.known(id).filter(|thread| is_sequel || is_alive(thread)) {
            return thread;
        }
        // A child's id is known from its parent's call or from strace's message, unless that call is still open.
        let can_be_meant = |first: &Thread| first.id.is_none() && (is_sequel || first.open.is_none());
        match self.lone.clone().filter(|first| can_be_meant(&first.borrow())) {
            Some(first) => {
                first.borrow_mut().id = Some(id);
                self.by_id.insert(id, first.clone());
                first
            }
            None => self.add(Some(id)),
        }
    }

    /// strace leaves out the id when it traces only one thread.
    fn without_id(&mut self, is_sequel: bool) -> SharedThread {
        let survivor = || self.by_id.values().find(|thread| self.has_ids && is_alive(thread)).cloned();
        let thread = self.lone.clone().filter(is_alive).or_else(survivor);
        let thread = thread.or_else(|| self.lone.clone().filter(|_| is_sequel)).unwrap_or_else(|| self.add(None));
        self.lone.insert(thread).clone()
    }

    pub fn all(&self) -> impl Iterator<Item = &SharedThread> {
        self.by_id.values().chain(&self.lone)
    }
}
