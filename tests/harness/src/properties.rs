//! Properties that several suites check.

/// A property that counts the calls of `tally`, and requires the argument to be the number of earlier calls.
pub const COUNTING: &str = "
    initialization { calls = 0 }
    state running { transition { event tally(n) { return n == calls } success { calls = calls + 1 } running failure bad } }
    state bad non-accepting";

/// A property that checks each call of `tally` on its own, so that checking may begin at any moment.
pub const STATELESS: &str = "
    state running {
      transition { event tally(n) { return n >= 0 } success running failure bad }
      transition { after event tally(n, ret as r) { return r == 7 * n + 1 } success running failure bad }
    }
    state bad non-accepting";

/// A property that forbids a withdrawal of more than 100.
pub const LIMIT: &str = "state open accepting {
  transition { event withdraw(amount) { return amount <= 100 } success open failure overdrawn }
}
state overdrawn non-accepting";
