// The implementations of Store::put are called with 0, 1, 2 and so on. All else gets -1.
use std::hint::black_box;

trait Store {
    #[inline(never)]
    fn put(&mut self, n: i64) -> i64 {
        black_box(n) + 1
    }
}

trait Shelf {
    fn put(&mut self, n: i64) -> i64;
}

struct Disk(i64);
struct Cache<T>(T);
struct Nowhere;

mod elsewhere {
    impl crate::Store for crate::Disk {
        #[inline(never)]
        fn put(&mut self, amount: i64) -> i64 {
            self.0 += amount;
            self.0
        }
    }
}

impl<T: Copy + Into<i64>> Store for Cache<T> {
    #[inline(never)]
    fn put(&mut self, _n: i64) -> i64 {
        self.0.into() * _n
    }
}

impl Store for Nowhere {}

impl Shelf for Disk {
    #[inline(never)]
    fn put(&mut self, n: i64) -> i64 {
        self.0 - n
    }
}

impl Nowhere {
    #[inline(never)]
    fn put(&mut self, n: i64) -> i64 {
        black_box(n) * 7
    }
}

fn main() {
    let mut stores: [Box<dyn Store>; 4] =
        [Box::new(Disk(0)), Box::new(Cache(2u8)), Box::new(Cache(3i32)), Box::new(Nowhere)];
    let mut checksum = 0;
    for n in 0..8 {
        checksum += black_box(&mut stores[n % 4]).put(n as i64);
        checksum += black_box(&mut Disk(1) as &mut dyn Shelf).put(-1);
        checksum += Nowhere.put(black_box(-1));
    }
    println!("{checksum}");
}
