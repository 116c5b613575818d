//! Plans and billing periods.
//!
//! Periods are computed from an account's history of terms, never rolled over by a timer, so it
//! does not matter whether the server was running when one ended.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Day, Verdict};

pub const OVERAGE_CENTS_PER_SCAN: u64 = 1;

/// In ascending order.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema,
)]
#[serde(rename_all = "snake_case")]
#[derive(strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Plan {
    Free,
    Starter,
    Growth,
    Pro,
}

impl Plan {
    pub fn quota(self) -> u64 {
        match self {
            Self::Free => 10,
            Self::Starter => 1_000,
            Self::Growth => 4_000,
            Self::Pro => 10_000,
        }
    }

    pub fn allows_overage(self) -> bool {
        self != Self::Free
    }
}

/// The conditions that hold from one day until the next term begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    pub from: Day,
    pub plan: Plan,
    pub quota_override: Option<u64>,
    /// When the account last moved between free and paid. It fixes a paid plan's billing day.
    pub cycle_start: Day,
}

/// One billing period, with the plan and quota that apply to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    pub start: Day,
    /// The day on which the next period starts.
    pub end: Day,
    pub plan: Plan,
    pub quota: u64,
}

/// A period and what was charged in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub period: Period,
    pub scans_used: u64,
}

impl Usage {
    pub fn overage_scans(&self) -> u64 {
        if self.period.plan.allows_overage() {
            self.scans_used.saturating_sub(self.period.quota)
        } else {
            0
        }
    }

    pub fn overage_cents(&self) -> u64 {
        self.overage_scans() * OVERAGE_CENTS_PER_SCAN
    }

    pub fn admits_another(&self) -> bool {
        self.period.plan.allows_overage() || self.scans_used < self.period.quota
    }
}

/// An account's plans over time. A term that starts in the future is a pending downgrade.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subscription {
    pub first: Term,
    /// In order of `from`.
    pub later: Vec<Term>,
}

impl Subscription {
    pub fn new(plan: Plan, quota_override: Option<u64>, today: Day) -> Self {
        let first = Term { from: today, plan, quota_override, cycle_start: today };
        Self { first, later: Vec::new() }
    }

    pub fn plan(&self, today: Day) -> Plan {
        self.term_on(today).plan
    }

    pub fn quota_override(&self, today: Day) -> Option<u64> {
        self.term_on(today).quota_override
    }

    /// The plan that takes over when the current period ends, and that day.
    pub fn pending_downgrade(&self, today: Day) -> Option<(Plan, Day)> {
        let last = self.later.last()?;
        (last.from > today && last.plan < self.plan(today)).then_some((last.plan, last.from))
    }

    /// The period that holds `today`.
    pub fn period(&self, today: Day) -> Period {
        let today = self.not_before_start(today);
        let term = self.term_on(today);
        let billing_day: u32 =
            if term.plan.allows_overage() { term.cycle_start.day_of_month() } else { 1 };
        let this_month = today.with_day_clamped(billing_day);
        let (start, end) = if this_month <= today {
            (this_month, today.in_next_month().with_day_clamped(billing_day))
        } else {
            (today.in_previous_month().with_day_clamped(billing_day), this_month)
        };
        let next_cycle =
            self.later.iter().find(|next| next.from > today && next.cycle_start == next.from);
        Period {
            start: start.max(term.cycle_start),
            end: next_cycle.map_or(end, |next| end.min(next.from)),
            plan: term.plan,
            quota: term.quota_override.unwrap_or(term.plan.quota()),
        }
    }

    /// Every period so far, newest first. A past one has the plan and quota of its last day.
    pub fn periods(&self, today: Day) -> impl Iterator<Item = Period> {
        std::iter::successors(Some(self.period(today)), |period| {
            (period.start > self.first.from).then(|| self.period(Day(period.start.0 - 1)))
        })
    }

    /// An upgrade applies today, a downgrade when the period ends. Either replaces a pending one.
    pub fn change_plan(&mut self, plan: Plan, today: Day) {
        let today = self.not_before_start(today);
        self.later.retain(|term| term.from <= today);
        let current = self.term_on(today);
        if plan == current.plan {
            return;
        }
        let from = if plan > current.plan { today } else { self.period(today).end };
        let same_cycle = plan.allows_overage() == current.plan.allows_overage();
        let cycle_start = if same_cycle { current.cycle_start } else { from };
        self.push(Term { from, plan, cycle_start, ..current });
    }

    /// Applies today, and outlasts changes of plan.
    pub fn change_quota(&mut self, quota_override: Option<u64>, today: Day) {
        let today = self.not_before_start(today);
        let pending: Vec<Term> = self.later.extract_if(.., |term| term.from > today).collect();
        self.push(Term { from: today, quota_override, ..self.term_on(today) });
        self.later.extend(pending.into_iter().map(|term| Term { quota_override, ..term }));
    }

    fn push(&mut self, term: Term) {
        let last = self.later.last_mut().unwrap_or(&mut self.first);
        if last.from == term.from {
            *last = term;
        } else {
            self.later.push(term);
        }
    }

    fn term_on(&self, day: Day) -> Term {
        *self.later.iter().rfind(|term| term.from <= day).unwrap_or(&self.first)
    }

    /// A clock that was set back must not lead to a day before the account existed.
    fn not_before_start(&self, day: Day) -> Day {
        day.max(self.first.from)
    }
}

/// What an account submitted on one day.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DayTally {
    pub charged: u64,
    /// Scans that repeated a failed one of a bucket's object.
    pub free: u64,
    /// Of all those, how many were deleted since.
    pub deleted: u64,
    /// Of all those, how many ended with each verdict.
    pub verdicts: BTreeMap<Verdict, u64>,
}
