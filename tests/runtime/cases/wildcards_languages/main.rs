mod store {
    pub trait Flush {
        fn flush(&mut self);
    }

    pub struct Cache<T>(pub Option<T>);

    impl<T> Cache<T> {
        pub fn put(&mut self, value: T) {
            self.0 = Some(value);
        }
    }

    impl<T> Flush for Cache<T> {
        fn flush(&mut self) {
            self.0 = None;
        }
    }
}

use store::{Cache, Flush};

fn main() {
    let (mut small, mut large) = (Cache(None), Cache(None));
    for n in 0..10u8 {
        small.put(n);
        large.put(u64::from(n));
        small.flush();
        large.flush();
    }
}
