//! Listing an account's scans, newest first.

use std::cmp::Reverse;

use cordon_domain::{
    AccountId, EngineKind, Hash, NotificationKey, Scan, ScanId, ScanKey, Status, Timestamp,
    Verdict, WebhookState,
};
use unicode_normalization::UnicodeNormalization;

use crate::keys::{self, Key};
use crate::records::decode;
use crate::view::{Order, View};
use crate::{Store, StoreError, cache, index, notifications};

pub(crate) const RECORDS_PER_READ: usize = 128;
/// A filter that almost nothing matches returns a short page and a cursor after this many.
const MAX_EXAMINED: usize = 100_000;
/// A shorter text is part of many ids and hashes by chance.
const LEAST_CODE_CHARS: usize = 6;

/// The form in which texts are compared, so that neither case nor the spelling of accents matters.
pub fn searchable(text: &str) -> String {
    text.trim().nfkc().collect::<String>().to_lowercase()
}

#[derive(Clone, Debug, Default)]
pub struct ScanFilter {
    pub verdict: Option<Verdict>,
    pub status: Option<Status>,
    pub webhook: Option<WebhookState>,
    pub hash: Option<Hash>,
    pub needs_review: bool,
    pub has_late_threat: Option<bool>,
    /// `false` is for files that are publishable, and have not reached their storage.
    pub forwarded: Option<bool>,
    pub subject: Option<String>,
    pub created_after: Option<Timestamp>,
    pub created_before: Option<Timestamp>,
    /// Part of the file's name, of its hash or of the scan's id, as [`searchable`] gives it.
    pub name: Option<String>,
    /// As people read the words: `mixed` is also `infected` and `nsfw`, a flagged scan that failed
    /// is also `nsfw`, and both kinds of `failed` are one.
    pub is_broad: bool,
}

/// A scan, and the state of its `scan.complete` webhook if it has one.
#[derive(Clone, Debug)]
pub struct ListedScan {
    pub scan: Scan,
    pub webhook: Option<WebhookState>,
}

#[derive(Clone, Debug)]
pub struct ScanPage {
    pub scans: Vec<ListedScan>,
    /// Pass it as `before` to get the next page.
    pub next: Option<ScanId>,
}

struct Outcome {
    verdict: Option<Verdict>,
    status: Option<Status>,
}

impl ScanFilter {
    fn matches(&self, ListedScan { scan, webhook }: &ListedScan) -> bool {
        let has_part = |part: &String| {
            let hash = scan.file.iter().map(|file| file.hash.to_string());
            let mut codes =
                hash.chain([scan.key.scan.to_string()]).filter(|_| part.len() >= LEAST_CODE_CHARS);
            scan.name().is_some_and(|name| searchable(name).contains(part))
                || codes.any(|code| code.to_lowercase().contains(part))
        };
        self.wanted_outcomes().iter().any(|wanted| {
            wanted.verdict.is_none_or(|verdict| scan.verdict() == Some(verdict))
                && wanted.status.is_none_or(|status| scan.status() == status)
        }) && (self.verdict != Some(Verdict::Nsfw)
            || scan.track(EngineKind::NSFW).flagged_pictures().next().is_some())
            && (!self.needs_review || scan.needs_review())
            && self.forwarded.is_none_or(|wanted| match wanted {
                true => scan.forwarded == Some(true),
                false => scan.awaits_forward(),
            })
            && self.has_late_threat.is_none_or(|wanted| wanted == scan.late_threat.is_some())
            && self.webhook.is_none_or(|state| *webhook == Some(state))
            && self.hash.is_none_or(|hash| scan.file.as_ref().is_some_and(|file| file.hash == hash))
            && (self.subject.is_none() || self.subject == scan.subject)
            && self.created_after.is_none_or(|time| scan.created_at > time)
            && self.created_before.is_none_or(|time| scan.created_at < time)
            && self.name.iter().all(has_part)
    }

    /// A scan must match one of these.
    fn wanted_outcomes(&self) -> Vec<Outcome> {
        let outcome = |verdict, status| Outcome { verdict, status };
        match (self.verdict, self.status) {
            (Some(Verdict::Nsfw), status) if self.is_broad => {
                let verdicts = [Verdict::Nsfw, Verdict::Mixed, Verdict::Failed];
                verdicts.map(|verdict| outcome(Some(verdict), status)).into()
            }
            (verdict @ Some(Verdict::Infected), status) if self.is_broad => {
                vec![outcome(verdict, status), outcome(Some(Verdict::Mixed), status)]
            }
            (Some(Verdict::Failed), None)
            | (None | Some(Verdict::Failed), Some(Status::Failed))
                if self.is_broad =>
            {
                vec![outcome(Some(Verdict::Failed), None), outcome(None, Some(Status::Failed))]
            }
            (verdict, status) => vec![outcome(verdict, status)],
        }
    }

