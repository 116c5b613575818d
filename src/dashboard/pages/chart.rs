//! Scans per day by verdict. It is drawn in percentages, so that the bars stretch and the text
//! does not.

use cordon_domain::{Day, DayTally, Verdict};
use maud::{Markup, html};
use strum::VariantArray;

use crate::dashboard::format::{count, date, day_and_month, label, plural};
use crate::dashboard::layout;

/// The verdicts, and then scans that have none: unfinished, expired or cancelled.
const SERIES: usize = Verdict::VARIANTS.len() + 1;
/// One infected file among thousands of clean ones must still show.
const MIN_HEIGHT_PERCENT: f64 = 1.2;

type Counts = [u64; SERIES];

fn series_name(index: usize) -> &'static str {
    Verdict::VARIANTS.get(index).map_or("no_verdict", |verdict| verdict.into_str())
}

fn counts(tally: &DayTally) -> Counts {
    let rest = (tally.charged + tally.free).saturating_sub(tally.verdicts.values().sum());
    let count = |verdict: &Verdict| tally.verdicts.get(verdict).copied().unwrap_or(0);
    std::array::from_fn(|index| Verdict::VARIANTS.get(index).map_or(rest, count))
}

/// The lowest round, even number that is at least `most`, so that its half is whole.
fn axis_top(most: u64) -> u64 {
    let scales = std::iter::successors(Some(1_u64), |scale| scale.checked_mul(10));
    let steps: [u64; 9] = [4, 6, 8, 10, 12, 16, 20, 24, 30];
    let mut tops = scales.flat_map(|scale| steps.map(|step| scale.saturating_mul(step)));
    tops.find(|top| *top >= most).unwrap_or(most)
}

fn percent(value: f64) -> String {
    format!("{value:.2}%")
}

/// For the days from `first` up to `end`.
pub fn scans_per_day(first: Day, end: Day, tallies: &[(Day, DayTally)]) -> Markup {
    let days: Vec<(Day, Counts)> =
        tallies.iter().map(|(day, tally)| (*day, counts(tally))).collect();
    let totals: Counts = std::array::from_fn(|index| days.iter().map(|(_, day)| day[index]).sum());
    let top = axis_top(days.iter().map(|(_, day)| day.iter().sum()).max().unwrap_or(0));
    let slot = 100.0 / f64::from(end.0 - first.0);
    let left = |day: Day| f64::from(day.0 - first.0) * slot;
    let summary =
        format!("{} in the last {} days", plural(totals.iter().sum(), "scan"), end.0 - first.0);
    html! {
        header { h2 { "Scans per day" } span.muted { (summary) } }
        div.chart {
            svg role="img" aria-label=(summary) {
                @for (y, value) in [("0", top), ("50%", top / 2), ("100%", 0)] {
                    line x1="0" x2="100%" y1=(y) y2=(y) {}
                    text x="-8" y=(y) dy="4" text-anchor="end" { (count(value)) }
                }
                @for day in (first.0..end.0).rev().step_by(7).map(Day) {
                    text x=(percent(left(day) + slot / 2.0)) y="100%" dy="20" text-anchor="middle" {
                        (day_and_month(day))
                    }
                }
                @for (day, counts) in &days { (bar(*day, counts, top, left(*day), slot)) }
            }
        }
        ul.legend {
            @for (index, total) in totals.into_iter().enumerate() {
                li data-state=(series_name(index)) {
                    (label(series_name(index))) " " strong { (count(total)) }
                }
            }
        }
        @if !days.is_empty() {
            details { summary { "Show as a table" } (as_table(&days)) }
        }
    }
}

fn bar(day: Day, counts: &Counts, top: u64, left: f64, slot: f64) -> Markup {
    let present = || counts.iter().copied().enumerate().filter(|(_, scans)| *scans > 0);
    let height = |scans: u64| (scans as f64 * 100.0 / top as f64).max(MIN_HEIGHT_PERCENT);
    let segments = present().scan(100.0, |y: &mut f64, (index, scans)| {
        *y -= height(scans);
        Some((series_name(index), *y, height(scans)))
    });
    html! {
        g {
            title {
                (date(day))
                @for (index, scans) in present() { "\n" (label(series_name(index))) ": " (count(scans)) }
            }
            @for (name, y, height) in segments {
                rect data-state=(name) x=(percent(left + slot * 0.14)) width=(percent(slot * 0.72))
                    y=(percent(y)) height=(percent(height)) {}
            }
        }
    }
}

fn as_table(days: &[(Day, Counts)]) -> Markup {
    let names: [String; SERIES] = std::array::from_fn(|index| label(series_name(index)));
    let headings: Vec<&str> = ["Day"].into_iter().chain(names.iter().map(String::as_str)).collect();
    let rows = html! {
        @for (day, counts) in days.iter().rev() {
            tr { td.nowrap { (date(*day)) } @for scans in counts { td { (count(*scans)) } } }
        }
    };
    layout::table("Scans per day", &headings, rows)
}
