//! A limit on work at once, of which no account can take all.

use std::collections::HashMap;
use std::sync::Arc;

use cordon_domain::AccountId;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub(crate) struct Turns {
    all: Semaphore,
    per_account: usize,
    accounts: Mutex<HashMap<AccountId, Arc<Semaphore>>>,
}

impl Turns {
    /// One account may have one of `shares` equal parts of `total`.
    pub(crate) fn new(total: usize, shares: usize) -> Self {
        Self {
            all: Semaphore::new(total),
            per_account: total.div_ceil(shares),
            accounts: Mutex::default(),
        }
    }

    pub(crate) async fn run<T>(&self, account: AccountId, work: impl Future<Output = T>) -> T {
        let new_share = || Arc::new(Semaphore::new(self.per_account));
        let own = self.accounts.lock().entry(account).or_insert_with(new_share).clone();
        let _turn = (own.acquire().await, self.all.acquire().await);
        work.await
    }
}
