//! Creating, reading and changing accounts.

use actix_web::web::{self, Data, Json, Path};
use actix_web::{HttpRequest, HttpResponse};
use cordon_actors::{Cordon, Error, NewAccount};
use cordon_domain::{Account, AccountChange, AccountId, KeyId, Plan, Role, Secret, Usage, present};
use serde::{Deserialize, Serialize};
use strum::VariantArray;
use utoipa::ToSchema;

use crate::http::AppState;
use crate::http::auth::Operator;
use crate::http::body::{json_body, parse_json, read_json_text};
use crate::http::error::ApiError;
use crate::http::query::Query;
use crate::http::submit::idempotency_key;
use crate::http::wire::UsageBody;

const MAX_NAME_CHARS: usize = 200;
/// The largest whole number that every JSON reader holds exactly.
const MAX_QUOTA: u64 = (1 << 53) - 1;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateAccount {
    #[schema(min_length = 1, max_length = 200, pattern = r"^[^\x00-\x1f\x7f-\x9f]*$")]
    name: String,
    /// Required unless `billing.enabled` is false.
    #[schema(value_type = Plan, required)]
    plan: Option<String>,
    /// Scans a period, in place of the plan's.
    #[schema(value_type = Option<u64>, maximum = 9007199254740991_u64)]
    quota: Option<f64>,
}

/// Fields that are left out stay as they are.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ChangeAccount {
    #[schema(min_length = 1, max_length = 200, pattern = r"^[^\x00-\x1f\x7f-\x9f]*$")]
    name: Option<String>,
    /// An upgrade applies at once, a downgrade when the period ends.
    #[schema(value_type = Option<Plan>)]
    plan: Option<String>,
    /// `null` returns to the plan's own quota.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<u64>, maximum = 9007199254740991_u64)]
    quota: Option<Option<f64>>,
    /// A disabled account's key, upload URLs and dashboard login stop working.
    disabled: Option<bool>,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Invite {
    /// Invites one more person. Without it, the link is for the first owner.
    role: Option<Role>,
}

#[derive(Serialize, ToSchema)]
pub struct CreatedAccount {
    account_id: String,
    /// Shown only here.
    #[schema(value_type = String)]
    api_key: Secret,
    #[schema(value_type = String)]
    webhook_secret: Secret,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Account)]
pub struct AccountBody {
    account_id: String,
    name: String,
    plan: Plan,
    /// The override, or else the plan's.
    quota: u64,
    quota_override: Option<u64>,
    /// The plan that takes over when the period ends.
    pending_plan: Option<Plan>,
    disabled: bool,
    #[schema(format = DateTime)]
    created_at: String,
    key_prefix: String,
    #[schema(format = DateTime)]
    key_created_at: String,
    /// Present, and true, only if the default key has been revoked. `key_prefix` is then empty.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    key_revoked: bool,
    /// The first owner's dashboard login, once one is set.
    email: Option<String>,
    /// Newest first. The list of accounts gives only the current one.
    periods: Vec<PeriodBody>,
    /// Present, and true, only if `billing.enabled` is false. Plans and overage then mean nothing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    unbilled: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Period)]
struct PeriodBody {
    #[schema(format = Date)]
    period_starts: String,
    #[serde(flatten)]
    usage: UsageBody,
    overage_cents: u64,
    /// The same in dollars.
    overage_cost_usd: f64,
}

#[derive(Serialize, ToSchema)]
pub struct AccountList {
    accounts: Vec<AccountBody>,
}

#[derive(Serialize, ToSchema)]
pub struct NewKey {
    #[schema(value_type = String)]
    api_key: Secret,
}

#[derive(Serialize, ToSchema)]
pub struct NewWebhookSecret {
    #[schema(value_type = String)]
    webhook_secret: Secret,
}

#[derive(Serialize, ToSchema)]
pub struct InvitationLink {
    url: String,
    #[schema(format = DateTime)]
    expires_at: String,
    /// Present, and true, if the link will not work until the account is enabled.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    account_disabled: bool,
}

#[derive(Serialize, ToSchema)]
pub struct DeletedAccount {
    account_id: String,
    deleted: bool,
}

impl AccountBody {
    fn of(cordon: &Cordon, account: Account, periods: &[Usage]) -> Self {
        let (today, subscription) = (cordon.now().day(), &account.subscription);
        let period = |usage: &Usage| PeriodBody {
            period_starts: usage.period.start.to_string(),
            usage: UsageBody::of(usage),
            overage_cents: usage.overage_cents(),
            overage_cost_usd: usage.overage_cents() as f64 / 100.0,
        };
        let key = account.keys.iter().find(|key| key.is_default).map(|key| &key.record);
        Self {
            account_id: account.id.to_string(),
            plan: subscription.plan(today),
            quota: subscription.period(today).quota,
            quota_override: subscription.quota_override(today),
            pending_plan: subscription.pending_downgrade(today).map(|(plan, _)| plan),
            disabled: account.disabled,
            created_at: account.created_at.to_string(),
            key_revoked: key.is_none(),
            key_prefix: key.map(|key| key.prefix.clone()).unwrap_or_default(),
            key_created_at: key.map_or(account.created_at, |key| key.created_at).to_string(),
            email: account.first_owner().map(|login| login.email.clone()),
            name: account.name,
            unbilled: !cordon.has_billing(),
            periods: periods.iter().map(period).collect(),
        }
    }

