//! Every account's scans in one calendar month.

use std::collections::BTreeMap;

use actix_web::http::header::CONTENT_DISPOSITION;
use actix_web::web::Data;
use actix_web::{HttpRequest, HttpResponse};
use cordon_domain::{Account, Day, Usage, Verdict};
use serde::Serialize;
use strum::VariantArray;
use utoipa::ToSchema;

use crate::http::AppState;
use crate::http::auth::Operator;
use crate::http::error::ApiError;
use crate::http::query::Query;

#[derive(Serialize, ToSchema)]
pub struct MonthlyUsage {
    month: String,
    accounts: Vec<AccountUsage>,
}

#[derive(Serialize, ToSchema)]
struct AccountUsage {
    account_id: String,
    name: String,
    /// Those that were charged, deleted ones included.
    scans: u64,
    verdicts: BTreeMap<Verdict, u64>,
    /// Absent if `billing.enabled` is false.
    #[serde(skip_serializing_if = "Option::is_none")]
    overage: Option<Overage>,
}

/// Of the billing periods that were over by today, and whose last day is in the month. So each
/// period is in exactly one month, and its figure never changes.
#[derive(Serialize, ToSchema)]
struct Overage {
    scans: u64,
    cents: u64,
}

/// Count scans by account and verdict, in a calendar month of UTC
#[utoipa::path(
    get, path = "/admin/usage", tag = "Admin", operation_id = "monthlyUsage", security(("admin_token" = [])),
    params(
        ("month" = Option<String>, Query, nullable = false, pattern = "^2[0-9]{3}-(0[1-9]|1[0-2])$", description = "The current one if absent"),
        ("format" = Option<String>, Query, nullable = false, pattern = "^(json|csv)$"),
    ),
    responses((status = 200, description = "Every account", content((MonthlyUsage = "application/json"), (String = "text/csv")))),
)]
pub async fn month(
    _: Operator,
    state: Data<AppState>,
    request: HttpRequest,
) -> Result<HttpResponse, ApiError> {
    let (cordon, query) = (&state.cordon, Query::of(&request).only(&["month", "format"])?);
    let month =
        query.text("month")?.unwrap_or_else(|| format!("{:.7}", cordon.now().day().to_string()));
    let first = first_day(&month).ok_or(ApiError::invalid("month must be written like 2026-12"))?;
    let count = |account: Account| {
        let mut periods = cordon.usage_history(&account)?;
        let last_end = first.in_next_month().min(cordon.now().day());
        periods.retain(|usage| first < usage.period.end && usage.period.end <= last_end);
        let sum = |amount: fn(&Usage) -> u64| periods.iter().map(amount).sum();
        let overage =
            Overage { scans: sum(Usage::overage_scans), cents: sum(Usage::overage_cents) };
        let Account { id, name, .. } = account;
        let days = cordon.daily_tallies(id, first, first.in_next_month())?;
        let of = |verdict: &Verdict| {
            (*verdict, days.iter().filter_map(|(_, day)| day.verdicts.get(verdict)).sum())
        };
        let scans: u64 = days.iter().map(|(_, day)| day.charged).sum();
        Ok(AccountUsage {
            account_id: id.to_string(),
            name,
            scans,
            overage: cordon.has_billing().then_some(overage),
            verdicts: Verdict::VARIANTS.iter().map(of).collect(),
        })
    };
    let accounts: Vec<AccountUsage> =
        cordon.accounts()?.into_iter().map(count).collect::<Result<_, ApiError>>()?;
    Ok(match query.one_of("format", &["json", "csv"])? {
        Some("csv") => HttpResponse::Ok()
            .content_type("text/csv; charset=utf-8")
            .insert_header((
                CONTENT_DISPOSITION,
                format!("attachment; filename=\"cordon-usage-{month}.csv\""),
            ))
            .body(csv(&accounts, cordon.has_billing())),
        _ => HttpResponse::Ok().json(MonthlyUsage { month, accounts }),
    })
}

fn first_day(month: &str) -> Option<Day> {
    let (year, number) = month.split_once('-')?;
    Day::from_ymd(year.parse().ok()?, number.parse().ok()?, 1)
        .filter(|day| day.to_string() == format!("{month}-01"))
}

fn csv(accounts: &[AccountUsage], has_billing: bool) -> String {
    let verdicts: String = Verdict::VARIANTS.iter().map(|verdict| format!(",{verdict}")).collect();
    let overage = if has_billing { ",overage_scans,overage_usd" } else { "" };
    let mut text = format!("account_id,name,scans{verdicts}{overage}\r\n");
    for AccountUsage { account_id, name, scans, verdicts, overage } in accounts {
        // A spreadsheet would run these as formulas.
        let guard = if name.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        {
            "'"
        } else {
            ""
        };
        let overage = overage
            .iter()
            .map(|Overage { scans, cents }| format!(",{scans},{}.{:02}", cents / 100, cents % 100));
        let counts: String =
            verdicts.values().map(|count| format!(",{count}")).chain(overage).collect();
        text +=
            &format!("{account_id},\"{guard}{}\",{scans}{counts}\r\n", name.replace('"', "\"\""));
    }
    // Without the mark, Excel reads it in a legacy encoding.
    if text.is_ascii() { text } else { format!("\u{feff}{text}") }
}
