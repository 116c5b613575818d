//! An account's allow and block lists.

use std::sync::Arc;

use cordon_domain::{
    AccountId, ArrivalDecision, BlockList, Decision, DecisionId, Hash, Pdq, Review, Ruling, Scan,
};

use crate::keys::{self, HashKind};
use crate::records::{BlockListState, decode};
use crate::transaction::Transaction;
use crate::view::{Order, View};
use crate::{Refusal, Store, StoreError, erasure, index};

/// Every picture is held against each of them, and they stay in memory.
pub const MAX_BLOCKED_PICTURES: u64 = 1_000_000;

impl Store {
    /// Newest first.
    pub fn decisions(
        &self,
        account: AccountId,
        before: Option<DecisionId>,
        limit: usize,
    ) -> Result<Vec<Decision>, StoreError> {
        let range = keys::decision(account, DecisionId(0))
            ..keys::decision(account, before.unwrap_or(DecisionId(u128::MAX)));
        self.database.read(|view| {
            let records = view.range(range.clone(), Order::Descending, limit)?;
            records.iter().map(|(key, value)| decode(key, value)).collect()
        })
    }

    /// The decision on exactly this scan's bytes.
    pub fn decision_on(&self, scan: &Scan) -> Result<Option<Decision>, StoreError> {
        self.database.read(|view| on_scan(view, scan))
    }

    /// The decision on exactly these bytes, and the revision of the list of blocked pictures.
    pub fn decisions_at_arrival(
        &self,
        account: AccountId,
        file: &Hash,
    ) -> Result<(ArrivalDecision, u64), StoreError> {
        self.database.read(|view| {
            let review = on_file(view, account, file)?.map(|decision| decision.review);
            let decision = ArrivalDecision {
                ruling: review.as_ref().map(|review| review.ruling),
                waived: review.map(|review| review.waive).unwrap_or_default(),
            };
            Ok((decision, block_list_state(view, account)?.revision))
        })
    }

    /// The list is read anew only after a change. Its revision is worked out from the entries that
    /// were read, so the two agree even if the list changes meanwhile.
    pub fn block_list(&self, account: AccountId) -> Result<BlockList, StoreError> {
        let stored = self.database.read(|view| block_list_state(view, account))?;
        let slot = Arc::clone(self.block_lists.lock().entry(account).or_default());
        let mut loaded = slot.lock();
        if loaded.revision != stored.revision {
            let (mut revision, mut hashes) = (0, Vec::new());
            let entries = keys::decided(account, HashKind::Pdq, &[]);
            self.database.snapshot().for_each(&entries, |key, _| {
                if let Some((hash, id)) = keys::decided_in(key) {
                    revision ^= revision_bits(id);
                    hashes.push(Pdq::from_bytes(hash));
                }
                Ok(())
            })?;
            *loaded = BlockList { revision, hashes: hashes.into() };
        }
        Ok(loaded.clone())
    }
}

/// It replaces the decision on the same file, or the imported one on the same picture. Gives its
/// review as that is stored.
pub(crate) fn add(
    transaction: &mut Transaction<'_>,
    account: AccountId,
    new: &Decision,
) -> Result<Review, Refusal> {
    let same = match (new.sha256, new.pdq) {
        (Some(hash), _) => on_hash(transaction.view(), account, HashKind::Sha256, &hash.0)?,
        (_, Some(pdq)) => on_hash(transaction.view(), account, HashKind::Pdq, &pdq.to_bytes())?,
        (None, None) => Vec::new(),
    };
    let mut new = new.clone();
    for old in same.iter().filter(|old| old.sha256 == new.sha256) {
        // Blocking the bytes again must not free their copies.
        new.pdq = new.pdq.or(old.pdq.filter(|_| new.review.ruling == Ruling::Block));
        // Nor must allowing them under one policy take back what was waived under another.
        if new.review.ruling == Ruling::Allow {
            new.review.waive.extend(&old.review.waive);
        }
        remove(transaction, account, old.id)?;
    }
    new.review.waive.sort_unstable();
    new.review.waive.dedup();
    if new.pdq.is_some()
        && block_list_state(transaction.view(), account)?.count >= MAX_BLOCKED_PICTURES
    {
        return Err(Refusal::Full("blocked pictures", MAX_BLOCKED_PICTURES));
    }
    save(transaction, account, &new)?;
    Ok(new.review)
}

