//! Limits on guessing passwords, for each e-mail address and each client.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use cordon_domain::Timestamp;
use parking_lot::Mutex;
use smart_default::SmartDefault;

/// Keys share a fixed table through a secret hash. Nothing is ever evicted, so a flood of other
/// keys can neither use up memory nor wipe a record; two keys in one slot share an allowance.
const SLOTS: usize = 1 << 16;

#[derive(SmartDefault)]
pub struct Throttle {
    hasher: RandomState,
    #[default(Allowances::new(10, 60_000))]
    by_email: Mutex<Allowances>,
    #[default(Allowances::new(30, 20_000))]
    by_client: Mutex<Allowances>,
}

/// Each slot may fail `burst` times at once, and regains one attempt every `interval_ms`.
struct Allowances {
    burst: u64,
    interval_ms: u64,
    /// When each slot will have its whole allowance again.
    full_at_ms: Vec<u64>,
}

impl Allowances {
    fn new(burst: u64, interval_ms: u64) -> Mutex<Self> {
        Mutex::new(Self { burst, interval_ms, full_at_ms: vec![0; SLOTS] })
    }

    fn wait_ms(&self, slot: usize, now: Timestamp) -> u64 {
        self.full_at_ms[slot].saturating_sub(now.0 + (self.burst - 1) * self.interval_ms)
    }

    fn spend(&mut self, slot: usize, now: Timestamp) {
        self.full_at_ms[slot] = self.full_at_ms[slot].max(now.0) + self.interval_ms;
    }

    fn refund(&mut self, slot: usize) {
        self.full_at_ms[slot] = self.full_at_ms[slot].saturating_sub(self.interval_ms);
    }
}

impl Throttle {
    /// Spends an attempt, or says how long to wait for one. It is spent before the password is
    /// checked, so that guesses sent side by side all count.
    pub fn attempt(&self, email: &str, client: IpAddr, now: Timestamp) -> Result<(), Duration> {
        let (email, client) = self.slots(email, client);
        let (mut by_email, mut by_client) = (self.by_email.lock(), self.by_client.lock());
        match by_email.wait_ms(email, now).max(by_client.wait_ms(client, now)) {
            0 => {
                by_email.spend(email, now);
                by_client.spend(client, now);
                Ok(())
            }
            wait_ms => Err(Duration::from_millis(wait_ms)),
        }
    }

    /// Gives back the one attempt that had the right password.
    pub fn refund(&self, email: &str, client: IpAddr) {
        let (email, client) = self.slots(email, client);
        self.by_email.lock().refund(email);
        self.by_client.lock().refund(client);
    }

    fn slots(&self, email: &str, client: IpAddr) -> (usize, usize) {
        // One IPv6 customer holds a whole /64.
        let network: IpAddr = match client.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let slot = |hash: u64| hash as usize % SLOTS;
        (slot(self.hasher.hash_one(email)), slot(self.hasher.hash_one(network)))
    }
}