    /// The prefix of the narrowest set of records that holds every match with this outcome.
    fn source(&self, account: AccountId, Outcome { verdict, status }: Outcome) -> Key {
        if let Some(subject) = &self.subject {
            return keys::subject(account, subject);
        }
        let facet = (self.needs_review.then_some(index::REVIEW_FACET))
            .or((self.has_late_threat == Some(true)).then_some(index::LATE_THREAT_FACET))
            .or((self.forwarded == Some(false)).then_some(index::UNFORWARDED_FACET))
            .or(verdict.and_then(index::verdict_facet))
            .or(status.and_then(index::status_facet))
            .or(self.webhook.and_then(index::webhook_facet));
        match (self.hash, facet, status, self.webhook) {
            (Some(hash), ..) => keys::file(account, &hash),
            (_, Some(facet), ..) => keys::facet(account, facet),
            (_, _, Some(Status::AwaitingUpload | Status::Pending | Status::Scanning), _) => {
                keys::of_account(keys::UNFINISHED, account)
            }
            (.., Some(WebhookState::Pending)) => keys::of_account(keys::OUTBOX, account),
            _ => keys::of_account(keys::SCAN, account),
        }
    }
}

impl Store {
    /// The account's newest scans before `cursor`, without their webhooks. Empty if there are none.
    pub fn scans_before(
        &self,
        account: AccountId,
        cursor: ScanId,
    ) -> Result<Vec<Scan>, StoreError> {
        self.database
            .read(|view| scans_before(view, &keys::of_account(keys::SCAN, account), cursor))
    }

    /// `refresh` adds what is known about a scan but not stored, before the filter sees it.
    pub fn list_scans(
        &self,
        account: AccountId,
        filter: &ScanFilter,
        before: Option<ScanId>,
        limit: usize,
        refresh: impl Fn(&mut Scan),
    ) -> Result<ScanPage, StoreError> {
        let sources: Vec<Key> = filter
            .wanted_outcomes()
            .into_iter()
            .map(|outcome| filter.source(account, outcome))
            .collect();
        let oldest = filter.created_after.map_or(ScanId(0), ScanId::first_at);
        let ends = [before, filter.created_before.map(ScanId::first_at)];
        let mut cursor = ends.into_iter().flatten().min().unwrap_or(ScanId(u128::MAX));
        let mut scans = Vec::new();
        for _ in 0..MAX_EXAMINED / RECORDS_PER_READ {
            let mut older = Vec::new();
            for source in &sources {
                older.extend(self.database.read(|view| read_before(view, source, cursor))?);
            }
            older.sort_by_key(|listed| Reverse(listed.scan.key.scan));
            older.dedup_by_key(|listed| listed.scan.key);
            older.truncate(RECORDS_PER_READ);
            older.retain(|listed| listed.scan.key.scan >= oldest);
            if older.is_empty() {
                return Ok(ScanPage { scans, next: None });
            }
            for mut listed in older {
                refresh(&mut listed.scan);
                let matches = filter.matches(&listed);
                if matches && scans.len() == limit {
                    return Ok(ScanPage { scans, next: Some(cursor) });
                }
                cursor = listed.scan.key.scan;
                scans.extend(matches.then_some(listed));
            }
        }
        Ok(ScanPage { scans, next: Some(cursor) })
    }
}

/// The newest scans before `cursor` that an index names, or the records themselves.
pub(crate) fn scans_before(
    view: View<'_>,
    source: &[u8],
    cursor: ScanId,
) -> Result<Vec<Scan>, StoreError> {
    let range = keys::with_scan(source, ScanId(0))..keys::with_scan(source, cursor);
    let load = |key: ScanKey| view.get::<Scan>(&keys::of_scan(keys::SCAN, key));
    let mut scans = Vec::new();
    for (key, value) in view.range(range.clone(), Order::Descending, RECORDS_PER_READ)? {
        match keys::kind(&key) {
            keys::SCAN => scans.push(decode(&key, &value)?),
            // A notification's number may follow the scan's id.
            _ => scans.extend(load(index::scan_key(key.get(..range.end.len()).unwrap_or(&key))?)?),
        }
    }
    if keys::is_file_record(source)
        && let Some(account) = keys::account_in(source)
        && let Some(scan) = cache::scan_in_file_record(view, source)?.filter(|scan| *scan < cursor)
    {
        scans.extend(load(ScanKey { account, scan })?);
        scans.sort_by_key(|scan| Reverse(scan.key.scan));
        scans.truncate(RECORDS_PER_READ);
    }
    scans.dedup_by_key(|scan| scan.key);
    Ok(scans)
}

fn read_before(
    view: View<'_>,
    source: &[u8],
    cursor: ScanId,
) -> Result<Vec<ListedScan>, StoreError> {
    let with_webhook = |scan: Scan| {
        let key = scan.webhook_url.as_ref().map(|_| NotificationKey::completion(scan.key));
        let completion = key.map(|key| notifications::load(view, key)).transpose()?.flatten();
        Ok(ListedScan {
            scan,
            webhook: completion.map(|notification| notification.delivery.state()),
        })
    };
    scans_before(view, source, cursor)?.into_iter().map(with_webhook).collect()
}