pub(crate) fn save(
    transaction: &mut Transaction<'_>,
    account: AccountId,
    decision: &Decision,
) -> Result<(), StoreError> {
    transaction.reindex(&[], &index::of_decision(account, decision), &())?;
    transaction.put(keys::decision(account, decision.id), decision)?;
    revise_block_list(transaction, account, decision, 1)
}

pub(crate) fn remove(
    transaction: &mut Transaction<'_>,
    account: AccountId,
    id: DecisionId,
) -> Result<Decision, Refusal> {
    let key = keys::decision(account, id);
    let old = transaction.view().get(&key)?.ok_or(Refusal::NotFound)?;
    transaction.reindex(&index::of_decision(account, &old), &[], &())?;
    transaction.set(key, None);
    if old.review.note.is_some() {
        erasure::note_erasure(transaction)?;
    }
    revise_block_list(transaction, account, &old, -1)?;
    Ok(old)
}

/// A note may speak of the uploader, so it is erased with the scan that it was written on.
pub(crate) fn erase_note(transaction: &mut Transaction<'_>, scan: &Scan) -> Result<(), StoreError> {
    let Some(review) = scan.review.as_ref().filter(|review| review.note.is_some()) else {
        return Ok(());
    };
    match on_scan(transaction.view(), scan)?.filter(|decision| decision.review == *review) {
        Some(decision) => transaction.put(
            keys::decision(scan.key.account, decision.id),
            &Decision { review: review.without_note(), ..decision },
        ),
        None => Ok(()),
    }
}

pub(crate) fn on_file(
    view: View<'_>,
    account: AccountId,
    file: &Hash,
) -> Result<Option<Decision>, StoreError> {
    Ok(on_hash(view, account, HashKind::Sha256, &file.0)?.pop())
}

pub(crate) fn on_scan(view: View<'_>, scan: &Scan) -> Result<Option<Decision>, StoreError> {
    scan.file.as_ref().map_or(Ok(None), |file| on_file(view, scan.key.account, &file.hash))
}

/// A list's revision is the exclusive or of these, over the decisions that block a picture.
pub(crate) fn revision_bits(id: DecisionId) -> u64 {
    Pdq::from_bytes(Hash::of(&id.0.to_be_bytes()).0).0[0]
}

fn revise_block_list(
    transaction: &mut Transaction<'_>,
    account: AccountId,
    decision: &Decision,
    added: i64,
) -> Result<(), StoreError> {
    if decision.pdq.is_none() {
        return Ok(());
    }
    let BlockListState { revision, count } = block_list_state(transaction.view(), account)?;
    let (revision, count) =
        (revision ^ revision_bits(decision.id), count.saturating_add_signed(added));
    transaction
        .put(keys::of_account(keys::BLOCK_LIST, account), &BlockListState { revision, count })
}

fn block_list_state(view: View<'_>, account: AccountId) -> Result<BlockListState, StoreError> {
    Ok(view.get(&keys::of_account(keys::BLOCK_LIST, account))?.unwrap_or_default())
}

fn on_hash(
    view: View<'_>,
    account: AccountId,
    kind: HashKind,
    hash: &[u8; 32],
) -> Result<Vec<Decision>, StoreError> {
    let range = keys::under(&keys::decided(account, kind, hash));
    let entries = view.range(range, Order::Ascending, usize::MAX)?;
    let ids = entries.iter().filter_map(|(key, _)| keys::decided_in(key));
    ids.filter_map(|(_, id)| view.get(&keys::decision(account, id)).transpose()).collect()
}