    fn with_history(cordon: &Cordon, account: Account) -> Result<Json<Self>, ApiError> {
        let periods = cordon.usage_history(&account)?;
        Ok(Json(Self::of(cordon, account, &periods)))
    }
}

pub(super) fn account_id(text: &str) -> Result<AccountId, Error> {
    AccountId::parse(text).ok_or(Error::AccountNotFound)
}

fn checked_name(name: String) -> Result<String, ApiError> {
    if name.trim().is_empty()
        || name.chars().count() > MAX_NAME_CHARS
        || name.contains(char::is_control)
    {
        return Err(ApiError::invalid(format!(
            "name must be 1 to {MAX_NAME_CHARS} printable characters"
        )));
    }
    Ok(name)
}

fn checked_plan(name: String) -> Result<Plan, ApiError> {
    name.parse().map_err(|_| {
        let names: Vec<&str> = Plan::VARIANTS.iter().map(Into::into).collect();
        ApiError::invalid(format!("plan must be one of {}", names.join(", ")))
    })
}

/// Takes a float, since some programs write every number as one: `1500.0`.
fn checked_quota(quota: Option<f64>) -> Result<Option<u64>, ApiError> {
    if quota.is_some_and(|quota| quota.fract() != 0.0 || !(0.0..=MAX_QUOTA as f64).contains(&quota))
    {
        return Err(ApiError::invalid(format!(
            "quota must be a whole number from 0 to {MAX_QUOTA}"
        )));
    }
    Ok(quota.map(|quota| quota as u64))
}

/// Create an account
#[utoipa::path(
    post, path = "/admin/accounts", tag = "Admin", operation_id = "createAccount", security(("admin_token" = [])),
    params(("Idempotency-Key" = Option<String>, Header, min_length = 1, max_length = 255, nullable = false,
        description = "While its key is unused, a repeat with the same name gives the same account, with a new key and the plan and quota now sent")),
    request_body = CreateAccount,
    responses(
        (status = 201, description = "The account and its secrets", body = CreatedAccount),
        (status = 409, description = "The Idempotency-Key belongs to another request", body = ApiError),
    ),
)]
pub async fn create(
    operator: Operator,
    state: Data<AppState>,
    request: HttpRequest,
    payload: web::Payload,
) -> Result<HttpResponse, ApiError> {
    let CreateAccount { name, plan, quota } = json_body(&request, payload).await?;
    let plan = match plan {
        None if !state.cordon.has_billing() => Plan::Pro,
        plan => checked_plan(plan.unwrap_or_default())?,
    };
    let (name, quota, key) =
        (checked_name(name)?, checked_quota(quota)?, idempotency_key(&request)?);
    let NewAccount { account, api_key } =
        operator.editor().create_account(name, plan, quota, key.as_deref()).await?;
    let webhook_secret = account.webhook_key.webhook_secret();
    Ok(HttpResponse::Created().json(CreatedAccount {
        account_id: account.id.to_string(),
        api_key,
        webhook_secret,
    }))
}

/// List accounts, oldest first
#[utoipa::path(
    get, path = "/admin/accounts", tag = "Admin", operation_id = "listAccounts", security(("admin_token" = [])),
    responses((status = 200, description = "Every account", body = AccountList)),
)]
pub async fn list(_: Operator, state: Data<AppState>) -> Result<Json<AccountList>, ApiError> {
    let cordon = &state.cordon;
    let body = |account: Account| {
        cordon.usage(&account).map(|usage| AccountBody::of(cordon, account, &[usage]))
    };
    Ok(Json(AccountList {
        accounts: cordon.accounts()?.into_iter().map(body).collect::<Result<_, _>>()?,
    }))
}

/// Get an account, with each period's usage
#[utoipa::path(
    get, path = "/admin/accounts/{id}", tag = "Admin", operation_id = "getAccount", security(("admin_token" = [])),
    params(("id" = String, Path, description = "The account's id")),
    responses((status = 200, description = "The account", body = AccountBody)),
)]
pub async fn get(
    _: Operator,
    state: Data<AppState>,
    id: Path<String>,
) -> Result<Json<AccountBody>, ApiError> {
    AccountBody::with_history(&state.cordon, state.cordon.account(account_id(&id)?)?)
}

