//! The open data directory.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cordon_domain::{
    Account, AccountId, CachedResult, Day, DayTally, EngineKind, Hash, Notification,
    NotificationKey, Period, Policy, Scan, ScanKey, SigningKey, Timestamp, Usage,
};
use parking_lot::Mutex;

use crate::database::{Database, Snapshot, remove_leftovers};
use crate::files::{self, DATABASE_DIR, SPOOL_DIR};
use crate::keys::{self, Credential};
use crate::records::decode;
use crate::{
    Commit, CommitOutcome, Idempotency, OutboxEntry, Refusal, Spool, StoreError, cache, commit,
    format, index, notifications,
};

/// The database and the spool of one data directory. Every method may block on the disk.
pub struct Store {
    pub(crate) database: Database,
    pub(crate) spool: Arc<Spool>,
    pub(crate) data_dir: PathBuf,
    pub(crate) block_lists: Mutex<HashMap<AccountId, Arc<Mutex<cordon_domain::BlockList>>>>,
    enforces_quotas: AtomicBool,
    // Dropped last, so that the next process finds the database closed.
    pub(crate) _lock: File,
}

impl Store {
    /// Creates the directory if need be, locks it, and brings its format up to date.
    pub fn open(data_dir: &Path) -> Result<Self, StoreError> {
        Self::open_unmigrated(data_dir)?.migrated()
    }

    fn open_unmigrated(data_dir: &Path) -> Result<Self, StoreError> {
        let lock = files::lock(data_dir)?;
        remove_leftovers(&data_dir.join(DATABASE_DIR))?;
        let database = Database::open(&data_dir.join(DATABASE_DIR))?;
        format::stored_version(&database)?;
        let spool = Spool::open(data_dir.join(SPOOL_DIR))?;
        Ok(Self {
            database,
            spool,
            data_dir: data_dir.to_owned(),
            block_lists: Mutex::default(),
            enforces_quotas: true.into(),
            _lock: lock,
        })
    }

    /// For commands that only inspect, where a mistyped path must not look like a healthy store.
    /// Until it is [`Self::migrated`] it can only be backed up, in a form that its own release can restore.
    pub fn open_existing(data_dir: &Path) -> Result<Self, StoreError> {
        if !data_dir.join(DATABASE_DIR).is_dir() {
            return Err(StoreError::Missing(data_dir.to_owned()));
        }
        Self::open_unmigrated(data_dir)
    }

    pub fn migrated(self) -> Result<Self, StoreError> {
        format::migrate(&self.database).map(|()| self)
    }

    pub fn spool(&self) -> &Arc<Spool> {
        &self.spool
    }

    pub fn enforce_quotas(&self, is_enforced: bool) {
        self.enforces_quotas.store(is_enforced, Ordering::Relaxed);
    }

    /// Applies a group of commits in order, with one sync. An error means that none took effect.
    pub fn commit(&self, commits: &[Commit]) -> Result<Vec<CommitOutcome>, StoreError> {
        // A record must never outlive a power cut that its file's name does not.
        if commits.iter().any(Commit::relies_on_spool) {
            self.spool.sync_names()?;
        }
        let enforces_quotas = self.enforces_quotas.load(Ordering::Relaxed);
        let outcomes: Vec<CommitOutcome> = self.database.write(|transaction| {
            let staged = |commit: &Commit| {
                transaction.atomically(|inner| commit.stage(inner, enforces_quotas))
            };
            Ok(commits.iter().map(staged).collect())
        })?;
        for outcome in &outcomes {
            if let Err(Refusal::Damaged(problem)) = outcome {
                self.database.report_damage(problem);
            }
        }
        Ok(outcomes)
    }

    /// `alarm` is called when a read meets damage. From then on the store refuses to open.
    pub fn on_damage(&self, alarm: impl Fn(StoreError) + Send + Sync + 'static) {
        self.database.on_damage(Box::new(alarm));
    }

    /// Whether the last commit, even if it succeeded, left a fault that the next will try to mend.
    /// It waits for a commit that is under way.
    pub fn needs_repair(&self) -> bool {
        self.database.needs_repair()
    }

    pub fn upload_key(&self) -> Result<Option<SigningKey>, StoreError> {
        self.database.read(|view| view.get(keys::UPLOAD_KEY))
    }

    pub fn account(&self, id: AccountId) -> Result<Option<Account>, StoreError> {
        self.database.read(|view| view.get(&keys::of_account(keys::ACCOUNT, id)))
    }

    /// Oldest first.
    pub fn accounts(&self) -> Result<Vec<Account>, StoreError> {
        collect(&self.database.snapshot(), &[keys::ACCOUNT], decode)
    }

    pub fn account_by_key(&self, key_hash: &Hash) -> Result<Option<Account>, StoreError> {
        self.account_by(&keys::credential(Credential::ApiKey, key_hash))
    }

