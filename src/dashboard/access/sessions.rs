//! Signed-in browsers, kept in memory under the hash of their cookie.

use std::collections::HashMap;
use std::time::Duration;

use cordon_actors::random_bytes;
use cordon_domain::{AccountId, Hash, ScanId, Secret, Timestamp};
use parking_lot::Mutex;

const IDLE_LIMIT: Duration = Duration::from_secs(2 * 3600);
const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// The bound is for each login, so that nobody can sign another out.
const MAX_PER_LOGIN: usize = 16;
const MAX_NOTICES: usize = 8;

/// Passes from a form's handler to the page that it redirects to, so that reloading that page
/// neither repeats the change nor shows a key twice.
#[derive(Clone)]
pub struct Notice {
    /// What was done.
    pub sentence: String,
    /// What is shown only once, with the id of its element.
    pub secret: Option<(&'static str, Secret)>,
}

#[derive(Clone)]
pub struct Session {
    pub account: AccountId,
    /// Of the password hash that signed it in. The session is void once that has changed.
    pub login_digest: Hash,
    pub csrf_token: Secret,
    started_at: Timestamp,
    used_at: Timestamp,
    /// Each with the address of its page, so that another tab cannot take it.
    notices: Vec<(String, Notice)>,
    /// The list of scans as it was last seen, with its filters and page.
    pub scan_list: Option<String>,
    pub last_reviewed: Option<ScanId>,
}

impl Session {
    fn is_live(&self, now: Timestamp) -> bool {
        now.since(self.used_at) < IDLE_LIMIT && now.since(self.started_at) < LIFETIME
    }
}

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<Hash, Session>>);

impl Sessions {
    /// Returns the cookie's token. At the bound, the login's least recently used session ends.
    pub fn start(&self, account: AccountId, login_digest: Hash, now: Timestamp) -> Secret {
        let (token, csrf_token) = (Secret::token(random_bytes()), Secret::token(random_bytes()));
        let mut sessions = self.0.lock();
        sessions.retain(|_, session| session.is_live(now));
        let own = || {
            sessions.iter().filter(|(_, session)| {
                (session.account, session.login_digest) == (account, login_digest)
            })
        };
        if own().count() >= MAX_PER_LOGIN
            && let Some((&stalest, _)) = own().min_by_key(|(_, session)| session.used_at)
        {
            sessions.remove(&stalest);
        }
        let session = Session {
            account,
            login_digest,
            csrf_token,
            started_at: now,
            used_at: now,
            notices: Vec::new(),
            last_reviewed: None,
            scan_list: None,
        };
        sessions.insert(token.hash(), session);
        token
    }

    pub fn resume(&self, token: &Secret, now: Timestamp) -> Option<Session> {
        let mut sessions = self.0.lock();
        let session = sessions.get_mut(&token.hash()).filter(|s| s.is_live(now))?;
        session.used_at = now;
        Some(session.clone())
    }

    pub fn end(&self, token: &Secret) {
        self.0.lock().remove(&token.hash());
    }

    pub fn end_all(&self, account: AccountId) {
        self.0.lock().retain(|_, session| session.account != account);
    }

    pub fn change(&self, token: &Secret, change: impl FnOnce(&mut Session)) {
        self.0.lock().get_mut(&token.hash()).map(change);
    }

    pub fn leave_notice(&self, token: &Secret, address: &str, notice: Notice) {
        self.change(token, |session| {
            session.notices.retain(|(page, _)| page != address);
            session.notices.insert(0, (address.to_owned(), notice));
            session.notices.truncate(MAX_NOTICES);
        });
    }

    pub fn take_notice(&self, token: &Secret, address: &str) -> Option<Notice> {
        let mut sessions = self.0.lock();
        let notices = &mut sessions.get_mut(&token.hash())?.notices;
        let at = notices.iter().position(|(page, _)| page == address)?;
        Some(notices.remove(at).1)
    }
}
