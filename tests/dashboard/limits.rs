//! The rules that take hours or a flood to see from outside, so their source is compiled in here.

#[path = "../../src/dashboard/access/passwords.rs"]
#[expect(dead_code, reason = "only hashing and the queue are tested here")]
mod passwords;
#[path = "../../src/dashboard/access/sessions.rs"]
#[expect(dead_code, reason = "only expiry and the bound are tested here")]
mod sessions;
#[path = "../../src/dashboard/access/throttle.rs"]
mod throttle;

use std::net::IpAddr;
use std::time::Duration;

use cordon_domain::{AccountId, Hash, Secret, Timestamp};

use self::passwords::Passwords;
use self::sessions::Sessions;
use self::throttle::Throttle;

fn minute(number: u64) -> Timestamp {
    Timestamp(1_800_000_000_000 + number * 60_000)
}

#[test]
fn a_session_ends_after_two_idle_hours_or_twelve_in_all() {
    let sessions = Sessions::default();
    let [idle, busy] = [(); 2].map(|()| sessions.start(AccountId(1), Hash::of(b""), minute(0)));
    assert!(sessions.resume(&idle, minute(120)).is_none());
    assert!((119..720).step_by(119).all(|at| sessions.resume(&busy, minute(at)).is_some()));
    assert!(sessions.resume(&busy, minute(720)).is_none());
}

#[test]
fn a_login_keeps_its_sixteen_latest_sessions_and_displaces_no_one_else() {
    let sessions = Sessions::default();
    let start = |account, at| sessions.start(AccountId(account), Hash::of(b""), minute(at));
    let bystander = start(2, 0);
    let tokens: Vec<_> = (1..=40).map(|at| start(1, at)).collect();
    let is_live = |token| sessions.resume(token, minute(41)).is_some();
    assert!(!tokens[..24].iter().any(is_live) && tokens[24..].iter().all(is_live));
    assert!(is_live(&bystander));
}

#[test]
fn an_email_regains_one_attempt_a_minute_and_right_passwords_are_free() {
    let (throttle, client) = (Throttle::default(), IpAddr::from([192, 0, 2, 1]));
    for _ in 0..100 {
        assert_eq!(throttle.attempt("a@example.com", client, minute(0)), Ok(()));
        throttle.refund("a@example.com", client);
    }
    let attempt = |at| throttle.attempt("a@example.com", client, minute(at));
    let allowed = |at| (0..100).filter(|_| attempt(at).is_ok()).count();
    assert_eq!(allowed(0), 10);
    assert_eq!(attempt(0), Err(Duration::from_secs(60)));
    assert_eq!([allowed(1), allowed(4), allowed(1000)], [1, 3, 10]);
}

#[test]
fn an_ipv6_network_is_one_client() {
    let throttle = Throttle::default();
    let is_allowed = |host: &u16| {
        let client = IpAddr::from([0x2001, 0xdb8, 0, 1, *host, 0, 0, *host]);
        throttle.attempt(&format!("{host}@example.com"), client, minute(0)).is_ok()
    };
    assert_eq!((0..100).filter(is_allowed).count(), 30);
}

#[test]
fn passwords_are_salted_argon2id_and_their_queue_is_bounded() {
    let (passwords, password) = (Passwords::default(), Secret::new("a long password".into()));
    let mut turns: Vec<_> = (0..100).map_while(|_| passwords.queue().ok()).collect();
    assert_eq!(turns.len(), 64);

    let system = actix_web::rt::System::new();
    let mut hash = || system.block_on(turns.pop().unwrap().hash(password.clone())).unwrap();
    let (stored, again) = (hash(), hash());
    assert!(stored.starts_with("$argon2id$v=19$m=19456,t=2,p=1$") && stored != again, "{stored}");
    let verify =
        |stored| system.block_on(passwords.queue().unwrap().verify(password.clone(), stored));
    assert_eq!(
        [Some(stored), Some("damaged".into()), None].map(verify),
        [true, false, false].map(Ok)
    );
}
