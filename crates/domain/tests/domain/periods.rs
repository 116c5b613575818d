//! Billing periods and quotas.

use cordon_domain::{Day, Period, Plan, Subscription, Usage};
use proptest::prelude::*;
use proptest::sample::select;
use strum::VariantArray;

use crate::seeded;

fn day(date: &str) -> Day {
    let date: jiff::civil::Date = date.parse().unwrap();
    Day::from_ymd(date.year(), date.month(), date.day()).unwrap()
}

fn date(day: Day) -> jiff::civil::Date {
    day.to_string().parse().unwrap()
}

#[test]
fn a_billing_day_is_clamped_in_short_months_and_then_returns() {
    for (plan, began, today, start, end) in [
        (Plan::Pro, "2027-01-31", "2027-02-27", "2027-01-31", "2027-02-28"),
        (Plan::Pro, "2027-01-31", "2027-02-28", "2027-02-28", "2027-03-31"),
        (Plan::Pro, "2027-01-31", "2028-02-28", "2028-01-31", "2028-02-29"),
        (Plan::Pro, "2028-02-29", "2029-03-01", "2029-02-28", "2029-03-29"),
        (Plan::Pro, "2028-02-29", "2100-02-28", "2100-02-28", "2100-03-29"),
        (Plan::Pro, "2027-06-15", "2028-01-02", "2027-12-15", "2028-01-15"),
        (Plan::Free, "2027-06-15", "2027-06-15", "2027-06-15", "2027-07-01"),
        (Plan::Free, "2027-06-15", "2027-12-31", "2027-12-01", "2028-01-01"),
        // The clock was set back.
        (Plan::Pro, "2027-06-15", "2027-06-01", "2027-06-15", "2027-07-15"),
    ] {
        let period = Subscription::new(plan, None, day(began)).period(day(today));
        assert_eq!((period.start, period.end), (day(start), day(end)), "{began}, {today}");
    }
}

#[derive(Clone, Copy, Debug)]
enum Change {
    Plan(Plan),
    Quota(Option<u64>),
}

fn plans() -> impl Strategy<Value = Plan> {
    select(Plan::VARIANTS.to_vec())
}

/// Over five years, and often late in a month.
fn first_days() -> impl Strategy<Value = Day> {
    (2027_i16..2032, 1_i8..=12, prop_oneof![1_i8..=31, 28_i8..=31])
        .prop_filter_map("no such day", |(year, month, day)| Day::from_ymd(year, month, day))
}

/// Each change with the days since the one before: often none, or about a period.
fn histories() -> impl Strategy<Value = Vec<(u32, Change)>> {
    let change = prop_oneof![
        3 => plans().prop_map(Change::Plan),
        1 => proptest::option::of(0_u64..50).prop_map(Change::Quota),
    ];
    prop::collection::vec((prop_oneof![0_u32..2, 27_u32..33, 0_u32..100], change), 0..12)
}

/// The rules again, the slow way: a ledger that is rolled over at midnight.
struct Ledger {
    current: Period,
    today: Day,
    /// `current` as it stood at midnight.
    at_midnight: Period,
    past: Vec<Period>,
    billing_day: i8,
    quota_override: Option<u64>,
    downgrade: Option<Plan>,
}

impl Ledger {
    fn new(plan: Plan, today: Day) -> Self {
        let current = Period { start: today, end: today, plan, quota: plan.quota() };
        let billing_day = date(today).day();
        let mut ledger = Self {
            current,
            today,
            at_midnight: current,
            past: Vec::new(),
            billing_day,
            quota_override: None,
            downgrade: None,
        };
        ledger.open(plan, today);
        ledger
    }

    fn open(&mut self, plan: Plan, start: Day) {
        let wanted: i8 = if plan == Plan::Free { 1 } else { self.billing_day };
        let is_turn = |day: &Day| date(*day).day() == wanted.min(date(*day).days_in_month());
        let end: Day = (start.0 + 1..).map(Day).find(is_turn).unwrap();
        self.current =
            Period { start, end, plan, quota: self.quota_override.unwrap_or(plan.quota()) };
    }

    fn advance_to(&mut self, today: Day) {
        while self.current.end <= today {
            self.past.push(self.current);
            let plan: Plan = self.downgrade.take().unwrap_or(self.current.plan);
            self.open(plan, self.current.end);
        }
        if std::mem::replace(&mut self.today, today) < today {
            self.at_midnight = self.current;
        }
    }

    fn apply(&mut self, change: Change, today: Day) {
        match change {
            Change::Quota(quota) => self.quota_override = quota,
            Change::Plan(plan) if plan < self.current.plan => self.downgrade = Some(plan),
            Change::Plan(plan) if self.current.plan == Plan::Free && plan != Plan::Free => {
                if self.current.start < today {
                    self.past.push(Period { end: today, ..self.at_midnight });
                }
                self.billing_day = date(today).day();
                self.open(plan, today);
            }
            Change::Plan(plan) => (self.current.plan, self.downgrade) = (plan, None),
        }
        self.current.quota = self.quota_override.unwrap_or(self.current.plan.quota());
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    /// The subscription hears nothing between changes, as if the server were off.
    #[test]
    fn periods_tile_time_and_match_a_daily_ledger(
        plan in plans(), first in first_days(), history in histories(), idle_days in 0_u32..800,
    ) {
        let (mut subscription, mut ledger) = (Subscription::new(plan, None, first), Ledger::new(plan, first));
        let mut today: Day = first;
        for (days, change) in history {
            today = Day(today.0 + days);
            ledger.advance_to(today);
            prop_assert_eq!(subscription.period(today), ledger.current);
            match change {
                Change::Plan(plan) => subscription.change_plan(plan, today),
                Change::Quota(quota) => subscription.change_quota(quota, today),
            }
            ledger.apply(change, today);
            prop_assert_eq!(subscription.period(today), ledger.current);
            let pending = ledger.downgrade.map(|plan| (plan, ledger.current.end));
            prop_assert_eq!(subscription.pending_downgrade(today), pending);
        }
        today = Day(today.0 + idle_days);
        ledger.advance_to(today);
        let mut periods: Vec<Period> = subscription.periods(today).collect();
        periods.reverse();
        prop_assert_eq!(periods[0].start, first);
        prop_assert!(periods.windows(2).all(|pair| pair[0].end == pair[1].start));
        prop_assert!(periods.iter().all(|period| (1..=31).contains(&(period.end.0 - period.start.0))));
        prop_assert_eq!(periods, [ledger.past, vec![ledger.current]].concat());
    }

    #[test]
    fn free_plans_stop_at_the_quota_and_paid_plans_bill_the_rest(
        plan in plans(), quota in proptest::option::of(0_u64..40), offered in 0_u64..12_000,
    ) {
        let today: Day = day("2027-03-09");
        let mut usage = Usage { period: Subscription::new(plan, quota, today).period(today), scans_used: 0 };
        for _ in 0..offered {
            usage.scans_used += u64::from(usage.admits_another());
        }
        let quota: u64 = quota.unwrap_or([10, 1000, 4000, 10_000][plan as usize]);
        let (used, over) =
            if plan == Plan::Free { (offered.min(quota), 0) } else { (offered, offered.saturating_sub(quota)) };
        prop_assert_eq!((usage.scans_used, usage.overage_scans(), usage.overage_cents()), (used, over, over));
    }
}
