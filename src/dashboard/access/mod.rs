//! Who may see and change what: passwords, sessions, forgery checks and limits on guessing.

mod cookies;
mod extractors;
mod passwords;
mod sessions;
mod throttle;

pub use self::cookies::{SESSION_COOKIE, SIGN_IN_COOKIE, cookie, expired_cookie, set_cookie};
pub use self::extractors::{CsrfChecked, Fields, SignedIn, VisitorForm};
pub use self::passwords::{MIN_PASSWORD_CHARS, Passwords, password_fault};
pub use self::sessions::{Notice, Sessions};
pub use self::throttle::Throttle;