    pub fn account_by_email(&self, email: &str) -> Result<Option<Account>, StoreError> {
        self.account_by(&index::email_key(email))
    }

    pub fn account_by_invitation(&self, token_hash: &Hash) -> Result<Option<Account>, StoreError> {
        self.account_by(&keys::credential(Credential::Invitation, token_hash))
    }

    pub fn account_by_creation(&self, key_hash: &Hash) -> Result<Option<Account>, StoreError> {
        self.account_by(&keys::credential(Credential::Creation, key_hash))
    }

    fn account_by(&self, credential: &[u8]) -> Result<Option<Account>, StoreError> {
        self.database.read(|view| match view.get(credential)? {
            Some(id) => view.get(&keys::of_account(keys::ACCOUNT, id)),
            None => Ok(None),
        })
    }

    /// The usage of the period that holds `day`.
    pub fn usage(&self, account: &Account, day: Day) -> Result<Usage, StoreError> {
        self.usage_in(account.id, account.subscription.period(day))
    }

    pub fn usage_in(&self, account: AccountId, period: Period) -> Result<Usage, StoreError> {
        self.database.read(|view| commit::usage(view, account, period))
    }

    /// The days from `start` up to `end` on which the account submitted anything.
    pub fn tallies(
        &self,
        account: AccountId,
        start: Day,
        end: Day,
    ) -> Result<Vec<(Day, DayTally)>, StoreError> {
        self.database.read(|view| commit::tallies(view, account, start, end))
    }

    pub fn scan(&self, key: ScanKey) -> Result<Option<Scan>, StoreError> {
        self.database.read(|view| view.get(&keys::of_scan(keys::SCAN, key)))
    }

    pub fn policy(&self, account: AccountId, name: &str) -> Result<Option<Policy>, StoreError> {
        self.database.read(|view| view.get(&keys::policy(account, name)))
    }

    /// By name.
    pub fn policies(&self, account: AccountId) -> Result<Vec<Policy>, StoreError> {
        collect(&self.database.snapshot(), &keys::of_account(keys::POLICY, account), decode)
    }

    pub fn notification(&self, key: NotificationKey) -> Result<Option<Notification>, StoreError> {
        self.database.read(|view| notifications::load(view, key))
    }

    pub fn cached_result(
        &self,
        account: AccountId,
        file: &Hash,
        engine: EngineKind,
    ) -> Result<Option<CachedResult>, StoreError> {
        self.database.read(|view| cache::load(view, account, file, engine))
    }

    /// What [`Commit::Admit`] would say about the key right now.
    pub fn check_idempotency(
        &self,
        account: AccountId,
        idempotency: Idempotency,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        self.database.read(|view| Ok(commit::check_idempotency(view, account, idempotency, now)))?
    }

    pub fn unfinished_scans(&self) -> Result<Vec<Scan>, StoreError> {
        scans_in(&self.database.snapshot(), keys::UNFINISHED, |scan| scan)
    }

    /// What `keep` takes from each scan whose file is held.
    pub fn held_scans<T>(&self, keep: impl Fn(Scan) -> T) -> Result<Vec<T>, StoreError> {
        scans_in(&self.database.snapshot(), keys::HELD, keep)
    }

    pub fn outbox(&self) -> Result<Vec<OutboxEntry>, StoreError> {
        let snapshot = self.database.snapshot();
        collect(&snapshot, &[keys::OUTBOX], |key, _| {
            let load = |key| snapshot.read(|view| notifications::load(view, key));
            let notification = keys::notification_in(key).map(load).transpose()?.flatten();
            (notification.as_ref().and_then(OutboxEntry::of))
                .ok_or_else(|| StoreError::damaged_record(key, "names no pending webhook"))
        })
    }
}

/// What `keep` takes from each scan in an index.
pub(crate) fn scans_in<T>(
    snapshot: &Snapshot<'_>,
    index: u8,
    keep: impl Fn(Scan) -> T,
) -> Result<Vec<T>, StoreError> {
    collect(snapshot, &[index], |key, _| {
        let key = index::scan_key(key)?;
        let scan = snapshot.read(|view| view.get(&keys::of_scan(keys::SCAN, key)))?;
        scan.map(&keep)
            .ok_or_else(|| StoreError::Damaged(format!("{} is listed but not stored", key.scan)))
    })
}

pub(crate) fn collect<T>(
    snapshot: &Snapshot<'_>,
    prefix: &[u8],
    read: impl Fn(&[u8], &[u8]) -> Result<T, StoreError>,
) -> Result<Vec<T>, StoreError> {
    let mut items = Vec::new();
    let visit = |key: &[u8], value: &[u8]| read(key, value).map(|item| items.push(item));
    snapshot.database.watching(|| snapshot.for_each(prefix, visit))?;
    Ok(items)
}
