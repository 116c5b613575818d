//! Argon2id, off the HTTP threads and a few at a time: each run takes 19 MiB and a core.

use std::sync::Arc;

use actix_web::web;
use argon2::{Argon2, PasswordHasher, PasswordVerifier};
use cordon_actors::{Error, random_bytes};
use cordon_domain::Secret;
use smart_default::SmartDefault;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub const MIN_PASSWORD_CHARS: usize = 12;
const MAX_PASSWORD_CHARS: usize = 256;
const MAX_RUNNING: usize = 2;
const MAX_QUEUED: usize = 64;
const BUSY: Error = Error::Overloaded("sign-ins at once");

/// Why a new password will not do.
pub fn password_fault(password: &str) -> Option<String> {
    if !(MIN_PASSWORD_CHARS..=MAX_PASSWORD_CHARS).contains(&password.chars().count()) {
        return Some(format!(
            "The password must be {MIN_PASSWORD_CHARS} to {MAX_PASSWORD_CHARS} characters long."
        ));
    }
    // Whoever holds a leaked key must not be able to sign in and replace it.
    password.starts_with("cordon_live_").then(|| "An API key cannot be a password.".to_owned())
}

#[derive(SmartDefault)]
pub struct Passwords {
    #[default(Arc::new(Semaphore::new(MAX_QUEUED)))]
    queued: Arc<Semaphore>,
    #[default(Arc::new(Semaphore::new(MAX_RUNNING)))]
    running: Arc<Semaphore>,
}

/// A place in the queue for one run.
pub struct Turn {
    place: OwnedSemaphorePermit,
    running: Arc<Semaphore>,
}

impl Passwords {
    pub fn queue(&self) -> Result<Turn, Error> {
        let place = self.queued.clone().try_acquire_owned().map_err(|_| BUSY)?;
        Ok(Turn { place, running: self.running.clone() })
    }
}

impl Turn {
    /// In PHC form.
    pub async fn hash(self, password: Secret) -> Result<String, Error> {
        self.run(move || hash(&password)).await?.ok_or(BUSY)
    }

    /// Without a stored hash it does the same work, so that the time taken does not tell whether
    /// an e-mail address is known.
    pub async fn verify(self, password: Secret, stored: Option<String>) -> Result<bool, Error> {
        self.run(move || match stored {
            Some(stored) => Argon2::default()
                .verify_password(password.expose().as_bytes(), stored.as_str())
                .is_ok(),
            None => {
                std::hint::black_box(hash(&password));
                false
            }
        })
        .await
    }

    async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        let permits = (self.place, self.running.acquire_owned().await.map_err(|_| BUSY)?);
        // The thread holds the permits: a client that hangs up does not stop the work.
        let holding_permits = move || {
            let _permits = permits;
            work()
        };
        web::block(holding_permits).await.map_err(|_| BUSY)
    }
}

/// `None` if the memory for it could not be had.
fn hash(password: &Secret) -> Option<String> {
    let salt: [u8; 16] = random_bytes();
    let hash = Argon2::default().hash_password_with_salt(password.expose().as_bytes(), &salt);
    hash.ok().map(|hash| hash.to_string())
}