/// Change an account
#[utoipa::path(
    patch, path = "/admin/accounts/{id}", tag = "Admin", operation_id = "changeAccount", security(("admin_token" = [])),
    params(("id" = String, Path, description = "The account's id")),
    request_body = ChangeAccount,
    responses((status = 200, description = "The account as it now is", body = AccountBody)),
)]
pub async fn change(
    operator: Operator,
    state: Data<AppState>,
    id: Path<String>,
    request: HttpRequest,
    payload: web::Payload,
) -> Result<Json<AccountBody>, ApiError> {
    let ChangeAccount { name, plan, quota, disabled } = json_body(&request, payload).await?;
    let changes = [
        name.map(checked_name).transpose()?.map(AccountChange::Name),
        plan.map(checked_plan).transpose()?.map(AccountChange::Plan),
        quota.map(checked_quota).transpose()?.map(AccountChange::Quota),
        disabled.map(AccountChange::Disabled),
    ];
    let account = operator
        .editor()
        .change_account(account_id(&id)?, changes.into_iter().flatten().collect())
        .await?;
    if account.disabled {
        (state.on_account_disabled)(account.id);
    }
    AccountBody::with_history(&state.cordon, account)
}

/// Erase an account and all that it has
#[utoipa::path(
    delete, path = "/admin/accounts/{id}", tag = "Admin", operation_id = "deleteAccount", security(("admin_token" = [])),
    params(("id" = String, Path, description = "The account's id")),
    responses((status = 200, description = "It is gone", body = DeletedAccount)),
)]
pub async fn delete(
    operator: Operator,
    id: Path<String>,
) -> Result<Json<DeletedAccount>, ApiError> {
    operator.editor().erase_account(account_id(&id)?).await?;
    Ok(Json(DeletedAccount { account_id: id.into_inner(), deleted: true }))
}

/// Replace an account's default API key
///
/// The old key stops working at once. Other keys go on.
#[utoipa::path(
    post, path = "/admin/accounts/{id}/regenerate-key", tag = "Admin", operation_id = "regenerateKey",
    security(("admin_token" = [])),
    params(
        ("id" = String, Path, description = "The account's id"),
        ("replaces" = Option<String>, Query, nullable = false, pattern = "^key_[0-7][0-9A-HJKMNP-TV-Z]{25}$",
            description = "The id that the default key must still have"),
    ),
    responses(
        (status = 200, description = "The new key, shown only here", body = NewKey),
        (status = 409, description = "The default key is another by now", body = ApiError),
    ),
)]
pub async fn regenerate_key(
    operator: Operator,
    id: Path<String>,
    request: HttpRequest,
) -> Result<Json<NewKey>, ApiError> {
    let replaces = Query::of(&request).parsed("replaces", || "a key's id".into(), KeyId::parse)?;
    Ok(Json(NewKey {
        api_key: operator.editor().regenerate_key(account_id(&id)?, replaces).await?,
    }))
}

/// Replace an account's webhook secret
///
/// For 24 hours, webhooks carry signatures by both the old secret and the new.
#[utoipa::path(
    post, path = "/admin/accounts/{id}/rotate-webhook-secret", tag = "Admin", operation_id = "rotateWebhookSecret",
    security(("admin_token" = [])), params(("id" = String, Path, description = "The account's id")),
    responses((status = 200, description = "The new secret", body = NewWebhookSecret)),
)]
pub async fn rotate_webhook_secret(
    operator: Operator,
    id: Path<String>,
) -> Result<Json<NewWebhookSecret>, ApiError> {
    Ok(Json(NewWebhookSecret {
        webhook_secret: operator.editor().rotate_webhook_secret(account_id(&id)?).await?,
    }))
}

/// Issue a link that sets a dashboard login
///
/// It works once. A link for the first owner replaces any earlier one.
#[utoipa::path(
    post, path = "/admin/accounts/{id}/invite", tag = "Admin", operation_id = "inviteToDashboard",
    security(("admin_token" = [])), params(("id" = String, Path, description = "The account's id")),
    request_body = Option<Invite>,
    responses(
        (status = 200, description = "The link", body = InvitationLink),
        (status = 409, description = "The account has too many logins", body = ApiError),
    ),
)]
pub async fn invite(
    operator: Operator,
    state: Data<AppState>,
    id: Path<String>,
    payload: web::Payload,
) -> Result<Json<InvitationLink>, ApiError> {
    let body = read_json_text(payload).await?;
    let Invite { role } =
        if matches!(body.trim(), "" | "null") { Invite::default() } else { parse_json(&body)? };
    let (token, expires_at) = operator.editor().invite(account_id(&id)?, role, None).await?;
    Ok(Json(InvitationLink {
        url: state.invitation_url(&token),
        expires_at: expires_at.to_string(),
        account_disabled: state.cordon.account(account_id(&id)?)?.disabled,
    }))
}
