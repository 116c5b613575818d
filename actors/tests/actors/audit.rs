//! What clients were told, checked against what the store holds in the end.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;

use cordon_actors::{ActorFilter, ActorKind, Clock, Cordon, Error};
use cordon_domain::*;
use cordon_store::ScanFilter;

use crate::world::{JobRequest, KEEP_UNFORWARDED, World, secs, true_verdict, webhook_state};

/// The policy that every file is too large for.
pub const TINY: &str = "tiny";
/// The policy that denies formulas, and sanitizes them.
pub const SAFE: &str = "safe";

macro_rules! require {
    ($holds:expr, $($broken:tt)+) => {
        if !$holds {
            return Err(format!($($broken)+));
        }
    };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobOutcome {
    /// The process died first, so the request may or may not have made a scan.
    None,
    Refused,
    Accepted(ScanKey),
}

pub struct Request {
    pub account: usize,
    pub file: String,
    pub order: JobRequest,
    pub first_sent: Timestamp,
    /// One for each time that it was sent.
    pub answers: Vec<JobOutcome>,
}

#[derive(Default)]
pub struct Ledger {
    pub requests: Vec<Request>,
    /// How many PUTs to each scan succeeded.
    pub uploads: BTreeMap<ScanKey, u32>,
    pub delete_sent: BTreeSet<ScanKey>,
    pub deleted: BTreeSet<ScanKey>,
    pub reviewed: BTreeMap<ScanKey, Hash>,
    pub undo_sent: BTreeSet<(AccountId, Hash)>,
    accepted: Vec<ScanKey>,
    /// The first result that anyone saw for each scan.
    results: BTreeMap<ScanKey, String>,
    /// Each is right only if another request had just sent the file.
    refused_forwards: Vec<(ScanKey, Error)>,
    broken: Vec<String>,
}

impl Ledger {
    pub fn some_scan(&self, world: &World) -> Option<ScanKey> {
        // Recent scans are the ones still in flight.
        let recent = &self.accepted[self.accepted.len().saturating_sub(30)..];
        (!recent.is_empty()).then(|| recent[world.below(recent.len())])
    }

    pub fn some_idempotent_request(&self, world: &World) -> Option<usize> {
        let repeatable = |request: &Request| {
            request.order.idempotency_key.is_some()
                && world.now().since(request.first_sent) < secs(3600)
        };
        self.requests.iter().rposition(|request| repeatable(request) && world.chance(0.5))
    }

    pub fn shown(&mut self, scan: &Scan, at: Timestamp) {
        let has_failed =
            scan.transfer_error.is_some() && scan.revision == 0 && scan.awaits_forward();
        let owed_until =
            scan.finished_at().filter(|_| has_failed).map(|end| end + KEEP_UNFORWARDED);
        if owed_until > Some(at) && scan.held_until.max(scan.copy_held_until) < owed_until {
            self.broken
                .push(format!("a file that did not reach its storage is not kept: {scan:?}"));
        }
        if !self.accepted.contains(&scan.key) {
            self.accepted.push(scan.key);
        }
        let now = scan.webhook_body().as_deref().map(lasting_part);
        match self.results.get(&scan.key) {
            Some(before) if now.as_ref().is_some_and(|now| now != before) => {
                self.broken.push(format!("a result changed from {before} to {now:?}"));
            }
            Some(_) => {}
            None => self.results.extend(now.map(|result| (scan.key, result))),
        }
    }

    pub fn polled(
        &mut self,
        key: ScanKey,
        was_deleted: bool,
        polled: Result<Scan, Error>,
        at: Timestamp,
    ) {
        match polled {
            Ok(_) if was_deleted => {
                self.broken.push(format!("{key:?} came back after its deletion"))
            }
            Ok(scan) if !scan.is_finished() && self.results.contains_key(&key) => {
                self.broken.push(format!("{key:?} was finished, and now is not"));
            }
            Ok(scan) => self.shown(&scan, at),
            Err(Error::ScanNotFound) if self.delete_sent.contains(&key) => {}
            Err(error) => self.broken.push(format!("polling the accepted {key:?} gave: {error}")),
        }
    }

    /// `before` is the scan as it stood when the download was asked for.
    pub fn downloaded(
        &mut self,
        before: Option<Scan>,
        download: Result<(FileInfo, File), Error>,
        now: Timestamp,
    ) {
        let is_owed =
            |scan: &Scan| scan.held_until > Some(now) && !self.delete_sent.contains(&scan.key);
        match download {
            Ok((_, file)) => {
                let scan = before.unwrap();
                let hash = Hash::of(std::io::read_to_string(file).unwrap().as_bytes());
                if scan.has_virus()
                    || (scan.hold_secs == 0 && scan.forwarded.is_none())
                    || scan.file.is_some_and(|it| it.hash != hash)
                {
                    self.broken.push(format!("{:?} gave a file that it should not", scan.key));
                }
            }
            Err(error) => {
                self.broken.extend(before.filter(is_owed).map(|it| format!("{it:?}: {error}")))
            }
        }
    }

    pub fn downloaded_copy(
        &mut self,
        before: Option<Scan>,
        download: Result<(FileInfo, File), Error>,
        now: Timestamp,
    ) {
        let is_owed = |scan: &Scan| {
            scan.sanitizes()
                && scan.forwarded.is_none()
                && scan.held_published_file(now).is_some()
                && !self.delete_sent.contains(&scan.key)
        };
        match download {
            Ok((info, file)) => {
                let text = std::io::read_to_string(file).unwrap();
                if Hash::of(text.as_bytes()) != info.hash
                    || text.contains("formula")
                    || text.contains("virus")
                {
                    self.broken.push(format!("{text:?} was given as a sanitized copy"));
                }
            }
            Err(Error::Forward(ForwardRefused::NotPublishable(_))) => {}
            Err(error) => {
                self.broken.extend(before.filter(is_owed).map(|scan| format!("{scan:?}: {error}")))
            }
        }
    }

    /// `before` is the scan as it stood when it was to be sent again.
    pub fn forwarded(&mut self, before: Option<Scan>, sent: Result<Scan, Error>, now: Timestamp) {
        match sent {
            Ok(scan)
                if scan.forwarded == Some(false) && scan.held_published_file(now).is_none() =>
            {
                self.broken.push(format!("a file that failed again is not kept: {scan:?}"));
            }
            Ok(scan) => self.shown(&scan, now),
            Err(Error::Forward(ForwardRefused::NotPublishable(_))) | Err(Error::DiskFull) => {}
            Err(error) => {
                let is_owed = |scan: &Scan| {
                    scan.awaits_forward()
                        && scan.held_published_file(now).is_some()
                        && !self.delete_sent.contains(&scan.key)
                };
                self.refused_forwards.extend(before.filter(is_owed).map(|scan| (scan.key, error)));
            }
        }
    }

    /// With `exact`, no fault was injected that may fail a scan.
    pub fn audit(
        &self,
        world: &World,
        cordon: &Cordon,
        accounts: &[Account],
        exact: bool,
    ) -> Result<(), String> {
        require!(self.broken.is_empty(), "{}", self.broken[0]);
        world.seen.lock().broken.first().cloned().map_or(Ok(()), Err)?;
        let store = cordon.store();
        let mut stored: BTreeMap<ScanKey, Scan> = BTreeMap::new();
        for account in accounts {
            let page = store
                .list_scans(account.id, &ScanFilter::default(), None, usize::MAX, |_| {})
                .unwrap();
            let gone =
                |key: &&ScanKey| key.account == account.id && store.scan(**key).unwrap().is_none();
            let admissions = page.scans.len() + self.delete_sent.iter().filter(gone).count();
            let periods = cordon.usage_history(account).unwrap();
            let used: u64 = periods.iter().map(|usage| usage.scans_used).sum();
            require!(
                used == admissions as u64,
                "{} was charged {used} times for {admissions} scans",
                account.name
            );
            let over = |usage: &Usage| usage.period.plan == Plan::Free && usage.scans_used > 10;
            require!(!periods.iter().any(over), "a free account went over its quota");
            stored.extend(page.scans.into_iter().map(|listed| (listed.scan.key, listed.scan)));
        }

        for key in &self.accepted {
            require!(
                stored.contains_key(key) || self.delete_sent.contains(key),
                "the accepted {key:?} is lost"
            );
            require!(
                !stored.contains_key(key) || !self.deleted.contains(key),
                "the deleted {key:?} is back"
            );
        }
        for (key, file) in &self.reviewed {
            let is_decided =
                store.decisions_at_arrival(key.account, file).unwrap().0.ruling.is_some();
            let may_be_undone = self.undo_sent.contains(&(key.account, *file));
            require!(is_decided || may_be_undone, "the decision on {key:?} is lost");
            let Some(scan) = stored.get(key) else { continue };
            // Another scan's `allow` ends a review that it cannot stand in for.
            let may_be_ended = may_be_undone
                || self.reviewed.iter().any(|(other, same)| other != key && same == file);
            require!(scan.review.is_some() || may_be_ended, "the review of {key:?} is lost");
            let event = format!(r#""scan.reviewed","scan_id":"{}""#, key.scan);
            let is_sent =
                world.seen.lock().webhooks.values().flatten().any(|it| it.1.contains(&event));
            require!(is_sent == scan.webhook_url.is_some(), "{key:?}'s review went unannounced");
        }
        for (key, error) in &self.refused_forwards {
            let is_sent = stored.get(key).is_none_or(|scan| scan.forwarded == Some(true));
            require!(is_sent, "{key:?} could not be sent again: {error}");
        }
        let mut requests_seen = BTreeSet::new();
        for scan in stored.values() {
            let number: usize = scan
                .metadata
                .as_json()
                .trim_matches(|c: char| !c.is_ascii_digit())
                .parse()
                .unwrap();
            require!(requests_seen.insert(number), "request {number} made two scans");
            let request = &self.requests[number];
            let explained = |answer: &JobOutcome| {
                *answer == JobOutcome::None || *answer == JobOutcome::Accepted(scan.key)
            };
            require!(
                request.answers.iter().any(explained),
                "request {number} was refused, yet made a scan"
            );
            self.audit_result(world, scan, request, exact)?;
            audit_webhook(world, scan, webhook_state(cordon, scan.key))?;
        }

        let report = store.check().unwrap();
        require!(report.problems.is_empty(), "the store is inconsistent: {:?}", report.problems);
        let spooled = std::fs::read_dir(world.dir.path().join("spool")).unwrap().count();
        require!(spooled == 0, "{spooled} uploads were left in the spool");
        let actors = cordon.actors(&ActorFilter::default(), 0, 100);
        require!(actors.totals.contains(&(ActorKind::Scan, 0)), "scan actors are left over");
        require!(
            actors.actors.iter().all(|actor| actor.queue_depth == 0),
            "work is left over: {actors:?}"
        );
        Ok(())
    }

    fn audit_result(
        &self,
        world: &World,
        scan: &Scan,
        request: &Request,
        exact: bool,
    ) -> Result<(), String> {
        let key = scan.key;
        let endings = world.seen.lock().endings.get(&key).copied().unwrap_or(0);
        require!(scan.is_finished() && endings == 1, "{key:?} ended {endings} times: {scan:?}");
        let result = scan.webhook_body().as_deref().map(lasting_part);
        require!(
            self.results.get(&key).is_none_or(|shown| Some(shown) == result.as_ref()),
            "{key:?} changed"
        );
        let uploads = self.uploads.get(&key).copied().unwrap_or(0);
        require!(
            uploads <= u32::from(scan.file.is_some()),
            "{uploads} PUTs to {key:?} succeeded: {scan:?}"
        );
        let is_whole = scan.file.iter().all(|file| file.hash == Hash::of(request.file.as_bytes()));
        require!(is_whole, "{key:?} scanned something else than its file");
        let destination = request.order.transfers.forward_url.as_ref();
        let stored = destination.and_then(|url| world.seen.lock().forwarded.get(url).cloned());
        require!(
            stored.as_ref().map_or(scan.forwarded != Some(true), |file| *file
                == request.file.replace("formula", "values")),
            "{stored:?} was forwarded for {scan:?}"
        );
        let is_allowed = scan.at_arrival.ruling == Some(Ruling::Allow);
        let is_tiny = request.order.policy.as_deref() == Some(TINY);
        let is_too_large = is_tiny && !scan.at_arrival.waived.contains(&Rule::MaxBytes);
        let is_blocked = scan.at_arrival.ruling == Some(Ruling::Block)
            || is_too_large
            || (request.file.contains("formula") && scan.contents().is_some());
        let truth =
            true_verdict(&request.file.replace("nsfw", if is_allowed { "" } else { "nsfw" }));
        let unless_blocked = |verdict| match verdict {
            Verdict::Failed if scan.has_virus() => Verdict::Infected,
            Verdict::Clean | Verdict::Failed if is_blocked => Verdict::Blocked,
            other => other,
        };
        // Even rare panics may strike one file's workers until its tries are spent.
        let worker_panics = world.seen.lock().actor_panics.get("engine::worker").copied();
        let was_struck = worker_panics >= Some(MAX_ENGINE_ATTEMPTS)
            && scan.gaps().any(|(_, gap)| gap.message == "The engine crashed on this file");
        let is_right = match scan.phase {
            Phase::Complete { verdict, .. } => {
                verdict == unless_blocked(truth)
                    || (verdict == unless_blocked(Verdict::Failed) && (!exact || was_struck))
            }
            Phase::Failed { failure: Failure::UploadExpired, .. } => scan.file.is_none(),
            Phase::Failed { failure: Failure::FetchFailed, .. } => {
                request.order.transfers.file_url.is_some()
            }
            Phase::Failed { failure: Failure::KeptCrashing, .. } => !exact,
            _ => false,
        };
        require!(is_right, "{:?} should be {truth}: {scan:?}", request.file);
        let (ruling, is_waived) =
            (world.ruling_on(key.account, &request.file), scan.waived.contains(&Rule::MaxBytes));
        let words =
            request.file.replace("nsfw", if ruling == Some(Ruling::Allow) { "" } else { "nsfw" });
        // Faults may keep a copy from being made or scanned.
        let has_no_copy = match &scan.sanitized {
            Some(Sanitized::Failed(gap)) => !exact && gap.reason.is_retryable(),
            Some(Sanitized::Copy { scan: copy, .. }) => {
                (!exact || worker_panics >= Some(MAX_ENGINE_ATTEMPTS))
                    && (copy.verdict().is_none() || copy.gaps().next().is_some())
            }
            _ => false,
        };
        let is_publishable = !has_no_copy
            && !words.contains("stubborn")
            && !words.contains("unfixable")
            && true_verdict(&words) == Verdict::Clean
            && ruling != Some(Ruling::Block)
            && (!is_tiny || is_waived)
            && scan.verdict().is_some()
            && scan.gaps().next().is_none();
        require!(
            scan.is_publishable() == is_publishable,
            "{:?} has the wrong answer: {scan:?}",
            request.file
        );
        Ok(())
    }
}

/// A result without the fields that may change.
fn lasting_part(body: &str) -> String {
    let mut fields: serde_json::Map<_, _> = serde_json::from_str(body).unwrap();
    fields.retain(|name, _| {
        !["publishable", "forwarded", "reasons", "sanitized"].contains(&name.as_str())
    });
    serde_json::Value::Object(fields).to_string()
}

fn audit_webhook(world: &World, scan: &Scan, state: Option<WebhookState>) -> Result<(), String> {
    let seen = world.seen.lock();
    let attempts = seen.webhooks.get(&scan.webhook_id()).map_or(&[][..], Vec::as_slice);
    let result = scan.webhook_body().as_deref().map(lasting_part);
    let same_body = attempts
        .iter()
        .all(|(_, body, _)| *body == attempts[0].1 && Some(lasting_part(body)) == result);
    let revision = |id: &str| {
        id.strip_prefix(&scan.webhook_id())
            .map(|rest| rest.trim_start_matches('_').parse().unwrap_or(0))
    };
    let events =
        seen.webhooks.iter().filter_map(|(id, attempts)| Some((revision(id)?, &attempts[0].1)));
    if let (Some((_, last)), Some(answer)) = (events.max(), scan.shown_answer()) {
        require!(
            last.contains(&format!(r#""publishable":{answer}"#)),
            "{last} is the last word on {scan:?}"
        );
    }
    require!(same_body, "the webhook of {:?} told another story: {attempts:?}", scan.key);
    let is_settled = match state {
        None => {
            let is_unused =
                matches!(scan.phase, Phase::Failed { failure: Failure::UploadExpired, .. });
            attempts.is_empty() && (scan.webhook_url.is_none() || is_unused)
        }
        Some(WebhookState::Delivered) => attempts.iter().any(|(.., taken)| *taken),
        Some(WebhookState::Failed) => attempts.len() >= 4,
        Some(WebhookState::Pending) => false,
    };
    require!(is_settled, "the webhook is {state:?} after {attempts:?}");
    Ok(())
}
