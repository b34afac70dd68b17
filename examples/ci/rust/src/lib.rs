pub fn withdraw(balance: i64, amount: i64) -> i64 {
    balance - amount
}

pub fn pay_with_fee(balance: i64, amount: i64) -> i64 {
    if amount > balance {
        return balance;
    }
    withdraw(balance, amount + 1)
}

#[test]
fn pays_all() {
    assert!(pay_with_fee(10, 10) < 10);
}

#[test]
fn pays_some() {
    assert_eq!(pay_with_fee(10, 4), 5);
}
